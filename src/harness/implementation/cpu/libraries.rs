//! The CPU's libraries. A new one is a file beside this, and an entry in `LIBRARIES`.

use std::env;

use super::interface::OpenedLibrary;
use super::schedule::CpuStrategy;
use super::{cblas, libxsmm, onednn};
use crate::arch::Isa;
use crate::backend::{DeviceId, Selector};
use crate::error::Result;

#[derive(Debug)]
pub struct CpuLibrary {
    pub name: &'static str,
    /// Its name on conda-forge, which also starts the names of its implementations.
    pub package: &'static str,
    pub strategies: &'static [CpuStrategy],
    pub open: fn() -> Result<OpenedLibrary>,
    /// The environment variable that caps its instruction set, with the values for AVX2 and for AVX-512 without bf16.
    isa_cap: (&'static str, [&'static str; 2]),
}

const ALL_STRATEGIES: &[CpuStrategy] = &[CpuStrategy::Loop, CpuStrategy::Spread, CpuStrategy::Batch];

pub static LIBRARIES: [CpuLibrary; 5] = [
    CpuLibrary {
        name: "OpenBLAS",
        package: "openblas",
        strategies: ALL_STRATEGIES,
        open: cblas::openblas,
        isa_cap: ("OPENBLAS_CORETYPE", ["Haswell", "SkylakeX"]),
    },
    CpuLibrary {
        name: "MKL",
        package: "mkl",
        strategies: ALL_STRATEGIES,
        open: cblas::mkl,
        isa_cap: ("MKL_ENABLE_INSTRUCTIONS", ["AVX2", "AVX512"]),
    },
    CpuLibrary {
        name: "BLIS",
        package: "blis",
        strategies: ALL_STRATEGIES,
        open: cblas::blis,
        isa_cap: ("BLIS_ARCH_TYPE", ["haswell", "skx"]),
    },
    CpuLibrary {
        name: "oneDNN",
        package: "onednn",
        strategies: ALL_STRATEGIES,
        open: onednn::open,
        isa_cap: ("ONEDNN_MAX_CPU_ISA", ["AVX2", "AVX512_CORE"]),
    },
    // LIBXSMM has no threading.
    CpuLibrary {
        name: "LIBXSMM",
        package: "libxsmm",
        strategies: &[CpuStrategy::Spread],
        open: libxsmm::open,
        isa_cap: ("LIBXSMM_TARGET", ["hsw", "skx"]),
    },
];

impl CpuLibrary {
    /// The name in `--impl` and in the `impl` column.
    pub fn implementation_name(&self, strategy: CpuStrategy) -> String {
        if self.strategies.len() == 1 {
            self.package.into()
        } else {
            format!("{}-{strategy:?}", self.package).to_lowercase()
        }
    }

    /// The conda package to install, with a version if the newest would not load on this machine.
    pub fn conda_spec(&self) -> &'static str {
        if self.package == "libxsmm" { libxsmm::package() } else { self.package }
    }
}

/// The index into each library's `isa_cap` values, if the device's name asks for less than the CPU has.
fn isa_cap_index(device: DeviceId) -> Option<usize> {
    let best = crate::backend::cpu::instruction_sets().pop();
    [Isa::Avx2, Isa::Avx512]
        .into_iter()
        .position(|isa| device.selector == Selector::Name(isa.name()) && Some(isa) != best)
}

pub fn is_isa_capped(device: DeviceId) -> bool {
    isa_cap_index(device).is_some()
}

/// The environment variables to set for the libraries in the worker process, except those that the user has set.
pub fn worker_environment(device: DeviceId) -> Vec<(&'static str, &'static str)> {
    // Idle threads spin for about 3 ms instead of up to 200, since no sample starts until they sleep.
    let spinning = [("KMP_BLOCKTIME", "3"), ("OPENBLAS_THREAD_TIMEOUT", "23")];
    let caps = LIBRARIES
        .iter()
        .filter_map(|library| Some((library.isa_cap.0, library.isa_cap.1[isa_cap_index(device)?])));
    spinning.into_iter().chain(caps).filter(|(name, _)| env::var_os(name).is_none()).collect()
}

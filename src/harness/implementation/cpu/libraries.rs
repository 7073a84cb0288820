//! The CPU's libraries. A new one is a file beside this, and an entry in `LIBRARIES`.

use std::env;

use super::library::Opened;
use super::schedule::Drive;
use super::{cblas, libxsmm, onednn};
use crate::arch::Isa;
use crate::backend::{Detail, DeviceId};
use crate::error::Result;

#[derive(Debug)]
pub struct CpuLibrary {
    pub name: &'static str,
    /// On conda-forge. Its implementations' names start with this too.
    pub package: &'static str,
    pub drives: &'static [Drive],
    pub open: fn() -> Result<Opened>,
    /// The variable that holds it to an instruction set, with its values for AVX2 and for AVX-512 without bf16.
    ceiling: (&'static str, [&'static str; 2]),
}

const ALL_DRIVES: &[Drive] = &[Drive::Loop, Drive::Spread, Drive::Batch];

pub static LIBRARIES: [CpuLibrary; 5] = [
    CpuLibrary {
        name: "OpenBLAS",
        package: "openblas",
        drives: ALL_DRIVES,
        open: cblas::openblas,
        ceiling: ("OPENBLAS_CORETYPE", ["Haswell", "SkylakeX"]),
    },
    CpuLibrary {
        name: "MKL",
        package: "mkl",
        drives: ALL_DRIVES,
        open: cblas::mkl,
        ceiling: ("MKL_ENABLE_INSTRUCTIONS", ["AVX2", "AVX512"]),
    },
    CpuLibrary {
        name: "BLIS",
        package: "blis",
        drives: ALL_DRIVES,
        open: cblas::blis,
        ceiling: ("BLIS_ARCH_TYPE", ["haswell", "skx"]),
    },
    CpuLibrary {
        name: "oneDNN",
        package: "onednn",
        drives: ALL_DRIVES,
        open: onednn::open,
        ceiling: ("ONEDNN_MAX_CPU_ISA", ["AVX2", "AVX512_CORE"]),
    },
    // It has no threads of its own.
    CpuLibrary {
        name: "LIBXSMM",
        package: "libxsmm",
        drives: &[Drive::Spread],
        open: libxsmm::open,
        ceiling: ("LIBXSMM_TARGET", ["hsw", "skx"]),
    },
];

impl CpuLibrary {
    /// The `impl` name.
    pub fn name_of(&self, drive: Drive) -> String {
        if self.drives.len() == 1 {
            self.package.into()
        } else {
            format!("{}-{drive:?}", self.package).to_lowercase()
        }
    }

    /// Its package, with a version where the newest would not load here.
    pub fn to_install(&self) -> &'static str {
        if self.package == "libxsmm" { libxsmm::package() } else { self.package }
    }
}

/// Where a device's name asks for less than the CPU has: that place in each library's `ceiling`.
fn ceiling_of(device: DeviceId) -> Option<usize> {
    let best = crate::backend::cpu::instruction_sets().pop();
    [Isa::Avx2, Isa::Avx512]
        .into_iter()
        .position(|isa| device.detail == Detail::Name(isa.name()) && Some(isa) != best)
}

pub fn are_libraries_held(device: DeviceId) -> bool {
    ceiling_of(device).is_some()
}

/// What the worker's environment has for the libraries, where the user's own does not say.
pub fn variables(device: DeviceId) -> Vec<(&'static str, &'static str)> {
    // Idle workers spin for about 3 ms instead of up to 200, since no sample starts until they sleep.
    let spinning = [("KMP_BLOCKTIME", "3"), ("OPENBLAS_THREAD_TIMEOUT", "23")];
    let held = LIBRARIES
        .iter()
        .filter_map(|library| Some((library.ceiling.0, library.ceiling.1[ceiling_of(device)?])));
    spinning.into_iter().chain(held).filter(|(name, _)| env::var_os(name).is_none()).collect()
}

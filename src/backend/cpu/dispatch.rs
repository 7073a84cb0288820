//! Which instruction sets this CPU has, and the kernels that are compiled for each.

use super::layers::{cells, channelwise, map};
use super::simd::atom::{Atom, Bf16, F16, Native};
use super::simd::portable::Portable;
use super::simd::{Halves, Vector};
use super::work::Kernel;
use super::{gemm, panels};
use crate::arch::Isa;
use crate::kernels::{Entry, Loop};
use crate::sys::kernel::*;

/// The instruction sets that this CPU has, from the slowest to the fastest.
pub fn instruction_sets() -> Vec<Isa> {
    let mut available = vec![Isa::Portable];
    #[cfg(target_arch = "x86_64")]
    {
        use std::is_x86_feature_detected as has;
        let levels = [
            (Isa::Avx2, has!("avx2") && has!("fma") && has!("f16c")),
            (Isa::Avx512, has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")),
            (Isa::Avx512Bf16, has!("avx512bf16")),
        ];
        available.extend(levels.into_iter().take_while(|&(_, is_present)| is_present).map(|(isa, _)| isa));
    }
    available.extend(cfg!(target_arch = "aarch64").then_some(Isa::Neon));
    available
}

/// The kernels for one instruction set and one element type.
pub struct Kernels {
    gemm: Kernel,
    convolution: Kernel,
    /// Only for f32.
    persistent: Option<Kernel>,
    /// The channelwise, map and cells kernels. `None` for f64, which networks do not support.
    layers: Option<[Kernel; 3]>,
    /// Runs this many iterations of multiply-adds on registers only, and returns the FLOP count.
    #[cfg(feature = "harness")]
    pub peak: unsafe fn(usize) -> f64,
    #[cfg(feature = "harness")]
    pub passes: super::passes::Passes,
}

impl Kernels {
    /// The kernels may be called only on a CPU that has `isa`.
    pub fn new(isa: Isa, dtype: ElementType) -> Self {
        #[cfg(target_arch = "aarch64")]
        use std::arch::aarch64::{float32x4_t, float64x2_t};
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 if dtype == TYPE_BF16 => Self::with_layers::<super::simd::x86::Bf16Pairs>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 | Isa::Avx512 => Self::on::<__m512, __m512d>(dtype),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Self::on::<__m256, __m256d>(dtype),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Self::on::<float32x4_t, float64x2_t>(dtype),
            _ => Self::on::<Portable<f32, 4>, Portable<f64, 2>>(dtype),
        }
    }

    fn on<Singles: Halves, Doubles: Vector>(dtype: ElementType) -> Self {
        match dtype {
            TYPE_F32 => Self {
                convolution: panels::convolve::<Singles>,
                persistent: Some(panels::persistent::run::<Singles>),
                ..Self::with_layers::<Native<Singles>>()
            },
            TYPE_F16 => Self::with_layers::<F16<Singles>>(),
            TYPE_BF16 => Self::with_layers::<Bf16<Singles>>(),
            TYPE_F64 => Self::of::<Native<Doubles>>(),
            _ => unreachable!("no element type has the tag {dtype}"),
        }
    }

    fn of<A: Atom>() -> Self {
        Self {
            gemm: gemm::multiply::<A>,
            convolution: gemm::multiply::<A>,
            persistent: None,
            layers: None,
            #[cfg(feature = "harness")]
            peak: super::peak::multiply_adds::<A::Packed>,
            #[cfg(feature = "harness")]
            passes: super::passes::Passes::of::<A>(),
        }
    }

    fn with_layers<A: Atom<Sum = f32>>() -> Self {
        Self { layers: Some([channelwise::run::<A>, map::run::<A>, cells::run::<A>]), ..Self::of::<A>() }
    }

    pub fn get(&self, entry: &Entry) -> Option<Kernel> {
        match entry.main_loop {
            Loop::Core if entry.is_convolution => Some(self.convolution),
            Loop::Persistent => self.persistent,
            Loop::Core => Some(self.gemm),
            Loop::Channelwise => Some(self.layers?[0]),
            Loop::Map => Some(self.layers?[1]),
            Loop::Cells => Some(self.layers?[2]),
            _ => None,
        }
    }
}

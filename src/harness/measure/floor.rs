//! The least time that hardware could take. A time under it is a fault of the clock or of the implementation.

use std::thread;

use crate::arch::{GpuArch, Precision};
use crate::problem::{Dtype, Gemm};

/// For a faster card of the same architecture, and for clocks above the rated one.
const MARGIN: f64 = 2.5;
/// The same where the facts are only a relative's.
const RELATIVES_MARGIN: f64 = 10.0;
/// What a unit's or a core's first cache can deliver in a cycle.
const FIRST_CACHE_BYTES: f64 = 128.0;
/// Winograd's saves up to 4 times on 3x3 windows, and Fourier's more on larger ones.
const MOST_SAVED_BY_TRANSFORMS: f64 = 16.0;
const MOST_CPU_MEGAHERTZ: f64 = 6500.0;

pub struct Limits {
    flop_per_us: f64,
    cached_bytes_per_us: f64,
    memory_bytes_per_us: f64,
    cache_bytes: f64,
}

impl Limits {
    pub fn of_gpu(arch: &GpuArch, dtype: Dtype) -> Self {
        let peak = |precision| 1e3 * arch.peak_gflops(precision);
        let flop_per_us = match dtype.bytes() {
            1 => 4.0 * peak(Precision::Half),
            2 => peak(Precision::Half),
            // Libraries can compute the wider types from narrower products.
            _ if dtype == Dtype::Tf32 => peak(Precision::Tf32).max(peak(Precision::Half) / 3.0),
            4 => peak(Precision::F32),
            _ => peak(Precision::F64).max(peak(Precision::Half) / 8.0),
        };
        let (card, units) = (arch.card, f64::from(arch.cus));
        let margin = if card.name.is_empty() { RELATIVES_MARGIN } else { MARGIN };
        Self {
            flop_per_us: margin * flop_per_us,
            cached_bytes_per_us: margin * units * f64::from(card.megahertz) * FIRST_CACHE_BYTES,
            memory_bytes_per_us: margin * 1e3 * f64::from(card.gigabytes_per_second),
            cache_bytes: margin * f64::from(card.cache_mib << 20) + units * f64::from(arch.cu_lds_bytes),
        }
    }

    /// Of the fastest cores that there are: with two 512-bit multiply-adds a cycle, or a matrix unit.
    pub fn of_cpu(dtype: Dtype) -> Self {
        let cycles_per_us =
            thread::available_parallelism().map_or(1024, usize::from) as f64 * MOST_CPU_MEGAHERTZ;
        let flop = if dtype.bytes() <= 2 { 2048.0 } else { 256.0 };
        let bytes_per_us = 2.0 * FIRST_CACHE_BYTES * cycles_per_us;
        Self {
            flop_per_us: flop * cycles_per_us,
            cached_bytes_per_us: bytes_per_us,
            memory_bytes_per_us: bytes_per_us,
            cache_bytes: 0.0,
        }
    }

    /// A convolution reads far less than its product, and by a transform multiplies less too.
    pub fn least_us_of_network(&self, products: &[Gemm]) -> f64 {
        products.iter().map(Gemm::flop).sum::<f64>() / MOST_SAVED_BY_TRANSFORMS / self.flop_per_us
    }

    pub fn least_us(&self, group: &[Gemm]) -> f64 {
        let bytes = group.iter().map(Gemm::touched_bytes).sum::<usize>() as f64;
        let of_memory = (bytes - self.cache_bytes) / self.memory_bytes_per_us;
        let of_arithmetic = group.iter().map(Gemm::flop).sum::<f64>() / self.flop_per_us;
        of_arithmetic.max(bytes / self.cached_bytes_per_us).max(of_memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::gemm;

    #[test]
    fn the_floor_is_under_what_a_card_can_do_and_within_the_margin_of_it() {
        let limits = Limits::of_gpu(&GpuArch::named("gfx942").unwrap(), Dtype::F32);
        let at_peak_us = 2.0 * 8192f64.powi(3) / 163.4e6;
        assert!((limits.least_us(&[gemm(8192, 8192, 8192, 1)]) * MARGIN / at_peak_us - 1.0).abs() < 0.01);
        // 16 GiB at 5.3 TB/s.
        let of_memory = limits.least_us(&[gemm(65536, 1, 65536, 1)]) / 3241.0;
        assert!(0.3 < of_memory && of_memory < 1.0 / MARGIN, "{of_memory}");
    }
}

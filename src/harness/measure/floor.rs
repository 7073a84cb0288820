//! A lower bound on the time that hardware needs. A shorter time means a faulty clock or implementation.

use std::thread;

use crate::arch::{GpuArch, Precision};
use crate::problem::{Dtype, Gemm};

/// Allows for a faster card of the same architecture, and for clocks above the rated one.
const MARGIN: f64 = 2.5;
/// The margin where the card's figures are borrowed from a related architecture.
const ESTIMATED_CARD_MARGIN: f64 = 10.0;
/// The bytes that a CU's or a core's L1 cache can deliver in a cycle.
const L1_BYTES_PER_CYCLE: f64 = 128.0;
/// Winograd convolution needs up to 4 times fewer FLOP on 3x3 windows, and FFT saves more on larger ones.
const MAX_TRANSFORM_SPEEDUP: f64 = 16.0;
const MAX_CPU_MEGAHERTZ: f64 = 6500.0;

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
            // Libraries can emulate the wider types with narrower multiplies.
            _ if dtype == Dtype::Tf32 => peak(Precision::Tf32).max(peak(Precision::Half) / 3.0),
            4 => peak(Precision::F32),
            _ => peak(Precision::F64).max(peak(Precision::Half) / 8.0),
        };
        let (card, cus) = (arch.card, f64::from(arch.cus));
        let margin = if card.name.is_empty() { ESTIMATED_CARD_MARGIN } else { MARGIN };
        Self {
            flop_per_us: margin * flop_per_us,
            cached_bytes_per_us: margin * cus * f64::from(card.megahertz) * L1_BYTES_PER_CYCLE,
            memory_bytes_per_us: margin * 1e3 * f64::from(card.gigabytes_per_second),
            cache_bytes: margin * f64::from(card.cache_mib << 20) + cus * f64::from(arch.cu_lds_bytes),
        }
    }

    /// Assumes the fastest cores that exist: two 512-bit multiply-adds a cycle, or a matrix unit.
    pub fn of_cpu(dtype: Dtype) -> Self {
        let cycles_per_us =
            thread::available_parallelism().map_or(1024, usize::from) as f64 * MAX_CPU_MEGAHERTZ;
        let flop = if dtype.bytes() <= 2 { 2048.0 } else { 256.0 };
        let bytes_per_us = 2.0 * L1_BYTES_PER_CYCLE * cycles_per_us;
        Self {
            flop_per_us: flop * cycles_per_us,
            cached_bytes_per_us: bytes_per_us,
            memory_bytes_per_us: bytes_per_us,
            cache_bytes: 0.0,
        }
    }

    /// Bounds arithmetic only, since a convolution reads far less than its equivalent GEMM.
    pub fn network_floor_us(&self, gemms: &[Gemm]) -> f64 {
        gemms.iter().map(Gemm::flop).sum::<f64>() / MAX_TRANSFORM_SPEEDUP / self.flop_per_us
    }

    pub fn floor_us(&self, group: &[Gemm]) -> f64 {
        let bytes = group.iter().map(Gemm::touched_bytes).sum::<usize>() as f64;
        let memory_us = (bytes - self.cache_bytes) / self.memory_bytes_per_us;
        let compute_us = group.iter().map(Gemm::flop).sum::<f64>() / self.flop_per_us;
        compute_us.max(bytes / self.cached_bytes_per_us).max(memory_us)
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
        assert!((limits.floor_us(&[gemm(8192, 8192, 8192, 1)]) * MARGIN / at_peak_us - 1.0).abs() < 0.01);
        // 16 GiB at 5.3 TB/s.
        let ratio = limits.floor_us(&[gemm(65536, 1, 65536, 1)]) / 3241.0;
        assert!(0.3 < ratio && ratio < 1.0 / MARGIN, "{ratio}");
    }
}

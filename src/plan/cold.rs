//! The model's time where no operand is in a cache.

use super::sequence::START_US;
use crate::arch::GpuArch;

/// All `bytes` then come from memory, which the warm model assumes only of those that outgrow the cache.
pub fn cold_us(arch: &GpuArch, warm_us: f64, bytes: f64) -> f64 {
    let of_memory = bytes / (1e3 * f64::from(arch.card.gigabytes_per_second));
    if bytes > 0.0 { warm_us.max(f64::from(START_US).min(warm_us) + of_memory) } else { warm_us }
}

//! How far a repeated run's time may be from a row's. docs/reference/method.md gives the method, and measurements.md the fit.

use std::f64::consts::SQRT_2;

use super::cpu_library_strategy;
use crate::harness::implementation::cpu::CpuStrategy;
use crate::harness::store::Row;

/// The relative margin within which about 95% of repeated runs fall.
pub fn repeat_margin(row: &Row) -> Option<f64> {
    let timing = row.outcome.timing?;
    let falling =
        |min: f64, more: f64, halved_at_us: f64| min + more / (1.0 + timing.median_us / halved_at_us);
    // CPU threads have slow periods of many seconds, which a short run's samples miss. These hurt short calls most,
    // above all if a library's threads synchronise within each product.
    let unsampled = match cpu_library_strategy(&row.implementation) {
        _ if !row.is_timed_by_wall() => 0.0,
        Some(CpuStrategy::Loop | CpuStrategy::Batch) => falling(0.15, 0.85, 2000.0),
        _ => falling(0.06, 0.45, 100.0),
    };
    Some((1.96 * SQRT_2 * timing.noise(0.0)).hypot(unsampled))
}

/// The ends of an error bar.
pub fn around(value: f64, margin: f64) -> (f64, f64) {
    (value / (1.0 + margin), value * (1.0 + margin))
}

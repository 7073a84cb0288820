//! The primitives of the table's formulas, in f64. Each backend defines the same names in f32.

use std::f64::consts::FRAC_1_SQRT_2;

pub use libm::{erf, exp, fabs, floor, log, pow, sqrt, tanh};

use crate::problem::Dtype;

pub fn choose(condition: bool, if_true: f64, if_false: f64) -> f64 {
    if condition { if_true } else { if_false }
}

/// NaN stays NaN.
pub fn clamped(x: f64, min: f64, max: f64) -> f64 {
    x.clamp(min, max)
}

pub fn max_or_nan(x: f64, y: f64) -> f64 {
    if x > y || x.is_nan() { x } else { y }
}

pub fn reciprocal(x: f64) -> f64 {
    x.recip()
}

pub fn sigmoid(x: f64) -> f64 {
    reciprocal(1.0 + exp(-x))
}

/// P(X < x) for a standard normal X.
pub fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

pub fn round_to_f16(x: f64) -> f64 {
    Dtype::F16.rounded(x)
}

pub fn round_to_bf16(x: f64) -> f64 {
    Dtype::Bf16.rounded(x)
}

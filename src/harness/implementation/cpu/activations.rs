//! The `cpu` baseline's sigmoid and tanh. They have no calls or branches, so that loops over them vectorise. The C
//! library's functions would take most of an RNN's time.

use std::f32::consts::{LN_2, LOG2_E};

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    // Adding this rounds a number to an integer, and leaves the integer in the lowest bits.
    const SHIFT: f32 = (3 << 22) as f32;
    let power = (-x * LOG2_E).clamp(-64.0, 64.0);
    let rounded = power + SHIFT;
    let x = (power - (rounded - SHIFT)) * LN_2;
    let series = 1.0
        + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0))))));
    1.0 / (1.0 + series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigmoid_and_tanh_match_f64_and_keep_nan() {
        for x in (-9_000..9_000).map(|i| i as f32 / 73.0).chain([f32::MAX, f32::INFINITY, f32::NEG_INFINITY])
        {
            let wide = f64::from(x);
            let errors =
                [f64::from(sigmoid(x)) - 1.0 / (1.0 + (-wide).exp()), f64::from(tanh(x)) - wide.tanh()];
            assert!(errors.iter().all(|error| error.abs() < 3e-7), "{x}: {errors:?}");
        }
        assert!(sigmoid(f32::NAN).is_nan());
    }
}

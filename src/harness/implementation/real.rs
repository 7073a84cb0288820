//! The types that the CPU computes in: f32 as a baseline, and f64 as the reference.

use std::f32::consts::{LN_2, LOG2_E};
use std::ops::{Add, Mul, Sub};

pub trait Real:
    Copy
    + Default
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Send
    + Sync
    + 'static
{
    fn of(value: f64) -> Self;
    fn logistic(self) -> Self;
    fn tanh(self) -> Self;
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }

    fn logistic(self) -> Self {
        1.0 / (1.0 + (-self).exp())
    }

    fn tanh(self) -> Self {
        self.tanh()
    }
}

/// With no call and no branch, so that loops are vectorised. The C library's functions would take most of an RNN's time.
impl Real for f32 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn logistic(self) -> Self {
        // Adding this rounds a number to a whole one, and leaves that in the lowest bits.
        const SHIFT: f32 = (3 << 22) as f32;
        let power = (-self * LOG2_E).clamp(-64.0, 64.0);
        let whole = power + SHIFT;
        let x = (power - (whole - SHIFT)) * LN_2;
        let series = 1.0
            + x * (1.0
                + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0))))));
        1.0 / (1.0 + series * f32::from_bits(whole.to_bits().wrapping_add(127) << 23))
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        2.0 * (2.0 * self).logistic() - 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::Real;

    #[test]
    fn f32_follows_f64_everywhere_and_keeps_nan() {
        for x in
            (-9_000..9_000).map(|at| at as f32 / 73.0).chain([f32::MAX, f32::INFINITY, f32::NEG_INFINITY])
        {
            let errors = [
                f64::from(x.logistic()) - f64::from(x).logistic(),
                f64::from(Real::tanh(x)) - f64::from(x).tanh(),
            ];
            assert!(errors.iter().all(|own| own.abs() < 3e-7), "{x}: {errors:?}");
        }
        assert!(f32::NAN.logistic().is_nan());
    }
}

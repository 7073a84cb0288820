//! Scalar functions without calls or branches, so that loops over them are vectorised.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};
use std::hint::select_unpredictable;
use std::ops::{Add, Mul};

/// An accumulator type.
pub trait Float:
    Copy + Default + PartialOrd + Into<f64> + Add<Output = Self> + Mul<Output = Self> + 'static
{
    fn of(value: f64) -> Self;

    /// The exact GELU, x P(X < x) for a standard normal X, by the formulas of hip/loops/activation.h.
    fn gelu(self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// NaN stays NaN. If `min` exceeds `max`, the result is `max`.
    #[inline(always)]
    fn clamped(self, min: Self, max: Self) -> Self {
        let x = if self < min { min } else { self };
        if x > max { max } else { x }
    }
}

impl Float for f32 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn gelu(self) -> Self {
        self * normal_cdf(self)
    }
}

impl Float for f64 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn gelu(self) -> Self {
        // Beyond 8.5 the tail is below f64's precision, and up to there 105 terms of each series are enough.
        let x = self.clamped(-8.5, 8.5);
        let (mut odd, mut even, mut odds, mut evens) = (1.0, 1.0, 1.0, 1.0);
        for term in 1..=105 {
            let n = f64::from(2 * term);
            (even, odd) = (even * (x * x * n.recip()), odd * (x * x * (n + 1.0).recip()));
            (evens, odds) = (evens + even, odds + odd);
        }
        let within = 0.5 + 0.398_942_280_401_432_7 * x * odds / evens;
        self * if x == self { within } else { f64::from(self > 0.0) }
    }
}

/// Evaluates a polynomial whose coefficients start with the constant term.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, terms: [f32; N]) -> f32 {
    let mut sum = terms[N - 1];
    for at in (0..N - 1).rev() {
        sum = sum * x + terms[at];
    }
    sum
}

/// The relative error is within 2e-7. A subnormal result is flushed to 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding this rounds a number to an integer, and leaves that in the lowest bits.
    const SHIFT: f32 = (3 << 22) as f32;
    // ln 2 in two parts. Multiples of the first are exact.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let within = x.clamped(-86.5, 89.0);
    let shifted = within * LOG2_E + SHIFT;
    let rest = within - (shifted - SHIFT) * LN_2_PARTS[0] - (shifted - SHIFT) * LN_2_PARTS[1];
    // Twice the series and half the power, so that 2^128 is never formed.
    // Its terms go in pairs, as in Estrin's scheme, since a longer chain would leave the vector units waiting.
    let (square, pair) = (rest * rest, |first: f32, second: f32| first + second * rest);
    let tail = pair(1.0, 1.0 / 3.0) + square * pair(1.0 / 12.0, 1.0 / 60.0);
    let twice = 2.0 + (2.0 * rest + square * (tail + square * square * pair(1.0 / 360.0, 1.0 / 2520.0)));
    select_unpredictable(x < -86.5, 0.0, twice * f32::from_bits(shifted.to_bits().wrapping_add(126) << 23))
}

/// Subnormal inputs count as 0.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let exponent = x.to_bits().wrapping_sub((SQRT_2 / 2.0).to_bits()).cast_signed() >> 23;
    let near_one = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23).cast_unsigned()));
    let t = (near_one - 1.0) / (near_one + 1.0);
    let normal =
        exponent as f32 * LN_2 + t * polynomial(t * t, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let positive = if x < f32::MIN_POSITIVE { f32::NEG_INFINITY } else { normal };
    let finite = if x < 0.0 { f32::NAN } else { positive };
    if x < f32::INFINITY { finite } else { x }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Near zero the closed form suffers cancellation, and five terms of the series reach f32's precision.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (square, closed) = (x * x, 1.0 - 2.0 / (1.0 + exp(2.0 * x)));
    let series = polynomial(square, [-1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    if square < 0.09 { x + x * square * series } else { closed }
}

/// P(X < x) for a standard normal X, by the formula of hip/loops/activation.h.
#[inline(always)]
pub fn normal_cdf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
    let series = t * polynomial(t, [0.319_381_53, -0.356_563_78, 1.781_477_9, -1.821_255_9, 1.330_274_5]);
    let tail = 0.398_942_3 * exp(-0.5 * x * x) * series;
    select_unpredictable(x < 0.0, tail, 1.0 - tail)
}

/// Near zero the closed form suffers cancellation, and four terms of the series reach f32's precision.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let series = FRAC_2_SQRT_PI * x * polynomial(x * x, [1.0, -1.0 / 3.0, 1.0 / 10.0, -1.0 / 42.0]);
    select_unpredictable(x * x < 0.06, series, 2.0 * normal_cdf(SQRT_2 * x) - 1.0)
}

/// The larger of the two, or NaN if either is NaN.
#[inline(always)]
pub fn max_or_nan(x: f32, y: f32) -> f32 {
    // In this form it is a maximum instruction and a selection, and a running `x` waits for no comparison.
    select_unpredictable(y.is_nan(), y, if y > x { y } else { x })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_matches_f64_and_preserves_nan_and_infinities() {
        type Pair = (&'static str, fn(f32) -> f32, fn(f64) -> f64, f64);
        let all: [Pair; 5] = [
            ("erf", erf, libm::erf, 2e-6),
            ("exp", exp, f64::exp, 3e-7),
            ("ln", ln, f64::ln, 4e-7),
            ("sigmoid", sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 4e-7),
            ("tanh", tanh, f64::tanh, 1e-6),
        ];
        let edges = [0.0, 1e-20, 1e30, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        for (name, ours, exact, bound) in all {
            for x in (-9000..9000).map(|at| at as f32 / 73.0).chain(edges) {
                let (got, wanted) = (ours(x), exact(x.into()));
                let is_near = (f64::from(got) - wanted).abs() <= bound * wanted.abs() + 1e-37;
                let is_same = got == wanted as f32 || (got.is_nan() && wanted.is_nan());
                assert!((is_near && wanted.is_finite()) || is_same, "{name}({x}) is {got}, not {wanted}");
            }
        }
    }
}

//! The table of point-wise functions, as loops that the compiler vectorises, and the primitives of its formulas.

use std::hint::select_unpredictable as choose;

use super::math::{Float, erf, exp, ln as log, max_or_nan, normal_cdf, sigmoid, tanh};
use super::simd::Vector;
use crate::problem::{Arithmetic, Function, with_pointwise_table};
use crate::sys::kernel::Unary;

macro_rules! primitives {
    ($($name:ident($($argument:ident),+) = $value:expr;)+) => {$(
        #[inline(always)]
        fn $name($($argument: f32),+) -> f32 {
            $value
        }
    )+};
}

primitives! {
    clamped(x, min, max) = x.clamped(min, max);
    fabs(x) = x.abs();
    floor(x) = x.floor();
    pow(x, y) = x.powf(y);
    reciprocal(x) = x.recip();
    sqrt(x) = x.sqrt();
    round_to_f16(x) = half::f16::from_f32(x).to_f32();
    round_to_bf16(x) = half::bf16::from_f32(x).to_f32();
}

macro_rules! loops {
    (
        functions of ($x:ident, $alpha:ident, $beta:ident) {
            $($function:ident $_operator:literal $(($($_attributes:tt)+))? => $formula:expr;)+
        }
        arithmetic of ($first:ident, $second:ident, $third:ident) {
            $($arithmetic:ident $_name:literal => $result:expr;)+
        }
    ) => {
        /// # Safety
        /// The CPU has the vector's instructions.
        #[allow(clippy::eq_op, clippy::excessive_precision, clippy::almost_swapped, reason = "C and f64 share the formulas")]
        pub unsafe fn activate<V: Vector>(Unary { function, alpha: $alpha, beta: $beta }: Unary, values: &mut [f32]) {
            // SAFETY: the caller's promise.
            unsafe {
                V::enable(#[inline(always)] move || match Function::ALL[function as usize] {
                    $(Function::$function => for value in values {
                        let $x = *value;
                        *value = $formula;
                    }),+
                })
            }
        }

        /// Replaces each of `values` with the arithmetic of it and the corresponding two of `others`.
        ///
        /// # Safety
        /// As for `activate`.
        pub unsafe fn combine<V: Vector>(arithmetic: u32, values: &mut [f32], others: [&[f32]; 2]) {
            let all = values.iter_mut().zip(others[0]).zip(others[1]);
            // SAFETY: the caller's promise.
            unsafe {
                V::enable(#[inline(always)] move || match Arithmetic::ALL[arithmetic as usize] {
                    $(Arithmetic::$arithmetic => for ((value, &$second), &$third) in all {
                        let $first = *value;
                        _ = ($second, $third);
                        *value = $result;
                    }),+
                })
            }
        }
    };
}

with_pointwise_table!(loops);

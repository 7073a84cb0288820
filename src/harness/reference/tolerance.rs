//! How far an element may be from f64's. docs/reference/method.md gives the reasons.

use crate::problem::{Activation, Dtype, Gemm};

/// The most terms that fp8 tensor cores are allowed to sum before the kernel moves the sum to f32.
const LONGEST_SHORT_SUM: f64 = 1024.0;
/// Libraries use GELU's tanh form, which is up to 4.7e-4 from the exact one.
const OF_GELUS_FORM: f64 = 5e-4;
const STEEPEST_GELU: f64 = 1.13;

/// `spread` is the root of the sum of the squares of the element's terms. That follows how rounding errors really
/// grow on zero-mean operands; the textbook bound would pass tf32 as f32, and even all zeros once k is large.
/// `value` is from before the activation.
pub fn tolerance(gemm: &Gemm, value: f64, spread: f64) -> f64 {
    let linear = before_activation(gemm, value, spread);
    match gemm.product().activation {
        None | Some(Activation::Relu) => linear,
        Some(Activation::Gelu) => STEEPEST_GELU * linear + OF_GELUS_FORM,
    }
}

fn before_activation(gemm: &Gemm, value: f64, spread: f64) -> f64 {
    let (k, unit) = (gemm.depth() as f64, |bits: i32| 2f64.powi(-bits));
    let rounding = 16.0 + 8.0 * k.sqrt();
    // Matrix cores truncate their sums, and those errors do not cancel.
    let truncating = (rounding + k / 4.0) * unit(24) * spread;
    let of_sum = match gemm.dtype() {
        Dtype::F32 => rounding * unit(24) * spread,
        // The reference rounds as much. In int8 that is far less than 1, so only the very sum passes.
        Dtype::F64 | Dtype::Int8 | Dtype::Int32 => rounding * unit(52) * spread,
        // Some GPUs truncate the operands too.
        Dtype::Tf32 => truncating + unit(9) * (value.abs() + 2.0 * spread),
        Dtype::F16 | Dtype::Bf16 => truncating,
        // Hopper and Ada keep 14 bits of a running sum, and cut each term to match.
        Dtype::Fp8 | Dtype::Bf8 | Dtype::Fp8Fnuz | Dtype::Bf8Fnuz => {
            truncating + (16.0 + 4.0 * k.min(LONGEST_SHORT_SUM).sqrt()) * unit(13) * spread
        }
    };
    // Libraries may round the parts of a split k to C's type.
    let rounded = value.abs() + 6.0 * spread;
    match gemm.types().c {
        Dtype::F16 => of_sum + unit(11) * rounded + if spread > 0.0 { unit(22) } else { 0.0 },
        Dtype::Bf16 => of_sum + unit(8) * rounded,
        // These are rounded once. The last term is half of the least number.
        Dtype::Fp8 | Dtype::Fp8Fnuz => of_sum + unit(4) * (value.abs() + of_sum) + unit(10),
        Dtype::Bf8 | Dtype::Bf8Fnuz => of_sum + unit(3) * (value.abs() + of_sum) + unit(17),
        Dtype::F32 | Dtype::Tf32 | Dtype::F64 | Dtype::Int8 | Dtype::Int32 => of_sum,
    }
}

//! How far an element may be from f64's. docs/method.md gives the reasons.

use crate::problem::{Dtype, Gemm};

/// `spread` is the root of the sum of the squares of the element's terms. That follows how rounding errors really
/// grow on zero-mean operands; the textbook bound would pass tf32 as f32, and even all zeros once k is large.
pub fn tolerance(gemm: &Gemm, value: f64, spread: f64) -> f64 {
    let (k, unit) = (gemm.depth() as f64, |bits: i32| 2f64.powi(-bits));
    let rounding = 16.0 + 8.0 * k.sqrt();
    // Matrix cores truncate their sums, and those errors do not cancel.
    let truncating = (rounding + k / 4.0) * unit(24) * spread;
    let of_sum = match gemm.dtype() {
        Dtype::F32 => rounding * unit(24) * spread,
        // The reference rounds as much.
        Dtype::F64 => rounding * unit(52) * spread,
        // Some GPUs truncate the operands too.
        Dtype::Tf32 => truncating + unit(9) * (value.abs() + 2.0 * spread),
        _ => truncating,
    };
    // Libraries may round the parts of a split k to C's type.
    let rounded = value.abs() + 6.0 * spread;
    match gemm.types().c {
        Dtype::F16 => of_sum + unit(11) * rounded + if spread > 0.0 { unit(22) } else { 0.0 },
        Dtype::Bf16 => of_sum + unit(8) * rounded,
        _ => of_sum,
    }
}

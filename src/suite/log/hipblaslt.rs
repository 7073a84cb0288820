//! hipBLASLt's bench log (`HIPBLASLT_LOG_MASK=32`) and profile log (64).

use super::Call;
use super::blas::{self, Batching, Dialect, SIZES};
use super::fields::Fields;
use crate::problem::{Bias, Dtype, Product};
use crate::suite::Logger;
use crate::suite::cells::{ACTIVATIONS, one_of};

pub const WITHOUT_SCALES: &str = "calls that scale their operands are run without the scales";
const SCALES: [&str; 7] =
    ["scaleA", "scaleB", "scaleC", "scaleD", "scaleAlpha_vector", "amaxD", "amaxScaleA"];

pub fn call(fields: &Fields) -> Result<Call, String> {
    if fields.has(&["yaml"]) {
        return Err("its problems are in another file".into());
    }
    if fields.is_on(&["gradient"]) || fields.is_on(&["use_e"]) {
        return Err("epilogues with a gradient or a second output are not run".into());
    }
    let compute = fields.text(&["compute_type"]);
    let types = blas::types(fields, None, Dtype::F16, compute.is_some_and(|name| name.contains("xf32")))?;
    let batching = if fields.is_on(&["batch_mode"]) { Batching::Pointers } else { Batching::Strided };
    let dialect = Dialect { default_size: Some(128), default_leading: 0, batching, writes_d: true };
    let product = |fields: &Fields| with_epilogue(blas::product(fields, &dialect, types.a)?, fields);
    // A grouped call repeats its sizes.
    let products = match SIZES.map(|size| fields.repeats(size)).into_iter().max() {
        Some(count @ 2..) => {
            fields.members(count).map(|member| product(&member)).collect::<Result<_, _>>()?
        }
        _ => vec![product(fields)?],
    };
    // A profile says which kernel ran. A command's index counts only with its method.
    let is_by_index = match fields.text(&["algo_method"]) {
        Some(method) => ["index", "2"].contains(&method),
        None => fields.has(&["call_count"]),
    };
    let solution = if is_by_index { fields.index(&["solution_index"])? } else { None };
    let caveat = if SCALES.iter().any(|&scale| fields.is_on(&[scale])) {
        Some(WITHOUT_SCALES)
    } else if fields.is_on(&["swizzleA"]) || fields.is_on(&["swizzleB"]) {
        Some("calls with a swizzled operand are run with a plain one")
    } else {
        blas::narrow_sums(fields)
    };
    let call = Call::new(Logger::Hipblaslt, products, types).solved_by(solution);
    Ok(Call {
        caveat,
        is_whole: compute.is_some_and(|name| name.ends_with("_r")) || fields.has(&["function"]),
        ..call
    })
}

/// The bias has a value for each row of the column-major D.
pub fn with_epilogue(product: Product, fields: &Fields) -> Result<Product, String> {
    let activation = fields.value(&["activation_type"], |name| {
        one_of(ACTIVATIONS, name).map_err(|_| format!("`{name}` is not run: only relu and gelu are"))
    })?;
    let bias = fields.is_on(&["bias_vector"]).then_some(Bias::PerRow);
    Ok(Product { bias, activation: activation.flatten(), ..product })
}

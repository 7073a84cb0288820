//! rocBLAS's bench log (`ROCBLAS_LAYER=2`), its profile log (4), and the problem lists of `rocblas-bench --yaml`.

use super::Call;
use super::blas::{self, BATCH, Batching, Dialect};
use super::fields::Fields;
use crate::problem::Dtype;
use crate::suite::Logger;

/// Of rocblas-bench's sizes and leading dimensions.
const DEFAULT: usize = 128;

pub fn bench(fields: &Fields) -> Result<Call, String> {
    let (call, dialect) = call(fields, Some(DEFAULT))?;
    let is_whole = fields.has(&["ldc"])
        && (dialect.batching == Batching::Single || fields.has(BATCH))
        && (!dialect.writes_d || fields.has(&["compute_type"]));
    Ok(Call { is_whole, ..call })
}

pub fn yaml(fields: &Fields) -> Result<Call, String> {
    Ok(call(fields, None)?.0)
}

fn call(fields: &Fields, default: Option<usize>) -> Result<(Call, Dialect), String> {
    let function = fields.text(&["rocblas_function", "function", "f"]).filter(|name| !name.is_empty());
    let function =
        function.ok_or("no function is named")?.trim_start_matches("rocblas_").trim_end_matches("_64");
    let other = || format!("rocBLAS's `{function}` is not a GEMM");
    let (letter, variant) = function.split_once("gemm").ok_or_else(other)?;
    let extended = variant.strip_suffix("_ex").or(variant.strip_suffix("_ex3"));
    let batching = match (letter.len(), extended.unwrap_or(variant)) {
        (..=1, "") => Batching::Single,
        (..=1, "_batched") => Batching::Pointers,
        (..=1, "_strided_batched") => Batching::Strided,
        _ => return Err(other()),
    };
    let is_xf32 = fields.text(&["math_mode"]).is_some_and(|mode| mode == "1" || mode.contains("xf32"));
    let types = blas::types(fields, Some(letter).filter(|letter| !letter.is_empty()), Dtype::F32, is_xf32)?;
    let dialect = Dialect {
        default_size: default,
        default_leading: default.unwrap_or(0),
        batching,
        writes_d: extended.is_some(),
    };
    let product = blas::product(fields, &dialect, types.a)?;
    let is_by_index =
        fields.text(&["algo"]).is_some_and(|algo| algo == "1" || algo.ends_with("solution_index"));
    let solution = if is_by_index { fields.index(&["solution_index"])? } else { None };
    let call = Call::new(Logger::Rocblas, vec![product], types).solved_by(solution);
    Ok((Call { caveat: blas::narrow_sums(fields), ..call }, dialect))
}

//! Softmax in its several forms, and the heads of an attention layer.

use super::{real, size};
use crate::error::Result;
use crate::torch::Operand::{self, Absent, Offset, Raw};
use crate::torch::operators::checks::{real_type, require, require_sizes};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::{Call, Fold, Map, Reduction};

/// `mask` is true where an element is hidden. With `is_safe`, a fully hidden row gives zeros instead of NaN.
pub const OPERATORS: &[Operator] = &[
    direct("softmax(out x axis is_log is_safe mask)", softmax),
    direct("softmax_backward(out y axis is_log grad)", softmax_backward),
    direct("split_heads(out projected bias)", split_heads),
];

const EXPONENTIALS: Reduction = Reduction {
    fold: Fold::SumOfExponentials,
    element: "value = mask != 0 ? -INFINITY : x, extra = 1;",
    finish: Map::new(
        "peak sum",
        "x mask is_log is_safe",
        "peak = is_safe && total == -INFINITY ? 0 : total;
        sum = total == INFINITY ? NAN : is_log ? log(extra) : extra;",
    ),
};
const SOFTMAX: Map = Map::new("out", "x mask peak sum", "exp((mask != 0 ? -INFINITY : x) - peak) / sum");
const LOG_SOFTMAX: Map = Map::new("out", "x mask peak sum", "x - peak - sum");

const WEIGHTED_SUM: Reduction = Reduction {
    fold: Fold::Sum,
    element: "has_y ? grad * y : grad",
    finish: Map::new("sum", "grad y", "total"),
};
const SOFTMAX_GRADIENT: Map = Map::new("out", "grad y sum", "y * (grad - sum)");
const LOG_SOFTMAX_GRADIENT: Map = Map::new("out", "grad y sum", "grad - exp(y) * sum");

/// The shape of the per-row statistics: the input's, with size one along the axis.
fn statistic_sizes(call: &Call) -> Result<Vec<usize>> {
    let (x, axis) = (call.tensor(1)?, call.integer(2)? as usize);
    require(axis < x.rank().max(1), "there is no such axis")?;
    Ok(if x.rank() == 0 { Vec::new() } else { x.sizes_with(axis, 1) })
}

fn softmax(call: &Call) -> Result<()> {
    let ([out, x], is_log, context) = (call.tensors(0)?, call.is_set(3)?, call.context);
    let (ty, sizes) = (real_type([x])?.compute_type(), statistic_sizes(call)?);
    let (peak, sum) = (context.temporary(ty, &sizes)?, context.temporary(ty, &sizes)?);
    let (mask, peak, sum) =
        (call.maybe_tensor(5)?.map_or(Absent, Raw), Operand::Tensor(&peak), Operand::Tensor(&sum));
    let inputs = [call.operand(1), mask, size(is_log.into()), size(call.is_set(4)?.into())];
    context.reduce(&EXPONENTIALS, ty, &x.sizes, &[peak, sum], &inputs)?;
    context.map(if is_log { &LOG_SOFTMAX } else { &SOFTMAX }, ty, out, &[call.operand(1), mask, peak, sum])
}

fn softmax_backward(call: &Call) -> Result<()> {
    let ([out, y], grad, context) = (call.tensors(0)?, call.tensor(4)?, call.context);
    let ty = real_type([y, grad])?.compute_type();
    require_sizes("the gradient", grad, &y.sizes)?;
    let sum = context.temporary(ty, &statistic_sizes(call)?)?;
    let [grad, y, sum] = [grad, y, &sum].map(Operand::Tensor);
    let (map, weights) =
        if call.is_set(3)? { (&LOG_SOFTMAX_GRADIENT, Absent) } else { (&SOFTMAX_GRADIENT, y) };
    context.reduce(&WEIGHTED_SUM, ty, &out.sizes, &[sum], &[grad, weights])?;
    context.map(map, ty, out, &[grad, y, sum])
}

/// Adds the bias, scales the queries, and splits `[batch, tokens, 3 * width]` into queries, keys and values of `[3,
/// batch, heads, tokens, width / heads]`.
fn split_heads(call: &Call) -> Result<()> {
    const HEADS: Map =
        Map::new("out", "projected bias scale which", "(projected + bias) * (which == 0 ? scale : 1)");
    let [out, projected, bias] = call.tensors(0)?;
    let ty = real_type([out, projected, bias])?;
    require(out.rank() == 5 && projected.rank() == 3, "it needs a batch of sequences")?;
    let (heads, head_size) = (out.sizes[2], out.sizes[4]);
    require_sizes("the bias", bias, &[3 * heads * head_size])?;
    require(projected.sizes[2] == bias.sizes[0], "the heads do not divide the projections")?;
    let [projected, bias] = [projected, &bias.with_rank(3)].map(|tensor| tensor.split(2, 3).split(3, heads));
    let scale = real((head_size as f64).sqrt().recip());
    let inputs = [Operand::Tensor(&projected), Operand::Tensor(&bias), scale, Offset(&[1, 0, 0])];
    call.context.map(&HEADS, ty, &out.transpose(0, 1).transpose(1, 3).transpose(2, 3), &inputs)
}

//! Losses. Each takes one launch forward and one backward. An output with the input's shape means no reduction.

use super::{optional, real, size};
use crate::error::Result;
use crate::torch::Operand::{self, Absent, Buffer, Long, Offset, Raw, Size};
use crate::torch::operators::checks::{real_type, require, require_sizes, unsupported};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::{Call, Fold, Map, Reduction, Tensor, Type, unit_strides};

/// `knee` is Huber's `delta` or smooth L1's `beta`: the error at which the loss turns from quadratic to linear.
pub const OPERATORS: &[Operator] = &[
    direct("loss(out x target weight is_mean name knee)", loss),
    direct("loss_backward(out x target weight is_mean name knee grad)", loss_backward),
    direct("nll_loss(out x target weights is_mean ignored total_weight)", nll_loss),
    direct("nll_loss_backward(out grad target weights is_mean ignored total_weight)", nll_loss_backward),
];

/// The statements for a loss, and for its derivative with respect to `x`.
macro_rules! with_derivative {
    ($loss:literal, $derivative:literal) => {
        (
            concat!("const T diff = x - target; ", $loss, "; if (has_weight) value *= weight;"),
            concat!(
                "const T diff = x - target; out = (",
                $derivative,
                ") * grad * (has_weight ? weight * scale : scale);"
            ),
        )
    };
}

fn formulas(call: &Call) -> Result<(&'static str, &'static str)> {
    Ok(match call.text(5)? {
        "mse" => with_derivative!("value = diff * diff", "2 * diff"),
        "huber" => with_derivative!(
            "value = fabs(diff) < knee ? diff * diff / 2 : knee * (fabs(diff) - knee / 2)",
            "minimum(maximum(diff, -knee), knee)"
        ),
        "smooth_l1" => with_derivative!(
            "value = fabs(diff) < knee ? diff * diff / (2 * knee) : fabs(diff) - knee / 2",
            "diff <= -knee ? -1 : diff >= knee ? 1 : diff / knee"
        ),
        // PyTorch clamps the logarithms and the divisor at these values, to keep the results finite.
        "binary_cross_entropy" => with_derivative!(
            "if (!(x >= 0 && x <= 1 && target >= 0 && target <= 1)) FAIL(PROBABILITY_OUT_OF_RANGE);
            value = (target - 1) * fmax(log1p(-x), -100) - target * fmax(log(x), -100)",
            "diff / maximum((1 - x) * x, 1e-12f)"
        ),
        other => return unsupported(format!("`{other}` is not a valid loss")),
    })
}

fn loss(call: &Call) -> Result<()> {
    let ([out, x, _], (element, _)) = (call.tensors(0)?, formulas(call)?);
    let finish = Map::new("out", "x target weight knee is_mean", "is_mean ? total / count : total");
    let inputs =
        [call.operand(1), call.operand(2), call.operand(3), call.operand(6), size(call.is_set(4)?.into())];
    let reduction = Reduction { fold: Fold::Sum, element, finish };
    call.context.reduce(&reduction, real_type([out])?, &x.sizes, &[call.operand(0)], &inputs)
}

fn loss_backward(call: &Call) -> Result<()> {
    let (out, map) = (call.tensor(0)?, Map::new("out", "x target weight knee grad scale", formulas(call)?.1));
    let scale = real(if call.is_set(4)? { (out.count() as f64).recip() } else { 1.0 });
    let inputs = [call.operand(1), call.operand(2), call.operand(3), call.operand(6), call.operand(7), scale];
    call.context.map(&map, real_type([out])?, out, &inputs)
}

/// The operands `target ignored classes weights weight_stride is_weighted`, for scores with the classes on axis 1.
fn classes<'a>(call: &'a Call, scores: &'a Tensor, target: &'a Tensor) -> Result<[Operand<'a>; 6]> {
    let weights = call.maybe_tensor(3)?;
    real_type([call.tensor(0)?, call.tensor(1)?].into_iter().chain(weights))?;
    if !matches!(target.ty, Type::I64 | Type::U8) {
        return unsupported(format!("it has no kernel for targets of {}", target.ty));
    }
    require_sizes("the target, with an axis for the classes,", target, &scores.sizes_with(1, 1))?;
    weights.map_or(Ok(()), |weights| require_sizes("the weights", weights, &scores.sizes[1..2]))?;
    let (stride, is_weighted) = (weights.map_or(0, |weights| weights.strides[0]), weights.is_some().into());
    let (ignored, weights) = (Long(call.integer(5)?), Buffer(weights.unwrap_or(scores)));
    Ok([Raw(target), ignored, size(scores.sizes[1]), weights, Size(stride), size(is_weighted)])
}

/// Treats an unbatched sample as a batch of one.
fn batched(scores: &Tensor, target: &Tensor) -> Result<(Tensor, Tensor)> {
    require(scores.rank() > 0, "it needs a score for each class")?;
    Ok((scores.with_rank(2), per_class(target)))
}

/// Reshapes a per-sample tensor or a scalar so that it broadcasts along the classes.
fn per_class(tensor: &Tensor) -> Tensor {
    tensor.with_rank(1).unsqueeze(1)
}

fn nll_loss(call: &Call) -> Result<()> {
    const CHOSEN_SCORES: Reduction = Reduction {
        fold: Fold::TwoSums,
        element: "value = 0;
            if (target != ignored && (target < 0 || target >= classes)) {
              FAIL(INDEX_OUT_OF_RANGE);
            } else if (target != ignored) {
              extra = is_weighted ? weights(target * weight_stride) : 1;
              value = -extra * x(from + target * class_stride);
            }",
        finish: Map::new(
            "out total_weight",
            "target ignored classes weights weight_stride is_weighted x from class_stride is_mean",
            "out = is_mean ? total / extra : total, total_weight = extra;",
        ),
    };
    let (out, (x, target)) = (per_class(call.tensor(0)?), batched(call.tensor(1)?, call.tensor(2)?)?);
    let (total_weight, from) = (call.tensor(6).ok().map(per_class), x.strides_without(&[1]));
    let more = [Buffer(&x), Offset(&from), Size(x.strides[1]), size(call.is_set(4)?.into())];
    let inputs = [&classes(call, &x, &target)?[..], &more].concat();
    let outputs = [Operand::Tensor(&out), optional(total_weight.as_ref())];
    call.context.reduce(&CHOSEN_SCORES, x.ty, &target.sizes, &outputs, &inputs)
}

fn nll_loss_backward(call: &Call) -> Result<()> {
    const AT_TARGETS: Map = Map::new(
        "out",
        "target ignored classes weights weight_stride is_weighted this_class grad total_weight",
        "if (target != ignored && (target < 0 || target >= classes)) FAIL(INDEX_OUT_OF_RANGE);
        if (target == this_class && target != ignored) {
          out = -(has_total_weight ? grad / total_weight : grad) * (is_weighted ? weights(target * weight_stride) : 1);
        }",
    );
    let (grad, (out, target)) = (per_class(call.tensor(1)?), batched(call.tensor(0)?, call.tensor(2)?)?);
    let class = unit_strides(out.rank(), 1);
    let total_weight = if call.is_set(4)? { call.operand(6) } else { Absent };
    let more = [Offset(&class), Operand::Tensor(&grad), total_weight];
    call.context.map(&AT_TARGETS, out.ty, &out, &[&classes(call, &out, &target)?[..], &more].concat())
}

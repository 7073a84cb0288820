//! Losses, each one launch forward and one backward. A result with an element for each input is not reduced.

use super::{optional, real, real_type, require_sizes, size};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand::{self, Absent, Long, Position, Raw, Size, Whole};
use crate::torch::operators::{Operator, declined, direct, require};
use crate::torch::reduce::{Fold, Reduction};
use crate::torch::types::Type;
use crate::torch::view::{Tensor, unit_steps};

/// `knee` is where a loss turns from a parabola into a line.
pub const OPERATORS: &[Operator] = &[
    direct("loss(out x target weight is_mean name knee)", loss),
    direct("loss_backward(out x target weight is_mean name knee grad)", loss_backward),
    direct("nll_loss(out x target weights is_mean ignored total_weight)", nll_loss),
    direct("nll_loss_backward(out grad target weights is_mean ignored total_weight)", nll_loss_backward),
];

/// A loss, and its slope in `x`.
macro_rules! with_slope {
    ($loss:literal, $slope:literal) => {
        (
            concat!("const T miss = x - target; ", $loss, "; if (has_weight) value *= weight;"),
            concat!(
                "const T miss = x - target; out = (",
                $slope,
                ") * grad * (has_weight ? weight * share : share);"
            ),
        )
    };
}

fn formulas(call: &Call) -> Result<(&'static str, &'static str)> {
    Ok(match call.text(5)? {
        "mse" => with_slope!("value = miss * miss", "2 * miss"),
        "huber" => with_slope!(
            "value = fabs(miss) < knee ? miss * miss / 2 : knee * (fabs(miss) - knee / 2)",
            "minimum(maximum(miss, -knee), knee)"
        ),
        "smooth_l1" => with_slope!(
            "value = fabs(miss) < knee ? miss * miss / (2 * knee) : fabs(miss) - knee / 2",
            "miss <= -knee ? -1 : miss >= knee ? 1 : miss / knee"
        ),
        // PyTorch bounds the logarithms and the divisor so, to keep both finite.
        "binary_cross_entropy" => with_slope!(
            "if (!(x >= 0 && x <= 1 && target >= 0 && target <= 1)) FAIL(PROBABILITY_OUT_OF_RANGE);
            value = (target - 1) * fmax(log1p(-x), -100) - target * fmax(log(x), -100)",
            "miss / maximum((1 - x) * x, 1e-12f)"
        ),
        other => return declined(format!("`{other}` is no loss")),
    })
}

fn loss(call: &Call) -> Result<()> {
    let ([out, x, _], (element, _)) = (call.tensors(0)?, formulas(call)?);
    let finish = Map::new("out", "x target weight knee is_mean", "is_mean ? total / count : total");
    let inputs =
        [call.operand(1), call.operand(2), call.operand(3), call.operand(6), size(call.is_set(4)?.into())];
    call.context.reduce(
        &Reduction { fold: Fold::Sum, element, finish },
        real_type([out])?,
        &x.sizes,
        &[call.operand(0)],
        &inputs,
    )
}

fn loss_backward(call: &Call) -> Result<()> {
    let (out, map) = (call.tensor(0)?, Map::new("out", "x target weight knee grad share", formulas(call)?.1));
    let share = real(if call.is_set(4)? { (out.count() as f64).recip() } else { 1.0 });
    let inputs = [call.operand(1), call.operand(2), call.operand(3), call.operand(6), call.operand(7), share];
    call.context.map(&map, real_type([out])?, out, &inputs)
}

/// The operands `target ignored classes weights weight_step is_weighted`, for scores with the classes on axis 1.
fn classes<'a>(call: &'a Call, scores: &'a Tensor, target: &'a Tensor) -> Result<[Operand<'a>; 6]> {
    let weights = call.maybe_tensor(3)?;
    real_type([call.tensor(0)?, call.tensor(1)?].into_iter().chain(weights))?;
    if !matches!(target.ty, Type::I64 | Type::U8) {
        return declined(format!("it has no kernel for targets of {}", target.ty));
    }
    require_sizes("the target, with an axis for the classes,", target, &scores.sizes_with(1, 1))?;
    weights.map_or(Ok(()), |weights| require_sizes("the weights", weights, &scores.sizes[1..2]))?;
    let (step, is_weighted) = (weights.map_or(0, |own| own.steps[0]), weights.is_some().into());
    Ok([
        Raw(target),
        Long(call.integer(5)?),
        size(scores.sizes[1]),
        Whole(weights.unwrap_or(scores)),
        Size(step),
        size(is_weighted),
    ])
}

/// A lone sample is a batch of one.
fn batched(scores: &Tensor, target: &Tensor) -> Result<(Tensor, Tensor)> {
    require(scores.rank() > 0, "it needs a score for each class")?;
    Ok((scores.raised(2), per_class(target)))
}

/// A tensor with an element for each sample, or one for all, so that it broadcasts along the classes.
fn per_class(tensor: &Tensor) -> Tensor {
    tensor.raised(1).with_axis(1)
}

fn nll_loss(call: &Call) -> Result<()> {
    const CHOSEN_SCORES: Reduction = Reduction {
        fold: Fold::TwoSums,
        element: "value = 0;
            if (target != ignored && (target < 0 || target >= classes)) {
              FAIL(INDEX_OUT_OF_RANGE);
            } else if (target != ignored) {
              extra = is_weighted ? weights(target * weight_step) : 1;
              value = -extra * x(from + target * class_step);
            }",
        finish: Map::new(
            "out total_weight",
            "target ignored classes weights weight_step is_weighted x from class_step is_mean",
            "out = is_mean ? total / extra : total, total_weight = extra;",
        ),
    };
    let (out, (x, target)) = (per_class(call.tensor(0)?), batched(call.tensor(1)?, call.tensor(2)?)?);
    let (total_weight, from) = (call.tensor(6).ok().map(per_class), x.steps_without(&[1]));
    let more = [Whole(&x), Position(&from), Size(x.steps[1]), size(call.is_set(4)?.into())];
    let (inputs, outputs) = (
        [&classes(call, &x, &target)?[..], &more].concat(),
        [Operand::Tensor(&out), optional(total_weight.as_ref())],
    );
    call.context.reduce(&CHOSEN_SCORES, x.ty, &target.sizes, &outputs, &inputs)
}

fn nll_loss_backward(call: &Call) -> Result<()> {
    const AT_TARGETS: Map = Map::new(
        "out",
        "target ignored classes weights weight_step is_weighted own_class grad total_weight",
        "if (target != ignored && (target < 0 || target >= classes)) FAIL(INDEX_OUT_OF_RANGE);
        if (target == own_class && target != ignored) {
          out = -(has_total_weight ? grad / total_weight : grad) * (is_weighted ? weights(target * weight_step) : 1);
        }",
    );
    let (grad, (out, target)) = (per_class(call.tensor(1)?), batched(call.tensor(0)?, call.tensor(2)?)?);
    let (class, total_weight) =
        (unit_steps(out.rank(), 1), if call.is_set(4)? { call.operand(6) } else { Absent });
    let inputs =
        [&classes(call, &out, &target)?[..], &[Position(&class), Operand::Tensor(&grad), total_weight]]
            .concat();
    call.context.map(&AT_TARGETS, out.ty, &out, &inputs)
}

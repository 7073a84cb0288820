//! Batch, layer and group norms. They differ only in the axes along which statistics and parameters are shared.

use super::{optional, real};
use crate::error::Result;
use crate::torch::Operand::{self, Absent};
use crate::torch::operators::checks::{real_type, require, require_sizes, unsupported};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::{Call, Fold, Map, Reduction, Tensor};

/// `invstd` is 1 / standard deviation. A batch norm without `mean` uses the running statistics.
pub const OPERATORS: &[Operator] = &[
    direct("batch_norm(out x mean invstd weight bias running_mean running_var eps momentum)", |call| {
        forward(call, &by_channel(call, 8)?)
    }),
    direct("layer_norm(out x mean invstd weight bias none none eps)", |call| forward(call, &as_given(call)?)),
    direct("group_norm(out x mean invstd weight bias none none eps)", |call| forward(call, &by_group(call)?)),
    direct("batch_norm_backward(out x mean invstd weight grad_weight grad_bias grad eps)", batch_backward),
    direct("layer_norm_backward(out x mean invstd weight grad_weight grad_bias grad)", |call| {
        backward(call, &as_given(call)?)
    }),
    direct("group_norm_backward(out x mean invstd weight grad_weight grad_bias grad)", |call| {
        backward(call, &by_group(call)?)
    }),
];

const MEAN: Reduction =
    Reduction { fold: Fold::Sum, element: "x", finish: Map::new("mean", "x", "total / count") };

/// The variance takes a second pass, to stay accurate when it is small and the mean is large.
const VARIANCE: Reduction = Reduction {
    fold: Fold::Sum,
    element: "(x - mean) * (x - mean)",
    finish: Map::new(
        "invstd new_mean new_variance",
        "x mean old_mean old_variance eps momentum",
        "invstd = 1 / sqrt(total / count + eps);
        new_mean = momentum * mean + (1 - momentum) * old_mean;
        new_variance = momentum * total / (count - 1) + (1 - momentum) * old_variance;",
    ),
};

/// `spread` is the variance if `eps` is given, and `invstd` otherwise.
const NORMALIZE: Map = Map::new(
    "out",
    "x mean spread weight bias eps",
    "(x - mean) * ((has_eps ? rsqrt(spread + eps) : spread) * (has_weight ? weight : 1)) + bias",
);

const SUMS: Reduction = Reduction {
    fold: Fold::TwoSums,
    element: "value = has_weight ? grad * weight : grad, extra = value * ((x - mean) * invstd);",
    finish: Map::new("projection sum", "x mean invstd grad weight", "sum = total, projection = extra;"),
};

/// The scale is passed as `weight` if the sums include it, and as `gain` if they do not. The sums are absent when
/// the statistics are constants, as in evaluation mode.
const INPUT_GRADIENT: Map = Map::new(
    "out",
    "x mean invstd grad weight gain projection sum inverse_count",
    "const T through_statistics = has_sum ? (sum + (x - mean) * invstd * projection) * inverse_count : 0;
    out = ((has_weight ? grad * weight : grad) - through_statistics) * (has_gain ? invstd * gain : invstd);",
);

/// The first eight arguments, in shapes that broadcast to that of `x`.
type Views = [Option<Tensor>; 8];

fn as_given(call: &Call) -> Result<Views> {
    let mut views = Views::default();
    for (index, view) in views.iter_mut().enumerate() {
        *view = call.maybe_tensor(index)?.cloned();
    }
    Ok(views)
}

/// The arguments from the third up to `end` have an element for each channel.
fn by_channel(call: &Call, end: usize) -> Result<Views> {
    let (x, mut views) = (call.tensor(1)?, as_given(call)?);
    require(x.rank() >= 2, "it needs a batch of channels")?;
    for view in views[2..end].iter_mut().flatten() {
        require_sizes("a parameter or statistic", view, &x.sizes[1..2])?;
        *view = view.with_trailing_axes(x.rank() - 2);
    }
    Ok(views)
}

/// Splits the channel axis into groups, and channels within a group.
fn by_group(call: &Call) -> Result<Views> {
    let ([x, mean], mut views) = (call.tensors(1)?, as_given(call)?);
    let fits = x.rank() >= 2 && mean.rank() == 2 && x.sizes[1].checked_rem(mean.sizes[1]) == Some(0);
    require(fits, "the groups do not divide the channels")?;
    let (groups, plane) = (mean.sizes[1], x.rank() - 2);
    for (index, view) in views.iter_mut().enumerate() {
        let Some(view) = view else { continue };
        *view = match index {
            2 | 3 => view.with_trailing_axes(1 + plane),
            4..7 => require_sizes("a parameter", view, &x.sizes[1..2])
                .map(|()| view.split(0, groups).with_trailing_axes(plane))?,
            _ => require_sizes("a gradient", view, &x.sizes).map(|()| view.split(1, groups))?,
        };
    }
    Ok(views)
}

/// Returns `x`, after checking that every tensor has its type or its compute type.
fn input(views: &Views) -> Result<&Tensor> {
    let Some(x) = &views[1] else { return unsupported("it has no input") };
    let mismatched = views.iter().flatten().find(|other| other.ty != x.ty && other.ty != x.ty.compute_type());
    real_type([x].into_iter().chain(mismatched)).map(|_| x)
}

fn operands(views: &Views) -> [Operand<'_>; 8] {
    views.each_ref().map(|view| optional(view.as_ref()))
}

fn forward(call: &Call, views: &Views) -> Result<()> {
    let (Tensor { ty, sizes, .. }, context, eps) = (input(views)?, call.context, call.operand(8));
    let [out, x, mean, invstd, weight, bias, running_mean, running_var] = operands(views);
    if matches!(mean, Absent) {
        let inputs = [x, running_mean, running_var, weight, bias, eps];
        return context.map_over(&NORMALIZE, *ty, sizes, &[out], &inputs);
    }
    context.reduce(&MEAN, *ty, sizes, &[mean], &[x])?;
    let inputs = [x, mean, running_mean, running_var, eps, call.operand(9)];
    context.reduce(&VARIANCE, *ty, sizes, &[invstd, running_mean, running_var], &inputs)?;
    context.map_over(&NORMALIZE, *ty, sizes, &[out], &[x, mean, invstd, weight, bias, Absent])
}

/// A channel has one weight, so the parameters' gradients are also the sums that the input's gradient needs. If
/// `eps` is given, the statistics are the running mean and variance.
fn batch_backward(call: &Call) -> Result<()> {
    let (mut views, eps, context) = (by_channel(call, 7)?, call.operand(8), call.context);
    let is_training = matches!(eps, Absent);
    let inverted;
    if let (Some(variance), false) = (&mut views[3], is_training) {
        inverted = context.temporary(variance.ty.compute_type(), &variance.sizes)?;
        let inputs = [Operand::Tensor(variance), eps];
        let invert = Map::new("out", "variance eps", "1 / sqrt(variance + eps)");
        context.map(&invert, inverted.ty, &inverted, &inputs)?;
        *variance = inverted.clone();
    }
    let (whole, [out, x, mean, invstd, weight, grad_weight, grad_bias, grad]) =
        (input(&views)?, operands(&views));
    let inputs = [x, mean, invstd, grad, Absent];
    context.reduce(&SUMS, whole.ty, &whole.sizes, &[grad_weight, grad_bias], &inputs)?;
    if matches!(out, Absent) {
        return Ok(());
    }
    let [projection, sum] = if is_training { [grad_weight, grad_bias] } else { [Absent; 2] };
    let inverse_count = real(whole.sizes[1] as f64 / whole.count() as f64);
    let inputs = [x, mean, invstd, grad, Absent, weight, projection, sum, inverse_count];
    context.map_over(&INPUT_GRADIENT, whole.ty, &whole.sizes, &[out], &inputs)
}

fn backward(call: &Call, views: &Views) -> Result<()> {
    let (whole, [out, x, mean, invstd, weight, grad_weight, grad_bias, grad]) =
        (input(views)?, operands(views));
    let (ty, sizes, context) = (whole.ty, &whole.sizes, call.context);
    if !matches!([grad_weight, grad_bias], [Absent, Absent]) {
        context.reduce(&SUMS, ty, sizes, &[grad_weight, grad_bias], &[x, mean, invstd, grad, Absent])?;
    }
    let (Some(_), Some(statistic)) = (&views[0], &views[2]) else { return Ok(()) };
    let temporary = || context.temporary(ty.compute_type(), &statistic.sizes);
    let sums = [temporary()?, temporary()?];
    let [projection, sum] = sums.each_ref().map(|sum| Operand::Tensor(sum));
    context.reduce(&SUMS, ty, sizes, &[projection, sum], &[x, mean, invstd, grad, weight])?;
    let inverse_count = real(statistic.count() as f64 / whole.count() as f64);
    let inputs = [x, mean, invstd, grad, weight, Absent, projection, sum, inverse_count];
    context.map_over(&INPUT_GRADIENT, ty, sizes, &[out], &inputs)
}

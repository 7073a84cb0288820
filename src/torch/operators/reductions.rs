//! Operators that reduce some dimensions of one tensor.

use super::checks::{no_kernel_for, only_real, require, unsupported};
use super::operator::{Operator, reducer};
use crate::error::Result;
use crate::problem::dense_strides;
use crate::torch::{Call, Fold, Map, Operand, Reduction, Scalar, Tensor, Type, Value};

pub const OPERATORS: &[Operator] = &[
    reducer("sum(self | dtype)", 1, sum_dtype, |call| simple(call, Fold::Sum, "self", "total")),
    reducer("nansum(self | dtype)", 1, sum_dtype, nansum),
    reducer("prod(self | dtype)", 1, sum_dtype, |call| simple(call, Fold::Product, "self", "total")),
    reducer("mean(self | dtype)", 1, real_dtype, |call| simple(call, Fold::Sum, "self", "total / count")),
    reducer("amax(self)", 1, input_dtype, |call| extreme(call, Fold::Max, 1)),
    reducer("amin(self)", 1, input_dtype, |call| extreme(call, Fold::Min, 1)),
    reducer("max(self)", 1, input_dtype, |call| extreme(call, Fold::Max, 1)),
    reducer("min(self)", 1, input_dtype, |call| extreme(call, Fold::Min, 1)),
    reducer("aminmax(self)", 2, input_dtype, |call| {
        extreme(call, Fold::Min, 1).and_then(|()| extreme(call, Fold::Max, 2))
    }),
    reducer("max(self)", 2, input_dtype, |call| arg_extreme(call, Fold::ArgMax)),
    reducer("min(self)", 2, input_dtype, |call| arg_extreme(call, Fold::ArgMin)),
    reducer("argmax(self)", 1, |_| Ok(Type::I64), |call| arg_extreme(call, Fold::ArgMax)),
    reducer("argmin(self)", 1, |_| Ok(Type::I64), |call| arg_extreme(call, Fold::ArgMin)),
    reducer("any(self)", 1, any_all_dtype, |call| reduce_nonzero(call, Fold::Max, Type::Bool)),
    reducer("all(self)", 1, any_all_dtype, |call| reduce_nonzero(call, Fold::Min, Type::Bool)),
    reducer("count_nonzero(self)", 1, |_| Ok(Type::I64), |call| reduce_nonzero(call, Fold::Sum, Type::I64)),
    reducer("var(self | correction)", 1, real_dtype, |call| variance_or_std(call, false)),
    reducer("std(self | correction)", 1, real_dtype, |call| variance_or_std(call, true)),
    reducer("var_mean(self | correction)", 2, real_dtype, |call| variance_or_std(call, false)),
    reducer("std_mean(self | correction)", 2, real_dtype, |call| variance_or_std(call, true)),
    reducer("linalg_vector_norm(self | dtype ord)", 1, norm_dtype, norm),
    reducer("norm(self | dtype p)", 1, real_dtype, norm),
];

fn input_dtype(call: &Call) -> Result<Type> {
    Ok(call.tensor(0)?.ty)
}

fn requested_dtype(call: &Call) -> Option<Type> {
    if let Some(Value::Type(ty)) = call.values.get(1) { Some(*ty) } else { None }
}

fn sum_dtype(call: &Call) -> Result<Type> {
    let input_type = input_dtype(call)?;
    Ok(requested_dtype(call).unwrap_or(if input_type.is_real() { input_type } else { Type::I64 }))
}

fn real_dtype(call: &Call) -> Result<Type> {
    only_real(requested_dtype(call).unwrap_or(input_dtype(call)?))
}

fn norm_dtype(call: &Call) -> Result<Type> {
    let (input_type, ty) = (input_dtype(call)?, real_dtype(call)?);
    let widens = input_type == ty || input_type.is_real() && input_type.bytes() < ty.bytes();
    if widens { Ok(ty) } else { unsupported(format!("{ty} does not widen {input_type}")) }
}

fn any_all_dtype(call: &Call) -> Result<Type> {
    Ok(if input_dtype(call)? == Type::U8 { Type::U8 } else { Type::Bool })
}

fn last_tensor<'a>(call: &'a Call) -> Result<&'a Tensor> {
    call.tensor(call.values.len().saturating_sub(1))
}

/// Reduces an expression of `self` and `parameter` into `out`, computing in `ty`.
fn fold_into(
    call: &Call,
    out: &Tensor,
    ty: Type,
    (fold, element, finish): (Fold, &'static str, &'static str),
    [input, parameter]: [Operand; 2],
) -> Result<()> {
    let reduction = Reduction { fold, element, finish: Map::new("out", "self parameter", finish) };
    call.context.reduce(&reduction, ty, &call.tensor(0)?.sizes, &[Operand::Tensor(out)], &[input, parameter])
}

fn simple(call: &Call, fold: Fold, element: &'static str, finish: &'static str) -> Result<()> {
    let out = last_tensor(call)?;
    let fold = if (out.ty, fold) == (Type::Bool, Fold::Sum) { Fold::Max } else { fold };
    fold_into(call, out, out.ty, (fold, element, finish), [call.operand(0), Operand::Absent])
}

fn nansum(call: &Call) -> Result<()> {
    let out = last_tensor(call)?;
    if out.ty == Type::Bool {
        return no_kernel_for(out.ty);
    }
    let formula = (Fold::Sum, "self == self ? self : 0", "total");
    fold_into(call, out, out.ty, formula, [Operand::Raw(call.tensor(0)?), Operand::Absent])
}

fn reduce_nonzero(call: &Call, fold: Fold, ty: Type) -> Result<()> {
    let inputs = [Operand::Raw(call.tensor(0)?), Operand::Absent];
    fold_into(call, last_tensor(call)?, ty, (fold, "self != 0", "total"), inputs)
}

fn require_elements(input: &Tensor, out: &Tensor) -> Result<()> {
    require(input.count() > 0 || out.count() == 0, "it has no value over a dimension of size zero")
}

fn extreme(call: &Call, fold: Fold, out: usize) -> Result<()> {
    let out = call.tensor(out)?;
    require_elements(call.tensor(0)?, out)?;
    fold_into(call, out, out.ty, (fold, "self", "total"), [call.operand(0), Operand::Absent])
}

fn arg_extreme(call: &Call, fold: Fold) -> Result<()> {
    let (input, indices) = (call.tensor(0)?, last_tensor(call)?);
    require_elements(input, indices)?;
    let pairs = input.sizes.iter().zip(&indices.sizes);
    let reduced: Vec<_> = pairs.map(|(&size, &kept)| if kept == 1 { size } else { 1 }).collect();
    let mut strides = dense_strides(&reduced);
    strides.iter_mut().zip(reduced).for_each(|(stride, size)| *stride *= isize::from(size != 1));

    let finish = Map::new("best where", "self index", "best = total, where = extra;");
    let reduction = Reduction { fold, element: "value = self, extra = index;", finish };
    let values = if call.values.len() > 2 { call.operand(1) } else { Operand::Absent };
    let inputs = [Operand::Tensor(input), Operand::Offset(&strides)];
    call.context.reduce(&reduction, input.ty, &input.sizes, &[values, Operand::Raw(indices)], &inputs)
}

/// Takes two passes, to stay accurate when the variance is small and the mean is large.
fn variance_or_std(call: &Call, is_std: bool) -> Result<()> {
    let (input, out) = (call.tensor(0)?, call.tensor(2)?);
    let mean = call.context.temporary(input.ty.compute_type(), &out.sizes)?;
    let average = (Fold::Sum, "self", "total / count");
    fold_into(call, &mean, input.ty, average, [call.operand(0), Operand::Absent])?;

    const SQUARES: Reduction = Reduction {
        fold: Fold::Sum,
        element: "(self - mean) * (self - mean)",
        finish: Map::new(
            "out mean_out",
            "self mean correction is_std",
            "const T variance = total / fmax(count - correction, 0);
            out = is_std ? sqrt(variance) : variance, mean_out = mean;",
        ),
    };
    let correction = Operand::Scalar(call.number(1).unwrap_or(Scalar::Integer(1)));
    let inputs = [call.operand(0), Operand::Tensor(&mean), correction, Operand::Size(is_std.into())];
    call.context.reduce(&SQUARES, input.ty, &input.sizes, &[call.operand(2), call.operand(3)], &inputs)
}

fn norm(call: &Call) -> Result<()> {
    let (order, out) = (call.number(2).map_or(2.0, Scalar::real), last_tensor(call)?);
    if order < 0.0 || order.is_infinite() {
        require_elements(call.tensor(0)?, out)?;
    }
    let formula = match order {
        0.0 => (Fold::Sum, "self != 0", "total"),
        1.0 => (Fold::Sum, "fabs(self)", "total"),
        2.0 => (Fold::Sum, "self * self", "sqrt(total)"),
        f64::INFINITY => (Fold::Max, "fabs(self)", "total"),
        f64::NEG_INFINITY => (Fold::Min, "fabs(self)", "total"),
        _ => (Fold::Sum, "pow(fabs(self), parameter)", "pow(total, 1 / parameter)"),
    };
    fold_into(call, out, out.ty, formula, [call.operand(0), Operand::Scalar(Scalar::Real(order))])
}

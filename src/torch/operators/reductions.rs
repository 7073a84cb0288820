//! Operators that fold some dimensions of one tensor.

use super::{Form, Operator, Run, declined, no_kernel_for, only_real, require};
use crate::error::Result;
use crate::problem::dense_strides;
use crate::torch::call::{Call, Value};
use crate::torch::map::Map;
use crate::torch::operand::Operand;
use crate::torch::reduce::{Fold, Reduction};
use crate::torch::types::{Scalar, Type};
use crate::torch::view::Tensor;

type ResultType = fn(&Call) -> Result<Type>;

#[derive(Clone, Copy)]
pub struct Reducer {
    pub results: u32,
    /// Of the first. A second has that too, unless PyTorch calls it `indices`.
    pub result_type: ResultType,
    pub run: Run,
}

const fn reducer(signature: &'static str, results: u32, result_type: ResultType, run: Run) -> Operator {
    Operator { signature, form: Form::Reduction(Reducer { results, result_type, run }) }
}

pub const OPERATORS: &[Operator] = &[
    reducer("sum(self | dtype)", 1, accumulated, |call| simple(call, Fold::Sum, "self", "total")),
    reducer("nansum(self | dtype)", 1, accumulated, nansum),
    reducer("prod(self | dtype)", 1, accumulated, |call| simple(call, Fold::Product, "self", "total")),
    reducer("mean(self | dtype)", 1, real, |call| simple(call, Fold::Sum, "self", "total / count")),
    reducer("amax(self)", 1, same, |call| extreme(call, Fold::Max, 1)),
    reducer("amin(self)", 1, same, |call| extreme(call, Fold::Min, 1)),
    reducer("max(self)", 1, same, |call| extreme(call, Fold::Max, 1)),
    reducer("min(self)", 1, same, |call| extreme(call, Fold::Min, 1)),
    reducer("aminmax(self)", 2, same, |call| {
        extreme(call, Fold::Min, 1).and_then(|()| extreme(call, Fold::Max, 2))
    }),
    reducer("max(self)", 2, same, |call| located(call, Fold::ArgMax)),
    reducer("min(self)", 2, same, |call| located(call, Fold::ArgMin)),
    reducer("argmax(self)", 1, |_| Ok(Type::I64), |call| located(call, Fold::ArgMax)),
    reducer("argmin(self)", 1, |_| Ok(Type::I64), |call| located(call, Fold::ArgMin)),
    reducer("any(self)", 1, truth, |call| tested(call, Fold::Max, Type::Bool)),
    reducer("all(self)", 1, truth, |call| tested(call, Fold::Min, Type::Bool)),
    reducer("count_nonzero(self)", 1, |_| Ok(Type::I64), |call| tested(call, Fold::Sum, Type::I64)),
    reducer("var(self | correction)", 1, real, |call| spread(call, false)),
    reducer("std(self | correction)", 1, real, |call| spread(call, true)),
    reducer("var_mean(self | correction)", 2, real, |call| spread(call, false)),
    reducer("std_mean(self | correction)", 2, real, |call| spread(call, true)),
    reducer("linalg_vector_norm(self | dtype ord)", 1, widened, norm),
    reducer("norm(self | dtype p)", 1, real, norm),
];

fn same(call: &Call) -> Result<Type> {
    Ok(call.tensor(0)?.ty)
}

fn asked(call: &Call) -> Option<Type> {
    if let Some(Value::Type(ty)) = call.values.get(1) { Some(*ty) } else { None }
}

fn accumulated(call: &Call) -> Result<Type> {
    let own = same(call)?;
    Ok(asked(call).unwrap_or(if own.is_real() { own } else { Type::I64 }))
}

fn real(call: &Call) -> Result<Type> {
    only_real(asked(call).unwrap_or(same(call)?))
}

fn widened(call: &Call) -> Result<Type> {
    let (own, ty) = (same(call)?, real(call)?);
    if own == ty || own.is_real() && own.bytes() < ty.bytes() {
        Ok(ty)
    } else {
        declined(format!("{ty} does not widen {own}"))
    }
}

fn truth(call: &Call) -> Result<Type> {
    Ok(if same(call)? == Type::U8 { Type::U8 } else { Type::Bool })
}

fn last<'a>(call: &'a Call) -> Result<&'a Tensor> {
    call.tensor(call.values.len().saturating_sub(1))
}

/// Folds an expression of `self` and `parameter`, in `ty`.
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
    let out = last(call)?;
    let fold = if (out.ty, fold) == (Type::Bool, Fold::Sum) { Fold::Max } else { fold };
    fold_into(call, out, out.ty, (fold, element, finish), [call.operand(0), Operand::Absent])
}

fn nansum(call: &Call) -> Result<()> {
    let out = last(call)?;
    if out.ty == Type::Bool {
        return no_kernel_for(out.ty);
    }
    let steps = (Fold::Sum, "self == self ? self : 0", "total");
    fold_into(call, out, out.ty, steps, [Operand::Raw(call.tensor(0)?), Operand::Absent])
}

fn tested(call: &Call, fold: Fold, ty: Type) -> Result<()> {
    fold_into(
        call,
        last(call)?,
        ty,
        (fold, "self != 0", "total"),
        [Operand::Raw(call.tensor(0)?), Operand::Absent],
    )
}

fn require_elements(input: &Tensor, out: &Tensor) -> Result<()> {
    require(input.count() > 0 || out.count() == 0, "it has no value over a dimension of size zero")
}

fn extreme(call: &Call, fold: Fold, out: usize) -> Result<()> {
    let out = call.tensor(out)?;
    require_elements(call.tensor(0)?, out)?;
    fold_into(call, out, out.ty, (fold, "self", "total"), [call.operand(0), Operand::Absent])
}

fn located(call: &Call, fold: Fold) -> Result<()> {
    let (input, indices) = (call.tensor(0)?, last(call)?);
    require_elements(input, indices)?;
    let folded: Vec<_> = input
        .sizes
        .iter()
        .zip(&indices.sizes)
        .map(|(&size, &kept)| if kept == 1 { size } else { 1 })
        .collect();
    let mut steps = dense_strides(&folded);
    steps.iter_mut().zip(folded).for_each(|(step, size)| *step *= isize::from(size != 1));

    let finish = Map::new("best where", "self index", "best = total, where = extra;");
    let reduction = Reduction { fold, element: "value = self, extra = index;", finish };
    let values = if call.values.len() > 2 { call.operand(1) } else { Operand::Absent };
    let inputs = [Operand::Tensor(input), Operand::Position(&steps)];
    call.context.reduce(&reduction, input.ty, &input.sizes, &[values, Operand::Raw(indices)], &inputs)
}

/// In two passes, which keeps the digits of a small spread around a large mean.
fn spread(call: &Call, is_deviation: bool) -> Result<()> {
    let (input, out) = (call.tensor(0)?, call.tensor(2)?);
    let mean = call.context.temporary(input.ty.computed(), &out.sizes)?;
    fold_into(
        call,
        &mean,
        input.ty,
        (Fold::Sum, "self", "total / count"),
        [call.operand(0), Operand::Absent],
    )?;

    const SQUARES: Reduction = Reduction {
        fold: Fold::Sum,
        element: "(self - mean) * (self - mean)",
        finish: Map::new(
            "out mean_out",
            "self mean correction is_deviation",
            "const T variance = total / fmax(count - correction, 0);
            out = is_deviation ? sqrt(variance) : variance, mean_out = mean;",
        ),
    };
    let correction = Operand::Scalar(call.number(1).unwrap_or(Scalar::Integer(1)));
    let inputs = [call.operand(0), Operand::Tensor(&mean), correction, Operand::Size(is_deviation.into())];
    call.context.reduce(&SQUARES, input.ty, &input.sizes, &[call.operand(2), call.operand(3)], &inputs)
}

fn norm(call: &Call) -> Result<()> {
    let (order, out) = (call.number(2).map_or(2.0, Scalar::real), last(call)?);
    if order < 0.0 || order.is_infinite() {
        require_elements(call.tensor(0)?, out)?;
    }
    let steps = match order {
        0.0 => (Fold::Sum, "self != 0", "total"),
        1.0 => (Fold::Sum, "fabs(self)", "total"),
        2.0 => (Fold::Sum, "self * self", "sqrt(total)"),
        f64::INFINITY => (Fold::Max, "fabs(self)", "total"),
        f64::NEG_INFINITY => (Fold::Min, "fabs(self)", "total"),
        _ => (Fold::Sum, "pow(fabs(self), parameter)", "pow(total, 1 / parameter)"),
    };
    fold_into(call, out, out.ty, steps, [call.operand(0), Operand::Scalar(Scalar::Real(order))])
}

//! Products of matrices and vectors.

use std::ptr;

use super::{optional, real_type, same_type};
use crate::error::{Error, Result};
use crate::problem::Dtype;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand;
use crate::torch::operators::{Operator, direct, no_kernel_for, require};
use crate::torch::reduce::{Fold, Reduction};
use crate::torch::strided::Strided;
use crate::torch::types::Type;
use crate::torch::view::Tensor;

pub const OPERATORS: &[Operator] = &[direct("product(out a b alpha addend beta)", product)];

const BY_FOLDING: Reduction = Reduction {
    fold: Fold::Sum,
    element: "a * b",
    finish: Map::new("out", "a b alpha addend beta", "(count == 0 ? 0 : alpha * total) + beta * addend"),
};

pub fn dtype<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Dtype> {
    Ok(match real_type(tensors)? {
        Type::F16 => Dtype::F16,
        Type::Bf16 => Dtype::Bf16,
        Type::F64 => Dtype::F64,
        _ => Dtype::F32,
    })
}

pub fn strided<const N: usize>(tensor: &Tensor) -> Result<Strided<N>> {
    let wrong = |_| Error::Invalid(format!("a tensor of {:?} does not have {N} dimensions", tensor.sizes));
    let steps: [isize; N] = tensor.steps[..].try_into().map_err(wrong)?;
    let sizes = tensor.sizes[..].try_into().map_err(wrong)?;
    Ok(Strided { start: tensor.start, sizes, steps: steps.map(isize::unsigned_abs) })
}

/// `alpha a b + beta addend`, where the addend broadcasts and may be none. A vector `a` is a row, and a vector
/// `b` a column.
fn product(call: &Call) -> Result<()> {
    let ([out, a, b], addend) = (call.tensors(0)?, call.maybe_tensor(4)?);
    let (ty, alpha, beta) = (same_type([out, a, b].into_iter().chain(addend))?, call.real(3)?, call.real(5)?);
    if ty == Type::Bool {
        return no_kernel_for(ty);
    }
    let matrices = |tensor: &Tensor| tensor.followed_by(usize::from(b.rank() == 1)).raised(3);
    let (out, a, b) = (matrices(out), a.raised(3), matrices(b));
    // As in BLAS, a NaN in the addend does not outlive a beta of zero.
    let addend = addend.filter(|_| beta != 0.0).map(matrices);
    let [count, rows, columns] = strided(&out)?.sizes;
    let fits = a.rank() == 3 && a.sizes[..2] == [count, rows] && b.sizes == [count, a.sizes[2], columns];
    require(fits, "the operands' sizes do not agree")?;

    // A product with a vector reads each element once, so tiles would gain it nothing.
    if !ty.is_real() || rows == 1 || columns == 1 {
        let sizes = [count, rows, columns, a.sizes[2]];
        let (a, b, addend) =
            (a.with_axis(2), b.swapped(1, 2).with_axis(1), addend.map(|own| own.followed_by(1)));
        let inputs = [
            Operand::Tensor(&a),
            Operand::Tensor(&b),
            call.operand(3),
            optional(addend.as_ref()),
            call.operand(5),
        ];
        return call.context.reduce(
            &BY_FOLDING,
            ty,
            &sizes,
            &[Operand::Tensor(&out.followed_by(1))],
            &inputs,
        );
    }
    let (bias, beta) = match addend {
        None => (ptr::null(), 0.0),
        Some(row) if beta == 1.0 && row.sizes == [1, 1, columns] && row.steps[2] == 1 => {
            (row.start.cast_const(), 0.0)
        }
        Some(addend) => call.context.copy(&out, &addend).map(|()| (ptr::null(), beta))?,
    };
    let (dtype, a, b, out) = (dtype([&out])?, strided(&a)?, strided(&b)?, strided(&out)?);
    // SAFETY: these are tensors of the device, the result is new, and the bias has an element for each column.
    unsafe { call.context.multiplier.multiply(dtype, &a, &b, &out, alpha, beta, bias) }
}

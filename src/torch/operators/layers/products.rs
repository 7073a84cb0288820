//! Products of matrices and vectors.

use std::ptr;

use super::optional;
use crate::error::{Error, Result};
use crate::problem::Dtype;
use crate::torch::operators::checks::{no_kernel_for, real_type, require, same_type};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::strided::Strided;
use crate::torch::{Call, Fold, Map, Operand, Reduction, Tensor, Type};

pub const OPERATORS: &[Operator] = &[direct("product(out a b alpha addend beta)", product)];

const DOT_PRODUCTS: Reduction = Reduction {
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
    let strides: [isize; N] = tensor.strides[..].try_into().map_err(wrong)?;
    let sizes = tensor.sizes[..].try_into().map_err(wrong)?;
    Ok(Strided { start: tensor.start, sizes, strides: strides.map(isize::unsigned_abs) })
}

/// Computes `alpha a b + beta addend`. The addend is optional, and is broadcast. A vector `a` is a row, and a
/// vector `b` is a column.
fn product(call: &Call) -> Result<()> {
    let ([out, a, b], addend) = (call.tensors(0)?, call.maybe_tensor(4)?);
    let (ty, alpha, beta) = (same_type([out, a, b].into_iter().chain(addend))?, call.real(3)?, call.real(5)?);
    if ty == Type::Bool {
        return no_kernel_for(ty);
    }
    let matrices = |tensor: &Tensor| tensor.with_trailing_axes(usize::from(b.rank() == 1)).with_rank(3);
    let (out, a, b) = (matrices(out), a.with_rank(3), matrices(b));
    // As in BLAS, a beta of zero ignores the addend, even its NaNs.
    let addend = addend.filter(|_| beta != 0.0).map(matrices);
    let [count, rows, columns] = strided(&out)?.sizes;
    let fits = a.rank() == 3 && a.sizes[..2] == [count, rows] && b.sizes == [count, a.sizes[2], columns];
    require(fits, "the operands' sizes do not agree")?;

    // The GEMM kernels take no integers, and tiling gains nothing for a vector, as each element is read once.
    if !ty.is_real() || rows == 1 || columns == 1 {
        let sizes = [count, rows, columns, a.sizes[2]];
        let (a, b) = (a.unsqueeze(2), b.transpose(1, 2).unsqueeze(1));
        let addend = addend.map(|addend| addend.with_trailing_axes(1));
        let [a, b] = [&a, &b].map(Operand::Tensor);
        let inputs = [a, b, call.operand(3), optional(addend.as_ref()), call.operand(5)];
        let out = out.with_trailing_axes(1);
        return call.context.reduce(&DOT_PRODUCTS, ty, &sizes, &[Operand::Tensor(&out)], &inputs);
    }
    let (bias, beta) = match addend {
        None => (ptr::null(), 0.0),
        Some(row) if beta == 1.0 && row.sizes == [1, 1, columns] && row.strides[2] == 1 => {
            (row.start.cast_const(), 0.0)
        }
        Some(addend) => call.context.copy(&out, &addend).map(|()| (ptr::null(), beta))?,
    };
    let (dtype, matrices) = (dtype([&out])?, [strided(&a)?, strided(&b)?, strided(&out)?]);
    // SAFETY: these are tensors of the device, the result is new, and the bias has an element for each column.
    unsafe { call.context.gemm.multiply(dtype, matrices, [alpha, beta], bias) }
}

//! Products of matrices and vectors.

use std::ptr;

use super::optional;
use crate::error::{Error, Result};
use crate::problem::Dtype;
use crate::torch::operators::checks::{no_kernel_for, real_type, require, same_type};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::strided::Strided;
use crate::torch::{Call, Fold, Map, Operand, Reduction, Tensor, Type};

pub const OPERATORS: &[Operator] = &[
    direct("product(out a b alpha addend beta)", |call| product(call, false)),
    direct("wide_product(out a b alpha addend beta)", |call| product(call, true)),
    direct("experts(out a b ends)", experts),
];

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

/// The operands' type and the result's, which is the same or the one that they are summed in.
fn widening_dtypes([out, a, b]: [&Tensor; 3]) -> Result<[Dtype; 2]> {
    let dtypes = [dtype([a, b])?, dtype([out])?];
    require(
        out.ty == a.ty || out.ty == a.ty.compute_type(),
        "`out_dtype` must be the operands' type, or float32 for a 16-bit one",
    )?;
    Ok(dtypes)
}

/// Computes `alpha a b + beta addend`. The addend is optional, and is broadcast. A vector `a` is a row, and a
/// vector `b` is a column. With `may_widen`, the result and the addend may be f32 beside 16-bit operands.
fn product(call: &Call, may_widen: bool) -> Result<()> {
    let ([out, a, b], addend) = (call.tensors(0)?, call.maybe_tensor(4)?);
    let (ty, alpha, beta) = (a.ty, call.real(3)?, call.real(5)?);
    match may_widen {
        true => _ = widening_dtypes([out, a, b])?,
        false => _ = same_type([out, a, b].into_iter().chain(addend))?,
    }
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
        Some(row)
            if beta == 1.0 && row.ty == out.ty && row.sizes == [1, 1, columns] && row.strides[2] == 1 =>
        {
            (row.start.cast_const(), 0.0)
        }
        Some(addend) => call.context.copy(&out, &addend).map(|()| (ptr::null(), beta))?,
    };
    let (dtypes, matrices) = (widening_dtypes([&out, &a, &b])?, [strided(&a)?, strided(&b)?, strided(&out)?]);
    // SAFETY: these are tensors of the device, the result is new, and the bias has an element for each column.
    unsafe { call.context.gemm.multiply(dtypes, matrices, [alpha, beta], bias) }
}

/// The experts divide the rows of `a` if `b` has three dimensions, and otherwise its columns.
fn experts(call: &Call) -> Result<()> {
    let [out, a, b, ends] = call.tensors(0)?;
    require(
        ends.ty == Type::I32 && ends.rank() == 1 && ends.is_dense(),
        "the offsets must be a dense vector of i32",
    )?;
    let (dtypes, batch) = (widening_dtypes([out, a, b])?, |tensor: &Tensor| strided(&tensor.with_rank(3)));
    let matrices = [batch(a)?, batch(b)?, batch(out)?];
    // SAFETY: these are tensors of the device, and the result is new.
    unsafe {
        call.context.gemm.multiply_experts(dtypes, matrices, ends.start.cast(), ends.count(), b.rank() == 2)
    }
}

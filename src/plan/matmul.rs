//! A product of two tensors as strided batches of GEMMs.

use std::cmp::Reverse;

use crate::error::{Error, Result};
use crate::problem::{Dtype, Gemm, Layout, Op, Operands, Product, Step};

/// Each GEMM takes a descriptor in the launch's table.
const MAX_GEMMS: usize = 1 << 16;

/// A batch axis: its size, and its stride in each tensor.
type Axis = (usize, Operands<isize>);

/// The step's GEMMs, each with the offsets of its operands in their storages. The longest batch axis that a GEMM can
/// take is its batch, and there is a GEMM for each index of the others.
pub fn gemms(step: &Step, dtype: Dtype) -> Result<Vec<(Gemm, Operands<isize>)>> {
    let Op::MatMul { alpha } = step.op else { unreachable!("the step is a matrix product") };
    let layouts = Operands { a: &step.inputs[0].layout, b: &step.inputs[1].layout, c: &step.output.layout };
    let (batch, &[m, n]) = layouts.c.sizes.split_last_chunk().expect("it has two axes or more");
    let Operands { a: (a_by_columns, lda), b: (b_by_columns, ldb), c: (by_columns, ldc) } =
        layouts.map(|layout| layout.matrix().expect("the lowering copies any other"));
    let one =
        Product::new(m, n, layouts.a.sizes[batch.len() + 1]).alpha(alpha.into()).column_major(by_columns);
    let one = one
        .trans_a(a_by_columns != by_columns)
        .trans_b(b_by_columns != by_columns)
        .lda(lda)
        .ldb(ldb)
        .ldc(ldc);

    let mut axes = batch_axes(batch, layouts);
    let batched = |&(size, strides): &Axis| {
        let Operands { a, b, c } = strides.map(|stride| usize::try_from(stride).ok());
        Gemm::of(one.count(size).stride_a(a?).stride_b(b?).stride_c(c?), dtype).ok()
    };
    let gemm = match axes.iter().enumerate().find_map(|(at, axis)| Some((at, batched(axis)?))) {
        Some((at, gemm)) => (axes.remove(at), gemm).1,
        None => Gemm::of(one, dtype)?,
    };
    let count: usize = axes.iter().map(|(size, _)| size).product();
    if count > MAX_GEMMS {
        return Err(Error::Unsupported(format!(
            "its batch takes {count} strided GEMMs, over the limit of 2^16"
        )));
    }
    let offsets = |index: usize| {
        let advance = |(rest, offsets): (usize, Operands<isize>), &(size, strides): &Axis| {
            (
                rest / size,
                offsets.zip(strides).map(|(offset, stride)| offset + (rest % size) as isize * stride),
            )
        };
        axes.iter().fold((index, layouts.map(|layout| layout.offset)), advance).1
    };
    Ok((0..count).map(|index| (gemm, offsets(index))).collect())
}

/// Joins the axes that are evenly spaced in all three tensors. The longest comes first.
fn batch_axes(sizes: &[usize], layouts: Operands<&Layout>) -> Vec<Axis> {
    let strides =
        |at: usize| layouts.map(|layout| if layout.sizes[at] == 1 { 0 } else { layout.strides[at] });
    let mut axes =
        Vec::from_iter((0..sizes.len()).filter(|&at| sizes[at] > 1).map(|at| (sizes[at], strides(at))));
    axes.sort_by_key(|(_, strides)| strides.c.abs());
    axes.dedup_by(|(outer_size, outer), (size, inner)| {
        let joins = *outer == inner.map(|stride| stride * *size as isize);
        *size *= if joins { *outer_size } else { 1 };
        joins
    });
    axes.sort_by_key(|&(size, _)| Reverse(size));
    axes
}

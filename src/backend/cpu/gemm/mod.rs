//! One block of a GEMM, or of a convolution in a 16-bit type.

mod block;
mod blocking;
mod dot;
pub mod epilogue;
mod microkernel;
pub mod packing;
mod prefetch;
mod scratch;
pub mod split;
mod tile;

pub use block::{Block, Operand};
use blocking::{dot_columns, panel_cols, panels, row_tiles};
use microkernel::Tiles;
use packing::is_in_place;
pub use scratch::Scratch;

use super::simd::Vector;
use super::simd::atom::Atom;
use super::work::Work;

/// # Safety
/// As for `Kernel`, on a CPU with the atom's instructions.
pub unsafe fn multiply<A: Atom>(work: &Work) {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(block) = Block::find(work, work.block, panel_cols::<A>()) else { return };
        let (next, scratch) = (
            work.next.and_then(|next| Block::find(work, next, panel_cols::<A>())),
            &mut *work.scratch.cast::<Scratch>(),
        );
        A::Vector::enable(
            #[inline(always)]
            || {
                if block.products > 1 && multiply_batch::<A>(&block, scratch) {
                    return;
                }
                let mut current = Block { products: 1, ..block };
                for remaining in (0..block.products).rev() {
                    let following = Block { product: current.product + 1, ..current };
                    tile::multiply::<A>(
                        &current,
                        if remaining > 0 { Some(&following) } else { next.as_ref() },
                        scratch,
                        work.l2_bytes,
                    );
                    current = following;
                }
            },
        )
    }
}

/// The fast path for tiny products: the micro-kernel loops over the batch. False if they need packing or an epilogue.
#[inline(always)]
unsafe fn multiply_batch<A: Atom>(block: &Block, scratch: &mut Scratch) -> bool {
    let (Some(a), b, desc) = (block.a(), block.b(), block.desc) else { return false };
    if !is_in_place::<A>(a)
        || b.line_stride != 1
        || !block.has_no_epilogue()
        || dot_columns::<A>(block, block.k) > 0
    {
        return false;
    }
    scratch.upcoming.clear();
    let mut idle = scratch.upcoming.spread_over(0);
    for cols in panels::<A>(block.cols) {
        let mut row = 0;
        for (rows, count) in row_tiles::<A>(block.rows, cols.len()) {
            for _ in 0..count {
                let tiles = Tiles {
                    a: a.at::<A::Element>(row, 0).cast(),
                    a_stride: a.line_stride,
                    b: b.at::<A::Element>(cols.start, 0).cast(),
                    b_stride: b.k_stride,
                    panel: scratch.panel.as_mut_ptr().cast(),
                    keeps_panel: false,
                    c: block
                        .c()
                        .wrapping_add((row * desc.c.row_stride as usize + cols.start) * size_of::<A::Sum>()),
                    c_stride: desc.c.row_stride as usize,
                    accumulates: desc.c.beta != 0.0,
                    rows,
                    cols: cols.len(),
                    k: block.k,
                    count: block.products,
                    strides: [
                        desc.a.batch_stride_bytes,
                        desc.b.batch_stride_bytes,
                        desc.c.batch_stride_bytes,
                    ]
                    .map(|stride| stride as usize),
                };
                // SAFETY: as for `multiply`, and the tile lies within each of the block's products.
                unsafe { microkernel::multiply::<A, true>(&tiles, &mut idle) };
                row += rows;
            }
        }
    }
    true
}

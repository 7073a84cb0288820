//! How a block is cut into K-tiles, panels of columns, and tiles of rows that fit the registers.

use std::ops::Range;

use super::block::Block;
use super::microkernel::{most_rows, most_vectors, usual_vectors};
use super::packing::is_in_place;
use crate::backend::cpu::simd::atom::{Atom, PackedElement};

/// Of a usual panel. It streams from L2, and reloading C after so much of k costs under 1%.
pub const PANEL_BYTES: usize = 96 << 10;
/// Of a K-tile of A that is packed.
pub const MOST_PACKED_BYTES: usize = 512 << 10;
const FAR_BYTES: usize = 2048;
/// K-tiles start on a whole vector of any type.
const K_GRAIN: usize = 32;

pub const fn panel_cols<A: Atom>() -> usize {
    usual_vectors::<A>() * A::LANES
}

/// Even K-tiles. A packed A takes at most half of L2.
#[inline(always)]
pub fn k_tile<A: Atom>(block: &Block, l2_bytes: usize) -> usize {
    let of_panel = PANEL_BYTES / size_of::<A::Vector>() / usual_vectors::<A>() * A::K_PER_LANE;
    let (b, mut most) = (&block.run.b, of_panel);
    if b.line_stride == 1 && block.cols > A::LANES && b.k_stride as usize * block.element_bytes >= FAR_BYTES {
        // Each row of such a panel has a page of its own, and few tiles share the cost of reaching it.
        most = most.min(16 * block.rows);
    }
    if !block.a().is_some_and(is_in_place::<A>) {
        most = most.min((l2_bytes / 2).min(MOST_PACKED_BYTES) / (block.rows * size_of::<PackedElement<A>>()));
    }
    let most = (most / K_GRAIN * K_GRAIN).max(K_GRAIN);
    if block.k <= most {
        block.k.max(1)
    } else {
        block.k.div_ceil(block.k.div_ceil(most)).next_multiple_of(K_GRAIN)
    }
}

/// Even panels of columns, each as wide as a micro-kernel's tile.
#[inline(always)]
pub fn panels<A: Atom>(cols: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let vectors = cols.div_ceil(A::LANES);
    let count =
        if vectors <= most_vectors::<A>() { vectors.min(1) } else { vectors.div_ceil(usual_vectors::<A>()) };
    let width = (vectors as u32 / count.max(1) as u32) as usize;
    let wider = vectors - width * count;
    let edge = move |at: usize| cols.min((at * width + at.min(wider)) * A::LANES);
    (0..count).map(move |at| edge(at)..edge(at + 1))
}

/// Even tiles of rows, as two heights, each with how many have it.
#[inline(always)]
pub fn row_tiles<A: Atom>(rows: usize, cols: usize) -> [(usize, usize); 2] {
    let tiles = (rows as u32).div_ceil(most_rows::<A>(cols.div_ceil(A::LANES)) as u32);
    let (height, taller) = (rows as u32 / tiles, rows as u32 % tiles);
    [(height + 1, taller), (height, tiles - taller)].map(|(height, count)| (height as usize, count as usize))
}

/// How many of the block's last columns are quicker as dot products. Costs are in multiply-adds of a vector.
#[inline(always)]
pub fn dot_columns<A: Atom>(block: &Block, k: usize) -> usize {
    let (rows, operands, is_along_k) = (block.rows, k / A::K_PER_LANE, block.run.b.k_stride == 1);
    let (of_gathering, of_transposing) = if is_along_k { (0, 6 * operands) } else { (3 * operands, 0) };
    let of_column = rows * (3 * k.div_ceil(A::K_PER_VECTOR) / 2 + 5);
    // A lone vector waits for its loads.
    let of_vector =
        rows * (operands + 2) * if block.cols < A::LANES { 2 } else { 1 } + of_transposing + 2 * operands;
    match block.cols % A::LANES {
        _ if is_along_k && A::LANES * of_column < of_vector => block.cols,
        rest if of_gathering + rest * of_column < of_vector => rest,
        _ => 0,
    }
}

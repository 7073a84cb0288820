//! How a block is cut into K-tiles, panels of columns, and tiles of rows that fit the registers.

use std::ops::Range;

use super::block::Block;
use super::microkernel::{max_rows, max_vectors, panel_vectors};
use super::packing::is_in_place;
use crate::backend::cpu::simd::atom::{Atom, PackedElement};

/// The size of a packed panel of B. It streams from L2, and reloading C once for each panel costs under 1%.
pub const PANEL_BYTES: usize = 96 << 10;
/// The limit on the size of a packed K-tile of A.
pub const MAX_PACKED_BYTES: usize = 512 << 10;
/// Rows of B with at least this stride count as being on different pages.
const FAR_BYTES: usize = 2048;
/// K-tiles start on a whole vector of any type.
const K_ALIGN: usize = 32;

pub const fn panel_cols<A: Atom>() -> usize {
    panel_vectors::<A>() * A::LANES
}

/// The length of the block's K-tiles, which are nearly equal. A packed A takes at most half of L2.
#[inline(always)]
pub fn k_tile<A: Atom>(block: &Block, l2_bytes: usize) -> usize {
    let panel_k = PANEL_BYTES / size_of::<A::Vector>() / panel_vectors::<A>() * A::K_PER_LANE;
    let (b, mut limit) = (&block.desc.b, panel_k);
    if b.line_stride == 1 && block.cols > A::LANES && b.k_stride as usize * block.element_bytes >= FAR_BYTES {
        // Each row of such a panel is on a different page, and few tiles share the cost of reaching it.
        limit = limit.min(16 * block.rows);
    }
    if !block.a().is_some_and(is_in_place::<A>) {
        limit =
            limit.min((l2_bytes / 2).min(MAX_PACKED_BYTES) / (block.rows * size_of::<PackedElement<A>>()));
    }
    let limit = (limit / K_ALIGN * K_ALIGN).max(K_ALIGN);
    if block.k <= limit {
        block.k.max(1)
    } else {
        block.k.div_ceil(block.k.div_ceil(limit)).next_multiple_of(K_ALIGN)
    }
}

/// Cuts the columns into nearly equal panels, each as wide as a micro-kernel's tile.
#[inline(always)]
pub fn panels<A: Atom>(cols: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let vectors = cols.div_ceil(A::LANES);
    let count =
        if vectors <= max_vectors::<A>() { vectors.min(1) } else { vectors.div_ceil(panel_vectors::<A>()) };
    let width = (vectors as u32 / count.max(1) as u32) as usize;
    let wider = vectors - width * count;
    let edge = move |at: usize| cols.min((at * width + at.min(wider)) * A::LANES);
    (0..count).map(move |at| edge(at)..edge(at + 1))
}

/// Cuts the rows into nearly equal tiles. Returns their two heights, each with its number of tiles.
#[inline(always)]
pub fn row_tiles<A: Atom>(rows: usize, cols: usize) -> [(usize, usize); 2] {
    let tiles = (rows as u32).div_ceil(max_rows::<A>(cols.div_ceil(A::LANES)) as u32);
    let (height, taller) = (rows as u32 / tiles, rows as u32 % tiles);
    [(height + 1, taller), (height, tiles - taller)].map(|(height, count)| (height as usize, count as usize))
}

/// How many of the block's last columns are quicker as dot products. Costs are in multiply-adds of a vector.
#[inline(always)]
pub fn dot_columns<A: Atom>(block: &Block, k: usize) -> usize {
    let (rows, operands, is_along_k) = (block.rows, k / A::K_PER_LANE, block.desc.b.k_stride == 1);
    let (gather_cost, transpose_cost) = if is_along_k { (0, 6 * operands) } else { (3 * operands, 0) };
    let column_cost = rows * (3 * k.div_ceil(A::K_PER_VECTOR) / 2 + 5);
    // A tile that is one vector wide is bound by its loads.
    let vector_cost =
        rows * (operands + 2) * if block.cols < A::LANES { 2 } else { 1 } + transpose_cost + 2 * operands;
    match block.cols % A::LANES {
        _ if is_along_k && A::LANES * column_cost < vector_cost => block.cols,
        rest if gather_cost + rest * column_cost < vector_cost => rest,
        _ => 0,
    }
}

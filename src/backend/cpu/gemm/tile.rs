//! The loops around the micro-kernel for one block: over K-tiles, then panels of columns, then tiles of rows.
//!
//! # Safety
//! Each function has the requirements of `Kernel`, and needs a CPU with the atom's instructions. The planner's limits
//! on a tile, and `k_tile`, keep every access within the scratch.

use std::ops::Range;

use super::block::{Block, Operand};
use super::blocking::{dot_columns, k_tile, panel_cols, panels, row_tiles};
use super::dot::{self, Dots};
use super::epilogue::{self, Sums};
use super::microkernel::{self, Tiles, max_rows, panel_vectors, prefetches, segment_bytes};
use super::packing::{self, is_in_place};
use super::prefetch::PrefetchList;
use super::scratch::Scratch;
use super::split;
use crate::backend::cpu::simd::MAX_LANES;
use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::work::chunks;

/// Dot products trail the last panel by this much of A, so that they find it still in the cache.
const DOT_LAG_BYTES: usize = 32 << 10;

/// A K-tile of a block.
#[derive(Clone, Copy)]
struct KTile<'a> {
    block: &'a Block<'a>,
    first: usize,
    k: usize,
}

impl KTile<'_> {
    #[inline(always)]
    fn b<A: Atom>(&self, col: usize) -> Operand {
        self.block.b().from::<A::Element>(col, self.first)
    }

    /// Adds the panel of B that starts at this column to the prefetch list.
    #[inline(always)]
    fn list_panel<A: Atom>(&self, upcoming: &mut PrefetchList, col: usize) {
        let cols = panel_cols::<A>().min(self.block.cols - col);
        upcoming.add(self.b::<A>(col), [cols, self.k], size_of::<A::Element>(), segment_bytes::<A>());
    }

    /// Adds what is read first: a panel of B, and all of A if A needs packing, or else its first tile.
    #[inline(always)]
    fn list_start<A: Atom>(&self, upcoming: &mut PrefetchList) {
        self.list_panel::<A>(upcoming, 0);
        if let Some(a) = self.block.a() {
            let row_limit =
                if is_in_place::<A>(a) { max_rows::<A>(panel_vectors::<A>()) } else { usize::MAX };
            let sizes = [self.block.rows.min(row_limit), self.k];
            upcoming.add(
                a.from::<A::Element>(0, self.first),
                sizes,
                size_of::<A::Element>(),
                segment_bytes::<A>(),
            );
        }
    }
}

/// Where these columns' sums go. With one K-tile, all panels share the same few lines of the scratch.
#[inline(always)]
fn sums_of<A: Atom>(
    block: &Block,
    cols: Range<usize>,
    scratch: &mut Scratch,
    has_one_k_tile: bool,
) -> Sums<A::Sum> {
    let (start, stride) = if block.has_no_epilogue() {
        (block.c().cast::<A::Sum>().wrapping_add(cols.start), block.desc.c.row_stride as usize)
    } else if block.is_split() {
        (split::partial::<A>(block, block.slice).wrapping_add(cols.start), block.desc.tile_cols as usize)
    } else {
        let first = if has_one_k_tile { 0 } else { cols.start * block.rows };
        (
            scratch.sums.as_mut_ptr().cast::<A::Sum>().wrapping_add(first),
            cols.len().next_multiple_of(A::LANES),
        )
    };
    Sums { start, stride, cols }
}

/// `next` is the block that this thread expects to compute afterwards, whose operands it prefetches.
#[inline(always)]
pub unsafe fn multiply<A: Atom>(block: &Block, next: Option<&Block>, scratch: &mut Scratch, l2_bytes: usize) {
    if block.desc.k == 0 && block.window.is_none() {
        // With K = 0 every sum is zero, so one row of zeros serves all rows and C is written sequentially.
        let zeros =
            Sums { start: scratch.sums.as_mut_ptr().cast::<A::Sum>(), stride: 0, cols: 0..block.cols };
        // SAFETY: see the module's docs.
        return unsafe {
            zeros.start.write_bytes(0, block.cols);
            epilogue::finish::<A>(block, &zeros)
        };
    }
    let (max_k, is_direct) = (k_tile::<A>(block, l2_bytes), block.has_no_epilogue());
    let outer_cols = block.cols - dot_columns::<A>(block, max_k.min(block.k));
    // The dot products' columns join the last panel. If there is no panel, they form strips of their own.
    let with_dots = panels::<A>(outer_cols)
        .map(|cols| (cols.len(), cols.start..if cols.end == outer_cols { block.cols } else { cols.end }));
    let strips = with_dots.chain(
        chunks(0..if outer_cols == 0 { block.cols } else { 0 }, MAX_LANES)
            .map(|(col, cols)| (0, col..col + cols)),
    );
    for (first, k) in chunks(0..block.k.max(1), max_k) {
        let tile = KTile { block, first, k: k.min(block.k) };
        let (accumulates, is_last) =
            (first > 0 || (is_direct && block.desc.c.beta != 0.0), first + k >= block.k);
        // SAFETY: see the module's docs.
        let a = unsafe { packing::rows::<A>(block, first, tile.k, scratch.a.as_mut_ptr().cast()) };
        for (panel_cols, cols) in strips.clone() {
            let finishes = is_last && !is_direct && !block.is_split();
            scratch.upcoming.clear();
            if finishes {
                let c = Operand {
                    start: block.c().wrapping_add(cols.start * block.c_bytes()),
                    line_stride: block.desc.c.row_stride as usize,
                    k_stride: 1,
                };
                scratch.upcoming.add(c, [block.rows, cols.len()], block.c_bytes(), segment_bytes::<A>());
            }
            match next {
                _ if panel_cols == 0 => {}
                _ if cols.end < block.cols => tile.list_panel::<A>(&mut scratch.upcoming, cols.end),
                _ if !is_last => KTile { block, first: first + k, k: k.min(block.k - first - k) }
                    .list_start::<A>(&mut scratch.upcoming),
                Some(block) => KTile { block, first: 0, k: k_tile::<A>(block, l2_bytes).min(block.k) }
                    .list_start::<A>(&mut scratch.upcoming),
                None => {}
            }
            let sums = sums_of::<A>(block, cols, scratch, max_k >= block.k);
            // SAFETY: see the module's docs.
            unsafe {
                multiply_strip::<A>(tile, a, &sums, panel_cols, accumulates, scratch);
                if finishes {
                    epilogue::finish::<A>(block, &sums);
                }
            }
        }
    }
    if block.is_split() {
        // SAFETY: see the module's docs.
        unsafe { split::reduce::<A>(block) };
    }
}

/// Multiplies all of the block's rows: the first `cols` columns as a panel, and the rest of `sums` as dot products.
#[inline(always)]
unsafe fn multiply_strip<A: Atom>(
    tile: KTile,
    a: Operand,
    sums: &Sums<A::Sum>,
    cols: usize,
    accumulates: bool,
    scratch: &mut Scratch,
) {
    let (KTile { block, k, .. }, b) = (tile, tile.b::<A>(sums.cols.start));
    let (c, c_stride, dot_cols) = (sums.start.wrapping_add(cols), sums.stride, sums.cols.len() - cols);
    let mut dots =
        Dots { a, b: tile.b::<A>(sums.cols.start + cols), c, c_stride, accumulates, cols: dot_cols, k };
    let is_gathered = dot_cols > 0 && b.k_stride != 1;
    // SAFETY: see the module's docs. The prefetcher is spread over exactly these tiles.
    unsafe {
        if is_gathered {
            dots.b = packing::transposed::<A>(dots.b, dot_cols, k, scratch.columns.as_mut_ptr().cast());
        }
        let multiply_dots = |rows| {
            if is_gathered {
                dot::multiply::<A::Packed>(&dots, rows)
            } else {
                dot::multiply::<A>(&dots, rows)
            }
        };
        if cols == 0 {
            return multiply_dots(0..block.rows);
        }
        // If B's rows are contiguous, the first tile packs it.
        let (mut packs, heights, panel) =
            (b.line_stride == 1, row_tiles::<A>(block.rows, cols), scratch.panel.as_mut_ptr());
        if !packs {
            packing::panel_of_columns::<A>(b, cols, k, panel.cast());
        }
        let others = heights[0].1 + heights[1].1 - 1;
        let mut prefetcher =
            scratch.upcoming.spread_over(prefetches::<A>(k, packs) + others * prefetches::<A>(k, false));
        let row_bytes = [a.line_stride * size_of::<PackedElement<A>>(), 0, c_stride * size_of::<A::Sum>()];
        let lag = if dot_cols > 0 {
            DOT_LAG_BYTES / (k.max(1) * size_of::<PackedElement<A>>())
        } else {
            block.rows
        };
        let (mut row, mut dot_rows_done) = (0, 0);
        for (rows, mut left) in heights {
            while left > 0 {
                let count = if packs {
                    1
                } else if lag < block.rows {
                    left.min(lag / rows + 1)
                } else {
                    left
                };
                let tiles = Tiles {
                    a: a.start.wrapping_add(row * row_bytes[0]),
                    a_stride: a.line_stride,
                    b: b.start,
                    b_stride: b.k_stride,
                    panel: panel.cast(),
                    keeps_panel: others > 0,
                    c: sums.start.wrapping_add(row * c_stride).cast(),
                    c_stride,
                    accumulates,
                    rows,
                    cols,
                    k,
                    count,
                    strides: row_bytes.map(|bytes| rows * bytes),
                };
                match std::mem::take(&mut packs) {
                    true => microkernel::multiply::<A, true>(&tiles, &mut prefetcher),
                    false => microkernel::multiply::<A::Packed, false>(&tiles, &mut prefetcher),
                }
                (row, left) = (row + count * rows, left - count);
                if dot_cols > 0 && (row == block.rows || row >= dot_rows_done + lag) {
                    let end = if row == block.rows { row } else { row - row % dot::MAX_ROWS };
                    multiply_dots(std::mem::replace(&mut dot_rows_done, end)..end);
                }
            }
        }
    }
}

//! One product's tile, or a slice of its k: for each K-tile, panels of columns, and in each panel tiles of rows.
//!
//! # Safety
//! Each function needs what `Kernel` does, and a CPU with the atom's instructions. The planner's limits on a tile, and
//! `k_tile`, keep all within the scratch.

use std::ops::Range;

use super::block::{Block, Operand};
use super::blocking::{dot_columns, k_tile, panel_cols, panels, row_tiles};
use super::dot::{self, Dots};
use super::epilogue::{self, Sums};
use super::microkernel::{self, Tiles, most_rows, prefetches, segment_bytes, usual_vectors};
use super::packing::{self, is_in_place};
use super::prefetch::Segments;
use super::scratch::Scratch;
use super::split;
use crate::backend::cpu::simd::MOST_LANES;
use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::work::pieces;

/// Dot products follow the last panel by so much of A, which is then still in the cache.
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

    /// Lists the panel of B that starts at this column.
    #[inline(always)]
    fn list_panel<A: Atom>(&self, ahead: &mut Segments, col: usize) {
        let cols = panel_cols::<A>().min(self.block.cols - col);
        ahead.add(self.b::<A>(col), [cols, self.k], size_of::<A::Element>(), segment_bytes::<A>());
    }

    /// Lists what is read first: a panel of B, and all of A if that is packed, or else its first tile.
    #[inline(always)]
    fn list_start<A: Atom>(&self, ahead: &mut Segments) {
        self.list_panel::<A>(ahead, 0);
        if let Some(a) = self.block.a() {
            let most = if is_in_place::<A>(a) { most_rows::<A>(usual_vectors::<A>()) } else { usize::MAX };
            let sizes = [self.block.rows.min(most), self.k];
            ahead.add(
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
        (block.c().cast::<A::Sum>().wrapping_add(cols.start), block.run.c.row_stride as usize)
    } else if block.is_split() {
        (split::partial::<A>(block, block.slice).wrapping_add(cols.start), block.run.tile_cols as usize)
    } else {
        let first = if has_one_k_tile { 0 } else { cols.start * block.rows };
        (
            scratch.sums.as_mut_ptr().cast::<A::Sum>().wrapping_add(first),
            cols.len().next_multiple_of(A::LANES),
        )
    };
    Sums { start, stride, cols }
}

/// `next` is what this thread expects to compute after it.
#[inline(always)]
pub unsafe fn multiply<A: Atom>(block: &Block, next: Option<&Block>, scratch: &mut Scratch, l2_bytes: usize) {
    if block.run.k == 0 && block.window.is_none() {
        // All rows have the same sums, so C is written in its own order.
        let zeros =
            Sums { start: scratch.sums.as_mut_ptr().cast::<A::Sum>(), stride: 0, cols: 0..block.cols };
        // SAFETY: the module's terms.
        return unsafe {
            zeros.start.write_bytes(0, block.cols);
            epilogue::finish::<A>(block, &zeros)
        };
    }
    let (most_k, is_direct) = (k_tile::<A>(block, l2_bytes), block.has_no_epilogue());
    let outer_cols = block.cols - dot_columns::<A>(block, most_k.min(block.k));
    // The last panel takes the dot products' columns with it, unless there are no others.
    let with_dots = panels::<A>(outer_cols)
        .map(|cols| (cols.len(), cols.start..if cols.end == outer_cols { block.cols } else { cols.end }));
    let strips = with_dots.chain(
        pieces(0..if outer_cols == 0 { block.cols } else { 0 }, MOST_LANES)
            .map(|(col, cols)| (0, col..col + cols)),
    );
    for (first, k) in pieces(0..block.k.max(1), most_k) {
        let tile = KTile { block, first, k: k.min(block.k) };
        let (accumulates, is_last) =
            (first > 0 || (is_direct && block.run.c.beta != 0.0), first + k >= block.k);
        // SAFETY: the module's terms.
        let a = unsafe { packing::rows::<A>(block, first, tile.k, scratch.a.as_mut_ptr().cast()) };
        for (panel_cols, cols) in strips.clone() {
            let finishes = is_last && !is_direct && !block.is_split();
            scratch.ahead.clear();
            if finishes {
                let c = Operand {
                    start: block.c().wrapping_add(cols.start * block.c_bytes()),
                    line_stride: block.run.c.row_stride as usize,
                    k_stride: 1,
                };
                scratch.ahead.add(c, [block.rows, cols.len()], block.c_bytes(), segment_bytes::<A>());
            }
            match next {
                _ if panel_cols == 0 => {}
                _ if cols.end < block.cols => tile.list_panel::<A>(&mut scratch.ahead, cols.end),
                _ if !is_last => KTile { block, first: first + k, k: k.min(block.k - first - k) }
                    .list_start::<A>(&mut scratch.ahead),
                Some(block) => KTile { block, first: 0, k: k_tile::<A>(block, l2_bytes).min(block.k) }
                    .list_start::<A>(&mut scratch.ahead),
                None => {}
            }
            let sums = sums_of::<A>(block, cols, scratch, most_k >= block.k);
            // SAFETY: the module's terms.
            unsafe {
                multiply_strip::<A>(tile, a, &sums, panel_cols, accumulates, scratch);
                if finishes {
                    epilogue::finish::<A>(block, &sums);
                }
            }
        }
    }
    if block.is_split() {
        // SAFETY: the module's terms.
        unsafe { split::reduce::<A>(block) };
    }
}

/// All the block's rows, in a panel of `cols` columns, and as dot products in any of the sums' columns after those.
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
    // SAFETY: the module's terms, and the prefetcher is spread over just these tiles.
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
        // Where B has its columns adjacent, the first tile packs it.
        let (mut packs, heights, panel) =
            (b.line_stride == 1, row_tiles::<A>(block.rows, cols), scratch.panel.as_mut_ptr());
        if !packs {
            packing::panel_of_columns::<A>(b, cols, k, panel.cast());
        }
        let others = heights[0].1 + heights[1].1 - 1;
        let mut prefetcher =
            scratch.ahead.spread_over(prefetches::<A>(k, packs) + others * prefetches::<A>(k, false));
        let row_bytes = [a.line_stride * size_of::<PackedElement<A>>(), 0, c_stride * size_of::<A::Sum>()];
        let lag = if dot_cols > 0 {
            DOT_LAG_BYTES / (k.max(1) * size_of::<PackedElement<A>>())
        } else {
            block.rows
        };
        let (mut row, mut dotted) = (0, 0);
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
                    steps: row_bytes.map(|bytes| rows * bytes),
                };
                match std::mem::take(&mut packs) {
                    true => microkernel::multiply::<A, true>(&tiles, &mut prefetcher),
                    false => microkernel::multiply::<A::Packed, false>(&tiles, &mut prefetcher),
                }
                (row, left) = (row + count * rows, left - count);
                if dot_cols > 0 && (row == block.rows || row >= dotted + lag) {
                    let end = if row == block.rows { row } else { row - row % dot::MOST_ROWS };
                    multiply_dots(std::mem::replace(&mut dotted, end)..end);
                }
            }
        }
    }
}

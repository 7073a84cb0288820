//! One block of a GEMM or a convolution: for each K-tile, panels of columns, and in each panel tiles of rows.

mod block;
mod dot;
pub mod epilogue;
mod microkernel;
mod packing;
mod prefetch;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use block::{Block, Operand};
use dot::Dots;
use epilogue::Sums;
use microkernel::{MOST_VECTORS, Tiles, most_rows, most_vectors, prefetches};
use prefetch::{Lines, Prefetcher};

use super::atom::{Atom, PackedElement};
use super::simd::{MOST_LANES, Vector};
use super::work::{Work, pieces, share};
use crate::kernels::cpu::{LARGEST_AREA, MOST_ROWS};

/// Operands in a K-tile. Reloading C after so many costs under 1%.
const MOST_DEPTH: usize = 512;
/// K-tiles start on a whole vector of any type.
const K_GRAIN: usize = 32;

#[repr(C, align(64))]
struct Line([u8; 64]);

/// A thread's own memory, with room for f64. Any bytes are valid.
pub struct Scratch {
    lines: Lines,
    a: [Line; MOST_ROWS * (MOST_DEPTH / 8 + 2)],
    panel: [Line; MOST_DEPTH * MOST_VECTORS],
    sums: [Line; LARGEST_AREA / 8 + MOST_ROWS * MOST_VECTORS],
}

/// # Safety
/// As for `Kernel`, on a CPU with the atom's instructions.
pub unsafe fn multiply<A: Atom>(work: &Work) {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(block) = Block::find(work, work.block, A::LANES) else { return };
        let (next, scratch) =
            (work.next.and_then(|next| Block::find(work, next, A::LANES)), &mut *work.scratch);
        A::Vector::enable(
            #[inline(always)]
            || {
                if block.products > 1 && multiply_batch::<A>(&block, scratch) {
                    return;
                }
                let mut own = Block { products: 1, ..block };
                for later in (0..block.products).rev() {
                    let following = Block { product: own.product + 1, ..own };
                    multiply_tile::<A>(
                        &own,
                        if later > 0 { Some(&following) } else { next.as_ref() },
                        scratch,
                        work.l2_bytes,
                    );
                    own = following;
                }
            },
        )
    }
}

/// Even panels of columns, each as wide as a micro-kernel's tile.
fn panels<A: Atom>(cols: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let vectors = cols.div_ceil(A::LANES);
    let most = knob(0, most_vectors::<A>());
    let count = if vectors <= most_vectors::<A>() { vectors.min(1) } else { vectors.div_ceil(most) };
    (0..count)
        .map(move |at| share(vectors, at, count))
        .map(move |own| own.start * A::LANES..cols.min(own.end * A::LANES))
}

/// Even tiles of rows, as two heights, each with how many have it.
fn row_tiles<A: Atom>(rows: usize, cols: usize) -> [(usize, usize); 2] {
    let tiles = (rows as u32).div_ceil(most_rows::<A>(cols.div_ceil(A::LANES)) as u32);
    let (height, taller) = (rows as u32 / tiles, rows as u32 % tiles);
    [(height + 1, taller), (height, tiles - taller)].map(|(height, count)| (height as usize, count as usize))
}

/// The path for tiny products: the micro-kernel itself loops over them. False if they need packing or an epilogue.
#[inline(always)]
unsafe fn multiply_batch<A: Atom>(block: &Block, scratch: &mut Scratch) -> bool {
    let (Some(a), b, run) = (block.a(), block.b(), block.run) else { return false };
    let is_in_place =
        a.k_stride == 1 && b.line_stride == 1 && size_of::<A::Element>() == size_of::<PackedElement<A>>();
    if !is_in_place || !block.has_no_epilogue() || dot_columns::<A>(block, block.k) > 0 {
        return false;
    }
    scratch.lines.clear();
    let mut idle = scratch.lines.spread_over(0);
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
                        .wrapping_add((row * run.c.row_step as usize + cols.start) * size_of::<A::Sum>()),
                    c_stride: run.c.row_step as usize,
                    accumulates: run.c.beta != 0.0,
                    rows,
                    cols: cols.len(),
                    k: block.k,
                    count: block.products,
                    steps: [run.a.bytes_apart, run.b.bytes_apart, run.c.bytes_apart]
                        .map(|step| step as usize),
                };
                // SAFETY: as for `multiply`, and the tile lies within each of the block's products.
                unsafe { microkernel::multiply::<A, true>(&tiles, &mut idle) };
                row += rows;
            }
        }
    }
    true
}

/// Even K-tiles, whose A and B take at most a quarter of L2. The next one's take as much, and C has the rest.
fn k_tile<A: Atom>(block: &Block, l2_bytes: usize) -> usize {
    let fitting = l2_bytes / knob(1, 4) / ((block.rows + block.cols) * size_of::<A::Element>());
    let most = (fitting / K_GRAIN * K_GRAIN).clamp(K_GRAIN, knob(2, MOST_DEPTH) * A::K_PER_LANE);
    if block.k <= most {
        block.k.max(1)
    } else {
        block.k.div_ceil(block.k.div_ceil(most)).next_multiple_of(K_GRAIN)
    }
}

/// How many of the block's last columns are quicker as dot products. Costs are in multiply-adds of a vector.
fn dot_columns<A: Atom>(block: &Block, k: usize) -> usize {
    let (rows, operands, is_along_k) = (block.rows, k / A::K_PER_LANE, block.run.b.k_step == 1);
    let (gathering, transposing) = if is_along_k { (0, 6) } else { (k + k / 4, 0) };
    let of_column = gathering + rows * (5 * k.div_ceil(A::K_PER_VECTOR) / 4 + knob(3, 6));
    let of_vector = (rows + transposing) * (operands + 2);
    match block.cols % A::LANES {
        _ if is_along_k && A::LANES * of_column < of_vector => block.cols,
        // The panel has room for the gathered ones.
        rest if rest * of_column < of_vector
            && (is_along_k || rest * k * block.element_bytes <= 64 * MOST_DEPTH * MOST_VECTORS) =>
        {
            rest
        }
        _ => 0,
    }
}

/// Lists what `block` reads and writes in its K-tile from `first_k` on, but for what `present` has just read.
#[inline(always)]
fn list_lines<A: Atom>(
    lines: &mut Lines,
    block: &Block,
    first_k: usize,
    present: Option<&Block>,
    l2_bytes: usize,
) {
    let ks = [first_k, k_tile::<A>(block, l2_bytes).min(block.k - first_k)];
    let is_new = |start: *const u8, of: fn(&Block) -> Option<Operand>| {
        present.and_then(of).is_none_or(|own| own.start != start)
    };
    if is_new(block.b().start, |block| Some(block.b())) {
        lines.add_operand(block.b(), block.cols, ks, block.element_bytes);
    }
    if let Some(a) = block.a().filter(|a| is_new(a.start, |block| block.a())) {
        lines.add_operand(a, block.rows, ks, block.element_bytes);
    }
    if if block.has_no_epilogue() { first_k == 0 } else { ks[0] + ks[1] == block.k && !block.is_split() } {
        lines.add_c(block);
    }
}

/// One product's tile, or a slice of its k.
#[inline(always)]
unsafe fn multiply_tile<A: Atom>(
    block: &Block,
    next: Option<&Block>,
    scratch: &mut Scratch,
    l2_bytes: usize,
) {
    let (run, depth, is_direct) = (block.run, k_tile::<A>(block, l2_bytes), block.has_no_epilogue());
    let outer_cols = block.cols - dot_columns::<A>(block, depth.min(block.k));
    // Where a panel's sums go. With one K-tile, all panels share the same few lines.
    let in_scratch = scratch.sums.as_mut_ptr().cast::<A::Sum>();
    let sums_of = |cols: Range<usize>| match (is_direct, block.is_split()) {
        (true, _) => Sums {
            start: block.c().cast::<A::Sum>().wrapping_add(cols.start),
            stride: run.c.row_step as usize,
            cols,
        },
        (_, true) => Sums {
            start: partial::<A>(block, block.slice).wrapping_add(cols.start),
            stride: run.tile_cols as usize,
            cols,
        },
        _ => {
            let first = if depth < block.k { cols.start * block.rows } else { 0 };
            Sums {
                start: in_scratch.wrapping_add(first),
                stride: cols.len().next_multiple_of(A::LANES),
                cols,
            }
        }
    };
    let panel = scratch.panel.as_mut_ptr().cast::<A::Vector>();
    for (first_k, k) in pieces(0..block.k.max(1), depth) {
        let (k, is_last) = (k.min(block.k), first_k + k >= block.k);
        let (accumulates, finishes) =
            (first_k > 0 || (is_direct && run.c.beta != 0.0), is_last && !is_direct && !block.is_split());
        let is_packed_by_kernel = run.b.line_step == 1;

        scratch.lines.clear();
        match next {
            _ if outer_cols == 0 || knob(4, 1) == 0 => {}
            _ if !is_last => list_lines::<A>(&mut scratch.lines, block, first_k + k, None, l2_bytes),
            Some(next) => {
                list_lines::<A>(&mut scratch.lines, next, 0, (first_k == 0).then_some(block), l2_bytes)
            }
            None => {}
        }
        let calls = panels::<A>(outer_cols).map(|cols| {
            let (vectors, [(_, taller), (_, others)]) =
                (cols.len().div_ceil(A::LANES), row_tiles::<A>(block.rows, cols.len()));
            prefetches::<A>(k, vectors, is_packed_by_kernel)
                + (taller + others - 1) * prefetches::<A>(k, vectors, false)
        });
        let mut prefetcher = scratch.lines.spread_over(calls.sum());

        // SAFETY: as for `multiply`. The planner's limits on a tile, and `k_tile`, keep all within the scratch.
        unsafe {
            let a = packing::rows::<A>(block, first_k, k, scratch.a.as_mut_ptr().cast());
            let b_from =
                |col| Operand { start: block.b().at::<A::Element>(col, first_k).cast(), ..block.b() };
            for sums in panels::<A>(outer_cols).map(sums_of) {
                let b = b_from(sums.cols.start);
                if !is_packed_by_kernel {
                    packing::panel_of_columns::<A>(b, sums.cols.len(), k, panel);
                }
                let tiles = Tiles {
                    a: a.start,
                    a_stride: a.line_stride,
                    b: b.start,
                    b_stride: b.k_stride,
                    panel: panel.cast(),
                    keeps_panel: false,
                    c: sums.start.cast(),
                    c_stride: sums.stride,
                    accumulates,
                    rows: block.rows,
                    cols: sums.cols.len(),
                    k,
                    count: 1,
                    steps: [0; 3],
                };
                multiply_panel::<A>(tiles, is_packed_by_kernel, &mut prefetcher);
                if finishes {
                    epilogue::finish::<A>(block, &sums);
                }
            }
            for (col, cols) in pieces(outer_cols..block.cols, MOST_LANES) {
                let (mut b, sums) = (b_from(col), sums_of(col..col + cols));
                if b.k_stride != 1 {
                    b = packing::columns::<A::Element>(b, cols, k, panel.cast());
                }
                dot::multiply::<A>(&Dots {
                    a,
                    b,
                    c: sums.start,
                    c_stride: sums.stride,
                    accumulates,
                    rows: block.rows,
                    cols,
                    k,
                });
                if finishes {
                    epilogue::finish::<A>(block, &sums);
                }
            }
        }
    }
    if block.is_split() {
        // SAFETY: as for `multiply`.
        unsafe { reduce::<A>(block) };
    }
}

/// Cuts one tile of all the block's rows into those that fit the registers. The first of them `packs` B.
#[inline(always)]
unsafe fn multiply_panel<A: Atom>(mut tiles: Tiles, mut packs: bool, prefetcher: &mut Prefetcher) {
    let heights = row_tiles::<A>(tiles.rows, tiles.cols);
    tiles.keeps_panel = heights[0].1 + heights[1].1 > 1;
    for (rows, mut left) in heights {
        tiles.rows = rows;
        tiles.steps =
            [tiles.a_stride * size_of::<PackedElement<A>>(), 0, tiles.c_stride * size_of::<A::Sum>()]
                .map(|row| rows * row);
        while left > 0 {
            tiles.count = if packs { 1 } else { left };
            // SAFETY: as for `multiply`, and the prefetcher was spread over just these tiles.
            unsafe {
                match std::mem::take(&mut packs) {
                    true => microkernel::multiply::<A, true>(&tiles, prefetcher),
                    false => microkernel::multiply::<A::Packed, false>(&tiles, prefetcher),
                }
            }
            tiles.a = tiles.a.wrapping_add(tiles.count * tiles.steps[0]);
            tiles.c = tiles.c.wrapping_add(tiles.count * tiles.steps[2]);
            left -= tiles.count;
        }
    }
}

/// The sums of one split-K slice of the block's tile.
fn partial<A: Atom>(block: &Block, slice: usize) -> *mut A::Sum {
    let run = block.run;
    run.partials
        .wrapping_add((block.tile * run.parts.value as usize + slice) * run.part_bytes as usize)
        .cast()
}

/// The block that finishes a tile's last slice adds them all, in their own order, so the bits do not depend on which.
#[inline(always)]
unsafe fn reduce<A: Atom>(block: &Block) {
    let (run, total) = (block.run, partial::<A>(block, 0));
    let sums = Sums { start: total, stride: run.tile_cols as usize, cols: 0..block.cols };
    // SAFETY: as for `multiply`. The counter orders every slice's stores before the last block's loads.
    unsafe {
        let arrivals = AtomicU32::from_ptr(run.arrivals.add(block.tile));
        if arrivals.fetch_add(1, Ordering::AcqRel) + 1 < run.parts.value {
            return;
        }
        arrivals.store(0, Ordering::Relaxed);
        for other in (1..run.parts.value as usize).map(|slice| partial::<A>(block, slice)) {
            for row in 0..block.rows {
                for (at, count) in pieces(row * sums.stride..row * sums.stride + block.cols, A::LANES) {
                    let sum = A::Vector::load(total.add(at), count).add(Vector::load(other.add(at), count));
                    sum.store(total.add(at), count);
                }
            }
        }
        epilogue::finish::<A>(block, &sums);
    }
}

use crate::kernels::cpu::knob;

//! Copies of the operands that the micro-kernels cannot read where they lie.
//!
//! # Safety
//! Each function needs a CPU with the atom's instructions, operands of the sizes that it is given, and room for
//! whole vectors at the destination.

use super::block::{Block, Operand};
use crate::backend::cpu::atom::{Atom, PackedElement};
use crate::backend::cpu::simd::{MOST_LANES, Vector};
use crate::backend::cpu::work::pieces;
use crate::bindings::kernel::Window;

/// Loads `count` vectors, and stores the first `kept` of their transpose, `stride` vectors apart.
#[inline(always)]
unsafe fn transpose<V: Vector>(
    count: usize,
    load: impl Fn(usize) -> V,
    to: *mut V,
    stride: usize,
    kept: usize,
) {
    // SAFETY: the module's terms.
    unsafe {
        let mut all = [V::zero(); MOST_LANES];
        for at in 0..V::LANES {
            if at < count {
                all[at] = load(at);
            }
        }
        for _ in 0..V::LANES.ilog2() {
            let before = all;
            for at in 0..V::LANES / 2 {
                [all[2 * at], all[2 * at + 1]] = before[at].interleave(before[at + V::LANES / 2]);
            }
        }
        for at in 0..V::LANES {
            if at < kept {
                to.add(at * stride).write(all[at]);
            }
        }
    }
}

/// A panel for the micro-kernel, from columns of B that have k adjacent.
#[inline(always)]
pub unsafe fn panel_of_columns<A: Atom>(b: Operand, cols: usize, k: usize, panel: *mut A::Vector) {
    let vectors = cols.div_ceil(A::LANES);
    for (col, count) in pieces(0..cols, A::LANES) {
        for (first, ks) in pieces(0..k, A::K_PER_VECTOR) {
            // SAFETY: the module's terms.
            unsafe {
                let to = panel.add(first / A::K_PER_LANE * vectors + col / A::LANES);
                transpose(
                    count,
                    #[inline(always)]
                    |at| A::load_along_k(b.at(col + at, first), ks),
                    to,
                    vectors,
                    A::LANES,
                );
            }
        }
    }
}

/// Columns of B with k adjacent, from a B that has columns adjacent.
#[inline(always)]
pub unsafe fn columns<T>(b: Operand, cols: usize, k: usize, to: *mut T) -> Operand {
    for col in 0..cols {
        for at in 0..k {
            // SAFETY: the module's terms.
            unsafe { to.add(col * k + at).write(b.at::<T>(col, at).read()) };
        }
    }
    Operand { start: to.cast(), line_stride: k, k_stride: 1 }
}

/// Packs `count` adjacent values of k, or zeros. It may write up to a vector more.
#[inline(always)]
unsafe fn pack_run<A: Atom>(from: Option<*const A::Element>, count: usize, to: *mut PackedElement<A>) {
    for (at, ks) in pieces(0..count, A::K_PER_VECTOR) {
        // SAFETY: the module's terms.
        unsafe {
            let operand = match from {
                Some(from) if ks == A::K_PER_VECTOR => A::load_along_k(from.add(at), A::K_PER_VECTOR),
                Some(from) => A::load_along_k(from.add(at), ks),
                None => Vector::zero(),
            };
            to.add(at).cast::<A::Vector>().write_unaligned(operand);
        }
    }
}

/// The block's rows of A from `first_k` on, as packed elements with k adjacent. They stay in place if they are so.
#[inline(always)]
pub unsafe fn rows<A: Atom>(block: &Block, first_k: usize, k: usize, to: *mut A::Vector) -> Operand {
    // An odd number of vectors keeps rows out of each other's cache sets, and the spare one takes what is overwritten.
    let vectors = (k.div_ceil(A::K_PER_VECTOR) + 1) | 1;
    let packed = Operand { start: to.cast(), line_stride: vectors * A::K_PER_VECTOR, k_stride: 1 };
    let row_of = |row: usize| packed.at::<PackedElement<A>>(row, 0).cast_mut();
    // SAFETY: the module's terms.
    unsafe {
        match (block.a(), block.window) {
            (Some(a), _) if a.k_stride == 1 && size_of::<A::Element>() == size_of::<PackedElement<A>>() => {
                return Operand { start: a.at::<A::Element>(0, first_k).cast(), ..a };
            }
            (Some(a), _) if a.k_stride == 1 => {
                for row in 0..block.rows {
                    pack_run::<A>(Some(a.at(row, first_k)), k, row_of(row));
                }
            }
            (Some(a), _) => {
                for (first, ks) in pieces(0..k, A::K_PER_VECTOR) {
                    for (row, count) in pieces(0..block.rows, A::LANES) {
                        transpose(
                            ks.div_ceil(A::K_PER_LANE),
                            #[inline(always)]
                            |at| {
                                let at = at * A::K_PER_LANE;
                                let from = a.at(row, first_k + first + at);
                                A::load_across_k(from, a.k_stride, count, A::K_PER_LANE.min(ks - at))
                            },
                            row_of(row).add(first).cast(),
                            vectors,
                            count,
                        );
                    }
                }
            }
            (None, window) => {
                let window = window.expect("any other A is a matrix");
                for row in 0..block.rows {
                    for (at, from, count) in
                        taps::<A::Element>(block, window, row, block.first_k + first_k, k)
                    {
                        pack_run::<A>(from, count, row_of(row).add(at));
                    }
                }
            }
        }
    }
    packed
}

/// The part of a window that each of its taps is, for one of a block's rows and `k` values from `first_k` on: where
/// it starts among those, its channels unless it lies outside the image, and how many.
#[inline(always)]
pub fn taps<T>(
    block: &Block,
    window: &Window,
    row: usize,
    first_k: usize,
    k: usize,
) -> impl Iterator<Item = (usize, Option<*const T>, usize)> {
    let (Window { down, across, .. }, channels) = (*window, window.channels.value as usize);
    let (pixel, pixel_bytes) = ((block.row + row) as u32, window.pixel_bytes as usize);
    let (line, x) = (pixel / across.outputs.value, pixel % across.outputs.value);
    let (image, y) = (line / down.outputs.value, line % down.outputs.value);
    let start = block.in_product(block.run.a.start, block.run.a.bytes_apart);
    let (tap, mut channel, mut at) = ((first_k / channels) as u32, first_k % channels, 0);
    let (mut tap_y, mut tap_x) = (tap / across.taps.value, tap % across.taps.value);
    std::iter::from_fn(move || {
        let count = (channels - channel).min(k - at);
        (count > 0).then_some(())?;
        let from = down.input(y, tap_y).zip(across.input(x, tap_x)).map(|(y, x)| {
            let pixel = (image as usize * down.inputs as usize + y) * across.inputs as usize + x;
            start.wrapping_add(pixel * pixel_bytes).cast::<T>().wrapping_add(channel)
        });
        (at, channel) = (at + count, 0);
        (tap_y, tap_x) = if tap_x + 1 == across.taps.value { (tap_y + 1, 0) } else { (tap_y, tap_x + 1) };
        Some((at - count, from, count))
    })
}

//! Copies of the operands that the micro-kernels cannot read where they lie.
//!
//! # Safety
//! Each function needs a CPU with the atom's instructions, operands of the sizes that it is given, and room for
//! whole vectors at the destination.

use super::block::{Block, Operand};
use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::simd::{MOST_LANES, Vector};
use crate::backend::cpu::work::pieces;
use crate::sys::kernel::Window;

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
        V::transpose(&mut all);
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
            let (from, to) = (
                b.from::<A::Element>(col, first),
                panel.wrapping_add(first / A::K_PER_LANE * vectors + col / A::LANES),
            );
            // SAFETY: the module's terms.
            unsafe {
                if (count, ks) == (A::LANES, A::K_PER_VECTOR) {
                    transpose(
                        A::LANES,
                        #[inline(always)]
                        |at| A::load_along_k(from.at(at, 0), A::K_PER_VECTOR),
                        to,
                        vectors,
                        A::LANES,
                    );
                } else {
                    transpose(
                        count,
                        #[inline(always)]
                        |at| A::load_along_k(from.at(at, 0), ks),
                        to,
                        vectors,
                        A::LANES,
                    );
                }
            }
        }
    }
}

/// Room for lines of packed elements with k adjacent.
#[inline(always)]
fn room<A: Atom>(k: usize, to: *mut A::Vector) -> Operand {
    // An odd number of vectors keeps lines out of each other's cache sets, and the spare one takes what is overwritten.
    let vectors = (k.div_ceil(A::K_PER_VECTOR) + 1) | 1;
    Operand { start: to.cast(), line_stride: vectors * A::K_PER_VECTOR, k_stride: 1 }
}

/// Rows of A or columns of B with k adjacent, from those that lie side by side.
#[inline(always)]
pub unsafe fn transposed<A: Atom>(from: Operand, lines: usize, k: usize, to: *mut A::Vector) -> Operand {
    let packed = room::<A>(k, to);
    // SAFETY: the module's terms.
    unsafe {
        match lines {
            // The compiler drops the shuffles that so few do not need.
            ..=2 => A::Vector::enable(
                #[inline(always)]
                move || transpose_all::<A>(from, lines, k, packed, 2),
            ),
            _ => A::Vector::enable(
                #[inline(always)]
                move || transpose_all::<A>(from, lines, k, packed, A::LANES),
            ),
        }
    };
    packed
}

#[inline(always)]
unsafe fn transpose_all<A: Atom>(from: Operand, lines: usize, k: usize, packed: Operand, at_once: usize) {
    let (stride, rest) = (packed.line_stride / A::K_PER_VECTOR, k % A::K_PER_VECTOR);
    for (line, count) in pieces(0..lines, at_once) {
        macro_rules! square {
            ($first:expr, $ks:expr, $count:expr) => {
                let to = packed.at::<PackedElement<A>>(line, $first).cast_mut().cast();
                // SAFETY: the module's terms.
                unsafe {
                    transpose(
                        $ks.div_ceil(A::K_PER_LANE),
                        #[inline(always)]
                        |at| {
                            let at = at * A::K_PER_LANE;
                            A::load_across_k(
                                from.at(line, $first + at),
                                from.k_stride,
                                $count,
                                A::K_PER_LANE.min($ks - at),
                            )
                        },
                        to,
                        stride,
                        count.min(at_once),
                    );
                }
            };
        }
        for first in (0..k - rest).step_by(A::K_PER_VECTOR) {
            // A whole vector needs no mask. It may reach into later values of k, where those follow with no gap.
            if count == A::LANES || (from.k_stride == lines && first + A::K_PER_VECTOR + A::LANES <= k) {
                square!(first, A::K_PER_VECTOR, A::LANES);
            } else {
                square!(first, A::K_PER_VECTOR, count);
            }
        }
        if rest > 0 {
            square!(k - rest, rest, count);
        }
    }
}

/// Packs `count` adjacent values of k, or zeros. It may write up to a vector more.
#[inline(always)]
unsafe fn pack_run<A: Atom>(from: Option<*const A::Element>, count: usize, to: *mut PackedElement<A>) {
    let rest = count % A::K_PER_VECTOR;
    // SAFETY: the module's terms.
    unsafe {
        let store = |at: usize, operand: A::Vector| to.add(at).cast::<A::Vector>().write_unaligned(operand);
        let Some(from) = from else {
            for at in 0..count.div_ceil(A::K_PER_VECTOR) {
                store(at * A::K_PER_VECTOR, Vector::zero());
            }
            return;
        };
        for at in 0..count / A::K_PER_VECTOR {
            store(at * A::K_PER_VECTOR, A::load_along_k(from.add(at * A::K_PER_VECTOR), A::K_PER_VECTOR));
        }
        if rest > 0 {
            store(count - rest, A::load_along_k(from.add(count - rest), rest));
        }
    }
}

/// Whether the micro-kernel can read this A where it lies.
#[inline(always)]
pub fn is_in_place<A: Atom>(a: Operand) -> bool {
    a.k_stride == 1 && size_of::<A::Element>() == size_of::<PackedElement<A>>()
}

/// The block's rows of A from `first_k` on, as packed elements with k adjacent. They stay in place if they are so.
#[inline(always)]
pub unsafe fn rows<A: Atom>(block: &Block, first_k: usize, k: usize, to: *mut A::Vector) -> Operand {
    let packed = room::<A>(k, to);
    let row_of = |row: usize| packed.at::<PackedElement<A>>(row, 0).cast_mut();
    // SAFETY: the module's terms.
    unsafe {
        match (block.a(), block.window) {
            (Some(a), _) if is_in_place::<A>(a) => return a.from::<A::Element>(0, first_k),
            (Some(a), _) if a.k_stride == 1 => {
                for row in 0..block.rows {
                    pack_run::<A>(Some(a.at(row, first_k)), k, row_of(row));
                }
            }
            (Some(a), _) => return transposed::<A>(a.from::<A::Element>(0, first_k), block.rows, k, to),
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
    let start = block.in_product(block.run.a.start, block.run.a.batch_stride_bytes);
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

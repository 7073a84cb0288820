//! Packs the operands that the micro-kernels cannot read in place.
//!
//! # Safety
//! Each function needs a CPU with the atom's instructions, operands of the sizes that it is given, and room for
//! whole vectors at the destination.

use super::block::{Block, Operand};
use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::simd::{MAX_LANES, Vector};
use crate::backend::cpu::work::chunks;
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
    // SAFETY: see the module's docs.
    unsafe {
        let mut vectors = [V::zero(); MAX_LANES];
        for at in 0..V::LANES {
            if at < count {
                vectors[at] = load(at);
            }
        }
        V::transpose(&mut vectors);
        for at in 0..V::LANES {
            if at < kept {
                to.add(at * stride).write(vectors[at]);
            }
        }
    }
}

/// Packs a panel for the micro-kernel from a B that is contiguous in k.
#[inline(always)]
pub unsafe fn panel_of_columns<A: Atom>(b: Operand, cols: usize, k: usize, panel: *mut A::Vector) {
    // SAFETY: see the module's docs.
    unsafe { panel_of_width::<A>(b, cols, k, panel, cols.div_ceil(A::LANES)) }
}

/// The same, for a panel whose rows have this many vectors. Those that hold no column are left as they are.
#[inline(always)]
pub unsafe fn panel_of_width<A: Atom>(
    b: Operand,
    cols: usize,
    k: usize,
    panel: *mut A::Vector,
    vectors: usize,
) {
    for (col, count) in chunks(0..cols, A::LANES) {
        for (first, ks) in chunks(0..k, A::K_PER_VECTOR) {
            let (from, to) = (
                b.from::<A::Element>(col, first),
                panel.wrapping_add(first / A::K_PER_LANE * vectors + col / A::LANES),
            );
            // SAFETY: see the module's docs.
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

/// The layout of packed lines at `to`, which are contiguous in k.
#[inline(always)]
fn packed_layout<A: Atom>(k: usize, to: *mut A::Vector) -> Operand {
    // An odd stride in vectors avoids cache set conflicts, and the spare vector absorbs stores past a line's end.
    let vectors = (k.div_ceil(A::K_PER_VECTOR) + 1) | 1;
    Operand { start: to.cast(), line_stride: vectors * A::K_PER_VECTOR, k_stride: 1 }
}

/// Packs rows of A or columns of B that are strided in k, so that they become contiguous in k.
#[inline(always)]
pub unsafe fn transposed<A: Atom>(from: Operand, lines: usize, k: usize, to: *mut A::Vector) -> Operand {
    let packed = packed_layout::<A>(k, to);
    // SAFETY: see the module's docs.
    unsafe {
        match lines {
            // With a constant 2, the compiler drops the shuffles that the other lines would need.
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
unsafe fn transpose_all<A: Atom>(from: Operand, lines: usize, k: usize, packed: Operand, width: usize) {
    let (stride, rest) = (packed.line_stride / A::K_PER_VECTOR, k % A::K_PER_VECTOR);
    for (line, count) in chunks(0..lines, width) {
        macro_rules! square {
            ($first:expr, $ks:expr, $count:expr) => {
                let to = packed.at::<PackedElement<A>>(line, $first).cast_mut().cast();
                // SAFETY: see the module's docs.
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
                        count.min(width),
                    );
                }
            };
        }
        for first in (0..k - rest).step_by(A::K_PER_VECTOR) {
            // A full load needs no mask. It may read into later values of k, if those follow without a gap.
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
unsafe fn pack_contiguous<A: Atom>(from: Option<*const A::Element>, count: usize, to: *mut PackedElement<A>) {
    let rest = count % A::K_PER_VECTOR;
    // SAFETY: see the module's docs.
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

/// Whether the micro-kernel can read this A without packing.
#[inline(always)]
pub fn is_in_place<A: Atom>(a: Operand) -> bool {
    a.k_stride == 1 && size_of::<A::Element>() == size_of::<PackedElement<A>>()
}

/// The block's rows of A from `first_k` on, contiguous in k and of the packed type. Copies only if it must.
#[inline(always)]
pub unsafe fn rows<A: Atom>(block: &Block, first_k: usize, k: usize, to: *mut A::Vector) -> Operand {
    let packed = packed_layout::<A>(k, to);
    let row_of = |row: usize| packed.at::<PackedElement<A>>(row, 0).cast_mut();
    // SAFETY: see the module's docs.
    unsafe {
        match (block.a(), block.window) {
            (Some(a), _) if is_in_place::<A>(a) => return a.from::<A::Element>(0, first_k),
            (Some(a), _) if a.k_stride == 1 => {
                for row in 0..block.rows {
                    pack_contiguous::<A>(Some(a.at(row, first_k)), k, row_of(row));
                }
            }
            (Some(a), _) => return transposed::<A>(a.from::<A::Element>(0, first_k), block.rows, k, to),
            (None, window) => {
                let window = window.expect("any other A is a matrix");
                for row in 0..block.rows {
                    for (at, from, count) in
                        taps::<A::Element>(block, window, row, block.first_k + first_k, k)
                    {
                        pack_contiguous::<A>(from, count, row_of(row).add(at));
                    }
                }
            }
        }
    }
    packed
}

/// Cuts `k` values of one row's window, from `first_k` on, into taps. Yields each tap's offset among those values, its
/// channels' address (`None` for padding), and their number.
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
    let start = block.in_product(block.desc.a.start, block.desc.a.batch_stride_bytes);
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

//! Copies a K-tile of a block's windows into the rows of a matrix.

use std::ops::Range;

use super::product::Matrix;
use crate::backend::cpu::gemm::Block;
use crate::backend::cpu::simd::Vector;
use crate::sys::kernel::Window;

/// The floats in a 16-byte vector, to which an image's channels are padded.
const QUAD: usize = 4;

/// It may write up to a vector more.
#[inline(always)]
unsafe fn copy<V: Vector<Scalar = f32>>(from: Option<*const f32>, count: usize, to: *mut f32) {
    let whole = count / V::LANES * V::LANES;
    // SAFETY: as for `unfold`. Pinning keeps the compiler from calling `memcpy` or `memset` for a few vectors.
    unsafe {
        let Some(from) = from else {
            return (0..count).step_by(V::LANES).for_each(
                #[inline(always)]
                |at| V::zero().pinned().store(to.add(at), V::LANES),
            );
        };
        for at in (0..whole).step_by(V::LANES) {
            V::load(from.add(at), V::LANES).pinned().store(to.add(at), V::LANES);
        }
        if whole < count {
            V::load(from.add(whole), count - whole).store(to.add(whole), V::LANES);
        }
    }
}

/// # Safety
/// As for `Kernel`, on a CPU with the vector's instructions. Each row of `to` has room for a vector more than `ks`.
#[inline(always)]
pub unsafe fn unfold<V: Vector<Scalar = f32>>(block: &Block, window: &Window, ks: Range<usize>, to: Matrix) {
    let (Window { down, across, .. }, channels) = (*window, window.channels.value as usize);
    let (height, width, tap_strides) =
        (down.taps.value as usize, across.taps.value as usize, window.tap_strides());
    let image = block.in_product(block.desc.a.start, block.desc.a.batch_stride_bytes).cast::<f32>();
    let (first_tap, first_channel) = (ks.start / channels, ks.start % channels);
    let (first_y, first_x) = (first_tap / width, first_tap % width);
    // As in an RGB image. One load takes a tap with its padding, which the next tap overwrites.
    let has_short_taps = channels <= QUAD && block.desc.count == 1 && ks.len() == block.desc.k as usize;
    for (row, at @ (_, y, x)) in window.coordinates(block.row..block.row + block.rows).enumerate() {
        let (rows, cols) = (down.taps_inside(y), across.taps_inside(x));
        let (first, mut to) = (image.wrapping_byte_offset(window.first_tap(at)), to.at(row, 0));
        let tap = |y: usize, x: usize| {
            first.wrapping_byte_add(y.wrapping_mul(tap_strides[0]).wrapping_add(x * tap_strides[1]))
        };
        // SAFETY: the caller's promise.
        unsafe {
            if has_short_taps && (rows.len(), cols.len()) == (height, width) {
                for y in 0..height {
                    for x in 0..width {
                        to.cast::<[f32; QUAD]>().write(tap(y, x).cast::<[f32; QUAD]>().read());
                        to = to.add(channels);
                    }
                }
                continue;
            }
            let (mut y, mut x, mut channel, mut left) = (first_y, first_x, first_channel, ks.len());
            while left > 0 {
                let count = left.min(channels - channel);
                copy::<V>(
                    (rows.contains(&y) && cols.contains(&x)).then(|| tap(y, x).add(channel)),
                    count,
                    to,
                );
                (to, channel, left) = (to.add(count), 0, left - count);
                (y, x) = if x + 1 == width { (y + 1, 0) } else { (y, x + 1) };
            }
        }
    }
}

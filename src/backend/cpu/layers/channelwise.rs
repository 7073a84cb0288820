//! Layers that do not mix channels: pooling and depthwise convolutions. A block has a range of pixels.

use std::ops::Range;

use super::{STRIP, Strided, Strip, apply};
use crate::backend::cpu::math::{Float, max_or_nan};
use crate::backend::cpu::pointwise::activate;
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::{Atom, Native};
use crate::backend::cpu::work::{Location, Work, chunks, partition};
use crate::sys::kernel::*;

/// This many pixels of a row are computed together, unless padding cuts their windows differently.
const RUN: usize = 4;

/// One output pixel or a run of them, and the part of the window that is not padding.
struct Pixels<'a, A: Atom> {
    window: &'a Window,
    channels: usize,
    /// At the first tap that is not padding.
    input: *const u8,
    weights: *const f32,
    taps: [usize; 2],
    tap_strides: [usize; 2],
    /// The bytes from one pixel's window to the next one's.
    window_stride: usize,
    /// What a mean's sum is multiplied by.
    scale: f32,
    bias: *const f32,
    residual: *const A::Element,
}

/// Where the results go. The stride between pixels is in elements.
struct Target<T> {
    start: *mut T,
    stride: usize,
    clamp: [f32; 2],
}

/// # Safety
/// As for `Kernel`, on a CPU with the atom's instructions.
pub unsafe fn run<A: Atom<Sum = f32>>(work: &Work) {
    // SAFETY: the caller's promise. The launch has a window for each descriptor.
    unsafe {
        let Location { index, desc, block, blocks } = work.find(work.block);
        let (window, pixels) = (*work.launch().windows.add(index), partition(desc.m as usize, block, blocks));
        let strip = work.scratch_as::<Strip>();
        macro_rules! of_kind {
            ($kind:ident) => {
                A::Vector::enable(
                    #[inline(always)]
                    move || reduce::<A, $kind>(desc, &window, pixels, strip),
                )
            };
        }
        match window.kind {
            WINDOW_MAX => of_kind!(WINDOW_MAX),
            WINDOW_MEAN => of_kind!(WINDOW_MEAN),
            WINDOW_WEIGHTED => of_kind!(WINDOW_WEIGHTED),
            _ => unfold(desc, &window, pixels, size_of::<A::Element>()),
        }
    }
}

/// im2col, for libraries that multiply only matrices.
unsafe fn unfold(desc: &ProblemDesc, window: &Window, pixels: Range<usize>, element_bytes: usize) {
    let (bytes, [down, across]) = (16 * window.channels.value as usize, window.tap_strides());
    for (pixel, at @ (_, y, x)) in pixels.clone().zip(window.coordinates(pixels)) {
        let mut to = desc.c.start.wrapping_add(pixel * desc.c.row_stride as usize * element_bytes);
        let (first, rows, cols) = (
            desc.a.start.wrapping_offset(window.first_tap(at)),
            window.down.taps_inside(y),
            window.across.taps_inside(x),
        );
        for row in 0..window.down.taps.value as usize {
            for col in 0..window.across.taps.value as usize {
                // SAFETY: as for `run`.
                unsafe {
                    match rows.contains(&row) && cols.contains(&col) {
                        true => {
                            to.copy_from_nonoverlapping(first.wrapping_add(row * down + col * across), bytes)
                        }
                        false => to.write_bytes(0, bytes),
                    }
                }
                to = to.wrapping_add(bytes);
            }
        }
    }
}

#[inline(always)]
unsafe fn reduce<A: Atom<Sum = f32>, const KIND: u32>(
    desc: &ProblemDesc,
    window: &Window,
    pixels: Range<usize>,
    strip: &mut Strip,
) {
    let (channels, tap_strides) =
        (window.channels.value as usize * 16 / size_of::<A::Element>(), window.tap_strides());
    let Window { down, across, clamp_min, clamp_max, activation, .. } = *window;
    let (end, mut all) = (pixels.end, pixels.clone().zip(window.coordinates(pixels)));
    while let Some((index, at @ (_, y, x))) = all.next() {
        let (rows, cols, last) = (down.taps_inside(y), across.taps_inside(x), x + RUN as u32 - 1);
        let is_run = index + RUN <= end
            && last < across.outputs.value
            && cols.len() == across.taps.value as usize
            && across.taps_inside(last) == cols;
        if is_run {
            all.nth(RUN - 2);
        }
        let skipped = rows.start.wrapping_mul(tap_strides[0]).wrapping_add(cols.start * tap_strides[1]);
        let counted =
            if KIND == WINDOW_MEAN { (down.counted_taps(y) * across.counted_taps(x)).max(1) } else { 1 };
        let pixels = Pixels::<A> {
            window,
            channels,
            input: desc.a.start.wrapping_offset(window.first_tap(at)).wrapping_add(skipped).cast(),
            weights: desc
                .b
                .start
                .cast::<f32>()
                .wrapping_add((rows.start * across.taps.value as usize + cols.start) * channels),
            taps: [rows.len(), cols.len()],
            tap_strides,
            window_stride: (across.stride as usize).wrapping_mul(window.pixel_bytes as usize),
            scale: (counted as f32).recip(),
            bias: desc.c.bias.cast(),
            residual: window
                .residual
                .cast::<A::Element>()
                .wrapping_add(index * window.residual_stride as usize),
        };
        let (stride, count) = (desc.c.row_stride as usize, if is_run { RUN } else { 1 });
        let output = desc.c.start.cast::<A::Element>().wrapping_add(index * stride);
        // SAFETY: as for `run`.
        unsafe {
            if KIND != WINDOW_WEIGHTED || activation.function == 0 {
                let target = Target { start: output, stride, clamp: [clamp_min, clamp_max] };
                pixels.compute::<KIND, A>(is_run, 0..channels, &target);
                continue;
            }
            for (first, width) in chunks(0..channels, STRIP / RUN) {
                let (start, clamp) =
                    (strip.as_mut_ptr().wrapping_sub(first), [f32::NEG_INFINITY, f32::INFINITY]);
                let target = Target { start, stride: width, clamp };
                pixels.compute::<KIND, Native<A::Vector>>(is_run, first..first + width, &target);
                let values = &mut strip[..count * width];
                activate::<A::Vector>(activation, values);
                apply(values, |x| x.clamped(clamp_min, clamp_max));
                for (pixel, values) in values.chunks(width).enumerate() {
                    Strided::<A>::new(output, (pixel * stride) as isize, 1).write(first, values);
                }
            }
        }
    }
}

/// The methods have the requirements of `run`. `C` is the atom of the output's type.
impl<A: Atom<Sum = f32>> Pixels<'_, A> {
    #[inline(always)]
    unsafe fn compute<const KIND: u32, C: Atom<Sum = f32, Vector = A::Vector>>(
        &self,
        is_run: bool,
        Range { start: mut first, end }: Range<usize>,
        target: &Target<C::Element>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            macro_rules! in_chunks_of {
                ($pixels:tt: $($vectors:literal)+) => {{
                    $(while end - first >= $vectors * A::LANES {
                        self.vectors::<KIND, C, $pixels, $vectors>(first, A::LANES, target);
                        first += $vectors * A::LANES;
                    })+
                    for (first, lanes) in chunks(first..end, A::LANES) {
                        self.vectors::<KIND, C, $pixels, 1>(first, lanes, target);
                    }
                }};
            }
            if is_run { in_chunks_of!(RUN: 2) } else { in_chunks_of!(1: 8 2) }
        }
    }

    /// Computes `VECTORS` vectors of channels, from `first` on, of each pixel in registers.
    #[inline(always)]
    unsafe fn vectors<const KIND: u32, C, const PIXELS: usize, const VECTORS: usize>(
        &self,
        first: usize,
        lanes: usize,
        &Target { start, stride, clamp: [min, max] }: &Target<C::Element>,
    ) where
        C: Atom<Sum = f32, Vector = A::Vector>,
    {
        // SAFETY: the caller's promise.
        unsafe {
            let mut results = [[A::Vector::splat(if KIND == WINDOW_MAX { f32::NEG_INFINITY } else { 0.0 });
                VECTORS]; PIXELS];
            macro_rules! each {
                (|$result:ident, $pixel:ident, $channel:ident| $body:expr) => {
                    for vector in 0..VECTORS {
                        for $pixel in 0..PIXELS {
                            let ($result, $channel) = (results[$pixel][vector], first + vector * A::LANES);
                            results[$pixel][vector] = $body;
                        }
                    }
                };
            }
            for row in 0..self.taps[0] {
                let mut input = self.input.wrapping_add(row * self.tap_strides[0]).cast::<A::Element>();
                let mut weights =
                    self.weights.wrapping_add(row * self.window.across.taps.value as usize * self.channels);
                for _ in 0..self.taps[1] {
                    each!(|result, pixel, channel| {
                        let x = A::load(input.byte_add(pixel * self.window_stride).add(channel), lanes);
                        match KIND {
                            WINDOW_MAX => result.zip(x, max_or_nan),
                            WINDOW_MEAN => result.add(x),
                            _ => x.mul_add(Vector::load(weights.add(channel), lanes), result),
                        }
                    });
                    (input, weights) =
                        (input.wrapping_byte_add(self.tap_strides[1]), weights.wrapping_add(self.channels));
                }
            }
            each!(|result, _pixel, channel| match KIND {
                WINDOW_MAX => result,
                WINDOW_MEAN => result.map(|sum| sum * self.scale),
                _ => result.add(Vector::load(self.bias.add(channel), lanes)),
            });
            if KIND == WINDOW_WEIGHTED && !self.window.residual.is_null() {
                let stride = self.window.residual_stride as usize;
                each!(|result, pixel, channel| result
                    .add(A::load(self.residual.add(pixel * stride + channel), lanes)));
            }
            each!(|result, pixel, channel| {
                C::store(
                    result.map(|x| x.clamped(min, max)),
                    start.wrapping_add(pixel * stride + channel),
                    lanes,
                );
                result
            });
        }
    }
}

//! Layers that do not mix channels: pooling and depthwise convolutions. A block has a range of pixels.

use std::ops::Range;

use super::{STRIP, Strided, Strip, apply};
use crate::backend::cpu::math::{Float, max_or_nan};
use crate::backend::cpu::pointwise::activate;
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::{Atom, Native};
use crate::backend::cpu::work::{Location, Work, chunks, partition};
use crate::sys::kernel::*;

impl ConvAxis {
    /// The input coordinate of one tap of an output's window, or `None` if that is padding.
    #[inline(always)]
    pub fn input(&self, output: u32, tap: u32) -> Option<usize> {
        usize::try_from(self.place(output, tap)).ok().filter(|&place| place < self.inputs as usize)
    }

    #[inline(always)]
    pub fn place(&self, output: u32, tap: u32) -> i64 {
        i64::from(output) * i64::from(self.stride) + i64::from(tap) * i64::from(self.dilation.value)
            - i64::from(self.padding)
    }

    /// The taps of an output's window whose coordinates lie in a range.
    #[inline(always)]
    fn taps_within(&self, output: u32, places: Range<i64>) -> Range<usize> {
        let (first, taps, dilation) =
            (self.place(output, 0), self.taps.value.into(), self.dilation.value.into());
        let before = |place: i64| {
            let distance = (place - first).max(0) as u64;
            if dilation == 1 { distance } else { distance.div_ceil(dilation) }.min(taps) as usize
        };
        before(places.start)..before(places.end)
    }

    /// The taps of an output's window that are not padding.
    #[inline(always)]
    pub fn taps_inside(&self, output: u32) -> Range<usize> {
        self.taps_within(output, 0..self.inputs.into())
    }

    /// How many taps an average is divided by.
    #[inline(always)]
    fn counted_taps(&self, output: u32) -> usize {
        self.taps_within(output, self.counted_from.into()..self.counted_to.into()).len()
    }
}

impl Window {
    /// The image, row and column of each of these output pixels.
    #[inline(always)]
    pub fn coordinates(&self, pixels: Range<usize>) -> impl Iterator<Item = (usize, u32, u32)> + use<> {
        let (height, width) = (self.down.outputs.value, self.across.outputs.value);
        let (line, mut x) = (pixels.start as u32 / width, pixels.start as u32 % width);
        let (mut image, mut y) = ((line / height) as usize, line % height);
        pixels.map(move |_| {
            let here = (image, y, x);
            x += 1;
            if x == width {
                (x, y) = (0, y + 1);
                if y == height {
                    (y, image) = (0, image + 1);
                }
            }
            here
        })
    }

    /// The byte offset of a window's first tap, which may lie outside the image.
    #[inline(always)]
    pub fn first_tap(&self, (image, y, x): (usize, u32, u32)) -> isize {
        let line = (image as i64 * i64::from(self.down.inputs)).wrapping_add(self.down.place(y, 0));
        let pixel = line.wrapping_mul(self.across.inputs.into()).wrapping_add(self.across.place(x, 0));
        pixel.wrapping_mul(self.pixel_bytes.into()) as isize
    }

    /// The bytes from one tap to the next, down and across.
    #[inline(always)]
    pub fn tap_strides(&self) -> [usize; 2] {
        let pixels = [
            self.down.dilation.value as usize * self.across.inputs as usize,
            self.across.dilation.value as usize,
        ];
        pixels.map(|pixels| pixels.wrapping_mul(self.pixel_bytes as usize))
    }
}

/// One output pixel, and the part of its window that is not padding.
struct Pixel<'a, A: Atom> {
    window: &'a Window,
    channels: usize,
    /// At the first tap that is not padding.
    input: *const u8,
    weights: *const f32,
    taps: [usize; 2],
    tap_strides: [usize; 2],
    /// What a mean's sum is multiplied by.
    scale: f32,
    bias: *const f32,
    residual: *const A::Element,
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
    for (index, at @ (_, y, x)) in pixels.clone().zip(window.coordinates(pixels)) {
        let (rows, cols) = (down.taps_inside(y), across.taps_inside(x));
        let skipped = rows.start.wrapping_mul(tap_strides[0]).wrapping_add(cols.start * tap_strides[1]);
        let counted =
            if KIND == WINDOW_MEAN { (down.counted_taps(y) * across.counted_taps(x)).max(1) } else { 1 };
        let pixel = Pixel::<A> {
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
            scale: (counted as f32).recip(),
            bias: desc.c.bias.cast(),
            residual: window
                .residual
                .cast::<A::Element>()
                .wrapping_add(index * window.residual_stride as usize),
        };
        let output = desc.c.start.cast::<A::Element>().wrapping_add(index * desc.c.row_stride as usize);
        // SAFETY: as for `run`.
        unsafe {
            if KIND != WINDOW_WEIGHTED || activation.function == 0 {
                pixel.compute::<KIND, A>(0..channels, output, [clamp_min, clamp_max]);
                continue;
            }
            for (first, count) in chunks(0..channels, STRIP) {
                let unclamped = [f32::NEG_INFINITY, f32::INFINITY];
                pixel.compute::<KIND, Native<A::Vector>>(
                    first..first + count,
                    strip.as_mut_ptr().wrapping_sub(first),
                    unclamped,
                );
                activate::<A::Vector>(activation, &mut strip[..count]);
                apply(&mut strip[..count], |x| x.clamped(clamp_min, clamp_max));
                Strided::<A>::new(output, 0, 1).write(first, &strip[..count]);
            }
        }
    }
}

/// The methods have the requirements of `run`. `C` is the atom of the output's type.
impl<A: Atom<Sum = f32>> Pixel<'_, A> {
    #[inline(always)]
    unsafe fn compute<const KIND: u32, C: Atom<Sum = f32, Vector = A::Vector>>(
        &self,
        Range { start: mut first, end }: Range<usize>,
        output: *mut C::Element,
        clamp: [f32; 2],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            macro_rules! in_chunks_of {
                ($($vectors:literal)+) => {$(
                    while end - first >= $vectors * A::LANES {
                        self.vectors::<KIND, C, $vectors>(first, A::LANES, output, clamp);
                        first += $vectors * A::LANES;
                    }
                )+};
            }
            in_chunks_of!(8 4 2);
            for (first, lanes) in chunks(first..end, A::LANES) {
                self.vectors::<KIND, C, 1>(first, lanes, output, clamp);
            }
        }
    }

    /// Computes `VECTORS` vectors of channels, from `first` on, in registers.
    #[inline(always)]
    unsafe fn vectors<const KIND: u32, C: Atom<Sum = f32, Vector = A::Vector>, const VECTORS: usize>(
        &self,
        first: usize,
        lanes: usize,
        output: *mut C::Element,
        [min, max]: [f32; 2],
    ) {
        let channel = |vector: usize| first + vector * A::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            let mut results =
                [A::Vector::splat(if KIND == WINDOW_MAX { f32::NEG_INFINITY } else { 0.0 }); VECTORS];
            for row in 0..self.taps[0] {
                let mut input = self
                    .input
                    .wrapping_add(row * self.tap_strides[0])
                    .cast::<A::Element>()
                    .wrapping_add(first);
                let mut weights = self
                    .weights
                    .wrapping_add(row * self.window.across.taps.value as usize * self.channels + first);
                for _ in 0..self.taps[1] {
                    for vector in 0..VECTORS {
                        let (x, result) = (A::load(input.add(vector * A::LANES), lanes), results[vector]);
                        results[vector] = match KIND {
                            WINDOW_MAX => result.zip(x, max_or_nan),
                            WINDOW_MEAN => result.add(x),
                            _ => x.mul_add(Vector::load(weights.add(vector * A::LANES), lanes), result),
                        };
                    }
                    (input, weights) =
                        (input.wrapping_byte_add(self.tap_strides[1]), weights.wrapping_add(self.channels));
                }
            }
            for vector in 0..VECTORS {
                results[vector] = match KIND {
                    WINDOW_MAX => results[vector],
                    WINDOW_MEAN => results[vector].map(|sum| sum * self.scale),
                    _ => results[vector].add(Vector::load(self.bias.add(channel(vector)), lanes)),
                };
            }
            if KIND == WINDOW_WEIGHTED && !self.window.residual.is_null() {
                for vector in 0..VECTORS {
                    results[vector] = results[vector].add(A::load(self.residual.add(channel(vector)), lanes));
                }
            }
            for vector in 0..VECTORS {
                C::store(
                    results[vector].map(|x| x.clamped(min, max)),
                    output.wrapping_add(channel(vector)),
                    lanes,
                );
            }
        }
    }
}

//! Layers that do not mix channels: pooling and depthwise convolutions. A block has a range of pixels.

use crate::backend::cpu::math::{Float, max_or_nan};
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::Atom;
use crate::backend::cpu::work::{Location, Work, chunks, partition};
use crate::sys::kernel::*;

impl ConvAxis {
    /// The input coordinate of one tap of an output's window, or `None` if that is padding.
    #[inline(always)]
    pub fn input(&self, output: u32, tap: u32) -> Option<usize> {
        usize::try_from(self.place(output, tap)).ok().filter(|&place| place < self.inputs as usize)
    }

    #[inline(always)]
    fn place(&self, output: u32, tap: u32) -> i64 {
        i64::from(output) * i64::from(self.stride) + i64::from(tap) * i64::from(self.dilation.value)
            - i64::from(self.padding)
    }

    /// How many taps an average is divided by.
    fn counted_taps(&self, output: u32) -> usize {
        let counted = i64::from(self.counted_from)..self.counted_to.into();
        (0..self.taps.value).filter(|&tap| counted.contains(&self.place(output, tap))).count()
    }
}

/// # Safety
/// As for `Kernel`, on a CPU with the atom's instructions.
pub unsafe fn run<A: Atom<Sum = f32>>(work: &Work) {
    // SAFETY: the caller's promise. The launch has a window for each descriptor.
    unsafe {
        let Location { index, desc, block, blocks } = work.find(work.block);
        let window = &*work.launch().windows.add(index);
        A::Vector::enable(
            #[inline(always)]
            || {
                for pixel in partition(desc.m as usize, block, blocks) {
                    reduce::<A>(desc, window, pixel);
                }
            },
        )
    }
}

#[inline(always)]
unsafe fn reduce<A: Atom<Sum = f32>>(desc: &ProblemDesc, window: &Window, pixel: usize) {
    let Window { down, across, kind, clamp_min: min, clamp_max: max, .. } = *window;
    let channels = window.channels.value as usize * 16 / size_of::<A::Element>();
    let (line, x) = (pixel as u32 / across.outputs.value, pixel as u32 % across.outputs.value);
    let (image, y) = ((line / down.outputs.value) as usize, line % down.outputs.value);
    let output = desc.c.start.cast::<A::Element>().wrapping_add(pixel * desc.c.row_stride as usize);
    let counted =
        if kind == WINDOW_MEAN { (down.counted_taps(y) * across.counted_taps(x)).max(1) } else { 1 };
    for (channel, count) in chunks(0..channels, A::LANES) {
        // SAFETY: as for `run`.
        unsafe {
            let outside = A::Vector::splat(if kind == WINDOW_MAX { f32::NEG_INFINITY } else { 0.0 });
            let mut acc = outside;
            for tap_y in 0..down.taps.value {
                for tap_x in 0..across.taps.value {
                    let input = match down.input(y, tap_y).zip(across.input(x, tap_x)) {
                        Some((y, x)) => {
                            let from = (image * down.inputs as usize + y) * across.inputs as usize + x;
                            let from = desc.a.start.add(from * window.pixel_bytes as usize);
                            A::load(from.cast::<A::Element>().add(channel), count)
                        }
                        None => outside,
                    };
                    let at = (tap_y * across.taps.value + tap_x) as usize * channels + channel;
                    match kind {
                        WINDOW_MAX => acc = acc.zip(input, max_or_nan),
                        WINDOW_MEAN => acc = acc.add(input),
                        WINDOW_UNFOLD => A::store(input, output.add(at), count),
                        _ => {
                            acc = input.mul_add(Vector::load(desc.b.start.cast::<f32>().add(at), count), acc)
                        }
                    }
                }
            }
            if kind == WINDOW_UNFOLD {
                continue;
            }
            if counted > 1 {
                acc = acc.map(|sum| sum / counted as f32);
            }
            acc = acc.add(Vector::load(desc.c.bias.cast::<f32>().add(channel), count));
            if !window.residual.is_null() {
                let first = pixel * window.residual_stride as usize + channel;
                acc = acc.add(A::load(window.residual.cast::<A::Element>().add(first), count));
            }
            A::store(acc.map(|x| x.clamped(min, max)), output.add(channel), count);
        }
    }
}

//! Where the taps of a sliding window lie in an image.

use std::ops::Range;

use crate::sys::kernel::{ConvAxis, Window};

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
    pub fn counted_taps(&self, output: u32) -> usize {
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

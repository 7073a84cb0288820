//! Which part of which product a block computes.

use std::ffi::c_char;

use crate::backend::cpu::work::{Place, Work, share};
use crate::kernels::bytes_of;
use crate::sys::kernel::{ACTIVATION_NONE, BIAS_BY_ROW, BIAS_NONE, Input, Output, ProblemDesc, Window};

/// A as rows, or B as columns. Strides are in elements, and one of the two is 1.
#[derive(Clone, Copy)]
pub struct Operand {
    pub start: *const u8,
    pub line_stride: usize,
    pub k_stride: usize,
}

impl Operand {
    /// The part that starts there.
    #[inline(always)]
    pub fn from<T>(self, line: usize, k: usize) -> Self {
        Self { start: self.at::<T>(line, k).cast(), ..self }
    }

    pub fn at<T>(&self, line: usize, k: usize) -> *const T {
        self.start.cast::<T>().wrapping_add(line * self.line_stride + k * self.k_stride)
    }
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub run: &'a ProblemDesc,
    /// Where A is the windows of an image.
    pub window: Option<&'a Window>,
    pub element_bytes: usize,
    /// It takes several only where each is one tile.
    pub product: usize,
    pub products: usize,
    pub row: usize,
    pub rows: usize,
    pub col: usize,
    pub cols: usize,
    /// Its slice of k, which is the `slice`-th of the run's `tile`-th tile.
    pub first_k: usize,
    pub k: usize,
    pub slice: usize,
    pub tile: usize,
}

fn take_digit(number: &mut usize, radix: usize) -> usize {
    if radix == 1 { 0 } else { std::mem::replace(number, *number / radix) % radix }
}

impl<'a> Block<'a> {
    /// None for the spare blocks of a launch of experts. A product's tiles are as even as whole panels allow.
    ///
    /// # Safety
    /// The launch's tables are there.
    pub unsafe fn find(work: &'a Work, block: u32, panel: usize) -> Option<Self> {
        // SAFETY: the caller's promise. Windows, if there are any, have an entry for each run.
        let (Place { run, block: mut rest, blocks, .. }, window) = unsafe {
            let (place, windows) = (work.find(block), work.launch().windows);
            let window = (!windows.is_null()).then(|| &*windows.add(place.index));
            (place, window)
        };
        let [m, n, k, count] = [run.m, run.n, run.k, run.count].map(|size| size as usize);
        let [down, across, slices] = [run.row_tiles, run.col_tiles, run.slices].map(|own| own.value as usize);
        let [row_tile, col_tile, slice] = [down, across, slices].map(|radix| take_digit(&mut rest, radix));
        let products = if blocks < count { share(count, rest, blocks) } else { rest..rest + 1 };
        let rows = share(m, row_tile, down);
        // Whole panels, of which the last takes the spare columns that `tile_cols` has room for.
        let grain = panel.min(run.tile_cols as usize);
        let grains =
            share(n.saturating_sub(run.tile_cols as usize % grain).div_ceil(grain), col_tile, across);
        let cols = grains.start * grain..if col_tile + 1 == across { n } else { grains.end * grain };
        let first_k = slice * run.slice_k as usize;
        (products.end <= count).then(|| Self {
            run,
            window,
            element_bytes: bytes_of(work.launch().dtype),
            product: products.start,
            products: products.len(),
            row: rows.start,
            rows: rows.len(),
            col: cols.start,
            cols: cols.len(),
            first_k,
            k: (k - first_k).min(run.slice_k as usize),
            slice,
            tile: (rest * across + col_tile) * down + row_tile,
        })
    }

    pub fn in_product(&self, start: *const c_char, batch_stride: u64) -> *const u8 {
        start.wrapping_add(self.product.wrapping_mul(batch_stride as usize)).cast()
    }

    fn operand(&self, input: &Input, line: usize, line_stride: usize, k_stride: usize) -> Operand {
        let first = (line * line_stride + self.first_k * k_stride) * self.element_bytes;
        let start = self.in_product(input.start, input.batch_stride_bytes).wrapping_add(first);
        Operand { start, line_stride, k_stride }
    }

    /// From the block's first row and first k on. None for windows that are not the rows of a matrix.
    pub fn a(&self) -> Option<Operand> {
        let a = &self.run.a;
        let Some(window) = self.window else {
            return Some(self.operand(a, self.row, a.line_stride as usize, a.k_stride as usize));
        };
        let is_pointwise = [&window.down, &window.across].iter().all(|axis| {
            (axis.taps.value, axis.stride, axis.padding, axis.outputs.value) == (1, 1, 0, axis.inputs)
        });
        is_pointwise.then(|| self.operand(a, self.row, window.pixel_bytes as usize / self.element_bytes, 1))
    }

    pub fn b(&self) -> Operand {
        let b = &self.run.b;
        self.operand(b, self.col, b.line_stride as usize, b.k_stride as usize)
    }

    pub fn c_bytes(&self) -> usize {
        bytes_of(self.run.c.dtype.into())
    }

    /// The block's first element of C.
    pub fn c(&self) -> *mut u8 {
        let c = &self.run.c;
        let first = (self.row * c.row_stride as usize + self.col) * self.c_bytes();
        self.in_product(c.start, c.batch_stride_bytes).wrapping_add(first).cast_mut()
    }

    /// With C and the bias from the block's first row and column on.
    #[inline(always)]
    pub fn output(&self) -> Output {
        let c = self.run.c;
        let first = if c.bias_kind == BIAS_BY_ROW as u8 { self.row } else { self.col };
        let bias = self.in_product(c.bias, c.bias_stride_bytes).wrapping_add(first * self.c_bytes());
        Output { start: self.c().cast(), bias: bias.cast(), ..c }
    }

    pub fn is_split(&self) -> bool {
        self.run.slices.value > 1
    }

    /// Whether its sums are its result, so that the micro-kernel can write C itself.
    pub fn has_no_epilogue(&self) -> bool {
        let c = &self.run.c;
        (c.alpha, c.bias_kind, c.activation) == (1.0, BIAS_NONE as u8, ACTIVATION_NONE as u8)
            && [0.0, 1.0].contains(&c.beta)
            && self.c_bytes() >= size_of::<f32>()
            && self.window.is_none()
            && !self.is_split()
    }
}

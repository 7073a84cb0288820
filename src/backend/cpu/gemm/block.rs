//! Which part of which product a block computes.

use std::ffi::c_char;

use crate::backend::cpu::work::{Location, Work, partition};
use crate::kernels::bytes_of;
use crate::sys::kernel::{ACTIVATION_NONE, BIAS_BY_ROW, BIAS_NONE, Input, Output, ProblemDesc, Window};

/// A view of A or B, where a line is a row of A or a column of B. Strides are in elements, and one of them is 1.
#[derive(Clone, Copy)]
pub struct Operand {
    pub start: *const u8,
    pub line_stride: usize,
    pub k_stride: usize,
}

impl Operand {
    /// The view that starts at this line and k.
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
    pub desc: &'a ProblemDesc,
    /// Set for a convolution, whose A is the windows of an image.
    pub window: Option<&'a Window>,
    pub element_bytes: usize,
    /// A block has several products only if each is a single tile.
    pub product: usize,
    pub products: usize,
    pub row: usize,
    pub rows: usize,
    pub col: usize,
    pub cols: usize,
    /// The block's range of K, which is split-K slice `slice` of the descriptor's tile number `tile`.
    pub first_k: usize,
    pub k: usize,
    pub slice: usize,
    pub tile: usize,
}

fn take_digit(number: &mut usize, radix: usize) -> usize {
    if radix == 1 { 0 } else { std::mem::replace(number, *number / radix) % radix }
}

impl<'a> Block<'a> {
    /// Returns `None` for an expert launch's spare blocks. A product's tiles are as equal as whole panels allow.
    ///
    /// # Safety
    /// The launch's tables are valid.
    pub unsafe fn find(work: &'a Work, block: u32, panel: usize) -> Option<Self> {
        // SAFETY: the caller's promise. If there are windows, there is one for each descriptor.
        let (Location { desc, block: mut rest, blocks, .. }, window) = unsafe {
            let (place, windows) = (work.find(block), work.launch().windows);
            let window = (!windows.is_null()).then(|| &*windows.add(place.index));
            (place, window)
        };
        let [m, n, k, count] = [desc.m, desc.n, desc.k, desc.count].map(|size| size as usize);
        let [row_tiles, col_tiles, slices] =
            [desc.row_tiles, desc.col_tiles, desc.slices].map(|divisor| divisor.value as usize);
        let [row_tile, col_tile, slice] =
            [row_tiles, col_tiles, slices].map(|radix| take_digit(&mut rest, radix));
        let products = if blocks < count { partition(count, rest, blocks) } else { rest..rest + 1 };
        let rows = partition(m, row_tile, row_tiles);
        // Tiles consist of whole panels. The last also takes the leftover columns that `tile_cols` has room for.
        let grain = panel.min(desc.tile_cols as usize);
        let grains =
            partition(n.saturating_sub(desc.tile_cols as usize % grain).div_ceil(grain), col_tile, col_tiles);
        let cols = grains.start * grain..if col_tile + 1 == col_tiles { n } else { grains.end * grain };
        let first_k = slice * desc.slice_k as usize;
        (products.end <= count).then(|| Self {
            desc,
            window,
            element_bytes: bytes_of(work.launch().dtype),
            product: products.start,
            products: products.len(),
            row: rows.start,
            rows: rows.len(),
            col: cols.start,
            cols: cols.len(),
            first_k,
            k: (k - first_k).min(desc.slice_k as usize),
            slice,
            tile: (rest * col_tiles + col_tile) * row_tiles + row_tile,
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

    /// A, from the block's first row and k on. `None` for a convolution whose windows are not the rows of a matrix.
    pub fn a(&self) -> Option<Operand> {
        let a = &self.desc.a;
        let Some(window) = self.window else {
            return Some(self.operand(a, self.row, a.line_stride as usize, a.k_stride as usize));
        };
        let is_pointwise = [&window.down, &window.across].iter().all(|axis| {
            (axis.taps.value, axis.stride, axis.padding, axis.outputs.value) == (1, 1, 0, axis.inputs)
        });
        is_pointwise.then(|| self.operand(a, self.row, window.pixel_bytes as usize / self.element_bytes, 1))
    }

    pub fn b(&self) -> Operand {
        let b = &self.desc.b;
        self.operand(b, self.col, b.line_stride as usize, b.k_stride as usize)
    }

    pub fn c_bytes(&self) -> usize {
        bytes_of(self.desc.c.dtype.into())
    }

    /// The block's first element of C.
    pub fn c(&self) -> *mut u8 {
        let c = &self.desc.c;
        let first = (self.row * c.row_stride as usize + self.col) * self.c_bytes();
        self.in_product(c.start, c.batch_stride_bytes).wrapping_add(first).cast_mut()
    }

    /// The output, with C and the bias offset to the block's first row and column.
    #[inline(always)]
    pub fn output(&self) -> Output {
        let c = self.desc.c;
        let first = if c.bias_kind == BIAS_BY_ROW as u8 { self.row } else { self.col };
        let bias = self.in_product(c.bias, c.bias_stride_bytes).wrapping_add(first * self.c_bytes());
        Output { start: self.c().cast(), bias: bias.cast(), ..c }
    }

    pub fn is_split(&self) -> bool {
        self.desc.slices.value > 1
    }

    /// Whether the sums are the final result, so that the micro-kernel can write C directly.
    pub fn has_no_epilogue(&self) -> bool {
        let c = &self.desc.c;
        (c.alpha, c.bias_kind, c.activation) == (1.0, BIAS_NONE as u8, ACTIVATION_NONE as u8)
            && [0.0, 1.0].contains(&c.beta)
            && self.c_bytes() >= size_of::<f32>()
            && self.window.is_none()
            && !self.is_split()
    }
}

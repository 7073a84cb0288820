//! The loops around the micro-kernel: the order of a product's tiles, and what is prefetched meanwhile.

use std::ops::Range;

use super::Line;
use super::microkernel::{self, K_PER_PREFETCH, Lookahead, Tiles, max_panels, max_rows};
use crate::backend::cpu::simd::Vector;
use crate::kernels::cpu::PANEL;

/// A B that is read only once is prefetched this many rows ahead.
const STREAMED_ROWS: usize = 16;

/// A row-major matrix. The stride is in elements, and is 0 if one row serves for all.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: *mut f32,
    pub stride: usize,
}

impl Matrix {
    pub fn new<T>(start: *const T, stride: usize) -> Self {
        Self { start: start.cast_mut().cast(), stride }
    }

    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + col)
    }

    pub fn from(self, row: usize, col: usize) -> Self {
        Self { start: self.at(row, col), ..self }
    }
}

/// C = clamp(A B + addends), on whole panels.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub rows: usize,
    pub k: usize,
    pub a: Matrix,
    pub b: *const f32,
    /// In elements.
    pub panel_stride: usize,
    pub c: Matrix,
    pub addends: &'a [Matrix],
    pub clamp: Option<[f32; 2]>,
}

impl Product<'static> {
    /// C = A B.
    pub fn plain(rows: usize, k: usize, a: Matrix, b: *const f32, panel_stride: usize, c: Matrix) -> Self {
        Self { rows, k, a, b, panel_stride, c, addends: &[], clamp: None }
    }
}

/// # Safety
/// The methods need a CPU with the vector's instructions, and matrices that have these rows and panels.
impl Product<'_> {
    /// Cuts the rows into nearly equal tiles. Returns their two heights, each with its number of tiles.
    #[inline(always)]
    fn heights<V: Vector>(&self) -> [(usize, usize); 2] {
        let tiles = self.rows.div_ceil(max_rows::<V>());
        let (height, taller) = (self.rows as u32 / tiles as u32, self.rows as u32 % tiles as u32);
        [(height as usize + 1, taller as usize), (height as usize, tiles - taller as usize)]
    }

    /// Cuts `panels` into nearly equal tiles. Returns the greater width, and the number of tiles that have it.
    #[inline(always)]
    pub fn widest<V: Vector>(&self, panels: usize) -> (usize, usize) {
        let height = self.rows.div_ceil(self.rows.div_ceil(max_rows::<V>()));
        let tiles = panels.div_ceil(max_panels::<V>(height));
        let width = panels.div_ceil(tiles);
        (width, panels - (width - 1) * tiles)
    }

    /// Every row of `across` times `panels` panels.
    #[inline(always)]
    unsafe fn strip<V: Vector<Scalar = f32>>(
        &self,
        first_panel: usize,
        panels: usize,
        across: usize,
        mut lookahead: Lookahead,
    ) {
        let mut first_row = 0;
        for (rows, down) in self.heights::<V>() {
            if down > 0 {
                let tiles = Tiles { first_row, first_panel, rows, panels, down, across };
                // SAFETY: the caller's promise.
                unsafe { microkernel::multiply::<V>(self, &tiles, &mut lookahead) };
                first_row += rows * down;
            }
        }
    }

    /// Takes all rows through one panel before the next, which it prefetches. `next` is the B that follows the last.
    pub unsafe fn by_panels<V: Vector<Scalar = f32>>(
        &self,
        Range { start: mut panel, end }: Range<usize>,
        next: *const f32,
    ) {
        let down = self.rows.div_ceil(max_rows::<V>());
        let stride = (K_PER_PREFETCH * size_of::<Line>()).div_ceil(down);
        while panel < end {
            let (width, b_of) =
                (self.widest::<V>(end - panel).0, |panel| self.b.wrapping_add(panel * self.panel_stride));
            let next = match panel + width {
                _ if down == 1 && self.k > 16 * STREAMED_ROWS => {
                    b_of(panel).wrapping_add(STREAMED_ROWS * PANEL)
                }
                following if following < end => b_of(following),
                _ => next,
            };
            // SAFETY: the caller's promise.
            unsafe { self.strip::<V>(panel, width, 1, Lookahead { next: next.cast(), stride }) };
            panel += width;
        }
    }

    /// Takes a few rows through all panels before the next rows, so that A and C move in order. B should fit in L2.
    pub unsafe fn by_rows<V: Vector<Scalar = f32>>(&self, Range { start: mut panel, end }: Range<usize>) {
        while panel < end {
            let (width, across) = self.widest::<V>(end - panel);
            // SAFETY: the caller's promise.
            unsafe { self.strip::<V>(panel, width, across, Lookahead { next: self.b.cast(), stride: 0 }) };
            panel += width * across;
        }
    }
}

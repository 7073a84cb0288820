//! The order of a swizzled A or B, as hipBLASLt and AITER define it.

use super::{Gemm, Numbers, Operands};

/// A tile has this many rows of op(A) or columns of op(B), and one 16-byte vector along K of each.
const TILE_ROWS: usize = 16;

/// Tiles follow each other along K, and then along the rows. Both are padded with zeros, and the leading dimension and
/// any gap between the products of a batch do not apply.
#[derive(Clone, Copy)]
pub struct Swizzle {
    vector: usize,
    /// The rows and K, before and after padding.
    sizes: [usize; 2],
    pub padded: [usize; 2],
    /// The batch stride, in elements.
    stride: usize,
    count: usize,
}

impl Gemm {
    /// Like `strides`, but a swizzled operand's is its padded size.
    pub fn stored_strides(&self) -> Operands<usize> {
        let [a, b] = Swizzle::of_inputs(self);
        let swizzles = Operands { a, b, c: None };
        swizzles.zip(self.strides()).map(|(swizzle, plain)| swizzle.map_or(plain, |swizzle| swizzle.stride))
    }
}

impl Swizzle {
    /// Those of A and B.
    pub fn of_inputs(gemm: &Gemm) -> [Option<Self>; 2] {
        let (types, scaling, strides) = (gemm.dtypes(), gemm.scaling(), gemm.product().strides);
        let inputs = [
            (scaling.swizzle_a, types.a, gemm.m(), strides.a),
            (scaling.swizzle_b, types.b, gemm.n(), strides.b),
        ];
        inputs.map(|(is_swizzled, dtype, rows, stride)| {
            let vector = dtype.elements_in(16);
            let vectors_per_load = if dtype.bits() == 4 { 2 } else { 4 };
            let padded =
                [rows.next_multiple_of(TILE_ROWS), gemm.k().next_multiple_of(vectors_per_load * vector)];
            let (stride, count) =
                if stride == Some(0) { (0, 1) } else { (padded[0] * padded[1], gemm.count()) };
            (is_swizzled && !gemm.is_empty()).then_some(Self {
                vector,
                sizes: [rows, gemm.k()],
                padded,
                stride,
                count,
            })
        })
    }

    /// The elements of the whole batch, with their padding.
    pub fn elements(&self) -> usize {
        self.count.saturating_mul(self.padded[0] * self.padded[1])
    }

    pub fn index(&self, row: usize, k: usize) -> usize {
        let tile = row / TILE_ROWS * (self.padded[1] / self.vector) + k / self.vector;
        (tile * TILE_ROWS + row % TILE_ROWS) * self.vector + k % self.vector
    }

    /// Zeroes the padding of the batch that starts at `first`.
    pub fn pad(&self, numbers: &mut Numbers, first: usize) {
        for (product, row) in
            (0..self.count).flat_map(|product| (0..self.padded[0]).map(move |row| (product, row)))
        {
            let padding = if row < self.sizes[0] { self.sizes[1] } else { 0 }..self.padded[1];
            padding.for_each(|k| numbers.set(first + product * self.stride + self.index(row, k), 0.0));
        }
    }
}

//! Compares the outputs of a layer's algorithms with one another.

use rayon::prelude::*;

use crate::problem::{Dtype, Layout};

const CHUNK_BYTES: usize = 1 << 16;

/// The memory that holds a layer's output. Other tensors may lie in its gaps, which no algorithm may change.
pub struct ExpectedOutput {
    bytes: Vec<u8>,
    dtype: Dtype,
    max_difference: f64,
}

impl ExpectedOutput {
    /// `tolerance` is relative to the largest element. Returns None if an element is NaN, as one never written is.
    pub fn new(bytes: Vec<u8>, layout: &Layout, dtype: Dtype, tolerance: f64) -> Option<Self> {
        let (mut largest, mut has_nan) = (0f64, false);
        layout.for_each(|at| {
            let value = dtype.read(&bytes, at);
            (largest, has_nan) = (largest.max(value.abs()), has_nan | value.is_nan());
        });
        (!has_nan).then_some(Self { bytes, dtype, max_difference: tolerance * largest })
    }

    pub fn agrees_with(&self, bytes: &[u8]) -> bool {
        let (dtype, size) = (self.dtype, self.dtype.bytes());
        let is_close = |(x, y): (&[u8], &[u8])| {
            (dtype.read(x, 0) - dtype.read(y, 0)).abs() <= self.max_difference || x == y
        };
        let chunks = bytes.par_chunks(CHUNK_BYTES).zip(self.bytes.par_chunks(CHUNK_BYTES));
        chunks.all(|(x, y)| x == y || x.chunks_exact(size).zip(y.chunks_exact(size)).all(is_close))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::Tensor;

    #[test]
    fn elements_must_be_close_and_a_gap_may_hold_anything() {
        for dtype in [Dtype::F32, Dtype::F16] {
            let bytes = |values: [f64; 3]| Tensor::new(&[3], values, false).to_bytes(dtype);
            let every_other = Layout { strides: vec![2], ..Layout::dense(&[2]) };
            let expected = |values| ExpectedOutput::new(bytes(values), &every_other, dtype, 0.01);
            let agrees = |values| expected([100.0, f64::NAN, 1.0]).unwrap().agrees_with(&bytes(values));
            assert!(agrees([100.0, f64::NAN, 1.5]));
            assert!(!agrees([100.0, f64::NAN, 2.5]) && !agrees([f64::NAN, f64::NAN, 1.0]));
            assert!(!agrees([100.0, 0.0, 1.0]));
            assert!(expected([100.0, 0.0, f64::NAN]).is_none());
        }
    }
}

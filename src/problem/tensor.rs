//! A constant tensor in host memory.

use std::fmt;

use bytes::Bytes;

use super::{Dtype, Integer, Layout, View};

/// A view of shared elements, so that a model's weights are not copied out of the buffer that holds its file.
#[derive(Clone)]
pub struct Tensor {
    pub layout: Layout,
    /// Whether it holds sizes or indices. Those are stored as f64.
    pub is_integer: bool,
    elements: Elements,
}

#[derive(Clone)]
enum Elements {
    Stored(Bytes, Dtype),
    /// Random values, uniform within `bound` of 0, which are generated only when they are read.
    Seeded {
        seed: u64,
        bound: f32,
    },
}

impl Tensor {
    /// `bytes` holds exactly these elements, in row-major order.
    pub fn of_bytes(sizes: &[usize], bytes: Bytes, dtype: Dtype) -> Self {
        Self { layout: Layout::dense(sizes), is_integer: false, elements: Elements::Stored(bytes, dtype) }
    }

    pub fn new(sizes: &[usize], values: impl IntoIterator<Item = f64>, is_integer: bool) -> Self {
        let truncated = |value: f64| if is_integer { value.trunc() } else { value };
        let bytes = values.into_iter().flat_map(|value| truncated(value).to_ne_bytes()).collect();
        Self { is_integer, ..Self::of_bytes(sizes, bytes, Dtype::F64) }
    }

    pub fn scalar(value: f64) -> Self {
        Self::new(&[], [value], false)
    }

    pub fn seeded(sizes: &[usize], seed: u64, bound: f32) -> Self {
        Self { layout: Layout::dense(sizes), is_integer: false, elements: Elements::Seeded { seed, bound } }
    }

    pub fn sizes(&self) -> &[usize] {
        &self.layout.sizes
    }

    pub fn with(&self, layout: Layout) -> Self {
        Self { layout, is_integer: self.is_integer, elements: self.elements.clone() }
    }

    pub fn broadcast(&self, sizes: &[usize]) -> Self {
        self.with(self.layout.broadcast(sizes))
    }

    pub fn viewed(&self, view: &View, sizes: &[usize]) -> Self {
        let moved = || Self::new(sizes, self.values(), self.is_integer);
        self.layout.viewed(view, sizes).map_or_else(moved, |layout| self.with(layout))
    }

    /// Visits each value, in row-major order.
    pub fn for_each(&self, mut visit: impl FnMut(f64)) {
        match &self.elements {
            // A fast path: most weights are f32, and reading them dominates the time to load a model.
            Elements::Stored(bytes, Dtype::F32) => {
                let words = bytes.as_chunks().0;
                self.layout.for_each(|at| visit(f32::from_le_bytes(words[at]).into()));
            }
            Elements::Stored(bytes, dtype) => self.layout.for_each(|at| visit(dtype.read(bytes, at))),
            &Elements::Seeded { seed, bound } => self.layout.for_each(|at| {
                // The generator mixes well only between states that are far apart.
                let state = ((seed << 32) + at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                visit((bound * (2.0 * fastrand::Rng::with_seed(state).f32() - 1.0)).into());
            }),
        }
    }

    pub fn values(&self) -> Vec<f64> {
        let mut values = Vec::with_capacity(self.layout.len());
        self.for_each(|value| values.push(value));
        values
    }

    /// Writes the values in row-major order, rounded to `dtype`.
    pub fn write(&self, to: &mut [u8], dtype: Dtype) {
        let mut index = 0..;
        self.for_each(|value| dtype.write(to, index.next().unwrap_or_default(), value));
    }

    pub fn to_bytes(&self, dtype: Dtype) -> Vec<u8> {
        let mut bytes = vec![0; self.layout.len() * dtype.bytes()];
        self.write(&mut bytes, dtype);
        bytes
    }

    /// Like `to_bytes`, unless it is stored as integers.
    pub fn to_stored(&self, integer: Option<Integer>, dtype: Dtype) -> Vec<u8> {
        integer.map_or_else(|| self.to_bytes(dtype), |integer| integer.encode(self.values()))
    }

    /// The largest magnitude among its finite values, or 0.
    pub fn largest(&self) -> f64 {
        let mut largest = 0f64;
        let distinct = self.with(self.layout.without_repeats());
        distinct
            .for_each(|value| largest = if value.is_finite() { largest.max(value.abs()) } else { largest });
        largest
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Tensor({:?})", self.sizes())
    }
}

//! A recurrent network with seeded weights.

use serde::{Deserialize, Serialize};

use super::graph::{elements, require};
use crate::error::Result;
use crate::problem::{Dtype, Rnn};
#[cfg(feature = "harness")]
use {
    super::{graph::Graph, recurrent::LayerWeights},
    crate::problem::{Product, Tensor},
};

/// A network with seeded weights, on sequences of known lengths.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SeededRnn {
    #[serde(flatten)]
    pub rnn: Rnn,
    pub has_bias: bool,
    pub steps: usize,
    pub batch: usize,
    /// The length of each sequence. Empty if all have `steps`.
    pub lengths: Vec<i32>,
}

impl SeededRnn {
    /// Checks the sizes against the limits for `dtype`, and clears `lengths` if all equal `steps`.
    pub fn checked(mut self, dtype: Dtype) -> Result<Self> {
        let Self { rnn, steps, batch, .. } = self;
        rnn.check(steps, batch)?;
        let count = self.lengths.len();
        require!(count == 0 || count == batch, "it has {count} lengths for a batch of {batch}");
        let are_in_range = self.lengths.iter().all(|&length| (1..=steps).contains(&(length as usize)));
        require!(are_in_range, "each length must be from 1 to its {steps} steps");
        let weight_rows = rnn.directions() * rnn.weight_rows();
        let widest = rnn.input.max(rnn.input_size(rnn.layers - 1)).max(rnn.hidden);
        elements(&[weight_rows, widest])?;
        let row = weight_rows.max(widest).next_multiple_of(dtype.vector_elements());
        let bytes = elements(&[steps, batch, row])? * dtype.bytes();
        require!(bytes <= u32::MAX as usize, "its inputs, or their projection, are over the limit of 4 GiB");
        if self.lengths.iter().all(|&length| length as usize == steps) {
            self.lengths.clear();
        }
        Ok(self)
    }
}

#[cfg(feature = "harness")]
impl SeededRnn {
    /// Seeded weights at PyTorch's initial scale, at which rounding errors in the state die away.
    pub fn weights(&self) -> Vec<LayerWeights> {
        let (rnn, weight_rows) = (self.rnn, self.rnn.directions() * self.rnn.weight_rows());
        let layer_weights = |layer: usize| {
            let seeded = |number: u64, sizes: &[usize], fan_in: usize| {
                Tensor::seeded(sizes, 4 * layer as u64 + number, (fan_in as f32).sqrt().recip())
            };
            let bias = |number| {
                if self.has_bias { seeded(number, &[weight_rows], rnn.hidden).values() } else { Vec::new() }
            };
            let width = rnn.input_size(layer);
            LayerWeights {
                input: seeded(0, &[weight_rows, width], width),
                recurrent: seeded(1, &[weight_rows, rnn.hidden], rnn.hidden),
                biases: [2, 3].map(bias),
            }
        };
        (0..rnn.layers).map(layer_weights).collect()
    }

    pub fn graph(&self) -> Result<Graph> {
        let lengths = (!self.lengths.is_empty()).then(|| self.lengths[..].into());
        self.rnn.graph(&self.weights(), [self.steps, self.batch], lengths)
    }

    /// Each layer's projection and recurrence as GEMMs: m is the weights' rows, and n the time steps of all
    /// sequences.
    pub fn products(&self) -> impl Iterator<Item = (&'static str, Product)> {
        let (rnn, lengths) = (self.rnn, self.lengths.iter().map(|&length| length as usize));
        let rows = if self.lengths.is_empty() { self.steps * self.batch } else { lengths.sum() };
        let product = move |k| Product::new(rnn.weight_rows(), rows, k).count(rnn.directions());
        (0..rnn.layers).flat_map(move |layer| {
            [("projection", product(rnn.input_size(layer))), ("recurrence", product(rnn.hidden))]
        })
    }
}

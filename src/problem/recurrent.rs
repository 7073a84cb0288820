//! Recurrent cells, layers and networks.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Filters;
use crate::error::{Error, Result};

/// What a recurrent layer computes in each step. Gates are in PyTorch's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cell {
    /// Input, forget, candidate and output.
    Lstm,
    /// Reset, update and candidate. The reset gate scales the candidate's recurrent product, as in PyTorch and cuDNN.
    Gru,
    /// The same, but the reset gate scales the state before that product, as in Cho et al. and by default in ONNX.
    GruResetBefore,
    /// One gate, through tanh.
    Tanh,
    /// One gate, through ReLU.
    Relu,
}

/// Recurrent layers, each reading the one before, as in PyTorch's `LSTM`, `GRU` and `RNN`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[must_use]
pub struct Rnn {
    pub(crate) cell: Cell,
    pub(crate) input: usize,
    pub(crate) hidden: usize,
    pub(crate) layers: usize,
    pub(crate) is_bidirectional: bool,
    pub(crate) is_batch_first: bool,
}

/// One layer, from its projected inputs on.
///
/// It reads those, by step, row, direction, unit and gate, and then each initial state, by direction, row and unit. Its
/// output is by step, row, direction and unit, and its final states are as the initial ones.
#[derive(Debug, Clone)]
pub struct Recurrence {
    pub cell: Cell,
    /// By direction, gate and unit.
    pub weights: Filters,
    /// By direction and unit: an LSTM's peepholes for its input, forget and output gates, or the recurrent bias of a
    /// GRU's candidate. All other biases are in the projection.
    pub extras: Arc<[[f32; 4]]>,
    /// Whether its only direction is backwards. A second always is.
    pub is_reversed: bool,
    /// Of each row, unless all have every step.
    pub lengths: Option<Arc<[i32]>>,
}

impl Cell {
    pub(crate) fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru | Self::GruResetBefore => 3,
            Self::Tanh | Self::Relu => 1,
        }
    }

    /// The hidden one, and an LSTM's cell state.
    pub(crate) fn states(self) -> usize {
        1 + usize::from(self == Self::Lstm)
    }

    /// The gates of each of a step's products. Each product needs all units of the one before.
    pub(crate) fn phases(self) -> Vec<Range<usize>> {
        let first = if self == Self::GruResetBefore { 2 } else { self.gates() };
        [0..first, first..self.gates()].into_iter().filter(|gates| !gates.is_empty()).collect()
    }
}

impl Rnn {
    const MOST_LAYERS: usize = 1024;

    /// One layer in one direction, whose inputs and outputs are by step and then by sequence.
    pub fn new(cell: Cell, input: usize, hidden: usize) -> Self {
        Self { cell, input, hidden, layers: 1, is_bidirectional: false, is_batch_first: false }
    }

    /// How many layers there are.
    pub fn layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// Whether each layer also runs backwards. Its output then has the forward units, and after them the others.
    pub fn bidirectional(self, is_bidirectional: bool) -> Self {
        Self { is_bidirectional, ..self }
    }

    /// Whether the input and the output are by sequence and then by step. States are not affected.
    pub fn batch_first(self, is_batch_first: bool) -> Self {
        Self { is_batch_first, ..self }
    }

    pub(crate) fn directions(&self) -> usize {
        1 + usize::from(self.is_bidirectional)
    }

    pub(crate) fn input_of(&self, layer: usize) -> usize {
        if layer == 0 { self.input } else { self.directions() * self.hidden }
    }

    /// The rows of one direction's weights.
    pub(crate) fn lines(&self) -> usize {
        self.cell.gates() * self.hidden
    }

    /// So that products of its sizes do not overflow.
    pub(crate) fn check(&self, steps: usize, batch: usize) -> Result<()> {
        let sizes = [("input", self.input), ("hidden", self.hidden), ("steps", steps), ("batch", batch)];
        let limited = sizes.map(|(name, size)| (name, size, 1 << 30));
        let mut all = limited.into_iter().chain([("layers", self.layers, Self::MOST_LAYERS)]);
        match all.find(|&(_, size, most)| !(1..=most).contains(&size)) {
            Some((name, size, most)) => {
                Err(Error::Invalid(format!("`{name}` is {size}, and must be from 1 to {most}")))
            }
            None => Ok(()),
        }
    }
}

impl Recurrence {
    pub fn is_backwards(&self, direction: usize) -> bool {
        self.is_reversed || direction == 1
    }
}

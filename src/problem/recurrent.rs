//! Recurrent cells, layers and networks.

use std::ops::Range;
use std::sync::Arc;

use super::Filters;
use crate::error::{Error, Result};

/// What a recurrent layer computes in each step. Gates are in PyTorch's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cell {
    /// Four gates: input, forget, candidate and output.
    Lstm,
    /// Three gates: reset, update and candidate. The reset gate scales the candidate's recurrent product, as in PyTorch
    /// and cuDNN.
    Gru,
    /// A GRU whose reset gate scales the state before that product, as in Cho et al. and by default in ONNX.
    GruResetBefore,
    /// One gate, through tanh.
    Tanh,
    /// One gate, through ReLU.
    Relu,
}

/// Recurrent layers, each reading the one before, as in PyTorch's `LSTM`, `GRU` and `RNN`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[must_use]
pub struct Rnn {
    pub(crate) cell: Cell,
    pub(crate) input: usize,
    pub(crate) hidden: usize,
    pub(crate) layers: usize,
    pub(crate) is_bidirectional: bool,
    pub(crate) is_batch_first: bool,
}

/// The sequential part of one layer, which follows the projection of its inputs.
///
/// Its inputs are the projection, as [step, row, direction, unit, gate], and the initial states, as [direction, row,
/// unit]. Its outputs are [step, row, direction, unit], and final states laid out like the initial ones.
#[derive(Debug, Clone)]
pub struct Recurrence {
    pub cell: Cell,
    /// The recurrent weights: one filter for each [direction, gate, unit].
    pub weights: Filters,
    /// For each [direction, unit]: an LSTM's peepholes for its input, forget and output gates, or the recurrent bias of
    /// a GRU's candidate. All other biases are in the projection.
    pub extras: Arc<[[f32; 4]]>,
    /// Whether the first direction runs backwards. The second always does.
    pub is_reversed: bool,
    /// The length of each sequence of the batch. None if all have the full length.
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

    /// The number of states: the hidden state, and in an LSTM the cell state too.
    pub(crate) fn states(self) -> usize {
        1 + usize::from(self == Self::Lstm)
    }

    /// The gates that each of a time step's GEMMs computes. A second GEMM needs the whole result of the first.
    pub(crate) fn phases(self) -> Vec<Range<usize>> {
        let first = if self == Self::GruResetBefore { 2 } else { self.gates() };
        [0..first, first..self.gates()].into_iter().filter(|gates| !gates.is_empty()).collect()
    }
}

impl Rnn {
    const MAX_LAYERS: usize = 1024;

    /// One layer in one direction, whose input and output are [step, sequence, feature].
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

    /// Whether the input and output are [sequence, step, feature] instead. States are not affected.
    pub fn batch_first(self, is_batch_first: bool) -> Self {
        Self { is_batch_first, ..self }
    }

    pub(crate) fn directions(&self) -> usize {
        1 + usize::from(self.is_bidirectional)
    }

    pub(crate) fn input_size(&self, layer: usize) -> usize {
        if layer == 0 { self.input } else { self.directions() * self.hidden }
    }

    /// The number of rows in one direction's weight matrix.
    pub(crate) fn weight_rows(&self) -> usize {
        self.cell.gates() * self.hidden
    }

    /// Limits the sizes, so that multiplying them cannot overflow.
    pub(crate) fn check(&self, steps: usize, batch: usize) -> Result<()> {
        let sizes = [("input", self.input), ("hidden", self.hidden), ("steps", steps), ("batch", batch)];
        let limited = sizes.map(|(name, size)| (name, size, 1 << 30));
        for (name, size, max) in limited.into_iter().chain([("layers", self.layers, Self::MAX_LAYERS)]) {
            if !(1..=max).contains(&size) {
                return Err(Error::Invalid(format!("`{name}` is {size}, and must be from 1 to {max}")));
            }
        }
        Ok(())
    }
}

impl Recurrence {
    pub fn is_backwards(&self, direction: usize) -> bool {
        self.is_reversed || direction == 1
    }
}

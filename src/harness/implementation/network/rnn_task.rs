//! An RNN's tensors and weights, in the form that MIOpen and cuDNN take.

use std::ffi::c_void;

use crate::backend::{Buffer, Queue};
use crate::error::{Error, Result};
use crate::net::SeededRnn;
use crate::problem::{Dtype, Tensor};

pub struct RnnTask<'a> {
    pub seeded: &'a SeededRnn,
    pub dtype: Dtype,
    pub queue: &'a Queue,
    /// The sequences, the hidden state and the cell state. The cell state is null except for an LSTM.
    pub inputs: [*mut c_void; 3],
    pub outputs: [*mut c_void; 3],
}

impl RnnTask<'_> {
    /// The length of each sequence.
    pub fn lengths(&self) -> Vec<i32> {
        let SeededRnn { lengths, steps, batch, .. } = self.seeded;
        if lengths.is_empty() { vec![*steps as i32; *batch] } else { lengths.clone() }
    }

    /// The sizes and strides of a state tensor.
    pub fn state_shape(&self) -> [[i32; 3]; 2] {
        let SeededRnn { rnn, batch, .. } = self.seeded;
        [[rnn.layers * rnn.directions(), *batch, rnn.hidden], [batch * rnn.hidden, rnn.hidden, 1]]
            .map(|list| list.map(|size| size as i32))
    }

    /// Fills a library's weight space. `gates` maps PyTorch's gate order to the library's. Both libraries number each
    /// direction as a layer, and number the input's gates before the recurrent ones. `offsets` takes such a layer and
    /// gate, and returns the byte offsets of the matrix and of the bias, if there is one.
    pub fn write_weights(
        &self,
        weight_space: &Buffer<u8>,
        gates: &[usize],
        offsets: impl Fn(i32, i32) -> Result<(usize, Option<usize>)>,
    ) -> Result<()> {
        let (rnn, mut bytes) = (self.seeded.rnn, vec![0; weight_space.len()]);
        let mut put = |start: usize, values: Tensor| {
            let source = values.to_bytes(self.dtype);
            let to = bytes.get_mut(start..).and_then(|rest| rest.get_mut(..source.len()));
            to.map(|to| to.copy_from_slice(&source))
                .ok_or_else(|| Error::Device("it puts weights outside their memory".into()))
        };
        for (layer, weights) in self.seeded.weights().iter().enumerate() {
            let matrices = [&weights.input, &weights.recurrent];
            for (side, (matrix, bias)) in matrices.into_iter().zip(&weights.biases).enumerate() {
                for index in 0..rnn.directions() * gates.len() {
                    let (direction, gate, first) =
                        (index / gates.len(), gates[index % gates.len()], index * rnn.hidden);
                    let (layer, gate) = (layer * rnn.directions() + direction, side * gates.len() + gate);
                    let (matrix_offset, bias_offset) = offsets(layer as i32, gate as i32)?;
                    put(matrix_offset, matrix.with(matrix.layout.narrowed(0, first, rnn.hidden)))?;
                    if let Some((start, values)) = bias_offset.zip(bias.get(first..first + rnn.hidden)) {
                        put(start, Tensor::new(&[rnn.hidden], values.iter().copied(), false))?;
                    }
                }
            }
        }
        self.queue.write(weight_space, &bytes)
    }
}

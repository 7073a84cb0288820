//! A whole recurrent network in one call of MIOpen or cuDNN.

use std::ffi::c_void;

use super::NetworkTask;
use super::dnn::RnnAlgorithm;
use super::dnn::{Dnn, Way};
use crate::backend::gpu::Gpu;
use crate::backend::{Buffer, Queue};
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, FirstRefusal, PreparedCall, Variants};
use crate::net::SeededRnn;
use crate::problem::{Cell, Dtype, Tensor};

pub struct RnnTask<'a> {
    pub seeded: &'a SeededRnn,
    pub dtype: Dtype,
    pub queue: &'a Queue,
    /// The sequences, the hidden state and the cell state, which only an LSTM's is not null.
    pub inputs: [*mut c_void; 3],
    pub outputs: [*mut c_void; 3],
}

/// One of a library's algorithms, by name, or why it refuses.
pub type NamedWay = (&'static str, Result<Way>);

struct Whole<'a> {
    algorithm: &'static str,
    way: Way,
    workspace: Buffer<u8>,
    dnn: &'a dyn Dnn,
    gpu: &'a Gpu,
    launches: usize,
}

impl RnnTask<'_> {
    /// Of each sequence.
    pub fn lengths(&self) -> Vec<i32> {
        let SeededRnn { lengths, steps, batch, .. } = self.seeded;
        if lengths.is_empty() { vec![*steps as i32; *batch] } else { lengths.clone() }
    }

    /// Of a state, and its steps.
    pub fn state_shape(&self) -> [[i32; 3]; 2] {
        let SeededRnn { rnn, batch, .. } = self.seeded;
        [[rnn.layers * rnn.directions(), *batch, rnn.hidden], [batch * rnn.hidden, rnn.hidden, 1]]
            .map(|own| own.map(|size| size as i32))
    }

    /// Fills a library's memory for weights. `gates` has the library's number for each of PyTorch's. Both libraries
    /// number a layer's directions as layers, and within one the input's gates before the recurrent ones. `starts` takes
    /// two such numbers, and gives the first bytes of the matrix and of any bias.
    pub fn write_weights(
        &self,
        space: &Buffer<u8>,
        gates: &[usize],
        starts: impl Fn(i32, i32) -> Result<(usize, Option<usize>)>,
    ) -> Result<()> {
        let (rnn, mut bytes) = (self.seeded.rnn, vec![0; space.len()]);
        let mut put = |start: usize, values: Tensor| {
            let own = values.to_bytes(self.dtype);
            let to = bytes.get_mut(start..).and_then(|rest| rest.get_mut(..own.len()));
            to.map(|to| to.copy_from_slice(&own))
                .ok_or_else(|| Error::Device("it puts weights outside their memory".into()))
        };
        for (layer, weights) in self.seeded.weights().iter().enumerate() {
            for (side, (matrix, bias)) in
                [&weights.input, &weights.recurrent].into_iter().zip(&weights.biases).enumerate()
            {
                for part in 0..rnn.directions() * gates.len() {
                    let (direction, gate, first) =
                        (part / gates.len(), gates[part % gates.len()], part * rnn.hidden);
                    let (of_matrix, of_bias) = starts(
                        (layer * rnn.directions() + direction) as i32,
                        (side * gates.len() + gate) as i32,
                    )?;
                    put(of_matrix, matrix.with(matrix.layout.narrowed(0, first, rnn.hidden)))?;
                    if let Some((start, values)) = of_bias.zip(bias.get(first..first + rnn.hidden)) {
                        put(start, Tensor::new(&[rnn.hidden], values.iter().copied(), false))?;
                    }
                }
            }
        }
        self.queue.write(space, &bytes)
    }
}

/// With no `algorithm`, a variant for each that takes it.
pub fn prepare<'a>(
    task: &NetworkTask,
    seeded: &SeededRnn,
    (gpu, dnn): (&'a Gpu, &'a dyn Dnn),
    algorithm: Option<RnnAlgorithm>,
) -> Result<Variants<'a>> {
    if seeded.rnn.cell == Cell::GruResetBefore {
        return Err(Error::Unsupported("its GRU has the reset gate after the product".into()));
    }
    let starts = |all: &[Buffer<u8>]| {
        [0, 1, 2].map(|at| all.get(at).map_or(std::ptr::null_mut(), |own| own.as_ptr().cast()))
    };
    let own = RnnTask {
        seeded,
        dtype: task.dtype,
        queue: &task.queue,
        inputs: starts(&task.inputs),
        outputs: starts(&task.outputs),
    };
    let (mut variants, mut refusal) = (Variants::new(), FirstRefusal::default());
    // SAFETY: the tensors are those of the network's graph, on this GPU, and outlast its implementations.
    for (algorithm, way) in unsafe { dnn.rnn(&own, algorithm) } {
        let tried = way.and_then(|way| {
            let (workspace, rnn) = (task.queue.zeros(way.workspace_bytes)?, seeded.rnn);
            let launches =
                if algorithm.starts_with("persist") { 8 } else { 3 * seeded.steps * rnn.directions() }
                    * rnn.layers;
            let whole = Whole { algorithm, way, workspace, dnn, gpu, launches };
            // Some refuse only when they are called.
            whole.call().and_then(|()| task.queue.synchronize()).map(|()| whole)
        });
        if let Some(whole) = refusal.sift(tried)? {
            variants.push(Box::new(whole));
        }
        gpu.runtime.forget_error();
    }
    refusal.unless_any(variants)
}

impl PreparedCall for Whole<'_> {
    fn call(&self) -> Result<()> {
        // SAFETY: the stream is the GPU's own.
        unsafe { self.dnn.set_stream(self.gpu.stream.handle())? };
        (self.way.enqueue)(self.workspace.as_ptr().cast())
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Gpu { gpu: self.gpu, launches_per_call: self.launches, can_be_captured: true }
    }

    fn note(&self) -> Option<String> {
        Some(format!("algorithm: {}", self.algorithm))
    }
}

//! A whole recurrent network in one call of MIOpen or cuDNN.

use super::dnn::{Algorithm, Dnn, RnnAlgorithm};
use super::rnn_task::RnnTask;
use crate::backend::Buffer;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, FirstUnsupported, NetworkTask, PreparedCall, Variants};
use crate::net::SeededRnn;
use crate::problem::Cell;

struct RnnCall<'a> {
    name: &'static str,
    algorithm: Algorithm,
    workspace: Buffer<u8>,
    dnn: &'a dyn Dnn,
    gpu: &'a Gpu,
    launches: usize,
}

/// Prepares a variant for each algorithm that supports the RNN, or for `only` that one.
pub fn prepare<'a>(
    task: &NetworkTask,
    seeded: &SeededRnn,
    gpu: &'a Gpu,
    dnn: &'a dyn Dnn,
    only: Option<RnnAlgorithm>,
) -> Result<Variants<'a>> {
    if seeded.rnn.cell == Cell::GruResetBefore {
        return Err(Error::Unsupported("the library's GRU applies the reset gate after the product".into()));
    }
    let pointers = |buffers: &[Buffer<u8>]| {
        [0, 1, 2]
            .map(|index| buffers.get(index).map_or(std::ptr::null_mut(), |buffer| buffer.as_ptr().cast()))
    };
    let (inputs, outputs) = (pointers(&task.inputs), pointers(&task.outputs));
    let rnn_task = RnnTask { seeded, dtype: task.dtype, queue: &task.queue, inputs, outputs };
    let (mut variants, mut unsupported) = (Variants::new(), FirstUnsupported::default());
    // SAFETY: the tensors are the network's, are on this GPU, and outlive the prepared calls.
    for (name, algorithm) in unsafe { dnn.rnn(&rnn_task, only) } {
        let tried = algorithm.and_then(|algorithm| {
            let (workspace, rnn) = (task.queue.zeros(algorithm.workspace_bytes)?, seeded.rnn);
            let launches = if name.starts_with("persist") { 8 } else { 3 * seeded.steps * rnn.directions() }
                * rnn.layers;
            let call = RnnCall { name, algorithm, workspace, dnn, gpu, launches };
            // Some algorithms fail only when they are called.
            call.call().and_then(|()| task.queue.synchronize()).map(|()| call)
        });
        if let Some(call) = unsupported.skip(tried)? {
            variants.push(Box::new(call));
        }
        gpu.runtime.forget_error();
    }
    unsupported.fail_if_empty(variants)
}

impl PreparedCall for RnnCall<'_> {
    fn call(&self) -> Result<()> {
        // SAFETY: the main stream outlives the handle.
        unsafe { self.dnn.set_stream(self.gpu.stream.handle())? };
        (self.algorithm.enqueue)(self.workspace.as_ptr().cast())
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Gpu { gpu: self.gpu, launches_per_call: self.launches, can_be_captured: true }
    }

    fn note(&self) -> Option<String> {
        Some(format!("algorithm: {}", self.name))
    }
}

//! MIOpen's recurrent networks.

use super::{Miopen, data_type};
use crate::error::Result;
use crate::harness::implementation::ffi::call;
use crate::harness::implementation::network::dnn::{Algorithm, ZERO, rc_owned};
use crate::harness::implementation::network::rnn_task::RnnTask;
use crate::net::SeededRnn;
use crate::problem::Cell;
use crate::sys::miopen as api;

impl Miopen {
    /// MIOpen's other algorithms differ from the default only in training.
    ///
    /// # Safety
    /// As for `Dnn::rnn`.
    pub(super) unsafe fn default_rnn(&self, task: &RnnTask) -> Result<Algorithm> {
        let (api, handle, dtype) = (self.api, self.handle.raw, data_type(task.dtype));
        let &SeededRnn { rnn, has_bias, steps, batch, ref lengths } = task.seeded;
        // MIOpen's LSTM has the output gate before the candidate, and its GRU has the update gate first.
        let (cell, gates): (_, &[usize]) = match rnn.cell {
            Cell::Lstm => (api::miopenLSTM, &[0, 1, 3, 2]),
            Cell::Gru | Cell::GruResetBefore => (api::miopenGRU, &[1, 0, 2]),
            Cell::Tanh => (api::miopenRNNTANH, &[0]),
            Cell::Relu => (api::miopenRNNRELU, &[0]),
        };
        let bias = if has_bias { api::miopenRNNwithBias } else { api::miopenRNNNoBias };
        let directions =
            if rnn.is_bidirectional { api::miopenRNNbidirection } else { api::miopenRNNunidirection };
        // Sequences of equal length have the same layout without padding, which saves MIOpen a copy.
        let layout = match lengths.is_empty() {
            true => api::miopenRNNDataSeqMajorNotPadded,
            false => api::miopenRNNDataSeqMajorPadded,
        };
        let ([input, hidden, layers, steps, batch], lengths) =
            ([rnn.input, rnn.hidden, rnn.layers, steps, batch].map(|size| size as i32), task.lengths());
        let ([sizes, strides], inference) = (task.state_shape(), api::miopenRNNInference);

        // SAFETY: each descriptor is made and destroyed by a pair of functions, each list is as long as its call is
        // told, and the closure keeps all that it uses. The tensors are the caller's promise.
        unsafe {
            let desc = rc_owned!(api.miopenCreateRNNDescriptor(), miopenDestroyRNNDescriptor)?;
            let (linear, algorithm) = (api::miopenRNNlinear, api::miopenRNNdefault);
            call!(api.miopenSetRNNDescriptor(
                desc.raw, hidden, layers, linear, directions, cell, bias, algorithm, dtype
            ))?;
            let sequences = |width: i32| {
                let data =
                    rc_owned!(api.miopenCreateSeqTensorDescriptor(), miopenDestroySeqTensorDescriptor)?;
                let (lengths, padding) = (lengths.as_ptr(), ZERO.cast_mut());
                call!(api.miopenSetRNNDataSeqTensorDescriptor(
                    data.raw, dtype, layout, steps, batch, width, lengths, padding
                ))
                .map(|()| data)
            };
            let (x, y) = (sequences(input)?, sequences(rnn.input_size(1) as i32)?);
            let tensor = || rc_owned!(api.miopenCreateTensorDescriptor(), miopenDestroyTensorDescriptor);
            let (state, one_step, unused) = (tensor()?, tensor()?, tensor()?);
            call!(api.miopenSetTensorDescriptor(state.raw, dtype, 3, sizes.as_ptr(), strides.as_ptr()))?;
            let (step, sizes, strides) = (one_step.raw, [batch, input], [input, 1]);
            call!(api.miopenSetTensorDescriptor(step, dtype, 2, sizes.as_ptr(), strides.as_ptr()))?;

            // `w_bytes` is the size of the weights, and `r_bytes` that of the reserve space.
            let mut w_bytes = 0;
            call!(api.miopenGetRNNParamsSize(handle, desc.raw, step, &mut w_bytes, dtype))?;
            let spaces = |mode| {
                let [mut work, mut reserve] = [0; 2];
                call!(api.miopenGetRNNTempSpaceSizes(handle, desc.raw, x.raw, mode, &mut work, &mut reserve))
                    .map(|()| (work, reserve))
            };
            // MIOpen needs the training reserve space even for inference.
            let (work_bytes, r_bytes) = (spaces(inference)?.0, spaces(api::miopenRNNTraining)?.1);
            let reserved = task.queue.zeros::<u8>(r_bytes)?;
            let weights = task.queue.zeros::<u8>(w_bytes)?;
            task.write_weights(&weights, gates, |layer, gate| {
                let [mut matrix, mut bias] = [0; 2];
                call!(api.miopenGetRNNLayerParamOffset(
                    desc.raw,
                    layer,
                    step,
                    gate,
                    unused.raw,
                    &mut matrix
                ))?;
                if has_bias {
                    call!(
                        api.miopenGetRNNLayerBiasOffset(desc.raw, layer, step, gate, unused.raw, &mut bias)
                    )?;
                }
                Ok((matrix * task.dtype.bytes(), has_bias.then(|| bias * task.dtype.bytes())))
            })?;

            let ([from, h_0, c_0], [to, h_n, c_n], kept) = (task.inputs, task.outputs, (desc, x, y, state));
            let enqueue = move |workspace| {
                let ((desc, x, y, state), w, reserve) =
                    (&kept, weights.as_ptr().cast(), reserved.as_ptr().cast());
                call!(api.miopenRNNForward(
                    handle, desc.raw, inference, x.raw, from, state.raw, h_0, h_n, state.raw, c_0, c_n,
                    y.raw, to, w, w_bytes, workspace, work_bytes, reserve, r_bytes
                ))
            };
            Ok(Algorithm { workspace_bytes: work_bytes, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }
}

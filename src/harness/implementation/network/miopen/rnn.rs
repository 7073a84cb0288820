//! MIOpen's recurrent networks.

use super::{Miopen, data_type};
use crate::error::Result;
use crate::harness::implementation::network::dnn::{Algorithm, ZERO, call, rc_owned};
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
        let layout = if lengths.is_empty() {
            api::miopenRNNDataSeqMajorNotPadded
        } else {
            api::miopenRNNDataSeqMajorPadded
        };
        let ([input, hidden, layers, steps, batch], lengths) =
            ([rnn.input, rnn.hidden, rnn.layers, steps, batch].map(|size| size as i32), task.lengths());
        let ([sizes, strides], inference) = (task.state_shape(), api::miopenRNNInference);

        // SAFETY: each descriptor is made and destroyed by a pair of functions, each list is as long as its call is
        // told, and the closure keeps all that it uses. The tensors are the caller's promise.
        unsafe {
            let desc = rc_owned!(api, miopenCreateRNNDescriptor(), miopenDestroyRNNDescriptor)?;
            call!(
                api,
                miopenSetRNNDescriptor(
                    desc.raw,
                    hidden,
                    layers,
                    api::miopenRNNlinear,
                    directions,
                    cell,
                    bias,
                    api::miopenRNNdefault,
                    dtype
                )
            )?;
            let sequences = |width: i32| {
                let data_desc =
                    rc_owned!(api, miopenCreateSeqTensorDescriptor(), miopenDestroySeqTensorDescriptor)?;
                call!(
                    api,
                    miopenSetRNNDataSeqTensorDescriptor(
                        data_desc.raw,
                        dtype,
                        layout,
                        steps,
                        batch,
                        width,
                        lengths.as_ptr(),
                        ZERO.cast_mut()
                    )
                )
                .map(|()| data_desc)
            };
            let (x, y) = (sequences(input)?, sequences(rnn.input_size(1) as i32)?);
            let tensor = || rc_owned!(api, miopenCreateTensorDescriptor(), miopenDestroyTensorDescriptor);
            let (state, one_step, unused) = (tensor()?, tensor()?, tensor()?);
            call!(api, miopenSetTensorDescriptor(state.raw, dtype, 3, sizes.as_ptr(), strides.as_ptr()))?;
            call!(
                api,
                miopenSetTensorDescriptor(
                    one_step.raw,
                    dtype,
                    2,
                    [batch, input].as_ptr(),
                    [input, 1].as_ptr()
                )
            )?;

            let mut weight_bytes = 0;
            call!(api, miopenGetRNNParamsSize(handle, desc.raw, one_step.raw, &mut weight_bytes, dtype))?;
            let spaces = |mode| {
                let [mut work, mut reserved] = [0; 2];
                call!(
                    api,
                    miopenGetRNNTempSpaceSizes(handle, desc.raw, x.raw, mode, &mut work, &mut reserved)
                )
                .map(|()| (work, reserved))
            };
            // MIOpen needs the training reserve space even for inference.
            let (workspace_bytes, reserve) =
                (spaces(inference)?.0, task.queue.zeros::<u8>(spaces(api::miopenRNNTraining)?.1)?);
            let weights = task.queue.zeros::<u8>(weight_bytes)?;
            task.write_weights(&weights, gates, |layer, gate| {
                let [mut matrix, mut bias] = [0; 2];
                call!(
                    api,
                    miopenGetRNNLayerParamOffset(
                        desc.raw,
                        layer,
                        one_step.raw,
                        gate,
                        unused.raw,
                        &mut matrix
                    )
                )?;
                if has_bias {
                    call!(
                        api,
                        miopenGetRNNLayerBiasOffset(
                            desc.raw,
                            layer,
                            one_step.raw,
                            gate,
                            unused.raw,
                            &mut bias
                        )
                    )?;
                }
                Ok((matrix * task.dtype.bytes(), has_bias.then(|| bias * task.dtype.bytes())))
            })?;

            let ([from, h_0, c_0], [to, h_n, c_n], kept) = (task.inputs, task.outputs, (desc, x, y, state));
            let enqueue = move |workspace| {
                let ((desc, x, y, state), w) = (&kept, weights.as_ptr().cast());
                call!(
                    api,
                    miopenRNNForward(
                        handle,
                        desc.raw,
                        inference,
                        x.raw,
                        from,
                        state.raw,
                        h_0,
                        h_n,
                        state.raw,
                        c_0,
                        c_n,
                        y.raw,
                        to,
                        w,
                        weight_bytes,
                        workspace,
                        workspace_bytes,
                        reserve.as_ptr().cast(),
                        reserve.len()
                    )
                )
            };
            Ok(Algorithm { workspace_bytes, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }
}

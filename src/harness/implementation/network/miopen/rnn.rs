//! MIOpen's recurrent networks.

use super::{Miopen, data_type};
use crate::backend::loader::checked;
use crate::error::Result;
use crate::harness::implementation::network::dnn::{Way, ZERO, counted};
use crate::harness::implementation::network::rnn::RnnTask;
use crate::net::SeededRnn;
use crate::problem::Cell;
use crate::sys::miopen as api;

impl Miopen {
    /// Its other algorithms differ only in training.
    ///
    /// # Safety
    /// As for `Dnn::rnn`.
    pub(super) unsafe fn default_rnn(&self, task: &RnnTask) -> Result<Way> {
        let (api, handle, dtype) = (self.api, self.handle.raw, data_type(task.dtype));
        let &SeededRnn { rnn, has_bias, steps, batch, ref lengths } = task.seeded;
        // Its LSTM has the output gate before the candidate, and its GRU the update gate first.
        let (cell, gates): (_, &[usize]) = match rnn.cell {
            Cell::Lstm => (api::miopenLSTM, &[0, 1, 3, 2]),
            Cell::Gru | Cell::GruResetBefore => (api::miopenGRU, &[1, 0, 2]),
            Cell::Tanh => (api::miopenRNNTANH, &[0]),
            Cell::Relu => (api::miopenRNNRELU, &[0]),
        };
        let bias = if has_bias { api::miopenRNNwithBias } else { api::miopenRNNNoBias };
        let directions =
            if rnn.is_bidirectional { api::miopenRNNbidirection } else { api::miopenRNNunidirection };
        // Equal sequences lie the same with no padding, which spares it a copy.
        let layout = if lengths.is_empty() {
            api::miopenRNNDataSeqMajorNotPadded
        } else {
            api::miopenRNNDataSeqMajorPadded
        };
        let ([input, hidden, layers, steps, batch], lengths) =
            ([rnn.input, rnn.hidden, rnn.layers, steps, batch].map(|size| size as i32), task.lengths());
        let ([sizes, strides], inference) = (task.state_shape(), api::miopenRNNInference);

        // SAFETY: each descriptor is made and destroyed by a pair of functions, each list is as long as its call is told,
        // and the way keeps all that it uses. The tensors are the caller's promise.
        unsafe {
            let how = counted!(api, miopenCreateRNNDescriptor(), miopenDestroyRNNDescriptor)?;
            checked!(
                api,
                api.0,
                miopenSetRNNDescriptor(
                    how.raw,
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
                let own = counted!(api, miopenCreateSeqTensorDescriptor(), miopenDestroySeqTensorDescriptor)?;
                checked!(
                    api,
                    api.0,
                    miopenSetRNNDataSeqTensorDescriptor(
                        own.raw,
                        dtype,
                        layout,
                        steps,
                        batch,
                        width,
                        lengths.as_ptr(),
                        ZERO.cast_mut()
                    )
                )
                .map(|()| own)
            };
            let (x, y) = (sequences(input)?, sequences(rnn.input_of(1) as i32)?);
            let tensor = || counted!(api, miopenCreateTensorDescriptor(), miopenDestroyTensorDescriptor);
            let (state, one_step, unused) = (tensor()?, tensor()?, tensor()?);
            checked!(
                api,
                api.0,
                miopenSetTensorDescriptor(state.raw, dtype, 3, sizes.as_ptr(), strides.as_ptr())
            )?;
            checked!(
                api,
                api.0,
                miopenSetTensorDescriptor(
                    one_step.raw,
                    dtype,
                    2,
                    [batch, input].as_ptr(),
                    [input, 1].as_ptr()
                )
            )?;

            let mut weight_bytes = 0;
            checked!(
                api,
                api.0,
                miopenGetRNNParamsSize(handle, how.raw, one_step.raw, &mut weight_bytes, dtype)
            )?;
            let spaces = |mode| {
                let [mut work, mut reserved] = [0; 2];
                checked!(
                    api,
                    api.0,
                    miopenGetRNNTempSpaceSizes(handle, how.raw, x.raw, mode, &mut work, &mut reserved)
                )
                .map(|()| (work, reserved))
            };
            // It wants training's reserve even for inference.
            let (workspace_bytes, reserve) =
                (spaces(inference)?.0, task.queue.zeros::<u8>(spaces(api::miopenRNNTraining)?.1)?);
            let weights = task.queue.zeros::<u8>(weight_bytes)?;
            task.write_weights(&weights, gates, |layer, gate| {
                let [mut matrix, mut bias] = [0; 2];
                checked!(
                    api,
                    api.0,
                    miopenGetRNNLayerParamOffset(how.raw, layer, one_step.raw, gate, unused.raw, &mut matrix)
                )?;
                if has_bias {
                    checked!(
                        api,
                        api.0,
                        miopenGetRNNLayerBiasOffset(
                            how.raw,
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

            let ([from, h_0, c_0], [to, h_n, c_n], kept) = (task.inputs, task.outputs, (how, x, y, state));
            let enqueue = move |space| {
                let ((how, x, y, state), w) = (&kept, weights.as_ptr().cast());
                checked!(
                    api,
                    api.0,
                    miopenRNNForward(
                        handle,
                        how.raw,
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
                        space,
                        workspace_bytes,
                        reserve.as_ptr().cast(),
                        reserve.len()
                    )
                )
            };
            Ok(Way { workspace_bytes, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }
}

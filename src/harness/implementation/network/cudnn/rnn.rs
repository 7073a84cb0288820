//! cuDNN's recurrent networks.

use std::ptr;

use super::{Cudnn, data_type, math_type};
use crate::backend::loader::checked;
use crate::error::Result;
use crate::harness::implementation::network::dnn::RnnAlgorithm;
use crate::harness::implementation::network::dnn::{Way, ZERO, counted};
use crate::harness::implementation::network::rnn::RnnTask;
use crate::net::SeededRnn;
use crate::problem::Cell;
use crate::sys::cudnn as api;

impl Cudnn {
    /// # Safety
    /// As for `Dnn::rnn`.
    pub(super) unsafe fn rnn_by(&self, task: &RnnTask, algorithm: RnnAlgorithm) -> Result<Way> {
        let (api, handle, dtype) = (self.api, self.handle.raw, data_type(task.dtype));
        let &SeededRnn { rnn, has_bias, steps, batch, ref lengths } = task.seeded;
        let number = match algorithm {
            RnnAlgorithm::Standard => api::CUDNN_RNN_ALGO_STANDARD,
            RnnAlgorithm::PersistStatic => api::CUDNN_RNN_ALGO_PERSIST_STATIC,
            RnnAlgorithm::PersistDynamic => api::CUDNN_RNN_ALGO_PERSIST_DYNAMIC,
            RnnAlgorithm::PersistSmall => api::CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H,
        };
        let cell = match rnn.cell {
            Cell::Lstm => api::CUDNN_LSTM,
            Cell::Gru | Cell::GruResetBefore => api::CUDNN_GRU,
            Cell::Tanh => api::CUDNN_RNN_TANH,
            Cell::Relu => api::CUDNN_RNN_RELU,
        };
        let bias = if has_bias { api::CUDNN_RNN_DOUBLE_BIAS } else { api::CUDNN_RNN_NO_BIAS };
        let directions =
            if rnn.is_bidirectional { api::CUDNN_BIDIRECTIONAL } else { api::CUDNN_UNIDIRECTIONAL };
        // Equal sequences lie the same packed, which all of its algorithms take.
        let (flags, layout) = match lengths.is_empty() {
            true => (0, api::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED),
            false => (api::CUDNN_RNN_PADDED_IO_ENABLED, api::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED),
        };
        let ([input, hidden, layers, steps, batch], lengths) =
            ([rnn.input, rnn.hidden, rnn.layers, steps, batch].map(|size| size as i32), task.lengths());
        let (on_device, [sizes, strides], inference) =
            (task.queue.upload(&lengths)?, task.state_shape(), api::CUDNN_FWD_MODE_INFERENCE);

        // SAFETY: each descriptor is made and destroyed by a pair of functions, each list is as long as its call is told,
        // and the way keeps all that it uses. The tensors are the caller's promise.
        unsafe {
            let dropout = counted!(api, cudnnCreateDropoutDescriptor(), cudnnDestroyDropoutDescriptor)?;
            checked!(api, api.0, cudnnSetDropoutDescriptor(dropout.raw, handle, 0.0, ptr::null_mut(), 0, 0))?;
            let how = counted!(api, cudnnCreateRNNDescriptor(), cudnnDestroyRNNDescriptor)?;
            let (linear, sums, math) =
                (api::CUDNN_LINEAR_INPUT, api::CUDNN_DATA_FLOAT, math_type(task.dtype));
            checked!(
                api,
                api.0,
                cudnnSetRNNDescriptor_v8(
                    how.raw,
                    number,
                    cell,
                    bias,
                    directions,
                    linear,
                    dtype,
                    sums,
                    math,
                    input,
                    hidden,
                    hidden,
                    layers,
                    dropout.raw,
                    flags
                )
            )?;
            if algorithm == RnnAlgorithm::PersistDynamic {
                checked!(api, api.0, cudnnBuildRNNDynamic(handle, how.raw, batch))?;
            }
            let sequences = |width: i32| {
                let own = counted!(api, cudnnCreateRNNDataDescriptor(), cudnnDestroyRNNDataDescriptor)?;
                checked!(
                    api,
                    api.0,
                    cudnnSetRNNDataDescriptor(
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
            let tensor = || counted!(api, cudnnCreateTensorDescriptor(), cudnnDestroyTensorDescriptor);
            let (state, of_matrix, of_bias) = (tensor()?, tensor()?, tensor()?);
            checked!(
                api,
                api.0,
                cudnnSetTensorNdDescriptor(state.raw, dtype, 3, sizes.as_ptr(), strides.as_ptr())
            )?;

            let [mut weight_bytes, mut workspace_bytes, mut unused] = [0; 3];
            checked!(api, api.0, cudnnGetRNNWeightSpaceSize(handle, how.raw, &mut weight_bytes))?;
            checked!(
                api,
                api.0,
                cudnnGetRNNTempSpaceSizes(
                    handle,
                    how.raw,
                    inference,
                    x.raw,
                    &mut workspace_bytes,
                    &mut unused
                )
            )?;
            let weights = task.queue.zeros::<u8>(weight_bytes)?;
            task.write_weights(&weights, &[0, 1, 2, 3][..rnn.cell.gates()], |layer, gate| {
                let (start, [mut matrix, mut bias]) = (weights.as_ptr(), [ptr::null_mut(); 2]);
                checked!(
                    api,
                    api.0,
                    cudnnGetRNNWeightParams(
                        handle,
                        how.raw,
                        layer,
                        weight_bytes,
                        start.cast(),
                        gate,
                        of_matrix.raw,
                        &mut matrix,
                        of_bias.raw,
                        &mut bias
                    )
                )?;
                Ok((matrix.addr().wrapping_sub(start.addr()), bias.addr().checked_sub(start.addr())))
            })?;

            let ([from, h_0, c_0], [to, h_n, c_n], kept) =
                (task.inputs, task.outputs, (how, x, y, state, dropout));
            let enqueue = move |space| {
                let ((how, x, y, state, _), w) = (&kept, weights.as_ptr().cast());
                checked!(
                    api,
                    api.0,
                    cudnnRNNForward(
                        handle,
                        how.raw,
                        inference,
                        on_device.as_ptr(),
                        x.raw,
                        from,
                        y.raw,
                        to,
                        state.raw,
                        h_0,
                        h_n,
                        state.raw,
                        c_0,
                        c_n,
                        weight_bytes,
                        w,
                        workspace_bytes,
                        space,
                        0,
                        ptr::null_mut()
                    )
                )
            };
            Ok(Way { workspace_bytes, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }
}

//! cuDNN's recurrent networks.

use std::ptr;

use super::{Cudnn, data_type, math_type};
use crate::error::Result;
use crate::harness::implementation::ffi::call;
use crate::harness::implementation::network::dnn::{Algorithm, RnnAlgorithm, ZERO, rc_owned};
use crate::harness::implementation::network::rnn_task::RnnTask;
use crate::net::SeededRnn;
use crate::problem::Cell;
use crate::sys::cudnn as api;

impl Cudnn {
    /// # Safety
    /// As for `Dnn::rnn`.
    pub(super) unsafe fn rnn_with(&self, task: &RnnTask, algorithm: RnnAlgorithm) -> Result<Algorithm> {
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
        // Sequences of equal length have the same layout when packed, and every algorithm supports packed input.
        let (flags, layout) = match lengths.is_empty() {
            true => (0, api::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED),
            false => (api::CUDNN_RNN_PADDED_IO_ENABLED, api::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED),
        };
        let ([input, hidden, layers, steps, batch], lengths) =
            ([rnn.input, rnn.hidden, rnn.layers, steps, batch].map(|size| size as i32), task.lengths());
        let (device_lengths, [sizes, strides], inference) =
            (task.queue.upload(&lengths)?, task.state_shape(), api::CUDNN_FWD_MODE_INFERENCE);

        // SAFETY: each descriptor is made and destroyed by a pair of functions, each list is as long as its call is
        // told, and the closure keeps all that it uses. The tensors are the caller's promise.
        unsafe {
            let dropout_desc = rc_owned!(api.cudnnCreateDropoutDescriptor(), cudnnDestroyDropoutDescriptor)?;
            let dropout = dropout_desc.raw;
            call!(api.cudnnSetDropoutDescriptor(dropout, handle, 0.0, ptr::null_mut(), 0, 0))?;
            let desc = rc_owned!(api.cudnnCreateRNNDescriptor(), cudnnDestroyRNNDescriptor)?;
            let (linear, sums, math) =
                (api::CUDNN_LINEAR_INPUT, api::CUDNN_DATA_FLOAT, math_type(task.dtype));
            call!(api.cudnnSetRNNDescriptor_v8(
                desc.raw, number, cell, bias, directions, linear, dtype, sums, math, input, hidden, hidden,
                layers, dropout, flags
            ))?;
            if algorithm == RnnAlgorithm::PersistDynamic {
                call!(api.cudnnBuildRNNDynamic(handle, desc.raw, batch))?;
            }
            let sequences = |width: i32| {
                let data = rc_owned!(api.cudnnCreateRNNDataDescriptor(), cudnnDestroyRNNDataDescriptor)?;
                let (lengths, padding) = (lengths.as_ptr(), ZERO.cast_mut());
                call!(api.cudnnSetRNNDataDescriptor(
                    data.raw, dtype, layout, steps, batch, width, lengths, padding
                ))
                .map(|()| data)
            };
            let (x, y) = (sequences(input)?, sequences(rnn.input_size(1) as i32)?);
            let tensor = || rc_owned!(api.cudnnCreateTensorDescriptor(), cudnnDestroyTensorDescriptor);
            let (state, matrix_desc, bias_desc) = (tensor()?, tensor()?, tensor()?);
            call!(api.cudnnSetTensorNdDescriptor(state.raw, dtype, 3, sizes.as_ptr(), strides.as_ptr()))?;

            // The sizes in bytes of the weights, the workspace and the reserve space.
            let [mut w_bytes, mut bytes, mut unused] = [0; 3];
            call!(api.cudnnGetRNNWeightSpaceSize(handle, desc.raw, &mut w_bytes))?;
            call!(api.cudnnGetRNNTempSpaceSizes(
                handle,
                desc.raw,
                inference,
                x.raw,
                &mut bytes,
                &mut unused
            ))?;
            let weights = task.queue.zeros::<u8>(w_bytes)?;
            task.write_weights(&weights, &[0, 1, 2, 3][..rnn.cell.gates()], |layer, gate| {
                let (w, [mut matrix, mut bias]) = (weights.as_ptr().cast(), [ptr::null_mut(); 2]);
                let (m_desc, m_out, b_desc, b_out) = (matrix_desc.raw, &mut matrix, bias_desc.raw, &mut bias);
                call!(api.cudnnGetRNNWeightParams(
                    handle, desc.raw, layer, w_bytes, w, gate, m_desc, m_out, b_desc, b_out
                ))?;
                let start = weights.as_ptr().addr();
                Ok((matrix.addr().wrapping_sub(start), bias.addr().checked_sub(start)))
            })?;

            let ([from, h_0, c_0], [to, h_n, c_n]) = (task.inputs, task.outputs);
            let kept = (desc, x, y, state, dropout_desc);
            let enqueue = move |workspace| {
                let ((desc, x, y, state, _), w) = (&kept, weights.as_ptr().cast());
                let (lengths, no_reserve) = (device_lengths.as_ptr(), ptr::null_mut());
                call!(api.cudnnRNNForward(
                    handle, desc.raw, inference, lengths, x.raw, from, y.raw, to, state.raw, h_0, h_n,
                    state.raw, c_0, c_n, w_bytes, w, bytes, workspace, 0, no_reserve
                ))
            };
            Ok(Algorithm { workspace_bytes: bytes, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }
}

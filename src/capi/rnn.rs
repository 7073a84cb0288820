//! The header's recurrent networks.

use std::ffi::c_void;

use super::arguments::{element_type, flag, one_of, require_size, size};
use super::boundary::{Handle, listed, null};
use super::memory;
use crate::api::{RawBuffers, RawPlan, weight_counts};
use crate::error::Result;
use crate::problem::{Cell, Rnn};
use crate::sys::capi::*;

fn parse_rnn(given: &wavefill_rnn) -> Result<(Rnn, [usize; 2])> {
    let cells = [
        (WAVEFILL_LSTM, Cell::Lstm),
        (WAVEFILL_GRU, Cell::Gru),
        (WAVEFILL_GRU_RESET_BEFORE, Cell::GruResetBefore),
        (WAVEFILL_RNN_TANH, Cell::Tanh),
        (WAVEFILL_RNN_RELU, Cell::Relu),
    ];
    let cell = one_of("cell", given.cell, &cells)?;
    let rnn = Rnn::new(cell, size("input", given.input)?, size("hidden", given.hidden)?)
        .layers(size("layers", given.layers)?)
        .bidirectional(flag("bidirectional", given.bidirectional)?)
        .batch_first(flag("batch_first", given.batch_first)?);
    let [steps, batch] = [size("steps", given.steps)?, size("batch", given.batch)?];
    rnn.check(steps, batch).map(|()| (rnn, [steps, batch]))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn wavefill_rnn_plan_create(
    device: *const wavefill_device,
    dtype: i32,
    rnn: *const wavefill_rnn,
    weights: *const wavefill_rnn_weights,
    count: usize,
    out: *mut *mut wavefill_rnn_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            require_size("rnn", rnn, "wavefill_rnn_of")?;
            let (dtype, (rnn, sizes)) = (element_type(dtype)?, parse_rnn(&*rnn)?);
            let read = |start: *const c_void, count: usize| {
                let bytes = count.saturating_mul(dtype.bytes());
                (!start.is_null()).then(|| listed("weights", start.cast(), bytes)).transpose()
            };
            let read_set = |(index, set): (usize, &wavefill_rnn_weights)| {
                let [input, recurrent, bias, _] = weight_counts(&rnn, index);
                let (weight_ih, weight_hh) = (read(set.weight_ih, input)?, read(set.weight_hh, recurrent)?);
                Ok([weight_ih, weight_hh, read(set.bias_ih, bias)?, read(set.bias_hh, bias)?])
            };
            let sets = listed("weights", weights, count)?.iter().enumerate();
            let weights = sets.map(read_set).collect::<Result<Vec<_>>>()?;
            RawPlan::new(Handle::get(device)?, dtype, &rnn, &weights, sizes)
        })
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn wavefill_rnn_plan_destroy(plan: *mut wavefill_rnn_plan) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(plan) }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn wavefill_rnn_bind(
    plan: *const wavefill_rnn_plan,
    stream: *const wavefill_stream,
    operands: *const wavefill_rnn_operands,
    out: *mut *mut wavefill_binding,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let (plan, queue, given) =
                (Handle::get(plan)?, Handle::get(stream)?, &listed("operands", operands, 1)?[0]);
            let [input_shape, output_shape, state_shape] = plan.shapes;
            let tensor = |name, start: *const c_void, shape: [usize; 3]| {
                let bytes = shape.iter().product::<usize>() * plan.dtype.bytes();
                let buffer = || memory::exactly(&queue.device, name, start.cast::<u8>(), bytes);
                (!start.is_null()).then(buffer).transpose()
            };
            let lengths = || memory::exactly(&queue.device, "lengths", given.lengths, state_shape[1]);
            let buffers = RawBuffers {
                input: tensor("input", given.input, input_shape)?.ok_or_else(|| null("input"))?,
                output: tensor("output", given.output, output_shape)?.ok_or_else(|| null("output"))?,
                initial: [tensor("h_0", given.h_0, state_shape)?, tensor("c_0", given.c_0, state_shape)?],
                last: [tensor("h_n", given.h_n, state_shape)?, tensor("c_n", given.c_n, state_shape)?],
                lengths: (!given.lengths.is_null()).then(lengths).transpose()?,
            };
            plan.bind(queue, &buffers)
        })
    }
}

//! The header's recurrent networks.

use std::ffi::c_void;

use super::arguments::{element_type, flag, one_of, require_size, size};
use super::boundary::{Handle, listed, null};
use super::memory;
use crate::api::{RawBuffers, RawPlan, weight_counts};
use crate::error::Result;
use crate::problem::{Cell, Rnn};
use crate::sys::capi::*;

fn described(given: &wavefill_rnn) -> Result<(Rnn, [usize; 2])> {
    let cells = [
        (WAVEFILL_LSTM, Cell::Lstm),
        (WAVEFILL_GRU, Cell::Gru),
        (WAVEFILL_GRU_RESET_BEFORE, Cell::GruResetBefore),
        (WAVEFILL_RNN_TANH, Cell::Tanh),
        (WAVEFILL_RNN_RELU, Cell::Relu),
    ];
    let rnn = Rnn::new(
        one_of("cell", given.cell, &cells)?,
        size("input", given.input)?,
        size("hidden", given.hidden)?,
    )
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
            let (dtype, (rnn, sizes)) = (element_type(dtype)?, described(&*rnn)?);
            let of_place = |(place, own): (usize, &wavefill_rnn_weights)| {
                let mut all = [None; 4];
                let given = [own.weight_ih, own.weight_hh, own.bias_ih, own.bias_hh]
                    .into_iter()
                    .zip(weight_counts(&rnn, place));
                for (to, (start, count)) in
                    all.iter_mut().zip(given).filter(|(_, (start, _))| !start.is_null())
                {
                    *to = Some(listed("weights", start.cast(), count.saturating_mul(dtype.bytes()))?);
                }
                Ok(all)
            };
            let weights = listed("weights", weights, count)?
                .iter()
                .enumerate()
                .map(of_place)
                .collect::<Result<Vec<_>>>()?;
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
            let [of_input, of_output, of_state] = plan.shapes;
            let tensor = |name, start: *const c_void, shape: [usize; 3]| {
                let bytes = shape.iter().product::<usize>() * plan.dtype.bytes();
                (!start.is_null())
                    .then(|| memory::exactly(&queue.device, name, start.cast::<u8>(), bytes))
                    .transpose()
            };
            let lengths = || memory::exactly(&queue.device, "lengths", given.lengths, of_state[1]);
            let buffers = RawBuffers {
                input: tensor("input", given.input, of_input)?.ok_or_else(|| null("input"))?,
                output: tensor("output", given.output, of_output)?.ok_or_else(|| null("output"))?,
                initial: [tensor("h_0", given.h_0, of_state)?, tensor("c_0", given.c_0, of_state)?],
                last: [tensor("h_n", given.h_n, of_state)?, tensor("c_n", given.c_n, of_state)?],
                lengths: (!given.lengths.is_null()).then(lengths).transpose()?,
            };
            plan.bind(queue, &buffers)
        })
    }
}

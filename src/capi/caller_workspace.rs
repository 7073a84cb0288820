//! GEMMs and RNNs on PyTorch's own tensors. `include/wavefill_private.h` says what each function does, and on what terms.

use std::ffi::c_void;
use std::sync::Arc;

use super::arguments::element_type;
use super::boundary::{Handle, as_in_the_header, handles, listed, status_of};
use super::last_source;
use crate::api::Device;
use crate::backend::Queue;
use crate::error::{Error, Result};
use crate::exec::caller_workspace::{Call, ExpertsPlan, RnnPlan, RnnSpec};
use crate::kernels::TABLE_UPLOAD;
use crate::problem::{Cell, Dtype, Gemm, Operands, Product, Rnn};
use crate::sys::capi::{wavefill_device, wavefill_operands, wavefill_rnn_operands, wavefill_rnn_weights};
use crate::sys::private::{self as header, *};

pub struct Context {
    device: Device,
    queue: Arc<Queue>,
}

pub enum Plan {
    Gemms(Box<crate::plan::Plan>),
    Experts(Box<ExpertsPlan>),
    Rnn(Box<RnnPlan>),
}

handles!(wavefill_torch_context: "context" => Context, wavefill_torch_plan: "plan" => (Arc<Queue>, Plan));

as_in_the_header!(
    wavefill_torch_open wavefill_torch_plan_gemms wavefill_torch_plan_experts wavefill_torch_plan_rnn
    wavefill_torch_workspace_bytes wavefill_torch_plan_destroy wavefill_torch_run_gemms wavefill_torch_run_experts
    wavefill_torch_run_rnn
);

/// Python passes structs as `bytes`, whose alignment it does not promise.
///
/// # Safety
/// As for `listed`.
unsafe fn aligned<'a, T>(name: &str, start: *const T, len: usize) -> Result<&'a [T]> {
    match start.is_aligned() {
        // SAFETY: the caller's promise.
        true => unsafe { listed(name, start, len) },
        false => Err(Error::Invalid(format!("`{name}` is not aligned"))),
    }
}

fn product(given: &wavefill_torch_gemm) -> Product {
    let wavefill_torch_gemm { m, n, k, trans_a, lda, trans_b, ldb, count, stride_a, stride_b } = *given;
    let one = Product::new(m, n, k).trans_a(trans_a != 0).lda(lda).trans_b(trans_b != 0).ldb(ldb);
    if count == 1 { one } else { one.count(count).stride_a(stride_a).stride_b(stride_b) }
}

fn addresses(given: &wavefill_operands) -> Operands<*mut u8> {
    Operands { a: given.a.cast_mut(), b: given.b.cast_mut(), c: given.c }.map(<*mut c_void>::cast)
}

fn rnn_spec(given: &wavefill_torch_rnn, dtype: Dtype) -> RnnSpec {
    let wavefill_torch_rnn { steps, batch, input_count, .. } = *given;
    let cell = if given.is_lstm != 0 { Cell::Lstm } else { Cell::Gru };
    let rnn = Rnn::new(cell, given.input_size, given.hidden_size).layers(given.layers);
    let rows = Product::new(steps.saturating_mul(batch) / input_count.max(1), 0, 0).count(input_count);
    RnnSpec {
        rnn: rnn.bidirectional(given.bidirectional != 0).batch_first(given.batch_first != 0),
        dtype,
        has_bias: given.has_bias != 0,
        steps,
        batch,
        input: rows.stride_a(given.input_stride).trans_a(given.input_trans != 0).lda(given.input_ld),
        is_input_batch_first: given.input_batch_first != 0,
        initial_strides: [
            [given.h_0_layer_stride, given.h_0_batch_stride, given.h_0_unit_stride],
            [given.c_0_layer_stride, given.c_0_batch_stride, given.c_0_unit_stride],
        ],
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_open(
    device: *const wavefill_device,
    out: *mut *mut wavefill_torch_context,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let device = *Handle::get(device)?;
            let queue = Queue::of(device.shared());
            queue.timeout_flag().map(|_| Context { device, queue })
        })
    }
}

/// # Safety
/// The header's terms.
unsafe fn create_plan(
    context: *const wavefill_torch_context,
    dtype: i32,
    out: *mut *mut wavefill_torch_plan,
    plan: impl FnOnce(&Context, Dtype) -> Result<Plan>,
) -> wavefill_status {
    // SAFETY: the caller's promise.
    unsafe {
        Handle::create(out, || {
            let context = Handle::get(context)?;
            Ok((context.queue.clone(), plan(context, element_type(dtype)?)?))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_plan_gemms(
    context: *const wavefill_torch_context,
    dtype: i32,
    out_dtype: i32,
    gemms: *const wavefill_torch_gemm,
    count: usize,
    out: *mut *mut wavefill_torch_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        create_plan(context, dtype, out, |context, dtype| {
            let products = Vec::from_iter(aligned("gemms", gemms, count)?.iter().map(product));
            context.device.planner().require_passed([&TABLE_UPLOAD])?;
            Ok(Plan::Gemms(context.device.plan(&products, dtype, element_type(out_dtype)?)?.into()))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_plan_experts(
    context: *const wavefill_torch_context,
    dtype: i32,
    out_dtype: i32,
    layer: *const wavefill_torch_gemm,
    experts: usize,
    is_ragged_k: i32,
    out: *mut *mut wavefill_torch_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        create_plan(context, dtype, out, |context, dtype| {
            let layer = &aligned("layer", layer, 1)?[0];
            let layer =
                Gemm::with_output(product(layer).stride_b(layer.stride_b), dtype, element_type(out_dtype)?)?;
            let plan = ExpertsPlan::new(context.device.planner(), &layer, experts, is_ragged_k != 0)?;
            Ok(Plan::Experts(plan.into()))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_plan_rnn(
    context: *const wavefill_torch_context,
    dtype: i32,
    rnn: *const wavefill_torch_rnn,
    out: *mut *mut wavefill_torch_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        create_plan(context, dtype, out, |Context { device, queue }, dtype| {
            let spec = rnn_spec(&aligned("rnn", rnn, 1)?[0], dtype);
            Ok(Plan::Rnn(RnnPlan::new(device.planner(), queue, spec)?.into()))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_workspace_bytes(plan: *const wavefill_torch_plan) -> usize {
    // SAFETY: the header's terms.
    unsafe { Handle::get(plan) }.map_or(0, |(_, plan)| match plan {
        Plan::Gemms(plan) => plan.workspace().bytes,
        Plan::Experts(experts) => experts.plan.workspace().bytes,
        Plan::Rnn(rnn) => rnn.layout.bytes,
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_plan_destroy(plan: *mut wavefill_torch_plan) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(plan) }
}

fn wrong_kind() -> Result<()> {
    Err(Error::Invalid("the plan is for another kind of call".into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_run_gemms(
    plan: *const wavefill_torch_plan,
    stream: *mut c_void,
    workspace: *mut c_void,
    operands: *const wavefill_operands,
    count: usize,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe {
        let (queue, Plan::Gemms(plan)) = Handle::get(plan)? else { return wrong_kind() };
        let operands = Vec::from_iter(aligned("operands", operands, count)?.iter().map(addresses));
        last_source::record(plan.source);
        Call { queue, stream, workspace: workspace.cast() }.run_gemms(plan, &operands)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_run_experts(
    plan: *const wavefill_torch_plan,
    stream: *mut c_void,
    workspace: *mut c_void,
    operands: *const wavefill_operands,
    ends: *const i32,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe {
        let (queue, Plan::Experts(plan)) = Handle::get(plan)? else { return wrong_kind() };
        let operands = addresses(&aligned("operands", operands, 1)?[0]);
        last_source::record(plan.plan.source);
        plan.run(Call { queue, stream, workspace: workspace.cast() }, operands, ends)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_run_rnn(
    plan: *const wavefill_torch_plan,
    stream: *mut c_void,
    workspace: *mut c_void,
    operands: *const wavefill_rnn_operands,
    weights: *const wavefill_rnn_weights,
    count: usize,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe {
        let (queue, Plan::Rnn(plan)) = Handle::get(plan)? else { return wrong_kind() };
        let (tensors, weights) = (&aligned("operands", operands, 1)?[0], aligned("weights", weights, count)?);
        last_source::record(plan.source());
        plan.run(Call { queue, stream, workspace: workspace.cast() }, tensors, weights)
    })
}

//! The C API. `include/wavefill.h` says what each function does, and the terms on which a call is sound.

mod arguments;
pub mod boundary;
#[cfg(feature = "torch")]
mod caller_workspace;
#[cfg(feature = "torch")]
pub mod last_source;
mod memory;
mod network;
mod rnn;
mod source;
mod tensors;
mod vbatched;

use std::ffi::{CStr, c_char, c_void};
use std::slice;
use std::sync::Arc;

pub(crate) use boundary::as_in_the_header;
use boundary::{Handle, handles, listed, null, status_of};
use rnn::{wavefill_rnn_bind, wavefill_rnn_plan_create, wavefill_rnn_plan_destroy};
use vbatched::{wavefill_dgemm_vbatched, wavefill_sgemm_vbatched};

use crate::api::{Binding, Device, RawPlan};
use crate::backend::Queue;
use crate::error::Error;
use crate::exec::Executable;
use crate::plan::Plan;
use crate::sys::capi::{
    self as header, wavefill_binding, wavefill_device, wavefill_operands, wavefill_plan, wavefill_product,
    wavefill_rnn_plan, wavefill_status, wavefill_stream,
};

handles!(
    wavefill_device: "device" => Device,
    wavefill_stream: "stream" => Arc<Queue>,
    wavefill_plan: "plan" => Plan,
    wavefill_rnn_plan: "plan" => RawPlan,
    wavefill_binding: "binding" => Binding
);

as_in_the_header!(
    wavefill_last_error wavefill_version wavefill_device_open wavefill_device_close wavefill_stream_create
    wavefill_stream_wrap wavefill_stream_synchronize wavefill_stream_destroy wavefill_malloc wavefill_free
    wavefill_upload wavefill_download wavefill_plan_create wavefill_plan_create_experts wavefill_plan_destroy
    wavefill_bind wavefill_bind_experts wavefill_run wavefill_binding_destroy wavefill_sgemm_vbatched
    wavefill_dgemm_vbatched wavefill_rnn_plan_create wavefill_rnn_plan_destroy wavefill_rnn_bind
);

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_last_error() -> *const c_char {
    boundary::last_error()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_device_open(
    name: *const c_char,
    out: *mut *mut wavefill_device,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let name = (!name.is_null()).then(|| CStr::from_ptr(name)).ok_or_else(|| null("name"))?;
            Device::open(&name.to_string_lossy())
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_device_close(device: *mut wavefill_device) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(device) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_stream_create(
    device: *const wavefill_device,
    out: *mut *mut wavefill_stream,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe { Handle::create(out, || Queue::new(Handle::get(device)?.shared())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_stream_wrap(
    device: *const wavefill_device,
    native: *mut c_void,
    out: *mut *mut wavefill_stream,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe { Handle::create(out, || Ok(Queue::borrowing(Handle::get(device)?.shared(), native))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_stream_synchronize(stream: *const wavefill_stream) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe { Handle::get(stream) }?.synchronize())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_stream_destroy(stream: *mut wavefill_stream) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(stream) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_malloc(
    device: *const wavefill_device,
    bytes: usize,
    out: *mut *mut c_void,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe {
        let out = out.as_mut().ok_or_else(|| null("memory"))?;
        *out = std::ptr::null_mut();
        *out = memory::allocate(Handle::get(device)?.shared(), bytes)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_free(device: *const wavefill_device, memory: *mut c_void) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe { memory::free(Handle::get(device)?.shared(), memory) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_upload(
    stream: *const wavefill_stream,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe {
        let queue = Handle::get(stream)?;
        let to = memory::exactly(&queue.device, "to", to.cast::<u8>(), bytes)?;
        queue.write(&to, listed("from", from.cast(), bytes)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_download(
    stream: *const wavefill_stream,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe {
        let queue = Handle::get(stream)?;
        listed("to", to.cast::<u8>(), bytes)?;
        let to = if bytes == 0 { &mut [] } else { slice::from_raw_parts_mut(to.cast(), bytes) };
        queue.read(&memory::exactly(&queue.device, "from", from.cast::<u8>(), bytes)?, to)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_plan_create(
    device: *const wavefill_device,
    dtype: i32,
    c_type: i32,
    products: *const wavefill_product,
    count: usize,
    out: *mut *mut wavefill_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let (dtype, output) = arguments::types(dtype, c_type)?;
            Handle::get(device)?.plan(&arguments::products(products, count)?, dtype, output)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_plan_create_experts(
    device: *const wavefill_device,
    dtype: i32,
    c_type: i32,
    layer: *const wavefill_product,
    experts: usize,
    out: *mut *mut wavefill_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let (dtype, output) = arguments::types(dtype, c_type)?;
            Handle::get(device)?.plan_experts(arguments::products(layer, 1)?[0], experts, dtype, output)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_plan_destroy(plan: *mut wavefill_plan) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(plan) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_bind(
    plan: *const wavefill_plan,
    stream: *const wavefill_stream,
    operands: *const wavefill_operands,
    count: usize,
    out: *mut *mut wavefill_binding,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let (plan, queue) = (Handle::get(plan)?, Handle::get(stream)?);
            let problems = arguments::buffers(&queue.device, listed("operands", operands, count)?)?;
            Executable::bind_gemms(plan, queue, problems, None).map(Binding)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_bind_experts(
    plan: *const wavefill_plan,
    stream: *const wavefill_stream,
    operands: *const wavefill_operands,
    row_counts: *const i32,
    out: *mut *mut wavefill_binding,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let (plan, queue) = (Handle::get(plan)?, Handle::get(stream)?);
            let experts =
                plan.experts.ok_or_else(|| Error::Invalid("the plan is not one of experts".into()))?;
            let counts = memory::exactly(&queue.device, "row_counts", row_counts, experts as usize)?;
            let problems = arguments::buffers(&queue.device, listed("operands", operands, 1)?)?;
            Executable::bind_gemms(plan, queue, problems, Some(&counts)).map(Binding)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_run(binding: *const wavefill_binding) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe { Handle::get(binding) }?.run())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_binding_destroy(binding: *mut wavefill_binding) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(binding) }
}

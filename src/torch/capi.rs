//! The C functions that the PyTorch layer calls. `include/wavefill_private.h` documents them.

use std::ffi::{c_char, c_void};
use std::slice;

use super::call::{Call, Value};
use super::context::{Context, device_count};
use super::operators::{self, Form, Operator};
use super::types::{Scalar, Type};
use super::view::Tensor;
use crate::backend::{Backend, Memory, RawStream};
use crate::capi::boundary::{listed, null, status_of};
use crate::error::{Error, Result};
use crate::sys::private::{self as header, *};

crate::capi::as_in_the_header!(
    wavefill_ocl_interface wavefill_ocl_device_count wavefill_ocl_is_forked wavefill_ocl_device_facts
    wavefill_ocl_synchronize wavefill_ocl_empty_cache wavefill_ocl_reset_peaks wavefill_ocl_allocate
    wavefill_ocl_free wavefill_ocl_upload wavefill_ocl_download wavefill_ocl_copy wavefill_ocl_describe
    wavefill_ocl_result_type wavefill_ocl_run
);

fn with_queue(device: u32, work: impl FnOnce(&Context, RawStream) -> Result<()>) -> wavefill_status {
    status_of(|| Context::of(device).and_then(|context| work(context, context.device.main_stream())))
}

/// # Safety
/// `out` is null or can be written.
unsafe fn write_result<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> wavefill_status {
    status_of(|| {
        if out.is_null() {
            return Err(null("result"));
        }
        // SAFETY: the caller's promise.
        make().map(|made| unsafe { out.write(made) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_interface() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\n", include_str!("../../include/wavefill_private.h"), "\0")
        .as_ptr()
        .cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_device_count() -> u32 {
    std::panic::catch_unwind(device_count).unwrap_or(0) as u32
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_is_forked() -> i32 {
    crate::backend::opencl::is_forked().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_device_facts(device: u32, out: *mut wavefill_ocl_facts) -> wavefill_status {
    let make = || {
        let device = &Context::of(device)?.device;
        let (properties, memory) = (device.properties(), device.memory());
        Ok(wavefill_ocl_facts {
            name: properties.name.as_ptr().cast(),
            name_length: properties.name.len(),
            memory_bytes: properties.memory_bytes,
            allocated: memory.allocated as u64,
            reserved: memory.reserved as u64,
            peak_allocated: memory.peak_allocated as u64,
            peak_reserved: memory.peak_reserved as u64,
            allocations: memory.allocations as u64,
            driver_allocations: memory.driver_allocations as u64,
            has_f64: properties.has_f64.into(),
        })
    };
    // SAFETY: the caller meets the header's requirements.
    unsafe { write_result(out, make) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_synchronize(device: u32) -> wavefill_status {
    with_queue(device, |context, queue| {
        // SAFETY: the queue is the device's own.
        unsafe { context.device.synchronize(queue) }.and_then(|()| context.report_faults())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_empty_cache(device: u32) -> wavefill_status {
    status_of(|| Context::of(device).map(|context| context.device.empty_cache()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_reset_peaks(device: u32) -> wavefill_status {
    status_of(|| Context::of(device).map(|context| context.device.reset_peaks()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_allocate(
    device: u32,
    bytes: usize,
    memory: *mut *mut c_void,
) -> wavefill_status {
    // SAFETY: the caller meets the header's requirements.
    unsafe { write_result(memory, || Ok(Context::of(device)?.device.allocate(bytes)?.cast())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_free(device: u32, memory: *mut c_void) {
    // SAFETY: the caller meets the header's requirements.
    status_of(|| Context::of(device).map(|context| unsafe { context.device.free(memory.cast()) }));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_upload(
    device: u32,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> wavefill_status {
    // SAFETY: the caller meets the header's requirements.
    with_queue(device, |context, queue| unsafe {
        context.device.write(queue, to.cast(), listed("from", from.cast(), bytes)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_download(
    device: u32,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> wavefill_status {
    with_queue(device, |context, queue| {
        if to.is_null() {
            return Err(null("to"));
        }
        // SAFETY: the caller meets the header's requirements.
        unsafe { context.device.read(queue, from.cast(), slice::from_raw_parts_mut(to.cast(), bytes)) }?;
        context.report_faults()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_copy(
    device: u32,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> wavefill_status {
    // SAFETY: the caller meets the header's requirements.
    with_queue(device, |context, queue| unsafe { context.device.copy(queue, from.cast(), to.cast(), bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_describe(number: u32, out: *mut wavefill_ocl_operator) -> wavefill_status {
    let describe = |operator: &Operator| wavefill_ocl_operator {
        signature: operator.signature.as_ptr().cast(),
        signature_length: operator.signature.len(),
        form: match operator.form {
            Form::Direct(_) => WAVEFILL_OCL_DIRECT,
            Form::Pointwise(_) => WAVEFILL_OCL_POINTWISE,
            Form::Reduction(_) => WAVEFILL_OCL_REDUCTION,
            Form::Random(_) => WAVEFILL_OCL_RANDOM,
        },
        results: operator.results(),
    };
    // SAFETY: the caller meets the header's requirements.
    unsafe { write_result(out, || operators::numbered(number).map(describe)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_result_type(
    call: *const wavefill_ocl_call,
    ty: *mut wavefill_ocl_type,
) -> wavefill_status {
    let result_type = |(operator, call): (&Operator, Call)| Ok(operator.result_type(&call)? as u32);
    // SAFETY: the caller meets the header's requirements.
    unsafe { write_result(ty, || read_call(call).and_then(result_type)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_ocl_run(call: *const wavefill_ocl_call) -> wavefill_status {
    // SAFETY: the caller meets the header's requirements.
    status_of(|| unsafe { read_call(call) }.and_then(|(operator, call)| operator.run(&call)))
}

fn read_type(ty: wavefill_ocl_type) -> Result<Type> {
    Type::ALL.get(ty as usize).copied().ok_or_else(|| Error::Invalid(format!("{ty} is not a valid type")))
}

/// # Safety
/// `call` meets the header's requirements for as long as the result lives.
unsafe fn read_call<'a>(call: *const wavefill_ocl_call) -> Result<(&'static Operator, Call<'a>)> {
    // SAFETY: the caller's promise.
    unsafe {
        let call = call.as_ref().ok_or_else(|| null("call"))?;
        let mut values = Vec::with_capacity(call.count);
        for value in listed("values", call.values, call.count)? {
            values.push(read_value(value)?);
        }
        let (promoted, default_real) = (read_type(call.promoted)?, read_type(call.default_real)?);
        let (operator, context) = (operators::numbered(call.number)?, Context::of(call.device)?);
        Ok((operator, Call { context, promoted, default_real, values }))
    }
}

/// # Safety
/// As for `read_call`.
unsafe fn read_value<'a>(value: &wavefill_ocl_value) -> Result<Value<'a>> {
    // SAFETY: the caller's promise.
    let integers = |start| unsafe { listed::<i64>("sizes", start, value.length) };
    Ok(match value.kind {
        WAVEFILL_OCL_NONE => Value::None,
        WAVEFILL_OCL_TENSOR => Value::Tensor(Tensor {
            start: value.start.cast(),
            ty: read_type(value.type_)?,
            sizes: integers(value.sizes)?.iter().map(|&size| size as usize).collect(),
            strides: integers(value.strides)?.iter().map(|&stride| stride as isize).collect(),
        }),
        WAVEFILL_OCL_FLAG => Value::Scalar(Scalar::Flag(value.integer != 0)),
        WAVEFILL_OCL_INTEGER => Value::Scalar(Scalar::Integer(value.integer)),
        WAVEFILL_OCL_REAL => Value::Scalar(Scalar::Real(value.real)),
        WAVEFILL_OCL_INTEGERS => Value::Integers(integers(value.sizes)?),
        WAVEFILL_OCL_TEXT => {
            // SAFETY: the caller's promise.
            let bytes = unsafe { listed("text", value.start.cast_const().cast(), value.length) }?;
            Value::Text(str::from_utf8(bytes).map_err(|why| Error::Invalid(why.to_string()))?)
        }
        WAVEFILL_OCL_TYPE => Value::Type(read_type(value.type_)?),
        other => return Err(Error::Invalid(format!("{other} is not a valid kind of value"))),
    })
}

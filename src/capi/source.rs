//! Where plans' choices came from.

use std::ffi::c_char;
use std::ptr;

use super::boundary::{Handle, as_in_the_header, null, status_of};
use crate::error::Result;
use crate::plan::Source;
use crate::sys::capi::{self as header, *};

as_in_the_header!(
    wavefill_device_tuning_status wavefill_plan_source wavefill_rnn_plan_source
    wavefill_network_plan_source
);

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_device_tuning_status(device: *const wavefill_device) -> *const c_char {
    // SAFETY: the header's terms.
    unsafe { Handle::get(device) }.map_or(c"", |device| device.c_tuning_status()).as_ptr()
}

/// # Safety
/// `out` is null or can be written.
unsafe fn write(source: Source, out: *mut i32) -> Result<()> {
    let code = match source {
        Source::Default => WAVEFILL_SOURCE_DEFAULT,
        Source::Calibrated => WAVEFILL_SOURCE_CALIBRATED,
        Source::Tuned => WAVEFILL_SOURCE_TUNED,
    };
    // SAFETY: the caller's promise.
    (!out.is_null()).then(|| unsafe { ptr::write(out, code as i32) }).ok_or_else(|| null("source"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_plan_source(plan: *const wavefill_plan, out: *mut i32) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe { write(Handle::get(plan)?.source, out) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_rnn_plan_source(
    plan: *const wavefill_rnn_plan,
    out: *mut i32,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe { write(Handle::get(plan)?.plan.source(), out) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_network_plan_source(
    plan: *const wavefill_network_plan,
    out: *mut i32,
) -> wavefill_status {
    // SAFETY: the header's terms.
    status_of(|| unsafe { write(Handle::get(plan)?.source, out) })
}

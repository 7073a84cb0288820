//! The source of the last plan that ran for PyTorch, whose users never hold a plan.

use std::ffi::c_char;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::boundary::as_in_the_header;
use crate::plan::Source;
use crate::sys::private as header;

/// It is the process's and not a thread's, because autograd runs on threads of its own.
static LAST: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

as_in_the_header!(wavefill_torch_last_source);

pub fn record(source: Source) {
    LAST.store(source.name().as_ptr().cast_mut(), Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_torch_last_source() -> *const c_char {
    LAST.load(Relaxed)
}

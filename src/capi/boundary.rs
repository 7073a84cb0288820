//! What every C function does: check pointers, catch panics, and keep the last error.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use crate::error::{Error, Result};
use crate::sys::capi::*;

/// Checks at compile time that each function has its signature in the module `header`: two functions can share an
/// array only if their signatures are the same.
macro_rules! as_in_the_header {
    ($($function:ident)+) => {
        const _: () = { $(_ = [header::$function, $function];)+ };
    };
}

/// Implements `Handle` for each of the header's opaque types.
macro_rules! handles {
    ($($opaque:ty: $name:literal => $target:ty),+) => {
        $(impl Handle for $opaque {
            type Target = $target;
            const NAME: &str = $name;
        })+
    };
}

pub(crate) use {as_in_the_header, handles};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub fn status_of(call: impl FnOnce() -> Result<()>) -> wavefill_status {
    let (status, text) = match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return WAVEFILL_OK as wavefill_status,
        Ok(Err(Error::Invalid(text))) => (WAVEFILL_INVALID, text),
        Ok(Err(Error::Unsupported(text))) => (WAVEFILL_UNSUPPORTED, text),
        Ok(Err(Error::Device(text))) => (WAVEFILL_DEVICE_ERROR, text),
        Err(panic) => {
            let text =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            (WAVEFILL_INTERNAL_ERROR, format!("a fault in wavefill: {}", text.unwrap_or("cause unknown")))
        }
    };
    // An exiting thread's locals may be destroyed already.
    _ = LAST_ERROR.try_with(|last| last.replace(CString::new(text.replace('\0', " ")).unwrap_or_default()));
    status as wavefill_status
}

pub fn null(name: &str) -> Error {
    Error::Invalid(format!("`{name}` is null"))
}

/// # Safety
/// `start` is null, or points to `len` values that last as long as the result.
pub unsafe fn listed<'a, T>(name: &str, start: *const T, len: usize) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(null(name)),
        _ if super::memory::is_opencl_address(start.cast()) => {
            Err(Error::Invalid(format!("`{name}` is an OpenCL device's memory, and must be the host's")))
        }
        _ if len > isize::MAX as usize / size_of::<T>() => {
            Err(Error::Invalid(format!("`{name}` cannot have {len} entries")))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(start, len) }),
    }
}

/// One of the header's opaque types. A pointer to it is really a `Box<Target>`.
pub trait Handle: Sized {
    type Target;
    const NAME: &str;

    /// # Safety
    /// `handle` is null, or came from `create` and is not yet destroyed.
    unsafe fn get<'a>(handle: *const Self) -> Result<&'a Self::Target> {
        // SAFETY: the caller's promise.
        unsafe { handle.cast::<Self::Target>().as_ref() }.ok_or_else(|| null(Self::NAME))
    }

    /// Leaves null in `out` on failure.
    ///
    /// # Safety
    /// `out` is null or can be written.
    unsafe fn create(out: *mut *mut Self, make: impl FnOnce() -> Result<Self::Target>) -> wavefill_status {
        status_of(|| {
            // SAFETY: the caller's promise.
            let out = unsafe { out.as_mut() }.ok_or_else(|| null(Self::NAME))?;
            *out = ptr::null_mut();
            *out = Box::into_raw(Box::new(make()?)).cast();
            Ok(())
        })
    }

    /// # Safety
    /// As for `get`, and it is not used again.
    unsafe fn destroy(handle: *mut Self) {
        if !handle.is_null() {
            // SAFETY: the caller's promise.
            let target = unsafe { Box::from_raw(handle.cast::<Self::Target>()) };
            _ = panic::catch_unwind(AssertUnwindSafe(|| drop(target)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_thread_local_message() {
        // SAFETY: it is always a C string.
        let text = || unsafe { CStr::from_ptr(last_error()) }.to_str().unwrap().to_owned();
        assert_eq!(status_of(|| panic!("tile {}", 7)), WAVEFILL_INTERNAL_ERROR as i32);
        assert_eq!((status_of(|| Ok(())), text().as_str()), (0, "a fault in wavefill: tile 7"));
        assert_eq!(std::thread::spawn(text).join().unwrap(), "");
    }
}

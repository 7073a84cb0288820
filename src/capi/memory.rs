//! The caller's addresses as buffers. One within an allocation of `wavefill_malloc` is held to that.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use super::boundary::null;
use crate::backend::{Buffer, Shared, locked, opencl};
use crate::error::{Error, Result};

/// By device and address. A binding shares those that it uses, so one that is freed early serves nothing else meanwhile.
static ALLOCATIONS: Mutex<BTreeMap<(usize, usize), Buffer<u8>>> = Mutex::new(BTreeMap::new());

fn key(device: &Shared, start: *const c_void) -> (usize, usize) {
    (Arc::as_ptr(device).addr(), start.addr())
}

pub fn allocate(device: &Shared, bytes: usize) -> Result<*mut c_void> {
    let buffer = Buffer::<u8>::new(device, bytes)?;
    let start = buffer.as_ptr().cast::<c_void>();
    locked(&ALLOCATIONS).insert(key(device, start), buffer);
    Ok(start)
}

pub fn free(device: &Shared, start: *const c_void) -> Result<()> {
    // Freeing waits for the device, and so comes after the lock.
    let removed = locked(&ALLOCATIONS).remove(&key(device, start));
    match removed.is_some() || start.is_null() {
        true => Ok(()),
        false => Err(Error::Invalid(
            "`memory` is not from wavefill_malloc on this device, or was freed already".into(),
        )),
    }
}

/// The host would fault on such an address.
pub fn is_opencls(start: *const c_void) -> bool {
    // No address of the host's has a top byte, unless it is tagged.
    start.addr() >> 56 != 0
        && locked(&ALLOCATIONS)
            .iter()
            .any(|(&(_, first), buffer)| (first..first + buffer.len()).contains(&start.addr()))
}

/// From `start` to the end of its allocation. C gives no lengths, so other memory is taken to reach as far as is needed.
///
/// # Safety
/// It does, on this device, for as long as the buffer is in use.
pub unsafe fn from(device: &Shared, name: &str, start: *const c_void) -> Result<Buffer<u8>> {
    let (key, all) = (key(device, start), locked(&ALLOCATIONS));
    let nearest =
        all.range((key.0, 0)..=key).next_back().map(|(&(_, first), buffer)| (key.1 - first, buffer));
    // An OpenCL address means something only to our own allocator.
    let takes_others = start.is_null() || !device.info().id.is_of(&opencl::PLATFORM);
    match nearest {
        // Just past the end, other memory may start.
        Some((offset, buffer)) if offset < buffer.len() + usize::from(!takes_others) => {
            buffer.slice(offset..)
        }
        _ if takes_others => {
            // SAFETY: the caller's promise.
            Ok(unsafe { Buffer::borrowing(device, start.cast_mut().cast(), usize::MAX - key.1) })
        }
        _ => Err(Error::Invalid(format!(
            "`{name}` is not in memory from wavefill_malloc, and an OpenCL device takes no other"
        ))),
    }
}

/// Just so many elements.
///
/// # Safety
/// As for `from`.
pub unsafe fn exactly<T>(device: &Shared, name: &str, start: *const T, len: usize) -> Result<Buffer<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    if start.is_null() && bytes > 0 {
        return Err(null(name));
    }
    // SAFETY: the caller's promise.
    let rest = unsafe { from(device, name, if bytes == 0 { std::ptr::null() } else { start.cast() })? };
    let too_short = |_| {
        Error::Invalid(format!(
            "`{name}` needs {bytes} bytes, and its allocation has {} from there",
            rest.len()
        ))
    };
    rest.slice(..bytes).map(|buffer| buffer.cast()).map_err(too_short)
}

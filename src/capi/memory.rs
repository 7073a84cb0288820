//! The caller's addresses as buffers. An address within an allocation of `wavefill_malloc` is bounds-checked.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use crate::backend::{Buffer, SharedBackend, locked, opencl};
use crate::error::{Error, Result};

/// Keyed by device and address. A binding holds those that it uses, so one that is freed early is not reused under it.
static ALLOCATIONS: Mutex<BTreeMap<(usize, usize), Buffer<u8>>> = Mutex::new(BTreeMap::new());

fn key(device: &SharedBackend, start: *const c_void) -> (usize, usize) {
    (Arc::as_ptr(device).addr(), start.addr())
}

pub fn allocate(device: &SharedBackend, bytes: usize) -> Result<*mut c_void> {
    let buffer = Buffer::<u8>::new(device, bytes)?;
    let start = buffer.as_ptr().cast::<c_void>();
    locked(&ALLOCATIONS).insert(key(device, start), buffer);
    Ok(start)
}

pub fn free(device: &SharedBackend, start: *const c_void) -> Result<()> {
    // Freeing waits for the device, so it happens after the lock is released.
    let removed = locked(&ALLOCATIONS).remove(&key(device, start));
    let why = "`memory` is not from wavefill_malloc on this device, or was freed already";
    if removed.is_some() || start.is_null() { Ok(()) } else { Err(Error::Invalid(why.into())) }
}

/// Whether it points into an OpenCL device's memory, where the host would fault.
pub fn is_opencl_address(start: *const c_void) -> bool {
    let holds = |buffer: &Buffer<u8>| start.addr().wrapping_sub(buffer.as_ptr().addr()) < buffer.len();
    // A host address has a zero top byte unless it is tagged, so this rarely takes the lock.
    start.addr() >> 56 != 0 && locked(&ALLOCATIONS).values().any(holds)
}

/// The buffer from `start` to the end of its allocation. C gives no lengths, so other memory is taken to be long enough.
///
/// # Safety
/// Such memory is long enough, and is on this device for as long as the buffer is in use.
pub unsafe fn from(device: &SharedBackend, name: &str, start: *const c_void) -> Result<Buffer<u8>> {
    let (key, all) = (key(device, start), locked(&ALLOCATIONS));
    let nearest =
        all.range((key.0, 0)..=key).next_back().map(|(&(_, first), buffer)| (key.1 - first, buffer));
    // An OpenCL address means something only to our own allocator.
    let takes_foreign = start.is_null() || !device.info().id.is_of(&opencl::PLATFORM);
    // An address just past the end may be the start of the caller's own memory.
    let is_within =
        |(offset, buffer): &(_, &Buffer<u8>)| *offset < buffer.len() + usize::from(!takes_foreign);
    match nearest.filter(is_within) {
        Some((offset, buffer)) => buffer.slice(offset..),
        // SAFETY: the caller's promise.
        None if takes_foreign => Ok(unsafe { Buffer::borrowing(device, start as _, usize::MAX - key.1) }),
        None => Err(Error::Invalid(format!(
            "`{name}` is not in memory from wavefill_malloc, and an OpenCL device takes no other"
        ))),
    }
}

/// The buffer of exactly `len` elements at `start`.
///
/// # Safety
/// As for `from`.
pub unsafe fn exactly<T>(
    device: &SharedBackend,
    name: &str,
    start: *const T,
    len: usize,
) -> Result<Buffer<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    if start.is_null() && bytes > 0 {
        return Err(Error::Invalid(format!("`{name}` is null")));
    }
    // SAFETY: the caller's promise.
    let rest = unsafe { from(device, name, if bytes == 0 { std::ptr::null() } else { start.cast() })? };
    let why = || format!("`{name}` needs {bytes} bytes, and its allocation has {} from there", rest.len());
    rest.slice(..bytes).map(|buffer| buffer.cast()).map_err(|_| Error::Invalid(why()))
}

//! What a backend gives out: memory, and optionally streams and graphs.

use std::ffi::c_void;

use crate::error::Result;

/// A stream as the runtime knows it. A backend that has none does all work at once, and takes any.
pub type RawStream = *mut c_void;

/// A device's memory. Every stream that it is given must be alive and of this device.
pub trait Memory {
    /// At least 16-byte aligned, and never null.
    fn allocate(&self, bytes: usize) -> Result<*mut u8>;

    /// Work that is queued may still use it.
    ///
    /// # Safety
    /// `start` came from `allocate` and is not used again.
    unsafe fn free(&self, start: *mut u8);

    /// # Safety
    /// `to` is on this device and has room for `from`. Runtimes have read ordinary memory by the time that this
    /// returns, but pinned memory must stay as it is until the stream gets there.
    unsafe fn write(&self, stream: RawStream, to: *mut u8, from: &[u8]) -> Result<()>;

    /// # Safety
    /// `from` is on this device and is as long as `to`.
    unsafe fn read(&self, stream: RawStream, from: *const u8, to: &mut [u8]) -> Result<()>;

    /// # Safety
    /// Both are on this device, have `bytes`, and do not overlap.
    unsafe fn copy(&self, stream: RawStream, from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// # Safety
    /// `to` is on this device and has room for `count` words.
    unsafe fn fill(&self, stream: RawStream, to: *mut u32, word: u32, count: usize) -> Result<()>;
}

/// A stream that is destroyed when this is dropped.
pub trait Stream {
    fn raw(&self) -> RawStream;
}

/// Recorded launches.
///
/// # Safety
/// All the memory that they use is still allocated, and any stream is alive and of their device.
pub trait Graph {
    unsafe fn replay(&self, stream: RawStream) -> Result<()>;

    /// The fastest of a few replays on a stream of its own, for which it waits.
    unsafe fn least_us(&self) -> Result<f64>;
}

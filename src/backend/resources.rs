//! What a backend gives out: memory, and optionally streams and graphs.

use std::ffi::c_void;

use crate::error::Result;

/// The runtime's handle of a stream. A backend without streams ignores it.
pub type RawStream = *mut c_void;

/// A device's memory. Every stream passed in must be alive and belong to this device.
pub trait Memory {
    /// The address is at least 16-byte aligned, and never null.
    fn allocate(&self, bytes: usize) -> Result<*mut u8>;

    /// The backend keeps the memory valid for work that is already queued.
    ///
    /// # Safety
    /// `start` came from `allocate` and is not used again.
    unsafe fn free(&self, start: *mut u8);

    /// # Safety
    /// `to` is on this device and has room for `from`. Pageable memory has been read when this returns, but pinned
    /// memory must not change until the stream reaches the copy.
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

/// Launches that were captured for replay.
///
/// # Safety
/// All memory that the launches use is still allocated, and any stream is alive and belongs to their device.
pub trait Graph {
    unsafe fn replay(&self, stream: RawStream) -> Result<()>;

    /// Replays the graph a few times on a new stream, waits, and returns the fastest time.
    unsafe fn min_us(&self) -> Result<f64>;
}

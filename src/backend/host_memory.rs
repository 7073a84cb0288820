//! `Memory` for the backends that compute in host memory.

use std::sync::{Mutex, MutexGuard};
use std::{ptr, slice};

use super::lock::locked;
use super::resources::{Memory, RawStream};
use crate::error::{Error, Result};

pub const CACHE_LINE: usize = 64;

pub struct HostMemory {
    /// Held for each copy and launch, so that threads which share a buffer never race on it.
    access: Mutex<()>,
    allocator: Box<dyn Allocator>,
}

pub(super) trait Allocator: Send + Sync {
    fn allocate(&self, bytes: usize) -> Result<*mut u8>;

    /// # Safety
    /// `start` came from `allocate`, and is not used again.
    unsafe fn free(&self, start: *mut u8);
}

struct Heap;

impl Allocator for Heap {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        let mut start = ptr::null_mut();
        // SAFETY: it writes one address.
        match unsafe { libc::posix_memalign(&mut start, CACHE_LINE, bytes.max(1)) } {
            0 => Ok(start.cast()),
            _ => Err(Error::Unsupported(format!("the host cannot provide {bytes} bytes"))),
        }
    }

    unsafe fn free(&self, start: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { libc::free(start.cast()) }
    }
}

pub trait InHostMemory {
    fn host_memory(&self) -> &HostMemory;
}

impl HostMemory {
    pub fn plain() -> Self {
        Self::new(Heap)
    }

    pub(super) fn new(allocator: impl Allocator + 'static) -> Self {
        Self { access: Mutex::default(), allocator: Box::new(allocator) }
    }

    pub fn lock(&self) -> MutexGuard<'_, ()> {
        locked(&self.access)
    }
}

impl<T: InHostMemory> Memory for T {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        self.host_memory().allocator.allocate(bytes)
    }

    unsafe fn free(&self, start: *mut u8) {
        // SAFETY: the caller's promise. No work is queued, since each launch has ended when it returns.
        unsafe { self.host_memory().allocator.free(start) }
    }

    unsafe fn write(&self, stream: RawStream, to: *mut u8, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(stream, from.as_ptr(), to, from.len()) }
    }

    unsafe fn read(&self, stream: RawStream, from: *const u8, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(stream, from, to.as_mut_ptr(), to.len()) }
    }

    unsafe fn copy(&self, _: RawStream, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        let _guard = self.host_memory().lock();
        // SAFETY: the caller's promise; this device's memory is the process's own.
        unsafe { ptr::copy_nonoverlapping(from, to, bytes) };
        Ok(())
    }

    unsafe fn fill(&self, _: RawStream, to: *mut u32, word: u32, count: usize) -> Result<()> {
        let _guard = self.host_memory().lock();
        // SAFETY: as in `copy`.
        unsafe { slice::from_raw_parts_mut(to, count) }.fill(word);
        Ok(())
    }
}

//! `Memory` for the backends that compute in host memory.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::{ptr, slice};

use super::guarded::Guarded;
use super::lock::locked;
use super::resources::{Memory, RawStream};
use crate::error::{Error, Result};

pub const CACHE_LINE: usize = 64;

pub struct HostMemory {
    /// Held for each copy and launch, so that threads which share a buffer never race on it.
    access: Mutex<()>,
    /// The live allocations by address, if each is to be followed by a guard page.
    guarded: Option<Mutex<HashMap<usize, Guarded>>>,
}

pub trait InHostMemory {
    fn host_memory(&self) -> &HostMemory;
}

impl HostMemory {
    pub fn plain() -> Self {
        Self { access: Mutex::default(), guarded: None }
    }

    pub fn guarded() -> Self {
        Self { guarded: Some(Mutex::default()), ..Self::plain() }
    }

    pub fn lock(&self) -> MutexGuard<'_, ()> {
        locked(&self.access)
    }
}

impl<T: InHostMemory> Memory for T {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        if let Some(allocations) = &self.host_memory().guarded {
            let memory = Guarded::new(bytes)?;
            let start = memory.start();
            locked(allocations).insert(start.addr(), memory);
            return Ok(start);
        }
        let mut start = ptr::null_mut();
        // SAFETY: it writes one address.
        match unsafe { libc::posix_memalign(&mut start, CACHE_LINE, bytes.max(1)) } {
            0 => Ok(start.cast()),
            _ => Err(Error::Unsupported(format!("the host cannot provide {bytes} bytes"))),
        }
    }

    unsafe fn free(&self, start: *mut u8) {
        match &self.host_memory().guarded {
            Some(allocations) => _ = locked(allocations).remove(&start.addr()),
            // SAFETY: the caller's promise. No work is queued, since each launch has ended when it returns.
            None => unsafe { libc::free(start.cast()) },
        }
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

//! An open OpenCL device, and its memory operations.

use std::collections::HashMap;
use std::path::PathBuf;
use std::ptr;
use std::sync::{Arc, Mutex};

use super::api::{Handle, Kernel, NO_EVENT, Properties, call, require_unforked};
use super::memory::{Allocator, Segment};
use crate::arch::GpuArch;
use crate::backend::{DeviceInfo, Memory, RawStream, locked};
use crate::error::Result;
use crate::kernels::opencl::Variant;
use crate::sys::opencl::*;

/// A device is never closed, since its driver may be unloaded before a process's statics are dropped.
pub struct OpenCl {
    pub(super) info: DeviceInfo,
    pub(super) properties: &'static Properties,
    pub(super) arch: GpuArch,
    pub(super) context: Handle<_cl_context>,
    /// The queue is in order, so freed memory can be reused by the next work at once.
    pub(super) queue: Handle<_cl_command_queue>,
    /// The atomic counter from which a CPU's cores take their next block.
    pub(super) block_counter: Segment,
    pub(super) program_cache: Option<PathBuf>,
    pub(super) kernels: Mutex<HashMap<Variant, Arc<Kernel>>>,
    /// Locked from setting a kernel's first argument until the kernel is enqueued.
    pub(super) state: Mutex<State>,
}

pub struct State {
    pub(super) memory: Allocator,
    pub(super) throttle: Throttle,
    pub(super) counter_value: u32,
}

#[derive(Default)]
pub struct Throttle {
    pub launches: u32,
    /// The event of the launch at the previous wait.
    pub last_event: Option<Handle<_cl_event>>,
}

impl OpenCl {
    /// The buffer that holds these bytes, and their offset in it. The buffer lives as long as their allocation.
    pub fn locate(&self, start: *const u8, bytes: usize) -> Result<(cl_mem, usize)> {
        locked(&self.state).memory.locate(start.addr(), bytes)
    }

    /// A buffer outside the pool, for a library that takes no offset.
    pub fn unpooled_buffer(&self, bytes: usize) -> Result<Segment> {
        Segment::new(self.context.0, self.queue.0, bytes.max(4))
    }

    /// Calls `work` with the bytes' buffer and offset, unless there are none: OpenCL rejects an empty command.
    fn with_buffer(
        &self,
        start: *const u8,
        bytes: usize,
        work: impl FnOnce(cl_mem, usize) -> Result<()>,
    ) -> Result<()> {
        if bytes == 0 { Ok(()) } else { self.locate(start, bytes).and_then(|(buffer, at)| work(buffer, at)) }
    }
}

#[cfg(feature = "torch")]
impl OpenCl {
    pub fn properties(&self) -> &'static Properties {
        self.properties
    }

    pub fn memory(&self) -> super::memory::Statistics {
        locked(&self.state).memory.statistics
    }

    /// Returns every unused segment to the driver.
    pub fn empty_cache(&self) {
        locked(&self.state).memory.empty_cache();
    }

    pub fn reset_peaks(&self) {
        let all = &mut locked(&self.state).memory.statistics;
        (all.peak_allocated, all.peak_reserved) = (all.allocated, all.reserved);
    }
}

/// The stream is ignored, since the device has one queue.
impl Memory for OpenCl {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        require_unforked()?;
        let start = locked(&self.state).memory.allocate(bytes, |bytes| self.unpooled_buffer(bytes))?;
        Ok(ptr::without_provenance_mut(start))
    }

    unsafe fn free(&self, start: *mut u8) {
        locked(&self.state).memory.free(start.addr());
    }

    unsafe fn write(&self, _: RawStream, to: *mut u8, from: &[u8]) -> Result<()> {
        let (queue, bytes, from) = (self.queue.0, from.len(), from.as_ptr().cast());
        // SAFETY: the bytes lie in that buffer, and the call returns only once it has read `from`.
        self.with_buffer(to, bytes, |buffer, at| unsafe {
            call!(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, at, bytes, from, 0, NO_EVENT, NO_EVENT))
        })
    }

    unsafe fn read(&self, _: RawStream, from: *const u8, to: &mut [u8]) -> Result<()> {
        let (queue, bytes, to) = (self.queue.0, to.len(), to.as_mut_ptr().cast());
        // SAFETY: as in `write`.
        self.with_buffer(from, bytes, |buffer, at| unsafe {
            call!(clEnqueueReadBuffer(queue, buffer, CL_TRUE, at, bytes, to, 0, NO_EVENT, NO_EVENT))
        })
    }

    unsafe fn copy(&self, _: RawStream, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        self.with_buffer(from, bytes, |source, from| {
            let (queue, (target, to)) = (self.queue.0, self.locate(to, bytes)?);
            // SAFETY: the bytes lie in those buffers.
            unsafe {
                call!(clEnqueueCopyBuffer(queue, source, target, from, to, bytes, 0, NO_EVENT, NO_EVENT))
            }
        })
    }

    unsafe fn fill(&self, _: RawStream, to: *mut u32, word: u32, count: usize) -> Result<()> {
        let (queue, bytes, word) = (self.queue.0, 4 * count, (&raw const word).cast());
        // SAFETY: the bytes lie in that buffer, and the pattern is copied at once.
        self.with_buffer(to.cast(), bytes, |buffer, at| unsafe {
            call!(clEnqueueFillBuffer(queue, buffer, word, 4, at, bytes, 0, NO_EVENT, NO_EVENT))
        })
    }
}

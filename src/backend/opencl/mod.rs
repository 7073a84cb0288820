//! An OpenCL device: one context, one queue and one caching allocator, for all that a process does on it.

mod api;
mod launch;
mod memory;
mod pool;
mod program;
mod settings;

use std::collections::HashMap;
use std::path::PathBuf;
use std::ptr;
use std::sync::{Arc, Mutex};

pub use api::{Found, found, is_forked, numbered, require_unforked};
use api::{Handle, call, create};
use launch::Pace;
pub use launch::Parameter;
use memory::Memory;
pub use memory::{Segment, Statistics};
pub use program::Kernel;
use settings::Settings;

use super::{Argument, Backend, Detail, DeviceInfo, Grid, Platform, RawStream, locked};
use crate::arch::{Arch, GpuArch};
use crate::error::Result;
use crate::kernels::Entry;
use crate::kernels::opencl::Variant;
use crate::sys::opencl::*;

pub static PLATFORM: Platform = Platform {
    name: "opencl",
    forms: "`opencl:N`",
    parse: Platform::numbered,
    describe: |id| {
        let found = numbered(id.index())?;
        Ok(describe(id.index(), found, found.arch()?))
    },
    open: |id| Ok(OpenCl::shared(id.index())?),
};

fn describe(index: u32, found: &Found, arch: GpuArch) -> DeviceInfo {
    let (id, name) = (PLATFORM.device(Detail::Index(index)), format!("{} (OpenCL)", found.name));
    DeviceInfo {
        memory_bytes: Some(found.memory_bytes),
        kernel_compiler: Some(format!("{} {}", found.platform, found.driver)),
        kernels_hash: Some(crate::kernels::opencl::hash(&arch)),
        driver: Some(found.driver.clone()),
        is_gpu: !found.is_cpu,
        ..DeviceInfo::new(id, name, Arch::Gpu(arch))
    }
}

/// It is never closed: a driver may be gone by the time that a process's statics are.
pub struct OpenCl {
    description: DeviceInfo,
    info: &'static Found,
    arch: GpuArch,
    context: Handle<_cl_context>,
    /// In order, so a block that is freed can serve the next work at once.
    queue: Handle<_cl_command_queue>,
    /// The counter that a CPU's cores take blocks by.
    tickets: Segment,
    program_cache: Option<PathBuf>,
    kernels: Mutex<HashMap<Variant, Arc<Kernel>>>,
    /// Held from a kernel's first argument until it is queued.
    state: Mutex<State>,
}

struct State {
    memory: Memory,
    pace: Pace,
    tickets_taken: u32,
}

impl OpenCl {
    /// Each is opened once.
    pub fn shared(index: u32) -> Result<Arc<Self>> {
        static OPENED: Mutex<Vec<(u32, Arc<OpenCl>)>> = Mutex::new(Vec::new());
        require_unforked()?;
        let mut opened = locked(&OPENED);
        if let Some((_, known)) = opened.iter().find(|(own, _)| *own == index) {
            return Ok(known.clone());
        }
        let device = Arc::new(Self::open(index, numbered(index)?.arch()?)?);
        opened.push((index, device.clone()));
        Ok(device)
    }

    /// With memory of its own, and this architecture's kernels.
    pub fn open(index: u32, arch: GpuArch) -> Result<Self> {
        let (info, settings) = (numbered(index)?, Settings::read()?);
        let (memory, id) = (Memory::new(index, info, &settings), info.id());
        // SAFETY: the device was listed.
        let context = unsafe { create!(clCreateContext(ptr::null(), 1, &id, None, ptr::null_mut()))? };
        // SAFETY: the context is that device's.
        let queue = unsafe { create!(clCreateCommandQueue(context.0, id, 0))? };
        let state = Mutex::new(State { memory, pace: Pace::default(), tickets_taken: 0 });
        let tickets = Segment::new(context.0, queue.0, 4)?;
        let program_cache = settings.program_cache;
        Ok(Self {
            description: describe(index, info, arch),
            info,
            arch,
            context,
            queue,
            tickets,
            program_cache,
            kernels: Mutex::default(),
            state,
        })
    }

    pub fn found(&self) -> &'static Found {
        self.info
    }

    pub fn memory(&self) -> Statistics {
        locked(&self.state).memory.statistics
    }

    /// Gives the driver back every segment that holds nothing.
    pub fn empty_cache(&self) {
        locked(&self.state).memory.empty_cache();
    }

    pub fn reset_peaks(&self) {
        let all = &mut locked(&self.state).memory.statistics;
        (all.peak_allocated, all.peak_reserved) = (all.allocated, all.reserved);
    }

    /// The buffer that these bytes lie in, and where. It lasts as long as their allocation.
    pub fn locate(&self, start: *const u8, bytes: usize) -> Result<(cl_mem, usize)> {
        locked(&self.state).memory.locate(start.addr(), bytes)
    }

    /// A buffer outside the pool, for a library that takes no offset.
    pub fn lone_buffer(&self, bytes: usize) -> Result<Segment> {
        Segment::new(self.context.0, self.queue.0, bytes.max(4))
    }

    /// OpenCL refuses a command on no bytes.
    fn on_bytes(
        &self,
        start: *const u8,
        bytes: usize,
        work: impl FnOnce(cl_mem, usize) -> Result<()>,
    ) -> Result<()> {
        if bytes == 0 { Ok(()) } else { self.locate(start, bytes).and_then(|(buffer, at)| work(buffer, at)) }
    }
}

const NO_EVENT: *mut cl_event = ptr::null_mut();

/// Every stream is the one queue.
impl super::Memory for OpenCl {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        require_unforked()?;
        locked(&self.state)
            .memory
            .allocate(bytes, |bytes| self.lone_buffer(bytes))
            .map(ptr::without_provenance_mut)
    }

    unsafe fn free(&self, start: *mut u8) {
        locked(&self.state).memory.free(start.addr());
    }

    unsafe fn write(&self, _: RawStream, to: *mut u8, from: &[u8]) -> Result<()> {
        let (queue, bytes, from) = (self.queue.0, from.len(), from.as_ptr().cast());
        // SAFETY: the bytes lie in that buffer, and the call returns only once it has read `from`.
        self.on_bytes(to, bytes, |buffer, at| unsafe {
            call!(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, at, bytes, from, 0, NO_EVENT, NO_EVENT))
        })
    }

    unsafe fn read(&self, _: RawStream, from: *const u8, to: &mut [u8]) -> Result<()> {
        let (queue, bytes, to) = (self.queue.0, to.len(), to.as_mut_ptr().cast());
        // SAFETY: as in `write`.
        self.on_bytes(from, bytes, |buffer, at| unsafe {
            call!(clEnqueueReadBuffer(queue, buffer, CL_TRUE, at, bytes, to, 0, NO_EVENT, NO_EVENT))
        })
    }

    unsafe fn copy(&self, _: RawStream, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        self.on_bytes(from, bytes, |source, from| {
            let (target, to) = self.locate(to, bytes)?;
            // SAFETY: the bytes lie in those buffers.
            unsafe {
                call!(clEnqueueCopyBuffer(
                    self.queue.0,
                    source,
                    target,
                    from,
                    to,
                    bytes,
                    0,
                    NO_EVENT,
                    NO_EVENT
                ))
            }
        })
    }

    unsafe fn fill(&self, _: RawStream, to: *mut u32, word: u32, count: usize) -> Result<()> {
        let (queue, bytes, word) = (self.queue.0, 4 * count, (&raw const word).cast());
        // SAFETY: the bytes lie in that buffer, and the pattern is copied at once.
        self.on_bytes(to.cast(), bytes, |buffer, at| unsafe {
            call!(clEnqueueFillBuffer(queue, buffer, word, 4, at, bytes, 0, NO_EVENT, NO_EVENT))
        })
    }
}

impl Backend for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.description
    }

    fn arch(&self) -> Result<Arch> {
        require_unforked().map(|()| Arch::Gpu(self.arch))
    }

    fn own_stream(&self) -> RawStream {
        self.queue.0.cast()
    }

    unsafe fn launch(&self, _: RawStream, entry: &Entry, grid: Grid, argument: Argument) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_on_table(entry, grid, argument) }
    }

    unsafe fn synchronize(&self, _: RawStream) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(clFinish(self.queue.0)) }
    }
}

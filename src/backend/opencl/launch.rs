//! Enqueues kernels, and our entry points on a table.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{ptr, thread};

use super::api::{Handle, Kernel, NO_EVENT, call, require_unforked};
use super::device::{OpenCl, State, Throttle};
use super::memory::MAX_SEGMENTS;
use crate::arch::{Arch, Precision};
use crate::backend::compiling::compiling;
use crate::backend::{Argument, Backend, DeviceInfo, Grid, RawStream, locked};
use crate::error::{Error, Result};
use crate::kernels::Entry;
use crate::kernels::opencl::{Variant, View};
use crate::sys::opencl::*;

/// Some drivers start no work until the queue is flushed.
const LAUNCHES_PER_FLUSH: u32 = 16;
/// Each queued launch takes driver memory, and some drivers let the host run ahead without limit.
const LAUNCHES_PER_WAIT: u32 = 1024;
/// PoCL gives its first thread more than an even share of a launch's groups.
const GROUPS_PER_CORE: usize = 4;

/// Sets a kernel's arguments in order. The device's state must be locked meanwhile.
pub(super) struct Arguments<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) next: u32,
}

impl Arguments<'_> {
    pub(super) fn push<T: ?Sized>(&mut self, value: &T) -> Result<()> {
        self.next += 1;
        let (bytes, start) = (size_of_val(value), ptr::from_ref(value).cast());
        // SAFETY: the driver copies only the value's bytes, and no other thread is using the kernel.
        unsafe { call!(clSetKernelArg(self.kernel.handle.0, self.next - 1, bytes, start)) }
    }
}

/// Returns once the event's command is running, complete or has failed.
///
/// # Safety
/// The event is alive.
unsafe fn wait_for_start(event: cl_event) -> Result<()> {
    loop {
        let (mut status, what) = (0 as cl_int, CL_EVENT_COMMAND_EXECUTION_STATUS);
        // SAFETY: the caller's promise, and the call is given the size of `status`.
        unsafe {
            call!(clGetEventInfo(
                event,
                what,
                size_of::<cl_int>(),
                (&raw mut status).cast(),
                ptr::null_mut()
            ))?
        };
        if status <= CL_RUNNING as cl_int {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(1));
    }
}

impl OpenCl {
    /// # Safety
    /// The kernel belongs to this device, has its arguments set, and stays within allocated memory.
    pub(super) unsafe fn enqueue(
        &self,
        throttle: &mut Throttle,
        kernel: &Kernel,
        groups: usize,
        threads: usize,
    ) -> Result<()> {
        if groups == 0 {
            return Ok(());
        }
        if !kernel.has_been_launched.swap(true, Relaxed) {
            // SAFETY: the caller's promise.
            return unsafe { self.enqueue_first(kernel, groups, threads) };
        }
        throttle.launches = (throttle.launches + 1) % LAUNCHES_PER_WAIT;
        let (queue, mut event) = (self.queue.0, ptr::null_mut());
        let signal = if throttle.launches == 0 { &raw mut event } else { NO_EVENT };
        // SAFETY: the caller's promise. Each event is released once, after its wait.
        unsafe {
            self.enqueue_range(kernel, groups, threads, signal)?;
            if throttle.launches.is_multiple_of(LAUNCHES_PER_FLUSH) {
                call!(clFlush(queue))?;
            }
            if throttle.launches == 0
                && let Some(Handle(previous)) = throttle.last_event.replace(Handle(event))
            {
                call!(clWaitForEvents(1, &previous)).and(call!(clReleaseEvent(previous)))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `enqueue`. `event` is null or can be written.
    unsafe fn enqueue_range(
        &self,
        kernel: &Kernel,
        groups: usize,
        threads: usize,
        event: *mut cl_event,
    ) -> Result<()> {
        let (queue, kernel, size) = (self.queue.0, kernel.handle.0, groups * threads);
        // SAFETY: the caller's promise.
        unsafe {
            call!(clEnqueueNDRangeKernel(queue, kernel, 1, ptr::null(), &size, &threads, 0, NO_EVENT, event))
        }
    }

    /// A driver may finish compiling a kernel at its first launch. PoCL does that on its own threads, after the
    /// earlier work has ended and before it reports the kernel as running.
    ///
    /// # Safety
    /// As for `enqueue`.
    unsafe fn enqueue_first(&self, kernel: &Kernel, groups: usize, threads: usize) -> Result<()> {
        let (queue, subject, mut event) = (self.queue.0, || self.subject(), ptr::null_mut());
        // SAFETY: the caller's promise. The event is released once, after its last use.
        unsafe {
            if !self.properties.is_pocl() {
                return compiling(subject, || self.enqueue_range(kernel, groups, threads, NO_EVENT));
            }
            call!(clFinish(queue))?;
            compiling(subject, || {
                self.enqueue_range(kernel, groups, threads, &raw mut event)?;
                call!(clFlush(queue)).and_then(|()| wait_for_start(event)).and(call!(clReleaseEvent(event)))
            })
        }
    }

    pub(super) fn compiled(&self, entry: &Entry, variant: Variant) -> Result<Arc<Kernel>> {
        let mut kernels = locked(&self.kernels);
        if let Some(kernel) = kernels.get(&variant) {
            return Ok(kernel.clone());
        }
        if entry.precision == Precision::F64 && !self.properties.has_f64 {
            return Err(Error::Unsupported(format!("{} has no f64", self.properties.name)));
        }
        let source = variant.source(entry, self.arch.family, self.properties.vector_floats);
        let kernel = self.kernel(&source, &[], entry.name)?;
        Ok(kernels.entry(variant).or_insert(kernel.into()).clone())
    }

    /// Sets the arguments in the order of `opencl/entry.cl`, and launches. With split-K, a second launch does the
    /// reduction, since OpenCL does not promise that a block sees another's writes within a launch.
    ///
    /// # Safety
    /// The kernel was built from `entry` for this many buffers, and takes the structs that `push_structs` sets.
    pub(super) unsafe fn enqueue_entry(
        &self,
        state: &mut State,
        (entry, kernel): (&Entry, &Kernel),
        grid: Grid,
        buffers: &[cl_mem],
        push_structs: impl Fn(&mut Arguments) -> Result<()>,
    ) -> Result<()> {
        let mut arguments = Arguments { kernel, next: 0 };
        push_structs(&mut arguments)?;
        buffers.iter().chain(&[self.block_counter.buffer()]).try_for_each(|buffer| arguments.push(buffer))?;
        arguments.push(&grid.blocks)?;
        let (is_serial, blocks) = (Variant::is_serial(entry, self.arch.family), grid.blocks as usize);
        let (groups, threads) = match is_serial {
            true => (blocks.min(GROUPS_PER_CORE * self.arch.cus as usize), 1),
            false => (blocks, grid.threads as usize),
        };
        for pass in 0..=u32::from(grid.is_split) {
            let mut last = Arguments { ..arguments };
            last.push(&state.counter_value).and_then(|()| last.push(&pass))?;
            // SAFETY: the caller's promise.
            unsafe { self.enqueue(&mut state.throttle, kernel, groups, threads)? };
            if is_serial {
                // Each work-group increments the counter once more, to find that no blocks are left.
                state.counter_value = state.counter_value.wrapping_add((blocks + groups) as u32);
            }
        }
        Ok(())
    }
}

impl Backend for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn arch(&self) -> Result<Arch> {
        require_unforked().map(|()| Arch::Gpu(self.arch))
    }

    fn main_stream(&self) -> RawStream {
        self.queue.0.cast()
    }

    unsafe fn launch(&self, _: RawStream, entry: &Entry, grid: Grid, argument: Argument) -> Result<()> {
        let dtype = match argument {
            Argument::Table(launch) => launch.dtype,
            Argument::Recurrence(layer) => layer.dtype,
            _ => return Err(Error::Unsupported(format!("OpenCL has no `{}` kernel", entry.name))),
        };
        let view = if entry.is_convolution { View::Images } else { View::Matrices };
        let kernel = self.compiled(entry, Variant::new(entry, dtype, view, MAX_SEGMENTS))?;
        let mut state = locked(&self.state);
        let buffers = state.memory.all_buffers()?;
        // SAFETY: the caller's promise.
        unsafe {
            self.enqueue_entry(&mut state, (entry, &kernel), grid, &buffers, |arguments| match argument {
                Argument::Table(launch) => arguments.push(launch),
                Argument::Recurrence(layer) => arguments.push(layer),
                _ => unreachable!("it was refused"),
            })
        }
    }

    unsafe fn synchronize(&self, _: RawStream) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(clFinish(self.queue.0)) }
    }
}

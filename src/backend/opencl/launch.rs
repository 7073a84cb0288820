//! Queues kernels: any with its own parameters, and the entry points with a table or with one run.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use super::api::{Handle, Kernel, NO_EVENT, call, require_unforked};
use super::device::{OpenCl, Pace, State};
use super::memory::{MOST_SEGMENTS, in_slot};
use crate::arch::{Arch, Precision};
use crate::backend::{Argument, Backend, DeviceInfo, Grid, RawStream, locked};
use crate::error::{Error, Result};
use crate::kernels::Entry;
use crate::kernels::opencl::{Variant, View};
use crate::sys::kernel::{Contraction, ElementType, ProblemDesc};
use crate::sys::opencl::*;

/// Some drivers start nothing until they are told to.
const LAUNCHES_TO_A_FLUSH: u32 = 16;
/// A driver keeps memory for each launch that is queued, and some let the host run ahead without end.
const LAUNCHES_TO_A_WAIT: u32 = 1024;
/// PoCL gives its first thread more than an even share of a launch's groups.
const GROUPS_FOR_A_CORE: usize = 4;

#[derive(Clone, Copy)]
pub enum Parameter<'a> {
    /// Fills two: `__global char* base, ulong offset`. Null gives null and 0.
    Address(*const u8),
    Bytes(&'a [u8]),
}

/// Sets a kernel's arguments in turn. The device's state is held meanwhile.
struct Call<'a> {
    kernel: &'a Kernel,
    next: u32,
}

impl Call<'_> {
    fn push<T: ?Sized>(&mut self, value: &T) -> Result<()> {
        self.next += 1;
        let (bytes, start) = (size_of_val(value), ptr::from_ref(value).cast());
        // SAFETY: the driver copies just the value's bytes, and no other thread is at the kernel.
        unsafe { call!(clSetKernelArg(self.kernel.0.0, self.next - 1, bytes, start)) }
    }
}

impl OpenCl {
    /// Queues `groups` groups of `threads` threads.
    ///
    /// # Safety
    /// The kernel is this device's and takes these parameters, and on them it stays within allocated memory.
    pub unsafe fn run(
        &self,
        kernel: &Kernel,
        groups: usize,
        threads: usize,
        all: &[Parameter],
    ) -> Result<()> {
        let (mut state, mut call) = (locked(&self.state), Call { kernel, next: 0 });
        for &parameter in all {
            match parameter {
                Parameter::Bytes(bytes) => call.push(bytes)?,
                Parameter::Address(start) => {
                    let (buffer, offset) = state.memory.locate_or_null(start.addr())?;
                    call.push(&buffer).and_then(|()| call.push(&offset))?;
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(&mut state.pace, kernel, groups, threads) }
    }

    /// # Safety
    /// As for `run`, and its arguments are set.
    unsafe fn enqueue(&self, pace: &mut Pace, kernel: &Kernel, groups: usize, threads: usize) -> Result<()> {
        if groups == 0 {
            return Ok(());
        }
        pace.launches = (pace.launches + 1) % LAUNCHES_TO_A_WAIT;
        let (queue, size, mut event) = (self.queue.0, groups * threads, ptr::null_mut());
        let signal = if pace.launches == 0 { &raw mut event } else { NO_EVENT };
        // SAFETY: the caller's promise. Each event is released once, after its wait.
        unsafe {
            let (kernel, offset) = (kernel.0.0, ptr::null());
            call!(clEnqueueNDRangeKernel(queue, kernel, 1, offset, &size, &threads, 0, NO_EVENT, signal))?;
            if pace.launches.is_multiple_of(LAUNCHES_TO_A_FLUSH) {
                call!(clFlush(queue))?;
            }
            match (pace.launches == 0).then(|| pace.earlier.replace(Handle(event))).flatten() {
                Some(Handle(earlier)) => {
                    call!(clWaitForEvents(1, &earlier)).and(call!(clReleaseEvent(earlier)))
                }
                None => Ok(()),
            }
        }
    }

    fn built(&self, entry: &Entry, variant: Variant) -> Result<Arc<Kernel>> {
        let mut kernels = locked(&self.kernels);
        if let Some(known) = kernels.get(&variant) {
            return Ok(known.clone());
        }
        if entry.precision == Precision::F64 && !self.info.has_f64 {
            return Err(Error::Unsupported(format!("{} has no f64", self.info.name)));
        }
        let kernel =
            self.kernel(&variant.source(entry, self.arch.family, self.info.vector), &[], entry.name)?;
        Ok(kernels.entry(variant).or_insert(kernel.into()).clone())
    }

    /// A launch of one run, which goes as an argument, and so needs no copy to the device first.
    ///
    /// # Safety
    /// As for `Backend::launch`, with `run` for the table. With a contraction, `entry` is not the thin loop.
    pub unsafe fn launch_alone(
        &self,
        entry: &Entry,
        grid: Grid,
        dtype: ElementType,
        mut run: ProblemDesc,
        contraction: Option<&Contraction>,
    ) -> Result<()> {
        let mut buffers = [ptr::null_mut(); 8];
        let view = if contraction.is_some() { View::Tensors } else { View::LoneMatrices };
        let kernel = self.built(entry, Variant::new(entry, dtype, view, buffers.len()))?;
        let mut state = locked(&self.state);
        let mut moved = |slot: usize, start: *const c_char| {
            buffers[slot] = state.memory.locate_or_null(start.addr())?.0;
            Ok::<*mut c_char, Error>(ptr::without_provenance_mut(in_slot(start.addr(), slot)))
        };
        (run.a.start, run.b.start) = (moved(0, run.a.start)?, moved(1, run.b.start)?);
        (run.c.start, run.c.bias) = (moved(2, run.c.start)?, moved(3, run.c.bias)?);
        run.partials = moved(4, run.partials)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.enqueue_entry(&mut state, (entry, &kernel), grid, &buffers, |call| match contraction {
                Some(&contraction) => call.push(&Contraction { run: desc, ..contraction }),
                None => call.push(&run),
            })
        }
    }

    /// In the order of `opencl/entry.cl`. Where k is split, a second launch adds the parts: within one,
    /// OpenCL does not promise that a block sees what another wrote.
    ///
    /// # Safety
    /// The kernel is the entry point's, for this many buffers and the records that `push_records` gives.
    unsafe fn enqueue_entry(
        &self,
        state: &mut State,
        (entry, kernel): (&Entry, &Kernel),
        grid: Grid,
        buffers: &[cl_mem],
        push_records: impl Fn(&mut Call) -> Result<()>,
    ) -> Result<()> {
        let mut call = Call { kernel, next: 0 };
        push_records(&mut call)?;
        buffers.iter().chain(&[self.tickets.buffer()]).try_for_each(|buffer| call.push(buffer))?;
        call.push(&grid.blocks)?;
        let (is_serial, blocks) = (Variant::is_serial(entry, self.arch.family), grid.blocks as usize);
        let (groups, threads) = match is_serial {
            true => (blocks.min(GROUPS_FOR_A_CORE * self.arch.cus as usize), 1),
            false => (blocks, grid.threads as usize),
        };
        for pass in 0..=u32::from(grid.is_split) {
            let mut last = Call { ..call };
            last.push(&state.tickets_taken).and_then(|()| last.push(&pass))?;
            // SAFETY: the caller's promise.
            unsafe { self.enqueue(&mut state.pace, kernel, groups, threads)? };
            if is_serial {
                // Each group takes one more, by which it finds that none are left.
                state.tickets_taken = state.tickets_taken.wrapping_add((blocks + groups) as u32);
            }
        }
        Ok(())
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
        let dtype = match argument {
            Argument::Runs(launch) => launch.dtype,
            Argument::Recurrence(layer) => layer.dtype,
            _ => return Err(Error::Unsupported(format!("OpenCL has no `{}` kernel", entry.name))),
        };
        let view = if entry.convolves { View::Images } else { View::Matrices };
        let kernel = self.built(entry, Variant::new(entry, dtype, view, MOST_SEGMENTS))?;
        let mut state = locked(&self.state);
        let buffers = state.memory.all_buffers()?;
        // SAFETY: the caller's promise.
        unsafe {
            self.enqueue_entry(&mut state, (entry, &kernel), grid, &buffers, |call| match argument {
                Argument::Runs(launch) => call.push(launch),
                Argument::Recurrence(layer) => call.push(layer),
                _ => unreachable!("it was refused"),
            })
        }
    }

    unsafe fn synchronize(&self, _: RawStream) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(clFinish(self.queue.0)) }
    }
}

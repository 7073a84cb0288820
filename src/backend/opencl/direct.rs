//! Launches that take their operands as kernel arguments and need no table, as PyTorch's operators do.

use std::ffi::c_char;
use std::ptr;

use super::api::Kernel;
use super::device::OpenCl;
use super::launch::Arguments;
use super::memory::{Allocator, with_slot};
use crate::backend::{Grid, locked};
use crate::error::{Error, Result};
use crate::kernels::Entry;
use crate::kernels::opencl::{Variant, View};
use crate::sys::kernel::{Contraction, ElementType, ProblemDesc, Ragged};
use crate::sys::opencl::cl_mem;

#[derive(Clone, Copy)]
pub enum Parameter<'a> {
    /// Sets two kernel parameters, `__global char* base, ulong offset`. Null gives null and 0.
    Address(*const u8),
    Bytes(&'a [u8]),
}

/// How a single problem's kernel finds its operands. The descriptor within each of these is ignored.
#[derive(Clone, Copy)]
pub enum SingleView<'a> {
    Matrices,
    Tensors(&'a Contraction),
    Experts(&'a Ragged),
}

impl Allocator {
    fn locate_or_null(&self, address: usize) -> Result<(cl_mem, usize)> {
        if address == 0 { Ok((ptr::null_mut(), 0)) } else { self.locate(address, 0) }
    }
}

impl OpenCl {
    /// Enqueues `groups` work-groups of `threads` threads.
    ///
    /// # Safety
    /// The kernel belongs to this device, takes these parameters, and stays within allocated memory.
    pub unsafe fn run(
        &self,
        kernel: &Kernel,
        groups: usize,
        threads: usize,
        parameters: &[Parameter],
    ) -> Result<()> {
        let (mut state, mut arguments) = (locked(&self.state), Arguments { kernel, next: 0 });
        for &parameter in parameters {
            match parameter {
                Parameter::Bytes(bytes) => arguments.push(bytes)?,
                Parameter::Address(start) => {
                    let (buffer, offset) = state.memory.locate_or_null(start.addr())?;
                    arguments.push(&buffer).and_then(|()| arguments.push(&offset))?;
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(&mut state.throttle, kernel, groups, threads) }
    }

    /// Launches a single problem. Its descriptor is a kernel argument, so no table has to be uploaded first.
    ///
    /// # Safety
    /// As for `Backend::launch`, with `desc` as the table. Only for plain matrices may `entry` be the skinny loop.
    pub unsafe fn launch_single(
        &self,
        entry: &Entry,
        grid: Grid,
        dtype: ElementType,
        mut desc: ProblemDesc,
        view: SingleView,
    ) -> Result<()> {
        let mut buffers = [ptr::null_mut(); 8];
        let (kind, ends) = match view {
            SingleView::Matrices => (View::SingleProblem, ptr::null()),
            SingleView::Tensors(_) => (View::Tensors, ptr::null()),
            SingleView::Experts(ragged) => (View::Experts, ragged.ends),
        };
        let kernel = self.compiled(entry, Variant::new(entry, dtype, kind, buffers.len()))?;
        let mut state = locked(&self.state);
        let mut relocate = |slot: usize, start: *const c_char| {
            buffers[slot] = state.memory.locate_or_null(start.addr())?.0;
            Ok::<*mut c_char, Error>(ptr::without_provenance_mut(with_slot(start.addr(), slot)))
        };
        (desc.a.start, desc.b.start) = (relocate(0, desc.a.start)?, relocate(1, desc.b.start)?);
        (desc.c.start, desc.c.bias) = (relocate(2, desc.c.start)?, relocate(3, desc.c.bias)?);
        desc.partials = relocate(4, desc.partials)?;
        let ends = relocate(5, ends.cast())?.cast_const().cast();
        // SAFETY: the caller's promise.
        unsafe {
            self.enqueue_entry(&mut state, (entry, &kernel), grid, &buffers, |arguments| match view {
                SingleView::Matrices => arguments.push(&desc),
                SingleView::Tensors(&contraction) => arguments.push(&Contraction { desc, ..contraction }),
                SingleView::Experts(&ragged) => arguments.push(&Ragged { desc, ends, ..ragged }),
            })
        }
    }
}

//! Calls whose operands, scratch and stream are all lent by the caller, and may differ each time, as PyTorch's do.
//!
//! They only launch kernels, and tables travel as those kernels' arguments. So a graph that captures a call needs
//! nothing of it afterwards, not even its plan.

mod products;
mod rnn;

pub use products::{LentExperts, LentGroup};
pub use rnn::{LentRnn, RnnCall};

use crate::backend::{Argument, Queue, RawStream};
use crate::error::{Error, Result};
use crate::kernels::{Entry, TABLE_UPLOAD};
use crate::plan::Plan;
use crate::sys::kernel::{CHUNK_VECTORS, Launch, UploadChunk};

/// Scratch starts on so many bytes, and is written in pieces of as many.
const PIECE_BYTES: usize = 16;

/// A planned call. It has no memory on the device, and never changes.
pub trait Lent {
    fn scratch_bytes(&self) -> usize;

    /// How many addresses `enqueue` takes.
    fn operands(&self) -> usize;

    /// # Safety
    /// The stream is alive and of the device that this was planned for. Until the stream is done, that device has the
    /// scratch and each operand, as large as was planned. Nothing that is written overlaps anything else.
    unsafe fn enqueue(&self, loan: Loan, operands: &[*mut u8]) -> Result<()>;
}

/// Where a call runs.
#[derive(Clone, Copy)]
pub struct Loan<'a> {
    /// For its device and its alarm. Its own stream is not used.
    pub queue: &'a Queue,
    pub stream: RawStream,
    pub scratch: *mut u8,
}

impl Loan<'_> {
    /// # Safety
    /// As for `Lent::enqueue`.
    pub unsafe fn run(self, call: &dyn Lent, operands: &[*mut u8]) -> Result<()> {
        if operands.len() != call.operands() {
            let (planned, given) = (call.operands(), operands.len());
            return Err(Error::Invalid(format!("the plan has {planned} operands, and {given} were given")));
        }
        require_start("the scratch", self.scratch, call.scratch_bytes() > 0, PIECE_BYTES)?;
        // SAFETY: the caller's promise.
        unsafe { call.enqueue(self, operands) }
    }

    /// Starts the scratch with `table`, which is whole pieces, and then has zeros up to the byte `zeroed`.
    ///
    /// # Safety
    /// The scratch is that long, in whole pieces.
    unsafe fn deliver(self, table: &[u8], zeroed: usize) -> Result<()> {
        const ROOM: usize = CHUNK_VECTORS as usize * PIECE_BYTES;
        let mut chunk = UploadChunk::default();
        for (start, given) in (0..).step_by(ROOM).zip(table.chunks(ROOM)) {
            let bytes = if start + given.len() == table.len() { zeroed - start } else { given.len() };
            bytemuck::cast_slice_mut(chunk.words.as_flattened_mut())[..given.len()].copy_from_slice(given);
            chunk.to = self.scratch.wrapping_add(start).cast();
            [chunk.given, chunk.vectors] = [given.len(), bytes].map(|own| own.div_ceil(PIECE_BYTES) as u32);
            // SAFETY: the caller's promise.
            unsafe { self.prepare(&TABLE_UPLOAD, chunk.vectors, Argument::UploadChunk(&chunk)) }?;
        }
        Ok(())
    }

    /// Launches a kernel of `hip/setup.h` with at least so many threads.
    ///
    /// # Safety
    /// As for `Backend::launch`.
    unsafe fn prepare(self, entry: &Entry, threads: u32, argument: Argument) -> Result<()> {
        let grid = super::setup_grid(entry, &self.queue.device.arch()?, threads);
        // SAFETY: the caller's promise.
        unsafe { self.queue.device.launch(self.stream, entry, grid, argument) }
    }

    /// # Safety
    /// As for `Backend::launch`.
    unsafe fn multiply(self, plan: &Plan, argument: &Launch) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.queue.device.launch(self.stream, plan.entry, super::grid_of(plan), Argument::Runs(argument))
        }
    }
}

fn require_start(name: &str, start: *const u8, is_used: bool, alignment: usize) -> Result<()> {
    match is_used && (start.is_null() || !start.addr().is_multiple_of(alignment)) {
        true => Err(Error::Invalid(format!("{name} is null, or does not start on {alignment} bytes"))),
        false => Ok(()),
    }
}

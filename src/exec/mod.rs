//! A plan on a device: bind it once, then run it.

mod operands;
mod overlap;
mod recurrent;
mod sequence;
#[cfg(test)]
pub mod tests;
pub mod unbound;
mod weights;

use std::sync::Arc;

pub use operands::{Located, Views};
pub use recurrent::{BoundLayer, Stepwise};
pub use sequence::{ALIGNMENT, Sequence, upload_all};
pub use weights::{packed_filters, require_range, round_into};

use crate::arch::Arch;
use crate::backend::{Argument, Buffer, Grid, Queue, RawStream};
use crate::error::{Error, Result};
use crate::kernels::{EXPERTS, Entry};
use crate::plan::Plan;
use crate::sys::kernel::{Launch, ProblemDesc, Timestamp};

// SAFETY: the kernels' structs are numbers and addresses, and the assertion shows that they have no padding.
unsafe impl bytemuck::NoUninit for ProblemDesc {}
const _: () = assert!(size_of::<ProblemDesc>() == 12 * 8 + 27 * 4 + 4);
// SAFETY: it is three words, and any bits are valid for each.
unsafe impl bytemuck::Zeroable for Timestamp {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Timestamp {}

/// A group of products, ready to run as one launch on one stream.
pub struct GroupedGemm {
    queue: Arc<Queue>,
    /// Of the launch that first writes the table, in a plan of experts.
    experts_grid: Option<Grid>,
    entry: &'static Entry,
    grid: Grid,
    argument: Launch,
    workspace: Buffer<u8>,
    /// The part of the workspace that holds split-K slices.
    partials: Buffer<u8>,
    _operands: (Vec<Views>, Option<Buffer<i32>>),
}

// SAFETY: the argument's addresses are only handed to the device, and nothing here changes after `bind`.
unsafe impl Send for GroupedGemm {}
// SAFETY: as above. Launches from several threads take turns on the one stream, so none shares the scratch.
unsafe impl Sync for GroupedGemm {}

fn require_arch(planned: &Arch, queue: &Queue) -> Result<()> {
    match queue.device.arch()?.name() {
        own if own == planned.name() => Ok(()),
        own => Err(Error::Invalid(format!("the plan is for {}, and the stream is on {own}", planned.name()))),
    }
}

/// All ones are NaN in every type.
fn poison(queue: &Queue, scratch: &Buffer<u8>) -> Result<()> {
    if scratch.is_empty() { Ok(()) } else { queue.fill(scratch, u32::MAX) }
}

pub fn grid_of(plan: &Plan) -> Grid {
    Grid { is_split: plan.is_split(), ..Grid::new(plan.blocks(), plan.threads, plan.lds_bytes) }
}

/// At least so many threads of a kernel that prepares another launch's memory.
fn setup_grid(entry: &Entry, arch: &Arch, threads: u32) -> Grid {
    let lds_bytes =
        arch.gpu().map_or(0, |gpu| entry.lds_bytes(gpu.family, entry.threads, entry.largest_tile()));
    Grid::new(threads.div_ceil(entry.threads), entry.threads, lds_bytes)
}

impl GroupedGemm {
    /// `problems` has the operands of each of the plan's. `row_counts` are for a plan of experts.
    pub fn bind(
        plan: &Plan,
        queue: &Arc<Queue>,
        problems: Vec<Views>,
        row_counts: Option<&Buffer<i32>>,
    ) -> Result<Self> {
        require_arch(&plan.arch, queue)?;
        let addresses = operands::check(plan, queue, &problems, row_counts)?;
        queue.require_no_capture()?;
        let layout = plan.workspace();
        let workspace = queue.take_workspace(layout.bytes)?;
        let records = plan.records(layout, workspace.as_ptr(), &addresses);
        // The table, and zeros for the counters.
        let mut start = bytemuck::cast_slice::<ProblemDesc, u8>(&records).to_vec();
        start.resize(layout.partials, 0);
        // SAFETY: the workspace is longer, and `start` is ordinary memory.
        unsafe { queue.device.write(queue.stream(), workspace.as_ptr(), &start)? };
        let counts =
            row_counts.filter(|_| plan.experts.is_some()).map_or(std::ptr::null_mut(), Buffer::as_ptr);
        Ok(Self {
            queue: queue.clone(),
            experts_grid: plan.experts.map(|_| setup_grid(&EXPERTS, &plan.arch, 1)),
            entry: plan.entry,
            grid: grid_of(plan),
            argument: Launch { row_counts: counts, ..plan.argument(&records, workspace.as_ptr().cast()) },
            partials: workspace.slice(layout.partials..layout.bytes)?,
            workspace,
            _operands: (problems, row_counts.cloned()),
        })
    }

    /// Only launches: it neither allocates nor waits, so a graph can capture it.
    pub fn run(&self) -> Result<()> {
        // SAFETY: the stream is its own.
        unsafe { self.run_on(self.queue.stream()) }
    }

    /// # Safety
    /// The stream is alive and of its device, and it runs on no other at the same time.
    unsafe fn run_on(&self, stream: RawStream) -> Result<()> {
        self.launch(stream, &self.argument)
    }

    /// Enqueues filling the split-K scratch with NaN. A reduction that came too early would otherwise read the last
    /// launch's slices, which are right.
    pub fn poison_scratch(&self) -> Result<()> {
        poison(&self.queue, &self.partials)
    }

    /// Runs it, waits, and returns when and where each block ran.
    pub fn trace(&self) -> Result<Vec<Timestamp>> {
        let timestamps = self.queue.zeros(self.grid.blocks as usize)?;
        // The last of a few in a row, so that caches and clocks are as they are when it is timed.
        (0..3).try_for_each(|_| {
            self.launch(self.queue.stream(), &Launch { timestamps: timestamps.as_ptr(), ..self.argument })
        })?;
        self.queue.download(&timestamps)
    }

    fn launch(&self, stream: RawStream, argument: &Launch) -> Result<()> {
        if self.grid.blocks == 0 {
            return Ok(());
        }
        let device = &self.queue.device;
        // SAFETY: `bind` checked the plan and every operand against the device, and `self` keeps all of that
        // memory, as freeing any waits for the launch. Timestamps, if any, have room for every block. Whatever the row
        // counts are, the table that is made from them stays within the operands and the grid.
        unsafe {
            if let Some(grid) = self.experts_grid {
                let untraced = Launch { timestamps: std::ptr::null_mut(), ..*argument };
                device.launch(stream, &EXPERTS, grid, Argument::Runs(&untraced))?;
            }
            device.launch(stream, self.entry, self.grid, Argument::Runs(argument))
        }
    }
}

impl Drop for GroupedGemm {
    fn drop(&mut self) {
        self.queue.give_back(self.workspace.clone());
    }
}

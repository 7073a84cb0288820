//! What a kernel is given for one block: its launch's table, and the thread's scratch.

use std::ops::Range;
use std::slice;

use crate::backend::Argument;
use crate::sys::kernel::{Launch, ProblemDesc};

/// # Safety
/// As for `Backend::launch`, and nothing else uses the scratch.
pub type Kernel = unsafe fn(&Work);

pub struct Work<'a> {
    pub argument: Argument<'a>,
    /// Of the whole launch.
    pub blocks: u32,
    pub block: u32,
    /// The block that this thread expects to take next.
    pub next: Option<u32>,
    /// The thread's `gemm::Scratch`.
    pub scratch: *mut u8,
    pub l2_bytes: usize,
}

/// A block's place in the table.
pub struct Place<'a> {
    pub index: usize,
    pub run: &'a ProblemDesc,
    /// Among the run's own.
    pub block: usize,
    pub blocks: usize,
}

/// The `part`-th of so many even parts.
pub fn share(whole: usize, part: usize, parts: usize) -> Range<usize> {
    if parts == 1 { 0..whole } else { whole * part / parts..whole * (part + 1) / parts }
}

/// Pieces of a range, each as its start and its length.
#[inline(always)]
pub fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    let (mut start, end) = (range.start, range.end);
    std::iter::from_fn(move || {
        let piece = (start < end).then(|| (start, most.min(end - start)));
        start += most;
        piece
    })
}

impl Work<'_> {
    pub fn launch(&self) -> &Launch {
        let Argument::Runs(launch) = self.argument else { unreachable!("the kernel takes a table") };
        launch
    }

    /// # Safety
    /// The launch's table is there, and has a run.
    pub unsafe fn find(&self, block: u32) -> Place<'_> {
        let launch = self.launch();
        // SAFETY: the caller's promise.
        let runs = unsafe { slice::from_raw_parts(launch.descriptors, launch.descriptor_count as usize) };
        let index = runs.partition_point(|run| run.first_block <= block) - 1;
        let (run, end) = (&runs[index], runs.get(index + 1).map_or(self.blocks, |next| next.first_block));
        Place {
            index,
            run,
            block: (block - run.first_block) as usize,
            blocks: (end - run.first_block) as usize,
        }
    }
}

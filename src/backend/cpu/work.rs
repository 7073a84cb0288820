//! What a CPU kernel is given for one block: the launch's argument and the thread's scratch.

use std::ops::Range;
use std::slice;

use crate::backend::Argument;
use crate::sys::kernel::{Launch, ProblemDesc};

/// # Safety
/// As for `Backend::launch`, and nothing else uses the scratch.
pub type Kernel = unsafe fn(&Work);

pub struct Work<'a> {
    pub argument: Argument<'a>,
    /// The number of blocks in the launch.
    pub blocks: u32,
    pub block: u32,
    /// The block that this thread expects to take next.
    pub next: Option<u32>,
    /// The thread's `SCRATCH_BYTES`.
    pub scratch: *mut u8,
    pub l2_bytes: usize,
}

/// A block's problem descriptor, and that descriptor's index in the table.
pub struct Location<'a> {
    pub index: usize,
    pub desc: &'a ProblemDesc,
    /// The block's index among the descriptor's `blocks` blocks.
    pub block: usize,
    pub blocks: usize,
}

/// Part `part` of `0..total`, when that is cut into `parts` nearly equal ranges.
pub fn partition(total: usize, part: usize, parts: usize) -> Range<usize> {
    if parts == 1 { 0..total } else { total * part / parts..total * (part + 1) / parts }
}

/// Cuts a range into chunks of at most `max_len`, and yields the start and length of each.
#[inline(always)]
pub fn chunks(range: Range<usize>, max_len: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    let (mut start, end) = (range.start, range.end);
    std::iter::from_fn(move || {
        let chunk = (start < end).then(|| (start, max_len.min(end - start)));
        start += max_len;
        chunk
    })
}

impl Work<'_> {
    pub fn launch(&self) -> &Launch {
        let Argument::Table(launch) = self.argument else { unreachable!("the kernel takes a table") };
        launch
    }

    /// The thread's scratch, for a kernel that lays it out for itself.
    ///
    /// # Safety
    /// Any bits are a valid `T`, and the block makes no other reference to the scratch.
    pub unsafe fn scratch_as<'s, T>(&self) -> &'s mut T {
        const { assert!(size_of::<T>() <= super::SCRATCH_BYTES) };
        // SAFETY: the caller's promise, and the scratch starts on a page.
        unsafe { &mut *self.scratch.cast() }
    }

    /// # Safety
    /// The launch's table is valid and not empty.
    pub unsafe fn find(&self, block: u32) -> Location<'_> {
        let launch = self.launch();
        // SAFETY: the caller's promise.
        let table = unsafe { slice::from_raw_parts(launch.descriptors, launch.descriptor_count as usize) };
        let index = table.partition_point(|desc| desc.first_block <= block) - 1;
        let (desc, end) = (&table[index], table.get(index + 1).map_or(self.blocks, |next| next.first_block));
        let [block, blocks] = [block, end].map(|at| (at - desc.first_block) as usize);
        Location { index, desc, block, blocks }
    }
}

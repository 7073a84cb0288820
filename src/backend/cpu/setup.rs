//! The setup kernels, which write the tables of later launches. They are too short to be worth threads.
//!
//! # Safety
//! Each has the requirements of `Backend::launch`.

use std::{ptr, slice};

use crate::backend::Argument;
use crate::kernels::bytes_of;
use crate::sys::kernel::{Divisor, ExpertTable, Launch, ProblemDesc, UploadChunk};

/// Split-K slices start on a multiple of this, as in the planner.
const K_ALIGN: u32 = 32;

unsafe fn upload_table(chunk: &UploadChunk) {
    let (to, given) = (chunk.to.cast::<[u32; 4]>(), chunk.given as usize);
    // SAFETY: see the module's docs.
    unsafe {
        ptr::copy_nonoverlapping(chunk.words.as_ptr(), to, given);
        ptr::write_bytes(to.add(given), 0, chunk.vectors as usize - given);
    }
}

unsafe fn table_from_counts(launch: &Launch) {
    let experts = launch.descriptor_count as usize;
    // SAFETY: see the module's docs. The pattern follows the experts' descriptors in the table.
    unsafe {
        let (pattern, counts) =
            (launch.descriptors.add(experts).read(), slice::from_raw_parts(launch.row_counts, experts));
        write_ragged_m(launch.descriptors, &pattern, ranges(counts.iter().copied(), pattern.m), experts);
    }
}

unsafe fn table_from_ends(table: &ExpertTable) {
    let ExpertTable { ref pattern, descriptors, rows, .. } = *table;
    let experts = table.experts as usize;
    // SAFETY: see the module's docs.
    unsafe {
        ptr::write_bytes(pattern.arrivals, 0, table.counters as usize);
        let end_before =
            |expert: usize| expert.checked_sub(1).map_or(0, |at| table.ends.add(at).read().max(0));
        let counts = (0..experts).map(|expert| end_before(expert + 1) - end_before(expert));
        match table.is_ragged_k {
            0 => write_ragged_m(descriptors, pattern, ranges(counts.chain([i32::MAX]), rows), experts),
            _ => write_ragged_k(descriptors, pattern, ranges(counts, rows)),
        }
    }
}

/// Each expert's first row and row count. A negative count is taken as zero, and none goes past the last row.
fn ranges(counts: impl Iterator<Item = i32>, rows: u32) -> impl Iterator<Item = (u64, u32)> {
    counts.scan(0, move |first, count| {
        let taken = count.max(0).cast_unsigned().min(rows - *first);
        *first += taken;
        Some(((*first - taken).into(), taken))
    })
}

/// A copy of the pattern whose blocks and split-K workspace start at tile number `tile`.
fn from_tile(pattern: &ProblemDesc, tile: u32) -> ProblemDesc {
    let first_block = tile * pattern.slices.value;
    ProblemDesc {
        first_block,
        partials: pattern.partials.wrapping_add(first_block as usize * pattern.slice_bytes as usize),
        arrivals: pattern.arrivals.wrapping_add(tile as usize),
        ..*pattern
    }
}

fn offset(count: u64, bytes: u64) -> usize {
    count.wrapping_mul(bytes) as usize
}

/// The experts divide the rows of A and C. Those from `with_weights` on have no B, and write zeros.
unsafe fn write_ragged_m(
    table: *mut ProblemDesc,
    pattern: &ProblemDesc,
    ranges: impl Iterator<Item = (u64, u32)>,
    with_weights: usize,
) {
    let mut tile = 0;
    for (expert, (row, rows)) in ranges.enumerate() {
        let tiles_down = rows.div_ceil(pattern.tile_rows);
        let row_tiles = Divisor::new(tiles_down.max(1));
        let mut desc =
            ProblemDesc { m: rows, count: (rows > 0).into(), row_tiles, ..from_tile(pattern, tile) };
        desc.a.start = desc.a.start.wrapping_add(offset(row, desc.a.batch_stride_bytes));
        desc.b.start = desc.b.start.wrapping_add(offset(expert as u64, desc.b.batch_stride_bytes));
        desc.c.start = desc.c.start.wrapping_add(offset(row, desc.c.batch_stride_bytes));
        desc.c.bias = desc.c.bias.wrapping_add(offset(expert as u64, desc.c.bias_stride_bytes));
        if expert >= with_weights {
            (desc.k, desc.slices) = (0, Divisor::new(1));
        }
        // SAFETY: see the module's docs.
        unsafe { table.add(expert).write(desc) };
        tile += tiles_down * pattern.col_tiles.value;
    }
}

/// The experts divide K. Each gets the same number of blocks, and splits its K over as many as it can keep busy.
unsafe fn write_ragged_k(
    table: *mut ProblemDesc,
    pattern: &ProblemDesc,
    ranges: impl Iterator<Item = (u64, u32)>,
) {
    let (tiles, bytes) =
        (pattern.row_tiles.value * pattern.col_tiles.value, bytes_of(pattern.c.dtype.into()) as u64);
    for (expert, (first_k, k)) in (0..).zip(ranges) {
        let slice_k = k.max(1).div_ceil(pattern.slices.value).next_multiple_of(K_ALIGN);
        let slices = Divisor::new(k.max(1).div_ceil(slice_k));
        let mut desc = ProblemDesc { k, count: 1, slice_k, slices, ..from_tile(pattern, expert * tiles) };
        desc.a.start = desc.a.start.wrapping_add(offset(first_k * u64::from(desc.a.k_stride), bytes));
        desc.b.start = desc.b.start.wrapping_add(offset(first_k * u64::from(desc.b.k_stride), bytes));
        let first_row = u64::from(expert) * u64::from(desc.m);
        desc.c.start = desc.c.start.wrapping_add(offset(first_row, desc.c.batch_stride_bytes));
        // SAFETY: see the module's docs.
        unsafe { table.add(expert as usize).write(desc) };
    }
}

/// Runs the setup kernel that takes this argument. Returns `None` if the CPU has none.
///
/// # Safety
/// As for `Backend::launch`.
pub unsafe fn run(argument: Argument) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match argument {
            Argument::Table(launch) => table_from_counts(launch),
            Argument::ExpertTable(table) => table_from_ends(table),
            Argument::UploadChunk(chunk) => upload_table(chunk),
            Argument::Recurrence(_) | Argument::BiasPairs(_) => return None,
        }
    }
    Some(())
}

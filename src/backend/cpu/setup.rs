//! The setup kernels, which write the tables of the launches after them. They are too short to share among threads.
//!
//! # Safety
//! Each has the terms of `Backend::launch`.

use std::{ptr, slice};

use crate::backend::Argument;
use crate::kernels::bytes_of;
use crate::sys::kernel::{Divisor, ExpertTable, Launch, ProblemDesc, UploadChunk};

/// Split-K slices start on a multiple of this, as in the planner.
const K_GRAIN: u32 = 32;

unsafe fn upload_table(chunk: &UploadChunk) {
    let (to, given) = (chunk.to.cast::<[u32; 4]>(), chunk.given as usize);
    // SAFETY: the module's terms.
    unsafe {
        ptr::copy_nonoverlapping(chunk.words.as_ptr(), to, given);
        ptr::write_bytes(to.add(given), 0, chunk.vectors as usize - given);
    }
}

unsafe fn table_from_counts(launch: &Launch) {
    let experts = launch.descriptor_count as usize;
    // SAFETY: the module's terms. The pattern follows the experts' own records.
    unsafe {
        let (pattern, counts) =
            (launch.descriptors.add(experts).read(), slice::from_raw_parts(launch.row_counts, experts));
        write_rows(launch.descriptors, &pattern, shares(counts.iter().copied(), pattern.m), experts);
    }
}

unsafe fn table_from_ends(routing: &ExpertTable) {
    let ExpertTable { ref pattern, descriptors: runs, rows, experts, .. } = *routing;
    // SAFETY: the module's terms.
    unsafe {
        ptr::write_bytes(pattern.arrivals, 0, routing.counters as usize);
        let end_before =
            |expert: usize| expert.checked_sub(1).map_or(0, |at| routing.ends.add(at).read().max(0));
        let counts = (0..experts as usize).map(|expert| end_before(expert + 1) - end_before(expert));
        match routing.is_ragged_k {
            0 => write_rows(runs, pattern, shares(counts.chain([i32::MAX]), rows), experts as usize),
            _ => write_depths(runs, pattern, shares(counts, rows)),
        }
    }
}

/// Each expert's first row and how many it has. A negative count is zero, and none goes past the last row.
fn shares(counts: impl Iterator<Item = i32>, rows: u32) -> impl Iterator<Item = (u64, u32)> {
    counts.scan(0, move |first, count| {
        let own = count.max(0).cast_unsigned().min(rows - *first);
        *first += own;
        Some(((*first - own).into(), own))
    })
}

/// The pattern, with the blocks and the scratch of the tiles from `tile` on.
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

/// The experts share out the rows of A and C. Those from `weighted` on have no B, and write zeros.
unsafe fn write_rows(
    runs: *mut ProblemDesc,
    pattern: &ProblemDesc,
    shares: impl Iterator<Item = (u64, u32)>,
    weighted: usize,
) {
    let mut tile = 0;
    for (expert, (row, rows)) in shares.enumerate() {
        let down = rows.div_ceil(pattern.tile_rows);
        let row_tiles = Divisor::new(down.max(1));
        let mut run =
            ProblemDesc { m: rows, count: (rows > 0).into(), row_tiles, ..from_tile(pattern, tile) };
        run.a.start = run.a.start.wrapping_add(offset(row, run.a.batch_stride_bytes));
        run.b.start = run.b.start.wrapping_add(offset(expert as u64, run.b.batch_stride_bytes));
        run.c.start = run.c.start.wrapping_add(offset(row, run.c.batch_stride_bytes));
        run.c.bias = run.c.bias.wrapping_add(offset(expert as u64, run.c.bias_stride_bytes));
        if expert >= weighted {
            (run.k, run.slices) = (0, Divisor::new(1));
        }
        // SAFETY: the module's terms.
        unsafe { runs.add(expert).write(run) };
        tile += down * pattern.col_tiles.value;
    }
}

/// The experts share out k. Each has the same blocks, and splits its own k among as many of them as it can keep busy.
unsafe fn write_depths(
    runs: *mut ProblemDesc,
    pattern: &ProblemDesc,
    shares: impl Iterator<Item = (u64, u32)>,
) {
    let (tiles, bytes) =
        (pattern.row_tiles.value * pattern.col_tiles.value, bytes_of(pattern.c.dtype.into()) as u64);
    for (expert, (first_k, k)) in (0..).zip(shares) {
        let slice_k = k.max(1).div_ceil(pattern.slices.value).next_multiple_of(K_GRAIN);
        let parts = Divisor::new(k.max(1).div_ceil(slice_k));
        let mut run =
            ProblemDesc { k, count: 1, slice_k, slices: parts, ..from_tile(pattern, expert * tiles) };
        run.a.start = run.a.start.wrapping_add(offset(first_k * u64::from(run.a.k_stride), bytes));
        run.b.start = run.b.start.wrapping_add(offset(first_k * u64::from(run.b.k_stride), bytes));
        run.c.start =
            run.c.start.wrapping_add(offset(u64::from(expert) * u64::from(run.m), run.c.batch_stride_bytes));
        // SAFETY: the module's terms.
        unsafe { runs.add(expert as usize).write(run) };
    }
}

/// None for an argument that no setup kernel of the CPU takes.
///
/// # Safety
/// As for `Backend::launch`.
pub unsafe fn run(argument: Argument) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match argument {
            Argument::Runs(launch) => table_from_counts(launch),
            Argument::ExpertTable(routing) => table_from_ends(routing),
            Argument::UploadChunk(chunk) => upload_table(chunk),
            Argument::Recurrence(_) | Argument::BiasPairs(_) => return None,
        }
    }
    Some(())
}

//! The setup kernels, which write the tables of the launches after them. They are too short to share among threads.
//!
//! # Safety
//! Each has the terms of `Backend::launch`.

use std::{ptr, slice};

use crate::backend::Argument;
use crate::bindings::kernel::{Divisor, Launch, Parcel, Routing, Run};
use crate::kernels::bytes_of;

/// Split-K slices start on a multiple of this, as in the planner.
const K_GRAIN: u32 = 32;

unsafe fn upload_table(parcel: &Parcel) {
    let (to, given) = (parcel.to.cast::<[u32; 4]>(), parcel.given as usize);
    // SAFETY: the module's terms.
    unsafe {
        ptr::copy_nonoverlapping(parcel.words.as_ptr(), to, given);
        ptr::write_bytes(to.add(given), 0, parcel.pieces as usize - given);
    }
}

unsafe fn table_from_counts(launch: &Launch) {
    let experts = launch.run_count as usize;
    // SAFETY: the module's terms. The pattern follows the experts' own records.
    unsafe {
        let (pattern, counts) =
            (launch.runs.add(experts).read(), slice::from_raw_parts(launch.row_counts, experts));
        write_rows(launch.runs, &pattern, shares(counts.iter().copied(), pattern.m), experts);
    }
}

unsafe fn table_from_ends(routing: &Routing) {
    let Routing { ref pattern, runs, rows, experts, .. } = *routing;
    // SAFETY: the module's terms.
    unsafe {
        ptr::write_bytes(pattern.arrivals, 0, routing.counters as usize);
        let end_before =
            |expert: usize| expert.checked_sub(1).map_or(0, |at| routing.ends.add(at).read().max(0));
        let counts = (0..experts as usize).map(|expert| end_before(expert + 1) - end_before(expert));
        match routing.shares_depth {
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
fn from_tile(pattern: &Run, tile: u32) -> Run {
    let first_block = tile * pattern.parts.value;
    Run {
        first_block,
        partials: pattern.partials.wrapping_add(first_block as usize * pattern.part_bytes as usize),
        arrivals: pattern.arrivals.wrapping_add(tile as usize),
        ..*pattern
    }
}

fn offset(count: u64, bytes: u64) -> usize {
    count.wrapping_mul(bytes) as usize
}

/// The experts share out the rows of A and C. Those from `weighted` on have no B, and write zeros.
unsafe fn write_rows(
    runs: *mut Run,
    pattern: &Run,
    shares: impl Iterator<Item = (u64, u32)>,
    weighted: usize,
) {
    let mut tile = 0;
    for (expert, (row, rows)) in shares.enumerate() {
        let down = rows.div_ceil(pattern.tile_rows);
        let row_tiles = Divisor::new(down.max(1));
        let mut run = Run { m: rows, count: (rows > 0).into(), row_tiles, ..from_tile(pattern, tile) };
        run.a.start = run.a.start.wrapping_add(offset(row, run.a.bytes_apart));
        run.b.start = run.b.start.wrapping_add(offset(expert as u64, run.b.bytes_apart));
        run.c.start = run.c.start.wrapping_add(offset(row, run.c.bytes_apart));
        run.c.bias = run.c.bias.wrapping_add(offset(expert as u64, run.c.bias_bytes_apart));
        if expert >= weighted {
            (run.k, run.parts) = (0, Divisor::new(1));
        }
        // SAFETY: the module's terms.
        unsafe { runs.add(expert).write(run) };
        tile += down * pattern.col_tiles.value;
    }
}

/// The experts share out k. Each has the same blocks, and splits its own k among as many of them as it can keep busy.
unsafe fn write_depths(runs: *mut Run, pattern: &Run, shares: impl Iterator<Item = (u64, u32)>) {
    let (tiles, bytes) =
        (pattern.row_tiles.value * pattern.col_tiles.value, bytes_of(pattern.c.dtype.into()) as u64);
    for (expert, (first_k, k)) in (0..).zip(shares) {
        let part_depth = k.max(1).div_ceil(pattern.parts.value).next_multiple_of(K_GRAIN);
        let parts = Divisor::new(k.max(1).div_ceil(part_depth));
        let mut run = Run { k, count: 1, part_depth, parts, ..from_tile(pattern, expert * tiles) };
        run.a.start = run.a.start.wrapping_add(offset(first_k * u64::from(run.a.k_step), bytes));
        run.b.start = run.b.start.wrapping_add(offset(first_k * u64::from(run.b.k_step), bytes));
        run.c.start =
            run.c.start.wrapping_add(offset(u64::from(expert) * u64::from(run.m), run.c.bytes_apart));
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
            Argument::Routing(routing) => table_from_ends(routing),
            Argument::Parcel(parcel) => upload_table(parcel),
            Argument::Recurrence(_) | Argument::BiasPairs(_) => return None,
        }
    }
    Some(())
}

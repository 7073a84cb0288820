//! The native CPU's entry points, and the limits that its planner and its kernels share.

use super::{Entry, Loop};
use crate::arch::Precision;

/// The limits of a tile. Each thread has scratch for the largest.
pub const MAX_ROWS: usize = 512;
pub const MAX_AREA: usize = 1 << 16;

/// Whether blocks go to the threads round-robin, and not in ranges. With few blocks of unequal length, a thread whose
/// range has the long ones would still be computing them when the others had nothing left to steal.
pub fn is_round_robin(problems: usize, blocks: u64, threads: u32) -> bool {
    problems > 1 && blocks <= 8 * u64::from(threads)
}

/// A block is one thread, and a tile may have any size.
const fn entry(name: &'static str, main_loop: Loop, precision: Precision) -> Entry {
    Entry { name, main_loop, is_convolution: false, precision, threads: 1, registers: 0, tiles: &[] }
}

pub fn gemm_entry(precision: Precision, is_convolution: bool) -> &'static Entry {
    const CONVOLUTION: Entry =
        Entry { is_convolution: true, ..entry("cpu_conv", Loop::Core, Precision::F32) };
    match precision {
        _ if is_convolution => &CONVOLUTION,
        Precision::F64 => &const { entry("cpu_gemm_f64", Loop::Core, Precision::F64) },
        _ => &const { entry("cpu_gemm", Loop::Core, Precision::F32) },
    }
}

/// These serve networks of every type.
pub const LAYERS: [Entry; 2] = [
    entry("cpu_channelwise", Loop::Channelwise, Precision::F32),
    entry("cpu_map", Loop::Map, Precision::F32),
];
pub const CELLS: Entry = entry("cpu_cells", Loop::Cells, Precision::F32);

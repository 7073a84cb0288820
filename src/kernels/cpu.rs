//! The native CPU's entry points, and the limits that its planner and its kernels share.

use super::{Entry, Loop};
use crate::arch::Precision;

/// The limits of a tile. Each thread has scratch for the largest.
pub const MAX_ROWS: usize = 512;
pub const MAX_AREA: usize = 1 << 16;

/// The columns in a panel of f32 weights that are packed ahead of time: one cache line.
pub const PANEL: usize = 16;
/// Each thread has scratch for the transformed tiles of this many channels.
pub const MAX_WINOGRAD_CHANNELS: usize = 2048;
/// The memory in which a block of the persistent kernel shows how far it has got.
pub const PROGRESS_BYTES: usize = 256;

/// The floats of such a block's packed weights and sums, with room for packing to overrun by a square of them.
pub fn persistent_floats([gates, units, hidden, rows]: [usize; 4]) -> usize {
    gates * units * (hidden + rows) + PANEL * PANEL
}

/// The signs of a 3x3 filter's taps for one channel, in the bits of one float. They follow Winograd's filters.
pub mod tap_signs {
    /// Each tap has a bit for whether it is not zero, and one for whether it is negative.
    pub fn of(taps: [f32; 9]) -> f32 {
        let bits = |tap: usize| (u32::from(taps[tap] != 0.0) | u32::from(taps[tap] < 0.0) << 1) << (2 * tap);
        f32::from_bits((0..9).map(bits).sum())
    }

    /// Gives a tap that was recovered to within rounding its true sign.
    #[inline(always)]
    pub fn restore(weight: f32, signs: f32, tap: usize) -> f32 {
        let (bits, size) = (signs.to_bits() >> (2 * tap), weight.abs());
        let size = if size < f32::MIN_POSITIVE { f32::MIN_POSITIVE } else { size };
        if bits & 1 == 0 { 0.0 } else { f32::from_bits(size.to_bits() | (bits & 2) << 30) }
    }
}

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
/// Only for f32.
pub const PERSISTENT: Entry = entry("cpu_persistent", Loop::Persistent, Precision::F32);

//! A thread's buffers for packed operands and sums.

use super::blocking::{MOST_PACKED_BYTES, PANEL_BYTES};
use super::microkernel::MOST_VECTORS;
use super::prefetch::Segments;
use crate::kernels::cpu::{LARGEST_AREA, MOST_ROWS};

#[repr(C, align(64))]
pub struct Line([u8; 64]);

/// A thread's own memory, with room for f64. Any bytes are valid.
pub struct Scratch {
    pub ahead: Segments,
    pub a: [Line; MOST_PACKED_BYTES / 64 + MOST_ROWS * 3],
    pub panel: [Line; 2 * PANEL_BYTES / 64],
    /// Of B, for dot products: less than a vector of them.
    pub columns: [Line; PANEL_BYTES / 64],
    pub sums: [Line; LARGEST_AREA / 8 + MOST_ROWS * (MOST_VECTORS + 2)],
}

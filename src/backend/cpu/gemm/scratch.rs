//! A thread's buffers for packed operands and sums.

use super::blocking::{MAX_PACKED_BYTES, PANEL_BYTES};
use super::microkernel::MAX_VECTORS;
use super::prefetch::PrefetchList;
use crate::kernels::cpu::{MAX_AREA, MAX_ROWS};

#[repr(C, align(64))]
pub struct Line([u8; 64]);

/// The buffers are sized for f64. Any bit pattern is valid.
pub struct Scratch {
    pub upcoming: PrefetchList,
    pub a: [Line; MAX_PACKED_BYTES / 64 + MAX_ROWS * 3],
    pub panel: [Line; 2 * PANEL_BYTES / 64],
    /// The packed columns of B for dot products, which are fewer than a vector's lanes.
    pub columns: [Line; PANEL_BYTES / 64],
    pub sums: [Line; MAX_AREA / 8 + MAX_ROWS * (MAX_VECTORS + 2)],
}

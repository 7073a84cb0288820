//! What a launch consists of: its grid and its kernel argument.

use std::ffi::c_void;
use std::ptr;

use crate::sys::kernel::{BiasPairs, ExpertTable, Launch, Recurrence, UploadChunk};

/// The size of a launch, and how its blocks are scheduled.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub lds_bytes: u32,
    /// Whether blocks may start before the previous launch ends. The kernel must then wait for that launch itself.
    pub overlaps: bool,
    pub launch_kind: LaunchKind,
    /// Whether the launch uses split-K.
    pub is_split: bool,
}

/// Whether a launch's blocks may wait for each other. The number is the consecutive blocks in a block group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LaunchKind {
    Independent,
    /// The hardware starts a cluster's blocks together, and they reach each other's LDS.
    Cluster(u32),
    /// The runtime starts all of the launch's blocks together, or refuses it.
    Cooperative(u32),
}

impl Grid {
    pub fn new(blocks: u32, threads: u32, lds_bytes: u32) -> Self {
        let launch_kind = LaunchKind::Independent;
        Self { blocks, threads, lds_bytes, overlaps: false, launch_kind, is_split: false }
    }
}

/// The one argument of a kernel.
#[derive(Clone, Copy)]
#[cfg_attr(
    not(any(feature = "harness", feature = "torch")),
    expect(dead_code, reason = "only PyTorch and the checks need setup kernels")
)]
pub enum Argument<'a> {
    Table(&'a Launch),
    Recurrence(&'a Recurrence),
    UploadChunk(&'a UploadChunk),
    ExpertTable(&'a ExpertTable),
    BiasPairs(&'a BiasPairs),
}

impl Argument<'_> {
    pub(super) fn as_ptr(self) -> *const c_void {
        match self {
            Self::Table(launch) => ptr::from_ref(launch).cast(),
            Self::Recurrence(layer) => ptr::from_ref(layer).cast(),
            Self::UploadChunk(chunk) => ptr::from_ref(chunk).cast(),
            Self::ExpertTable(table) => ptr::from_ref(table).cast(),
            Self::BiasPairs(pairs) => ptr::from_ref(pairs).cast(),
        }
    }
}

// SAFETY: the argument is only read. Blocks use the memory that it points to as they do on a GPU: each has its own
// part, or synchronises through the counters and the flagged exchange.
unsafe impl Sync for Argument<'_> {}

/// Where a device supports a cluster or a cooperative launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CooperativeSupport {
    Unsupported,
    OutsideGraphs,
    Anywhere,
}

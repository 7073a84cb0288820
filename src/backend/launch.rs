//! What a launch consists of: its grid and its kernel argument.

use std::ffi::c_void;
use std::ptr;

use crate::sys::kernel::{BiasPairs, ExpertTable, Launch, Recurrence, UploadChunk};

/// The size of a launch.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub lds_bytes: u32,
    /// Whether its blocks may start before the launch ahead of it ends. Only for kernels that then wait for that.
    pub overlaps: bool,
    pub launch_kind: LaunchKind,
    /// Whether some of its blocks share a tile's k.
    pub is_split: bool,
}

/// Which of a launch's blocks wait for each other. A block group is so many consecutive ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LaunchKind {
    Alone,
    /// The hardware starts a cluster's blocks together, and they reach each other's LDS.
    Cluster(u32),
    /// The runtime starts all of the launch's blocks together, or refuses it.
    Cooperative(u32),
}

impl Grid {
    pub fn new(blocks: u32, threads: u32, lds_bytes: u32) -> Self {
        Self { blocks, threads, lds_bytes, overlaps: false, launch_kind: LaunchKind::Alone, is_split: false }
    }
}

/// What an entry point takes.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Runs(&'a Launch),
    Recurrence(&'a Recurrence),
    UploadChunk(&'a UploadChunk),
    ExpertTable(&'a ExpertTable),
    BiasPairs(&'a BiasPairs),
}

impl Argument<'_> {
    pub(super) fn as_ptr(self) -> *const c_void {
        match self {
            Self::Runs(launch) => ptr::from_ref(launch).cast(),
            Self::Recurrence(layer) => ptr::from_ref(layer).cast(),
            Self::UploadChunk(chunk) => ptr::from_ref(chunk).cast(),
            Self::ExpertTable(routing) => ptr::from_ref(routing).cast(),
            Self::BiasPairs(pairs) => ptr::from_ref(pairs).cast(),
        }
    }
}

// SAFETY: it is only read, and blocks reach the memory that it names as they do on a GPU: each its own part, or
// through the counters and the mail.
unsafe impl Sync for Argument<'_> {}

/// How far a device runs a cooperative launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cooperation {
    Refused,
    OutsideGraphs,
    Anywhere,
}

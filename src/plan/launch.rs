//! The plan of one launch.

use std::sync::Arc;

use super::{BlockTile, Shape, Source, Split, ThreadSplit};
use crate::arch::{Arch, Residency};
use crate::error::Error;
use crate::kernels::{Element, Entry};
use crate::problem::Gemm;

#[derive(Debug, Clone)]
pub struct Plan {
    pub arch: Arch,
    pub element: Element,
    pub entry: &'static Entry,
    pub threads: u32,
    pub lds_bytes: u32,
    /// None on a CPU, where a thread runs one block at a time.
    pub residency: Option<Residency>,
    pub group: Arc<[Gemm]>,
    /// The number of experts that divide the one problem's rows, or its K, at offsets that only the device knows.
    pub experts: Option<u32>,
    pub source: Source,
    /// Longest blocks first, so that the launch ends on short ones. Empty problems are left out.
    pub(super) problems: Vec<PlannedProblem>,
    /// The same as `Problems::bytes`.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only `reasons` reads it"))]
    pub(super) bytes: f32,
    pub(super) estimate: Estimate,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PlannedProblem {
    /// The problem's index in the group.
    pub(super) index: usize,
    pub(super) shape: Shape,
    pub(super) block: BlockTile,
    pub(super) thread_split: ThreadSplit,
    pub(super) split: Split,
    pub(super) blocks: u32,
    pub(super) latency: f32,
}

/// A launch's modelled time and its terms, in microseconds.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only reports read some of the terms"))]
pub struct Estimate {
    pub time: f32,
    pub start: f32,
    pub work: f32,
    pub latency: f32,
    pub traffic: f32,
    /// The fraction of the GPU's block slots that is in use, averaged over the launch.
    pub fill: f32,
}

impl Plan {
    pub fn blocks(&self) -> u32 {
        self.problems.iter().map(|problem| problem.blocks).sum()
    }

    /// The number of blocks that fit on one CU.
    pub fn resident_blocks(&self) -> u32 {
        self.residency.map_or(1, |residency| residency.blocks)
    }

    pub fn is_split(&self) -> bool {
        self.problems.iter().any(|problem| problem.split.slices > 1)
    }

    pub fn modelled_us(&self) -> f64 {
        self.estimate.time.into()
    }
}

pub(super) fn too_large(arch: &Arch) -> Error {
    Error::Unsupported(format!(
        "this group does not fit in one launch on {}: it needs too many blocks, or its strides are too large for these tiles",
        arch.name()
    ))
}

pub(super) fn fastest(plans: impl IntoIterator<Item = Plan>) -> Option<Plan> {
    plans.into_iter().min_by(|x, y| x.estimate.time.total_cmp(&y.estimate.time))
}

//! From a group of products and an architecture to one launch: an entry point, a block size, and each
//! product's tile and split. A network's steps become a sequence of such launches, and a recurrent layer has a
//! model of its own. Plans are pure data and hold no address.

#[cfg(test)]
mod calibration;
mod choice;
mod cold;
mod constants;
mod cost;
mod cpu;
mod experts;
mod gpu;
mod layer_records;
mod mapping;
mod packing;
mod planner;
mod reasons;
mod records;
mod recurrent;
mod rules;
mod search;
mod sequence;
mod shape;
mod skinny;
#[cfg(test)]
pub mod tests;
mod tiling;
mod timeline;

use std::sync::Arc;

pub use choice::{Choice, Chosen};
pub use cold::cold_us;
use cost::Estimate;
use gpu::{GpuPlanner, Pick};
pub use layer_records::{Bases, Parameters};
pub use packing::Packing;
pub use planner::Planner;
pub use records::{Addresses, Workspace};
pub use recurrent::{Exchange, RecurrentChoice, RecurrentPlan, RecurrentShape};
pub use rules::{Rule, TileKind};
pub use sequence::{LayerLaunch, SequencePlan, require_network_type};
use shape::Shape;
use tiling::{BlockTile, Sharing, Split};
pub use timeline::{Span, Timeline};

use crate::arch::{Arch, Precision, Residency};
use crate::error::{Error, Result};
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
    /// Among how many its one problem's rows, or its k, are shared out, where only the device knows how.
    pub experts: Option<u32>,
    /// Heaviest first, so that the launch ends on short blocks. Empty products have none.
    runs: Vec<PlannedRun>,
    /// As in `Problems`. A convolution's are fewer than its product's.
    bytes: f32,
    estimate: Estimate,
}

#[derive(Debug, Clone, Copy)]
struct PlannedRun {
    /// Its position in the group.
    index: usize,
    shape: Shape,
    block: BlockTile,
    sharing: Sharing,
    split: Split,
    blocks: u32,
    latency: f32,
}

/// How one problem of a group is computed: its tile's rows and columns, and the parts of k. Zeros if it is empty.
pub type Tiling = [u32; 3];

/// Resident waves as a share of the most that a GPU can hold, or the share of a CPU's threads that are at work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Occupancy {
    /// What the entry point's registers and LDS allow.
    pub ceiling: f64,
    /// The mean over the launch, by the model.
    pub mean: f64,
}

impl Occupancy {
    /// A unit holds `resident_blocks` of so many threads, and the share `fill` of those places is taken.
    fn new(arch: &Arch, resident_blocks: u32, threads: u32, fill: f64) -> Self {
        let ceiling = f64::from(resident_blocks) * arch.share_of_a_cu(threads);
        Self { ceiling, mean: ceiling * fill }
    }
}

/// A group's problems that have any output, deepest first.
struct Problems {
    group: Arc<[Gemm]>,
    list: Vec<(usize, Shape)>,
    element: Element,
    /// What serves that on this architecture.
    precision: Precision,
    bytes: f32,
    convolves: bool,
}

impl Problems {
    /// The group has one type.
    fn of(group: &[Gemm], arch: &Arch) -> Result<Self> {
        let (element, is_amd) =
            (Element::of_group(group)?, arch.gpu().is_some_and(|gpu| gpu.family.is_amd()));
        let shapes: Vec<_> = group.iter().map(|gemm| Shape::of(gemm, is_amd)).collect();
        // Among equal depths, those that fill the largest tiles come first: their blocks are the longest.
        let key = |(index, shape): (usize, &Shape)| {
            (!((u64::from(shape.k) << 16) + u64::from(shape.m.min(128) * shape.n.min(128))), index)
        };
        let mut keys: Vec<_> =
            shapes.iter().enumerate().filter(|&(index, _)| !group[index].is_empty()).map(key).collect();
        keys.sort_unstable_by_key(|&(key, _)| key);
        Ok(Self {
            group: group.into(),
            element,
            list: keys.iter().map(|&(_, index)| (index, shapes[index])).collect(),
            precision: arch.serving(element.precision),
            bytes: group.iter().map(Gemm::bytes).sum::<f64>() as f32,
            convolves: false,
        })
    }

    fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.list.iter().map(|(_, shape)| shape)
    }
}

impl Plan {
    pub fn blocks(&self) -> u32 {
        self.runs.iter().map(|run| run.blocks).sum()
    }

    /// On one unit.
    pub fn resident_blocks(&self) -> u32 {
        self.residency.map_or(1, |residency| residency.blocks)
    }

    pub fn is_split(&self) -> bool {
        self.runs.iter().any(|run| run.split.slices > 1)
    }

    pub fn modelled_us(&self) -> f64 {
        self.estimate.time.into()
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy::new(&self.arch, self.resident_blocks(), self.threads, self.estimate.fill.into())
    }

    /// For each of the group's problems.
    pub fn tilings(&self) -> Vec<Tiling> {
        let mut tilings = vec![[0; 3]; self.group.len()];
        for run in &self.runs {
            tilings[run.index] = [run.block.rows(), run.block.cols(), run.split.slices];
        }
        tilings
    }
}

fn too_large(arch: &Arch) -> Error {
    Error::Unsupported(format!(
        "one launch on {} cannot hold this group: it needs too many blocks, or its rows lie too far apart for this rule",
        arch.name()
    ))
}

fn fastest(plans: impl IntoIterator<Item = Plan>) -> Option<Plan> {
    plans.into_iter().min_by(|x, y| x.estimate.time.total_cmp(&y.estimate.time))
}

//! Simpler ways to choose tiles, on the same kernels, to set beside the planner's.

use std::fmt;

use super::cost::Kernel;
use super::shape::Shape;
use super::tiling::{BlockTile, Edges, Split};
use super::{GpuPlanner, Plan, Problems, fastest};
use crate::arch::{Family, Precision};

use crate::kernels::{Loop, Tile, tiled_entries};

/// Li et al. count this many threads for every tile, and grow tiles until a launch has no more than the threshold.
const THREADS: u32 = 256;
const THRESHOLD: u64 = 65_536;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Planner,
    /// One tile for every block, and no split: the best such launch by the cost model.
    Fixed,
    /// The same, on this tile.
    Tile(TileKind),
    /// Li et al.'s tiling (PPoPP 2019), without their batching of shallow tiles.
    Threshold,
    /// With the row counts in device memory. It takes a layer and not a group: see `plan_experts`.
    Experts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TileKind {
    main_loop: Loop,
    size: Tile,
}

impl TileKind {
    /// By main loop, from smallest to largest.
    pub fn all(family: Family, precisions: &[Precision]) -> Vec<Self> {
        let mut all = Vec::new();
        for entry in precisions.iter().flat_map(|&precision| tiled_entries(family, precision)) {
            let blocks = BlockTile::all(entry, entry.threads / family.wave(), Edges::Whole);
            all.extend(blocks.iter().map(|block| Self { main_loop: entry.main_loop, size: block.size() }));
        }
        all.sort_by_key(|kind| (kind.main_loop as u8, kind.size.rows * kind.size.cols, kind.size.rows));
        all.dedup();
        all
    }
}

impl fmt::Display for TileKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", format!("{:?}", self.main_loop).to_lowercase(), self.size)
    }
}

impl GpuPlanner {
    pub(super) fn on_one_tile(&self, problems: &Problems, admits: impl Fn(TileKind) -> bool) -> Option<Plan> {
        let planner = Self::with_edges(&self.arch, Edges::Whole);
        let mut plans = Vec::new();
        for kernel in &planner.kernels(problems.precision).tiled {
            for (index, offer) in kernel.offers.iter().enumerate() {
                if admits(TileKind { main_loop: kernel.entry.main_loop, size: offer.block.size() }) {
                    let picks = problems.shapes().map(|shape| (index, Split::into_slices(shape, 1)));
                    plans.extend(planner.assemble(kernel, problems, picks));
                }
            }
        }
        fastest(plans)
    }

    /// Every product starts on the smallest tile, and all move up together as far as a tile still fits in them.
    /// One launch has one entry point, so entry points are tried in turn, from that of the smallest tiles.
    pub(super) fn under_threshold(&self, problems: &Problems) -> Option<Plan> {
        let kernels = self
            .kernels(problems.precision)
            .tiled
            .iter()
            .filter(|kernel| kernel.threads == kernel.entry.threads.min(THREADS));
        let steps = kernels.flat_map(|kernel| (0..kernel.offers.len()).map(move |step| (kernel, step)));
        let plans = steps.filter_map(|(kernel, step): (&Kernel, _)| {
            let pick = |shape: &Shape| {
                let fits = |block: BlockTile| block.rows() <= shape.m && block.cols() <= shape.n;
                let offer = kernel.offers[..=step].iter().rposition(|offer| fits(offer.block));
                (offer.unwrap_or(0), Split::into_slices(shape, 1))
            };
            self.assemble(kernel, problems, problems.shapes().map(pick))
        });
        // The first that is under the threshold, or else the nearest.
        plans.min_by_key(|plan| (u64::from(plan.blocks()) * u64::from(THREADS)).max(THRESHOLD))
    }
}

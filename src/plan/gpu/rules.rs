//! Simpler rules for choosing tiles on the same kernels, to compare the planner with.

use super::GpuPlanner;
use super::cost::Kernel;
use crate::plan::{BlockTile, Edges, Plan, Problems, Shape, Split, TileKind, fastest};

/// Li et al. count this many threads for every tile, and grow tiles until a launch has no more than the threshold.
const THREADS: u32 = 256;
const THRESHOLD: u64 = 65_536;

impl GpuPlanner {
    pub(super) fn with_one_tile(
        &self,
        problems: &Problems,
        admits: impl Fn(TileKind) -> bool,
    ) -> Option<Plan> {
        let planner = Self::with_edges(&self.arch, Edges::Whole);
        let mut plans = Vec::new();
        for kernel in &planner.kernels(problems.precision).tiled {
            for (index, option) in kernel.options.iter().enumerate() {
                if admits(TileKind { main_loop: kernel.entry.main_loop, size: option.block.size() }) {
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
        let limits =
            kernels.flat_map(|kernel| (0..kernel.options.len()).map(move |largest| (kernel, largest)));
        let plans = limits.filter_map(|(kernel, largest): (&Kernel, _)| {
            let pick = |shape: &Shape| {
                let fits = |block: BlockTile| block.rows() <= shape.m && block.cols() <= shape.n;
                let option = kernel.options[..=largest].iter().rposition(|option| fits(option.block));
                (option.unwrap_or(0), Split::into_slices(shape, 1))
            };
            self.assemble(kernel, problems, problems.shapes().map(pick))
        });
        // Takes the first plan under the threshold, or else the nearest to it.
        plans.min_by_key(|plan| (u64::from(plan.blocks()) * u64::from(THREADS)).max(THRESHOLD))
    }
}

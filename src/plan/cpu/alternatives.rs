//! The CPU plans that the planner did not choose, and its reasons.

use super::CpuPlanner;
use super::planner::{DEFAULT, Heuristics, MIN_SLICE_K, even_tile};
use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::kernels::Tile;
use crate::kernels::cpu::MAX_ROWS;
use crate::plan::{Alternatives, Plan, PlannedProblem, Problems, Rule, Shape, Split, too_large};

impl Alternatives for CpuPlanner {
    fn by_rule(&self, rule: Rule, problems: &Problems) -> Result<Plan> {
        /// The tile of `wavefill-fixed`.
        const FIXED: Tile = Tile { rows: 64, cols: 64 };
        if rule != Rule::Fixed {
            let why = "this tiling rule needs a GPU's kernels; pass --device host to emulate them";
            return Err(Error::Unsupported(why.into()));
        }
        let plan = self.assemble(problems, false, |_, shape| Some((FIXED, Split::into_slices(shape, 1))));
        plan.ok_or_else(|| too_large(&Arch::Cpu(self.arch)))
    }

    /// The planner's rule with other weights, and a grid of limits on a block that does not depend on the model.
    fn candidates(&self, problems: &Problems) -> Vec<Plan> {
        let mut plans = Vec::new();
        for tail in [0.1, 0.4, 1.0, 3.0, 10.0] {
            for (a_share, c_share) in [(4.0, 0.5), (2.0, 0.25), (1.0, 0.25), (0.5, 0.125), (0.25, 0.0625)] {
                plans.extend(self.plan_with(
                    problems,
                    Heuristics { tail, a_share, c_share },
                    !problems.convolves,
                ));
            }
        }
        for rows in (3..=MAX_ROWS.ilog2()).map(|log| 1 << log) {
            for panels in (0..8).map(|log| 1 << log) {
                plans.extend(
                    [1, 2, 4].into_iter().filter_map(|slices| self.within(problems, [rows, panels, slices])),
                );
            }
        }
        plans
    }

    fn reasons(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        let core = self.core(problems);
        let reason = |PlannedProblem { shape, block, split, blocks, .. }: &PlannedProblem| {
            let largest = self.pick(core, shape, DEFAULT, 0.0).0;
            let tile = match block.grid(shape) {
                _ if *blocks < shape.count => {
                    format!("so small that each block computes {} products", shape.count.div_ceil(*blocks))
                }
                (1, 1) => "one tile covers it".into(),
                _ if block.tile.rows * block.tile.cols >= largest.rows * largest.cols => {
                    "the largest tile that fits in L2".into()
                }
                _ => {
                    format!("smaller than the {largest} that fits in L2, so that the threads finish together")
                }
            };
            let split_k = if split.slices > 1 { "; K is split to keep all threads busy" } else { "" };
            tile + split_k
        };
        plan.problems.iter().map(reason).collect()
    }
}

impl CpuPlanner {
    /// Gives every problem the fewest blocks with at most this many rows and panels. The largest K has `slices`.
    fn within(&self, problems: &Problems, [rows, panels, slices]: [u32; 3]) -> Option<Plan> {
        let (core, max_k) = (self.core(problems), problems.shapes().next()?.k);
        let panel = core.panel * core.lanes;
        let pick = |_, shape: &Shape| {
            let tile = Tile {
                rows: even_tile(shape.m, rows),
                cols: even_tile(shape.n.div_ceil(panel), panels) * panel,
            };
            Some((tile, Split::with_max_k(shape, max_k.div_ceil(slices))))
        };
        let is_too_split = slices > 1 && max_k / slices < MIN_SLICE_K / 2;
        (!is_too_split).then(|| self.assemble(problems, !problems.convolves, pick)).flatten()
    }
}

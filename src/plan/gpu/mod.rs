//! The planner for GPUs.

pub mod constants;
pub mod cost;
pub mod planner;
mod reasons;
mod rules;
mod search;
mod skinny;

pub use planner::GpuPlanner;

use super::{Choice, Plan, Problems, Rule, Shape, Split, Tiler, fastest, too_large};
use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::kernels::{Loop, Tile};

impl Tiler for GpuPlanner {
    fn best(&self, problems: &Problems) -> Option<Plan> {
        let tiled = self.best_tiled(problems);
        let skinny = self.skinny_candidates(problems, tiled.is_none());
        fastest(tiled.into_iter().chain(skinny))
    }

    fn best_tiled(&self, problems: &Problems) -> Option<Plan> {
        self.search(problems)
    }

    fn by_rule(&self, rule: Rule, problems: &Problems) -> Result<Plan> {
        let plan = match rule {
            Rule::Tile(kind) => {
                let unsupported =
                    || Error::Unsupported(format!("{} has no tile {kind} for this group", self.arch.name));
                return self.with_one_tile(problems, |tile| tile == kind).ok_or_else(unsupported);
            }
            Rule::Threshold => self.under_threshold(problems),
            _ => self.with_one_tile(problems, |_| true),
        };
        plan.ok_or_else(|| too_large(&Arch::Gpu(self.arch)))
    }

    /// The candidates skip the search's per-problem refinement.
    fn candidates(&self, problems: &Problems) -> Vec<Plan> {
        let tiled: Vec<_> = self.all_tiled(problems).collect();
        [self.skinny_candidates(problems, tiled.is_empty()), tiled].concat()
    }

    fn for_experts(&self, whole: &Problems, expected: &Problems) -> Vec<Plan> {
        let plans = self.all_candidates(expected).into_iter().filter_map(|candidate| {
            let pick = (candidate.largest, Split::with_max_k(&whole.list[0].1, candidate.max_slice_k));
            let estimate = self.assemble(candidate.kernel, expected, std::iter::repeat(pick))?.estimate;
            Some(Plan { estimate, ..self.assemble(candidate.kernel, whole, [pick])? })
        });
        plans.collect()
    }

    fn restore(&self, problems: &Problems, choice: &Choice) -> Option<Plan> {
        let kernels = self.kernels(problems.precision);
        if choice.kernel == kernels.skinny.entry.name {
            return self
                .skinny_plan(problems, |index, _| choice.tilings.get(index).map_or(1, |tiling| tiling[2]));
        }
        let kernel = kernels
            .tiled
            .iter()
            .find(|kernel| kernel.entry.name == choice.kernel && kernel.threads == choice.threads)?;
        let pick = |(index, shape): &(usize, Shape)| {
            let &[rows, cols, slices] = choice.tilings.get(*index)?;
            let option =
                kernel.options.iter().position(|option| option.block.size() == Tile { rows, cols })?;
            Some((option, Split::into_slices(shape, slices)))
        };
        let picks: Option<Vec<_>> = problems.list.iter().map(pick).collect();
        self.assemble(kernel, problems, picks?)
    }

    fn reasons(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        if plan.entry.main_loop == Loop::Skinny {
            self.why_skinny(problems, plan)
        } else {
            self.why_tiled(problems, plan)
        }
    }
}

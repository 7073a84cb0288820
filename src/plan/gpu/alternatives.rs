//! The GPU plans that the search did not choose.

use super::GpuPlanner;
use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::kernels::{Loop, Tile};
use crate::plan::{Alternatives, Choice, Plan, Problems, Rule, Shape, Split, too_large};

impl Alternatives for GpuPlanner {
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

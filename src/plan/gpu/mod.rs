//! The planner for GPUs.

#[cfg(feature = "harness")]
mod alternatives;
pub mod constants;
pub mod cost;
pub mod planner;
#[cfg(feature = "harness")]
mod reasons;
mod search;
mod skinny;

pub use planner::GpuPlanner;

use super::{Plan, Problems, Split, Tiler, fastest};

impl Tiler for GpuPlanner {
    fn best(&self, problems: &Problems) -> Option<Plan> {
        let tiled = self.best_tiled(problems);
        let skinny = self.skinny_candidates(problems, tiled.is_none());
        fastest(tiled.into_iter().chain(skinny))
    }

    fn best_tiled(&self, problems: &Problems) -> Option<Plan> {
        self.search(problems)
    }

    fn for_experts(&self, whole: &Problems, expected: &Problems) -> Vec<Plan> {
        let plans = self.all_candidates(expected).into_iter().filter_map(|candidate| {
            let pick = (candidate.largest, Split::with_max_k(&whole.list[0].1, candidate.max_slice_k));
            let estimate = self.assemble(candidate.kernel, expected, std::iter::repeat(pick))?.estimate;
            Some(Plan { estimate, ..self.assemble(candidate.kernel, whole, [pick])? })
        });
        plans.collect()
    }

    #[cfg(feature = "harness")]
    fn alternatives(&self) -> &dyn super::Alternatives {
        self
    }
}

//! Explains a plan by comparing it with the best launches that the planner rejected.

use super::GpuPlanner;
use crate::plan::{Estimate, Plan, PlannedProblem, Problems, fastest};

impl Plan {
    fn largest_area(&self) -> u32 {
        self.problems.iter().map(|problem| problem.block.area()).max().unwrap_or(0)
    }

    /// Says how much slower `other` is, and blames the term of the cost model that grew most.
    fn why_not(&self, other: &Self) -> String {
        let terms =
            |estimate: Estimate| [estimate.work, estimate.latency, estimate.traffic].map(|term| term * term);
        let growth =
            terms(other.estimate).into_iter().zip(terms(self.estimate)).map(|(theirs, ours)| theirs - ours);
        let term = growth.enumerate().max_by(|x, y| x.1.total_cmp(&y.1)).map_or(0, |(term, _)| term);
        let cus = self.arch.cus();
        let rounds = |plan: &Self| plan.blocks().div_ceil(cus * plan.resident_blocks());
        let cause = match term {
            0 | 1 if other.blocks() < cus.min(self.blocks()) => {
                format!("{} of {cus} CUs are idle", cus - other.blocks())
            }
            0 if other.blocks() < self.blocks() => "the CUs are unevenly loaded".into(),
            0 => "blocks load and store more".into(),
            1 if rounds(other) > rounds(self) => format!("the blocks run in {} rounds", rounds(other)),
            1 => "each block runs longer".into(),
            _ => "there is more memory traffic".into(),
        };
        match 100.0 * (other.estimate.time / self.estimate.time - 1.0) {
            ..0.5 => "no clear gain".into(),
            loss => format!("{:.0}% slower, since {cause}", loss.max(1.0)),
        }
    }
}

impl GpuPlanner {
    pub(super) fn why_skinny(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        let tiled = fastest(self.all_tiled(problems));
        let tiled =
            tiled.map_or("the strides or the grid are too large".into(), |tiled| plan.why_not(&tiled));
        let reason = |problem: &PlannedProblem| match 1 << problem.thread_split.log_threads {
            1 => format!("one thread per tile; rejected one block per tile: {tiled}"),
            threads => format!("{threads} threads share each tile's K; rejected one block per tile: {tiled}"),
        };
        plan.problems.iter().map(reason).collect()
    }

    pub(super) fn why_tiled(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        // The best launch with larger tiles, with smaller tiles, with split-K, and without it.
        let mut rivals: [Option<Plan>; 4] = Default::default();
        for other in self.all_tiled(problems) {
            let by_size = other.largest_area().cmp(&plan.largest_area());
            let kinds = [by_size.is_gt(), by_size.is_lt(), other.is_split(), !other.is_split()];
            for (rival, _) in rivals.iter_mut().zip(kinds).filter(|&(_, is_of_kind)| is_of_kind) {
                if rival.as_ref().is_none_or(|rival| other.estimate.time < rival.estimate.time) {
                    *rival = Some(other.clone());
                }
            }
        }
        let [larger, smaller, with_split, unsplit] =
            rivals.map(|rival| rival.map(|rival| plan.why_not(&rival)));
        let mut kernels = self.tiled_kernels(problems).iter();
        let kernel = kernels.find(|kernel| kernel.entry == plan.entry && kernel.threads == plan.threads);
        let kernel = kernel.expect("this planner made the plan");
        let (largest_area, is_split) = (plan.largest_area(), plan.is_split());
        let largest = kernel.options.iter().position(|option| option.block.area() == largest_area);

        let reason = |PlannedProblem { shape, block, split, .. }: &PlannedProblem| {
            let largest = largest.expect("each problem has one of the kernel's tiles");
            let largest_tile = kernel.options[largest].block;
            let rejected =
                |what: &str, why: &Option<String>| Some(format!("rejected {what}: {}", why.as_ref()?));
            let mut reasons = if block.grid(shape) == (1, 1) {
                vec![Some("one tile covers it".into())]
            } else if *block == largest_tile {
                vec![rejected("larger tiles", &larger), rejected("smaller tiles", &smaller)]
            } else if *block == kernel.options[kernel.shrink_tile(largest, shape)].block {
                vec![Some(format!("this tile needs no more blocks than {} would", largest_tile.size()))]
            } else {
                vec![Some(format!("this tile makes the launch faster than {} would", largest_tile.size()))]
            };
            reasons.push(match split.slices {
                1 if is_split => Some("K is short enough to need no split".into()),
                1 => rejected("split-K", &with_split),
                _ => rejected("unsplit K", &unsplit),
            });
            reasons.into_iter().flatten().collect::<Vec<_>>().join("; ")
        };
        plan.problems.iter().map(reason).collect()
    }
}

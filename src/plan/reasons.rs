//! Why a plan is as it is, from what the model says of the launches that lost.

use std::cmp::Ordering;

use super::cost::Estimate;
use super::{GpuPlanner, Plan, PlannedRun, Problems, fastest};

impl Plan {
    fn largest_area(&self) -> u32 {
        self.runs.iter().map(|run| run.block.rows() * run.block.cols()).max().unwrap_or(0)
    }

    /// What `other` does worse, by the term that grew most, and what that costs.
    fn against(&self, other: &Self) -> String {
        let terms =
            |estimate: Estimate| [estimate.work, estimate.latency, estimate.traffic].map(|term| term * term);
        let growth =
            terms(other.estimate).into_iter().zip(terms(self.estimate)).map(|(theirs, ours)| theirs - ours);
        let term = growth.enumerate().max_by(|x, y| x.1.total_cmp(&y.1)).map_or(0, |(term, _)| term);
        let units = self.arch.cus();
        let rounds = |plan: &Self| plan.blocks().div_ceil(units * plan.resident_blocks());
        let cause = match term {
            0 | 1 if other.blocks() < units.min(self.blocks()) => {
                format!("{} of {units} units idle", units - other.blocks())
            }
            0 if other.blocks() < self.blocks() => "an uneven tail".into(),
            0 => "more fetching and stores".into(),
            1 if rounds(other) > rounds(self) => format!("{} rounds of blocks", rounds(other)),
            1 => "longer blocks".into(),
            _ => "more memory traffic".into(),
        };
        match 100.0 * (other.estimate.time / self.estimate.time - 1.0) {
            ..0.5 => "no clear gain".into(),
            loss => format!("{cause} (+{loss:.0}%)"),
        }
    }
}

impl GpuPlanner {
    pub(super) fn why_skinny(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        let tiled = fastest(self.all_tiled(problems));
        let tiled = tiled.map_or("out of reach".into(), |tiled| plan.against(&tiled));
        let reason = |run: &PlannedRun| match 1 << run.sharing.log_threads {
            1 => format!("a thread for each tile; a block for each: {tiled}"),
            threads => format!("{threads} threads share a tile's k; a block for each tile: {tiled}"),
        };
        plan.runs.iter().map(reason).collect()
    }

    pub(super) fn why_tiled(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        // The best launch with larger tiles, with smaller ones, with a split, and with none.
        let mut rivals: [Option<Plan>; 4] = Default::default();
        for other in self.all_tiled(problems) {
            let by_size = other.largest_area().cmp(&plan.largest_area());
            let kinds = [
                by_size == Ordering::Greater,
                by_size == Ordering::Less,
                other.is_split(),
                !other.is_split(),
            ];
            for (rival, _) in rivals.iter_mut().zip(kinds).filter(|&(_, is_of_kind)| is_of_kind) {
                if rival.as_ref().is_none_or(|rival| other.estimate.time < rival.estimate.time) {
                    *rival = Some(other.clone());
                }
            }
        }
        let [larger, smaller, split, unsplit] = rivals.map(|rival| rival.map(|rival| plan.against(&rival)));
        let kernel = self
            .tiled_kernels(problems)
            .iter()
            .find(|own| own.entry == plan.entry && own.threads == plan.threads);
        let kernel = kernel.expect("the plan is this planner's");
        let (largest_area, is_split) = (plan.largest_area(), plan.is_split());
        let largest =
            kernel.offers.iter().position(|own| own.block.rows() * own.block.cols() == largest_area);

        let reason = |PlannedRun { shape, block, split: own, .. }: &PlannedRun| {
            let largest = largest.expect("a run has one of the kernel's tiles");
            let means = |what: &str, effect: &Option<String>| Some(format!("{what}: {}", effect.as_ref()?));
            let tile = if block.grid(shape) == (1, 1) {
                [Some("one tile covers it".into()), None]
            } else if *block == kernel.offers[largest].block {
                [means("larger tiles", &larger), means("smaller tiles", &smaller)]
            } else if *block == kernel.offers[kernel.shrunk(largest, shape)].block {
                [
                    Some(format!("no more blocks than {} would take", kernel.offers[largest].block.size())),
                    None,
                ]
            } else {
                [Some("a smaller tile than its neighbours' shortens the launch".into()), None]
            };
            let depth = match own.slices {
                1 if is_split => Some("shallow enough unsplit".into()),
                1 => means("splitting k", &split),
                _ => means("k unsplit", &unsplit),
            };
            tile.into_iter().chain([depth]).flatten().collect::<Vec<_>>().join("; ")
        };
        plan.runs.iter().map(reason).collect()
    }
}

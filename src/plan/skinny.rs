//! Launches of the thin loop, where a tile belongs to one thread or a few.

use super::shape::{Shape, Steps};
use super::tiling::{Sharing, Split};
use super::{GpuPlanner, Plan, PlannedRun, Problems};
use crate::arch::Family;

/// A thread with less of k than this spends longer meeting its neighbours than summing.
const SHALLOWEST: f64 = 8.0;
/// Where threads that share k are not neighbours, this many that are read one stretch of memory.
const NEIGHBOURS: u32 = 16;

impl GpuPlanner {
    /// Those worth scoring, which are none unless some product is thin or no other launch can be made.
    pub(super) fn skinny_candidates(&self, problems: &Problems, is_last_resort: bool) -> Vec<Plan> {
        // A CPU's core has no lanes to leave idle.
        let is_cpu = self.arch.family == Family::OpenClCpu;
        let is_worth_it = is_last_resort || (!is_cpu && problems.shapes().any(Shape::is_skinny));
        let mut plans =
            Vec::from_iter(is_worth_it.then(|| self.on_threads(problems, |_, parts| parts)).flatten());
        if plans.iter().any(Plan::is_split) {
            let scaled =
                |halves| self.on_threads(problems, |_, parts| if parts > 1 { parts * halves / 2 } else { 1 });
            plans.extend([1, 4].into_iter().filter_map(scaled));
        }
        plans
    }

    /// Deep products are shared out until the launch fills the GPU once. `parts` may overrule a problem's split.
    pub(super) fn on_threads(&self, problems: &Problems, parts: impl Fn(usize, u32) -> u32) -> Option<Plan> {
        let kernel = &self.kernels(problems.precision).thin;
        let (offer, threads) = (&kernel.offers[0], kernel.threads);
        let steps: f64 = problems.shapes().map(|shape| offer.tiles(shape) as f64 * f64::from(shape.k)).sum();
        let depth = (steps / f64::from(kernel.places(0) * threads)).max(SHALLOWEST);

        let costed = problems.list.iter().map(|&(index, shape)| {
            // The kernel counts tiles in 31 bits, up to a block past the last.
            let tiles =
                u32::try_from(offer.tiles(&shape)).ok().filter(|&tiles| tiles < (1 << 31) - threads)?;
            let sharers = ((f64::from(shape.k) / depth).ceil() as u32).max(1);
            // The larger operand says which threads should be neighbours.
            let (Steps { k: k_stride, .. }, lines) =
                if shape.m > shape.n { (shape.a, shape.m) } else { (shape.b, shape.n) };
            let are_adjacent = k_stride == 1 || lines <= offer.block.cols();
            let room =
                if are_adjacent { threads } else { threads / tiles.min(NEIGHBOURS).next_power_of_two() };
            let sharing =
                Sharing { log_threads: sharers.min(room).next_power_of_two().ilog2() as u8, are_adjacent };
            let split = Split::into_slices(&shape, parts(index, sharers.div_ceil(room)));
            let blocks = tiles.div_ceil(threads >> sharing.log_threads).checked_mul(split.slices)?;
            let cost = kernel.skinny_cost(&shape, sharing, split, blocks);
            Some((
                PlannedRun {
                    index,
                    shape,
                    block: offer.block,
                    sharing,
                    split,
                    blocks,
                    latency: cost.latency,
                },
                cost,
            ))
        });
        self.put_in_order(kernel, 0, problems, &costed.collect::<Option<Vec<_>>>()?)
    }
}

//! Plans for the skinny loop, where a tile belongs to one thread or a few.

use super::GpuPlanner;
use crate::arch::Family;
use crate::plan::{Plan, PlannedProblem, Problems, Shape, Split, ThreadSplit};

/// A thread with less of K than this spends longer on the reduction than on its sums.
const MIN_THREAD_K: f64 = 8.0;
/// If a tile's threads are not adjacent, this many adjacent threads take consecutive tiles, so that loads coalesce.
const COALESCED_THREADS: u32 = 16;

impl GpuPlanner {
    /// Empty unless some problem is skinny, or no tiled launch is possible.
    pub(super) fn skinny_candidates(&self, problems: &Problems, is_last_resort: bool) -> Vec<Plan> {
        // A CPU's core has no lanes to leave idle.
        let is_cpu = self.arch.family == Family::OpenClCpu;
        let is_worth_it = is_last_resort || (!is_cpu && problems.shapes().any(Shape::is_skinny));
        let mut plans =
            Vec::from_iter(is_worth_it.then(|| self.skinny_plan(problems, |_, slices| slices)).flatten());
        if plans.iter().any(Plan::is_split) {
            let scaled = |halves| {
                self.skinny_plan(problems, |_, slices| if slices > 1 { slices * halves / 2 } else { 1 })
            };
            plans.extend([1, 4].into_iter().filter_map(scaled));
        }
        plans
    }

    /// Divides large Ks among threads until the launch fills the GPU once. `slices` takes a problem's index and its
    /// proposed number of split-K slices, and returns the number to use.
    pub fn skinny_plan(&self, problems: &Problems, slices: impl Fn(usize, u32) -> u32) -> Option<Plan> {
        let kernel =
            Some(&self.kernels(problems.precision).skinny).filter(|kernel| self.allows(kernel.entry))?;
        let (option, threads) = (&kernel.options[0], kernel.threads);
        let total_k: f64 =
            problems.shapes().map(|shape| option.tiles(shape) as f64 * f64::from(shape.k)).sum();
        let thread_k = (total_k / f64::from(kernel.slots(0) * threads)).max(MIN_THREAD_K);

        let costed = problems.list.iter().map(|&(index, shape)| {
            // The kernel counts tiles in 31 bits, up to a block past the last.
            let tiles =
                u32::try_from(option.tiles(&shape)).ok().filter(|&tiles| tiles < (1 << 31) - threads)?;
            let tile_threads = ((f64::from(shape.k) / thread_k).ceil() as u32).max(1);
            // The layout of the larger operand decides which threads should be adjacent.
            let (strides, lines) = if shape.m > shape.n { (shape.a, shape.m) } else { (shape.b, shape.n) };
            let are_adjacent = strides.k == 1 || lines <= option.block.cols();
            let adjacent_tiles =
                if are_adjacent { 1 } else { tiles.min(COALESCED_THREADS).next_power_of_two() };
            let max_threads = threads / adjacent_tiles;
            let log_threads = tile_threads.min(max_threads).next_power_of_two().ilog2() as u8;
            let thread_split = ThreadSplit { log_threads, are_adjacent };
            let split = Split::into_slices(&shape, slices(index, tile_threads.div_ceil(max_threads)));
            let blocks = tiles.div_ceil(threads >> log_threads).checked_mul(split.slices)?;
            let cost = kernel.skinny_cost(&shape, log_threads, split, blocks);
            let (block, latency) = (option.block, cost.latency);
            Some((PlannedProblem { index, shape, block, thread_split, split, blocks, latency }, cost))
        });
        self.finish(kernel, 0, problems, &costed.collect::<Option<Vec<_>>>()?)
    }
}

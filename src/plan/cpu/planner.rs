//! Large tiles reuse operands better, and small ones leave threads idle for less time at the end. Each problem gets
//! the tile and split that minimise the sum of both costs.

use super::cost::{CYCLES_PER_US, Core};
use crate::arch::{Arch, CpuArch};
use crate::kernels::cpu::{MAX_AREA, MAX_ROWS, gemm_entry, is_round_robin};
use crate::kernels::{Element, Tile};
use crate::plan::{
    BlockTile, Calibration, Choice, Estimate, Plan, PlannedProblem, Problems, Shape, Split, ThreadSplit,
    Tiler, fastest,
};

/// About the longest K-tile that the kernels take.
const K_TILE: u32 = 1024;
/// A block takes several tiny products, up to this many cycles.
const BATCH_CYCLES: f32 = 20_000.0;
pub(super) const MIN_SLICE_K: u32 = 256;

pub struct CpuPlanner {
    pub(super) arch: CpuArch,
    /// For each of `Element::ALL`: in GEMMs, and in convolutions.
    cores: [[Core; 2]; Element::ALL.len()],
}

/// What `tune` varies.
#[derive(Clone, Copy)]
pub(super) struct Heuristics {
    /// A factor on the time that threads are expected to wait at the end.
    pub tail: f32,
    /// Limits on a K-tile of A and on a tile of C, relative to L2's size. A streams well from L3, so it may exceed L2.
    pub a_share: f32,
    pub c_share: f32,
}

pub(super) const DEFAULT: Heuristics = Heuristics { tail: 1.0, a_share: 2.0, c_share: 0.25 };

/// `pick` sees one problem at a time, so it cannot tell whether the blocks divide evenly among the threads. The plans
/// that these give are scored whole.
const OTHERS: [Heuristics; 4] = [
    Heuristics { tail: 0.1, ..DEFAULT },
    Heuristics { tail: 3.0, ..DEFAULT },
    Heuristics { tail: 0.1, a_share: 4.0, c_share: 0.5 },
    Heuristics { tail: 1.0, a_share: 4.0, c_share: 0.5 },
];
/// They are tried only if a launch takes this long for each problem, since some callers plan before every run.
const MIN_SEARCHED_US: f32 = 50.0;

/// The tile size, at most `max`, that divides `whole` most evenly among the fewest tiles.
pub(super) fn even_tile(whole: u32, max: u32) -> u32 {
    whole.div_ceil(whole.div_ceil(max))
}

impl CpuPlanner {
    pub fn new(arch: CpuArch, calibration: &Calibration) -> Self {
        let core = |element: Element, convolves| {
            let (core, entry) =
                (Core::new(arch.isa, element.dtype, convolves), gemm_entry(element.precision, convolves));
            Core { costs: calibration.apply(entry, element.dtype, core.costs), ..core }
        };
        Self {
            arch,
            cores: Element::ALL.map(|element| [false, true].map(|convolves| core(element, convolves))),
        }
    }

    pub(super) fn core(&self, problems: &Problems) -> &Core {
        let index = Element::ALL.iter().position(|&element| element == problems.element);
        &self.cores[index.expect("the table has every element")][usize::from(problems.convolves)]
    }

    /// The relative cost that each cycle of a block's length adds to its problem. Any problem may end the launch, and
    /// the other threads then wait for its last block.
    fn tail_cost(&self, problems: &Problems, heuristics: Heuristics) -> f32 {
        let core = self.core(problems);
        let cycles = |shape: &Shape| shape.count as f32 * core.cycles(shape, [1; 3]);
        // On average, the busiest thread leads by half a block.
        let waiting = core.costs.tail + 0.5 * core.costs.imbalance;
        heuristics.tail * waiting * (self.arch.threads - 1) as f32
            / problems.shapes().map(cycles).sum::<f32>().max(1.0)
    }

    pub(super) fn pick(
        &self,
        core: &Core,
        shape: &Shape,
        heuristics: Heuristics,
        tail_cost: f32,
    ) -> (Tile, Split) {
        let area = ((self.arch.l2_bytes as f32 * heuristics.c_share) as usize / core.sum_bytes)
            .clamp(1 << 12, MAX_AREA - MAX_ROWS * core.lanes as usize) as u32;
        // One leftover vector of columns joins the last tile, since it is too small to be a tile.
        let (panel, whole) = (core.panel * core.lanes, shape.n.div_ceil(core.lanes));
        let spare = u32::from(!core.has_panels && whole > 1 && whole % core.panel == 1);
        let all_vectors = whole - spare;
        let cost = |[rows, vectors, slices]: [u32; 3]| {
            let (down, across) = (shape.m.div_ceil(rows), all_vectors.div_ceil(vectors));
            let blocks = down as f32 * across as f32 * slices as f32;
            let all = core.cycles(shape, [down, across, slices]) + blocks * core.costs.block;
            all * (1.0 + tail_cost * all / blocks)
        };
        // A packed A must stay in L2, and fewer rows of it leave room for a longer K-tile.
        let (share, k) = if core.packs(shape) {
            (heuristics.a_share / 2.0, K_TILE)
        } else {
            (heuristics.a_share, shape.k.clamp(1, K_TILE))
        };
        let max_rows = ((self.arch.l2_bytes as f32 * share / k as f32) as usize / core.sum_bytes)
            .clamp(16, MAX_ROWS) as u32;
        let rows = even_tile(shape.m, max_rows.min(area / panel));
        let mut best =
            [rows, (area / rows / panel * core.panel).min(all_vectors.next_multiple_of(core.panel)), 1];
        loop {
            let [rows, vectors, slices] = best;
            let cuts = [
                (vectors > core.panel)
                    .then(|| [rows, (vectors / core.panel).div_ceil(2) * core.panel, slices]),
                (rows > 8).then(|| [even_tile(shape.m, rows.div_ceil(2)), vectors, slices]),
                // Winograd's algorithm gains nothing from a split, and any problem with a whole panel may be using it.
                (shape.k / slices >= 2 * MIN_SLICE_K && (!core.has_panels || shape.n < panel))
                    .then(|| [rows, vectors, 2 * slices]),
            ];
            match cuts.into_iter().flatten().map(|cut| (cost(cut), cut)).min_by(|x, y| x.0.total_cmp(&y.0)) {
                Some((cut_cost, cut)) if cut_cost < cost(best) => best = cut,
                _ => break,
            }
        }
        let [rows, vectors, slices] = best;
        (Tile { rows, cols: (vectors + spare) * core.lanes }, Split::into_slices(shape, slices))
    }

    pub(super) fn plan_with(
        &self,
        problems: &Problems,
        heuristics: Heuristics,
        batches: bool,
    ) -> Option<Plan> {
        let (core, tail_cost) = (self.core(problems), self.tail_cost(problems, heuristics));
        self.assemble(problems, batches, |_, shape| Some(self.pick(core, shape, heuristics, tail_cost)))
    }

    fn search(&self, problems: &Problems, batches: bool) -> Option<Plan> {
        let first = self.plan_with(problems, DEFAULT, batches)?;
        let count = problems.list.len();
        // Many problems even themselves out.
        let is_few = count <= 2 * self.arch.threads as usize;
        let is_searched =
            is_few && (problems.convolves || first.estimate.time > MIN_SEARCHED_US * count as f32);
        let others = OTHERS
            .into_iter()
            .filter(|_| is_searched)
            .filter_map(|other| self.plan_with(problems, other, batches));
        fastest([first].into_iter().chain(others))
    }

    /// With `batches`, a block may take several one-tile products. `pick` is given a problem's index in the group.
    pub(in crate::plan) fn assemble(
        &self,
        problems: &Problems,
        batches: bool,
        pick: impl Fn(usize, &Shape) -> Option<(Tile, Split)>,
    ) -> Option<Plan> {
        let (core, mut planned) = (self.core(problems), Vec::with_capacity(problems.list.len()));
        for &(index, shape) in &problems.list {
            let (tile, split) = pick(index, &shape)?;
            let fits = (1..=MAX_ROWS).contains(&(tile.rows as usize))
                && (1..=MAX_AREA).contains(&(tile.rows as usize * tile.cols as usize))
                && tile.cols.is_multiple_of(if core.has_panels {
                    core.panel * core.lanes
                } else {
                    core.lanes
                });
            let extra_cols = tile.cols % tile.cols.clamp(1, core.panel * core.lanes);
            let block = fits.then_some(BlockTile { extra_cols, ..BlockTile::new(tile) })?;
            let (down, across) = block.grid(&shape);
            let tiles = u64::from(down).checked_mul(across.into())?.checked_mul(split.slices.into())?;
            let tile_cycles = core.cycles(&shape, [down, across, split.slices]) / tiles as f32;
            let max_batch = if batches && tiles == 1 { shape.count } else { 1 };
            let batch = ((BATCH_CYCLES / tile_cycles) as u32).clamp(1, max_batch);
            let blocks = u32::try_from(tiles.checked_mul(shape.count.div_ceil(batch).into())?).ok()?;
            let latency = (core.costs.block + batch as f32 * tile_cycles) / CYCLES_PER_US;
            let thread_split = ThreadSplit::default();
            planned.push(PlannedProblem { index, shape, block, thread_split, split, blocks, latency });
        }
        planned.sort_by(|x, y| y.latency.total_cmp(&x.latency));
        let threads = self.arch.threads as usize;
        let (mut blocks, mut busiest) = (0u64, 0.0);
        for problem in &planned {
            let before = blocks.div_ceil(threads as u64);
            blocks += u64::from(problem.blocks);
            busiest += (blocks.div_ceil(threads as u64) - before) as f32 * problem.latency;
        }

        if !is_round_robin(planned.len(), blocks, self.arch.threads) {
            // Each thread starts with an equal range of blocks. Within each range the longest come first, which leaves the
            // shortest for other threads to steal.
            let range_of = |thread| planned.iter().skip(thread).step_by(threads).copied();
            planned = (0..threads).flat_map(range_of).collect();
        }
        let all_work: f32 = planned.iter().map(|problem| problem.blocks as f32 * problem.latency).sum();
        let (arch, work) = (Arch::Cpu(self.arch), all_work / threads as f32);
        let latency = planned.iter().map(|problem| problem.latency).fold(0.0, f32::max);
        let start = core.costs.start / CYCLES_PER_US;
        let waiting = core.costs.imbalance * (busiest - work).max(0.0)
            + core.costs.tail * latency * (1.0 - 1.0 / threads as f32);
        let busy = (work + waiting).max(latency);
        let fill = if busy > 0.0 { work / busy } else { 0.0 };
        (blocks <= arch.max_blocks(1)).then(|| Plan {
            arch,
            element: problems.element,
            entry: gemm_entry(problems.precision, problems.convolves),
            threads: 1,
            lds_bytes: 0,
            residency: None,
            group: problems.group.clone(),
            experts: None,
            source: Default::default(),
            problems: planned,
            bytes: problems.bytes,
            estimate: Estimate { time: start + busy, start, work, latency, fill, ..Estimate::default() },
        })
    }
}

impl Tiler for CpuPlanner {
    fn best(&self, problems: &Problems) -> Option<Plan> {
        self.search(problems, true)
    }

    fn best_tiled(&self, problems: &Problems) -> Option<Plan> {
        self.search(problems, false)
    }

    /// The busiest experts set the tile. An expert with fewer rows reads its B once, whatever the tile is.
    fn for_experts(&self, whole: &Problems, expected: &Problems) -> Vec<Plan> {
        let (core, (_, busiest)) = (self.core(expected), expected.list[0]);
        let doubled = Shape { m: (2 * busiest.m).min(whole.list[0].1.m), ..busiest };
        let pick = self.pick(core, &doubled, DEFAULT, 0.5 * self.tail_cost(expected, DEFAULT));
        let plan = |problems| self.assemble(problems, false, |_, _| Some(pick));
        let estimate = plan(expected).map(|expected| expected.estimate);
        Vec::from_iter(estimate.zip(plan(whole)).map(|(estimate, whole)| Plan { estimate, ..whole }))
    }

    fn restore(&self, problems: &Problems, choice: &Choice) -> Option<Plan> {
        self.assemble(problems, !problems.convolves, |index, shape| {
            let &[rows, cols, slices] = choice.tilings.get(index)?;
            Some((Tile { rows, cols }, Split::into_slices(shape, slices)))
        })
    }

    #[cfg(feature = "harness")]
    fn alternatives(&self) -> &dyn crate::plan::Alternatives {
        self
    }
}

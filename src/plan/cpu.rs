//! The planner for CPUs. Large tiles reuse operands better, and small ones leave threads idle for less time at the end.
//! Each problem gets the tile and split that minimise the sum of both costs.

use super::{
    BlockTile, Calibration, Choice, Estimate, Plan, PlannedProblem, Problems, Shape, Split, ThreadSplit,
    Tiler,
};
use crate::arch::{Arch, CpuArch, Isa};
use crate::kernels::Tile;
use crate::kernels::cpu::{MAX_AREA, MAX_ROWS, gemm_entry};
use crate::problem::Dtype;
#[cfg(feature = "harness")]
use {
    super::{Alternatives, Rule, too_large},
    crate::error::{Error, Result},
};

/// The time to hand a launch to the thread pool.
pub const START_US: f32 = 0.5;
// The model's cycles serve only to compare blocks. Those for operands and reductions were fitted on a Zen 3.
const CYCLES_PER_US: f32 = 3000.0;
const BYTES_PER_CYCLE: f32 = 32.0;
/// Finding a block, and setting up its loops.
const BLOCK_CYCLES: f32 = 400.0;
/// For each vector of a split-K slice's sums, which another core may have to fetch.
const REDUCTION_CYCLES: f32 = 12.0;
/// For each vector of A that a block packs, or reads in place.
const PACKED_A_CYCLES: f32 = 8.0;
const IN_PLACE_A_CYCLES: f32 = 0.15;
/// For each vector of B that a block packs, with and without transposing it.
const TRANSPOSED_B_CYCLES: f32 = 5.0;
const PACKED_B_CYCLES: f32 = 3.5;
/// About the longest K-tile that the kernels take.
const K_TILE: u32 = 1024;
/// A block takes several tiny products, up to this many cycles.
const BATCH_CYCLES: f32 = 20_000.0;
const MIN_SLICE_K: u32 = 256;

pub struct CpuPlanner(pub CpuArch, Calibration);

/// What `tune` varies.
#[derive(Clone, Copy)]
struct Heuristics {
    /// The fraction of the last block's time that the other threads spend waiting.
    tail: f32,
    /// Limits on a K-tile of A and on a tile of C, relative to L2's size. A streams well from L3, so it may exceed L2.
    a_share: f32,
    c_share: f32,
}

const DEFAULT: Heuristics = Heuristics { tail: 0.5, a_share: 2.0, c_share: 0.25 };

/// What the model knows of a core, in one element type.
struct Core {
    lanes: u32,
    /// The vectors across a micro-kernel's usual tile.
    panel: u32,
    /// Multiply-adds per cycle in each lane.
    k_per_cycle: f32,
    element_bytes: f32,
    sum_bytes: usize,
    /// Whether A is packed even when it is contiguous along K.
    packs_a: bool,
}

pub fn traffic_us(arch: &CpuArch, bytes: f32) -> f32 {
    bytes / (BYTES_PER_CYCLE * CYCLES_PER_US * arch.threads as f32)
}

impl Core {
    fn packs(&self, shape: &Shape) -> bool {
        self.packs_a || shape.a.k != 1
    }

    /// The cycles for a `rows` x `cols` tile and this much of K.
    fn cycles(&self, shape: &Shape, rows: u32, cols: u32, k: u32) -> f32 {
        // A few leftover columns are computed as dot products, which cost little more than their share of a vector.
        let vectors = (cols.div_ceil(self.lanes) as f32).min(1.5 * cols as f32 / self.lanes as f32);
        let per_a = if self.packs(shape) { PACKED_A_CYCLES } else { IN_PLACE_A_CYCLES };
        let per_b = if shape.b.line == 1 { PACKED_B_CYCLES } else { TRANSPOSED_B_CYCLES };
        let [rows, cols, k, lanes] = [rows, cols, k, self.lanes].map(|size| size as f32);
        let operands = (per_a * rows / lanes + per_b * vectors) * k;
        let stores = rows * cols * self.element_bytes / BYTES_PER_CYCLE;
        rows * (vectors * k / self.k_per_cycle + 2.0) + operands + stores
    }
}

/// The tile size, at most `max`, that divides `whole` most evenly among the fewest tiles.
fn even_tile(whole: u32, max: u32) -> u32 {
    whole.div_ceil(whole.div_ceil(max))
}

impl CpuPlanner {
    pub fn new(arch: CpuArch, calibration: &Calibration) -> Self {
        Self(arch, calibration.clone())
    }

    fn core(&self, problems: &Problems) -> Core {
        let (isa, dtype, sum_bytes) = (self.0.isa, problems.element.dtype, problems.precision.sum_bytes());
        let pairs = if (isa, dtype) == (Isa::Avx512Bf16, Dtype::Bf16) { 2.0 } else { 1.0 };
        let pipes = if isa.vector_bytes() == 64 { 1.0 } else { 2.0 };
        Core {
            lanes: isa.vector_bytes() / sum_bytes,
            panel: if matches!(isa, Isa::Portable | Isa::Avx2) { 3 } else { 4 },
            k_per_cycle: pairs * pipes,
            element_bytes: dtype.bytes() as f32,
            sum_bytes: sum_bytes as usize,
            packs_a: problems.convolves || (dtype.bytes() == 2 && pairs == 1.0),
        }
    }

    /// The relative cost that each cycle of a block's length adds to its problem. Any problem may end the launch, and
    /// the other threads then wait for its last block.
    fn tail_cost(&self, problems: &Problems, heuristics: Heuristics) -> f32 {
        let core = self.core(problems);
        let cycles = |shape: &Shape| shape.count as f32 * core.cycles(shape, shape.m, shape.n, shape.k);
        heuristics.tail * (self.0.threads - 1) as f32 / problems.shapes().map(cycles).sum::<f32>().max(1.0)
    }

    fn pick(&self, core: &Core, shape: &Shape, heuristics: Heuristics, tail_cost: f32) -> (Tile, Split) {
        let area = ((self.0.l2_bytes as f32 * heuristics.c_share) as usize / core.sum_bytes)
            .clamp(1 << 12, MAX_AREA - MAX_ROWS * core.lanes as usize) as u32;
        // One leftover vector of columns joins the last tile, since it is too small to be a tile.
        let (panel, whole) = (core.panel * core.lanes, shape.n.div_ceil(core.lanes));
        let spare = u32::from(whole > 1 && whole % core.panel == 1);
        let all_vectors = whole - spare;
        let cost = |[rows, vectors, slices]: [u32; 3]| {
            let (down, across) = (shape.m.div_ceil(rows), all_vectors.div_ceil(vectors));
            let reduction =
                if slices > 1 { REDUCTION_CYCLES * (rows * vectors) as f32 + BLOCK_CYCLES } else { 0.0 };
            let whole = core.cycles(shape, shape.m, shape.n, shape.k);
            let repeated = (down - 1) as f32 * core.cycles(shape, 0, shape.n, shape.k)
                + (across - 1) as f32 * core.cycles(shape, shape.m, 0, shape.k);
            let blocks = down as f32 * across as f32 * slices as f32;
            let all = whole + repeated + blocks * (BLOCK_CYCLES + reduction);
            all * (1.0 + tail_cost * all / blocks)
        };
        // A packed A must stay in L2, and fewer rows of it leave room for a longer K-tile.
        let (share, k) = if core.packs(shape) {
            (heuristics.a_share / 2.0, K_TILE)
        } else {
            (heuristics.a_share, shape.k.clamp(1, K_TILE))
        };
        let max_rows = ((self.0.l2_bytes as f32 * share / k as f32) as usize / core.sum_bytes)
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
                (shape.k / slices >= 2 * MIN_SLICE_K).then(|| [rows, vectors, 2 * slices]),
            ];
            match cuts.into_iter().flatten().map(|cut| (cost(cut), cut)).min_by(|x, y| x.0.total_cmp(&y.0)) {
                Some((cut_cost, cut)) if cut_cost < cost(best) => best = cut,
                _ => break,
            }
        }
        let [rows, vectors, slices] = best;
        (Tile { rows, cols: (vectors + spare) * core.lanes }, Split::into_slices(shape, slices))
    }

    fn plan_with(&self, problems: &Problems, heuristics: Heuristics, batches: bool) -> Option<Plan> {
        let (core, tail_cost) = (self.core(problems), self.tail_cost(problems, heuristics));
        self.assemble(problems, batches, |_, shape| Some(self.pick(&core, shape, heuristics, tail_cost)))
    }

    /// With `batches`, a block may take several one-tile products. `pick` is given a problem's index in the group.
    pub(super) fn assemble(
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
                && tile.cols.is_multiple_of(core.lanes);
            let extra_cols = tile.cols % tile.cols.clamp(1, core.panel * core.lanes);
            let block = fits.then_some(BlockTile { extra_cols, ..BlockTile::new(tile) })?;
            let (down, across) = block.grid(&shape);
            let tiles = u64::from(down).checked_mul(across.into())?.checked_mul(split.slices.into())?;
            let (rows, cols) = (shape.m.div_ceil(down), shape.n.div_ceil(across));
            let tile_cycles = core.cycles(&shape, rows, cols, shape.k.min(split.slice_k));
            let max_batch = if batches && tiles == 1 { shape.count } else { 1 };
            let batch = ((BATCH_CYCLES / tile_cycles) as u32).clamp(1, max_batch);
            let blocks = u32::try_from(tiles.checked_mul(shape.count.div_ceil(batch).into())?).ok()?;
            let latency = (BLOCK_CYCLES + batch as f32 * tile_cycles) / CYCLES_PER_US;
            let thread_split = ThreadSplit::default();
            planned.push(PlannedProblem { index, shape, block, thread_split, split, blocks, latency });
        }
        // Each thread starts with an equal range of blocks. Within each range the longest come first, which leaves the
        // shortest for other threads to steal.
        planned.sort_by(|x, y| y.latency.total_cmp(&x.latency));
        let threads = self.0.threads as usize;
        let range_of = |thread| planned.iter().skip(thread).step_by(threads).copied();
        let planned = Vec::from_iter((0..threads).flat_map(range_of));
        let blocks: u64 = planned.iter().map(|problem| u64::from(problem.blocks)).sum();
        let all_work: f32 = planned.iter().map(|problem| problem.blocks as f32 * problem.latency).sum();
        let (arch, work) = (Arch::Cpu(self.0), all_work / threads as f32);
        let latency = planned.iter().map(|problem| problem.latency).fold(0.0, f32::max);
        // On average, the other threads wait for half of the last block.
        let busy = (work + 0.5 * latency * (1.0 - 1.0 / threads as f32)).max(latency);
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
            problems: planned,
            bytes: problems.bytes,
            estimate: Estimate { time: START_US + busy, start: START_US, work, latency, traffic: 0.0, fill },
        })
    }
}

impl Tiler for CpuPlanner {
    fn best(&self, problems: &Problems) -> Option<Plan> {
        self.plan_with(problems, DEFAULT, true)
    }

    fn best_tiled(&self, problems: &Problems) -> Option<Plan> {
        self.plan_with(problems, DEFAULT, false)
    }

    /// The busiest experts set the tile. An expert with fewer rows reads its B once, whatever the tile is.
    fn for_experts(&self, whole: &Problems, expected: &Problems) -> Vec<Plan> {
        let (core, (_, busiest)) = (self.core(expected), expected.list[0]);
        let doubled = Shape { m: (2 * busiest.m).min(whole.list[0].1.m), ..busiest };
        let pick = self.pick(&core, &doubled, DEFAULT, 0.5 * self.tail_cost(expected, DEFAULT));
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
    fn alternatives(&self) -> &dyn Alternatives {
        self
    }
}

#[cfg(feature = "harness")]
impl Alternatives for CpuPlanner {
    fn by_rule(&self, rule: Rule, problems: &Problems) -> Result<Plan> {
        /// The tile of `wavefill-fixed`.
        const FIXED: Tile = Tile { rows: 64, cols: 64 };
        if rule != Rule::Fixed {
            let why = "this tiling rule needs a GPU's kernels; pass --device host to emulate them";
            return Err(Error::Unsupported(why.into()));
        }
        let plan = self.assemble(problems, false, |_, shape| Some((FIXED, Split::into_slices(shape, 1))));
        plan.ok_or_else(|| too_large(&Arch::Cpu(self.0)))
    }

    fn candidates(&self, problems: &Problems) -> Vec<Plan> {
        let mut plans = Vec::new();
        for tail in [0.05, 0.2, 0.5, 1.5, 5.0] {
            for (a_share, c_share) in [(4.0, 0.5), (2.0, 0.25), (1.0, 0.25), (0.5, 0.125), (0.25, 0.0625)] {
                plans.extend(self.plan_with(
                    problems,
                    Heuristics { tail, a_share, c_share },
                    !problems.convolves,
                ));
            }
        }
        plans
    }

    fn reasons(&self, problems: &Problems, plan: &Plan) -> Vec<String> {
        let core = self.core(problems);
        let reason = |PlannedProblem { shape, block, split, blocks, .. }: &PlannedProblem| {
            let largest = self.pick(&core, shape, DEFAULT, 0.0).0;
            let tile = match block.grid(shape) {
                _ if *blocks < shape.count => {
                    format!("so small that each block computes {} products", shape.count.div_ceil(*blocks))
                }
                (1, 1) => "one tile covers it".into(),
                _ if block.tile == largest => "the largest tile that fits in L2".into(),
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

//! The planner for CPUs. Large tiles reuse their operands, and small ones leave no thread idle at the end, so each
//! product gets the largest tile whose block is a small share of one thread's work.

use super::planner::Tiler;
use super::{BlockTile, Choice, Estimate, Members, Plan, PlannedRun, Rule, Shape, Sharing, Split, too_large};
use crate::arch::{Arch, CpuArch, Isa};
use crate::error::{Error, Result};
use crate::kernels::Tile;
use crate::kernels::cpu::{LARGEST_AREA, MOST_ROWS, gemm_entry, knob};
use crate::problem::Dtype;

/// Of a hand-off to the pool.
pub const START_US: f32 = 0.5;
// The model's core is a typical one, whose cycles only size blocks against each other.
const CYCLES_PER_US: f32 = 3000.0;
const BYTES_PER_CYCLE: f32 = 32.0;
/// Finding a block, and setting up its loops.
const BLOCK_CYCLES: f32 = 200.0;
/// No block is cut below this, and tiny products are batched up to it.
const SHORTEST_BLOCK_CYCLES: f32 = 8000.0;

/// The model's cost of cutting a tile below these would outweigh the shorter tail.
const FEWEST_ROWS: u32 = 24;
const PANEL_VECTORS: u32 = 4;
const SHORTEST_SLICE: u32 = 1024;

pub struct CpuPlanner(pub CpuArch);

/// How finely work is cut.
#[derive(Clone, Copy)]
struct Grain {
    blocks_per_thread: f32,
    most_rows: u32,
    /// C's share of L2.
    l2_divisor: usize,
}

fn usual() -> Grain {
    Grain { blocks_per_thread: knob(5, 24) as f32, most_rows: knob(6, 256) as u32, l2_divisor: knob(7, 8) }
}

/// The tile of `wavefill-fixed`.
const FIXED: Tile = Tile { rows: 64, cols: 64 };

/// What the model knows of a core, in one element type.
struct Core {
    lanes: u32,
    /// Values of k that a multiply-add takes, and how many of those a cycle does.
    k_per_cycle: f32,
    element_bytes: f32,
    sum_bytes: usize,
}

pub fn traffic_us(arch: &CpuArch, bytes: f32) -> f32 {
    bytes / (BYTES_PER_CYCLE * CYCLES_PER_US * arch.threads as f32)
}

impl Core {
    fn cycles(&self, rows: u32, cols: u32, k: u32) -> f32 {
        // A last few columns are dot products, which take little more than their share of a vector.
        let vectors = (cols.div_ceil(self.lanes) as f32).min(1.5 * cols as f32 / self.lanes as f32);
        let [rows, cols, k] = [rows, cols, k].map(|size| size as f32);
        let bytes = ((rows + cols) * k + rows * cols) * self.element_bytes;
        rows * (vectors * k / self.k_per_cycle + 4.0) + bytes / BYTES_PER_CYCLE
    }

    fn of_product(&self, shape: &Shape) -> f32 {
        self.cycles(shape.m, shape.n, shape.k)
    }
}

/// The size of even tiles of at most `most`.
fn evened(whole: u32, most: u32) -> u32 {
    whole.div_ceil(whole.div_ceil(most))
}

impl CpuPlanner {
    fn core(&self, members: &Members) -> Core {
        let (isa, dtype, sum_bytes) = (self.0.isa, members.element.dtype, members.precision.sum_bytes());
        let pairs = if (isa, dtype) == (Isa::Avx512Bf16, Dtype::Bf16) { 2.0 } else { 1.0 };
        let pipes = if isa.vector_bytes() == 64 { 1.0 } else { 2.0 };
        Core {
            lanes: isa.vector_bytes() / sum_bytes,
            k_per_cycle: pairs * pipes,
            element_bytes: dtype.bytes() as f32,
            sum_bytes: sum_bytes as usize,
        }
    }

    /// The cycles that no block should pass. One thread has no tail to shorten.
    fn longest_block(&self, members: &Members, grain: Grain) -> f32 {
        let core = self.core(members);
        let all: f32 = members.shapes().map(|shape| shape.count as f32 * core.of_product(shape)).sum();
        match self.0.threads {
            1 => f32::INFINITY,
            threads => (all / (threads as f32 * grain.blocks_per_thread)).max(SHORTEST_BLOCK_CYCLES),
        }
    }

    fn pick(&self, core: &Core, shape: &Shape, grain: Grain, longest: f32) -> (Tile, Split) {
        let area = (self.0.l2_bytes / grain.l2_divisor / core.sum_bytes).clamp(1 << 12, LARGEST_AREA) as u32;
        let (panel, all_vectors) = (PANEL_VECTORS * core.lanes, shape.n.div_ceil(core.lanes));
        let cycles = |rows, vectors: u32| core.cycles(rows, shape.n.min(vectors * core.lanes), shape.k);
        let mut rows = evened(shape.m, grain.most_rows.min(area / panel));
        let mut vectors = evened(all_vectors, area / rows / core.lanes);
        // Halving the longer side keeps the most reuse.
        while cycles(rows, vectors) > longest {
            let (can_cut_rows, can_cut_cols) = (rows >= 2 * FEWEST_ROWS, vectors > PANEL_VECTORS + 1);
            if can_cut_cols && (!can_cut_rows || vectors * core.lanes * knob(8, 10) as u32 >= rows * 10) {
                vectors = evened(all_vectors, vectors.div_ceil(2).max(PANEL_VECTORS));
            } else if can_cut_rows {
                rows = evened(shape.m, rows.div_ceil(2));
            } else {
                break;
            }
        }
        // A reduction costs a pass over the tile for each slice, so k is split only for blocks that are far too long.
        let excess = cycles(rows, vectors) / longest;
        let slices = if excess > 4.0 { (excess as u32).min(shape.k / SHORTEST_SLICE) } else { 1 };
        (Tile { rows, cols: vectors * core.lanes }, Split::into_parts(shape, slices))
    }

    fn at_grain(&self, members: &Members, grain: Grain, batches: bool) -> Option<Plan> {
        let (core, longest) = (self.core(members), self.longest_block(members, grain));
        self.assemble(members, batches, |_, shape| Some(self.pick(&core, shape, grain, longest)))
    }

    /// With `batches`, a block takes several products that are each one tile. `pick` is given a member's position.
    pub(super) fn assemble(
        &self,
        members: &Members,
        batches: bool,
        pick: impl Fn(usize, &Shape) -> Option<(Tile, Split)>,
    ) -> Option<Plan> {
        let (core, mut runs) = (self.core(members), Vec::with_capacity(members.list.len()));
        for &(index, shape) in &members.list {
            let (tile, split) = pick(index, &shape)?;
            let fits = (1..=MOST_ROWS).contains(&(tile.rows as usize))
                && (1..=LARGEST_AREA).contains(&(tile.rows as usize * tile.cols as usize))
                && tile.cols.is_multiple_of(core.lanes);
            let block =
                fits.then_some(BlockTile { tile, log_wave_rows: 0, log_wave_cols: 0, least_tile: 0 })?;
            let (down, across) = block.grid(&shape);
            let tiles = u64::from(down).checked_mul(across.into())?.checked_mul(split.parts.into())?;
            let of_tile =
                core.cycles(shape.m.div_ceil(down), shape.n.div_ceil(across), shape.k.min(split.part_depth));
            let batch = if batches && tiles == 1 {
                ((SHORTEST_BLOCK_CYCLES / of_tile) as u32).clamp(1, shape.count)
            } else {
                1
            };
            let blocks = u32::try_from(tiles.checked_mul(shape.count.div_ceil(batch).into())?).ok()?;
            let latency = (BLOCK_CYCLES + batch as f32 * of_tile) / CYCLES_PER_US;
            runs.push(PlannedRun {
                index,
                shape,
                block,
                sharing: Sharing::default(),
                split,
                blocks,
                latency,
            });
        }
        // Threads take runs of consecutive blocks, and members that are neighbours tend to be so in memory.
        runs.sort_unstable_by_key(|run| run.index);
        let (arch, blocks) = (Arch::Cpu(self.0), runs.iter().map(|run| u64::from(run.blocks)).sum::<u64>());
        let work =
            runs.iter().map(|run| run.blocks as f32 * run.latency).sum::<f32>() / self.0.threads as f32;
        let latency = runs.iter().map(|run| run.latency).fold(0.0, f32::max);
        // On average, the other threads wait for half of the last block.
        let busy = (work + 0.5 * latency * (1.0 - 1.0 / self.0.threads as f32)).max(latency);
        let fill = if busy > 0.0 { work / busy } else { 0.0 };
        (blocks <= arch.most_blocks(1)).then(|| Plan {
            arch,
            element: members.element,
            entry: gemm_entry(members.precision, members.convolves),
            threads: 1,
            lds_bytes: 0,
            residency: None,
            group: members.group.clone(),
            experts: None,
            runs,
            bytes: members.bytes,
            estimate: Estimate { time: START_US + busy, start: START_US, work, latency, traffic: 0.0, fill },
        })
    }
}

impl Tiler for CpuPlanner {
    fn best(&self, members: &Members) -> Option<Plan> {
        self.at_grain(members, usual(), true)
    }

    fn best_tiled(&self, members: &Members) -> Option<Plan> {
        self.at_grain(members, usual(), false)
    }

    fn by_rule(&self, rule: Rule, members: &Members) -> Result<Plan> {
        if rule != Rule::Fixed {
            return Err(Error::Unsupported(
                "the rule is for a GPU's kernels; pass --device host to emulate them".into(),
            ));
        }
        let plan = self.assemble(members, false, |_, shape| Some((FIXED, Split::into_parts(shape, 1))));
        plan.ok_or_else(|| too_large(&Arch::Cpu(self.0)))
    }

    fn candidates(&self, members: &Members) -> Vec<Plan> {
        let mut plans = Vec::new();
        for blocks_per_thread in [1.0, 3.0, 8.0, 24.0, 64.0] {
            for (most_rows, l2_divisor) in [(256, 4), (256, 8), (128, 8), (128, 16), (64, 16)] {
                plans.extend(self.at_grain(
                    members,
                    Grain { blocks_per_thread, most_rows, l2_divisor },
                    true,
                ));
            }
        }
        plans
    }

    /// The busiest experts set the tile. One with fewer rows reads its B once whatever the tile is.
    fn for_experts(&self, whole: &Members, expected: &Members) -> Vec<Plan> {
        let (core, (_, busiest)) = (self.core(expected), expected.list[0]);
        let roomy = Shape { m: (2 * busiest.m).min(whole.list[0].1.m), ..busiest };
        let pick = self.pick(&core, &roomy, usual(), 2.0 * self.longest_block(expected, usual()));
        let [expected, whole] =
            [expected, whole].map(|members| self.assemble(members, false, |_, _| Some(pick)));
        Vec::from_iter(
            expected.zip(whole).map(|(expected, whole)| Plan { estimate: expected.estimate, ..whole }),
        )
    }

    fn restore(&self, members: &Members, choice: &Choice) -> Option<Plan> {
        self.assemble(members, true, |index, shape| {
            let &[rows, cols, parts] = choice.tilings.get(index)?;
            Some((Tile { rows, cols }, Split::into_parts(shape, parts)))
        })
    }

    fn reasons(&self, members: &Members, plan: &Plan) -> Vec<String> {
        let core = self.core(members);
        let reason = |PlannedRun { shape, block, split, blocks, .. }: &PlannedRun| {
            let largest = self.pick(&core, shape, usual(), f32::INFINITY).0;
            let tile = match block.grid(shape) {
                _ if *blocks < shape.count => {
                    format!("so small that a block takes {}", shape.count.div_ceil(*blocks))
                }
                (1, 1) => "one tile covers it".into(),
                _ if block.tile == largest => "the largest tile that stays in L2".into(),
                _ => format!("cut down from {largest}, so that all threads finish together"),
            };
            tile + if split.parts > 1 {
                "; k is split, since too few tiles would leave threads idle"
            } else {
                ""
            }
        };
        plan.runs.iter().map(reason).collect()
    }
}

//! Predicts a launch's time. docs/internals/planner.md explains the model.

use super::shape::Shape;
use super::tiling::{BlockTile, Edges, Sharing, Split};
use crate::arch::{GpuArch, Residency};
use crate::kernels::{self, Entry, Loop, Tile, Usage};
use crate::sys::kernel::Divisor;

/// What one main loop costs, in microseconds. A cell is 16 x 16 elements.
#[derive(Debug, Clone, Copy)]
pub struct Costs {
    /// Work, which the blocks on a unit take turns to do: multiplying a cell of A by a cell of B,
    pub multiply: f32,
    /// fetching a cell of A or B, and the extra where its rows are not aligned,
    pub fetch_a: f32,
    pub fetch_b: f32,
    pub unaligned_a: f32,
    pub unaligned_b: f32,
    /// starting a wave, storing a cell of C, and passing one through scratch.
    pub wave: f32,
    pub store: f32,
    pub scratch: f32,
    /// Latency, which blocks overlap: a pass of the loop, and that again for each cell that a wave multiplies,
    pub pass: f32,
    pub pass_per_cell: f32,
    /// the extra for a pass whose loads are not aligned and so are not made ahead,
    pub unaligned_pass: f32,
    /// a thread's store of four sums, meeting the other parts of a split, and adding four sums of each.
    pub quad: f32,
    pub meeting: f32,
    pub quad_per_part: f32,
    /// Launching, and finding the block's job.
    pub start: f32,
}

const CELL: u32 = 16;
const CELL_BYTES: f32 = (CELL * CELL * 4) as f32;
/// About what the L2 of every GPU here gives each unit.
const CACHE_BYTES_PER_CYCLE: u32 = 32;

/// One entry point at one block size, on one GPU.
pub struct Kernel {
    pub entry: &'static Entry,
    pub threads: u32,
    /// From smallest to largest.
    pub offers: Vec<Offer>,
    arch: GpuArch,
    costs: Costs,
    waves: u32,
    units: Divisor,
    k_tile: u32,
    /// As multiples of f32's.
    element_size: f32,
    sum_size: f32,
}

/// One of a kernel's tiles, with all about it that no product changes.
pub struct Offer {
    pub block: BlockTile,
    /// Of a launch that has no larger tile.
    pub lds_bytes: u32,
    pub residency: Residency,
    places: Divisor,
    rows: Divisor,
    cols: Divisor,
    /// By the rows and columns of cells in a product's last tile.
    edges: Vec<TileCosts>,
    /// How much of k the block covers in a pass.
    pass_depth: Divisor,
}

/// Each is for the four kinds of tile in a product: whole, in the last row, in the last column, and in both.
struct TileCosts {
    /// The cells of C that a block's waves compute.
    cells: [f32; 4],
    /// For 16 of k: with aligned rows, with unaligned rows of B, and with those of both operands.
    work: [[f32; 4]; 3],
    pass: [f32; 4],
    /// Of sums, for each thread to store.
    quads: [f32; 4],
}

/// A run of products on one tile, however k is split. Work is the mean for a tile, and latency the largest's.
#[derive(Clone, Copy)]
pub struct Load {
    pub tiles: f32,
    pub offer: usize,
    k: u32,
    pass_depth: Divisor,
    /// The work that the parts of a split share, and that each repeats.
    shared_work: f32,
    scratch_work: f32,
    pass: f32,
    quads: f32,
    /// Cells through the cache: of operands, and of each part's sums.
    operand_cells: f32,
    sum_cells: f32,
}

#[derive(Debug, Clone, Copy)]
pub struct RunCost {
    pub blocks: f32,
    /// Of the run's largest block, alone on a unit.
    pub latency: f32,
    /// The mean over the run's blocks.
    work: f32,
    operand_cells: f32,
    scratch_cells: f32,
}

/// Microseconds.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    pub time: f32,
    pub start: f32,
    pub work: f32,
    pub latency: f32,
    pub traffic: f32,
    /// The share of the GPU's places for blocks that is taken, averaged over the launch.
    pub fill: f32,
}

impl RunCost {
    pub fn all_work(&self) -> f32 {
        self.blocks * self.work
    }
}

impl Offer {
    /// How many of these cover the rows, and the columns, of C.
    pub fn grid(&self, shape: &Shape) -> (u32, u32) {
        (self.rows.covering(shape.m), self.cols.covering(shape.n))
    }

    /// How many cover the Cs of all its products.
    pub fn tiles(&self, shape: &Shape) -> u64 {
        let (down, across) = self.grid(shape);
        u64::from(down) * u64::from(across) * u64::from(shape.count)
    }
}

/// For 16 of k: the cells of A and B that a block's waves fetch, and of C that they compute, where only `rows` and
/// `cols` of its tile lie inside C.
fn busy_cells(entry: &Entry, block: BlockTile, (rows, cols): (u32, u32)) -> [f32; 3] {
    let covers =
        |tile: &&Tile| rows <= tile.rows << block.log_wave_rows && cols <= tile.cols << block.log_wave_cols;
    let tile = entry.tiles[block.least_tile.into()..].iter().find(covers).unwrap_or(&block.tile);
    let busy_waves = rows.div_ceil(tile.rows) * cols.div_ceil(tile.cols);
    let (down, across) = (tile.rows / CELL, tile.cols / CELL);
    [down, across, down * across].map(|cells| (cells * busy_waves) as f32)
}

impl TileCosts {
    fn new(kinds: [[f32; 3]; 4], costs: &Costs, threads: u32, waves_abreast: u32) -> Self {
        let cells = kinds.map(|[_, _, c]| c);
        let work = |(extra_a, extra_b): (f32, f32)| {
            kinds.map(|[a, b, c]| {
                c * costs.multiply + a * (costs.fetch_a + extra_a) + b * (costs.fetch_b + extra_b)
            })
        };
        Self {
            cells,
            work: [(0.0, 0.0), (0.0, costs.unaligned_b), (costs.unaligned_a, costs.unaligned_b)].map(work),
            pass: cells.map(|cells| costs.pass + costs.pass_per_cell * cells / waves_abreast as f32),
            quads: cells.map(|cells| (cells * 64.0 / threads as f32).max(1.0)),
        }
    }
}

impl Kernel {
    pub fn new(
        arch: &GpuArch,
        entry: &'static Entry,
        usage: Option<Usage>,
        waves: u32,
        costs: Costs,
        edges: Edges,
    ) -> Self {
        let threads = waves * arch.family.wave();
        let offer = |block: BlockTile| {
            let residency = arch.residency(kernels::demand(arch, entry, usage, threads, block.tile));
            let steps = |side| (CELL..=side).step_by(CELL as usize);
            let sizes =
                steps(block.rows()).flat_map(|rows| steps(block.cols()).map(move |cols| (rows, cols)));
            let waves_abreast = if entry.main_loop == Loop::Direct { block.waves_abreast() } else { waves };
            let tile_costs = |(rows, cols)| {
                let kinds =
                    [(block.rows(), block.cols()), (rows, block.cols()), (block.rows(), cols), (rows, cols)];
                TileCosts::new(
                    kinds.map(|size| busy_cells(entry, block, size)),
                    &costs,
                    threads,
                    waves_abreast,
                )
            };
            Offer {
                block,
                lds_bytes: entry.lds_bytes(arch.family, threads, block.tile),
                residency,
                places: Divisor::new(arch.cus * residency.blocks.max(1)),
                rows: Divisor::new(block.rows()),
                cols: Divisor::new(block.cols()),
                edges: sizes.map(tile_costs).collect(),
                pass_depth: Divisor::new(entry.k_tile(arch.family) * waves / waves_abreast),
            }
        };
        let offers = BlockTile::all(entry, waves, edges).into_iter().map(offer).collect();
        Self {
            entry,
            threads,
            offers,
            arch: *arch,
            costs,
            waves,
            units: Divisor::new(arch.cus),
            k_tile: entry.k_tile(arch.family),
            element_size: entry.precision.element_bytes() as f32 / 4.0,
            sum_size: entry.precision.sum_bytes() as f32 / 4.0,
        }
    }

    /// The blocks that the GPU holds at once, in a launch with no tile larger than this one.
    pub fn places(&self, largest: usize) -> u32 {
        self.offers[largest].places.value
    }

    /// The smallest tile that needs no more blocks than `largest` would: 80 rows go as 48 + 32, not 64 + 16.
    pub fn shrunk(&self, largest: usize, shape: &Shape) -> usize {
        let (down, across) = self.offers[largest].grid(shape);
        let is_short =
            |offer: &&Offer| (shape.m > down * offer.rows.value) | (shape.n > across * offer.cols.value);
        self.offers[..largest].iter().filter(is_short).count()
    }

    /// `shape` is not empty.
    #[inline(always)]
    pub fn load(&self, index: usize, shape: &Shape) -> Load {
        let (costs, offer) = (&self.costs, &self.offers[index]);
        let (m, n, k) = (shape.m, shape.n, shape.k);
        let ((down, across), rows, cols) = (offer.grid(shape), offer.rows.value, offer.cols.value);
        let (last_row, last_col) = ((m - 1 - (down - 1) * rows) / CELL, (n - 1 - (across - 1) * cols) / CELL);
        let kinds = &offer.edges[(last_row * (cols / CELL) + last_col) as usize];
        let largest = usize::from(down == 1) + 2 * usize::from(across == 1);
        let (down, across) = (down as f32, across as f32);
        let share = (down * across).recip();
        let shares =
            [(down - 1.0) * (across - 1.0), across - 1.0, down - 1.0, 1.0].map(|tiles| tiles * share);
        let mean = |of_kinds: [f32; 4]| (0..4).map(|kind| shares[kind] * of_kinds[kind]).sum::<f32>();

        let (per_cell_of_k, c_cells) = (mean(kinds.work[usize::from(shape.unaligned)]), mean(kinds.cells));
        let cells_of_k = ((k + self.k_tile - 1) & !(self.k_tile - 1)) as f32 / CELL as f32;
        let [m, n, depth] = [m, n, k].map(|size| size as f32 / CELL as f32);
        let count = shape.count as f32;
        Load {
            tiles: count * down * across,
            offer: index,
            k,
            pass_depth: offer.pass_depth,
            shared_work: cells_of_k * per_cell_of_k + c_cells * costs.store,
            scratch_work: c_cells * costs.scratch,
            pass: kinds.pass[largest] + f32::from(shape.unaligned > 0) * costs.unaligned_pass,
            quads: kinds.quads[largest],
            // Each column of tiles reads all of A, and each row all of B.
            operand_cells: self.element_size * count * (depth * (m * across + n * down) + m * n),
            sum_cells: self.sum_size * count * m * n,
        }
    }

    /// Of `times` such runs.
    pub fn cost(&self, load: &Load, split: Split, times: f32) -> RunCost {
        let (costs, parts, is_split) = (&self.costs, split.slices as f32, f32::from(split.slices > 1));
        let passes = load.pass_depth.covering(load.k.min(split.slice_k)) as f32;
        RunCost {
            blocks: times * load.tiles * parts,
            latency: passes * load.pass
                + load.quads * costs.quad
                + is_split * (costs.meeting + load.quads * parts * costs.quad_per_part),
            work: load.shared_work / parts + self.waves as f32 * costs.wave + is_split * load.scratch_work,
            operand_cells: times * load.operand_cells,
            scratch_cells: times * is_split * parts * load.sum_cells,
        }
    }

    /// Of a run in the thin loop. A wave takes turns at the unit's issue slots and at its L1.
    pub fn skinny_cost(&self, shape: &Shape, sharing: Sharing, split: Split, blocks: u32) -> RunCost {
        const LOAD_CYCLES: f32 = 5.0;
        const ROW_CYCLES: f32 = 25.0;
        let (costs, tile, is_split) = (&self.costs, self.entry.largest_tile(), f32::from(split.slices > 1));
        let (rows, cols) = (shape.m.min(tile.rows) as f32, shape.n.min(tile.cols) as f32);
        let depth = shape.k.min(split.slice_k).div_ceil(1 << sharing.log_threads) as f32;
        // 16 multiply-adds in 32 lanes are an eighth of a cell's. They take four cycles to issue at the least.
        let multiply_cycles = (costs.multiply * self.arch.card.megahertz as f32 / 8.0).max(4.0);
        let meetings = f32::from(sharing.log_threads) * (1.0 + is_split);
        let cycles =
            depth * (multiply_cycles + (rows + cols) * LOAD_CYCLES) + (2.0 + rows + meetings) * ROW_CYCLES;
        let [m, n, k, count] = [shape.m, shape.n, shape.k, shape.count].map(|size| size as f32);
        let cell = (CELL * CELL) as f32;
        RunCost {
            blocks: blocks as f32,
            latency: (depth / 4.0).ceil() * costs.pass
                + (rows + meetings) * costs.quad
                + is_split * costs.meeting,
            work: cycles * (self.threads / 32) as f32 / self.arch.card.megahertz as f32,
            operand_cells: self.element_size * count * (k * (m + n) + m * n) / cell,
            scratch_cells: is_split * self.sum_size * split.slices as f32 * count * m * n / cell,
        }
    }

    /// Takes the runs in the order of the launch, and the bytes of their operands. Blocks are dealt to the units
    /// in turn, so the first unit is the busiest: it gets every `units`-th block, as many at a time as it holds.
    pub fn estimate(&self, largest: usize, bytes: f32, runs: impl IntoIterator<Item = RunCost>) -> Estimate {
        let places = self.offers[largest].places;
        let (mut dealt, mut turns, mut rounds) = (0.0, 0, 0);
        let (mut work, mut latency, mut occupied, mut operand_cells, mut scratch_cells) =
            (0.0, 0.0, 0.0, 0.0, 0.0);
        for run in runs {
            dealt += run.blocks;
            let blocks = (dealt as i32).cast_unsigned();
            let (turns_now, rounds_now) = (self.units.covering(blocks), places.covering(blocks));
            work += (turns_now - turns) as f32 * run.work;
            latency += (rounds_now - rounds) as f32 * run.latency;
            (turns, rounds) = (turns_now, rounds_now);
            occupied += run.blocks * run.latency;
            operand_cells += run.operand_cells;
            scratch_cells += run.scratch_cells;
        }

        // Sums are written to scratch and read back.
        let cached = (operand_cells + 2.0 * scratch_cells) * CELL_BYTES;
        let traffic = traffic_us(&self.arch, cached, bytes + scratch_cells * CELL_BYTES);
        let start = self.costs.start;
        Estimate {
            time: start + (work * work + latency * latency + traffic * traffic).sqrt(),
            start,
            work,
            latency,
            traffic,
            fill: if rounds == 0 { 0.0 } else { (occupied / (places.value as f32 * latency)).min(1.0) },
        }
    }
}

/// For `cached` bytes through the last cache, of which `distinct` differ. Whatever outgrows it comes from memory.
pub fn traffic_us(arch: &GpuArch, cached: f32, distinct: f32) -> f32 {
    let cache_rate = (CACHE_BYTES_PER_CYCLE * arch.cus * arch.card.megahertz) as f32;
    let outgrown = distinct - (arch.card.cache_mib << 20) as f32;
    (cached / cache_rate).max(outgrown / (1e3 * arch.card.gigabytes_per_second as f32))
}

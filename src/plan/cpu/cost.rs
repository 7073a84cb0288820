//! The cost model of a CPU's core.

use crate::arch::{CpuArch, Isa};
use crate::kernels::cpu::PANEL;
use crate::plan::calibration::named_constants;
use crate::plan::{Shape, WinogradShape};
use crate::problem::{Dtype, Winograd};

/// The time to hand a launch to the thread pool.
pub const START_US: f32 = 0.5;
/// The model counts the cycles of a nominal clock. Calibration absorbs the real one.
pub const CYCLES_PER_US: f32 = 3000.0;
const BYTES_PER_CYCLE: f32 = 32.0;

/// What one core reads of weights that are in L3, and of those that are in memory.
pub const L3_BYTES_PER_CYCLE: f64 = 14.0;
const MEMORY_BYTES_PER_CYCLE: f64 = 5.0;
/// The cycles to transform one vector of a tile's inputs or sums, for each of Winograd's GEMMs.
const TRANSFORM_CYCLES: f64 = 4.0;

/// What a block costs, in cycles.
#[derive(Debug, Clone, Copy)]
pub struct Costs {
    /// For each vector of C and each k.
    multiply: f32,
    /// For each vector of A that a block packs, or reads in place.
    packed_a: f32,
    in_place_a: f32,
    /// For each vector of B that a block packs, without and with transposing it. Panels are only read.
    packed_b: f32,
    transposed_b: f32,
    /// For each row of a tile, and each vector of C that is stored.
    row: f32,
    store: f32,
    /// Finding a block, and setting up its loops.
    pub block: f32,
    /// For each vector of a split-K slice's sums, which another core may have to fetch.
    reduction: f32,
    pub start: f32,
    /// How much counts of the busiest thread's lead, were blocks dealt round-robin. Stealing evens out the rest.
    pub imbalance: f32,
    /// The fraction of the longest block's time that the other threads spend waiting, even if blocks divide evenly.
    pub tail: f32,
}

named_constants!(Costs: multiply packed_a in_place_a packed_b transposed_b row store block reduction start imbalance tail);

/// What the model knows of a core, in one element type.
#[derive(Clone, Copy)]
pub struct Core {
    pub lanes: u32,
    /// The vectors across a micro-kernel's usual tile.
    pub panel: u32,
    pub sum_bytes: usize,
    /// Whether A is packed even when it is contiguous along K.
    pub packs_a: bool,
    /// Whether B was packed in panels ahead of time.
    pub has_panels: bool,
    pub costs: Costs,
}

pub fn traffic_us(arch: &CpuArch, bytes: f32) -> f32 {
    bytes / (BYTES_PER_CYCLE * CYCLES_PER_US * arch.threads as f32)
}

/// Of f32.
pub fn multiply_adds_per_cycle(isa: Isa) -> f64 {
    f64::from(isa.vector_bytes().min(32) / 2)
}

/// The cycles of a 3x3 convolution on all cores together, by one algorithm. A whole network's weights come from memory.
pub fn convolution_cycles(arch: &CpuArch, shape: &WinogradShape, algorithm: Option<Winograd>) -> f64 {
    let pixels = shape.images * shape.outputs[0] * shape.outputs[1];
    let (rows, transformed) =
        algorithm.map_or((pixels, 0), |winograd| (shape.tiles(winograd), winograd.gemms()));
    let (rows, bytes) = (rows as f64, shape.weight_bytes(algorithm) as f64);
    let multiplying = rows * bytes / size_of::<f32>() as f64 / multiply_adds_per_cycle(arch.isa);
    let vectors =
        (transformed * (shape.channels + shape.filters)) as f64 / f64::from(arch.isa.vector_bytes() / 4);
    multiplying.hypot(bytes / MEMORY_BYTES_PER_CYCLE) + TRANSFORM_CYCLES * rows * vectors
}

impl Core {
    /// The default costs of operands and reductions were fitted on a Zen 3.
    pub fn new(isa: Isa, dtype: Dtype, convolves: bool) -> Self {
        let pairs = if (isa, dtype) == (Isa::Avx512Bf16, Dtype::Bf16) { 2.0 } else { 1.0 };
        let has_panels = convolves && dtype == Dtype::F32;
        // Zen 4 has one 512-bit pipe and Zen 5 two. Convolutions lose more by tiles that are too small than too large.
        let pipes = if isa.vector_bytes() == 64 && !has_panels { 1.0 } else { 2.0 };
        let sum_bytes = dtype.bytes().max(size_of::<f32>());
        let lanes = isa.vector_bytes() / sum_bytes as u32;
        Self {
            lanes,
            has_panels,
            panel: match isa {
                _ if has_panels => PANEL as u32 / lanes,
                Isa::Portable | Isa::Avx2 => 3,
                _ => 4,
            },
            sum_bytes,
            packs_a: convolves || (dtype.bytes() == 2 && pairs == 1.0),
            costs: Costs {
                multiply: f32::recip(pairs * pipes),
                packed_a: 8.0,
                in_place_a: 0.15,
                packed_b: 3.5,
                transposed_b: if has_panels { 2.0 } else { 5.0 },
                row: 2.0,
                store: (lanes as usize * dtype.bytes()) as f32 / BYTES_PER_CYCLE,
                block: 400.0,
                reduction: 12.0,
                start: START_US * CYCLES_PER_US,
                imbalance: 0.6,
                tail: 0.2,
            },
        }
    }

    pub fn packs(&self, shape: &Shape) -> bool {
        self.packs_a || shape.a.k != 1
    }

    /// The cycles for one product, cut into this many tiles down and across, and split-K slices. It leaves out
    /// `Costs::block`, since tiny products share a block.
    pub fn cycles(&self, shape: &Shape, [down, across, slices]: [u32; 3]) -> f32 {
        let costs = &self.costs;
        // A few leftover columns are computed as dot products, which cost little more than their share of a vector.
        let vectors = (shape.n.div_ceil(self.lanes) as f32).min(1.5 * shape.n as f32 / self.lanes as f32);
        let per_a = if self.packs(shape) { costs.packed_a } else { costs.in_place_a };
        let per_b = if shape.b.line == 1 { costs.packed_b } else { costs.transposed_b };
        let [m, k, lanes, down, across, slices] =
            [shape.m, shape.k, self.lanes, down, across, slices].map(|size| size as f32);
        // Each column of tiles reads all of A, and each row all of B.
        let operands = (across * per_a * m / lanes + down * per_b * vectors) * k;
        let reduction = slices * (costs.reduction * m * vectors + down * across * costs.block);
        m * (vectors * (k * costs.multiply + costs.store) + across * costs.row)
            + operands
            + if slices > 1.0 { reduction } else { 0.0 }
    }
}

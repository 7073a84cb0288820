//! The cost model of a CPU's core.

use crate::arch::{CpuArch, Isa};
use crate::plan::Shape;
use crate::plan::calibration::named_constants;
use crate::problem::Dtype;

/// The time to hand a launch to the thread pool.
pub const START_US: f32 = 0.5;
/// The model counts the cycles of a nominal clock. Calibration absorbs the real one.
pub const CYCLES_PER_US: f32 = 3000.0;
const BYTES_PER_CYCLE: f32 = 32.0;

/// What a block costs, in cycles.
#[derive(Debug, Clone, Copy)]
pub struct Costs {
    /// For each vector of C and each k.
    multiply: f32,
    /// For each vector of A that a block packs, or reads in place.
    packed_a: f32,
    in_place_a: f32,
    /// For each vector of B that a block packs, without and with transposing it.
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
    pub costs: Costs,
}

pub fn traffic_us(arch: &CpuArch, bytes: f32) -> f32 {
    bytes / (BYTES_PER_CYCLE * CYCLES_PER_US * arch.threads as f32)
}

impl Core {
    /// The default costs of operands and reductions were fitted on a Zen 3.
    pub fn new(isa: Isa, dtype: Dtype, convolves: bool) -> Self {
        let pairs = if (isa, dtype) == (Isa::Avx512Bf16, Dtype::Bf16) { 2.0 } else { 1.0 };
        let pipes = if isa.vector_bytes() == 64 { 1.0 } else { 2.0 };
        let sum_bytes = dtype.bytes().max(size_of::<f32>());
        let lanes = isa.vector_bytes() / sum_bytes as u32;
        Self {
            lanes,
            panel: if matches!(isa, Isa::Portable | Isa::Avx2) { 3 } else { 4 },
            sum_bytes,
            packs_a: convolves || (dtype.bytes() == 2 && pairs == 1.0),
            costs: Costs {
                multiply: f32::recip(pairs * pipes),
                packed_a: 8.0,
                in_place_a: 0.15,
                packed_b: 3.5,
                transposed_b: 5.0,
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

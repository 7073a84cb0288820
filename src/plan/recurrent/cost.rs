//! The cost model of a recurrent layer. Only the exchanges were timed, on an H100. The rest is counted from the
//! kernels' instructions, with typical latencies.

use super::{Exchange, RecurrentShape, Tiling};
use crate::arch::{Arch, Family, GpuArch};
use crate::kernels::{Entry, state_rows_per_multiply};
use crate::plan::Calibration;
use crate::plan::calibration::named_constants;
use crate::plan::gpu::cost::traffic_us;
use crate::sys::kernel::MAX_CLUSTER_BLOCKS;

/// The blocks at which the flagged exchange through memory was timed. Other counts are interpolated.
const FEW_BLOCKS: f64 = 16.0;
const MANY_BLOCKS: f64 = 128.0;
const CU_BYTES_PER_CYCLE: f64 = 64.0;

/// The constants of one recurrent kernel.
#[derive(Debug, Clone, Copy, Default)]
pub struct Costs {
    /// The measured time of a cluster barrier. The flagged exchange has no fence, and should take less.
    cluster_us: f32,
    /// The flagged exchange through memory among few blocks, and what many add to that.
    pub(super) memory_us: f32,
    many_blocks_us: f32,
    /// Each round of polls after the first, and a factor on the time to read the further rows that are polled.
    poll_us: f32,
    polled_rows: f32,
    /// Each round of reloading weights, and a factor on the time to read weights.
    reload_us: f32,
    pub(super) weights: f32,
    /// Two barriers, a trip to LDS, and the chain of exponentials.
    pub(super) cell_cycles: f32,
    /// For every three further split-K slices of a sum.
    slices_cycles: f32,
    /// A factor on the cycles that a multiply takes to issue.
    pub(super) issue: f32,
    /// Reading the state before a multiply, and the shuffles after it. Only another wave can hide this time.
    tail_cycles: f32,
    pub(super) start_us: f32,
    /// The extra cost of a cooperative launch, which HIP sends to a separate queue.
    cooperative_us: f32,
    /// A launch of the cell kernel, and its work for each gate of each hidden unit, which the CUs share.
    cell_launch_us: f32,
    gate_us: f32,
}

named_constants!(Costs: cluster_us memory_us many_blocks_us poll_us polled_rows reload_us weights cell_cycles slices_cycles
    issue tail_cycles start_us cooperative_us cell_launch_us gate_us);

impl Costs {
    pub fn new(arch: &Arch) -> Self {
        let is_amd = arch.gpu().is_some_and(|gpu| gpu.family.is_amd());
        // AMD's polls travel further: on MI300, past each die's L2.
        let distance = if is_amd { 2.0 } else { 1.0 };
        Self {
            cluster_us: 0.42,
            memory_us: 0.5 * distance,
            many_blocks_us: 0.26 * distance,
            poll_us: 0.3 * distance,
            polled_rows: distance,
            reload_us: 0.3,
            weights: 1.0,
            cell_cycles: 400.0,
            slices_cycles: 70.0,
            issue: 1.0,
            tail_cycles: 90.0,
            start_us: 3.0,
            cooperative_us: if is_amd { 15.0 } else { 0.0 },
            cell_launch_us: 2.0,
            gate_us: 2e-4,
        }
    }
}

/// In microseconds. The first four fields are per time step.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    pub exchange: f64,
    pub products: f64,
    /// Reloading the weights that do not fit in registers.
    pub streaming: f64,
    pub cell: f64,
    /// How many times the GPU goes through all time steps, each time for other sequences of the batch.
    pub rounds: u32,
    pub(super) steps: usize,
    pub(super) start: f64,
}

impl Cost {
    pub fn step_us(&self) -> f64 {
        self.exchange + self.products + self.streaming + self.cell
    }

    pub fn total_us(&self) -> f64 {
        self.start + self.step_us() * self.steps as f64 * f64::from(self.rounds)
    }

    /// `products` is the modelled time of one step's GEMMs.
    pub(in crate::plan) fn stepwise(
        arch: &Arch,
        shape: &RecurrentShape,
        products: f64,
        cell_kernel: &Entry,
        calibration: &Calibration,
    ) -> Self {
        let costs = calibration.apply(cell_kernel, shape.dtype, Costs::new(arch));
        let gates = (shape.directions * shape.batch * shape.cell.gates()) as f32 * shape.hidden as f32;
        let cell = costs.cell_launch_us * shape.cell.phases().len() as f32
            + costs.gate_us * gates / arch.cus() as f32;
        Self {
            products,
            cell: cell.into(),
            rounds: 1,
            steps: shape.steps,
            start: costs.start_us.into(),
            ..Self::default()
        }
    }

    pub(in crate::plan) fn persistent(
        arch: &GpuArch,
        shape: &RecurrentShape,
        tiling: &Tiling,
        calibration: &Calibration,
    ) -> Self {
        let costs = calibration.apply(tiling.entry, shape.dtype, Costs::new(&arch.into()));
        let (cycle, phases) = (f64::from(arch.card.megahertz).recip(), shape.cell.phases().len() as f64);
        // A cluster must lie within one GPC, which leaves some SMs unused.
        let unused = if tiling.exchange == Exchange::Cluster { arch.cus / MAX_CLUSTER_BLOCKS } else { 0 };
        let resident = tiling.block_groups.min((arch.cus - unused) / tiling.blocks).max(1);
        let blocks = f64::from(resident * tiling.blocks);
        // The time for each resident block to read `bytes`, where `distinct` bytes are read in all.
        let reading_us = |bytes: f64, distinct: f64| {
            f64::from(traffic_us(arch, (bytes * blocks) as f32, distinct as f32))
                .max(bytes / CU_BYTES_PER_CYCLE * cycle)
        };
        let (tile, is_amd) = (tiling.entry.largest_tile(), arch.family.is_amd());
        let loading_us = |tasks: u32| {
            let bytes = f64::from(tasks * tile.rows) * f64::from(tile.cols) * shape.dtype.bytes() as f64;
            f64::from(costs.weights)
                * reading_us(bytes, bytes * f64::from(tiling.blocks * resident.min(shape.directions as u32)))
        };
        let exchange = match tiling.exchange {
            Exchange::Block => 0.0,
            Exchange::Cluster => costs.cluster_us.into(),
            Exchange::Memory => {
                let crowding = (blocks - FEW_BLOCKS).max(0.0) / (MANY_BLOCKS - FEW_BLOCKS);
                let latency = f64::from(costs.memory_us) + f64::from(costs.many_blocks_us) * crowding;
                let trips = tiling.polls().div_ceil(tiling.threads * if is_amd { 8 } else { 4 });
                // The measured times include one row.
                let volume = reading_us(f64::from(4 * (tiling.rows - 1) * tiling.row_words), 0.0);
                latency
                    + (f64::from(costs.polled_rows) * volume)
                        .max(f64::from(costs.poll_us) * f64::from(trips - 1))
            }
        };
        let (streamed, waves) = (tiling.streamed_tasks(arch), tiling.threads / arch.family.wave_size());
        let cycles = tiling.tiles.map(|tiles| product_cycles(arch, &costs, tiling, tiles * tiling.slices));
        let cooperative_us = if tiling.exchange == Exchange::Memory { costs.cooperative_us } else { 0.0 };
        Self {
            exchange: phases * exchange,
            products: cycles.iter().sum::<f64>() * cycle,
            streaming: loading_us(streamed)
                .max(f64::from(costs.reload_us) * f64::from(streamed.div_ceil(waves))),
            cell: phases
                * f64::from(costs.cell_cycles + costs.slices_cycles * (tiling.slices - 1).div_ceil(3) as f32)
                * cycle,
            rounds: tiling.block_groups.div_ceil(resident),
            steps: shape.steps,
            start: f64::from(costs.start_us + cooperative_us) + loading_us(tiling.tasks() - streamed),
        }
    }
}

/// The cycles of one phase: the busiest SIMD's issue time or the busiest wave's latency, whichever is longer.
fn product_cycles(arch: &GpuArch, costs: &Costs, tiling: &Tiling, tasks: u32) -> f64 {
    let (entry, tile) = (tiling.entry, tiling.entry.largest_tile());
    let at_once = state_rows_per_multiply(arch.family, entry.precision);
    let issue = if at_once == 1 {
        let cycles_per_instruction = match arch.family {
            Family::Gcn | Family::Cdna => 4,
            _ if arch.name == "sm_80" => 2,
            _ => 1,
        };
        f64::from((tile.cols + tile.cols / 16 + 16) * cycles_per_instruction)
    } else {
        // One wave's instructions reach about two thirds of the matrix cores' rate.
        30.0 + 1.5 * f64::from(2 * tile.rows * tile.cols * at_once * GpuArch::SIMDS)
            / f64::from(arch.flops_per_cycle(entry.precision))
    };
    let issue = issue * f64::from(costs.issue);
    let simd_cycles = f64::from(tasks.div_ceil(GpuArch::SIMDS)) * issue;
    let wave_cycles = f64::from(tasks.div_ceil(tiling.threads / arch.family.wave_size()))
        * (issue + f64::from(costs.tail_cycles));
    f64::from(tiling.rows.div_ceil(at_once)) * simd_cycles.max(wave_cycles)
}

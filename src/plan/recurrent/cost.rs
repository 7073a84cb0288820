//! The cost model of a recurrent layer. Only the exchanges were timed, on an H100. The rest is counted from the
//! kernels' instructions, with typical latencies.

use super::{Exchange, RecurrentShape, Tiling};
use crate::arch::{Family, GpuArch};
use crate::kernels::{Entry, state_rows_per_multiply};
use crate::plan::gpu::cost::traffic_us;
use crate::plan::{Calibration, Plan};
use crate::sys::kernel::MAX_CLUSTER_BLOCKS;

/// The measured time of a cluster barrier. The flagged exchange has no fence, and should take less.
const CLUSTER_US: f64 = 0.42;
/// The flagged exchange through memory, as (blocks, microseconds). Other counts are interpolated.
const MEMORY_US: [(f64, f64); 2] = [(16.0, 0.50), (128.0, 0.76)];
/// AMD's polls travel further: on MI300, past each die's L2.
const AMD_MEMORY_FACTOR: f64 = 2.0;
/// Each round of polls after the first.
const TRIP_US: f64 = 0.3;
/// Two barriers, a trip to LDS, and the chain of exponentials.
const CELL_CYCLES: f64 = 400.0;
/// For every three further split-K slices of a sum.
const SLICES_CYCLES: f64 = 70.0;
/// Reading the state before a multiply, and the shuffles after it. Only another wave can hide this time.
const TAIL_CYCLES: f64 = 90.0;
const CU_BYTES_PER_CYCLE: f64 = 64.0;
const START_US: f64 = 3.0;
/// The extra cost of a cooperative launch, which HIP sends to a separate queue.
const AMD_COOPERATIVE_US: f64 = 15.0;
const CELL_LAUNCH_US: f64 = 2.0;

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
    steps: usize,
    start: f64,
}

impl Cost {
    pub fn step_us(&self) -> f64 {
        self.exchange + self.products + self.streaming + self.cell
    }

    pub fn total_us(&self) -> f64 {
        self.start + self.step_us() * self.steps as f64 * f64::from(self.rounds)
    }

    pub(super) fn stepwise(
        shape: &RecurrentShape,
        plans: &[Plan],
        _cell_kernel: &Entry,
        _calibration: &Calibration,
    ) -> Self {
        let products = plans.iter().map(Plan::modelled_us).sum();
        let cell = CELL_LAUNCH_US * plans.len() as f64;
        Self { products, cell, rounds: 1, steps: shape.steps, start: START_US, ..Self::default() }
    }

    pub(super) fn persistent(
        arch: &GpuArch,
        shape: &RecurrentShape,
        tiling: &Tiling,
        _calibration: &Calibration,
    ) -> Self {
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
            reading_us(bytes, bytes * f64::from(tiling.blocks * resident.min(shape.directions as u32)))
        };
        let exchange = match tiling.exchange {
            Exchange::Block => 0.0,
            Exchange::Cluster => CLUSTER_US,
            Exchange::Memory => {
                let [(few, few_us), (many, many_us)] = MEMORY_US;
                let latency = few_us + (many_us - few_us) * (blocks - few).max(0.0) / (many - few);
                let trips = tiling.polls().div_ceil(tiling.threads * if is_amd { 8 } else { 4 });
                // The measured times include one row.
                let volume = reading_us(f64::from(4 * (tiling.rows - 1) * tiling.row_words), 0.0);
                (latency + volume.max(TRIP_US * f64::from(trips - 1)))
                    * if is_amd { AMD_MEMORY_FACTOR } else { 1.0 }
            }
        };
        let (streamed, waves) = (tiling.streamed_tasks(arch), tiling.threads / arch.family.wave_size());
        let cycles = tiling.tiles.map(|tiles| product_cycles(arch, tiling, tiles * tiling.slices));
        let is_cooperative = is_amd && tiling.exchange == Exchange::Memory;
        let cooperative_us = if is_cooperative { AMD_COOPERATIVE_US } else { 0.0 };
        Self {
            exchange: phases * exchange,
            products: cycles.iter().sum::<f64>() * cycle,
            streaming: loading_us(streamed).max(TRIP_US * f64::from(streamed.div_ceil(waves))),
            cell: phases * (CELL_CYCLES + SLICES_CYCLES * f64::from((tiling.slices - 1).div_ceil(3))) * cycle,
            rounds: tiling.block_groups.div_ceil(resident),
            steps: shape.steps,
            start: START_US + loading_us(tiling.tasks() - streamed) + cooperative_us,
        }
    }
}

/// The cycles of one phase: the busiest SIMD's issue time or the busiest wave's latency, whichever is longer.
fn product_cycles(arch: &GpuArch, tiling: &Tiling, tasks: u32) -> f64 {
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
    let simd_cycles = f64::from(tasks.div_ceil(GpuArch::SIMDS)) * issue;
    let wave_cycles =
        f64::from(tasks.div_ceil(tiling.threads / arch.family.wave_size())) * (issue + TAIL_CYCLES);
    f64::from(tiling.rows.div_ceil(at_once)) * simd_cycles.max(wave_cycles)
}

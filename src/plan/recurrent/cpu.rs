//! How the CPU's persistent kernel divides a layer among threads, and what that costs.

use super::cost::Costs;
use super::{Cost, Exchange, RecurrentShape, Tiling};
use crate::arch::CpuArch;
use crate::kernels::cpu::{PANEL, PERSISTENT, PROGRESS_BYTES, persistent_floats};
use crate::plan::Calibration;
use crate::plan::cpu::cost::{CYCLES_PER_US, L3_BYTES_PER_CYCLE, multiply_adds_per_cycle};

/// From a block's last store to another's first load of the state. It varies from about 0.15 to 0.7 with where
/// the threads run, and they are not pinned.
const EXCHANGE_US: f32 = 0.6;
const L2_BYTES_PER_CYCLE: f64 = 28.0;
const PACKED_BYTES_PER_CYCLE: f64 = 5.0;
/// The cell's cycles for each gate of each hidden unit, and for each sequence.
const GATE_CYCLES: f64 = 2.0;
const ROW_CYCLES: f64 = 150.0;

impl Tiling {
    /// For each number of blocks that share the hidden units, the fewest sequences to a block that keeps to the threads.
    pub(super) fn on_cpu(arch: &CpuArch, shape: &RecurrentShape) -> Vec<Self> {
        let [hidden, batch, directions] =
            [shape.hidden, shape.batch, shape.directions].map(|size| size as u32);
        let threads = (arch.threads / directions).max(1);
        let mut unit_counts = Vec::from_iter(
            (1..=threads).map(|blocks| hidden.div_ceil(blocks).next_multiple_of(PANEL as u32)),
        );
        unit_counts.dedup();
        let tiling = |units: u32| {
            let blocks = hidden.div_ceil(units);
            let rows = batch.div_ceil(threads / blocks);
            let exchange = if blocks == 1 { Exchange::Block } else { Exchange::Memory };
            Self::of_threads(&PERSISTENT, exchange, [units, rows], blocks, directions * batch.div_ceil(rows))
        };
        unit_counts.into_iter().map(tiling).collect()
    }

    /// Of one block.
    pub fn weight_bytes(&self, shape: &RecurrentShape) -> f64 {
        f64::from(self.units) * (shape.cell.gates() * shape.hidden * size_of::<f32>()) as f64
    }

    /// The bytes of the blocks' packed weights and sums, and of their progress.
    pub fn cpu_bytes(&self, shape: &RecurrentShape) -> [usize; 2] {
        let floats =
            persistent_floats([shape.cell.gates(), self.units as usize, shape.hidden, self.rows as usize]);
        [floats * size_of::<f32>(), PROGRESS_BYTES].map(|bytes| bytes * self.launched_blocks() as usize)
    }
}

impl Costs {
    /// The CPU's persistent kernel uses only these.
    pub fn on_cpu() -> Self {
        let mut costs = Self::default();
        (costs.memory_us, costs.cell_cycles) = (EXCHANGE_US, ROW_CYCLES as f32);
        (costs.issue, costs.weights, costs.start_us) = (1.0, 1.0, 1.0);
        costs
    }
}

impl Cost {
    pub(in crate::plan) fn on_cpu(
        arch: &CpuArch,
        shape: &RecurrentShape,
        tiling: &Tiling,
        calibration: &Calibration,
    ) -> Self {
        let costs = calibration.apply(&PERSISTENT, shape.dtype, Costs::on_cpu());
        let (rows, cols) = (f64::from(tiling.rows), f64::from(tiling.units) * shape.cell.gates() as f64);
        let (bytes, phases) = (tiling.weight_bytes(shape), shape.cell.phases().len() as f64);
        let cached = bytes.min(0.75 * arch.l2_bytes as f64);
        let reading =
            f64::from(costs.weights) * (cached / L2_BYTES_PER_CYCLE + (bytes - cached) / L3_BYTES_PER_CYCLE);
        let products =
            f64::from(costs.issue) * rows * cols * shape.hidden as f64 / multiply_adds_per_cycle(arch.isa);
        let us = |cycles: f64| cycles / f64::from(CYCLES_PER_US);
        Self {
            exchange: if tiling.blocks > 1 { phases * f64::from(costs.memory_us) } else { 0.0 },
            products: us(products),
            streaming: us(products.hypot(reading) - products),
            cell: us(rows * f64::from(costs.cell_cycles) * (phases + cols * GATE_CYCLES / ROW_CYCLES)),
            rounds: tiling.launched_blocks().div_ceil(arch.threads),
            steps: shape.steps,
            start: f64::from(costs.start_us) + us(bytes / PACKED_BYTES_PER_CYCLE),
        }
    }
}

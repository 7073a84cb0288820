//! Builds the argument of a recurrent layer's kernels.

use super::RecurrentPlan;
use crate::kernels::Element;
use crate::problem::Cell;
use crate::sys::kernel::*;

impl RecurrentPlan {
    /// The caller fills in the addresses and block groups. This assumes that a unit's gates are adjacent, that the
    /// directions' weights are too, and that only the second direction runs backwards.
    pub fn record(&self) -> Recurrence {
        let shape = self.shape;
        let (phases, weight_rows) = (shape.cell.phases(), shape.cell.gates() * shape.hidden);
        let phase = |at: usize| {
            let gates = phases.get(at).cloned().unwrap_or(0..1);
            let first_tile = self.tiling.filter(|_| at == 1).map_or(0, |tiling| tiling.tiles[0]);
            Phase { first_gate: gates.start as u32, gates: Divisor::new(gates.len() as u32), first_tile }
        };
        Recurrence {
            weight_row_stride: shape.weight_row_stride as u32,
            steps: shape.steps as u32,
            batch: shape.batch as u32,
            hidden: shape.hidden as u32,
            directions: shape.directions as u32,
            reversed: 0b10,
            cell: match shape.cell {
                Cell::Lstm => CELL_LSTM,
                Cell::Gru => CELL_GRU,
                Cell::GruResetBefore => CELL_GRU_RESET_BEFORE,
                Cell::Tanh => CELL_TANH,
                Cell::Relu => CELL_RELU,
            },
            gates: shape.cell.gates() as u32,
            phase_count: phases.len() as u32,
            dtype: Element::planned(shape.dtype).tag,
            phases: [0, 1].map(phase),
            gate_stride: 1,
            weight_stride_bytes: (weight_rows * shape.weight_row_stride * shape.dtype.bytes()) as i64,
            ..Recurrence::default()
        }
    }
}

//! A recurrent layer on the CPU. In each time step, a thread takes a group of hidden units, and computes the products
//! of all their gates and then the cell.

use std::ops::Range;

use rayon::prelude::*;

use super::activations::{sigmoid, tanh};
use super::gemm_crate::{BLayout, add_product};
use crate::problem::{Cell, Clamp, Recurrence};

/// Hidden units per panel of weights. At this width the `gemm` crate reads a panel in place, and does not pack it in
/// every time step.
const UNITS: usize = 64;
/// Fewer multiply-adds than this are not worth handing to another thread.
const MIN_TASK_MULTIPLY_ADDS: usize = 1 << 17;

type Units = [f32; UNITS];

/// Reorders weights from [direction][gate][unit][k] to [direction][gate][group of units][k][unit].
pub fn pack_panels(weights: &[f32], hidden: usize) -> Vec<f32> {
    let panel = |rows: &[f32]| {
        let weight = |i: usize| rows.get(i % UNITS * hidden + i / UNITS).copied().unwrap_or_default();
        Vec::from_iter((0..hidden * UNITS).map(weight))
    };
    weights.chunks(hidden * hidden).flat_map(|gate| gate.chunks(UNITS * hidden)).flat_map(panel).collect()
}

/// A group of hidden units in one direction. Every list but `extras` has an entry for each row of the batch.
struct Group {
    units: Range<usize>,
    extras: [Units; 3],
    /// Indexed by gate, and then by row.
    sums: Vec<Units>,
    state: Vec<Units>,
    /// An LSTM's cell state, or else a GRU's update gate.
    memory: Vec<Units>,
    /// What the next product multiplies.
    operand: Vec<Units>,
}

impl Group {
    /// Applies the cell to one row, after the products of the phase that has `gates`. `projected` is the input's
    /// projection, indexed by unit and then gate, from the group's first unit on.
    fn advance(&mut self, cell: Cell, gates: &Range<usize>, row: usize, projected: &[f32]) {
        let (width, mut inputs) = (self.units.len().min(UNITS), [[0.0; UNITS]; 4]);
        for gate in gates.clone() {
            inputs[gate][..width]
                .iter_mut()
                .zip(projected[gate..].iter().step_by(cell.gates()))
                .for_each(|(to, &x)| *to = x);
        }
        let sums = [0, 1, 2, 3].map(|gate| &self.sums[gate * self.state.len() + row]);
        let (h, c, extras) = (&self.state[row], &mut self.memory[row], &self.extras);
        let total = |gate: usize, unit: usize| inputs[gate][unit] + sums[gate][unit];
        // A loop for each cell, so that each is vectorised.
        let next = self.operand[row][..width].iter_mut().enumerate();
        match cell {
            Cell::Lstm => {
                for (u, next) in next {
                    c[u] = sigmoid(total(1, u) + extras[1][u] * c[u]) * c[u]
                        + sigmoid(total(0, u) + extras[0][u] * c[u]) * tanh(total(2, u));
                    *next = sigmoid(total(3, u) + extras[2][u] * c[u]) * tanh(c[u]);
                }
            }
            Cell::Gru => {
                for (u, next) in next {
                    let (reset, update) = (sigmoid(total(0, u)), sigmoid(total(1, u)));
                    *next = (1.0 - update) * tanh(inputs[2][u] + reset * (sums[2][u] + extras[0][u]))
                        + update * h[u];
                }
            }
            Cell::GruResetBefore if gates.start == 0 => {
                for (u, next) in next {
                    (*next, c[u]) = (sigmoid(total(0, u)) * h[u], sigmoid(total(1, u)));
                }
            }
            Cell::GruResetBefore => {
                for (u, next) in next {
                    *next = (1.0 - c[u]) * tanh(total(2, u) + extras[0][u]) + c[u] * h[u];
                }
            }
            Cell::Tanh => next.for_each(|(u, next)| *next = tanh(total(0, u))),
            Cell::Relu => next.for_each(|(u, next)| *next = (Clamp::RELU.apply(total(0, u).into())) as f32),
        }
    }

    /// Copies the group's columns into rows that have all hidden units.
    fn copy_out(&self, from: &[Units], to: &mut [f32]) {
        for (to, from) in to.chunks_mut(to.len() / from.len()).zip(from) {
            to[self.units.clone()].copy_from_slice(&from[..self.units.len()]);
        }
    }
}

/// Returns the layer's output, and then each final state. `sizes` are the output's.
pub fn run_recurrent(
    layer: &Recurrence,
    sizes: &[usize],
    inputs: &[&[f32]],
    panels: &[f32],
) -> Vec<Vec<f32>> {
    let &[steps, batch, directions, hidden] = sizes else { unreachable!("it has four axes") };
    let (cell, zeros, plane) = (layer.cell, [0.0; UNITS], batch * hidden);
    let length = |row: usize| layer.lengths.as_ref().map_or(steps, |all| all[row] as usize);
    let mut output = vec![0.0; steps * directions * plane];
    let [mut states, mut memories] =
        [1, 2].map(|i| inputs.get(i).map_or(vec![0.0; directions * plane], |initial| initial.to_vec()));
    let (phases, groups_per_task) =
        (cell.phases(), MIN_TASK_MULTIPLY_ADDS.div_ceil(plane * UNITS * cell.gates()));

    for (direction, (state, memory)) in states.chunks_mut(plane).zip(memories.chunks_mut(plane)).enumerate() {
        let group = |first: usize| {
            let units = first..hidden.min(first + UNITS);
            let padded = |value_of: &dyn Fn(usize) -> f32| {
                std::array::from_fn(|i| value_of((first + i).min(hidden - 1)))
            };
            let rows = |all: &[f32]| Vec::from_iter(all.chunks(hidden).map(|row| padded(&|unit| row[unit])));
            let extras = [0, 1, 2].map(|i| padded(&|unit| layer.extras[direction * hidden + unit][i]));
            let sums = vec![zeros; 4 * batch];
            Group { units, extras, sums, state: rows(state), memory: rows(memory), operand: rows(state) }
        };
        let mut groups = Vec::from_iter((0..hidden).step_by(UNITS).map(group));
        let panel = |gate: usize, group: usize| {
            let number = (direction * cell.gates() + gate) * hidden.div_ceil(UNITS) + group;
            &panels[number * hidden * UNITS..][..hidden * UNITS]
        };
        for step in 0..steps {
            // Each sequence that is long enough for this time step, and its offset in the output.
            let rows = (0..batch).filter(|&row| step < length(row)).map(|row| {
                let time = if layer.is_backwards(direction) { length(row) - 1 - step } else { step };
                (row, ((time * batch + row) * directions + direction) * hidden)
            });
            for gates in &phases {
                let tasks = groups.par_iter_mut().enumerate().with_min_len(groups_per_task);
                tasks.for_each(|(number, group)| {
                    for gate in gates.clone() {
                        let (sizes, sums) =
                            ([batch, UNITS, hidden], &mut group.sums[gate * batch..][..batch]);
                        sums.fill(zeros);
                        add_product(
                            sizes,
                            state,
                            panel(gate, number),
                            BLayout::Panel,
                            sums.as_flattened_mut(),
                        );
                    }
                    for (row, offset) in rows.clone() {
                        let projected = &inputs[0][(offset + group.units.start) * cell.gates()..];
                        group.advance(cell, gates, row, projected);
                        if gates.end == cell.gates() {
                            group.state[row] = group.operand[row];
                        }
                    }
                });
                groups.iter().for_each(|group| group.copy_out(&group.operand, state));
            }
            rows.for_each(|(row, offset)| {
                output[offset..][..hidden].copy_from_slice(&state[row * hidden..][..hidden])
            });
        }
        groups.iter().for_each(|group| group.copy_out(&group.memory, memory));
    }

    [output, states, memories].into_iter().take(1 + cell.states()).collect()
}

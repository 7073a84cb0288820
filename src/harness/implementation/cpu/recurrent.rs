//! A recurrent layer on the CPU. In each step, a thread takes some units with all their gates: the products, then the cell.

use std::ops::Range;

use rayon::prelude::*;

use super::activations::{logistic, tanh};

use super::gemm_crate::{Second, add_product};
use crate::problem::{Cell, Clamp, Recurrence};

/// A panel of weights is so wide that the `gemm` crate multiplies it as it lies, and does not pack it in every step.
const UNITS: usize = 64;
/// Less is not worth handing to another thread.
const PRODUCTS_OF_A_TASK: usize = 1 << 17;

type Units = [f32; UNITS];

/// From weights by direction, gate, unit and depth: by direction, gate, group of units, depth and unit.
pub fn in_panels(weights: &[f32], hidden: usize) -> Vec<f32> {
    let panel = |rows: &[f32]| {
        let weight = |at: usize| rows.get(at % UNITS * hidden + at / UNITS).copied().unwrap_or_default();
        Vec::from_iter((0..hidden * UNITS).map(weight))
    };
    weights.chunks(hidden * hidden).flat_map(|gate| gate.chunks(UNITS * hidden)).flat_map(panel).collect()
}

/// Some units of one direction. All but `extras` are by row.
struct Group {
    units: Range<usize>,
    extras: [Units; 3],
    /// By gate first.
    sums: Vec<Units>,
    state: Vec<Units>,
    /// An LSTM's cell state, or else a GRU's update gate.
    memory: Vec<Units>,
    /// What the next product multiplies.
    operand: Vec<Units>,
}

impl Group {
    /// After the products of the phase that has `gates`. `projected` is by unit and gate, from the group's first on.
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
                    c[u] = logistic(total(1, u) + extras[1][u] * c[u]) * c[u]
                        + logistic(total(0, u) + extras[0][u] * c[u]) * tanh(total(2, u));
                    *next = logistic(total(3, u) + extras[2][u] * c[u]) * tanh(c[u]);
                }
            }
            Cell::Gru => {
                for (u, next) in next {
                    let (reset, update) = (logistic(total(0, u)), logistic(total(1, u)));
                    *next = (1.0 - update) * tanh(inputs[2][u] + reset * (sums[2][u] + extras[0][u]))
                        + update * h[u];
                }
            }
            Cell::GruResetBefore if gates.start == 0 => {
                for (u, next) in next {
                    (*next, c[u]) = (logistic(total(0, u)) * h[u], logistic(total(1, u)));
                }
            }
            Cell::GruResetBefore => {
                for (u, next) in next {
                    *next = (1.0 - c[u]) * tanh(total(2, u) + extras[0][u]) + c[u] * h[u];
                }
            }
            Cell::Tanh => next.for_each(|(u, next)| *next = tanh(total(0, u))),
            Cell::Relu => next.for_each(|(u, next)| *next = (Clamp::RELU.of(total(0, u).into())) as f32),
        }
    }

    /// Into rows of all units.
    fn copy_out(&self, from: &[Units], to: &mut [f32]) {
        for (to, from) in to.chunks_mut(to.len() / from.len()).zip(from) {
            to[self.units.clone()].copy_from_slice(&from[..self.units.len()]);
        }
    }
}

/// Its output, and then each final state. `sizes` are the output's.
pub fn recur(layer: &Recurrence, sizes: &[usize], inputs: &[&[f32]], panels: &[f32]) -> Vec<Vec<f32>> {
    let &[steps, batch, directions, hidden] = sizes else { unreachable!("it has four axes") };
    let (cell, zeros, plane) = (layer.cell, [0.0; UNITS], batch * hidden);
    let length = |row: usize| layer.lengths.as_ref().map_or(steps, |all| all[row] as usize);
    let mut output = vec![0.0; steps * directions * plane];
    let [mut states, mut memories] =
        [1, 2].map(|at| inputs.get(at).map_or(vec![0.0; directions * plane], |own| own.to_vec()));
    let (phases, groups_of_a_task) =
        (cell.phases(), PRODUCTS_OF_A_TASK.div_ceil(plane * UNITS * cell.gates()));

    for (direction, (state, memory)) in states.chunks_mut(plane).zip(memories.chunks_mut(plane)).enumerate() {
        let group = |first: usize| {
            let units = first..hidden.min(first + UNITS);
            let padded =
                |of: &dyn Fn(usize) -> f32| std::array::from_fn(|at| of((first + at).min(hidden - 1)));
            let rows = |all: &[f32]| Vec::from_iter(all.chunks(hidden).map(|row| padded(&|unit| row[unit])));
            let extras = [0, 1, 2].map(|at| padded(&|unit| layer.extras[direction * hidden + unit][at]));
            Group {
                units,
                extras,
                sums: vec![zeros; 4 * batch],
                state: rows(state),
                memory: rows(memory),
                operand: rows(state),
            }
        };
        let mut groups = Vec::from_iter((0..hidden).step_by(UNITS).map(group));
        let panel = |gate: usize, group: usize| {
            let number = (direction * cell.gates() + gate) * hidden.div_ceil(UNITS) + group;
            &panels[number * hidden * UNITS..][..hidden * UNITS]
        };
        for step in 0..steps {
            // Each row that has the step, and where its units start in the output.
            let rows = (0..batch).filter(|&row| step < length(row)).map(|row| {
                let time = if layer.is_backwards(direction) { length(row) - 1 - step } else { step };
                (row, ((time * batch + row) * directions + direction) * hidden)
            });
            for gates in &phases {
                groups.par_iter_mut().enumerate().with_min_len(groups_of_a_task).for_each(
                    |(number, group)| {
                        for gate in gates.clone() {
                            let sums = &mut group.sums[gate * batch..][..batch];
                            sums.fill(zeros);
                            add_product(
                                [batch, UNITS, hidden],
                                state,
                                panel(gate, number),
                                Second::Panel,
                                sums.as_flattened_mut(),
                            );
                        }
                        for (row, place) in rows.clone() {
                            group.advance(
                                cell,
                                gates,
                                row,
                                &inputs[0][(place + group.units.start) * cell.gates()..],
                            );

                            if gates.end == cell.gates() {
                                group.state[row] = group.operand[row];
                            }
                        }
                    },
                );
                groups.iter().for_each(|group| group.copy_out(&group.operand, state));
            }
            rows.for_each(|(row, place)| {
                output[place..][..hidden].copy_from_slice(&state[row * hidden..][..hidden])
            });
        }
        groups.iter().for_each(|group| group.copy_out(&group.memory, memory));
    }

    [output, states, memories].into_iter().take(1 + cell.states()).collect()
}

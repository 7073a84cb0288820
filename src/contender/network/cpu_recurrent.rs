//! A recurrent layer on the CPU, as the plain loop: a product for each step, and then the cell.

use rayon::prelude::*;

use crate::contender::cpu::{Real, add_product};
use crate::problem::{Cell, Clamp, Recurrence};

/// Fewer units than this are not worth handing to another thread.
const UNITS_OF_A_TASK: usize = 2048;

/// Its output, and then each final state. `sizes` are the output's, and `round` is applied to the hidden state.
pub fn recur<T: Real>(
    layer: &Recurrence,
    sizes: &[usize],
    inputs: &[&[T]],
    weights: &[T],
    round: &(dyn Fn(f64) -> T + Sync),
) -> Vec<Vec<T>> {
    let &[steps, batch, directions, hidden] = sizes else { unreachable!("it has four axes") };
    let (cell, gates, zeros) = (layer.cell, layer.cell.gates(), |len| vec![T::default(); len]);
    let length = |row: usize| layer.lengths.as_ref().map_or(steps, |all| all[row] as usize);
    let (mut output, mut states) = (zeros(steps * batch * directions * hidden), inputs[1].to_vec());
    // An LSTM's cell state, or else a GRU's update gate.
    let mut memories = inputs.get(2).map_or(zeros(states.len()), |own| own.to_vec());
    let logistic = |x: f64| 1.0 / (1.0 + T::of(-x).exp().into());
    let tanh = |x: f64| T::of(x).tanh().into();

    let both = states.chunks_mut(batch * hidden).zip(memories.chunks_mut(batch * hidden));
    for (direction, (state, memory)) in both.enumerate() {
        let (weights, extras) =
            (&weights[direction * gates * hidden * hidden..], &layer.extras[direction * hidden..]);
        let mut operand = state.to_vec();
        for step in 0..steps {
            // Where the row's units start in the output.
            let place = |row: usize| {
                let time = if layer.is_backwards(direction) { length(row) - 1 - step } else { step };
                ((time * batch + row) * directions + direction) * hidden
            };
            for phase in cell.phases() {
                let mut sums = zeros(batch * phase.len() * hidden);
                let own = &weights[phase.start * hidden * hidden..phase.end * hidden * hidden];
                add_product([batch, phase.len() * hidden, hidden], &operand, own, true, &mut sums);
                let rows = state
                    .par_chunks_mut(hidden)
                    .zip(memory.par_chunks_mut(hidden))
                    .zip(operand.par_chunks_mut(hidden));
                let rows = rows
                    .enumerate()
                    .with_min_len(UNITS_OF_A_TASK.div_ceil(hidden))
                    .filter(|&(row, _)| step < length(row));
                rows.for_each(|(row, ((state, memory), operand))| {
                    for unit in 0..hidden {
                        let input = |gate: usize| inputs[0][(place(row) + unit) * gates + gate].into();
                        let sum = |gate: usize| {
                            sums[(row * phase.len() + gate - phase.start) * hidden + unit].into()
                        };
                        let total = |gate: usize| input(gate) + sum(gate);
                        let (extra, h, mut c): (_, f64, f64) =
                            (extras[unit].map(f64::from), state[unit].into(), memory[unit].into());
                        let next = match cell {
                            Cell::Lstm => {
                                c = logistic(total(1) + extra[1] * c) * c
                                    + logistic(total(0) + extra[0] * c) * tanh(total(2));
                                logistic(total(3) + extra[2] * c) * tanh(c)
                            }
                            Cell::Gru => {
                                let update = logistic(total(1));
                                (1.0 - update) * tanh(input(2) + logistic(total(0)) * (sum(2) + extra[0]))
                                    + update * h
                            }
                            Cell::GruResetBefore if phase.start == 0 => {
                                c = logistic(total(1));
                                logistic(total(0)) * h
                            }
                            Cell::GruResetBefore => (1.0 - c) * tanh(total(2) + extra[0]) + c * h,
                            Cell::Tanh => tanh(total(0)),
                            Cell::Relu => Clamp::RELU.of(total(0)),
                        };
                        (operand[unit], memory[unit]) = (round(next), T::of(c));
                        if phase.end == gates {
                            state[unit] = operand[unit];
                        }
                    }
                });
            }
            for row in (0..batch).filter(|&row| step < length(row)) {
                output[place(row)..][..hidden].copy_from_slice(&state[row * hidden..][..hidden]);
            }
        }
    }
    memories.iter_mut().for_each(|own| *own = round((*own).into()));
    [output, states, memories].into_iter().take(1 + cell.states()).collect()
}

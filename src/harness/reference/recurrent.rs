//! A recurrent layer in f64, by each cell's equations.

use super::dgemm::add_product;
use crate::problem::{Cell, Recurrence};

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The output, and then each final state, laid out as [`Recurrence`] says. `sizes` are the output's. `round` is applied
/// where an implementation stores a value in the network's type.
pub fn recur(
    layer: &Recurrence,
    sizes: &[usize],
    inputs: &[&[f64]],
    weights: &[f64],
    round: &dyn Fn(f64) -> f64,
) -> Vec<Vec<f64>> {
    let &[steps, batch, directions, hidden] = sizes else { unreachable!("the output has four axes") };
    let (gates, plane) = (weights.len() / (directions * hidden * hidden), batch * hidden);
    let initial =
        |which: usize| inputs.get(which).map_or(vec![0.0; directions * plane], |state| state.to_vec());
    let (mut output, mut hidden_states, mut cell_states) =
        (vec![0.0; steps * directions * plane], initial(1), initial(2));

    for (direction, (h, c)) in hidden_states.chunks_mut(plane).zip(cell_states.chunks_mut(plane)).enumerate()
    {
        let weights = &weights[direction * gates * hidden * hidden..][..gates * hidden * hidden];
        // Multiplies the weights by the state. The result is indexed by gate, hidden unit and batch row.
        let multiply = |weights: &[f64], state: &[f64]| {
            let mut sums = vec![0.0; weights.len() / hidden * batch];
            add_product([weights.len() / hidden, batch, hidden], weights, state, [1, hidden], &mut sums);
            sums
        };
        for step in 0..steps {
            // Each element of the state whose sequence has this step, with its place in the output.
            let active = (0..plane).filter_map(|at| {
                let (row, unit) = (at / hidden, at % hidden);
                let length = layer.lengths.as_ref().map_or(steps, |lengths| lengths[row] as usize);
                let from_end = length.checked_sub(step + 1)?;
                let time = if layer.is_reversed || direction == 1 { from_end } else { step };
                Some((at, ((time * batch + row) * directions + direction) * hidden + unit))
            });
            let sum_at = |gate: usize, at: usize| (gate * hidden + at % hidden) * batch + at / hidden;
            let mut sums = multiply(weights, h);
            if layer.cell == Cell::GruResetBefore {
                let mut reset_state = h.to_vec();
                for (at, place) in active.clone() {
                    reset_state[at] = round(sigmoid(inputs[0][place * gates] + sums[sum_at(0, at)]) * h[at]);
                }
                sums.splice(2 * plane.., multiply(&weights[2 * hidden * hidden..], &reset_state));
            }
            for (at, place) in active {
                let (x, sum) = (&inputs[0][place * gates..], |gate: usize| sums[sum_at(gate, at)]);
                let total = |gate: usize| x[gate] + sum(gate);
                let extra = layer.extras[direction * hidden + at % hidden].map(f64::from);
                let blend =
                    |candidate: f64| (1.0 - sigmoid(total(1))) * candidate.tanh() + sigmoid(total(1)) * h[at];
                h[at] = round(match layer.cell {
                    Cell::Lstm => {
                        let [input, forget] = [0, 1].map(|gate| sigmoid(total(gate) + extra[gate] * c[at]));
                        c[at] = forget * c[at] + input * total(2).tanh();
                        sigmoid(total(3) + extra[2] * c[at]) * c[at].tanh()
                    }
                    Cell::Gru => blend(x[2] + sigmoid(total(0)) * (sum(2) + extra[0])),
                    Cell::GruResetBefore => blend(total(2) + extra[0]),
                    Cell::Tanh => total(0).tanh(),
                    Cell::Relu if total(0) < 0.0 => 0.0,
                    Cell::Relu => total(0),
                });
                output[place] = h[at];
            }
        }
    }
    let cell_states = (layer.cell == Cell::Lstm).then(|| cell_states.into_iter().map(round).collect());
    [output, hidden_states].into_iter().chain(cell_states).collect()
}

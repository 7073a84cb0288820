//! One step of an LSTM or a GRU after its two products, and the gradients of that step.
//!
//! A place is one unit of one sample. The gates are in PyTorch's order, side by side in each sample's row.

use super::{real_type, require_sizes, size};
use crate::error::Result;
use crate::problem::dense_strides;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand::{self, Position, Whole};
use crate::torch::operators::{Operator, direct, require};
use crate::torch::view::Tensor;

/// `saved` is what the gradient needs of the gates.
pub const OPERATORS: &[Operator] = &[
    direct("lstm_cell(saved hy cy cx from_input from_state input_bias state_bias)", |call| {
        forward(call, &LSTM, 4, 4)
    }),
    direct("gru_cell(saved hy none hx from_input from_state input_bias state_bias)", |call| {
        forward(call, &GRU, 3, 5)
    }),
    direct("lstm_cell_backward(grad_cx saved grad_gates cx cy grad_hy grad_cy)", lstm_backward),
    direct("gru_cell_backward(grad_hx saved grad_from_input grad_from_state grad_hy)", gru_backward),
];

macro_rules! cell {
    ($gates:literal, $statements:literal) => {
        Map::new(
            "saved hy cy",
            "before from_input from_state input_bias state_bias is_biased sample unit units",
            concat!(
                "enum { GATES = ",
                $gates,
                " };
                T x[GATES], h[GATES];
                UNROLL for (int gate = 0; gate < GATES; ++gate) {
                  const index_t column = gate * units + unit, at = sample * GATES * units + column;
                  x[gate] = from_input(at) + (is_biased ? input_bias(column) : 0);
                  h[gate] = from_state(at) + (is_biased ? state_bias(column) : 0);
                }",
                $statements,
                "const int parts = sizeof(all) / sizeof(T);
                UNROLL for (int i = 0; i < parts; ++i) set_saved((sample * parts + i) * units + unit, all[i]);"
            ),
        )
    };
}

const LSTM: Map = cell!(
    4,
    "const T admit = sigmoid(x[0] + h[0]), keep = sigmoid(x[1] + h[1]);
    const T fresh = tanh(x[2] + h[2]), show = sigmoid(x[3] + h[3]);
    cy = keep * before + admit * fresh, hy = show * tanh(cy);
    const T all[] = {admit, keep, fresh, show};"
);

const GRU: Map = cell!(
    3,
    "const T reset = sigmoid(x[0] + h[0]), keep = sigmoid(x[1] + h[1]), fresh = tanh(x[2] + reset * h[2]);
    hy = fresh + keep * (before - fresh);
    const T all[] = {reset, keep, fresh, before, h[2]};"
);

const LSTM_GRADIENT: Map = Map::new(
    "grad_cx grad_gates",
    "saved cx cy grad_hy grad_cy sample unit units",
    "const index_t at = sample * 4 * units + unit;
    const T admit = saved(at), keep = saved(at + units), fresh = saved(at + 2 * units), show = saved(at + 3 * units);
    const T shown = tanh(cy), grad = grad_hy * show * (1 - shown * shown) + grad_cy;
    set_grad_gates(at, grad * fresh * admit * (1 - admit));
    set_grad_gates(at + units, grad * cx * keep * (1 - keep));
    set_grad_gates(at + 2 * units, grad * admit * (1 - fresh * fresh));
    set_grad_gates(at + 3 * units, grad_hy * shown * show * (1 - show));
    grad_cx = grad * keep;",
);

const GRU_GRADIENT: Map = Map::new(
    "grad_hx grad_x grad_h",
    "saved grad_hy sample unit units",
    "const index_t at = sample * 5 * units + unit, to = sample * 3 * units + unit;
    const T reset = saved(at), keep = saved(at + units), fresh = saved(at + 2 * units);
    const T of_fresh = grad_hy * (1 - keep) * (1 - fresh * fresh);
    const T of_keep = grad_hy * (saved(at + 3 * units) - fresh) * keep * (1 - keep);
    const T of_reset = of_fresh * saved(at + 4 * units) * reset * (1 - reset);
    set_grad_x(to, of_reset), set_grad_x(to + units, of_keep), set_grad_x(to + 2 * units, of_fresh);
    set_grad_h(to, of_reset), set_grad_h(to + units, of_keep), set_grad_h(to + 2 * units, of_fresh * reset);
    grad_hx = grad_hy * keep;",
);

/// The argument as a whole, if it is dense and has `parts` elements for each of `state`'s.
fn rows<'a>(call: &'a Call, index: usize, state: &Tensor, parts: usize) -> Result<Operand<'a>> {
    let tensor = call.tensor(index)?;
    real_type([tensor, state])?;
    require_sizes(
        "the gates or their bias",
        tensor,
        &state.sizes_with(state.rank() - 1, parts * state.sizes[state.rank() - 1]),
    )?;
    let mut axes = tensor.sizes.iter().zip(&tensor.steps).zip(dense_strides(&tensor.sizes));
    require(
        tensor.count() == 0 || axes.all(|((&size, &step), dense)| size == 1 || step == dense),
        "the gates are not dense",
    )?;
    Ok(Whole(tensor))
}

/// The argument, which must be a matrix of samples by units.
fn state<'a>(call: &'a Call, index: usize) -> Result<&'a Tensor> {
    let state = call.tensor(index)?;
    require(state.rank() == 2, "the state must be a matrix").map(|()| state)
}

fn step(call: &Call, map: &Map, state: &Tensor, outputs: &[Operand], inputs: &[Operand]) -> Result<()> {
    let inputs = [inputs, &[Position(&[1, 0]), Position(&[0, 1]), size(state.sizes[1])]].concat();
    call.context.map_over(map, state.ty, &state.sizes, outputs, &inputs)
}

fn forward(call: &Call, map: &Map, gates: usize, saved: usize) -> Result<()> {
    let state = state(call, 3)?;
    let products = [rows(call, 4, state, gates)?, rows(call, 5, state, gates)?];
    let is_biased = call.maybe_tensor(6)?.or(call.maybe_tensor(7)?).is_some();
    let sample = Tensor { sizes: state.sizes[1..].to_vec(), steps: state.steps[1..].to_vec(), ..*state };
    // Without biases the products stand in for them, unread, so that one program serves.
    let biases =
        if is_biased { [rows(call, 6, &sample, gates)?, rows(call, 7, &sample, gates)?] } else { products };
    let inputs = [&[call.operand(3)], &products[..], &biases, &[size(is_biased.into())]].concat();
    step(call, map, state, &[rows(call, 0, state, saved)?, call.operand(1), call.operand(2)], &inputs)
}

fn lstm_backward(call: &Call) -> Result<()> {
    let state = state(call, 0)?;
    let inputs =
        [rows(call, 1, state, 4)?, call.operand(3), call.operand(4), call.operand(5), call.operand(6)];
    step(call, &LSTM_GRADIENT, state, &[call.operand(0), rows(call, 2, state, 4)?], &inputs)
}

fn gru_backward(call: &Call) -> Result<()> {
    let state = state(call, 0)?;
    let outputs = [call.operand(0), rows(call, 2, state, 3)?, rows(call, 3, state, 3)?];
    step(call, &GRU_GRADIENT, state, &outputs, &[rows(call, 1, state, 5)?, call.operand(4)])
}

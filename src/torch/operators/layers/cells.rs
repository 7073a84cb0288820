//! One step of an LSTM or a GRU after its two products, and the gradients of that step.
//!
//! A work-item computes one hidden unit of one sample. A sample's row holds the gates in PyTorch's order.

use super::size;
use crate::error::Result;
use crate::problem::dense_strides;
use crate::torch::Operand::{self, Buffer, Offset};
use crate::torch::operators::checks::{real_type, require, require_sizes};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::{Call, Map, Tensor};

/// `saved` keeps the gate activations for the backward pass.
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
            "previous from_input from_state input_bias state_bias is_biased sample unit units",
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
    "const T in_gate = sigmoid(x[0] + h[0]), forget = sigmoid(x[1] + h[1]);
    const T cell = tanh(x[2] + h[2]), out_gate = sigmoid(x[3] + h[3]);
    cy = forget * previous + in_gate * cell, hy = out_gate * tanh(cy);
    const T all[] = {in_gate, forget, cell, out_gate};"
);

const GRU: Map = cell!(
    3,
    "const T reset = sigmoid(x[0] + h[0]), update = sigmoid(x[1] + h[1]), candidate = tanh(x[2] + reset * h[2]);
    hy = candidate + update * (previous - candidate);
    const T all[] = {reset, update, candidate, previous, h[2]};"
);

const LSTM_GRADIENT: Map = Map::new(
    "grad_cx grad_gates",
    "saved cx cy grad_hy grad_cy sample unit units",
    "const index_t at = sample * 4 * units + unit;
    const T in_gate = saved(at), forget = saved(at + units);
    const T cell = saved(at + 2 * units), out_gate = saved(at + 3 * units);
    const T tanh_cy = tanh(cy), grad = grad_hy * out_gate * (1 - tanh_cy * tanh_cy) + grad_cy;
    set_grad_gates(at, grad * cell * in_gate * (1 - in_gate));
    set_grad_gates(at + units, grad * cx * forget * (1 - forget));
    set_grad_gates(at + 2 * units, grad * in_gate * (1 - cell * cell));
    set_grad_gates(at + 3 * units, grad_hy * tanh_cy * out_gate * (1 - out_gate));
    grad_cx = grad * forget;",
);

const GRU_GRADIENT: Map = Map::new(
    "grad_hx grad_x grad_h",
    "saved grad_hy sample unit units",
    "const index_t at = sample * 5 * units + unit, to = sample * 3 * units + unit;
    const T reset = saved(at), update = saved(at + units), candidate = saved(at + 2 * units);
    const T d_candidate = grad_hy * (1 - update) * (1 - candidate * candidate);
    const T d_update = grad_hy * (saved(at + 3 * units) - candidate) * update * (1 - update);
    const T d_reset = d_candidate * saved(at + 4 * units) * reset * (1 - reset);
    set_grad_x(to, d_reset), set_grad_x(to + units, d_update), set_grad_x(to + 2 * units, d_candidate);
    set_grad_h(to, d_reset), set_grad_h(to + units, d_update), set_grad_h(to + 2 * units, d_candidate * reset);
    grad_hx = grad_hy * update;",
);

/// The argument as a buffer. It must be contiguous, with `parts` elements for each element of `state`.
fn rows<'a>(call: &'a Call, index: usize, state: &Tensor, parts: usize) -> Result<Operand<'a>> {
    let tensor = call.tensor(index)?;
    real_type([tensor, state])?;
    let last = state.rank() - 1;
    require_sizes("the gates or their bias", tensor, &state.sizes_with(last, parts * state.sizes[last]))?;
    let mut axes = tensor.sizes.iter().zip(&tensor.strides).zip(dense_strides(&tensor.sizes));
    let is_dense = tensor.count() == 0 || axes.all(|((&size, &stride), dense)| size == 1 || stride == dense);
    require(is_dense, "the gates are not dense")?;
    Ok(Buffer(tensor))
}

/// The argument, which must be a matrix of samples by units.
fn state<'a>(call: &'a Call, index: usize) -> Result<&'a Tensor> {
    let state = call.tensor(index)?;
    require(state.rank() == 2, "the state must be a matrix").map(|()| state)
}

fn time_step(call: &Call, map: &Map, state: &Tensor, outputs: &[Operand], inputs: &[Operand]) -> Result<()> {
    let inputs = [inputs, &[Offset(&[1, 0]), Offset(&[0, 1]), size(state.sizes[1])]].concat();
    call.context.map_over(map, state.ty, &state.sizes, outputs, &inputs)
}

fn forward(call: &Call, map: &Map, gates: usize, saved: usize) -> Result<()> {
    let state = state(call, 3)?;
    let products = [rows(call, 4, state, gates)?, rows(call, 5, state, gates)?];
    let is_biased = call.maybe_tensor(6)?.or(call.maybe_tensor(7)?).is_some();
    let sample = Tensor { sizes: state.sizes[1..].to_vec(), strides: state.strides[1..].to_vec(), ..*state };
    // If there are no biases, the products are passed in their place and not read, so one kernel covers both cases.
    let biases =
        if is_biased { [rows(call, 6, &sample, gates)?, rows(call, 7, &sample, gates)?] } else { products };
    let inputs = [&[call.operand(3)], &products[..], &biases, &[size(is_biased.into())]].concat();
    time_step(call, map, state, &[rows(call, 0, state, saved)?, call.operand(1), call.operand(2)], &inputs)
}

fn lstm_backward(call: &Call) -> Result<()> {
    let state = state(call, 0)?;
    let inputs =
        [rows(call, 1, state, 4)?, call.operand(3), call.operand(4), call.operand(5), call.operand(6)];
    time_step(call, &LSTM_GRADIENT, state, &[call.operand(0), rows(call, 2, state, 4)?], &inputs)
}

fn gru_backward(call: &Call) -> Result<()> {
    let state = state(call, 0)?;
    let outputs = [call.operand(0), rows(call, 2, state, 3)?, rows(call, 3, state, 3)?];
    time_step(call, &GRU_GRADIENT, state, &outputs, &[rows(call, 1, state, 5)?, call.operand(4)])
}

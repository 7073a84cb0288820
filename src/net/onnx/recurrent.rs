//! `LSTM`, `GRU` and `RNN`.

use super::node::Node;
use crate::error::{Error, Result};
use crate::net::graph::{Id, require};
use crate::net::recurrent::{LayerWeights, RecurrentLayer};
use crate::problem::{Cell, Tensor, View};

// The positions of their inputs.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const INITIAL: [usize; 2] = [5, 6];
const PEEPHOLES: usize = 7;

/// The node's cell, and for each gate in PyTorch's order its position in ONNX's.
fn cell(node: &Node, directions: usize) -> Result<(Cell, &'static [usize])> {
    let named = node.texts("activations")?;
    let are_named = |default: &str| {
        // An RNN's default list is for two directions, and some writers give it for one.
        let repeats = |count: usize| named.join(" ").eq_ignore_ascii_case(&vec![default; count].join(" "));
        repeats(directions) || repeats(2)
    };
    let is_default = |default| named.is_empty() || are_named(default);
    if node.flag("input_forget")? {
        return Err(Error::Unsupported("coupled input and forget gates are not supported".into()));
    }
    Ok(match node.stored.operator.as_str() {
        "LSTM" if is_default("Sigmoid Tanh Tanh") => (Cell::Lstm, &[0, 2, 3, 1]),
        "GRU" if is_default("Sigmoid Tanh") => {
            (if node.flag("linear_before_reset")? { Cell::Gru } else { Cell::GruResetBefore }, &[1, 0, 2])
        }
        "RNN" if is_default("Tanh") => (Cell::Tanh, &[0]),
        "RNN" if are_named("Relu") => (Cell::Relu, &[0]),
        _ => {
            return Err(Error::Unsupported(format!(
                "the activations {named:?} are not supported; the default ones are, and for RNN Relu"
            )));
        }
    })
}

fn require_sizes(node: &Node, index: usize, expected: &[usize]) -> Result<()> {
    let Some(given) = node.optional(index).map(|id| node.graph.sizes(id)) else { return Ok(()) };
    let name = &node.stored.inputs[index];
    require!(given == expected, "its input {name:?} is {given:?}, and should be {expected:?}");
    Ok(())
}

pub fn recurrent(node: &mut Node) -> Result<Id> {
    let (directions, is_reversed) = match node.text("direction")?.as_deref() {
        None | Some("forward") => (1, false),
        Some("reverse") => (1, true),
        Some("bidirectional") => (2, false),
        Some(other) => return Err(Error::Invalid(format!("{other:?} is not a valid direction"))),
    };
    let ((cell, gate_order), is_batch_first) = (cell(node, directions)?, node.flag("layout")?);
    let ((input, sizes), recurrent) = (node.first_input()?, node.constant(RECURRENT_WEIGHTS)?);
    let &[outer, inner, width] = &sizes[..] else {
        return Err(Error::Invalid(format!("its input is {sizes:?}, and should have three axes")));
    };
    let [steps, batch] = if is_batch_first { [inner, outer] } else { [outer, inner] };
    let hidden = recurrent.sizes().last().copied().unwrap_or(0);
    let stated = node.int("hidden_size")?.unwrap_or(hidden as i64);
    let fits = hidden > 0 && stated == hidden as i64;
    require!(fits, "its hidden_size of {stated} does not fit weights of {:?}", recurrent.sizes());
    let (weight_rows, state_order) =
        (cell.gates() * hidden, if is_batch_first { [1, 0, 2] } else { [0, 1, 2] });
    let state = state_order.map(|axis| [directions, batch, hidden][axis]);
    require_sizes(node, INPUT_WEIGHTS, &[directions, weight_rows, width])?;
    require_sizes(node, RECURRENT_WEIGHTS, &[directions, weight_rows, hidden])?;
    require_sizes(node, BIASES, &[directions, 2 * weight_rows])?;
    require_sizes(node, LENGTHS, &[batch])?;
    require_sizes(node, PEEPHOLES, &[directions, 3 * hidden])?;
    require!(cell == Cell::Lstm || node.inputs.len() <= INITIAL[1], "it has too many inputs");
    let mut initial = [None; 2];
    for (slot, index) in initial.iter_mut().zip(INITIAL) {
        require_sizes(node, index, &state)?;
        *slot = node.optional(index).map(|id| node.graph.transpose(id, state_order.into())).transpose()?;
    }

    let lengths = node.values(LENGTHS)?;
    for length in lengths.iter().flatten() {
        let is_in_range = (0.0..=steps as f64).contains(length);
        require!(is_in_range, "a sequence's length is {length}, and its input has {steps} steps");
    }
    let (biases, peepholes) =
        (node.values(BIASES)?.unwrap_or_default(), node.values(PEEPHOLES)?.unwrap_or_default());
    let rows = |tensor: Tensor| tensor.viewed(&View::Reshape, &[directions * weight_rows, tensor.sizes()[2]]);
    let bias = |which| biases.chunks(weight_rows).skip(which).step_by(2).flatten().copied().collect();
    let (input_weights, biases) = (rows(node.constant(INPUT_WEIGHTS)?), [0, 1].map(bias));
    let weights = LayerWeights { input: input_weights, recurrent: rows(recurrent), biases };
    // ONNX has the output gate's peephole before the forget gate's.
    let peepholes = peepholes
        .chunks(3 * hidden)
        .flat_map(|direction| [0, 2, 1].map(|gate| &direction[gate * hidden..][..hidden]).concat());
    let layer = RecurrentLayer {
        cell,
        weights: &weights,
        gate_order,
        peepholes: &Vec::from_iter(peepholes),
        is_reversed,
        is_batch_first,
        lengths: lengths.map(|lengths| lengths.iter().map(|&length| length as i32).collect()),
    };
    let (output, finals) = node.graph.recur(&layer, input, initial)?;
    node.extra_outputs =
        finals.into_iter().map(|id| node.graph.transpose(id, state_order.into())).collect::<Result<_>>()?;
    node.graph.transpose(output, if is_batch_first { vec![1, 0, 2, 3] } else { vec![0, 2, 1, 3] })
}

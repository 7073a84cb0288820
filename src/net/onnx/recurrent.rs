//! `LSTM`, `GRU` and `RNN`.

use super::node::Node;
use crate::error::{Error, Result};
use crate::net::graph::{Id, require};
use crate::net::recurrent::{LayerWeights, RecurrentLayer};
use crate::problem::{Cell, Tensor, View};

// The numbers of their inputs.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const INITIAL: [usize; 2] = [5, 6];
const PEEPHOLES: usize = 7;

/// With where ONNX has each of PyTorch's gates.
fn cell(node: &Node, directions: usize) -> Result<(Cell, &'static [usize])> {
    let named = node.texts("activations")?;
    let are_named = |usual: &str| {
        // An RNN's default list is for two directions, and some writers give it for one.
        let is_all = |count: usize| named.join(" ").eq_ignore_ascii_case(&vec![usual; count].join(" "));
        is_all(directions) || is_all(2)
    };
    let is_usual = |usual| named.is_empty() || are_named(usual);
    if node.flag("input_forget")? {
        return Err(Error::Unsupported("coupled input and forget gates are not supported".into()));
    }
    Ok(match node.stored.operator.as_str() {
        "LSTM" if is_usual("Sigmoid Tanh Tanh") => (Cell::Lstm, &[0, 2, 3, 1]),
        "GRU" if is_usual("Sigmoid Tanh") => {
            (if node.flag("linear_before_reset")? { Cell::Gru } else { Cell::GruResetBefore }, &[1, 0, 2])
        }
        "RNN" if is_usual("Tanh") => (Cell::Tanh, &[0]),
        "RNN" if are_named("Relu") => (Cell::Relu, &[0]),
        _ => {
            return Err(Error::Unsupported(format!(
                "the activations {named:?} are not supported; the default ones are, and for RNN Relu"
            )));
        }
    })
}

fn require_sizes(node: &Node, index: usize, wanted: &[usize]) -> Result<()> {
    let Some(found) = node.optional(index).map(|id| node.graph.sizes(id)) else { return Ok(()) };
    require!(
        found == wanted,
        "its input {:?} is {found:?}, and should be {wanted:?}",
        node.stored.inputs[index]
    );
    Ok(())
}

pub fn recurrent(node: &mut Node) -> Result<Id> {
    let (directions, is_reversed) = match node.text("direction")?.as_deref() {
        None | Some("forward") => (1, false),
        Some("reverse") => (1, true),
        Some("bidirectional") => (2, false),
        Some(other) => return Err(Error::Invalid(format!("{other:?} is no direction"))),
    };
    let ((cell, gate_order), is_batch_first) = (cell(node, directions)?, node.flag("layout")?);
    let ((input, sizes), recurrent) = (node.first()?, node.constant(RECURRENT_WEIGHTS)?);
    let &[outer, inner, width] = &sizes[..] else {
        return Err(Error::Invalid(format!("its input is {sizes:?}, and should have three axes")));
    };
    let [steps, batch] = if is_batch_first { [inner, outer] } else { [outer, inner] };
    let hidden = recurrent.sizes().last().copied().unwrap_or(0);
    let stated = node.int("hidden_size")?.unwrap_or(hidden as i64);
    require!(
        hidden > 0 && stated == hidden as i64,
        "its hidden_size of {stated} does not fit weights of {:?}",
        recurrent.sizes()
    );
    let (lines, state_order) = (cell.gates() * hidden, if is_batch_first { [1, 0, 2] } else { [0, 1, 2] });
    let state = state_order.map(|axis| [directions, batch, hidden][axis]);
    require_sizes(node, INPUT_WEIGHTS, &[directions, lines, width])?;
    require_sizes(node, RECURRENT_WEIGHTS, &[directions, lines, hidden])?;
    require_sizes(node, BIASES, &[directions, 2 * lines])?;
    require_sizes(node, LENGTHS, &[batch])?;
    require_sizes(node, PEEPHOLES, &[directions, 3 * hidden])?;
    require!(cell == Cell::Lstm || node.inputs.len() <= INITIAL[1], "it has too many inputs");
    let mut initial = [None; 2];
    for (own, index) in initial.iter_mut().zip(INITIAL) {
        require_sizes(node, index, &state)?;
        *own = node.optional(index).map(|id| node.graph.transpose(id, state_order.into())).transpose()?;
    }

    let lengths = node.values(LENGTHS)?;
    let odd = lengths.iter().flatten().find(|own| !(0.0..=steps as f64).contains(own));
    require!(
        odd.is_none(),
        "a sequence's length is {}, and its input has {steps} steps",
        odd.unwrap_or(&0.0)
    );
    let (both, given) =
        (node.values(BIASES)?.unwrap_or_default(), node.values(PEEPHOLES)?.unwrap_or_default());
    let rows = |tensor: Tensor| tensor.viewed(&View::Reshape, &[directions * lines, tensor.sizes()[2]]);
    let weights = LayerWeights {
        input: rows(node.constant(INPUT_WEIGHTS)?),
        recurrent: rows(recurrent),
        biases: [0, 1].map(|which| both.chunks(lines).skip(which).step_by(2).flatten().copied().collect()),
    };
    // ONNX has the output gate's before the forget gate's.
    let peepholes = given
        .chunks(3 * hidden)
        .flat_map(|own| [0, 2, 1].map(|gate| &own[gate * hidden..][..hidden]).concat());
    let layer = RecurrentLayer {
        cell,
        weights: &weights,
        gate_order,
        peepholes: &Vec::from_iter(peepholes),
        is_reversed,
        is_batch_first,
        lengths: lengths.map(|all| all.iter().map(|&own| own as i32).collect()),
    };
    let (output, finals) = node.graph.recur(&layer, input, initial)?;
    node.further =
        finals.into_iter().map(|id| node.graph.transpose(id, state_order.into())).collect::<Result<_>>()?;
    node.graph.transpose(output, if is_batch_first { vec![1, 0, 2, 3] } else { vec![0, 2, 1, 3] })
}

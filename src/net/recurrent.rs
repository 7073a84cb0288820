//! Recurrent layers in a graph. One GEMM projects the inputs of all time steps, and a recurrence consumes the result.

use std::sync::Arc;

use super::graph::{Graph, Id, elements};
use super::port::InputSpec;
use crate::error::{Error, Result};
use crate::problem::{Cell, Filters, Recurrence, Rnn, Tensor, Window};

/// One layer's weights. The matrices have a row for each direction, gate and hidden unit, in that order.
#[derive(Debug, Clone)]
pub struct LayerWeights {
    pub input: Tensor,
    pub recurrent: Tensor,
    /// The input bias and the recurrent bias. A missing one is empty.
    pub biases: [Vec<f64>; 2],
}

pub struct RecurrentLayer<'a> {
    pub cell: Cell,
    pub weights: &'a LayerWeights,
    /// For each gate in PyTorch's order, its position in the weights.
    pub gate_order: &'a [usize],
    /// Indexed by direction, gate (input, forget, output) and hidden unit. Empty if the layer has none.
    pub peepholes: &'a [f64],
    pub is_reversed: bool,
    pub is_batch_first: bool,
    pub lengths: Option<Arc<[i32]>>,
}

impl Graph {
    /// Adds a layer whose sizes the caller has checked. Returns its output, indexed by time step, sequence, direction
    /// and hidden unit, and its final states.
    pub fn recur(
        &mut self,
        layer: &RecurrentLayer,
        input: Id,
        initial: [Option<Id>; 2],
    ) -> Result<(Id, Vec<Id>)> {
        let &RecurrentLayer { cell, weights, gate_order, peepholes, is_reversed, is_batch_first, .. } = layer;
        let (&[outer, inner, width], &[weight_rows, hidden]) = (self.sizes(input), weights.recurrent.sizes())
        else {
            unreachable!("the caller has checked the ranks")
        };
        let (gates, directions) = (cell.gates(), weight_rows / cell.gates() / hidden);
        let weight_row = |direction: usize, gate: usize, unit: usize| {
            (direction * gates + gate_order[gate]) * hidden + unit
        };
        let bias = |which: usize, row: usize| weights.biases[which].get(row).copied().unwrap_or(0.0);
        let is_gru_candidate = |gate| gates == 3 && gate == 2;

        let by_unit = (0..weight_rows).map(|at| (at / gates / hidden, at % gates, at / gates % hidden));
        let rows = by_unit.map(|(direction, gate, unit)| (weight_row(direction, gate, unit), gate));
        let shift = |(row, gate)| bias(0, row) + if is_gru_candidate(gate) { 0.0 } else { bias(1, row) };
        let (order, shifts) = (rows.clone().map(|(row, _)| row).collect(), rows.map(shift).collect());
        let projection = Filters { order: Some(order), shifts, ..Filters::new(weights.input.clone(), 1)? };
        elements(&[outer, inner, weight_rows])
            .map_err(|error| Error::Invalid(format!("its projected inputs: {error}; feed it in pieces")))?;
        let (name, rows) = (self.name.clone(), self.reshape(input, vec![outer * inner, width])?);
        self.name += " projection";
        let projected = self.convolve(rows, Window::whole(&[]), projection)?;
        self.name = name;
        let projected = self.reshape(projected, vec![outer, inner, directions, hidden, gates])?;
        let projected =
            self.transpose(projected, if is_batch_first { vec![1, 0, 2, 3, 4] } else { (0..5).collect() })?;

        let extra = |at: usize| {
            let (direction, unit) = (at / hidden, at % hidden);
            std::array::from_fn(|which| match which {
                0 if gates == 3 => bias(1, weight_row(direction, 2, unit)) as f32,
                ..3 if !peepholes.is_empty() => peepholes[(direction * 3 + which) * hidden + unit] as f32,
                _ => 0.0,
            })
        };
        let order =
            (0..weight_rows).map(|at| weight_row(at / hidden / gates, at / hidden % gates, at % hidden));
        let recurrence = Recurrence {
            cell,
            weights: Filters { order: Some(order.collect()), ..Filters::new(weights.recurrent.clone(), 1)? },
            extras: (0..directions * hidden).map(extra).collect(),
            is_reversed,
            lengths: layer.lengths.clone(),
        };
        let zeros = Tensor::scalar(0.0).broadcast(&[directions, self.sizes(projected)[1], hidden]);
        let or_zeros = |state: &Option<Id>| state.unwrap_or_else(|| self.add_constant(zeros.clone()));
        let inputs = [projected].into_iter().chain(initial[..cell.states()].iter().map(or_zeros)).collect();
        self.add_recurrence(recurrence, inputs)
    }
}

impl Rnn {
    /// The inputs are the sequences and then the initial states, and the outputs likewise, in PyTorch's layouts. The
    /// caller has checked the sizes, and gives weights for every layer.
    pub(crate) fn graph(
        &self,
        weights: &[LayerWeights],
        [steps, batch]: [usize; 2],
        lengths: Option<Arc<[i32]>>,
    ) -> Result<Graph> {
        let (mut graph, directions) = (Graph::default(), self.directions());
        let outer = if self.is_batch_first { [batch, steps] } else { [steps, batch] };
        let mut input = |sizes: &[usize]| graph.input(&InputSpec { sizes: sizes.into(), values: None });
        let mut sequences = input(&[outer[0], outer[1], self.input])?;
        let states = (0..self.cell.states()).map(|_| input(&[self.layers * directions, batch, self.hidden]));
        let (states, mut finals) = (states.collect::<Result<Vec<_>>>()?, [Vec::new(), Vec::new()]);
        for (number, weights) in weights.iter().enumerate() {
            graph.name = format!("layer {}", number + 1);
            let mut initial = [None; 2];
            for (state, &stacked) in initial.iter_mut().zip(&states) {
                *state = Some(graph.slice(stacked, 0, number * directions, directions, 1)?);
            }
            let layer = RecurrentLayer {
                cell: self.cell,
                weights,
                gate_order: &[0, 1, 2, 3],
                peepholes: &[],
                is_reversed: false,
                is_batch_first: self.is_batch_first,
                lengths: lengths.clone(),
            };
            let (output, last) = graph.recur(&layer, sequences, initial)?;
            let order = if self.is_batch_first { vec![1, 0, 2, 3] } else { vec![0, 1, 2, 3] };
            let output = graph.transpose(output, order)?;
            sequences = graph.reshape(output, vec![outer[0], outer[1], directions * self.hidden])?;
            finals.iter_mut().zip(last).for_each(|(layers, state)| layers.push(state));
        }
        graph.output("output", sequences)?;
        for parts in finals.into_iter().take(self.cell.states()) {
            let joined = graph.concat(parts, 0)?;
            graph.output("state", joined)?;
        }
        Ok(graph)
    }
}

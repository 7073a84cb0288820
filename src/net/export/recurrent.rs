//! A seeded RNN, as one `LSTM`, `GRU` or `RNN` node for each layer.

use bytes::Bytes;

use super::writer::{INT32, Writer, int, text, texts};
use crate::error::Result;
use crate::net::SeededRnn;
use crate::problem::{Cell, Dtype};

/// The inputs and outputs are those of `SeededRnn::graph`. No suite has a batch-first RNN.
pub fn rnn(seeded: &SeededRnn, dtype: Dtype) -> Result<Bytes> {
    let (&SeededRnn { rnn, steps, batch, .. }, mut writer) = (seeded, Writer::new(dtype));
    let (directions, hidden, rows) = (rnn.directions(), rnn.hidden, rnn.weight_rows());
    // For each of ONNX's gates, its position in PyTorch's order.
    let (operator, gates, mut attributes): (_, &[usize], _) = match rnn.cell {
        Cell::Lstm => ("LSTM", &[0, 3, 1, 2], Vec::new()),
        Cell::Gru => ("GRU", &[1, 0, 2], vec![int("linear_before_reset", 1)]),
        Cell::GruResetBefore => ("GRU", &[1, 0, 2], Vec::new()),
        Cell::Tanh => ("RNN", &[0], Vec::new()),
        Cell::Relu => ("RNN", &[0], vec![texts("activations", vec!["Relu".into(); directions])]),
    };
    attributes.push(int("hidden_size", hidden));
    attributes.extend(rnn.is_bidirectional.then(|| text("direction", "bidirectional")));
    // Each direction of each of `parts` in turn, with its gates reordered.
    let reordered = |parts: &[Vec<f64>]| {
        let mut values = Vec::new();
        for (direction, part) in (0..directions).flat_map(|at| parts.iter().map(move |part| (at, part))) {
            let by_gate = Vec::from_iter(part.chunks(part.len() / directions / gates.len()));
            gates.iter().for_each(|gate| values.extend(by_gate[direction * gates.len() + gate]));
        }
        values
    };

    let state_sizes = [rnn.layers * directions, batch, hidden];
    let mut sequences = writer.input(&[steps, batch, rnn.input]);
    let initial = Vec::from_iter((0..rnn.cell.states()).map(|_| writer.input(&state_sizes)));
    let lengths = match &seeded.lengths[..] {
        [] => String::new(),
        lengths => {
            writer.constant(INT32, &[batch], lengths.iter().flat_map(|length| length.to_le_bytes()).collect())
        }
    };

    let mut finals = vec![Vec::new(); initial.len()];
    for (layer, weights) in seeded.weights().into_iter().enumerate() {
        let mut inputs = vec![sequences];
        for matrix in [&weights.input, &weights.recurrent] {
            inputs.push(writer.floats(&[directions, rows, matrix.sizes()[1]], reordered(&[matrix.values()])));
        }
        let biases =
            seeded.has_bias.then(|| writer.floats(&[directions, 2 * rows], reordered(&weights.biases)));
        inputs.extend([biases.unwrap_or_default(), lengths.clone()]);
        for stacked in initial.iter().cloned() {
            inputs.push(if rnn.layers == 1 {
                stacked
            } else {
                let [first, end, axis] =
                    [layer * directions, (layer + 1) * directions, 0].map(|at| writer.list(&[at]));
                writer.node("Slice", vec![stacked, first, end, axis], Vec::new())
            });
        }
        let mut outputs = writer.node_with_outputs(operator, inputs, attributes.clone(), 1 + initial.len());
        let by_direction = outputs.remove(0);
        sequences = if rnn.is_bidirectional {
            let by_sequence = writer.transpose(by_direction, &[0, 2, 1, 3]);
            writer.reshape(by_sequence, &[steps, batch, directions * hidden])
        } else {
            let axis = writer.list(&[1]);
            writer.node("Squeeze", vec![by_direction, axis], Vec::new())
        };
        finals.iter_mut().zip(outputs).for_each(|(layers, state)| layers.push(state));
    }

    writer.output(&sequences, &[steps, batch, directions * hidden]);
    for mut layers in finals {
        let state = if rnn.layers == 1 {
            layers.remove(0)
        } else {
            writer.node("Concat", layers, vec![int("axis", 0)])
        };
        writer.output(&state, &state_sizes);
    }
    writer.finish()
}

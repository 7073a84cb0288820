//! Constant folding.

use super::graph::Id;
use crate::problem::{Layer, Layout, Op, Tensor};

/// Computes a layer on known inputs. Returns None for the kinds that run on the device even then.
pub fn fold(layer: &Layer<Id>, inputs: &[&Tensor], sizes: &[usize], is_integer: bool) -> Option<Tensor> {
    let whole = Layout::dense(sizes);
    let values = match layer.op {
        Op::View(ref view) => return Some(inputs[0].viewed(view, sizes)),
        Op::Map(arithmetic) => {
            let operands = Vec::from_iter(inputs.iter().map(|input| input.broadcast(sizes).values()));
            let value = |at: usize| {
                let [x, y, z] = [0, 1, 2].map(|which| operands.get(which).map_or(0.0, |values| values[at]));
                layer.clamp.apply(layer.activation.apply(arithmetic.apply(x, y, z)))
            };
            return Some(Tensor::new(sizes, (0..whole.len()).map(value), is_integer));
        }
        Op::Pad { ref before, fill } => {
            let mut values = vec![fill.into(); whole.len()];
            whole.within(before, inputs[0].sizes()).scatter(&inputs[0].values(), &mut values);
            values
        }
        Op::Concat(axis) => {
            let (mut values, mut first) = (vec![0.0; whole.len()], 0);
            for part in inputs {
                whole.narrowed(axis, first, part.sizes()[axis]).scatter(&part.values(), &mut values);
                first += part.sizes()[axis];
            }
            values
        }
        Op::Gather { axis } => {
            let (data, taps, weights) =
                (inputs[0], inputs[1].sizes()[1], inputs.get(2).map(|all| all.values()));
            let mut values = vec![0.0; whole.len()];
            for (tap, index) in inputs[1].values().into_iter().enumerate() {
                let weight = weights.as_ref().map_or(1.0, |weights| weights[tap]);
                let row = index.rem_euclid(data.sizes()[axis] as f64) as usize;
                let mut terms = data.with(data.layout.narrowed(axis, row, 1)).values().into_iter();
                if weight != 0.0 {
                    let outputs = whole.narrowed(axis, tap / taps, 1);
                    outputs.for_each(|at| values[at] += weight * terms.next().unwrap_or_default());
                }
            }
            values
        }
        _ => return None,
    };
    Some(Tensor::new(sizes, values, is_integer))
}

//! Recognises the activations, layer normalisations and transposes that exporters spell out in simpler operators.

use super::graph::{Graph, Id};
use crate::problem::{Arithmetic, Function, Layer, Op, Pooling, Unary, View};

/// The most layers that spell one activation. GELU's approximation by tanh takes nine.
const MAX_LAYERS: usize = 12;
/// The most of those that are not polynomial. More could make a bump that falls between two probes.
const MAX_NONLINEAR: usize = 2;
/// Allows for constants that were rounded to f32.
const TOLERANCE: f64 = 1e-6;

/// Dense where activations bend, and then out to the ends of f32's range.
fn probes() -> impl Iterator<Item = f64> + Clone {
    let magnitudes =
        (1..=512).map(|step| f64::from(step) / 64.0).chain((-99..128).map(|power| 2f64.powi(power)));
    magnitudes.chain([0.0, f64::INFINITY, f64::NAN]).flat_map(|x| [x, -x])
}

struct Matcher<'a> {
    graph: &'a Graph,
    /// For each value, the position of the layer that writes it.
    positions: &'a [Option<usize>],
}

impl Graph {
    /// Replaces the last layer of each match. The others die, unless something else reads them.
    pub(super) fn recognise(&mut self) {
        let mut positions = vec![None; self.value_count()];
        for position in 0..self.layers.len() {
            let (matcher, layer) = (Matcher { graph: self, positions: &positions }, &self.layers[position]);
            let simpler = matcher.layer_norm(layer).or_else(|| matcher.activation(layer));
            if let Some(simpler) = simpler.or_else(|| matcher.transpose(layer)) {
                self.layers[position] = simpler;
            }
            positions[self.layers[position].output] = Some(position);
        }
    }
}

impl<'a> Matcher<'a> {
    fn producer(&self, id: Id) -> Option<&'a Layer<Id>> {
        Some(&self.graph.layers[self.positions[id]?])
    }

    /// Whether all of a layer's variables have the sizes and type of `like`, and all its constants are scalars.
    fn is_scalar_function(&self, layer: &Layer<Id>, like: Id) -> bool {
        let graph = self.graph;
        let fits = |&id: &Id| {
            graph.scalar(id).is_some() || graph.constant(id).is_none() && graph.sizes(id) == graph.sizes(like)
        };
        let is_continuous = matches!(
            layer.op,
            Op::Map(
                Arithmetic::Copy
                    | Arithmetic::Add
                    | Arithmetic::Subtract
                    | Arithmetic::Multiply
                    | Arithmetic::Divide
                    | Arithmetic::Power
                    | Arithmetic::Max
                    | Arithmetic::Min
            )
        );
        let has_type = graph.values[layer.output].dtype == graph.values[like].dtype;
        is_continuous && has_type && layer.tensors().all(|id| fits(id) && graph.integer(*id).is_none())
    }

    /// The most layers, ending in `last`, that are together a function of the table.
    fn activation(&self, last: &'a Layer<Id>) -> Option<Layer<Id>> {
        let of =
            |input, activation| Layer { activation, ..Layer::copy(last.name.clone(), input, last.output) };
        if let Some(input) = self.nan_guard(last) {
            return Some(of(input, Function::NanToZero.into()));
        }
        // From the last to the first. `open` has the values that they read and do not write.
        let (mut layers, mut open, mut found) = (Vec::<&Layer<Id>>::new(), Vec::new(), None);
        let mut next = Some(last);
        while let Some(layer) = next.filter(|layer| self.is_scalar_function(layer, last.output)) {
            layers.push(layer);
            let is_nonlinear = |layer: &&&Layer<Id>| {
                !layer.is_plain() || matches!(layer.op, Op::Map(Arithmetic::Max | Arithmetic::Min))
            };
            let nonlinear = layers.iter().filter(is_nonlinear).count();
            if layers.len() > MAX_LAYERS || nonlinear > MAX_NONLINEAR {
                break;
            }
            open.extend(layer.inputs.iter().filter(|&&id| self.graph.constant(id).is_none()));
            open.retain(|&id| id != layer.output);
            open.sort_by_key(|&id| (self.positions[id], id));
            open.dedup();
            if let (&[input], 2.., 1..) = (&open[..], layers.len(), nonlinear) {
                found = self.equal_function(input, &layers).map(|activation| of(input, activation)).or(found);
            }
            next = open.last().and_then(|&id| self.producer(id));
        }
        found
    }

    /// The function that agrees with `layers` on all probes. Its first parameter may be one of their constants.
    fn equal_function(&self, input: Id, layers: &[&Layer<Id>]) -> Option<Unary> {
        let evaluate = |x: f64| {
            let mut values = vec![(input, x)];
            for layer in layers.iter().rev() {
                let Op::Map(arithmetic) = layer.op else { unreachable!("only maps were collected") };
                let computed = |id: Id| values.iter().find(|value| value.0 == id).map(|value| value.1);
                let value = |&id: &Id| computed(id).or_else(|| self.graph.scalar(id));
                let [x, y, z] = [0, 1, 2].map(|which| layer.inputs.get(which).and_then(value).unwrap_or(0.0));
                values.push((
                    layer.output,
                    layer.clamp.apply(layer.activation.apply(arithmetic.apply(x, y, z))),
                ));
            }
            values[layers.len()].1
        };
        let agrees = |unary: &Unary| {
            probes().all(|x| {
                let (spelt, named) = (evaluate(x), unary.apply(x));
                let is_near = (spelt - named).abs() <= TOLERANCE * named.abs().max(x.abs().min(1.0));
                spelt == named || (is_near && named.is_finite()) || (spelt.is_nan() && named.is_nan())
            })
        };
        let constants = layers.iter().flat_map(|layer| &layer.inputs).filter_map(|&id| self.graph.scalar(id));
        let alphas = Vec::from_iter(constants.flat_map(|constant| [constant, constant.recip()]));
        let variants = |&function: &Function| {
            let default = Unary::from(function);
            let others = alphas.iter().filter(move |_| !function.parameters().is_empty());
            let with_alpha =
                move |&alpha: &f64| Unary { function, parameters: [alpha as f32, default.parameters[1]] };
            [default].into_iter().chain(others.map(with_alpha))
        };
        Function::ALL.iter().flat_map(variants).find(agrees)
    }

    /// The x of `Where(IsNaN(x), 0, x)`, which PyTorch puts after the softmax of attention.
    fn nan_guard(&self, layer: &Layer<Id>) -> Option<Id> {
        let (Op::Map(Arithmetic::Select), &[condition, zero, x]) = (&layer.op, &layer.inputs[..]) else {
            return None;
        };
        let is_guard = self.argument(condition, Function::IsNan)? == x && self.graph.scalar(zero)? == 0.0;
        is_guard.then_some(x)
    }

    /// A transpose of the last two axes, between reshapes that join the others and part them again. PyTorch does that to
    /// attention's keys, whose batch and heads could not be joined without a copy.
    fn transpose(&self, last: &Layer<Id>) -> Option<Layer<Id>> {
        let middle = self.producer(*last.inputs.first()?)?;
        let first = self.producer(*middle.inputs.first()?)?;
        let (Op::View(View::Reshape), Op::View(View::Transpose(order)), Op::View(View::Reshape)) =
            (&first.op, &middle.op, &last.op)
        else {
            return None;
        };
        let (graph, input) = (self.graph, first.inputs[0]);
        let (outer, &[rows, columns]) = graph.sizes(input).split_last_chunk()?;
        let fits = order[..] == [0, 2, 1]
            && graph.sizes(first.output)[1..] == [rows, columns]
            && graph.sizes(last.output) == [outer, &[columns, rows]].concat();
        let order = (0..outer.len()).chain([outer.len() + 1, outer.len()]).collect();
        fits.then(|| {
            Layer::new(last.name.clone(), Op::View(View::Transpose(order)), vec![input], last.output)
        })
    }

    /// The x of `id = function(x)`.
    fn argument(&self, id: Id, function: Function) -> Option<Id> {
        let layer = self.producer(id)?;
        (layer.activation == function.into()).then(|| layer.inputs[0])
    }

    fn operands(&self, id: Id, wanted: Arithmetic) -> Option<[Id; 2]> {
        let layer = self.producer(id).filter(|layer| matches!(layer.op, Op::Map(op) if op == wanted))?;
        layer.inputs[..].try_into().ok()
    }

    fn before_reshapes(&self, id: Id) -> Id {
        let reshape =
            |&id: &Id| self.producer(id).filter(|layer| matches!(layer.op, Op::View(View::Reshape)));
        std::iter::successors(Some(id), |id| Some(reshape(id)?.inputs[0])).last().unwrap_or(id)
    }

    /// If `id` has the mean of each row of a tensor of `sizes`: that tensor, before any reshapes.
    fn averaged(&self, id: Id, sizes: &[usize]) -> Option<Id> {
        let (pool, (&length, outer)) = (self.producer(self.before_reshapes(id))?, sizes.split_last()?);
        let Op::Pool(window, Pooling::Mean { .. }) = &pool.op else { return None };
        let fits =
            window.is_whole() && window.taps() == length && self.graph.sizes(id) == [outer, &[1]].concat();
        fits.then(|| self.before_reshapes(pool.inputs[0]))
    }

    /// The x of `id = x - mean(x)`.
    fn centred(&self, id: Id) -> Option<Id> {
        let [x, means] = self.operands(id, Arithmetic::Subtract)?;
        (self.averaged(means, self.graph.sizes(x))? == self.before_reshapes(x)).then_some(x)
    }

    /// `(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)`.
    fn layer_norm(&self, last: &Layer<Id>) -> Option<Layer<Id>> {
        let (Op::Map(Arithmetic::Divide), &[centred, deviations]) = (&last.op, &last.inputs[..]) else {
            return None;
        };
        let (graph, x) = (self.graph, self.centred(centred)?);
        let [left, right] = self.operands(self.argument(deviations, Function::Sqrt)?, Arithmetic::Add)?;
        let (variances, epsilon) = graph
            .scalar(right)
            .map(|epsilon| (left, epsilon))
            .or(graph.scalar(left).map(|epsilon| (right, epsilon)))?;
        let factors = self.operands(self.averaged(variances, graph.sizes(x))?, Arithmetic::Multiply)?;
        let fits = factors.iter().all(|&factor| self.centred(factor) == Some(x))
            && graph.sizes(last.output) == graph.sizes(x)
            && graph.integer(x).is_none();
        fits.then(|| {
            Layer::new(last.name.clone(), Op::LayerNorm { epsilon: epsilon as f32 }, vec![x], last.output)
        })
    }
}

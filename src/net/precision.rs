//! Models of mixed precision. All tensors are stored in f32, and those of a narrower type are rounded to it.

use super::graph::{Graph, Id};
use crate::error::Result;
use crate::problem::{Arithmetic, Clamp, Dtype, Layer, Op, Pooling, Tensor, View};
#[cfg(feature = "harness")]
use crate::{error::Error, plan::require_network_type};

impl Graph {
    /// Adds a layer that fusion does not cross, so that the tensors on both sides keep their types.
    pub(super) fn cast(&mut self, input: Id, to: Dtype) -> Result<Id> {
        self.declared_dtype = to;
        match to {
            _ if self.values[input].dtype == to => Ok(input),
            Dtype::F16 | Dtype::Bf16 => self.add(
                Op::Map(Arithmetic::round_to(to)),
                vec![input],
                self.sizes(input).to_vec(),
                Clamp::NONE,
            ),
            _ => self.view(View::Reshape, input, self.sizes(input).to_vec()),
        }
    }

    /// Whether `dtype` holds every value of the tensor exactly.
    pub(super) fn is_exact_in(&self, id: Id, dtype: Dtype) -> bool {
        self.values[id].dtype == dtype || self.values[id].dtype.bytes() < dtype.bytes()
    }

    /// The narrowest type that holds all of the graph's tensors.
    pub fn dtype(&self) -> Dtype {
        let tensors = self.inputs.iter().chain(self.layers.iter().flat_map(Layer::outputs));
        let variables = tensors.filter(|&&id| self.constant(id).is_none() && self.integer(id).is_none());
        let types = variables.chain(&self.outputs).map(|&id| self.values[id].dtype);
        let common_type = |x, y| match x == y {
            true => x,
            false if [x, y].contains(&Dtype::F64) => Dtype::F64,
            false => Dtype::F32,
        };
        types.reduce(common_type).unwrap_or_default()
    }

    /// A mask spells "minus infinity" as f32's lowest number, which a 16-bit type would round to a true infinity.
    /// Gives it that type's lowest number, as the model would have had if it were exported in that type.
    pub(super) fn saturate_masks(&mut self) {
        let (dtype, limit) = (self.dtype(), f64::from(f32::MAX));
        let saturated =
            |value: f64| if value.abs() == limit { dtype.largest().copysign(value) } else { value };
        for position in (0..self.layers.len()).filter(|_| dtype.bytes() == 2) {
            let Layer { op: Op::Map(_), inputs, .. } = &self.layers[position] else { continue };
            for (which, id) in inputs.clone().into_iter().enumerate() {
                let Some(mask) = self.constant(id).filter(|tensor| tensor.largest() == limit) else {
                    continue;
                };
                let distinct = mask.with(mask.layout.without_repeats());
                let values =
                    Tensor::new(distinct.sizes(), distinct.values().into_iter().map(saturated), false);
                let values = values.broadcast(self.sizes(id));
                self.layers[position].inputs[which] = self.add_constant(values);
            }
        }
    }

    /// Rounds each input, and each fused layer's result, whose type is narrower than the network's.
    pub(super) fn with_rounding(mut self) -> Self {
        let (network, layers) = (self.dtype(), std::mem::take(&mut self.layers));
        let narrow_type = |graph: &Self, id: Id| {
            Some(graph.values[id].dtype).filter(|&dtype| dtype != network && dtype.bytes() == 2)
        };
        // Points `id` at a new, unrounded value, and returns the layer that rounds it to the old one.
        let rounding = |graph: &mut Self, id: &mut Id, name: &str| {
            let dtype = narrow_type(graph, *id)
                .filter(|_| graph.constant(*id).is_none() && graph.integer(*id).is_none())?;
            let unrounded = graph.add_like(*id);
            let rounded = std::mem::replace(id, unrounded);
            let name = format!("{name} to {dtype}");
            Some(Layer::new(name, Op::Map(Arithmetic::round_to(dtype)), vec![*id], rounded))
        };
        let mut inputs = std::mem::take(&mut self.inputs);
        self.layers = inputs.iter_mut().filter_map(|id| rounding(&mut self, id, "input")).collect();
        self.inputs = inputs;
        for mut layer in layers {
            if let Op::Convolution(_, filters) = &mut layer.op {
                filters.narrow_type = narrow_type(&self, layer.output);
            }
            let is_exact = matches!(
                layer.op,
                Op::View(_)
                    | Op::Concat(_)
                    | Op::Pool(_, Pooling::Max)
                    | Op::Map(Arithmetic::RoundToF16 | Arithmetic::RoundToBf16)
            );
            let results = [&mut layer.output].into_iter().chain(&mut layer.states).filter(|_| !is_exact);
            let after = Vec::from_iter(results.filter_map(|id| rounding(&mut self, id, &layer.name)));
            self.layers.push(layer);
            self.layers.extend(after);
        }
        self
    }
}

#[cfg(feature = "harness")]
impl Graph {
    /// The type that the network runs in. It fails if the kernels lack that type.
    pub fn network_type(&self) -> Result<Dtype> {
        let dtype = self.dtype();
        require_network_type(dtype)
            .map_err(|why| Error::Unsupported(format!("{why}; choose one with --dtype")))?;
        Ok(dtype)
    }

    /// The coarsest type that any computed tensor is rounded to, and this graph without that rounding.
    pub fn unrounded(&self) -> Option<(Dtype, Self)> {
        let (mut graph, mut coarsest) = (self.clone(), None);
        for layer in graph.layers.iter_mut().filter(|layer| !self.inputs.contains(&layer.inputs[0])) {
            if let Op::Map(arithmetic) = layer.op
                && let Some(dtype) = arithmetic.rounding()
            {
                layer.op = Op::COPY;
                coarsest = coarsest.filter(|&so_far| so_far == Dtype::Bf16).or(Some(dtype));
            }
        }
        coarsest.map(|dtype| (dtype, graph))
    }
}

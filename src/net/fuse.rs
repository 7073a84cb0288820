//! Fusion. Element-wise layers after a convolution move into its weights and epilogue, and padding or flattening
//! before it moves into its window. A batched GEMM takes in scales, a softmax its mask, and a layer normalisation its
//! scale and bias.

use std::ops::RangeInclusive;

use super::graph::{Graph, Id};
use crate::problem::{Arithmetic, Dtype, Filters, Layer, Op, Pooling, Unary, View, Window};

/// The magnitudes of f16's normal numbers.
const NORMAL_F16: RangeInclusive<f64> = 1.0 / 16384.0..=65504.0;

struct Fuser {
    graph: Graph,
    /// Whether the network's constants are held in f16.
    is_f16: bool,
    /// For each value: the layer that writes it, how often it is read, and the longest chain of layers before it.
    producers: Vec<Option<Layer<Id>>>,
    readers: Vec<usize>,
    depths: Vec<usize>,
}

/// `input * scale + shift`, with one scale and shift for each channel.
struct Affine {
    input: Id,
    scales: Vec<f64>,
    shifts: Vec<f64>,
}

impl Graph {
    pub(super) fn fused(mut self) -> Self {
        self.drop_dead_layers();
        self.saturate_masks();
        self.recognise();
        self.drop_dead_layers();
        self.hoist();
        let (readers, count) = (self.readers(), self.value_count());
        let (is_f16, layers) = (self.dtype() == Dtype::F16, std::mem::take(&mut self.layers));
        let mut fuser =
            Fuser { graph: self, is_f16, producers: vec![None; count], readers, depths: vec![0; count] };
        let order = Vec::from_iter(layers.iter().map(|layer| layer.output));
        for layer in layers {
            let layer = fuser.fuse(&layer).unwrap_or(layer);
            let output = layer.output;
            fuser.depths[output] =
                1 + layer.inputs.iter().filter_map(|&id| fuser.depths.get(id)).max().unwrap_or(&0);
            fuser.producers[output] = Some(layer);
        }
        // A fused layer takes the position of the last layer in it.
        let mut layers = Vec::new();
        for output in order {
            let mut layer = fuser.producers[output].take().expect("each output is written once");
            layers.extend(fuser.split_f16_scale(&mut layer));
            layers.push(layer);
        }
        let mut graph = Graph { layers, ..fuser.graph };
        graph.drop_dead_layers();
        graph
    }

    fn drop_dead_layers(&mut self) {
        let (mut is_read, mut live) = (vec![false; self.value_count()], Vec::new());
        self.outputs.iter().for_each(|&id| is_read[id] = true);
        while let Some(layer) = self.layers.pop() {
            if layer.outputs().any(|&id| is_read[id]) {
                layer.inputs.iter().for_each(|&id| is_read[id] = true);
                live.push(layer);
            }
        }
        live.reverse();
        self.layers = live;
    }
}

impl Fuser {
    /// The layer that writes a value, if the value has exactly one reader.
    fn sole_producer(&self, id: Id) -> Option<&Layer<Id>> {
        self.producers.get(id)?.as_ref().filter(|_| self.readers[id] == 1)
    }

    /// Like `sole_producer`, for a layer that has no activation or clamp yet.
    fn plain_producer(&self, id: Id) -> Option<&Layer<Id>> {
        self.sole_producer(id).filter(|layer| layer.is_plain())
    }

    fn has_integers(&self, layer: &Layer<Id>) -> bool {
        layer.tensors().any(|&id| self.graph.integer(id).is_some())
    }

    /// Merges a layer with one before it, and returns the merged layer.
    fn fuse(&mut self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let merged = match layer.op {
            _ if self.has_integers(layer) => return None,
            Op::Map(Arithmetic::Copy) => self.fuse_activation(layer),
            Op::Map(_) => self
                .fuse_into_layer_norm(layer)
                .or_else(|| self.fuse_scale_after(layer))
                .or_else(|| self.fuse_affine(layer))
                .or_else(|| self.fuse_residual(layer)),
            Op::MatMul { alpha } => self.fuse_scales_before(layer, alpha),
            Op::Softmax { .. } => self.fuse_mask(layer),
            _ => self.fuse_into_window(layer),
        };
        Some(Layer { output: layer.output, ..merged? })
    }

    fn fuse_activation(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let earlier = self.sole_producer(layer.inputs[0])?;
        let is_same_size = self.graph.sizes(earlier.output) == self.graph.sizes(layer.output);
        (is_same_size && matches!(earlier.op, Op::Convolution(..) | Op::Map(_))).then_some(())?;
        if layer.activation == Unary::IDENTITY {
            return Some(Layer { clamp: earlier.clamp.then(layer.clamp), ..earlier.clone() });
        }
        let rounds = matches!(earlier.op, Op::Map(arithmetic) if arithmetic.rounding().is_some());
        (earlier.is_plain() && !rounds).then(|| Layer { activation: layer.activation, ..earlier.clone() })
    }

    /// The operands of a layer that commutes, in each order whose first has the output's sizes.
    fn operand_orders(&self, layer: &Layer<Id>) -> impl Iterator<Item = [Id; 2]> {
        let orders = <[Id; 2]>::try_from(&layer.inputs[..]).into_iter().flat_map(|[x, y]| [[x, y], [y, x]]);
        orders.filter(|&[first, _]| self.graph.sizes(first) == self.graph.sizes(layer.output))
    }

    fn fuse_into_layer_norm(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        self.operand_orders(layer).find_map(|[normalised, operand]| {
            let norm =
                self.sole_producer(normalised).filter(|norm| matches!(norm.op, Op::LayerNorm { .. }))?;
            matches!(
                (&layer.op, norm.inputs.len()),
                (Op::Map(Arithmetic::Multiply), 1) | (Op::Map(Arithmetic::Add), 2)
            )
            .then(|| Layer { inputs: [&norm.inputs[..], &[operand]].concat(), ..norm.clone() })
        })
    }

    fn fuse_mask(&self, softmax: &Layer<Id>) -> Option<Layer<Id>> {
        let sum = self.plain_producer(softmax.inputs[0]).filter(|sum| !self.has_integers(sum))?;
        let inputs =
            self.operand_orders(sum).next().filter(|_| matches!(sum.op, Op::Map(Arithmetic::Add)))?;
        Some(Layer { inputs: inputs.into(), ..softmax.clone() })
    }

    /// The input and the factor of a layer that multiplies or divides by a scalar.
    fn scaling(&self, layer: &Layer<Id>) -> Option<(Id, f64)> {
        let mut orders = self.operand_orders(layer).filter(|_| !self.has_integers(layer));
        orders.find_map(|[input, factor]| match layer.op {
            Op::Map(Arithmetic::Multiply) => Some((input, self.graph.scalar(factor)?)),
            Op::Map(Arithmetic::Divide) if input == layer.inputs[0] => {
                Some((input, self.graph.scalar(factor)?.recip()))
            }
            _ => None,
        })
    }

    fn fuse_scale_after(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let (input, factor) = self.scaling(layer)?;
        let product = self.sole_producer(input)?;
        let Op::MatMul { alpha } = product.op else { return None };
        with_alpha(product.clone(), f64::from(alpha) * factor)
    }

    fn fuse_scales_before(&self, product: &Layer<Id>, alpha: f32) -> Option<Layer<Id>> {
        let unscaled =
            |&id: &Id| self.plain_producer(id).and_then(|layer| self.scaling(layer)).unwrap_or((id, 1.0));
        let (inputs, factors): (_, Vec<_>) = product.inputs.iter().map(unscaled).unzip();
        with_alpha(Layer { inputs, ..product.clone() }, f64::from(alpha) * factors[0] * factors[1])
    }

    /// The layer as a scale and shift by channel, if it is one.
    fn affine(&self, layer: &Layer<Id>) -> Option<Affine> {
        let (&Op::Map(arithmetic), &[x, y, ref added @ ..]) = (&layer.op, &layer.inputs[..]) else {
            return None;
        };
        (!self.has_integers(layer)).then_some(())?;
        let commutes = matches!(arithmetic, Arithmetic::Add | Arithmetic::Multiply);
        let (input, other) = if commutes && self.graph.constant(x).is_some() { (y, x) } else { (x, y) };
        // No convolution has more channels than this, and listing a value for each could take gigabytes.
        let sizes = Some(self.graph.sizes(input)).filter(|sizes| {
            sizes.len() > 1 && sizes[1] <= Filters::MAX_COUNT && *sizes == self.graph.sizes(layer.output)
        })?;
        let by_channel = |id: Id| {
            let tensor = self.graph.constant(id)?;
            let mut layout = tensor.layout.broadcast(sizes);
            for axis in (0..sizes.len()).filter(|&axis| axis != 1) {
                (layout.strides[axis] == 0).then(|| layout.sizes[axis] = 1)?;
            }
            Some(tensor.with(layout).values())
        };
        let (values, uniform) = (by_channel(other)?, |value| vec![value; sizes[1]]);
        let (scales, shifts) = match arithmetic {
            Arithmetic::Multiply => (values, added.first().map_or(Some(uniform(0.0)), |&id| by_channel(id))?),
            Arithmetic::Divide => (values.iter().map(|value| value.recip()).collect(), uniform(0.0)),
            Arithmetic::Subtract => (uniform(1.0), values.iter().map(|value| -value).collect()),
            Arithmetic::Add if added.is_empty() => (uniform(1.0), values),
            _ => return None,
        };
        let is_finite = scales.iter().chain(&shifts).all(|value| value.is_finite());
        is_finite.then_some(Affine { input, scales, shifts })
    }

    fn fuse_affine(&mut self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let next = self.affine(layer)?;
        let mut earlier = self.plain_producer(next.input)?.clone();
        if let (Op::Convolution(_, filters), [_]) = (&mut earlier.op, &earlier.inputs[..]) {
            next.compose_after(&mut filters.scales, &mut filters.shifts);
            let rounds_to_f16 = self.graph.values[next.input].dtype == Dtype::F16;
            return (!rounds_to_f16 || weights_fit_f16(filters, &next.scales)).then_some(earlier);
        }
        let (mut combined, rank) = (self.affine(&earlier)?, self.graph.sizes(layer.output).len());
        next.compose_after(&mut combined.scales, &mut combined.shifts);
        let shifts_fit = combined.shifts.iter().all(|shift| shift.abs() <= *NORMAL_F16.end());
        (!self.is_f16 || (shifts_fit && combined.scales.iter().all(is_normal_f16))).then_some(())?;
        let [scales, shifts] =
            [combined.scales, combined.shifts].map(|values| self.graph.by_channel(values, rank));
        let inputs = vec![combined.input, scales, shifts];
        Some(Layer { op: Op::Map(Arithmetic::Multiply), inputs, ..earlier })
    }

    /// Splits a scale that f16 cannot hold, as batch normalisation can give, into two factors near its square root.
    /// Returns the layer that applies the first, and leaves the second in `layer`.
    fn split_f16_scale(&mut self, layer: &mut Layer<Id>) -> Option<Layer<Id>> {
        (self.is_f16 && matches!(layer.op, Op::Map(Arithmetic::Multiply))).then_some(())?;
        let fits_f16 = |&scale: &f64| is_normal_f16(&scale) || Dtype::F16.rounded(scale) == scale;
        let Affine { input, scales, shifts } =
            self.affine(layer).filter(|affine| !affine.scales.iter().all(fits_f16))?;
        let root = |scale: &f64| if fits_f16(scale) { 1.0 } else { scale.abs().sqrt().log2().round().exp2() };
        let roots = Vec::from_iter(scales.iter().map(root));
        let rest = scales.iter().zip(&roots).map(|(scale, root)| scale / root).collect();
        let rank = self.graph.sizes(input).len();
        let [roots, rest, shifts] = [roots, rest, shifts].map(|values| self.graph.by_channel(values, rank));
        let between = self.graph.add_like(layer.output);
        layer.inputs = vec![between, rest, shifts];
        Some(Layer::new(layer.name.clone(), Op::Map(Arithmetic::Multiply), vec![input, roots], between))
    }

    /// Moves an addition into the epilogue of the later of its two producers, so that the earlier need not wait.
    fn fuse_residual(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let (Op::Map(Arithmetic::Add), &[x, y]) = (&layer.op, &layer.inputs[..]) else { return None };
        let (later, earlier) = if self.depths.get(x) >= self.depths.get(y) { (x, y) } else { (y, x) };
        let convolution = self.plain_producer(later)?;
        let (Op::Convolution(..), &[input]) = (&convolution.op, &convolution.inputs[..]) else { return None };
        (self.graph.sizes(x) == self.graph.sizes(y) && self.graph.constant(earlier).is_none())
            .then(|| Layer { inputs: vec![input, earlier], ..convolution.clone() })
    }

    /// Makes a convolution or mean pool read the input of the padding or flattening before it.
    fn fuse_into_window(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let (mut window, earlier) = (*layer.op.window()?, self.producers[layer.inputs[0]].as_ref()?);
        let [source_sizes, read_sizes] =
            [*earlier.inputs.first()?, earlier.output].map(|id| self.graph.sizes(id));
        (3..=4).contains(&source_sizes.len()).then_some(())?;
        match &earlier.op {
            // One channel would be padded to a whole vector, and is row-major already.
            Op::View(View::Reshape)
                if read_sizes.len() == 2 && read_sizes[0] == source_sizes[0] && source_sizes[1] > 1 =>
            {
                window = Window::whole(&source_sizes[2..])
            }
            Op::Pad { before, fill: 0.0 } if source_sizes[..2] == read_sizes[..2] => {
                for (conv_axis, axis) in window.0.iter_mut().rev().zip((2..source_sizes.len()).rev()) {
                    let is_counted = conv_axis.padding == [0; 2] || !matches!(layer.op, Op::Pool(..));
                    (is_counted && !conv_axis.rounds_up).then_some(())?;
                    conv_axis.inputs = source_sizes[axis];
                    conv_axis.padding[0] += before[axis];
                    conv_axis.padding[1] += read_sizes[axis] - source_sizes[axis] - before[axis];
                }
            }
            _ => return None,
        }
        let op = match &layer.op {
            Op::Convolution(_, filters) => Op::Convolution(window, filters.clone()),
            Op::Pool(_, Pooling::Mean { .. }) => Op::Pool(window, Pooling::Mean { counts_padding: true }),
            _ => return None,
        };
        Some(Layer { op, inputs: vec![earlier.inputs[0]], ..layer.clone() })
    }
}

/// None unless f32 holds `alpha` in full precision.
fn with_alpha(product: Layer<Id>, alpha: f64) -> Option<Layer<Id>> {
    let alpha = alpha as f32;
    alpha.is_normal().then_some(Layer { op: Op::MatMul { alpha }, ..product })
}

fn is_normal_f16(value: &f64) -> bool {
    *value == 0.0 || NORMAL_F16.contains(&value.abs())
}

/// Whether folding in `scales` has left each filter within f16's range, without making most of its weights subnormal.
fn weights_fit_f16(filters: &Filters, scales: &[f64]) -> bool {
    let mut weights = Vec::new();
    let mut rescaled = scales.iter().enumerate().filter(|(_, scale)| ![0.0, 1.0].contains(&scale.abs()));
    rescaled.all(|(filter, scale)| {
        filters.read(filter, &mut weights);
        let largest = f64::from(weights.iter().fold(0f32, |largest, weight| largest.max(weight.abs())));
        let (min, max) = NORMAL_F16.into_inner();
        if scale.abs() > 1.0 { largest <= max } else { largest == 0.0 || largest / 4.0 >= min }
    })
}

impl Affine {
    /// Updates `scales` and `shifts` so that this transform is applied after theirs.
    fn compose_after(&self, scales: &mut [f64], shifts: &mut [f64]) {
        for channel in 0..self.scales.len() {
            scales[channel] *= self.scales[channel];
            shifts[channel] = shifts[channel] * self.scales[channel] + self.shifts[channel];
        }
    }
}

//! Fusion. Element-wise layers after a convolution move into its weights and epilogue, and padding or flattening
//! before it moves into its window.

use std::ops::RangeInclusive;

use super::graph::{Graph, Id};
use crate::problem::{Arithmetic, Clamp, Dtype, Filters, Layer, Op, Pooling, Unary, View, Window};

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
        let (readers, count) = (self.readers(), self.value_count());
        let (is_f16, layers) = (self.dtype() == Dtype::F16, std::mem::take(&mut self.layers));
        let mut fuser =
            Fuser { graph: self, is_f16, producers: vec![None; count], readers, depths: vec![0; count] };
        for layer in layers {
            let layer =
                fuser.fuse_elementwise(&layer).or_else(|| fuser.fuse_into_window(&layer)).unwrap_or(layer);
            let output = layer.output;
            fuser.depths[output] =
                1 + layer.inputs.iter().filter_map(|&id| fuser.depths.get(id)).max().unwrap_or(&0);
            fuser.producers[output] = Some(layer);
        }
        // Values are numbered in layer order, and a fused layer takes the position of the last layer in it.
        let mut layers = Vec::new();
        for mut layer in std::mem::take(&mut fuser.producers).into_iter().flatten() {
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

    /// Merges an element-wise layer into the layer before it, and returns the merged layer.
    fn fuse_elementwise(&mut self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let earlier = match layer.op {
            Op::Map(Arithmetic::Copy) if layer.activation == Unary::IDENTITY => {
                let earlier = self.sole_producer(layer.inputs[0])?;
                let is_same_size = self.graph.sizes(earlier.output) == self.graph.sizes(layer.output);
                (is_same_size && matches!(earlier.op, Op::Convolution(..) | Op::Map(_))).then_some(())?;
                Layer { clamp: earlier.clamp.then(layer.clamp), ..earlier.clone() }
            }
            _ => self.fuse_affine(layer).or_else(|| self.fuse_residual(layer))?,
        };
        Some(Layer { output: layer.output, ..earlier })
    }

    /// The layer as a scale and shift by channel, if it is one.
    fn affine(&self, layer: &Layer<Id>) -> Option<Affine> {
        let (&Op::Map(arithmetic), &[x, y, ref added @ ..]) = (&layer.op, &layer.inputs[..]) else {
            return None;
        };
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
            _ => (uniform(1.0), values),
        };
        let is_finite = scales.iter().chain(&shifts).all(|value| value.is_finite());
        is_finite.then_some(Affine { input, scales, shifts })
    }

    fn fuse_affine(&mut self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let next = self.affine(layer)?;
        let mut earlier =
            self.sole_producer(next.input).filter(|earlier| earlier.clamp == Clamp::NONE)?.clone();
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
        let (later, earlier) = if self.depths[x] >= self.depths[y] { (x, y) } else { (y, x) };
        let convolution = self.sole_producer(later).filter(|producer| producer.clamp == Clamp::NONE)?;
        let (Op::Convolution(..), &[input]) = (&convolution.op, &convolution.inputs[..]) else { return None };
        (self.graph.sizes(x) == self.graph.sizes(y) && self.graph.constant(earlier).is_none())
            .then(|| Layer { inputs: vec![input, earlier], ..convolution.clone() })
    }

    /// Makes a convolution or mean pool read the input of the padding or flattening before it.
    fn fuse_into_window(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let (mut window, earlier) = (*layer.op.window()?, self.producers[layer.inputs[0]].as_ref()?);
        let [source_sizes, read_sizes] = [earlier.inputs[0], earlier.output].map(|id| self.graph.sizes(id));
        (3..=4).contains(&source_sizes.len()).then_some(())?;
        match &earlier.op {
            Op::View(View::Reshape) if read_sizes.len() == 2 && read_sizes[0] == source_sizes[0] => {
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

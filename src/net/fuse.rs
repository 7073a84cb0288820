//! Moves what follows a convolution into its weights and its epilogue, and what precedes it into its window.

use std::ops::RangeInclusive;

use super::graph::{Graph, Id};
use crate::problem::{Arithmetic, Clamp, Dtype, Filters, Layer, Op, Pooling, View, Window};

/// The magnitudes that f16 holds with all its bits.
const NORMAL_F16: RangeInclusive<f64> = 1.0 / 16384.0..=65504.0;

struct Fuser {
    graph: Graph,
    /// Whether the network's constants are held in f16.
    is_f16: bool,
    /// For each value: the layer that writes it, how often it is read, and the longest chain of layers before it.
    writers: Vec<Option<Layer<Id>>>,
    readers: Vec<usize>,
    depths: Vec<usize>,
}

/// x scale + shift, for each channel.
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
            Fuser { graph: self, is_f16, writers: vec![None; count], readers, depths: vec![0; count] };
        for layer in layers {
            let layer = fuser.joined(&layer).or_else(|| fuser.widened(&layer)).unwrap_or(layer);
            let output = layer.output;
            fuser.depths[output] =
                1 + layer.inputs.iter().filter_map(|&id| fuser.depths.get(id)).max().unwrap_or(&0);
            fuser.writers[output] = Some(layer);
        }
        // Values are numbered in the order of their layers, and a fused layer takes the place of its last part.
        let mut layers = Vec::new();
        for mut layer in std::mem::take(&mut fuser.writers).into_iter().flatten() {
            layers.extend(fuser.first_half_of_scaling(&mut layer));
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
    /// The layer that writes a value which has one reader.
    fn sole(&self, id: Id) -> Option<&Layer<Id>> {
        self.writers.get(id)?.as_ref().filter(|_| self.readers[id] == 1)
    }

    /// An element-wise layer, as part of the one before it.
    fn joined(&mut self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let earlier = match layer.op {
            Op::Map(Arithmetic::Copy) => {
                let earlier = self
                    .sole(layer.inputs[0])
                    .filter(|own| self.graph.sizes(own.output) == self.graph.sizes(layer.output))
                    .filter(|own| matches!(own.op, Op::Convolution(..) | Op::Map(_)))?;
                Layer { clamp: earlier.clamp.then(layer.clamp), ..earlier.clone() }
            }
            _ => self.scaled(layer).or_else(|| self.with_residual(layer))?,
        };
        Some(Layer { output: layer.output, ..earlier })
    }

    fn affine(&self, layer: &Layer<Id>) -> Option<Affine> {
        let (&Op::Map(arithmetic), &[x, y, ref added @ ..]) = (&layer.op, &layer.inputs[..]) else {
            return None;
        };
        let commutes = matches!(arithmetic, Arithmetic::Add | Arithmetic::Multiply);
        let (input, other) = if commutes && self.graph.constant(x).is_some() { (y, x) } else { (x, y) };
        // No convolution has more channels, and a value for each of more would take gigabytes.
        let sizes = Some(self.graph.sizes(input)).filter(|sizes| {
            sizes.len() > 1 && sizes[1] <= Filters::MOST && *sizes == self.graph.sizes(layer.output)
        })?;
        let by_channel = |id: Id| {
            let tensor = self.graph.constant(id)?;
            let mut layout = tensor.layout.broadcast(sizes);
            for axis in (0..sizes.len()).filter(|&axis| axis != 1) {
                (layout.strides[axis] == 0).then(|| layout.sizes[axis] = 1)?;
            }
            Some(tensor.with(layout).values())
        };
        let (values, all) = (by_channel(other)?, |value| vec![value; sizes[1]]);
        let (scales, shifts) = match arithmetic {
            Arithmetic::Multiply => (values, added.first().map_or(Some(all(0.0)), |&id| by_channel(id))?),
            Arithmetic::Divide => (values.iter().map(|value| value.recip()).collect(), all(0.0)),
            Arithmetic::Subtract => (all(1.0), values.iter().map(|value| -value).collect()),
            _ => (all(1.0), values),
        };
        scales.iter().chain(&shifts).all(|value| value.is_finite()).then_some(Affine {
            input,
            scales,
            shifts,
        })
    }

    fn scaled(&mut self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let next = self.affine(layer)?;
        let mut earlier = self.sole(next.input).filter(|own| own.clamp == Clamp::NONE)?.clone();
        if let (Op::Convolution(_, filters), [_]) = (&mut earlier.op, &earlier.inputs[..]) {
            next.follow(&mut filters.scales, &mut filters.shifts);
            let rounds_to_f16 = self.graph.values[next.input].dtype == Dtype::F16;
            return (!rounds_to_f16 || weights_fit_f16(filters, &next.scales)).then_some(earlier);
        }
        let (mut both, rank) = (self.affine(&earlier)?, self.graph.sizes(layer.output).len());
        next.follow(&mut both.scales, &mut both.shifts);
        let shifts_fit = both.shifts.iter().all(|shift| shift.abs() <= *NORMAL_F16.end());
        (!self.is_f16 || (shifts_fit && both.scales.iter().all(is_normal_f16))).then_some(())?;
        let [scales, shifts] = [both.scales, both.shifts].map(|values| self.graph.by_channel(values, rank));
        Some(Layer { op: Op::Map(Arithmetic::Multiply), inputs: vec![both.input, scales, shifts], ..earlier })
    }

    /// A scale that f16 cannot hold, as from batch normalisation, is applied as its root twice.
    fn first_half_of_scaling(&mut self, layer: &mut Layer<Id>) -> Option<Layer<Id>> {
        (self.is_f16 && matches!(layer.op, Op::Map(Arithmetic::Multiply))).then_some(())?;
        let is_held = |&scale: &f64| is_normal_f16(&scale) || Dtype::F16.rounded(scale) == scale;
        let Affine { input, scales, shifts } =
            self.affine(layer).filter(|affine| !affine.scales.iter().all(is_held))?;
        let root = |scale: &f64| if is_held(scale) { 1.0 } else { scale.abs().sqrt().log2().round().exp2() };
        let roots = Vec::from_iter(scales.iter().map(root));
        let rest = scales.iter().zip(&roots).map(|(scale, root)| scale / root).collect();
        let rank = self.graph.sizes(input).len();
        let [roots, rest, shifts] = [roots, rest, shifts].map(|values| self.graph.by_channel(values, rank));
        let between = self.graph.add_like(layer.output);
        layer.inputs = vec![between, rest, shifts];
        Some(Layer::new(layer.name.clone(), Op::Map(Arithmetic::Multiply), vec![input, roots], between))
    }

    /// The later of two convolutions takes the sum, so that the earlier need not wait.
    fn with_residual(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let (Op::Map(Arithmetic::Add), &[x, y]) = (&layer.op, &layer.inputs[..]) else { return None };
        let (later, earlier) = if self.depths[x] >= self.depths[y] { (x, y) } else { (y, x) };
        let is_bare = |own: &&Layer<Id>| {
            matches!(own.op, Op::Convolution(..)) && own.inputs.len() == 1 && own.clamp == Clamp::NONE
        };
        let convolution = self.sole(later).filter(is_bare)?;
        (self.graph.sizes(x) == self.graph.sizes(y) && self.graph.constant(earlier).is_none())
            .then(|| Layer { inputs: vec![convolution.inputs[0], earlier], ..convolution.clone() })
    }

    /// A window that reads past the padding or the flattening before it.
    fn widened(&self, layer: &Layer<Id>) -> Option<Layer<Id>> {
        let (mut window, earlier) = (*layer.op.window()?, self.writers[layer.inputs[0]].as_ref()?);
        let (inner, outer) = (self.graph.sizes(earlier.inputs[0]), self.graph.sizes(earlier.output));
        (3..=4).contains(&inner.len()).then_some(())?;
        match &earlier.op {
            Op::View(View::Reshape) if outer.len() == 2 && outer[0] == inner[0] => {
                window = Window::whole(&inner[2..])
            }
            Op::Pad { before, fill: 0.0 } if inner[..2] == outer[..2] => {
                for (slide, axis) in window.0.iter_mut().rev().zip((2..inner.len()).rev()) {
                    let is_counted = slide.padding == [0; 2] || !matches!(layer.op, Op::Pool(..));
                    (is_counted && !slide.rounds_up).then_some(())?;
                    slide.inputs = inner[axis];
                    slide.padding[0] += before[axis];
                    slide.padding[1] += outer[axis] - inner[axis] - before[axis];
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

/// Whether the `scales` that were just folded in have neither taken a filter past f16's range, nor most of its
/// weights among the subnormal numbers.
fn weights_fit_f16(filters: &Filters, scales: &[f64]) -> bool {
    let mut weights = Vec::new();
    scales.iter().enumerate().filter(|(_, scale)| ![0.0, 1.0].contains(&scale.abs())).all(
        |(filter, scale)| {
            filters.read(filter, &mut weights);
            let largest = f64::from(weights.iter().fold(0f32, |largest, weight| largest.max(weight.abs())));
            if scale.abs() > 1.0 {
                largest <= *NORMAL_F16.end()
            } else {
                largest == 0.0 || largest / 4.0 >= *NORMAL_F16.start()
            }
        },
    )
}

impl Affine {
    /// Makes another do this too, after its own.
    fn follow(&self, scales: &mut [f64], shifts: &mut [f64]) {
        for channel in 0..self.scales.len() {
            scales[channel] *= self.scales[channel];
            shifts[channel] = shifts[channel] * self.scales[channel] + self.shifts[channel];
        }
    }
}

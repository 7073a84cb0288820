//! The `cpu` baseline for networks: im2col and the `gemm` crate, in f32 on row-major tensors.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::gemm_crate::{BLayout, add_product};
use super::recurrent::{pack_panels, run_recurrent};
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::round_into;
use crate::harness::implementation::{Clock, NetworkTask, PreparedCall};
use crate::net::{Graph, Id};
use crate::problem::{ConvAxis, Dtype, Filters, Layer, Layout, Op, Pooling, Recurrence, Window};

/// A network that computes in f32, whatever the type of its inputs and outputs.
pub struct CpuNetwork {
    graph: Graph,
    /// Each layer's weights, which are empty if it has none.
    weights: Vec<Vec<f32>>,
    /// The values of the constants that layers read, by their ids.
    constants: HashMap<Id, Vec<f32>>,
    dtype: Dtype,
    queue: Arc<Queue>,
    inputs: Vec<Buffer<u8>>,
    outputs: Vec<Buffer<u8>>,
}

/// For each output along an axis: the positions of its taps that are inside the input, and the divisor of their mean.
fn taps_along(axis: &ConvAxis, counts_padding: bool) -> Vec<(Vec<usize>, usize)> {
    let taps_of = |output: usize| {
        let positions = (0..axis.taps).map(|tap| output * axis.stride + tap * axis.dilation);
        let padded = positions.clone().filter(|&i| i < axis.padding[0] + axis.inputs + axis.padding[1]);
        let unpadded = positions.filter_map(|i| i.checked_sub(axis.padding[0]));
        let inside = Vec::from_iter(unpadded.filter(|&position| position < axis.inputs));
        let divisor = if counts_padding { padded.count() } else { inside.len() };
        (inside, divisor.max(1))
    };
    (0..axis.outputs()).map(taps_of).collect()
}

/// The im2col matrix: a row for each channel and tap, and a column for each pixel of the output.
fn im2col(channels: &[f32], window: &Window) -> Vec<f32> {
    let [down, across] = window.0;
    let plane = down.inputs * across.inputs;
    let mut matrix = vec![0.0; channels.len() / plane * window.taps() * window.outputs()];
    let position = |axis: &ConvAxis, output: usize, tap: usize| {
        (output * axis.stride + tap * axis.dilation).wrapping_sub(axis.padding[0])
    };
    matrix.par_chunks_mut(window.outputs()).enumerate().for_each(|(row, to)| {
        let (image, tap) = (&channels[row / window.taps() * plane..][..plane], row % window.taps());
        for (y, to) in to.chunks_mut(across.outputs()).enumerate() {
            let Some(line) = image.chunks(across.inputs).nth(position(&down, y, tap / across.taps)) else {
                continue;
            };
            let tap = tap % across.taps;
            to.iter_mut()
                .enumerate()
                .for_each(|(x, to)| *to = line.get(position(&across, x, tap)).copied().unwrap_or_default());
        }
    });
    matrix
}

fn convolve(input: &[f32], weights: &[f32], window: &Window, filters: &Filters, output: &mut [f32]) {
    let (pixels, count, k) =
        (window.outputs(), filters.count() / filters.groups, filters.weights_per_filter());
    let gemms = output.len() / (count * pixels);
    if filters.is_dense(window) {
        let shifts = Vec::from_iter(filters.shifts.iter().map(|&shift| shift as f32));
        output.par_chunks_mut(count).for_each(|to| to.copy_from_slice(&shifts));
        add_product([gemms, count, k], input, weights, BLayout::Transposed, output);
    } else {
        let planes = output.par_chunks_mut(pixels).enumerate();
        planes.for_each(|(plane, to)| to.fill(filters.shifts[plane % filters.count()] as f32));
        let all = output.par_chunks_mut(count * pixels).zip(input.par_chunks(input.len() / gemms));
        all.enumerate().for_each(|(index, (to, from))| {
            let windows =
                if window.is_pointwise() { Cow::Borrowed(from) } else { im2col(from, window).into() };
            let weights = &weights[index % filters.groups * count * k..][..count * k];
            add_product([count, pixels, k], weights, &windows, BLayout::Plain, to);
        });
    }
}

/// Pools vertically first, where whole rows can be combined, and then horizontally.
fn pool(input: &[f32], window: &Window, pooling: Pooling, output: &mut [f32]) {
    let [rows, columns] =
        window.0.map(|axis| taps_along(&axis, pooling == Pooling::Mean { counts_padding: true }));
    let (is_max, [height, width]) = (pooling == Pooling::Max, window.0.map(|axis| axis.inputs));
    let start = if is_max { f64::NEG_INFINITY } else { 0.0 };
    let combine = |pooled: f64, x: f64| match is_max {
        true if x > pooled || x.is_nan() => x,
        true => pooled,
        false => pooled + x,
    };
    output.par_chunks_mut(window.outputs()).zip(input.par_chunks(height * width)).for_each(|(to, from)| {
        let mut line = vec![start; width];
        for (to, (ys, y_divisor)) in to.chunks_mut(columns.len()).zip(&rows) {
            line.fill(start);
            for y in ys {
                line.iter_mut()
                    .zip(&from[y * width..])
                    .for_each(|(pooled, &x)| *pooled = combine(*pooled, x.into()));
            }
            for (to, (xs, x_divisor)) in to.iter_mut().zip(&columns) {
                let combined = xs.iter().fold(start, |pooled, &x| combine(pooled, line[x]));
                *to = if is_max { combined } else { combined / (y_divisor * x_divisor) as f64 } as f32;
            }
        }
    });
}

fn gathered(from: &[f32], layout: &Layout) -> Vec<f32> {
    let mut values = Vec::with_capacity(layout.len());
    layout.for_each_line(|first, count, stride| match stride {
        1 => values.extend_from_slice(&from[first as usize..][..count]),
        _ => values.extend((0..count as isize).map(|i| from[(first + i * stride) as usize])),
    });
    values
}

/// `inputs` are those of an `Op::Gather`, whose indices are in range.
fn look_up(inputs: &[&[f32]], data: &Layout, axis: usize, count: usize, output: &mut [f32]) {
    let (rows, width, taps) = (data.sizes[axis], data.strides[axis] as usize, inputs[1].len() / count);
    output.par_chunks_mut(width).enumerate().for_each(|(at, to)| {
        for tap in at % count * taps..(at % count + 1) * taps {
            let weight = inputs.get(2).map_or(1.0, |weights| weights[tap]);
            let row = at / count * rows + (inputs[1][tap] as isize).rem_euclid(rows as isize) as usize;
            if weight != 0.0 {
                to.iter_mut().zip(&inputs[0][row * width..]).for_each(|(sum, x)| *sum += weight * x);
            }
        }
    });
}

/// Maps each line along `axis`. `prepare_line` takes a line, and returns a function from position to output.
fn along<F: Fn(usize) -> f64>(
    input: &[f32],
    layout: &Layout,
    axis: usize,
    to: &mut [f32],
    prepare_line: impl Fn(Vec<f64>) -> F,
) {
    let (length, stride) = (layout.sizes[axis], layout.strides[axis] as usize);
    layout.narrowed(axis, 0, 1).for_each(|first| {
        let value = prepare_line((0..length).map(|i| input[first + i * stride].into()).collect());
        (0..length).for_each(|i| to[first + i * stride] = value(i) as f32);
    });
}

impl CpuNetwork {
    pub fn new(task: &NetworkTask) -> Self {
        let read = task.graph.layers.iter().flat_map(|layer| &layer.inputs).chain(&task.graph.outputs);
        let constant = |&id: &Id| {
            let mut values = Vec::new();
            task.graph.constant(id)?.for_each(|value| values.push(value as f32));
            Some((id, values))
        };
        Self {
            constants: read.filter_map(constant).collect(),
            graph: task.graph.clone(),
            weights: task.graph.layers.iter().map(Self::weights_of).collect(),
            dtype: task.dtype,
            queue: task.queue.clone(),
            inputs: task.inputs.clone(),
            outputs: task.outputs.clone(),
        }
    }

    fn weights_of(layer: &Layer<Id>) -> Vec<f32> {
        let (Op::Convolution(_, filters) | Op::Recurrent(Recurrence { weights: filters, .. })) = &layer.op
        else {
            return Vec::new();
        };
        let k = filters.weights_per_filter();
        let mut all = vec![0.0; filters.count() * k];
        all.par_chunks_mut(k).enumerate().for_each_init(Vec::new, |weights, (filter, to)| {
            filters.read(filter, weights);
            to.copy_from_slice(weights);
        });
        if matches!(layer.op, Op::Recurrent(_)) { pack_panels(&all, k) } else { all }
    }

    fn run(&self, inputs: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
        let graph = &self.graph;
        let (mut values, mut last_readers) =
            (vec![Cow::<[f32]>::default(); graph.value_count()], vec![0; graph.value_count()]);
        graph.inputs.iter().zip(inputs).for_each(|(&id, input)| values[id] = input.into());
        self.constants.iter().for_each(|(&id, constant)| values[id] = constant.into());
        let reads = graph.layers.iter().map(|layer| &layer.inputs).chain([&graph.outputs]);
        for (index, id) in reads.enumerate().flat_map(|(index, ids)| ids.iter().map(move |&id| (index, id))) {
            last_readers[id] = index;
        }
        for (index, layer) in graph.layers.iter().enumerate() {
            let (weights, inputs) =
                (&self.weights[index], Vec::from_iter(layer.inputs.iter().map(|&id| &values[id][..])));
            let outputs = match &layer.op {
                Op::Recurrent(recurrence) => {
                    run_recurrent(recurrence, graph.sizes(layer.output), &inputs, weights)
                }
                _ => vec![self.compute(layer, &inputs, weights)],
            };
            layer.outputs().zip(outputs).for_each(|(&id, output)| values[id] = output.into());
            let finished = layer.inputs.iter().filter(|&&id| last_readers[id] == index);
            finished.for_each(|&id| values[id] = Cow::default());
        }
        graph.outputs.iter().map(|&id| values[id].to_vec()).collect()
    }

    fn compute(&self, layer: &Layer<Id>, inputs: &[&[f32]], weights: &[f32]) -> Vec<f32> {
        let whole = Layout::dense(self.graph.sizes(layer.output));
        let layout = |which: usize| Layout::dense(self.graph.sizes(layer.inputs[which]));
        let broadcast = |which: usize| gathered(inputs[which], &layout(which).broadcast(&whole.sizes));
        let optional = |which: usize| if which < inputs.len() { broadcast(which) } else { Vec::new() };
        let combine = |to: &mut [f32], which: usize, operation: fn(f32, f32) -> f32| {
            to.par_iter_mut().zip(optional(which)).for_each(|(x, y)| *x = operation(*x, y));
        };
        let mut output = vec![0.0; whole.len()];
        match layer.op {
            Op::Convolution(ref window, ref filters) => {
                convolve(inputs[0], weights, window, filters, &mut output);
                combine(&mut output, 1, |x, y| x + y);
            }
            Op::Pool(ref window, pooling) => pool(inputs[0], window, pooling, &mut output),
            Op::Map(arithmetic) => {
                let operands = [0, 1, 2].map(optional);
                output.par_iter_mut().enumerate().for_each(|(at, to)| {
                    let [x, y, z] =
                        operands.each_ref().map(|values| values.get(at).map_or(0.0, |&x| x.into()));
                    *to = arithmetic.apply(x, y, z) as f32;
                });
            }
            Op::MatMul { alpha } => {
                let (batch, &[m, n]) = whole.sizes.split_last_chunk().expect("a product has two axes");
                let k = layout(1).sizes[batch.len()];
                let [a, b] = [(0, [m, k]), (1, [k, n])].map(|(which, matrix)| {
                    gathered(inputs[which], &layout(which).broadcast(&[batch, &matrix].concat()))
                });
                let products = output.par_chunks_mut(m * n).zip(a.par_chunks(m * k).zip(b.par_chunks(k * n)));
                products.for_each(|(c, (a, b))| {
                    add_product([m, n, k], a, b, BLayout::Plain, c);
                    c.iter_mut().for_each(|sum| *sum *= alpha);
                });
            }
            Op::Gather { axis } => look_up(inputs, &layout(0), axis, whole.sizes[axis], &mut output),
            Op::LayerNorm { epsilon } => {
                along(inputs[0], &whole, whole.sizes.len() - 1, &mut output, |line| {
                    let mean = line.iter().sum::<f64>() / line.len() as f64;
                    let variance = line.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / line.len() as f64;
                    let scale = (variance + f64::from(epsilon)).sqrt().recip();
                    move |i: usize| (line[i] - mean) * scale
                });
                combine(&mut output, 1, |x, y| x * y);
                combine(&mut output, 2, |x, y| x + y);
            }
            Op::Lrn(lrn) => along(inputs[0], &whole, 1, &mut output, |line| {
                move |i: usize| {
                    let near =
                        &line[i.saturating_sub(lrn.neighbours[0])..line.len().min(i + lrn.neighbours[1] + 1)];
                    let sum =
                        f64::from(lrn.bias) + f64::from(lrn.scale) * near.iter().map(|x| x * x).sum::<f64>();
                    line[i] / sum.powf(lrn.power.into())
                }
            }),
            Op::Softmax { axis, is_logarithmic } => {
                let mut masked = Cow::Borrowed(inputs[0]);
                if inputs.len() > 1 {
                    combine(masked.to_mut(), 1, |x, y| x + y);
                }
                along(&masked, &whole, axis, &mut output, |line| {
                    let max = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                    let sum: f64 = line.iter().map(|x| (x - max).exp()).sum();
                    move |i: usize| {
                        if is_logarithmic { line[i] - max - sum.ln() } else { (line[i] - max).exp() / sum }
                    }
                })
            }
            Op::Pad { ref before, fill } => {
                output.fill(fill);
                whole.within(before, &layout(0).sizes).scatter(inputs[0], &mut output);
            }
            Op::Concat(axis) => {
                let mut first = 0;
                for (which, part) in inputs.iter().enumerate() {
                    whole.narrowed(axis, first, layout(which).sizes[axis]).scatter(part, &mut output);
                    first += layout(which).sizes[axis];
                }
            }
            Op::View(ref view) => {
                output = gathered(inputs[0], &layout(0).viewed(view, &whole.sizes).expect("it has no gaps"))
            }
            Op::Opaque(_) => unreachable!("a graph that has one is only listed"),
            Op::Unfold(_) => unreachable!("only lowered programs have im2col steps"),
            Op::Recurrent(_) => unreachable!("`run` handles recurrent layers"),
        }
        if !layer.is_plain() {
            output
                .par_iter_mut()
                .for_each(|x| *x = layer.clamp.apply(layer.activation.apply((*x).into())) as f32);
        }
        if self.graph.integer(layer.output).is_some() {
            output.iter_mut().for_each(|x| *x = x.trunc());
        }
        output
    }
}

impl PreparedCall for CpuNetwork {
    fn call(&self) -> Result<()> {
        let widened = |(&id, input): (&Id, &Buffer<u8>)| {
            let bytes = self.queue.download(input)?;
            Ok(match (self.graph.integer(id), self.dtype) {
                (Some(integer), _) => integer.decode(&bytes).map(|value| value as f32).collect(),
                (_, Dtype::F32) => bytes.as_chunks().0.iter().map(|&word| f32::from_ne_bytes(word)).collect(),
                (_, other) => {
                    (0..bytes.len() / other.bytes()).map(|i| other.read(&bytes, i) as f32).collect()
                }
            })
        };
        let inputs = self.graph.inputs.iter().zip(&self.inputs).map(widened).collect::<Result<_>>()?;
        self.outputs.iter().zip(self.run(inputs)).try_for_each(|(output, values)| {
            let mut bytes = vec![0; output.len()];
            round_into(&mut bytes, &values, self.dtype);
            self.queue.write(output, &bytes)
        })
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Wall
    }
}

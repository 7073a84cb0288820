//! The `cpu` baseline for networks: im2col and the `gemm` crate, in f32 on row-major tensors.

use std::borrow::Cow;
use std::sync::Arc;

use rayon::prelude::*;

use super::gemm_crate::{Second, add_product};
use super::recurrent::{in_panels, recur};
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::round_into;
use crate::harness::implementation::{Clock, NetworkTask, PreparedCall};
use crate::net::{Graph, Id};
use crate::problem::{Clamp, ConvAxis, Dtype, Filters, Layer, Layout, Op, Pooling, Recurrence, Window};

/// It computes in f32, whatever the type of its inputs and outputs.
pub struct CpuNetwork {
    graph: Graph,
    /// For each layer.
    weights: Vec<Vec<f32>>,
    dtype: Dtype,
    queue: Arc<Queue>,
    inputs: Vec<Buffer<u8>>,
    outputs: Vec<Buffer<u8>>,
}

/// For each output along an axis: the places of its taps inside the input, and what a mean of them is divided by.
fn taps_along(slide: &ConvAxis, counts_padding: bool) -> Vec<(Vec<usize>, usize)> {
    let of_output = |output: usize| {
        let places = (0..slide.taps).map(|tap| output * slide.stride + tap * slide.dilation);
        let padded = places.clone().filter(|&at| at < slide.padding[0] + slide.inputs + slide.padding[1]);
        let inside = Vec::from_iter(
            places.filter_map(|at| at.checked_sub(slide.padding[0]).filter(|&own| own < slide.inputs)),
        );
        let counted = if counts_padding { padded.count() } else { inside.len() };
        (inside, counted.max(1))
    };
    (0..slide.outputs()).map(of_output).collect()
}

/// A row for each channel and tap, and a column for each pixel of the output.
fn unfolded(channels: &[f32], window: &Window) -> Vec<f32> {
    let [down, across] = window.0;
    let plane = down.inputs * across.inputs;
    let mut matrix = vec![0.0; channels.len() / plane * window.taps() * window.outputs()];
    let place = |own: &ConvAxis, output: usize, tap: usize| {
        (output * own.stride + tap * own.dilation).wrapping_sub(own.padding[0])
    };
    matrix.par_chunks_mut(window.outputs()).enumerate().for_each(|(row, to)| {
        let (image, tap) = (&channels[row / window.taps() * plane..][..plane], row % window.taps());
        for (y, to) in to.chunks_mut(across.outputs()).enumerate() {
            let Some(line) = image.chunks(across.inputs).nth(place(&down, y, tap / across.taps)) else {
                continue;
            };
            let tap = tap % across.taps;
            to.iter_mut()
                .enumerate()
                .for_each(|(x, to)| *to = line.get(place(&across, x, tap)).copied().unwrap_or_default());
        }
    });
    matrix
}

fn convolve(input: &[f32], weights: &[f32], window: &Window, filters: &Filters, output: &mut [f32]) {
    let (pixels, count, depth) = (window.outputs(), filters.count() / filters.groups, filters.depth());
    let parts = output.len() / (count * pixels);
    if filters.is_dense(window) {
        let shifts = Vec::from_iter(filters.shifts.iter().map(|&shift| shift as f32));
        output.par_chunks_mut(count).for_each(|to| to.copy_from_slice(&shifts));
        add_product([parts, count, depth], input, weights, Second::Transposed, output);
    } else {
        output
            .par_chunks_mut(pixels)
            .enumerate()
            .for_each(|(plane, to)| to.fill(filters.shifts[plane % filters.count()] as f32));
        let all = output.par_chunks_mut(count * pixels).zip(input.par_chunks(input.len() / parts));
        all.enumerate().for_each(|(part, (to, from))| {
            let windows =
                if window.is_pointwise() { Cow::Borrowed(from) } else { unfolded(from, window).into() };
            add_product(
                [count, pixels, depth],
                &weights[part % filters.groups * count * depth..][..count * depth],
                &windows,
                Second::Plain,
                to,
            );
        });
    }
}

/// Down first, where whole rows can be joined, and then across.
fn pool(input: &[f32], window: &Window, pooling: Pooling, output: &mut [f32]) {
    let [rows, columns] =
        window.0.map(|own| taps_along(&own, pooling == Pooling::Mean { counts_padding: true }));
    let (is_max, [height, width]) = (pooling == Pooling::Max, window.0.map(|own| own.inputs));
    let start = if is_max { f64::NEG_INFINITY } else { 0.0 };
    let join = |own: f64, x: f64| match is_max {
        true => {
            if x > own || x.is_nan() {
                x
            } else {
                own
            }
        }
        false => own + x,
    };
    output.par_chunks_mut(window.outputs()).zip(input.par_chunks(height * width)).for_each(|(to, from)| {
        let mut line = vec![start; width];
        for (to, (ys, counted_down)) in to.chunks_mut(columns.len()).zip(&rows) {
            line.fill(start);
            for y in ys {
                line.iter_mut().zip(&from[y * width..]).for_each(|(own, &x)| *own = join(*own, x.into()));
            }
            for (to, (xs, counted_across)) in to.iter_mut().zip(&columns) {
                let joined = xs.iter().fold(start, |own, &x| join(own, line[x]));
                *to = if is_max { joined } else { joined / (counted_down * counted_across) as f64 } as f32;
            }
        }
    });
}

fn gathered(from: &[f32], layout: &Layout) -> Vec<f32> {
    let mut values = Vec::with_capacity(layout.len());
    layout.for_each_line(|first, count, step| match step {
        1 => values.extend_from_slice(&from[first as usize..][..count]),
        _ => values.extend((0..count as isize).map(|at| from[(first + at * step) as usize])),
    });
    values
}

/// Gives `of` each line along an axis, and a place in it.
fn along<F: Fn(usize) -> f64>(
    input: &[f32],
    whole: &Layout,
    axis: usize,
    to: &mut [f32],
    of: impl Fn(Vec<f64>) -> F,
) {
    let (length, step) = (whole.sizes[axis], whole.strides[axis] as usize);
    whole.narrowed(axis, 0, 1).for_each(|first| {
        let value = of((0..length).map(|at| input[first + at * step].into()).collect());
        (0..length).for_each(|at| to[first + at * step] = value(at) as f32);
    });
}

impl CpuNetwork {
    pub fn new(task: &NetworkTask) -> Self {
        Self {
            graph: task.graph.clone(),
            weights: task.graph.layers.iter().map(Self::weights_of).collect(),
            dtype: task.dtype,
            queue: task.queue.clone(),
            inputs: task.inputs.clone(),
            outputs: task.outputs.clone(),
        }
    }

    fn weights_of(layer: &Layer<Id>) -> Vec<f32> {
        let (Op::Convolution(_, filters) | Op::Recur(Recurrence { weights: filters, .. })) = &layer.op else {
            return Vec::new();
        };
        let mut all = vec![0.0; filters.count() * filters.depth()];
        all.par_chunks_mut(filters.depth()).enumerate().for_each_init(Vec::new, |own, (filter, to)| {
            filters.read(filter, own);
            to.copy_from_slice(own);
        });
        if matches!(layer.op, Op::Recur(_)) { in_panels(&all, filters.depth()) } else { all }
    }

    fn run(&self, inputs: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
        let graph = &self.graph;
        let (mut values, mut last_readers) =
            (vec![Vec::new(); graph.value_count()], vec![0; graph.value_count()]);
        graph.inputs.iter().zip(inputs).for_each(|(&id, input)| values[id] = input);
        let reads = graph.layers.iter().map(|layer| &layer.inputs).chain([&graph.outputs]);
        for (index, id) in reads.enumerate().flat_map(|(index, ids)| ids.iter().map(move |&id| (index, id))) {
            last_readers[id] = index;
            graph
                .constant(id)
                .inspect(|own| values[id] = own.values().into_iter().map(|x| x as f32).collect());
        }
        for (index, layer) in graph.layers.iter().enumerate() {
            let (weights, inputs) =
                (&self.weights[index], Vec::from_iter(layer.inputs.iter().map(|&id| &values[id][..])));
            let outputs = match &layer.op {
                Op::Recur(recurrence) => recur(recurrence, graph.sizes(layer.output), &inputs, weights),
                _ => vec![self.compute(layer, &inputs, weights)],
            };
            layer.outputs().zip(outputs).for_each(|(&id, output)| values[id] = output);
            layer
                .inputs
                .iter()
                .filter(|&&id| last_readers[id] == index)
                .for_each(|&id| values[id] = Vec::new());
        }
        graph.outputs.iter().map(|&id| values[id].clone()).collect()
    }

    fn compute(&self, layer: &Layer<Id>, inputs: &[&[f32]], weights: &[f32]) -> Vec<f32> {
        let whole = Layout::dense(self.graph.sizes(layer.output));
        let layout = |which: usize| Layout::dense(self.graph.sizes(layer.inputs[which]));
        let spread = |which: usize| gathered(inputs[which], &layout(which).broadcast(&whole.sizes));
        let combine = |to: &mut [f32], which: usize, of: &(dyn Fn(f64, f64) -> f64 + Sync)| {
            let other = if which < inputs.len() { spread(which) } else { Vec::new() };
            to.par_iter_mut().zip(other).for_each(|(x, y)| *x = of((*x).into(), y.into()) as f32);
        };
        let mut output = vec![0.0; whole.len()];
        match layer.op {
            Op::Convolution(ref window, ref filters) => {
                convolve(inputs[0], weights, window, filters, &mut output);
                combine(&mut output, 1, &|x, y| x + y);
            }
            Op::Pool(ref window, pooling) => pool(inputs[0], window, pooling, &mut output),
            Op::Map(arithmetic) => {
                output = spread(0);
                if inputs.len() == 1 {
                    output.par_iter_mut().for_each(|x| *x = arithmetic.of((*x).into(), 0.0) as f32);
                }
                combine(&mut output, 1, &|x, y| arithmetic.of(x, y));
                combine(&mut output, 2, &|x, y| x + y);
            }
            Op::Lrn(own) => along(inputs[0], &whole, 1, &mut output, |line| {
                move |at: usize| {
                    let near = &line
                        [at.saturating_sub(own.neighbours[0])..line.len().min(at + own.neighbours[1] + 1)];
                    let sum =
                        f64::from(own.bias) + f64::from(own.scale) * near.iter().map(|x| x * x).sum::<f64>();
                    line[at] / sum.powf(own.power.into())
                }
            }),
            Op::Softmax { axis, is_logarithmic } => along(inputs[0], &whole, axis, &mut output, |line| {
                let top = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                let sum: f64 = line.iter().map(|x| (x - top).exp()).sum();
                move |at: usize| {
                    if is_logarithmic { line[at] - top - sum.ln() } else { (line[at] - top).exp() / sum }
                }
            }),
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
            Op::Unfold(_) => unreachable!("no graph has one"),
            Op::Recur(_) => unreachable!("it has several outputs"),
        }
        if layer.clamp != Clamp::NONE {
            output.par_iter_mut().for_each(|x| *x = layer.clamp.of((*x).into()) as f32);
        }
        output
    }
}

impl PreparedCall for CpuNetwork {
    fn call(&self) -> Result<()> {
        let widened = |bytes: Vec<u8>| match self.dtype {
            Dtype::F32 => bytes.as_chunks().0.iter().map(|&own| f32::from_ne_bytes(own)).collect(),
            other => (0..bytes.len() / other.bytes()).map(|at| other.read(&bytes, at) as f32).collect(),
        };
        let inputs =
            self.inputs.iter().map(|input| self.queue.download(input).map(widened)).collect::<Result<_>>()?;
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

//! Evaluates a network's graph in f64, each layer by its definition, on row-major tensors.

use rayon::prelude::*;

use super::dgemm::add_product;
use super::recurrent::recur;
use crate::net::{Graph, Id};
use crate::problem::{ConvAxis, Dtype, Filters, Op, Pooling, View, Window};

/// A convolution multiplies this many output pixels at a time, which bounds its memory.
const PIXELS_PER_TASK: usize = 256;

#[derive(Clone, Copy)]
struct Input<'a> {
    sizes: &'a [usize],
    values: &'a [f64],
}

/// The graph's outputs. With `rounding`, weights, constants and each layer's output are rounded to that type.
pub fn evaluate(graph: &Graph, rounding: Option<Dtype>, inputs: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let round = |x: f64| rounding.map_or(x, |dtype| dtype.rounded(x));
    let stored = |id: Id, x: f64| if graph.integer(id).is_some() { x.trunc() } else { round(x) };
    let (mut values, mut readers) = (vec![Vec::new(); graph.value_count()], vec![0; graph.value_count()]);
    graph.inputs.iter().zip(inputs).for_each(|(&id, input)| values[id] = input);
    for &id in graph.layers.iter().flat_map(|layer| &layer.inputs).chain(&graph.outputs) {
        readers[id] += 1;
        if let Some(constant) = graph.constant(id).filter(|_| readers[id] == 1) {
            values[id] = constant.values().into_iter().map(|x| stored(id, x)).collect();
        }
    }
    for layer in &graph.layers {
        let input = |&id: &Id| Input { sizes: graph.sizes(id), values: &values[id] };
        let (inputs, sizes) = (Vec::from_iter(layer.inputs.iter().map(input)), graph.sizes(layer.output));
        let outputs = if let Op::Recurrent(recurrence) = &layer.op {
            let inputs = Vec::from_iter(inputs.iter().map(|input| input.values));
            recur(recurrence, sizes, &inputs, &weights_of(&recurrence.weights, &round), &round)
        } else {
            let (min, max) = (f64::from(layer.clamp.min), f64::from(layer.clamp.max));
            // `f64::max` alone would drop a NaN.
            let clamp = |x: f64| if x.is_nan() { x } else { x.max(min).min(max) };
            let output = compute(&layer.op, sizes, &inputs, &round);
            vec![
                output
                    .into_par_iter()
                    .map(|x| stored(layer.output, clamp(layer.activation.apply(x))))
                    .collect(),
            ]
        };
        layer.outputs().zip(outputs).for_each(|(&id, output)| values[id] = output);
        for &id in &layer.inputs {
            readers[id] -= 1;
            if readers[id] == 0 {
                values[id] = Vec::new();
            }
        }
    }
    graph.outputs.iter().map(|&id| values[id].clone()).collect()
}

type Round<'a> = &'a (dyn Fn(f64) -> f64 + Sync);

impl Input<'_> {
    /// Its element at `index`, by NumPy's rule for broadcasting.
    fn at(&self, index: &[usize]) -> f64 {
        let places = self.sizes.iter().zip(&index[index.len() - self.sizes.len()..]);
        self.values[places.fold(0, |flat, (&size, &place)| flat * size + if size == 1 { 0 } else { place })]
    }

    /// Its element at `index`, with the coordinate along `axis` replaced by `place`.
    fn along(&self, index: &mut [usize], axis: usize, place: usize) -> f64 {
        let before = std::mem::replace(&mut index[axis], place);
        (self.at(index), index[axis] = before).0
    }
}

/// A tensor from a function of each element's index.
fn tabulate(sizes: &[usize], element: impl Fn(&mut [usize]) -> f64 + Sync) -> Vec<f64> {
    let of_flat = |index: &mut Vec<usize>, mut flat: usize| {
        for (place, size) in index.iter_mut().zip(sizes).rev() {
            (*place, flat) = (flat % size, flat / size);
        }
        element(index)
    };
    (0..sizes.iter().product()).into_par_iter().map_init(|| vec![0; sizes.len()], of_flat).collect()
}

fn compute(op: &Op, sizes: &[usize], inputs: &[Input], round: Round) -> Vec<f64> {
    let x = inputs[0];
    let optional = |which: usize, index: &[usize]| inputs.get(which).map_or(0.0, |input| input.at(index));
    match op {
        Op::Convolution(window, filters) => {
            let sums = Input { sizes, values: &convolve(x, window, filters, round) };
            tabulate(sizes, |index| sums.at(index) + optional(1, index))
        }
        Op::Pool(window, pooling) => pool(x, window, *pooling),
        Op::Map(arithmetic) => {
            tabulate(sizes, |index| arithmetic.apply(x.at(index), optional(1, index), optional(2, index)))
        }
        Op::Lrn(lrn) => tabulate(sizes, |index| {
            let channels =
                index[1].saturating_sub(lrn.neighbours[0])..sizes[1].min(index[1] + lrn.neighbours[1] + 1);
            let squares: f64 = channels.map(|channel| x.along(index, 1, channel).powi(2)).sum();
            x.at(index) / (f64::from(lrn.bias) + f64::from(lrn.scale) * squares).powf(lrn.power.into())
        }),
        &Op::Softmax { axis, is_logarithmic } => {
            let x = Input { sizes, values: &tabulate(sizes, |index| x.at(index) + optional(1, index)) };
            let mut reduced = sizes.to_vec();
            reduced[axis] = 1;
            // The maximum is subtracted first. Added to the logarithm, a huge one, as in a mask, would absorb it.
            let maxima = tabulate(&reduced, |index| {
                (0..sizes[axis]).map(|place| x.along(index, axis, place)).fold(f64::NEG_INFINITY, f64::max)
            });
            let maxima = Input { sizes: &reduced, values: &maxima };
            let log_sums = tabulate(&reduced, |index| {
                let max = maxima.at(index);
                (0..sizes[axis]).map(|place| (x.along(index, axis, place) - max).exp()).sum::<f64>().ln()
            });
            tabulate(sizes, |index| {
                let log =
                    x.at(index) - maxima.at(index) - Input { sizes: &reduced, values: &log_sums }.at(index);
                if is_logarithmic { log } else { log.exp() }
            })
        }
        Op::Pad { before, fill } => tabulate(sizes, |index| {
            index.iter_mut().zip(before).for_each(|(place, before)| *place = place.wrapping_sub(*before));
            let is_inside = index.iter().zip(x.sizes).all(|(place, size)| place < size);
            if is_inside { x.at(index) } else { f64::from(*fill) }
        }),
        &Op::Concat(axis) => tabulate(sizes, |index| {
            let mut inputs = inputs.iter();
            loop {
                let input = inputs.next().expect("the inputs' sizes add up to the output's");
                match index[axis].checked_sub(input.sizes[axis]) {
                    Some(rest) => index[axis] = rest,
                    None => return input.at(index),
                }
            }
        }),
        Op::View(View::Reshape) => x.values.to_vec(),
        Op::View(View::Transpose(order)) => tabulate(sizes, |index| {
            let stride = |axis: usize| x.sizes[axis + 1..].iter().product::<usize>();
            x.values[order.iter().zip(index).map(|(&axis, place)| *place * stride(axis)).sum::<usize>()]
        }),
        &Op::View(View::Slice { axis, first, step }) => tabulate(sizes, |index| {
            x.along(index, axis, first.wrapping_add_signed(index[axis] as isize * step))
        }),
        &Op::MatMul { alpha } => multiply(sizes, x, inputs[1], alpha.into()),
        &Op::Gather { axis } => tabulate(sizes, |index| {
            let (indices, output, rows) = (inputs[1], index[axis], x.sizes[axis] as f64);
            let term = |tap: usize| match (
                inputs.get(2).map_or(1.0, |all| all.at(&[output, tap])),
                indices.at(&[output, tap]),
            ) {
                (0.0, _) => 0.0,
                (weight, row) if (-rows..rows).contains(&row) => {
                    weight * x.along(index, axis, row.rem_euclid(rows) as usize)
                }
                _ => f64::NAN,
            };
            (0..indices.sizes[1]).map(term).sum()
        }),
        &Op::LayerNorm { epsilon } => {
            let length = sizes[sizes.len() - 1];
            let normalise = |row: &'_ [f64]| {
                let mean = row.iter().sum::<f64>() / length as f64;
                let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / length as f64;
                Vec::from_iter(row.iter().map(|x| (x - mean) / (variance + f64::from(epsilon)).sqrt()))
            };
            let normalised =
                Input { sizes, values: &Vec::from_iter(x.values.chunks(length).flat_map(normalise)) };
            let scale = |index: &[usize]| inputs.get(1).map_or(1.0, |scales| scales.at(index));
            tabulate(sizes, |index| normalised.at(index) * scale(index) + optional(2, index))
        }
        Op::Unfold(_) | Op::Opaque(_) | Op::Recurrent(_) => {
            unreachable!("a graph that can run has no Unfold or Opaque, and `evaluate` handles recurrences")
        }
    }
}

fn multiply(sizes: &[usize], a: Input, b: Input, alpha: f64) -> Vec<f64> {
    let (batch, &[m, n]) = sizes.split_last_chunk().expect("a product has two axes");
    let k = b.sizes[batch.len()];
    let [a, b] = [(a, [m, k]), (b, [k, n])]
        .map(|(x, matrix)| tabulate(&[batch, &matrix].concat(), |index| x.at(index)));
    let mut sums = vec![0.0; sizes.iter().product()];
    for ((a, b), c) in a.chunks(m * k).zip(b.chunks(k * n)).zip(sums.chunks_mut(m * n)) {
        add_product([m, n, k], a, b, [n, 1], c);
    }
    sums.into_iter().map(|sum| alpha * sum).collect()
}

/// The scaled and rounded weights, with a row for each filter.
fn weights_of(filters: &Filters, round: Round) -> Vec<f64> {
    let (mut weights, length) =
        (filters.weights.values(), filters.weights.layout.len() / filters.scales.len());
    if let Some(order) = &filters.order {
        weights = order.iter().flat_map(|row| &weights[row * length..][..length]).copied().collect();
    }
    let rows = weights.par_chunks_mut(length).zip(&filters.scales);
    rows.for_each(|(row, scale)| row.iter_mut().for_each(|weight| *weight = round(scale * *weight)));
    weights
}

/// Where each tap of an output pixel lies in the padded image, down and across.
fn taps(&Window([down, across]): &Window, pixel: usize) -> impl Iterator<Item = [usize; 2]> {
    let along = |axis: ConvAxis, output: usize| {
        (0..axis.taps).map(move |tap| output * axis.stride + tap * axis.dilation)
    };
    let (rows, columns) = (along(down, pixel / across.outputs()), along(across, pixel % across.outputs()));
    rows.flat_map(move |y| columns.clone().map(move |x| [y, x]))
}

/// A tap's offset within one channel of the image. None if it lies in the padding.
fn inside(&Window([down, across]): &Window, [y, x]: [usize; 2]) -> Option<usize> {
    let (y, x) = (y.checked_sub(down.padding[0])?, x.checked_sub(across.padding[0])?);
    (y < down.inputs && x < across.inputs).then_some(y * across.inputs + x)
}

fn convolve(x: Input, window: &Window, filters: &Filters, round: Round) -> Vec<f64> {
    let (weights, count, pixels) = (weights_of(filters, round), filters.scales.len(), window.outputs());
    let (k, plane) = (weights.len() / count, window.0[0].inputs * window.0[1].inputs);
    let (group_filters, group_inputs) = (count / filters.groups, k / window.taps() * plane);
    let columns = x.values.len() / (group_inputs * filters.groups) * pixels;
    // A column is one pixel of one image. Each task gives all filters' sums for some columns.
    let task = |first: usize| {
        let columns = first..columns.min(first + PIXELS_PER_TASK);
        let (n, mut sums) = (columns.len(), vec![0.0; count * columns.len()]);
        for (group, sums) in sums.chunks_mut(group_filters * n).enumerate() {
            let mut patches = Vec::with_capacity(n * k);
            for column in columns.clone() {
                let places = Vec::from_iter(taps(window, column % pixels).map(|tap| inside(window, tap)));
                let channels =
                    &x.values[(column / pixels * filters.groups + group) * group_inputs..][..group_inputs];
                for channel in channels.chunks(plane) {
                    patches.extend(places.iter().map(|place| place.map_or(0.0, |place| channel[place])));
                }
            }
            let weights = &weights[group * group_filters * k..][..group_filters * k];
            add_product([group_filters, n, k], weights, &patches, [1, k], sums);
        }
        sums
    };
    let tasks: Vec<_> = (0..columns).into_par_iter().step_by(PIXELS_PER_TASK).map(task).collect();
    tabulate(&[columns / pixels, count, pixels], |index| {
        let (column, filter) = (index[0] * pixels + index[2], index[1]);
        let sums = &tasks[column / PIXELS_PER_TASK];
        sums[filter * (sums.len() / count) + column % PIXELS_PER_TASK] + filters.shifts[filter]
    })
}

fn pool(x: Input, window: &Window, pooling: Pooling) -> Vec<f64> {
    let plane = window.0[0].inputs * window.0[1].inputs;
    let padded = window.0.map(|axis| axis.padding[0] + axis.inputs + axis.padding[1]);
    tabulate(&[x.values.len() / plane, window.outputs()], |index| {
        let taps = || taps(window, index[1]);
        let values = || taps().filter_map(|tap| Some(x.values[index[0] * plane + inside(window, tap)?]));
        let count = match pooling {
            Pooling::Max => {
                return values()
                    .fold(f64::NEG_INFINITY, |max, x| if x > max || x.is_nan() { x } else { max });
            }
            Pooling::Mean { counts_padding: true } => {
                taps().filter(|[y, x]| *y < padded[0] && *x < padded[1]).count()
            }
            Pooling::Mean { counts_padding: false } => values().count(),
        };
        values().fold(0.0, |sum, x| sum + x) / count.max(1) as f64
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn softmax_of_a_fully_masked_row_is_uniform() {
        let row = Input { sizes: &[1, 4], values: &[f32::MIN.into(); 4] };
        let softmax = compute(&Op::Softmax { axis: 1, is_logarithmic: false }, row.sizes, &[row], &|x| x);
        assert!(softmax.iter().all(|p| (p - 0.25).abs() < 1e-15), "{softmax:?}");
    }
}

//! The operators that compute: convolutions, pools and normalisations.

use super::node::{Node, required, resolve_axes};
use crate::error::{Error, Result};
use crate::net::graph::{Id, elements, require};
use crate::problem::{
    Arithmetic, Clamp, ConvAxis, Filters, Function, Gemm, Integer, LrnParameters, Op, Pooling, Tensor, Window,
};

/// An attribute with `len` sizes.
pub fn window_list(node: &Node, name: &str, len: usize) -> Result<Option<Vec<usize>>> {
    let Some(listed) = node.ints(name)? else { return Ok(None) };
    require!(listed.len() == len, "its {name} has {} numbers, and takes {len}", listed.len());
    let are_in_range = listed.iter().all(|&number| number as u64 <= Gemm::MAX_SIZE);
    require!(are_in_range, "its {name} {listed:?} is out of range");
    Ok(Some(Vec::from_iter(listed.iter().map(|&number| number as usize))))
}

/// The window along each spatial axis of the node's first input. A convolution passes the `taps` that its weights have.
pub fn convolution_axes(node: &Node, taps: Option<&[usize]>) -> Result<Vec<ConvAxis>> {
    let (_, sizes) = node.first_input()?;
    let inputs = sizes.get(2..).unwrap_or_default();
    require!(!inputs.is_empty(), "its input of {sizes:?} has no spatial axes");
    let list = |name, len| window_list(node, name, len);
    let (rank, stated) = (inputs.len(), list("kernel_shape", inputs.len())?);
    let taps = required(taps.or(stated.as_deref()), "kernel_shape")?;
    let fits = taps.len() == rank && stated.as_ref().is_none_or(|stated| stated == taps);
    require!(fits, "its weights' window {taps:?} does not fit");
    let strides = list("strides", rank)?.unwrap_or(vec![1; rank]);
    let dilations = list("dilations", rank)?.unwrap_or(vec![1; rank]);
    let pads = list("pads", 2 * rank)?.unwrap_or(vec![0; 2 * rank]);
    let (mode, rounds_up) = (node.text("auto_pad")?.unwrap_or_default(), node.flag("ceil_mode")?);
    let conv_axis = |axis: usize| {
        let (inputs, taps, stride, dilation) = (inputs[axis], taps[axis], strides[axis], dilations[axis]);
        let mut along = ConvAxis { inputs, taps, stride, dilation, padding: [0; 2], rounds_up };
        let last_start = inputs.saturating_sub(1) / stride.max(1) * stride;
        let total = (last_start + along.extent()).saturating_sub(inputs);
        along.padding = match mode.as_str() {
            "" | "NOTSET" => [pads[axis], pads[rank + axis]],
            "VALID" => [0; 2],
            "SAME_UPPER" => [total / 2, total.div_ceil(2)],
            "SAME_LOWER" => [total.div_ceil(2), total / 2],
            _ => return Err(Error::Invalid(format!("{mode:?} is not a valid auto_pad"))),
        };
        along.checked().map_err(Error::Invalid)
    };
    (0..rank).map(conv_axis).collect()
}

pub fn require_planar(dimensions: usize) -> Result<()> {
    match dimensions {
        ..=2 => Ok(()),
        _ => Err(Error::Unsupported("windows of three or more dimensions are not supported".into())),
    }
}

fn window(node: &Node, taps: Option<&[usize]>) -> Result<Window> {
    let axes = convolution_axes(node, taps)?;
    require_planar(axes.len()).map(|()| Window::of(&axes))
}

pub fn filters_with_bias(node: &Node, weights: Tensor) -> Result<Filters> {
    let mut filters = Filters::new(weights, node.groups()?)?;
    if let Some(bias) = node.values(2)? {
        let count = filters.count();
        require!(bias.len() == count, "it has {count} filters and a bias of {}", bias.len());
        filters.shifts = bias;
    }
    Ok(filters)
}

pub fn convolution(node: &mut Node) -> Result<Id> {
    let weights = node.constant(1)?;
    let window = window(node, Some(weights.sizes().get(2..).unwrap_or_default()))?;
    let filters = filters_with_bias(node, weights)?;
    node.graph.convolve(node.input(0)?, window, filters)
}

pub fn times(node: &mut Node, input: Id, factor: f64) -> Result<Id> {
    let factor = node.graph.add_constant(Tensor::scalar(factor));
    node.graph.map(Arithmetic::Multiply, input, factor)
}

pub fn pool(node: &mut Node, pooling: Pooling) -> Result<Id> {
    node.graph.pool(node.input(0)?, window(node, None)?, pooling)
}

pub fn global_pool(node: &mut Node, pooling: Pooling) -> Result<Id> {
    let (input, sizes) = node.first_input()?;
    node.graph.reduce(input, &Vec::from_iter(2..sizes.len()), pooling)
}

/// In ascending order.
pub fn reduced_axes(node: &Node) -> Result<Vec<usize>> {
    let rank = node.first_input()?.1.len();
    let mut axes = resolve_axes(&node.list("axes", 1)?.unwrap_or_default(), rank)?;
    if axes.is_empty() && !node.flag("noop_with_empty_axes")? {
        axes.extend(0..rank);
    }
    axes.sort_unstable();
    Ok(axes)
}

/// Reduces `input`, which has the shape of the node's. The result is in floats.
fn reduce_value(node: &mut Node, input: Id, pooling: Pooling) -> Result<Id> {
    let (sizes, axes) = (node.first_input()?.1, reduced_axes(node)?);
    let reduced = node.graph.reduce(input, &axes, pooling)?;
    let kept = (0..sizes.len()).filter(|axis| !axes.contains(axis)).map(|axis| sizes[axis]);
    if node.int("keepdims")? == Some(0) { node.graph.reshape(reduced, kept.collect()) } else { Ok(reduced) }
}

fn sum_of(node: &mut Node, input: Id) -> Result<Id> {
    let means = reduce_value(node, input, Pooling::Mean { counts_padding: false })?;
    let terms = elements(node.graph.sizes(input))? / elements(node.graph.sizes(means))?;
    times(node, means, terms as f64)
}

/// Converts a result back, if the node's input holds integers. A sum in floats may fall just short of the integer.
fn in_input_type(node: &mut Node, mut result: Id, rounds: bool) -> Result<Id> {
    if node.graph.integer(node.input(0)?).is_none() {
        return Ok(result);
    }
    if rounds {
        let half = node.graph.add_constant(Tensor::scalar(0.5));
        let shifted = node.graph.map(Arithmetic::Add, result, half)?;
        result = node.graph.activate(Function::Floor, shifted)?;
    }
    node.graph.convert(result, Some(Integer::I32))
}

pub fn reduce(node: &mut Node, pooling: Pooling) -> Result<Id> {
    let reduced = reduce_value(node, node.input(0)?, pooling)?;
    in_input_type(node, reduced, false)
}

pub fn sum(node: &mut Node) -> Result<Id> {
    let sums = sum_of(node, node.input(0)?)?;
    in_input_type(node, sums, true)
}

pub fn euclidean_norm(node: &mut Node) -> Result<Id> {
    let input = node.graph.convert(node.input(0)?, None)?;
    let squares = node.graph.map(Arithmetic::Multiply, input, input)?;
    let sums = sum_of(node, squares)?;
    let norms = node.graph.activate(Function::Sqrt, sums)?;
    in_input_type(node, norms, false)
}

pub fn layer_normalisation(node: &mut Node) -> Result<Id> {
    let ((input, sizes), epsilon) = (node.first_input()?, node.float("epsilon")?.unwrap_or(1e-5));
    let axis = node.axis(-1, sizes.len())?;
    let row_sizes = [&sizes[..axis], &[sizes[axis..].iter().product()]].concat();
    let rows = node.graph.reshape(input, row_sizes.clone())?;
    let normalised = node.graph.add(Op::LayerNorm { epsilon }, vec![rows], row_sizes.clone(), Clamp::NONE)?;
    // Fusion moves the scale and the bias into the layer.
    let mut output = node.graph.reshape(normalised, sizes.clone())?;
    output = node.graph.map(Arithmetic::Multiply, output, node.input(1)?)?;
    if let Some(bias) = node.optional(2) {
        output = node.graph.map(Arithmetic::Add, output, bias)?;
    }
    require!(node.graph.sizes(output) == sizes, "its scale or bias does not broadcast to {sizes:?}");
    if node.stored.outputs.iter().skip(1).any(|name| !name.is_empty()) {
        node.extra_outputs = statistics(node, &Vec::from_iter(axis..sizes.len()), epsilon)?.into();
    }
    Ok(output)
}

/// The mean over `axes`, and the reciprocal of the standard deviation.
fn statistics(node: &mut Node, axes: &[usize], epsilon: f32) -> Result<[Id; 2]> {
    let (input, graph, mean) = (node.input(0)?, &mut *node.graph, Pooling::Mean { counts_padding: false });
    let means = graph.reduce(input, axes, mean)?;
    let centred = graph.map(Arithmetic::Subtract, input, means)?;
    let squares = graph.map(Arithmetic::Multiply, centred, centred)?;
    let variances = graph.reduce(squares, axes, mean)?;
    let [epsilon, one] = [epsilon.into(), 1.0].map(|value| graph.add_constant(Tensor::scalar(value)));
    let padded = graph.map(Arithmetic::Add, variances, epsilon)?;
    let deviations = graph.activate(Function::Sqrt, padded)?;
    Ok([means, graph.map(Arithmetic::Divide, one, deviations)?])
}

fn training_error() -> Error {
    Error::Unsupported("it is in training mode; export the model after `eval()`".into())
}

pub fn batch_normalisation(node: &mut Node) -> Result<Id> {
    if node.flag("training_mode")? || node.stored.outputs.iter().skip(1).any(|name| !name.is_empty()) {
        return Err(training_error());
    }
    let ((input, sizes), epsilon) = (node.first_input()?, f64::from(node.float("epsilon")?.unwrap_or(1e-5)));
    let channels = sizes.get(1).copied().unwrap_or(1);
    let per_channel = |index| {
        let values = node.small_constant(index)?.values();
        let count = values.len();
        require!(count == channels, "it has {channels} channels, and {count} values for them");
        Ok(values)
    };
    let (gains, biases, means, variances) =
        (per_channel(1)?, per_channel(2)?, per_channel(3)?, per_channel(4)?);
    let scales = Vec::from_iter((0..channels).map(|at| gains[at] / (variances[at] + epsilon).sqrt()));
    let shifts = Vec::from_iter((0..channels).map(|at| biases[at] - means[at] * scales[at]));
    let [scales, shifts] = [scales, shifts].map(|values| node.graph.by_channel(values, sizes.len()));
    let scaled = node.graph.map(Arithmetic::Multiply, input, scales)?;
    node.graph.map(Arithmetic::Add, scaled, shifts)
}

pub fn lrn(node: &mut Node) -> Result<Id> {
    let ((input, sizes), size) = (node.first_input()?, required(node.int("size")?, "size")?);
    require!(size > 0 && sizes.len() > 1, "a size of {size} does not fit an input of {sizes:?}");
    let parameters = LrnParameters {
        neighbours: [(size - 1) / 2, size / 2].map(|count| count as usize),
        bias: node.float("bias")?.unwrap_or(1.0),
        scale: node.float("alpha")?.unwrap_or(1e-4) / size as f32,
        power: node.float("beta")?.unwrap_or(0.75),
    };
    node.graph.add(Op::Lrn(parameters), vec![input], sizes, Clamp::NONE)
}

pub fn softmax(node: &mut Node) -> Result<Id> {
    // Before opset 13, softmax is over the axis and all that follow it.
    let ((input, sizes), flattens) = (node.first_input()?, node.opset < 13);
    let axis = node.axis(if flattens { 1 } else { -1 }, sizes.len())?;
    let row_sizes =
        if flattens { [&sizes[..axis], &[sizes[axis..].iter().product()]].concat() } else { sizes.clone() };
    let rows = node.graph.reshape(input, row_sizes.clone())?;
    let is_logarithmic = node.stored.operator == "LogSoftmax";
    let output = node.graph.add(Op::Softmax { axis, is_logarithmic }, vec![rows], row_sizes, Clamp::NONE)?;
    node.graph.reshape(output, sizes)
}

pub fn dropout(node: &mut Node) -> Result<Id> {
    let trains = node.scalar("training_mode", 2)?.is_some_and(|mode| mode != 0.0);
    if trains && node.scalar("ratio", 1)? != Some(0.0) { Err(training_error()) } else { node.input(0) }
}

//! The operators that compute: convolutions, dense layers, pools, normalisations and arithmetic.

use super::node::{Node, required, resolve_axes};
use crate::error::{Error, Result};
use crate::net::graph::{Id, elements, require};
use crate::problem::{
    Arithmetic, Clamp, ConvAxis, Filters, Gemm, LrnParameters, Op, Pooling, Tensor, Window,
};

/// The window over the node's first input. A convolution passes the `taps` that its weights have.
fn window(node: &Node, taps: Option<&[usize]>) -> Result<Window> {
    let (_, sizes) = node.first_input()?;
    let inputs = sizes.get(2..).unwrap_or_default();
    require!(!inputs.is_empty(), "its input of {sizes:?} has no spatial axes");
    if inputs.len() > 2 {
        return Err(Error::Unsupported("windows of three or more dimensions are not supported".into()));
    }
    let list = |name: &str, len: usize| {
        let Some(listed) = node.ints(name)? else { return Ok(None) };
        require!(listed.len() == len, "its {name} has {} numbers, and takes {len}", listed.len());
        let are_in_range = listed.iter().all(|&number| number as u64 <= Gemm::MAX_SIZE);
        require!(are_in_range, "its {name} {listed:?} is out of range");
        Ok(Some(Vec::from_iter(listed.iter().map(|&number| number as usize))))
    };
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
    Ok(Window::of(&(0..rank).map(conv_axis).collect::<Result<Vec<_>>>()?))
}

pub fn convolution(node: &mut Node) -> Result<Id> {
    let weights = node.constant(1)?;
    let window = window(node, Some(weights.sizes().get(2..).unwrap_or_default()))?;
    let mut filters = Filters::new(weights, node.int("group")?.unwrap_or(1).max(0) as usize)?;
    if let Some(bias) = node.values(2)? {
        let count = filters.count();
        require!(bias.len() == count, "it has {count} filters and a bias of {}", bias.len());
        filters.shifts = bias;
    }
    node.graph.convolve(node.input(0)?, window, filters)
}

fn times(node: &mut Node, input: Id, factor: f64) -> Result<Id> {
    let factor = node.graph.add_constant(Tensor::scalar(factor));
    node.graph.map(Arithmetic::Multiply, input, factor)
}

/// `Gemm` and `MatMul`, as a dense layer.
pub fn dense(node: &mut Node) -> Result<Id> {
    let (mut input, mut weights) = (node.input(0)?, node.constant(1)?);
    let is_vector = weights.sizes().len() == 1;
    weights = match weights.sizes().len() {
        1 => weights.broadcast(&[1, weights.sizes()[0]]),
        2 if node.flag("transB")? => weights,
        2 => weights.with(weights.layout.permuted(&[1, 0])),
        _ => return Err(Error::Unsupported("a second input of more than two axes is not supported".into())),
    };
    let mut order = Vec::from_iter(0..node.graph.sizes(input).len());
    if let (true, Some(last_two)) = (node.flag("transA")?, order.last_chunk_mut::<2>()) {
        last_two.reverse();
    }
    input = node.graph.transpose(input, order)?;
    let (mut sizes, count) = (node.graph.sizes(input).to_vec(), weights.sizes()[0]);
    let k = required(sizes.pop(), "rows")?;
    let filters = Filters::new(weights, 1)?;
    let rows = node.graph.reshape(input, vec![sizes.iter().product(), k])?;
    let mut sums = node.graph.convolve(rows, Window::whole(&[]), filters)?;
    if let Some(alpha) = node.float("alpha")?.filter(|&alpha| alpha != 1.0) {
        sums = times(node, sums, alpha.into())?;
    }
    sizes.extend((!is_vector).then_some(count));
    let (sums, beta) = (node.graph.reshape(sums, sizes.clone())?, node.float("beta")?.unwrap_or(1.0));
    let Some(added) = node.optional(2).filter(|_| beta != 0.0) else { return Ok(sums) };
    let added = if beta == 1.0 { added } else { times(node, added, beta.into())? };
    let output = node.graph.map(Arithmetic::Add, sums, added)?;
    require!(node.graph.sizes(output) == sizes, "its C does not broadcast to {sizes:?}");
    Ok(output)
}

pub fn pool(node: &mut Node, pooling: Pooling) -> Result<Id> {
    node.graph.pool(node.input(0)?, window(node, None)?, pooling)
}

pub fn global_pool(node: &mut Node, pooling: Pooling) -> Result<Id> {
    let (input, sizes) = node.first_input()?;
    node.graph.reduce(input, &Vec::from_iter(2..sizes.len()), pooling)
}

pub fn reduce(node: &mut Node, pooling: Pooling) -> Result<Id> {
    let (input, sizes) = node.first_input()?;
    let mut axes = resolve_axes(&node.list("axes", 1)?.unwrap_or_default(), sizes.len())?;
    if axes.is_empty() && !node.flag("noop_with_empty_axes")? {
        axes.extend(0..sizes.len());
    }
    axes.sort_unstable();
    let reduced = node.graph.reduce(input, &axes, pooling)?;
    let kept = (0..sizes.len()).filter(|axis| !axes.contains(axis)).map(|axis| sizes[axis]);
    if node.int("keepdims")? == Some(0) { node.graph.reshape(reduced, kept.collect()) } else { Ok(reduced) }
}

pub fn sum(node: &mut Node) -> Result<Id> {
    let (total, means) =
        (elements(&node.first_input()?.1)?, reduce(node, Pooling::Mean { counts_padding: false })?);
    times(node, means, (total / elements(node.graph.sizes(means))?) as f64)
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

pub fn clip(node: &mut Node) -> Result<Id> {
    let min = node.scalar("min", 1)?.unwrap_or(Clamp::NONE.min);
    let max = node.scalar("max", 2)?.unwrap_or(Clamp::NONE.max);
    node.graph.clamp(node.input(0)?, Clamp { min, max })
}

pub fn arithmetic(node: &mut Node, arithmetic: Arithmetic) -> Result<Id> {
    let inputs = node.all_inputs()?;
    require!(inputs.len() == 2 || node.stored.operator == "Sum", "it takes two inputs");
    inputs[1..].iter().try_fold(inputs[0], |result, &next| node.graph.map(arithmetic, result, next))
}

pub fn dropout(node: &mut Node) -> Result<Id> {
    let trains = node.scalar("training_mode", 2)?.is_some_and(|mode| mode != 0.0);
    if trains && node.scalar("ratio", 1)? != Some(0.0) { Err(training_error()) } else { node.input(0) }
}

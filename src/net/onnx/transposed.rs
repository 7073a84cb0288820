//! `ConvTranspose`. The outputs at each offset within a stride, a phase, are an ordinary convolution with some of the
//! taps. So nothing is multiplied by an inserted zero, and all phases share a launch.

use super::layers::{filters_with_bias, require_planar, window_list};
use super::node::Node;
use crate::error::{Error, Result};
use crate::net::graph::{Id, elements, foldable, require};
use crate::problem::{ConvAxis, Filters, Gemm, Tensor, View, Window};

/// Each phase is a layer.
const MAX_PHASES: usize = 1 << 12;

/// Input `i` adds tap `k` to output `i * stride + k * dilation - cropped`.
#[derive(Clone, Copy)]
pub struct Axis {
    inputs: usize,
    pub outputs: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    cropped: isize,
}

/// One phase along one axis.
struct Phase {
    window: ConvAxis,
    /// The first of the `window.inputs` inputs that it reads.
    first_input: usize,
    /// Its taps run backwards through the weights.
    last_tap: usize,
    tap_step: usize,
}

impl Axis {
    /// Every phase has this many outputs, so that they interleave. Any excess is cut off afterwards.
    fn phase_outputs(&self) -> usize {
        self.outputs.div_ceil(self.stride)
    }

    /// None if no input reaches the phase.
    fn phase(&self, offset: usize) -> Option<Phase> {
        let distance = |tap: usize| offset as isize + self.cropped - (tap * self.dilation) as isize;
        let stride = self.stride as isize;
        let mut taps = (0..self.taps).rev().filter(|&tap| distance(tap) % stride == 0);
        let last_tap = taps.next()?;
        let tap_step = taps.next().map_or(self.stride, |next| last_tap - next);
        let (taps, dilation) = (last_tap / tap_step + 1, tap_step * self.dilation / self.stride);
        let start = distance(last_tap) / stride;
        let end = start + (self.phase_outputs() + (taps - 1) * dilation) as isize;
        let (first, past) = (start.max(0), end.min(self.inputs as isize));
        (first < past).then(|| {
            let (inputs, padding) =
                ((past - first) as usize, [first - start, end - past].map(|pad| pad as usize));
            let window = ConvAxis { inputs, taps, stride: 1, dilation, padding, rounds_up: false };
            Phase { window, first_input: first as usize, last_tap, tap_step }
        })
    }
}

/// The geometry of each spatial axis, for weights of these sizes.
pub fn axes(node: &Node, weights: &[usize]) -> Result<Vec<Axis>> {
    let (_, sizes) = node.first_input()?;
    let fits = sizes.len() > 2 && weights.len() == sizes.len() && weights[0] == sizes[1];
    require!(fits && elements(weights)? > 0, "weights of {weights:?} do not fit an input of {sizes:?}");
    let rank = sizes.len() - 2;
    let list =
        |name, len, default| window_list(node, name, len).map(|list| list.unwrap_or(vec![default; len]));
    let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
    let (pads, extra) = (list("pads", 2 * rank, 0)?, list("output_padding", rank, 0)?);
    let (stated, mode) =
        (window_list(node, "output_shape", rank)?, node.text("auto_pad")?.unwrap_or_default());
    let are_same = window_list(node, "kernel_shape", rank)?.is_none_or(|taps| taps == weights[2..]);
    require!(are_same, "its weights' window {:?} does not fit", &weights[2..]);
    let axis = |at: usize| {
        let (inputs, taps, stride, dilation) = (sizes[2 + at], weights[2 + at], strides[at], dilations[at]);
        require!(inputs > 0 && stride > 0 && dilation > 0, "an input size, stride or dilation is 0");
        let whole = ((inputs - 1) * stride + (taps - 1) * dilation + 1 + extra[at]) as isize;
        let wanted = match (&stated, mode.as_str()) {
            (Some(stated), _) => Some(stated[at]),
            (_, "SAME_UPPER" | "SAME_LOWER") => Some(inputs * stride),
            (_, "" | "NOTSET" | "VALID") => None,
            _ => return Err(Error::Invalid(format!("{mode:?} is not a valid auto_pad"))),
        };
        let (cropped, outputs) =
            match wanted.map(|wanted| (wanted as isize, (whole - wanted as isize).max(0))) {
                Some((wanted, total)) if mode == "SAME_UPPER" => (total / 2, wanted),
                Some((wanted, total)) => (total - total / 2, wanted),
                None => (pads[at] as isize, whole - (pads[at] + pads[rank + at]) as isize),
            };
        let is_in_range = outputs > 0 && whole.max(outputs) as u64 <= Gemm::MAX_SIZE;
        require!(is_in_range, "its output's size of {outputs} is out of range");
        Ok(Axis { inputs, outputs: outputs as usize, taps, stride, dilation, cropped })
    };
    (0..rank).map(axis).collect()
}

/// Reorders ONNX's weights, which are indexed by input channel first, into a convolution's.
fn by_filter(weights: &Tensor, groups: usize) -> Result<Tensor> {
    let (sizes, rank) = (weights.sizes(), weights.sizes().len());
    require!(
        groups > 0 && sizes[0].is_multiple_of(groups),
        "weights of {sizes:?} do not fit {groups} groups"
    );
    let grouped = weights.viewed(&View::Reshape, &[&[groups, sizes[0] / groups], &sizes[1..]].concat());
    let swapped =
        grouped.with(grouped.layout.permuted(&Vec::from_iter([0, 2, 1].into_iter().chain(3..=rank))));
    Ok(swapped.viewed(&View::Reshape, &[&[groups * sizes[1], sizes[0] / groups], &sizes[2..]].concat()))
}

/// The outputs at these offsets within the strides.
fn convolve_phase(node: &mut Node, axes: &[Axis], offsets: &[usize], filters: &Filters) -> Result<Id> {
    let (mut input, sizes) = node.first_input()?;
    let Some(phases) =
        Option::<Vec<_>>::from_iter(axes.iter().zip(offsets).map(|(axis, &at)| axis.phase(at)))
    else {
        let sizes = [sizes[0], filters.count()].into_iter().chain(axes.iter().map(Axis::phase_outputs));
        let biases = node.graph.by_channel(filters.shifts.clone(), 2 + axes.len());
        return node.graph.expand(biases, sizes.collect());
    };
    let mut weights = filters.weights.clone();
    for (axis, &Phase { window, first_input, last_tap, tap_step }) in (2..).zip(&phases) {
        input = node.graph.slice(input, axis, first_input, window.inputs, 1)?;
        let mut sizes = weights.sizes().to_vec();
        sizes[axis] = window.taps;
        weights = weights.viewed(&View::Slice { axis, first: last_tap, step: -(tap_step as isize) }, &sizes);
    }
    let window = Window::of(&Vec::from_iter(phases.iter().map(|phase| phase.window)));
    node.graph.convolve(input, window, Filters { weights, ..filters.clone() })
}

/// Interleaves all phases whose first offsets are these. Each spatial axis of the result is followed by its phases.
fn interleave(node: &mut Node, axes: &[Axis], offsets: &[usize], filters: &Filters) -> Result<Id> {
    let Some(axis) = axes.get(offsets.len()) else {
        let phase = convolve_phase(node, axes, offsets, filters)?;
        let (outer, spatial) = node.graph.sizes(phase).split_at(2);
        let sizes = outer.iter().copied().chain(spatial.iter().flat_map(|&size| [size, 1])).collect();
        return node.graph.reshape(phase, sizes);
    };
    let parts =
        (0..axis.stride).map(|offset| interleave(node, axes, &[offsets, &[offset]].concat(), filters));
    let parts = parts.collect::<Result<_>>()?;
    node.graph.concat(parts, 3 + 2 * offsets.len())
}

pub fn transposed_convolution(node: &mut Node) -> Result<Id> {
    let weights = node.small_constant(1)?;
    let axes = axes(node, weights.sizes())?;
    require_planar(axes.len())?;
    let phases = axes.iter().map(|axis| axis.stride).product();
    if phases > MAX_PHASES {
        return Err(Error::Unsupported(format!(
            "the product of its strides is over the limit of {MAX_PHASES}"
        )));
    }
    let filters = filters_with_bias(node, by_filter(&weights, node.groups()?)?)?;
    // Each phase has its own scales and shifts, and searches the taps.
    foldable(&[phases, axes.iter().fold(filters.count(), |most, axis| most.max(axis.taps))])?;
    let interleaved = interleave(node, &axes, &[], &filters)?;
    let outer = node.graph.sizes(interleaved)[..2].iter().copied();
    let sizes = outer.chain(axes.iter().map(|axis| axis.phase_outputs() * axis.stride)).collect();
    let whole = node.graph.reshape(interleaved, sizes)?;
    (2..).zip(&axes).try_fold(whole, |value, (at, axis)| node.graph.slice(value, at, 0, axis.outputs, 1))
}

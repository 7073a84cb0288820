//! The loop nest of a step that has no window and is no GEMM, and the `Mapping` that describes it to the kernel.

use std::array;

use crate::error::{Error, Result};
use crate::problem::{self, Layout, Op, Placement, Step};
use crate::sys::kernel::*;

const OUTPUT: usize = MAP_INPUTS as usize;

#[derive(Debug, Clone, Copy)]
struct Axis {
    size: usize,
    /// The range of indices that the inputs cover. The rest is padding.
    first: usize,
    count: usize,
    strides: [isize; OUTPUT + 1],
}

#[derive(Debug, Clone)]
pub struct LoopNest {
    /// Innermost first.
    axes: Vec<Axis>,
    /// Each tensor's offset at index 0. With padding, that lies outside the input.
    offsets: [isize; OUTPUT + 1],
    /// How much of the first axis one thread or wave takes.
    width: usize,
}

impl Axis {
    const SINGLE: Self = Self { size: 1, first: 0, count: 1, strides: [0; OUTPUT + 1] };

    /// Whether this axis and `outer` can be merged, because together they are evenly spaced in every tensor.
    fn merges_with(&self, outer: &Self) -> bool {
        self.count == self.size
            && outer.count == outer.size
            && self.strides.map(|stride| stride * self.size as isize) == outer.strides
    }
}

/// A gather's input, broadcast to the output's `sizes`: the data at index 0, or the first tap's index or weight.
fn gather_layout(input: &Layout, is_data: bool, axis: usize, sizes: &[usize]) -> Layout {
    if is_data {
        return input.narrowed(axis, 0, 1).broadcast(sizes);
    }
    assert!(input.sizes[1] == 1 || input.strides[1] == 1, "a gather's taps are adjacent");
    let strides = (0..sizes.len()).map(|at| if at == axis { input.strides[0] } else { 0 }).collect();
    Layout { offset: input.offset, sizes: sizes.into(), strides }
}

/// Whether a work item is a whole row, which the step reduces.
pub fn takes_rows(op: &Op) -> bool {
    matches!(op, Op::Softmax { .. } | Op::LayerNorm { .. })
}

impl From<problem::Unary> for Unary {
    fn from(problem::Unary { function, parameters: [alpha, beta] }: problem::Unary) -> Self {
        Self { function: function as u32, alpha, beta }
    }
}

impl LoopNest {
    pub fn of(step: &Step) -> Result<Self> {
        let (output, sizes) = (step.output.padded(), step.output.sizes());
        assert!(step.output.padding_channels == 0 || !takes_rows(&step.op), "a reduced row has no padding");
        let (firsts, counts) = match &step.op {
            Op::Pad { before, .. } => (before.clone(), step.inputs[0].sizes()),
            _ => (vec![0; sizes.len()], sizes),
        };
        let layouts: [_; OUTPUT + 1] = array::from_fn(|which| match which {
            OUTPUT => Some(output.clone()),
            _ => step.inputs.get(which).map(|input| match step.op {
                Op::Gather { axis } => gather_layout(&input.layout, which == 0, axis, sizes),
                _ => input.layout.broadcast(counts),
            }),
        });
        let axis = |at: usize| Axis {
            size: output.sizes[at],
            first: firsts[at],
            count: counts[at],
            strides: layouts.each_ref().map(|layout| layout.as_ref().map_or(0, |layout| layout.strides[at])),
        };
        let mut others = Vec::from_iter((0..sizes.len()).map(axis));
        let mut offsets = layouts.each_ref().map(|layout| layout.as_ref().map_or(0, |layout| layout.offset));
        offsets[0] -= others.iter().map(|axis| axis.first as isize * axis.strides[0]).sum::<isize>();

        let along = match step.op {
            Op::Softmax { axis, .. } => Some(others.remove(axis)),
            Op::LayerNorm { .. } => others.pop(),
            Op::Lrn(_) => Some(others.remove(1)),
            _ => None,
        };
        others.retain(|axis| axis.size > 1);
        others.sort_by_key(|axis| axis.strides[OUTPUT].abs());
        others.dedup_by(|outer, inner| {
            let merges = inner.merges_with(outer);
            if merges {
                inner.size *= outer.size;
                inner.count = inner.size;
            }
            merges
        });
        let mut axes = Vec::from_iter(along.into_iter().chain(others));
        axes.extend(axes.is_empty().then_some(Axis::SINGLE));
        if axes.len() > MAP_AXES as usize {
            let why = format!("it has more than {MAP_AXES} axes that cannot be merged");
            return Err(Error::Unsupported(why));
        }
        let width = if takes_rows(&step.op) { axes[0].size } else { MAP_WIDTH as usize };
        Ok(Self { axes, offsets, width })
    }

    /// The size of the innermost axis.
    pub fn length(&self) -> usize {
        self.axes[0].size
    }

    pub fn items(&self) -> usize {
        self.length().div_ceil(self.width) * self.axes[1..].iter().map(|axis| axis.size).product::<usize>()
    }

    /// `address` maps a tensor and an offset in its storage to a device address.
    pub fn record(&self, step: &Step, address: impl Fn(&Placement, isize) -> *mut u8) -> Mapping {
        let axis = |at: usize| {
            let Axis { size, first, count, strides } = self.axes.get(at).copied().unwrap_or(Axis::SINGLE);
            let size = Divisor::new(size.div_ceil(if at == 0 { self.width } else { 1 }) as u32);
            let strides = strides.map(|stride| stride as i32);
            MapAxis { size, first: first as u32, count: count as u32, strides }
        };
        let input = |which: usize| step.inputs.get(which).map(|input| address(input, self.offsets[which]));
        let mapping = Mapping {
            inputs: array::from_fn(|which| input(which).unwrap_or_default().cast_const().cast()),
            output: address(&step.output, self.offsets[OUTPUT]).cast(),
            axes: array::from_fn(axis),
            rank: self.axes.len() as u32,
            activation: step.activation.into(),
            integer_bytes: array::from_fn(|which| {
                let tensor = if which == OUTPUT { Some(&step.output) } else { step.inputs.get(which) };
                tensor.and_then(|tensor| tensor.integer).map_or(0, |integer| integer as u8)
            }),
            clamp_min: step.clamp.min,
            clamp_max: step.clamp.max,
            ..Mapping::default()
        };
        match step.op {
            Op::Pad { fill, .. } => Mapping { fill, ..mapping },
            Op::Lrn(lrn) => {
                let [before, after] = lrn.neighbours.map(|count| count.min(self.length()) as u32);
                Mapping {
                    kind: MAP_LRN,
                    bias: lrn.bias,
                    scale: lrn.scale,
                    power: lrn.power,
                    before,
                    after,
                    ..mapping
                }
            }
            Op::Map(arithmetic) => Mapping { arithmetic: arithmetic as u32, ..mapping },
            Op::Softmax { is_logarithmic: false, .. } => Mapping { kind: MAP_SOFTMAX, ..mapping },
            Op::Softmax { .. } => Mapping { kind: MAP_LOG_SOFTMAX, ..mapping },
            Op::LayerNorm { epsilon } => Mapping { kind: MAP_LAYER_NORM, bias: epsilon, ..mapping },
            Op::Gather { axis } => Mapping {
                kind: MAP_GATHER,
                taps: step.inputs[1].sizes()[1] as u32,
                index_limit: step.inputs[0].sizes()[axis] as u32,
                index_stride: step.inputs[0].layout.strides[axis] as i32,
                ..mapping
            },
            _ => unreachable!("no other step has a loop nest"),
        }
    }
}

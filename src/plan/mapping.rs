//! The loop nest of an elementwise, padding, softmax or LRN step, and the `Mapping` that describes it to the kernel.

use std::array;

use crate::error::{Error, Result};
use crate::problem::{Arithmetic, Dtype, Op, Step};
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

impl LoopNest {
    pub fn of(step: &Step) -> Result<Self> {
        let (output, sizes) = (step.output.padded(), step.output.sizes());
        let (firsts, counts) = match &step.op {
            Op::Pad { before, .. } => (before.clone(), step.inputs[0].sizes()),
            _ => (vec![0; sizes.len()], sizes),
        };
        let layouts: [_; OUTPUT + 1] = array::from_fn(|which| match which {
            OUTPUT => Some(output.clone()),
            _ => step.inputs.get(which).map(|input| input.layout.broadcast(counts)),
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
        let width = if matches!(step.op, Op::Softmax { .. }) { axes[0].size } else { MAP_WIDTH as usize };
        Ok(Self { axes, offsets, width })
    }

    /// The size of the innermost axis.
    pub fn length(&self) -> usize {
        self.axes[0].size
    }

    pub fn items(&self) -> usize {
        self.length().div_ceil(self.width) * self.axes[1..].iter().map(|axis| axis.size).product::<usize>()
    }

    /// `address` maps a buffer's index and an element's offset to a device address.
    pub fn record(&self, step: &Step, address: impl Fn(usize, isize) -> *mut u8) -> Mapping {
        let axis = |at: usize| {
            let Axis { size, first, count, strides } = self.axes.get(at).copied().unwrap_or(Axis::SINGLE);
            let size = Divisor::new(size.div_ceil(if at == 0 { self.width } else { 1 }) as u32);
            let strides = strides.map(|stride| stride as i32);
            MapAxis { size, first: first as u32, count: count as u32, strides }
        };
        let input =
            |which: usize| step.inputs.get(which).map(|input| address(input.storage, self.offsets[which]));
        let mapping = Mapping {
            inputs: array::from_fn(|which| input(which).unwrap_or_default().cast_const().cast()),
            output: address(step.output.storage, self.offsets[OUTPUT]).cast(),
            axes: array::from_fn(axis),
            rank: self.axes.len() as u32,
            function: match step.op {
                Op::Map(Arithmetic::Add) => MAP_ADD,
                Op::Map(Arithmetic::Subtract) => MAP_SUBTRACT,
                Op::Map(Arithmetic::Multiply) => MAP_MULTIPLY,
                Op::Map(Arithmetic::Divide) => MAP_DIVIDE,
                Op::Lrn(_) => MAP_LRN,
                Op::Map(Arithmetic::Tanh) => MAP_TANH,
                Op::Map(Arithmetic::Sigmoid) => MAP_LOGISTIC,
                Op::Map(Arithmetic::Round(Dtype::F16)) => MAP_ROUND_TO_F16,
                Op::Map(Arithmetic::Round(_)) => MAP_ROUND_TO_BF16,
                Op::Softmax { is_logarithmic: true, .. } => MAP_LOG_SOFTMAX,
                Op::Softmax { .. } => MAP_SOFTMAX,
                _ => MAP_COPY,
            },
            clamp_min: step.clamp.min,
            clamp_max: step.clamp.max,
            ..Mapping::default()
        };
        match step.op {
            Op::Pad { fill, .. } => Mapping { fill, ..mapping },
            Op::Lrn(lrn) => {
                let [before, after] = lrn.neighbours.map(|count| count.min(self.length()) as u32);
                Mapping { bias: lrn.bias, scale: lrn.scale, power: lrn.power, before, after, ..mapping }
            }
            _ => mapping,
        }
    }
}

//! Operators that copy elements, or make them from their places.

use super::{Operator, direct, require};
use crate::backend::{Backend, Memory};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::context::Context;
use crate::torch::map::Map;
use crate::torch::operand::Operand::{self, Position, Size, Whole};
use crate::torch::types::{Scalar, Type};
use crate::torch::view::{Tensor, unit_steps};

pub const OPERATORS: &[Operator] = &[
    direct("copy(out source)", |call| call.context.copy(call.tensor(0)?, call.tensor(1)?)),
    direct("fill(out bits)", |call| call.context.fill(call.tensor(0)?, call.integer(1)?)),
    direct("cat(out axis parts...)", cat),
    direct("flip(out source axes)", flip),
    direct("arange(out start stride)", arange),
    direct("triangle(out source diagonal is_upper)", triangle),
];

const SAME: Map = Map::new("out", "source", "source");

impl Context {
    /// Broadcasts and converts. The two do not overlap.
    pub fn copy(&self, out: &Tensor, source: &Tensor) -> Result<()> {
        if out.ty != source.ty {
            let ty = if out.ty.is_real() { out.ty } else { source.ty };
            // Conversion to an integer is left to the store, which wraps.
            return self.map(&SAME, ty, out, &[Operand::Tensor(source)]);
        }
        let count = out.count();
        if (&out.sizes, &out.steps) == (&source.sizes, &source.steps) && out.is_dense() {
            // SAFETY: each is this many elements from its start, with no gap.
            return unsafe {
                self.device.copy(self.device.own_stream(), source.start, out.start, count * out.ty.bytes())
            };
        }
        self.map(&SAME, out.ty.bits(), &out.as_bits(), &[Operand::Tensor(&source.as_bits())])
    }

    /// Gives every element this value, in its own type.
    pub fn set(&self, out: &Tensor, number: Scalar) -> Result<()> {
        self.map(&SAME, out.ty, out, &[Operand::Scalar(number)])
    }

    /// Gives every element the low bytes of `bits`.
    pub fn fill(&self, out: &Tensor, bits: i64) -> Result<()> {
        self.set(&out.as_bits(), Scalar::Integer(bits))
    }
}

/// A GPU takes this many parts in one launch, as launches cost it more than their work.
const PARTS_IN_A_LAUNCH: usize = 4;

fn cat(call: &Call) -> Result<()> {
    let (out, axis, mut filled) = (call.tensor(0)?, call.integer(1)? as usize, 0);
    let mut parts = (2..call.values.len()).map(|index| call.tensor(index)).collect::<Result<Vec<_>>>()?;
    parts.retain(|part| part.count() > 0);
    let is_singly = call.context.is_cpu || parts.iter().any(|part| part.ty != out.ty);
    for group in parts.chunks(if is_singly { 1 } else { PARTS_IN_A_LAUNCH }) {
        let share = out.narrowed(axis, filled, group.iter().map(|part| part.sizes[axis]).sum());
        filled += share.sizes[axis];
        match group {
            [part] => call.context.copy(&share, part)?,
            _ => join(call.context, &share, axis, group)?,
        }
    }
    Ok(())
}

fn join(context: &Context, out: &Tensor, axis: usize, parts: &[&Tensor]) -> Result<()> {
    const JOIN: Map = Map::new(
        "out",
        "along  a a_at a_before a_end  b b_at b_before b_end  c c_at c_before c_end  d d_at d_before d_end",
        "along < a_end ? a(a_at - a_before) : along < b_end ? b(b_at - b_before)
            : along < c_end ? c(c_at - c_before) : d(d_at - d_before)",
    );
    // Where parts are fewer, the last stands in for places that are never reached.
    let parts: [_; PARTS_IN_A_LAUNCH] =
        std::array::from_fn(|index| parts[index.min(parts.len() - 1)].as_bits());
    let along = unit_steps(out.rank(), axis);
    let (mut inputs, mut end) = (vec![Position(&along)], 0);
    for part in &parts {
        let before = Size(end * part.steps[axis]);
        end += part.sizes[axis] as isize;
        inputs.extend([Whole(part), Position(&part.steps), before, Size(end)]);
    }
    context.map(&JOIN, out.ty.bits(), &out.as_bits(), &inputs)
}

fn flip(call: &Call) -> Result<()> {
    let mut source = call.tensor(1)?.clone();
    for &axis in call.integers(2)? {
        source = source.flipped(axis as usize);
    }
    call.context.copy(call.tensor(0)?, &source)
}

fn arange(call: &Call) -> Result<()> {
    const RAMP: Map = Map::new("out", "start stride index", "start + stride * index");
    let out = call.tensor(0)?;
    let ty = if out.ty.is_real() { out.ty } else { Type::I64 };
    call.context.map(&RAMP, ty, out, &[call.operand(1), call.operand(2), Operand::Index])
}

fn triangle(call: &Call) -> Result<()> {
    const BAND: Map = Map::new("out", "source distance least", "distance >= least ? source : 0");
    let (out, source) = (call.tensor(0)?.as_bits(), call.tensor(1)?.as_bits());
    require(out.rank() >= 2, "it needs matrices")?;
    let side = if call.is_set(3)? { 1 } else { -1 };
    let least = Operand::Long(call.integer(2)?.saturating_mul(side as i64));
    call.context.map(&BAND, out.ty, &out, &[Operand::Tensor(&source), Position(&[-side, side]), least])
}

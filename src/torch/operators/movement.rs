//! Operators that copy elements, or generate them from their indices.

use super::checks::require;
use super::operator::{Operator, direct};
use crate::backend::{Backend, Memory};
use crate::error::Result;
use crate::torch::Operand::{self, Buffer, Offset, Size};
use crate::torch::{Call, Context, Map, Scalar, Tensor, Type, unit_strides};

pub const OPERATORS: &[Operator] = &[
    direct("copy(out source)", |call| call.context.copy(call.tensor(0)?, call.tensor(1)?)),
    direct("fill(out bits)", |call| call.context.fill(call.tensor(0)?, call.integer(1)?)),
    direct("cat(out axis parts...)", cat),
    direct("flip(out source axes)", flip),
    direct("arange(out start step)", arange),
    direct("triangle(out source diagonal is_upper)", triangle),
];

const IDENTITY: Map = Map::new("out", "source", "source");

impl Context {
    /// Copies `source` to `out`, broadcasting and converting it. The two must not overlap.
    pub fn copy(&self, out: &Tensor, source: &Tensor) -> Result<()> {
        if out.ty != source.ty {
            let ty = if out.ty.is_real() { out.ty } else { source.ty };
            // Conversion to an integer is left to the store, which wraps.
            return self.map(&IDENTITY, ty, out, &[Operand::Tensor(source)]);
        }
        let count = out.count();
        if (&out.sizes, &out.strides) == (&source.sizes, &source.strides) && out.is_dense() {
            // SAFETY: both tensors are dense, with `count` elements.
            return unsafe {
                self.device.copy(self.device.main_stream(), source.start, out.start, count * out.ty.bytes())
            };
        }
        self.map(&IDENTITY, out.ty.bits(), &out.as_bits(), &[Operand::Tensor(&source.as_bits())])
    }

    /// Sets every element to `number`, converted to the tensor's type.
    pub fn set(&self, out: &Tensor, number: Scalar) -> Result<()> {
        self.map(&IDENTITY, out.ty, out, &[Operand::Scalar(number)])
    }

    /// Sets every element to the low bytes of `bits`.
    pub fn fill(&self, out: &Tensor, bits: i64) -> Result<()> {
        self.set(&out.as_bits(), Scalar::Integer(bits))
    }
}

/// A GPU concatenates this many inputs in one launch, as a launch costs more than a small copy.
const INPUTS_PER_LAUNCH: usize = 4;

fn cat(call: &Call) -> Result<()> {
    let (out, axis, mut filled) = (call.tensor(0)?, call.integer(1)? as usize, 0);
    let mut parts = (2..call.values.len()).map(|index| call.tensor(index)).collect::<Result<Vec<_>>>()?;
    parts.retain(|part| part.count() > 0);
    let one_at_a_time = call.context.is_cpu || parts.iter().any(|part| part.ty != out.ty);
    for group in parts.chunks(if one_at_a_time { 1 } else { INPUTS_PER_LAUNCH }) {
        let slice = out.narrow(axis, filled, group.iter().map(|part| part.sizes[axis]).sum());
        filled += slice.sizes[axis];
        match group {
            [part] => call.context.copy(&slice, part)?,
            _ => join(call.context, &slice, axis, group)?,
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
    // With fewer inputs, the last one fills the spare slots, which are never read.
    let parts: [_; INPUTS_PER_LAUNCH] =
        std::array::from_fn(|index| parts[index.min(parts.len() - 1)].as_bits());
    let along = unit_strides(out.rank(), axis);
    let (mut inputs, mut end) = (vec![Offset(&along)], 0);
    for part in &parts {
        let before = Size(end * part.strides[axis]);
        end += part.sizes[axis] as isize;
        inputs.extend([Buffer(part), Offset(&part.strides), before, Size(end)]);
    }
    context.map(&JOIN, out.ty.bits(), &out.as_bits(), &inputs)
}

fn flip(call: &Call) -> Result<()> {
    let mut source = call.tensor(1)?.clone();
    for &axis in call.integers(2)? {
        source = source.flip(axis as usize);
    }
    call.context.copy(call.tensor(0)?, &source)
}

fn arange(call: &Call) -> Result<()> {
    const RAMP: Map = Map::new("out", "start step index", "start + step * index");
    let out = call.tensor(0)?;
    let ty = if out.ty.is_real() { out.ty } else { Type::I64 };
    call.context.map(&RAMP, ty, out, &[call.operand(1), call.operand(2), Operand::Index])
}

fn triangle(call: &Call) -> Result<()> {
    const BAND: Map =
        Map::new("out", "source distance min_distance", "distance >= min_distance ? source : 0");
    let (out, source) = (call.tensor(0)?.as_bits(), call.tensor(1)?.as_bits());
    require(out.rank() >= 2, "it needs matrices")?;
    let side = if call.is_set(3)? { 1 } else { -1 };
    let min_distance = Operand::Long(call.integer(2)?.saturating_mul(side as i64));
    call.context.map(&BAND, out.ty, &out, &[Operand::Tensor(&source), Offset(&[-side, side]), min_distance])
}

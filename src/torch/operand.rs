//! The operands of a map or a reduction: what each name in its statements stands for.

use super::loop_nest::{Dimension, LoopNest, MAX_STRIDED};
use super::types::{Scalar, Type};
use super::view::Tensor;
use crate::backend::opencl::Parameter;
use crate::error::{Error, Result};
use crate::problem::dense_strides;

#[derive(Debug, Clone, Copy)]
pub enum Operand<'a> {
    /// The tensor's element at the current index, converted to `T`. An input is broadcast.
    Tensor(&'a Tensor),
    /// Like `Tensor`, but not converted.
    Raw(&'a Tensor),
    /// Random access: `name(offset)` loads an element in the tensor's own type, and `set_name(offset, value)`
    /// stores one. The statements must keep offsets in range, and must not race with other work-items.
    Buffer(&'a Tensor),
    /// A `T`.
    Scalar(Scalar),
    /// An `index_t`.
    Size(isize),
    /// A `long`.
    Long(i64),
    /// The dot product of the current coordinates and these strides, as an `index_t`. If there are fewer strides
    /// than dimensions, they apply to the last ones.
    Offset(&'a [isize]),
    /// The current row-major index.
    Index,
    /// An input that reads as zero, or an output that is not stored. The macro `has_name` is false only for this
    /// kind.
    Absent,
}

/// The innermost stride that a kernel is specialised for. Other strides take a slower path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum InnerStride {
    Zero,
    One,
    Any,
}

impl InnerStride {
    pub fn along(inner: &Dimension, slot: usize) -> Self {
        if inner.size > 1 && inner.strides[slot] == 0 { Self::Zero } else { Self::One }
    }
}

/// The part of an operand that is known when its kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Element { ty: Type, is_raw: bool, stride: InnerStride },
    Buffer(Type),
    Scalar,
    Size,
    Long,
    Offset,
    Absent,
}

impl Role {
    pub fn is_strided(self) -> bool {
        matches!(self, Self::Element { .. } | Self::Offset)
    }
}

/// A launch's operands, the outputs first.
pub struct Operands<'a> {
    pub outputs: &'a [Operand<'a>],
    pub inputs: &'a [Operand<'a>],
}

impl Operands<'_> {
    pub fn all(&self) -> impl Iterator<Item = &Operand<'_>> {
        self.outputs.iter().chain(self.inputs)
    }

    /// The dimensions of `sizes`, innermost first, with the strides of each strided operand.
    pub fn dimensions(&self, sizes: &[usize]) -> Result<Vec<Dimension>> {
        let mut dimensions: Vec<_> = sizes.iter().rev().map(|&size| Dimension::new(size)).collect();
        let mut slots = 0..MAX_STRIDED;
        for operand in self.all() {
            let dense;
            let (operand_sizes, strides) = match operand {
                Operand::Tensor(tensor) | Operand::Raw(tensor) => (&tensor.sizes[..], &tensor.strides[..]),
                Operand::Offset(strides) => (sizes, *strides),
                Operand::Index => {
                    dense = dense_strides(sizes);
                    (sizes, &dense[..])
                }
                _ => continue,
            };
            let slot = slots.next().expect("a kernel has too many operands");
            let mut pairs = operand_sizes.iter().rev().zip(sizes.iter().rev());
            if operand_sizes.len() > sizes.len() || pairs.any(|(&given, &size)| given != size && given != 1) {
                let why = format!("a tensor of {operand_sizes:?} does not broadcast to {sizes:?}");
                return Err(Error::Invalid(why));
            }
            let axes = operand_sizes.iter().rev().zip(strides.iter().rev());
            for (dimension, (&size, &stride)) in dimensions.iter_mut().zip(axes) {
                dimension.strides[slot] = if size == 1 { 0 } else { stride };
            }
        }
        Ok(dimensions)
    }

    /// `expected` gives the innermost stride of the strided operand in a slot.
    pub fn roles(&self, expected: impl Fn(usize) -> InnerStride) -> Vec<Role> {
        let role_of = |operand: &Operand, slot| match *operand {
            Operand::Tensor(tensor) => Role::Element { ty: tensor.ty, is_raw: false, stride: expected(slot) },
            Operand::Raw(tensor) => Role::Element { ty: tensor.ty, is_raw: true, stride: expected(slot) },
            Operand::Buffer(tensor) => Role::Buffer(tensor.ty),
            Operand::Scalar(_) => Role::Scalar,
            Operand::Size(_) => Role::Size,
            Operand::Long(_) => Role::Long,
            Operand::Offset(_) | Operand::Index => Role::Offset,
            Operand::Absent => Role::Absent,
        };
        let mut slot = 0;
        let roles = self.all().map(|operand| {
            let role = role_of(operand, slot);
            slot += usize::from(role.is_strided());
            role
        });
        roles.collect()
    }

    /// Whether an index or an offset may overflow 32 bits, with a margin for the last work-group's overshoot.
    pub fn need_64_bits(&self, nests: &[&LoopNest]) -> bool {
        let max_offset = |operand: &Operand| match operand {
            Operand::Buffer(tensor) => tensor.max_offset(),
            Operand::Size(size) => size.unsigned_abs(),
            _ => 0,
        };
        let of_nests = nests.iter().map(|nest| nest.max_offset()).sum();
        self.all().map(max_offset).fold(of_nests, usize::max) >= 3 << 29
    }

    /// The bytes of each scalar operand, for `parameters` to borrow.
    pub fn numbers(&self, ty: Type) -> Vec<[u8; 8]> {
        let bytes = |operand: &Operand| match *operand {
            Operand::Scalar(scalar) => scalar.to_bytes(ty),
            Operand::Size(size) => (size as i64).to_le_bytes(),
            Operand::Long(long) => long.to_le_bytes(),
            _ => [0; 8],
        };
        self.all().map(bytes).collect()
    }

    pub fn parameters<'a>(
        &'a self,
        numbers: &'a [[u8; 8]],
        ty: Type,
        index: Type,
    ) -> impl Iterator<Item = Parameter<'a>> {
        self.all().zip(numbers).filter_map(move |(operand, number)| match operand {
            Operand::Tensor(tensor) | Operand::Raw(tensor) | Operand::Buffer(tensor) => {
                Some(Parameter::Address(tensor.start))
            }
            Operand::Scalar(_) => Some(Parameter::Bytes(&number[..ty.bytes()])),
            Operand::Size(_) => Some(Parameter::Bytes(&number[..index.bytes()])),
            Operand::Long(_) => Some(Parameter::Bytes(number)),
            Operand::Offset(_) | Operand::Index | Operand::Absent => None,
        })
    }
}

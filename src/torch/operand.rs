//! What a name in a kernel's statements stands for.

use super::types::{Scalar, Type};
use super::view::Tensor;
use super::walk::{Dimension, MOST_WALKED, Walk};
use crate::backend::opencl::Parameter;
use crate::error::{Error, Result};
use crate::problem::dense_strides;

#[derive(Debug, Clone, Copy)]
pub enum Operand<'a> {
    /// This place's element, as a `T`. An input is broadcast.
    Tensor(&'a Tensor),
    /// Likewise, but in the tensor's own type.
    Raw(&'a Tensor),
    /// Any element: `name(offset)` loads one in the tensor's own type, and `set_name(offset, value)` stores one.
    /// The statements answer for the offset, and for no place writing what another reads.
    Whole(&'a Tensor),
    /// A `T`.
    Scalar(Scalar),
    /// An `index_t`.
    Size(isize),
    /// A `long`.
    Long(i64),
    /// The sum of this place's coordinates, each times its step: an `index_t`. Missing steps are the first ones.
    Position(&'a [isize]),
    /// This place's row-major index.
    Index,
    /// An input that is zero, or an output that is not stored. `has_name` is false for it alone.
    Absent,
}

/// How a program expects an operand to move along the innermost dimension. It serves other steps more slowly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Zero,
    One,
    Any,
}

impl Step {
    pub fn along(inner: &Dimension, slot: usize) -> Self {
        if inner.size > 1 && inner.steps[slot] == 0 { Self::Zero } else { Self::One }
    }
}

/// As much of an operand as its program depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Element { ty: Type, is_raw: bool, step: Step },
    Whole(Type),
    Scalar,
    Size,
    Long,
    Position,
    Absent,
}

impl Role {
    pub fn is_walked(self) -> bool {
        matches!(self, Self::Element { .. } | Self::Position)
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

    /// The dimensions of `sizes`, innermost first, with each walked operand's steps.
    pub fn dimensions(&self, sizes: &[usize]) -> Result<Vec<Dimension>> {
        let mut dimensions: Vec<_> = sizes.iter().rev().map(|&size| Dimension::new(size)).collect();
        let mut slots = 0..MOST_WALKED;
        for operand in self.all() {
            let dense;
            let (own_sizes, steps) = match operand {
                Operand::Tensor(tensor) | Operand::Raw(tensor) => (&tensor.sizes[..], &tensor.steps[..]),
                Operand::Position(steps) => (sizes, *steps),
                Operand::Index => {
                    dense = dense_strides(sizes);
                    (sizes, &dense[..])
                }
                _ => continue,
            };
            let slot = slots.next().expect("a kernel has too many operands");
            let mut pairs = own_sizes.iter().rev().zip(sizes.iter().rev());
            if own_sizes.len() > sizes.len() || pairs.any(|(&own, &size)| own != size && own != 1) {
                return Err(Error::Invalid(format!(
                    "a tensor of {own_sizes:?} does not broadcast to {sizes:?}"
                )));
            }
            for ((dimension, &size), &step) in
                dimensions.iter_mut().zip(own_sizes.iter().rev()).zip(steps.iter().rev())
            {
                dimension.steps[slot] = if size == 1 { 0 } else { step };
            }
        }
        Ok(dimensions)
    }

    /// `expected` gives the step of the walked operand in a slot.
    pub fn roles(&self, expected: impl Fn(usize) -> Step) -> Vec<Role> {
        let role = |operand: &Operand| match *operand {
            Operand::Tensor(tensor) => Role::Element { ty: tensor.ty, is_raw: false, step: Step::Any },
            Operand::Raw(tensor) => Role::Element { ty: tensor.ty, is_raw: true, step: Step::Any },
            Operand::Whole(tensor) => Role::Whole(tensor.ty),
            Operand::Scalar(_) => Role::Scalar,
            Operand::Size(_) => Role::Size,
            Operand::Long(_) => Role::Long,
            Operand::Position(_) | Operand::Index => Role::Position,
            Operand::Absent => Role::Absent,
        };
        let mut roles: Vec<_> = self.all().map(role).collect();
        for (slot, role) in roles.iter_mut().filter(|role| role.is_walked()).enumerate() {
            if let Role::Element { step, .. } = role {
                *step = expected(slot);
            }
        }
        roles
    }

    /// Whether a place or an offset may be too large for 32 bits. There is room for a launch to overshoot.
    pub fn are_wide(&self, walks: &[&Walk]) -> bool {
        let reach = |operand: &Operand| match operand {
            Operand::Whole(tensor) => tensor.reach(),
            Operand::Size(size) => size.unsigned_abs(),
            _ => 0,
        };
        let walked = walks.iter().map(|walk| walk.reach()).sum();
        self.all().map(reach).fold(walked, usize::max) >= 3 << 29
    }

    /// Room for the numbers among them, which `parameters` borrows.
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
            Operand::Tensor(tensor) | Operand::Raw(tensor) | Operand::Whole(tensor) => {
                Some(Parameter::Address(tensor.start))
            }
            Operand::Scalar(_) => Some(Parameter::Bytes(&number[..ty.bytes()])),
            Operand::Size(_) => Some(Parameter::Bytes(&number[..index.bytes()])),
            Operand::Long(_) => Some(Parameter::Bytes(number)),
            Operand::Position(_) | Operand::Index | Operand::Absent => None,
        })
    }
}

//! The operators of a network's layers, forward and backward. python/csrc/layers calls them by name.
//!
//! Each takes its results first. A kernel with random access takes its bounds from the tensor's own sizes, so no
//! shape or index can make it read or write out of range.

pub mod attention;
pub mod cells;
pub mod convolution;
pub mod indexing;
pub mod losses;
pub mod norms;
pub mod pools;
pub mod products;
pub mod resampling;

use super::checks::require;
use crate::error::Result;
use crate::torch::{Call, Operand, Scalar, Tensor};

impl Call<'_> {
    /// `N` consecutive tensor arguments.
    fn tensors<const N: usize>(&self, first: usize) -> Result<[&Tensor; N]> {
        let mut tensors = [self.tensor(first)?; N];
        for (offset, tensor) in tensors.iter_mut().enumerate() {
            *tensor = self.tensor(first + offset)?;
        }
        Ok(tensors)
    }

    /// An optional tensor. A scalar is an error, as it may stand for a zero-dimensional CPU tensor.
    fn maybe_tensor(&self, index: usize) -> Result<Option<&Tensor>> {
        if matches!(self.operand(index), Operand::Absent) { Ok(None) } else { self.tensor(index).map(Some) }
    }

    /// A per-axis argument such as a stride. A single number applies to all `N` axes.
    fn per_axis<const N: usize>(&self, index: usize) -> Result<[usize; N]> {
        let given = self.integers(index)?;
        let is_sound = (given.len() == 1 || given.len() == N) && given.iter().all(|&number| number >= 0);
        require(is_sound, "it needs one number, or one for each axis, and none that is negative")?;
        Ok(std::array::from_fn(|axis| given[axis % given.len()] as usize))
    }
}

fn real(number: f64) -> Operand<'static> {
    Operand::Scalar(Scalar::Real(number))
}

fn size(number: usize) -> Operand<'static> {
    Operand::Size(number as isize)
}

fn optional(tensor: Option<&Tensor>) -> Operand<'_> {
    tensor.map_or(Operand::Absent, Operand::Tensor)
}

//! The operators of a network's layers, forward and backward. python/csrc/layers calls them by name.
//!
//! Each takes its results first. Where a kernel finds its own way in a tensor, the bounds come from that tensor's
//! sizes, so that no shape or index can lead it outside.

pub mod attention;
pub mod cells;
pub mod convolution;
pub mod indexing;
pub mod losses;
pub mod norms;
pub mod pools;
pub mod products;
pub mod resampling;

use super::{declined, only_real, require};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::operand::Operand;
use crate::torch::types::{Scalar, Type};
use crate::torch::view::Tensor;

impl Call<'_> {
    /// `N` tensors in a row.
    fn tensors<const N: usize>(&self, first: usize) -> Result<[&Tensor; N]> {
        let mut tensors = [self.tensor(first)?; N];
        for (offset, tensor) in tensors.iter_mut().enumerate() {
            *tensor = self.tensor(first + offset)?;
        }
        Ok(tensors)
    }

    /// A number is an error, as it may have been a tensor of the CPU's.
    fn maybe_tensor(&self, index: usize) -> Result<Option<&Tensor>> {
        if matches!(self.operand(index), Operand::Absent) { Ok(None) } else { self.tensor(index).map(Some) }
    }

    /// A number for each of `N` axes, where one number stands for all.
    fn each<const N: usize>(&self, index: usize) -> Result<[usize; N]> {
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

/// The type that all have.
fn same_type<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Type> {
    let mut types = tensors.into_iter().map(|tensor| tensor.ty);
    let first = types.next().unwrap_or(Type::F32);
    match types.find(|&ty| ty != first) {
        Some(other) => declined(format!("it has no kernel for {first} with {other}")),
        None => Ok(first),
    }
}

/// The real type that all have.
fn real_type<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Type> {
    only_real(same_type(tensors)?)
}

fn require_sizes(name: &str, tensor: &Tensor, sizes: &[usize]) -> Result<()> {
    if tensor.sizes == sizes {
        return Ok(());
    }
    require(false, &format!("{name} must have the sizes {sizes:?}, not {:?}", tensor.sizes))
}

//! Checks of an operator's arguments.

use crate::error::{Error, Result};
use crate::torch::{Tensor, Type};

/// Makes the layer fall back to the CPU, which either runs the call or raises PyTorch's own error.
pub fn unsupported<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Unsupported(why.into()))
}

pub fn no_kernel_for<T>(ty: Type) -> Result<T> {
    unsupported(format!("it has no kernel for {ty}"))
}

pub fn only_real(ty: Type) -> Result<Type> {
    if ty.is_real() { Ok(ty) } else { no_kernel_for(ty) }
}

pub fn require(holds: bool, why_not: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(why_not.into())) }
}

/// The tensors' common type. Mixed types fall back to the CPU.
pub fn same_type<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Type> {
    let mut types = tensors.into_iter().map(|tensor| tensor.ty);
    let first = types.next().unwrap_or(Type::F32);
    match types.find(|&ty| ty != first) {
        Some(other) => unsupported(format!("it has no kernel for {first} with {other}")),
        None => Ok(first),
    }
}

/// Like `same_type`, but the type must be floating-point.
pub fn real_type<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Type> {
    only_real(same_type(tensors)?)
}

pub fn require_sizes(name: &str, tensor: &Tensor, sizes: &[usize]) -> Result<()> {
    if tensor.sizes == sizes {
        return Ok(());
    }
    require(false, &format!("{name} must have the sizes {sizes:?}, not {:?}", tensor.sizes))
}

//! Strided tensors on OpenCL devices: what the PyTorch layer runs.
//!
//! Two templates make the kernels. A [`map::Map`] runs statements at every element, and a [`reduce::Reduction`]
//! folds an expression over dimensions. The [`operators`] are made of those.

mod call;
mod capi;
mod context;
mod map;
mod operand;
pub mod operators;
mod reduce;
mod source;
mod strided;
mod types;
mod view;
mod walk;

pub use call::{Call, Value};
pub use context::{Context, device_count};
pub use types::{Scalar, Type};
pub use view::Tensor;

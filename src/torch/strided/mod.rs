//! GEMMs and convolutions on OpenCL tensors of any strides, whose addresses change from call to call.

mod contraction;
mod convolution;
mod experts;
mod gemm;
#[cfg(test)]
mod tests;

pub use convolution::{Convolution, Pass};
pub use gemm::{Strided, StridedGemm};

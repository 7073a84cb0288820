//! A plan bound to memory. GEMM groups, experts, networks and RNNs each build an [`Executable`], which runs them.

#[cfg(any(feature = "harness", feature = "torch"))]
pub mod caller_workspace;
mod executable;
mod gemms;
mod launch;
#[cfg(feature = "harness")]
mod located;
mod network;
mod operands;
mod overlap;
mod panels;
mod recurrent;
#[cfg(test)]
pub mod tests;
mod weights;

pub use executable::Executable;
#[cfg(feature = "torch")]
pub use launch::grid_of;
pub use operands::ProblemBuffers;
pub use weights::{ALIGNMENT, Array, require_range, upload_arrays};
#[cfg(feature = "harness")]
pub use {
    located::BoundProblem,
    weights::{packed_filters, round_into},
};

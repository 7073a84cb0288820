//! A plan bound to memory. GEMM groups, experts, networks and RNNs each build an [`Executable`], which runs them.

#[cfg(feature = "torch")]
pub mod caller_workspace;
mod executable;
mod gemms;
mod launch;
mod network;
mod operands;
mod overlap;
mod recurrent;
#[cfg(test)]
pub mod tests;
mod weights;

pub use executable::Executable;
pub use launch::grid_of;

pub use operands::{Located, Views};
pub use weights::{ALIGNMENT, packed_filters, require_range, round_into, upload_all};

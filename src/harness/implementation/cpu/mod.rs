//! The baselines that run on the CPU's cores.

mod activations;
mod baselines;
mod cblas;
mod gemm_crate;
mod libraries;
mod library;
mod libxsmm;
mod network;
mod onednn;
mod recurrent;
mod routine;
mod schedule;
#[cfg(test)]
mod tests;

pub use baselines::BUILT_IN;
pub(super) use baselines::implementations;
pub use gemm_crate::LIBRARY_VERSION;
pub use libraries::{LIBRARIES, are_libraries_held, variables};
use library::Opened;
pub use schedule::Drive;

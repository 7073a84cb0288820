//! The baselines that run on the CPU's cores.

mod activations;
mod adapter;
mod baselines;
mod cblas;
mod gemm_crate;
mod interface;
mod libraries;
mod libxsmm;
mod network;
mod onednn;
mod recurrent;
mod schedule;
#[cfg(test)]
mod tests;

pub use baselines::BUILT_IN;
pub(super) use baselines::implementations;
pub use gemm_crate::GEMM_CRATE_VERSION;
pub use libraries::{LIBRARIES, is_isa_capped, worker_environment};
pub use schedule::CpuStrategy;

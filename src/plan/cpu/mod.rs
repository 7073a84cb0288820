//! The planner for CPUs.

#[cfg(feature = "harness")]
mod alternatives;
pub mod cost;
mod planner;

pub use planner::CpuPlanner;

//! Calls on the caller's operands, workspace and stream, all of which may differ each time, as PyTorch's do.
//!
//! Each call builds an executable, runs it once and drops it. Its tables travel as the arguments of setup kernels, so
//! a graph that captures a call needs nothing of it afterwards, not even its plan.

mod call;
mod gemms;
#[cfg(feature = "torch")]
mod rnn;

pub use call::Call;
pub use gemms::ExpertsPlan;
#[cfg(feature = "torch")]
pub use rnn::{RnnPlan, RnnSpec};

//! Verifies and times implementations.

mod channel;
mod floor;
mod idle;
mod interleave;
mod network;
mod pace;
mod reference;
mod rotation;
mod serve;
mod statistics;
#[cfg(test)]
mod tests;
mod timer;
mod tolerance;
mod trial;
mod tune;
mod watch;
mod worker;
mod workload;

pub use rotation::Rotation;
pub use serve::{WORKER_COMMAND, serve};
pub use trial::{Trial, Wishes};
pub use tune::Tried;
pub use worker::{Entry, Worker};
#[cfg(test)]
pub use {network::Network, reference::Reference, workload::Workload};

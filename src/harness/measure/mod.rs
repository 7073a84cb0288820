//! Verifies and times implementations.

mod channel;
mod floor;
mod idle;
mod interleave;
mod pace;
mod rotation;
mod serve;
mod statistics;
#[cfg(test)]
mod tests;
mod timer;
mod trial;
mod tune;
mod watch;
mod worker;

pub use rotation::Rotation;
pub use serve::{WORKER_COMMAND, serve};
pub use trial::{Options, Trial};
pub use tune::Tried;
pub use worker::{Entry, Worker};

//! Verifies and times implementations.

mod reference;
mod statistics;
#[cfg(test)]
mod tests;
mod timer;
mod tolerance;
mod trial;
mod tune;
mod worker;
mod workload;

pub use trial::{Trial, Wishes};
pub use worker::{WORKER_COMMAND, Worker, serve};
#[cfg(test)]
pub use {reference::Reference, workload::Workload};

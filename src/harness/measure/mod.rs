//! Chooses a device and implementations, and verifies, times and tunes them in a worker process.

pub mod arguments;
mod calibrate;
mod canary;
mod channel;
mod config;
pub mod discovery;
mod floor;
mod floor_probes;
mod floors;
mod idle;
mod infer;
mod interleave;
mod kernel_cases;
mod kernel_check;
mod launch_timing;
mod monitor;
mod probe;
mod rotation;
mod selection;
mod serve;
mod statistics;
mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod timer;
mod trial;
mod tune;
mod tune_network;
mod tuner;
mod worker;
mod workload;

pub use calibrate::{CalibrationReport, Calibrator, SearchedLaunch, calibrate};
pub use channel::WORKER_COMMAND;
pub use config::RunConfig;
pub use floor_probes::FloorProbe;
pub use floors::{FLOOR_TIMEOUT, floor_implementations};
pub use infer::Inference;
pub use kernel_check::{CHECK_TIMEOUT, CheckStatus, KernelCheck, check_kernel, kernels_to_check};
pub use probe::Prober;
pub use serve::serve;
pub use sweep::{Destination, Progress, sweep};
pub use target::{NO_GPU_NOTICE, Target, emulation_forecast};
pub use tune::Search;
pub use tuner::Tuner;
pub use worker::Worker;

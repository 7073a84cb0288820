//! Reads the tuning cache: what was measured on each device. docs/reference/tuning.md describes the format.
//!
//! Only the harness writes it.

mod cache;
mod entry;
#[cfg(test)]
mod tests;

pub use cache::planner_for;
#[cfg(feature = "harness")]
pub use {
    cache::{Contents, FORMAT_VERSION, ReadError, TuningCache},
    entry::{DeviceEntry, TunedAlgorithm, TunedDevice, TunedGroup, TunedRnn},
};

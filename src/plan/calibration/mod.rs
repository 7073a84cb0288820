//! The cost model's constants as fitted to one device. docs/reference/calibration.md explains the method.

mod constants;
#[cfg(feature = "harness")]
mod fit;
#[cfg(feature = "harness")]
mod least_squares;
#[cfg(test)]
mod replay;
#[cfg(feature = "harness")]
mod subject;
#[cfg(test)]
mod tests;

pub use constants::Calibration;
pub(super) use constants::{Constants, named_constants};
#[cfg(feature = "harness")]
pub use {
    fit::{Accuracy, TimedSubject},
    subject::{Configuration, KernelSet, Subject, Work},
};

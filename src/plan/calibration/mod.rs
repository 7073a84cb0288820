//! The cost model's constants as fitted to one device.

mod constants;
#[cfg(test)]
mod replay;

pub use constants::Calibration;
pub(super) use constants::{Constants, named_constants};

//! Times launches on a device, and fits the cost model's constants to them.

mod calibrator;
mod log;
mod report;
mod search;
mod set_timings;
mod shapes;

pub use calibrator::{Calibrator, calibrate};
pub use report::CalibrationReport;
pub use search::SearchedLaunch;

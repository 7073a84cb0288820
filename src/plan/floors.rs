//! What a device was measured to reach at best.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A figure is missing until it has been measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Floors {
    /// The time of a launch that does almost nothing, among others in a row.
    pub launch_us: Option<f64>,
    /// The bandwidth of memory.
    pub gigabytes_per_second: Option<f64>,
    /// The matrix rate, by the type's name.
    pub gflops: BTreeMap<String, f64>,
}

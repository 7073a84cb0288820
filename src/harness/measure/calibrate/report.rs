//! What a calibration found.

use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

use crate::plan::{Accuracy, KernelSet};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CalibrationReport {
    /// The time that the timings took.
    pub seconds: f64,
    pub sets: Vec<SetReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SetReport {
    #[serde(flatten)]
    pub set: KernelSet,
    pub shapes: usize,
    pub timings: usize,
    /// The accuracy of the default constants, and of the fitted ones on held-out shapes. None with too few shapes.
    pub accuracy: Option<[Accuracy; 2]>,
    pub is_kept: bool,
    /// The last launch that faulted or hung, if any did.
    pub error: Option<String>,
}

impl CalibrationReport {
    /// One line.
    pub fn summary(&self) -> String {
        let kept = Vec::from_iter(self.sets.iter().filter(|set| set.is_kept).filter_map(|set| set.accuracy));
        let mut line = format!("kept for {} of {} kinds of work", kept.len(), self.sets.len());
        if !kept.is_empty() {
            let [before, after] = [0, 1].map(|at| kept.iter().map(|both| both[at].error).geometric_mean());
            line += &format!("; on held-out shapes the model is off by {after:.2}x, and was by {before:.2}x");
        }
        line
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        self.sets
            .iter()
            .filter_map(|set| Some(format!("{}: a launch failed: {}", set.set, set.error.as_ref()?)))
    }
}

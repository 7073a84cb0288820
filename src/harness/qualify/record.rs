//! `qualify.json`: what has been done on a device, apart from the timed stages, which are ordinary runs beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::scrub::Private;
use crate::harness::measure::KernelCheck;
use crate::harness::store::{Provenance, Status, cannot_write, replace};
use crate::harness::workload::text::printable;
use crate::plan::Floors;

/// The version of the directory's layout, of `qualify.json` and of `summary.json`.
pub const FORMAT_VERSION: u32 = 1;

pub const RECORD: &str = "qualify.json";
/// The tuning cache that the stages plan with. It has no tuned winners.
pub const CACHE: &str = "tuning.json";
/// A copy of that cache, with the winners that the tuning stages found.
pub const TUNED_CACHE: &str = "tuned.json";
pub const CALIBRATION_TIMINGS: &str = "calibration-timings.jsonl";
pub const LOGS: &str = "logs";
/// Holds the stages that had to begin again. They are not in the archive.
pub const SUPERSEDED: &str = "superseded";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub format_version: u32,
    pub environment: Provenance,
    pub choices: Choices,
    /// Every step for this device, in order.
    pub steps: Vec<String>,
    pub finished: BTreeSet<String>,
    /// Why a step could not run, by step.
    pub errors: BTreeMap<String, String>,
    /// The time spent so far, by step.
    pub seconds: BTreeMap<String, f64>,
    /// The seconds that a kernel, floor, group or command had run for when the budget ended.
    pub cut_off: BTreeMap<String, f64>,
    /// Those that were left out, because no more time than that remained.
    pub postponed: BTreeSet<String>,
    pub kernel_count: usize,
    pub kernels: Vec<KernelCheck>,
    pub floors: Floors,
    pub probes: Vec<Probe>,
    pub calibration: Option<Calibrated>,
    pub tuned: Vec<Tuned>,
    pub commands: Vec<Ran>,
    /// The names to keep out of the archive, from every machine that has worked in the directory.
    #[serde(default, skip_serializing_if = "Private::is_empty")]
    pub private: Private,
}

/// The flags that decide what step 4 times.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub groups: Vec<String>,
    /// Each is `NAME=FILE`.
    pub plugins: Vec<String>,
    pub seed: u32,
}

/// One attempt to measure a floor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Probe {
    pub floor: String,
    pub is_measured: bool,
    /// What measured it, or why nothing did.
    pub note: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Calibrated {
    pub is_kept: bool,
    pub summary: String,
    pub report: serde_json::Value,
}

/// The search of one group.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tuned {
    pub stage: String,
    /// The suite and the group.
    pub name: String,
    pub status: Status,
    /// The time of the planner's choice, and then the winner's.
    pub times_us: Option<[f64; 2]>,
    /// The winner, or why there is none.
    pub note: String,
}

/// A command that ran to its end. Its output is in the stage's log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ran {
    pub stage: String,
    pub name: String,
    pub status: Status,
    pub seconds: f64,
    pub note: String,
}

impl Record {
    pub fn is_in(directory: &Path) -> bool {
        directory.join(RECORD).is_file()
    }

    pub fn read(directory: &Path) -> Result<Self, String> {
        let path = directory.join(RECORD);
        let bytes = fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let damaged = |why: String| format!("{} is damaged: {}", path.display(), printable(&why));
        let value: serde_json::Value =
            serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string()))?;
        if let Some(newer) =
            value["format_version"].as_u64().filter(|&version| version > FORMAT_VERSION.into())
        {
            return Err(format!("{} has format {newer}, which needs a newer wavefill", path.display()));
        }
        let record: Self = serde_json::from_value(value).map_err(|error| damaged(error.to_string()))?;
        // A step's name is also a directory's, and a repeated one would be read again each time.
        let mut seen = BTreeSet::new();
        let is_plain = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        match record.steps.iter().find(|name| !is_plain(name) || !seen.insert(*name)) {
            Some(name) => Err(damaged(format!("{name:?} is not a step's name, or is listed twice"))),
            None => Ok(record),
        }
    }

    pub fn write(&self, directory: &Path) -> Result<(), String> {
        let path = directory.join(RECORD);
        replace(&path, &to_json(self)).map_err(|error| cannot_write(&path, error))
    }

    /// The device's name, as files are called after it.
    pub fn device_stem(&self) -> String {
        let name = self.environment.device.name.to_ascii_lowercase().replace("(r)", "").replace("(tm)", "");
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let stem = String::from_iter(Vec::from_iter(words.take(6)).join("-").chars().take(48));
        if stem.is_empty() { "device".into() } else { stem }
    }

    pub fn archive_name(&self) -> String {
        self.device_stem() + ".tar.gz"
    }
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    (serde_json::to_string_pretty(value).expect("every key is a string") + "\n").into_bytes()
}

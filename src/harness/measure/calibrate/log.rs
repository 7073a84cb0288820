//! Calibration's timings, as lines of JSON. Each is appended when it is taken, so that a later run goes on from them.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::harness::measure::launch_timing::Launch;
use crate::harness::store::cannot_write;
use crate::plan::{KernelSet, TunedChoice};
use crate::tuning::TunedDevice;

/// Many times what a calibration writes.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub set: KernelSet,
    /// The work that the shape was drawn for.
    pub flop: f64,
    pub launch: Launch,
    /// The time spent sampling, and that charged to the budget.
    pub sampling_seconds: f64,
    pub seconds: f64,
    pub times_us: Vec<(TunedChoice, f64)>,
    /// Why there are no times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether that is a fault or a hang, and not something that the device lacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fault: bool,
}

pub struct Log(File, PathBuf);

impl Log {
    /// Also returns the records that the file has. Its first line is `device`, which names the card and the kernels.
    pub fn open(path: &Path, device: &TunedDevice) -> Result<(Self, Vec<Record>), String> {
        let (heading, mut bytes) = (serde_json::to_vec(device).expect("its keys are strings"), Vec::new());
        let mut open = || -> io::Result<_> {
            let file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
            if !file.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            (&file).take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| file)
        };
        let mut log = Self(open().map_err(|error| cannot_write(path, error))?, path.into());
        // A run that was killed may have left part of a line.
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let mut lines = bytes[..whole].split(|&byte| byte == b'\n');
        let is_ours = match lines.next().filter(|_| whole > 0) {
            Some(first) => serde_json::from_slice(first).is_ok_and(|named: TunedDevice| named == *device),
            None => heading.starts_with(&bytes),
        };
        if !is_ours || bytes.len() as u64 > MAX_BYTES {
            return Err(format!(
                "{} does not hold the timings of this device and build; name another file",
                path.display()
            ));
        }
        log.0.set_len(whole as u64).map_err(|error| cannot_write(path, error))?;
        if whole == 0 {
            log.append(device)?;
        }
        // A damaged record costs only the time to take another.
        Ok((log, lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()))
    }

    pub fn append(&mut self, line: &impl Serialize) -> Result<(), String> {
        let text = serde_json::to_string(line).expect("its keys are strings") + "\n";
        self.0.write_all(text.as_bytes()).map_err(|error| cannot_write(&self.1, error))
    }
}

//! Stored results. docs/results.md describes the format.

mod directory;
mod tuning;

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

pub use directory::{RunDirectory, as_text, rounded};
use serde::{Deserialize, Serialize};
pub use tuning::{Tuned, TunedDevice, TuningCache};

use crate::plan::Timeline;
use crate::suite::Group;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Verified and timed.
    Ok,
    /// Verified, with no time.
    Verified,
    Wrong,
    Unsupported,
    Failed,
}

impl Status {
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Wrong | Self::Failed)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// How a time was taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Device events around a replayed graph.
    Graph,
    /// Device events around calls queued on a held stream.
    Queue,
    /// The host's clock.
    Wall,
}

/// Microseconds for one call.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub median_us: f64,
    /// The median's 95% confidence interval.
    pub low_us: f64,
    pub high_us: f64,
    pub samples: usize,
    pub calls_per_sample: usize,
    pub method: Method,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Measured,
    Modelled,
}

impl fmt::Display for Basis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// What is known of one of our own launches, besides its time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaunchFacts {
    /// Resident waves over the most that the GPU can hold: the mean over the launch, and what the kernel allows.
    pub occupancy: f64,
    pub ceiling: f64,
    /// Of `occupancy` and `timeline`.
    pub basis: Basis,
    pub arch: String,
    pub modelled_us: f64,
    pub is_tuned: bool,
    pub timeline: Option<Timeline>,
}

/// What became of one implementation on one group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub timing: Option<Timing>,
    /// For one call, where every call plans and binds anew.
    pub with_planning_us: Option<f64>,
    /// The largest error, as a multiple of the tolerance.
    pub error: Option<f64>,
    pub launch: Option<LaunchFacts>,
    pub note: String,
}

impl Outcome {
    pub fn bare(status: Status, note: impl Into<String>) -> Self {
        Self { status, timing: None, with_planning_us: None, error: None, launch: None, note: note.into() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub suite: String,
    pub group: Rc<Group>,
    pub implementation: String,
    pub device: String,
    pub outcome: Outcome,
}

impl Row {
    pub fn gflops(&self, time_us: f64) -> f64 {
        self.group.flop() / time_us / 1e3
    }
}

/// What a run was made with.
#[derive(Debug, Serialize)]
pub struct Provenance {
    pub format_version: u32,
    pub wavefill_version: &'static str,
    pub started: String,
    pub command: Vec<String>,
    pub machine: Machine,
    pub device: DeviceRecord,
    /// Versions, by name.
    pub libraries: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Machine {
    pub os: String,
    pub kernel: String,
    pub cpu: String,
    pub cpu_threads: usize,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Serialize)]
pub struct DeviceRecord {
    pub id: String,
    pub name: String,
    pub arch: String,
    pub units: u32,
    pub memory_bytes: Option<u64>,
    pub kernel_compiler: Option<&'static str>,
}

impl Machine {
    /// Leaves out the host's name, since records are meant to be shared.
    pub fn this() -> Self {
        use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
        let wanted = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted).ok();
        let brand = system
            .iter()
            .flat_map(System::cpus)
            .map(|cpu| cpu.brand().trim())
            .find(|brand| !brand.is_empty());
        let installed = system.as_ref().map(System::total_memory);
        let allowed = system.as_ref().and_then(System::cgroup_limits).map(|limits| limits.total_memory);
        Self {
            os: System::long_os_version().unwrap_or_default(),
            kernel: System::kernel_long_version().unwrap_or_default(),
            cpu: brand.unwrap_or(std::env::consts::ARCH).into(),
            cpu_threads: rayon::current_num_threads(),
            memory_bytes: installed.into_iter().chain(allowed).filter(|&bytes| bytes > 0).min(),
        }
    }
}

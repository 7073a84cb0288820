//! Whatever is verified and timed: our kernels, and each baseline.

mod blas;
mod blaslt;
mod clblast;
pub mod cpu;
mod cublas;
mod lanes;
mod logged;
mod magma;
mod names;
mod network;
mod owned;
mod plugin;
mod race;
mod real;
mod rocblas;
mod searched;
mod stopwatch;
mod strategies;
mod venue;
mod wavefill;
mod wide_sums;

use std::any::Any;
use std::path::Path;

use blas::Blas;
pub use blas::load as load_blas;
pub use names::{Implementation, Peer, RnnAlgorithm, Strategy};
pub use network::{Executor, NetworkTask, modelled_network};
pub use race::{ON_PROGRESS, race};
use serde::{Deserialize, Serialize};
pub use stopwatch::{Lap, Stopwatch};
pub use venue::Venue;
pub use wavefill::modelled_facts;

use crate::backend::gpu::Gpu;
use crate::backend::{DeviceInfo, Queue};
use crate::error::{Error, Result};
use crate::exec::{Located, Views};
use crate::harness::store::LaunchFacts;
use crate::harness::workload::Origin;
use crate::plan::Chosen;

/// An implementation that is ready to compute one group.
pub trait Contender {
    /// Computes the group once. On a GPU it only enqueues, and the GPU's own stream ends up behind all of it.
    fn call(&self) -> Result<()>;

    fn clock(&self) -> Clock<'_>;

    /// Enqueues the poisoning of what its earlier calls left in scratch memory.
    fn forget(&self) -> Result<()> {
        Ok(())
    }

    /// For our own launches. Where blocks have a clock, it runs the work again, traced.
    fn launch_facts(&self, _wants_timeline: bool) -> Result<Option<LaunchFacts>> {
        Ok(None)
    }

    /// For the planner's own launch on a real device: by the host's clock, a call that plans, binds and runs, and one that
    /// only runs.
    fn with_planning_us(&self) -> Result<Option<[f64; 2]>> {
        Ok(None)
    }

    /// What sets it apart from others of its name.
    fn note(&self) -> Option<String> {
        None
    }

    /// Whether it promises the same bits on every call.
    fn repeats_exactly(&self) -> bool {
        false
    }

    /// The index of the library's kernel, if it runs just one.
    fn solution(&self) -> Option<i32> {
        None
    }

    /// Whether it may have changed its inputs, or put its work on another stream than the one that is timed.
    fn is_a_strangers(&self) -> bool {
        false
    }
}

/// How a implementation can be timed.
#[derive(Clone, Copy)]
pub enum Clock<'a> {
    /// It is emulated, and its time would mean nothing.
    None,
    Wall,
    /// The same, with a wait for the queue: OpenCL has no graph, and no clock that all its drivers keep alike.
    Waiting(&'a Queue),
    Gpu {
        gpu: &'a Gpu,
        launches_per_call: usize,
        can_be_captured: bool,
    },
}

/// Where our kernels run.
#[derive(Clone, Copy)]
pub struct Site<'a>(&'a Queue);

impl<'a> Site<'a> {
    fn gpu(self) -> Option<&'a Gpu> {
        (&*self.0.device as &dyn Any).downcast_ref()
    }

    fn clock(self, launches_per_call: usize, can_be_captured: bool) -> Clock<'a> {
        match (self.gpu(), self.0.device.info()) {
            (Some(gpu), _) => Clock::Gpu { gpu, launches_per_call, can_be_captured },
            (_, DeviceInfo { is_emulated: true, .. }) => Clock::None,
            (_, DeviceInfo { has_host_memory: true, .. }) => Clock::Wall,
            _ => Clock::Waiting(self.0),
        }
    }
}

/// An implementation's ways to compute one group. All must be right, and the fastest stands for it.
pub type Variants<'a> = Vec<Box<dyn Contender + 'a>>;

/// The first refusal among an implementation's variants. It counts only if no variant is left.
#[derive(Default)]
struct FirstRefusal(Option<Error>);

impl FirstRefusal {
    /// None for a refusal. Any other error ends the implementation.
    fn sift<T>(&mut self, tried: Result<T>) -> Result<Option<T>> {
        match tried {
            Err(refusal @ Error::Unsupported(_)) => {
                self.0.get_or_insert(refusal);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn unless_any<T>(self, variants: Vec<T>) -> Result<Vec<T>> {
        self.0.filter(|_| variants.is_empty()).map_or(Ok(variants), Err)
    }
}

/// An implementation's variants, each with a implementation for each copy of the operands.
pub type Rotating<'a> = Vec<Vec<Box<dyn Contender + 'a>>>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Preferences {
    /// To use in place of the planner's own choice.
    pub tuned: Option<Chosen>,
    /// How many of a library's kernels to search for each shape, if not all.
    pub most_solutions: Option<usize>,
    pub origin: Option<Origin>,
}

impl Preferences {
    fn most(&self) -> usize {
        self.most_solutions.unwrap_or(usize::MAX)
    }
}

/// Where a group's operands are.
pub struct Placement<'a> {
    /// Each problem's, for each copy of them.
    pub copies: Vec<Vec<Views>>,
    pub empty_caches: EmptyCaches<'a>,
    pub passes: Passes<'a>,
}

/// Runs work on the first copy, and says whether verification accepts its output: of one problem, or of all.
type Passes<'a> = &'a dyn Fn(Option<&Located>, &dyn Fn() -> Result<()>) -> Result<bool>;

/// Enqueues a sweep of the caches, where calls are to find them cold.
type EmptyCaches<'a> = Option<&'a dyn Fn() -> Result<()>>;

/// A library that loaded.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Library {
    /// For a plug-in, its description.
    pub version: String,
    pub path: String,
    pub is_on_cpu: bool,
}

impl Library {
    pub fn new(version: String, path: &Path) -> Self {
        Self { version, path: path.display().to_string(), is_on_cpu: false }
    }

    pub fn on_cpu(version: String, path: &Path) -> Self {
        Self { is_on_cpu: true, ..Self::new(version, path) }
    }

    /// For a loaded library with no call that tells its version: what follows `stem` in its file's full name.
    pub fn version_in_name(stem: &str) -> String {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        maps.lines().find_map(|line| Some(line.split_once(stem)?.1)).unwrap_or("of unknown version").into()
    }

    pub fn of(blas: &dyn Blas) -> Result<Self> {
        Ok(Self::new(blas.version()?, blas.path()))
    }
}

//! The trait that wavefill's kernels, each baseline and each plug-in implement.

use std::path::Path;
use std::rc::Rc;

use super::call::{CallsByVariant, Variants};
use super::context::Context;
use super::library::{Library, LoadedLibrary, RunsOn};
use super::task::{GemmTask, NetworkTask, Preferences};
use crate::backend::DeviceInfo;
use crate::error::{Error, Result};
use crate::harness::workload::{Group, Suite};
use crate::plan::Rule;
use crate::problem::Dtype;

/// Something that is verified and timed under one name. `probe` and `prepare_*` run in the worker process. The other
/// methods also run in the parent, so they must not load a library.
pub trait Implementation {
    /// The name in `--impl` and in the `impl` column.
    fn name(&self) -> String;

    fn role(&self) -> Role<'_> {
        Role::Baseline
    }

    /// The library that it loads at run time.
    fn library(&self) -> Option<Library> {
        None
    }

    /// Loads its library, and says which version that is.
    fn probe(&self, _context: &Context) -> Result<LoadedLibrary> {
        Err(Error::Invalid(format!("{} has no library", self.name())))
    }

    /// The type of the tiny GEMM which shows that its library has kernels for the device.
    fn probed_dtype(&self) -> Dtype {
        Dtype::F32
    }

    /// Whether it computes on the host's cores and memory, whatever the run's device is.
    fn is_on_cpu(&self) -> bool {
        self.library().is_some_and(|library| library.runs_on == RunsOn::Cpu)
    }

    /// Whether `--impl` accepts its name for these suites. If not, its library is never loaded.
    fn is_offered(&self, _suites: &[Suite]) -> bool {
        true
    }

    fn supports(&self, suite: &Suite, _device: &DeviceInfo) -> Support {
        Support::when(!suite.has_networks())
    }

    /// How many streams it could keep busy with a group.
    fn streams(&self, _group: &Group) -> usize {
        1
    }

    /// Environment variables that the worker needs from its start, for the suites that this runs on.
    fn worker_variables(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Whether it may be given a group that is `Gemm::is_quantised`. It must then apply every scale, or decline.
    fn takes_quantised(&self) -> bool {
        matches!(self.role(), Role::Wavefill(_) | Role::Plugin(_))
    }

    /// Returns at least one variant, or `Error::Unsupported`. With one variant, use `GemmTask::on_each_copy`.
    fn prepare_gemms<'a>(&self, _context: &'a Context, _task: GemmTask) -> Result<CallsByVariant<'a>> {
        Err(Error::Unsupported("it runs only networks".into()))
    }

    /// Like `prepare_gemms`, for a network. A library that has only GEMMs can call `network::on_gemms`.
    fn prepare_network<'a>(
        &self,
        _context: &'a Context,
        _task: &NetworkTask,
        _preferences: &Preferences,
    ) -> Result<Variants<'a>> {
        Err(Error::Unsupported("it runs no networks".into()))
    }
}

pub type Implementations = Vec<Rc<dyn Implementation>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role<'a> {
    /// Our kernels, with tiles chosen by this rule.
    Wavefill(Rule),
    /// Our plan for a GPU that is absent, shown beside a run on the CPU. It is modelled and never run.
    ModelledGpu,
    /// Replays the library call that a log records.
    AsLogged,
    Baseline,
    Plugin(&'a Path),
}

impl Role<'_> {
    pub const WAVEFILL: Self = Self::Wavefill(Rule::Planner);

    /// Our kernels under a rule other than the planner's. Ablations run only when named, and are not baselines.
    pub fn is_ablation(self) -> bool {
        matches!(self, Self::Wavefill(_) | Self::ModelledGpu) && self != Self::WAVEFILL
    }
}

/// Whether an implementation runs on a suite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    No,
    /// Only if `--impl` names it.
    IfNamed,
    Yes,
}

impl Support {
    pub fn when(is_supported: bool) -> Self {
        if is_supported { Self::Yes } else { Self::No }
    }
}

pub fn list<T: Implementation + 'static>(all: impl IntoIterator<Item = T>) -> Implementations {
    all.into_iter().map(|implementation| Rc::new(implementation) as _).collect()
}

//! The trait that wavefill's kernels, each baseline and each plug-in implement.

use std::path::Path;
use std::rc::Rc;

use super::call::{Rotating, Variants};
use super::context::Context;
use super::library::{Library, LoadedLibrary, RunsOn};
use super::task::{GemmTask, NetworkTask, Preferences};
use crate::backend::DeviceInfo;
use crate::error::{Error, Result};
use crate::harness::workload::Suite;
use crate::plan::Rule;

/// Something that is verified and timed under one name. The parent process asks it only what needs no library;
/// `probe` and `prepare_*` run in the worker process.
pub trait Implementation {
    /// As `--impl` and the `impl` column have it.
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

    /// Whether it computes on the host's cores and memory, whatever the run's device is.
    fn is_on_cpu(&self) -> bool {
        self.library().is_some_and(|library| library.runs_on == RunsOn::Cpu)
    }

    /// Whether a run of these suites knows its name at all. If not, its library is never loaded.
    fn is_offered(&self, _suites: &[Suite]) -> bool {
        true
    }

    fn supports(&self, suite: &Suite, _device: &DeviceInfo) -> Support {
        Support::when(!suite.has_networks())
    }

    /// At least one variant, or `Error::Unsupported`.
    fn prepare_gemms<'a>(&self, _context: &'a Context, _task: GemmTask) -> Result<Rotating<'a>> {
        Err(Error::Unsupported("it runs only networks".into()))
    }

    /// As `prepare_gemms`. For a library that has only GEMMs, `network::on_gemms` does the rest.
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
    /// The planner's launch for a GPU that is absent, beside a run on the CPU. It is only modelled.
    ModelledGpu,
    /// The call that a log records.
    AsLogged,
    Baseline,
    Plugin(&'a Path),
}

impl Role<'_> {
    pub const WAVEFILL: Self = Self::Wavefill(Rule::Planner);

    /// Our kernels under another rule than the planner's. They run only when named, and are no baselines.
    pub fn is_ablation(self) -> bool {
        matches!(self, Self::Wavefill(_) | Self::ModelledGpu) && self != Self::WAVEFILL
    }
}

/// Whether an implementation runs on a suite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    No,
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

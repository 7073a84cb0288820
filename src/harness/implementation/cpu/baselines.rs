//! The CPU baselines as implementations: each library under each strategy, and the built-in `cpu`.

use super::gemm_crate::GemmCrate;
use super::interface::OpenedLibrary;
use super::libraries::{CpuLibrary, LIBRARIES};
use super::network::CpuNetwork;
use super::schedule::{self, CpuStrategy, ThreadPool};
use crate::backend::DeviceInfo;
use crate::error::Result;
use crate::harness::implementation::{
    CallsByVariant, Context, GemmTask, Implementation, Implementations, Install, Library, LoadedLibrary,
    NetworkTask, Preferences, RunsOn, Support, Variants, list, network,
};
use crate::harness::workload::Suite;

/// The name of the baseline that needs no install.
pub const BUILT_IN: &str = "cpu";

struct BuiltIn;

struct OnLibrary(&'static CpuLibrary, CpuStrategy);

pub fn implementations() -> Implementations {
    let on_libraries = LIBRARIES
        .iter()
        .flat_map(|library| library.strategies.iter().map(move |&strategy| OnLibrary(library, strategy)));
    [list(on_libraries), list([BuiltIn])].concat()
}

fn pool(context: &Context) -> Result<&ThreadPool> {
    context.load_once("the thread pool", || Ok(ThreadPool::new(context.cpu.clone())))
}

impl Implementation for BuiltIn {
    fn name(&self) -> String {
        BUILT_IN.into()
    }

    fn is_on_cpu(&self) -> bool {
        true
    }

    fn supports(&self, _: &Suite, _: &DeviceInfo) -> Support {
        Support::Yes
    }

    fn prepare_gemms<'a>(&self, context: &'a Context, task: GemmTask) -> Result<CallsByVariant<'a>> {
        schedule::prepare(pool(context)?, &GemmCrate, &[CpuStrategy::Loop, CpuStrategy::Spread], task.copies)
    }

    fn prepare_network<'a>(
        &self,
        _: &'a Context,
        task: &NetworkTask,
        _: &Preferences,
    ) -> Result<Variants<'a>> {
        Ok(vec![Box::new(CpuNetwork::new(task))])
    }
}

impl OnLibrary {
    fn open<'a>(&self, context: &'a Context) -> Result<&'a OpenedLibrary> {
        context.load_once(self.0.name, self.0.open)
    }
}

impl Implementation for OnLibrary {
    fn name(&self) -> String {
        self.0.implementation_name(self.1)
    }

    fn library(&self) -> Option<Library> {
        Some(Library {
            name: self.0.name,
            runs_on: RunsOn::Cpu,
            install: Install::CondaPackage(self.0.conda_spec()),
        })
    }

    fn probe(&self, context: &Context) -> Result<LoadedLibrary> {
        Ok(self.open(context)?.1.clone())
    }

    /// A network's other layers run on our kernels, which must share the library's memory.
    fn supports(&self, suite: &Suite, device: &DeviceInfo) -> Support {
        Support::when(!suite.has_networks() || (self.1 != CpuStrategy::Batch && device.is_native_cpu()))
    }

    fn prepare_gemms<'a>(&self, context: &'a Context, task: GemmTask) -> Result<CallsByVariant<'a>> {
        schedule::prepare(pool(context)?, &*self.open(context)?.0, &[self.1], task.copies)
    }

    fn prepare_network<'a>(
        &self,
        context: &'a Context,
        task: &NetworkTask,
        preferences: &Preferences,
    ) -> Result<Variants<'a>> {
        network::on_gemms(self, true, context, task, preferences)
    }
}

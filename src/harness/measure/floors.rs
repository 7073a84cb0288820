//! The parent's side of measuring floors: which ones a device has, and what to measure them on.

use std::collections::BTreeSet;
use std::slice;
use std::time::Duration;

use super::channel::Request;
use super::config::RunConfig;
use super::floor_probes::{Floor, FloorProbe, FloorRequest};
use super::target::Target;
use super::worker::Worker;
use crate::error::Error;
use crate::harness::implementation::blas::{BlasBaseline, Strategy, VendorBlas};
use crate::harness::implementation::{Implementation, WAVEFILL};
use crate::harness::workload::Group;
use crate::plan::Floors;
use crate::problem::Dtype;

/// The default for one implementation's part in a probe. That takes seconds, but the first also loads its library.
pub const FLOOR_TIMEOUT: Duration = Duration::from_secs(45);

/// The libraries come first, since the first implementation that runs decides the product's size.
pub fn floor_implementations(target: &Target) -> Vec<String> {
    let libraries = match target.info.vendor {
        Some(vendor) => [
            BlasBaseline::DefaultKernels(vendor, Strategy::Loop),
            BlasBaseline::Searched(VendorBlas::Lt(vendor)),
        ]
        .map(|baseline| baseline.name())
        .into(),
        None => vec!["clblast-loop".into()],
    };
    [libraries, vec![WAVEFILL.name()]].concat()
}

/// The floors that the tuning cache has for the device. If it has no rated figures either, as a CPU has not, those that a
/// log's ranking needs are measured now. One that cannot be measured stays missing.
pub fn floors_for(config: &RunConfig) -> Floors {
    let (target, mut floors) = (&config.target, config.tuning.floors.clone());
    let logs = config.suites.iter().filter(|suite| suite.is_log() && !suite.has_networks());
    let groups = logs.flat_map(|suite| &suite.groups).filter(|group| group.has_kernels());
    let dtypes = BTreeSet::from_iter(groups.map(Group::dtype));
    if dtypes.is_empty() || target.is_emulated() || target.record.gpu_arch().is_some_and(|gpu| gpu.is_rated())
    {
        return floors;
    }
    let (mut worker, mut implementations) = (Worker::new(&target.info), floor_implementations(target));
    for probe in [FloorProbe::Launch, FloorProbe::Bandwidth]
        .into_iter()
        .chain(dtypes.into_iter().map(FloorProbe::Rate))
    {
        if !floors.sources.contains_key(&probe.to_string())
            && let Ok(floor) =
                probe.run(&mut worker, &mut implementations, &config.tuning.failed_kernels, FLOOR_TIMEOUT)
        {
            floor.add_to(&mut floors);
        }
    }
    floors
}

impl FloorProbe {
    /// The emulator has none, and only a vendor's libraries have 8-bit types.
    pub fn all(target: &Target) -> Vec<Self> {
        let narrow = [Dtype::Fp8, Dtype::Int8]
            .into_iter()
            .filter(|_| target.info.vendor.is_some() && target.blas_error.is_none());
        let rates = Dtype::ALL.into_iter().chain(narrow).map(Self::Rate);
        [Self::Launch, Self::Bandwidth].into_iter().chain(rates).filter(|_| !target.is_emulated()).collect()
    }

    /// `failed` names the kernels that must not run. One of `implementations` that hangs is removed, so that it holds up no
    /// later probe. An error says why nothing could measure this floor.
    pub fn run(
        &self,
        worker: &mut Worker,
        implementations: &mut Vec<String>,
        failed: &[String],
        timeout: Duration,
    ) -> Result<Floor, String> {
        let ask = |worker: &mut Worker, names: &[String]| {
            let request = FloorRequest { probe: *self, implementations: names.into(), failed: failed.into() };
            worker.ask::<Floor>(&Request::MeasureFloor(request), timeout)
        };
        match ask(worker, implementations) {
            // One implementation has ended the worker, so each is tried alone.
            Err(error @ Error::Device(_)) if matches!(self, Self::Rate(_)) => {
                let mut alone = Vec::new();
                implementations.retain(|name| {
                    alone.extend(ask(worker, slice::from_ref(name)).map(|floor| (floor.value, floor.source)));
                    !worker.has_hung()
                });
                self.best_of(alone).map_err(|_| error)
            }
            outcome => outcome,
        }
        .map_err(|error| error.to_string())
    }
}

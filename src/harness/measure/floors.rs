//! The parent's side of measuring floors: which ones a device has, and what to measure them on.

use std::time::Duration;

use super::channel::Request;
use super::floor_probes::{Floor, FloorProbe, FloorRequest};
use super::target::Target;
use super::worker::Worker;
use crate::error::Error;
use crate::harness::implementation::blas::{BlasBaseline, Strategy, VendorBlas};
use crate::harness::implementation::{Implementation, WAVEFILL};
use crate::problem::Dtype;

/// A probe takes about a second, but the first also loads or compiles the libraries.
const TIMEOUT: Duration = Duration::from_secs(90);

/// The libraries come first, since the first implementation that runs decides the product's size.
fn implementations(target: &Target) -> Vec<String> {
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

impl FloorProbe {
    /// The emulator has none, and only a vendor's libraries have 8-bit types.
    pub fn all(target: &Target) -> Vec<Self> {
        let narrow = [Dtype::Fp8, Dtype::Int8]
            .into_iter()
            .filter(|_| target.info.vendor.is_some() && target.blas_error.is_none());
        let rates = Dtype::ALL.into_iter().chain(narrow).map(Self::Rate);
        [Self::Launch, Self::Bandwidth].into_iter().chain(rates).filter(|_| !target.is_emulated()).collect()
    }

    /// `failed` names the kernels that must not run. An error says why nothing could measure this floor.
    pub fn run(&self, worker: &mut Worker, target: &Target, failed: &[String]) -> Result<Floor, String> {
        let mut ask = |names: &[String]| {
            let request = FloorRequest { probe: *self, implementations: names.into(), failed: failed.into() };
            worker.ask::<Floor>(&Request::MeasureFloor(request), TIMEOUT)
        };
        let names = implementations(target);
        match ask(&names) {
            // One implementation has ended the worker, so each is tried alone.
            Err(error @ Error::Device(_)) if matches!(self, Self::Rate(_)) && target.info.is_gpu => {
                let alone = names.chunks(1).filter_map(|name| ask(name).ok());
                self.best_of(alone.map(|floor| (floor.value, floor.source))).map_err(|_| error)
            }
            outcome => outcome,
        }
        .map_err(|error| error.to_string())
    }
}

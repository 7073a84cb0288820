//! The parent's side of tuning: has the worker search each group, and keeps the winners.

use std::path::Path;

use super::config::check_memory;
use super::target::Target;
use super::tune::Search;
use super::worker::Worker;
use crate::harness::store::{Machine, TunedDevice, TuningCache};
use crate::harness::workload::{Group, Suite, Warn, groups};
use crate::plan::Planner;

pub struct Tuner {
    pub cache: TuningCache,
    device: TunedDevice,
    planner: Planner,
    worker: Worker,
}

impl Tuner {
    /// Bad input is rejected here, before any search.
    pub fn new(suites: &[Suite], target: &Target, path: Option<&Path>, warn: Warn) -> Result<Self, String> {
        let mut networks = suites.iter().filter(|suite| suite.has_networks());
        if let Some(Suite { name, .. }) = networks.find(|suite| !suite.has_rnns()) {
            return Err(format!(
                "{name} is a network, and only groups of GEMMs and suites of RNNs are tuned"
            ));
        }
        target.arch.clone()?;
        let (device, planner) = target.tuning_key().ok_or(
            "tuning times launches, and emulated ones are not timed; `wavefill devices` lists the other devices",
        )?;
        let memory = [target.record.memory_bytes, Machine::detect().memory_bytes];
        groups(suites).try_for_each(|(suite, group)| check_memory(suite, group, [None; 2], memory))?;
        let cache = TuningCache::at(path).ok_or("there is no cache directory; name a file with --tuning")?;
        cache.store((&device, &planner), None, warn)?;
        Ok(Self { cache, device, planner, worker: Worker::new(&target.info) })
    }

    /// Returns None for a group with nothing to compute.
    pub fn search(&mut self, group: &Group) -> crate::Result<Option<Search>> {
        self.worker.tune(group)
    }

    pub fn keep(&self, group: &Group, search: &Search, warn: Warn) -> Result<(), String> {
        self.cache.store((&self.device, &self.planner), Some((group, search.best.clone())), warn)
    }
}

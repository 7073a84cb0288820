//! From arguments to what will run. Whatever can be refused is refused here, before any work starts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use indicatif::HumanBytes;

use super::arguments::{RunArguments, TimingArguments};
use super::selection::{Selected, Selection, names_gpu_rule};
use super::target::Target;
use super::worker::Worker;
use super::workload::Spec;
use crate::arch::GpuArch;
use crate::backend::emulator;
use crate::harness::implementation::{Role, cpu};
use crate::harness::store::{
    Cache, DeviceRecord, FORMAT_VERSION, Machine, Provenance, Scope, Shard, SuiteScope, TuningCache, Winners,
};
use crate::harness::workload::{Group, Suite, Warn, groups, suites_with};

/// A group costs about this much in sampling, however small it is.
const FLOP_OF_ANY_GROUP: f64 = 1e10;
/// A log with more than any of these would take the emulator minutes to hours.
const MOST_EMULATED_FLOP: f64 = 1e10;
const MOST_EMULATED_BYTES: u64 = 512 << 20;
const MOST_EMULATED_GROUPS: usize = 64;
/// The same for RNNs, which are emulated faster.
const MOST_EMULATED_RNN_FLOP: f64 = 2e11;
/// The same for the native backend and its baselines.
const MOST_CPU_FLOP: f64 = 2e11;
const MOST_CPU_BYTES: u64 = 2 << 30;
const MOST_CPU_GROUPS: usize = 216;
/// The largest that a GPU has, for a cache whose size is not known.
const ASSUMED_CACHE_MIB: u32 = 256;

pub struct RunConfig {
    pub suite_configs: Vec<SuiteConfig>,
    pub suites: Vec<Suite>,
    pub selection: Selection,
    pub tuned: Winners,
    pub target: Target,
    pub machine: Machine,
    cache_mib: Option<u32>,
}

/// How the suite in the same place is run.
pub struct SuiteConfig {
    /// The places of the groups that this shard has.
    pub groups: Vec<usize>,
    /// The places of the entrants that run on it.
    pub implementations: Vec<usize>,
    pub cache: Cache,
    /// Whether our kernels are only planned for it.
    pub is_modelled: bool,
}

fn exceeds(suite: &Suite, groups: usize, flop: f64, bytes: u64) -> bool {
    suite.groups.len() > groups
        || suite.groups.iter().map(Group::flop).sum::<f64>() > flop
        || suite.groups.iter().any(|group| Spec::of(group).workload().memory_bytes()[0] > bytes)
}

fn is_large(suite: &Suite) -> bool {
    match suite.has_rnns() {
        true => exceeds(suite, usize::MAX, MOST_EMULATED_RNN_FLOP, u64::MAX),
        false => exceeds(suite, MOST_EMULATED_GROUPS, MOST_EMULATED_FLOP, MOST_EMULATED_BYTES),
    }
}

/// Such a log is a GPU's, and so with no device named it is modelled for one.
fn is_beyond_a_cpu(suite: &Suite) -> bool {
    suite.is_log() && !suite.has_rnns() && exceeds(suite, MOST_CPU_GROUPS, MOST_CPU_FLOP, MOST_CPU_BYTES)
}

impl RunConfig {
    /// Also gives the worker, which has loaded the libraries.
    pub fn new(
        arguments: &RunArguments,
        timing_arguments: &TimingArguments,
        warn: Warn,
    ) -> Result<(Self, Worker), String> {
        let began_with = timing_arguments.began_with.as_ref();
        let is_wanted = |suite: &Suite| {
            began_with.is_none_or(|scope| scope.suites.iter().any(|own| own.name == suite.name))
        };
        let (suites, machine) = (suites_with(&arguments.workloads, &is_wanted, warn)?, Machine::this());
        let mut target = Target::of_arch(arguments.device, arguments.arch, warn)?;
        let wants_emulator = arguments.emulate
            || timing_arguments.began_emulated
            || names_gpu_rule(arguments, timing_arguments)
            || suites.iter().all(is_beyond_a_cpu);
        if wants_emulator && arguments.device.is_none() && target.info.is_native_cpu() {
            target = Target::emulating(&emulator::default_arch());
        }
        let mut worker = Worker::new(&target.info);
        worker.timeout = arguments.timeout;
        let selection = Selection::new((arguments, timing_arguments), &suites, &target, &mut worker, warn)?;

        let mut are_in = are_in(arguments.shard, &suites).into_iter();
        let suite_config = |suite: &Suite| {
            let is_log = suite.is_log();
            let is_modelled =
                (is_log || suite.has_rnns()) && target.is_emulated() && !arguments.emulate && is_large(suite);
            let runs = |&at: &usize| {
                selection.implementations[at].runs_on(
                    suite,
                    &target,
                    is_modelled || (is_log && target.info.is_gpu),
                )
            };
            SuiteConfig {
                groups: (0..suite.groups.len()).filter(|_| are_in.next() == Some(true)).collect(),
                implementations: (0..selection.implementations.len()).filter(runs).collect(),
                cache: timing_arguments.cache.unwrap_or(if is_log { Cache::Cold } else { Cache::Warm }),
                is_modelled,
            }
        };
        let suite_configs: Vec<_> = suites.iter().map(suite_config).collect();
        if let Some((suite, _)) = suites
            .iter()
            .zip(&suite_configs)
            .find(|(suite, suite_config)| suite_config.implementations.is_empty() && !suite.is_log())
        {
            let kind = if suite.has_networks() { "a network" } else { "no network" };
            return Err(format!("{} is {kind}, and none of the chosen implementations runs it", suite.name));
        }

        if let Some(named) = arguments.tuning.as_ref().filter(|path| !path.exists()) {
            return Err(format!("--tuning: there is no file {}; `wavefill tune` makes it", named.display()));
        }
        let wants_tuning = !arguments.no_tuning
            && selection.implementations.iter().any(|selected| selected.role() == Role::WAVEFILL);
        let cache = TuningCache::at(arguments.tuning.as_deref()).filter(|_| wants_tuning);
        let tunable = target.tunable();
        let tunable = tunable.as_ref().map(|(device, planner)| (device, planner));
        let tuned = cache.map(|cache| cache.load(tunable, warn)).unwrap_or_default();
        let config = Self {
            suite_configs,
            suites,
            selection,
            tuned,
            target,
            machine,
            cache_mib: timing_arguments.cache_mib,
        };
        config.check_memory().map(|()| (config, worker))
    }

    pub fn all(&self) -> impl Iterator<Item = (&Suite, &SuiteConfig)> {
        self.suites.iter().zip(&self.suite_configs)
    }

    pub fn implementations_of<'a>(
        &'a self,
        suite_config: &'a SuiteConfig,
    ) -> impl Iterator<Item = &'a Selected> {
        suite_config.implementations.iter().map(|&at| &self.selection.implementations[at])
    }

    pub fn rows(&self) -> usize {
        self.suite_configs
            .iter()
            .map(|suite_config| suite_config.groups.len() * suite_config.implementations.len())
            .sum()
    }

    /// Of our kernels, under each rule that runs.
    pub fn emulated_flop(&self) -> f64 {
        let of_suite = |(suite, suite_config): (&Suite, &SuiteConfig)| {
            let rules = self
                .implementations_of(suite_config)
                .filter(|selected| matches!(selected.role(), Role::Wavefill(_)));
            let groups = suite_config
                .groups
                .iter()
                .map(|&at| &suite.groups[at])
                .filter(|group| group.dtype().is_ours());
            rules.count() as f64 * groups.map(Group::flop).sum::<f64>()
        };
        self.all().filter(|(_, suite_config)| !suite_config.is_modelled).map(of_suite).sum()
    }

    /// The cache that a task's operands are kept out of, if any: the GPU's or the CPU's.
    pub fn cache_bytes(&self, suite_config: &SuiteConfig, is_on_cpu: bool) -> Option<u64> {
        let own = if is_on_cpu || !self.target.info.is_gpu {
            self.machine.cache_bytes
        } else {
            let card = GpuArch::named(&self.target.record.arch)
                .map(|arch| arch.card)
                .filter(|card| !card.name.is_empty());
            card.map(|card| u64::from(card.cache_mib) << 20)
        };
        let bytes = self.cache_mib.map(|mib| u64::from(mib) << 20).or(own);
        (suite_config.cache == Cache::Cold).then(|| bytes.unwrap_or(u64::from(ASSUMED_CACHE_MIB) << 20))
    }

    fn check_memory(&self) -> Result<(), String> {
        for (suite, suite_config) in self.all() {
            let runs = |is_on_cpu| {
                self.implementations_of(suite_config).any(|selected| selected.is_on_cpu() == is_on_cpu)
            };
            if suite_config.is_modelled && !runs(true) {
                continue;
            }
            let memory = [self.target.record.memory_bytes.filter(|_| runs(false)), self.machine.memory_bytes];
            let caches = [false, true]
                .map(|is_on_cpu| self.cache_bytes(suite_config, is_on_cpu).filter(|_| runs(is_on_cpu)));
            suite_config
                .groups
                .iter()
                .try_for_each(|&at| check_memory(suite, &suite.groups[at], caches, memory))?;
        }
        Ok(())
    }

    /// What `run.json` records. `command` is the command line.
    pub fn provenance(&self, arguments: &RunArguments, command: Vec<String>) -> Provenance {
        let (mut libraries, mut variables) =
            (self.target.libraries.clone(), Provenance::steering_variables());
        libraries.insert("gemm (Rust crate)".into(), cpu::LIBRARY_VERSION.into());
        for selected in &self.selection.implementations {
            libraries.extend(selected.loaded.clone().map(|(name, library)| (name, library.version)));
            // A plug-in's description need not change with its code.
            if let Role::Plugin(path) = selected.role()
                && let Ok(bytes) = std::fs::read(path)
            {
                let hash = xxhash_rust::xxh3::xxh3_64(&bytes);
                libraries.insert(format!("build of plug-in {}", selected.name), format!("{hash:016x}"));
            }
            if selected.implementation.is_on_cpu() && selected.loaded.is_some() {
                variables.extend(
                    cpu::variables(self.target.info.id)
                        .into_iter()
                        .map(|(name, value)| (name.into(), value.into())),
                );
            }
        }
        Provenance {
            format_version: FORMAT_VERSION,
            wavefill_version: env!("CARGO_PKG_VERSION").into(),
            started: format!("{:.0}", jiff::Timestamp::now()),
            command,
            machine: self.machine.clone(),
            device: DeviceRecord { driver: self.target.driver(), ..self.target.record.clone() },
            libraries,
            variables,
            scope: Some(self.scope(arguments)),
        }
    }

    fn scope(&self, arguments: &RunArguments) -> Scope {
        let of_suite = |(suite, suite_config): (&Suite, &SuiteConfig)| {
            let calls =
                suite.groups.iter().map(|group| group.calls).chain(suite.skipped.iter().map(|own| own.calls));
            let (name, skipped) = (suite.name.clone(), suite.skipped.clone());
            SuiteScope { name, cache: suite_config.cache, calls: calls.fold(0, u64::saturating_add), skipped }
        };
        let is_used = |&at: &usize| {
            self.suite_configs.iter().any(|suite_config| suite_config.implementations.contains(&at))
        };
        let used = (0..self.selection.implementations.len()).filter(is_used);
        Scope {
            suites: self.all().map(of_suite).collect(),
            implementations: used.map(|at| self.selection.implementations[at].name.clone()).collect(),
            comparison: self.selection.comparison.clone(),
            shard: arguments.shard,
            solutions: arguments.solutions,
            cache_mib: self.cache_mib,
            rows: self.rows(),
        }
    }
}

/// `caches` and `memory` are the GPU's and the host's, in bytes.
pub fn check_memory(
    suite: &Suite,
    group: &Group,
    caches: [Option<u64>; 2],
    memory: [Option<u64>; 2],
) -> Result<(), String> {
    let workload = Spec::of(group).workload();
    let warm = workload.memory_bytes();
    for (at, place) in ["the GPU", "the host"].into_iter().enumerate() {
        let needed = warm[at] + workload.rotation(caches[at]).extra_bytes(&group.products);
        if let Some(has) = memory[at].filter(|&has| needed > has) {
            let advice = if warm[at] > has { "make it smaller" } else { "pass --cache warm" };
            let (needed, has) = (HumanBytes(needed), HumanBytes(has));
            return Err(format!(
                "group `{}` of {} needs {needed} on {place}, which has {has}; {advice}, or leave it out with --group",
                group.name, suite.name
            ));
        }
    }
    Ok(())
}

/// For each of `groups`, whether the shard has it. The heaviest goes first, each to the shard that has least.
fn are_in(shard: Option<Shard>, suites: &[Suite]) -> Vec<bool> {
    let costs: Vec<_> = groups(suites).map(|(_, group)| (group.flop() + FLOP_OF_ANY_GROUP) as u128).collect();
    let Some(shard) = shard else { return vec![true; costs.len()] };
    let (mut order, mut are_in) = (Vec::from_iter(0..costs.len()), vec![false; costs.len()]);
    order.sort_by_key(|&group| Reverse(costs[group]));
    let mut loads: BinaryHeap<_> = (1..=shard.count).map(|index| Reverse((0, index))).collect();
    for group in order {
        let mut least = loads.peek_mut().expect("there is a shard");
        let Reverse((load, index)) = &mut *least;
        *load += costs[group];
        are_in[group] = *index == shard.index;
    }
    are_in
}

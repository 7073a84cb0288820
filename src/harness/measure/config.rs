//! Turns arguments into the configuration of a run. Bad input is rejected here, before any work starts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::SystemTime;

use indicatif::HumanBytes;

use super::arguments::{RunArguments, TimingArguments};
use super::selection::{Selected, Selection, names_gpu_rule};
use super::target::Target;
use super::worker::Worker;
use super::workload::Spec;
use crate::arch::GpuArch;
use crate::backend::emulator;
use crate::harness::implementation::{Interpreter, Role, cpu};
use crate::harness::store::{
    Cache, DeviceEntry, FORMAT_VERSION, Init, Machine, Provenance, Scope, Shard, SuiteScope, TuningRecord,
};
use crate::harness::workload::{Group, Logger, Recorded, Suite, Warn, abbreviated_list, groups, suites_with};
use crate::plan::Rule;

/// The fixed cost of sampling any group, as equivalent work, for balancing shards.
const GROUP_OVERHEAD_FLOP: f64 = 1e10;
/// A log beyond any of these limits would take the emulator minutes to hours.
const MAX_EMULATED_FLOP: f64 = 1e10;
const MAX_EMULATED_BYTES: u64 = 512 << 20;
const MAX_EMULATED_GROUPS: usize = 64;
/// RNNs are emulated faster, so their limit is higher.
const MAX_EMULATED_RNN_FLOP: f64 = 2e11;
/// The corresponding limits for the native CPU backend and its baselines.
const MAX_CPU_FLOP: f64 = 2e11;
const MAX_CPU_BYTES: u64 = 2 << 30;
const MAX_CPU_GROUPS: usize = 216;
/// Used when a cache's size is unknown. It is the largest that any GPU has.
const ASSUMED_CACHE_MIB: u32 = 256;

pub struct RunConfig {
    pub suite_configs: Vec<SuiteConfig>,
    pub suites: Vec<Suite>,
    pub selection: Selection,
    /// What the run takes from the device's entry in the tuning cache.
    pub tuning: DeviceEntry,
    pub target: Target,
    pub machine: Machine,
    /// The most kernels that a library's search tries for each shape.
    pub solutions: Option<u32>,
    pub init: Init,
    cache_mib: Option<u32>,
}

/// How the suite at the same index of `RunConfig::suites` is run.
pub struct SuiteConfig {
    /// The indices of the groups that belong to this shard.
    groups: Vec<usize>,
    /// The indices, in the selection, of the implementations that run on the suite.
    pub implementations: Vec<usize>,
    pub cache: Cache,
    /// Whether our kernels are only planned and modelled, because the suite is too large to emulate.
    pub is_modelled: bool,
}

impl SuiteConfig {
    /// The groups of `suite` that belong to this shard.
    pub fn groups_of<'a>(&self, suite: &'a Suite) -> impl Iterator<Item = &'a Group> {
        self.groups.iter().map(|&index| &suite.groups[index])
    }
}

fn exceeds(suite: &Suite, groups: usize, flop: f64, bytes: u64) -> bool {
    suite.groups.len() > groups
        || suite.groups.iter().map(Group::flop).sum::<f64>() > flop
        || suite.groups.iter().any(|group| Spec::of(group).workload().memory_bytes()[0] > bytes)
}

fn is_too_large_to_emulate(suite: &Suite) -> bool {
    match suite.has_rnns() {
        true => exceeds(suite, usize::MAX, MAX_EMULATED_RNN_FLOP, u64::MAX),
        false => exceeds(suite, MAX_EMULATED_GROUPS, MAX_EMULATED_FLOP, MAX_EMULATED_BYTES),
    }
}

/// A log this large came from a GPU.
fn is_gpu_sized_log(suite: &Suite) -> bool {
    suite.is_log() && !suite.has_rnns() && exceeds(suite, MAX_CPU_GROUPS, MAX_CPU_FLOP, MAX_CPU_BYTES)
}

/// Whether a run with no GPU should model these suites for one, since times on the CPU would not answer for them. Only
/// logs can be modelled, so any other suite must have nothing to emulate.
fn are_for_gpu(suites: &[Suite]) -> bool {
    let is_for_gpu = |group: &Group| {
        let is_derived = group.origin.is_some_and(|origin| origin.logged_by == Logger::Config);
        is_derived || group.recorded.is_some() || !group.has_kernels()
    };
    suites.iter().any(|suite| is_gpu_sized_log(suite) || suite.groups.iter().any(is_for_gpu))
        && suites.iter().all(|suite| suite.is_log() || !suite.groups.iter().any(Group::has_kernels))
}

/// The GPU that stands in where none is present or named. None if the suites were recorded on a CPU.
pub fn implied_gpu(suites: &[Suite]) -> Option<GpuArch> {
    let recorded_on = Recorded::main_device(groups(suites).filter_map(|(_, group)| group.recorded.as_ref()));
    let mut loggers = groups(suites).filter_map(|(_, group)| Some(group.origin?.logged_by));
    let is_nvidias = loggers.any(|logger| matches!(logger, Logger::Cublas | Logger::Cublaslt));
    let card =
        recorded_on.and_then(GpuArch::of_device_name).or(GpuArch::named("h100").filter(|_| is_nvidias));
    (recorded_on != Some(Recorded::CPU)).then(|| card.unwrap_or_else(emulator::default_arch))
}

fn require_profilable(suites: &[Suite], target: &Target) -> Result<(), String> {
    let names = Vec::from_iter(groups(suites).map(|(_, group)| &group.name));
    if names.len() != 1 {
        let (count, names) = (names.len(), abbreviated_list(&names));
        return Err(format!(
            "--profile runs one group, and there are {count}: {names}. Choose one with --group"
        ));
    }
    match target.is_emulated() {
        true => {
            Err("--profile: the emulator has no timed calls; `wavefill devices` lists the other devices"
                .into())
        }
        false => Ok(()),
    }
}

impl RunConfig {
    /// Also returns the worker process, which has already loaded the libraries.
    pub fn new(
        arguments: &RunArguments,
        timing: &TimingArguments,
        warn: Warn,
    ) -> Result<(Self, Worker), String> {
        let resumed_scope = timing.resumed_scope.as_ref();
        let is_wanted = |suite: &Suite| {
            resumed_scope.is_none_or(|scope| scope.suites.iter().any(|recorded| recorded.name == suite.name))
        };
        let (suites, machine) =
            (suites_with(&arguments.suite_arguments, &is_wanted, warn)?, Machine::detect());
        Interpreter::choose_for(&arguments.plugins, arguments.python.as_deref())?;
        let mut target = Target::choose_for_arch(arguments.device, arguments.arch, warn)?;
        // `check` ranks nothing, and a resumed run stays where it began.
        let is_ranked = timing.is_timed && (resumed_scope.is_none() || timing.resumes_emulated_run);
        let is_for_gpu = if is_ranked { are_for_gpu(&suites) } else { suites.iter().all(is_gpu_sized_log) };
        let implied = implied_gpu(&suites).filter(|_| is_for_gpu && timing.profiled_calls.is_none());
        let wants_emulator = arguments.emulate
            || timing.resumes_emulated_run
            || names_gpu_rule(arguments, timing)
            || implied.is_some();
        if wants_emulator && arguments.device.is_none() && target.info.is_native_cpu() {
            target = Target::emulating(&implied.unwrap_or_else(emulator::default_arch));
        }
        if timing.profiled_calls.is_some() {
            require_profilable(&suites, &target)?;
        }
        let tuning = arguments.tuning.load(&target.info, warn)?;
        let mut worker = Worker::with_tuning(&target.info, tuning.clone());
        (worker.timeout, worker.profiled_calls) = (arguments.timeout, timing.profiled_calls);
        let selection = Selection::new(arguments, timing, &suites, &target, &mut worker, warn)?;

        let mut are_in_shard = shard_membership(arguments.shard, &suites).into_iter();
        let suite_config = |suite: &Suite| {
            let is_log = suite.is_log();
            let is_modelled = (is_log || suite.has_rnns())
                && target.is_emulated()
                && !arguments.emulate
                && is_too_large_to_emulate(suite);
            let is_too_large_for_cpu =
                is_modelled || ((is_log || timing.profiled_calls.is_some()) && target.info.is_gpu);
            let runs =
                |&at: &usize| selection.implementations[at].runs_on(suite, &target, is_too_large_for_cpu);
            SuiteConfig {
                groups: (0..suite.groups.len()).filter(|_| are_in_shard.next() == Some(true)).collect(),
                implementations: (0..selection.implementations.len()).filter(runs).collect(),
                cache: timing.cache.unwrap_or(if is_log { Cache::Cold } else { Cache::Warm }),
                is_modelled,
            }
        };
        let suite_configs: Vec<_> = suites.iter().map(suite_config).collect();
        let mut all = suites.iter().zip(&suite_configs);
        if let Some((suite, _)) = all.find(|(suite, run)| run.implementations.is_empty() && !suite.is_log()) {
            let kind = if suite.has_networks() { "a network" } else { "not a network" };
            return Err(format!("{} is {kind}, and none of the chosen implementations runs it", suite.name));
        }

        let (solutions, init, cache_mib) = (arguments.solutions, timing.init, timing.cache_mib);
        let config =
            Self { suite_configs, suites, selection, tuning, target, machine, solutions, init, cache_mib };
        config.check_memory().map(|()| (config, worker))
    }

    pub fn all(&self) -> impl Iterator<Item = (&Suite, &SuiteConfig)> {
        self.suites.iter().zip(&self.suite_configs)
    }

    pub fn implementations_of(&self, suite_config: &SuiteConfig) -> impl Iterator<Item = &Selected> {
        suite_config.implementations.iter().map(|&index| &self.selection.implementations[index])
    }

    pub fn rows(&self) -> usize {
        self.suite_configs.iter().map(|config| config.groups.len() * config.implementations.len()).sum()
    }

    /// The number of groups in which `wavefill` has a tuned launch.
    pub fn tuned_groups(&self) -> usize {
        let has_winners = self.tuning.winner_count() > 0;
        let Some(&arch) = self.target.arch.as_ref().ok().filter(|_| has_winners) else { return 0 };
        let planner = self.tuning.planner(arch);
        let is_tuned = |group: &&Group| {
            Spec::of(group).workload().model(&planner, Rule::Planner, false).is_ok_and(|facts| facts.is_tuned)
        };
        let runs_ours = |suite_config| {
            self.implementations_of(suite_config).any(|selected| selected.role() == Role::WAVEFILL)
        };
        let suites = self.all().filter(|(_, suite_config)| runs_ours(suite_config));
        suites.flat_map(|(suite, suite_config)| suite_config.groups_of(suite)).filter(is_tuned).count()
    }

    /// The work that the emulator will do, summed over the selected tiling rules.
    pub fn emulated_flop(&self) -> f64 {
        let of_suite = |(suite, suite_config): (&Suite, &SuiteConfig)| {
            let roles = self.implementations_of(suite_config).map(Selected::role);
            let rules = roles.filter(|role| matches!(role, Role::Wavefill(_)));
            let groups = suite_config.groups_of(suite).filter(|group| group.has_kernels());
            rules.count() as f64 * groups.map(Group::flop).sum::<f64>()
        };
        self.all().filter(|(_, suite_config)| !suite_config.is_modelled).map(of_suite).sum()
    }

    /// The size of the GPU's or the CPU's cache that operands must be kept out of. None for warm caches.
    pub fn cache_bytes(&self, suite_config: &SuiteConfig, is_on_cpu: bool) -> Option<u64> {
        let detected = if is_on_cpu || !self.target.info.is_gpu {
            self.machine.cache_bytes
        } else {
            let card = self.target.record.gpu_arch().map(|arch| arch.card.whole());
            card.filter(|card| !card.name.is_empty()).map(|card| u64::from(card.cache_mib) << 20)
        };
        let bytes = self.cache_mib.map(|mib| u64::from(mib) << 20).or(detected);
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
                .groups_of(suite)
                .try_for_each(|group| check_memory(suite, group, caches, self.init, memory))?;
        }
        Ok(())
    }

    /// What `run.json` records. `command` is the command line.
    pub fn provenance(&self, arguments: &RunArguments, command: Vec<String>) -> Provenance {
        let (mut libraries, mut variables) =
            (self.target.libraries.clone(), Provenance::recorded_variables());
        libraries.insert("gemm (Rust crate)".into(), cpu::GEMM_CRATE_VERSION.into());
        for selected in &self.selection.implementations {
            libraries.extend(selected.loaded.clone().map(|(name, library)| (name, library.version)));
            // A plug-in's code can change while its description stays the same.
            if let Role::Plugin(path) = selected.role()
                && let Ok(bytes) = std::fs::read(path)
            {
                let hash = xxhash_rust::xxh3::xxh3_64(&bytes);
                libraries.insert(format!("build of plug-in {}", selected.name), format!("{hash:016x}"));
            }
            if selected.implementation.is_on_cpu() && selected.loaded.is_some() {
                let environment = cpu::worker_environment(self.target.info.id).into_iter();
                variables.extend(environment.map(|(name, value)| (name.into(), value.into())));
            }
        }
        Provenance {
            format_version: FORMAT_VERSION,
            wavefill_version: env!("CARGO_PKG_VERSION").into(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            command,
            machine: self.machine.clone(),
            device: self.target.record_with_sensors(),
            libraries,
            variables,
            tuning: TuningRecord::of(&self.tuning),
            floors: self.tuning.floors.clone(),
            scope: Some(self.scope(arguments)),
        }
    }

    fn scope(&self, arguments: &RunArguments) -> Scope {
        let is_used = |at: &usize| self.suite_configs.iter().any(|suite| suite.implementations.contains(at));
        let used = (0..self.selection.implementations.len()).filter(is_used);
        Scope {
            suites: self.all().map(|(suite, config)| SuiteScope::of(suite, config.cache)).collect(),
            implementations: used.map(|index| self.selection.implementations[index].name.clone()).collect(),
            comparison: self.selection.comparison.clone(),
            shard: arguments.shard,
            solutions: arguments.solutions,
            cache_mib: self.cache_mib,
            init: self.init,
            rows: self.rows(),
        }
    }
}

/// Fails if the group does not fit in memory. `caches` and `memory` are each `[GPU, host]`, in bytes.
pub fn check_memory(
    suite: &Suite,
    group: &Group,
    caches: [Option<u64>; 2],
    init: Init,
    memory: [Option<u64>; 2],
) -> Result<(), String> {
    let workload = Spec::of(group).workload();
    let mut warm = workload.memory_bytes();
    // The host keeps the values to time on as well.
    if init != Init::Uniform {
        warm[1] += warm[0];
    }
    for (index, place) in ["the GPU", "the host"].into_iter().enumerate() {
        let needed = warm[index] + workload.rotation(caches[index]).extra_bytes(&group.products);
        if let Some(has) = memory[index].filter(|&has| needed > has) {
            let advice = if warm[index] > has { "make it smaller" } else { "pass --cache warm" };
            let (needed, has) = (HumanBytes(needed), HumanBytes(has));
            return Err(format!(
                "group `{}` of {} needs {needed} on {place}, which has {has}; {advice}, or leave it out with --group",
                group.name, suite.name
            ));
        }
    }
    Ok(())
}

/// Whether each group belongs to the shard. Groups are assigned heaviest first, each to the least loaded shard.
fn shard_membership(shard: Option<Shard>, suites: &[Suite]) -> Vec<bool> {
    let costs: Vec<_> =
        groups(suites).map(|(_, group)| (group.flop() + GROUP_OVERHEAD_FLOP) as u128).collect();
    let Some(shard) = shard else { return vec![true; costs.len()] };
    let (mut order, mut are_in_shard) = (Vec::from_iter(0..costs.len()), vec![false; costs.len()]);
    order.sort_by_key(|&group| Reverse(costs[group]));
    let mut loads: BinaryHeap<_> = (1..=shard.count).map(|index| Reverse((0, index))).collect();
    for group in order {
        let mut lightest = loads.peek_mut().expect("there is a shard");
        let Reverse((load, index)) = &mut *lightest;
        *load += costs[group];
        are_in_shard[group] = *index == shard.index;
    }
    are_in_shard
}

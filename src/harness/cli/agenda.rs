//! From arguments to what will run. Whatever can be refused is refused here, before any work starts.

use indicatif::HumanBytes;

use super::arguments::{Measuring, Selection};
use super::lineup::{Entrant, Lineup, names_gpu_rule};
use super::survey::Target;
use super::warn;
use super::workloads::{are_in, suites_with};
use crate::arch::GpuArch;
use crate::backend::emulator;
use crate::harness::implementation::Implementation;
use crate::harness::measure::{Rotation, Trial, Worker};
use crate::harness::store::{Cache, Machine, Scope, SuiteScope, TuningCache, Winners};
use crate::harness::workload::{Group, Suite};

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

pub struct Agenda {
    pub tasks: Vec<Task>,
    pub suites: Vec<Suite>,
    pub lineup: Lineup,
    pub tuned: Winners,
    pub target: Target,
    pub machine: Machine,
    cache_mib: Option<u32>,
}

/// How the suite in the same place is run.
pub struct Task {
    /// The places of the groups that this shard has.
    pub groups: Vec<usize>,
    /// The places of the entrants that run on it.
    pub entrants: Vec<usize>,
    pub cache: Cache,
    /// Whether our kernels are only planned for it.
    pub is_modelled: bool,
}

fn exceeds(suite: &Suite, groups: usize, flop: f64, bytes: u64) -> bool {
    suite.groups.len() > groups
        || suite.groups.iter().map(Group::flop).sum::<f64>() > flop
        || suite.groups.iter().any(|group| Trial::bytes(group).0 > bytes)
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

impl Agenda {
    /// Also gives the worker, which has loaded the libraries.
    pub fn new(selection: &Selection, measuring: &Measuring) -> Result<(Self, Worker), String> {
        let began_with = measuring.began_with.as_ref();
        let is_wanted = |suite: &Suite| {
            began_with.is_none_or(|scope| scope.suites.iter().any(|own| own.name == suite.name))
        };
        let (suites, machine) = (suites_with(&selection.workloads, &is_wanted)?, Machine::this());
        let mut target = Target::of_arch(selection.device, selection.arch, &mut warn)?;
        let wants_emulator = selection.emulate
            || measuring.began_emulated
            || names_gpu_rule(selection, measuring)
            || suites.iter().all(is_beyond_a_cpu);
        if wants_emulator && selection.device.is_none() && target.info.is_native_cpu() {
            target = Target::emulating(&emulator::default_arch());
        }
        let mut worker = Worker::new(&target.info);
        worker.timeout = selection.timeout;
        let lineup = Lineup::new(selection, measuring, &suites, &target, &mut worker)?;

        let mut are_in = are_in(selection.shard, &suites).into_iter();
        let task = |suite: &Suite| {
            let is_log = suite.is_log();
            let is_modelled =
                (is_log || suite.has_rnns()) && target.is_emulated() && !selection.emulate && is_large(suite);
            let runs = |&at: &usize| {
                lineup.entrants[at].runs_on(suite, &target, is_modelled || (is_log && target.info.is_gpu))
            };
            Task {
                groups: (0..suite.groups.len()).filter(|_| are_in.next() == Some(true)).collect(),
                entrants: (0..lineup.entrants.len()).filter(runs).collect(),
                cache: measuring.cache.unwrap_or(if is_log { Cache::Cold } else { Cache::Warm }),
                is_modelled,
            }
        };
        let tasks: Vec<_> = suites.iter().map(task).collect();
        if let Some((suite, _)) =
            suites.iter().zip(&tasks).find(|(suite, task)| task.entrants.is_empty() && !suite.is_log())
        {
            let kind = if suite.has_networks() { "a network" } else { "no network" };
            return Err(format!("{} is {kind}, and none of the chosen implementations runs it", suite.name));
        }

        if let Some(named) = selection.tuning.as_ref().filter(|path| !path.exists()) {
            return Err(format!("--tuning: there is no file {}; `wavefill tune` makes it", named.display()));
        }
        let wants_tuning = !selection.no_tuning && lineup.has(&Implementation::WAVEFILL);
        let cache = TuningCache::at(selection.tuning.as_deref()).filter(|_| wants_tuning);
        let tunable = target.tunable();
        let tunable = tunable.as_ref().map(|(device, planner)| (device, planner));
        let tuned = cache.map(|cache| cache.load(tunable, &mut warn)).unwrap_or_default();
        let agenda = Self { tasks, suites, lineup, tuned, target, machine, cache_mib: measuring.cache_mib };
        agenda.check_memory().map(|()| (agenda, worker))
    }

    pub fn all(&self) -> impl Iterator<Item = (&Suite, &Task)> {
        self.suites.iter().zip(&self.tasks)
    }

    pub fn entrants_of<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Entrant> {
        task.entrants.iter().map(|&at| &self.lineup.entrants[at])
    }

    pub fn rows(&self) -> usize {
        self.tasks.iter().map(|task| task.groups.len() * task.entrants.len()).sum()
    }

    /// Of our kernels, under each rule that runs.
    pub fn emulated_flop(&self) -> f64 {
        let of_suite = |(suite, task): (&Suite, &Task)| {
            let rules = self
                .entrants_of(task)
                .filter(|entrant| matches!(entrant.implementation, Implementation::Ours(_)));
            let groups =
                task.groups.iter().map(|&at| &suite.groups[at]).filter(|group| group.dtype().is_ours());
            rules.count() as f64 * groups.map(Group::flop).sum::<f64>()
        };
        self.all().filter(|(_, task)| !task.is_modelled).map(of_suite).sum()
    }

    /// The cache that a task's operands are kept out of, if any: the GPU's or the CPU's.
    pub fn cache_bytes(&self, task: &Task, is_on_cpu: bool) -> Option<u64> {
        let own = if is_on_cpu || !self.target.info.is_gpu {
            self.machine.cache_bytes
        } else {
            let card = GpuArch::named(&self.target.record.arch)
                .map(|arch| arch.card)
                .filter(|card| !card.name.is_empty());
            card.map(|card| u64::from(card.cache_mib) << 20)
        };
        let bytes = self.cache_mib.map(|mib| u64::from(mib) << 20).or(own);
        (task.cache == Cache::Cold).then(|| bytes.unwrap_or(u64::from(ASSUMED_CACHE_MIB) << 20))
    }

    fn check_memory(&self) -> Result<(), String> {
        for (suite, task) in self.all() {
            let runs = |is_on_cpu| self.entrants_of(task).any(|entrant| entrant.is_on_cpu() == is_on_cpu);
            if task.is_modelled && !runs(true) {
                continue;
            }
            let memory = [self.target.record.memory_bytes.filter(|_| runs(false)), self.machine.memory_bytes];
            let caches =
                [false, true].map(|is_on_cpu| self.cache_bytes(task, is_on_cpu).filter(|_| runs(is_on_cpu)));
            task.groups.iter().try_for_each(|&at| check_memory(suite, &suite.groups[at], caches, memory))?;
        }
        Ok(())
    }

    pub fn scope(&self, selection: &Selection) -> Scope {
        let of_suite = |(suite, task): (&Suite, &Task)| {
            let calls =
                suite.groups.iter().map(|group| group.calls).chain(suite.skipped.iter().map(|own| own.calls));
            let (name, skipped) = (suite.name.clone(), suite.skipped.clone());
            SuiteScope { name, cache: task.cache, calls: calls.fold(0, u64::saturating_add), skipped }
        };
        let is_used = |&at: &usize| self.tasks.iter().any(|task| task.entrants.contains(&at));
        let used = (0..self.lineup.entrants.len()).filter(is_used);
        Scope {
            suites: self.all().map(of_suite).collect(),
            implementations: used.map(|at| self.lineup.entrants[at].implementation.to_string()).collect(),
            comparison: self.lineup.comparison.clone(),
            shard: selection.shard,
            solutions: selection.solutions,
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
    let warm: [u64; 2] = Trial::bytes(group).into();
    for (at, place) in ["the GPU", "the host"].into_iter().enumerate() {
        let rotation = group.network.as_ref().map_or_else(
            || Rotation::of(&group.products, caches[at]),
            |_| Rotation::by_sweep_alone(caches[at]),
        );
        let needed = warm[at] + rotation.extra_bytes(&group.products);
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

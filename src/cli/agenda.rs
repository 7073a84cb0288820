//! From arguments to what will run. Whatever can be refused is refused here, before any work starts.

use std::collections::HashSet;

use indicatif::HumanBytes;
use wildmatch::WildMatch;

use super::arguments::{Selection, Sides, Workloads};
use super::filter::Filter;
use super::lineup::Lineup;
use super::survey::Target;
use super::warn;
use crate::bench::{Trial, Worker};
use crate::contender::Implementation;
use crate::record::{Machine, Tuned, TuningCache};
use crate::suite::{Group, Suite};

pub struct Agenda {
    pub suites: Vec<Suite>,
    pub lineup: Lineup,
    pub tuned: Vec<Tuned>,
    pub target: Target,
    pub machine: Machine,
}

impl Agenda {
    /// Also gives the worker, which has loaded the libraries.
    pub fn new(selection: &Selection, sides: &Sides) -> Result<(Self, Worker), String> {
        let (suites, machine) = (suites(&selection.workloads)?, Machine::this());
        let target = Target::choose(selection.device, &mut warn)?;
        let mut worker = Worker::new(target.id);
        let lineup = Lineup::new(selection, sides, &suites, &target, &mut worker)?;
        let uses_device = !lineup.entrants.iter().all(|entrant| entrant.is_on_cpu());
        check_memory(&suites, target.record.memory_bytes.filter(|_| uses_device), &machine)?;

        if let Some(named) = selection.tuning.as_ref().filter(|path| !path.exists()) {
            return Err(format!("--tuning: there is no file {}; `wavefill tune` makes it", named.display()));
        }
        let wants_tuning = !selection.no_tuning && lineup.has(&Implementation::WAVEFILL);
        let cache = TuningCache::at(selection.tuning.as_deref()).filter(|_| wants_tuning);
        let tunable = target.tunable();
        let tunable = tunable.as_ref().map(|(device, planner)| (device, planner));
        let tuned = cache.map(|cache| cache.load(tunable, &mut warn)).unwrap_or_default();
        Ok((Self { suites, lineup, tuned, target, machine }, worker))
    }

    pub fn tuned_for(&self, group: &Group) -> Option<&Tuned> {
        self.tuned.iter().find(|tuned| tuned.is_for(&group.products))
    }
}

pub fn groups(suites: &[Suite]) -> impl Iterator<Item = (&Suite, &Group)> {
    suites.iter().flat_map(|suite| suite.groups.iter().map(move |group| (suite, group)))
}

pub fn check_memory(suites: &[Suite], device_bytes: Option<u64>, machine: &Machine) -> Result<(), String> {
    for (suite, group) in groups(suites) {
        let (on_device, on_host) = Trial::bytes(&group.products);
        for (needed, has, place) in
            [(on_device, device_bytes, "the GPU"), (on_host, machine.memory_bytes, "the host")]
        {
            if let Some(has) = has.filter(|&has| needed > has) {
                let (needed, has) = (HumanBytes(needed), HumanBytes(has));
                return Err(format!(
                    "group `{}` of {} needs {needed} on {place}, which has {has}; make it smaller, or leave it out with --group",
                    group.name, suite.name
                ));
            }
        }
    }
    Ok(())
}

pub fn suites(workloads: &Workloads) -> Result<Vec<Suite>, String> {
    let mut suites: Vec<Suite> = Vec::new();
    for path in &workloads.suites {
        let suite = Suite::open(path, workloads.dtype, &mut warn)?;
        if suites.iter().any(|earlier| earlier.name == suite.name) {
            return Err(format!(
                "two suites are named `{}`, and their results could not be told apart; drop or rename one",
                suite.name
            ));
        }
        suites.push(suite);
    }

    let mut batches = workloads.batches.clone();
    batches.sort();
    batches.dedup();
    if batches.iter().any(|&batch| batch > 1) {
        let others: Vec<_> =
            suites.iter().filter(|suite| !suite.is_network).map(|suite| suite.name.as_str()).collect();
        let remark = format!("--batch applies to googlenet and vgg16, not to {}", others.join(", "));
        match others.len() {
            0 => {}
            all if all == suites.len() => return Err(remark),
            _ => warn(remark),
        }
        suites = suites.into_iter().map(|suite| suite.at_batches(&batches)).collect::<Result<_, _>>()?;
    }

    let mut seen = HashSet::new();
    let names: Vec<_> = suites
        .iter()
        .flat_map(|suite| suite.groups.iter().flat_map(|group| suite.names_of(group)))
        .filter(|&name| seen.insert(name))
        .map(String::from)
        .collect();
    let filter = Filter::new("--group", &workloads.groups, &names, WildMatch::new)?;
    for suite in &mut suites {
        let mut groups = std::mem::take(&mut suite.groups);
        groups.retain(|group| suite.names_of(group).any(|name| filter.admits(name)));
        suite.groups = groups;
    }
    suites.retain(|suite| !suite.groups.is_empty());
    Ok(suites)
}

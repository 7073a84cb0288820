//! The suites and groups that a command's arguments choose.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};

use wildmatch::WildMatch;

use super::arguments::Workloads;
use super::filter::Filter;
use super::{some_of, warn};
use crate::harness::store::Shard;
use crate::harness::workload::{Group, Skipped, Suite};

/// A group costs about this much in sampling, however small it is.
const FLOP_OF_ANY_GROUP: f64 = 1e10;

/// The groups that our kernels do not take, by reason. A log can have thousands.
#[derive(Default)]
pub struct Declined(BTreeMap<String, Vec<String>>);

impl Declined {
    pub fn add(&mut self, why: &str, suite: &Suite, group: &Group) {
        self.0.entry(why.into()).or_default().push(format!("{} {}", suite.name, group.name));
    }

    pub fn tell(self) {
        for (why, names) in self.0 {
            warn(format!(
                "groups that `wavefill` does not run: {} ({}): {why}",
                names.len(),
                some_of(&names)
            ));
        }
    }
}

pub fn groups(suites: &[Suite]) -> impl Iterator<Item = (&Suite, &Group)> {
    suites.iter().flat_map(|suite| suite.groups.iter().map(move |group| (suite, group)))
}

/// For each of `groups`, whether the shard has it. The heaviest goes first, each to the shard that has least.
pub fn are_in(shard: Option<Shard>, suites: &[Suite]) -> Vec<bool> {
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

/// With a log's RNNs, but not its true convolutions.
pub fn suites(workloads: &Workloads) -> Result<Vec<Suite>, String> {
    suites_with(workloads, &Suite::has_rnns)
}

/// After a log come its true convolutions and its RNNs, each as a suite of their own, if that `is_wanted`.
pub fn suites_with(workloads: &Workloads, is_wanted: &dyn Fn(&Suite) -> bool) -> Result<Vec<Suite>, String> {
    let (mut suites, mut batches) = (Vec::<Suite>::new(), workloads.batches.clone());
    batches.sort();
    batches.dedup();
    for path in &workloads.suites {
        let suite = Suite::open(path, workloads.dtype, &batches, &mut warn)?;
        if suites.iter().any(|earlier| earlier.name == suite.name) {
            return Err(format!(
                "two suites are named `{}`, and their results could not be told apart; drop or rename one",
                suite.name
            ));
        }
        suites.push(suite);
    }

    if batches.iter().any(|&batch| batch > 1) {
        let others: Vec<_> = suites
            .iter()
            .filter(|suite| !suite.has_images && (suite.has_rnns() || !suite.has_networks()))
            .map(|suite| suite.name.as_str())
            .collect();
        let remark =
            format!("--batch applies to networks, googlenet and vgg16, not to {}", others.join(", "));
        match others.len() {
            0 => {}
            all if all == suites.len() => return Err(remark),
            _ => warn(remark),
        }
        suites = suites.into_iter().map(|suite| suite.at_batches(&batches)).collect::<Result<_, _>>()?;
    }

    for place in (0..suites.len()).rev() {
        for own in suites[place].take_others().into_iter().rev().filter(is_wanted) {
            if suites.iter().any(|other| other.name == own.name) {
                let kind = if own.has_rnns() { "RNNs" } else { "true convolutions" };
                warn(format!(
                    "{} is not run as {kind}, since a suite is already named {}",
                    suites[place].name, own.name
                ));
            } else {
                suites.insert(place + 1, own);
            }
        }
    }

    if workloads.groups.is_empty() {
        return Ok(suites);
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
        let all = std::mem::take(&mut suite.groups).into_iter();
        let (kept, others): (_, Vec<_>) =
            all.partition(|group| suite.names_of(group).any(|name| filter.admits(name)));
        let (lines, calls) =
            (others.len() as u64, others.iter().map(|group| group.calls).fold(0, u64::saturating_add));
        suite.skipped.extend((lines > 0).then(|| Skipped {
            reason: "not chosen by --group".into(),
            lines,
            calls,
        }));
        suite.groups = kept;
    }
    suites.retain(|suite| !suite.groups.is_empty());
    Ok(suites)
}

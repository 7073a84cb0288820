//! Times the launches that the planner chooses among, to find the fastest in fact.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::interleave::interleave;
use super::rotation::{Copies, Rotation};
use super::timer::{Prepared, Timer};
use super::trial::{Entered, Trial, Wishes};
use crate::contender::{Implementation, Venue, race, require_kernels_for};
use crate::error::{Error, Result};
use crate::plan::{Choice, Plan};
use crate::record::Outcome;

/// A launch that the model puts this many times behind its own choice is not timed.
const HOPELESS: f64 = 4.0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Search {
    pub tried: usize,
    pub best: Choice,
    pub best_us: f64,
    pub planner_us: f64,
}

impl Trial {
    /// None for a group with nothing to compute.
    pub fn tune(&self, venue: &Venue) -> Result<Option<Search>> {
        let (group, planner) = (&self.workload.group, venue.planner()?);
        require_kernels_for(group)?;
        let own = planner.plan(group)?;
        if own.blocks() == 0 {
            return Ok(None);
        }
        let queue = venue.memory_for(&Implementation::WAVEFILL)?;
        let copies = &Copies::new(&self.workload, &queue, Rotation::of(group, None), true)?;
        let bind = |plan: &Plan| {
            let launch = venue.bind(plan.clone(), copies.all[0].members()?, None)?;
            Ok(Prepared { each: vec![Box::new(launch)], copies })
        };

        let mut seen = HashSet::new();
        let mut plans = [vec![own.clone()], planner.candidates(group)].concat();
        plans.retain(|plan| plan.modelled_us() <= HOPELESS * own.modelled_us() && seen.insert(plan.choice()));
        let winner = race(&plans, |plan, samples| {
            let launch = match bind(plan) {
                // Its scratch does not fit.
                Err(Error::Unsupported(_)) => return Ok(None),
                bound => bound?,
            };
            launch.first().call()?;
            Timer::least_us(&launch, samples).map(Some)
        })?;

        // Both are verified and timed afresh, as `run` would: the race's own times favour whichever was lucky.
        let finalists: Vec<_> =
            [&own].into_iter().chain(winner.filter(|plan| plan.choice() != own.choice())).collect();
        let outcomes =
            self.judge(finalists.iter().map(|plan| Ok(vec![bind(plan)?])).collect::<Result<_>>()?)?;
        let time = |(plan, outcome): (&&Plan, Outcome)| {
            let fault =
                || Error::Device(format!("{} is {}: {}", plan.choice(), outcome.status, outcome.note));
            outcome.timing.map(|timing| (timing.median_us, plan.choice())).ok_or_else(fault)
        };
        let times: Vec<_> = finalists.iter().zip(outcomes).map(time).collect::<Result<_>>()?;
        let planner_us = times[0].0;
        let (best_us, best) =
            times.into_iter().min_by(|x, y| x.0.total_cmp(&y.0)).expect("the planner's is there");
        Ok(Some(Search { tried: plans.len(), best, best_us, planner_us }))
    }

    /// Verifies and times implementations, each given as its variants, within this process.
    pub fn judge<'a>(&'a self, entrants: Vec<Vec<Prepared<'a>>>) -> Result<Vec<Outcome>> {
        let (mut outcomes, mut runners) = (Vec::new(), Vec::new());
        for variants in entrants {
            outcomes.push(match self.enter(variants, &Wishes { is_timed: true, ..Wishes::default() })? {
                Entered::Settled(outcome) => Some(*outcome),
                Entered::ToBeTimed(runner) => {
                    runners.push(runner);
                    None
                }
            });
        }
        let all = interleave(runners.len(), |turn| runners[turn].sample()).map_err(|(_, error)| error)?;
        let mut timed = runners.iter().zip(all).map(|(runner, samples)| Ok(runner.finish()?.with(&samples)));
        outcomes.into_iter().filter_map(|settled| settled.map(Ok).or_else(|| timed.next())).collect()
    }
}

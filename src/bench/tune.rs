//! Times the launches that the planner chooses among, to find the fastest in fact.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::timer::Timer;
use super::trial::{Trial, Wishes};
use crate::contender::{Contender, Implementation, Venue, race};
use crate::error::{Error, Result};
use crate::plan::{Choice, Plan};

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
        let own = planner.plan(group)?;
        if own.blocks() == 0 {
            return Ok(None);
        }
        let resident = self.workload.upload(venue.memory_for(&Implementation::WAVEFILL)?)?;
        let bind = |plan: &Plan| venue.bind(plan.clone(), resident.members()?, None);

        let mut seen = HashSet::new();
        let mut plans = [vec![own.clone()], planner.candidates(group)].concat();
        plans.retain(|plan| plan.modelled_us() <= HOPELESS * own.modelled_us() && seen.insert(plan.choice()));
        let winner = race(&plans, |plan, samples| {
            let launch = match bind(plan) {
                // Its scratch does not fit.
                Err(Error::Unsupported(_)) => return Ok(None),
                bound => bound?,
            };
            launch.call()?;
            Timer::new(&launch)?.map(|timer| timer.least_us(samples)).transpose()
        })?;

        // Both are verified and timed afresh, as `run` would: the race's own times favour whichever was lucky.
        let time = |plan: &Plan| {
            let wishes = Wishes { is_timed: true, ..Wishes::default() };
            let outcome = self.judge(&[&bind(plan)?], &resident, &wishes)?;
            let fault =
                || Error::Device(format!("{} is {}: {}", plan.choice(), outcome.status, outcome.note));
            outcome.timing.map(|timing| (timing.median_us, plan.choice())).ok_or_else(fault)
        };
        let (planner_us, own) = time(&own)?;
        let rival = winner.filter(|winner| winner.choice() != own).map(time).transpose()?;
        let (best_us, best) =
            rival.filter(|&(rival_us, _)| rival_us < planner_us).unwrap_or((planner_us, own));
        Ok(Some(Search { tried: plans.len(), best, best_us, planner_us }))
    }
}

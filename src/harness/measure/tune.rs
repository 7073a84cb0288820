//! Times the launches that the planner chooses among, to find the fastest in fact.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::interleave::interleave;
use super::rotation::{Copies, Rotation};
use super::timer::{Prepared, Timer};
use super::trial::{Entered, Options, Trial};
use crate::error::{Error, Result};
use crate::harness::implementation::{Implementation, Preferences, Venue, race};
use crate::harness::store::Outcome;
use crate::harness::workload::NetworkSpec;
use crate::kernels::Element;
use crate::plan::{Chosen, Plan, RecurrentPlan};

/// A launch that the model puts this many times behind its own choice is not timed.
const HOPELESS: f64 = 4.0;
/// How many of the best tilings of an RNN are timed.
const BEST_FEW: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub struct Search {
    /// The planner's own first.
    pub tried: Vec<Tried>,
    pub best: Chosen,
    pub best_us: f64,
    pub planner_us: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tried {
    pub choice: Chosen,
    pub modelled_us: f64,
    /// The fastest of its samples, if it was raced.
    pub least_us: Option<f64>,
}

impl Trial {
    /// None for a group with nothing to compute.
    pub fn tune(&self, venue: &Venue) -> Result<Option<Search>> {
        let (group, planner) = (&self.workload.group, venue.planner()?);
        Element::of_group(group)?;
        let own = planner.plan(group)?;
        if own.blocks() == 0 {
            return Ok(None);
        }
        let queue = venue.memory_for(&Implementation::WAVEFILL)?;
        let copies =
            &Copies::new(&self.workload, &queue, Rotation::of(group, None), venue.is_on_device(&queue))?;
        let mut seen = HashSet::new();
        let mut plans = [vec![own.clone()], planner.candidates(group)].concat();
        plans.retain(|plan| plan.modelled_us() <= HOPELESS * own.modelled_us() && seen.insert(plan.choice()));
        let entrant = |plan: &Plan| Tried {
            choice: Chosen::Launch(plan.choice()),
            modelled_us: plan.modelled_us(),
            least_us: None,
        };
        self.search(plans.iter().map(entrant).collect(), |at, _| {
            let launch = venue.bind(plans[at].clone(), copies.all[0].problems()?, None)?;
            Ok(Prepared { each: vec![Box::new(launch)], copies })
        })
    }

    /// The recipe is its own, and is of an RNN.
    pub fn tune_recurrence(&self, venue: &Venue, spec: &NetworkSpec) -> Result<Option<Search>> {
        let (planner, ours) = (venue.planner()?, &Implementation::WAVEFILL);
        let own = spec.plan(planner, self.dtype())?;
        let ranked = planner.recurrent_candidates(own.recurrences().next().expect("an RNN has one").shape)?;
        let entrant = |plan: &RecurrentPlan| {
            let modelled_us = planner.recurring_by(&own, &plan.choice())?.modelled_us();
            Some(Tried { choice: Chosen::Recurrence(plan.choice()), modelled_us, least_us: None })
                .filter(|_| modelled_us <= HOPELESS * own.modelled_us())
        };
        let copies = &Copies::new(&self.workload, &venue.memory_for(ours)?, self.rotation(None), true)?;
        self.search(RecurrentPlan::shortlist(&ranked, BEST_FEW).filter_map(entrant).collect(), |_, choice| {
            let preferences = Preferences { tuned: Some(choice.clone()), ..Preferences::default() };
            Ok(self.prepare(venue, ours, copies, &preferences)?.swap_remove(0))
        })
    }

    /// `bind` takes a place in `tried`, and its choice.
    fn search<'a>(
        &'a self,
        mut tried: Vec<Tried>,
        bind: impl Fn(usize, &Chosen) -> Result<Prepared<'a>>,
    ) -> Result<Option<Search>> {
        let winner = race(0..tried.len(), |&at, samples| {
            let launch = match bind(at, &tried[at].choice) {
                // Its scratch does not fit.
                Err(Error::Unsupported(_)) => return Ok(None),
                bound => bound?,
            };
            launch.first().call()?;
            let us = Timer::least_us(&launch, samples)?;
            tried[at].least_us = Some(us.min(tried[at].least_us.unwrap_or(us)));
            Ok(Some(us))
        })?;

        // Both are verified and timed afresh, as `run` would: the race's own times favour whichever was lucky.
        let finalists = Vec::from_iter([0].into_iter().chain(winner.filter(|&at| at != 0)));
        let outcomes = self.judge(
            finalists.iter().map(|&at| Ok(vec![bind(at, &tried[at].choice)?])).collect::<Result<_>>()?,
        )?;
        let time = |(&at, outcome): (&usize, Outcome)| {
            let choice = &tried[at].choice;
            let fault = || Error::Device(format!("{choice} is {}: {}", outcome.status, outcome.note));
            outcome.timing.map(|timing| (timing.median_us, choice.clone())).ok_or_else(fault)
        };
        let times: Vec<_> = finalists.iter().zip(outcomes).map(time).collect::<Result<_>>()?;
        let planner_us = times[0].0;
        let (best_us, best) =
            times.into_iter().min_by(|x, y| x.0.total_cmp(&y.0)).expect("the planner's is there");
        Ok(Some(Search { tried, best, best_us, planner_us }))
    }

    /// Verifies and times implementations, each given as its variants, within this process.
    pub fn judge<'a>(&'a self, entrants: Vec<Vec<Prepared<'a>>>) -> Result<Vec<Outcome>> {
        let (mut outcomes, mut runners) = (Vec::new(), Vec::new());
        for variants in entrants {
            outcomes.push(match self.enter(variants, &Options { is_timed: true, ..Options::default() })? {
                Entered::Settled(outcome) => Some(*outcome),
                Entered::ToBeTimed(runner) => {
                    runners.push(runner);
                    None
                }
            });
        }
        let all =
            interleave(runners.len(), false, |turn| runners[turn].sample()).map_err(|(_, error)| error)?;
        let mut timed = runners.iter().zip(all).map(|(runner, samples)| Ok(runner.finish()?.with(&samples)));
        outcomes.into_iter().filter_map(|settled| settled.map(Ok).or_else(|| timed.next())).collect()
    }
}

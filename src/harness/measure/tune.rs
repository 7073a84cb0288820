//! Times the planner's candidate launches, to find the one that is really fastest.

use serde::{Deserialize, Serialize};

use super::interleave::interleave;
use super::rotation::Copies;
use super::timer::{Timer, Variant};
use super::trial::{Options, Trial, Verification};
use super::workload::{Candidate, Workload};
use crate::error::{Error, Result};
use crate::harness::implementation::{Context, Preferences, WAVEFILL, successive_halving};
use crate::harness::store::Outcome;
use crate::plan::TunedChoice;

#[derive(Debug, Serialize, Deserialize)]
pub struct Search {
    /// The planner's choice first.
    pub candidates: Vec<Candidate>,
    pub best: TunedChoice,
    pub best_us: f64,
    pub planner_us: f64,
}

/// Returns None for a group with nothing to compute.
pub fn tune(context: &Context, workload: &dyn Workload) -> Result<Option<Search>> {
    let mut candidates = workload.tuning_candidates(context.planner()?)?;
    if candidates.is_empty() {
        return Ok(None);
    }
    let trial = Trial::new(workload)?;
    let copies = &Copies::new(trial.operands, &context.queue, workload.rotation(None), true)?;
    let bind = |candidate: &Candidate| -> Result<_> {
        let preferences = Preferences { tuned: Some(candidate.choice.clone()), ..Preferences::default() };
        Ok(workload.prepare(context, &WAVEFILL, copies, &preferences)?.swap_remove(0))
    };
    let winner = successive_halving(0..candidates.len(), |&index, samples| {
        let launch = match bind(&candidates[index]) {
            // Its workspace does not fit.
            Err(Error::Unsupported(_)) => return Ok(None),
            bound => bound?,
        };
        launch.first().call()?;
        let (us, fastest_us) = (Timer::min_us(&launch, samples)?, &mut candidates[index].fastest_us);
        *fastest_us = Some(us.min(fastest_us.unwrap_or(us)));
        Ok(Some(us))
    })?;

    // The planner's choice and the winner are verified and timed afresh, as `run` would, because the search's times
    // favour whichever candidate was lucky.
    let indices = [0].into_iter().chain(winner.filter(|&index| index != 0));
    let finalists = Vec::from_iter(indices.map(|index| &candidates[index]));
    let variants = finalists.iter().map(|finalist| Ok(vec![bind(finalist)?]));
    let outcomes = trial.verify_and_time(variants.collect::<Result<_>>()?)?;
    let time = |(Candidate { choice, .. }, outcome): (&Candidate, Outcome)| {
        let fault = || Error::Device(format!("{choice} is {}: {}", outcome.status, outcome.note));
        outcome.timing.map(|timing| (timing.median_us, choice.clone())).ok_or_else(fault)
    };
    let times: Vec<_> = finalists.into_iter().zip(outcomes).map(time).collect::<Result<_>>()?;
    let planner_us = times[0].0;
    let (best_us, best) =
        times.into_iter().min_by(|x, y| x.0.total_cmp(&y.0)).expect("the planner's choice is a finalist");
    Ok(Some(Search { candidates, best, best_us, planner_us }))
}

impl<'a> Trial<'a> {
    /// Verifies and times implementations, each given as its variants, within this process.
    pub fn verify_and_time(&'a self, implementations: Vec<Vec<Variant<'a>>>) -> Result<Vec<Outcome>> {
        let (mut outcomes, mut to_time) = (Vec::new(), Vec::new());
        let options = Options { is_timed: true, ..Options::default() };
        for variants in implementations {
            outcomes.push(match self.verify(variants, &options)? {
                Verification::Final(outcome) => Some(*outcome),
                Verification::ToBeTimed(timed) => {
                    to_time.push(timed);
                    None
                }
            });
        }
        let all =
            interleave(to_time.len(), false, |turn| to_time[turn].sample()).map_err(|(_, error)| error)?;
        let finished = to_time.iter().map(|timed| timed.finish(0.0, None));
        let mut timed =
            finished.zip(all).map(|(measurement, samples)| Ok(measurement?.into_outcome(&samples)));
        outcomes.into_iter().filter_map(|outcome| outcome.map(Ok).or_else(|| timed.next())).collect()
    }
}

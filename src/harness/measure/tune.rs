//! Times the planner's candidate launches, to find the one that is really fastest.

use serde::{Deserialize, Serialize};

use super::candidates::{Bind, fastest_candidate};
use super::interleave::interleave;
use super::rotation::Copies;
use super::timer::Variant;
use super::trial::{Options, Trial, Verification};
use super::tune_network::{LaunchSearch, search_launches};
use super::workload::{Candidate, NetworkWorkload, Spec, Workload};
use crate::error::{Error, Result};
use crate::harness::implementation::{Context, Preferences, WAVEFILL};
use crate::harness::store::Outcome;
use crate::plan::TunedChoice;

#[derive(Debug, Serialize, Deserialize)]
pub struct Search {
    /// The planner's choice first. Empty for a network that is tuned launch by launch.
    pub candidates: Vec<Candidate>,
    pub launches: Vec<LaunchSearch>,
    pub best: TunedChoice,
    pub best_us: f64,
    pub planner_us: f64,
}

/// Returns None for a group with nothing to choose.
pub fn tune(context: &Context, spec: Spec) -> Result<Option<Search>> {
    if let Some(network) = spec.network.clone().filter(|network| network.rnn().is_none()) {
        return tune_network(context, &NetworkWorkload::new(network, spec.gemms));
    }
    let workload = &*spec.workload();
    let mut candidates = workload.tuning_candidates(context.planner()?)?;
    if candidates.is_empty() {
        return Ok(None);
    }
    let trial = Trial::new(workload)?;
    let copies = &Copies::new(trial.operands, &context.queue, workload.rotation(None), true)?;
    let bind = |choice: &TunedChoice| bind(context, workload, copies, choice);
    let rival = fastest_candidate(&mut candidates, &bind)?;
    let search = compare_afresh(&trial, &bind, candidates[0].choice.clone(), rival)?;
    Ok(Some(Search { candidates, ..search }))
}

fn tune_network(context: &Context, workload: &NetworkWorkload) -> Result<Option<Search>> {
    let trial = Trial::new(workload)?;
    let copies = &Copies::new(trial.operands, &context.queue, workload.rotation(None), true)?;
    let launches = search_launches(context, workload, copies)?;
    if launches.is_empty() {
        return Ok(None);
    }
    let winners = launches.iter().filter_map(|launch| Some((launch.key.clone(), launch.winner.clone()?.0)));
    let rival = Some(Vec::from_iter(winners)).filter(|winners| !winners.is_empty()).map(TunedChoice::Network);
    let bind = |choice: &TunedChoice| bind(context, workload, copies, choice);
    let search = compare_afresh(&trial, &bind, TunedChoice::Network(Vec::new()), rival)?;
    Ok(Some(Search { launches, ..search }))
}

fn bind<'a>(
    context: &'a Context,
    workload: &dyn Workload,
    copies: &'a Copies<'a>,
    choice: &TunedChoice,
) -> Result<Variant<'a>> {
    let preferences = Preferences { tuned: Some(choice.clone()), ..Preferences::default() };
    Ok(workload.prepare(context, &WAVEFILL, copies, &preferences)?.swap_remove(0))
}

/// Verifies and times the planner's choice and its rival as `run` would, because the search's times favour whichever
/// candidate was lucky.
fn compare_afresh<'a>(
    trial: &'a Trial<'a>,
    bind: Bind<'a, '_>,
    planned: TunedChoice,
    rival: Option<TunedChoice>,
) -> Result<Search> {
    let finalists = Vec::from_iter([planned].into_iter().chain(rival));
    let variants = finalists.iter().map(|finalist| Ok(vec![bind(finalist)?]));
    let outcomes = trial.verify_and_time(variants.collect::<Result<_>>()?)?;
    let time = |(choice, outcome): (TunedChoice, Outcome)| match outcome.timing {
        Some(timing) => Ok((timing.median_us, choice)),
        None => Err(Error::Device(format!("with {choice}, it is {}: {}", outcome.status, outcome.note))),
    };
    let times: Vec<_> = finalists.into_iter().zip(outcomes).map(time).collect::<Result<_>>()?;
    let planner_us = times[0].0;
    let (best_us, best) =
        times.into_iter().min_by(|x, y| x.0.total_cmp(&y.0)).expect("the planner's choice is a finalist");
    Ok(Search { candidates: Vec::new(), launches: Vec::new(), best, best_us, planner_us })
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

//! Times each convolution's algorithms and the candidates of each of a network's launches, one level at a time.

use std::slice;

use serde::{Deserialize, Serialize};

use super::candidates::fastest_candidate;
use super::rotation::Copies;
use super::timer::{Timer, Variant};
use super::workload::{Candidate, NetworkWorkload};
use crate::error::Result;
use crate::harness::implementation::{BoundNetwork, Context};
use crate::net::ImageLayout;
use crate::plan::{LaunchKey, SequencePlan, TunedChoice, WinogradShape};

/// Each candidate packs the launch's weights anew, so only the best by the model are timed.
const MAX_CANDIDATES: usize = 64;
/// A winner must gain this fraction of its level's time. A smaller gain is within the noise of a short search.
const MIN_GAIN: f64 = 0.02;
/// The winner and the planner's choice take turns this many times.
const FINAL_ROUNDS: usize = 4;

/// The search of one launch. Its times are those of its whole level, because a launch's tiles decide whether pools
/// join it.
#[derive(Debug, Serialize, Deserialize)]
pub struct LaunchSearch {
    pub key: LaunchKey,
    /// The name of its first layer.
    pub layer: String,
    /// The planner's choice first.
    pub candidates: Vec<Candidate>,
    pub planner_us: f64,
    /// A candidate that is faster than the planner's choice, and its time.
    pub winner: Option<(TunedChoice, f64)>,
}

/// Launches that compute the same are searched once.
pub fn search_launches(
    context: &Context,
    workload: &NetworkWorkload,
    copies: &Copies,
) -> Result<Vec<LaunchSearch>> {
    let (planner, task) = (context.planner()?, workload.task(copies)?);
    let program = task.graph.lower(ImageLayout::Vectorized, task.dtype)?;
    let memory = program.allocate(&task.queue, &task.inputs, &task.outputs)?;
    let bind = |plan: SequencePlan| -> Result<_> {
        Ok(Variant {
            each: vec![Box::new(BoundNetwork::of_plan(context, plan, &task.queue, &memory)?)],
            copies,
        })
    };
    let mut searches = Vec::<LaunchSearch>::new();
    let modelled_algorithms = planner.with_winners(&[]).algorithms(&program.steps, task.dtype);
    for level in &program.levels {
        // Each search starts from the winners so far, since a layer's algorithm decides what its level launches.
        let plan_level = |searches: &[LaunchSearch], trial: Option<(LaunchKey, TunedChoice)>| {
            let algorithms = searches.iter().filter(|search| matches!(search.key, LaunchKey::Algorithm(_)));
            let winners =
                algorithms.filter_map(|search| Some((search.key.clone(), search.winner.clone()?.0)));
            let planner = planner.with_winners(&Vec::from_iter(winners.chain(trial)));
            planner.plan_steps(program.steps.clone(), slice::from_ref(level), task.dtype)
        };
        let search = |searches: &mut Vec<LaunchSearch>,
                      step: usize,
                      key: LaunchKey,
                      mut candidates: Vec<Candidate>| {
            if searches.iter().all(|search| search.key != key) {
                let bind_choice =
                    |choice: &TunedChoice| bind(plan_level(searches, Some((key.clone(), choice.clone())))?);
                let rival = fastest_candidate(&mut candidates, &bind_choice)?;
                let finalists = [&candidates[0].choice].into_iter().chain(&rival).map(bind_choice);
                let times = fastest_times(&finalists.collect::<Result<Vec<_>>>()?)?;
                let winner =
                    rival.zip(times.get(1).copied()).filter(|&(_, us)| us < (1.0 - MIN_GAIN) * times[0]);
                let layer = program.steps[step].name.clone();
                searches.push(LaunchSearch { key, layer, candidates, planner_us: times[0], winner });
            }
            Result::Ok(())
        };
        for step in level.clone() {
            let Some(shape) = WinogradShape::of(&program.steps[step], task.dtype) else { continue };
            let (key, planned) = (LaunchKey::Algorithm(shape), modelled_algorithms[step]);
            let others =
                planner.winograd_candidates(shape).map(Some).chain([None]).filter(|&other| other != planned);
            let candidate = |choice: TunedChoice| {
                let modelled_us =
                    plan_level(&searches, Some((key.clone(), choice.clone()))).ok()?.modelled_us();
                Some(Candidate { choice, modelled_us, fastest_us: None })
            };
            let candidates = [planned]
                .into_iter()
                .chain(others)
                .map(TunedChoice::Algorithm)
                .filter_map(candidate)
                .collect();
            search(&mut searches, step, key, candidates)?;
        }
        let planned = plan_level(&searches, None)?;
        for launch in &planned.launches {
            let Some((key, listed)) = planner.launch_candidates(launch) else { continue };
            let planner_us = listed[0].1;
            let hopeful = listed
                .into_iter()
                .filter_map(|(choice, us)| Candidate::unless_hopeless(choice, us, planner_us));
            search(&mut searches, launch.steps[0], key, hopeful.take(MAX_CANDIDATES).collect())?;
        }
        // The next level then reads the values that it would in the whole network.
        bind(planned)?.first().call().and_then(|()| task.queue.synchronize())?;
    }
    Ok(searches)
}

/// Times them afresh, because the search's times favour whichever candidate was lucky.
fn fastest_times(finalists: &[Variant]) -> Result<Vec<f64>> {
    let mut times = vec![f64::INFINITY; finalists.len()];
    finalists.iter().try_for_each(|finalist| finalist.first().call())?;
    for _ in 0..FINAL_ROUNDS {
        for (finalist, fastest_us) in finalists.iter().zip(&mut times) {
            *fastest_us = fastest_us.min(Timer::new(finalist)?.min_us(finalist, 2)?);
        }
    }
    Ok(times)
}

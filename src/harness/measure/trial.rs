//! One implementation on one group: verify, time, and verify what was timed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::statistics::Samples;
use super::timer::{Sample, Timer, Variant};
use super::workload::Workload;
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, Preferences, PreparedCall, successive_halving};
use crate::harness::reference::operands::{DeviceOperands, RandomOperands};
use crate::harness::store::{Init, Method, Outcome, Status, Timing};
use crate::problem::Numbers;

/// How long the stream is held back: long enough for work on another stream to have written some of C.
const GATE_DELAY: Duration = Duration::from_millis(20);

const READ_TOO_EARLY: &str = "A and B hold zeros until it is prepared, so it must read them in every `run`";

/// Verifies and times implementations on one workload, whose operands they all share.
pub struct Trial<'a> {
    pub workload: &'a dyn Workload,
    pub operands: &'a RandomOperands,
    /// The values to time on, if they are not those that are verified on.
    timed_values: Option<RandomOperands>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub is_timed: bool,
    pub wants_timeline: bool,
    pub preferences: Preferences,
}

/// The result of verifying an implementation.
pub enum Verification<'a> {
    /// It is wrong, or it is right but will not be timed.
    Final(Box<Outcome>),
    ToBeTimed(Box<Timed<'a>>),
}

/// A verified implementation's fastest variant.
pub struct Timed<'a> {
    /// Created at the first sample. Any earlier, another implementation's first call could make a library move the
    /// workspace that the graph refers to. It is declared first so that it is dropped first.
    timer: Option<Timer>,
    variant: Variant<'a>,
    trial: &'a Trial<'a>,
    error: Option<f64>,
    /// The hash of its first output, if it claims to be bitwise reproducible.
    first_hash: Option<u64>,
    wants_timeline: bool,
}

/// The worker's part of a timed row. The parent adds the statistics of the samples.
#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub outcome: Outcome,
    method: Method,
    calls_per_sample: usize,
    host_us: Option<f64>,
    /// The result of `PreparedCall::with_planning_us`.
    planning_us: Option<[f64; 2]>,
    /// The shortest time that the hardware allows.
    floor_us: f64,
    clock_noise: Option<String>,
}

fn wrong(call: &dyn PreparedCall, error: Option<f64>, fault: &str) -> Outcome {
    let note = call.note().map(|note| format!(" ({note})")).unwrap_or_default();
    Outcome { error, ..Outcome::new(Status::Wrong, fault.to_owned() + &note) }
}

/// Leaves out the poison in the gaps.
fn is_all_zeros(output: &Numbers) -> bool {
    let mut values = (0..output.len()).map(|at| output.get(at)).filter(|value| !value.is_nan());
    values.next() == Some(0.0) && values.all(|value| value == 0.0)
}

impl<'a> Trial<'a> {
    pub fn new(workload: &'a dyn Workload) -> Result<Self> {
        Ok(Self { workload, operands: workload.operands()?, timed_values: None })
    }

    pub fn timing_on(self, init: Init) -> Self {
        Self { timed_values: (init != Init::Uniform).then(|| self.operands.with_values(init)), ..self }
    }

    /// Verifies every variant, and picks the fastest to be timed.
    pub fn verify(&'a self, variants: Vec<Variant<'a>>, options: &Options) -> Result<Verification<'a>> {
        let (mut error, mut hashes) = (None, Vec::new());
        for variant in &variants {
            let (call, resident) = (variant.first(), &variant.copies.all[0]);
            let output = resident.output_of(|| call.poison_scratch().and_then(|()| call.call()))?;
            let verdict = self.workload.check(&output)?;
            hashes.push((options.is_timed && call.repeats_exactly()).then(|| xxh3_64(output.bytes())));
            let is_all_zeros = verdict.fault.is_some() && is_all_zeros(&output);
            drop(output);
            let fault = match verdict.fault {
                None => self.contract_violation(call, resident)?.map(|fault| wrong(call, None, &fault)),
                Some(fault) => {
                    let mut outcome = wrong(call, verdict.error, &fault);
                    outcome.add_note(call.likely_mistake());
                    outcome.add_note((call.is_untrusted() && is_all_zeros).then(|| READ_TOO_EARLY.into()));
                    Some(outcome)
                }
            };
            if let Some(outcome) = fault {
                return Ok(Verification::Final(outcome.into()));
            }
            error = error.into_iter().chain(verdict.error).reduce(f64::max);
        }

        let has_clock = !matches!(variants[0].first().clock(), Clock::None);
        if !options.is_timed || !has_clock || self.operands.c.len() == 0 {
            let shown = (variants.len() == 1).then(|| variants[0].first());
            let outcome = Outcome { error, ..self.verified(shown, options.wants_timeline)? };
            return Ok(Verification::Final(outcome.into()));
        }
        let time = |(variant, _): &(Variant, _), samples| {
            Timer::fastest(variant)?.min_us(variant, samples).map(Some)
        };
        let (variant, first_hash) =
            successive_halving(variants.into_iter().zip(hashes), time)?.expect("no variant drops out");
        let wants_timeline = options.wants_timeline;
        let timed = Timed { timer: None, variant, trial: self, error, first_hash, wants_timeline };
        Ok(Verification::ToBeTimed(timed.into()))
    }

    /// Checks that a plug-in whose output is right also leaves its inputs alone, and uses the stream that it is given.
    fn contract_violation(
        &self,
        call: &dyn PreparedCall,
        resident: &DeviceOperands,
    ) -> Result<Option<String>> {
        if !call.is_untrusted() {
            return Ok(None);
        }
        // The other implementations share the operands, and would be blamed for the wrong results.
        if let Some(input) = resident.changed_input()? {
            return Ok(Some(format!("it changed {input}")));
        }
        let Clock::Gpu { gpu, .. } = call.clock() else { return Ok(None) };
        // The gate holds the stream back, so C is poisoned late. That overwrites work which ran on another stream.
        let _gate = gpu.stream.gate(GATE_DELAY)?;
        let verdict = self.workload.check(&resident.output_of(|| call.call())?)?;
        Ok(verdict.fault.map(|_| "its work did not wait for the stream that it was given".into()))
    }

    fn verified(&self, shown: Option<&dyn PreparedCall>, wants_timeline: bool) -> Result<Outcome> {
        let mut notes = Vec::from_iter(shown.and_then(PreparedCall::note));
        notes.extend(self.workload.check_notes());
        notes.extend((self.operands.c.len() == 0).then(|| "nothing to compute".to_owned()));
        Ok(Outcome {
            launch: shown.map_or(Ok(None), |call| call.launch_facts(wants_timeline))?,
            solution: shown.and_then(PreparedCall::solution),
            library: shown.and_then(PreparedCall::library).map(String::from),
            ..Outcome::new(Status::Verified, notes.join("; "))
        })
    }
}

impl Timed<'_> {
    pub fn clock(&self) -> Clock<'_> {
        self.variant.first().clock()
    }

    fn load_timed_values(&self) -> Result<()> {
        let Some(values) = &self.trial.timed_values else { return Ok(()) };
        self.variant.copies.all.iter().try_for_each(|copy| copy.load_for_timing(values))
    }

    /// The variant on the values to time, for a profiler, and the outcome to report.
    pub fn for_profiling(&self) -> Result<(&Variant<'_>, Outcome)> {
        self.load_timed_values()?;
        Ok((
            &self.variant,
            Outcome { error: self.error, ..self.trial.verified(Some(self.variant.first()), false)? },
        ))
    }

    pub fn sample(&mut self) -> Result<Sample> {
        self.load_timed_values()?;
        let timer = match &mut self.timer {
            Some(timer) => timer,
            None => self.timer.insert(Timer::fastest(&self.variant)?),
        };
        timer.sample(&self.variant)
    }

    /// Verifies the output of the timed calls. It requires at least one earlier sample.
    pub fn finish(&self, floor_us: f64, clock_noise: Option<String>) -> Result<Measurement> {
        let Self { variant, trial: Trial { operands, .. }, .. } = self;
        let timer = self.timer.as_ref().ok_or_else(|| Error::Invalid("it was never sampled".into()))?;
        let last = (timer.calls - 1) % variant.each.len();
        let (call, resident) = (&*variant.each[last], &variant.copies.all[last]);
        // Otherwise a graph that captured no work, or a kernel that is right only once, would report a record time.
        let mut output =
            resident.output_of(|| call.poison_scratch().and_then(|()| timer.sample(variant).map(drop)))?;
        // With a nonzero beta, a sample's calls accumulate into C. If they changed C at all, check one call instead.
        if operands.accumulates() && output != operands.c {
            output = resident.output_of(|| call.call())?;
        }
        let verdict = self.trial.workload.check(&output)?;
        let changed_hash = self.first_hash.filter(|&hash| hash != xxh3_64(output.bytes()));
        let fault = verdict.fault.or(changed_hash.map(|_| "its bits differ from the first call's".into()));
        let (outcome, host_us, planning_us) = match fault {
            Some(fault) => (wrong(call, verdict.error, &format!("when timed, {fault}")), None, None),
            None => {
                self.load_timed_values()?;
                let mut outcome = self.trial.verified(Some(call), self.wants_timeline)?;
                outcome.error = self.error;
                outcome.add_note(timer.no_graph.clone());
                outcome.add_note(timer.includes_python.then(|| "includes Python's time".into()));
                (outcome, variant.host_us()?, call.with_planning_us()?)
            }
        };
        let (method, calls_per_sample) = (timer.method(), timer.calls);
        Ok(Measurement { outcome, method, calls_per_sample, host_us, planning_us, floor_us, clock_noise })
    }
}

impl Measurement {
    pub fn into_outcome(self, samples: &Samples) -> Outcome {
        let Self { mut outcome, method, calls_per_sample, floor_us, .. } = self;
        let (median_us, (low_us, high_us)) = (samples.median(), samples.interval());
        if outcome.status.is_fault() {
            return outcome;
        }
        if low_us <= 0.0 {
            return Error::Device("the clock saw no time pass during its calls".into()).into();
        }
        if median_us < floor_us {
            let why =
                format!("{median_us:.3e} us is faster than the hardware can be: it needs {floor_us:.3e} us");
            return Outcome { error: outcome.error, ..Outcome::new(Status::Wrong, why) };
        }
        let noise = self.clock_noise.or(samples.noise());
        outcome.status = Status::Ok;
        // Planning was timed with warm caches, and apart from the samples, so its overhead is added to their median.
        outcome.with_planning_us = self
            .planning_us
            .map(|[replanned, plain]| replanned.max(median_us + (replanned - plain).max(0.0)));
        outcome.timing = Some(Timing {
            median_us,
            low_us,
            high_us,
            samples: samples.len(),
            calls_per_sample,
            method,
            scatter: samples.scatter(),
            host_us: if method == Method::Wall { Some(median_us) } else { self.host_us },
            pace_us: samples.canary_us(),
            peak_gflops: samples.peak_gflops(),
            is_noisy: noise.is_some(),
        });
        outcome.add_note(samples.were_mostly_late().then(|| "may include the host's time".into()));
        outcome.add_note((!samples.is_stable()).then(|| "not stable within the time allowed".into()));
        outcome.add_note(noise.map(|why| format!("noisy: {why}")));
        outcome
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        let status =
            if matches!(error, Error::Unsupported(_)) { Status::Unsupported } else { Status::Failed };
        Self::new(status, error.to_string())
    }
}

//! One implementation on one group: verify, time, and verify what was timed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::statistics::Samples;
use super::timer::{Sample, Timer, Variant};
use super::workload::Workload;
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, Preferences, PreparedCall, successive_halving};
use crate::harness::reference::operands::{RandomOperands, Resident};
use crate::harness::store::{Method, Outcome, Status, Timing};
use crate::problem::Numbers;

/// Long enough for work on another stream to have written some of C.
const HEAD_START: Duration = Duration::from_millis(20);

/// Verifies and times implementations on one workload, whose operands they all share.
pub struct Trial<'a> {
    pub workload: &'a dyn Workload,
    pub operands: &'a RandomOperands,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub is_timed: bool,
    pub wants_timeline: bool,
    pub preferences: Preferences,
}

pub enum Entered<'a> {
    Settled(Box<Outcome>),
    ToBeTimed(Box<Timed<'a>>),
}

/// A verified implementation's fastest variant.
pub struct Timed<'a> {
    /// Made for the first sample. Until then, another's first call could make a library move its workspace from
    /// under the graph. It is dropped first.
    timer: Option<Timer>,
    prepared: Variant<'a>,
    trial: &'a Trial<'a>,
    error: Option<f64>,
    /// Of its first output, if it promises the same again.
    promised_bits: Option<u64>,
    wants_timeline: bool,
}

/// All of a timed row but what its samples say.
#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub outcome: Outcome,
    method: Method,
    calls_per_sample: usize,
    host_us: Option<f64>,
    /// As `PreparedCall::with_planning_us` gives them.
    planning_us: Option<[f64; 2]>,
    /// That the hardware could take.
    pub least_us: f64,
    pub disturbance: Option<String>,
}

fn wrong(call: &dyn PreparedCall, error: Option<f64>, fault: &str) -> Outcome {
    let note = call.note().map(|note| format!(" ({note})")).unwrap_or_default();
    Outcome { error, ..Outcome::bare(Status::Wrong, fault.to_owned() + &note) }
}

fn bits_of(numbers: &Numbers) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(numbers.bytes())
}

impl<'a> Trial<'a> {
    pub fn new(workload: &'a dyn Workload) -> Result<Self> {
        Ok(Self { workload, operands: workload.operands()? })
    }

    /// Every variant must be right. The fastest is the one that is timed.
    pub fn enter(&'a self, variants: Vec<Variant<'a>>, options: &Options) -> Result<Entered<'a>> {
        let (mut error, mut promised_bits) = (None, None);
        for prepared in &variants {
            let (variant, resident) = (prepared.first(), &prepared.copies.all[0]);
            let output = resident.output_of(|| variant.poison_scratch().and_then(|()| variant.call()))?;
            let verdict = self.workload.check(&output)?;
            promised_bits = (options.is_timed && variant.repeats_exactly()).then(|| bits_of(&output));
            drop(output);
            let fault = match verdict.fault {
                None => self.misconduct(variant, resident)?.map(|fault| wrong(variant, None, fault)),
                Some(fault) => Some(wrong(variant, verdict.error, &fault)),
            };
            if let Some(outcome) = fault {
                return Ok(Entered::Settled(outcome.into()));
            }
            error = error.into_iter().chain(verdict.error).reduce(f64::max);
        }

        let has_clock = !matches!(variants[0].first().clock(), Clock::None);
        if !options.is_timed || !has_clock || self.operands.c.len() == 0 {
            let shown = (variants.len() == 1).then(|| variants[0].first());
            let outcome = Outcome { error, ..self.verified(shown, options.wants_timeline)? };
            return Ok(Entered::Settled(outcome.into()));
        }
        let fastest =
            successive_halving(variants, |prepared, samples| Timer::least_us(prepared, samples).map(Some))?;
        let (prepared, wants_timeline) = (fastest.expect("none drops out"), options.wants_timeline);
        let timed = Timed { timer: None, prepared, trial: self, error, promised_bits, wants_timeline };
        Ok(Entered::ToBeTimed(timed.into()))
    }

    /// What one whose output is right has done wrong all the same.
    fn misconduct(&self, variant: &dyn PreparedCall, resident: &Resident) -> Result<Option<&'static str>> {
        if !variant.is_untrusted() {
            return Ok(None);
        }
        // The others share the operands, and would get the blame.
        for (arena, own) in [(&resident.arenas.a, &self.operands.a), (&resident.arenas.b, &self.operands.b)] {
            if resident.queue.download(arena)? != own.bytes() {
                return Ok(Some("it changed A or B"));
            }
        }
        let Clock::Gpu { gpu, .. } = variant.clock() else { return Ok(None) };
        // The stream poisons C only once the gate opens by itself, and so spoils work that ran on any other.
        let _gate = gpu.stream.gate(HEAD_START)?;
        let verdict = self.workload.check(&resident.output_of(|| variant.call())?)?;
        Ok(verdict.fault.map(|_| "its work did not wait for the stream that it was given"))
    }

    fn verified(&self, shown: Option<&dyn PreparedCall>, wants_timeline: bool) -> Result<Outcome> {
        let mut notes = Vec::from_iter(shown.and_then(PreparedCall::note));
        notes.extend(self.workload.check_notes());
        notes.extend((self.operands.c.len() == 0).then(|| "nothing to compute".to_owned()));
        Ok(Outcome {
            launch: shown.map_or(Ok(None), |call| call.launch_facts(wants_timeline))?,
            solution: shown.and_then(PreparedCall::solution),
            library: shown.and_then(PreparedCall::library).map(String::from),
            ..Outcome::bare(Status::Verified, notes.join("; "))
        })
    }
}

impl Timed<'_> {
    pub fn clock(&self) -> Clock<'_> {
        self.prepared.first().clock()
    }

    pub fn sample(&mut self) -> Result<Sample> {
        let timer = match &mut self.timer {
            Some(timer) => timer,
            None => self.timer.insert(Timer::new(&self.prepared)?),
        };
        timer.sample(&self.prepared)
    }

    /// Only after a sample.
    pub fn finish(&self) -> Result<Finished> {
        let Self { prepared, trial: Trial { operands, .. }, .. } = self;
        let timer = self.timer.as_ref().ok_or_else(|| Error::Invalid("it was never sampled".into()))?;
        let last = (timer.calls - 1) % prepared.each.len();
        let (call, resident) = (&*prepared.each[last], &prepared.copies.all[last]);
        // A graph that lost its work, or a kernel that is right only once, would otherwise post a record.
        let mut again =
            resident.output_of(|| call.poison_scratch().and_then(|()| timer.sample(prepared).map(drop)))?;
        // A sample's calls build on each other there, so only a sample that changed nothing is sure to be wrong.
        if operands.accumulates() && again != operands.c {
            again = resident.output_of(|| call.call())?;
        }
        let verdict = self.trial.workload.check(&again)?;
        let broken_promise = self.promised_bits.filter(|&bits| bits != bits_of(&again));
        let fault = verdict.fault.or(broken_promise.map(|_| "its bits differ from the first call's".into()));
        let (outcome, host_us, planning_us) = match fault {
            Some(fault) => (wrong(call, verdict.error, &format!("when timed, {fault}")), None, None),
            None => {
                let mut outcome = self.trial.verified(Some(call), self.wants_timeline)?;
                outcome.error = self.error;
                outcome.add_note(timer.no_graph.clone());
                (outcome, prepared.host_us()?, call.with_planning_us()?)
            }
        };
        let (method, calls_per_sample) = (timer.method(), timer.calls);
        Ok(Finished {
            outcome,
            method,
            calls_per_sample,
            host_us,
            planning_us,
            least_us: 0.0,
            disturbance: None,
        })
    }
}

impl Finished {
    pub fn with(self, samples: &Samples) -> Outcome {
        let Self { mut outcome, method, calls_per_sample, least_us, .. } = self;
        let (median_us, (low_us, high_us)) = (samples.median(), samples.interval());
        if outcome.status.is_fault() {
            return outcome;
        }
        if low_us <= 0.0 {
            return Error::Device("the clock saw no time pass during its calls".into()).into();
        }
        if median_us < least_us {
            let why =
                format!("{median_us:.3e} us is faster than the hardware can be: it needs {least_us:.3e} us");
            return Outcome { error: outcome.error, ..Outcome::bare(Status::Wrong, why) };
        }
        let noise = self.disturbance.or(samples.noise());
        outcome.status = Status::Ok;
        // Those calls have warm caches, and come at another moment than the samples. What planning adds carries over.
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
            pace_us: samples.pace_us(),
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
        Self::bare(status, error.to_string())
    }
}

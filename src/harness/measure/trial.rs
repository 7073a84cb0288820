//! One implementation on one group: verify, time, and verify what was timed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::floor::Limits;
use super::rotation::{Copies, Rotation, operand_bytes};
use super::statistics::Samples;
use super::timer::{Prepared, Sample, Timer};
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::implementation::{Clock, Contender, Implementation, Placement, Preferences, Venue, race};
use crate::harness::reference::network::Network;
use crate::harness::reference::operands::{RandomOperands, Resident};
use crate::harness::reference::{Reference, Verdict};
use crate::harness::store::{Method, Outcome, Status, Timing};
use crate::harness::workload::{Group, NetworkSpec};
use crate::problem::{Dtype, Gemm, Numbers};

/// Long enough for work on another stream to have written some of C.
const HEAD_START: Duration = Duration::from_millis(20);

/// A group's operands and their right answer, which all of its implementations share.
pub struct Trial {
    pub workload: RandomOperands,
    reference: Right,
}

enum Right {
    Products(Reference),
    /// With its convolutions as products.
    Network(Box<Network>, Vec<Gemm>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub is_timed: bool,
    pub wants_timeline: bool,
    pub preferences: Preferences,
}

pub enum Entered<'a> {
    Settled(Box<Outcome>),
    ToBeTimed(Box<Runner<'a>>),
}

/// A verified implementation's fastest variant.
pub struct Runner<'a> {
    /// Made for the first sample. Until then, another's first call could make a library move its workspace from
    /// under the graph. It is dropped first.
    timer: Option<Timer>,
    prepared: Prepared<'a>,
    trial: &'a Trial,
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
    /// As `Contender::with_planning_us` gives them.
    planning_us: Option<[f64; 2]>,
    /// That the hardware could take.
    pub least_us: f64,
    pub disturbance: Option<String>,
}

fn wrong(contender: &dyn Contender, error: Option<f64>, fault: &str) -> Outcome {
    let note = contender.note().map(|note| format!(" ({note})")).unwrap_or_default();
    Outcome { error, ..Outcome::bare(Status::Wrong, fault.to_owned() + &note) }
}

fn bits_of(numbers: &Numbers) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(numbers.bytes())
}

impl Trial {
    pub fn new(group: &[Gemm]) -> Self {
        let workload = RandomOperands::new(group);
        Self { reference: Right::Products(Reference::new(&workload)), workload }
    }

    pub fn of_network(spec: &NetworkSpec, products: Vec<Gemm>) -> Result<Self> {
        let (network, workload) = Network::new(spec, RandomOperands::types(&products).a)?;
        Ok(Self { workload, reference: Right::Network(network.into(), products) })
    }

    pub fn rotation(&self, cache_bytes: Option<u64>) -> Rotation {
        match self.reference {
            Right::Products(_) => Rotation::of(&self.workload.group, cache_bytes),
            Right::Network(..) => Rotation::by_sweep_alone(cache_bytes),
        }
    }

    pub fn dtype(&self) -> Dtype {
        let products =
            if let Right::Network(_, products) = &self.reference { products } else { &self.workload.group };
        products.first().map(Gemm::dtype).unwrap_or_default()
    }

    pub fn least_us(&self, limits: &Limits) -> f64 {
        match &self.reference {
            Right::Products(_) => limits.least_us(&self.workload.group),
            Right::Network(_, products) => limits.least_us_of_network(products),
        }
    }

    fn check(&self, output: &Numbers) -> Verdict {
        match &self.reference {
            Right::Products(reference) => reference.check(&self.workload, output),
            Right::Network(network, _) => network.check(output),
        }
    }

    /// The memory that a group needs with warm caches: on a GPU, and on the host.
    pub fn bytes(Group { products: group, network, .. }: &Group) -> (u64, u64) {
        if network.is_some() {
            return Network::bytes(group);
        }
        let output = RandomOperands::lay_out(group).1.c * RandomOperands::types(group).c.bytes();
        let operands = operand_bytes(group);
        // The host has all three, a copy of them for `cpu`, and two outputs to compare.
        (operands as u64, (2 * operands + 2 * output + Reference::bytes(group)) as u64)
    }

    pub fn prepare<'a>(
        &self,
        venue: &'a Venue,
        implementation: &Implementation,
        copies: &'a Copies<'a>,
        preferences: &Preferences,
    ) -> Result<Vec<Prepared<'a>>> {
        if let Right::Network(network, _) = &self.reference {
            let variants =
                venue.prepare_network(implementation, &network.task(&copies.all[0])?, preferences)?;
            return Ok(variants.into_iter().map(|only| Prepared { each: vec![only], copies }).collect());
        }
        let sweep = || copies.sweep(0);
        let passes = |only: Option<&Located>, compute: &dyn Fn() -> Result<()>| {
            self.passes(&copies.all[0], only, compute)
        };
        let placement = Placement {
            passes: &passes,
            copies: copies.all.iter().map(Resident::problems).collect::<Result<_>>()?,
            empty_caches: copies.rotation.is_needed().then_some(&sweep),
        };
        let variants = venue.prepare(implementation, &self.workload.group, &placement, preferences)?;
        Ok(variants.into_iter().map(|each| Prepared { each, copies }).collect())
    }

    /// See `Passes`. One problem is read alone, since a search asks once for each.
    fn passes(
        &self,
        resident: &Resident,
        only: Option<&Located>,
        compute: &dyn Fn() -> Result<()>,
    ) -> Result<bool> {
        let (Some(run), Right::Products(reference)) = (only, &self.reference) else {
            return Ok(self.check(&resident.output_of(compute)?).fault.is_none());
        };
        let RandomOperands { group, offsets, .. } = &self.workload;
        let first =
            (run.product(0).c.addr() - resident.arenas.c.as_ptr().addr()) / run.gemm.types().c.bytes();
        let problem =
            (0..group.len()).find(|&problem| offsets[problem].c == first && group[problem] == run.gemm);
        let problem = problem.expect("it was located in this copy");
        let output = resident.part_of_output(first..first + run.gemm.elements().c, compute)?;
        Ok(reference.check_problems(&self.workload, [(problem, 0)], &output).fault.is_none())
    }

    /// Every variant must be right. The fastest is the one that is timed.
    pub fn enter<'a>(&'a self, variants: Vec<Prepared<'a>>, options: &Options) -> Result<Entered<'a>> {
        let (mut error, mut promised_bits) = (None, None);
        for prepared in &variants {
            let (variant, resident) = (prepared.first(), &prepared.copies.all[0]);
            let output = resident.output_of(|| variant.forget().and_then(|()| variant.call()))?;
            let verdict = self.check(&output);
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
        if !options.is_timed || !has_clock || self.workload.c.len() == 0 {
            let shown = (variants.len() == 1).then(|| variants[0].first());
            let outcome = Outcome { error, ..self.verified(shown, options.wants_timeline)? };
            return Ok(Entered::Settled(outcome.into()));
        }
        let fastest = race(variants, |prepared, samples| Timer::least_us(prepared, samples).map(Some))?;
        let (prepared, wants_timeline) = (fastest.expect("none drops out"), options.wants_timeline);
        let runner = Runner { timer: None, prepared, trial: self, error, promised_bits, wants_timeline };
        Ok(Entered::ToBeTimed(runner.into()))
    }

    /// What one whose output is right has done wrong all the same.
    fn misconduct(&self, variant: &dyn Contender, resident: &Resident) -> Result<Option<&'static str>> {
        if !variant.is_a_strangers() {
            return Ok(None);
        }
        // The others share the operands, and would get the blame.
        for (arena, own) in [(&resident.arenas.a, &self.workload.a), (&resident.arenas.b, &self.workload.b)] {
            if resident.queue.download(arena)? != own.bytes() {
                return Ok(Some("it changed A or B"));
            }
        }
        let Clock::Gpu { gpu, .. } = variant.clock() else { return Ok(None) };
        // The stream poisons C only once the gate opens by itself, and so spoils work that ran on any other.
        let _gate = gpu.stream.gate(HEAD_START)?;
        let verdict = self.check(&resident.output_of(|| variant.call())?);
        Ok(verdict.fault.map(|_| "its work did not wait for the stream that it was given"))
    }

    fn verified(&self, shown: Option<&dyn Contender>, wants_timeline: bool) -> Result<Outcome> {
        let mut notes = Vec::from_iter(shown.and_then(Contender::note));
        if let Right::Products(reference) = &self.reference {
            notes.extend(reference.is_folded().then(|| "checked by weighted sums of columns".to_owned()));
            notes.extend(reference.is_sampled().then(|| "checked on a sample of columns".to_owned()));
        }
        notes.extend((self.workload.c.len() == 0).then(|| "nothing to compute".to_owned()));
        Ok(Outcome {
            launch: shown.map_or(Ok(None), |contender| contender.launch_facts(wants_timeline))?,
            solution: shown.and_then(Contender::solution),
            ..Outcome::bare(Status::Verified, notes.join("; "))
        })
    }
}

impl Runner<'_> {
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
        let Self { prepared, trial: Trial { workload, .. }, .. } = self;
        let timer = self.timer.as_ref().ok_or_else(|| Error::Invalid("it was never sampled".into()))?;
        let last = (timer.calls - 1) % prepared.each.len();
        let (contender, resident) = (&*prepared.each[last], &prepared.copies.all[last]);
        // A graph that lost its work, or a kernel that is right only once, would otherwise post a record.
        let mut again =
            resident.output_of(|| contender.forget().and_then(|()| timer.sample(prepared).map(drop)))?;
        // A sample's calls build on each other there, so only a sample that changed nothing is sure to be wrong.
        if workload.accumulates() && again != workload.c {
            again = resident.output_of(|| contender.call())?;
        }
        let verdict = self.trial.check(&again);
        let broken_promise = self.promised_bits.filter(|&bits| bits != bits_of(&again));
        let fault = verdict.fault.or(broken_promise.map(|_| "its bits differ from the first call's".into()));
        let (outcome, host_us, planning_us) = match fault {
            Some(fault) => (wrong(contender, verdict.error, &format!("when timed, {fault}")), None, None),
            None => {
                let mut outcome = self.trial.verified(Some(contender), self.wants_timeline)?;
                outcome.error = self.error;
                outcome.add_note(timer.no_graph.clone());
                (outcome, prepared.host_us()?, contender.with_planning_us()?)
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

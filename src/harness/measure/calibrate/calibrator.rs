//! Decides which shapes and configurations to time, and which fits to keep.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::log::{Log, Record};
use super::report::{CalibrationReport, SetReport};
use super::set_timings::{MAX_SHAPES, MIN_SHAPES, SetTimings};
use super::shapes::draw;
use crate::error::Error;
use crate::harness::measure::channel::Request;
use crate::harness::measure::launch_timing::{INTERLEAVED, Launch, TimingRequest, Timings};
use crate::harness::measure::target::Target;
use crate::harness::measure::worker::Worker;
use crate::harness::store::{DeviceEntry, TuningCache};
use crate::harness::workload::Warn;
use crate::plan::{Calibration, Configuration, KernelSet, Planner, TimedSubject, TunedChoice, Work};
use crate::tuning::TunedDevice;

const BUDGET_SECONDS: f64 = 45.0;
/// Opening the device and compiling a kernel are not timings, so a shape is charged at most this beyond its samples.
const MAX_OVERHEAD_SECONDS: f64 = 0.5;
const TIMEOUT: Duration = Duration::from_secs(60);
const SAMPLES: usize = 3;
/// At these numbers of shapes, the model that picks the configurations to time is fitted anew.
const REFITS: [usize; 2] = [12, 36];

pub struct Calibrator {
    /// It has the constants that the fit starts from.
    pub(super) start: Planner,
    /// The constants that were kept.
    calibration: Calibration,
    worker: Worker,
    /// How many configurations of a shape are timed.
    configurations: usize,
    sets: Vec<SetTimings>,
    log: Option<Log>,
    deadline: Option<Instant>,
}

/// The choices of the starting model and of the latest one, each kernel's best, and others at random, mostly fast ones.
fn informative(
    first: &Configuration,
    mut all: Vec<Configuration>,
    count: usize,
    random: &mut Rng,
) -> Vec<TunedChoice> {
    let mut chosen = Vec::from_iter([first].into_iter().chain(all.first()).map(Configuration::choice));
    all.sort_by(|x, y| x.modelled_us().total_cmp(&y.modelled_us()));
    let best_us = all.first().map_or(0.0, Configuration::modelled_us);
    // A skinny kernel on a large product would use up the budget.
    all.retain(|configuration| configuration.modelled_us() <= 8.0 * best_us);
    let mut kernels = HashSet::new();
    chosen.extend(all.iter().filter(|other| kernels.insert(other.entry().name)).map(Configuration::choice));
    let drawn = |other: &Configuration| (other.modelled_us() * (1.0 + 1.5 * random.f64()), other.choice());
    let mut others = Vec::from_iter(all.iter().map(drawn));
    others.sort_by(|x, y| x.0.total_cmp(&y.0));
    let mut distinct = Vec::new();
    for choice in chosen.into_iter().chain(others.into_iter().map(|(_, choice)| choice)) {
        if distinct.len() < count && !distinct.contains(&choice) {
            distinct.push(choice);
        }
    }
    distinct
}

impl Calibrator {
    /// `log` is a file of timings to go on from. With `distortion`, a seed, each constant starts three times too large
    /// or too small.
    pub fn new(
        target: &Target,
        cache: &TuningCache,
        log: Option<&Path>,
        distortion: Option<u64>,
        warn: Warn,
    ) -> Result<Self, String> {
        let arch = target.arch.clone()?;
        let device = TunedDevice::of(&target.info).ok_or(
            "calibration times launches, and emulated ones are not timed; `wavefill devices` lists the other devices",
        )?;
        // Of what the cache has, only the failed kernels count. Updating it shows now whether the result can be stored.
        let mut entry = DeviceEntry::default();
        match distortion {
            None => cache.update(&target.info, warn, |stored| entry = stored.clone().untuned())?,
            Some(_) => entry = cache.load(&target.info, warn).untuned(),
        }
        let planner = entry.planner(arch);
        let all = KernelSet::all(&arch);
        let defaults =
            all.iter().fold(Calibration::default(), |so_far, set| so_far.merged(&set.defaults(&arch)));
        let constants = distortion.map(|seed| defaults.distorted(3.0, seed)).unwrap_or_default();
        let start = || planner.with_calibration(constants.clone());
        let (log, records) = log.map(|path| Log::open(path, &device)).transpose()?.unzip();
        let mut calibrator = Self {
            start: start(),
            calibration: constants.clone(),
            worker: Worker::with_tuning(&target.info, entry.clone()),
            // A GPU has more kernels to tell apart, and its samples are shorter.
            configurations: if target.info.is_gpu { INTERLEAVED } else { INTERLEAVED / 2 },
            sets: all.into_iter().map(|set| SetTimings::new(set, start(), target.info.is_gpu)).collect(),
            log,
            deadline: None,
        };
        for record in records.unwrap_or_default() {
            let timings = calibrator.sets.iter_mut().find(|timings| timings.set == record.set);
            timings.into_iter().for_each(|timings| timings.add(&record, &calibrator.start));
        }
        Ok(calibrator)
    }

    fn seconds(&self) -> f64 {
        self.sets.iter().map(|timings| timings.seconds).sum()
    }

    fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub(super) fn time(
        &mut self,
        launch: &Launch,
        choices: &[TunedChoice],
        samples: usize,
    ) -> crate::Result<Timings> {
        let request = TimingRequest { launch: launch.clone(), choices: choices.to_vec(), samples };
        let timeout = self.time_left().clamp(Duration::from_millis(1), TIMEOUT);
        self.worker.ask(&Request::Time(request), timeout)
    }

    /// Times a new shape of the set at this index.
    fn time_shape(&mut self, index: usize) -> Record {
        let (began, timings) = (Instant::now(), &mut self.sets[index]);
        let set = timings.set;
        if REFITS.contains(&timings.tried_count()) {
            let fitted = self.start.fitted_constants(set, timings.shapes.iter().collect());
            timings.planner = self.start.with_calibration(self.calibration.clone().merged(&fitted));
        }
        let mut random = Rng::with_seed((index * MAX_SHAPES + timings.tried_count()) as u64);
        let flop = timings.next_flop(&mut random);
        let launch = draw(set, flop, &mut random);
        let choices = launch.subject(&self.start).map(|subject| {
            let first = self.start.configurations(&subject).into_iter().next();
            let all = timings.planner.configurations(&subject);
            first.map(|first| informative(&first, all, self.configurations, &mut random)).unwrap_or_default()
        });
        let timed = choices.and_then(|choices| Ok((self.time(&launch, &choices, SAMPLES)?, choices)));
        let mut record = Record {
            set,
            flop,
            launch,
            sampling_seconds: 0.0,
            seconds: 0.0,
            times_us: Vec::new(),
            error: None,
            is_fault: false,
        };
        match timed {
            Ok((Timings { times_us, seconds }, choices)) => {
                record.times_us = choices
                    .into_iter()
                    .zip(times_us)
                    .filter_map(|(choice, us)| Some((choice, us?)))
                    .collect();
                record.sampling_seconds = seconds;
            }
            Err(error) => {
                (record.error, record.is_fault) =
                    (Some(error.to_string()), !matches!(error, Error::Unsupported(_)))
            }
        }
        record.seconds = began.elapsed().as_secs_f64().min(record.sampling_seconds + MAX_OVERHEAD_SECONDS);
        record
    }

    /// Takes the timings and fits each set. Returns None if the deadline comes first. `progress` is given the share of
    /// the budget that is used.
    pub fn run(
        &mut self,
        deadline: Option<Instant>,
        progress: &dyn Fn(f64),
    ) -> Result<Option<CalibrationReport>, String> {
        self.deadline = deadline;
        while self.seconds() < BUDGET_SECONDS {
            progress(self.seconds() / BUDGET_SECONDS);
            let open = self.sets.iter().enumerate().filter(|(_, timings)| !timings.is_complete());
            let Some((index, _)) = open.min_by(|x, y| x.1.progress().total_cmp(&y.1.progress())) else {
                break;
            };
            let record = self.time_shape(index);
            // A launch that the deadline cut short has not failed.
            if record.error.is_none() || !self.time_left().is_zero() {
                self.log.iter_mut().try_for_each(|log| log.append(&record))?;
                self.sets[index].add(&record, &self.start);
            }
            if self.time_left().is_zero() {
                return Ok(None);
            }
        }
        let mut sets = Vec::new();
        for index in 0..self.sets.len() {
            if self.time_left().is_zero() {
                return Ok(None);
            }
            sets.push(self.fit(index));
        }
        Ok(Some(CalibrationReport { seconds: self.seconds(), sets }))
    }

    fn fit(&mut self, index: usize) -> SetReport {
        let (planner, SetTimings { set, shapes, fault, .. }) = (self.planner(), &mut self.sets[index]);
        // A step's GEMMs are planned again, with the constants that were kept for GEMMs.
        for TimedSubject { subject, timings } in shapes.iter_mut().filter(|_| set.work == Work::Rnns) {
            for (configuration, _) in timings {
                *configuration =
                    planner.configuration(subject, &configuration.choice()).expect("it was restored before");
            }
        }
        let fit = (shapes.len() >= MIN_SHAPES).then(|| planner.fit(*set, shapes));
        let kept = fit.as_ref().filter(|fit| fit.is_better());
        if let Some(fit) = kept {
            self.calibration = std::mem::take(&mut self.calibration).merged(&fit.constants);
        }
        SetReport {
            set: *set,
            shapes: shapes.len(),
            timings: shapes.iter().map(|shape| shape.timings.len()).sum(),
            accuracy: fit.as_ref().map(|fit| [fit.before, fit.held_out]),
            is_kept: kept.is_some(),
            error: fault.clone(),
        }
    }

    /// Replaces any earlier calibration of the device.
    pub fn store(&self, target: &Target, cache: &TuningCache, warn: Warn) -> Result<(), String> {
        cache.update(&target.info, warn, |entry| entry.calibration = self.calibration.clone())
    }

    pub(super) fn planner(&self) -> Planner {
        self.start.with_calibration(self.calibration.clone())
    }
}

/// Calibrates the device, and stores what is kept in `cache`. Returns None if the deadline comes first.
pub fn calibrate(
    target: &Target,
    cache: &TuningCache,
    timings: Option<&Path>,
    deadline: Option<Instant>,
    warn: Warn,
) -> Result<Option<CalibrationReport>, String> {
    let mut calibrator = Calibrator::new(target, cache, timings, None, warn)?;
    let Some(report) = calibrator.run(deadline, &drop)? else { return Ok(None) };
    calibrator.store(target, cache, warn).map(|()| Some(report))
}

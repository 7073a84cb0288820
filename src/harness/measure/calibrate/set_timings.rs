//! One set of kernels' timings so far, and how large its next shape should be.

use fastrand::Rng;

use super::log::Record;
use crate::plan::{KernelSet, Planner, TimedSubject, TunedChoice, Work};
use crate::problem::Dtype;

/// Fewer shapes cannot both fit a set's constants and test them, and more add little.
pub const MIN_SHAPES: usize = 9;
pub const MAX_SHAPES: usize = 128;
const MAX_FAILURES: usize = 3;
/// A set's shapes grow from the first size until one is large. The rest are drawn from below that size, down to a
/// fraction of it. That suits a device of any speed.
const FIRST_FLOP: f64 = 1e6;
const GROWTH: f64 = 4.0;
const MAX_FLOP: f64 = 1e11;
/// A shape is large if its fastest launch takes this long, on a GPU and on a CPU. An RNN's steps alone can outlast the
/// first, so it gets the second.
const LARGE_US: [f64; 2] = [250.0, 2000.0];
/// It is large too if it takes this long to sample, and the one before it was slow enough to show that to be no stall.
const LARGE_SECONDS: f64 = 0.5;
const SMALLEST_SHARE: f64 = 1e-3;

pub struct SetTimings {
    pub set: KernelSet,
    /// The best model so far.
    pub planner: Planner,
    pub shapes: Vec<TimedSubject>,
    tried: Vec<Tried>,
    pub seconds: f64,
    large_us: f64,
    /// The shapes that could not be timed, and the last fault among them.
    failures: usize,
    pub fault: Option<String>,
}

struct Tried {
    flop: f64,
    sampling_seconds: f64,
    fastest_us: f64,
}

impl SetTimings {
    pub fn new(set: KernelSet, planner: Planner, is_gpu: bool) -> Self {
        let large_us = LARGE_US[usize::from(!is_gpu || set.work == Work::Rnns)];
        Self {
            set,
            planner,
            shapes: Vec::new(),
            tried: Vec::new(),
            seconds: 0.0,
            large_us,
            failures: 0,
            fault: None,
        }
    }

    pub fn tried_count(&self) -> usize {
        self.tried.len()
    }

    pub fn is_complete(&self) -> bool {
        let cannot_run = self.failures >= MAX_FAILURES;
        // Where there is nothing to choose, the model only reports times.
        let has_choice = self.shapes.iter().any(|shape| shape.timings.len() > 1);
        cannot_run || self.tried.len() >= if has_choice { MAX_SHAPES } else { 2 * MIN_SHAPES }
    }

    /// Its time so far, over its share of the budget. GEMMs have the most varied shapes, and f32 is the default type.
    pub fn progress(&self) -> f64 {
        let share = |is_double: bool| if is_double { 2.0 } else { 1.0 };
        self.seconds / (share(self.set.work == Work::Gemms) * share(self.set.dtype == Dtype::F32))
    }

    pub fn next_flop(&self, random: &mut Rng) -> f64 {
        let mut previous_seconds = 0.0;
        for tried in &self.tried {
            let is_slow =
                tried.sampling_seconds > LARGE_SECONDS && previous_seconds > LARGE_SECONDS / (2.0 * GROWTH);
            if is_slow || tried.fastest_us > self.large_us || tried.flop * GROWTH > MAX_FLOP {
                return tried.flop * SMALLEST_SHARE.powf(random.f64());
            }
            previous_seconds = tried.sampling_seconds;
        }
        self.tried.last().map_or(FIRST_FLOP, |last| GROWTH * last.flop)
    }

    pub fn add(&mut self, record: &Record, start: &Planner) {
        let fastest_us = record.times_us.iter().map(|(_, us)| *us).reduce(f64::min).unwrap_or(0.0);
        self.tried.push(Tried { flop: record.flop, sampling_seconds: record.sampling_seconds, fastest_us });
        self.seconds += record.seconds;
        self.failures += usize::from(record.error.is_some());
        self.fault = record.error.clone().filter(|_| record.is_fault).or(self.fault.take());
        let Ok(subject) = record.launch.subject(start) else { return };
        let restore = |(choice, us): &(TunedChoice, f64)| Some((start.configuration(&subject, choice)?, *us));
        let timings = Vec::from_iter(record.times_us.iter().filter(|(_, us)| *us > 0.0).filter_map(restore));
        if !timings.is_empty() {
            self.shapes.push(TimedSubject { subject, timings });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::{Arch, GpuArch};

    /// The largest shape that a GPU is given, if `times` gives each size's sampling time and fastest launch.
    fn largest(work: Work, times: impl Fn(f64) -> (f64, f64)) -> f64 {
        let planner = Planner::new(Arch::Gpu(GpuArch::named("gfx942").unwrap()));
        let mut timings = SetTimings::new(KernelSet { work, dtype: Dtype::F32 }, planner, true);
        for seed in 0..20 {
            let flop = timings.next_flop(&mut Rng::with_seed(seed));
            let (sampling_seconds, fastest_us) = times(flop);
            timings.tried.push(Tried { flop, sampling_seconds, fastest_us });
        }
        timings.tried.iter().map(|tried| tried.flop).fold(0.0, f64::max)
    }

    #[test]
    fn neither_a_stall_nor_an_rnns_steps_keep_the_shapes_small() {
        let stalls_on = |stalled| move |flop| (if flop == stalled { 9.0 } else { 0.03 }, flop / 1e7);
        assert_eq!([0.0, 1e6, 16e6].map(|flop| largest(Work::Gemms, stalls_on(flop))), [4096e6; 3]);
        assert!(largest(Work::Rnns, |flop| (0.2, 400.0 + flop / 1e6)) > 1e9);
        assert_eq!(largest(Work::Gemms, |flop| (flop / 1e7, 5.0)), 16e6);
    }
}

//! A median, its confidence interval, and when to stop sampling.

use std::time::Duration;

use statrs::distribution::{Binomial, DiscreteCDF};
use statrs::statistics::{Data, Median, OrderStatistics};

use super::timer::Sample;

/// The fewest samples that give a 95% interval. They are taken however long that takes.
const MIN_SAMPLES: usize = 6;
const MIN_STABLE_SAMPLES: usize = 15;
/// The median is stable once the interval's half-width is at most this fraction of it.
const STABLE_HALF_WIDTH: f64 = 0.01;
/// A row is noisy if its scatter or its drift exceeds this fraction of the median.
const NOISY_SCATTER: f64 = 0.05;
const NOISY_DRIFT: f64 = 0.05;
/// The ratios to a faster implementation's time at which sampling may stop early. See `are_far_behind`.
const BEHIND: f64 = 1.03;
const FAR_BEHIND: f64 = 1.15;
pub const BUDGET: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default)]
pub struct Samples {
    sorted: Vec<f64>,
    in_order: Vec<f64>,
    canaries_us: Vec<f64>,
    peaks_gflops: Vec<f64>,
    late: usize,
    contended: usize,
    spent: Duration,
}

fn median_of(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| Data::new(values.to_vec()).median())
}

impl Samples {
    pub fn push(&mut self, sample: Sample, spent: Duration) {
        let Sample { call_us, host_was_late, canary_us, peak_gflops, had_spinning_threads } = sample;
        self.sorted.insert(self.sorted.partition_point(|&other| other < call_us), call_us);
        self.in_order.push(call_us);
        self.canaries_us.extend(canary_us);
        self.late += usize::from(host_was_late);
        self.peaks_gflops.extend(peak_gflops);
        self.contended += usize::from(had_spinning_threads);
        self.spent += spent;
    }

    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub fn median(&self) -> f64 {
        (self.sorted[(self.len() - 1) / 2] + self.sorted[self.len() / 2]) / 2.0
    }

    /// The median's 95% interval, from order statistics. That assumes nothing of the distribution: the number of
    /// samples below the true median is binomial.
    pub fn interval(&self) -> (f64, f64) {
        let below = Binomial::new(0.5, self.len() as u64).expect("a half is a probability");
        let rank = (below.inverse_cdf(0.025) as usize).max(1);
        (self.sorted[rank - 1], self.sorted[self.len() - rank])
    }

    pub fn is_stable(&self) -> bool {
        self.len() >= MIN_STABLE_SAMPLES && {
            let (low, high) = self.interval();
            (high - low) / 2.0 <= STABLE_HALF_WIDTH * self.median()
        }
    }

    pub fn have_used_budget(&self) -> bool {
        self.spent >= BUDGET && self.len() >= MIN_SAMPLES
    }

    pub fn are_enough(&self, is_overtime: bool) -> bool {
        self.is_stable() || (is_overtime && self.len() >= MIN_STABLE_SAMPLES)
    }

    /// A robust standard deviation, over the median. A normal distribution's quartiles are 1.349 deviations apart.
    pub fn scatter(&self) -> f64 {
        Data::new(self.sorted.clone()).interquartile_range() / 1.349 / self.median()
    }

    pub fn canary_us(&self) -> Option<f64> {
        median_of(&self.canaries_us)
    }

    pub fn peak_gflops(&self) -> Option<f64> {
        median_of(&self.peaks_gflops)
    }

    /// Whether the samples are so much slower than `time_us` that more of them could not change the ranking.
    pub fn are_far_behind(&self, time_us: f64, is_overtime: bool) -> bool {
        let (lower_bound, margin) = match self.len() {
            ..MIN_SAMPLES => return false,
            MIN_STABLE_SAMPLES.. => (self.interval().0, BEHIND),
            _ => (self.sorted[0], if is_overtime { BEHIND } else { FAR_BEHIND }),
        };
        lower_bound > margin * time_us
    }

    pub fn were_mostly_late(&self) -> bool {
        2 * self.late >= self.len()
    }

    /// Why the samples are noisy, if they are.
    pub fn noise(&self) -> Option<String> {
        let (early, late) = self.in_order.split_at(self.len() / 2);
        let drift = (Data::new(late.to_vec()).median() - Data::new(early.to_vec()).median()) / self.median();
        if 2 * self.contended >= self.len() {
            Some("a library's idle threads never slept, and took cores".into())
        } else if self.scatter() > NOISY_SCATTER {
            Some(format!("samples scatter by {:.0}%", 100.0 * self.scatter()))
        } else {
            (drift.abs() > NOISY_DRIFT).then(|| format!("the time drifted by {:+.0}%", 100.0 * drift))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taking(seconds_each: f64, values: impl IntoIterator<Item = f64>) -> Samples {
        let mut samples = Samples::default();
        for call_us in values {
            samples.push(Sample { call_us, ..Sample::default() }, Duration::from_secs_f64(seconds_each));
        }
        samples
    }

    fn samples(values: impl IntoIterator<Item = f64>) -> Samples {
        taking(0.001, values)
    }

    #[test]
    fn the_interval_has_the_tabulated_ranks() {
        for (count, ranks) in [(6, (1.0, 6.0)), (15, (4.0, 12.0)), (20, (6.0, 15.0)), (100, (40.0, 61.0))] {
            let ranked = samples((1..=count).rev().map(f64::from));
            assert_eq!(ranked.interval(), ranks);
            assert_eq!(ranked.median(), f64::from(count + 1) / 2.0);
        }
    }

    #[test]
    fn steady_samples_stop_early_despite_an_outlier() {
        let steady =
            |count| samples([500.0].into_iter().chain((1..count).map(|i| 10.0 + 0.001 * f64::from(i))));
        assert!(!steady(14).are_enough(true));
        assert!(steady(15).are_enough(false) && steady(15).noise().is_none());
    }

    #[test]
    fn scattered_samples_stop_when_the_time_is_up_and_are_noisy() {
        let noisy = samples((0..200).map(|i| if i % 2 == 0 { 10.0 } else { 12.0 }));
        assert!(!noisy.are_enough(false) && noisy.are_enough(true));
        assert_eq!(noisy.noise().unwrap(), "samples scatter by 13%");
    }

    #[test]
    fn a_step_too_small_to_scatter_is_noisy_as_a_drift() {
        let stepping = samples((0..40).map(|i| if i < 20 { 100.0 } else { 106.0 }));
        assert_eq!(stepping.noise().unwrap(), "the time drifted by +6%");
    }

    #[test]
    fn slow_calls_still_get_enough_samples_for_an_interval() {
        assert!(!taking(60.0, [1.0; 5]).have_used_budget());
        assert!(taking(60.0, [1.0; 6]).have_used_budget());
    }
}

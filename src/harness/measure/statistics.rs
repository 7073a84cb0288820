//! A median, its confidence interval, and when to stop sampling.

use std::time::Duration;

use statrs::distribution::{Binomial, DiscreteCDF};
use statrs::statistics::{Data, Median, OrderStatistics};

use super::timer::Sample;

/// The fewest samples that have a 95% interval at all. They are taken however long that takes.
const FEWEST_SAMPLES: usize = 6;
const SAMPLES_TO_TRUST: usize = 15;
/// The interval's half-width over the median, at which the median counts as stable.
const STABLE: f64 = 0.01;
/// Past either of these, as shares of the median, a row is noisy.
const NOISY_SCATTER: f64 = 0.05;
const NOISY_DRIFT: f64 = 0.05;
const BEHIND: f64 = 1.03;
const FAR_BEHIND: f64 = 1.15;
pub const BUDGET: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Samples {
    sorted: Vec<f64>,
    in_order: Vec<f64>,
    paces_us: Vec<f64>,
    peaks_gflops: Vec<f64>,
    late: usize,
    crowded: usize,
    spent: Duration,
}

fn median_of(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| Data::new(values.to_vec()).median())
}

impl Samples {
    pub fn push(
        &mut self,
        Sample { call_us, host_was_late, pace_us, peak_gflops, was_crowded }: Sample,
        spent: Duration,
    ) {
        self.sorted.insert(self.sorted.partition_point(|&other| other < call_us), call_us);
        self.in_order.push(call_us);
        self.paces_us.extend(pace_us);
        self.late += usize::from(host_was_late);
        self.peaks_gflops.extend(peak_gflops);
        self.crowded += usize::from(was_crowded);
        self.spent += spent;
    }

    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub fn median(&self) -> f64 {
        (self.sorted[(self.len() - 1) / 2] + self.sorted[self.len() / 2]) / 2.0
    }

    /// By order statistics, which assume nothing of the distribution: the number of samples below the true median
    /// is binomial.
    pub fn interval(&self) -> (f64, f64) {
        let below = Binomial::new(0.5, self.len() as u64).expect("a half is a probability");
        let rank = (below.inverse_cdf(0.025) as usize).max(1);
        (self.sorted[rank - 1], self.sorted[self.len() - rank])
    }

    pub fn is_stable(&self) -> bool {
        self.len() >= SAMPLES_TO_TRUST && {
            let (low, high) = self.interval();
            (high - low) / 2.0 <= STABLE * self.median()
        }
    }

    pub fn have_had_their_time(&self) -> bool {
        self.spent >= BUDGET && self.len() >= FEWEST_SAMPLES
    }

    pub fn are_enough(&self, is_overtime: bool) -> bool {
        self.is_stable() || (is_overtime && self.len() >= SAMPLES_TO_TRUST)
    }

    /// A normal distribution's quartiles are 1.349 deviations apart, and an outlier does not move them.
    pub fn scatter(&self) -> f64 {
        Data::new(self.sorted.clone()).interquartile_range() / 1.349 / self.median()
    }

    pub fn pace_us(&self) -> Option<f64> {
        median_of(&self.paces_us)
    }

    pub fn peak_gflops(&self) -> Option<f64> {
        median_of(&self.peaks_gflops)
    }

    /// Whether it is so far behind this time that more samples could change no ranking.
    pub fn are_far_behind(&self, time_us: f64, is_overtime: bool) -> bool {
        let (least, margin) = match self.len() {
            ..FEWEST_SAMPLES => return false,
            SAMPLES_TO_TRUST.. => (self.interval().0, BEHIND),
            _ => (self.sorted[0], if is_overtime { BEHIND } else { FAR_BEHIND }),
        };
        least > margin * time_us
    }

    pub fn were_mostly_late(&self) -> bool {
        2 * self.late >= self.len()
    }

    /// Why they are noisy, if they are.
    pub fn noise(&self) -> Option<String> {
        let (early, late) = self.in_order.split_at(self.len() / 2);
        let drift = (Data::new(late.to_vec()).median() - Data::new(early.to_vec()).median()) / self.median();
        if 2 * self.crowded >= self.len() {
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
        assert!(!taking(60.0, [1.0; 5]).have_had_their_time());
        assert!(taking(60.0, [1.0; 6]).have_had_their_time());
    }
}

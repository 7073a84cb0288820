//! Finds the fastest of many with few timings.

use std::sync::OnceLock;

use crate::error::Result;

/// Is called after each timing of any race in the process.
pub static ON_PROGRESS: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// Times every entrant with a sample or two, then the fastest quarter with more, and so on until one is left.
/// `time` takes an entrant and the number of samples, and gives None for one that cannot run.
pub fn successive_halving<T>(
    entrants: impl IntoIterator<Item = T>,
    mut time: impl FnMut(&T, usize) -> Result<Option<f64>>,
) -> Result<Option<T>> {
    let (mut left, mut samples) = (Vec::from_iter(entrants), 1);
    while left.len() > 1 {
        let mut timed = Vec::new();
        for entrant in left {
            timed.extend(time(&entrant, samples)?.map(|time| (time, entrant)));
            ON_PROGRESS.get().inspect(|tell| tell());
        }
        timed.sort_by(|x, y| x.0.total_cmp(&y.0));
        // One sample is too few to drop a runner-up on.
        let kept = (timed.len() / 4).max(if samples == 1 { 3 } else { 1 });
        left = timed.into_iter().take(kept).map(|(_, entrant)| entrant).collect();
        samples = 2 * samples + 3;
    }
    Ok(left.pop())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lucky_first_sample_does_not_win_and_one_that_cannot_run_drops_out() {
        let mut timings = 0;
        let winner = successive_halving(0..100, |&entrant, samples| {
            timings += 1;
            Ok(match (entrant, samples) {
                (0, _) => None,
                (70, 1) => Some(0.5),
                _ => Some(f64::from(entrant)),
            })
        });
        assert_eq!(winner, Ok(Some(1)));
        assert!(timings < 140, "{timings}");
        assert_eq!(successive_halving(0..5, |_, _| Ok(None)), Ok(None));
    }
}

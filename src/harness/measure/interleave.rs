//! Samples implementations in turn, so that any drift in the machine's speed affects them all alike.

use std::time::{Duration, Instant};

use super::statistics::{BUDGET, Samples};
use super::timer::Sample;

/// Long enough for clocks to rise after the idle time of verification.
const WARM_UP: Duration = Duration::from_millis(100);

/// `take` samples the implementation with the given index. An error ends the sampling, and is returned with that index.
/// With `drops_slow_early`, implementations far behind the two fastest get fewer samples.
pub fn interleave<E>(
    count: usize,
    drops_slow_early: bool,
    mut take: impl FnMut(usize) -> Result<Sample, E>,
) -> Result<Vec<Samples>, (usize, E)> {
    let mut take = |index| take(index).map_err(|error| (index, error));
    let warming = Instant::now();
    for index in (0..count).cycle().take_while(|_| warming.elapsed() < WARM_UP) {
        take(index)?;
    }
    let (mut all, began) = (vec![Samples::default(); count], Instant::now());
    // Shuffle, because in a fixed order each implementation would always follow the same one.
    let (mut order, mut random) = (Vec::from_iter(0..count), fastrand::Rng::with_seed(0));
    loop {
        // An implementation leaves once it has used its time budget. The others stay to the end, stable or not.
        order.retain(|&index| !all[index].have_used_budget());
        let is_overtime = began.elapsed() >= BUDGET;
        if drops_slow_early && count > 2 && all[0].len() > 0 {
            // A speed-up needs only the two fastest, so the remaining time goes to them and to those close to them.
            let mut medians = Vec::from_iter(all.iter().map(Samples::median));
            medians.sort_by(f64::total_cmp);
            order.retain(|&index| !all[index].are_far_behind(medians[1], is_overtime));
        }
        if order.iter().all(|&index| all[index].are_enough(is_overtime)) {
            return Ok(all);
        }
        random.shuffle(&mut order);
        for &index in &order {
            let start = Instant::now();
            let sample = take(index)?;
            all[index].push(sample, start.elapsed());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_far_behind_the_two_fastest_leave_early() {
        let times = [10.0, 20.0, 21.0, 40.0];
        let all = interleave(4, true, |at| Ok::<_, ()>(Sample { call_us: times[at], ..Sample::default() }));
        assert_eq!(Vec::from_iter(all.unwrap().iter().map(Samples::len)), [15, 15, 15, 6]);
    }

    #[test]
    fn a_slowdown_that_sets_in_while_sampling_hits_all_alike() {
        // The machine gets slower with every sample, from the first warm-up on.
        let mut taken = 0.0;
        let all = interleave(3, false, |_| {
            taken += 1.0;
            Ok::<_, ()>(Sample { call_us: 1e4 + taken, ..Sample::default() })
        });
        let all = all.unwrap();
        assert!(all.iter().all(|samples| samples.len() == all[0].len()));
        assert!(all.iter().all(|samples| (samples.median() - all[0].median()).abs() < 3.0));
    }
}

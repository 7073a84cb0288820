//! Samples implementations in turn, so that whatever drifts meanwhile hits all alike.

use std::time::{Duration, Instant};

use super::statistics::{BUDGET, Samples};
use super::timer::Sample;

/// Long enough for clocks to rise after the idle time of verification.
const WARM_UP: Duration = Duration::from_millis(100);

/// `take` gives a sample of one of the entrants. An error ends it all, and comes with that entrant's number.
/// With `spares_the_slow`, those far behind the two fastest get fewer samples.
pub fn interleave<E>(
    entrants: usize,
    spares_the_slow: bool,
    mut take: impl FnMut(usize) -> Result<Sample, E>,
) -> Result<Vec<Samples>, (usize, E)> {
    let mut take = |entrant| take(entrant).map_err(|error| (entrant, error));
    let warming = Instant::now();
    for entrant in (0..entrants).cycle().take_while(|_| warming.elapsed() < WARM_UP) {
        take(entrant)?;
    }
    let (mut all, began): (Vec<Samples>, _) =
        ((0..entrants).map(|_| Samples::default()).collect(), Instant::now());
    // A fixed order would always put one entrant behind the same other.
    let (mut order, mut random) = (Vec::from_iter(0..entrants), fastrand::Rng::with_seed(0));
    loop {
        // One that is slow leaves early. The others stay to the end, stable or not.
        order.retain(|&entrant| !all[entrant].have_had_their_time());
        let is_overtime = began.elapsed() >= BUDGET;
        if spares_the_slow && entrants > 2 && all[0].len() > 0 {
            // A speed-up needs only the two fastest, so the rest of the time goes to those near them.
            let mut medians = Vec::from_iter(all.iter().map(Samples::median));
            medians.sort_by(f64::total_cmp);
            order.retain(|&entrant| !all[entrant].are_far_behind(medians[1], is_overtime));
        }
        if order.iter().all(|&entrant| all[entrant].are_enough(is_overtime)) {
            return Ok(all);
        }
        random.shuffle(&mut order);
        for &entrant in &order {
            let start = Instant::now();
            let sample = take(entrant)?;
            all[entrant].push(sample, start.elapsed());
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
        // From its first warm-up sample on, the machine gets slower with every sample that anyone takes.
        let mut taken = 0.0;
        let all = interleave(3, false, |_| {
            taken += 1.0;
            Ok::<_, ()>(Sample { call_us: 1e4 + taken, ..Sample::default() })
        });
        let all = all.unwrap();
        assert!(
            all.iter().all(|own| own.len() == all[0].len() && (own.median() - all[0].median()).abs() < 3.0)
        );
    }
}

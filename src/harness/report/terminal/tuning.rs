//! What `tune` prints.

use statrs::statistics::Statistics;

use crate::harness::measure::Search;
use crate::harness::report::{number_text, plain_table};
use crate::harness::workload::Group;
use crate::plan::TunedChoice;

/// Every configuration that was considered for one group.
pub fn candidates(search: &Search) -> String {
    let rows = search.candidates.iter().map(|candidate| {
        let fastest_us = candidate.fastest_us.map(number_text).unwrap_or_default();
        vec![candidate.choice.to_string(), number_text(candidate.modelled_us), fastest_us]
    });
    plain_table(&["configuration", "modelled_us", "fastest_sample_us"], rows.collect())
}

/// The best configuration for each of a network's launches.
pub fn launches(search: &Search) -> String {
    let rows = search.launches.iter().map(|launch| {
        let (best, best_us) = match &launch.winner {
            Some((choice, us)) => (choice.to_string(), *us),
            None => ("the planner's".into(), launch.planner_us),
        };
        let [planner_us, best_us] = [launch.planner_us, best_us].map(number_text);
        vec![launch.layer.clone(), launch.candidates.len().to_string(), planner_us, best_us, best]
    });
    let has_winner = search.launches.iter().any(|launch| launch.winner.is_some());
    let is_dropped = has_winner && search.best == TunedChoice::Network(Vec::new());
    plain_table(&["first_layer", "candidates", "planner_us", "best_us", "best"], rows.collect())
        + "\nThese are the fastest samples of each launch's level, timed alone."
        + if is_dropped { " The whole network was no faster with them, so none is kept." } else { "" }
}

/// The best configuration for each group. `searches` must not be empty.
pub fn winners(searches: &[(&Group, Search)]) -> String {
    let ratio = |search: &Search| search.planner_us / search.best_us;
    let rows = searches.iter().map(|(group, search)| {
        let [planner_us, best_us] = [search.planner_us, search.best_us].map(number_text);
        let timed = search.candidates.len()
            + search.launches.iter().map(|launch| launch.candidates.len()).sum::<usize>();
        let (launches, ratio) = (timed.to_string(), format!("{:.3}", ratio(search)));
        vec![group.name.clone(), launches, planner_us, best_us, ratio, search.best.to_string()]
    });
    let ratios = || searches.iter().map(|(_, search)| ratio(search));
    format!(
        "{}\nThe planner's choice takes {:.3}x the best's time, as the geometric mean of {} groups; the maximum is {:.3}x.",
        plain_table(&["group", "launches", "planner_us", "best_us", "planner/best", "best"], rows.collect()),
        ratios().geometric_mean(),
        searches.len(),
        ratios().fold(1.0, f64::max)
    )
}

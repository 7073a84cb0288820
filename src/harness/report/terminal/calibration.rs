//! What `calibrate` prints.

use statrs::statistics::Statistics;

use crate::harness::measure::{CalibrationReport, SearchedLaunch};
use crate::harness::report::{number_text, plain_table};

fn ratio_text(ratio: f64) -> String {
    format!("{ratio:.3}")
}

pub fn fits(report: &CalibrationReport) -> String {
    let rows = report.sets.iter().map(|set| {
        let figures =
            set.accuracy.map(|[before, after]| [before.error, after.error, before.choice, after.choice]);
        let kept = match set.accuracy {
            None => "no: too few shapes",
            Some(_) if set.is_kept => "yes",
            Some(_) => "no: it is no better",
        };
        let mut row = vec![set.set.to_string(), set.shapes.to_string(), set.timings.to_string()];
        row.extend(figures.map(|figures| figures.map(ratio_text)).unwrap_or_default());
        row.push(kept.into());
        row
    });
    let header =
        ["work", "shapes", "timings", "error_before", "error_after", "choice_before", "choice_after", "kept"];
    format!(
        "{}\nFrom {:.0} s of timings. `error` is the typical factor between a modelled and a measured time, and `choice` the\n\
         measured time of the model's choice over the fastest's. Each shape is scored by a fit that left it out.",
        plain_table(&header, rows.collect()),
        report.seconds
    )
}

/// `launches` must not be empty.
pub fn searches(launches: &[SearchedLaunch]) -> String {
    let ratios = |launch: &SearchedLaunch| launch.chosen_us.map(|us| us / launch.best_us);
    let rows = launches.iter().map(|launch| {
        let mut row =
            vec![launch.name.clone(), launch.configurations.to_string(), number_text(launch.best_us)];
        row.extend(ratios(launch).map(ratio_text));
        row
    });
    let of_all = |at: usize| launches.iter().map(move |launch| ratios(launch)[at]);
    format!(
        "{}\nThe planner's choice takes {:.3}x the best's time, and took {:.3}x before, as geometric means of {} launches; \
         the maximum is {:.3}x.",
        plain_table(&["group", "configurations", "best_us", "before/best", "after/best"], rows.collect()),
        of_all(1).geometric_mean(),
        of_all(0).geometric_mean(),
        launches.len(),
        of_all(1).fold(1.0, f64::max)
    )
}

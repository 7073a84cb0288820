//! Chooses the figures that a suite gets, and names their files.

mod by_group;
mod by_launch;
mod by_rnn;
mod by_suite;
mod by_weight;
mod roofline;
mod style;

use std::path::{Path, PathBuf};

use super::{Answer, GROUPS_PER_PAGE, SuiteResults};
use crate::backend::emulator;
pub use roofline::DrawnDevice;

const KINDS: [&str; 15] = [
    "launches",
    "latency",
    "cost",
    "time",
    "savings",
    "throughput",
    "speedup",
    "distribution",
    "occupancy",
    "ablation",
    "grid",
    "tiles",
    "timeline",
    "cores",
    "roofline",
];

/// Whether a run could write a file of this name.
pub fn is_figure(file_name: &str) -> bool {
    let stem = file_name.strip_suffix(".svg").or(file_name.strip_suffix(".png"));
    stem.is_some_and(|stem| stem.rsplit('-').take(2).any(|word| KINDS.contains(&word)) && stem.contains('-'))
}

/// Draws each figure that there is data for, as SVG and PNG, and returns the SVGs' paths. Their names start with `stem`.
pub fn draw_figures(
    suite: &SuiteResults,
    device: &DrawnDevice,
    answer: Option<&Answer>,
    (directory, stem): (&Path, &str),
) -> Result<Vec<PathBuf>, String> {
    let modelled = suite.on_modelled_gpu();
    let paged_of = |suite: &SuiteResults, chart: by_group::Figure| {
        let (listed, remark) = suite.listed();
        let pages = listed.chunks(GROUPS_PER_PAGE).map(|groups| {
            let mut chart = chart(suite, groups)?;
            chart.heading.subtitle = format!("{} {remark}", chart.heading.subtitle).trim_end().into();
            Some(chart.draw())
        });
        pages.collect()
    };
    let paged = |chart| paged_of(suite, chart);
    let pages: [Vec<_>; KINDS.len()] = [
        by_launch::launches(suite),
        by_rnn::latency(suite),
        vec![by_rnn::cost(suite)],
        vec![answer.and_then(|answer| by_weight::time(suite, answer))],
        vec![answer.and_then(|answer| by_weight::savings(suite, answer))],
        paged(by_group::throughput),
        paged(by_group::speed_ups),
        vec![by_suite::distribution(suite)],
        paged_of(modelled.as_ref().unwrap_or(suite), by_group::occupancy),
        paged(by_group::ablation),
        if suite.groups[0][0].group.rnn.is_some() { by_rnn::grids(suite) } else { by_suite::grids(suite) },
        vec![by_suite::tiles(suite)],
        vec![match &modelled {
            Some(modelled) => by_suite::timeline(modelled, Some(&emulator::default_arch())),
            None => device.gpu.as_ref().and_then(|arch| by_suite::timeline(suite, Some(arch))),
        }],
        vec![by_suite::timeline(suite, None)],
        vec![roofline::roofline(suite, device)],
    ];
    let mut drawn = Vec::new();
    for (kind, pages) in KINDS.into_iter().zip(pages) {
        for (number, page) in (1..).zip(pages) {
            let Some(page) = page else { continue };
            let number = if number == 1 { String::new() } else { format!("-{number}") };
            let [svg, png] =
                ["svg", "png"].map(|format| directory.join(format!("{stem}-{kind}{number}.{format}")));
            page.save(&svg, &png).map_err(|error| format!("cannot draw {}: {error}", svg.display()))?;
            drawn.push(svg);
        }
    }
    Ok(drawn)
}

//! The figures that show a whole suite at once.

use std::collections::BTreeSet;

use super::style::{self, PALETTE};
use crate::arch::GpuArch;
use crate::harness::report::draw::{Bar, Heatmap, Lanes, LegendEntry, Mark, Page, Panel, PointSet, Scatter};
use crate::harness::report::{
    GROUPS_PER_PAGE, OURS, SuiteResults, captions, drawable_launch, is_cpu_library, is_for_cpu,
};
use crate::harness::store::{Basis, LaunchFacts, Row};
use crate::plan::Timeline;

/// A grid has room for this many columns, and as many rows.
const MAX_GRID_SIDE: usize = 12;
pub(super) const THROUGHPUT: &str = "Throughput (GFLOP/s, logarithmic)";

/// Speed-up over the number of products and k: against the best of the baselines, and then against each.
pub fn grids(suite: &SuiteResults) -> Vec<Option<Page>> {
    let baselines = suite.timed_baselines();
    let each = baselines.chunks(1).filter(|single| baselines.len() > 1 && !is_cpu_library(single[0]));
    [&baselines[..]].into_iter().chain(each).map(|baselines| grid(suite, baselines)).collect()
}

fn grid(suite: &SuiteResults, baselines: &[&str]) -> Option<Page> {
    let place = |group: &[Row]| Some((group[0].group.product_count, group[0].group.common_k()?));
    suite.groups.iter().all(|group| place(group).is_some()).then_some(())?;
    speed_up_grid(suite, baselines, "", ["k", "Products in the batch"], place)
}

/// `place` gives a group's row and column, or `None` to leave it out. `prefix` starts the title.
pub fn speed_up_grid(
    suite: &SuiteResults,
    baselines: &[&str],
    prefix: &str,
    [x_axis, y_axis]: [&str; 2],
    place: impl Fn(&[Row]) -> Option<(usize, usize)>,
) -> Option<Page> {
    let (rows, columns): (BTreeSet<_>, BTreeSet<_>) =
        suite.groups.iter().filter_map(|group| place(group)).collect();
    [rows.len(), columns.len()].iter().all(|len| (2..=MAX_GRID_SIDE).contains(len)).then_some(())?;

    let speed_up = |group: &[Row]| Some(place(group).and(suite.speed_up(group, baselines))?.value);
    let mean_at = |cell| suite.summarise(|group| speed_up(group).filter(|_| place(group) == Some(cell)));
    let row = |&row: &usize| {
        (row.to_string(), columns.iter().map(|&column| Some(mean_at((row, column))?.mean)).collect())
    };
    let (subject, other) = (suite.subject(), captions::best_of(baselines));
    let mean = suite.summarise(speed_up)?.mean;
    let what = format!("{prefix}speed-up of {subject} over {other}, {mean:.2}× overall");
    let remark =
        format!("Each cell is the geometric mean of its groups. {}", suite.baselines_remark(baselines));
    let heatmap = Heatmap {
        heading: suite.heading(&what, subject, &remark),
        keys: style::win_and_loss(subject, other),
        x_axis: x_axis.into(),
        y_axis: y_axis.into(),
        columns: columns.iter().map(ToString::to_string).collect(),
        rows: rows.iter().map(row).collect(),
    };
    Some(heatmap.draw())
}

/// Every group's speed-up on one page, for a suite with too many groups to give each a row.
pub fn distribution(suite: &SuiteResults) -> Option<Page> {
    let summary = suite.summary().filter(|summary| summary.groups > GROUPS_PER_PAGE)?;
    let (subject, baselines) = (suite.subject(), suite.timed_baselines());
    let with_work = suite.groups.iter().filter(|group| group[0].group.flop > 0.0);
    let points = with_work
        .filter_map(|group| Some((group[0].group.flop / 1e6, suite.speed_up(group, &baselines)?.value)));
    let (wins, losses) = points.partition(|&(_, speed_up)| speed_up >= 1.0);
    let [win, loss] = style::win_and_loss(subject, "a baseline");
    let point_set = |key: LegendEntry, mark, points: Vec<_>| PointSet {
        key: style::key(format!("{}: {} groups", key.name, points.len()), key.colour, mark),
        points,
    };
    let mut sets = vec![point_set(win, Mark::Circle, wins), point_set(loss, Mark::Cross, losses)];
    sets.retain(|set| !set.points.is_empty());
    sets.first()?;
    let what = format!("speed-up of {subject} in each group, {:.2}× as the geometric mean", summary.mean);
    let heading = suite.heading(&what, subject, &suite.baselines_remark(&baselines));
    let y_axis = format!("Time of the best baseline / time of {subject} (logarithmic)");
    Some(Scatter::new(heading, "MFLOP in a call (logarithmic)", &y_axis, sets).draw())
}

/// Each group's throughput against `x`. Returns `None` if no group has both.
pub(super) fn point_set(
    suite: &SuiteResults,
    key: LegendEntry,
    x: impl Fn(&Row) -> Option<f64>,
) -> Option<PointSet> {
    let rows = suite.rows_of(&key.name).filter(|row| row.group.flop > 0.0);
    let points = Vec::from_iter(rows.filter_map(|row| Some((x(row)?, row.gflops(suite.time_us(row)?)))));
    (!points.is_empty()).then_some(PointSet { key, points })
}

pub fn tiles(suite: &SuiteResults) -> Option<Page> {
    let tiles = suite.tiles();
    let first = tiles.first()?;
    let keys = tiles.iter().enumerate().map(|(index, name)| style::numbered(name, index));
    let keys = [style::of_implementation(suite, OURS)].into_iter().chain(keys);
    let occupancy = |row: &Row| Some(100.0 * row.outcome.launch.as_ref()?.occupancy);
    let sets: Vec<_> = keys.filter_map(|key| point_set(suite, key, occupancy)).collect();
    sets.first()?;

    let mut remark = "A point is one group, with that tile for all its products.".to_owned();
    if let others @ 1.. = suite.launches().filter(|launch| launch.basis != suite.basis).count() {
        remark +=
            &format!(" Points whose occupancy is modelled, since the clock could not show it: {others}.");
    }
    let heading = suite.heading("occupancy against throughput, for each tile", first, &remark);
    let x_axis = "Mean occupancy over the launch (% of the GPU's waves)";
    Some(Scatter { x_max: Some(100.0), ..Scatter::new(heading, x_axis, THROUGHPUT, sets) }.draw())
}

/// The blocks' timeline of the launches on `gpu`, or of those on the CPU if it is `None`.
pub fn timeline(suite: &SuiteResults, gpu: Option<&GpuArch>) -> Option<Page> {
    let traced = suite.rows().filter_map(|row| {
        let launch = drawable_launch(row).filter(|launch| is_for_cpu(launch) == gpu.is_none())?;
        Some((row, launch, launch.timeline.as_ref().filter(|timeline| timeline.length_us() > 0.0)?))
    });
    let mut traced: Vec<_> = traced.collect();
    let (first, LaunchFacts { arch, .. }, _) = *traced.first()?;
    let (track_name, place, mean) =
        if gpu.is_some() { ("CUs", "compute units", "occupancy") } else { ("threads", "cores", "busy") };
    traced.retain(|(row, ..)| row.group.name == first.group.name);
    let panel = |&(row, launch, timeline): &(&Row, &LaunchFacts, &Timeline)| {
        let mut tracks = vec![Vec::new(); gpu.map_or(1, |gpu| gpu.cus as usize)];
        for span in &timeline.0 {
            tracks.resize(tracks.len().max(span.cu as usize + 1), Vec::new());
            let (start, end, colour) =
                (span.start_us.into(), span.end_us.into(), PALETTE[span.problem % PALETTE.len()]);
            tracks[span.cu as usize].push(Bar { start, end, colour });
        }
        let caption = format!(
            "{}: {} blocks on {} of {} {track_name}, {mean} {:.0}% ({})",
            row.implementation,
            timeline.0.len(),
            tracks.iter().filter(|track| !track.is_empty()).count(),
            tracks.len(),
            100.0 * launch.occupancy,
            launch.basis
        );
        Panel { caption, tracks }
    };

    let Row { group, device, .. } = first;
    let (basis, source) = if traced.iter().any(|(_, launch, _)| launch.basis == Basis::Measured) {
        (Basis::Measured, captions::by_blocks_clocks(device))
    } else {
        (Basis::Modelled, format!("Modelled for {arch}; not measured."))
    };
    let title = format!("{}: the blocks of {} over {place}", suite.name, group.name);
    let remark =
        format!("Rows are a sample of the {track_name}. Each bar is a block, coloured by its shape.");
    let heading = captions::heading(title, basis, format!("{source} {remark}"));
    let has_unique_colours = group.products.len() <= PALETTE.len();
    let shapes =
        group.products.iter().zip(PALETTE).filter(|(gemm, _)| has_unique_colours && !gemm.is_empty());
    let keys = shapes.map(|(gemm, colour)| style::key(gemm.to_string(), colour, Mark::Bar)).collect();
    let axis = "Time from the first block's start (us)".into();
    Some(Lanes { heading, keys, axis, panels: traced.iter().map(panel).collect() }.draw())
}

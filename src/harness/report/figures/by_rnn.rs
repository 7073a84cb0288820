//! The figures of a suite of recurrent networks.

use std::collections::BTreeSet;

use super::by_suite::speed_up_grid;
use super::style::{self, BLACK, PALETTE};
use crate::harness::report::draw::{Mark, Page, PointSet, Scatter};
use crate::harness::report::{OURS, SuiteResults, captions, find};
use crate::harness::store::Row;
use crate::harness::workload::cell_name;
use crate::net::SeededRnn;
use crate::problem::Cell;

type Groups<'a> = Vec<(&'a SeededRnn, &'a [Row])>;

/// Each cell's name and groups.
fn by_cell<'a>(suite: &SuiteResults<'a>) -> Vec<(&'static str, Groups<'a>)> {
    let mut all = Vec::<(Cell, Vec<_>)>::new();
    for &group in &suite.groups {
        let Some(seeded) = &group[0].group.rnn else { continue };
        match all.iter_mut().find(|(cell, _)| *cell == seeded.rnn.cell) {
            Some((_, groups)) => groups.push((seeded, group)),
            None => all.push((seeded.rnn.cell, vec![(seeded, group)])),
        }
    }
    all.into_iter().map(|(cell, groups)| (cell_name(cell), groups)).collect()
}

/// A page for each cell, with a line for each batch size of the subject and of the best baseline.
pub fn latency(suite: &SuiteResults) -> Vec<Option<Page>> {
    let (subject, baselines) = (suite.subject(), suite.timed_baselines());
    let other = if let [only] = baselines[..] { only } else { "best baseline" };
    let page = |(cell, groups): (&str, Groups)| {
        let steps_of = |seeded: &SeededRnn| seeded.steps * seeded.rnn.layers;
        let have_equal_steps = groups.iter().all(|(seeded, _)| steps_of(seeded) == steps_of(groups[0].0));
        let batches = BTreeSet::from_iter(groups.iter().map(|(seeded, _)| seeded.batch));
        let mut sets = Vec::new();
        for (&batch, colour) in batches.iter().zip(PALETTE) {
            for (name, names, mark) in
                [(subject, &[subject][..], Mark::Circle), (other, &baselines, Mark::Cross)]
            {
                let point = |&(seeded, group): &(&SeededRnn, &[Row])| {
                    let times = names.iter().filter_map(|name| suite.time_us(find(group, name)?));
                    let steps = if have_equal_steps { 1 } else { steps_of(seeded) };
                    Some((seeded.rnn.hidden as f64, times.reduce(f64::min)? / steps as f64))
                };
                let of_batch = groups.iter().filter(|(seeded, _)| seeded.batch == batch);
                let mut points = Vec::from_iter(of_batch.filter_map(point));
                points.sort_by(|x, y| x.0.total_cmp(&y.0));
                let key = style::key(format!("{name}, batch {batch}"), colour, mark);
                sets.extend((!points.is_empty()).then_some(PointSet { key, points }));
            }
        }
        let is_timed = |name: &&str| groups.iter().any(|(_, group)| suite.timed(group, name).is_some());
        let shown = [subject].into_iter().chain(baselines.clone()).find(is_timed)?;
        let mut remark = if baselines.is_empty() { String::new() } else { captions::baselines(&baselines) };
        if batches.len() > PALETTE.len() {
            remark += &format!(" Only the {} smallest batches are drawn.", PALETTE.len());
        }
        let heading = suite.heading(&format!("latency of {cell} over hidden size and batch"), shown, &remark);
        let timed = if have_equal_steps { "a call" } else { "one layer's step" };
        let y_axis = format!("Time of {timed} (us, logarithmic)");
        sets.first()?;
        let scatter = Scatter::new(heading, "Hidden size (logarithmic)", &y_axis, sets);
        Some(Scatter { is_joined: true, ..scatter }.draw())
    };
    by_cell(suite).into_iter().map(page).collect()
}

/// A speed-up grid for each cell type.
pub fn grids(suite: &SuiteResults) -> Vec<Option<Page>> {
    let page = |(cell, _)| {
        let place = |group: &[Row]| {
            let seeded = group[0].group.rnn.as_ref().filter(|seeded| cell_name(seeded.rnn.cell) == cell)?;
            Some((seeded.batch, seeded.rnn.hidden))
        };
        speed_up_grid(suite, &suite.timed_baselines(), &format!("{cell}: "), ["Hidden size", "Batch"], place)
    };
    by_cell(suite).into_iter().map(page).collect()
}

/// Measured against modelled time, for the groups in which wavefill was timed.
pub fn cost(suite: &SuiteResults) -> Option<Page> {
    let point = |(_, group): &(_, &[Row])| {
        let outcome = &find(group, OURS)?.outcome;
        Some((outcome.launch.as_ref()?.modelled_us, outcome.timing?.median_us))
            .filter(|&(modelled, _)| modelled > 0.0)
    };
    let point_set = |(index, (cell, groups)): (usize, (&str, Vec<_>))| PointSet {
        key: style::numbered(cell, index),
        points: groups.iter().filter_map(point).collect(),
    };
    let mut sets = Vec::from_iter(by_cell(suite).into_iter().enumerate().map(point_set));
    sets.retain(|set| !set.points.is_empty());
    let points = sets.iter().flat_map(|set| &set.points);
    let max_error = points.map(|(x, y)| (x / y).max(y / x)).reduce(f64::max)?;
    let remark = format!("A point is one group. The model is off by at most {max_error:.2}×.");
    let heading = suite.heading("predicted against measured cost", OURS, &remark);
    let scatter =
        Scatter::new(heading, "Modelled time (us, logarithmic)", "Measured time (us, logarithmic)", sets);
    Some(Scatter { diagonal: Some(style::key("as predicted", BLACK, Mark::Line)), ..scatter }.draw())
}

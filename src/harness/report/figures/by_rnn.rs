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
                    let us =
                        names.iter().filter_map(|name| suite.time_us(find(group, name)?)).reduce(f64::min)?;
                    Some((
                        seeded.rnn.hidden as f64,
                        if have_equal_steps { us } else { us / steps_of(seeded) as f64 },
                    ))
                };
                let mut points = Vec::from_iter(
                    groups.iter().filter(|(seeded, _)| seeded.batch == batch).filter_map(point),
                );
                points.sort_by(|x, y| x.0.total_cmp(&y.0));
                let key = style::key(format!("{name}, batch {batch}"), colour, mark);
                sets.extend((!points.is_empty()).then_some(PointSet { key, points }));
            }
        }
        let shown = [subject]
            .into_iter()
            .chain(baselines.clone())
            .find(|name| groups.iter().any(|(_, group)| suite.timed(group, name).is_some()))?;
        let mut remark = if baselines.is_empty() { String::new() } else { captions::baselines(&baselines) };
        remark.extend(
            (batches.len() > PALETTE.len())
                .then(|| format!(" Only the {} smallest batches are drawn.", PALETTE.len())),
        );
        let heading = suite.heading(&format!("latency of {cell} over hidden size and batch"), shown, &remark);
        let y_axis = format!(
            "Time of {} (us, logarithmic)",
            if have_equal_steps { "a call" } else { "one layer's step" }
        );
        sets.first()?;
        Some(
            Scatter { is_joined: true, ..Scatter::new(heading, "Hidden size (logarithmic)", &y_axis, sets) }
                .draw(),
        )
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
        speed_up_grid(
            suite,
            &suite.timed_baselines(),
            (&format!("{cell}: "), ["Hidden size", "Batch"]),
            place,
        )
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
    let sets = Vec::from_iter(
        by_cell(suite)
            .into_iter()
            .enumerate()
            .map(point_set)
            .filter(|point_set| !point_set.points.is_empty()),
    );
    let errors = sets
        .iter()
        .flat_map(|point_set| &point_set.points)
        .map(|(modelled, measured)| (modelled / measured).max(measured / modelled));
    let remark =
        format!("A point is one group. The model is off by at most {:.2}×.", errors.reduce(f64::max)?);
    let heading = suite.heading("predicted against measured cost", OURS, &remark);
    let scatter =
        Scatter::new(heading, "Modelled time (us, logarithmic)", "Measured time (us, logarithmic)", sets);
    Some(Scatter { diagonal: Some(style::key("as predicted", BLACK, Mark::Line)), ..scatter }.draw())
}

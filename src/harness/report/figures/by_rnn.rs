//! The figures of a suite of recurrent networks.

use std::collections::BTreeSet;

use super::by_suite::speed_up_grid;
use super::style::{self, BLACK, PALETTE};
use crate::harness::report::draw::{Cloud, Mark, Page, Scatter};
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
    let (subject, peers) = (suite.subject(), suite.timed_baselines());
    let other = if let [only] = peers[..] { only } else { "best peer" };
    let page = |(cell, groups): (&str, Groups)| {
        let steps_of = |own: &SeededRnn| own.steps * own.rnn.layers;
        let are_alike = groups.iter().all(|(own, _)| steps_of(own) == steps_of(groups[0].0));
        let batches = BTreeSet::from_iter(groups.iter().map(|(own, _)| own.batch));
        let mut clouds = Vec::new();
        for (&batch, colour) in batches.iter().zip(PALETTE) {
            for (name, names, mark) in [(subject, &[subject][..], Mark::Circle), (other, &peers, Mark::Cross)]
            {
                let point = |&(own, group): &(&SeededRnn, &[Row])| {
                    let us =
                        names.iter().filter_map(|name| suite.time_us(find(group, name)?)).reduce(f64::min)?;
                    Some((own.rnn.hidden as f64, if are_alike { us } else { us / steps_of(own) as f64 }))
                };
                let mut points =
                    Vec::from_iter(groups.iter().filter(|(own, _)| own.batch == batch).filter_map(point));
                points.sort_by(|x, y| x.0.total_cmp(&y.0));
                let key = style::key(format!("{name}, batch {batch}"), colour, mark);
                clouds.extend((!points.is_empty()).then_some(Cloud { key, points }));
            }
        }
        let shown = [subject]
            .into_iter()
            .chain(peers.clone())
            .find(|name| groups.iter().any(|(_, group)| suite.timed(group, name).is_some()))?;
        let mut remark = if peers.is_empty() { String::new() } else { captions::peers(&peers) };
        remark.extend(
            (batches.len() > PALETTE.len())
                .then(|| format!(" Only the {} smallest batches are drawn.", PALETTE.len())),
        );
        let heading = suite.heading(&format!("latency of {cell} over hidden size and batch"), shown, &remark);
        let upright =
            format!("Time of {} (us, logarithmic)", if are_alike { "a call" } else { "one layer's step" });
        clouds.first()?;
        Some(
            Scatter {
                is_joined: true,
                ..Scatter::new(heading, "Hidden size (logarithmic)", &upright, clouds)
            }
            .draw(),
        )
    };
    by_cell(suite).into_iter().map(page).collect()
}

/// A page for each cell.
pub fn grids(suite: &SuiteResults) -> Vec<Option<Page>> {
    let page = |(cell, _)| {
        let place = |group: &[Row]| {
            let own = group[0].group.rnn.as_ref().filter(|own| cell_name(own.rnn.cell) == cell)?;
            Some((own.batch, own.rnn.hidden))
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

/// Of the groups in which ours was timed.
pub fn cost(suite: &SuiteResults) -> Option<Page> {
    let point = |(_, group): &(_, &[Row])| {
        let own = &find(group, OURS)?.outcome;
        Some((own.launch.as_ref()?.modelled_us, own.timing?.median_us))
            .filter(|&(modelled, _)| modelled > 0.0)
    };
    let cloud = |(index, (cell, groups)): (usize, (&str, Vec<_>))| Cloud {
        key: style::numbered(cell, index),
        points: groups.iter().filter_map(point).collect(),
    };
    let clouds = Vec::from_iter(
        by_cell(suite).into_iter().enumerate().map(cloud).filter(|own| !own.points.is_empty()),
    );
    let errors = clouds
        .iter()
        .flat_map(|own| &own.points)
        .map(|(modelled, measured)| (modelled / measured).max(measured / modelled));
    let remark =
        format!("A point is one group. The model is off by at most {:.2}×.", errors.reduce(f64::max)?);
    let heading = suite.heading("predicted against measured cost", OURS, &remark);
    let scatter =
        Scatter::new(heading, "Modelled time (us, logarithmic)", "Measured time (us, logarithmic)", clouds);
    Some(Scatter { diagonal: Some(style::key("as predicted", BLACK, Mark::Line)), ..scatter }.draw())
}

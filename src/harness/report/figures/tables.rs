//! A paper's tables.

use super::view::View;
use super::{Body, Figure};
use crate::harness::report::document::{Cell, Table};
use crate::harness::report::{Summary, number_text, ratio_text};
use crate::harness::store::{Basis, Row, Run};

fn table(view: &View, what: String, header: &[&str], rows: Vec<Vec<Cell>>) -> Figure {
    let source = view.suite.source(view.suite.implementations.iter().copied());
    Figure {
        body: Body::Table(Table::new("", header, rows)),
        ..Figure::new(what, view.suite.basis, source, Vec::new())
    }
}

/// The subject against each baseline, and against the best of them in each group.
pub fn speed_ups(view: &View) -> Vec<Figure> {
    let (suite, baselines) = (view.suite, view.suite.timed_baselines());
    let names = view.labels(&baselines);
    let members = |name| {
        Vec::from_iter(
            baselines.iter().copied().filter(|member| view.label_among(member, &baselines) == name),
        )
    };
    let each = names.iter().map(|&name| (view.name(name), members(name)));
    let header: &[_] = match suite.groups.len() {
        1 => &["Baseline", "Speed-up"],
        _ => &["Baseline", "Geomean", "Min", "Max", "Groups", "Lost"],
    };
    let row = |(name, baselines): (&str, Vec<&str>)| {
        let speed_up = |group: &[Row]| Some(suite.speed_up(group, &baselines)?.value);
        let Summary { mean, min, max, groups } = suite.summarise(speed_up)?;
        let ratios = [mean, min, max].map(|ratio| Cell::number(ratio, ratio_text));
        let counts = [groups, suite.losses(&baselines)].map(Cell::count);
        Some([name.into()].into_iter().chain(ratios).chain(counts).take(header.len()).collect())
    };
    let rows = Vec::from_iter(
        each.chain((names.len() > 1).then(|| ("best of them", baselines.clone()))).filter_map(row),
    );
    let kind = if suite.basis == Basis::Modelled { "modelled speed-up" } else { "speed-up" };
    let figure = (!rows.is_empty())
        .then(|| table(view, format!("{kind} of {} over each baseline", view.subject()), header, rows));
    let remarks = view.missing_baseline_remarks().into_iter().chain(suite.cpu_caveat(&baselines));
    Vec::from_iter(figure.map(|figure| figure.noting(remarks)))
}

/// Each group's time under each implementation.
pub fn times(view: &View) -> Vec<Figure> {
    let (suite, mut names) = (view.suite, view.all_series());
    names.retain(|name| suite.groups.iter().any(|group| view.timed(group, name, suite.basis).is_some()));
    let row = |group: &&[Row]| {
        let timed = Vec::from_iter(names.iter().map(|name| view.timed(group, name, suite.basis)));
        let best = timed.iter().flatten().map(|&(_, us)| us).reduce(f64::min).filter(|_| names.len() > 1);
        let cells = timed.iter().zip(&names).map(|(timed, name)| match timed {
            Some((row, us)) => {
                let mark = if row.outcome.timing.is_some_and(|timing| timing.is_noisy) { "?" } else { "" };
                Cell { is_bold: best == Some(*us), ..Cell::number(*us, |us| number_text(us) + mark) }
            }
            None => {
                let is_faulty = |row: &&Row| {
                    view.naming.series_of(&row.implementation) == *name && row.outcome.status.is_fault()
                };
                group
                    .iter()
                    .find(is_faulty)
                    .map(|row| row.outcome.status.to_string())
                    .unwrap_or_default()
                    .into()
            }
        });
        [view.name(&group[0].group.name).into()].into_iter().chain(cells).collect()
    };
    View { shows_all_groups: true, ..*view }.paged(|groups, _| {
        let header = Vec::from_iter(["Group"].into_iter().chain(names.iter().map(|name| view.name(name))));
        let (kind, noise) = match suite.basis {
            Basis::Measured => ("median", "A question mark follows a noisy time."),
            Basis::Modelled => ("modelled", ""),
        };
        let figure =
            table(view, format!("{kind} time of a call, in µs"), &header, groups.iter().map(row).collect());
        names.first().map(|_| figure.explained("The fastest is in bold.").explained(noise))
    })
}

/// The machine and its software.
pub fn setup_table(run: &Run) -> Option<Figure> {
    let rows =
        run.provenance.environment().into_iter().map(|(what, value, _)| vec![what.into(), value.into()]);
    let rows = Some(Vec::from_iter(rows)).filter(|rows| !rows.is_empty())?;
    let figure = Figure::new("hardware and software".into(), Basis::Measured, String::new(), Vec::new());
    Some(Figure { body: Body::Table(Table::new("", &["Item", "Value"], rows)), ..figure })
}

//! The figures that show a whole suite at once.

use std::collections::BTreeSet;

use statrs::statistics::Statistics;

use super::by_group::speed_up_finding;
use super::view::{View, ratio_point, ratio_scale, series, throughput_scale};
use super::{Figure, by_rnn};
use crate::harness::report::draw::{Category, Chart, Guide, Key, Look, Panel, Point, Scale, Series, Spacing};
use crate::harness::report::{GROUPS_PER_PAGE, is_cpu_library};
use crate::harness::store::Row;

/// A grid has room for this many columns, and as many rows.
const MAX_GRID_SIDE: usize = 12;

/// A group's row and column.
type Place = Option<(usize, usize)>;

/// The number of products, and their k.
fn count_and_k(group: &[Row]) -> Place {
    Some((group[0].group.product_count, group[0].group.common_k()?))
}

fn is_sweep(view: &View) -> bool {
    view.suite.groups.iter().all(|group| count_and_k(group).is_some())
}

/// The rows and the columns, if they make a grid.
fn sides(view: &View, place: impl Fn(&[Row]) -> Place) -> Option<(BTreeSet<usize>, BTreeSet<usize>)> {
    let (rows, columns): (BTreeSet<_>, BTreeSet<_>) =
        view.suite.groups.iter().filter_map(|group| place(group)).collect();
    [rows.len(), columns.len()].iter().all(|len| (2..=MAX_GRID_SIDE).contains(len)).then_some((rows, columns))
}

/// Small multiples: a panel for each number of products, with throughput over k.
pub fn scaling(view: &View) -> Vec<Figure> {
    let Some((counts, ks)) = sides(view, count_and_k).filter(|_| is_sweep(view)) else { return Vec::new() };
    let (suite, ks) = (view.suite, Vec::from_iter(ks.into_iter().filter(|&k| k > 0)));
    let panel = |&count: &usize| {
        let line = |name| {
            // A mean over some of a cell's groups could not be compared with the other lines.
            let point = |&k: &usize| {
                let groups = suite.groups.iter().filter(|group| count_and_k(group) == Some((count, k)));
                let values = groups.map(|group| Some(view.throughput(group, name, suite.basis)?.y));
                let values = values.collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())?;
                Some(Point { x: k as f64, y: values.geometric_mean(), ..Point::default() })
            };
            Series { key: view.naming.key(name), points: ks.iter().filter_map(point).collect() }
        };
        let y = throughput_scale(suite.basis, Spacing::Either);
        let x = Scale::new("k", &[], Spacing::Logarithmic).with_ticks(ks.iter().map(|&k| k as f64).collect());
        let panel = Panel::new(Chart::Lines, y, view.all_series().into_iter().map(line))?;
        Some(Panel { title: format!("batch count {count}"), x: Some(x), ..panel })
    };
    let panels = Vec::from_iter(counts.iter().filter_map(panel));
    let figure = (!panels.is_empty()).then(|| {
        let source = suite.source(suite.implementations.iter().copied());
        Figure::new("throughput over k and batch count".into(), suite.basis, source, panels)
            .explained("A point is the geometric mean of the groups with that count and k.")
            .noting(view.missing_baseline_remarks())
            .finding(speed_up_finding(view, &suite.timed_baselines()).unwrap_or_default())
    });
    Vec::from_iter(figure)
}

/// Speed-up over the number of products and k: against the best of the baselines, and then against each.
pub fn grids(view: &View) -> Vec<Figure> {
    if view.suite.groups[0][0].group.rnn.is_some() {
        return by_rnn::grids(view);
    }
    let baselines = view.suite.timed_baselines();
    let each = baselines.chunks(1).filter(|single| baselines.len() > 1 && !is_cpu_library(single[0]));
    let all = [("", &baselines[..])].into_iter().chain(each.map(|single| (single[0], single)));
    let grid = |(part, baselines)| {
        Some(speed_up_grid(view, baselines, ["k", "Batch count"], count_and_k)?.of_part(part))
    };
    all.filter(|_| is_sweep(view)).filter_map(grid).collect()
}

/// The keys for speed-ups of at least 1, and for those below 1.
fn win_and_loss(subject: &str, other: &str) -> [Key; 2] {
    [(subject, 0), (other, 2)]
        .map(|(faster, number)| Key { name: format!("{faster} is faster"), look: Look::numbered(number) })
}

/// `place` gives a group's row and column, or `None` to leave it out.
pub fn speed_up_grid(
    view: &View,
    baselines: &[&str],
    [x_axis, y_axis]: [&'static str; 2],
    place: impl Fn(&[Row]) -> Place,
) -> Option<Figure> {
    let (suite, (rows, columns)) = (view.suite, sides(view, &place)?);
    let (subject, other) = (view.subject(), view.best_of(baselines));
    let (keys, speed_up) = (win_and_loss(subject, other), |group: &[Row]| {
        Some(place(group).and(suite.speed_up(group, baselines))?.value)
    });
    let row = |&row: &usize| {
        let point = |&column: &usize| {
            let mean = suite
                .summarise(|group| speed_up(group).filter(|_| place(group) == Some((row, column))))?
                .mean;
            let key = Some(keys[usize::from(mean < 1.0)].clone());
            Some(Point { category: column.to_string(), x: column as f64, key, ..ratio_point(mean) })
        };
        Series {
            key: Key { name: row.to_string(), ..Key::default() },
            points: columns.iter().filter_map(point).collect(),
        }
    };
    let y = ratio_scale("Speed-up", suite.basis, Spacing::Linear);
    let panel = Panel {
        // The speed-up has no axis of its own to say that it is modelled.
        x: Some(Scale::new(x_axis, &[], Spacing::Linear).with_remark(if y.remark.is_empty() {
            ""
        } else {
            "speed-ups are modelled"
        })),
        categories: columns
            .iter()
            .map(|column| Category::new(column.to_string(), column.to_string()))
            .collect(),
        ..Panel::new(Chart::Heatmap { rows: y_axis }, y, rows.iter().map(row))?
    };
    let figure = view.figure(format!("speed-up of {subject} over {other}"), suite.subject(), vec![panel]);
    let finding = format!("The geometric mean of all is {:.2}×.", suite.summarise(speed_up)?.mean);
    Some(
        figure
            .explained("Each cell is the geometric mean of its groups.")
            .noting(view.baseline_remarks(baselines))
            .finding(suite.with_cpu_caveat(finding, baselines)),
    )
}

/// Every group's speed-up in one panel, for a suite with too many groups to give each a bar.
pub fn distribution(view: &View) -> Vec<Figure> {
    let (suite, baselines) = (view.suite, view.suite.timed_baselines());
    let key = Key { name: String::new(), ..view.naming.key(suite.subject()) };
    let points = series(key, &suite.groups, |group| {
        let x = Some(group[0].group.flop / 1e6).filter(|&mflop| mflop > 0.0)?;
        Some(Point { x, y: suite.speed_up(group, &baselines)?.value, ..Point::default() })
    });
    let y = ratio_scale("Speed-up", suite.basis, Spacing::Logarithmic);
    let is_large = suite.summary().is_some_and(|summary| summary.groups > GROUPS_PER_PAGE);
    let figure = Panel::new(Chart::Scatter, y, [points]).filter(|_| is_large).map(|panel| {
        let x = Some(Scale::new("Work in a call", &["MFLOP", "GFLOP"], Spacing::Logarithmic));
        let what = format!(
            "speed-up of {} over {}, against each group's work",
            view.subject(),
            view.best_of(&baselines)
        );
        view.figure(what, suite.subject(), vec![Panel { x, guides: vec![Guide::Level(1.0)], ..panel }])
            .noting(view.baseline_remarks(&baselines))
            .finding(speed_up_finding(view, &baselines).unwrap_or_default())
    });
    Vec::from_iter(figure)
}

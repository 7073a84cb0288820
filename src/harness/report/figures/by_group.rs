//! The figures that have bars for each group.

use super::naming::BEST_TILE;
use super::view::{ERROR_BARS, View, ratio_point, ratio_scale, series, throughput_scale};
use super::{Figure, sentences};
use crate::harness::report::draw::{Guide, Key, Point, Spacing};
use crate::harness::report::{OURS, Summary, number_text, ratio_text};
use crate::harness::store::{Basis, Row};

pub fn throughput(view: &View) -> Vec<Figure> {
    let (suite, names) = (view.suite, view.all_series());
    let point = |group: &[Row], name| view.throughput(group, name, Basis::Measured);
    // The finding is about the subject if that was timed.
    let mut ranges =
        [view.naming.series_of(suite.subject())].into_iter().chain(names.clone()).filter_map(|name| {
            let Summary { min, max, .. } = suite.summarise(|group| Some(point(group, name)?.y))?;
            let [min, max] = [min, max].map(number_text);
            let range = if min == max { min } else { format!("{min} to {max}") };
            Some(format!("{} reaches {range} GFLOP/s.", view.name(name)))
        });
    let finding = ranges.next().unwrap_or_default();
    view.paged(|groups, _| {
        let all = names.iter().map(|name| series(view.naming.key(name), groups, |group| point(group, name)));
        let panel = view.bars(groups, throughput_scale(Basis::Measured, Spacing::Either), all)?;
        let source = suite.measured_source(suite.implementations.iter().copied());
        let figure = Figure::new("throughput in each group".into(), Basis::Measured, source, vec![panel]);
        let has_families = names.iter().any(|name| !suite.implementations.contains(name));
        let families = if has_families { "A CPU library has its fastest way of calling." } else { "" };
        Some(
            figure
                .explained("Bars are medians.")
                .explained(ERROR_BARS)
                .explained(families)
                .finding(finding.clone()),
        )
    })
}

/// The sentences that give a suite's speed-up, with its losses.
pub fn speed_up_finding(view: &View, baselines: &[&str]) -> Option<String> {
    let speed_up = |group: &[Row]| Some(view.suite.speed_up(group, baselines)?.value);
    let Summary { mean, min, max, groups } = view.suite.summarise(speed_up)?;
    let losses = view.suite.losses(baselines);
    let losses = if losses == 0 { "none".into() } else { losses.to_string() };
    let (subject, other, [mean, min, max]) =
        (view.subject(), view.best_of(baselines), [mean, min, max].map(ratio_text));
    let claim = format!("{subject} is {mean}× as fast as {other}");
    let finding = match groups {
        1 => format!("{claim}."),
        _ => format!(
            "{claim}, as the geometric mean of {groups} groups. \
             The speed-up is from {min}× to {max}×, and below 1 in {losses} of them."
        ),
    };
    Some(view.suite.with_cpu_caveat(finding, baselines))
}

pub fn speed_ups(view: &View) -> Vec<Figure> {
    let (suite, baselines) = (view.suite, view.suite.timed_baselines());
    let Some((summary, finding)) = suite.summary().zip(speed_up_finding(view, &baselines)) else {
        return Vec::new();
    };
    let shows_baselines = view.labels(&baselines).len() > 1 && !view.is_one_of_series;
    let point = |group: &[Row]| {
        let speed_up = suite.speed_up(group, &baselines)?;
        let key = view.naming.key(view.label_among(speed_up.baseline, &baselines));
        let key = shows_baselines.then(|| Key { name: format!("over {}", key.name), ..key });
        Some(Point { key, ..speed_up.point() })
    };
    view.paged(|groups, is_last| {
        let mut bars = series(Key { name: String::new(), ..view.naming.key(suite.subject()) }, groups, point);
        bars.points.extend((is_last && summary.groups > 1).then(|| ratio_point(summary.mean)));
        let mut panel = view.bars(groups, ratio_scale("Speed-up", suite.basis, Spacing::Either), [bars])?;
        panel.guides.push(Guide::Level(1.0));
        let what = format!("speed-up of {} over {}", view.subject(), view.best_of(&baselines));
        let looks =
            if shows_baselines { "A bar's pattern shows which baseline was best in its group." } else { "" };
        let errors = if suite.basis == Basis::Measured { ERROR_BARS } else { "" };
        let figure = view.figure(what, suite.subject(), vec![panel]).explained(looks).explained(errors);
        let figure =
            figure.noting(view.baseline_remarks(&baselines)).noting(view.mean_remark("speed-up", &summary));
        Some(figure.finding(finding.clone()))
    })
}

/// What is lost when a simpler rule picks the tiles.
pub fn ablation(view: &View) -> Vec<Figure> {
    let suite = view.suite;
    // The cost model picks the tile of `wavefill-fixed`, and may miss the one that is really fastest.
    let tiles = if suite.basis == Basis::Measured { suite.tiles() } else { Vec::new() };
    let single = |name, rule| (name, rule, vec![name]);
    let rules = [
        single("wavefill-fixed", "has one tile for the batch"),
        single("wavefill-threshold", "follows Li et al.'s threshold"),
        (BEST_TILE, "is the fastest single tile in each group", tiles),
    ];
    let rules = Vec::from_iter(rules.into_iter().filter_map(|(name, rule, names)| {
        let summary = suite.summarise(|group| Some(suite.min_ratio(group, &names, OURS)?.value))?;
        Some((view.naming.key(name), rule, names, summary))
    }));
    let described =
        Vec::from_iter(rules.iter().map(|(key, rule, ..)| format!("{} {rule}", key.name))).join("; ");
    let gains = rules
        .iter()
        .map(|(key, .., summary)| format!("{}× as fast as {}", ratio_text(summary.mean), key.name));
    let ours = view.name(OURS);
    let finding =
        sentences([format!("As a geometric mean, {ours} is {}.", Vec::from_iter(gains).join(" and "))]);
    view.paged(|groups, is_last| {
        let all = rules.iter().map(|(key, _, names, summary)| {
            let mut bars =
                series(key.clone(), groups, |group| Some(suite.min_ratio(group, names, OURS)?.point()));
            bars.points.extend((is_last && summary.groups > 1).then(|| ratio_point(summary.mean)));
            bars
        });
        let mut panel = view.bars(groups, ratio_scale("Relative time", suite.basis, Spacing::Either), all)?;
        panel.guides.push(Guide::Level(1.0));
        let partial = rules
            .iter()
            .filter_map(|(key, .., summary)| view.mean_remark(&format!("of {}", key.name), summary));
        let figure = view
            .figure(format!("time under simpler tiling rules, relative to {ours}"), OURS, vec![panel])
            .noting(partial);
        let errors = if suite.basis == Basis::Measured { ERROR_BARS } else { "" };
        Some(
            figure
                .explained(&format!("All run the same kernels: {described}."))
                .explained(errors)
                .finding(finding.clone()),
        )
    })
}

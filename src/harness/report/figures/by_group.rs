//! The figures that have a row for each group.

use super::style::{self, BLUE, ORANGE};
use crate::harness::report::draw::{Heading, LegendEntry, Mark, Point, Rows, Series};
use crate::harness::report::{
    OURS, SuiteResults, Summary, around, captions, fastest, find, is_cpu_library, is_for_cpu, is_tile,
    number_text, our_launch, repeat_margin,
};
use crate::harness::store::{Basis, Row};

pub type Figure = fn(&SuiteResults, &[&[Row]]) -> Option<Rows>;

fn series(key: LegendEntry, groups: &[&[Row]], point: impl Fn(&[Row]) -> Option<Point>) -> Series {
    Series { key, points: groups.iter().map(|group| point(group)).collect() }
}

fn chart(heading: Heading, axis: &str, groups: &[&[Row]], all: impl Iterator<Item = Series>) -> Option<Rows> {
    let series = Vec::from_iter(all.filter(|series| series.points.iter().any(Option::is_some)));
    let rows = groups.iter().map(|group| group[0].group.name.clone()).collect();
    (!series.is_empty()).then(|| Rows::new(heading, axis, rows, series))
}

pub fn throughput(suite: &SuiteResults, groups: &[&[Row]]) -> Option<Rows> {
    // A CPU library is drawn as one series, with its fastest variant in each group.
    let family = |name: &str| {
        if is_cpu_library(name) { name.split('-').next().unwrap_or(name) } else { name }.to_owned()
    };
    let mut names =
        Vec::from_iter(suite.implementations.iter().filter(|name| !is_tile(name)).map(|name| family(name)));
    names.dedup();
    let all = names.iter().map(|name| {
        series(style::of_implementation(suite, name), groups, |group| {
            let variants = group.iter().filter(|row| family(&row.implementation) == *name);
            let row = fastest(variants.filter(|row| row.group.flop > 0.0))?;
            let value = row.gflops(row.outcome.timing?.median_us);
            let interval = Some(around(value, repeat_margin(row)?));
            Some(Point { value, interval, label: number_text(value) })
        })
    });
    let timed = groups.iter().copied().flatten().filter(|row| row.outcome.timing.is_some());
    let mut devices: Vec<_> = timed.map(|row| row.device.as_str()).collect();
    devices.sort_by_key(|&device| (device != groups[0][0].device, device));
    devices.dedup();
    let (devices, conditions, tuning) = (devices.join(" and "), suite.conditions(), suite.tuning_remark());
    let subtitle = format!(
        "Measured on {devices}. {conditions}; medians, with the range of 95% of repeated runs.{tuning}"
    );
    let heading = Heading { title: format!("{}: throughput", suite.name), subtitle };
    let mut chart = chart(heading, "Throughput (GFLOP/s)", groups, all)?;
    match &mut chart.series[..] {
        [alone] => alone.key.mark = Mark::Bar,
        _ => (chart.is_logarithmic, chart.axis) = (true, "Throughput (GFLOP/s, logarithmic)".into()),
    }
    Some(chart)
}

pub fn speed_ups(suite: &SuiteResults, groups: &[&[Row]]) -> Option<Rows> {
    let Summary { mean, groups: count, .. } = suite.summary()?;
    let (subject, baselines) = (suite.subject(), suite.timed_baselines());
    let other = captions::best_of(&baselines);
    let sides = style::win_and_loss(subject, other).into_iter().zip([true, false]).map(|(key, is_win)| {
        series(key, groups, |group| {
            let speed_up =
                suite.speed_up(group, &baselines).filter(|speed_up| (speed_up.value >= 1.0) == is_win)?;
            let baseline = if baselines.len() > 1 { speed_up.baseline } else { "" };
            let label = format!("{:.2}× {baseline}", speed_up.value);
            Some(Point { value: speed_up.value, interval: speed_up.interval, label })
        })
    });
    let what =
        format!("speed-up of {subject} over {other}, {mean:.2}× as the geometric mean of {count} groups");
    let heading = suite.heading(&what, subject, &suite.baselines_remark(&baselines));
    let axis = format!("Time of {other} / time of {subject}");
    Some(Rows { reference: Some(1.0), ..chart(heading, &axis, groups, sides)? })
}

pub fn occupancy(suite: &SuiteResults, groups: &[&[Row]]) -> Option<Rows> {
    let arch = &groups.iter().find_map(|group| our_launch(group)).filter(|launch| !is_for_cpu(launch))?.arch;
    let point = |share: f64| Point { value: 100.0 * share, interval: None, label: String::new() };
    let means = [(Basis::Measured, BLUE), (Basis::Modelled, style::PALETTE[4])].map(|(basis, colour)| {
        let key = style::key(format!("mean over the launch, {basis}"), colour, Mark::Bar);
        series(key, groups, |group| {
            Some(point(our_launch(group).filter(|launch| launch.basis == basis)?.occupancy))
        })
    });
    let (basis, source) = if means[0].points.iter().any(Option::is_some) {
        let device = &groups.iter().find_map(|group| find(group, OURS))?.device;
        (Basis::Measured, captions::by_blocks_clocks(device))
    } else {
        let source =
            format!("Modelled for {arch} from the plan and the kernel's registers and LDS; not measured.");
        (Basis::Modelled, source)
    };
    let heading = captions::heading(format!("{}: occupancy of wavefill's launch", suite.name), basis, source);
    let ceiling = style::key("max that registers and LDS allow", ORANGE, Mark::Diamond);
    let all =
        means.into_iter().chain([series(ceiling, groups, |group| Some(point(our_launch(group)?.ceiling)))]);
    Some(Rows { top: Some(100.0), ..chart(heading, "Resident waves (% of the GPU's maximum)", groups, all)? })
}

/// What is lost when a simpler rule picks the tiles.
pub fn ablation(suite: &SuiteResults, groups: &[&[Row]]) -> Option<Rows> {
    // The cost model picks the tile of `wavefill-fixed`, and may miss the one that is really fastest.
    let tiles = if suite.basis == Basis::Measured { suite.tiles() } else { Vec::new() };
    let single = |name, rule| (style::of_implementation(suite, name), rule, vec![name]);
    let rules = [
        single("wavefill-fixed", "one tile for the batch"),
        single("wavefill-threshold", "Li et al.'s threshold"),
        (style::key("tile-*", style::BLACK, Mark::Cross), "the fastest of them", tiles),
    ];
    let all = rules.into_iter().filter_map(|(key, rule, names)| {
        let point = |group: &[Row]| {
            let ratio = suite.min_ratio(group, &names, OURS)?;
            Some(Point { value: ratio.value, interval: ratio.interval, label: String::new() })
        };
        let mean = suite.summarise(|group| Some(point(group)?.value))?.mean;
        Some(series(LegendEntry { name: format!("{} ({rule}): {mean:.2}×", key.name), ..key }, groups, point))
    });
    let remark = "All run the same kernels. The legend has geometric means over the suite.";
    let heading = suite.heading("what wavefill gains over simpler rules", OURS, remark);
    let chart = chart(heading, "Time under the rule / time of wavefill (logarithmic)", groups, all)?;
    Some(Rows { reference: Some(1.0), is_logarithmic: true, ..chart })
}

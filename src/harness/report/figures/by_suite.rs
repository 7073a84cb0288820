//! The figures that show a whole suite at once.

use std::collections::BTreeSet;

use super::style::{self, BLACK, PALETTE};
use crate::arch::{GpuArch, Precision};
use crate::harness::report::draw::{Bar, Cloud, Heatmap, Key, Lanes, Mark, Page, Panel, Scatter};
use crate::harness::report::{
    GROUPS_PER_PAGE, OURS, SuiteResults, captions, figure, find, is_cpu_library, is_for_cpu,
    is_model_of_a_timed, is_tile,
};
use crate::harness::store::{Basis, LaunchFacts, Row};
use crate::kernels::Element;
use crate::plan::Timeline;
use crate::problem::Dtype;

/// A grid has room for this many columns, and as many rows.
const LARGEST_GRID: usize = 12;
const THROUGHPUT: &str = "Throughput (GFLOP/s, logarithmic)";

/// Speed-up over the number of products and k: against the best of the baselines, and then against each.
pub fn grids(suite: &SuiteResults) -> Vec<Option<Page>> {
    let peers = suite.timed_baselines();
    let each = peers.chunks(1).filter(|own| peers.len() > 1 && !is_cpu_library(own[0]));
    [&peers[..]].into_iter().chain(each).map(|peers| grid(suite, peers)).collect()
}

fn grid(suite: &SuiteResults, peers: &[&str]) -> Option<Page> {
    let place = |group: &[Row]| Some((group[0].group.product_count, group[0].group.common_k()?));
    suite.groups.iter().all(|group| place(group).is_some()).then_some(())?;
    speed_up_grid(suite, peers, ("", ["k", "Products in the batch"]), place)
}

/// `place` gives the row and the column of each group that has them. The axes are named across and upright.
pub fn speed_up_grid(
    suite: &SuiteResults,
    peers: &[&str],
    (prefix, [across, upright]): (&str, [&str; 2]),
    place: impl Fn(&[Row]) -> Option<(usize, usize)>,
) -> Option<Page> {
    let (rows, columns): (BTreeSet<_>, BTreeSet<_>) =
        suite.groups.iter().filter_map(|group| place(group)).collect();
    [rows.len(), columns.len()].iter().all(|len| (2..=LARGEST_GRID).contains(len)).then_some(())?;

    let speed_up = |group: &[Row]| Some(place(group).and(suite.speed_up(group, peers))?.value);
    let mean_at = |cell| suite.summarise(|group| speed_up(group).filter(|_| place(group) == Some(cell)));
    let row = |&row: &usize| {
        (row.to_string(), columns.iter().map(|&column| Some(mean_at((row, column))?.mean)).collect())
    };
    let (subject, other) = (suite.subject(), captions::best_of(peers));
    let what =
        format!("{prefix}speed-up of {subject} over {other}, {:.2}× in all", suite.summarise(speed_up)?.mean);
    let remark = format!("Each cell is the geometric mean of its groups. {}", suite.peers_remark(peers));
    let heatmap = Heatmap {
        heading: suite.heading(&what, subject, &remark),
        keys: style::win_and_loss(subject, other),
        across: across.into(),
        upright: upright.into(),
        columns: columns.iter().map(ToString::to_string).collect(),
        rows: rows.iter().map(row).collect(),
    };
    Some(heatmap.draw())
}

/// Every group's speed-up on one page, where they do not all have a row on one.
pub fn distribution(suite: &SuiteResults) -> Option<Page> {
    let summary = suite.summary().filter(|summary| summary.groups > GROUPS_PER_PAGE)?;
    let (subject, peers) = (suite.subject(), suite.timed_baselines());
    let with_work = suite.groups.iter().filter(|group| group[0].group.flop > 0.0);
    let points =
        with_work.filter_map(|group| Some((group[0].group.flop / 1e6, suite.speed_up(group, &peers)?.value)));
    let (wins, losses) = points.partition(|&(_, speed_up)| speed_up >= 1.0);
    let sides =
        style::win_and_loss(subject, "a peer").into_iter().zip([(wins, Mark::Circle), (losses, Mark::Cross)]);
    let cloud = |(key, (points, mark)): (Key, (Vec<_>, _))| Cloud {
        key: Key { name: format!("{}: {} groups", key.name, points.len()), mark, ..key },
        points,
    };
    let clouds: Vec<_> = sides.map(cloud).filter(|cloud| !cloud.points.is_empty()).collect();
    clouds.first()?;
    let what = format!("speed-up of {subject} in each group, {:.2}× as the geometric mean", summary.mean);
    let heading = suite.heading(&what, subject, &suite.peers_remark(&peers));
    let upright = format!("Time of the best peer / time of {subject} (logarithmic)");
    Some(Scatter::new(heading, "MFLOP in a call (logarithmic)", &upright, clouds).draw())
}

/// Throughput over `across`, for each group that has both. None if no group has.
fn cloud(suite: &SuiteResults, key: Key, across: impl Fn(&Row) -> Option<f64>) -> Option<Cloud> {
    let rows =
        suite.groups.iter().filter_map(|group| find(group, &key.name)).filter(|row| row.group.flop > 0.0);
    let points: Vec<_> =
        rows.filter_map(|row| Some((across(row)?, row.gflops(suite.time_us(row)?)))).collect();
    (!points.is_empty()).then_some(Cloud { key, points })
}

pub fn tiles(suite: &SuiteResults) -> Option<Page> {
    let tiles = || suite.implementations.iter().filter(|name| is_tile(name));
    let first = tiles().next()?;
    let keys = tiles().enumerate().map(|(index, name)| style::numbered(name, index));
    let keys = [style::of_implementation(suite, OURS)].into_iter().chain(keys);
    let occupancy = |row: &Row| Some(100.0 * row.outcome.launch.as_ref()?.occupancy);
    let clouds: Vec<_> = keys.filter_map(|key| cloud(suite, key, occupancy)).collect();
    clouds.first()?;

    let launches = suite.rows().filter_map(|row| row.outcome.launch.as_ref());
    let mut remark = "A point is one group, with that tile for all its products.".to_owned();
    match launches.filter(|launch| launch.basis != suite.basis).count() {
        0 => {}
        others => {
            remark +=
                &format!(" Points whose occupancy is modelled, since the clock could not show it: {others}.")
        }
    }
    let heading = suite.heading("occupancy against throughput, for each tile", first, &remark);
    let across = "Mean occupancy over the launch (% of the GPU's waves)";
    Some(Scatter { right_end: Some(100.0), ..Scatter::new(heading, across, THROUGHPUT, clouds) }.draw())
}

pub fn roofline(suite: &SuiteResults, device: &str, arch: &GpuArch) -> Option<Page> {
    // Nothing is known of an OpenCL device's peaks.
    (!arch.family.is_opencl()).then_some(())?;
    let is_on_the_gpu = |name: &&str| {
        !is_tile(name)
            && suite.groups.iter().any(|group| find(group, name).is_some_and(|row| row.device == device))
    };
    let names = suite.implementations.iter().copied().filter(is_on_the_gpu);
    let intensity = |row: &Row| Some(row.group.flop / row.group.bytes).filter(|ratio| ratio.is_normal());
    let clouds: Vec<_> =
        names.filter_map(|name| cloud(suite, style::of_implementation(suite, name), intensity)).collect();

    // Where types are mixed, the highest roof is the only one that bounds them all.
    let peak_of = |dtype: Dtype| {
        Element::of(dtype)
            .map_or(2.0 * arch.peak_gflops(Precision::Half), |own| arch.peak_gflops(own.precision))
    };
    let peak = suite.dtypes().into_iter().map(peak_of).fold(0.0, f64::max);
    let bandwidth = f64::from(arch.card.gigabytes_per_second);
    let card = if arch.card.name.is_empty() { "a related card" } else { arch.card.name };
    let remark = format!(
        "The roof is modelled from the clock and memory of {card}, with {} units. Warm caches can beat its slope.",
        arch.cus
    );
    let roof = style::key(format!("{bandwidth} GB/s, {} TFLOP/s", figure(peak / 1e3)), BLACK, Mark::Line);
    let heading = suite.heading("roofline", &clouds.first()?.key.name, &remark);
    let scatter =
        Scatter::new(heading, "Operations for each byte of A, B and C (logarithmic)", THROUGHPUT, clouds);
    Some(Scatter { roof: Some((roof, (peak / bandwidth, peak))), ..scatter }.draw())
}

/// Of the launches on this GPU, or with none, on the CPU.
pub fn timeline(suite: &SuiteResults, gpu: Option<&GpuArch>) -> Option<Page> {
    let traced = suite.rows().filter_map(|row| {
        let launch = row
            .outcome
            .launch
            .as_ref()
            .filter(|launch| is_for_cpu(launch) == gpu.is_none() && !is_model_of_a_timed(row))?;
        Some((row, launch, launch.timeline.as_ref().filter(|timeline| timeline.length_us() > 0.0)?))
    });
    let mut traced: Vec<_> = traced.collect();
    let (first, LaunchFacts { arch, .. }, _) = *traced.first()?;
    let (units, place, mean) =
        if gpu.is_some() { ("units", "compute units", "occupancy") } else { ("threads", "cores", "busy") };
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
            "{}: {} blocks on {} of {} {units}, {mean} {:.0}% ({})",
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
    let heading = captions::heading(
        format!("{}: the blocks of {} over {place}", suite.name, group.name),
        basis,
        format!(
            "{source} A row is one of a sample of the {units}, a bar is a block, and a colour is a shape."
        ),
    );
    let shapes = group
        .products
        .iter()
        .zip(PALETTE)
        .filter(|(gemm, _)| group.products.len() <= PALETTE.len() && !gemm.is_empty());
    let keys = shapes.map(|(gemm, colour)| style::key(gemm.to_string(), colour, Mark::Bar)).collect();
    let axis = "Time from the first block's start (us)".into();
    Some(Lanes { heading, keys, axis, panels: traced.iter().map(panel).collect() }.draw())
}

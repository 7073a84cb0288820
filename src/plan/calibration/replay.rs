//! Checks the cost model against timings of the kernels' prototypes on an H200, and fits its constants to them.
//! docs/reference/measurements.md describes the timings, and has the figures that these tests print.

use std::path::Path;

use rayon::prelude::*;
use serde::Deserialize;
use statrs::statistics::Statistics;

use crate::arch::{Arch, GpuArch, Precision};
use crate::harness::workload::BUILT_IN;
use crate::kernels::{Entry, Loop, Tile, skinny_entry, tiled_entries};
use crate::plan::gpu::constants;
use crate::plan::gpu::cost::{Costs, Kernel};
use crate::plan::gpu::planner::{GpuPlanner, Kernels};
use crate::plan::tests::hopper;
use crate::plan::{Edges, Plan, Problems, Split};

#[derive(Deserialize)]
struct Timing {
    suite: String,
    group: String,
    entry: String,
    waves: u32,
    tile_rows: u32,
    tile_cols: u32,
    #[serde(rename = "most_depth")]
    max_slice_k: u32,
    blocks: u32,
    time_us: f64,
}

#[derive(Deserialize)]
struct BaselineTiming {
    suite: String,
    group: String,
    time_us: f64,
}

struct Timed {
    suite: &'static str,
    problems: Problems,
    timings: Vec<Timing>,
    best_us: f64,
    best_baseline_us: f64,
}

const SUITES: [&str; 3] = ["googlenet", "ragged", "vgg16"];

fn read<T: for<'a> Deserialize<'a>>(path: &str) -> Vec<T> {
    let reader = csv::Reader::from_path(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    reader.into_deserialize().map(|row| row.unwrap()).collect()
}

fn minimum(times: impl Iterator<Item = f64>) -> f64 {
    times.fold(f64::INFINITY, f64::min)
}

fn timed_groups() -> Vec<Timed> {
    let mut all: Vec<Timing> = read("tests/data/prototype-timings.csv");
    let baselines: Vec<BaselineTiming> = read("results/recorded-peers/hopper-f32.csv");
    let mut groups = Vec::new();
    for built_in in BUILT_IN.iter().filter(|built_in| SUITES.contains(&built_in.name)) {
        for group in built_in.suite(None).unwrap().groups {
            let (suite, name) = (built_in.name, group.name);
            let timings = Vec::from_iter(all.extract_if(.., |row| row.suite == suite && row.group == name));
            assert!(!timings.is_empty(), "{name} was not timed");
            let baselines = baselines.iter().filter(|row| row.suite == suite && row.group == name);
            let best_us = minimum(timings.iter().map(|timing| timing.time_us));
            let best_baseline_us = minimum(baselines.map(|baseline| baseline.time_us));
            let problems = Problems::of(&group.products, &Arch::Gpu(hopper())).unwrap();
            groups.push(Timed { suite, problems, timings, best_us, best_baseline_us });
        }
    }
    groups
}

/// The constants for the direct loop, then for the warpgroup loop.
type Fit = [Costs; 2];

fn fit_by(costs: fn(&GpuArch, &Entry) -> Costs) -> Fit {
    let entries = tiled_entries(hopper().family, Precision::F32);
    [Loop::Direct, Loop::Warpgroup]
        .map(|main_loop| costs(&hopper(), entries.iter().find(|entry| entry.main_loop == main_loop).unwrap()))
}

fn shipped() -> Fit {
    fit_by(constants::costs)
}

/// Assumes that each entry point uses its whole register budget, as the prototypes did.
fn planner_with(fit: &Fit) -> GpuPlanner {
    let arch = hopper();
    let kernels = tiled_entries(arch.family, Precision::F32).iter().flat_map(|entry| {
        let costs = fit[usize::from(entry.main_loop == Loop::Warpgroup)];
        let kernel = move |waves| Kernel::new(&arch, entry, None, waves, costs, Edges::Shrink);
        entry.block_waves(arch.family).map(kernel)
    });
    let (planner, skinny) = (GpuPlanner::new(&arch, &Default::default()), skinny_entry(Precision::F32));
    let skinny = Kernel::new(&arch, skinny, None, 8, constants::costs(&arch, skinny), Edges::Shrink);
    let kernels = Kernels { tiled: kernels.collect(), convolving: Vec::new(), skinny };
    planner.kernels[Precision::F32 as usize].get_or_init(|| kernels);
    planner
}

/// The launch that was timed: one tile for the whole group.
fn plan_of(group: &Timed, timing: &Timing, planner: &GpuPlanner) -> Plan {
    let was_timed =
        |kernel: &&Kernel| kernel.entry.name == timing.entry && kernel.threads == 32 * timing.waves;
    let kernel = planner.kernels(Precision::F32).tiled.iter().find(was_timed).unwrap();
    let size = Tile { rows: timing.tile_rows, cols: timing.tile_cols };
    let option = kernel.options.iter().position(|option| option.block.size() == size).unwrap();
    let picks = group.problems.shapes().map(|shape| (option, Split::with_max_k(shape, timing.max_slice_k)));
    planner.assemble(kernel, &group.problems, picks).unwrap()
}

/// The measured time of the tiling that the model ranks first.
fn chosen_us(group: &Timed, fit: &Fit) -> f64 {
    let planner = planner_with(fit);
    let predicted =
        group.timings.iter().map(|timing| (plan_of(group, timing, &planner).modelled_us(), timing.time_us));
    predicted.min_by(|x, y| x.0.total_cmp(&y.0)).unwrap().1
}

/// The squared error of log time. Tilings near a group's best weigh the most, since only they are ever chosen.
fn fit_error(groups: &[&Timed], fit: &Fit) -> f64 {
    let planner = planner_with(fit);
    let of_group = |group: &&Timed| {
        let errors = group.timings.iter().map(|timing| {
            let predicted = plan_of(group, timing, &planner).modelled_us();
            let weight = (group.best_us / timing.time_us.min(predicted).max(group.best_us)).powi(4);
            weight * (predicted / timing.time_us).ln().powi(2)
        });
        errors.sum::<f64>() / (group.timings.len() as f64).sqrt()
    };
    groups.par_iter().map(of_group).collect::<Vec<_>>().iter().sum()
}

/// Pattern search. It starts from the derived constants, so that held-out groups cannot influence it.
fn fit_to(groups: &[&Timed]) -> Fit {
    let mut fit = [fit_by(constants::derived)[0]; 2];
    let (mut step, mut lowest) = (2.0f32, fit_error(groups, &fit));
    while step > 1.01 {
        let before = lowest;
        for (main_loop, constant) in (0..2).flat_map(|main_loop| (0..14).map(move |at| (main_loop, at))) {
            for factor in [step, step.recip()] {
                let mut trial = fit;
                *constants_of(&mut trial[main_loop])[constant] *= factor;
                let error = fit_error(groups, &trial);
                if error < lowest * 0.9999 {
                    (fit, lowest) = (trial, error);
                    break;
                }
            }
        }
        if lowest > before * 0.999 {
            step = step.sqrt();
        }
    }
    fit
}

#[rustfmt::skip]
fn constants_of(costs: &mut Costs) -> [&mut f32; 14] {
    let Costs {
        multiply, fetch_a, fetch_b, unaligned_a, unaligned_b, wave, store, scratch,
        iteration, iteration_per_cell, quad, reduction, quad_per_slice, start,
    ..} = costs;
    [multiply, fetch_a, fetch_b, unaligned_a, unaligned_b, wave, store, scratch,
     iteration, iteration_per_cell, quad, reduction, quad_per_slice, start]
}

/// Prints how the chosen tilings did on each suite, and returns the worst suite's time over that of the best tilings.
fn report(groups: &[Timed], chosen: &[f64]) -> f64 {
    let loss_on = |suite| {
        let pairs = || groups.iter().zip(chosen).filter(|(group, _)| group.suite == suite);
        let speed_ups = || pairs().map(|(group, time)| group.best_baseline_us / time);
        let loss = Statistics::geometric_mean(pairs().map(|(group, time)| time / group.best_us));
        let (mean, worst) = (Statistics::geometric_mean(speed_ups()), minimum(speed_ups()));
        println!(
            "{suite}: {loss:.3} of the best tiling's time; {mean:.2}x the best baseline, worst group {worst:.2}x"
        );
        loss
    };
    SUITES.map(loss_on).into_iter().fold(0.0, f64::max)
}

#[test]
fn the_model_counts_the_blocks_that_were_launched() {
    let planner = planner_with(&shipped());
    for group in timed_groups() {
        for timing in &group.timings {
            let blocks = plan_of(&group, timing, &planner).blocks();
            assert_eq!(blocks, timing.blocks, "{} {}", timing.group, timing.max_slice_k);
        }
    }
}

#[test]
fn the_models_choice_is_within_five_percent_of_the_best_timed_tiling() {
    let groups = timed_groups();
    let chosen: Vec<_> = groups.iter().map(|group| chosen_us(group, &shipped())).collect();
    assert!(report(&groups, &chosen) < 1.05);
}

#[test]
#[ignore = "prints new constants for constants.rs"]
fn refit() {
    const FOLDS: usize = 4;
    let groups = timed_groups();
    let fit = fit_to(&groups.iter().collect::<Vec<_>>());
    println!("{fit:#.4?}\nOn the groups fitted to:");
    report(&groups, &groups.iter().map(|group| chosen_us(group, &fit)).collect::<Vec<_>>());

    // Groups of equal shapes share a fold, so that none leaks into its own training set.
    let fold_of = |group: &Timed| {
        groups.iter().position(|other| other.problems.group == group.problems.group).unwrap() % FOLDS
    };
    let fits = std::array::from_fn::<_, FOLDS, _>(|fold| {
        fit_to(&groups.iter().filter(|group| fold_of(group) != fold).collect::<Vec<_>>())
    });
    println!("On groups held out:");
    report(&groups, &groups.iter().map(|group| chosen_us(group, &fits[fold_of(group)])).collect::<Vec<_>>());
}

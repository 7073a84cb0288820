//! Holds the cost model to timings of the kernels' prototypes on an H200, and fits its constants to them.
//! docs/reference/measurements.md says what the timings are, and has the figures that these tests print.

use std::collections::HashMap;
use std::path::Path;

use rayon::prelude::*;
use serde::Deserialize;
use statrs::statistics::Statistics;

use super::cost::{Costs, Kernel};
use super::gpu::Kernels;

use super::tests::hopper;
use super::tiling::Edges;
use super::*;
use crate::arch::GpuArch;
use crate::harness::workload::BUILT_IN;
use crate::kernels::{Loop, Tile, skinny_entry, tiled_entries};

#[derive(Deserialize)]
struct Timing {
    suite: String,
    group: String,
    entry: String,
    waves: u32,
    tile_rows: u32,
    tile_cols: u32,
    #[serde(rename = "most_depth")]
    most_slice_k: u32,
    blocks: u32,
    time_us: f64,
}

#[derive(Deserialize)]
struct PeerTiming {
    suite: String,
    group: String,
    time_us: f64,
}

struct Timed {
    suite: &'static str,
    products: Vec<Gemm>,
    problems: Problems,
    timings: Vec<Timing>,
    best_us: f64,
    best_peer_us: f64,
}

const SUITES: [&str; 3] = ["googlenet", "ragged", "vgg16"];

fn read<T: for<'a> Deserialize<'a>>(path: &str) -> impl Iterator<Item = T> + use<T> {
    let reader = csv::Reader::from_path(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    reader.into_deserialize().map(|row| row.unwrap())
}

fn least(times: impl Iterator<Item = f64>) -> f64 {
    times.fold(f64::INFINITY, f64::min)
}

fn timed_groups() -> Vec<Timed> {
    let mut timings: HashMap<_, Vec<Timing>> = HashMap::new();
    for timing in read::<Timing>("tests/data/prototype-timings.csv") {
        timings.entry((timing.suite.clone(), timing.group.clone())).or_default().push(timing);
    }
    let peers: Vec<PeerTiming> = read("results/recorded-peers/hopper-f32.csv").collect();
    let suites = BUILT_IN.iter().filter(|built_in| SUITES.contains(&built_in.name));
    let groups = suites.flat_map(|built_in| {
        built_in.suite(None).unwrap().groups.into_iter().map(|group| (built_in.name, group))
    });
    let timed = groups.map(|(suite, group)| {
        let timings = timings.remove(&(suite.into(), group.name.clone())).unwrap();
        let peers = peers.iter().filter(|peer| peer.suite == suite && peer.group == group.name);
        let (best_us, best_peer_us) =
            (least(timings.iter().map(|timing| timing.time_us)), least(peers.map(|peer| peer.time_us)));
        Timed {
            suite,
            problems: Problems::of(&group.products, &Arch::Gpu(hopper())).unwrap(),
            products: group.products,
            timings,
            best_us,
            best_peer_us,
        }
    });
    timed.collect()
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

/// Registers are the entry points' budgets, as the prototypes' were.
fn planner_with(fit: &Fit) -> GpuPlanner {
    let arch = hopper();
    let kernels = tiled_entries(arch.family, Precision::F32).iter().flat_map(|entry| {
        let costs = fit[usize::from(entry.main_loop == Loop::Warpgroup)];
        entry
            .block_waves(arch.family)
            .map(move |waves| Kernel::new(&arch, entry, None, waves, costs, Edges::Shrink))
    });
    let (planner, thin) = (GpuPlanner::new(&arch), skinny_entry(Precision::F32));
    let thin = Kernel::new(&arch, thin, None, 8, constants::costs(&arch, thin), Edges::Shrink);
    planner.kernels[Precision::F32 as usize].get_or_init(|| Kernels {
        tiled: kernels.collect(),
        convolving: Vec::new(),
        thin,
    });
    planner
}

/// The launch that was timed: one tile for the whole group.
fn plan_of(group: &Timed, timing: &Timing, planner: &GpuPlanner) -> Plan {
    let mut kernels = planner.kernels(Precision::F32).tiled.iter();
    let kernel =
        kernels.find(|own| own.entry.name == timing.entry && own.threads == 32 * timing.waves).unwrap();
    let size = Tile { rows: timing.tile_rows, cols: timing.tile_cols };
    let offer = kernel.offers.iter().position(|offer| offer.block.size() == size).unwrap();
    let picks = group.problems.shapes().map(|shape| (offer, Split::at_depth(shape, timing.most_slice_k)));
    planner.assemble(kernel, &group.problems, picks).unwrap()
}

/// The measured time of the tiling that the model ranks first.
fn chosen_us(group: &Timed, fit: &Fit) -> f64 {
    let planner = planner_with(fit);
    let predicted =
        group.timings.iter().map(|timing| (plan_of(group, timing, &planner).modelled_us(), timing.time_us));
    predicted.min_by(|x, y| x.0.total_cmp(&y.0)).unwrap().1
}

/// Squared errors of log time. Tilings near a group's best count the most, since only they are ever chosen.
fn misfit(groups: &[&Timed], fit: &Fit) -> f64 {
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

/// Pattern search from the derived constants, so that it knows nothing of groups that it is not given.
fn fit_to(groups: &[&Timed]) -> Fit {
    let mut fit = [fit_by(constants::derived)[0]; 2];
    let (mut step, mut lowest) = (2.0f32, misfit(groups, &fit));
    while step > 1.01 {
        let before = lowest;
        for (main_loop, constant) in
            (0..2).flat_map(|main_loop| (0..14).map(move |constant| (main_loop, constant)))
        {
            for factor in [step, step.recip()] {
                let mut trial = fit;
                *constants_of(&mut trial[main_loop])[constant] *= factor;
                let error = misfit(groups, &trial);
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
        pass, pass_per_cell, quad, meeting, quad_per_part, start,
    ..} = costs;
    [multiply, fetch_a, fetch_b, unaligned_a, unaligned_b, wave, store, scratch,
     pass, pass_per_cell, quad, meeting, quad_per_part, start]
}

/// Prints how the chosen tilings did on each suite, and returns the worst suite's loss against the search.
fn report(groups: &[Timed], chosen: &[f64]) -> f64 {
    let loss_on = |suite| {
        let pairs = || groups.iter().zip(chosen).filter(|(group, _)| group.suite == suite);
        let speed_ups = || pairs().map(|(group, time)| group.best_peer_us / time);
        let loss = Statistics::geometric_mean(pairs().map(|(group, time)| time / group.best_us));
        let (mean, worst) = (Statistics::geometric_mean(speed_ups()), least(speed_ups()));
        println!(
            "{suite}: {loss:.3} of the best tiling's time; {mean:.2}x the best peer, worst group {worst:.2}x"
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
            assert_eq!(
                plan_of(&group, timing, &planner).blocks(),
                timing.blocks,
                "{} {}",
                timing.group,
                timing.most_slice_k
            );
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

    // Groups of equal shapes share a fold, or one would give the other away.
    let fold_of =
        |group: &Timed| groups.iter().position(|other| other.products == group.products).unwrap() % FOLDS;
    let fits = std::array::from_fn::<_, FOLDS, _>(|fold| {
        fit_to(&groups.iter().filter(|group| fold_of(group) != fold).collect::<Vec<_>>())
    });
    println!("On groups held out:");
    report(&groups, &groups.iter().map(|group| chosen_us(group, &fits[fold_of(group)])).collect::<Vec<_>>());
}

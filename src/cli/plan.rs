//! The `plan` command.

use std::borrow::Cow;
use std::hint::black_box;
use std::time::{Duration, Instant};

use statrs::statistics::{Data, Median};

use super::arguments::{Listing, Workloads};
use super::survey::listed_arch;
use super::workloads::{Declined, groups, suites};
use super::{say, warn};
use crate::contender::require_kernels_for;
use crate::kernels;
use crate::plan::{Plan, Planner, SequencePlan};
use crate::problem::Gemm;
use crate::record::{as_text, rounded};
use crate::report::{csv_table, plain_table};
use crate::suite::{Group, ListedRow};

/// Released columns keep their names and meanings.
const OF_A_PRODUCT: [&str; 9] = ["name", "m", "n", "k", "count", "tile_m", "tile_n", "k_split", "reason"];
const OF_A_LAUNCH: [&str; 11] = [
    "arch",
    "units",
    "kernel",
    "threads",
    "blocks",
    "occupancy",
    "occupancy_ceiling",
    "modelled_us",
    "planning_us",
    "dtype",
    "calls",
];
const PLANNING_SAMPLED: Duration = Duration::from_millis(50);

pub fn plan(workloads: &Workloads, listing: &Listing, is_timed: bool) -> Result<(), String> {
    let suites = suites(workloads)?;
    let (arch, present) = listed_arch(listing.arch)?;
    if kernels::usage(&arch, &kernels::EXPERTS).is_none() {
        warn(format!(
            "this build has no compiled kernels for {}, so their register budgets stand in",
            arch.name
        ));
    }
    let card = present.as_ref().map_or(arch.card.name, |gpu| &gpu.info.name);
    let card = if card.is_empty() { "a related card" } else { card };
    let mut text =
        format!("Modelled for {} with {} units, as on {card}. Nothing was run.\n", arch.name, arch.units);

    let (planner, mut lines, mut declined) = (Planner::new(&arch), Vec::new(), Declined::default());
    for (suite, group) in groups(&suites) {
        let launches = match launches(&planner, group) {
            Ok(launches) => launches,
            Err(error) if group.origin.is_some() || !group.dtype().is_ours() => {
                declined.add(&error.to_string(), suite, group);
                continue;
            }
            Err(error) => return Err(format!("group `{}` of {}: {error}", group.name, suite.name)),
        };
        let is_timed = is_timed && group.network.is_none();
        for (group, plan) in &launches {
            let planning_us = is_timed.then(|| planning_us(&planner, group));
            let rows = product_rows(&planner, plan, group);
            if listing.csv {
                let launch = launch_cells(group, plan, planning_us);
                let line = |mut row: Vec<String>| {
                    row[0] = as_text(&row[0]).into();
                    [&[as_text(&suite.name).into(), as_text(&group.name).into()], &row[..], &launch].concat()
                };
                lines.extend(rows.into_iter().map(line));
            } else {
                let (launch, table) = (launch_sentence(plan, planning_us), plain_table(&OF_A_PRODUCT, rows));
                text += &format!("\n{} {}: {launch}\n{table}\n", suite.name, group.name);
            }
        }
    }
    declined.tell();
    say(if listing.csv {
        csv_table(&[&["suite", "group"][..], &OF_A_PRODUCT, &OF_A_LAUNCH].concat(), lines)
    } else {
        text + "\nA reason names what another choice would bring, and how much longer the launch would then be."
    });
    Ok(())
}

/// The group itself, or each of a network's launches of convolutions, as the kernels see them.
fn launches<'a>(planner: &Planner, group: &'a Group) -> crate::Result<Vec<(Cow<'a, Group>, Plan)>> {
    require_kernels_for(&group.products)?;
    let Some(recipe) = &group.network else {
        return Ok(vec![(Cow::Borrowed(group), planner.plan(&group.products)?)]);
    };
    let SequencePlan { steps, launches, .. } = recipe.plan(planner, group.dtype())?;
    let listed = (1..).zip(launches).filter_map(|(number, launch)| {
        let plan = launch.products?;
        let row = |(member, gemm): (usize, &Gemm)| ListedRow {
            name: steps[launch.steps[member]].name.clone(),
            member,
            count: gemm.count(),
        };
        let rows = plan.group.iter().enumerate().map(row).collect();
        Some((
            Cow::Owned(Group {
                rows,
                ..Group::new(format!("{}.launch{number}", group.name), plan.group.to_vec())
            }),
            plan,
        ))
    });
    Ok(listed.collect())
}

/// One for each of the suite's rows. A product with no output has zeros for its tile and split.
fn product_rows(planner: &Planner, plan: &Plan, group: &Group) -> Vec<Vec<String>> {
    let (tilings, reasons) = (plan.tilings(), planner.reasons(plan));
    let rows = group.rows.iter().map(|row| {
        let gemm = &group.products[row.member];
        let mut cells = vec![row.name.clone()];
        cells.extend([gemm.m(), gemm.n(), gemm.k(), row.count].map(|size| size.to_string()));
        cells.extend(tilings[row.member].map(|number| number.to_string()));
        cells.push(reasons[row.member].clone());
        cells
    });
    rows.collect()
}

fn launch_cells(group: &Group, plan: &Plan, planning_us: Option<f64>) -> Vec<String> {
    let occupancy = plan.occupancy();
    let figures = [Some(occupancy.mean), Some(occupancy.ceiling), Some(plan.modelled_us()), planning_us];
    let mut cells = vec![plan.arch.name.into(), plan.arch.units.to_string(), plan.entry.name.into()];
    cells.extend([plan.threads, plan.blocks()].map(|number| number.to_string()));
    cells.extend(figures.map(|figure| figure.map(|figure| rounded(figure).to_string()).unwrap_or_default()));
    cells.extend([group.dtype().to_string(), group.calls.to_string()]);
    cells
}

fn launch_sentence(plan: &Plan, planning_us: Option<f64>) -> String {
    let planned = planning_us.map(|us| format!(" Planned in {us:.1} us (measured).")).unwrap_or_default();
    if plan.blocks() == 0 {
        return format!("no launch.{planned}");
    }
    let (occupancy, residency) = (plan.occupancy(), plan.residency);
    format!(
        "{}, {} blocks of {} threads; a unit holds {}, limited by {}. Occupancy {:.0}% of {:.0}%, {:.1} us.{planned}",
        plan.entry.name,
        plan.blocks(),
        plan.threads,
        residency.blocks,
        residency.limit,
        100.0 * occupancy.mean,
        100.0 * occupancy.ceiling,
        plan.modelled_us()
    )
}

/// The median of as many calls as fit in the time.
fn planning_us(planner: &Planner, group: &Group) -> f64 {
    let (began, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 5 || began.elapsed() < PLANNING_SAMPLED {
        let start = Instant::now();
        _ = black_box(planner.plan(black_box(&group.products)));
        samples.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Data::new(samples).median()
}

//! What `plan` prints: each product's tile and split, and why.

use std::borrow::Cow;
use std::hint::black_box;
use std::time::{Duration, Instant};

use statrs::statistics::{Data, Median};

use super::recurrent::{product_cells, ranking};
use super::words::compute_unit_of;
use crate::arch::{Arch, GpuArch};
use crate::harness::measure::Target;
use crate::harness::measure::arguments::DeviceChoice;
use crate::harness::measure::discovery::listed_arch;
use crate::harness::report::{csv_number, csv_table, plain_table};
use crate::harness::store::escape_formula;
use crate::harness::workload::{Group, ListedRow, Suite, UnsupportedGroups, Warn, groups};
use crate::kernels::{self, Element};
use crate::plan::{LayerLaunch, Occupancy, Plan, Planner, SequencePlan, cold_us};
use crate::problem::Gemm;

/// Released columns keep their names and meanings.
const PRODUCT_COLUMNS: [&str; 9] = ["name", "m", "n", "k", "count", "tile_m", "tile_n", "k_split", "reason"];
const LAUNCH_COLUMNS: [&str; 11] = [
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
const PLANNING_SAMPLE_TIME: Duration = Duration::from_millis(50);

pub struct Request {
    pub arch: Option<GpuArch>,
    pub device: Option<DeviceChoice>,
    pub is_csv: bool,
    /// Whether to measure how long planning takes.
    pub is_timed: bool,
}

pub fn listing(suites: &[Suite], request: Request, warn: Warn) -> Result<String, String> {
    let Request { arch, device, is_csv, is_timed } = request;
    let (arch, card) = match arch {
        Some(_) => {
            listed_arch(arch).map(|(arch, present)| (Arch::Gpu(arch), present.map(|gpu| gpu.info.name)))?
        }
        // A GPU that this build has no kernels for can still be planned for.
        None if device.is_none()
            && let Ok((arch, present)) = listed_arch(None) =>
        {
            (Arch::Gpu(arch), present.map(|gpu| gpu.info.name))
        }
        None => {
            let Target { arch, info, .. } = Target::choose(device, warn)?;
            (arch?, (!info.is_emulated).then_some(info.name))
        }
    };
    if arch
        .gpu()
        .is_some_and(|gpu| !gpu.family.is_opencl() && kernels::usage(gpu, &kernels::EXPERTS).is_none())
    {
        warn(format!(
            "this build has no compiled kernels for {}, so the plan assumes that each uses its whole register budget",
            arch.name()
        ));
    }
    let card = card.as_deref().or(arch.gpu().map(|gpu| gpu.card.name)).filter(|name| !name.is_empty());
    let (card, cu) = (card.unwrap_or("a related card"), compute_unit_of(&arch));
    let mut text =
        format!("Modelled for {} with {} {cu}s, as on {card}. Nothing was run.\n", arch.name(), arch.cus());
    if device.is_none() && arch.gpu().is_none() {
        text += "No GPU was found; --arch plans for one, such as --arch gfx942.\n";
    }
    if arch.gpu().is_some() && suites.iter().any(Suite::is_log) {
        text += "A log's calls are modelled with cold caches, as `run` measures them.\n";
    }
    let mut planned = 0;
    let (planner, mut lines, mut unsupported) =
        (Planner::new(arch), Vec::new(), UnsupportedGroups::default());
    for (suite, group) in groups(suites) {
        let launches = match launches(&planner, group) {
            Ok(launches) => launches,
            Err(error) if group.origin.is_some() || !group.dtype().has_kernels() => {
                unsupported.add(&error.to_string(), suite, group);
                continue;
            }
            Err(error) => return Err(format!("group `{}` of {}: {error}", group.name, suite.name)),
        };
        planned += 1;
        let is_timed = is_timed && group.network.is_none();
        for (group, launch) in &launches {
            let Description { mut rows, cells, prose } = match launch {
                Launch::Products(plan) => describe_products(&planner, group, plan, is_timed),
                Launch::Recurrence(name, layer) => describe_recurrence(&planner, &arch, group, name, layer),
            };
            if !is_csv {
                text += &format!("\n{} {}: {}\n", suite.name, group.name, prose(rows));
                continue;
            }
            rows.iter_mut().for_each(|row| row[0] = escape_formula(&row[0]).into());
            let names = [escape_formula(&suite.name).into(), escape_formula(&group.name).into()];
            lines.extend(rows.iter().map(|row| [&names, &row[..], &cells].concat()));
        }
    }
    unsupported.warn(warn);
    if planned == 0 {
        return Err("nothing was planned: wavefill's kernels take none of these groups".into());
    }
    Ok(if is_csv {
        csv_table(&[&["suite", "group"][..], &PRODUCT_COLUMNS, &LAUNCH_COLUMNS].concat(), lines)
    } else if arch.gpu().is_none() {
        text
    } else {
        text + "\nA reason names each choice that was rejected, and how much slower the whole launch would be with it."
    })
}

enum Launch {
    Products(Box<Plan>),
    /// A recurrent layer's name and launch.
    Recurrence(String, Box<LayerLaunch>),
}

type Rows = Vec<Vec<String>>;

/// A launch's CSV cells, for each product and for the whole, and a function that gives the same as text.
struct Description<'a> {
    rows: Rows,
    cells: Vec<String>,
    prose: Box<dyn FnOnce(Rows) -> String + 'a>,
}

/// The group itself, or each of a network's launches of convolutions or of a recurrence, as the kernels see them.
fn launches<'a>(planner: &Planner, group: &'a Group) -> crate::Result<Vec<(Cow<'a, Group>, Launch)>> {
    Element::of_group(&group.products)?;
    let Some(spec) = &group.network else {
        return Ok(vec![(Cow::Borrowed(group), Launch::Products(planner.plan(&group.products)?.into()))]);
    };
    let SequencePlan { steps, launches, .. } = spec.plan(planner, group.dtype())?;
    let listed = (1..).zip(launches).filter_map(|(number, launch)| {
        let named = |products| Group {
            calls: group.calls,
            ..Group::new(format!("{}.launch{number}", group.name), products)
        };
        if launch.recurrence.is_some() {
            let recurrence = Launch::Recurrence(steps[launch.steps[0]].name.clone(), launch.into());
            return Some((Cow::Owned(named(group.products.clone())), recurrence));
        }
        let plan = launch.products?;
        let row = |(problem, gemm): (usize, &Gemm)| ListedRow {
            name: steps[launch.steps[problem]].name.clone(),
            problem,
            count: gemm.count(),
        };
        let rows = plan.group.iter().enumerate().map(row).collect();
        Some((Cow::Owned(Group { rows, ..named(plan.group.to_vec()) }), Launch::Products(plan.into())))
    });
    Ok(listed.collect())
}

fn describe_products<'a>(
    planner: &Planner,
    group: &Group,
    plan: &'a Plan,
    is_timed: bool,
) -> Description<'a> {
    let planning_us = is_timed.then(|| planning_us(planner, group));
    let kernel = (plan.entry.name, [plan.threads, plan.blocks()]);
    let us = match plan.arch.gpu().filter(|_| group.origin.is_some()) {
        Some(arch) => cold_us(arch, plan.modelled_us(), group.min_bytes()),
        None => plan.modelled_us(),
    };
    Description {
        rows: product_rows(planner, plan, group),
        cells: launch_cells(group, &plan.arch, kernel, plan.occupancy(), [Some(us), planning_us]),
        prose: Box::new(move |rows| {
            format!("{}\n{}", launch_sentence(plan, us, planning_us), plain_table(&PRODUCT_COLUMNS, rows))
        }),
    }
}

fn describe_recurrence<'a>(
    planner: &Planner,
    arch: &'a Arch,
    group: &Group,
    name: &'a str,
    launch: &LayerLaunch,
) -> Description<'a> {
    let ranked = launch.recurrence.as_ref().and_then(|plan| planner.recurrent_candidates(plan.shape).ok());
    let (ranked, &LayerLaunch { entry, threads, blocks, modelled_us, .. }) =
        (ranked.expect("the layer was planned from these candidates"), launch);
    Description {
        rows: vec![[vec![name.into()], product_cells(&ranked)].concat()],
        cells: launch_cells(
            group,
            arch,
            (entry.name, [threads, blocks]),
            launch.occupancy(arch),
            [Some(modelled_us), None],
        ),
        prose: Box::new(move |_| {
            let (kernel, configurations, table) = (entry.name, ranked.len(), ranking(arch, &ranked));
            format!(
                "{name} on {kernel}, {blocks} blocks of {threads} threads, {modelled_us:.1} us: \
 the fastest of {configurations} configurations that fit.\n{table}"
            )
        }),
    }
}

/// A row of cells for each of the group's rows in the suite. A product with no output has zeros for its tile and split.
fn product_rows(planner: &Planner, plan: &Plan, group: &Group) -> Vec<Vec<String>> {
    let (tilings, reasons) = (plan.tilings(), planner.reasons(plan));
    let rows = group.rows.iter().map(|row| {
        let gemm = &group.products[row.problem];
        let mut cells = vec![row.name.clone()];
        cells.extend([gemm.m(), gemm.n(), gemm.k(), row.count].map(|size| size.to_string()));
        cells.extend(tilings[row.problem].map(|number| number.to_string()));
        cells.push(reasons[row.problem].clone());
        cells
    });
    rows.collect()
}

/// `sizes` are the threads per block and the blocks. `times` are the modelled launch time and the planning time.
fn launch_cells(
    group: &Group,
    arch: &Arch,
    (kernel, sizes): (&str, [u32; 2]),
    occupancy: Occupancy,
    times: [Option<f64>; 2],
) -> Vec<String> {
    let numbers = [Some(occupancy.mean), Some(occupancy.ceiling), times[0], times[1]];
    let mut cells = vec![arch.name().into(), arch.cus().to_string(), kernel.into()];
    cells.extend(sizes.map(|number| number.to_string()));
    cells.extend(numbers.map(csv_number));
    cells.extend([group.dtype().to_string(), group.calls.to_string()]);
    cells
}

fn launch_sentence(plan: &Plan, us: f64, planning_us: Option<f64>) -> String {
    let planned = planning_us.map(|us| format!(" Planned in {us:.1} us (measured).")).unwrap_or_default();
    if plan.blocks() == 0 {
        return format!("no launch.{planned}");
    }
    let (occupancy, Some(residency)) = (plan.occupancy(), plan.residency) else {
        let busy = 100.0 * plan.occupancy().mean;
        return format!(
            "{}, {} blocks, {us:.1} us, with the threads busy {busy:.0}% of that time.{planned}",
            plan.entry.name,
            plan.blocks()
        );
    };
    format!(
        "{}, {} blocks of {} threads, {us:.1} us.{planned}\nBlocks per {}: at most {}, limited by {}. \
         That allows an occupancy of {:.0}%; the mean over the launch is {:.0}%.",
        plan.entry.name,
        plan.blocks(),
        plan.threads,
        compute_unit_of(&plan.arch),
        residency.blocks,
        residency.limit,
        100.0 * occupancy.ceiling,
        100.0 * occupancy.mean,
    )
}

/// The median time to plan the group, over at least five calls.
fn planning_us(planner: &Planner, group: &Group) -> f64 {
    let (began, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 5 || began.elapsed() < PLANNING_SAMPLE_TIME {
        let start = Instant::now();
        _ = black_box(planner.plan(black_box(&group.products)));
        samples.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Data::new(samples).median()
}

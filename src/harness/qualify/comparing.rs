//! `compare` where either side is a qualification.

use std::path::{Path, PathBuf};

use super::qualification::Qualification;
use super::record::Record;
use crate::harness::measure::CheckStatus;
use crate::harness::report::terminal::compare::{Gate, Printout, compare_runs, heading, open};
use crate::harness::report::{Comparing, number_text, plain_table};
use crate::harness::store::{Row, Run, one_line};
use crate::harness::workload::{Warn, abbreviated_list};
use crate::problem::Dtype;

/// Two qualifications are paired stage by stage. A plain run is paired with the stage that is most like it.
pub fn compare(
    [a, b]: [PathBuf; 2],
    fail_above: Option<f64>,
    is_csv: bool,
    warn: Warn,
) -> Result<Printout, String> {
    let runs = match [&a, &b].map(|path| Qualification::is_at(path)) {
        [true, true] => {
            let both = [Qualification::open(&a, warn)?, Qualification::open(&b, warn)?];
            return compare_qualifications(both, fail_above, is_csv, warn);
        }
        [true, false] => stage_like(&a, b, warn)?,
        [false, true] => {
            let [stage, run] = stage_like(&b, a, warn)?;
            [run, stage]
        }
        [false, false] => [(a.clone(), open(a, warn)?), (b.clone(), open(b, warn)?)],
    };
    compare_runs(runs, fail_above, is_csv, warn)
}

/// Returns the stage and then the run, each with its path.
fn stage_like(path: &Path, run_path: PathBuf, warn: Warn) -> Result<[(PathBuf, Run); 2], String> {
    let run = open(run_path.clone(), warn)?;
    let is_alike =
        |x: &Row, y: &Row| x.key() == y.key() && (x.group.dtype, x.cache) == (y.group.dtype, y.cache);
    let shared = |stage: &Run| {
        stage.rows.iter().filter(|row| run.rows.iter().any(|other| is_alike(row, other))).count()
    };
    let stages = Qualification::open(path, warn)?.stages.into_iter().filter(|(_, stage)| shared(stage) > 0);
    let (name, stage) = stages.max_by_key(|(_, stage)| shared(stage)).ok_or_else(|| {
        format!("no stage of {} has the other run's groups, in the same type and cache state", path.display())
    })?;
    Ok([(path.join(name), stage), (run_path, run)])
}

fn compare_qualifications(
    mut both: [Qualification; 2],
    fail_above: Option<f64>,
    is_csv: bool,
    warn: Warn,
) -> Result<Printout, String> {
    let [a, b] = both.each_ref().map(|qualification| &qualification.record);
    let (checks, newly_failed) = (checks_table([a, b]), newly_failed([a, b]));
    if a.choices.seed != b.choices.seed {
        let mut had_any = false;
        for qualification in &mut both {
            had_any |=
                qualification.stages.extract_if(.., |(name, _)| name.starts_with("new-shapes")).count() > 0;
        }
        if had_any {
            warn("the new shapes are left out, because their seeds differ; `qualify --seed` sets one".into());
        }
    }
    let [a, b] = both.each_ref().map(|qualification| &qualification.stages);
    let has_rows = |stages: &[(String, Run)], name: &str| {
        stages.iter().any(|(other, run)| other == name && !run.rows.is_empty())
    };
    let shares_a_stage = a.iter().any(|(name, _)| has_rows(a, name) && has_rows(b, name));
    let runs = both.map(|Qualification { path, record, stages }| {
        let stages = if shares_a_stage { stages } else { Vec::new() };
        (path.clone(), Run::joined(&path, record.environment, stages))
    });
    let mut printout =
        if shares_a_stage { compare_runs(runs, fail_above, is_csv, warn)? } else { untimed(&runs) };
    printout.heading += &format!("\n{checks}\n");
    if fail_above.is_some() && !newly_failed.is_empty() {
        printout.gate = Gate::Failed(format!(
            "kernels that pass in A and fail in B: {}",
            abbreviated_list(&newly_failed)
        ));
    } else if fail_above.is_some() && !shares_a_stage {
        printout.gate = Gate::Refused("--fail-above: no stage was timed in both".into());
    }
    Ok(printout)
}

fn untimed([(a_path, a), (b_path, b)]: &[(PathBuf, Run); 2]) -> Printout {
    let heading = heading([a_path, b_path], Comparing::new([a, b]).changes);
    Printout { heading, table: None, conclusion: "No stage was timed in both.".into(), gate: Gate::Passed }
}

fn newly_failed([a, b]: [&Record; 2]) -> Vec<String> {
    let passed = |kernel: &str| {
        a.kernels.iter().any(|check| check.kernel == kernel && check.status == CheckStatus::Passed)
    };
    let failed = b.kernels.iter().filter(|check| check.status.is_failure() && passed(&check.kernel));
    failed.map(|check| one_line(&check.kernel)).collect()
}

/// The kernels' checks and the floors, side by side.
fn checks_table(records: [&Record; 2]) -> String {
    let mut rows = Vec::new();
    let mut add = |name: &str, cell: &dyn Fn(&Record) -> Option<String>| {
        let cells = records.map(cell);
        if cells.iter().any(Option::is_some) {
            let [a, b] = cells.map(|cell| one_line(&cell.unwrap_or("-".into())));
            rows.push(vec![one_line(name), a, b]);
        }
    };
    add("kernels that passed", &|record| {
        let passed = record.kernels.iter().filter(|check| check.status == CheckStatus::Passed).count();
        Some(format!("{passed} of {}", record.kernel_count))
    });
    add("kernels that failed", &|record| {
        let failed = record.kernels.iter().filter(|check| check.status.is_failure());
        Some(abbreviated_list(&Vec::from_iter(failed.map(|check| &check.kernel))))
            .filter(|list| !list.is_empty())
    });
    add("launch (us)", &|record| record.floors.launch_us.map(number_text));
    add("bandwidth (GB/s)", &|record| record.floors.gigabytes_per_second.map(number_text));
    for dtype in Dtype::ALL.map(|dtype| dtype.to_string()) {
        add(&format!("{dtype} (GFLOP/s)"), &|record| {
            record.floors.gflops.get(&dtype).copied().map(number_text)
        });
    }
    plain_table(&["checks and floors", "A", "B"], rows)
}

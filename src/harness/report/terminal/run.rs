//! What `run`, `check` and `report` print around their tables.

use std::fs;

use super::words::compute_unit;
use crate::arch::PTX;
use crate::harness::implementation::{MiopenSearch, Role, cpu, is_script};
use crate::harness::measure::arguments::RunArguments;
use crate::harness::measure::{NO_GPU_NOTICE, RunConfig, Target, emulation_forecast};
use crate::harness::report::{OURS, SuiteResults, is_for_cpu, plain_table, suite_table};
use crate::harness::store::{Basis, DeviceRecord, Init, Row, Run, Status, one_line};
use crate::harness::workload::{Suite, Warn};

/// Prints one line or paragraph.
pub type Print = fn(String);

pub fn device(target: &Target) -> String {
    let DeviceRecord { id, name, arch, cus, .. } = &target.record;
    let cu = if target.info.is_native_cpu() { "thread" } else { compute_unit(target.info.vendor) };
    format!("Device {id}: {name} ({arch}, {cus} {cu}s).")
}

pub fn introduce(config: &RunConfig, arguments: &RunArguments, is_timed: bool, print: Print, warn: Warn) {
    let (device, machine) = (&config.target.record, &config.machine);
    if !config.target.is_emulated() {
        print(self::device(&config.target));
        if config.target.info.is_native_cpu() {
            introduce_cpu(config, arguments, print);
        }
    } else if arguments.device.is_none() {
        let kind = arguments.arch.map(|arch| format!(" {}", arch.name)).unwrap_or_default();
        print(format!("No{kind} GPU was found; `wavefill devices` says why."));
    }
    if config.target.is_emulated() && config.suite_configs.iter().any(|suite| !suite.is_modelled) {
        print(format!("The kernels are verified on the emulator, as {}, and not timed.", device.arch));
        emulation_forecast(config.emulated_flop(), machine.cpu_threads).into_iter().for_each(print);
    }
    for (suite, _) in config.all().filter(|(_, suite_config)| suite_config.is_modelled) {
        print(format!(
            "{} is too large to emulate, so `wavefill` is modelled for {}, and neither run nor verified. \
             --arch names another GPU, and --emulate verifies it anyway.",
            suite.name, device.arch
        ));
    }
    let mut running = config.suite_configs.iter().flat_map(|suite| config.implementations_of(suite));
    let runs_cpu = running.any(|selected| selected.name == cpu::BUILT_IN);
    if is_timed && runs_cpu && !config.target.info.is_native_cpu() {
        print(format!("`cpu` is timed on {}, with {} threads.", machine.cpu, machine.cpu_threads));
    }
    if is_timed {
        announce_python(config, print);
        announce_miopens_search(config, print);
    }
    let groups = || config.all().flat_map(|(suite, suite_config)| suite_config.groups_of(suite));
    if let Some(shard) = arguments.shard {
        let all: usize = config.suites.iter().map(|suite| suite.groups.len()).sum();
        print(format!("Shard {shard} has {} of the {all} groups.", groups().count()));
    }
    if config.init != Init::Uniform {
        let (init, has_weights) = (config.init, config.suites.iter().any(Suite::has_networks));
        print(format!("Calls are verified on uniform operands, and then made with --init {init}."));
        if has_weights {
            print(
                "That sets a network's inputs. It keeps its weights, which each library packs once.".into(),
            );
        }
    }
    if config.tuning.is_calibrated() {
        print("The planner is calibrated for this device. --no-tuning uses its default constants.".into());
    }
    if !config.tuning.failed_kernels.is_empty() {
        print(format!(
            "Kernels that failed their check, and are avoided: {}.",
            config.tuning.failed_kernels.join(", ")
        ));
    }
    if let tuned @ 1.. = config.tuned_groups() {
        print(format!(
            "Groups that `wavefill` runs as tuned: {tuned}. --no-tuning leaves them to the planner."
        ));
    }
    if config.target.code.is_some_and(|code| code.arch == PTX) {
        warn(format!(
            "the driver compiles this GPU's kernels from PTX, which may be slower than a build with WAVEFILL_ARCHS={}",
            device.arch
        ));
    }
    if let Some(warning) = config.target.arch.as_ref().ok().and_then(|arch| arch.gpu()?.warning_if_unknown())
    {
        warn(warning);
    }
    print(String::new());
}

fn announce_python(config: &RunConfig, print: Print) {
    let all = config.selection.implementations.iter();
    let in_python = all.filter(|selected| matches!(selected.role(), Role::Plugin(path) if is_script(path)));
    let names = Vec::from_iter(in_python.map(|selected| selected.name.as_str())).join(", ");
    if !names.is_empty() {
        let on_gpu = config.target.info.vendor.map(|_| " where the row's note says so").unwrap_or_default();
        print(format!("The times of {names} include Python's own{on_gpu}."));
    }
}

pub fn announce_miopens_search(config: &RunConfig, print: Print) {
    let runs_miopen = |(suite, suite_config): (&Suite, _)| {
        !suite.has_rnns() && config.implementations_of(suite_config).any(|selected| selected.name == "miopen")
    };
    let is_exhaustive = MiopenSearch::new(config.solutions.is_some()) == MiopenSearch::Exhaustive;
    if is_exhaustive && config.all().any(runs_miopen) {
        print(
            "MIOpen searches each convolution exhaustively, which can take hours until its user database has them. \
             --solutions 8 skips that."
                .into(),
        );
    }
}

fn introduce_cpu(config: &RunConfig, arguments: &RunArguments, print: Print) {
    if arguments.device.is_none() {
        print(NO_GPU_NOTICE.into());
    }
    if cpu::is_isa_capped(config.target.info.id) {
        print(format!(
            "The libraries are limited to {} too, but `cpu` and `onnxruntime` cannot be.",
            config.target.record.arch
        ));
    }
    if fs::read_to_string("/proc/cpuinfo").is_ok_and(|text| text.contains(" amx_bf16")) {
        print(
            "This CPU has AMX. wavefill does not use it and the peak leaves it out, but the libraries may."
                .into(),
        );
    }
}

pub fn tables(suites: &[&SuiteResults], print: Print) {
    suites.iter().for_each(|suite| print(suite_table(suite)));
    let rows = || suites.iter().flat_map(|suite| suite.rows());
    let timings = || rows().filter_map(|row| row.outcome.timing);
    if timings().next().is_some() {
        let noisy = if timings().any(|timing| timing.is_noisy) { " ? marks a noisy one." } else { "" };
        print(format!(
            "Times are measured medians for one call. A repeated run falls within the ± about 95% of the time.{noisy}"
        ));
    }
    let ours = rows().filter(|row| row.implementation == OURS);
    let launches: Vec<_> =
        ours.filter_map(|row| Some((row.outcome.status, row.outcome.launch.as_ref()?))).collect();
    let mut peaks = Vec::from_iter(timings().filter_map(|timing| timing.peak_gflops));
    if !peaks.is_empty() {
        peaks.sort_by(f64::total_cmp);
        print(format!(
            "The peak is the rate of register-only multiply-adds, measured between samples; its median is {:.0} GFLOP/s.",
            peaks[peaks.len() / 2]
        ));
    }
    if launches.iter().any(|(_, launch)| is_for_cpu(launch)) {
        print("Busy is the share of the threads' time that they spend in blocks, in an untimed run.".into());
    } else if let Some((_, launch)) = launches.first() {
        let basis = if launches.iter().any(|(_, launch)| launch.basis == Basis::Measured) {
            "measured from its blocks' clocks in an untimed run (~ marks a modelled one)".into()
        } else {
            format!("modelled for {}", launch.arch)
        };
        print(format!(
            "Occupancy is wavefill's mean over the launch, {basis}. Its max is the most that the kernel's registers and LDS allow."
        ));
    }
    if launches.iter().any(|&(status, _)| status != Status::Modelled) {
        print("Error is wavefill's largest error, as a share of the tolerance.".into());
    }
}

/// Says which ranges a profiler was given.
pub fn profiled_ranges(rows: &[Row], calls: usize, print: Print) {
    let cells = |row: &Row| {
        let is_profiled = row.outcome.status == Status::Verified && row.group.bytes > 0.0;
        let calls = if is_profiled { calls } else { 0 };
        vec![
            row.key().join(" "),
            row.outcome.status.to_string(),
            calls.to_string(),
            one_line(&row.outcome.note),
        ]
    };
    if !rows.is_empty() {
        print(plain_table(&["range", "status", "calls", "note"], rows.iter().map(cells).collect()));
        print("\nThe calls were made for a profiler. Nothing was timed, and no file was written.".into());
    }
}

/// The end of the error message for a suite of which none of the `rows` ran.
pub fn why_nothing_ran(rows: &[Row]) -> String {
    let Some(Row { suite, implementation, outcome, .. }) = rows.first() else {
        return ": no chosen implementation runs on the chosen groups".into();
    };
    if rows.iter().any(|row| row.outcome.status == Status::Modelled) {
        format!(
            " in {suite}, which is too large to emulate; pass --emulate, or choose some groups with --group"
        )
    } else {
        format!(" in {suite}: {implementation} is unsupported, since {}", outcome.note)
    }
}

/// A benchmark's suites are ranked only with `has_detail`.
pub fn answers(run: &Run, suites: &[SuiteResults], instructions: &[String], has_detail: bool, print: Print) {
    for suite in suites {
        let ranking = (has_detail || suite.is_from_model()).then(|| suite.ranking(&run.provenance)).flatten();
        ranking.iter().for_each(|ranking| print(format!("\n{}", ranking.to_text(has_detail))));
        let Some(answer) = suite.answer().filter(|_| suite.has_findings(ranking.as_ref())) else { continue };
        let mut lines = Vec::from_iter(suite.headline());
        // The table that would have had this warning is not printed.
        lines.extend(suite.comparison.caveat().filter(|_| suite.is_from_model() && !has_detail));
        if !ranking.is_some_and(|ranking| ranking.has_steps()) {
            lines.extend([answer.finding(), answer.advice()]);
        }
        if !lines.is_empty() {
            print(format!("\n{}: {}", suite.name, lines.join("\n")));
        }
    }
    instructions.iter().cloned().for_each(print);
    print(String::new());
}

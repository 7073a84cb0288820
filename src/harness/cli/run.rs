//! The `run` and `check` commands.

use std::path::Path;
use std::{env, fs};

use clap::Parser;

use super::agenda::Agenda;
use super::arguments::{Arguments, Command, Measuring, RunOptions, Selection};
use super::report::tell_answers;
use super::survey::{NO_GPU, emulation_forecast};
use super::sweep::{Destination, sweep};
use super::{Failure, Tell, complain, deliver, say, set_threads, warn};
use crate::arch::PTX;
use crate::backend::{DeviceId, emulator};
use crate::harness::implementation::{Implementation, cpu};
use crate::harness::report::{OURS, SuiteResults, is_for_cpu, is_report, publish, suite_table};
use crate::harness::store::{
    Basis, Cache, DeviceRecord, FORMAT_VERSION, Line, Provenance, Row, Run, RunDirectory, Status,
};

pub fn check(selection: &Selection) -> Result<(), Failure> {
    let (agenda, worker) =
        Agenda::new(selection, &Measuring { cache: Some(Cache::Warm), ..Measuring::default() })?;
    let mut rows = Vec::new();
    introduce(&agenda, selection, false, say);
    sweep(&agenda, worker, selection.solutions, Destination::Memory(&mut rows))?;
    print_tables(&Vec::from_iter(SuiteResults::split(&rows, &agenda.lineup.comparison)), &rows, say);
    conclude(&rows)?;
    let is_verified = |row: &Row| row.outcome.status == Status::Verified;
    let unverified =
        rows.chunk_by(|x, y| x.suite == y.suite).find(|of_suite| !of_suite.iter().any(is_verified));
    match unverified.or(rows.is_empty().then_some(&[])) {
        Some(rows) => Err(format!("nothing was verified{}", why_nothing_ran(rows)).into()),
        None => Ok(()),
    }
}

/// `rows` are of one suite, and none has run.
fn why_nothing_ran(rows: &[Row]) -> String {
    let Some(first) = rows.first() else {
        return ": no chosen implementation runs on the chosen groups".into();
    };
    match rows.iter().any(|row| row.outcome.status == Status::Modelled) {
        true => format!(
            " in {}, which is too large to emulate; pass --emulate, or choose some groups with --group",
            first.suite
        ),
        false => format!(
            " in {}: {} is unsupported, since {}",
            first.suite, first.implementation, first.outcome.note
        ),
    }
}

pub fn run(mut options: RunOptions) -> Result<(), Failure> {
    if options.resume {
        let out = options.out.take().map_or_else(RunDirectory::latest, Ok)?;
        if options.selection.workloads.suites.is_empty() {
            options = repeated(&out, options)?;
        }
        if let Ok(earlier) = RunDirectory::provenance(&out) {
            let device = earlier.device.id.parse().ok().filter(|id: &DeviceId| id.is_of(&emulator::PLATFORM));
            (options.measuring.began_with, options.measuring.began_emulated) =
                (earlier.scope, device.is_some());
        }
        options.out = Some(out);
    }
    let RunOptions { selection, measuring, out, resume, json } = &options;
    let tell: Tell = if *json { complain } else { say };
    let (agenda, worker) = Agenda::new(selection, measuring)?;
    let provenance = provenance(&agenda, selection);
    let earlier = out
        .as_ref()
        .filter(|_| *resume)
        .map(|out| RunDirectory::resume(out, &provenance, &agenda.suites, &mut warn));
    let mut directory = match earlier.transpose()?.flatten() {
        Some(directory) => directory,
        None => RunDirectory::create(out.as_deref(), &provenance, &agenda.suites, is_report)?,
    };
    if *resume {
        let (finished, path) = (directory.finished_rows(), directory.path().display());
        tell(format!("Rows that {path} has already: {finished} of {}.", agenda.rows()));
    }
    introduce(&agenda, selection, true, tell);
    sweep(&agenda, worker, selection.solutions, Destination::Directory(&mut directory))?;

    let run = Run::open(directory.path(), &mut warn)?;
    let suites = SuiteResults::of(&run, &agenda.lineup.comparison);
    print_tables(&suites, &run.rows, tell);
    let published = publish(std::slice::from_ref(&run), directory.path()).map_err(|why| {
        format!(
            "{why}. The results are whole, and `wavefill report {}` writes the rest",
            directory.path().display()
        )
    })?;
    tell_answers(&suites, &published.instructions, tell);
    tell(format!(
        "Wrote results.csv, run.json, report.html and {} figures, as SVG and PNG, to {}",
        published.figures,
        directory.path().display()
    ));
    if agenda.target.is_emulated() && suites.iter().all(|suite| suite.summary().is_none()) {
        tell("There is no speed-up figure: emulated kernels are not timed.".into());
    }
    if *json {
        let whole = serde_json::json!({
            "directory": directory.path().to_string_lossy(),
            "run": run.provenance,
            "answers": Vec::from_iter(suites.iter().filter_map(|suite| Some(suite.answer()?.brief()))),
            "results": Vec::from_iter(run.rows.iter().map(Line::of)),
        });
        deliver(&format!("{whole:#}\n"))?;
    }
    conclude(&run.rows)?;
    // One shard may well have only such groups.
    match selection.shard.is_none() && run.rows.iter().all(|row| row.outcome.status == Status::Unsupported) {
        true => Err(format!("nothing was run{}", why_nothing_ran(&run.rows)).into()),
        false => Ok(()),
    }
}

/// The options that the run in `directory` began with. `asked` may only say how to print and how long to wait.
fn repeated(directory: &Path, asked: RunOptions) -> Result<RunOptions, String> {
    let is_free = |flag: &str| {
        ["--resume", "--out", "--json", "--timeout"].contains(&flag.split('=').next().unwrap_or(""))
    };
    if let Some(flag) = arguments().find(|word| word.starts_with("--") && !is_free(word)) {
        return Err(format!(
            "with no SUITE, --resume repeats the run's own command; to pass {flag}, give all of it"
        ));
    }
    match Arguments::try_parse_from(RunDirectory::provenance(directory)?.command) {
        Ok(Arguments { command: Command::Run(mut own), threads })
            if !own.selection.workloads.suites.is_empty() =>
        {
            set_threads(threads)?;
            own.selection.timeout = asked.selection.timeout.or(own.selection.timeout);
            Ok(RunOptions { resume: true, json: asked.json, ..*own })
        }
        other => {
            let why = other
                .err()
                .map(|error| error.to_string().lines().next().unwrap_or("").replace("error: ", ": "));
            Err(format!(
                "--resume: the command that began {} cannot be repeated here{}",
                directory.display(),
                why.unwrap_or_default()
            ))
        }
    }
}

fn arguments() -> impl Iterator<Item = String> {
    env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned())
}

fn provenance(agenda: &Agenda, selection: &Selection) -> Provenance {
    let mut libraries = agenda.target.libraries.clone();
    libraries.extend(agenda.lineup.entrants.iter().filter_map(|entrant| entrant.library_version()));
    libraries.extend(agenda.lineup.entrants.iter().filter_map(|entrant| entrant.plugin_build()));
    libraries.insert("gemm (Rust crate)".into(), cpu::LIBRARY_VERSION.into());
    let mut variables = Provenance::steering_variables();
    if agenda
        .lineup
        .entrants
        .iter()
        .any(|entrant| matches!(entrant.implementation, Implementation::CpuLibrary(..)))
    {
        variables.extend(
            cpu::variables(agenda.target.info.id)
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
    }
    Provenance {
        format_version: FORMAT_VERSION,
        wavefill_version: env!("CARGO_PKG_VERSION").into(),
        started: format!("{:.0}", jiff::Timestamp::now()),
        command: ["wavefill".into()].into_iter().chain(arguments()).collect(),
        machine: agenda.machine.clone(),
        device: DeviceRecord { driver: agenda.target.driver(), ..agenda.target.record.clone() },
        libraries,
        variables,
        scope: Some(agenda.scope(selection)),
    }
}

fn introduce(agenda: &Agenda, selection: &Selection, is_timed: bool, tell: Tell) {
    let (device, machine) = (&agenda.target.record, &agenda.machine);
    if !agenda.target.is_emulated() {
        tell(agenda.target.introduction());
        if agenda.target.info.is_native_cpu() {
            introduce_cpu(agenda, selection, tell);
        }
    } else if selection.device.is_none() {
        let kind = selection.arch.map(|arch| format!(" {}", arch.name)).unwrap_or_default();
        tell(format!("No{kind} GPU was found; `wavefill devices` says why."));
    }
    if agenda.target.is_emulated() && agenda.tasks.iter().any(|task| !task.is_modelled) {
        tell(format!("The kernels are verified on the host target, as {}, and not timed.", device.arch));
        emulation_forecast(agenda.emulated_flop(), machine.cpu_threads).into_iter().for_each(tell);
    }
    for (suite, _) in agenda.all().filter(|(_, task)| task.is_modelled) {
        tell(format!(
            "{} is too large to emulate, so `wavefill` is modelled for {}, and neither run nor verified. \
             --arch names another GPU, and --emulate verifies it all the same.",
            suite.name, device.arch
        ));
    }
    let mut running = agenda.tasks.iter().flat_map(|task| agenda.entrants_of(task));
    if is_timed
        && !agenda.target.info.is_native_cpu()
        && running.any(|entrant| entrant.implementation == Implementation::Cpu)
    {
        tell(format!("`cpu` is timed on {}, with {} threads.", machine.cpu, machine.cpu_threads));
    }
    let own = agenda.all().flat_map(|(suite, task)| task.groups.iter().map(|&at| &suite.groups[at]));
    let (groups, tuned) =
        own.fold((0, 0), |(all, tuned), own| (all + 1, tuned + usize::from(agenda.tuned.of(own).is_some())));
    if let Some(shard) = selection.shard {
        let all: usize = agenda.suites.iter().map(|suite| suite.groups.len()).sum();
        tell(format!("Shard {shard} has {groups} of the {all} groups."));
    }
    if tuned > 0 {
        tell(format!(
            "Groups that `wavefill` runs as tuned: {tuned}. --no-tuning leaves them to the planner."
        ));
    }
    if agenda.target.code.is_some_and(|code| code.arch == PTX) {
        warn(format!(
            "the driver compiles this GPU's kernels from PTX, which may be slower than a build with WAVEFILL_ARCHS={}",
            device.arch
        ));
    }
    tell(String::new());
}

fn introduce_cpu(agenda: &Agenda, selection: &Selection, tell: Tell) {
    if selection.device.is_none() {
        tell(NO_GPU.into());
    }
    if cpu::are_libraries_held(agenda.target.info.id) {
        tell(format!("The libraries are held to {} too, but `cpu` cannot be.", agenda.target.record.arch));
    }
    if fs::read_to_string("/proc/cpuinfo").is_ok_and(|text| text.contains(" amx_bf16")) {
        tell(
            "This CPU has AMX. wavefill does not use it and the peak leaves it out, but the libraries may."
                .into(),
        );
    }
}

fn print_tables(suites: &[SuiteResults], rows: &[Row], tell: Tell) {
    suites.iter().for_each(|suite| tell(suite_table(suite)));
    let timings = || rows.iter().filter_map(|row| row.outcome.timing);
    if timings().next().is_some() {
        let noisy = if timings().any(|timing| timing.is_noisy) { " ? marks a noisy one." } else { "" };
        tell(format!(
            "Times are measured medians for one call. A repeated run falls within the ± about 95% of the time.{noisy}"
        ));
    }
    let ours = rows.iter().filter(|row| row.implementation == OURS);
    let launches: Vec<_> =
        ours.filter_map(|row| Some((row.outcome.status, row.outcome.launch.as_ref()?))).collect();
    if timings().any(|timing| timing.peak_gflops.is_some()) {
        let mut peaks = Vec::from_iter(timings().filter_map(|timing| timing.peak_gflops));
        peaks.sort_by(f64::total_cmp);
        tell(format!(
            "The peak is of multiply-adds on registers alone, measured between samples; its median is {:.0} GFLOP/s.",
            peaks[peaks.len() / 2]
        ));
    }
    if launches.iter().any(|(_, launch)| is_for_cpu(launch)) {
        tell("Busy is the share of the threads' time that they spend in blocks, in an untimed run.".into());
    } else if let Some((_, launch)) = launches.first() {
        let basis = if launches.iter().any(|(_, launch)| launch.basis == Basis::Measured) {
            "measured from its blocks' clocks in an untimed run (~ marks a modelled one)".into()
        } else {
            format!("modelled for {}", launch.arch)
        };
        tell(format!("Occupancy is wavefill's mean, {basis}, and the ceiling that its kernel sets."));
    }
    if launches.iter().any(|&(status, _)| status != Status::Modelled) {
        tell("Error is its largest, as a share of the tolerance.".into());
    }
}

fn conclude(rows: &[Row]) -> Result<(), Failure> {
    match rows.iter().filter(|row| row.outcome.status.is_fault()).count() {
        0 => Ok(()),
        faults => Err(Failure::Fault(format!("{faults} of {} results are wrong or failed", rows.len()))),
    }
}

//! The `run` and `check` commands.

use std::env;
use std::path::Path;
use std::rc::Rc;

use super::agenda::{Agenda, groups};
use super::arguments::{Selection, Sides};
use super::{Failure, complain, progress_bar, say, warn};
use crate::arch::PTX;
use crate::bench::{Wishes, Worker};
use crate::contender::{Implementation, Preferences, cpu};
use crate::device::DeviceId;
use crate::plan::Rule;
use crate::record::{Basis, FORMAT_VERSION, Provenance, Row, RunDirectory, Status};
use crate::report::{SuiteResults, draw_figures, is_figure, suite_table};
use crate::suite::{Group, Suite};

pub fn check(selection: &Selection) -> Result<(), Failure> {
    let (agenda, worker) = Agenda::new(selection, &Sides::default())?;
    introduce(&agenda, selection, false);
    let rows = work_through(&agenda, worker, selection, None)?;
    print_tables(&agenda, &rows);
    conclude(&rows)
}

pub fn run(selection: &Selection, sides: &Sides, out: Option<&Path>) -> Result<(), Failure> {
    let (agenda, worker) = Agenda::new(selection, sides)?;
    let mut directory = RunDirectory::create(out, &provenance(&agenda), is_figure)?;
    introduce(&agenda, selection, true);
    let rows = work_through(&agenda, worker, selection, Some(&mut directory))?;
    print_tables(&agenda, &rows);

    let device = agenda.target.arch.as_ref().ok().map(|arch| (agenda.target.record.name.as_str(), arch));
    let (mut figures, mut has_speed_up) = (Vec::new(), false);
    for suite in SuiteResults::split(&rows, &agenda.lineup.comparison) {
        figures.extend(draw_figures(&suite, device, directory.path())?);
        has_speed_up |= suite.summary().is_some();
    }
    say(format!(
        "Wrote results.csv, run.json and {} figures, as SVG and PNG, to {}",
        figures.len(),
        directory.path().display()
    ));
    if matches!(agenda.target.id, DeviceId::Host(_)) && !has_speed_up {
        say("There is no speed-up figure: that takes a GPU.");
    }
    conclude(&rows)
}

fn provenance(agenda: &Agenda) -> Provenance {
    let arguments = env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let mut libraries = agenda.target.libraries.clone();
    libraries.extend(agenda.lineup.entrants.iter().filter_map(|entrant| entrant.library_version()));
    libraries.insert("gemm (Rust crate)".into(), cpu::LIBRARY_VERSION.into());
    Provenance {
        format_version: FORMAT_VERSION,
        wavefill_version: env!("CARGO_PKG_VERSION"),
        started: format!("{:.0}", jiff::Timestamp::now()),
        command: ["wavefill".into()].into_iter().chain(arguments).collect(),
        machine: agenda.machine.clone(),
        device: agenda.target.record.clone(),
        libraries,
    }
}

fn introduce(agenda: &Agenda, selection: &Selection, is_timed: bool) {
    let (device, machine) = (&agenda.target.record, &agenda.machine);
    if matches!(agenda.target.id, DeviceId::Gpu(..)) {
        say(format!("Device {}: {} ({}, {} units).", device.id, device.name, device.arch, device.units));
    } else {
        if selection.device.is_none() {
            say("No GPU was found; `wavefill devices` says why.");
        }
        say(format!("The kernels are verified on the host target, as {}, and not timed.", device.arch));
    }
    if is_timed && agenda.lineup.has(&Implementation::Cpu) {
        say(format!("`cpu` is timed on {}, with {} threads.", machine.cpu, machine.cpu_threads));
    }
    match groups(&agenda.suites).filter(|(_, group)| agenda.tuned_for(group).is_some()).count() {
        0 => {}
        tuned => say(format!(
            "Groups that `wavefill` runs as tuned: {tuned}. --no-tuning leaves them to the planner."
        )),
    }
    if agenda.target.code.is_some_and(|code| code.arch == PTX) {
        warn(format!(
            "the driver compiles this GPU's kernels from PTX, which may be slower than a build with WAVEFILL_ARCHS={}",
            device.arch
        ));
    }
    say("");
}

/// The group whose blocks are drawn: the middle one by work.
fn typical_group(suite: &Suite) -> Option<&Group> {
    let mut groups: Vec<_> = suite.groups.iter().filter(|group| group.flop() > 0.0).collect();
    groups.sort_by(|x, y| x.flop().total_cmp(&y.flop()));
    groups.get(groups.len() / 2).copied()
}

/// Times the implementations only where there is a directory for the results.
fn work_through(
    agenda: &Agenda,
    mut worker: Worker,
    selection: &Selection,
    mut directory: Option<&mut RunDirectory>,
) -> Result<Vec<Row>, String> {
    let (entrants, is_timed) = (&agenda.lineup.entrants, directory.is_some());
    let (progress, mut rows) = (progress_bar(groups(&agenda.suites).count() * entrants.len()), Vec::new());
    // With no timing there is no search, and a library's own first choice is what is checked.
    let most_solutions = selection.solutions.map(|most| most as usize).or((!is_timed).then_some(1));
    for suite in &agenda.suites {
        let typical = typical_group(suite).filter(|_| is_timed);
        for group in suite.groups.iter().cloned().map(Rc::new) {
            for entrant in entrants {
                let implementation = &entrant.implementation;
                let label = format!("{} {} {implementation}", suite.name, group.name);
                progress.set_message(label.clone());
                let tuned = agenda.tuned_for(&group).filter(|_| *implementation == Implementation::WAVEFILL);
                let wishes = Wishes {
                    is_timed,
                    wants_timeline: typical.is_some_and(|typical| typical.name == group.name)
                        && !matches!(implementation, Implementation::Ours(Rule::Tile(_) | Rule::Experts)),
                    preferences: Preferences {
                        tuned: tuned.map(|tuned| tuned.choice.clone()),
                        most_solutions,
                    },
                };
                let row = Row {
                    suite: suite.name.clone(),
                    group: group.clone(),
                    implementation: implementation.to_string(),
                    device: if entrant.is_on_cpu() {
                        &agenda.machine.cpu
                    } else {
                        &agenda.target.record.name
                    }
                    .clone(),
                    outcome: worker.run(&group.products, implementation, wishes),
                };
                // Peers often do not apply, which the table shows. Ours not applying needs its reason.
                let status = row.outcome.status;
                if status.is_fault()
                    || (status == Status::Unsupported && *implementation == Implementation::WAVEFILL)
                {
                    progress.suspend(|| complain(format!("{label}: {status}: {}", row.outcome.note)));
                }
                directory.as_mut().map_or(Ok(()), |directory| directory.append(&row))?;
                rows.push(row);
                progress.inc(1);
            }
        }
    }
    progress.finish_and_clear();
    Ok(rows)
}

fn print_tables(agenda: &Agenda, rows: &[Row]) {
    SuiteResults::split(rows, &agenda.lineup.comparison).for_each(|suite| say(suite_table(&suite)));
    if rows.iter().any(|row| row.outcome.timing.is_some()) {
        say("Times are measured medians for one call, with 95% intervals.");
    }
    let ours = rows.iter().filter(|row| row.implementation == Implementation::WAVEFILL.to_string());
    let launches: Vec<_> = ours.filter_map(|row| row.outcome.launch.as_ref()).collect();
    if let Some(launch) = launches.first() {
        let basis = if launches.iter().any(|launch| launch.basis == Basis::Measured) {
            "measured from its blocks' clocks in an untimed run (~ marks a modelled one)".into()
        } else {
            format!("modelled for {}", launch.arch)
        };
        say(format!(
            "Occupancy is wavefill's mean, {basis}, and the ceiling that its kernel sets.\n\
             Error is its largest, as a share of the tolerance."
        ));
    }
}

fn conclude(rows: &[Row]) -> Result<(), Failure> {
    match rows.iter().filter(|row| row.outcome.status.is_fault()).count() {
        0 => Ok(()),
        faults => Err(Failure::Fault(format!("{faults} of {} results are wrong or failed", rows.len()))),
    }
}

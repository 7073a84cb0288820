//! Runs the steps on another thread, and writes the archive and the summary in time, whatever that thread does.
//!
//! Every step saves as it goes and must survive a kill anyway, so at the deadline it is simply abandoned.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use super::arguments::QualifyArguments;
use super::directory::{Directory, new_record};
use super::ragged::{self, NEW_SHAPES};
use super::record::{CALIBRATION_TIMINGS, Record};
use super::session::{Printers, Session, State};
use super::steps::{self, CALIBRATION, FLOORS, KERNELS, Kind, Step};
use super::{commands, device, snapshot, timed, tuned};
use crate::harness::implementation::Interpreter;
use crate::harness::measure::{CheckStatus, NO_GPU_NOTICE, Target, kernels_to_check};
use crate::harness::report::terminal;
use crate::harness::report::terminal::run::Print;
use crate::harness::store::{Run, Status, cannot_write, replace};

/// However small the budget is, the device has this long to answer.
const MIN_OPENING: Duration = Duration::from_secs(5);
/// The time kept for the archive, unless that is more than a fifth of the budget.
const MAX_RESERVE: Duration = Duration::from_secs(5);
/// How long the steps have after the deadline to stop the commands that they started.
const GRACE: Duration = Duration::from_millis(50);
/// As on the main thread.
const STACK_BYTES: usize = 8 << 20;

pub struct Ending {
    pub summary: String,
    pub archive: PathBuf,
    /// What was wrong or failed, if anything.
    pub fault: Option<String>,
}

/// Returns None if the deadline comes first. The work then goes on until the process ends.
fn until<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Option<Result<T, String>> {
    let (sender, receiver) = mpsc::channel();
    if let Err(error) = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(work()))
    {
        return Some(Err(format!("cannot start a thread: {error}")));
    }
    match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        Ok(result) => Some(result),
        Err(RecvTimeoutError::Timeout) => None,
        Err(RecvTimeoutError::Disconnected) => {
            Some(Err("a step panicked, which is a bug in wavefill".into()))
        }
    }
}

/// The caller must then end the process without running its exit handlers, since a thread may be stuck in a driver.
pub fn qualify(arguments: QualifyArguments, progress: Print, warning: Print) -> Result<Ending, String> {
    let (began, budget) = (Instant::now(), arguments.budget);
    let deadline = began + budget - MAX_RESERVE.min(budget / 5);
    let opened = until(deadline.max(began + MIN_OPENING), move || {
        open(&arguments, deadline, Printers { progress, warning })
    });
    let (mut session, steps) =
        opened.ok_or("the budget ended while the device and the plug-ins were being opened")??;
    // A slow machine with many stages needs longer than the reserve.
    let packing = Instant::now();
    snapshot::write(&session.directory.path, &session.state().record)?;
    session.deadline = deadline.checked_sub(2 * packing.elapsed()).unwrap_or(began);

    let session = Arc::new(session);
    let shared = session.clone();
    let outcome = until(session.deadline + GRACE, move || run_all(&shared, &steps));
    let mut state = session.state();
    if session.is_over() {
        state.cut_off();
    }
    let (record, path) = (state.record.clone(), &session.directory.path);
    // The lock is never released, so that an abandoned step changes the record no more.
    mem::forget(state);
    let summary = record.write(path).and_then(|()| snapshot::write(path, &record));
    outcome.transpose()?;
    let (summary, archive) = (summary?, session.directory.shown.join(record.archive_name()));
    Ok(Ending { summary: summary.to_string(), archive, fault: summary.fault() })
}

/// Bad input is rejected here, and where possible before the directory is made.
fn open(
    arguments: &QualifyArguments,
    deadline: Instant,
    printers: Printers,
) -> Result<(Session, Vec<Step>), String> {
    let Printers { progress, mut warning } = printers;
    Interpreter::choose_for(&arguments.plugins, None)?;
    let target = Target::choose(arguments.device, &mut warning)?;
    target.arch.as_ref().map_err(|why| format!("{why}\nOr pass --device cpu to qualify the CPU."))?;
    let new = new_record(arguments, &target)?;
    steps::chosen(steps::all(&target, &new.choices.groups)?, &arguments.steps)?;
    timed::check_plugins(&target, &new, arguments.timeout)?;

    let (directory, mut record) = Directory::open(arguments, new)?;
    let all = steps::all(&target, &record.choices.groups)?;
    // A stage that has results stays listed, even if its tool is not found this time.
    let mut earlier = mem::replace(&mut record.steps, all.iter().map(|step| step.name.clone()).collect());
    earlier
        .retain(|step| !record.steps.contains(step) && record.commands.iter().any(|ran| ran.stage == *step));
    record.steps.extend(earlier);
    let steps = steps::chosen(all, &arguments.steps)?;
    record.kernel_count = kernels_to_check(&target).len();
    record.postponed.clear();
    record.private.detect(&record.environment);
    record.private.add_directory(&directory.path);
    for (_, file) in &arguments.plugins {
        record.private.add_directory(file.parent().unwrap_or(file));
    }
    if arguments.retry {
        steps.iter().for_each(|step| forget_failures(&mut record, &step.name, &directory.path));
    }
    record.write(&directory.path)?;
    let (path, shapes) = (directory.path.join(NEW_SHAPES), ragged::draw(record.choices.seed));
    if fs::read_to_string(&path).ok().as_ref() != Some(&shapes) {
        replace(&path, shapes.as_bytes()).map_err(|error| cannot_write(&path, error))?;
    }

    progress(terminal::run::device(&target));
    if target.info.is_native_cpu() && arguments.device.is_none() {
        progress(NO_GPU_NOTICE.into());
    }
    let verb = if record.seconds.is_empty() && record.kernels.is_empty() { "Working" } else { "Going on" };
    progress(format!("{verb} in {}.", directory.shown.display()));
    let state = Mutex::new(State { record, step: None, task: None, warnings: Vec::new() });
    let (timeout, is_retry, is_last_pass) = (arguments.timeout, arguments.retry, false.into());
    let session = Session { target, directory, deadline, timeout, is_retry, is_last_pass, printers, state };
    device::open_caches(&session)?;
    Ok((session, steps))
}

/// Makes a step that had failures unfinished again.
fn forget_failures(record: &mut Record, step: &str, directory: &Path) {
    let count = |record: &Record| {
        record.kernels.len() + record.probes.len() + record.tuned.len() + record.commands.len()
    };
    let before = count(record);
    if step == KERNELS && record.kernels.iter().any(|check| check.status.is_failure()) {
        // A failed kernel may have kept some of the others' cases from running, which their notes say.
        record.kernels.retain(|check| check.status == CheckStatus::Passed && check.note.is_empty());
    }
    record.probes.retain(|probe| step != FLOORS || probe.is_measured);
    record.tuned.retain(|tuned| tuned.stage != step || !tuned.status.is_fault());
    record.commands.retain(|ran| ran.stage != step || !ran.status.is_fault());
    if step == CALIBRATION && record.errors.contains_key(step) {
        _ = fs::remove_file(directory.join(CALIBRATION_TIMINGS));
        record.finished.remove(step);
    }
    let run = Run::open(&directory.join(step), &mut drop);
    if count(record) < before
        || run.is_ok_and(|run| run.rows.iter().any(|row| row.outcome.status == Status::Failed))
    {
        record.finished.remove(step);
    }
}

fn run_all(session: &Session, steps: &[Step]) -> Result<(), String> {
    let mut pending = Vec::from_iter(steps);
    for is_last_pass in [false, true] {
        session.is_last_pass.store(is_last_pass, Ordering::Relaxed);
        for step in mem::take(&mut pending) {
            if session.is_over() {
                return Ok(());
            }
            if session.read(|record| record.finished.contains(&step.name))
                && !timed::is_stale(session, &step.name)
            {
                continue;
            }
            match run(session, step)? {
                Ok(true) => {}
                Ok(false) => pending.push(step),
                // The device cannot be opened.
                Err(_) if step.name == KERNELS => return Ok(()),
                Err(why) => session.print(format!("{} could not run: {why}", step.name)),
            }
        }
    }
    Ok(())
}

/// The inner result says whether the step is finished, or why it could not run. The outer error ends the command.
fn run(session: &Session, Step { name, kind }: &Step) -> Result<Result<bool, String>, String> {
    if !session.begin(name.clone()) {
        return Ok(Ok(false));
    }
    let left = session.deadline.saturating_duration_since(Instant::now()).as_secs();
    session.print(format!("{:>3}:{:02} left: {name}", left / 60, left % 60));
    session.state().step = Some((name.clone(), Instant::now()));
    session.save(|record| {
        record.errors.remove(name);
        record.finished.remove(name);
    })?;
    let outcome = match kind {
        Kind::Kernels => device::check_kernels(session),
        Kind::Floors => device::measure_floors(session),
        Kind::Calibration => device::calibrate(session),
        Kind::Timed { arguments, is_capped } => timed::run(session, name, arguments, *is_capped),
        Kind::Tuned { arguments } => tuned::run(session, name, arguments),
        Kind::Sanitized { program, kernels, checks } => {
            commands::sanitize(session, name, program, kernels, checks)
        }
        Kind::Occupancy => commands::list_occupancy(session),
        Kind::FirstResult { networks } => commands::time_first_results(session, networks),
    };
    let mut state = session.state();
    match &outcome {
        Ok(true) => _ = state.record.finished.insert(name.clone()),
        Ok(false) if session.is_over() => return Ok(outcome),
        Ok(false) => {}
        Err(why) => _ = state.record.errors.insert(name.clone(), why.clone()),
    }
    state.task = None;
    state.end_step();
    let record = state.record.clone();
    record.write(&session.directory.path)?;
    drop(state);
    // The lock is not held while the archive is made, or the deadline could find two to wait for.
    let snapshot = snapshot::take(&session.directory.path, &record)?;
    let _state = session.state();
    snapshot.install(&session.directory.path).map(|_| outcome)
}

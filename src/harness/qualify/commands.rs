//! The stages that run wavefill as another process: under compute-sanitizer, for its occupancy, and from a cold start.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use super::device;
use super::record::{CACHE, LOGS, Ran};
use super::session::Session;
use super::steps::{FIRST_RESULT, OCCUPANCY};
use crate::harness::measure::{Target, Worker, check_kernel, wait_for};
use crate::harness::report::terminal::run::Print;
use crate::harness::store::{Status, cannot_write};
use crate::harness::workload::npy;
use crate::problem::{Dtype, Tensor};

/// The hidden subcommand that the sanitizer runs.
pub const CHECK_KERNELS_COMMAND: &str = "check-kernels";
/// racecheck can make a kernel a thousand times slower.
const SANITIZED_TIMEOUT: Duration = Duration::from_secs(1200);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// A sanitizer can report one fault for every thread, so only the two ends of a long output are kept.
const KEPT_BYTES: u64 = 16 << 10;

/// Checks the named kernels, and returns how many failed.
pub fn check_kernels(
    target: &Target,
    kernels: &[String],
    timeout: Duration,
    print: Print,
) -> Result<usize, String> {
    let (mut worker, mut failed) = (Worker::new(&target.info), Vec::new());
    for kernel in kernels {
        let check = check_kernel(&mut worker, kernel, &failed, timeout)?;
        print(format!("{kernel}: {} {}", check.status, check.note).trim_end().into());
        failed.extend(check.status.is_failure().then_some(check.kernel));
    }
    Ok(failed.len())
}

/// `checks` are named arguments of `wavefill check`.
pub fn sanitize(
    session: &Session,
    tool: &str,
    program: &Path,
    kernels: &[Vec<&str>],
    checks: &[(String, Vec<String>)],
) -> Result<bool, String> {
    let failed = device::entry(session).failed_kernels;
    let of_kernels = kernels.iter().filter_map(|batch| {
        let name = format!("{} to {}", batch.first()?, batch.last()?);
        let healthy = Vec::from_iter(
            batch.iter().map(|&kernel| kernel.to_owned()).filter(|kernel| !failed.contains(kernel)),
        );
        (!healthy.is_empty()).then_some((name, CHECK_KERNELS_COMMAND, healthy))
    });
    let of_workloads = checks.iter().map(|(name, arguments)| (name.clone(), "check", arguments.clone()));
    let (timeout, mut is_whole) = (session.timeout.unwrap_or_default().max(SANITIZED_TIMEOUT), true);
    for (name, subcommand, arguments) in of_kernels.chain(of_workloads) {
        let mut command = Command::new(program);
        command.args(["--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]);
        command.arg(this_program()?).arg(subcommand).args(arguments).args(device_flag(session));
        command.args(["--timeout", &timeout.as_secs().to_string()]);
        is_whole &= run(session, tool, name, command, None)?;
    }
    Ok(is_whole)
}

pub fn list_occupancy(session: &Session) -> Result<bool, String> {
    let mut command = Command::new(this_program()?);
    command.args(["kernels", "--arch", &session.target.record.arch]);
    run(session, OCCUPANCY, "kernels".into(), command, Some(session.timeout.unwrap_or(DEFAULT_TIMEOUT)))
}

/// Times `infer` from the start of its process to its end.
pub fn time_first_results(session: &Session, networks: &[&str]) -> Result<bool, String> {
    let cannot = |error| cannot_write(&session.directory.shown, error);
    let (scratch, mut is_whole) = (tempfile::tempdir_in(&session.directory.path).map_err(cannot)?, true);
    let [image, logits] = ["image.npy", "logits.npy"].map(|name| scratch.path().join(name));
    fs::write(&image, npy::to_bytes(&Tensor::seeded(&[1, 3, 224, 224], 0, 1.0), Dtype::F32))
        .map_err(cannot)?;
    for dtype in ["f32", "f16"] {
        for network in networks {
            let mut command = Command::new(this_program()?);
            command.args(["infer", network, "--dtype", dtype]).args(device_flag(session));
            command.args([OsStr::new("--input"), image.as_ref(), "--output".as_ref(), logits.as_ref()]);
            let limit = session.timeout.unwrap_or_default().max(DEFAULT_TIMEOUT);
            is_whole &= run(session, FIRST_RESULT, format!("{network} {dtype}"), command, Some(limit))?;
        }
    }
    Ok(is_whole)
}

fn this_program() -> Result<PathBuf, String> {
    env::current_exe().map_err(|error| format!("cannot find wavefill's own file: {error}"))
}

fn device_flag(session: &Session) -> [String; 2] {
    ["--device".into(), session.target.info.id.to_string()]
}

/// Runs a command unless it has run before, and returns whether it now has. It fails if it outlasts `limit`.
fn run(
    session: &Session,
    stage: &str,
    name: String,
    mut command: Command,
    limit: Option<Duration>,
) -> Result<bool, String> {
    if session.read(|record| record.commands.iter().any(|ran| ran.stage == stage && ran.name == name)) {
        return Ok(true);
    }
    if !session.begin(format!("{stage} {name}")) {
        return Ok(false);
    }
    let program = command.get_program().display().to_string();
    let cannot = |error| format!("cannot run {program}: {error}");
    let mut output = tempfile::tempfile_in(&session.directory.path).map_err(cannot)?;
    command.env("WAVEFILL_TUNING", session.file(CACHE));
    let began = Instant::now();
    let deadline = limit.map_or(session.deadline, |limit| session.deadline.min(began + limit));
    let exit = run_until(deadline, command, &output).map_err(cannot)?;
    if exit.is_none() && session.is_over() {
        return Ok(false);
    }
    let (seconds, text) = (began.elapsed().as_secs_f64(), ends_of(&mut output).map_err(cannot)?);
    let is_remark =
        |line: &&str| line.contains("SUMMARY") || line.starts_with("error:") || line.starts_with("warning:");
    let remark = text.lines().rfind(is_remark).map(|line| line.trim_start_matches(['=', ' ']).to_owned());
    let (status, note) = match exit.map(|exit| (exit, exit.code())) {
        Some((_, Some(0))) => (Status::Verified, remark.unwrap_or_default()),
        // This is wavefill's status for what the device or the build cannot do.
        Some((_, Some(2))) => (Status::Unsupported, remark.unwrap_or_default()),
        Some((exit, _)) => (Status::Failed, remark.unwrap_or(exit.to_string())),
        None => (Status::Failed, format!("it hung, and was stopped after {seconds:.0} s")),
    };
    let log = session.file(LOGS).join(format!("{stage}.txt"));
    let opened = fs::create_dir_all(session.file(LOGS))
        .and_then(|()| File::options().create(true).append(true).open(&log));
    let entry = format!("# {name}: {status}\n{}\n\n", text.trim_end());
    opened
        .and_then(|mut file| file.write_all(entry.as_bytes()))
        .map_err(|error| cannot_write(&log, error))?;
    if status.is_fault() {
        session.print(format!("{stage} {name}: {status}: {note}"));
    }
    session.save(|record| record.commands.push(Ran { stage: stage.into(), name, status, seconds, note }))?;
    Ok(true)
}

/// Returns None if the command had to be killed.
fn run_until(deadline: Instant, mut command: Command, output: &File) -> io::Result<Option<ExitStatus>> {
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
    // SAFETY: `prctl` is safe between fork and exec. It makes the child die with this thread.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    let mut child = command.spawn()?;
    if let Some(exit) = wait_for(&mut child, deadline.saturating_duration_since(Instant::now()))? {
        return Ok(Some(exit));
    }
    // SAFETY: it only sends a signal, to the group that the child leads. The child is not waited for, since a process
    // that is stuck in a driver can outlast the signal.
    unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
    Ok(None)
}

fn ends_of(output: &mut File) -> io::Result<String> {
    let (len, mut bytes) = (output.metadata()?.len(), Vec::new());
    output.rewind()?;
    if len > 2 * KEPT_BYTES {
        // Whole lines are kept, because part of a name would not be recognised and removed.
        let (mut start, mut end) = (Vec::new(), Vec::new());
        Read::take(&*output, KEPT_BYTES).read_to_end(&mut start)?;
        output.seek(io::SeekFrom::Start(len - KEPT_BYTES))?;
        Read::take(&*output, KEPT_BYTES).read_to_end(&mut end)?;
        start.truncate(start.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        end.drain(..end.iter().position(|&byte| byte == b'\n').unwrap_or(end.len()));
        bytes = [start, b"\n...".into(), end].concat();
    } else {
        output.read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

//! Checks one kernel at a time in the worker process, so that one which faults or hangs is named and the rest go on.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::channel::Request;
use super::kernel_cases::{CaseSummary, Finding, entries_of};
use super::target::Target;
use super::worker::Worker;
use crate::error::Error;

/// The default time for one case, which on a GPU takes milliseconds.
pub const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// The time added for opening the device, and for compiling a kernel.
const PREPARATION_TIMEOUT: Duration = Duration::from_secs(120);
/// The time added for a launch during which an OpenCL driver may finish compiling.
const FIRST_LAUNCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelCheck {
    pub kernel: String,
    pub status: CheckStatus,
    /// The case that failed and how, or why any cases were left out.
    pub note: String,
    /// How many cases it passed.
    pub cases: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    Passed,
    Wrong,
    Faulted,
    Hung,
    NotChecked,
}

impl CheckStatus {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Passed | Self::NotChecked)
    }
}

impl fmt::Display for CheckStatus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(["passed", "wrong", "faulted", "hung", "not checked"][*self as usize])
    }
}

/// The names of the device's kernels, in the order to check them.
pub fn kernels_to_check(target: &Target) -> Vec<&'static str> {
    target.arch.iter().flat_map(entries_of).map(|entry| entry.name).collect()
}

/// `failed` names the kernels that have failed so far, and `timeout` is for each case. An error means that the device
/// itself does not work.
pub fn check_kernel(
    worker: &mut Worker,
    kernel: &str,
    failed: &[String],
    timeout: Duration,
) -> Result<KernelCheck, String> {
    let first = attempt(worker, kernel, failed, timeout)?;
    if !matches!(first.status, CheckStatus::Hung | CheckStatus::Faulted) {
        return Ok(first);
    }
    // The verdict is kept for good, and another program or the last kernel's fault may have caused this one.
    let mut second = attempt(worker, kernel, failed, timeout.saturating_mul(2))?;
    if second.status == CheckStatus::Passed {
        second.note =
            format!("it {} at first ({}). {}", first.status, first.note, second.note).trim_end().into();
    }
    Ok(second)
}

fn attempt(
    worker: &mut Worker,
    kernel: &str,
    failed: &[String],
    timeout: Duration,
) -> Result<KernelCheck, String> {
    let long_timeout = timeout.saturating_add(PREPARATION_TIMEOUT);
    worker
        .ask::<()>(&Request::Ping, long_timeout)
        .map_err(|error| format!("the device does not respond: {error}"))?;
    let outcome = |(status, note), cases| Ok(KernelCheck { kernel: kernel.into(), status, note, cases });
    let request = Request::PrepareCheck { kernel: kernel.into(), failed: failed.into() };
    let cases: Vec<CaseSummary> = match worker.ask(&request, long_timeout) {
        Ok(cases) => cases,
        Err(error) => return outcome(failure(worker, "while it was prepared", error, long_timeout), 0),
    };
    let (mut passed, mut reasons) = (0, BTreeSet::new());
    for (index, CaseSummary { name, blocked_by, may_compile }) in cases.iter().enumerate() {
        if let Some(other) = blocked_by {
            reasons.insert(format!("{other} failed"));
            continue;
        }
        let timeout = timeout.saturating_add(FIRST_LAUNCH_TIMEOUT * u32::from(*may_compile));
        match worker.ask(&Request::RunCheck(index), timeout) {
            Ok(Finding::Right) => passed += 1,
            Ok(Finding::Lacking(what)) => _ = reasons.insert(what),
            Ok(Finding::Wrong(fault)) => {
                // A wrong kernel may have written anywhere, so the next one gets a new process.
                worker.stop();
                return outcome((CheckStatus::Wrong, format!("{name}: {fault}")), passed);
            }
            Err(error) => return outcome(failure(worker, name, error, timeout), passed),
        }
    }
    let reasons = Vec::from_iter(reasons).join(" and ");
    let verdict = match (passed, cases.len() - passed) {
        (0, _) => (CheckStatus::NotChecked, reasons),
        (_, 0) => (CheckStatus::Passed, String::new()),
        (_, left_out) => {
            (CheckStatus::Passed, format!("{left_out} of {} cases left out, since {reasons}", cases.len()))
        }
    };
    outcome(verdict, passed)
}

fn failure(worker: &Worker, when: &str, error: Error, timeout: Duration) -> (CheckStatus, String) {
    match error {
        _ if worker.has_hung() => {
            (CheckStatus::Hung, format!("{when}: stopped after {:.1} s", timeout.as_secs_f32()))
        }
        Error::Unsupported(why) => (CheckStatus::NotChecked, why),
        error => (CheckStatus::Faulted, format!("{when}: {error}")),
    }
}

//! Arguments, progress and exit codes.

pub mod allocator;
pub mod arguments;
mod calibrate;
mod commands;
mod output;
mod profile;
mod run;
mod threads;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
use output::{Failure, eprint_line};
use threads::set_threads;

use crate::harness::implementation::Interpreter;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    // SAFETY: it only sets how a signal is handled. Exceeding the file size limit is then an error, like a full disk.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // SAFETY: the process has no other thread yet. ONNX Runtime's telemetry is on unless this is set when it loads.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };
    let Arguments { command, threads } = Arguments::parse();
    let abandons_threads = matches!(command, Command::Qualify(_));
    let outcome = set_threads(threads).map_err(Failure::from).and_then(|()| commands::dispatch(command));
    let status = outcome.map_or_else(report, |()| 0);
    if abandons_threads {
        // SAFETY: it only ends the process. A library's exit handler could wait for a thread that is stuck in its
        // driver, or free what that thread still uses.
        unsafe { libc::_exit(status.into()) }
    }
    Interpreter::exit();
    ExitCode::from(status)
}

/// Prints a failure, and returns its exit status.
fn report(failure: Failure) -> u8 {
    let (status, message) = match failure {
        Failure::Fault(message) => (1, message),
        Failure::Usage(message) => (2, message),
        Failure::Inconclusive(message) => (3, message),
    };
    eprint_line(format!("error: {message}"));
    status
}

//! Arguments, progress and exit codes.

pub mod allocator;
pub mod arguments;
mod calibrate;
mod commands;
mod output;
mod run;
mod threads;

use std::process::ExitCode;

use arguments::Arguments;
use clap::Parser;
use output::{Failure, eprint_line};
use threads::set_threads;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    // SAFETY: it only sets how a signal is handled. Exceeding the file size limit is then an error, like a full disk.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let Arguments { command, threads } = Arguments::parse();
    let (status, message) =
        match set_threads(threads).map_err(Failure::from).and_then(|()| commands::dispatch(command)) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(Failure::Fault(message)) => (1, message),
            Err(Failure::Usage(message)) => (2, message),
            Err(Failure::Inconclusive(message)) => (3, message),
        };
    eprint_line(format!("error: {message}"));
    ExitCode::from(status)
}

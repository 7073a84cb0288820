//! Arguments, progress and exit codes.

mod agenda;
pub(crate) mod allocator;
pub(crate) mod arguments;
mod compare;
pub(crate) mod filter;
mod infer;
mod kernels;
mod lineup;
mod lists;
pub(crate) mod npy;
mod plan;
mod plan_recurrent;
mod report;
mod run;
mod survey;
mod sweep;
mod tune;
mod workloads;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use arguments::{Arguments, Command};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};

use crate::backend::cpu;

enum Failure {
    /// A wrong result, a device fault or a slowdown.
    Fault(String),
    /// Bad input or usage.
    Usage(String),
    /// A gate that has too little to go by.
    Inconclusive(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Usage(message)
    }
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    // SAFETY: it only sets how a signal is handled. A limit on files' size is then an error like a full disk.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let Arguments { command, threads } = Arguments::parse();
    let (status, message) = match set_threads(threads).map_err(Failure::from).and_then(|()| dispatch(command))
    {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Fault(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
        Err(Failure::Inconclusive(message)) => (3, message),
    };
    complain(format!("error: {message}"));
    ExitCode::from(status)
}

/// Through the environment, which the worker process, rayon, OpenMP and PoCL all read.
fn set_threads(asked: Option<u32>) -> Result<(), String> {
    let set = |name: &str, threads: usize| {
        // SAFETY: the process has no other thread yet.
        unsafe { env::set_var(name, threads.to_string()) }
    };

    if let Some(threads) = asked {
        set(cpu::THREADS_VARIABLE, threads as usize);
    }
    if env::var_os(cpu::THREADS_VARIABLE).is_some_and(|value| !value.is_empty()) {
        let threads = cpu::threads().map_err(|error| error.to_string())?;
        ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"]
            .into_iter()
            .for_each(|name| set(name, threads));
    } else if let Some(threads @ 1..) =
        env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse::<usize>().ok())
    {
        set(cpu::THREADS_VARIABLE, threads.min(cpu::MOST_THREADS));
    }
    Ok(())
}

fn dispatch(command: Command) -> Result<(), Failure> {
    match command {
        Command::Run(options) => run::run(*options)?,
        Command::Infer(options) => infer::infer(&options)?,
        Command::Shapes(workloads) => lists::shapes(&workloads)?,
        Command::Report { runs, out } => report::report(&runs, out.as_deref())?,
        Command::Compare { a, b, fail_above, csv } => compare::compare([a, b], fail_above, csv)?,
        Command::Check(selection) => run::check(&selection)?,
        Command::Plan { workloads, listing, device, time } => plan::plan(&workloads, &listing, device, time)?,
        Command::Tune { workloads, device, tuning } => tune::tune(&workloads, device, tuning.as_deref())?,
        Command::Kernels(listing) => kernels::kernels(&listing)?,
        Command::Suites => lists::suites(),
        Command::Devices { peers: false, .. } => lists::devices(),
        Command::Devices { device, .. } => lists::peers(device)?,
        Command::Worker { device } => crate::harness::measure::serve(device)
            .map_err(|error| Failure::Fault(format!("the worker lost its parent: {error}")))?,
    }
    Ok(())
}

/// Prints what is for people.
type Tell = fn(String);

// A reader that has gone, as `head` does, is no reason to abandon a run.
fn say(text: impl Display) {
    _ = writeln!(io::stdout(), "{text}");
}

/// For output that is the command's whole result, of which a part would pass for all.
fn deliver(text: &str) -> Result<(), String> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}

/// Some names, and how many more there are.
fn some_of<T: Display>(names: &[T]) -> String {
    let first: Vec<_> = names.iter().take(5).map(T::to_string).collect();
    let more = names.len() - first.len();
    first.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

fn complain(text: String) {
    _ = writeln!(io::stderr(), "{text}");
}

fn warn(text: String) {
    complain(format!("warning: {text}"));
}

fn progress_bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
    let progress = ProgressBar::new(steps as u64).with_style(style.expect("the template is well formed"));
    progress.enable_steady_tick(Duration::from_secs(1));
    progress
}

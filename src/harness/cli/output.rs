//! The terminal: text, the progress bar, and how a command ends.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::harness::measure::Progress;
use crate::harness::workload::{Group, Suite};

pub enum Failure {
    /// A wrong result, a device fault or a slowdown.
    Fault(String),
    /// Bad input or usage.
    Usage(String),
    /// A comparison that is too noisy to pass `--fail-above`.
    Inconclusive(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Usage(message)
    }
}

/// Ignores errors: a closed pipe, as after `head`, is no reason to abandon a run.
pub fn print_line(text: String) {
    _ = writeln!(io::stdout(), "{text}");
}

/// Prints a command's whole result. A failed write is an error, so that truncated output does not pass for complete.
pub fn print_result(text: &str) -> Result<(), String> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}

pub fn eprint_line(text: String) {
    _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(text: String) {
    eprint_line(format!("warning: {text}"));
}

/// The bar clears itself when it is dropped.
pub fn progress_bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
    let progress = ProgressBar::new(steps as u64).with_style(style.expect("the template is well formed"));
    progress.enable_steady_tick(Duration::from_secs(1));
    progress
}

impl Progress for ProgressBar {
    fn begin(&self, suite: &Suite, group: &Group) {
        self.set_message(format!("{} {}", suite.name, group.name));
    }

    fn advance(&self, rows: usize) {
        self.inc(rows as u64);
    }

    fn fault(&self, message: String) {
        self.suspend(|| eprint_line(message));
    }
}

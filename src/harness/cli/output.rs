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
    /// A gate that has too little to go by.
    Inconclusive(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Usage(message)
    }
}

/// A reader that has gone, as `head` does, is no reason to abandon a run.
pub fn say(text: String) {
    _ = writeln!(io::stdout(), "{text}");
}

/// For output that is the command's whole result, where a part must not pass for all of it.
pub fn deliver(text: &str) -> Result<(), String> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}

pub fn complain(text: String) {
    _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(text: String) {
    complain(format!("warning: {text}"));
}

/// It clears itself when it is dropped.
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
        self.suspend(|| complain(message));
    }
}

//! What the steps share during one command: the device, the record and the deadline.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::directory::Directory;
use super::record::Record;
use crate::harness::measure::Target;
use crate::harness::report::terminal::run::Print;

/// What was cut off is tried again only with this much more time than it had.
const MIN_GROWTH: f64 = 1.1;

pub struct Session {
    pub target: Target,
    pub directory: Directory,
    /// When work must stop, so that the archive can still be written within the budget.
    pub deadline: Instant,
    pub timeout: Option<Duration>,
    pub is_retry: bool,
    /// Set once everything else is done, when nothing is gained by postponing.
    pub is_last_pass: AtomicBool,
    pub printers: Printers,
    pub state: Mutex<State>,
}

#[derive(Clone, Copy)]
pub struct Printers {
    pub progress: Print,
    pub warning: Print,
}

pub struct State {
    pub record: Record,
    /// The step that is running, and since when.
    pub step: Option<(String, Instant)>,
    /// Likewise its kernel, floor, group or command.
    pub task: Option<(String, Instant)>,
    pub warnings: Vec<String>,
}

impl State {
    pub fn end_step(&mut self) {
        if let Some((step, began)) = self.step.take() {
            *self.record.seconds.entry(step).or_default() += began.elapsed().as_secs_f64();
        }
    }

    /// Records what the deadline interrupts.
    pub fn cut_off(&mut self) {
        if let Some((task, began)) = self.task.take() {
            let longest = self.record.cut_off.entry(task).or_default();
            *longest = longest.max(began.elapsed().as_secs_f64());
        }
        self.end_step();
    }
}

impl Session {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path.join(name)
    }

    pub fn read<T>(&self, view: impl FnOnce(&Record) -> T) -> T {
        view(&self.state().record)
    }

    /// Changes the record, and saves it.
    pub fn save(&self, change: impl FnOnce(&mut Record)) -> Result<(), String> {
        let record = &mut self.state().record;
        change(record);
        record.write(&self.directory.path)
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Whether to start a task. One that takes longer than the budget would otherwise hold up all later ones, however
    /// often the command were run.
    pub fn begin(&self, task: String) -> bool {
        let (mut state, now) = (self.state(), Instant::now());
        let Some(left) = self.deadline.checked_duration_since(now) else { return false };
        let is_hopeless =
            state.record.cut_off.get(&task).is_some_and(|had| left.as_secs_f64() < MIN_GROWTH * had);
        if is_hopeless {
            state.record.postponed.insert(task.clone());
        }
        let begins = !is_hopeless || self.is_last_pass.load(Ordering::Relaxed);
        state.task = begins.then_some((task, now));
        begins
    }

    pub fn print(&self, line: String) {
        // Whoever holds the state at the deadline prints the summary, which nothing may interrupt.
        let _state = self.state();
        (self.printers.progress)(line);
    }

    /// Every stage would give the same warnings, so each is printed once.
    pub fn warn(&self, warning: String) {
        let warnings = &mut self.state().warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning.clone());
            (self.printers.warning)(warning);
        }
    }
}

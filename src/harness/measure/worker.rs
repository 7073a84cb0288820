//! Runs trials in a child process, because vendor libraries abort, and kernels fault and hang.

use std::convert::Infallible;
use std::io::{self, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::{Channel, Entry, GroupRequest, ImplementationId, Request, Step, WORKER_COMMAND};
use super::interleave::interleave;
use super::serve::answer;
use super::trial::Measurement;
use super::tune::Search;
use super::workload::Spec;
use crate::backend::{DeviceId, DeviceInfo};
use crate::error::{Error, Result};
use crate::harness::implementation::{Implementation, Interpreter, LoadedLibrary, MiopenSearch, Role, cpu};
use crate::harness::store::{DeviceEntry, Outcome};
use crate::harness::workload::Group;
use crate::problem::Gemm;

/// Enough for a library to load its kernels from a slow file system.
const MIN_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a child has to exit by itself, so that profilers and sanitizers can report.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait after a kill, which a process that is stuck in a driver can outlast.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// As much as a main thread has, since libraries expect that.
pub(super) const STACK_BYTES: usize = 8 << 20;

/// The parent's handle on the worker process. The child starts on demand, and restarts after any fault, because a fault
/// can corrupt a GPU's context.
pub struct Worker {
    device: DeviceInfo,
    /// What the child plans with. It is sent to each child, so that a change to the file cannot reach a run.
    tuning: DeviceEntry,
    child: Option<(Server, Channel)>,
    /// With `--profile`, how often each implementation is called instead of being timed. A thread then takes the child's
    /// place, so that a profiler sees one process, and nothing times out.
    pub profiled_calls: Option<usize>,
    /// How long an implementation may go without progress (`--timeout`).
    pub timeout: Option<Duration>,
    has_hung: bool,
    /// Environment variables that the child is started with.
    variables: Vec<(&'static str, String)>,
    /// Further ones, which a suite's implementations ask for.
    suite_variables: Vec<(&'static str, String)>,
}

enum Server {
    Process(Child),
    Thread(JoinHandle<io::Result<()>>),
}

/// Receives an entry's index and its outcome, as soon as that is known.
pub type Save<'a, E> = &'a mut dyn FnMut(usize, Outcome) -> std::result::Result<(), E>;

/// Allows a second per GFLOP and a millisecond per product, which is slower than any real implementation.
fn default_timeout(group: &[Gemm]) -> Duration {
    let seconds: f64 =
        group.iter().map(|gemm| (gemm.flop() + 10.0 * gemm.bytes()) / 1e9 + gemm.count() as f64 / 1e3).sum();
    MIN_TIMEOUT + Duration::from_secs_f64(seconds.min(1e6))
}

impl Worker {
    /// A worker that plans with the default constants, and avoids no kernel.
    pub fn new(device: &DeviceInfo) -> Self {
        Self::with_tuning(device, DeviceEntry::default())
    }

    pub fn with_tuning(device: &DeviceInfo, tuning: DeviceEntry) -> Self {
        Self {
            device: device.clone(),
            tuning,
            child: None,
            profiled_calls: None,
            timeout: None,
            has_hung: false,
            variables: Vec::new(),
            suite_variables: Vec::new(),
        }
    }

    pub fn device(&self) -> &DeviceInfo {
        &self.device
    }

    /// If they differ from the child's, the next request gets a new child.
    pub(super) fn set_variables(&mut self, variables: Vec<(&'static str, String)>) {
        if variables != self.variables {
            self.stop();
            self.variables = variables;
        }
    }

    /// Like `set_variables`, for what these implementations ask for.
    pub(super) fn set_variables_of<'a>(
        &mut self,
        implementations: impl Iterator<Item = &'a dyn Implementation>,
    ) {
        let all = implementations.flat_map(Implementation::worker_variables);
        let variables = Vec::from_iter(all.map(|&(name, value)| (name, value.into())));
        if variables != self.suite_variables {
            self.stop();
            self.suite_variables = variables;
        }
    }

    /// Whether the last request timed out.
    pub fn has_hung(&self) -> bool {
        self.has_hung
    }

    /// Loads the library behind an implementation, and describes it.
    pub fn probe(&mut self, implementation: &dyn Implementation) -> Result<LoadedLibrary> {
        // A vendor's library may take longer to load than the user allows a row.
        let limit = self.timeout.filter(|_| matches!(implementation.role(), Role::Plugin(_)));
        // A rejected library may have loaded a second runtime into the process, so restart it.
        self.call(&Request::Probe(ImplementationId::of(implementation)), limit.or(Some(MIN_TIMEOUT)))
            .inspect_err(|_| _ = self.stop())
    }

    /// Returns None for a group with nothing to compute.
    pub fn tune(&mut self, group: &Group) -> Result<Option<Search>> {
        self.ask(&Request::Tune(Spec::of(group)), default_timeout(&group.products))
    }

    /// Sends a request that has one reply. After an error, the next request gets a new child.
    pub(super) fn ask<T: DeserializeOwned>(&mut self, request: &Request, timeout: Duration) -> Result<T> {
        self.call(request, Some(timeout)).inspect_err(|_| _ = self.stop())
    }

    /// Saves an outcome for every entry, unless `save` fails.
    pub(super) fn run<E>(
        &mut self,
        group: &GroupRequest,
        entries: &[Entry],
        save: Save<E>,
    ) -> std::result::Result<(), E> {
        let mut pending = Vec::from_iter(0..entries.len());
        while !pending.is_empty() {
            let (order, mut started) = (pending.clone(), 0);
            self.round(group, entries, &order, &mut started, &mut |entry, outcome| {
                pending.retain(|&other| other != entry);
                save(entry, outcome)
            })?;
            // Untried entries go first, so that a further fault does not make the others be verified again.
            pending.sort_by_key(|entry| order[..started].contains(entry));
        }
        Ok(())
    }

    pub(super) fn run_one(&mut self, group: &GroupRequest, entry: Entry) -> Outcome {
        let mut outcome = None;
        let Ok(()) = self.run::<Infallible>(group, &[entry], &mut |_, finished| {
            outcome = Some(finished);
            Ok(())
        });
        outcome.expect("every entry gets an outcome")
    }

    /// Runs entries until the first fault, so it saves at least one outcome. `started` counts those that it reached.
    fn round<E>(
        &mut self,
        group: &GroupRequest,
        entries: &[Entry],
        order: &[usize],
        started: &mut usize,
        save: Save<E>,
    ) -> std::result::Result<(), E> {
        let (default, timeout) = (default_timeout(&group.spec.gemms), self.timeout);
        if let Err(error) = self.call::<()>(&Request::Open(group.clone()), Some(default)) {
            self.stop();
            return order.iter().try_for_each(|&entry| save(entry, error.clone().into()));
        }
        // Emulated kernels have no default timeout.
        let is_emulated = self.device.is_emulated;
        let timeout_of =
            |entry: usize| timeout.or((entries[entry].is_on_cpu || !is_emulated).then_some(default));
        // Saves an outcome, and returns whether the child has gone, which ends the round.
        let mut record = |worker: &mut Self, entry, outcome: Outcome| {
            let is_fault = outcome.status.is_fault();
            save(entry, outcome)?;
            if is_fault {
                worker.stop();
            }
            Ok(worker.child.is_none())
        };

        let mut to_time = Vec::new();
        for &entry in order {
            *started += 1;
            let step = Step::Verify(entries[entry].clone());
            let reply = self.call::<Option<Outcome>>(&step, timeout_of(entry));
            let Some(outcome) = reply.unwrap_or_else(|error| Some(error.into())) else {
                to_time.push(entry);
                continue;
            };
            if record(self, entry, outcome)? {
                return Ok(());
            }
        }
        if let Some(calls) = self.profiled_calls.filter(|_| !to_time.is_empty()) {
            let reply = self.call::<Vec<Outcome>>(&Step::Profile(calls), None);
            let outcomes = reply.unwrap_or_else(|error| vec![error.into(); to_time.len()]);
            for (entry, outcome) in to_time.drain(..).zip(outcomes) {
                record(self, entry, outcome)?;
            }
            if self.child.is_none() {
                return Ok(());
            }
        }

        // GPU and CPU implementations are interleaved separately, or the GPU would idle and its clocks would fall.
        let has_gpu = self.device.is_gpu;
        for is_on_gpu in [true, false] {
            let is_member = |&index: &usize| (has_gpu && !entries[to_time[index]].is_on_cpu) == is_on_gpu;
            let members = Vec::from_iter((0..to_time.len()).filter(is_member));
            let sample =
                |turn: usize| self.call(&Step::Sample(members[turn]), timeout_of(to_time[members[turn]]));
            let all = match interleave(members.len(), !is_on_gpu, sample) {
                Ok(all) => all,
                Err((turn, error)) => {
                    self.stop();
                    return record(self, to_time[members[turn]], error.into()).map(drop);
                }
            };
            for (index, samples) in members.into_iter().zip(all) {
                let measurement = self.call::<Measurement>(&Step::Finish(index), timeout_of(to_time[index]));
                let outcome = measurement.map(|measurement| measurement.into_outcome(&samples));
                if record(self, to_time[index], outcome.unwrap_or_else(Outcome::from))? {
                    return Ok(());
                }
            }
        }
        _ = self.call::<()>(&Step::Close, timeout.or(Some(default)));
        Ok(())
    }

    fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize, limit: Option<Duration>) -> Result<T> {
        self.has_hung = false;
        match self.connect(limit).and_then(|channel| channel.send(request).and_then(|()| channel.receive())) {
            Ok(Some(reply)) => reply,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                self.has_hung = true;
                self.stop_within(Duration::ZERO);
                let seconds = limit.unwrap_or_default().as_secs_f32();
                Err(Error::Device(format!(
                    "it hung, and was stopped after {seconds:.1} s with no progress (--timeout)"
                )))
            }
            no_reply => {
                let cause = self.stop().or(no_reply.err().map(|error| error.to_string())).unwrap_or_default();
                Err(Error::Device(format!("the worker process died ({cause})")))
            }
        }
    }

    /// Starts the child if there is none, and returns its channel with the timeout set.
    fn connect(&mut self, timeout: Option<Duration>) -> io::Result<&mut Channel> {
        let is_new = self.child.is_none();
        let timeout = timeout.filter(|_| self.profiled_calls.is_none());
        let child = match (self.child.take(), self.profiled_calls) {
            (Some(child), _) => child,
            (None, Some(_)) => spawn_thread(self.device.id)?,
            (None, None) => spawn(self.device.id, &[&self.variables[..], &self.suite_variables].concat())?,
        };
        let (_, channel) = self.child.insert(child);
        channel.0.get_ref().set_read_timeout(timeout)?;
        channel.0.get_ref().set_write_timeout(timeout)?;
        if is_new {
            channel.send(&(&self.tuning, Interpreter::chosen()))?;
        }
        Ok(channel)
    }

    /// Stops the child, if there is one, and returns its exit status.
    pub(super) fn stop(&mut self) -> Option<String> {
        self.stop_within(self.timeout.map_or(EXIT_TIMEOUT, |timeout| timeout.min(EXIT_TIMEOUT)))
    }

    fn stop_within(&mut self, grace: Duration) -> Option<String> {
        let (server, channel) = self.child.take()?;
        drop(channel);
        let mut child = match server {
            Server::Process(child) => child,
            Server::Thread(thread) => {
                return Some(if thread.join().is_ok() { "it ended" } else { "it panicked" }.into());
            }
        };
        let wait = |child: &mut Child, timeout| match wait_for(child, timeout) {
            Ok(status) => status.map(|status| status.to_string()),
            Err(error) => Some(error.to_string()),
        };
        let ended = wait(&mut child, grace);
        // SAFETY: it only sends a signal, to the group that the child leads.
        unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
        Some(ended.or_else(|| wait(&mut child, KILL_TIMEOUT)).unwrap_or("it does not exit".into()))
    }
}

fn spawn_thread(device: DeviceId) -> io::Result<(Server, Channel)> {
    let [ours, theirs] = <[_; 2]>::from(UnixStream::pair()?).map(|end| Channel(BufReader::new(end)));
    let thread =
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || answer(device, theirs, true))?;
    Ok((Server::Thread(thread), ours))
}

fn spawn(device: DeviceId, variables: &[(&str, String)]) -> io::Result<(Server, Channel)> {
    let (parent_end, child_end) = UnixStream::pair()?;
    let child = Command::new(env::current_exe()?)
        .args([WORKER_COMMAND, &device.to_string()])
        .envs(cpu::worker_environment(device))
        .envs(MiopenSearch::worker_environment())
        .envs(variables.iter().cloned())
        .stdin(OwnedFd::from(child_end))
        .stdout(io::stderr())
        // In its own process group, so that any process that a plug-in starts is killed with it.
        .process_group(0)
        .spawn()?;
    Ok((Server::Process(child), Channel(BufReader::new(parent_end))))
}

/// Returns None if the child is still running after `timeout`.
pub fn wait_for(child: &mut Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if began.elapsed() < timeout => thread::sleep(Duration::from_millis(2)),
            outcome => return outcome,
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

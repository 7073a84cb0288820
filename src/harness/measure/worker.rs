//! Runs trials in a child process, because vendor libraries abort, and kernels fault and hang.

use std::io::{self, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::{Channel, Entry, Named, Request, Step, WORKER_COMMAND};
use super::interleave::interleave;
use super::trial::Finished;
use super::tune::Search;
use super::workload::Spec;
use crate::backend::DeviceInfo;
use crate::error::{Error, Result};
use crate::harness::implementation::{Implementation, LoadedLibrary, Role, cpu};
use crate::harness::store::Outcome;
use crate::harness::workload::Group;
use crate::problem::Gemm;

/// Enough for a library to load its kernels from a slow file system.
const MIN_TIMEOUT: Duration = Duration::from_secs(120);
/// For a child to end by itself, so that profilers and sanitizers can report.
const TIME_TO_END: Duration = Duration::from_secs(60);
/// A process that is stuck in a driver outlasts even a kill.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// The parent's side. The child starts on demand, and anew after any fault, which can poison a GPU's context.
pub struct Worker {
    device: DeviceInfo,
    child: Option<(Child, Channel)>,
    /// How long an implementation may go without progress, if the user has said.
    pub timeout: Option<Duration>,
    has_hung: bool,
}

/// Is given an entry's number and its outcome, as soon as that is known.
type Save<'a, E> = &'a mut dyn FnMut(usize, Outcome) -> std::result::Result<(), E>;

/// A second for each GFLOP and a millisecond for each product is slower than any real implementation.
fn default_timeout(group: &[Gemm]) -> Duration {
    let seconds: f64 =
        group.iter().map(|gemm| (gemm.flop() + 10.0 * gemm.bytes()) / 1e9 + gemm.count() as f64 / 1e3).sum();
    MIN_TIMEOUT + Duration::from_secs_f64(seconds.min(1e6))
}

impl Worker {
    pub fn new(device: &DeviceInfo) -> Self {
        Self { device: device.clone(), child: None, timeout: None, has_hung: false }
    }

    /// Whether the child was stopped for want of progress on the last thing that it was asked.
    pub fn has_hung(&self) -> bool {
        self.has_hung
    }

    /// Loads the library behind an implementation, and describes it.
    pub fn probe(&mut self, implementation: &dyn Implementation) -> Result<LoadedLibrary> {
        // A vendor's library may take longer to load than the user allows a row.
        let limit = self.timeout.filter(|_| matches!(implementation.role(), Role::Plugin(_)));
        // A library that was refused may have brought a second runtime into the process.
        self.ask(&Request::Probe(Named::of(implementation)), limit.or(Some(MIN_TIMEOUT)))
            .inspect_err(|_| _ = self.stop())
    }

    /// None for a group with nothing to compute.
    pub fn tune(&mut self, group: &Group) -> Result<Option<Search>> {
        self.ask(&Request::Tune(Spec::of(group)), Some(default_timeout(&group.products)))
            .inspect_err(|_| _ = self.stop())
    }

    /// Settles every entry, unless `save` fails.
    pub fn run<E>(&mut self, group: &Group, entries: &[Entry], save: Save<E>) -> std::result::Result<(), E> {
        let mut pending = Vec::from_iter(0..entries.len());
        while !pending.is_empty() {
            let (order, mut entered) = (pending.clone(), 0);
            self.round(group, entries, &order, &mut entered, &mut |entry, outcome| {
                pending.retain(|&other| other != entry);
                save(entry, outcome)
            })?;
            // Those that were not yet tried go first, so that each further fault does not cost the others again.
            pending.sort_by_key(|entry| order[..entered].contains(entry));
        }
        Ok(())
    }

    /// Goes on until the first fault, and so settles at least one.
    fn round<E>(
        &mut self,
        group: &Group,
        entries: &[Entry],
        order: &[usize],
        entered: &mut usize,
        save: Save<E>,
    ) -> std::result::Result<(), E> {
        let (usual, timeout) = (default_timeout(&group.products), self.timeout);
        if let Err(error) = self.ask::<()>(&Request::Open(Spec::of(group)), Some(usual)) {
            self.stop();
            return order.iter().try_for_each(|&entry| save(entry, error.clone().into()));
        }
        // Emulation can take any time.
        let is_emulated = self.device.is_emulated;
        let timeout_of =
            |entry: usize| timeout.or((entries[entry].is_on_cpu || !is_emulated).then_some(usual));
        // Says whether the heat is over.
        let mut settle = |worker: &mut Self, entry, outcome: Outcome| {
            let is_fault = outcome.status.is_fault();
            save(entry, outcome)?;
            if is_fault {
                worker.stop();
            }
            Ok(worker.child.is_none())
        };

        let mut to_time = Vec::new();
        for &entry in order {
            *entered += 1;
            let step = Step::Enter(entries[entry].clone());
            match self
                .ask::<Option<Outcome>>(&step, timeout_of(entry))
                .unwrap_or_else(|error| Some(error.into()))
            {
                None => to_time.push(entry),
                Some(outcome) => {
                    if settle(self, entry, outcome)? {
                        return Ok(());
                    }
                }
            }
        }
        // The GPU would idle, and its clocks fall, during a turn of the CPU's.
        let has_gpu = self.device.is_gpu;
        for is_on_gpu in [true, false] {
            let alike = Vec::from_iter(
                (0..to_time.len()).filter(|&at| (has_gpu && !entries[to_time[at]].is_on_cpu) == is_on_gpu),
            );
            let sample = |turn: usize| self.ask(&Step::Sample(alike[turn]), timeout_of(to_time[alike[turn]]));
            let all = match interleave(alike.len(), !is_on_gpu, sample) {
                Ok(all) => all,
                Err((turn, error)) => {
                    self.stop();
                    return settle(self, to_time[alike[turn]], error.into()).map(drop);
                }
            };
            for (at, samples) in alike.into_iter().zip(all) {
                let finished = self.ask::<Finished>(&Step::Finish(at), timeout_of(to_time[at]));
                if settle(self, to_time[at], finished.map_or_else(Outcome::from, |own| own.with(&samples)))? {
                    return Ok(());
                }
            }
        }
        _ = self.ask::<()>(&Step::Close, timeout.or(Some(usual)));
        Ok(())
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize, timeout: Option<Duration>) -> Result<T> {
        self.has_hung = false;
        match self.exchange(request, timeout) {
            Ok(Some(answer)) => answer,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                self.has_hung = true;
                self.end(Duration::ZERO);
                let seconds = timeout.unwrap_or_default().as_secs_f32();
                Err(Error::Device(format!(
                    "it hung, and was stopped after {seconds:.1} s with no progress (--timeout)"
                )))
            }
            silence => {
                let cause = self.stop().or(silence.err().map(|error| error.to_string())).unwrap_or_default();
                Err(Error::Device(format!("the worker process died ({cause})")))
            }
        }
    }

    fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        timeout: Option<Duration>,
    ) -> io::Result<Option<T>> {
        let (_, channel) = match &mut self.child {
            Some(child) => child,
            None => {
                let (ours, theirs) = UnixStream::pair()?;
                let mut command = Command::new(env::current_exe()?);
                command
                    .args([WORKER_COMMAND, &self.device.id.to_string()])
                    .envs(cpu::variables(self.device.id))
                    .stdin(OwnedFd::from(theirs))
                    .stdout(io::stderr())
                    // So that whatever a plug-in starts can be ended with it.
                    .process_group(0);
                self.child.insert((command.spawn()?, Channel(BufReader::new(ours))))
            }
        };
        channel.0.get_ref().set_read_timeout(timeout)?;
        channel.0.get_ref().set_write_timeout(timeout)?;
        channel.send(request)?;
        channel.receive()
    }

    /// Says how the child ended, if there was one.
    fn stop(&mut self) -> Option<String> {
        self.end(self.timeout.map_or(TIME_TO_END, |timeout| timeout.min(TIME_TO_END)))
    }

    fn end(&mut self, grace: Duration) -> Option<String> {
        let (mut child, channel) = self.child.take()?;
        drop(channel);
        let ended = wait(&mut child, grace);
        // SAFETY: it only sends a signal, to the group that the child leads.
        unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
        Some(ended.or_else(|| wait(&mut child, TIME_TO_DIE)).unwrap_or("it does not end".into()))
    }
}

fn wait(child: &mut Child, timeout: Duration) -> Option<String> {
    let began = Instant::now();
    loop {
        match child.try_wait() {
            Ok(None) if began.elapsed() < timeout => thread::sleep(Duration::from_millis(2)),
            Ok(status) => return status.map(|status| status.to_string()),
            Err(error) => return Some(error.to_string()),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

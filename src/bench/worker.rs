//! Runs trials in a child process, because vendor libraries abort and kernels fault.
//!
//! The two sides exchange lines of JSON over a socket that is the child's standard input. What libraries print
//! goes to standard error, so it spoils neither that exchange nor the table.

use std::env;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::trial::{Trial, Wishes};
use super::tune::Search;
use crate::arch::{Family, Precision};
use crate::contender::{Implementation, Library, Venue};
use crate::device::DeviceId;
use crate::error::{Error, Result};
use crate::problem::{Dtype, Gemm, Product};
use crate::record::Outcome;

/// The hidden subcommand that calls `serve`.
pub const WORKER_COMMAND: &str = "worker";

/// A group, to be checked again on the other side.
type Sizes = Vec<(Product, Dtype)>;

fn sizes_of(group: &[Gemm]) -> Sizes {
    group.iter().map(|gemm| (*gemm.product(), gemm.dtype())).collect()
}

#[derive(Serialize, Deserialize)]
enum Request {
    Probe(Named),
    Trial(Sizes, Named, Wishes),
    Tune(Sizes),
}

/// An implementation's name, and its file if it is a plug-in.
#[derive(Serialize, Deserialize)]
struct Named(String, Option<OsString>);

impl Named {
    fn of(implementation: &Implementation) -> Self {
        let file =
            if let Implementation::Plugin { path, .. } = implementation { Some(path.into()) } else { None };
        Self(implementation.to_string(), file)
    }

    fn resolve(self) -> Result<Implementation> {
        match self {
            Self(name, Some(file)) => Ok(Implementation::Plugin { name, path: file.into() }),
            Self(name, None) => Implementation::built_in(&Family::ALL, &Precision::ALL)
                .into_iter()
                .find(|known| known.to_string() == name)
                .ok_or_else(|| Error::Invalid(format!("no implementation is named {name}"))),
        }
    }
}

struct Channel(BufReader<UnixStream>);

impl Channel {
    fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    /// None once the other side has gone.
    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = String::new();
        if self.0.read_line(&mut line)? == 0 { Ok(None) } else { Ok(Some(serde_json::from_str(&line)?)) }
    }
}

/// The parent's side. The child starts on demand, and anew after any fault, which can poison a GPU's context.
pub struct Worker {
    device: DeviceId,
    child: Option<(Child, Channel)>,
}

impl Worker {
    pub fn new(device: DeviceId) -> Self {
        Self { device, child: None }
    }

    /// Loads the library behind an implementation, and describes it.
    pub fn probe(&mut self, implementation: &Implementation) -> Result<Library> {
        // A library that was refused may have brought a second runtime into the process.
        self.ask(&Request::Probe(Named::of(implementation))).inspect_err(|_| _ = self.stop())
    }

    pub fn run(&mut self, group: &[Gemm], implementation: &Implementation, wishes: Wishes) -> Outcome {
        let request = Request::Trial(sizes_of(group), Named::of(implementation), wishes);
        let outcome = self.ask(&request).unwrap_or_else(Outcome::from);
        if outcome.status.is_fault() {
            self.stop();
        }
        outcome
    }

    /// None for a group with nothing to compute.
    pub fn tune(&mut self, group: &[Gemm]) -> Result<Option<Search>> {
        self.ask(&Request::Tune(sizes_of(group))).inspect_err(|_| _ = self.stop())
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        match self.exchange(request) {
            Ok(Some(answer)) => answer,
            silence => {
                let cause = self.stop().or(silence.err().map(|error| error.to_string())).unwrap_or_default();
                Err(Error::Device(format!("the worker process died ({cause})")))
            }
        }
    }

    fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<Option<T>> {
        let (_, channel) = match &mut self.child {
            Some(child) => child,
            None => {
                let (ours, theirs) = UnixStream::pair()?;
                let mut command = Command::new(env::current_exe()?);
                command
                    .args([WORKER_COMMAND, &self.device.to_string()])
                    .stdin(OwnedFd::from(theirs))
                    .stdout(io::stderr());
                self.child.insert((command.spawn()?, Channel(BufReader::new(ours))))
            }
        };
        channel.send(request)?;
        channel.receive()
    }

    /// Lets the child end by itself, so that profilers and sanitizers can report, and says how it ended.
    fn stop(&mut self) -> Option<String> {
        let (mut child, channel) = self.child.take()?;
        drop(channel);
        Some(child.wait().map_or_else(|error| error.to_string(), |status| status.to_string()))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The child's side.
pub fn serve(device: DeviceId) -> io::Result<()> {
    let mut channel = Channel(BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into()));
    // On one of the pool's threads, so that `cpu` does not pay for handing each call to the pool.
    rayon::scope(|_| {
        let venue =
            Venue::open(device).map_err(|error| Error::Device(format!("cannot open {device}: {error}")));
        let (venue, mut trial) = (|| venue.as_ref().map_err(Error::clone), None);
        while let Some(request) = channel.receive()? {
            match request {
                Request::Probe(named) => {
                    channel.send(&venue().and_then(|venue| venue.probe(&named.resolve()?)))
                }
                Request::Trial(sizes, named, wishes) => {
                    channel.send(&venue().and_then(|venue| {
                        trial_of(&sizes, &mut trial)?.run(venue, &named.resolve()?, &wishes)
                    }))
                }
                Request::Tune(sizes) => {
                    channel.send(&venue().and_then(|venue| trial_of(&sizes, &mut trial)?.tune(venue)))
                }
            }?;
        }
        Ok(())
    })
}

/// The last group's trial is kept, since its implementations come one after another.
fn trial_of<'a>(sizes: &Sizes, last: &'a mut Option<Trial>) -> Result<&'a Trial> {
    let group = sizes.iter().map(|&(product, dtype)| Gemm::of(product, dtype)).collect::<Result<Vec<_>>>()?;
    last.take_if(|trial| trial.workload.group != group);
    Ok(last.get_or_insert_with(|| Trial::new(&group)))
}

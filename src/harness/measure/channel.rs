//! The protocol between the parent and its worker: lines of JSON over a socket. The first has the device's entry in the
//! tuning cache and the plug-ins' Python, and gets no reply.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::floor_probes::FloorRequest;
use super::launch_timing::TimingRequest;
use super::trial::Options;
use super::workload::Spec;
use crate::error::{Error, Result};
use crate::harness::implementation::{Implementation, PluginFile, Role, registry};
use crate::harness::store::Init;
use crate::harness::workload::{Group, Suite};

/// The hidden subcommand that starts a worker.
pub const WORKER_COMMAND: &str = "worker";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Probe(ImplementationId),
    Tune(Spec),
    Time(TimingRequest),
    /// Starts a group. `Step`s follow, up to `Step::Close`.
    Open(GroupRequest),
    /// Opens the device, and makes sure that it works.
    Ping,
    /// Lists a kernel's cases, which `RunCheck` then names by their index.
    PrepareCheck {
        kernel: String,
        failed: Vec<String>,
    },
    RunCheck(usize),
    MeasureFloor(FloorRequest),
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Verifies an implementation. The reply is its outcome, or None if it is to be timed. Those to be timed are
    /// numbered in order, for `Sample` and `Finish`.
    Verify(Entry),
    Sample(usize),
    Finish(usize),
    /// Calls each of those to be timed this many times, for a profiler. The reply is their outcomes.
    Profile(usize),
    Close,
}

/// A group that is to be run.
#[derive(Clone, Serialize, Deserialize)]
pub struct GroupRequest {
    /// Its name in a profiler's ranges.
    pub name: String,
    pub spec: Spec,
    pub init: Init,
}

impl GroupRequest {
    pub fn of(suite: &Suite, group: &Group, init: Init) -> Self {
        Self { name: format!("{} {}", suite.name, group.name), spec: Spec::of(group), init }
    }
}

/// One implementation that is to run on a group.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub implementation: ImplementationId,
    pub options: Options,
    pub is_on_cpu: bool,
    /// The size of the cache that its operands are to be kept out of. None for warm caches.
    pub cache_bytes: Option<u64>,
}

/// An implementation's name, and its file if it is a plug-in.
#[derive(Clone, Serialize, Deserialize)]
pub struct ImplementationId(String, Option<OsString>);

impl ImplementationId {
    pub fn of(implementation: &dyn Implementation) -> Self {
        let file = if let Role::Plugin(path) = implementation.role() { Some(path.into()) } else { None };
        Self(implementation.name(), file)
    }

    pub fn resolve(self) -> Result<Rc<dyn Implementation>> {
        match self {
            Self(name, Some(file)) => Ok(Rc::new(PluginFile { name, path: file.into() })),
            Self(name, None) => registry::named(&name)
                .ok_or_else(|| Error::Invalid(format!("no implementation is named {name}"))),
        }
    }
}

pub struct Channel(pub BufReader<UnixStream>);

impl Channel {
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    /// Returns None once the other side has closed the socket.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(Some(serde_json::from_str(&line)?)) } else { Ok(None) }
    }
}

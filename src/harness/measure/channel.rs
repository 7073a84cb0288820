//! What the parent and its worker say to each other: lines of JSON, over a socket.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::trial::Options;
use crate::arch::{Family, Precision};
use crate::error::{Error, Result};
use crate::harness::implementation::Implementation;
use crate::harness::workload::NetworkSpec;
use crate::problem::Gemm;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Probe(Named),
    Tune(Vec<Gemm>, Option<NetworkSpec>),
    /// Steps follow, until one closes it.
    Open(Vec<Gemm>, Option<NetworkSpec>),
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Verifies one. It is settled, or else it is the next of the runners. With a cache's size, it runs cold.
    Enter(Named, Options, Option<u64>),
    Sample(usize),
    Finish(usize),
    Close,
}

/// An implementation's name, and its file if it is a plug-in.
#[derive(Serialize, Deserialize)]
pub struct Named(String, Option<OsString>);

impl Named {
    pub fn of(implementation: &Implementation) -> Self {
        let file =
            if let Implementation::Plugin { path, .. } = implementation { Some(path.into()) } else { None };
        Self(implementation.to_string(), file)
    }

    pub fn resolve(self) -> Result<Implementation> {
        match self {
            Self(name, Some(file)) => Ok(Implementation::Plugin { name, path: file.into() }),
            Self(name, None) => {
                Implementation::built_in(&[&Family::ALL[..], &Family::OPENCL].concat(), &Precision::ALL)
                    .into_iter()
                    .find(|known| known.to_string() == name)
                    .ok_or_else(|| Error::Invalid(format!("no implementation is named {name}")))
            }
        }
    }
}

pub struct Channel(pub BufReader<UnixStream>);

impl Channel {
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    /// None once the other side has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(Some(serde_json::from_str(&line)?)) } else { Ok(None) }
    }
}

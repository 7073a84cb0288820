//! Makes a stream wait for other streams, as some baselines do, or for the host, as the timer does.

use std::ffi::c_void;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::runtime::call;
use super::stream::{Event, Stream};
use crate::arch::Vendor;
use crate::backend::locked;
use crate::error::{Error, Result};

/// Holds a stream's later work back until it is opened or dropped.
pub struct Gate(Sender<()>);

impl Gate {
    /// Returns false if the gate had already timed out.
    pub fn open(self) -> bool {
        self.0.send(()).is_ok()
    }
}

impl Stream {
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        unsafe { self.runtime.is_capturing(self.handle) }
    }

    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let (stream, event) = (self.handle, event.handle);
        // SAFETY: both are alive.
        unsafe { call!(self.runtime, hipStreamWaitEvent | cuStreamWaitEvent(stream as _, event as _, 0)) }
    }

    /// Makes the other streams wait for this one, calls `enqueue`, then makes this one wait for each through its event.
    pub fn fork_join<'a>(
        &self,
        others: impl ExactSizeIterator<Item = (&'a Self, &'a Event)> + Clone,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if others.len() > 0 {
            self.fork(others.clone().map(|(other, _)| other))?;
        }
        let outcome = enqueue();
        // Join even after a failure, so that no stream still works on operands that are about to be freed.
        for (other, done) in others {
            other.record(done)?;
            self.wait_for(done)?;
        }
        outcome
    }

    fn fork<'a>(&self, mut others: impl Iterator<Item = &'a Self>) -> Result<()> {
        // Those versions list a node's dependency twice, reject that themselves, and never end the capture.
        if self.runtime.vendor == Vendor::Amd && self.runtime.version()? < (6, 1) && self.is_capturing()? {
            return Err(Error::Unsupported("HIP captures several streams only from 6.1 on".into()));
        }
        let mut fork = locked(&self.fork);
        let fork = match &mut *fork {
            Some(event) => event,
            none => none.insert(Event::new(&self.runtime, false)?),
        };
        self.record(fork).and_then(|()| others.try_for_each(|other| other.wait_for(fork)))
    }

    /// The gate opens by itself after `timeout`, so a call that synchronises behind it cannot deadlock.
    pub fn gate(&self, timeout: Duration) -> Result<Gate> {
        type Waiter = (Receiver<()>, Duration);
        unsafe extern "C" fn wait<S>(_: *mut S, _: u32, waiter: *mut c_void) {
            // SAFETY: this is the box made below, and the runtime calls back exactly once.
            let (opened, timeout) = *unsafe { Box::from_raw(waiter.cast::<Waiter>()) };
            _ = opened.recv_timeout(timeout);
        }
        let (open, opened) = mpsc::channel();
        let waiter = Box::into_raw(Box::<Waiter>::new((opened, timeout)));
        // SAFETY: the stream is alive, and the callback owns `waiter` and calls nothing of the runtime's.
        unsafe {
            call!(
                self.runtime,
                hipStreamAddCallback | cuStreamAddCallback(self.handle.cast(), Some(wait), waiter.cast(), 0)
            )?
        };
        Ok(Gate(open))
    }
}

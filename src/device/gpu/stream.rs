//! Streams, events and graphs.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::runtime::{Runtime, call, either};
use crate::error::Result;

pub struct Stream {
    runtime: Arc<Runtime>,
    handle: *mut c_void,
}

pub struct Event {
    runtime: Arc<Runtime>,
    handle: *mut c_void,
}

pub struct Graph {
    runtime: Arc<Runtime>,
    handle: *mut c_void,
}

/// Holds a stream's later work back until it is opened or dropped.
pub struct Gate(Sender<()>);

impl Gate {
    /// False if it had already opened by itself.
    pub fn open(self) -> bool {
        self.0.send(()).is_ok()
    }
}

impl Stream {
    pub(super) fn new(runtime: &Arc<Runtime>) -> Result<Self> {
        let mut handle = ptr::null_mut::<c_void>();
        let flags = either!(runtime, hipStreamNonBlocking | CU_STREAM_NON_BLOCKING);
        // SAFETY: it writes one handle.
        unsafe {
            call!(runtime, hipStreamCreateWithFlags | cuStreamCreate((&raw mut handle).cast(), flags))?
        };
        Ok(Self { runtime: runtime.clone(), handle })
    }

    pub fn handle(&self) -> *mut c_void {
        self.handle
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { call!(self.runtime, hipStreamSynchronize | cuStreamSynchronize(self.handle.cast())) }
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe {
            call!(self.runtime, hipEventRecord | cuEventRecord(event.handle.cast(), self.handle.cast()))
        }
    }

    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe {
            call!(
                self.runtime,
                hipStreamWaitEvent | cuStreamWaitEvent(self.handle.cast(), event.handle.cast(), 0)
            )
        }
    }

    /// What `enqueue` puts on the other streams starts behind this one, which ends up behind it. Each has an event.
    pub fn beside<'a>(
        &self,
        fork: &Event,
        others: impl ExactSizeIterator<Item = (&'a Self, &'a Event)> + Clone,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if others.len() > 0 {
            self.record(fork)?;
        }
        others.clone().try_for_each(|(other, _)| other.wait_for(fork))?;
        let outcome = enqueue();
        // Joined even after a failure, so that no stream is left at work on operands that are about to go.
        for (other, done) in others {
            other.record(done)?;
            self.wait_for(done)?;
        }
        outcome
    }

    /// Records what `enqueue` puts on this stream, and on streams that wait for it, instead of running it.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let (runtime, stream) = (&self.runtime, self.handle);
        let mode = either!(runtime, hipStreamCaptureModeRelaxed | CU_STREAM_CAPTURE_MODE_RELAXED);
        let (mut recorded, mut handle) = (ptr::null_mut::<c_void>(), ptr::null_mut::<c_void>());
        // SAFETY: the stream is alive, each call writes at most one handle, and a capture that began always ends.
        let outcome = unsafe {
            call!(runtime, hipStreamBeginCapture | cuStreamBeginCapture_v2(stream.cast(), mode))?;
            let enqueued = enqueue();
            let ended = call!(
                runtime,
                hipStreamEndCapture | cuStreamEndCapture(stream.cast(), (&raw mut recorded).cast())
            );
            let outcome = enqueued.and(ended).and_then(|()| {
                call!(
                    runtime,
                    hipGraphInstantiateWithFlags
                        | cuGraphInstantiateWithFlags((&raw mut handle).cast(), recorded.cast(), 0)
                )
            });
            if !recorded.is_null() {
                _ = call!(runtime, hipGraphDestroy | cuGraphDestroy(recorded.cast()));
            }
            outcome
        };
        outcome.inspect_err(|_| runtime.forget_error())?;
        Ok(Graph { runtime: runtime.clone(), handle })
    }

    /// # Safety
    /// All the memory that the captured work uses is still allocated.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the stream is alive, and the rest is the caller's promise.
        unsafe { graph.launch(self.handle) }
    }

    /// The gate opens by itself after `patience`, so a call that synchronises behind it cannot deadlock.
    pub fn gate(&self, patience: Duration) -> Result<Gate> {
        type Waiter = (Receiver<()>, Duration);
        unsafe extern "C" fn wait<S>(_: *mut S, _: u32, waiter: *mut c_void) {
            // SAFETY: this is the box made below, and the runtime calls back exactly once.
            let (opened, patience) = *unsafe { Box::from_raw(waiter.cast::<Waiter>()) };
            _ = opened.recv_timeout(patience);
        }
        let (open, opened) = mpsc::channel();
        let waiter = Box::into_raw(Box::<Waiter>::new((opened, patience)));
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

impl Graph {
    /// # Safety
    /// The stream is alive, and all the memory that the captured work uses is still allocated.
    pub(super) unsafe fn launch(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.runtime, hipGraphLaunch | cuGraphLaunch(self.handle.cast(), stream.cast())) }
    }
}

impl Event {
    pub(super) fn new(runtime: &Arc<Runtime>, keeps_time: bool) -> Result<Self> {
        let mut handle = ptr::null_mut::<c_void>();
        let flags = match keeps_time {
            true => either!(runtime, hipEventDefault | CU_EVENT_DEFAULT),
            false => either!(runtime, hipEventDisableTiming | CU_EVENT_DISABLE_TIMING),
        };
        // SAFETY: it writes one handle.
        unsafe { call!(runtime, hipEventCreateWithFlags | cuEventCreate((&raw mut handle).cast(), flags))? };
        Ok(Self { runtime: runtime.clone(), handle })
    }

    /// Both events must have been reached.
    pub fn microseconds_since(&self, earlier: &Self) -> Result<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both are alive, and it writes one float.
        unsafe {
            call!(
                self.runtime,
                hipEventElapsedTime
                    | cuEventElapsedTime(&mut milliseconds, earlier.handle.cast(), self.handle.cast())
            )?;
        }
        Ok(f64::from(milliseconds) * 1e3)
    }
}

macro_rules! destroy_on_drop {
    ($owner:ty, $hip:ident | $cuda:ident) => {
        impl Drop for $owner {
            fn drop(&mut self) {
                // SAFETY: this value alone owns the handle, and the runtime lets work in flight finish.
                _ = unsafe { call!(self.runtime, $hip | $cuda(self.handle.cast())) };
            }
        }
    };
}

destroy_on_drop!(Stream, hipStreamDestroy | cuStreamDestroy_v2);
destroy_on_drop!(Event, hipEventDestroy | cuEventDestroy_v2);
destroy_on_drop!(Graph, hipGraphExecDestroy | cuGraphExecDestroy);

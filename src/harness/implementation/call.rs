//! An implementation that is ready to be called, and the clock that can time it.

use crate::backend::Queue;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::harness::store::LaunchFacts;

/// An implementation that is ready to compute one group.
pub trait PreparedCall {
    /// Computes the group once. On a GPU this only enqueues, and the main stream waits for all of the work.
    fn call(&self) -> Result<()>;

    fn clock(&self) -> Clock<'_>;

    /// Enqueues a fill of its scratch memory with poison, so that a call cannot reuse an earlier call's results.
    fn poison_scratch(&self) -> Result<()> {
        Ok(())
    }

    /// Occupancy and timeline, for our kernels only. If the device has timestamps, this reruns the work with tracing.
    fn launch_facts(&self, _wants_timeline: bool) -> Result<Option<LaunchFacts>> {
        Ok(None)
    }

    /// The wall time of a call that plans, binds and runs, and of one that only runs. Only `wavefill` has these, and
    /// not on the emulator.
    fn with_planning_us(&self) -> Result<Option<[f64; 2]>> {
        Ok(None)
    }

    /// Text for the row's `note` column, such as which variant this is.
    fn note(&self) -> Option<String> {
        None
    }

    /// Whether it promises the same bits on every call.
    fn repeats_exactly(&self) -> bool {
        false
    }

    /// The index of the library's kernel, if it runs just one.
    fn solution(&self) -> Option<i32> {
        None
    }

    /// The library that it calls, if the implementation's name does not say.
    fn library(&self) -> Option<&'static str> {
        None
    }

    /// Whether the harness must check that it leaves its inputs alone and keeps its work on the timed stream.
    fn is_untrusted(&self) -> bool {
        false
    }

    /// A likely cause, for the note of a row whose output is wrong.
    fn likely_mistake(&self) -> Option<String> {
        None
    }

    /// Whether Python makes the call. Its time then counts, unless the call is captured.
    fn is_python(&self) -> bool {
        false
    }
}

/// How a call can be timed.
#[derive(Clone, Copy)]
pub enum Clock<'a> {
    /// The call is emulated, so its time would mean nothing.
    None,
    Wall,
    /// Wall time, including a wait for the queue. OpenCL has no graphs, and its drivers' clocks are inconsistent.
    WallWithSync(&'a Queue),
    Gpu {
        gpu: &'a Gpu,
        launches_per_call: usize,
        can_be_captured: bool,
    },
}

/// An implementation's configurations for one group. All must pass verification, and the fastest is reported.
pub type Variants<'a> = Vec<Box<dyn PreparedCall + 'a>>;

/// Keeps the first `Error::Unsupported` among an implementation's variants, to report if no variant is supported.
#[derive(Default)]
pub struct FirstUnsupported(Option<Error>);

impl FirstUnsupported {
    /// Turns `Error::Unsupported` into `None`, and passes any other error on.
    pub fn skip<T>(&mut self, tried: Result<T>) -> Result<Option<T>> {
        match tried {
            Err(error @ Error::Unsupported(_)) => {
                self.0.get_or_insert(error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn fail_if_empty<T>(self, variants: Vec<T>) -> Result<Vec<T>> {
        self.0.filter(|_| variants.is_empty()).map_or(Ok(variants), Err)
    }
}

/// For each variant, a call for each copy of the operands. Cold-cache timing rotates through the copies.
pub type CallsByVariant<'a> = Vec<Vec<Box<dyn PreparedCall + 'a>>>;

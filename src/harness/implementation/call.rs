//! An implementation that is ready to be called, and the clock that can time it.

use std::any::Any;

use crate::backend::gpu::Gpu;
use crate::backend::{DeviceInfo, Queue};
use crate::error::{Error, Result};
use crate::harness::store::LaunchFacts;

/// An implementation that is ready to compute one group.
pub trait PreparedCall {
    /// Computes the group once. On a GPU it only enqueues, and the GPU's own stream ends up behind all of it.
    fn call(&self) -> Result<()>;

    fn clock(&self) -> Clock<'_>;

    /// Enqueues the poisoning of what its earlier calls left in scratch memory.
    fn poison_scratch(&self) -> Result<()> {
        Ok(())
    }

    /// For our own launches. Where blocks have a clock, it runs the work again, traced.
    fn launch_facts(&self, _wants_timeline: bool) -> Result<Option<LaunchFacts>> {
        Ok(None)
    }

    /// For the planner's own launch on a real device: by the host's clock, a call that plans, binds and runs, and one that
    /// only runs.
    fn with_planning_us(&self) -> Result<Option<[f64; 2]>> {
        Ok(None)
    }

    /// What sets it apart from others of its name.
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

    /// The library that it chose to call, where its name does not say.
    fn library(&self) -> Option<&'static str> {
        None
    }

    /// Whether it may have changed its inputs, or put its work on another stream than the one that is timed.
    fn is_untrusted(&self) -> bool {
        false
    }
}

/// How a implementation can be timed.
#[derive(Clone, Copy)]
pub enum Clock<'a> {
    /// It is emulated, and its time would mean nothing.
    None,
    Wall,
    /// The same, with a wait for the queue: OpenCL has no graph, and no clock that all its drivers keep alike.
    Waiting(&'a Queue),
    Gpu {
        gpu: &'a Gpu,
        launches_per_call: usize,
        can_be_captured: bool,
    },
}

/// Where our kernels run.
#[derive(Clone, Copy)]
pub struct Site<'a>(pub &'a Queue);

impl<'a> Site<'a> {
    pub fn gpu(self) -> Option<&'a Gpu> {
        (&*self.0.device as &dyn Any).downcast_ref()
    }

    pub fn clock(self, launches_per_call: usize, can_be_captured: bool) -> Clock<'a> {
        match (self.gpu(), self.0.device.info()) {
            (Some(gpu), _) => Clock::Gpu { gpu, launches_per_call, can_be_captured },
            (_, DeviceInfo { is_emulated: true, .. }) => Clock::None,
            (_, DeviceInfo { has_host_memory: true, .. }) => Clock::Wall,
            _ => Clock::Waiting(self.0),
        }
    }
}

/// An implementation's ways to compute one group. All must be right, and the fastest stands for it.
pub type Variants<'a> = Vec<Box<dyn PreparedCall + 'a>>;

/// The first refusal among an implementation's variants. It counts only if no variant is left.
#[derive(Default)]
pub struct FirstRefusal(Option<Error>);

impl FirstRefusal {
    /// None for a refusal. Any other error ends the implementation.
    pub fn sift<T>(&mut self, tried: Result<T>) -> Result<Option<T>> {
        match tried {
            Err(refusal @ Error::Unsupported(_)) => {
                self.0.get_or_insert(refusal);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn unless_any<T>(self, variants: Vec<T>) -> Result<Vec<T>> {
        self.0.filter(|_| variants.is_empty()).map_or(Ok(variants), Err)
    }
}

/// An implementation's variants, each with a implementation for each copy of the operands.
pub type Rotating<'a> = Vec<Vec<Box<dyn PreparedCall + 'a>>>;

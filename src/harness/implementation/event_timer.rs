//! Times work on a GPU's main stream with a pair of events. Kernel searches and measurements both use it.

use std::time::Duration;

use crate::backend::gpu::{Event, Gpu};
use crate::error::Result;

/// Enough calls that the events' overhead is a small part of a sample, in a kernel search.
pub const CALLS_PER_SAMPLE: usize = 4;
const GATE_TIMEOUT: Duration = Duration::from_millis(50);

pub struct EventTimer {
    start: Event,
    end: Event,
}

pub struct EventTiming {
    pub us: f64,
    /// The GPU started before the host had queued all of the work.
    pub host_was_late: bool,
}

impl EventTimer {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { start: gpu.new_timing_event()?, end: gpu.new_timing_event()? })
    }

    /// Times `timed`. A gate holds the GPU until all work is queued, so that host delays do not count. The GPU idles at
    /// the gate, so `warm_up` runs first, untimed. Unless `is_gated`, a GPU that waits for the host is timed waiting.
    pub fn time(
        &self,
        Gpu { stream, .. }: &Gpu,
        is_gated: bool,
        warm_up: impl FnOnce() -> Result<()>,
        timed: impl FnOnce() -> Result<()>,
    ) -> Result<EventTiming> {
        let gate = is_gated.then(|| stream.gate(GATE_TIMEOUT)).transpose()?;
        warm_up()?;
        stream.record(&self.start)?;
        timed()?;
        stream.record(&self.end)?;
        let host_was_late = gate.is_some_and(|gate| !gate.open());
        stream.synchronize()?;
        Ok(EventTiming { us: self.end.microseconds_since(&self.start)?, host_was_late })
    }

    /// The shortest of several timings, or `None` if the call fails. Libraries list some kernels that they then reject.
    pub(super) fn min_us(
        &self,
        gpu: &Gpu,
        samples: usize,
        warm_up: impl Fn() -> Result<()>,
        timed: impl Fn() -> Result<()>,
    ) -> Result<Option<f64>> {
        // The first call loads the kernel.
        if warm_up().is_err() {
            gpu.runtime.forget_error();
            return gpu.stream.synchronize().map(|()| None);
        }
        (0..samples)
            .try_fold(f64::INFINITY, |min, _| Ok(min.min(self.time(gpu, true, &warm_up, &timed)?.us)))
            .map(Some)
    }
}

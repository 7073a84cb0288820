//! Times work on a GPU's own stream, for a search and for a row alike.

use std::time::Duration;

use crate::backend::gpu::{Event, Gpu};
use crate::error::Result;

/// Enough that reading the clock is a small part of a search's sample.
pub const CALLS_PER_SAMPLE: usize = 4;
const GATE_PATIENCE: Duration = Duration::from_millis(50);

pub struct Stopwatch {
    start: Event,
    end: Event,
}

pub struct Lap {
    pub us: f64,
    /// The GPU started before the host had queued all of the work.
    pub host_was_late: bool,
}

impl Stopwatch {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { start: gpu.new_timing_event()?, end: gpu.new_timing_event()? })
    }

    /// The GPU is held until all is queued, or the host's delays would count. It has then idled, so `lead_in` runs
    /// first, untimed.
    pub fn lap(
        &self,
        Gpu { stream, .. }: &Gpu,
        lead_in: impl FnOnce() -> Result<()>,
        timed: impl FnOnce() -> Result<()>,
    ) -> Result<Lap> {
        let gate = stream.gate(GATE_PATIENCE)?;
        lead_in()?;
        stream.record(&self.start)?;
        timed()?;
        stream.record(&self.end)?;
        let host_was_late = !gate.open();
        stream.synchronize()?;
        Ok(Lap { us: self.end.microseconds_since(&self.start)?, host_was_late })
    }

    /// None if the library refuses the call. They list some solutions that they then do.
    pub(super) fn least_us(
        &self,
        gpu: &Gpu,
        laps: usize,
        lead_in: impl Fn() -> Result<()>,
        timed: impl Fn() -> Result<()>,
    ) -> Result<Option<f64>> {
        // A first call loads the kernel.
        if lead_in().is_err() {
            gpu.runtime.forget_error();
            return gpu.stream.synchronize().map(|()| None);
        }
        (0..laps)
            .try_fold(f64::INFINITY, |least, _| Ok(least.min(self.lap(gpu, &lead_in, &timed)?.us)))
            .map(Some)
    }
}

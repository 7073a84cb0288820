//! Times a implementation's call.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use statrs::statistics::{Data, Median};

use super::idle::wait_until_idle;
use super::pace::pace_us;
use super::rotation::Copies;
use crate::backend::Queue;
use crate::backend::gpu::{Gpu, Graph};
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, Lap, PreparedCall, Stopwatch};
use crate::harness::store::Method;

/// A sample holds about this much work, so that starting it and reading the clock do not count.
const SAMPLE_US: f64 = 2000.0;
/// As in the recorded baselines' times, so that both spread a graph's start over as many calls.
const MOST_GPU_CALLS: f64 = 20.0;
/// A call longer than this is a sample by itself.
const LONG_CALL_US: f64 = 20_000.0;
/// A longer call on the CPU outgrows its caches, and waking its threads is under 1% of it.
const LONGEST_LED_IN_US: f64 = 10_000.0;
/// Larger graphs take minutes and gigabytes to build.
const MOST_GRAPH_LAUNCHES: usize = 20_000;
/// A driver's queue holds about a thousand launches, and blocks the host when it is full.
const MOST_QUEUED_LAUNCHES: usize = 400;
/// The host's time is sampled this often, or for this long.
const HOST_SAMPLES: usize = 7;
const HOST_SAMPLED: Duration = Duration::from_millis(50);

/// One variant of an implementation, prepared on each copy of the operands.
pub struct Variant<'a> {
    pub each: Vec<Box<dyn PreparedCall + 'a>>,
    pub copies: &'a Copies<'a>,
}

/// It is for one `Variant`, which must outlive it.
pub struct Timer {
    pub calls: usize,
    /// Untimed calls before a sample, where caches are warm.
    lead_in_calls: usize,
    on_gpu: Option<OnGpu>,
    /// Why it has no graph, where it should have had one.
    pub no_graph: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    pub call_us: f64,
    /// The GPU started before the host had queued all of the sample's work.
    pub host_was_late: bool,
    /// For a call on the CPU.
    pub pace_us: Option<f64>,
    pub peak_gflops: Option<f64>,
    /// Threads that were left from earlier calls never slept.
    pub was_crowded: bool,
}

struct OnGpu {
    graph: Option<Graph>,
    stopwatch: Stopwatch,
}

impl Variant<'_> {
    pub fn first(&self) -> &dyn PreparedCall {
        &*self.each[0]
    }

    fn call(&self, calls: usize) -> Result<()> {
        self.each.iter().cycle().take(calls).try_for_each(|call| call.call())
    }

    /// What the host spends to enqueue a call, with no graph and no wait for the GPU.
    pub fn host_us(&self) -> Result<Option<f64>> {
        let Clock::Gpu { gpu, launches_per_call, .. } = self.first().clock() else { return Ok(None) };
        let calls = (MOST_QUEUED_LAUNCHES / launches_per_call.max(1)).clamp(1, MOST_GPU_CALLS as usize);
        let (began, mut samples) = (Instant::now(), Vec::new());
        while samples.is_empty() || (samples.len() < HOST_SAMPLES && began.elapsed() < HOST_SAMPLED) {
            let start = Instant::now();
            self.call(calls)?;
            samples.push(start.elapsed().as_secs_f64() * 1e6 / calls as f64);
            gpu.stream.synchronize()?;
        }
        Ok(Some(Data::new(samples).median()))
    }
}

impl Timer {
    /// It must have a clock, and have been called before, so that nothing is left to load.
    pub fn new(prepared: &Variant) -> Result<Self> {
        let (mut timer, rotation) =
            (Self { calls: 1, lead_in_calls: 0, on_gpu: None, no_graph: None }, prepared.copies.rotation);
        let clock = prepared.first().clock();
        if let Clock::Gpu { gpu, .. } = clock {
            timer.on_gpu = Some(OnGpu { graph: None, stopwatch: Stopwatch::new(gpu)? });
        }
        let call_us = timer.sample(prepared)?.call_us;
        let wanted = match clock {
            _ if call_us > LONG_CALL_US => 1,
            // No copy twice in a sample, or it would be warm.
            _ if rotation.is_needed() => ((LONG_CALL_US / call_us) as usize).clamp(1, rotation.copies),
            Clock::Gpu { .. } => (SAMPLE_US / call_us).clamp(4.0, MOST_GPU_CALLS) as usize,
            _ => (SAMPLE_US / call_us).clamp(1.0, 1e4).ceil() as usize,
        };
        timer.calls = wanted;
        if let Clock::Gpu { gpu, launches_per_call, can_be_captured } = clock {
            let fitting = |launches: usize| wanted.min(launches / launches_per_call.max(1)).max(1);
            timer.calls = fitting(MOST_QUEUED_LAUNCHES);
            if can_be_captured && launches_per_call <= MOST_GRAPH_LAUNCHES {
                timer.capture(gpu, prepared, fitting(MOST_GRAPH_LAUNCHES))?;
            } else if can_be_captured {
                timer.no_graph = Some("too many launches for a graph".into());
            }
            timer.lead_in_calls = usize::from(timer.calls > 1);
        } else if call_us <= LONGEST_LED_IN_US {
            // They also wake its threads.
            timer.lead_in_calls = wanted.div_ceil(4);
        }
        Ok(timer)
    }

    fn capture(&mut self, gpu: &Gpu, prepared: &Variant, calls: usize) -> Result<()> {
        // A first call on a copy may allocate, which a capture must not.
        prepared.each.iter().take(calls).skip(1).try_for_each(|call| call.call())?;
        match (gpu.stream.capture(|| prepared.call(calls)), &mut self.on_gpu) {
            (Ok(graph), Some(on_gpu)) => (on_gpu.graph, self.calls) = (Some(graph), calls),
            (Err(error), _) if gpu.stream.is_capturing()? => {
                return Err(Error::Device(format!("its capture in a graph could not be ended: {error}")));
            }
            (outcome, _) => self.no_graph = outcome.err().map(|error| format!("no graph: {error}")),
        }
        Ok(())
    }

    pub fn method(&self) -> Method {
        match &self.on_gpu {
            None => Method::Wall,
            Some(OnGpu { graph: None, .. }) => Method::Queue,
            Some(_) => Method::Graph,
        }
    }

    /// Untimed calls that leave the caches as its own would, after another implementation has had its turn.
    fn lead_in(&self, prepared: &Variant) -> Result<()> {
        match prepared.copies.rotation {
            rotation if rotation.sweeps_all(self.calls) => Ok(()),
            rotation if rotation.is_needed() => prepared.call(self.calls),
            _ => prepared.call(self.lead_in_calls),
        }
    }

    pub fn sample(&self, prepared: &Variant) -> Result<Sample> {
        let (Clock::Gpu { gpu, .. }, Some(OnGpu { graph, stopwatch })) =
            (prepared.first().clock(), &self.on_gpu)
        else {
            let queue = if let Clock::Waiting(queue) = prepared.first().clock() { Some(queue) } else { None };
            let wait = || queue.map_or(Ok(()), Queue::synchronize);
            let is_on_gpu = queue.is_some_and(|queue| queue.device.info().is_gpu);
            let (was_crowded, pace_us) = (!is_on_gpu && !wait_until_idle(), Some(pace_us()));
            // Or the system may wake a worker on this thread's own core.
            _ = is_on_gpu || was_crowded || wait_until_idle();
            self.lead_in(prepared)?;
            prepared.copies.sweep(self.calls).and_then(|()| wait())?;
            let start = Instant::now();
            prepared.call(self.calls).and_then(|()| wait())?;
            let call_us = start.elapsed().as_secs_f64() * 1e6 / self.calls as f64;
            return Ok(Sample { call_us, pace_us, was_crowded, ..Sample::default() });
        };
        // SAFETY: the implementations own or borrow all that their calls use, and they outlive `self`.
        let replay = graph.as_ref().map(|graph| move || unsafe { gpu.stream.replay(graph) });
        if replay.is_none() {
            self.lead_in(prepared)?;
        }
        let Lap { us, host_was_late } = stopwatch.lap(
            gpu,
            || replay.map_or(Ok(()), |replay| replay()).and_then(|()| prepared.copies.sweep(self.calls)),
            || replay.map_or_else(|| prepared.call(self.calls), |replay| replay()),
        )?;
        Ok(Sample { call_us: us / self.calls as f64, host_was_late, ..Sample::default() })
    }

    /// The fastest of a few samples: enough to rank by, not to report.
    pub fn least_us(prepared: &Variant, samples: usize) -> Result<f64> {
        let timer = Self::new(prepared)?;
        (0..samples).try_fold(f64::INFINITY, |least, _| Ok(least.min(timer.sample(prepared)?.call_us)))
    }
}

//! Times an implementation's calls.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use statrs::statistics::{Data, Median};

use super::canary::canary_us;
use super::idle::wait_until_idle;
use super::rotation::Copies;
use crate::backend::Queue;
use crate::backend::gpu::{Gpu, Graph};
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, EventTimer, EventTiming, PreparedCall};
use crate::harness::store::Method;

/// A sample holds about this much work, so that starting it and reading the clock do not count.
pub const SAMPLE_US: f64 = 2000.0;
/// The recorded baselines used this many too, so both amortise a graph's launch over the same number of calls.
const MAX_GPU_CALLS: f64 = 20.0;
/// A call longer than this is a sample by itself.
const LONG_CALL_US: f64 = 20_000.0;
/// A longer CPU call needs no warm-up: it outgrows the caches, and waking its threads takes under 1% of it.
const MAX_WARMED_CALL_US: f64 = 10_000.0;
/// Larger graphs take minutes and gigabytes to build.
const MAX_GRAPH_LAUNCHES: usize = 20_000;
/// A driver's queue holds about a thousand launches, and blocks the host when it is full.
const MAX_QUEUED_LAUNCHES: usize = 400;
/// The host's enqueue time is sampled this many times, or for this long, whichever ends first.
const HOST_SAMPLES: usize = 7;
const HOST_SAMPLING_TIME: Duration = Duration::from_millis(50);

/// A graph and the queue are compared on this many samples of each, or for this long, whichever ends first.
const METHOD_SAMPLES: usize = 5;
const METHOD_SAMPLING_TIME: Duration = Duration::from_millis(250);
/// The queue is kept if it takes less than this share of the graph's time. A median is known no better than to 1%.
const MAX_QUEUE_SHARE: f64 = 0.99;

/// One variant of an implementation, prepared on each copy of the operands.
pub struct Variant<'a> {
    pub each: Vec<Box<dyn PreparedCall + 'a>>,
    pub copies: &'a Copies<'a>,
}

/// Times one `Variant`, which must outlive it.
pub struct Timer {
    pub calls: usize,
    /// Untimed calls before a sample, where caches are warm.
    warm_up_calls: usize,
    on_gpu: Option<OnGpu>,
    /// Why there is no graph, for a call that can be captured.
    pub no_graph: Option<String>,
    /// Whether the calls are made by Python and cannot be captured. A program would wait for Python too.
    pub includes_python: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    pub call_us: f64,
    /// The GPU started before the host had queued all of the sample's work.
    pub host_was_late: bool,
    /// Only for a call that is timed by the host's clock.
    pub canary_us: Option<f64>,
    pub peak_gflops: Option<f64>,
    /// Threads from earlier calls were still spinning.
    pub had_spinning_threads: bool,
}

struct OnGpu {
    graph: Option<Graph>,
    stopwatch: EventTimer,
}

impl Variant<'_> {
    pub fn first(&self) -> &dyn PreparedCall {
        &*self.each[0]
    }

    pub fn call(&self, calls: usize) -> Result<()> {
        self.each.iter().cycle().take(calls).try_for_each(|call| call.call())
    }

    /// The host's time to enqueue a call, without a graph and without waiting for the GPU.
    pub fn host_us(&self) -> Result<Option<f64>> {
        let Clock::Gpu { gpu, launches_per_call, .. } = self.first().clock() else { return Ok(None) };
        let calls = (MAX_QUEUED_LAUNCHES / launches_per_call.max(1)).clamp(1, MAX_GPU_CALLS as usize);
        let (began, mut samples) = (Instant::now(), Vec::new());
        while samples.is_empty() || (samples.len() < HOST_SAMPLES && began.elapsed() < HOST_SAMPLING_TIME) {
            let start = Instant::now();
            self.call(calls)?;
            samples.push(start.elapsed().as_secs_f64() * 1e6 / calls as f64);
            gpu.stream.synchronize()?;
        }
        Ok(Some(Data::new(samples).median()))
    }
}

impl Timer {
    /// The variant must have a clock, and must have been called before, so that nothing is left to load.
    pub fn new(variant: &Variant) -> Result<Self> {
        Self::with_samples_of(SAMPLE_US, variant)
    }

    /// Like `new`, but with no graph if queued calls are faster.
    pub fn fastest(variant: &Variant) -> Result<Self> {
        let timer = Self::new(variant)?;
        if timer.method() != Method::Graph {
            return Ok(timer);
        }
        let mut queued = Self::sized(SAMPLE_US, variant, false)?;
        let (began, mut all) = (Instant::now(), [Vec::new(), Vec::new()]);
        while all[0].is_empty() || (all[0].len() < METHOD_SAMPLES && began.elapsed() < METHOD_SAMPLING_TIME) {
            for (timer, times) in [&timer, &queued].into_iter().zip(&mut all) {
                times.push(timer.sample(variant)?.call_us);
            }
        }
        let [graph_us, queue_us] = all.map(|times| Data::new(times).median());
        if queue_us >= MAX_QUEUE_SHARE * graph_us {
            return Ok(timer);
        }
        queued.no_graph = Some(format!("a graph took {:.2}x as long", graph_us / queue_us));
        Ok(queued)
    }

    pub fn with_samples_of(sample_us: f64, variant: &Variant) -> Result<Self> {
        Self::sized(sample_us, variant, true)
    }

    fn sized(sample_us: f64, variant: &Variant, wants_graph: bool) -> Result<Self> {
        let (clock, rotation) = (variant.first().clock(), variant.copies.rotation);
        let is_python = variant.first().is_python();
        let includes_python = is_python && !matches!(clock, Clock::Gpu { can_be_captured: true, .. });
        let mut timer = Self { calls: 1, warm_up_calls: 0, on_gpu: None, no_graph: None, includes_python };
        if let Clock::Gpu { gpu, .. } = clock {
            timer.on_gpu = Some(OnGpu { graph: None, stopwatch: EventTimer::new(gpu)? });
        }
        let call_us = timer.sample(variant)?.call_us;
        let wanted = match clock {
            _ if call_us > LONG_CALL_US => 1,
            // A sample uses each copy at most once, or the copy would be warm.
            _ if rotation.is_needed() => ((LONG_CALL_US / call_us) as usize).clamp(1, rotation.copies),
            Clock::Gpu { .. } => (sample_us / call_us).clamp(4.0, MAX_GPU_CALLS) as usize,
            _ => (sample_us / call_us).clamp(1.0, 1e4).ceil() as usize,
        };
        timer.calls = wanted;
        if let Clock::Gpu { gpu, launches_per_call, can_be_captured } = clock {
            let fitting = |launches: usize| wanted.min(launches / launches_per_call.max(1)).max(1);
            timer.calls = fitting(MAX_QUEUED_LAUNCHES);
            let can_be_captured = can_be_captured && wants_graph;
            if can_be_captured && launches_per_call <= MAX_GRAPH_LAUNCHES {
                timer.capture(gpu, variant, fitting(MAX_GRAPH_LAUNCHES))?;
            } else if can_be_captured {
                timer.no_graph = Some("too many launches for a graph".into());
            }
            timer.includes_python |= is_python && timer.no_graph.is_some();
            timer.warm_up_calls = usize::from(timer.calls > 1);
        } else if call_us <= MAX_WARMED_CALL_US {
            // The warm-up calls also wake its threads.
            timer.warm_up_calls = wanted.div_ceil(4);
        }
        Ok(timer)
    }

    fn capture(&mut self, gpu: &Gpu, variant: &Variant, calls: usize) -> Result<()> {
        // A first call on a copy may allocate, which a capture must not.
        variant.each.iter().take(calls).skip(1).try_for_each(|call| call.call())?;
        match (gpu.stream.capture(|| variant.call(calls)), &mut self.on_gpu) {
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

    /// Untimed calls that restore this implementation's cache state, after another has been sampled.
    fn warm_up(&self, variant: &Variant) -> Result<()> {
        match variant.copies.rotation {
            rotation if rotation.flush_evicts_all(self.calls) => Ok(()),
            rotation if rotation.is_needed() => variant.call(self.calls),
            _ => variant.call(self.warm_up_calls),
        }
    }

    pub fn sample(&self, variant: &Variant) -> Result<Sample> {
        let clock = variant.first().clock();
        let (Clock::Gpu { gpu, .. }, Some(OnGpu { graph, stopwatch })) = (clock, &self.on_gpu) else {
            let queue = if let Clock::WallWithSync(queue) = clock { Some(queue) } else { None };
            let wait = || queue.map_or(Ok(()), Queue::synchronize);
            let is_on_gpu = queue.is_some_and(|queue| queue.device.info().is_gpu);
            let (had_spinning_threads, canary_us) = (!is_on_gpu && !wait_until_idle(), Some(canary_us()));
            // Wait again after the canary, or the scheduler may wake a pool thread on this thread's core.
            _ = is_on_gpu || had_spinning_threads || wait_until_idle();
            self.warm_up(variant)?;
            variant.copies.flush(self.calls).and_then(|()| wait())?;
            let start = Instant::now();
            variant.call(self.calls).and_then(|()| wait())?;
            let call_us = start.elapsed().as_secs_f64() * 1e6 / self.calls as f64;
            return Ok(Sample { call_us, canary_us, had_spinning_threads, ..Sample::default() });
        };
        // SAFETY: the implementations own or borrow all that their calls use, and they outlive `self`.
        let replay = graph.as_ref().map(|graph| move || unsafe { gpu.stream.replay(graph) });
        // The gate may flush the caches, so a warm sample warms up behind it. A whole rotation would not fit there.
        let is_cold = variant.copies.rotation.is_needed();
        if replay.is_none() && is_cold {
            self.warm_up(variant)?;
        }
        let warm_up = || match replay {
            Some(replay) => replay(),
            None if is_cold => Ok(()),
            None => self.warm_up(variant),
        };
        let EventTiming { us, host_was_late } = stopwatch.time(
            gpu,
            !self.includes_python,
            || warm_up().and_then(|()| variant.copies.flush(self.calls)),
            || replay.map_or_else(|| variant.call(self.calls), |replay| replay()),
        )?;
        Ok(Sample { call_us: us / self.calls as f64, host_was_late, ..Sample::default() })
    }

    /// The fastest of a few samples: enough to rank by, not to report.
    pub fn min_us(&self, variant: &Variant, samples: usize) -> Result<f64> {
        (0..samples).try_fold(f64::INFINITY, |min, _| Ok(min.min(self.sample(variant)?.call_us)))
    }
}

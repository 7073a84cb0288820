//! The shortest time of some work. Other programs can only lengthen a sample, so the shortest is nearest to the floor.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::harness::implementation::{Context, EventTimer};

/// Long enough for clocks to rise, and too short for a card to reach its power limit.
const SAMPLING_TIME: Duration = Duration::from_millis(50);
const MIN_SAMPLES: usize = 2;

/// The least of the values that `sample` gives in `SAMPLING_TIME`.
pub fn least(mut sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    let (began, mut least, mut samples) = (Instant::now(), f64::INFINITY, 0);
    while samples < MIN_SAMPLES || began.elapsed() < SAMPLING_TIME {
        (least, samples) = (least.min(sample()?), samples + 1);
    }
    Ok(least)
}

/// The host's time for `work` and the wait for it.
pub fn wall_us(context: &Context, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().and_then(|()| context.queue.synchronize()).map(|()| start.elapsed().as_secs_f64() * 1e6)
}

/// By the device's clock if it has one, and otherwise by the host's.
pub fn least_us(context: &Context, work: impl Fn() -> Result<()>) -> Result<f64> {
    let Some(gpu) = &context.gpu else { return least(|| wall_us(context, &work)) };
    let timer = EventTimer::new(gpu)?;
    least(|| Ok(timer.time(gpu, true, &work, &work)?.us))
}

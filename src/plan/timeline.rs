//! When and where a launch's blocks run, as measured by their timestamps or as modelled.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::sys::kernel::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The CU's index, from 0.
    pub cu: u32,
    /// The index in the group of the block's problem.
    pub problem: usize,
    /// Times are relative to the first block's start.
    pub start_us: f32,
    pub end_us: f32,
}

/// A span for each block, in the order of the launch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Timeline(pub Vec<Span>);

impl Timeline {
    pub fn length_us(&self) -> f32 {
        self.0.iter().map(|span| span.end_us).fold(0.0, f32::max)
    }

    /// How many blocks are resident on the whole GPU, averaged from the first start to the last end.
    pub fn mean_blocks(&self) -> f64 {
        self.0.iter().map(|span| f64::from(span.end_us - span.start_us)).sum::<f64>()
            / f64::from(self.length_us())
    }
}

impl Plan {
    /// Each block takes the first slot that becomes free, for a time in proportion to its latency.
    pub fn modelled_timeline(&self) -> Timeline {
        let cus = self.arch.cus();
        let mut free: BinaryHeap<_> =
            (0..cus * self.resident_blocks()).map(|slot| Reverse((0, slot))).collect();
        let blocks = self.problems.iter().flat_map(|problem| (0..problem.blocks).map(move |_| problem));
        let spans = blocks.filter_map(|problem| {
            let Reverse((since, slot)) = free.pop()?;
            let start_us = f32::from_bits(since);
            let end_us = start_us + problem.latency;
            // The bits of positive floats sort as their values do.
            free.push(Reverse((end_us.to_bits(), slot)));
            Some(Span { cu: slot % cus, problem: problem.index, start_us, end_us })
        });
        let mut timeline = Timeline(spans.collect());
        let scale = (self.estimate.time - self.estimate.start) / timeline.length_us();
        for span in &mut timeline.0 {
            (span.start_us, span.end_us) = (scale * span.start_us, scale * span.end_us);
        }
        timeline
    }

    /// Takes one timestamp for each block. None if the clock is too coarse to resolve the blocks.
    pub fn measured_timeline(&self, timestamps: &[Timestamp], ticks_per_us: f64) -> Option<Timeline> {
        // Only the clock's low word is kept, so times are taken as differences.
        let origin = timestamps.first()?.start;
        let since = |ticks: u32| i64::from(ticks.wrapping_sub(origin).cast_signed());
        let mut readings: Vec<_> =
            timestamps.iter().flat_map(|timestamp| [timestamp.start, timestamp.end]).map(since).collect();
        readings.sort_unstable();
        readings.dedup();
        // The clock's resolution is at most the smallest gap between readings. Blocks must average four times that.
        let resolution = readings.windows(2).map(|pair| pair[1] - pair[0]).min()?;
        let lengths = || timestamps.iter().map(|timestamp| since(timestamp.end) - since(timestamp.start));
        let is_too_coarse = lengths().sum::<i64>() < 4 * resolution * timestamps.len() as i64;
        if is_too_coarse || lengths().any(i64::is_negative) {
            return None;
        }

        let mut cus: Vec<_> = timestamps.iter().map(|timestamp| timestamp.cu).collect();
        cus.sort_unstable();
        cus.dedup();
        let us = |ticks| ((since(ticks) - readings[0]) as f64 / ticks_per_us) as f32;
        let indices = self.problems.iter().flat_map(|problem| (0..problem.blocks).map(|_| problem.index));
        let spans = timestamps.iter().zip(indices).map(|(timestamp, problem)| Span {
            cu: cus.partition_point(|&other| other < timestamp.cu) as u32,
            problem,
            start_us: us(timestamp.start),
            end_us: us(timestamp.end),
        });
        Some(Timeline(spans.collect()))
    }
}

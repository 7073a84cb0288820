//! Keeps caches cold. Calls rotate through copies of the operands, and a buffer is touched before each sample, so that
//! twice the cache's size passes between two uses of a copy.

use std::hint::black_box;
use std::sync::Arc;

use rayon::prelude::*;

use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::harness::reference::operands::{DeviceOperands, RandomOperands};
use crate::problem::Gemm;

/// Each copy costs every implementation a preparation, and adds a call to its graph.
const MAX_COPIES: usize = 256;
/// Twice the cache's size, because a cache does not evict lines in strict order.
const CACHES_PER_CYCLE: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rotation {
    pub copies: usize,
    /// The bytes that one call touches.
    call_bytes: usize,
    /// The bytes to touch between two uses of a copy. It is 0 for warm caches, or if one call touches enough.
    cycle_bytes: usize,
}

/// The copies of the operands that a rotation needs, in one device's memory.
pub struct Copies<'a> {
    pub all: Vec<DeviceOperands<'a>>,
    pub rotation: Rotation,
    flush_buffer: FlushBuffer,
}

enum FlushBuffer {
    OnDevice(Arc<Queue>, Buffer<u8>),
    OnHost(Vec<u8>),
}

impl Rotation {
    /// With no `cache_bytes`, caches are warm.
    pub fn of(group: &[Gemm], cache_bytes: Option<u64>) -> Self {
        let call_bytes = group.iter().map(Gemm::touched_bytes).sum::<usize>();
        let cycle_bytes = CACHES_PER_CYCLE * cache_bytes.unwrap_or(0) as usize;
        if call_bytes == 0 || call_bytes >= cycle_bytes {
            return Self { copies: 1, call_bytes, cycle_bytes: 0 };
        }
        // Padding takes memory without filling the cache, so limit the copies' total size too.
        let max_copies = 2 * cycle_bytes / RandomOperands::bytes(group).max(1);
        let copies = cycle_bytes.div_ceil(call_bytes).min(max_copies).clamp(1, MAX_COPIES);
        Self { copies, call_bytes, cycle_bytes }
    }

    /// For a network. Each implementation keeps the weights in its own layout, so there are no copies to rotate.
    pub fn flush_only(cache_bytes: Option<u64>) -> Self {
        Self { copies: 1, call_bytes: 0, cycle_bytes: CACHES_PER_CYCLE * cache_bytes.unwrap_or(0) as usize }
    }

    pub fn is_needed(&self) -> bool {
        self.cycle_bytes > 0
    }

    /// The memory needed beyond the first copy.
    pub fn extra_bytes(&self, group: &[Gemm]) -> u64 {
        ((self.copies - 1) * RandomOperands::bytes(group) + self.cycle_bytes) as u64
    }

    fn flush_bytes(&self, calls: usize) -> usize {
        self.cycle_bytes.saturating_sub(calls * self.call_bytes)
    }

    /// Whether the flush before this many calls evicts the whole cache by itself.
    pub fn flush_evicts_all(&self, calls: usize) -> bool {
        self.is_needed() && CACHES_PER_CYCLE * self.flush_bytes(calls) >= self.cycle_bytes
    }
}

impl<'a> Copies<'a> {
    pub fn new(
        operands: &'a RandomOperands,
        queue: &Arc<Queue>,
        rotation: Rotation,
        is_on_device: bool,
    ) -> Result<Self> {
        let copy = |_| {
            let resident = operands.upload(queue.clone())?;
            // Uninitialised values could be denormal, and so slow.
            if operands.accumulates() {
                queue.write(&resident.arenas.c, operands.c.bytes())?;
            }
            Ok(resident)
        };
        let flush_buffer = match rotation.cycle_bytes {
            bytes @ 1.. if is_on_device => {
                FlushBuffer::OnDevice(queue.clone(), Buffer::new(&queue.device, bytes)?)
            }
            bytes => FlushBuffer::OnHost(vec![1; bytes]),
        };
        Ok(Self { all: (0..rotation.copies).map(copy).collect::<Result<_>>()?, rotation, flush_buffer })
    }

    /// Touches the part of a cycle that the next `calls` calls will not. On a device, the work is only enqueued.
    pub fn flush(&self, calls: usize) -> Result<()> {
        match (&self.flush_buffer, self.rotation.flush_bytes(calls)) {
            (_, 0) => Ok(()),
            (FlushBuffer::OnDevice(queue, buffer), bytes) => queue.fill(&buffer.slice(..bytes)?, 1),
            (FlushBuffer::OnHost(all), bytes) => {
                // Use every thread, since each core has private caches.
                let read_lines = |part: &[u8]| part.iter().step_by(64).fold(0, |sum, byte| sum ^ byte);
                all[..bytes].par_chunks(1 << 16).for_each(|part| _ = black_box(read_lines(part)));
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::gemm;
    use crate::problem::{Dtype, Product};

    #[test]
    fn copies_and_the_flush_together_are_twice_the_cache() {
        let rotation = |gemm| Rotation::of(&[gemm], Some(1 << 20));
        let (medium, small) = (rotation(gemm(128, 128, 128, 1)), rotation(gemm(8, 8, 8, 1)));
        assert_eq!((medium.copies, medium.flush_bytes(11), medium.flush_evicts_all(11)), (11, 0, false));
        assert_eq!((small.copies, small.flush_bytes(256)), (256, (2 << 20) - 256 * 768));
        assert!(!rotation(gemm(512, 512, 512, 1)).is_needed());
        assert!(!Rotation::of(&[gemm(8, 8, 8, 1)], None).is_needed());
    }

    #[test]
    fn padding_and_a_shared_operand_do_not_count_as_touched() {
        let padded = Gemm::of(Product::new(64, 8, 8).lda(1 << 16), Dtype::F32).unwrap();
        let rotation = Rotation::of(&[padded], Some(1 << 20));
        assert!(rotation.copies == 1 && rotation.flush_evicts_all(1));
        let shared = Gemm::of(Product::new(8, 8, 8).count(10).stride_b(0), Dtype::F32).unwrap();
        assert_eq!(shared.touched_bytes(), 21 * 256);
    }
}

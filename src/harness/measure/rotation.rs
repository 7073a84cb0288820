//! Cold caches: calls go round copies of the operands, and what those lack of twice the cache is swept besides.

use std::hint::black_box;
use std::sync::Arc;

use rayon::prelude::*;

use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::harness::reference::operands::{RandomOperands, Resident};
use crate::problem::Gemm;

/// Each costs every implementation a preparation, and a graph a call.
const MOST_COPIES: usize = 256;
/// A cache does not drop lines in the order that they came.
const CACHES_PER_CYCLE: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rotation {
    pub copies: usize,
    /// What a call touches.
    call_bytes: usize,
    /// What must be touched between two uses of a copy. Nothing where caches are warm, or one call is enough.
    cycle_bytes: usize,
}

/// A workload in one device's memory, as often as its rotation asks.
pub struct Copies<'a> {
    pub all: Vec<Resident<'a>>,
    pub rotation: Rotation,
    ballast: Ballast,
}

enum Ballast {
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
        // Padded rows take memory, and no cache.
        let affordable = 2 * cycle_bytes / RandomOperands::bytes(group).max(1);
        let copies = cycle_bytes.div_ceil(call_bytes).min(affordable).clamp(1, MOST_COPIES);
        Self { copies, call_bytes, cycle_bytes }
    }

    /// For a network, whose weights each implementation keeps in its own form.
    pub fn by_sweep_alone(cache_bytes: Option<u64>) -> Self {
        Self { copies: 1, call_bytes: 0, cycle_bytes: CACHES_PER_CYCLE * cache_bytes.unwrap_or(0) as usize }
    }

    pub fn is_needed(&self) -> bool {
        self.cycle_bytes > 0
    }

    /// The memory that it takes besides the first copy.
    pub fn extra_bytes(&self, group: &[Gemm]) -> u64 {
        ((self.copies - 1) * RandomOperands::bytes(group) + self.cycle_bytes) as u64
    }

    fn unswept_bytes(&self, calls: usize) -> usize {
        self.cycle_bytes.saturating_sub(calls * self.call_bytes)
    }

    /// Whether the sweep before this many calls empties the cache by itself, whatever ran before it.
    pub fn sweeps_all(&self, calls: usize) -> bool {
        self.is_needed() && CACHES_PER_CYCLE * self.unswept_bytes(calls) >= self.cycle_bytes
    }
}

impl<'a> Copies<'a> {
    pub fn new(
        workload: &'a RandomOperands,
        queue: &Arc<Queue>,
        rotation: Rotation,
        is_on_device: bool,
    ) -> Result<Self> {
        let copy = |_| {
            let resident = workload.upload(queue.clone())?;
            // Arbitrary bits could be denormal, and slow.
            if workload.accumulates() {
                queue.write(&resident.arenas.c, workload.c.bytes())?;
            }
            Ok(resident)
        };
        let ballast = match rotation.cycle_bytes {
            bytes @ 1.. if is_on_device => {
                Ballast::OnDevice(queue.clone(), Buffer::new(&queue.device, bytes)?)
            }
            bytes => Ballast::OnHost(vec![1; bytes]),
        };
        Ok(Self { all: (0..rotation.copies).map(copy).collect::<Result<_>>()?, rotation, ballast })
    }

    /// Touches what the next `calls` calls, each on a copy of its own, lack of a cycle. A device's is only enqueued.
    pub fn sweep(&self, calls: usize) -> Result<()> {
        match (&self.ballast, self.rotation.unswept_bytes(calls)) {
            (_, 0) => Ok(()),
            (Ballast::OnDevice(queue, buffer), bytes) => queue.fill(&buffer.slice(..bytes)?, 1),
            (Ballast::OnHost(all), bytes) => {
                // On every thread, since each has caches of its own.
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
    fn copies_and_the_sweep_together_are_twice_the_cache() {
        let rotation = |gemm| Rotation::of(&[gemm], Some(1 << 20));
        let (middling, small) = (rotation(gemm(128, 128, 128, 1)), rotation(gemm(8, 8, 8, 1)));
        assert_eq!((middling.copies, middling.unswept_bytes(11), middling.sweeps_all(11)), (11, 0, false));
        assert_eq!((small.copies, small.unswept_bytes(256)), (256, (2 << 20) - 256 * 768));
        assert!(
            !rotation(gemm(512, 512, 512, 1)).is_needed()
                && !Rotation::of(&[gemm(8, 8, 8, 1)], None).is_needed()
        );
    }

    #[test]
    fn padding_and_a_shared_operand_do_not_count_as_touched() {
        let padded = Gemm::of(Product::new(64, 8, 8).lda(1 << 16), Dtype::F32).unwrap();
        let rotation = Rotation::of(&[padded], Some(1 << 20));
        assert!(rotation.copies == 1 && rotation.sweeps_all(1));
        let shared = Gemm::of(Product::new(8, 8, 8).count(10).stride_b(0), Dtype::F32).unwrap();
        assert_eq!(shared.touched_bytes(), 21 * 256);
    }
}

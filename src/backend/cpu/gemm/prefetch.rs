//! Prefetches what the next panel will read, towards the end of the current panel's arithmetic.

use super::block::Operand;
use crate::backend::CACHE_LINE;
use crate::backend::cpu::simd::prefetch;

const MAX_SEGMENTS: usize = 1 << 12;
/// A position in the list is a fixed-point number with this many fractional bits.
const FRACTION_BITS: u32 = 16;

/// The lowest rate. Data that is fetched much earlier is evicted from L2 by the rows of A. The highest is one segment
/// for each call, since memory cannot keep up with more.
const MIN_RATE: isize = 1 << (FRACTION_BITS - 1);

/// The addresses of the segments to prefetch. A segment is as long as a row of a panel.
#[repr(C, align(64))]
pub struct PrefetchList {
    starts: [usize; MAX_SEGMENTS + 1],
    len: usize,
}

/// A cursor in a `PrefetchList`, which the micro-kernel keeps in registers.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    starts: *const usize,
    /// Negative until it is time to start.
    position: isize,
    rate: isize,
}

/// Prefetches every cache line of these bytes.
#[inline(always)]
pub fn prefetch_bytes(start: *const u8, bytes: usize) {
    for line in 0..=bytes.div_ceil(CACHE_LINE) {
        prefetch(start.wrapping_add((line * CACHE_LINE).min(bytes - 1)));
    }
}

impl Prefetcher {
    /// # Safety
    /// The list is still alive, and this is called at most as often as `PrefetchList::spread_over` was told.
    #[inline(always)]
    pub unsafe fn advance(&mut self, segment_bytes: usize) {
        // SAFETY: the caller's promise keeps the position within the list.
        prefetch_bytes(
            unsafe { self.starts.add((self.position >> FRACTION_BITS).max(0) as usize).read() } as *const u8,
            segment_bytes,
        );
        self.position += self.rate;
    }
}

impl PrefetchList {
    #[inline(always)]
    pub fn clear(&mut self) {
        // An empty list yields its own address, which is already in the cache.
        (self.len, self.starts[0]) = (0, self.starts.as_ptr().addr());
    }

    #[inline(always)]
    fn add_strided(&mut self, first: usize, count: usize, stride: usize) {
        let end = MAX_SEGMENTS.min(self.len + count);
        let mut next = first;
        for start in &mut self.starts[self.len..end] {
            (*start, next) = (next, next.wrapping_add(stride));
        }
        self.len = end;
    }

    /// Adds `lines` rows of A or columns of B, with `k` values each.
    #[inline(always)]
    pub fn add(
        &mut self,
        operand: Operand,
        [lines, k]: [usize; 2],
        element_bytes: usize,
        segment_bytes: usize,
    ) {
        let (rows, length, stride) = if operand.k_stride == 1 {
            (lines, k, operand.line_stride)
        } else {
            (k, lines, operand.k_stride)
        };
        let (start, length, stride) = (operand.start.addr(), length * element_bytes, stride * element_bytes);
        if stride <= length {
            self.add_strided(start, (rows * stride).div_ceil(segment_bytes), segment_bytes);
        } else if length <= segment_bytes {
            self.add_strided(start, rows, stride);
        } else {
            (0..rows).for_each(|row| {
                self.add_strided(
                    start.wrapping_add(row * stride),
                    length.div_ceil(segment_bytes),
                    segment_bytes,
                )
            });
        }
    }

    #[inline(always)]
    pub fn spread_over(&self, calls: usize) -> Prefetcher {
        let (end, calls) = ((self.len << FRACTION_BITS).cast_signed(), calls.max(1).cast_signed());
        let rate = (end / calls).clamp(MIN_RATE, 1 << FRACTION_BITS);
        Prefetcher { starts: self.starts.as_ptr(), position: (end - rate * calls).min(0), rate }
    }
}

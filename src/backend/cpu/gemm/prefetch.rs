//! Fetches the operands of the next K-tile into L2, evenly over the arithmetic of this one.

use super::block::{Block, Operand};
use crate::backend::cpu::simd::prefetch;

const LINE_BYTES: usize = 64;
const MOST_LINES: usize = 1 << 14;
/// Lines are listed this many at a time, which is a vector's store.
const AT_ONCE: usize = 8;
/// Of a position in the list.
const FRACTION_BITS: u32 = 16;

/// Addresses of cache lines.
#[repr(C, align(64))]
pub struct Lines {
    addresses: [usize; MOST_LINES + AT_ONCE],
    len: usize,
}

/// A walk through a list, which the micro-kernel keeps in registers.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    addresses: *const usize,
    position: usize,
    rate: usize,
}

impl Prefetcher {
    /// # Safety
    /// It is called no more often than `Lines::spread_over` was told, and the list is still there.
    #[inline(always)]
    pub unsafe fn advance(&mut self) {
        // SAFETY: the caller's promise keeps the position within the list.
        prefetch(unsafe { self.addresses.add(self.position >> FRACTION_BITS).read() } as *const u8);
        self.position += self.rate;
    }
}

impl Lines {
    #[inline(always)]
    pub fn clear(&mut self) {
        // What an empty list gives is a line that is in the cache already.
        (self.len, self.addresses[0]) = (0, self.addresses.as_ptr().addr());
    }

    #[inline(always)]
    fn add_rows(&mut self, start: *const u8, rows: usize, row_bytes: usize, stride_bytes: usize) {
        let has_gaps = stride_bytes > row_bytes + LINE_BYTES;
        let (rows, row_bytes) = match has_gaps || rows == 0 {
            true => (rows, row_bytes),
            false => (1, (rows - 1) * stride_bytes + row_bytes),
        };
        let mut len = self.len;
        for row in 0..rows {
            let first = start.addr().wrapping_add(row * stride_bytes);
            let end = MOST_LINES.min(len + (first % LINE_BYTES + row_bytes).div_ceil(LINE_BYTES));
            let (mut at, mut address) = (len, first & !(LINE_BYTES - 1));
            while at < end {
                let next: [_; AT_ONCE] = std::array::from_fn(|line| address.wrapping_add(line * LINE_BYTES));
                self.addresses[at..at + AT_ONCE].copy_from_slice(&next);
                (at, address) = (at + AT_ONCE, address.wrapping_add(AT_ONCE * LINE_BYTES));
            }
            len = end;
        }
        self.len = len;
    }

    /// `ks` of k from `first_k` on, of so many rows of A or columns of B.
    #[inline(always)]
    pub fn add_operand(&mut self, operand: Operand, lines: usize, [first_k, ks]: [usize; 2], bytes: usize) {
        let start = operand.start.wrapping_add(first_k * operand.k_stride * bytes);
        match operand.k_stride {
            1 => self.add_rows(start, lines, ks * bytes, operand.line_stride * bytes),
            stride => self.add_rows(start, ks, lines * bytes, stride * bytes),
        }
    }

    #[inline(always)]
    pub fn add_c(&mut self, block: &Block) {
        let bytes = block.c_bytes();
        self.add_rows(block.c(), block.rows, block.cols * bytes, block.run.c.row_step as usize * bytes);
    }

    #[inline(always)]
    pub fn spread_over(&self, calls: usize) -> Prefetcher {
        let rate = ((self.len << FRACTION_BITS) / calls.max(1)).min(1 << FRACTION_BITS);
        Prefetcher { addresses: self.addresses.as_ptr(), position: 0, rate }
    }
}

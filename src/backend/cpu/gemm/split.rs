//! Split-K: each slice's sums, and their reduction.

use std::sync::atomic::{AtomicU32, Ordering};

use super::block::Block;
use super::epilogue::{self, Sums};
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::Atom;
use crate::backend::cpu::work::chunks;

/// The sums of one split-K slice of the block's tile.
pub fn partial<A: Atom>(block: &Block, slice: usize) -> *mut A::Sum {
    let desc = block.desc;
    desc.partials
        .wrapping_add((block.tile * desc.slices.value as usize + slice) * desc.slice_bytes as usize)
        .cast()
}

/// The last block to finish a tile's slice adds all slices in index order, so the result is deterministic.
///
/// # Safety
/// As for `Kernel`. It is called once for each slice, after that slice's sums are complete.
#[inline(always)]
pub unsafe fn reduce<A: Atom>(block: &Block) {
    let (desc, total) = (block.desc, partial::<A>(block, 0));
    let sums = Sums { start: total, stride: desc.tile_cols as usize, cols: 0..block.cols };
    // SAFETY: the caller's promise. The counter orders every slice's stores before the last block's loads.
    unsafe {
        let arrivals = AtomicU32::from_ptr(desc.arrivals.add(block.tile));
        if arrivals.fetch_add(1, Ordering::AcqRel) + 1 < desc.slices.value {
            return;
        }
        arrivals.store(0, Ordering::Relaxed);
        for other in (1..desc.slices.value as usize).map(|slice| partial::<A>(block, slice)) {
            for row in 0..block.rows {
                for (at, count) in chunks(row * sums.stride..row * sums.stride + block.cols, A::LANES) {
                    let sum = A::Vector::load(total.add(at), count).add(Vector::load(other.add(at), count));
                    sum.store(total.add(at), count);
                }
            }
        }
        epilogue::finish::<A>(block, &sums);
    }
}

//! The caching allocator's free list: best fit, with blocks split when taken and merged when released.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Different segments are never adjacent, so merging cannot join two of them.
#[derive(Default)]
pub struct Pool {
    /// The size of each allocated block, by address.
    allocated: HashMap<usize, usize>,
    free: BTreeMap<usize, usize>,
    /// The free blocks again, as size and address.
    by_size: BTreeSet<(usize, usize)>,
}

impl Pool {
    /// Adds a free block that has no free neighbour, such as a new segment.
    pub fn add(&mut self, start: usize, bytes: usize) {
        self.free.insert(start, bytes);
        self.by_size.insert((bytes, start));
    }

    /// Removes the free block with exactly this start and size. Returns whether there was one.
    pub fn remove(&mut self, start: usize, bytes: usize) -> bool {
        self.by_size.remove(&(bytes, start)) && self.free.remove(&start).is_some()
    }

    /// Allocates from the start of the smallest free block that is large enough.
    pub fn take(&mut self, bytes: usize) -> Option<usize> {
        let &(size, start) = self.by_size.range((bytes, 0)..).next()?;
        self.remove(start, size);
        if size > bytes {
            self.add(start + bytes, size - bytes);
        }
        self.allocated.insert(start, bytes);
        Some(start)
    }

    /// Frees the block and returns its size, or `None` if no block was allocated there.
    pub fn release(&mut self, start: usize) -> Option<usize> {
        let bytes = self.allocated.remove(&start)?;
        let before = self.free.range(..start).next_back().filter(|&(at, len)| at + len == start);
        let neighbours = [before, self.free.get_key_value(&(start + bytes))];
        let mut merged = (start, bytes);
        for (at, len) in neighbours.map(|block| block.map(|(&at, &len)| (at, len))).into_iter().flatten() {
            self.remove(at, len);
            merged = (merged.0.min(at), merged.1 + len);
        }
        self.add(merged.0, merged.1);
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::tests::seeded;

    #[test]
    fn the_best_fitting_block_is_split() {
        let mut pool = Pool::default();
        pool.add(0, 100);
        pool.add(1000, 40);
        assert_eq!([30, 10, 30, 71].map(|bytes| pool.take(bytes)), [Some(1000), Some(1030), Some(0), None]);
        assert_eq!([1000, 1000, 5].map(|start| pool.release(start)), [Some(30), None, None]);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn blocks_never_overlap_and_all_merge_again(
            steps in prop::collection::vec((1..300usize, any::<prop::sample::Index>(), any::<bool>()), 0..200)
        ) {
            let (mut pool, mut held) = (Pool::default(), Vec::<(usize, usize)>::new());
            let segments = [(0, 1000), (2000, 3000)];
            segments.iter().for_each(|&(start, bytes)| pool.add(start, bytes));
            for (bytes, pick, frees) in steps {
                if frees && !held.is_empty() {
                    let (start, bytes) = held.swap_remove(pick.index(held.len()));
                    prop_assert_eq!(pool.release(start), Some(bytes));
                } else if let Some(start) = pool.take(bytes) {
                    prop_assert!(held.iter().all(|&(at, len)| at + len <= start || start + bytes <= at));
                    prop_assert!(segments.iter().any(|&(at, len)| at <= start && start + bytes <= at + len));
                    held.push((start, bytes));
                }
            }
            held.iter().for_each(|&(start, _)| _ = pool.release(start));
            prop_assert!(segments.iter().all(|&(start, bytes)| pool.remove(start, bytes)));
        }
    }
}

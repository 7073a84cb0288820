//! The caching allocator's books: which blocks of its segments are free. It splits them, and joins them again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Addresses of different segments never touch.
#[derive(Default)]
pub struct Pool {
    /// Bytes by address.
    taken: HashMap<usize, usize>,
    free: BTreeMap<usize, usize>,
    /// The same blocks, as bytes and address.
    by_size: BTreeSet<(usize, usize)>,
}

impl Pool {
    /// A new segment, or a block that has no free neighbour.
    pub fn add(&mut self, start: usize, bytes: usize) {
        self.free.insert(start, bytes);
        self.by_size.insert((bytes, start));
    }

    /// Removes a free block, if it is just this one.
    pub fn remove(&mut self, start: usize, bytes: usize) -> bool {
        self.by_size.remove(&(bytes, start)) && self.free.remove(&start).is_some()
    }

    /// From the start of the smallest block that will do.
    pub fn take(&mut self, bytes: usize) -> Option<usize> {
        let &(room, start) = self.by_size.range((bytes, 0)..).next()?;
        self.remove(start, room);
        if room > bytes {
            self.add(start + bytes, room - bytes);
        }
        self.taken.insert(start, bytes);
        Some(start)
    }

    /// Its bytes. None if no block was taken there.
    pub fn give_back(&mut self, start: usize) -> Option<usize> {
        let bytes = self.taken.remove(&start)?;
        let before = self.free.range(..start).next_back().filter(|&(at, len)| at + len == start);
        let neighbours = [before, self.free.get_key_value(&(start + bytes))];
        let mut joined = (start, bytes);
        for (at, len) in neighbours.map(|block| block.map(|(&at, &len)| (at, len))).into_iter().flatten() {
            self.remove(at, len);
            joined = (joined.0.min(at), joined.1 + len);
        }
        self.add(joined.0, joined.1);
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::tests::seeded;

    #[test]
    fn the_smallest_block_that_will_do_is_split() {
        let mut pool = Pool::default();
        pool.add(0, 100);
        pool.add(1000, 40);
        assert_eq!([30, 10, 30, 71].map(|bytes| pool.take(bytes)), [Some(1000), Some(1030), Some(0), None]);
        assert_eq!([1000, 1000, 5].map(|start| pool.give_back(start)), [Some(30), None, None]);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn blocks_never_overlap_and_all_join_again(
            steps in prop::collection::vec((1..300usize, any::<prop::sample::Index>(), any::<bool>()), 0..200)
        ) {
            let (mut pool, mut held) = (Pool::default(), Vec::<(usize, usize)>::new());
            let segments = [(0, 1000), (2000, 3000)];
            segments.iter().for_each(|&(start, bytes)| pool.add(start, bytes));
            for (bytes, pick, frees) in steps {
                if frees && !held.is_empty() {
                    let (start, bytes) = held.swap_remove(pick.index(held.len()));
                    prop_assert_eq!(pool.give_back(start), Some(bytes));
                } else if let Some(start) = pool.take(bytes) {
                    prop_assert!(held.iter().all(|&(at, len)| at + len <= start || start + bytes <= at));
                    prop_assert!(segments.iter().any(|&(at, len)| at <= start && start + bytes <= at + len));
                    held.push((start, bytes));
                }
            }
            held.iter().for_each(|&(start, _)| _ = pool.give_back(start));
            prop_assert!(segments.iter().all(|&(start, bytes)| pool.remove(start, bytes)));
        }
    }
}

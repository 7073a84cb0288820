//! A persistent thread pool with work stealing. A launch dispatches one job, and allocates nothing.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{hint, io, mem, thread};

/// How long an idle worker spins before it sleeps: a few times the cost of waking it.
const SPIN: Duration = Duration::from_micros(200);

// Fields of `Shared::state`. The bits below `OPEN` count the workers that are running the job.
const OPEN: u64 = 1 << 31;
const GENERATION: u64 = 1 << 32;

type Job = dyn Fn(usize) + Sync;

/// Which blocks each thread starts with.
#[derive(Clone, Copy)]
pub enum Order {
    /// Consecutive ones, so that neighbouring blocks share a cache.
    Ranges,
    /// Only for a small number of blocks.
    RoundRobin,
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<thread::Thread>,
    /// For each thread, the blocks that it has yet to start.
    queues: Box<[BlockRange]>,
}

struct Shared {
    state: AtomicU64,
    /// Written only while no worker is in a job and none can enter.
    job: UnsafeCell<&'static Job>,
    has_panicked: AtomicBool,
    is_closed: AtomicBool,
}

// SAFETY: `state` orders every access to `job`.
unsafe impl Sync for Shared {}

/// A range of blocks, with its start in the low half and its end in the high one. Aligned against false sharing.
#[derive(Default)]
#[repr(align(128))]
struct BlockRange(AtomicU64);

fn packed(first: u32, end: u32) -> u64 {
    u64::from(end) << 32 | u64::from(first)
}

fn unpacked(range: u64) -> (u32, u32) {
    (range as u32, (range >> 32) as u32)
}

impl BlockRange {
    /// Takes the first block, and also returns the one after it if the range has one.
    fn take_first(&self) -> Option<(u32, Option<u32>)> {
        let rest = |range| Some(unpacked(range)).filter(|(first, end)| first < end).map(|_| range + 1);
        let (first, end) = unpacked(self.0.fetch_update(Relaxed, Relaxed, rest).ok()?);
        Some((first, (first + 1 < end).then_some(first + 1)))
    }

    fn steal_half(&self) -> Option<u64> {
        let middle = |(first, end): (u32, u32)| (first < end).then(|| first + (end - first) / 2);
        let rest = |range| Some(packed(unpacked(range).0, middle(unpacked(range))?));
        let whole = unpacked(self.0.fetch_update(Relaxed, Relaxed, rest).ok()?);
        Some(packed(middle(whole)?, whole.1))
    }
}

/// Spins once, and yields occasionally in case another thread shares this core.
pub fn pause(spins: &mut u32) {
    *spins = spins.wrapping_add(1);
    if spins.is_multiple_of(256) { thread::yield_now() } else { hint::spin_loop() }
}

impl Shared {
    fn worker_loop(&self, thread: usize) {
        let (mut last_generation, mut idle_since, mut spins) = (0, Instant::now(), 0);
        while !self.is_closed.load(Relaxed) {
            let is_new = |state: &u64| state & OPEN != 0 && state / GENERATION != last_generation;
            let enter = |state| Some(state).filter(is_new).map(|state| state + 1);
            if let Ok(state) = self.state.fetch_update(Acquire, Relaxed, enter) {
                // SAFETY: the job stays as it is, and alive, until the workers in it have left.
                let job = unsafe { *self.job.get() };
                if catch_unwind(AssertUnwindSafe(|| job(thread))).is_err() {
                    self.has_panicked.store(true, Relaxed);
                }
                self.state.fetch_sub(1, Release);
                (last_generation, idle_since) = (state / GENERATION, Instant::now());
            } else if spins % 64 == 0 && idle_since.elapsed() > SPIN {
                thread::park();
                idle_since = Instant::now();
            } else {
                pause(&mut spins);
            }
        }
    }
}

impl Pool {
    /// `threads` includes the calling thread, which also works.
    pub fn new(threads: usize) -> io::Result<Self> {
        let (state, has_panicked, is_closed) = Default::default();
        let shared = Arc::new(Shared { state, job: UnsafeCell::new(&|_| ()), has_panicked, is_closed });
        let queues = (0..threads).map(|_| BlockRange::default()).collect();
        let mut pool = Self { shared, workers: Vec::new(), queues };
        for index in 1..threads {
            let (shared, builder) = (pool.shared.clone(), thread::Builder::new().name("wavefill".into()));
            pool.workers.push(builder.spawn(move || shared.worker_loop(index))?.thread().clone());
        }
        Ok(pool)
    }

    /// Calls `work(thread, block, next)` for each block. `next` is the block that the thread expects to take next.
    ///
    /// Each thread starts with its own blocks, so that repeated launches share a cache. A thread that finishes steals
    /// the later half of another's remaining blocks.
    pub fn for_each(&mut self, blocks: u32, order: Order, work: &(dyn Fn(usize, u32, Option<u32>) + Sync)) {
        let (queues, threads) = (&self.queues, self.queues.len().min(blocks as usize));
        if threads <= 1 {
            return (0..blocks).for_each(|block| work(0, block, (block + 1 < blocks).then_some(block + 1)));
        }
        // A queue holds a range of positions. In round-robin order, each thread has a row of `rounds` positions.
        let (count, rounds) = (threads as u32, blocks.div_ceil(threads as u32));
        let block_at = |position: u32| match order {
            Order::Ranges => position,
            Order::RoundRobin => position % rounds * count + position / rounds,
        };
        let first_of = |thread: u32| (u64::from(blocks) * u64::from(thread) / u64::from(count)) as u32;
        for (thread, queue) in (0..).zip(queues) {
            let range = match order {
                _ if thread >= count => 0,
                Order::Ranges => packed(first_of(thread), first_of(thread + 1)),
                Order::RoundRobin => {
                    packed(thread * rounds, thread * rounds + (blocks - thread).div_ceil(count))
                }
            };
            queue.0.store(range, Relaxed);
        }
        self.dispatch(threads, &|thread| {
            loop {
                while let Some((position, next)) = queues[thread].take_first() {
                    work(thread, block_at(position), next.map(block_at));
                }
                let mut others = queues[thread + 1..].iter().chain(&queues[..thread]);
                let Some(stolen) = others.find_map(BlockRange::steal_half) else { return };
                queues[thread].0.store(stolen, Relaxed);
            }
        });
    }

    /// Runs `job` on this thread, and on each worker that wakes before this thread finishes it. Workers that have not
    /// started are not waited for, so the pool also works in a forked child, which has none.
    fn dispatch(&self, threads: usize, job: &(dyn Fn(usize) + Sync)) {
        let Shared { state, has_panicked, .. } = &*self.shared;
        // SAFETY: the only caller holds the pool alone, no worker is in a job, and all leave before this returns.
        unsafe { *self.shared.job.get() = mem::transmute::<&(dyn Fn(usize) + Sync), &'static Job>(job) };
        state.fetch_add(GENERATION + OPEN, Release);
        self.workers[..threads - 1].iter().for_each(thread::Thread::unpark);
        let outcome = catch_unwind(AssertUnwindSafe(|| job(0)));
        state.fetch_sub(OPEN, AcqRel);
        let mut spins = 0;
        while !state.load(Acquire).is_multiple_of(OPEN) {
            pause(&mut spins);
        }
        let in_worker = has_panicked.swap(false, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!in_worker, "a worker of the pool panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Release);
        self.workers.iter().for_each(thread::Thread::unpark);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicU32;

    use super::*;

    #[test]
    fn every_block_runs_once_whether_workers_spin_or_sleep() {
        for threads in [1, 2, 7] {
            let mut pool = Pool::new(threads).unwrap();
            for launch in 0..3000 {
                let runs = Vec::from_iter((0..launch % 97).map(|_| AtomicU32::new(0)));
                pool.for_each(
                    runs.len() as u32,
                    [Order::Ranges, Order::RoundRobin][launch % 2],
                    &|_, block, _| _ = runs[block as usize].fetch_add(1, Relaxed),
                );
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
                if launch % 100 == 0 {
                    thread::sleep(3 * SPIN);
                }
            }
        }
    }

    #[test]
    fn sleeping_workers_wake_and_a_panic_in_one_reaches_the_caller() {
        let (mut pool, all) = (Pool::new(3).unwrap(), Barrier::new(3));
        thread::sleep(20 * SPIN);
        let work = |thread, _, _| {
            all.wait();
            assert_ne!(thread, 2);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.for_each(3, Order::Ranges, &work))).is_err());
        pool.for_each(3, Order::Ranges, &|_, _, _| _ = all.wait());
    }
}

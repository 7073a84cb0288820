//! Schedules a group on a CPU library: a loop of threaded calls, tasks on a thread pool, or the library's batch call.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use super::adapter::{GemmAdapter, Scratch, finish_in_place};
use super::interface::{Batch, CpuGemm, GemmArgs, KernelConfig};
use crate::backend::cpu::Cpu;
use crate::backend::{Backend, locked};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::{CallsByVariant, Clock, FirstUnsupported, PreparedCall};
use crate::kernels::Element;
use crate::sys::kernel::Output;

/// How a library uses the cores. A variant's name in lower case ends the implementation's name, as in `mkl-spread`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CpuStrategy {
    /// A call for each product, on the library's own threads.
    Loop,
    /// Single-threaded calls for products and tiles of products, on our thread pool.
    Spread,
    /// The library's batch call.
    Batch,
}

/// The CPU backend's thread pool, which `Spread` runs on, and scratch memory for each of its threads.
pub struct ThreadPool {
    pub cpu: Arc<Cpu>,
    scratches: Vec<ThreadScratch>,
}

/// Aligned to avoid false sharing, since each task takes the lock.
#[derive(Default)]
#[repr(align(128))]
struct ThreadScratch(Mutex<Scratch>);

impl ThreadPool {
    pub fn new(cpu: Arc<Cpu>) -> Self {
        Self { scratches: (0..cpu.info().cus).map(|_| ThreadScratch::default()).collect(), cpu }
    }

    fn threads(&self) -> usize {
        self.scratches.len()
    }
}

/// The rows and columns that one thread widens at a time.
const WIDENED_TILE: [usize; 2] = [512, 512];
/// A smaller tile is not worth a separate call.
const MIN_TILE_FLOP: f64 = 2e5;
/// Small products of one shape are grouped into tasks, aiming at this many tasks for each thread.
const TASKS_PER_THREAD: f64 = 16.0;
/// Tile edges are multiples of this, which is a whole number of vectors on any CPU.
const ALIGNMENT: usize = 16;

/// Which products are split into tiles, so that several threads can share them.
#[derive(Clone, Copy, PartialEq)]
enum Tiling {
    None,
    /// Those that are more than a thread's share of the group.
    Largest,
    All,
}

/// A tile of C, at the same position in each of a problem's products.
struct Tile {
    problem: usize,
    /// The tile's first row, column and k.
    first: [usize; 3],
    whole: GemmArgs,
    output: Output,
    adapter: GemmAdapter,
    /// How many threads the library uses for it.
    threads: usize,
}

struct Schedule {
    tiles: Vec<Tile>,
    /// An index into `tiles`, and a range of that tile's problem's products.
    tasks: Vec<(usize, Range<usize>)>,
    is_spread: bool,
    note: String,
}

struct Scheduled<'a> {
    pool: &'a ThreadPool,
    library: &'a dyn CpuGemm,
    schedule: Rc<Schedule>,
    problems: Vec<BoundProblem>,
}

/// What the pool's threads share.
struct Job<'a>(&'a Schedule, &'a [BoundProblem]);

// SAFETY: the addresses are in host memory, and each task writes only its own tile of C.
unsafe impl Sync for Job<'_> {}

struct Batched<'a> {
    pool: &'a ThreadPool,
    library: &'a dyn CpuGemm,
    batch: Batch,
    threads: usize,
    /// The problems whose epilogue the batch call leaves undone.
    unfinished: Vec<BoundProblem>,
}

/// Skips the library's call if the count is unchanged, since that call can cost more than a small product.
fn set_threads(library: &dyn CpuGemm, threads: usize) {
    thread_local!(static LAST: Cell<(usize, usize)> = const { Cell::new((0, 0)) });
    let wanted = (std::ptr::from_ref(library).addr(), threads);
    if LAST.replace(wanted) != wanted {
        library.set_threads(threads);
    }
}

fn total_flop(problems: &[BoundProblem]) -> f64 {
    problems.iter().map(|problem| problem.gemm.flop()).sum()
}

/// Splits a size into nearly equal tiles, each given as its start and its length.
fn split(whole: usize, tiles: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    let edge = move |tile: usize| ((whole * tile / tiles + ALIGNMENT / 2) / ALIGNMENT * ALIGNMENT).min(whole);
    let end = move |tile: usize| if tile + 1 == tiles { whole } else { edge(tile + 1) };
    (0..tiles).map(move |tile| (edge(tile), end(tile) - edge(tile))).filter(|&(_, length)| length > 0)
}

/// For each problem, the number of tiles along its rows and along its columns.
fn grids(problems: &[BoundProblem], threads: usize, tiling: Tiling, widens: bool) -> Vec<[usize; 2]> {
    let share = total_flop(problems) / threads as f64;
    let grid = |BoundProblem { gemm, .. }: &BoundProblem| {
        let wanted = match tiling {
            Tiling::None => 1,
            Tiling::All if gemm.count() < 4 * threads => threads,
            _ => (gemm.flop_per_product() / share - 0.01).ceil() as usize,
        };
        let (tiles, sizes) =
            (wanted.min((gemm.flop_per_product() / MIN_TILE_FLOP) as usize).max(1), [gemm.m(), gemm.n()]);
        // Choose the grid whose tiles read the least of A and B.
        let divisors = (1..=tiles).filter(|down| tiles % down == 0).map(|down| [down, tiles / down]);
        let grid =
            divisors.min_by_key(|[down, across]| sizes[0] * across + sizes[1] * down).expect("1 divides it");
        let max_size = |axis: usize| WIDENED_TILE[axis] * if tiling == Tiling::None { threads } else { 1 };
        [0, 1].map(|axis| {
            if widens { grid[axis] * sizes[axis].div_ceil(grid[axis] * max_size(axis)) } else { grid[axis] }
        })
    };
    problems.iter().map(grid).collect()
}

impl Schedule {
    fn new(
        pool: &ThreadPool,
        library: &dyn CpuGemm,
        problems: &[BoundProblem],
        grids: &[[usize; 2]],
        config: KernelConfig,
        widens: bool,
    ) -> Result<Self> {
        let (mut tiles, mut tasks, threads) = (Vec::new(), Vec::new(), pool.threads());
        let task_flop = total_flop(problems) / (TASKS_PER_THREAD * threads as f64);
        set_threads(library, config.threads);
        for (problem, (BoundProblem { gemm, .. }, &[down, across])) in problems.iter().zip(grids).enumerate()
        {
            let (whole, output) =
                (GemmArgs::of(gemm), Output::of(gemm, std::ptr::null_mut(), std::ptr::null()));
            let per_task = ((task_flop / gemm.flop_per_product().max(1.0)) as usize).max(1);
            for ((row, m), (col, n)) in
                split(whole.m, down).flat_map(|rows| split(whole.n, across).map(move |cols| (rows, cols)))
            {
                for first in (0..gemm.count()).step_by(per_task) {
                    let products = first..gemm.count().min(first + per_task);
                    tasks.push((products.len() * m * n * (whole.k + 1), (tiles.len(), products)));
                }
                let adapter =
                    GemmAdapter::new(&pool.cpu, library, GemmArgs { m, n, ..whole }, config, widens)?;
                let threads =
                    if library.is_worth_threads(gemm.flop_per_product()) { config.threads } else { 1 };
                tiles.push(Tile { problem, first: [row, col, 0], whole, output, adapter, threads });
            }
        }
        if config.threads == 1 {
            // Assign the largest tasks first, in snake order, so that each thread's range has about the same work.
            tasks.sort_by_key(|&(work, _)| std::cmp::Reverse(work));
            let thread_of = |rank: usize| {
                if (rank / threads).is_multiple_of(2) { threads - 1 - rank % threads } else { rank % threads }
            };
            let mut assigned = Vec::from_iter(tasks.into_iter().enumerate());
            assigned.sort_by_key(|&(rank, _)| thread_of(rank));
            tasks = assigned.into_iter().map(|(_, task)| task).collect();
        }
        let notes = [library.interfaces()[config.interface], if widens { "widened to f32" } else { "" }];
        let note = Vec::from_iter(notes.into_iter().filter(|note| !note.is_empty())).join(", ");
        let tasks = tasks.into_iter().map(|(_, task)| task).collect();
        Ok(Self { tiles, tasks, is_spread: config.threads == 1, note })
    }
}

/// Prepares every variant of these strategies that the library supports. The operands must be in host memory, and
/// outlive the calls.
pub fn prepare<'a>(
    pool: &'a ThreadPool,
    library: &'a dyn CpuGemm,
    strategies: &[CpuStrategy],
    copies: Vec<Vec<BoundProblem>>,
) -> Result<CallsByVariant<'a>> {
    let (problems, threads) = (&copies[0], pool.threads());
    let is_narrow =
        Element::of_group(&Vec::from_iter(problems.first().map(|problem| problem.gemm)))?.dtype.bytes() == 2;
    let (mut variants, mut unsupported, mut seen) = (Vec::new(), FirstUnsupported::default(), Vec::new());
    for strategy in strategies {
        let (tilings, library_threads) = match strategy {
            CpuStrategy::Loop => (&[Tiling::None][..], threads),
            CpuStrategy::Spread => (&[Tiling::Largest, Tiling::All][..], 1),
            CpuStrategy::Batch => {
                let each =
                    copies.iter().map(|problems| Ok(Box::new(Batched::new(pool, library, problems)?) as _));
                variants.extend(unsupported.skip(each.collect())?);
                continue;
            }
        };
        for widens in [false, true].into_iter().filter(|&widens| is_narrow || !widens) {
            for grids in tilings.iter().map(|&tiling| grids(problems, threads, tiling, widens)) {
                let key = (library_threads, widens, grids.clone());
                if seen.contains(&key) {
                    continue;
                }
                seen.push(key);
                for interface in 0..library.interfaces().len() {
                    let config = KernelConfig { threads: library_threads, interface };
                    let schedule =
                        Schedule::new(pool, library, problems, &grids, config, widens).map(Rc::new);
                    let Some(schedule) = unsupported.skip(schedule)? else { continue };
                    let on_copy = |problems: &Vec<_>| {
                        let (schedule, problems) = (schedule.clone(), problems.clone());
                        Box::new(Scheduled { pool, library, schedule, problems }) as _
                    };
                    variants.push(copies.iter().map(on_copy).collect());
                }
            }
        }
    }
    unsupported.fail_if_empty(variants)
}

impl Job<'_> {
    fn run(&self, pool: &ThreadPool, library: &dyn CpuGemm, thread: usize, task: usize) -> Result<()> {
        let ((tile, products), scratch) = (&self.0.tasks[task], &mut *locked(&pool.scratches[thread].0));
        let Tile { problem, first, whole, output, adapter, threads } = &self.0.tiles[*tile];
        set_threads(library, *threads);
        // SAFETY: `BoundProblem::all` checked every product against its buffers, and the tile lies within each.
        products.clone().try_for_each(|index| unsafe {
            let addresses = whole.offset_addresses(self.1[*problem].addresses(index), *first);
            adapter.run(thread, addresses, output, scratch)
        })
    }
}

impl PreparedCall for Scheduled<'_> {
    fn call(&self) -> Result<()> {
        let (&Self { pool, library, .. }, job) = (self, Job(&self.schedule, &self.problems));
        let (tasks, outcome) = (self.schedule.tasks.len(), Mutex::new(Ok(())));
        if !self.schedule.is_spread {
            return (0..tasks).try_for_each(|task| job.run(pool, library, 0, task));
        }
        // This comes before any pool thread calls the library, since OpenBLAS has one setting for all threads.
        set_threads(library, 1);
        pool.cpu.for_each(tasks as u32, &|thread, task| {
            if let Err(error) = job.run(pool, library, thread, task) {
                *locked(&outcome) = Err(error);
            }
        });
        locked(&outcome).clone()
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Wall
    }

    fn note(&self) -> Option<String> {
        Some(self.schedule.note.clone()).filter(|note| !note.is_empty())
    }
}

impl<'a> Batched<'a> {
    fn new(pool: &'a ThreadPool, library: &'a dyn CpuGemm, problems: &[BoundProblem]) -> Result<Self> {
        let prepare = |requested: fn(GemmArgs) -> GemmArgs| {
            let calls = problems.iter().map(|problem| (requested(GemmArgs::of(&problem.gemm)), *problem));
            library.prepare_batch(&Vec::from_iter(calls))
        };
        if problems.is_empty() || problems.iter().any(|problem| problem.gemm.effective_k() == 0) {
            return Err(Error::Unsupported("the batch call is not used for empty products".into()));
        }
        let count: usize = problems.iter().map(|problem| problem.gemm.count()).sum();
        let threads =
            if library.is_worth_threads(total_flop(problems) / count as f64) { pool.threads() } else { 1 };
        set_threads(library, threads);
        let unfinished =
            Vec::from_iter(problems.iter().copied().filter(|problem| problem.gemm.has_epilogue()));
        match prepare(|call| call) {
            Err(Error::Unsupported(_))
                if unfinished.first().is_some_and(|problem| problem.gemm.stored_dtypes().c.bytes() >= 4) =>
            {
                Ok(Self { pool, library, threads, batch: prepare(GemmArgs::without_epilogue)?, unfinished })
            }
            batch => Ok(Self { pool, library, threads, batch: batch?, unfinished: Vec::new() }),
        }
    }
}

impl PreparedCall for Batched<'_> {
    fn call(&self) -> Result<()> {
        set_threads(self.library, self.threads);
        (self.batch)()?;
        for problem @ BoundProblem { gemm, .. } in &self.unfinished {
            let (call, passes) =
                (GemmArgs::of(gemm), self.pool.cpu.passes(Element::planned(gemm.stored_dtypes().c)));
            for addresses in (0..gemm.count()).map(|index| problem.addresses(index)) {
                // SAFETY: as in `Job::run`.
                unsafe {
                    finish_in_place(passes, &call, Output::of(gemm, addresses.operands.c, addresses.bias))
                };
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Wall
    }
}

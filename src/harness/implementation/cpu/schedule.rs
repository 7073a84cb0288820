//! A group on a CPU's library: threaded in a loop, spread over the cores, or by its batch call.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use super::library::{Batch, Call, Gemms, Setting};
use super::routine::{Routine, Scratch, finish_in_place};
use crate::backend::cpu::Cpu;
use crate::backend::{Backend, locked};
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::implementation::{Clock, FirstRefusal, PreparedCall, Rotating};
use crate::kernels::Element;
use crate::sys::kernel::Output;

/// Ways to use the cores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drive {
    /// A call for each product, on the library's own threads.
    Loop,
    /// Single-threaded calls for products and their parts, dealt to a pool.
    Spread,
    Batch,
}

/// The pool that baselines are spread over, which is the native backend's, and each of its threads' scratch.
pub struct Cores {
    pub cpu: Arc<Cpu>,
    scratches: Vec<ThreadScratch>,
}

/// On cache lines of its own, since each task takes the lock.
#[derive(Default)]
#[repr(align(128))]
struct ThreadScratch(Mutex<Scratch>);

impl Cores {
    pub fn new(cpu: Arc<Cpu>) -> Self {
        Self { scratches: (0..cpu.info().cus).map(|_| ThreadScratch::default()).collect(), cpu }
    }

    fn threads(&self) -> usize {
        self.scratches.len()
    }
}

/// The rows and columns that one thread widens at a time.
const WIDENED_TILE: [usize; 2] = [512, 512];
/// A smaller part of a product is not worth a call of its own.
const LEAST_PART_FLOP: f64 = 2e5;
/// Small products of one shape are dealt in runs, so many for each thread.
const RUNS_PER_THREAD: f64 = 16.0;
/// Parts are cut at whole vectors of any CPU.
const GRAIN: usize = 16;

/// Which products are cut into parts, for a thread each.
#[derive(Clone, Copy, PartialEq)]
enum Cutting {
    None,
    /// Those that are more than a thread's share of the group.
    Largest,
    All,
}

/// A rectangle of C, in each of a problem's products.
struct Part {
    problem: usize,
    first: [usize; 3],
    whole: Call,
    output: Output,
    routine: Routine,
    /// The library's own.
    threads: usize,
}

struct Schedule {
    parts: Vec<Part>,
    /// A part, and some of its problem's products.
    tasks: Vec<(usize, Range<usize>)>,
    is_spread: bool,
    note: String,
}

struct Scheduled<'a> {
    cores: &'a Cores,
    library: &'a dyn Gemms,
    schedule: Rc<Schedule>,
    problems: Vec<Located>,
}

/// What the pool's threads share.
struct Job<'a>(&'a Schedule, &'a [Located]);

// SAFETY: the addresses are in the process's own memory, and each task writes only its own part of C.
unsafe impl Sync for Job<'_> {}

struct Batched<'a> {
    cores: &'a Cores,
    library: &'a dyn Gemms,
    batch: Batch,
    threads: usize,
    /// The problems whose epilogue it leaves undone.
    unfinished: Vec<Located>,
}

/// Telling a library the same again can cost more than a small product.
fn set_threads(library: &dyn Gemms, threads: usize) {
    thread_local!(static LAST: Cell<(usize, usize)> = const { Cell::new((0, 0)) });
    let wanted = (std::ptr::from_ref(library).addr(), threads);
    if LAST.replace(wanted) != wanted {
        library.set_threads(threads);
    }
}

/// Even parts of a size, each as its start and its length.
fn cut(whole: usize, parts: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    let edge = move |part: usize| ((whole * part / parts + GRAIN / 2) / GRAIN * GRAIN).min(whole);
    let end = move |part: usize| if part + 1 == parts { whole } else { edge(part + 1) };
    (0..parts).map(move |part| (edge(part), end(part) - edge(part))).filter(|&(_, length)| length > 0)
}

/// For each problem, into how many parts its rows and its columns are cut.
fn grids(problems: &[Located], threads: usize, cutting: Cutting, widens: bool) -> Vec<[usize; 2]> {
    let share = problems.iter().map(|problem| problem.gemm.flop()).sum::<f64>() / threads as f64;
    let grid = |Located { gemm, .. }: &Located| {
        let wanted = match cutting {
            Cutting::None => 1,
            Cutting::All if gemm.count() < 4 * threads => threads,
            _ => (gemm.flop_of_one() / share - 0.01).ceil() as usize,
        };
        let (parts, sizes) =
            (wanted.min((gemm.flop_of_one() / LEAST_PART_FLOP) as usize).max(1), [gemm.m(), gemm.n()]);
        // The grid whose parts read the least.
        let divisors = (1..=parts).filter(|down| parts % down == 0).map(|down| [down, parts / down]);
        let grid =
            divisors.min_by_key(|[down, across]| sizes[0] * across + sizes[1] * down).expect("1 divides it");
        let room = |at: usize| WIDENED_TILE[at] * if cutting == Cutting::None { threads } else { 1 };
        [0, 1].map(|at| if widens { grid[at] * sizes[at].div_ceil(grid[at] * room(at)) } else { grid[at] })
    };
    problems.iter().map(grid).collect()
}

impl Schedule {
    fn new(
        cores: &Cores,
        library: &dyn Gemms,
        problems: &[Located],
        grids: &[[usize; 2]],
        setting: Setting,
        widens: bool,
    ) -> Result<Self> {
        let (mut parts, mut tasks, threads) = (Vec::new(), Vec::new(), cores.threads());
        let run_flop = problems.iter().map(|problem| problem.gemm.flop()).sum::<f64>()
            / (RUNS_PER_THREAD * threads as f64);
        set_threads(library, setting.threads);
        for (problem, (Located { gemm, .. }, &[down, across])) in problems.iter().zip(grids).enumerate() {
            let (whole, output) = (Call::of(gemm), Output::of(gemm, std::ptr::null_mut(), std::ptr::null()));
            let run = ((run_flop / gemm.flop_of_one().max(1.0)) as usize).max(1);
            for ((row, m), (col, n)) in
                cut(whole.m, down).flat_map(|rows| cut(whole.n, across).map(move |cols| (rows, cols)))
            {
                for products in
                    (0..gemm.count()).step_by(run).map(|first| first..gemm.count().min(first + run))
                {
                    tasks.push((products.len() * m * n * (whole.k + 1), (parts.len(), products)));
                }
                let routine = Routine::new(&cores.cpu, library, Call { m, n, ..whole }, setting, widens)?;
                parts.push(Part {
                    problem,
                    first: [row, col, 0],
                    whole,
                    output,
                    routine,
                    threads: if library.is_worth_threads(gemm.flop_of_one()) { setting.threads } else { 1 },
                });
            }
        }
        if setting.threads == 1 {
            // The largest first, dealt to and fro, so that the threads' runs of them are even.
            tasks.sort_by_key(|&(work, _)| std::cmp::Reverse(work));
            let thread_of = |rank: usize| {
                if (rank / threads).is_multiple_of(2) { threads - 1 - rank % threads } else { rank % threads }
            };
            let mut dealt = Vec::from_iter(tasks.into_iter().enumerate());
            dealt.sort_by_key(|&(rank, _)| thread_of(rank));
            tasks = dealt.into_iter().map(|(_, task)| task).collect();
        }
        let notes = [library.interfaces()[setting.interface], if widens { "widened to f32" } else { "" }];
        let note = Vec::from_iter(notes.into_iter().filter(|note| !note.is_empty())).join(", ");
        Ok(Self {
            parts,
            tasks: tasks.into_iter().map(|(_, task)| task).collect(),
            is_spread: setting.threads == 1,
            note,
        })
    }
}

/// Every variant of these drives that the library has. Each copy's operands are in the host's memory, and outlast it.
pub fn prepare<'a>(
    cores: &'a Cores,
    library: &'a dyn Gemms,
    drives: &[Drive],
    copies: Vec<Vec<Located>>,
) -> Result<Rotating<'a>> {
    let (problems, threads) = (&copies[0], cores.threads());
    let is_narrow =
        Element::of_group(&Vec::from_iter(problems.first().map(|problem| problem.gemm)))?.dtype.bytes() == 2;
    let (mut variants, mut refusal, mut seen) = (Vec::new(), FirstRefusal::default(), Vec::new());
    for drive in drives {
        let (cuttings, library_threads) = match drive {
            Drive::Loop => (&[Cutting::None][..], threads),
            Drive::Spread => (&[Cutting::Largest, Cutting::All][..], 1),
            Drive::Batch => {
                let each =
                    copies.iter().map(|problems| Ok(Box::new(Batched::new(cores, library, problems)?) as _));
                variants.extend(refusal.sift(each.collect())?);
                continue;
            }
        };
        for widens in [false, true].into_iter().filter(|&widens| is_narrow || !widens) {
            for grids in cuttings.iter().map(|&cutting| grids(problems, threads, cutting, widens)) {
                let key = (library_threads, widens, grids.clone());
                if seen.contains(&key) {
                    continue;
                }
                seen.push(key);
                for interface in 0..library.interfaces().len() {
                    let setting = Setting { threads: library_threads, interface };
                    let Some(schedule) =
                        refusal.sift(Schedule::new(cores, library, problems, &grids, setting, widens))?
                    else {
                        continue;
                    };
                    let schedule = Rc::new(schedule);
                    let on_copy = |problems: &Vec<_>| {
                        Box::new(Scheduled {
                            cores,
                            library,
                            schedule: schedule.clone(),
                            problems: problems.clone(),
                        }) as _
                    };
                    variants.push(copies.iter().map(on_copy).collect());
                }
            }
        }
    }
    refusal.unless_any(variants)
}

impl Job<'_> {
    fn run(&self, cores: &Cores, library: &dyn Gemms, thread: usize, task: usize) -> Result<()> {
        let ((part, products), scratch) = (&self.0.tasks[task], &mut *locked(&cores.scratches[thread].0));
        let Part { problem, first, whole, output, routine, threads } = &self.0.parts[*part];
        set_threads(library, *threads);
        // SAFETY: `Located::all` checked every product against its buffers, and the part lies within each.
        products.clone().try_for_each(|index| unsafe {
            routine.run(thread, whole.part(self.1[*problem].addresses(index), *first), output, scratch)
        })
    }
}

impl PreparedCall for Scheduled<'_> {
    fn call(&self) -> Result<()> {
        let (&Self { cores, library, .. }, job) = (self, Job(&self.schedule, &self.problems));
        let (tasks, fault) = (self.schedule.tasks.len(), Mutex::new(Ok(())));
        if !self.schedule.is_spread {
            return (0..tasks).try_for_each(|task| job.run(cores, library, 0, task));
        }
        // Before any worker calls it, since OpenBLAS has one setting for all threads.
        set_threads(library, 1);
        cores.cpu.for_each(tasks as u32, &|thread, task| {
            if let Err(error) = job.run(cores, library, thread, task) {
                *locked(&fault) = Err(error);
            }
        });
        locked(&fault).clone()
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Wall
    }

    fn note(&self) -> Option<String> {
        Some(self.schedule.note.clone()).filter(|note| !note.is_empty())
    }
}

impl<'a> Batched<'a> {
    fn new(cores: &'a Cores, library: &'a dyn Gemms, problems: &[Located]) -> Result<Self> {
        let prepare = |asked: fn(Call) -> Call| {
            library.prepare_batch(&Vec::from_iter(
                problems.iter().map(|problem| (asked(Call::of(&problem.gemm)), *problem)),
            ))
        };
        if problems.is_empty() || problems.iter().any(|problem| problem.gemm.depth() == 0) {
            return Err(Error::Unsupported("its batch call is not given empty products".into()));
        }
        let (flop, count) = problems.iter().fold((0.0, 0), |(flop, count), problem| {
            (flop + problem.gemm.flop(), count + problem.gemm.count())
        });
        let threads = if library.is_worth_threads(flop / count as f64) { cores.threads() } else { 1 };
        set_threads(library, threads);
        let unfinished =
            Vec::from_iter(problems.iter().copied().filter(|problem| problem.gemm.has_epilogue()));
        match prepare(|call| call) {
            Err(Error::Unsupported(_))
                if unfinished.first().is_some_and(|problem| problem.gemm.types().c.bytes() >= 4) =>
            {
                Ok(Self { cores, library, threads, batch: prepare(Call::without_epilogue)?, unfinished })
            }
            batch => Ok(Self { cores, library, threads, batch: batch?, unfinished: Vec::new() }),
        }
    }
}

impl PreparedCall for Batched<'_> {
    fn call(&self) -> Result<()> {
        set_threads(self.library, self.threads);
        (self.batch)()?;
        for problem @ Located { gemm, .. } in &self.unfinished {
            let (call, passes) = (Call::of(gemm), self.cores.cpu.passes(Element::planned(gemm.types().c)));
            for at in (0..gemm.count()).map(|index| problem.addresses(index)) {
                // SAFETY: as in `Job::run`.
                unsafe { finish_in_place(passes, &call, Output::of(gemm, at.operands.c, at.bias)) };
            }
        }
        Ok(())
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Wall
    }
}

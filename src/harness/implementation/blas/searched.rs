//! A library at its best: for each shape, one strided call of the fastest kernel that it has.

use std::cell::RefCell;
use std::collections::HashMap;

use super::interface::{ColumnMajor, Solution};
use super::lanes::{Lanes, Spread};
use crate::backend::Memory;
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::implementation::stopwatch::{CALLS_PER_SAMPLE, Stopwatch};
use crate::harness::implementation::{
    Clock, FlushCaches, PreparedCall, Rotating, Verify, successive_halving,
};
use crate::problem::{Dtype, Gemm, Numbers};

/// The winner for each shape that a library has met, and how many it was chosen from.
#[derive(Default)]
pub struct SearchWinners(RefCell<HashMap<Question, (Solution, usize)>>);

/// The winner of a short search is no answer to a longer one, nor that of a warm one to a cold one.
type Question = (Gemm, Field, bool);

/// Which of a library's solutions are searched.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Field {
    First(usize),
    /// The one that a log names, or its own choice where it does not offer that, as on another GPU or version.
    Logged(Option<i32>),
}

struct Searched<'a> {
    spread: Spread<'a>,
    calls: Vec<(Located, Solution)>,
    /// None for a logged call.
    most_offered: Option<usize>,
}

/// On one stream and on many, since either can be the faster. The operands must be on the lanes' GPU. With no
/// `verify`, a winner is held only to the library's own choice.
pub fn prepare<'a>(
    (lanes, winners): &'a (Lanes, SearchWinners),
    mut copies: Vec<Vec<Located>>,
    flush_caches: FlushCaches,
    verify: Option<Verify>,
    field: Field,
) -> Result<Rotating<'a>> {
    copies.iter_mut().for_each(|runs| runs.sort_by(|x, y| y.gemm.flop().total_cmp(&x.gemm.flop())));
    let (mut winners, mut solutions, mut most_offered) = (winners.0.borrow_mut(), Vec::new(), 0);
    for (problem, run) in copies[0].iter().enumerate() {
        let question = (run.gemm, field, flush_caches.is_some());
        // A winner on other operands may have passed narrowly.
        let known = winners
            .get(&question)
            .filter(|(own, _)| verify.is_none_or(|verify| is_right(lanes, run, own, verify)));
        let (solution, offered) = match known {
            Some(&known) => known,
            None => search(
                lanes,
                &Vec::from_iter(copies.iter().map(|runs| runs[problem])),
                flush_caches,
                verify,
                field,
            )?,
        };
        winners.insert(question, (solution, offered));
        solutions.push(solution);
        most_offered = most_offered.max(offered);
    }
    let most_offered = matches!(field, Field::First(_)).then_some(most_offered);
    let variant = |streams| {
        let on_copy = |runs: &Vec<Located>| -> Result<Box<dyn PreparedCall>> {
            let calls = runs.iter().copied().zip(solutions.iter().copied()).collect();
            Ok(Box::new(Searched { spread: lanes.spread(streams)?, calls, most_offered }))
        };
        copies.iter().map(on_copy).collect::<Result<Vec<_>>>()
    };
    match (solutions.len() > 1 && most_offered.is_some()).then(|| variant(solutions.len())) {
        // With no room for more streams' workspaces, one stream still counts.
        None | Some(Err(Error::Unsupported(_))) => Ok(vec![variant(1)?]),
        Some(spread) => Ok(vec![variant(1)?, spread?]),
    }
}

fn is_right(lanes: &Lanes, run: &Located, solution: &Solution, verify: Verify) -> bool {
    // SAFETY: as in `search`.
    let solve = || unsafe { lanes.main.solve(&ColumnMajor::of(run, 0), run.gemm.count() as i32, solution) };
    verify(Some(run), &solve).unwrap_or(false)
}

/// `copies` are one problem's.
fn search(
    lanes: &Lanes,
    copies: &[Located],
    flush_caches: FlushCaches,
    verify: Option<Verify>,
    field: Field,
) -> Result<(Solution, usize)> {
    let (run, calls) = (&copies[0], Vec::from_iter(copies.iter().map(|run| ColumnMajor::of(run, 0))));
    let (call, count, gpu) = (calls[0], run.gemm.count() as i32, &lanes.gpu);
    let solutions = match field {
        Field::First(most) => lanes.main.solutions(&call, count, most)?,
        Field::Logged(None) => lanes.main.solutions(&call, count, 1)?,
        Field::Logged(index) => {
            let all = lanes.main.solutions(&call, count, usize::MAX)?;
            let logged = all.iter().skip(1).find(|solution| lanes.main.index_of(solution) == index);
            all.first().into_iter().chain(logged).copied().collect()
        }
    };
    // SAFETY: `Located::all` checked the runs against buffers on this GPU, and the solutions are for their sizes.
    let solve_on = |copy: usize, index: usize| unsafe {
        lanes.main.solve(&calls[copy % calls.len()], count, &solutions[index])
    };
    let solve = |index| solve_on(0, index);
    let output = |index| {
        let (mut c, stream) = (Numbers::poisoned(call.types.c, run.gemm.elements().c), gpu.stream.handle());
        // Beta may read it, and a solution that does nothing must show even where k is 0.
        (0..c.len()).for_each(|at| c.set(at, 0.5));
        // SAFETY: as for `solve`; both copies cover just what the run's outputs span, and `read` waits for both.
        unsafe {
            gpu.write(stream, call.at.c.cast(), c.bytes())?;
            solve(index)?;
            gpu.read(stream, call.at.c.cast(), c.bytes_mut()).map(|()| c)
        }
    };

    // Several times what two orders of summing can differ by, on operands under 1.
    let k = run.gemm.k() as f64 + 4.0;
    let rounding = match call.dtype {
        Dtype::Int8 => 0.0,
        _ if call.types.c.is_fp8() => 0.5 * k.sqrt(),
        Dtype::F64 => 1e-15 * k,
        Dtype::F32 => 1e-6 * k,
        Dtype::Tf32 | Dtype::F16 => 1e-6 * k + 4e-3 * k.sqrt(),
        _ => 1e-6 * k + 3e-2 * k.sqrt(),
    };
    let own = run.gemm.product();
    let slack = rounding * (own.alpha.abs() + own.beta.abs() + own.bias.map_or(0.0, |_| 1.0));
    let agrees_with_own_choice = |winner| {
        (0..winner).find_map(|index| output(index).ok()).is_none_or(|own: Numbers| {
            output(winner).is_ok_and(|c| (0..c.len()).all(|at| (c.get(at) - own.get(at)).abs() <= slack))
        })
    };
    let is_accepted = |winner: usize| match verify {
        Some(verify) => is_right(lanes, run, &solutions[winner], verify),
        None => agrees_with_own_choice(winner),
    };
    let stopwatch = Stopwatch::new(gpu)?;
    let calls_per_sample = flush_caches.map_or(CALLS_PER_SAMPLE, |_| CALLS_PER_SAMPLE.min(calls.len()));
    let time = |&index: &usize, samples| {
        let timed = || (0..calls_per_sample).try_for_each(|copy| solve_on(copy, index));
        let lead_in = || solve(index).and_then(|()| flush_caches.map_or(Ok(()), |empty| empty()));
        stopwatch.least_us(gpu, samples, lead_in, timed)
    };

    // A solution can be fast because it is wrong, and must not cost the library its row.
    let (mut entrants, mut first_rejected) = (Vec::from_iter(0..solutions.len()), None);
    while let Some(&last) = entrants.last() {
        // A logged solution stands however slow it is.
        let heat = if matches!(field, Field::Logged(_)) { vec![last] } else { entrants.clone() };
        match successive_halving(heat.clone(), time)? {
            Some(winner) if is_accepted(winner) => {
                return Ok((solutions[winner], solutions.len()));
            }
            Some(winner) => {
                first_rejected.get_or_insert(winner);
                entrants.retain(|&index| index != winner);
            }
            None => entrants.truncate(entrants.len() - heat.len()),
        }
    }
    // Where none is right, the row is to say how it is wrong.
    first_rejected.map(|index| (solutions[index], solutions.len())).ok_or_else(|| {
        Error::Unsupported(format!("the library has no {} kernel for {} on this GPU", call.dtype, run.gemm))
    })
}

impl PreparedCall for Searched<'_> {
    fn call(&self) -> Result<()> {
        self.spread.deal(self.calls.iter(), |handle, (run, solution)| {
            // SAFETY: as in `search`, and the buffers outlive `self`.
            unsafe { handle.solve(&ColumnMajor::of(run, 0), run.gemm.count() as i32, solution) }
        })
    }

    fn clock(&self) -> Clock<'_> {
        self.spread.lanes.clock(self.calls.len(), true)
    }

    fn solution(&self) -> Option<i32> {
        let [(_, only)] = &self.calls[..] else { return None };
        self.spread.lanes.main.index_of(only)
    }

    fn note(&self) -> Option<String> {
        let streams = self.spread.streams();
        let emulated = match self.calls.iter().filter(|(_, solution)| solution.is_emulated).count() {
            0 => String::new(),
            shapes => format!("; shapes in an emulated compute type: {shapes}"),
        };
        self.most_offered
            .map(|most| format!("solutions for a shape: up to {most}; streams: {streams}{emulated}"))
    }
}

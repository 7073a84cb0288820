//! A library at its best: for each shape, one strided call of the fastest kernel that it has.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use super::blas::{ColumnMajor, Solution};
use super::lanes::{Lanes, Spread};
use super::{Clock, Contender, Variants, race};
use crate::device::Device;
use crate::device::gpu::{Event, Gpu};
use crate::error::{Error, Result};
use crate::ops::Located;
use crate::problem::{Dtype, Numbers};

/// Enough that reading the clock is a small part of a sample.
const CALLS_PER_SAMPLE: usize = 4;
const GATE_PATIENCE: Duration = Duration::from_millis(50);

/// The winner for each shape that a library has met, and how many it was chosen from.
#[derive(Default)]
pub struct Winners(RefCell<HashMap<Question, (Solution, usize)>>);

/// A product, and the most solutions to search: the winner of a short search is no answer to a longer one.
type Question = (String, usize);

struct Searched<'a> {
    spread: Spread<'a>,
    calls: Vec<(Located, Solution)>,
    most_offered: usize,
}

/// On one stream and on many, since either can be the faster. The operands must be on the lanes' GPU.
pub fn prepare<'a>(
    lanes: &'a Lanes,
    winners: &Winners,
    mut runs: Vec<Located>,
    most: usize,
) -> Result<Variants<'a>> {
    runs.sort_by(|x, y| y.gemm.flop().total_cmp(&x.gemm.flop()));
    let (mut winners, mut calls, mut most_offered) = (winners.0.borrow_mut(), Vec::new(), 0);
    for run in runs {
        let question = (format!("{:?}", run.gemm), most);
        let (solution, offered) = match winners.get(&question) {
            Some(&known) => known,
            None => search(lanes, &run, most)?,
        };
        winners.insert(question, (solution, offered));
        calls.push((run, solution));
        most_offered = most_offered.max(offered);
    }
    let variant = |streams| -> Result<Box<dyn Contender>> {
        Ok(Box::new(Searched { spread: lanes.spread(streams)?, calls: calls.clone(), most_offered }))
    };
    match (calls.len() > 1).then(|| variant(calls.len())) {
        // With no room for more streams' workspaces, one stream still counts.
        None | Some(Err(Error::Unsupported(_))) => Ok(vec![variant(1)?]),
        Some(spread) => Ok(vec![variant(1)?, spread?]),
    }
}

fn search(lanes: &Lanes, run: &Located, most: usize) -> Result<(Solution, usize)> {
    let (call, count, gpu) = (ColumnMajor::of(run, 0), run.gemm.count() as i32, &lanes.gpu);
    let solutions = lanes.main.solutions(&call, count, most)?;
    // SAFETY: `Located::all` checked the run against buffers on this GPU, and the solutions are for its sizes.
    let solve = |index: usize| unsafe { lanes.main.solve(&call, count, &solutions[index]) };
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
    let slack = rounding * (run.gemm.product().alpha.abs() + run.gemm.product().beta.abs());
    let agrees_with_own_choice = |winner| {
        (0..winner).find_map(|index| output(index).ok()).is_none_or(|own: Numbers| {
            output(winner).is_ok_and(|c| (0..c.len()).all(|at| (c.get(at) - own.get(at)).abs() <= slack))
        })
    };
    let events = [gpu.new_timing_event()?, gpu.new_timing_event()?];
    let time = |&index: &usize, samples| least_us(gpu, &events, samples, || solve(index));

    // A solution can be fast because it is wrong, and must not cost the library its row.
    let mut entrants = Vec::from_iter(0..solutions.len());
    while let Some(winner) = race(entrants.clone(), time)? {
        if agrees_with_own_choice(winner) {
            return Ok((solutions[winner], solutions.len()));
        }
        entrants.retain(|&index| index != winner);
    }
    Err(Error::Unsupported(format!("the library has no {} kernel for {} on this GPU", call.dtype, run.gemm)))
}

/// None if the library refuses the call. They list some solutions that they then do.
fn least_us(
    gpu: &Gpu,
    [start, end]: &[Event; 2],
    samples: usize,
    solve: impl Fn() -> Result<()>,
) -> Result<Option<f64>> {
    let stream = &gpu.stream;
    // A first call loads the kernel.
    if solve().is_err() {
        gpu.runtime.forget_error();
        return stream.synchronize().map(|()| None);
    }
    let mut least_us = f64::INFINITY;
    for _ in 0..samples {
        let gate = stream.gate(GATE_PATIENCE)?;
        solve()?;
        stream.record(start)?;
        (0..CALLS_PER_SAMPLE).try_for_each(|_| solve())?;
        stream.record(end)?;
        gate.open();
        stream.synchronize()?;
        least_us = least_us.min(end.microseconds_since(start)?);
    }
    Ok(Some(least_us))
}

impl Contender for Searched<'_> {
    fn call(&self) -> Result<()> {
        self.spread.deal(self.calls.iter(), |handle, (run, solution)| {
            // SAFETY: as in `search`, and the buffers outlive `self`.
            unsafe { handle.solve(&ColumnMajor::of(run, 0), run.gemm.count() as i32, solution) }
        })
    }

    fn clock(&self) -> Clock<'_> {
        self.spread.lanes.clock(self.calls.len(), true)
    }

    fn note(&self) -> Option<String> {
        Some(format!(
            "solutions for a shape: up to {}; streams: {}",
            self.most_offered,
            self.spread.streams()
        ))
    }
}

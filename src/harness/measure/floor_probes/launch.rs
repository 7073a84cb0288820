//! The time of a launch that does almost nothing, among many in a row.

use super::probe::{Floor, FloorProbe};
use super::stopwatch::least_us;
use crate::backend::{Argument, Grid};
use crate::error::{Error, Result};
use crate::exec::Executable;
use crate::harness::implementation::Context;
use crate::harness::reference::operands::RandomOperands;
use crate::kernels::BIASES;
use crate::plan::Planner;
use crate::problem::Gemm;
use crate::sys::kernel::{BiasPairs, TYPE_F32};

const LAUNCHES_PER_SAMPLE: usize = 100;

pub fn measure(context: &Context, failed: &[String]) -> Result<Floor> {
    let (queue, mut candidates) = (&context.queue, Vec::new());
    let planner = Planner::avoiding(queue.device.arch()?, failed);
    let mut time = |name: &str, launch: &dyn Fn() -> Result<()>| {
        let in_a_row = || (0..LAUNCHES_PER_SAMPLE).try_for_each(|_| launch());
        let mut add =
            |us: f64, how| candidates.push((us / LAUNCHES_PER_SAMPLE as f64, format!("{name}{how}")));
        add(least_us(context, in_a_row)?, "");
        if let Some(gpu) = &context.gpu
            && let Ok(graph) = gpu.stream.capture(in_a_row)
        {
            // SAFETY: the launches' memory outlives this closure, and each sample waits for the stream.
            add(least_us(context, || unsafe { gpu.stream.replay(&graph) })?, ", in a graph");
        }
        Ok::<_, Error>(())
    };

    let operands = RandomOperands::new(&[Gemm::new(1, 1, 1, 1)?]);
    if let Ok(plan) = planner.plan(&operands.group) {
        let bound = Executable::bind_gemms(&plan, queue, operands.upload(queue.clone())?.problems()?, None)?;
        time("a 1x1x1 product", &|| bound.run())?;
    }
    if context.gpu.is_some() && planner.require_passed([&BIASES]).is_ok() {
        let no_biases = BiasPairs { sets: 0, gates: 1, hidden: 1, dtype: TYPE_F32, ..BiasPairs::default() };
        let grid = Grid::new(1, BIASES.threads, 0);
        // SAFETY: with no sets, every thread returns before it touches memory.
        let launch =
            || unsafe { queue.device.launch(queue.stream(), &BIASES, grid, Argument::BiasPairs(&no_biases)) };
        time("an empty kernel", &launch)?;
    }
    FloorProbe::Launch.best_of(candidates)
}

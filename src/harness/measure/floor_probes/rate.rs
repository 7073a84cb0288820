//! The matrix rate in one type: a large verified GEMM on a GPU, and multiply-adds on registers on a CPU.

use super::probe::{Floor, FloorProbe, FloorRequest};
use super::stopwatch::{least, least_us, wall_us};
use crate::arch::GpuArch;
use crate::error::{Error, Result};
use crate::exec::{BoundProblem, Executable};
use crate::harness::implementation::{
    Context, GemmTask, Implementation, Preferences, WAVEFILL, WholeGroup, registry, report_progress,
};
use crate::harness::measure::floor::Limits;
use crate::harness::reference::Reference;
use crate::harness::reference::operands::{DeviceOperands, RandomOperands};
use crate::kernels::Element;
use crate::plan::{Floors, Planner};
use crate::problem::{Dtype, Gemm, Product};

/// The largest product's N and K, and the least of its M.
const SIDE: usize = 4096;
/// The side of the largest tiles that libraries use.
const TILE: usize = 256;
/// The smallest product's sides are this many halvings below the largest's.
const MAX_HALVINGS: u32 = 5;
/// A product that takes this long is not doubled, so that a slow device is not kept for minutes.
const LONG_ENOUGH_US: f64 = 1500.0;
/// How many of an Lt library's kernels are searched. They are listed best first.
const SOLUTIONS: usize = 4;

type Call<'a> = Box<dyn Fn() -> Result<()> + 'a>;

pub fn measure(context: &Context, dtype: Dtype, request: &FloorRequest) -> Result<Floor> {
    let probe = FloorProbe::Rate(dtype);
    let Some(arch) = context.gpu_arch() else {
        let element = Element::of(dtype)?;
        let gflops = -least(|| Ok(-context.cpu.measure_peak(element)))?;
        return probe.best_of([(gflops, "multiply-adds on registers".into())]);
    };
    let operands_at = |halvings| {
        context.in_native_types(&[product(&arch, dtype, halvings)?]).map(|group| RandomOperands::new(&group))
    };
    let mut halvings = MAX_HALVINGS;
    while halvings > 0 && first_time_us(context, request, &operands_at(halvings)?)? < LONG_ENOUGH_US {
        halvings -= 1;
    }

    let operands = operands_at(halvings)?;
    let (reference, resident) = (Reference::new(&operands), operands.upload(context.queue.clone())?);
    let (gemm, limits) = (operands.group[0], Limits::of_gpu(&arch, dtype, &Floors::default()));
    let (mut candidates, mut reasons) = (Vec::new(), Vec::new());
    for name in &request.implementations {
        report_progress();
        let call = prepare(context, name, &request.failed, &resident, gemm, SOLUTIONS);
        let checked =
            call.and_then(|call| Ok((reference.check(&operands, &resident.output_of(&call)?).fault, call)));
        match checked {
            Ok((None, call)) => match gemm.flop() / least_us(context, call)? {
                rate if limits.is_credible_rate(rate) => {
                    candidates.push((rate / 1e3, format!("{name}, {gemm}")))
                }
                _ => reasons.push(format!("{name} is faster than the hardware can be")),
            },
            Ok((Some(fault), _)) => reasons.push(format!("{name} is wrong: {fault}")),
            Err(error) => reasons.push(skipped(context, name, error)?),
        }
    }
    probe.best_of(candidates).map_err(|_| Error::Unsupported(reasons.join("; ")))
}

/// Both operands run along K, which suits every library. The largest product's tiles fill the CUs in whole rounds.
fn product(arch: &GpuArch, dtype: Dtype, halvings: u32) -> Result<Gemm> {
    let across = SIDE / TILE;
    let down = (across..3 * across).find(|down| (down * across).is_multiple_of(arch.cus as usize));
    let [m, side] =
        [down.unwrap_or(2 * across) * TILE, SIDE].map(|size| (size >> halvings).next_multiple_of(16));
    Gemm::with_output(Product::new(m, side, side).trans_b(true), dtype, dtype.default_output())
}

/// Why an implementation is left out. It fails if the error has also ruined the device's context.
fn skipped(context: &Context, name: &str, error: Error) -> Result<String> {
    context.gpu.iter().for_each(|gpu| gpu.runtime.forget_error());
    context.queue.synchronize().map(|()| format!("{name}: {error}"))
}

/// The wall time of a call of the first implementation that runs. It only decides the product's size.
fn first_time_us(context: &Context, request: &FloorRequest, operands: &RandomOperands) -> Result<f64> {
    let resident = operands.upload(context.queue.clone())?;
    for name in &request.implementations {
        let time = |call: Call| {
            // The first call loads or compiles the kernel, and another program may delay one of the others.
            wall_us(context, &call)?;
            Ok(wall_us(context, &call)?.min(wall_us(context, &call)?))
        };
        match prepare(context, name, &request.failed, &resident, operands.group[0], 1).and_then(time) {
            Ok(us) => return Ok(us),
            Err(error) => skipped(context, name, error)?,
        };
    }
    Ok(f64::INFINITY)
}

fn prepare<'a>(
    context: &'a Context,
    name: &str,
    failed: &[String],
    resident: &DeviceOperands,
    gemm: Gemm,
    solutions: usize,
) -> Result<Call<'a>> {
    let (queue, gemms, buffers) = (&context.queue, &[gemm], resident.problems()?);
    if name == WAVEFILL.name() {
        let plan = Planner::avoiding(queue.device.arch()?, failed).plan(gemms)?;
        let bound = Executable::bind_gemms(&plan, queue, buffers, None)?;
        return Ok(Box::new(move || bound.run()));
    }
    let library =
        registry::named(name).ok_or_else(|| Error::Invalid("there is no such implementation".into()))?;
    let copies = vec![BoundProblem::all(gemms, queue, &buffers)?];
    // A search's winner is not verified within it, since the caller verifies the call.
    let group = WholeGroup { gemms, buffers: vec![buffers], flush_caches: None, verify: &|_, _| Ok(true) };
    let preferences = &Preferences { max_solutions: Some(solutions), ..Preferences::default() };
    let mut variants =
        library.prepare_gemms(context, GemmTask { copies, preferences, group: Some(&group) })?;
    let call = variants.swap_remove(0).swap_remove(0);
    Ok(Box::new(move || call.call()))
}

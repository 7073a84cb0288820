//! A group of GEMMs on our kernels.

use std::time::{Duration, Instant};

use statrs::statistics::{Data, Median};

use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::{Executable, ProblemBuffers};
use crate::harness::implementation::{Clock, Context, PreparedCall};
use crate::harness::store::{Basis, LaunchFacts};
use crate::plan::{Plan, Source};
use crate::problem::{Gemm, Product};

/// Past this, timestamps and a timeline would take more memory and time than they are worth.
const MAX_TRACED_BLOCKS: u32 = 1 << 20;
/// Calls that include planning are sampled for at least this long.
const MIN_REPLAN_SAMPLING_TIME: Duration = Duration::from_millis(50);
/// Enough that the one wait at the end is a small part of a sample.
const REPLAN_CALLS_PER_SAMPLE: u32 = 10;

pub struct BoundGemms<'a> {
    plan: Plan,
    bound: Executable,
    context: &'a Context,
    /// The buffers to bind again, if calls that include planning are to be timed.
    pub replan_buffers: Option<Vec<ProblemBuffers>>,
}

impl<'a> BoundGemms<'a> {
    pub fn new(
        context: &'a Context,
        plan: Plan,
        problems: Vec<ProblemBuffers>,
        row_counts: Option<&Buffer<i32>>,
    ) -> Result<Self> {
        let bound = Executable::bind_gemms(&plan, &context.queue, problems, row_counts)?;
        Ok(Self { bound, plan, context, replan_buffers: None })
    }
}

fn is_traceable(plan: &Plan) -> bool {
    (1..=MAX_TRACED_BLOCKS).contains(&plan.blocks())
}

pub fn modelled_facts(plan: &Plan, wants_timeline: bool) -> LaunchFacts {
    let occupancy = plan.occupancy();
    LaunchFacts {
        occupancy: occupancy.mean,
        ceiling: occupancy.ceiling,
        basis: Basis::Modelled,
        arch: plan.arch.name().into(),
        modelled_us: plan.modelled_us(),
        is_tuned: plan.source == Source::Tuned,
        timeline: (wants_timeline && is_traceable(plan)).then(|| plan.modelled_timeline()),
        stages: Vec::new(),
    }
}

/// Recasts a group as one mixture-of-experts layer. Returns the layer, each expert's row count, and the buffers.
pub fn as_experts(group: &[Gemm], problems: &[ProblemBuffers]) -> Result<(Gemm, Vec<i32>, ProblemBuffers)> {
    let unsupported = || {
        Error::Unsupported(
            "experts differ only in m, and here each operand must be a multiple of 256 bytes".into(),
        )
    };
    let mut experts = group.iter().zip(problems).filter(|(gemm, _)| !gemm.is_empty()).peekable();
    let &(first, first_buffers) = experts.peek().ok_or_else(unsupported)?;
    // A layer has one bias and fixed strides, but each problem of a group may have different ones.
    if first.product().bias.is_some() || first.product().strides != Default::default() {
        return Err(Error::Unsupported("here experts take no bias and no strides".into()));
    }
    let without_rows = |gemm: &Gemm| Product { m: 0, count: 1, ..*gemm.product() };
    let (mut row_counts, mut next) = (Vec::new(), first_buffers.operands.as_ref().map(Buffer::as_ptr));
    for (gemm, buffers) in experts {
        let is_contiguous = buffers.operands.as_ref().map(Buffer::as_ptr) == next;
        if !is_contiguous || gemm.product().trans_a || without_rows(gemm) != without_rows(first) {
            return Err(unsupported());
        }
        let bytes = gemm
            .strides()
            .zip(gemm.stored_dtypes())
            .map(|(stride, dtype)| gemm.count() * stride * dtype.bytes());
        next = next.zip(bytes).map(|(start, bytes)| start.wrapping_add(bytes));
        row_counts.resize(row_counts.len() + gemm.count(), gemm.m() as i32);
    }
    let m = row_counts.iter().map(|&rows| rows as usize).sum();
    Ok((first.with(Product { m, ..without_rows(first) })?, row_counts, first_buffers.clone()))
}

impl PreparedCall for BoundGemms<'_> {
    fn call(&self) -> Result<()> {
        self.bound.run()
    }

    fn poison_scratch(&self) -> Result<()> {
        self.bound.poison_scratch()
    }

    fn clock(&self) -> Clock<'_> {
        self.context.clock(self.bound.launches(), true)
    }

    fn launch_facts(&self, wants_timeline: bool) -> Result<Option<LaunchFacts>> {
        let plan = &self.plan;
        let measured = match self.context.queue.device.ticks_per_us()?.filter(|_| is_traceable(plan)) {
            Some(ticks_per_us) => {
                plan.measured_timeline(&self.bound.trace()?.pop().unwrap_or_default(), ticks_per_us)
            }
            None => None,
        };
        let mut facts = modelled_facts(plan, wants_timeline && measured.is_none());
        if let Some(timeline) = measured {
            facts.occupancy =
                timeline.mean_blocks() * plan.arch.cu_fraction(plan.threads) / f64::from(plan.arch.cus());
            (facts.basis, facts.timeline) = (Basis::Measured, wants_timeline.then_some(timeline));
        }
        Ok(Some(facts))
    }

    fn with_planning_us(&self) -> Result<Option<[f64; 2]>> {
        let Some(problems) = &self.replan_buffers else { return Ok(None) };
        let (planner, queue) = (self.context.planner()?, &self.context.queue);
        let call =
            || Executable::bind_gemms(&planner.plan(&self.plan.group)?, queue, problems.clone(), None)?.run();
        let sample = |call: &dyn Fn() -> Result<()>| {
            let start = Instant::now();
            (0..REPLAN_CALLS_PER_SAMPLE).try_for_each(|_| call()).and_then(|()| queue.synchronize())?;
            Ok::<_, Error>(start.elapsed().as_secs_f64() * 1e6 / f64::from(REPLAN_CALLS_PER_SAMPLE))
        };
        let (began, mut replanned, mut plain) = (Instant::now(), Vec::new(), Vec::new());
        while plain.len() < 3 || began.elapsed() < MIN_REPLAN_SAMPLING_TIME {
            replanned.push(sample(&call)?);
            plain.push(sample(&|| self.bound.run())?);
        }
        Ok(Some([replanned, plain].map(|samples| Data::new(samples).median())))
    }

    fn note(&self) -> Option<String> {
        (self.plan.source == Source::Tuned).then(|| "tuned".into())
    }

    fn repeats_exactly(&self) -> bool {
        true
    }
}

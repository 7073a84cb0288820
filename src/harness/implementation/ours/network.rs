//! A network on our kernels.

use std::sync::Arc;

use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::Executable;
use crate::harness::implementation::{Clock, Context, NetworkTask, PreparedCall};
use crate::harness::store::{Basis, LaunchFacts, Stage};
use crate::net::{ImageLayout, Memory};
use crate::plan::{LayerLaunch, SequencePlan, Source, TunedChoice};
use crate::sys::kernel::Timestamp;

pub struct BoundNetwork<'a> {
    plan: SequencePlan,
    executable: Executable,
    queue: Arc<Queue>,
    scratch: Buffer<u8>,
    context: &'a Context,
}

impl<'a> BoundNetwork<'a> {
    pub fn new(context: &'a Context, task: &NetworkTask, tuned: Option<&TunedChoice>) -> Result<Self> {
        let planner = context.planner()?;
        let program = task.graph.lower(ImageLayout::Vectorized, task.dtype)?;
        let tuned = match tuned {
            Some(TunedChoice::Recurrence(choice)) => {
                planner.with_recurrent_choice(&program.plan(planner)?, choice)
            }
            Some(TunedChoice::Network(winners)) => Some(program.plan(&planner.with_winners(winners))?),
            _ => None,
        };
        let plan = tuned.map_or_else(|| program.plan(planner), Ok)?;
        Self::of_plan(
            context,
            plan,
            &task.queue,
            &program.allocate(&task.queue, &task.inputs, &task.outputs)?,
        )
    }

    /// `plan` may have only some of the network's launches.
    pub fn of_plan(
        context: &'a Context,
        plan: SequencePlan,
        queue: &Arc<Queue>,
        memory: &Memory,
    ) -> Result<Self> {
        let executable = Executable::bind_network(&plan, queue, &memory.storages)?.recorded()?;
        Ok(Self { plan, executable, queue: queue.clone(), scratch: memory.scratch.clone(), context })
    }
}

/// A launch's time in microseconds, and its mean number of resident blocks over that time.
type LaunchLoad = (f64, f64);

fn facts(plan: &SequencePlan, loads: &[LaunchLoad], basis: Basis) -> LaunchFacts {
    let (arch, all) = (&plan.arch, || plan.launches.iter().zip(loads));
    let cu_fraction = |launch: &LayerLaunch| arch.cu_fraction(launch.threads);
    let mean = |blocks_per_cu: &dyn Fn(&LayerLaunch, f64) -> f64| {
        let weighted =
            all().map(|(launch, &(us, blocks))| us * blocks_per_cu(launch, blocks) * cu_fraction(launch));
        weighted.sum::<f64>() / loads.iter().map(|(us, _)| us).sum::<f64>()
    };
    let stage = |(launch, &(time_us, _)): (&LayerLaunch, &LaunchLoad)| Stage {
        layers: Vec::from_iter(launch.steps.iter().map(|&step| plan.steps[step].name.as_str())).join(" + "),
        kernel: launch.entry.name.into(),
        blocks: launch.blocks,
        time_us,
    };
    LaunchFacts {
        occupancy: mean(&|_, blocks| blocks / f64::from(arch.cus())),
        ceiling: mean(&|launch, _| launch.resident_blocks.into()),
        basis,
        arch: arch.name().into(),
        modelled_us: plan.modelled_us(),
        is_tuned: plan.source() == Source::Tuned,
        timeline: None,
        stages: all().map(stage).collect(),
    }
}

pub fn modelled_network_facts(plan: &SequencePlan) -> LaunchFacts {
    let load = |launch: &LayerLaunch| {
        let capacity = f64::from(launch.resident_blocks * plan.arch.cus());
        (launch.modelled_us, launch.modelled_fill(&plan.arch) * capacity)
    };
    facts(plan, &Vec::from_iter(plan.launches.iter().map(load)), Basis::Modelled)
}

/// A launch's time runs from the previous launch's end to its own. Returns `None` if the clock is too coarse.
fn measured_loads(traces: &[Vec<Timestamp>], ticks_per_us: f64) -> Option<Vec<LaunchLoad>> {
    // Only the clock's low word is kept, so times are taken as differences.
    let origin = traces.first()?.first()?.start;
    let us = |ticks: u32| f64::from(ticks.wrapping_sub(origin).cast_signed()) / ticks_per_us;
    let mut last_end = traces[0].iter().map(|timestamp| us(timestamp.start)).reduce(f64::min)?;
    let load = |timestamps: &Vec<Timestamp>| {
        let end = timestamps.iter().map(|timestamp| us(timestamp.end)).reduce(f64::max)?;
        let duration = end - std::mem::replace(&mut last_end, end);
        let busy: f64 = timestamps.iter().map(|timestamp| us(timestamp.end) - us(timestamp.start)).sum();
        (duration > 0.0).then(|| (duration, busy / duration))
    };
    traces.iter().map(load).collect()
}

impl PreparedCall for BoundNetwork<'_> {
    fn call(&self) -> Result<()> {
        self.executable.run()
    }

    fn poison_scratch(&self) -> Result<()> {
        self.executable.poison_scratch()?;
        self.queue.fill(&self.scratch, self.plan.dtype.poison())
    }

    fn clock(&self) -> Clock<'_> {
        self.context.clock(self.executable.launches(), !self.executable.is_slower_in_graphs())
    }

    fn launch_facts(&self, _: bool) -> Result<Option<LaunchFacts>> {
        let measured = match self.queue.device.ticks_per_us()? {
            Some(ticks_per_us) => measured_loads(&self.executable.trace()?, ticks_per_us),
            None => None,
        };
        let launch_facts = measured.map_or_else(
            || modelled_network_facts(&self.plan),
            |loads| facts(&self.plan, &loads, Basis::Measured),
        );
        Ok(Some(launch_facts))
    }

    fn note(&self) -> Option<String> {
        let overlapped = if self.executable.overlaps { ", overlapped" } else { "" };
        let mut note = format!("launches: {}{overlapped}", self.executable.launches());
        let planned = self.plan.recurrences().filter(|recurrence| recurrence.tiling.is_none()).count();
        match self.plan.recurrences().next() {
            Some(_) if self.executable.stepwise_layers() > planned => {
                note += "; a GEMM for each step, since the GPU cannot keep the blocks together"
            }
            first => note.extend(first.map(|recurrence| format!("; {}", recurrence.choice()))),
        }
        if self.plan.source() == Source::Tuned {
            note += "; tuned";
        }
        Some(note)
    }

    fn repeats_exactly(&self) -> bool {
        true
    }
}

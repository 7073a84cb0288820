//! Times one launch in several configurations, in the worker process. Nothing is verified, since no result is used.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::rotation::{Copies, Rotation};
use super::timer::{SAMPLE_US, Timer, Variant};
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::Executable;
use crate::harness::implementation::{Clock, Context, PreparedCall, report_progress};
use crate::harness::reference::operands::RandomOperands;
use crate::harness::workload::NetworkSpec;
use crate::net::ImageLayout;
use crate::plan::{Configuration, Planner, Subject, TunedChoice};
use crate::problem::{Dtype, Gemm};

/// This many configurations are bound at once, and sampled in turn. Each holds a workspace.
pub const INTERLEAVED: usize = 16;
/// A GPU's own clock needs shorter samples than the host's, which leaves time for more shapes.
const GPU_SAMPLE_US: f64 = 500.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launch {
    Gemms(Vec<Gemm>),
    /// `index` counts the network's launches of convolutions and its recurrent layers.
    Layer {
        network: NetworkSpec,
        dtype: Dtype,
        index: usize,
    },
}

#[derive(Serialize, Deserialize)]
pub struct TimingRequest {
    pub launch: Launch,
    pub choices: Vec<TunedChoice>,
    pub samples: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Timings {
    /// For each choice, the lower quartile of its samples, or the least of under four. None if the device cannot run it.
    pub times_us: Vec<Option<f64>>,
    /// The time spent sampling, without binding and compiling.
    pub seconds: f64,
}

struct Bound<'a>(Executable, &'a Context);

impl PreparedCall for Bound<'_> {
    fn call(&self) -> Result<()> {
        self.0.run()
    }

    fn clock(&self) -> Clock<'_> {
        self.1.clock(self.0.launches(), !self.0.is_slower_in_graphs())
    }
}

fn no_such_launch() -> Error {
    Error::Invalid("the network has no such launch".into())
}

impl Launch {
    pub fn subject(&self, planner: &Planner) -> Result<Subject> {
        match self {
            Self::Gemms(gemms) => planner.subject_of_group(gemms),
            Self::Layer { network, dtype, index } => {
                let plan = network.plan(planner, *dtype)?;
                let launch = plan.configurable().nth(*index).ok_or_else(no_such_launch)?;
                Ok(planner.subject_of_launch(launch))
            }
        }
    }
}

impl TimingRequest {
    pub fn run(&self, context: &Context) -> Result<Timings> {
        let (planner, queue) = (context.planner()?, &context.queue);
        let gemms = if let Launch::Gemms(gemms) = &self.launch { &gemms[..] } else { &[] };
        let operands = RandomOperands::new(gemms);
        let copies = Copies::new(&operands, queue, Rotation::of(gemms, None), true)?;
        let &Launch::Layer { ref network, dtype, index } = &self.launch else {
            return self.time(context, &copies, &planner.subject_of_group(gemms)?, &|configuration| {
                let Configuration::Products(plan, _) = configuration else { unreachable!("they are GEMMs") };
                Executable::bind_gemms(&plan, queue, copies.all[0].problems()?, None)
            });
        };
        let graph = network.graph()?;
        let program = graph.lower(ImageLayout::Vectorized, dtype)?;
        let plan = program.plan(planner)?;
        let launch = plan.configurable().nth(index).ok_or_else(no_such_launch)?;
        let random = |elements| RandomOperands::for_network(dtype, elements, 0).a;
        let tensors = |ids: &[usize]| -> Result<Vec<Buffer<u8>>> {
            ids.iter().map(|&id| queue.upload(random(graph.sizes(id).iter().product()).bytes())).collect()
        };
        let memory = program.allocate(queue, &tensors(&graph.inputs)?, &tensors(&graph.outputs)?)?;
        // The launches that would write this one's inputs do not run, and leftover bits could be slow denormals.
        queue.write(&memory.scratch, random(memory.scratch.len() / dtype.bytes()).bytes())?;
        self.time(context, &copies, &planner.subject_of_launch(launch), &|configuration| {
            let is_persistent =
                matches!(&configuration, Configuration::Recurrence(plan) if plan.tiling.is_some());
            let bound = Executable::bind_network(
                &planner.isolate(&plan, launch, configuration),
                queue,
                &memory.storages,
            )?;
            match is_persistent && bound.stepwise_layers() > 0 {
                true => Err(Error::Unsupported("the GPU cannot keep its blocks together".into())),
                false => Ok(bound),
            }
        })
    }

    fn time(
        &self,
        context: &Context,
        copies: &Copies,
        subject: &Subject,
        bind: &dyn Fn(Configuration) -> Result<Executable>,
    ) -> Result<Timings> {
        let (planner, mut timings) = (context.planner()?, Timings { times_us: Vec::new(), seconds: 0.0 });
        let sample_us = if context.gpu.is_some() { GPU_SAMPLE_US } else { SAMPLE_US };
        let prepare = |choice| {
            let bound = match planner.configuration(subject, choice).map(bind) {
                None | Some(Err(Error::Unsupported(_))) => return Ok(None),
                Some(bound) => bound?,
            };
            // The first call may compile the kernel.
            bound.run().and_then(|()| context.queue.synchronize())?;
            report_progress();
            Ok(Some(Variant { each: vec![Box::new(Bound(bound, context))], copies }))
        };
        for choices in self.choices.chunks(INTERLEAVED) {
            let variants = choices.iter().map(prepare).collect::<Result<Vec<_>>>()?;
            let began = Instant::now();
            let timers = variants
                .iter()
                .flatten()
                .map(|variant| Ok((Timer::with_samples_of(sample_us, variant)?, variant, Vec::new())));
            let mut timers = timers.collect::<Result<Vec<_>>>()?;
            for _ in 0..self.samples {
                for (timer, variant, samples) in &mut timers {
                    samples.push(timer.sample(variant)?.call_us);
                }
                report_progress();
            }
            timings.seconds += began.elapsed().as_secs_f64();
            // Interference only ever adds time.
            let mut quartiles = timers.into_iter().map(|(.., mut samples)| {
                samples.sort_by(f64::total_cmp);
                samples[samples.len() / 4]
            });
            let times = variants.iter().map(|variant| variant.as_ref().and_then(|_| quartiles.next()));
            timings.times_us.extend(times.map(|us| us.filter(|&us| us > 0.0)));
        }
        // An RNN whose blocks timed out has a time that means nothing.
        context.queue.synchronize().map(|()| timings)
    }
}

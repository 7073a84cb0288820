//! Runs, on our kernels, the layers of a network that a baseline's library lacks.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use crate::backend::gpu::Gpu;
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::Executable;
use crate::harness::implementation::{NetworkTask, Site};
use crate::net::{Program, Style};
use crate::plan::Planner;
use crate::problem::{Arithmetic, Clamp, Layout, Op, Place, Step, Tensor};

/// A baseline's memory, and our kernels for the layers that its library lacks.
pub struct FallbackExecutor<'a> {
    pub program: Program,
    pub planner: &'a Planner,
    pub site: Site<'a>,
    pub queue: Arc<Queue>,
    pub storages: RefCell<Vec<Buffer<u8>>>,
    pub scratch: Buffer<u8>,
}

impl<'a> FallbackExecutor<'a> {
    pub fn new(task: &NetworkTask, style: Style, planner: &'a Planner, site: Site<'a>) -> Result<Self> {
        let program = task.graph.lower(style, task.dtype)?;
        let memory = program.allocate(&task.queue, &task.inputs, &task.outputs)?;
        Ok(Self {
            program,
            planner,
            site,
            queue: task.queue.clone(),
            storages: memory.storages.into(),
            scratch: memory.scratch,
        })
    }

    /// It lasts as long as the workshop.
    pub fn store(&self, buffer: Buffer<u8>, layout: Layout) -> Place {
        let mut storages = self.storages.borrow_mut();
        storages.push(buffer);
        Place { storage: storages.len() - 1, layout, spare: 0 }
    }

    /// New memory for an image.
    pub fn image(&self, style: Style, sizes: &[usize]) -> Result<Place> {
        let ((layout, spare), dtype) = (style.layout(sizes, self.program.dtype), self.program.dtype);
        let bytes = layout.len() / sizes[1] * (sizes[1] + spare) * dtype.bytes();
        Ok(Place { spare, ..self.store(Buffer::new(&self.queue.device, bytes)?, layout) })
    }

    /// From its first element on.
    pub fn memory_of(&self, place: &Place) -> Result<Buffer<u8>> {
        self.storages.borrow()[place.storage]
            .slice(place.layout.offset as usize * self.program.dtype.bytes()..)
    }

    /// None of them waits for another.
    pub fn launch(&self, steps: Vec<Step>) -> Result<Executable> {
        let level = 0..steps.len();
        self.bind(steps, &[level])
    }

    pub fn bind(&self, steps: Vec<Step>, levels: &[Range<usize>]) -> Result<Executable> {
        let plan = self.planner.plan_steps(steps.into(), levels, self.program.dtype)?;
        Executable::bind_network(&plan, &self.queue, &self.storages.borrow())
    }

    /// A pool on our kernels, between copies where it is not in our layout.
    pub fn pool(&self, step: &Step) -> Result<Executable> {
        let is_ours = |place| Style::Pieces.is_image(place, self.program.dtype);
        if is_ours(&step.inputs[0]) && is_ours(&step.output) {
            return self.launch(vec![step.clone()]);
        }
        let [input, output] =
            [&step.inputs[0], &step.output].map(|own| self.image(Style::Pieces, own.sizes()));
        let (input, output, name) = (input?, output?, || step.name.clone());
        let steps = vec![
            Step::copy(name(), step.inputs[0].clone(), input.clone()),
            Step { inputs: vec![input], output: output.clone(), ..step.clone() },
            Step::copy(name(), output, step.output.clone()),
        ];
        self.bind(steps, &[0..1, 1..2, 2..3])
    }

    /// A convolution's, in the network's type, with zeros for the spare channels.
    pub fn bias_of(&self, step: &Step) -> Result<Place> {
        let Op::Convolution(_, filters) = &step.op else { unreachable!("no other has one") };
        let padded = [filters.shifts.clone(), vec![0.0; step.output.spare]].concat();
        let bytes = Tensor::new(&[padded.len()], padded, false).to_bytes(self.program.dtype);
        let sizes = [vec![filters.count()], vec![1; step.output.sizes().len() - 2]].concat();
        Ok(self.store(self.queue.upload(&bytes)?, Layout::dense(&sizes)))
    }

    pub fn poison_scratch(&self) -> Result<()> {
        self.queue.fill(&self.scratch, self.program.dtype.poison())
    }

    pub fn gpu(&self) -> &'a Gpu {
        self.site.gpu().expect("a library of layers runs nowhere else")
    }
}

pub fn has_epilogue(step: &Step) -> bool {
    let has_bias =
        matches!(&step.op, Op::Convolution(_, filters) if filters.shifts.iter().any(|&shift| shift != 0.0));
    has_bias || step.inputs.len() > 1 || step.clamp != Clamp::NONE
}

/// All that follows a convolution's sums, in one pass over them.
pub fn epilogue(step: &Step, sums: &Place, bias: Place) -> Step {
    let inputs = [sums.clone(), bias].into_iter().chain(step.inputs.get(1).cloned()).collect();
    let (name, output) = (step.name.clone(), step.output.clone());
    Step { clamp: step.clamp, ..Step::new(name, Op::Map(Arithmetic::Add), inputs, output) }
}

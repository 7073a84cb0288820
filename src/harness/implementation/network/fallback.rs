//! Runs, on our kernels, the layers of a network that a baseline's library lacks.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use crate::backend::gpu::Gpu;
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::Executable;
use crate::harness::implementation::{Context, NetworkTask};
use crate::net::{ImageLayout, Program};
use crate::plan::Planner;
use crate::problem::{Arithmetic, Clamp, Layout, Op, Placement, Step, Tensor, Unary};

/// A baseline's memory, and our kernels for the layers that its library lacks.
pub struct FallbackExecutor<'a> {
    pub program: Program,
    pub planner: &'a Planner,
    pub context: &'a Context,
    pub queue: Arc<Queue>,
    pub storages: RefCell<Vec<Buffer<u8>>>,
    pub scratch: Buffer<u8>,
}

impl<'a> FallbackExecutor<'a> {
    pub fn new(context: &'a Context, task: &NetworkTask, images: ImageLayout) -> Result<Self> {
        let planner = context.planner()?;
        let program = task.graph.lower(images, task.dtype)?;
        let memory = program.allocate(&task.queue, &task.inputs, &task.outputs)?;
        let (storages, scratch) = (memory.storages.into(), memory.scratch);
        Ok(Self { program, planner, context, queue: task.queue.clone(), storages, scratch })
    }

    /// Keeps `buffer` alive for as long as the executor, and makes it addressable by steps.
    pub fn store(&self, buffer: Buffer<u8>, layout: Layout) -> Placement {
        let mut storages = self.storages.borrow_mut();
        storages.push(buffer);
        Placement { storage: storages.len() - 1, layout, padding_channels: 0, integer: None }
    }

    /// Allocates an image.
    pub fn image(&self, images: ImageLayout, sizes: &[usize]) -> Result<Placement> {
        let ((layout, spare), dtype) = (images.layout(sizes, self.program.dtype), self.program.dtype);
        let bytes = layout.len() / sizes[1] * (sizes[1] + spare) * dtype.bytes();
        let place = self.store(Buffer::new(&self.queue.device, bytes)?, layout);
        Ok(Placement { padding_channels: spare, ..place })
    }

    /// The memory of `place`, from its first element on.
    pub fn memory_of(&self, place: &Placement) -> Result<Buffer<u8>> {
        self.storages.borrow()[place.storage]
            .slice(place.layout.offset as usize * self.program.dtype.bytes()..)
    }

    /// Binds steps that do not depend on each other.
    pub fn launch(&self, steps: Vec<Step>) -> Result<Executable> {
        let level = 0..steps.len();
        self.bind(steps, &[level])
    }

    fn bind(&self, steps: Vec<Step>, levels: &[Range<usize>]) -> Result<Executable> {
        let plan = self.planner.plan_steps(steps.into(), levels, self.program.dtype)?;
        Executable::bind_network(&plan, &self.queue, &self.storages.borrow())
    }

    /// A pool on our kernels, with copies before and after it if its tensors are not in our layout.
    pub fn pool(&self, step: &Step) -> Result<Executable> {
        let has_kernels = |place| ImageLayout::Vectorized.is_image(place, self.program.dtype);
        if has_kernels(&step.inputs[0]) && has_kernels(&step.output) {
            return self.launch(vec![step.clone()]);
        }
        let [input, output] =
            [&step.inputs[0], &step.output].map(|place| self.image(ImageLayout::Vectorized, place.sizes()));
        let (input, output, name) = (input?, output?, || step.name.clone());
        let steps = vec![
            Step::copy(name(), step.inputs[0].clone(), input.clone()),
            Step { inputs: vec![input], output: output.clone(), ..step.clone() },
            Step::copy(name(), output, step.output.clone()),
        ];
        self.bind(steps, &[0..1, 1..2, 2..3])
    }

    /// Uploads a convolution's bias in the network's type, with zeros for the padding channels.
    pub fn bias_of(&self, step: &Step) -> Result<Placement> {
        let Op::Convolution(_, filters) = &step.op else { unreachable!("only a convolution has a bias") };
        let padded = [filters.shifts.clone(), vec![0.0; step.output.padding_channels]].concat();
        let bytes = Tensor::new(&[padded.len()], padded, false).to_bytes(self.program.dtype);
        let sizes = [vec![filters.count()], vec![1; step.output.sizes().len() - 2]].concat();
        Ok(self.store(self.queue.upload(&bytes)?, Layout::dense(&sizes)))
    }

    pub fn poison_scratch(&self) -> Result<()> {
        self.queue.fill(&self.scratch, self.program.dtype.poison())
    }

    pub fn gpu(&self) -> &'a Gpu {
        self.context.gpu.as_ref().expect("MIOpen and cuDNN run only on GPUs")
    }
}

/// The clamp that ends a convolution. None if an activation comes before it, which the libraries are not asked to fuse.
pub fn library_clamp(step: &Step) -> Option<Clamp> {
    (step.activation == Unary::IDENTITY).then_some(step.clamp)
}

pub fn has_epilogue(step: &Step) -> bool {
    let has_bias =
        matches!(&step.op, Op::Convolution(_, filters) if filters.shifts.iter().any(|&shift| shift != 0.0));
    has_bias || step.inputs.len() > 1 || library_clamp(step) != Some(Clamp::NONE)
}

/// One pass that applies a convolution's bias, residual, activation and clamp to its sums.
pub fn epilogue(step: &Step, sums: &Placement, bias: Placement) -> Step {
    let inputs = [sums.clone(), bias].into_iter().chain(step.inputs.get(1).cloned()).collect();
    let (name, output) = (step.name.clone(), step.output.clone());
    Step {
        activation: step.activation,
        clamp: step.clamp,
        ..Step::new(name, Op::Map(Arithmetic::Add), inputs, output)
    }
}

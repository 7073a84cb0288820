//! Whole networks: on our kernels, with their GEMMs on a BLAS, on a vendor's library of layers, and on the CPU.

mod branches;
mod cpu;
mod cpu_recurrent;
mod cudnn;
mod dnn;
mod layers;
mod miopen;
mod ours;
mod products;
mod rnn;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

pub use branches::{MOST_STREAMS, prepare as on_dnn};
pub use cpu::{Cpu, Executor};
pub use dnn::{Dnn, load as load_dnn};
pub use ours::{Ours, modelled_network};
pub use products::{Multiplier, prepare as on_blas};
pub use rnn::prepare as on_dnn_as_a_whole;

use super::Site;
use crate::backend::gpu::Gpu;
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::Sequence;
use crate::net::{Graph, Program, SeededRnn, Style};
use crate::plan::Planner;
use crate::problem::{Arithmetic, Clamp, Dtype, Layout, Op, Place, Step, Tensor};

/// A network, and where its inputs and outputs are.
pub struct NetworkTask<'a> {
    pub graph: &'a Graph,
    /// What the graph was made from, if it is one RNN.
    pub rnn: Option<&'a SeededRnn>,
    pub dtype: Dtype,
    pub queue: Arc<Queue>,
    pub inputs: Vec<Buffer<u8>>,
    pub outputs: Vec<Buffer<u8>>,
    /// How far two of a library's ways to compute one layer may differ, as a share of its largest value.
    pub layer_tolerance: f64,
}

/// A baseline's memory, and our kernels for the layers that its library lacks.
struct FallbackExecutor<'a> {
    program: Program,
    planner: &'a Planner,
    site: Site<'a>,
    queue: Arc<Queue>,
    storages: RefCell<Vec<Buffer<u8>>>,
    scratch: Buffer<u8>,
}

impl<'a> FallbackExecutor<'a> {
    fn new(task: &NetworkTask, style: Style, planner: &'a Planner, site: Site<'a>) -> Result<Self> {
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
    fn store(&self, buffer: Buffer<u8>, layout: Layout) -> Place {
        let mut storages = self.storages.borrow_mut();
        storages.push(buffer);
        Place { storage: storages.len() - 1, layout, spare: 0 }
    }

    /// New memory for an image.
    fn image(&self, style: Style, sizes: &[usize]) -> Result<Place> {
        let ((layout, spare), dtype) = (style.layout(sizes, self.program.dtype), self.program.dtype);
        let bytes = layout.len() / sizes[1] * (sizes[1] + spare) * dtype.bytes();
        Ok(Place { spare, ..self.store(Buffer::new(&self.queue.device, bytes)?, layout) })
    }

    /// From its first element on.
    fn memory_of(&self, place: &Place) -> Result<Buffer<u8>> {
        self.storages.borrow()[place.storage]
            .slice(place.layout.offset as usize * self.program.dtype.bytes()..)
    }

    /// None of them waits for another.
    fn launch(&self, steps: Vec<Step>) -> Result<Sequence> {
        let level = 0..steps.len();
        self.bind(steps, &[level])
    }

    fn bind(&self, steps: Vec<Step>, levels: &[Range<usize>]) -> Result<Sequence> {
        let plan = self.planner.plan_steps(steps.into(), levels, self.program.dtype)?;
        Sequence::bind(&plan, &self.queue, &self.storages.borrow())
    }

    /// A pool on our kernels, between copies where it is not in our layout.
    fn pool(&self, step: &Step) -> Result<Sequence> {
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
    fn bias_of(&self, step: &Step) -> Result<Place> {
        let Op::Convolution(_, filters) = &step.op else { unreachable!("no other has one") };
        let padded = [filters.shifts.clone(), vec![0.0; step.output.spare]].concat();
        let bytes = Tensor::new(&[padded.len()], padded, false).to_bytes(self.program.dtype);
        let sizes = [vec![filters.count()], vec![1; step.output.sizes().len() - 2]].concat();
        Ok(self.store(self.queue.upload(&bytes)?, Layout::dense(&sizes)))
    }

    fn forget(&self) -> Result<()> {
        self.queue.fill(&self.scratch, self.program.dtype.poison())
    }

    fn gpu(&self) -> &'a Gpu {
        self.site.gpu().expect("a library of layers runs nowhere else")
    }
}

fn has_epilogue(step: &Step) -> bool {
    let has_bias =
        matches!(&step.op, Op::Convolution(_, filters) if filters.shifts.iter().any(|&shift| shift != 0.0));
    has_bias || step.inputs.len() > 1 || step.clamp != Clamp::NONE
}

/// All that follows a convolution's sums, in one pass over them.
fn epilogue(step: &Step, sums: &Place, bias: Place) -> Step {
    let inputs = [sums.clone(), bias].into_iter().chain(step.inputs.get(1).cloned()).collect();
    let (name, output) = (step.name.clone(), step.output.clone());
    Step { clamp: step.clamp, ..Step::new(name, Op::Map(Arithmetic::Add), inputs, output) }
}

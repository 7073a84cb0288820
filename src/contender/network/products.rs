//! A network with its GEMMs on a BLAS, as the papers compare it. Each level's windows are laid out in one launch,
//! its products go to the library as a group, and one more launch finishes them.

use std::rc::Rc;

use super::{NetworkTask, Workshop, epilogue, has_epilogue};
use crate::contender::{Clock, Contender, Variants};
use crate::device::Buffer;
use crate::device::gpu::Gpu;
use crate::error::{Error, Result};
use crate::net::Style;
use crate::ops::{Located, Sequence, Views, packed_filters};
use crate::plan::{Packing, Planner};
use crate::problem::{Activation, Bias, Clamp, Gemm, Layout, Op, Operands, Product, Step};

/// A way to drive a library on a group of products.
pub struct Multiplier<'a, 'b> {
    pub prepare: &'b dyn Fn(Vec<Located>) -> Result<Variants<'a>>,
    /// Whether it may have a bias and ReLU of its own.
    pub fuses: bool,
}

/// A convolution's sums, as a product whose C is its output.
pub(super) struct Multiplication<'s> {
    pub step: &'s Step,
    pub product: Product,
    pub a: Buffer<u8>,
    pub b: Buffer<u8>,
}

/// Independent convolutions, from their laid-out windows on.
pub(super) struct Multiplied<'a> {
    variants: Variants<'a>,
    epilogues: Sequence,
}

struct Levels<'a> {
    /// With all that comes before the level's products.
    levels: Vec<(Sequence, Option<Multiplied<'a>>)>,
    workshop: Workshop<'a>,
}

/// Every level in the same one of the library's variants.
struct Variant<'a>(Rc<Levels<'a>>, usize);

impl<'a> Multiplied<'a> {
    pub fn new(workshop: &Workshop, all: &[Multiplication], multiplier: &Multiplier<'a, '_>) -> Result<Self> {
        let (mut group, mut members, mut epilogues) = (Vec::new(), Vec::new(), Vec::new());
        for &Multiplication { step, mut product, ref a, ref b } in all {
            let (bias, is_plain) = (workshop.bias_of(step)?, product.count == 1 && step.inputs.len() == 1);
            let is_fused = multiplier.fuses
                && is_plain
                && has_epilogue(step)
                && [Clamp::NONE, Clamp::RELU].contains(&step.clamp);
            if is_fused {
                product.bias = Some(Bias::PerColumn);
                product.activation = (step.clamp == Clamp::RELU).then_some(Activation::Relu);
            }
            let operands = Operands { a: a.clone(), b: b.clone(), c: workshop.memory_of(&step.output)? };
            members.push(Views { operands, bias: is_fused.then(|| workshop.memory_of(&bias)).transpose()? });
            group.push(Gemm::of(product, workshop.program.dtype)?);
            epilogues.extend((has_epilogue(step) && !is_fused).then(|| epilogue(step, &step.output, bias)));
        }
        match (multiplier.prepare)(Located::all(&group, &workshop.queue, &members)?) {
            Err(Error::Unsupported(_)) if multiplier.fuses => {
                Self::new(workshop, all, &Multiplier { fuses: false, ..*multiplier })
            }
            variants => Ok(Self { variants: variants?, epilogues: workshop.launch(epilogues)? }),
        }
    }

    fn variant(&self, wanted: usize) -> &dyn Contender {
        &*self.variants[wanted.min(self.variants.len() - 1)]
    }

    pub fn call(&self, variant: usize) -> Result<()> {
        self.variant(variant).call().and_then(|()| self.epilogues.run())
    }
}

pub fn prepare<'a>(
    task: &NetworkTask,
    planner: &'a Planner,
    gpu: &'a Gpu,
    multiplier: &Multiplier<'a, '_>,
) -> Result<Variants<'a>> {
    let (workshop, dtype) = (Workshop::new(task, Style::Pieces, planner, gpu)?, task.dtype);
    let program = &workshop.program;
    // None where the image is that matrix already.
    let matrix = |step: &Step| {
        let gemm = Packing::of(step, dtype)?.gemm().ok()?;
        let is_there = step.op.window()?.is_pointwise()
            || (step.op.window()?.is_whole()
                && gemm.count() == 1
                && step.inputs[0].padded().reach().len() == gemm.elements().a);
        (!is_there).then(|| gemm.elements().a * dtype.bytes())
    };
    let room = |level: &std::ops::Range<usize>| {
        program.steps[level.clone()].iter().filter_map(matrix).sum::<usize>()
    };
    let matrices = Buffer::<u8>::new(&task.queue.device, program.levels.iter().map(room).max().unwrap_or(0))?;
    // A search compares its winner with the library's own choice, which takes finite operands.
    let small = bytemuck::cast(0.0078f32);
    task.queue.fill(&matrices, small).and(task.queue.fill(&workshop.scratch, small))?;

    let mut levels = Vec::new();
    for level in &program.levels {
        let (mut before, mut all, mut taken) = (Vec::new(), Vec::new(), 0);
        for step in &program.steps[level.clone()] {
            let (Some(packing), Op::Convolution(window, filters)) = (Packing::of(step, dtype), &step.op)
            else {
                before.push(step.clone());
                continue;
            };
            let (gemm, input) = (packing.gemm()?, &step.inputs[0]);
            let [lda, ldc] =
                [input, &step.output].map(|place| place.pixel_step(dtype.piece()).expect("it is an image"));
            let product = gemm.product().ldc(ldc).stride_c(packing.filters);
            let b = task.queue.upload(&packed_filters(filters, &packing, dtype, false)?)?;
            workshop.store(b.clone(), Layout::dense(&[]));
            let Some(bytes) = matrix(step) else {
                let product = product.lda(lda * packing.taps).stride_a(packing.channels);
                all.push(Multiplication { step, product, a: workshop.memory_of(input)?, b });
                continue;
            };
            if bytes > u32::MAX as usize {
                return Err(Error::Unsupported(format!(
                    "{}: its windows take over 4 GiB when laid out",
                    step.name
                )));
            }
            let a = matrices.slice(taken..taken + bytes)?;
            taken += bytes;
            let whole = workshop.store(a.clone(), Layout::dense(&[packing.groups * gemm.m(), gemm.k()]));
            before.extend((0..packing.groups).map(|group| {
                let channels = input.sizes()[1] / packing.groups;
                let (inputs, output) = (
                    vec![input.part(1, group * channels, channels)],
                    whole.part(0, group * gemm.m(), gemm.m()),
                );
                Step { name: step.name.clone(), op: Op::Unfold(*window), inputs, output, clamp: Clamp::NONE }
            }));
            all.push(Multiplication { step, product, a, b });
        }
        let multiplied =
            (!all.is_empty()).then(|| Multiplied::new(&workshop, &all, multiplier)).transpose()?;
        levels.push((workshop.launch(before)?, multiplied));
    }
    let count = levels.iter().filter_map(|(_, own)| Some(own.as_ref()?.variants.len())).max().unwrap_or(1);
    let levels = Rc::new(Levels { levels, workshop });
    Ok((0..count).map(|variant| Box::new(Variant(levels.clone(), variant)) as Box<dyn Contender>).collect())
}

impl Contender for Variant<'_> {
    fn call(&self) -> Result<()> {
        self.0.levels.iter().try_for_each(|(before, multiplied)| {
            before.run().and_then(|()| multiplied.iter().try_for_each(|own| own.call(self.1)))
        })
    }

    fn forget(&self) -> Result<()> {
        self.0.workshop.forget()
    }

    fn clock(&self) -> Clock<'_> {
        let (mut launches, mut can_all_be_captured) = (0, true);
        for (before, multiplied) in &self.0.levels {
            launches += before.launches();
            if let Some(own) = multiplied
                && let Clock::Gpu { launches_per_call, can_be_captured, .. } = own.variant(self.1).clock()
            {
                launches += launches_per_call + own.epilogues.launches();
                can_all_be_captured &= can_be_captured;
            }
        }
        self.0.workshop.clock(launches, can_all_be_captured)
    }
}

//! A network with its GEMMs on a BLAS, as the papers compare it. For each level, one launch does im2col, the library
//! computes the GEMMs as a group, and one more launch applies the epilogues. A recurrent layer takes a GEMM and a cell
//! launch for each time step.

use std::rc::Rc;

use super::fallback::{FallbackExecutor, epilogue, has_epilogue, library_clamp};
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::{BoundProblem, Executable, ProblemBuffers, packed_filters};
use crate::harness::implementation::{
    Clock, Context, GemmTask, Implementation, NetworkTask, Preferences, PreparedCall, Variants,
};
use crate::net::ImageLayout;
use crate::plan::{Packing, RecurrentShape};
use crate::problem::{Activation, Bias, Clamp, Gemm, Layout, Op, Operands, Product, Step};

/// A filler for operands. A kernel search compares its winner with the library's default, which needs finite values.
const FINITE_FILL: u32 = 0.0078f32.to_bits();

/// An implementation that computes a network's GEMMs.
pub struct GemmLibrary<'a> {
    pub implementation: &'a dyn Implementation,
    pub preferences: &'a Preferences,
    /// Whether to ask it to fuse the bias and ReLU.
    pub fuses: bool,
}

/// A convolution as a GEMM whose C is the convolution's output.
pub(super) struct ConvGemm<'s> {
    pub step: &'s Step,
    pub product: Product,
    pub a: Buffer<u8>,
    pub b: Buffer<u8>,
}

/// The GEMMs and epilogues of independent convolutions.
pub(super) struct PreparedConvs<'a> {
    variants: Variants<'a>,
    epilogues: Executable,
}

/// A recurrent layer: its cell launches, and the variants of each phase's GEMM. Cells and GEMMs alternate.
struct StepwiseRnn<'a>(Executable, Vec<Variants<'a>>);

struct Level<'a> {
    /// The steps that run before the level's GEMMs: im2col, and layers that are not convolutions.
    before: Executable,
    convs: Option<PreparedConvs<'a>>,
    recurrences: Vec<StepwiseRnn<'a>>,
}

struct Levels<'a> {
    levels: Vec<Level<'a>>,
    fallback: FallbackExecutor<'a>,
}

/// The network, with every level using the library's variant of this index.
struct Variant<'a>(Rc<Levels<'a>>, usize);

fn variant<'v>(variants: &'v Variants, index: usize) -> &'v dyn PreparedCall {
    &*variants[index.min(variants.len() - 1)]
}

impl GemmLibrary<'_> {
    fn prepare<'a>(
        &self,
        fallback: &FallbackExecutor<'a>,
        gemms: &[Gemm],
        buffers: &[ProblemBuffers],
    ) -> Result<Variants<'a>> {
        let copies = vec![BoundProblem::all(gemms, &fallback.queue, buffers)?];
        let task = GemmTask { copies, preferences: self.preferences, group: None };
        Ok(self.implementation.prepare_gemms(fallback.context, task)?.into_iter().flatten().collect())
    }
}

impl<'a> StepwiseRnn<'a> {
    fn new(
        fallback: &FallbackExecutor<'a>,
        step: &Step,
        shape: RecurrentShape,
        library: &GemmLibrary,
    ) -> Result<Self> {
        let plan = fallback.planner.stepwise(shape)?;
        let (cells, gemms) =
            Executable::bind_stepwise(plan, step, &fallback.queue, &fallback.storages.borrow())?;
        let on_library = |(gemm, buffers): &(Gemm, ProblemBuffers)| {
            fallback.queue.fill(&buffers.operands.a, FINITE_FILL)?;
            library.prepare(fallback, &[*gemm], std::slice::from_ref(buffers))
        };
        let phases = gemms.iter().map(on_library).collect::<Result<_>>()?;
        Ok(Self(cells, phases))
    }
}

impl<'a> Level<'a> {
    /// The variants of each of the level's GEMM calls, with how often the call is made.
    fn gemm_calls(&self) -> impl Iterator<Item = (&Variants<'a>, usize)> {
        let stepwise = self.recurrences.iter().flat_map(|StepwiseRnn(cells, phases)| {
            phases.iter().map(|all| (all, cells.launches() / 2 / phases.len()))
        });
        self.convs.iter().map(|convs| (&convs.variants, 1)).chain(stepwise)
    }
}

impl<'a> PreparedConvs<'a> {
    pub fn new(
        fallback: &FallbackExecutor<'a>,
        convolutions: &[ConvGemm],
        library: &GemmLibrary,
    ) -> Result<Self> {
        let (mut group, mut problems, mut epilogues) = (Vec::new(), Vec::new(), Vec::new());
        for &ConvGemm { step, mut product, ref a, ref b } in convolutions {
            let (bias, is_plain) = (fallback.bias_of(step)?, product.count == 1 && step.inputs.len() == 1);
            let can_fuse = is_plain && [Clamp::NONE, Clamp::RELU].map(Some).contains(&library_clamp(step));
            let is_fused = library.fuses && can_fuse && has_epilogue(step);
            if is_fused {
                product.bias = Some(Bias::PerColumn);
                product.activation = (step.clamp == Clamp::RELU).then_some(Activation::Relu);
            }
            let operands = Operands { a: a.clone(), b: b.clone(), c: fallback.memory_of(&step.output)? };
            let fused_bias = is_fused.then(|| fallback.memory_of(&bias)).transpose()?;
            problems.push(ProblemBuffers { operands, bias: fused_bias });
            group.push(Gemm::of(product, fallback.program.dtype)?);
            epilogues.extend((has_epilogue(step) && !is_fused).then(|| epilogue(step, &step.output, bias)));
        }
        match library.prepare(fallback, &group, &problems) {
            Err(Error::Unsupported(_)) if library.fuses => {
                Self::new(fallback, convolutions, &GemmLibrary { fuses: false, ..*library })
            }
            variants => Ok(Self { variants: variants?, epilogues: fallback.launch(epilogues)? }),
        }
    }

    pub fn call(&self, index: usize) -> Result<()> {
        variant(&self.variants, index).call().and_then(|()| self.epilogues.run())
    }
}

/// Prepares a network whose GEMMs go to `implementation`, and whose other layers run on our kernels. With `fuses`,
/// the library is first asked to apply the bias and ReLU too.
pub fn on_gemms<'a>(
    implementation: &dyn Implementation,
    fuses: bool,
    context: &'a Context,
    task: &NetworkTask,
    preferences: &Preferences,
) -> Result<Variants<'a>> {
    let library = &GemmLibrary { implementation, preferences, fuses };
    let (fallback, dtype) = (FallbackExecutor::new(context, task, ImageLayout::Vectorized)?, task.dtype);
    let program = &fallback.program;
    // The size in bytes of a step's im2col matrix. `None` if the input already is that matrix.
    let im2col_bytes = |step: &Step| {
        let gemm = Packing::of(step, dtype)?.gemm().ok()?;
        let is_matrix = step.op.window()?.is_pointwise()
            || (step.op.window()?.is_whole()
                && gemm.count() == 1
                && step.inputs[0].padded().offset_range().len() == gemm.elements().a);
        (!is_matrix).then(|| gemm.elements().a * dtype.bytes())
    };
    let level_bytes = |level: &std::ops::Range<usize>| {
        program.steps[level.clone()].iter().filter_map(im2col_bytes).sum::<usize>()
    };
    let matrices =
        Buffer::<u8>::new(&task.queue.device, program.levels.iter().map(level_bytes).max().unwrap_or(0))?;
    task.queue.fill(&matrices, FINITE_FILL).and(task.queue.fill(&fallback.scratch, FINITE_FILL))?;

    let mut levels = Vec::new();
    for level in &program.levels {
        let (mut before, mut convolutions, mut recurrences, mut offset) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        for step in &program.steps[level.clone()] {
            if let Some(shape) = RecurrentShape::of(step, dtype) {
                recurrences.push(StepwiseRnn::new(&fallback, step, shape, library)?);
                continue;
            }
            let (Some(packing), Op::Convolution(window, filters)) = (Packing::of(step, dtype), &step.op)
            else {
                before.push(step.clone());
                continue;
            };
            let (gemm, input) = (packing.gemm()?, &step.inputs[0]);
            let [lda, ldc] = [input, &step.output]
                .map(|place| place.pixel_stride(dtype.vector_elements()).expect("it is an image"));
            let product = gemm.product().ldc(ldc).stride_c(packing.filters);
            let b = task.queue.upload(&packed_filters(filters, &packing, dtype)?)?;
            fallback.store(b.clone(), Layout::dense(&[]));
            let Some(bytes) = im2col_bytes(step) else {
                let product = product.lda(lda * packing.taps).stride_a(packing.channels);
                convolutions.push(ConvGemm { step, product, a: fallback.memory_of(input)?, b });
                continue;
            };
            if bytes > u32::MAX as usize {
                return Err(Error::Unsupported(format!("{}: its im2col matrix is over 4 GiB", step.name)));
            }
            let a = matrices.slice(offset..offset + bytes)?;
            offset += bytes;
            let matrix = fallback.store(a.clone(), Layout::dense(&[packing.groups * gemm.m(), gemm.k()]));
            before.extend((0..packing.groups).map(|group| {
                let channels = input.sizes()[1] / packing.groups;
                let inputs = vec![input.narrowed(1, group * channels, channels)];
                let output = matrix.narrowed(0, group * gemm.m(), gemm.m());
                Step::new(step.name.clone(), Op::Unfold(*window), inputs, output)
            }));
            convolutions.push(ConvGemm { step, product, a, b });
        }
        let convs = (!convolutions.is_empty())
            .then(|| PreparedConvs::new(&fallback, &convolutions, library))
            .transpose()?;
        levels.push(Level { before: fallback.launch(before)?, convs, recurrences });
    }
    let count = levels.iter().flat_map(Level::gemm_calls).map(|(all, _)| all.len()).max().unwrap_or(1);
    let levels = Rc::new(Levels { levels, fallback });
    Ok((0..count).map(|index| Box::new(Variant(levels.clone(), index)) as _).collect())
}

impl PreparedCall for Variant<'_> {
    fn call(&self) -> Result<()> {
        self.0.levels.iter().try_for_each(|Level { before, convs, recurrences }| {
            before.run().and_then(|()| convs.iter().try_for_each(|convs| convs.call(self.1)))?;
            recurrences.iter().try_for_each(|StepwiseRnn(cells, phases)| {
                cells.run_with_gemms(&|phase| variant(&phases[phase], self.1).call())
            })
        })
    }

    fn poison_scratch(&self) -> Result<()> {
        self.0.fallback.poison_scratch()
    }

    fn clock(&self) -> Clock<'_> {
        let (mut launches, mut can_all_be_captured) = (0, true);
        for level in &self.0.levels {
            launches +=
                level.before.launches() + level.convs.as_ref().map_or(0, |convs| convs.epilogues.launches());
            for StepwiseRnn(cells, _) in &level.recurrences {
                launches += cells.launches().div_ceil(2);
            }
            for (variants, calls) in level.gemm_calls() {
                let clock = variant(variants, self.1).clock();
                if let Clock::Gpu { launches_per_call, can_be_captured, .. } = clock {
                    launches += calls * launches_per_call;
                    can_all_be_captured &= can_be_captured;
                }
            }
        }
        self.0.fallback.context.clock(launches, can_all_be_captured)
    }
}

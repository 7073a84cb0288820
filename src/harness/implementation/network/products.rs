//! A network with its GEMMs on a BLAS, as the papers compare it. Each level's windows are laid out in one launch,
//! its products go to the library as a group, and one more launch finishes them. A recurrent layer takes a product
//! for each step, and one launch for its cell.

use std::rc::Rc;

use super::{FallbackExecutor, NetworkTask, epilogue, has_epilogue};
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::{Executable, Located, Views, packed_filters};
use crate::harness::implementation::{Clock, PreparedCall, Site, Variants};
use crate::net::Style;
use crate::plan::{Packing, Planner, RecurrentShape};
use crate::problem::{Activation, Bias, Clamp, Gemm, Layout, Op, Operands, Product, Step};

/// A search compares its winner with the library's own choice, which takes finite operands.
const SMALL: u32 = 0.0078f32.to_bits();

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
    epilogues: Executable,
}

/// A recurrent layer, with the variants of each phase's product. Its launches alternate between cells and products.
struct Stepped<'a>(Executable, Vec<Variants<'a>>);

struct Level<'a> {
    /// All that comes before its products.
    before: Executable,
    multiplied: Option<Multiplied<'a>>,
    recurrences: Vec<Stepped<'a>>,
}

struct Levels<'a> {
    levels: Vec<Level<'a>>,
    fallback: FallbackExecutor<'a>,
}

/// Every level in the same one of the library's variants.
struct Variant<'a>(Rc<Levels<'a>>, usize);

fn variant<'v>(all: &'v Variants, wanted: usize) -> &'v dyn PreparedCall {
    &*all[wanted.min(all.len() - 1)]
}

impl<'a> Stepped<'a> {
    fn new(
        fallback: &FallbackExecutor,
        step: &Step,
        shape: RecurrentShape,
        multiplier: &Multiplier<'a, '_>,
    ) -> Result<Self> {
        let plan = fallback.planner.stepwise(shape)?;
        let (cells, gemms) =
            Executable::bind_stepwise(plan, step, &fallback.queue, &fallback.storages.borrow())?;
        let on_library = |(gemm, views): &(Gemm, Views)| {
            fallback.queue.fill(&views.operands.a, SMALL)?;
            (multiplier.prepare)(Located::all(&[*gemm], &fallback.queue, std::slice::from_ref(views))?)
        };
        let phases = gemms.iter().map(on_library).collect::<Result<_>>()?;
        Ok(Self(cells, phases))
    }
}

impl<'a> Level<'a> {
    /// Each of its products' variants, with how often it is called.
    fn products(&self) -> impl Iterator<Item = (&Variants<'a>, usize)> {
        let stepped = self.recurrences.iter().flat_map(|Stepped(cells, phases)| {
            phases.iter().map(|all| (all, cells.launches() / 2 / phases.len()))
        });
        self.multiplied.iter().map(|own| (&own.variants, 1)).chain(stepped)
    }
}

impl<'a> Multiplied<'a> {
    pub fn new(
        fallback: &FallbackExecutor,
        all: &[Multiplication],
        multiplier: &Multiplier<'a, '_>,
    ) -> Result<Self> {
        let (mut group, mut problems, mut epilogues) = (Vec::new(), Vec::new(), Vec::new());
        for &Multiplication { step, mut product, ref a, ref b } in all {
            let (bias, is_plain) = (fallback.bias_of(step)?, product.count == 1 && step.inputs.len() == 1);
            let is_fused = multiplier.fuses
                && is_plain
                && has_epilogue(step)
                && [Clamp::NONE, Clamp::RELU].contains(&step.clamp);
            if is_fused {
                product.bias = Some(Bias::PerColumn);
                product.activation = (step.clamp == Clamp::RELU).then_some(Activation::Relu);
            }
            let operands = Operands { a: a.clone(), b: b.clone(), c: fallback.memory_of(&step.output)? };
            problems.push(Views { operands, bias: is_fused.then(|| fallback.memory_of(&bias)).transpose()? });
            group.push(Gemm::of(product, fallback.program.dtype)?);
            epilogues.extend((has_epilogue(step) && !is_fused).then(|| epilogue(step, &step.output, bias)));
        }
        match (multiplier.prepare)(Located::all(&group, &fallback.queue, &problems)?) {
            Err(Error::Unsupported(_)) if multiplier.fuses => {
                Self::new(fallback, all, &Multiplier { fuses: false, ..*multiplier })
            }
            variants => Ok(Self { variants: variants?, epilogues: fallback.launch(epilogues)? }),
        }
    }

    pub fn call(&self, wanted: usize) -> Result<()> {
        variant(&self.variants, wanted).call().and_then(|()| self.epilogues.run())
    }
}

pub fn prepare<'a>(
    task: &NetworkTask,
    planner: &'a Planner,
    site: Site<'a>,
    multiplier: &Multiplier<'a, '_>,
) -> Result<Variants<'a>> {
    let (fallback, dtype) = (FallbackExecutor::new(task, Style::Pieces, planner, site)?, task.dtype);
    let program = &fallback.program;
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
    task.queue.fill(&matrices, SMALL).and(task.queue.fill(&fallback.scratch, SMALL))?;

    let mut levels = Vec::new();
    for level in &program.levels {
        let (mut before, mut all, mut recurrences, mut taken) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for step in &program.steps[level.clone()] {
            if let Some(shape) = RecurrentShape::of(step, dtype) {
                recurrences.push(Stepped::new(&fallback, step, shape, multiplier)?);
                continue;
            }
            let (Some(packing), Op::Convolution(window, filters)) = (Packing::of(step, dtype), &step.op)
            else {
                before.push(step.clone());
                continue;
            };
            let (gemm, input) = (packing.gemm()?, &step.inputs[0]);
            let [lda, ldc] =
                [input, &step.output].map(|place| place.pixel_stride(dtype.piece()).expect("it is an image"));
            let product = gemm.product().ldc(ldc).stride_c(packing.filters);
            let b = task.queue.upload(&packed_filters(filters, &packing, dtype, false)?)?;
            fallback.store(b.clone(), Layout::dense(&[]));
            let Some(bytes) = matrix(step) else {
                let product = product.lda(lda * packing.taps).stride_a(packing.channels);
                all.push(Multiplication { step, product, a: fallback.memory_of(input)?, b });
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
            let whole = fallback.store(a.clone(), Layout::dense(&[packing.groups * gemm.m(), gemm.k()]));
            before.extend((0..packing.groups).map(|group| {
                let channels = input.sizes()[1] / packing.groups;
                let (inputs, output) = (
                    vec![input.part(1, group * channels, channels)],
                    whole.part(0, group * gemm.m(), gemm.m()),
                );
                Step::new(step.name.clone(), Op::Unfold(*window), inputs, output)
            }));
            all.push(Multiplication { step, product, a, b });
        }
        let multiplied =
            (!all.is_empty()).then(|| Multiplied::new(&fallback, &all, multiplier)).transpose()?;
        levels.push(Level { before: fallback.launch(before)?, multiplied, recurrences });
    }
    let count = levels.iter().flat_map(Level::products).map(|(all, _)| all.len()).max().unwrap_or(1);
    let levels = Rc::new(Levels { levels, fallback });
    Ok((0..count)
        .map(|variant| Box::new(Variant(levels.clone(), variant)) as Box<dyn PreparedCall>)
        .collect())
}

impl PreparedCall for Variant<'_> {
    fn call(&self) -> Result<()> {
        self.0.levels.iter().try_for_each(|Level { before, multiplied, recurrences }| {
            before.run().and_then(|()| multiplied.iter().try_for_each(|own| own.call(self.1)))?;
            recurrences.iter().try_for_each(|Stepped(cells, phases)| {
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
                level.before.launches() + level.multiplied.as_ref().map_or(0, |own| own.epilogues.launches());
            launches +=
                level.recurrences.iter().map(|Stepped(cells, _)| cells.launches().div_ceil(2)).sum::<usize>();
            for (all, calls) in level.products() {
                if let Clock::Gpu { launches_per_call, can_be_captured, .. } = variant(all, self.1).clock() {
                    launches += calls * launches_per_call;
                    can_all_be_captured &= can_be_captured;
                }
            }
        }
        self.0.fallback.site.clock(launches, can_all_be_captured)
    }
}

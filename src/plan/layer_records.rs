//! A network's launch in the form that the kernels read.

use std::ptr;

use super::sequence::{LayerLaunch, SequencePlan, Strands};
use super::{Addresses, Packing};
use crate::problem::{self, Op, Operands, Place, Pooling, Step};
use crate::sys::kernel::*;

/// Where a bound network's memory is.
pub struct Bases {
    pub storages: Vec<*mut u8>,
    /// For each step that has a window.
    pub parameters: Vec<Parameters>,
    /// The launches run one after another, and so share these.
    pub counters: *mut u8,
    pub partials: *mut u8,
}

#[derive(Clone, Copy, Default)]
pub struct Parameters {
    pub weights: *mut u8,
    pub bias: *mut u8,
}

/// The other two are empty, or have an entry for each run.
#[derive(Default)]
pub struct Tables {
    pub descriptors: Vec<ProblemDesc>,
    pub windows: Vec<Window>,
    pub mappings: Vec<Mapping>,
}

struct Writer<'a> {
    sequence: &'a SequencePlan,
    bases: &'a Bases,
}

impl SequencePlan {
    pub fn tables(&self, launch: &LayerLaunch, bases: &Bases) -> Tables {
        let (writer, mut tables, mut first_block) = (Writer { sequence: self, bases }, Tables::default(), 0);
        if let Some(plan) = &launch.products {
            let operands = |&index: &usize| writer.operands(index);
            let problems = Vec::from_iter(launch.steps[..plan.group.len()].iter().map(operands));
            for (run, planned) in plan.runs_with(bases.counters, bases.partials, &problems).zip(&plan.runs) {
                let step = &self.steps[launch.steps[planned.index]];
                let packing = Packing::of(step, self.dtype).expect("it was planned as a product");
                tables.descriptors.push(writer.of_product(run, step, &packing));
                let is_interleaved = launch.interleaves().into();
                let used_channels = (step.inputs[0].sizes()[1] / packing.groups) as u32;
                tables.windows.push(Window {
                    is_interleaved,
                    used_channels,
                    ..writer.window(step, WINDOW_PRODUCT, packing.channels)
                });
            }
            first_block = plan.blocks();
        }
        for (&index, strands) in
            launch.steps[launch.steps.len() - launch.strands.len()..].iter().zip(&launch.strands)
        {
            let run = writer.of_strands(index, strands, &mut tables);
            tables.descriptors.push(ProblemDesc { first_block, ..run });
            first_block += strands.blocks(launch.threads) as u32;
        }
        tables
    }
}

impl Writer<'_> {
    fn address(&self, storage: usize, offset: isize) -> *mut u8 {
        self.bases.storages[storage].wrapping_offset(offset * self.sequence.dtype.bytes() as isize)
    }

    fn start(&self, place: &Place) -> *mut u8 {
        self.address(place.storage, place.layout.offset)
    }

    fn pixel_stride(&self, place: &Place) -> u32 {
        place.pixel_stride(self.sequence.dtype.piece()).expect("a window's tensors are laid out as images")
            as u32
    }

    fn operands(&self, index: usize) -> Addresses {
        let (step, Parameters { weights, bias }) =
            (&self.sequence.steps[index], self.bases.parameters[index]);
        Addresses {
            operands: Operands { a: self.start(&step.inputs[0]), b: weights, c: self.start(&step.output) },
            bias,
        }
    }

    /// Groups lie side by side within each pixel.
    fn of_product(&self, run: ProblemDesc, step: &Step, packing: &Packing) -> ProblemDesc {
        let bytes = |elements: usize| (elements * self.sequence.dtype.bytes()) as u64;
        ProblemDesc {
            a: Input {
                start: run.a.start,
                batch_stride_bytes: bytes(packing.channels),
                line_stride: 0,
                k_stride: 0,
            },
            c: Output {
                batch_stride_bytes: bytes(packing.filters),
                bias_stride_bytes: (packing.filters * size_of::<f32>()) as u64,
                row_stride: self.pixel_stride(&step.output),
                ..run.c
            },
            ..run
        }
    }

    /// Its run. Its other record goes into `tables`.
    fn of_strands(&self, index: usize, strands: &Strands, tables: &mut Tables) -> ProblemDesc {
        let (step, one) = (&self.sequence.steps[index], Divisor::new(1));
        let mut run =
            ProblemDesc { row_tiles: one, col_tiles: one, slices: one, count: 1, ..ProblemDesc::default() };
        if let Some(walk) = &strands.walk {
            tables.mappings.push(walk.record(step, |storage, offset| self.address(storage, offset)));
            return ProblemDesc { m: strands.items as u32, n: walk.length() as u32, ..run };
        }
        let channels = step.inputs[0].padded().sizes[1];
        let (Addresses { operands, bias }, pieces) =
            (self.operands(index), channels / self.sequence.dtype.piece());
        let (kind, window) = match &step.op {
            Op::Pool(window, Pooling::Max) => (WINDOW_MAX, window),
            Op::Pool(window, _) => (WINDOW_MEAN, window),
            Op::Convolution(window, _) => (WINDOW_WEIGHTED, window),
            Op::Unfold(window) => (WINDOW_UNFOLD, window),
            _ => unreachable!("any other has a walk"),
        };
        tables.windows.push(self.window(step, kind, pieces));
        (run.a.start, run.b.start) = (operands.a.cast(), operands.b.cast());
        (run.c.start, run.c.bias, run.c.row_stride) =
            (operands.c.cast(), bias.cast(), self.pixel_stride(&step.output));
        run.b.k_stride = if kind == WINDOW_WEIGHTED { channels as u32 } else { 0 };
        ProblemDesc {
            m: (strands.items / pieces) as u32,
            k: window.taps() as u32,
            log_sharers: strands.log_sharers,
            ..run
        }
    }

    fn window(&self, step: &Step, kind: u32, channels: usize) -> Window {
        let (dtype, residual) = (self.sequence.dtype, step.inputs.get(1));
        let counts_padding = matches!(step.op, Op::Pool(_, Pooling::Mean { counts_padding: true }));
        let [down, across] = step.op.window().expect("it has one").0.map(|own| slide(&own, counts_padding));
        let mut outside = [0; 4];
        if kind == WINDOW_MAX {
            let piece = bytemuck::cast_slice_mut(&mut outside);
            (0..dtype.piece()).for_each(|index| dtype.write(piece, index, f64::NEG_INFINITY));
        }
        Window {
            outside,
            residual: residual.map_or(ptr::null(), |place| self.start(place).cast()),
            down,
            across,
            channels: Divisor::new(channels as u32),
            pixel_bytes: self.pixel_stride(&step.inputs[0]) * dtype.bytes() as u32,
            residual_stride: residual.map_or(0, |place| self.pixel_stride(place)),
            kind,
            least: step.clamp.least,
            most: step.clamp.most,
            ..Window::default()
        }
    }
}

fn slide(slide: &problem::ConvAxis, counts_padding: bool) -> ConvAxis {
    let [before, after] = if counts_padding { slide.padding.map(|own| own as i32) } else { [0; 2] };
    ConvAxis {
        outputs: Divisor::new(slide.outputs() as u32),
        taps: Divisor::new(slide.taps as u32),
        dilation: Divisor::new(slide.dilation as u32),
        inputs: slide.inputs as u32,
        stride: slide.stride as u32,
        padding: slide.padding[0] as u32,
        counted_from: -before,
        counted_to: slide.inputs as i32 + after,
    }
}

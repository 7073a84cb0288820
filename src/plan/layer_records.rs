//! Builds the tables that the kernels read for one of a network's launches.

use std::ptr;

use super::sequence::{LayerLaunch, SequencePlan, UntiledStep};
use super::{Addresses, Packing, matmul};
use crate::problem::{self, Op, Operands, Placement, Pooling, Step, Winograd};
use crate::sys::kernel::*;

/// The device addresses of a bound network.
pub struct NetworkAddresses {
    pub storages: Vec<*mut u8>,
    /// Indexed by step. Only steps with a window use theirs.
    pub parameters: Vec<Parameters>,
    /// Split-K scratch memory, which the launches share because they run one after another.
    pub counters: *mut u8,
    pub partials: *mut u8,
    /// The buffer of `SequencePlan::transformed_bytes`.
    pub transformed: *mut u8,
}

#[derive(Clone, Copy, Default)]
pub struct Parameters {
    pub weights: *mut u8,
    pub bias: *mut u8,
    /// Winograd's filters, for a GPU. On the CPU they are the `weights`.
    pub transformed: *mut u8,
}

/// `windows` and `mappings` are each either empty or as long as `descriptors`.
#[derive(Default)]
pub struct Tables {
    pub descriptors: Vec<ProblemDesc>,
    pub windows: Vec<Window>,
    pub mappings: Vec<Mapping>,
}

struct TableBuilder<'a> {
    sequence: &'a SequencePlan,
    network: &'a NetworkAddresses,
}

impl SequencePlan {
    pub fn tables(&self, launch: &LayerLaunch, network: &NetworkAddresses) -> Tables {
        let builder = TableBuilder { sequence: self, network };
        let (mut tables, mut first_block) = (Tables::default(), 0);
        let (product_steps, untiled_steps) = launch.steps.split_at(launch.steps.len() - launch.untiled.len());
        if let Some(plan) = launch.products.as_ref().filter(|plan| !plan.entry.is_convolution) {
            let addresses = Vec::from_iter(product_steps.iter().flat_map(|&index| builder.matrices(index)));
            tables.descriptors.extend(plan.descriptors(network.counters, network.partials, &addresses));
        } else if let Some(plan) = &launch.products {
            let addresses = Vec::from_iter(product_steps.iter().map(|&index| builder.operands(index)));
            let descriptors = plan.descriptors(network.counters, network.partials, &addresses);
            for (descriptor, planned) in descriptors.zip(&plan.problems) {
                let step = &self.steps[product_steps[planned.index]];
                let packing =
                    Packing::on(&self.arch, step, self.dtype).expect("the step was planned as a GEMM");
                tables.descriptors.push(builder.convolution(descriptor, step, &packing));
                tables.windows.push(Window {
                    is_interleaved: launch.interleaves_filters().into(),
                    winograd: self.algorithms[product_steps[planned.index]]
                        .map_or(0, |winograd| winograd.outputs() as u32),
                    used_channels: (step.inputs[0].sizes()[1] / packing.groups) as u32,
                    ..builder.window(step, WINDOW_PRODUCT, packing.channels)
                });
            }
            first_block = plan.blocks();
        }
        for (&index, untiled) in untiled_steps.iter().zip(&launch.untiled) {
            let descriptor = match self.algorithms[index] {
                Some(winograd) => {
                    builder.transform(index, winograd, launch.transforms_sums, untiled, &mut tables)
                }
                None => builder.untiled(index, untiled, &mut tables),
            };
            tables.descriptors.push(ProblemDesc { first_block, ..descriptor });
            first_block += untiled.blocks(launch.threads) as u32;
        }
        tables
    }
}

impl TableBuilder<'_> {
    fn address(&self, place: &Placement, offset: isize) -> *mut u8 {
        let element_bytes = place.element_bytes(self.sequence.dtype);
        self.network.storages[place.storage].wrapping_offset(offset * element_bytes as isize)
    }

    fn start(&self, place: &Placement) -> *mut u8 {
        self.address(place, place.layout.offset)
    }

    fn pixel_stride(&self, place: &Placement) -> u32 {
        let stride = place.pixel_stride(self.sequence.dtype.vector_elements());
        stride.expect("a window's tensors are laid out as images") as u32
    }

    fn operands(&self, index: usize) -> Addresses {
        let step = &self.sequence.steps[index];
        let Parameters { weights, bias, .. } = self.network.parameters[index];
        let operands = Operands { a: self.start(&step.inputs[0]), b: weights, c: self.start(&step.output) };
        Addresses { operands, bias }
    }

    /// A step's transformed inputs and its sums.
    fn transformed(&self, index: usize) -> [*mut u8; 2] {
        self.sequence.transformed[index].map(|offset| self.network.transformed.wrapping_add(offset))
    }

    /// Returns the descriptor of one of Winograd's transforms, and appends its window to `tables`.
    fn transform(
        &self,
        index: usize,
        winograd: Winograd,
        is_of_sums: bool,
        untiled: &UntiledStep,
        tables: &mut Tables,
    ) -> ProblemDesc {
        let (step, Addresses { operands, bias }) = (&self.sequence.steps[index], self.operands(index));
        let packing = Packing::of(step, self.sequence.dtype).expect("it is a convolution of one group");
        let (kind, cols) = if is_of_sums {
            (WINDOW_WINOGRAD_OUTPUT, packing.filters)
        } else {
            (WINDOW_WINOGRAD_INPUT, packing.channels)
        };
        let window = self.window(step, kind, cols);
        tables.windows.push(Window {
            winograd: winograd.outputs() as u32,
            used_channels: packing.channels as u32,
            ..window
        });
        let [row_tiles, col_tiles] =
            winograd.tiles(step.op.window().expect("as above")).map(|tiles| Divisor::new(tiles as u32));
        let input = |start: *mut u8| Input {
            start: start.cast(),
            line_stride: packing.row_stride() as u32,
            ..Input::default()
        };
        ProblemDesc {
            a: input(operands.a),
            b: input(operands.b),
            c: Output {
                start: operands.c.cast(),
                bias: bias.cast(),
                row_stride: self.pixel_stride(&step.output),
                ..Output::default()
            },
            partials: self.transformed(index)[usize::from(is_of_sums)].cast(),
            m: untiled.items as u32,
            row_tiles,
            col_tiles,
            ..ProblemDesc::default()
        }
    }

    /// The operands of each of a matrix product's GEMMs, or of Winograd's batch.
    fn matrices(&self, index: usize) -> Vec<Addresses> {
        let step = &self.sequence.steps[index];
        if self.sequence.algorithms[index].is_some() {
            let ([a, c], b) = (self.transformed(index), self.network.parameters[index].transformed);
            return vec![Addresses { operands: Operands { a, b, c }, bias: ptr::null() }];
        }
        let places = Operands { a: &step.inputs[0], b: &step.inputs[1], c: &step.output };
        let addresses = |(_, offsets): (_, Operands<isize>)| Addresses {
            operands: places.zip(offsets).map(|(place, offset)| self.address(place, offset)),
            bias: ptr::null(),
        };
        matmul::gemms(step, self.sequence.dtype).expect("it was planned").into_iter().map(addresses).collect()
    }

    /// Adapts a GEMM's descriptor to a convolution, whose groups are adjacent within each pixel.
    fn convolution(&self, mut descriptor: ProblemDesc, step: &Step, packing: &Packing) -> ProblemDesc {
        let bytes = |elements: usize| (elements * self.sequence.dtype.bytes()) as u64;
        let ProblemDesc { a, c, .. } = &mut descriptor;
        *a = Input { batch_stride_bytes: bytes(packing.channels), line_stride: 0, k_stride: 0, ..*a };
        c.batch_stride_bytes = bytes(packing.filters);
        c.bias_stride_bytes = (packing.filters * size_of::<f32>()) as u64;
        c.row_stride = self.pixel_stride(&step.output);
        descriptor
    }

    /// Returns the step's descriptor, and appends its window or mapping to `tables`.
    fn untiled(&self, index: usize, untiled: &UntiledStep, tables: &mut Tables) -> ProblemDesc {
        let (step, one) = (&self.sequence.steps[index], Divisor::new(1));
        let mut descriptor =
            ProblemDesc { row_tiles: one, col_tiles: one, slices: one, count: 1, ..ProblemDesc::default() };
        if let Some(nest) = &untiled.nest {
            tables.mappings.push(nest.record(step, |place, offset| self.address(place, offset)));
            return ProblemDesc { m: untiled.items as u32, n: nest.length() as u32, ..descriptor };
        }
        let channels = step.inputs[0].padded().sizes[1];
        let vectors = channels / self.sequence.dtype.vector_elements();
        let Addresses { operands, bias } = self.operands(index);
        let (kind, window) = match &step.op {
            Op::Pool(window, Pooling::Max) => (WINDOW_MAX, window),
            Op::Pool(window, _) => (WINDOW_MEAN, window),
            Op::Convolution(window, _) => (WINDOW_WEIGHTED, window),
            Op::Unfold(window) => (WINDOW_UNFOLD, window),
            _ => unreachable!("a step without a window has a loop nest"),
        };
        tables.windows.push(self.window(step, kind, vectors));
        (descriptor.a.start, descriptor.b.start) = (operands.a.cast(), operands.b.cast());
        (descriptor.c.start, descriptor.c.bias, descriptor.c.row_stride) =
            (operands.c.cast(), bias.cast(), self.pixel_stride(&step.output));
        descriptor.b.k_stride = if kind == WINDOW_WEIGHTED { channels as u32 } else { 0 };
        let (m, k) = ((untiled.items / vectors) as u32, window.taps() as u32);
        ProblemDesc { m, k, log_k_threads: untiled.log_lanes, ..descriptor }
    }

    fn window(&self, step: &Step, kind: u32, channels: usize) -> Window {
        let (dtype, residual) = (self.sequence.dtype, step.inputs.get(1));
        let counts_padding = matches!(step.op, Op::Pool(_, Pooling::Mean { counts_padding: true }));
        let [down, across] =
            step.op.window().expect("the step has a window").0.map(|axis| conv_axis(&axis, counts_padding));
        let mut outside = [0; 4];
        if kind == WINDOW_MAX {
            let vector = bytemuck::cast_slice_mut(&mut outside);
            (0..dtype.vector_elements()).for_each(|index| dtype.write(vector, index, f64::NEG_INFINITY));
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
            activation: step.activation.into(),
            clamp_min: step.clamp.min,
            clamp_max: step.clamp.max,
            ..Window::default()
        }
    }
}

fn conv_axis(axis: &problem::ConvAxis, counts_padding: bool) -> ConvAxis {
    let [before, after] = if counts_padding { axis.padding.map(|padding| padding as i32) } else { [0; 2] };
    ConvAxis {
        outputs: Divisor::new(axis.outputs() as u32),
        taps: Divisor::new(axis.taps as u32),
        dilation: Divisor::new(axis.dilation as u32),
        inputs: axis.inputs as u32,
        stride: axis.stride as u32,
        padding: axis.padding[0] as u32,
        counted_from: -before,
        counted_to: axis.inputs as i32 + after,
    }
}

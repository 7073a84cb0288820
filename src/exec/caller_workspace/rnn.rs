//! An RNN that reads PyTorch's weights in place. Nothing is packed, so nothing can go stale.

use std::ffi::c_void;
use std::ptr;

use super::call::{Call, VECTOR_BYTES, require_aligned};
use crate::backend::Queue;
use crate::error::{Error, Result};
use crate::exec::launch::{Kernel, KernelArgument};
use crate::exec::recurrent::{RecurrentLayer, Scratch};
use crate::exec::{ALIGNMENT, Executable};
use crate::kernels::{BIASES, Element, TABLE_UPLOAD};
use crate::plan::{Addresses, Plan, Planner, RecurrentShape, Source, Workspace, require_network_type};
use crate::problem::{Bias, Cell, Dtype, Gemm, Operands, Product, Rnn};
use crate::sys::capi::{wavefill_rnn_operands as RnnTensors, wavefill_rnn_weights as RnnWeights};
use crate::sys::kernel::{BiasPairs, ProblemDesc, Recurrence, Strided};

/// All of a call but its addresses. The cell is an LSTM or a GRU.
#[derive(Debug, Clone, Copy)]
pub struct RnnSpec {
    pub rnn: Rnn,
    /// tf32 affects only the input projections.
    pub dtype: Dtype,
    pub has_bias: bool,
    pub steps: usize,
    pub batch: usize,
    /// The input, as the As of this product. Together they have a row for each step of each sequence.
    pub input: Product,
    /// Whether those rows are ordered by sequence and then by step.
    pub is_input_batch_first: bool,
    /// For h_0 and c_0, the strides to the next layer or direction, the next sequence, and the next unit.
    pub initial_strides: [[usize; 3]; 2],
}

pub struct RnnPlan {
    spec: RnnSpec,
    /// The first layer's input projection, and one for any later layers. Those read the output, which every layer writes.
    projections: Vec<Plan>,
    recurrent: RecurrentLayer,
    pub layout: Workspace,
    offsets: Offsets,
}

/// Offsets in the workspace. The layers share all that they can.
struct Offsets {
    /// One vector of zeros, which stands for a missing initial state.
    zeros: usize,
    extras: usize,
    biases: usize,
    projected: usize,
    scratch: Scratch<usize>,
}

impl RnnSpec {
    /// The kernels index elements with 31 bits.
    fn check(&self) -> Result<()> {
        let Self { rnn, steps, batch, input, .. } = *self;
        require_network_type(self.dtype.stored()).and(rnn.check(steps, batch))?;
        if input.m.checked_mul(input.count) != Some(steps * batch) {
            return Err(Error::Invalid("the input needs a row for each step of each sequence".into()));
        }
        let state_shape = [rnn.layers * rnn.directions(), batch, rnn.hidden];
        let product = |sizes: &[usize]| sizes.iter().copied().fold(1, usize::saturating_mul);
        let [h_span, c_span] = self.initial_strides.map(|strides| {
            let spans = strides.iter().zip(state_shape).map(|(stride, size)| stride.saturating_mul(size - 1));
            spans.fold(0, usize::saturating_add)
        });
        let projected = product(&[steps, batch, rnn.directions(), rnn.weight_rows()]);
        let sizes = [
            ("projected inputs; feed it in pieces", projected),
            ("a state", product(&state_shape).max(h_span).max(c_span)),
            ("biases", product(&[state_shape[0], rnn.weight_rows()])),
        ];
        match sizes.into_iter().find(|&(_, elements)| elements > i32::MAX as usize) {
            Some((name, _)) => Err(Error::Unsupported(format!("it needs over 2^31 elements for {name}"))),
            None => Ok(()),
        }
    }

    /// One problem for each direction. A row of the result is ordered by direction, gate and unit.
    fn projection(&self, planner: &Planner, rows: Product, width: usize) -> Result<Plan> {
        let (weight_rows, directions) = (self.rnn.weight_rows(), self.rnn.directions());
        let bias = self.has_bias.then_some(Bias::PerColumn);
        let product = Product { n: weight_rows, k: width, bias, ..rows };
        let product = product.trans_b(true).stride_b(0).ldc(directions * weight_rows);
        planner.plan(&vec![Gemm::with_output(product, self.dtype, self.dtype.stored())?; directions])
    }

    fn check_addresses(&self, tensors: &RnnTensors, weights: &[RnnWeights]) -> Result<()> {
        let (sets, given) = (self.rnn.layers * self.rnn.directions(), weights.len());
        if sets != given {
            return Err(Error::Invalid(format!("it needs {sets} sets of weights, and {given} were given")));
        }
        let bytes = self.dtype.bytes();
        let require =
            |name, start: *const c_void, is_used, bytes| require_aligned(name, start.cast(), is_used, bytes);
        require("the input", tensors.input, true, bytes)?;
        require("the output", tensors.output, true, bytes)?;
        require("h_n", tensors.h_n, true, bytes)?;
        require("c_n", tensors.c_n, self.rnn.cell == Cell::Lstm, bytes)?;
        require("h_0", tensors.h_0, !tensors.h_0.is_null(), bytes)?;
        require("c_0", tensors.c_0, !tensors.c_0.is_null(), bytes)?;
        require("the list of lengths", tensors.lengths.cast(), !tensors.lengths.is_null(), size_of::<i32>())?;
        weights.iter().try_for_each(|set| {
            require("weight_ih", set.weight_ih, true, bytes)?;
            require("weight_hh", set.weight_hh, true, VECTOR_BYTES)?;
            require("bias_ih", set.bias_ih, self.has_bias, bytes)?;
            require("bias_hh", set.bias_hh, self.has_bias, bytes)
        })
    }
}

impl RnnPlan {
    /// It allocates only if the queue has no timeout flag yet.
    pub fn new(planner: &Planner, queue: &Queue, spec: RnnSpec) -> Result<Self> {
        spec.check()?;
        planner.require_passed([&TABLE_UPLOAD].into_iter().chain(spec.has_bias.then_some(&BIASES)))?;
        let RnnSpec { rnn, steps, batch, .. } = spec;
        let (dtype, directions, hidden) = (spec.dtype.stored(), rnn.directions(), rnn.hidden);
        let rows = [spec.input, Product::new(steps * batch, 0, 0)].into_iter().zip(0..rnn.layers);
        let projections = rows.map(|(rows, layer)| spec.projection(planner, rows, rnn.input_size(layer)));
        let projections = projections.collect::<Result<Vec<_>>>()?;
        let weight_row_stride = hidden.next_multiple_of(dtype.vector_elements());
        let shape =
            RecurrentShape { cell: rnn.cell, steps, batch, directions, hidden, weight_row_stride, dtype };
        let recurrent = RecurrentLayer::new(planner.plan_recurrent(shape)?, queue)?;

        let [counter_bytes, partial_bytes] =
            Workspace::max_scratch_bytes(projections.iter().chain(recurrent.gemms()));
        let (sets, gates_bytes) = (rnn.layers * directions, rnn.weight_rows() * dtype.bytes());
        let descriptors = sets + rnn.layers * recurrent.gemms().len();
        let mut end = descriptors * size_of::<ProblemDesc>() + sets * size_of::<[usize; 2]>();
        let mut take = |bytes: usize| {
            end = end.next_multiple_of(ALIGNMENT) + bytes;
            end - bytes
        };
        let [buffer, epochs, operands, sums, saved] = recurrent.scratch_bytes();
        // Each call clears everything before the partials.
        let [counters, zeros, buffer, epochs] = [counter_bytes, VECTOR_BYTES, buffer, epochs].map(&mut take);
        let extras = take(sets * hidden * size_of::<[f32; 4]>());
        let (partials, biases) = (take(partial_bytes), take(sets * gates_bytes));
        let projected = take(steps * batch * directions * gates_bytes);
        let [operands, sums, saved, bytes] = [operands, sums, saved, 0].map(take);
        let scratch = [buffer, epochs, operands, sums, saved];
        let offsets = Offsets { zeros, extras, biases, projected, scratch };
        Ok(Self { spec, projections, recurrent, layout: Workspace { counters, partials, bytes }, offsets })
    }

    pub fn source(&self) -> Source {
        self.projections.iter().map(|plan| plan.source).fold(self.recurrent.plan.source, Source::max)
    }

    /// # Safety
    /// See `Call`. The tensors and weights are laid out as `wavefill_torch_run_rnn` says in its header.
    pub unsafe fn run(&self, call: Call, tensors: &RnnTensors, weights: &[RnnWeights]) -> Result<()> {
        self.spec.check_addresses(tensors, weights)?;
        let (queue, stream) = (call.queue, call.stream);
        // SAFETY: the caller's promise, and `new` gave everything its room in the layout.
        unsafe {
            if let Err(timeout) = queue.check_timeout(false) {
                // A second check clears the flag, once the blocks that still spin have seen it and stopped.
                let is_idle = !queue.device.is_capturing(stream)? && queue.device.synchronize(stream).is_ok();
                return queue.check_timeout(is_idle).and(Err(timeout));
            }
            let build = |executable: &mut Executable| self.build(executable, tensors, weights);
            call.run(&self.projections[0].arch, self.layout, build)
        }
    }

    fn build(&self, executable: &mut Executable, tensors: &RnnTensors, weights: &[RnnWeights]) {
        let (RnnSpec { rnn, dtype, has_bias, .. }, offsets) = (self.spec, &self.offsets);
        let (directions, gates_bytes) = (rnn.directions(), rnn.weight_rows() * dtype.bytes());
        if has_bias {
            let biases = weights.iter().flat_map(|set| [set.bias_ih, set.bias_hh]);
            let addresses = Vec::from_iter(biases.map(<*const _>::expose_provenance));
            let pairs = BiasPairs {
                timestamps: ptr::null_mut(),
                given: executable.add_table(&addresses).cast(),
                summed: executable.at(offsets.biases).cast(),
                extras: executable.at(offsets.extras).cast(),
                sets: weights.len() as u32,
                gates: rnn.cell.gates() as u32,
                hidden: rnn.hidden as u32,
                dtype: Element::planned(dtype).tag,
            };
            let (arch, threads) = (&self.projections[0].arch, pairs.sets * pairs.gates * pairs.hidden);
            executable.kernels.push(Kernel::setup(&BIASES, arch, threads, KernelArgument::BiasPairs(pairs)));
        }
        let scratch = offsets.scratch.map(|offset| executable.at(offset));
        for (layer, weights) in weights.chunks(directions).enumerate() {
            let a = if layer == 0 { tensors.input.cast_mut() } else { tensors.output }.cast();
            let problem = |(direction, set): (usize, &RnnWeights)| {
                let b = set.weight_ih.cast_mut().cast();
                let c = executable.at(offsets.projected + direction * gates_bytes);
                let bias = executable.at(offsets.biases + (layer * directions + direction) * gates_bytes);
                Addresses { operands: Operands { a, b, c }, bias }
            };
            let (plan, problems) =
                (&self.projections[layer.min(1)], Vec::from_iter(weights.iter().enumerate().map(problem)));
            let projection = executable.gemm(plan, &executable.descriptors(plan, &problems));
            executable.kernels.push(projection);
            let argument = self.argument(executable, layer, tensors, weights);
            self.recurrent.add_to(executable, argument, scratch);
        }
    }

    /// `weights` has this layer's, one set for each direction.
    fn argument(
        &self,
        executable: &Executable,
        layer: usize,
        tensors: &RnnTensors,
        weights: &[RnnWeights],
    ) -> Recurrence {
        let (RnnSpec { rnn, dtype, steps, batch, initial_strides, .. }, offsets) = (self.spec, &self.offsets);
        let (hidden, directions) = (rnn.hidden, rnn.directions());
        let strided = |start: *const c_void, strides: [usize; 4]| {
            let [step, row, direction, unit] = strides.map(|stride| stride as i32);
            Strided { start: start.cast_mut().cast(), step, row, direction, unit }
        };
        let sequences = |start, is_batch_first, width: usize| {
            let [step, row] =
                if is_batch_first { [1, steps] } else { [batch, 1] }.map(|rows| rows * directions * width);
            strided(start, [step, row, width, 1])
        };
        let first_set = layer * directions;
        let state = |start: *const c_void, [set, row, unit]: [usize; 3]| match start.is_null() {
            true => strided(executable.at(offsets.zeros).cast(), [0; 4]),
            false => strided(start.wrapping_byte_add(first_set * set * dtype.bytes()), [0, row, set, unit]),
        };
        let is_batch_first = if layer == 0 { self.spec.is_input_batch_first } else { rnn.is_batch_first };
        let [forward, backward] = [0, directions - 1].map(|direction| weights[direction].weight_hh);
        Recurrence {
            projected: sequences(executable.at(offsets.projected).cast(), is_batch_first, rnn.weight_rows()),
            gate_stride: hidden as u32,
            output: sequences(tensors.output, rnn.is_batch_first, hidden),
            initial: [state(tensors.h_0, initial_strides[0]), state(tensors.c_0, initial_strides[1])],
            final_: [tensors.h_n, tensors.c_n].map(|start| state(start, [batch * hidden, hidden, 1])),
            weights: forward.cast(),
            weight_stride_bytes: backward.addr().wrapping_sub(forward.addr()) as i64,
            extras: executable.at(offsets.extras).cast::<f32>().wrapping_add(4 * first_set * hidden),
            lengths: tensors.lengths,
            ..self.recurrent.plan.record()
        }
    }
}

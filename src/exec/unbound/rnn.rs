//! An RNN on PyTorch's own weights, read where they lie. Nothing is packed, so nothing can go stale.

use std::ptr;

use super::{Lent, Loan, PIECE_BYTES, require_start};
use crate::backend::{Argument, Queue};
use crate::error::{Error, Result};
use crate::exec::ALIGNMENT;
use crate::exec::recurrent::{PersistentLaunch, before_first_step, cell_launch, step_through};
use crate::kernels::{BIASES, Element};
use crate::plan::{Addresses, Plan, Planner, RecurrentPlan, RecurrentShape, Workspace, require_network_type};
use crate::problem::{Bias, Cell, Dtype, Gemm, Operands, Product, Rnn};
use crate::sys::kernel::{BiasPairs, BlockGroups, Launch, ProblemDesc, Recurrence, Strided};

/// The input, the output, h_0, c_0, h_n, c_n and the lengths.
const TENSORS: usize = 7;
/// `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`.
type Weights = [*mut u8; 4];

/// All of a call but its addresses.
#[derive(Debug, Clone, Copy)]
pub struct RnnCall {
    pub rnn: Rnn,
    /// tf32 bears only on the projections.
    pub dtype: Dtype,
    pub has_bias: bool,
    pub steps: usize,
    pub batch: usize,
    /// The input, as the As of this product. Between them they have a row for each step of each sequence.
    pub input: Product,
    /// Whether those rows are by sequence and then by step.
    pub is_input_by_sequence: bool,
    /// Of h_0 and c_0: to the next layer or direction, sequence, and unit.
    pub initial_steps: [[usize; 3]; 2],
}

/// Its operands are the `TENSORS`, and then the `Weights` of each layer and direction.
///
/// Initial states and lengths may be null, and lengths must not change meanwhile. The weights, the output and the final
/// states have no gaps, except that each row of `weight_hh` starts on 16 bytes, and zeros fill it up to the next.
pub struct LentRnn {
    call: RnnCall,
    /// The first layer's, and the others' if there are any. Those read the output, which every layer writes.
    projections: Vec<Plan>,
    recurrence: RecurrentPlan,
    persistent_launch: Option<PersistentLaunch>,
    at: Offsets,
}

/// In the scratch, which starts with the tables. From `zeros` to `zeroed` it is cleared. Layers share all they can.
struct Offsets {
    bias_table: usize,
    zeros: usize,
    counters: usize,
    exchange_buffer: [usize; 2],
    extras: usize,
    zeroed: usize,
    biases: usize,
    partials: usize,
    projected: usize,
    stepping: [usize; 3],
    end: usize,
}

/// The arguments of one layer's launches.
struct Layer<'a> {
    projection: (&'a Plan, Launch),
    /// Where each step takes one.
    product: Option<Launch>,
    record: Recurrence,
}

impl RnnCall {
    /// The kernels find an element by 31 bits.
    fn check(&self) -> Result<()> {
        let Self { rnn, steps, batch, input, .. } = *self;
        require_network_type(self.dtype.stored()).and(rnn.check(steps, batch))?;
        if ![Cell::Lstm, Cell::Gru].contains(&rnn.cell)
            || input.m.checked_mul(input.count) != Some(steps * batch)
        {
            return Err(Error::Invalid(
                "it takes an LSTM or a GRU, with a row of input for each step".into(),
            ));
        }
        let of_state = [rnn.layers * rnn.directions(), batch, rnn.hidden];
        let product = |sizes: &[usize]| sizes.iter().fold(1, |all, &own| own.saturating_mul(all));
        let reach = |steps: [usize; 3]| {
            steps
                .iter()
                .zip(of_state)
                .fold(0, |all, (step, size)| step.saturating_mul(size - 1).saturating_add(all))
        };
        let [of_h, of_c] = self.initial_steps.map(reach);
        let sizes = [
            ("projected inputs; feed it in pieces", product(&[steps, batch, rnn.directions(), rnn.lines()])),
            ("a state", product(&of_state).max(of_h).max(of_c)),
            ("biases", product(&[of_state[0], rnn.lines()])),
        ];
        match sizes.into_iter().find(|&(_, elements)| elements > i32::MAX as usize) {
            Some((name, _)) => Err(Error::Unsupported(format!("it needs over 2^31 elements for {name}"))),
            None => Ok(()),
        }
    }

    /// A problem for each direction. A row of the result is by direction, gate and unit.
    fn projection(&self, planner: &Planner, rows: Product, width: usize) -> Result<Plan> {
        let (lines, directions) = (self.rnn.lines(), self.rnn.directions());
        let bias = self.has_bias.then_some(Bias::PerColumn);
        let product =
            Product { n: lines, k: width, bias, ..rows }.trans_b(true).stride_b(0).ldc(directions * lines);
        planner.plan(&vec![Gemm::writing(product, self.dtype, self.dtype.stored())?; directions])
    }
}

impl LentRnn {
    /// It allocates nothing if the queue already has its alarm.
    pub fn new(planner: &Planner, queue: &Queue, call: RnnCall) -> Result<Self> {
        call.check()?;
        let RnnCall { rnn, steps, batch, .. } = call;
        let (dtype, directions, hidden) = (call.dtype.stored(), rnn.directions(), rnn.hidden);
        let rows = [call.input, Product::new(steps * batch, 0, 0)].into_iter().zip(0..rnn.layers);
        let projections = rows.map(|(rows, layer)| call.projection(planner, rows, rnn.input_of(layer)));
        let projections = projections.collect::<Result<Vec<_>>>()?;
        let weight_row = hidden.next_multiple_of(dtype.piece());
        let shape = RecurrentShape { cell: rnn.cell, steps, batch, directions, hidden, weight_row, dtype };
        let recurrence = planner.recurrent_candidates(shape)?.swap_remove(0);
        let persistent_launch = PersistentLaunch::of(&recurrence, queue)?;

        let may_step = !persistent_launch.as_ref().is_some_and(|own| own.can_be_captured);
        let [counter_bytes, partial_bytes] =
            Workspace::shared_by(projections.iter().chain(recurrence.products.iter().filter(|_| may_step)));
        let (sets, mut end) =
            (rnn.layers * directions, rnn.layers * (directions + 1) * size_of::<ProblemDesc>());
        let bias_table = end;
        end += sets * 2 * size_of::<*const u8>();
        let mut take = |bytes: usize| {
            end = end.next_multiple_of(ALIGNMENT) + bytes;
            end - bytes
        };
        let at = Offsets {
            bias_table,
            zeros: take(PIECE_BYTES),
            counters: take(counter_bytes),
            exchange_buffer: persistent_launch
                .as_ref()
                .and_then(|own| own.zeroed_bytes)
                .unwrap_or_default()
                .map(&mut take),
            extras: take(sets * hidden * size_of::<[f32; 4]>()),
            zeroed: take(0),
            biases: take(sets * rnn.lines() * dtype.bytes()),
            partials: take(partial_bytes),
            projected: take(steps * batch * directions * rnn.lines() * dtype.bytes()),
            stepping: shape.stepping_bytes().map(|bytes| take(if may_step { bytes } else { 0 })),
            end: take(0),
        };
        Ok(Self { call, projections, recurrence, persistent_launch, at })
    }

    fn require_starts(&self, tensors: &[*mut u8; TENSORS], weights: &[Weights]) -> Result<()> {
        let (bytes, is_lstm) = (self.call.dtype.bytes(), self.call.rnn.cell == Cell::Lstm);
        let [input, output, h_0, c_0, h_n, c_n, lengths] = *tensors;
        [
            ("the input", input),
            ("the output", output),
            ("h_n", h_n),
            ("c_n", if is_lstm { c_n } else { h_n }),
        ]
        .into_iter()
        .chain([("h_0", h_0), ("c_0", c_0)].into_iter().filter(|(_, start)| !start.is_null()))
        .try_for_each(|(name, start)| require_start(name, start, true, bytes))?;
        require_start("the list of lengths", lengths, !lengths.is_null(), size_of::<i32>())?;
        weights.iter().try_for_each(|&[of_input, recurrent, ref biases @ ..]| {
            require_start("weight_ih", of_input, true, bytes)?;
            require_start("weight_hh", recurrent, true, PIECE_BYTES)?;
            biases.iter().try_for_each(|&bias| require_start("a bias", bias, self.call.has_bias, bytes))
        })
    }

    fn record(
        &self,
        layer: usize,
        scratch: *mut u8,
        tensors: &[*mut u8; TENSORS],
        weights: &[Weights],
    ) -> Recurrence {
        let RnnCall { rnn, dtype, steps, batch, initial_steps, .. } = self.call;
        let [_, output, h_0, c_0, h_n, c_n, lengths] = *tensors;
        let (hidden, directions, own) = (rnn.hidden, rnn.directions(), |at| scratch.wrapping_add(at));
        let strided = |start: *mut u8, steps: [usize; 4]| {
            let [step, row, direction, unit] = steps.map(|own| own as i32);
            Strided { start: start.cast(), step, row, direction, unit }
        };
        let sequences = |start, is_by_sequence, width: usize| {
            let [step, row] =
                if is_by_sequence { [1, steps] } else { [batch, 1] }.map(|own| own * directions * width);
            strided(start, [step, row, width, 1])
        };
        let state = |start: *mut u8, [set, row, unit]: [usize; 3]| match start.is_null() {
            true => strided(own(self.at.zeros), [0; 4]),
            false => {
                strided(start.wrapping_add(layer * directions * set * dtype.bytes()), [0, row, set, unit])
            }
        };
        let is_by_sequence = if layer == 0 { self.call.is_input_by_sequence } else { rnn.is_batch_first };
        let [exchange_buffer, turns] = self.at.exchange_buffer.map(own);
        let block_groups = self.persistent_launch.as_ref().map(|own| own.block_groups).unwrap_or_default();
        let [forward, backward] = [0, directions - 1].map(|direction| weights[direction][1]);
        Recurrence {
            projected: sequences(own(self.at.projected), is_by_sequence, rnn.lines()),
            gate_stride: hidden as u32,
            output: sequences(output, rnn.is_batch_first, hidden),
            initial: [state(h_0, initial_steps[0]), state(c_0, initial_steps[1])],
            final_: [h_n, c_n].map(|start| state(start, [batch * hidden, hidden, 1])),
            weights: forward.cast(),
            weight_stride_bytes: backward.addr().wrapping_sub(forward.addr()) as i64,
            extras: own(self.at.extras).cast::<f32>().wrapping_add(4 * layer * directions * hidden),
            lengths: lengths.cast(),
            block_groups: BlockGroups {
                exchange_buffer: exchange_buffer.cast(),
                turns: turns.cast(),
                ..block_groups
            },
            stepping: before_first_step(self.at.stepping.map(own)),
            ..self.recurrence.record()
        }
    }

    /// The layers' launches, and the tables that the scratch must start with.
    fn layers(
        &self,
        scratch: *mut u8,
        tensors: &[*mut u8; TENSORS],
        weights: &[Weights],
        is_stepwise: bool,
    ) -> (Vec<Layer<'_>>, Vec<u8>) {
        let (RnnCall { rnn, dtype, .. }, own) = (self.call, |at| scratch.wrapping_add(at));
        let (directions, line_bytes) = (rnn.directions(), rnn.lines() * dtype.bytes());
        let mut tables = Vec::<u8>::with_capacity(self.at.zeros);
        let mut enter = |plan: &Plan, records: &[ProblemDesc]| {
            let argument = plan.argument(records, own(tables.len()).cast());
            tables.extend(bytemuck::cast_slice(records));
            argument
        };
        let records = |plan: &Plan, problems: &[Addresses]| {
            Vec::from_iter(plan.runs_with(own(self.at.counters), own(self.at.partials), problems))
        };
        let of_layer = |(layer, weights): (usize, &[Weights])| {
            let (plan, a) = (&self.projections[layer.min(1)], tensors[layer.min(1)]);
            let problem = |(direction, &[b, ..]): (usize, &Weights)| Addresses {
                operands: Operands { a, b, c: own(self.at.projected + direction * line_bytes) },
                bias: own(self.at.biases + (layer * directions + direction) * line_bytes),
            };
            let problems = Vec::from_iter(weights.iter().enumerate().map(problem));
            let (projection, record) = (
                (plan, enter(plan, &records(plan, &problems))),
                self.record(layer, scratch, tensors, weights),
            );
            let product = is_stepwise.then(|| {
                let (plan, [a, c, _]) = (&self.recurrence.products[0], self.at.stepping.map(own));
                let operands = Operands { a, b: weights[0][1], c };
                let mut records = records(plan, &[Addresses { operands, bias: ptr::null() }]);
                records[0].b.batch_stride_bytes = record.weight_stride_bytes as u64;
                enter(plan, &records)
            });
            Layer { projection, product, record }
        };
        let layers = weights.chunks(directions).enumerate().map(of_layer).collect();
        tables.resize(self.at.bias_table, 0);
        tables.extend(
            weights.iter().flat_map(|own| &own[2..]).flat_map(|bias| bias.expose_provenance().to_ne_bytes()),
        );
        (layers, tables)
    }

    fn bias_pairs(&self, scratch: *mut u8) -> BiasPairs {
        let RnnCall { rnn, dtype, .. } = self.call;
        BiasPairs {
            timestamps: ptr::null_mut(),
            given: scratch.wrapping_add(self.at.bias_table).cast(),
            summed: scratch.wrapping_add(self.at.biases).cast(),
            extras: scratch.wrapping_add(self.at.extras).cast(),
            sets: (rnn.layers * rnn.directions()) as u32,
            gates: rnn.cell.gates() as u32,
            hidden: rnn.hidden as u32,
            dtype: Element::planned(dtype).tag,
        }
    }
}

impl Lent for LentRnn {
    fn scratch_bytes(&self) -> usize {
        self.at.end
    }

    fn operands(&self) -> usize {
        TENSORS + 4 * self.call.rnn.layers * self.call.rnn.directions()
    }

    unsafe fn enqueue(&self, loan: Loan, operands: &[*mut u8]) -> Result<()> {
        let (tensors, weights) = operands.split_first_chunk().expect("they were counted");
        let (weights, device, stream) = (weights.as_chunks().0, &loan.queue.device, loan.stream);
        self.require_starts(tensors, weights)?;
        // SAFETY: the caller's promise, and `new` gave everything its room in the scratch.
        unsafe {
            if let Err(raised) = loan.queue.check_timeout(false) {
                // It is told once more, and so lowered, when the blocks that wait have seen it.
                let is_idle = !device.is_capturing(stream)? && device.synchronize(stream).is_ok();
                return loan.queue.check_timeout(is_idle).and(Err(raised));
            }
            let persistent_launch = match &self.persistent_launch {
                Some(own) if own.can_be_captured || !device.is_capturing(stream)? => Some(own),
                _ => None,
            };
            let (layers, tables) = self.layers(loan.scratch, tensors, weights, persistent_launch.is_none());
            loan.deliver(&tables, self.at.zeroed)?;
            if self.call.has_bias {
                let pairs = self.bias_pairs(loan.scratch);
                loan.prepare(&BIASES, pairs.sets * pairs.gates * pairs.hidden, Argument::BiasPairs(&pairs))?;
            }
            layers.iter().try_for_each(|Layer { projection, product, record }| {
                loan.multiply(projection.0, &projection.1)?;
                match (persistent_launch, product) {
                    (Some(own), _) => {
                        device.launch(stream, own.entry, own.grid, Argument::Recurrence(record))
                    }
                    (None, Some(product)) => {
                        step_through(device, stream, cell_launch(&self.recurrence), *record, &|_| {
                            loan.multiply(&self.recurrence.products[0], product)
                        })
                    }
                    (None, None) => unreachable!("it has one of them"),
                }
            })
        }
    }
}

//! A recurrent layer's cell, which runs between the GEMMs of two time steps. A block has a range of hidden units.

use std::slice;

use super::{STRIP, Strided, Strip};
use crate::backend::Argument;
use crate::backend::cpu::math::{max_or_nan, sigmoid, tanh};
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::Atom;
use crate::backend::cpu::work::{Work, chunks, partition};
use crate::sys::kernel::{self, *};

pub type Strips = [Strip; 8];

/// Some hidden units of one sequence in one direction, in one phase of one time step.
pub struct Units<'a> {
    pub layer: &'a Recurrence,
    /// -1 before the first.
    pub step: i32,
    pub phase: u32,
    /// `direction * batch + sequence`.
    pub line: usize,
    pub first: usize,
    pub count: usize,
    /// The first unit's sum for the first gate, and the stride to the next gate.
    pub sums: *const f32,
    pub gate_stride: usize,
    /// Where the first unit goes in the next GEMM's A.
    pub next_operand: *mut u8,
}

/// # Safety
/// As for `Kernel`, on a CPU with the atom's instructions.
pub unsafe fn run<A: Atom<Sum = f32>>(work: &Work) {
    let Argument::Recurrence(layer) = work.argument else { unreachable!("the kernel takes a layer") };
    let (hidden, lines) = (layer.hidden as usize, (layer.directions * layer.batch) as usize);
    let items = partition(lines * hidden, work.block as usize, work.blocks as usize);
    // SAFETY: the caller's promise, and any bits are valid floats.
    unsafe {
        let strips = work.scratch_as();
        A::Vector::enable(
            #[inline(always)]
            || {
                for line in items.start / hidden..items.end.div_ceil(hidden) {
                    let unit = |item: usize| item.saturating_sub(line * hidden).min(hidden);
                    let (first, CellStep { step, phase, sums, operands, .. }) =
                        (unit(items.start), layer.cell_step);
                    let next_operand = operands
                        .cast::<A::Element>()
                        .add(line * layer.weight_row_stride as usize + first)
                        .cast();
                    let (count, sums) =
                        (unit(items.end) - first, sums.add(line * layer.gates as usize * hidden + first));
                    Units { layer, step, phase, line, first, count, sums, gate_stride: hidden, next_operand }
                        .advance::<A>(strips);
                }
            },
        )
    }
}

/// Deals the first `KEPT` of every `STRIDE` values to as many strips.
#[inline(always)]
fn deinterleave<const STRIDE: usize, const KEPT: usize>(from: &[f32], to: [&mut Strip; KEPT]) {
    let from = from.as_chunks::<STRIDE>().0;
    for at in 0..from.len().min(STRIP) {
        for which in 0..KEPT {
            to[which][at] = from[at][which];
        }
    }
}

/// Likewise for a stride of 4, by shuffles. It reads and writes whole vectors.
///
/// # Safety
/// The CPU has the vector's instructions.
#[inline(always)]
unsafe fn deinterleave_four<V: Vector<Scalar = f32>>(from: &Strip, count: usize, to: [&mut Strip; 4]) {
    for at in (0..count.min(STRIP / 4)).step_by(V::LANES) {
        // SAFETY: the caller's promise, and a quarter of a strip is whole vectors.
        unsafe {
            let mut vectors = [V::zero(); 4];
            for which in 0..4 {
                vectors[which] = V::load(from.as_ptr().add(4 * at + which * V::LANES), V::LANES);
            }
            for _ in 0..V::LANES.ilog2() {
                let ([x, y], [z, w]) = (vectors[0].interleave(vectors[2]), vectors[1].interleave(vectors[3]));
                vectors = [x, y, z, w];
            }
            for which in 0..4 {
                vectors[which].store(to[which].as_mut_ptr().add(at), V::LANES);
            }
        }
    }
}

/// The unsafe methods have the requirements of `run`.
impl Units<'_> {
    fn direction_and_row(&self) -> (usize, usize) {
        (self.line / self.layer.batch as usize, self.line % self.layer.batch as usize)
    }

    fn strip_of<A: Atom<Sum = f32>>(&self, tensor: &kernel::Strided, time: i32, offset: usize) -> Strided<A> {
        let (direction, row) = self.direction_and_row();
        let coordinates = [
            (time as usize, tensor.step),
            (row, tensor.row),
            (direction, tensor.direction),
            (self.first, tensor.unit),
        ];
        let first: isize = coordinates.iter().map(|&(place, stride)| place as isize * stride as isize).sum();
        Strided::new(tensor.start, first + offset as isize, tensor.unit as isize)
    }

    /// Computes the phase, or loads the initial state before the first step.
    #[inline(always)]
    pub unsafe fn advance<A: Atom<Sum = f32>>(&self, strips: &mut Strips) {
        // One strip holds all gates of this many units.
        for (skipped, count) in chunks(0..self.count, STRIP / 4) {
            let (first, sums) = (self.first + skipped, self.sums.wrapping_add(skipped));
            let next_operand = self.next_operand.wrapping_add(skipped * size_of::<A::Element>());
            // SAFETY: as for `run`.
            unsafe { Units { first, count, sums, next_operand, ..*self }.advance_strip::<A>(strips) };
        }
    }

    #[inline(always)]
    unsafe fn advance_strip<A: Atom<Sum = f32>>(&self, strips: &mut Strips) {
        let (&Self { layer, step, phase, line, first, count, .. }, (direction, row)) =
            (self, self.direction_and_row());
        let (is_lstm, ends_step) = (layer.cell == CELL_LSTM, phase + 1 == layer.phase_count);
        let (operand, width) = (Strided::<A>::new(self.next_operand, 0, 1), layer.hidden as usize);
        // SAFETY: as for `run`. No other block has these units.
        unsafe {
            // `hidden` is always rounded to the layer's type. `state` is an LSTM's cell state, or a GRU's update gate
            // between its two phases.
            let [hidden, state] = [0, 1].map(|at| {
                slice::from_raw_parts_mut(
                    layer.cell_step.saved_state.add((2 * line + at) * width + first),
                    count,
                )
            });
            let steps = layer.steps as i32;
            let length =
                if layer.lengths.is_null() { steps } else { layer.lengths.add(row).read().clamp(0, steps) };
            if step < 0 {
                self.strip_of::<A>(&layer.initial[0], 0, 0).read(0, hidden);
                if is_lstm {
                    self.strip_of::<A>(&layer.initial[1], 0, 0).read(0, state);
                }
                operand.write(0, hidden);
            } else if step < length {
                // In the reverse direction, each sequence starts at its own last input.
                let time = if layer.reversed >> direction & 1 == 1 { length - 1 - step } else { step };
                operand.write(0, self.cell::<A>(time, hidden, state, strips));
                if ends_step {
                    operand.read(0, hidden);
                    self.strip_of::<A>(&layer.output, time, 0).write(0, hidden);
                }
            } else if ends_step {
                self.strip_of::<A>(&layer.output, step, 0).write(0, &[0.0; STRIP][..count]);
            }
            if ends_step && step + 1 == steps {
                self.strip_of::<A>(&layer.final_[0], 0, 0).write(0, hidden);
                if is_lstm {
                    self.strip_of::<A>(&layer.final_[1], 0, 0).write(0, state);
                }
            }
        }
    }

    /// Evaluates the cell, and returns the A operand of the next GEMM.
    #[inline(always)]
    unsafe fn cell<'s, A: Atom<Sum = f32>>(
        &self,
        time: i32,
        hidden: &[f32],
        state: &mut [f32],
        [inputs @ .., input_peephole, forget_peephole, output_peephole, next]: &'s mut Strips,
    ) -> &'s [f32] {
        let (&Self { layer, first, count, .. }, (direction, _)) = (self, self.direction_and_row());
        let (gates, width, count) = (layer.gates as usize, layer.hidden as usize, count.min(STRIP));
        // SAFETY: as for `run`.
        let sums: [&[f32]; 4] = unsafe {
            if gates > 1 && (layer.gate_stride, layer.projected.unit) == (1, gates as i32) {
                let mut all_gates = self.strip_of::<A>(&layer.projected, time, 0);
                all_gates.stride = 1;
                all_gates.read(0, &mut next[..gates * count]);
                let [first, second, third, fourth] = inputs;
                match gates {
                    3 => deinterleave::<3, 3>(&next[..3 * count], [first, second, third]),
                    _ => deinterleave_four::<A::Vector>(next, count, [first, second, third, fourth]),
                }
            } else {
                for (gate, to) in inputs.iter_mut().enumerate().take(gates) {
                    self.strip_of::<A>(&layer.projected, time, gate * layer.gate_stride as usize)
                        .read(0, &mut to[..count]);
                }
            }
            let extras =
                || slice::from_raw_parts(layer.extras.add(4 * (direction * width + first)), 4 * count);
            match gates {
                4 => deinterleave::<4, 3>(extras(), [input_peephole, forget_peephole, output_peephole]),
                3 => deinterleave::<4, 1>(extras(), [input_peephole]),
                _ => {}
            }
            let gate_sums = |gate: usize| self.sums.add(gate.min(gates - 1) * self.gate_stride);
            [0, 1, 2, 3].map(|gate| slice::from_raw_parts(gate_sums(gate), count))
        };
        let (hidden, state, candidate_bias) = (&hidden[..count], &mut state[..count], &*input_peephole);
        let (sums, inputs) =
            ([&sums[0][..count], &sums[1][..count], &sums[2][..count], &sums[3][..count]], &*inputs);
        let gate = |gate: usize, at: usize| inputs[gate][at] + sums[gate][at];
        macro_rules! each {
            (|$at:ident| $next:expr) => {
                for $at in 0..count {
                    next[$at] = $next;
                }
            };
        }
        match (layer.cell, self.phase) {
            // Short loops let the core overlap more of these long chains.
            (CELL_LSTM, _) => {
                each!(|at| sigmoid(gate(0, at) + input_peephole[at] * state[at]) * tanh(gate(2, at)));
                for at in 0..count {
                    state[at] = sigmoid(gate(1, at) + forget_peephole[at] * state[at]) * state[at] + next[at];
                }
                each!(|at| sigmoid(gate(3, at) + output_peephole[at] * state[at]) * tanh(state[at]))
            }
            (CELL_GRU, _) => {
                each!(|at| inputs[2][at] + sigmoid(gate(0, at)) * (sums[2][at] + candidate_bias[at]));
                each!(|at| {
                    let candidate = tanh(next[at]);
                    candidate + sigmoid(gate(1, at)) * (hidden[at] - candidate)
                })
            }
            (CELL_GRU_RESET_BEFORE, 0) => each!(|at| {
                state[at] = sigmoid(gate(1, at));
                sigmoid(gate(0, at)) * hidden[at]
            }),
            (CELL_GRU_RESET_BEFORE, _) => each!(|at| {
                let candidate = tanh(gate(2, at) + candidate_bias[at]);
                candidate + state[at] * (hidden[at] - candidate)
            }),
            (CELL_RELU, _) => each!(|at| max_or_nan(gate(0, at), 0.0)),
            _ => each!(|at| tanh(gate(0, at))),
        }
        &next[..count]
    }
}

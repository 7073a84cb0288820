//! A recurrent layer's whole sequence in one launch, after GRNN (Holmes et al., EuroSys 2019). Each block packs the
//! weights of its own hidden units, which then stay in its core's cache, and the blocks meet once for each step.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::product::{Matrix, Product};
use crate::backend::Argument;
use crate::backend::cpu::gemm::{Operand, packing};
use crate::backend::cpu::layers::cells::{Strips, Units};
use crate::backend::cpu::pool::pause;
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::Native;
use crate::backend::cpu::work::{Work, chunks};
use crate::kernels::cpu::{PANEL, PROGRESS_BYTES, persistent_floats};
use crate::sys::kernel::Recurrence;

/// How far one block's hidden units have got, in rounds. Round 0 packs the weights, and each later one is a phase of a
/// time step. `finished` is polled, so it has a cache line to itself.
#[repr(C, align(64))]
struct Progress {
    finished: AtomicU64,
    gap: [u64; 15],
    started: AtomicU64,
    /// Whether the block is running. Until then the others take its rounds, so a pool with fewer threads cannot hang.
    has_thread: AtomicBool,
}

const _: () = assert!(size_of::<Progress>() <= PROGRESS_BYTES);

/// # Safety
/// The layer's memory is valid, and no launch is using it.
pub unsafe fn reset(layer: &Recurrence, blocks: u32) {
    // SAFETY: the caller's promise.
    unsafe { layer.block_groups.epochs.cast::<u8>().write_bytes(0, blocks as usize * PROGRESS_BYTES) }
}

/// # Safety
/// As for `Kernel`, after `reset`, on a CPU with the vector's instructions.
pub unsafe fn run<V: Vector<Scalar = f32>>(work: &Work) {
    let Argument::Recurrence(layer) = work.argument else { unreachable!("the kernel takes a layer") };
    let (count, block) = (layer.block_groups.blocks.value as usize, work.block as usize);
    // SAFETY: the caller's promise. A round of a block runs once, after the previous round of its whole block group.
    unsafe {
        let (strips, all) = (work.scratch_as(), layer.block_groups.epochs.cast::<Progress>());
        let progress = |block: usize| &*all.byte_add(block * PROGRESS_BYTES);
        let mut take = |block: usize, round: u64| {
            if progress(block).started.compare_exchange(round, round + 1, Relaxed, Relaxed).is_ok() {
                V::enable(
                    #[inline(always)]
                    || Slice::new(layer, block).compute::<V>(round, strips),
                );
                progress(block).finished.store(round + 1, Release);
            }
        };
        progress(block).has_thread.store(true, Relaxed);
        let (group, mut are_all_running) = (block - block % count..block - block % count + count, false);
        for round in 0..=u64::from(layer.steps) * u64::from(layer.phase_count) {
            take(block, round);
            if !are_all_running {
                are_all_running = true;
                for other in group.clone().filter(|&other| !progress(other).has_thread.load(Relaxed)) {
                    are_all_running = false;
                    take(other, round);
                }
            }
            let mut spins = 0;
            for other in group.clone() {
                while progress(other).finished.load(Acquire) <= round {
                    pause(&mut spins);
                }
            }
        }
    }
}

/// One block's hidden units and sequences.
struct Slice<'a> {
    layer: &'a Recurrence,
    direction: usize,
    first_unit: usize,
    units: usize,
    /// The first of its `rows`, as `direction * batch + sequence`.
    line: usize,
    rows: usize,
    /// The panels of each gate, and then the sums.
    memory: *mut f32,
}

/// The unsafe methods have the requirements of `run`.
impl<'a> Slice<'a> {
    #[inline(always)]
    fn new(layer: &'a Recurrence, block: usize) -> Self {
        let (groups, group) = (&layer.block_groups, block as u32 / layer.block_groups.blocks.value);
        let (direction, first_row) =
            (group / groups.row_tiles.value, group % groups.row_tiles.value * groups.rows);
        let first_unit = block as u32 % groups.blocks.value * groups.units.value;
        let floats = persistent_floats(
            [layer.gates, groups.units.value, layer.hidden, groups.rows].map(|size| size as usize),
        );
        Self {
            layer,
            direction: direction as usize,
            first_unit: first_unit as usize,
            units: groups.units.value.min(layer.hidden - first_unit) as usize,
            line: (direction * layer.batch + first_row) as usize,
            rows: groups.rows.min(layer.batch - first_row) as usize,
            memory: groups.exchange_buffer.cast::<f32>().wrapping_add(block * floats),
        }
    }

    #[inline(always)]
    unsafe fn pack<V: Vector<Scalar = f32>>(&self) {
        let (layer, hidden, mut panel) = (self.layer, self.layer.hidden as usize, self.memory);
        let start = layer
            .weights
            .wrapping_offset(self.direction as isize * layer.weight_stride_bytes as isize)
            .cast();
        let weights = Operand { start, line_stride: layer.weight_row_stride as usize, k_stride: 1 };
        for first in (0..layer.gates as usize).map(|gate| gate * hidden + self.first_unit) {
            for (row, count) in chunks(first..first + self.units, PANEL) {
                // SAFETY: the caller's promise. The rows that are written past a panel's end belong to what follows.
                unsafe {
                    packing::panel_of_width::<Native<V>>(
                        weights.from::<f32>(row, 0),
                        count,
                        hidden,
                        panel.cast(),
                        PANEL / V::LANES,
                    )
                };
                panel = panel.wrapping_add(hidden * PANEL);
            }
        }
    }

    #[inline(always)]
    unsafe fn compute<V: Vector<Scalar = f32>>(&self, round: u64, strips: &mut Strips) {
        let (layer, hidden, gate_panels) =
            (self.layer, self.layer.hidden as usize, self.units.div_ceil(PANEL));
        let (cols, state_stride) =
            (layer.gates as usize * gate_panels * PANEL, layer.weight_row_stride as usize);
        let sums = Matrix::new(self.memory.wrapping_add(cols * hidden), cols);
        // A round reads the state that the one before wrote, and writes to the other of two buffers.
        let lines = (layer.directions * layer.batch) as usize;
        let state = |round: u64| {
            Matrix::new(layer.cell_step.operands, state_stride)
                .from((round % 2) as usize * lines + self.line, 0)
        };
        let phases = u64::from(layer.phase_count);
        let (step, phase) =
            round.checked_sub(1).map_or((-1, 0), |round| ((round / phases) as i32, (round % phases) as u32));
        // SAFETY: the caller's promise.
        unsafe {
            if round == 0 {
                self.pack::<V>();
            } else {
                let (gates, panel_stride) = (layer.phases[phase as usize], hidden * PANEL);
                let (first, count) =
                    (gates.first_gate as usize * gate_panels, gates.gates.value as usize * gate_panels);
                let b = self.memory;
                let product = Product::plain(self.rows, hidden, state(round - 1), b, panel_stride, sums);
                // Every other step goes backwards, so that it starts with the weights that are still in the cache.
                let (width, _) = product.widest::<V>(count);
                if step % 2 == 0 {
                    product
                        .by_panels::<V>(first..first + count, b.add((first + count - width) * panel_stride));
                } else {
                    for start in (first..first + count).step_by(width).rev() {
                        let next = b.add(start.saturating_sub(width) * panel_stride);
                        product.by_panels::<V>(start..(start + width).min(first + count), next);
                    }
                }
            }
            for row in 0..self.rows {
                let units = Units {
                    layer,
                    step,
                    phase,
                    line: self.line + row,
                    first: self.first_unit,
                    count: self.units,
                    sums: sums.at(row, 0),
                    gate_stride: gate_panels * PANEL,
                    next_operand: state(round).at(row, self.first_unit).cast(),
                };
                units.advance::<Native<V>>(strips);
            }
        }
    }
}

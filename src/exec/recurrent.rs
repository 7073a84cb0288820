//! Builds a recurrent layer's launches, for our workspace and for the caller's alike.

use std::ptr;

use super::executable::Executable;
use super::launch::{Kernel, KernelArgument, Recurrent};
use crate::backend::{CooperativeSupport, Grid, LaunchKind, Queue};
use crate::error::Result;
use crate::kernels::{Entry, cpu};
use crate::plan::{Addresses, Exchange, Plan, RecurrentPlan};
use crate::problem::Operands;
use crate::sys::kernel::{BlockGroups, CellStep, Recurrence};

/// A layer's plan, with what one device allows of it.
pub struct RecurrentLayer {
    pub plan: RecurrentPlan,
    /// None if the plan has no tiling, or the device might not keep its blocks resident together.
    persistent: Option<(&'static Entry, Grid)>,
    block_groups: BlockGroups,
    /// False if the persistent launch can always run, even in a graph.
    may_step: bool,
}

/// The size, offset or address of each part of a layer's scratch: the buffer and the epochs of the flagged
/// exchange, which must start as zeros, and then the operands, the sums and the saved state of `CellStep`. The CPU's
/// persistent kernel has its packed weights and its progress in the first two.
pub type Scratch<T> = [T; 5];

impl RecurrentLayer {
    /// It allocates only if the queue has no timeout flag yet.
    pub fn new(plan: RecurrentPlan, queue: &Queue) -> Result<Self> {
        let stepwise =
            |plan| Ok(Self { plan, persistent: None, block_groups: BlockGroups::default(), may_step: true });
        let Some(tiling) = plan.tiling else { return stepwise(plan) };
        let launch_kind = match tiling.exchange {
            Exchange::Block => LaunchKind::Independent,
            Exchange::Cluster => LaunchKind::Cluster(tiling.blocks),
            Exchange::Memory => LaunchKind::Cooperative(tiling.blocks),
        };
        let grid =
            Grid { launch_kind, ..Grid::new(tiling.launched_blocks(), tiling.threads, tiling.lds_bytes) };
        let (mut block_groups, mut may_step) = (tiling.record(&plan.shape), false);
        // The CPU's blocks take over from any that has no thread, so they need no cooperative launch.
        if tiling.exchange != Exchange::Block && *tiling.entry != cpu::PERSISTENT {
            match queue.device.cooperative_support(tiling.entry, grid)? {
                CooperativeSupport::Unsupported => return stepwise(plan),
                support => may_step = support != CooperativeSupport::Anywhere,
            }
            block_groups.timeout_flag = queue.timeout_flag()?;
            block_groups.spin_limit = queue.device.spin_limit();
        }
        Ok(Self { plan, persistent: Some((tiling.entry, grid)), block_groups, may_step })
    }

    /// The GEMM of each phase, if the layer may run step by step.
    pub fn gemms(&self) -> &[Plan] {
        if self.may_step { &self.plan.products } else { &[] }
    }

    /// Zero for what is not used.
    pub fn scratch_bytes(&self) -> Scratch<usize> {
        if let Some(tiling) = self.plan.tiling.filter(|tiling| *tiling.entry == cpu::PERSISTENT) {
            let ([buffer, progress], [operands, _, saved]) =
                (tiling.cpu_bytes(&self.plan.shape), self.plan.shape.stepwise_buffer_bytes());
            return [buffer, progress, 2 * operands, 0, saved];
        }
        let [buffer, epochs] = match self.plan.tiling.zip(self.persistent) {
            Some((tiling, (_, grid))) if tiling.exchange == Exchange::Memory => {
                [tiling.launched_block_groups * tiling.exchange_words(), grid.blocks]
            }
            _ => [0; 2],
        };
        let [operands, sums, saved] =
            if self.may_step { self.plan.shape.stepwise_buffer_bytes() } else { [0; 3] };
        [4 * buffer as usize, 4 * epochs as usize, operands, sums, saved]
    }

    /// For each phase, the byte offsets of its GEMM's B in the weights, and of its C in the sums.
    pub fn phase_offsets(&self) -> impl Iterator<Item = [usize; 2]> {
        let shape = self.plan.shape;
        let line_bytes = [shape.weight_row_stride * shape.dtype.bytes(), size_of::<f32>()];
        let phases = shape.cell.phases().into_iter();
        phases.map(move |gates| line_bytes.map(|bytes| gates.start * shape.hidden * bytes))
    }

    /// `argument` has the addresses of the layer's tensors and weights. Each GEMM takes one descriptor in the tables.
    pub fn add_to(&self, executable: &mut Executable, mut argument: Recurrence, scratch: Scratch<*mut u8>) {
        let [buffer, epochs, a, sums, saved] = scratch;
        argument.block_groups =
            BlockGroups { exchange_buffer: buffer.cast(), epochs: epochs.cast(), ..self.block_groups };
        argument.cell_step =
            CellStep { operands: a.cast(), sums: sums.cast(), saved_state: saved.cast(), step: -1, phase: 0 };
        let gemm = |(plan, [b_offset, c_offset]): (&Plan, [usize; 2])| {
            let b = argument.weights.cast::<u8>().cast_mut().wrapping_add(b_offset);
            let operands = Operands { a, b, c: sums.wrapping_add(c_offset) };
            let mut descriptors = executable.descriptors(plan, &[Addresses { operands, bias: ptr::null() }]);
            // A caller's two directions may have their weights in separate allocations.
            descriptors[0].b.batch_stride_bytes = argument.weight_stride_bytes as u64;
            executable.gemm(plan, &descriptors)
        };
        let gemms = self.gemms().iter().zip(self.phase_offsets()).map(gemm).collect();
        let cell_kernel = self.plan.cell_kernel;
        let cell = (cell_kernel, Grid::new(self.plan.cell_blocks(), cell_kernel.threads, 0));
        let (entry, grid) = self.persistent.unwrap_or((cell_kernel, Grid { blocks: 0, ..cell.1 }));
        let argument = KernelArgument::Recurrent(Recurrent { argument, cell, gemms }.into());
        executable.kernels.push(Kernel { entry, grid, argument });
    }
}

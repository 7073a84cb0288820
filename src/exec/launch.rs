//! What an executable's list holds: kernels with their arguments, and recurrent layers.

use crate::arch::Arch;
use crate::backend::{Argument, Grid, RawStream, Shared};
use crate::error::Result;
use crate::kernels::Entry;
use crate::plan::Plan;
use crate::sys::kernel::*;

pub enum Node {
    Kernel(Kernel),
    Recurrent(Box<Recurrent>),
}

/// One launch.
pub struct Kernel {
    pub entry: &'static Entry,
    pub grid: Grid,
    pub argument: KernelArgument,
}

/// All but the first are for the setup kernels, which prepare a caller-owned workspace and are never traced.
pub enum KernelArgument {
    Table(Launch),
    #[cfg(feature = "torch")]
    UploadChunk(Box<UploadChunk>),
    #[cfg(feature = "torch")]
    ExpertTable(Box<ExpertTable>),
    #[cfg(feature = "torch")]
    BiasPairs(BiasPairs),
}

/// A recurrent layer: one persistent launch where that can run, and otherwise a GEMM and a cell for each step.
pub struct Recurrent {
    pub argument: Recurrence,
    pub persistent: Option<(&'static Entry, Grid)>,
    pub cell: (&'static Entry, Grid),
    /// The GEMM of each phase of a step. Empty if the persistent launch can always run, even in a graph.
    pub gemms: Vec<Kernel>,
}

/// How a node is enqueued.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub is_captured: bool,
    /// Whether its blocks may start before the previous launch ends.
    pub overlaps: bool,
    /// Null, or room for `Node::traced_blocks`.
    pub timestamps: *mut Timestamp,
}

pub fn grid_of(plan: &Plan) -> Grid {
    Grid { is_split: plan.is_split(), ..Grid::new(plan.blocks(), plan.threads, plan.lds_bytes) }
}

impl Node {
    /// The number of launches outside a graph.
    pub fn launches(&self) -> usize {
        match self {
            Self::Recurrent(layer) if layer.persistent.is_none() => 2 * layer.cell_launches() - 1,
            _ => 1,
        }
    }

    /// Zero for a layer that runs step by step.
    pub fn traced_blocks(&self) -> u32 {
        match self {
            Self::Kernel(kernel) => kernel.grid.blocks,
            Self::Recurrent(layer) => layer.persistent.map_or(0, |(_, grid)| grid.blocks),
        }
    }

    /// # Safety
    /// The stream is alive and of the device, which holds all the memory that the node names until it has run. A
    /// kernel that overlaps the previous launch waits for it before touching memory.
    pub unsafe fn enqueue(&self, device: &Shared, stream: RawStream, options: Options) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let layer = match self {
                Self::Kernel(kernel) => return kernel.enqueue(device, stream, options),
                Self::Recurrent(layer) => layer,
            };
            let Options { is_captured, overlaps, timestamps } = options;
            match layer.persistent.filter(|_| layer.gemms.is_empty() || !is_captured) {
                Some((entry, grid)) => {
                    let argument = Recurrence { timestamps, ..layer.argument };
                    device.launch(stream, entry, Grid { overlaps, ..grid }, Argument::Recurrence(&argument))
                }
                None => layer.enqueue_steps(device, stream, &|phase| {
                    layer.gemms[phase].enqueue(device, stream, Options::default())
                }),
            }
        }
    }
}

impl Kernel {
    /// A kernel that prepares memory for later launches, with at least `threads` threads.
    pub fn setup(entry: &'static Entry, arch: &Arch, threads: u32, argument: KernelArgument) -> Self {
        let lds_bytes =
            arch.gpu().map_or(0, |gpu| entry.lds_bytes(gpu.family, entry.threads, entry.largest_tile()));
        Self { entry, grid: Grid::new(threads.div_ceil(entry.threads), entry.threads, lds_bytes), argument }
    }

    pub fn gemm(plan: &Plan, argument: Launch) -> Self {
        Self { entry: plan.entry, grid: grid_of(plan), argument: KernelArgument::Table(argument) }
    }

    /// # Safety
    /// As for `Node::enqueue`.
    unsafe fn enqueue(&self, device: &Shared, stream: RawStream, options: Options) -> Result<()> {
        if self.grid.blocks == 0 {
            return Ok(());
        }
        let argument = match &self.argument {
            KernelArgument::Table(table) => {
                Argument::Runs(&Launch { timestamps: options.timestamps, ..*table })
            }
            #[cfg(feature = "torch")]
            KernelArgument::UploadChunk(chunk) => Argument::UploadChunk(chunk),
            #[cfg(feature = "torch")]
            KernelArgument::ExpertTable(table) => Argument::ExpertTable(table),
            #[cfg(feature = "torch")]
            KernelArgument::BiasPairs(pairs) => Argument::BiasPairs(pairs),
        };
        // SAFETY: the caller's promise.
        unsafe {
            device.launch(stream, self.entry, Grid { overlaps: options.overlaps, ..self.grid }, argument)
        }
    }
}

impl Recurrent {
    /// When it runs step by step. That is one more than its GEMMs.
    pub fn cell_launches(&self) -> usize {
        1 + self.argument.steps as usize * self.argument.phase_count as usize
    }

    /// Enqueues the cell once to load the initial state, and then a GEMM and the cell for each phase of each step.
    /// `gemm` enqueues the GEMM of the phase that it is given, on the same stream.
    ///
    /// # Safety
    /// As for `Node::enqueue`.
    pub unsafe fn enqueue_steps(
        &self,
        device: &Shared,
        stream: RawStream,
        gemm: &dyn Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let ((entry, grid), mut argument) = (self.cell, self.argument);
        // SAFETY: the caller's promise, and each step and phase is one of the layer's.
        let cell =
            |argument: &_| unsafe { device.launch(stream, entry, grid, Argument::Recurrence(argument)) };
        cell(&argument)?;
        for step in 0..argument.steps {
            for phase in 0..argument.phase_count {
                (argument.stepping.step, argument.stepping.phase) = (step as i32, phase);
                gemm(phase as usize).and_then(|()| cell(&argument))?;
            }
        }
        Ok(())
    }
}

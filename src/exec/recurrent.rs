//! A recurrent layer on a device: as one persistent launch, or as launches for every step.

use std::sync::Arc;

use super::{GroupedGemm, Views, packed_filters};
use crate::backend::{Argument, Buffer, Cooperation, Grid, LaunchKind, Queue, RawStream, Shared};
use crate::error::Result;
use crate::kernels::Entry;
use crate::plan::{Exchange, Packing, RecurrentPlan};
use crate::problem::{Gemm, Op, Operands, Place, Step};
use crate::sys::kernel::*;

/// What both ways share: the weights on the device, and where the layer's tensors are.
#[derive(Clone)]
pub struct BoundLayer {
    queue: Arc<Queue>,
    record: Recurrence,
    weights: Buffer<u8>,
    memory: Vec<Buffer<u8>>,
}

/// The cell's launches, between products that the caller makes.
pub struct Stepwise {
    layer: BoundLayer,
    cells: (&'static Entry, Grid),
    /// Each phase's.
    pub products: Vec<(Gemm, Views)>,
}

struct Persistent {
    layer: BoundLayer,
    entry: &'static Entry,
    grid: Grid,
    can_be_captured: bool,
}

/// It has at least one of the two. The second serves wherever the first cannot.
pub struct Recurrent {
    persistent: Option<Persistent>,
    stepwise: Option<(Stepwise, Vec<GroupedGemm>)>,
}

impl BoundLayer {
    /// The step's places were found to lie within `storages`. `lengths`, if given, are on the device, one for each
    /// row, and stand in for the layer's own.
    pub fn new(
        plan: &RecurrentPlan,
        step: &Step,
        queue: &Arc<Queue>,
        storages: &[Buffer<u8>],
        lengths: Option<&Buffer<i32>>,
    ) -> Result<Self> {
        let (Op::Recur(layer), shape) = (&step.op, plan.shape) else {
            unreachable!("no other has such a plan")
        };
        let packed =
            packed_filters(&layer.weights, &Packing::dense(&layer.weights, shape.dtype), shape.dtype, false);
        let (weights, extras) =
            (queue.upload(&packed.map_err(|error| error.within(&step.name))?)?, queue.upload(&layer.extras)?);
        let lengths = lengths
            .cloned()
            .map(Ok)
            .or_else(|| layer.lengths.as_ref().map(|own| queue.upload(own)))
            .transpose()?;

        // The numbers are those of the axes of steps, rows, directions and units.
        let strided = |place: &Place, axes: [usize; 4]| {
            let [step, row, direction, unit] =
                axes.map(|axis| place.layout.strides.get(axis).map_or(0, |&own| own as i32));
            let start = storages[place.storage]
                .as_ptr()
                .wrapping_offset(place.layout.offset * shape.dtype.bytes() as isize);
            Strided { start: start.cast(), step, row, direction, unit }
        };
        let states = |places: &[Place]| {
            [0, 1].map(|at| places.get(at).map(|own| strided(own, [3, 1, 0, 2])).unwrap_or_default())
        };
        let projected = &step.inputs[0];
        assert!(
            shape.cell.gates() == 1 || projected.layout.strides[4] == 1,
            "a product writes its columns side by side"
        );
        let record = Recurrence {
            projected: strided(projected, [0, 1, 2, 3]),
            output: strided(&step.output, [0, 1, 2, 3]),
            initial: states(&step.inputs[1..]),
            final_: states(&step.states),
            weights: weights.as_ptr().cast(),
            extras: extras.as_ptr().cast(),
            lengths: lengths.as_ref().map_or(std::ptr::null(), |own| own.as_ptr()),
            reversed: u32::from(layer.is_backwards(0)) | u32::from(layer.is_backwards(1)) << 1,
            ..plan.record()
        };
        let memory = [extras.bytes()]
            .into_iter()
            .chain(lengths.map(|own| own.bytes()))
            .chain(storages.iter().cloned());
        Ok(Self { queue: queue.clone(), record, weights, memory: memory.collect() })
    }

    /// They last as long as it does.
    fn zeros(&mut self, bytes: usize) -> Result<Buffer<u8>> {
        self.queue.zeros(bytes).inspect(|own| self.memory.push(own.clone()))
    }
}

impl Stepwise {
    pub fn new(mut layer: BoundLayer, plan: &RecurrentPlan) -> Result<Self> {
        let (shape, float) = (plan.shape, size_of::<f32>());
        let row_bytes = shape.weight_row * shape.dtype.bytes();
        let [operands, sums, kept] = shape.stepping_bytes().map(|bytes| layer.zeros(bytes));
        let (operands, sums, kept) = (operands?, sums?, kept?);
        layer.record.stepping = before_first_step([&operands, &sums, &kept].map(Buffer::as_ptr));
        let with_views = |(gemm, gates): (Gemm, std::ops::Range<usize>)| {
            let first = gates.start * shape.hidden;
            let operands = Operands {
                a: operands.clone(),
                b: layer.weights.slice(first * row_bytes..)?,
                c: sums.slice(first * float..)?,
            };
            Ok((gemm, Views { operands, bias: None }))
        };
        let gemms = plan.products.iter().map(|own| own.group[0]);
        let products = gemms.zip(shape.cell.phases()).map(with_views).collect::<Result<_>>()?;
        Ok(Self { layer, cells: cell_launch(plan), products })
    }

    /// Of the cell, and so one more than there are products.
    pub fn launches(&self) -> usize {
        1 + self.layer.record.steps as usize * self.products.len()
    }

    /// `multiply` enqueues a phase's product on the same stream.
    ///
    /// # Safety
    /// The stream is alive and of its device, and it runs on no other at the same time.
    pub unsafe fn enqueue(&self, stream: RawStream, multiply: &dyn Fn(usize) -> Result<()>) -> Result<()> {
        // SAFETY: the layer keeps all the memory that its record names, and the rest is the caller's promise.
        unsafe { step_through(&self.layer.queue.device, stream, self.cells, self.layer.record, multiply) }
    }
}

/// From memory of the sizes that `stepping_bytes` gives.
pub(super) fn before_first_step([operands, sums, kept]: [*mut u8; 3]) -> Stepping {
    Stepping { operands: operands.cast(), sums: sums.cast(), kept: kept.cast(), step: -1, phase: 0 }
}

pub(super) fn cell_launch(plan: &RecurrentPlan) -> (&'static Entry, Grid) {
    (plan.cells, Grid::new(plan.cell_blocks(), plan.cells.threads, 0))
}

/// Enqueues the cell before the first step, and then each phase's product and cell.
///
/// # Safety
/// The stream is alive and of the device, which has all the memory that the record names.
pub(super) unsafe fn step_through(
    device: &Shared,
    stream: RawStream,
    (entry, grid): (&Entry, Grid),
    mut record: Recurrence,
    multiply: &dyn Fn(usize) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller's promise, and the step and phase are among the record's own.
    let cells =
        |record: &Recurrence| unsafe { device.launch(stream, entry, grid, Argument::Recurrence(record)) };
    cells(&record)?;
    for step in 0..record.steps {
        for phase in 0..record.phase_count {
            (record.stepping.step, record.stepping.phase) = (step as i32, phase);
            multiply(phase as usize).and_then(|()| cells(&record))?;
        }
    }
    Ok(())
}

/// A persistent launch, but for its memory.
pub(super) struct PersistentLaunch {
    pub entry: &'static Entry,
    pub grid: Grid,
    pub block_groups: BlockGroups,
    pub can_be_captured: bool,
    /// Of the mail and the turns, which start as zeros. None where the block groups do not wait through memory.
    pub zeroed_bytes: Option<[usize; 2]>,
}

impl PersistentLaunch {
    /// None where the plan has no tiling, or the device is not sure to hold its blocks together.
    pub fn of(plan: &RecurrentPlan, queue: &Queue) -> Result<Option<Self>> {
        let Some(tiling) = plan.tiling else { return Ok(None) };
        let launch_kind = match tiling.exchange {
            Exchange::Block => LaunchKind::Alone,
            Exchange::Cluster => LaunchKind::Cluster(tiling.blocks),
            Exchange::Memory => LaunchKind::Cooperative(tiling.blocks),
        };
        let grid =
            Grid { launch_kind, ..Grid::new(tiling.launched_blocks(), tiling.threads, tiling.lds_bytes) };
        let (mut block_groups, mut cooperation) = (tiling.record(&plan.shape), Cooperation::Anywhere);
        if tiling.exchange != Exchange::Block {
            cooperation = queue.device.cooperation(tiling.entry, grid)?;
            if cooperation == Cooperation::Refused {
                return Ok(None);
            }
            (block_groups.timeout_flag, block_groups.spin_limit) =
                (queue.timeout_flag()?, queue.device.spin_limit());
        }
        let zeroed_bytes = (tiling.exchange == Exchange::Memory).then(|| {
            [tiling.launched_block_groups * tiling.exchange_words(), grid.blocks]
                .map(|words| 4 * words as usize)
        });
        let can_be_captured = cooperation == Cooperation::Anywhere;
        Ok(Some(Self { entry: tiling.entry, grid, block_groups, can_be_captured, zeroed_bytes }))
    }
}

impl Persistent {
    fn new(mut layer: BoundLayer, persistent_launch: PersistentLaunch) -> Result<Self> {
        let PersistentLaunch { entry, grid, mut block_groups, can_be_captured, zeroed_bytes } =
            persistent_launch;
        if let Some([of_exchange, of_turns]) = zeroed_bytes {
            (block_groups.exchange_buffer, block_groups.turns) =
                (layer.zeros(of_exchange)?.as_ptr().cast(), layer.zeros(of_turns)?.as_ptr().cast());
        }
        layer.record.block_groups = block_groups;
        Ok(Self { layer, entry, grid, can_be_captured })
    }
}

impl Recurrent {
    pub fn bind(plan: &RecurrentPlan, layer: BoundLayer) -> Result<Self> {
        let persistent = PersistentLaunch::of(plan, &layer.queue)?
            .map(|own| Persistent::new(layer.clone(), own))
            .transpose()?;
        if persistent.as_ref().is_some_and(|own| own.can_be_captured) {
            return Ok(Self { persistent, stepwise: None });
        }
        let (queue, stepwise) = (layer.queue.clone(), Stepwise::new(layer, plan)?);
        let bind = |(plan, (_, views)): (_, &(Gemm, Views))| {
            GroupedGemm::bind(plan, &queue, vec![views.clone()], None)
        };
        let products = plan.products.iter().zip(&stepwise.products).map(bind).collect::<Result<_>>()?;
        Ok(Self { persistent, stepwise: Some((stepwise, products)) })
    }

    /// Outside a graph. None where each step has launches of its own.
    pub fn persistent_blocks(&self) -> Option<u32> {
        self.persistent.as_ref().map(|own| own.grid.blocks)
    }

    pub fn launches(&self) -> usize {
        self.stepwise
            .as_ref()
            .filter(|_| self.persistent.is_none())
            .map_or(1, |(own, _)| 2 * own.launches() - 1)
    }

    /// Whether a graph would get the slower way.
    pub fn is_slower_in_graphs(&self) -> bool {
        self.persistent.is_some() && self.stepwise.is_some()
    }

    /// `timestamps` are null, or have room for `persistent_blocks`.
    ///
    /// # Safety
    /// The stream is alive and of its device, and it runs on no other at the same time.
    pub unsafe fn enqueue(
        &self,
        stream: RawStream,
        is_captured: bool,
        overlaps: bool,
        timestamps: *mut Timestamp,
    ) -> Result<()> {
        match (self.persistent.as_ref().filter(|own| own.can_be_captured || !is_captured), &self.stepwise) {
            (Some(Persistent { layer, entry, grid, .. }), _) => {
                let record = Recurrence { timestamps, ..layer.record };
                // SAFETY: the layer keeps all the memory that its record names, and its queue the alarm. The kernel
                // waits for the launch before.
                unsafe {
                    layer.queue.device.launch(
                        stream,
                        entry,
                        Grid { overlaps, ..*grid },
                        Argument::Recurrence(&record),
                    )
                }
            }
            // SAFETY: the caller's promise.
            (None, Some((stepwise, products))) => unsafe {
                stepwise.enqueue(stream, &|phase| products[phase].run_on(stream))
            },
            (None, None) => unreachable!("it has one of them"),
        }
    }

    /// As if the device had started all blocks but the last.
    #[cfg(test)]
    pub fn lose_a_block(&mut self) {
        let Persistent { layer, grid, .. } = self.persistent.as_mut().unwrap();
        grid.blocks -= 1;
        (grid.launch_kind, layer.record.block_groups.spin_limit) =
            (LaunchKind::Cooperative(grid.blocks), 256);
    }
}

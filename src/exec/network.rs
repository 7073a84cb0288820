//! Binds a network, which may have recurrent layers.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use super::executable::{Executable, require_arch};
use super::launch::{Kernel, KernelArgument};
use super::operands::ProblemBuffers;
use super::recurrent::RecurrentLayer;
use super::weights::{ALIGNMENT, packed_filters, parameters, upload_arrays};
use crate::arch::Family;
use crate::backend::{Buffer, Grid, Queue};
use crate::error::{Error, Result};
use crate::kernels::Element;
use crate::plan::{LayerLaunch, NetworkAddresses, Packing, Parameters, Plan, SequencePlan, Workspace};
use crate::problem::{Dtype, Gemm, Op, Operands, Placement, Step};
use crate::sys::kernel::{Launch, Mapping, ProblemDesc, Recurrence, Strided, Window};

/// Overlap saves a few microseconds. On a slower recurrent network, that is not worth the runs that it takes to time.
const MAX_OVERLAPPED_US: f64 = 1000.0;

/// A problem has a descriptor with a window or a mapping, or if it is a recurrent layer at most two descriptors.
const TABLE_BYTES_PER_PROBLEM: usize =
    2 * size_of::<ProblemDesc>() + size_of::<Window>() + size_of::<Mapping>();

fn require_within(place: &Placement, storages: &[Buffer<u8>], dtype: Dtype) -> Result<()> {
    let (reach, storage) = (place.padded().offset_range(), &storages[place.storage]);
    let fits = reach.start >= 0
        && reach.end as usize * place.element_bytes(dtype) <= storage.len().min(u32::MAX as usize);
    match fits && storage.as_ptr().addr() % 16 == 0 {
        true => Ok(()),
        false => Err(Error::Invalid(format!("a tensor of {:?} does not fit its memory", place.sizes()))),
    }
}

impl Executable {
    /// Packs and uploads the weights, and waits for the stream. Call `recorded` on the result to run it as a graph.
    pub fn bind_network(plan: &SequencePlan, queue: &Arc<Queue>, storages: &[Buffer<u8>]) -> Result<Self> {
        Self::bind_with_lengths(plan, queue, storages, None)
    }

    /// As `bind_network`. `lengths` is on the device, and has an entry for each sequence of every recurrent layer.
    pub fn bind_with_lengths(
        plan: &SequencePlan,
        queue: &Arc<Queue>,
        storages: &[Buffer<u8>],
        lengths: Option<&Buffer<i32>>,
    ) -> Result<Self> {
        require_arch(&plan.arch, queue)?;
        queue.require_no_capture()?;
        storages.iter().try_for_each(|storage| queue.require_on_device("a tensor", storage))?;
        let mut places = plan.steps.iter().flat_map(Step::tensors);
        places.try_for_each(|place| require_within(place, storages, plan.dtype))?;

        let layer_of =
            |launch: &LayerLaunch| launch.recurrence.clone().map(|layer| RecurrentLayer::new(layer, queue));
        let layers =
            plan.launches.iter().map(|launch| layer_of(launch).transpose()).collect::<Result<Vec<_>>>()?;
        // A step by Winograd's algorithm is in three launches, and a plan of one level has only some of the steps.
        let launched =
            plan.launches.iter().flat_map(|launch| launch.steps.iter().map(move |&step| (step, launch)));
        let launched = BTreeMap::from_iter(launched);
        let arrays = launched.iter().flat_map(|(&step, launch)| parameters(plan, launch, step));
        let weights = upload_arrays(queue, arrays.collect())?;
        let transformed = plan.transformed_bytes;

        let gemms = plan.launches.iter().filter_map(|launch| launch.products.as_ref());
        let gemms = gemms.chain(layers.iter().flatten().flat_map(RecurrentLayer::gemms));
        let mut bound = Self::for_problems(
            queue,
            plan.launches.iter().map(LayerLaunch::problems).sum(),
            gemms,
            transformed,
        )?;
        bound.memory = [storages, &weights].concat();
        if let Some(given) = lengths {
            bound.lengths = Some([given.bytes(), queue.zeros::<i32>(given.len())?.bytes()]);
        }

        let mut parameters = vec![Parameters::default(); plan.steps.len()];
        for (&step, buffers) in launched.keys().zip(weights.as_chunks::<3>().0) {
            let [weights, bias, transformed] = buffers.each_ref().map(Buffer::as_ptr);
            parameters[step] = Parameters { weights, bias, transformed };
        }
        let bases = NetworkAddresses {
            storages: storages.iter().map(Buffer::as_ptr).collect(),
            parameters,
            transformed: bound.at(bound.layout.bytes - transformed),
            counters: bound.at(bound.layout.counters),
            partials: bound.at(bound.layout.partials),
        };
        for (launch, layer) in plan.launches.iter().zip(&layers) {
            if let Some(layer) = layer {
                bound.add_recurrent(layer, &plan.steps[launch.steps[0]], storages)?;
                continue;
            }
            let tables = plan.tables(launch, &bases);
            let (descriptors, table) = (&tables.descriptors, bound.add_table(&tables.descriptors));
            let mut argument = Launch::new(descriptors, table, launch.threads, Element::of(plan.dtype)?);
            argument.chunked_dies = launch.products.as_ref().map_or(0, Plan::chunked_dies);
            if !tables.mappings.is_empty() {
                argument.mappings = bound.add_table(&tables.mappings);
            } else if !tables.windows.is_empty() {
                argument.windows = bound.add_table(&tables.windows);
            }
            let is_split = launch.products.as_ref().is_some_and(Plan::is_split);
            let grid = Grid { is_split, ..Grid::new(launch.blocks, launch.threads, launch.lds_bytes) };
            let argument = KernelArgument::Table(argument);
            bound.kernels.push(Kernel { entry: launch.entry, grid, argument });
        }
        bound.checks_timeout = true;
        bound.can_overlap = plan.arch.gpu().is_some_and(|gpu| gpu.family == Family::Hopper)
            && plan.launches.len() > 1
            && (plan.recurrences().next().is_none() || plan.modelled_us() < MAX_OVERLAPPED_US);
        bound.upload_tables().and_then(|()| queue.synchronize()).map(|()| bound)
    }

    /// Binds one recurrent step for `run_with_gemms`, and also returns the GEMM of each phase. The plan has no tiling,
    /// and the step's tensors lie within `storages`.
    #[cfg(feature = "harness")]
    pub fn bind_stepwise(
        plan: crate::plan::RecurrentPlan,
        step: &Step,
        queue: &Arc<Queue>,
        storages: &[Buffer<u8>],
    ) -> Result<(Self, Vec<(Gemm, ProblemBuffers)>)> {
        let layer = RecurrentLayer::new(plan, queue)?;
        let mut bound = Self::for_problems(queue, 1, layer.gemms(), 0)?;
        bound.memory = storages.to_vec();
        let gemms = bound.add_recurrent(&layer, step, storages)?;
        bound.upload_tables().map(|()| (bound, gemms))
    }

    /// Allocates a workspace for the tables of so many problems, for the split-K scratch that the GEMMs share, and
    /// last for Winograd's transformed tiles.
    fn for_problems<'a>(
        queue: &Arc<Queue>,
        problems: usize,
        gemms: impl IntoIterator<Item = &'a Plan>,
        transformed_bytes: usize,
    ) -> Result<Self> {
        let [counter_bytes, partial_bytes] = Workspace::max_scratch_bytes(gemms);
        let counters = problems * TABLE_BYTES_PER_PROBLEM;
        let partials = (counters + counter_bytes).next_multiple_of(ALIGNMENT);
        let layout = Workspace {
            counters,
            partials,
            bytes: partials + partial_bytes.next_multiple_of(ALIGNMENT) + transformed_bytes,
        };
        Ok(Self::new(queue, Buffer::new(&queue.device, layout.bytes)?, layout))
    }

    /// Uploads the step's weights, allocates its scratch, and returns the GEMMs that it has added with it.
    fn add_recurrent(
        &mut self,
        layer: &RecurrentLayer,
        step: &Step,
        storages: &[Buffer<u8>],
    ) -> Result<Vec<(Gemm, ProblemBuffers)>> {
        let queue = &self.queue;
        let Op::Recurrent(op) = &step.op else { unreachable!("only a recurrent step has such a plan") };
        let (cell, dtype) = (layer.plan.shape.cell, layer.plan.shape.dtype);
        let packed = packed_filters(&op.weights, &Packing::dense(&op.weights, dtype), dtype);
        let weights = queue.upload(&packed.map_err(|error| error.with_context(&step.name))?)?;
        let extras = queue.upload(&op.extras)?;
        let lengths = match &self.lengths {
            Some([_, copy]) => Some(copy.cast()),
            None => op.lengths.as_ref().map(|lengths| queue.upload(lengths)).transpose()?,
        };

        // `axes` says which of the tensor's axes are its steps, sequences, directions and units.
        let strided = |place: &Placement, axes: [usize; 4]| {
            let [step, row, direction, unit] =
                axes.map(|axis| place.layout.strides.get(axis).map_or(0, |&stride| stride as i32));
            let offset = place.layout.offset * dtype.bytes() as isize;
            let start = storages[place.storage].as_ptr().wrapping_offset(offset).cast();
            Strided { start, step, row, direction, unit }
        };
        let states = |places: &[Placement]| {
            [0, 1].map(|at| places.get(at).map(|state| strided(state, [3, 1, 0, 2])).unwrap_or_default())
        };
        let projected = &step.inputs[0];
        assert!(cell.gates() == 1 || projected.layout.strides[4] == 1, "a unit's gates are adjacent");
        let argument = Recurrence {
            projected: strided(projected, [0, 1, 2, 3]),
            output: strided(&step.output, [0, 1, 2, 3]),
            initial: states(&step.inputs[1..]),
            final_: states(&step.states),
            weights: weights.as_ptr().cast(),
            extras: extras.as_ptr().cast(),
            lengths: lengths.as_ref().map_or(ptr::null(), |lengths| lengths.as_ptr()),
            reversed: u32::from(op.is_backwards(0)) | u32::from(op.is_backwards(1)) << 1,
            ..layer.plan.record()
        };

        let allocate = |bytes| (bytes > 0).then(|| queue.zeros(bytes)).transpose();
        let [buffer, epochs, operands, sums, saved] = layer.scratch_bytes().map(allocate);
        let scratch = [buffer?, epochs?, operands?, sums?, saved?];
        let addresses = scratch.each_ref().map(|part| part.as_ref().map_or(ptr::null_mut(), Buffer::as_ptr));
        layer.add_to(self, argument, addresses);
        self.memory.extend([weights.clone(), extras.bytes()]);
        self.memory.extend(scratch.iter().flatten().cloned().chain(lengths.map(|lengths| lengths.bytes())));
        let [_, _, Some(a), Some(sums), _] = scratch else { return Ok(Vec::new()) };
        let with_buffers = |(plan, [b_offset, c_offset]): (&Plan, [usize; 2])| {
            let (b, c) = (weights.slice(b_offset..)?, sums.slice(c_offset..)?);
            Ok((plan.group[0], ProblemBuffers { operands: Operands { a: a.clone(), b, c }, bias: None }))
        };
        layer.gemms().iter().zip(layer.phase_offsets()).map(with_buffers).collect()
    }
}

//! Turns a network's steps into launches. Steps that do not depend on each other share as few launches as possible.

use std::ops::Range;
use std::sync::Arc;

use super::gpu::cost::{START_US, traffic_us};
use super::mapping::{LoopNest, takes_rows};
use super::{
    Packing, Plan, Planner, Problems, RecurrentPlan, RecurrentShape, Source, WinogradShape, cpu, matmul,
    too_large,
};
use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::kernels::{self, Element, Entry, Loop, layer_entries};
use crate::problem::{Dtype, Op, Step, Window, Winograd};
use crate::sys::kernel::MAP_WIDTH;

/// Pools join a launch of convolutions unless its large blocks would need more rounds than this for them.
const MAX_POOL_ROUNDS: u64 = 2;
/// The number of taps whose loads the channelwise loop has in flight at once.
const TAPS_IN_FLIGHT: usize = 4;
/// Lanes divide a window's taps among them only while that gives a CU at most this many threads.
const BUSY_THREADS: usize = 512;
/// The least and the most elements that a block reads on a CPU, which take about 1 and 15 us.
const CPU_BLOCK_READS: [usize; 2] = [1 << 14, 1 << 18];
/// Enough for stealing to even out the threads.
const CPU_BLOCKS_PER_THREAD: usize = 2;
/// The latency of a load from the last-level cache.
const LOAD_LATENCY_US: f32 = 0.35;

/// A network's launches. Like a `Plan`, it holds no addresses.
#[derive(Debug, Clone)]
pub struct SequencePlan {
    pub arch: Arch,
    pub dtype: Dtype,
    pub steps: Arc<[Step]>,
    /// For each step, the form of Winograd's algorithm that it runs by, if any.
    pub algorithms: Vec<Option<Winograd>>,
    /// Whether `tune` chose any step's algorithm.
    has_tuned_algorithm: bool,
    pub launches: Vec<LayerLaunch>,
    /// On a GPU, where the launches keep each such step's transformed inputs and its sums: their offsets in bytes, in
    /// a buffer of `transformed_bytes`.
    pub(super) transformed: Vec<[usize; 2]>,
    pub transformed_bytes: usize,
}

#[derive(Debug, Clone)]
pub struct LayerLaunch {
    pub entry: &'static Entry,
    pub threads: u32,
    pub lds_bytes: u32,
    pub blocks: u32,
    /// The indices of its steps: first those of `products`, and then those of `untiled`.
    pub steps: Vec<usize>,
    pub products: Option<Plan>,
    /// For each GEMM of `products`, the index of its step. A matrix product may be several.
    pub product_steps: Vec<usize>,
    pub(super) untiled: Vec<UntiledStep>,
    /// For Winograd's kernel: whether it transforms sums, and not inputs.
    pub(super) transforms_sums: bool,
    /// Set if the launch's one step is a recurrent layer, which may itself take launches for every time step.
    pub recurrence: Option<RecurrentPlan>,
    /// The number of its blocks that fit on one CU.
    pub resident_blocks: u32,
    pub modelled_us: f64,
}

/// A step that is not a GEMM. Its work items are divided among threads, not tiles.
#[derive(Debug, Clone)]
pub(super) struct UntiledStep {
    pub items: usize,
    /// log2 of the number of lanes that share one item.
    pub log_lanes: u32,
    items_per_thread: usize,
    /// None for a step with a window.
    pub nest: Option<LoopNest>,
    /// How often a thread waits for memory.
    round_trips: usize,
    /// The traffic through the cache.
    bytes: f32,
}

impl UntiledStep {
    fn of(step: &Step, dtype: Dtype, arch: &Arch) -> Result<Self> {
        let Some(arch) = arch.gpu() else { return Self::on_cpu(step, dtype, arch.cus() as usize) };
        // OpenCL has no shuffles, so there a row takes a whole block, and a window one thread.
        let (written, is_opencl) = (step.output.padded().len(), arch.family.is_opencl());
        let block_threads = layer_entries(Element::planned(dtype).precision)[0].threads;
        let wave = if is_opencl { block_threads } else { arch.family.wave_size() };
        let bytes = |reads: usize| (written * dtype.bytes()) as f32 * (reads + 1) as f32;
        let Some(window) = step.op.window() else {
            let nest = LoopNest::of(step)?;
            let (log_lanes, round_trips) = match step.op {
                _ if takes_rows(&step.op) => (wave.ilog2(), 3 * nest.length().div_ceil(4 * wave as usize)),
                Op::Lrn(_) => (0, 4),
                Op::Gather { .. } => (0, 2 * MAP_WIDTH as usize * step.inputs[1].sizes()[1]),
                _ => (0, 1),
            };
            let (items, bytes) = (nest.items(), bytes(step.inputs.len()));
            return Ok(Self { items, log_lanes, items_per_thread: 1, nest: Some(nest), round_trips, bytes });
        };
        let (taps, items) = (window.taps(), output_vectors(step, window, dtype));
        let max_threads = BUSY_THREADS * arch.cus as usize;
        let gains =
            |log: &u32| !is_opencl && taps > TAPS_IN_FLIGHT << log && items << (log + 1) <= max_threads;
        let log_lanes = (0..wave.ilog2()).take_while(gains).count() as u32;
        let round_trips = taps.div_ceil(TAPS_IN_FLIGHT << log_lanes);
        let reads = if matches!(step.op, Op::Unfold(_)) { 1 } else { taps };
        Ok(Self { items, log_lanes, items_per_thread: 1, nest: None, round_trips, bytes: bytes(reads) })
    }

    /// One of Winograd's transforms, with an item for each channel of each tile.
    pub fn transform(items: usize, winograd: Winograd) -> Self {
        let bytes = (2 * items * winograd.gemms() * size_of::<f32>()) as f32;
        Self { items, log_lanes: 0, items_per_thread: 1, nest: None, round_trips: 2, bytes }
    }

    fn on_cpu(step: &Step, dtype: Dtype, threads: usize) -> Result<Self> {
        let (items, taps, nest) = match step.op.window() {
            Some(window) => (output_vectors(step, window, dtype), window.taps(), None),
            None => LoopNest::of(step).map(|nest| (nest.items(), 1, Some(nest)))?,
        };
        let reads = step.output.padded().len() * taps;
        let [most, fewest] = CPU_BLOCK_READS.map(|block_reads| reads.div_ceil(block_reads).max(1));
        let blocks = (CPU_BLOCKS_PER_THREAD * threads).clamp(fewest, most);
        let blocks = if blocks > threads { blocks.next_multiple_of(threads) } else { blocks };
        let items_per_thread = items.div_ceil(blocks).max(1);
        let bytes = (reads * dtype.bytes()) as f32;
        Ok(Self { items, log_lanes: 0, items_per_thread, nest, round_trips: 0, bytes })
    }

    pub fn blocks(&self, threads: u32) -> u64 {
        ((self.items as u64) << self.log_lanes).div_ceil(u64::from(threads) * self.items_per_thread as u64)
    }
}

/// The work items of a step with a window: one for each output pixel and 16-byte vector of channels.
fn output_vectors(step: &Step, window: &Window, dtype: Dtype) -> usize {
    let input = step.inputs[0].padded().sizes;
    input[0] * window.outputs() * input[1] / dtype.vector_elements()
}

/// The step's memory footprint, including its weights.
fn footprint(step: &Step, dtype: Dtype) -> f32 {
    let weights = if let Op::Convolution(_, filters) = &step.op { filters.weights.layout.len() } else { 0 };
    let tensors = step.tensors().map(|place| place.layout.len());
    ((weights + tensors.sum::<usize>()) * dtype.bytes()) as f32
}

pub fn require_network_type(dtype: Dtype) -> Result<()> {
    match dtype {
        Dtype::F32 | Dtype::F16 | Dtype::Bf16 => Ok(()),
        _ => Err(Error::Unsupported(format!("networks run in f32, f16 and bf16, and not in {dtype}"))),
    }
}

impl Planner {
    /// The steps of a level depend only on those of earlier levels.
    pub fn plan_steps(
        &self,
        steps: Arc<[Step]>,
        levels: &[Range<usize>],
        dtype: Dtype,
    ) -> Result<SequencePlan> {
        let best = |problems: &Problems| self.accept(problems, self.tiler.best_tiled(problems));
        self.plan_steps_by(
            &|problems| self.winner(problems).map_or_else(|| best(problems), Ok),
            self.algorithms(&steps, dtype),
            steps,
            levels,
            dtype,
        )
    }

    pub(super) fn plan_steps_by(
        &self,
        rule: &dyn Fn(&Problems) -> Result<Plan>,
        algorithms: Vec<Option<Winograd>>,
        steps: Arc<[Step]>,
        levels: &[Range<usize>],
        dtype: Dtype,
    ) -> Result<SequencePlan> {
        require_network_type(dtype)?;
        let shapes = Vec::from_iter(steps.iter().map(|step| WinogradShape::of(step, dtype)));
        let mut sequence = SequencePlan {
            arch: self.arch,
            dtype,
            algorithms,
            has_tuned_algorithm: shapes.iter().flatten().any(|&shape| self.tuned_algorithm(shape).is_some()),
            launches: Vec::new(),
            transformed: vec![[0; 2]; steps.len()],
            transformed_bytes: 0,
            steps,
        };
        for level in levels {
            let (mut convolutions, mut windows, mut maps) = (Vec::new(), Vec::new(), Vec::new());
            let (mut products, mut batched) = (Vec::new(), Vec::new());
            for (index, step) in level.clone().zip(&sequence.steps[level.clone()]) {
                let named = |error| Error::Unsupported(format!("{}: {error}", step.name));
                if let Some(shape) = RecurrentShape::of(step, dtype) {
                    let best = self.plan_recurrent(shape).map_err(named)?;
                    sequence.launches.push(self.recurrent_launch(best, index));
                } else if let Some((shape, winograd)) = shapes[index].zip(sequence.algorithms[index]) {
                    match self.arch {
                        Arch::Cpu(_) => convolutions.push((index, shape.fused(winograd).map_err(named)?)),
                        Arch::Gpu(_) => batched.push((index, shape, winograd)),
                    }
                } else if let Some(packing) = Packing::on(&self.arch, step, dtype) {
                    convolutions.push((index, packing.gemm().map_err(named)?));
                } else if let Op::MatMul { .. } = step.op {
                    products.extend(
                        matmul::gemms(step, dtype).map_err(named)?.into_iter().map(|(gemm, _)| (index, gemm)),
                    );
                } else if let Op::Opaque(_) = step.op {
                    return Err(Error::Unsupported(format!("{}: wavefill cannot run it", step.name)));
                } else {
                    let list = if step.op.window().is_some() { &mut windows } else { &mut maps };
                    list.push((index, UntiledStep::of(step, dtype, &self.arch).map_err(named)?));
                }
            }
            if !convolutions.is_empty() {
                let (indices, gemms): (Vec<_>, Vec<_>) = convolutions.into_iter().unzip();
                let bytes = indices.iter().map(|&index| footprint(&sequence.steps[index], dtype)).sum();
                let problems = Problems { bytes, convolves: true, ..self.problems(&gemms)? };
                let mut launch = LayerLaunch::of(rule(&problems)?, indices);
                let blocks: u64 = windows.iter().map(|(_, step)| step.blocks(launch.threads)).sum();
                let has_room =
                    blocks <= MAX_POOL_ROUNDS * u64::from(launch.resident_blocks * self.arch.cus());
                let unfolds = |(index, _): &(usize, _)| matches!(sequence.steps[*index].op, Op::Unfold(_));
                let can_share = self.arch.gpu().is_some_and(|gpu| !gpu.family.is_opencl());
                if can_share && has_room && !windows.iter().any(unfolds) {
                    self.append_untiled(&mut launch, std::mem::take(&mut windows), &sequence)?;
                }
                sequence.launches.push(launch);
            }
            if !products.is_empty() {
                let (indices, gemms): (_, Vec<_>) = products.into_iter().unzip();
                sequence.launches.push(LayerLaunch::of(self.plan(&gemms)?, indices));
            }
            if !batched.is_empty() {
                self.append_winograd(&mut sequence, &batched)?;
            }
            for (main_loop, untiled) in [(Loop::Channelwise, windows), (Loop::Map, maps)] {
                if !untiled.is_empty() {
                    let mut launch = self.empty_launch(main_loop, dtype);
                    self.require_passed([launch.entry])?;
                    self.append_untiled(&mut launch, untiled, &sequence)?;
                    sequence.launches.push(launch);
                }
            }
        }
        Ok(sequence)
    }

    pub(super) fn empty_launch(&self, main_loop: Loop, dtype: Dtype) -> LayerLaunch {
        let precision = Element::planned(dtype).precision;
        let entries = self.arch.gpu().map_or(&kernels::cpu::LAYERS[..], |_| layer_entries(precision));
        let entry = entries.iter().find(|entry| entry.main_loop == main_loop);
        let entry = entry.expect("every network type has both loops");
        self.launch_of(entry, entry.threads, 0)
    }

    fn start_us(&self) -> f32 {
        if self.arch.gpu().is_some() { START_US } else { cpu::cost::START_US }
    }

    /// A launch that has no blocks yet.
    fn launch_of(&self, entry: &'static Entry, threads: u32, lds_bytes: u32) -> LayerLaunch {
        let resident_blocks = |gpu| kernels::resident_blocks(gpu, entry, threads, lds_bytes).max(1);
        LayerLaunch {
            entry,
            threads,
            lds_bytes,
            blocks: 0,
            steps: Vec::new(),
            products: None,
            product_steps: Vec::new(),
            untiled: Vec::new(),
            transforms_sums: false,
            recurrence: None,
            resident_blocks: self.arch.gpu().map_or(1, resident_blocks),
            modelled_us: self.start_us().into(),
        }
    }

    pub(super) fn recurrent_launch(&self, plan: RecurrentPlan, step: usize) -> LayerLaunch {
        let (launch, blocks) = match plan.tiling {
            Some(tiling) => {
                (self.launch_of(tiling.entry, tiling.threads, tiling.lds_bytes), tiling.launched_blocks())
            }
            None => (self.launch_of(plan.cell_kernel, plan.cell_kernel.threads, 0), plan.cell_blocks()),
        };
        let modelled_us = plan.cost.total_us();
        LayerLaunch { blocks, steps: vec![step], modelled_us, recurrence: Some(plan), ..launch }
    }

    /// Appends the blocks of these steps to the launch.
    pub(super) fn append_untiled(
        &self,
        launch: &mut LayerLaunch,
        all: Vec<(usize, UntiledStep)>,
        sequence: &SequencePlan,
    ) -> Result<()> {
        let blocks: u64 = all.iter().map(|(_, step)| step.blocks(launch.threads)).sum();
        let with_earlier = blocks + u64::from(launch.blocks);
        let threads = blocks * u64::from(launch.threads);
        // The kernels divide a thread's index with a `Divisor`, which is exact only below 2^31.
        if threads >= 1 << 31 || with_earlier > self.arch.max_blocks(launch.threads) {
            return Err(too_large(&self.arch));
        }
        let rounds = blocks.div_ceil((launch.resident_blocks * self.arch.cus()).into()) as f32;
        let round_trips = all.iter().map(|(_, step)| step.round_trips + 1).max().unwrap_or(0);
        let latency = rounds * LOAD_LATENCY_US * round_trips as f32;
        let bytes = all.iter().map(|&(index, _)| footprint(&sequence.steps[index], sequence.dtype)).sum();
        let cached = all.iter().map(|(_, step)| step.bytes).sum();
        let traffic = match &self.arch {
            Arch::Gpu(gpu) => traffic_us(gpu, cached, bytes),
            Arch::Cpu(processor) => cpu::cost::traffic_us(processor, cached),
        };
        let start = f64::from(launch.products.as_ref().map_or(self.start_us(), |plan| plan.estimate.start));
        launch.modelled_us = start + (launch.modelled_us - start).hypot(latency.hypot(traffic).into());
        launch.blocks = with_earlier as u32;
        for (index, untiled) in all {
            launch.steps.push(index);
            launch.untiled.push(untiled);
        }
        Ok(())
    }
}

impl SequencePlan {
    pub fn modelled_us(&self) -> f64 {
        self.launches.iter().map(|launch| launch.modelled_us).sum()
    }

    pub fn source(&self) -> Source {
        let of_algorithms = self.has_tuned_algorithm.then_some(Source::Tuned);
        self.launches.iter().map(LayerLaunch::source).chain(of_algorithms).max().unwrap_or_default()
    }

    pub fn recurrences(&self) -> impl Iterator<Item = &RecurrentPlan> {
        self.launches.iter().filter_map(|launch| launch.recurrence.as_ref())
    }
}

impl LayerLaunch {
    pub(super) fn of(plan: Plan, product_steps: Vec<usize>) -> Self {
        let mut steps = product_steps.clone();
        steps.dedup();
        Self {
            entry: plan.entry,
            threads: plan.threads,
            lds_bytes: plan.lds_bytes,
            blocks: plan.blocks(),
            steps,
            product_steps,
            untiled: Vec::new(),
            transforms_sums: false,
            recurrence: None,
            resident_blocks: plan.resident_blocks(),
            modelled_us: plan.modelled_us(),
            products: Some(plan),
        }
    }

    pub fn source(&self) -> Source {
        let of_products = self.products.as_ref().map(|plan| plan.source);
        of_products.or(self.recurrence.as_ref().map(|plan| plan.source)).unwrap_or_default()
    }

    /// The number of its problem descriptors, or 1 for a recurrent layer.
    pub fn problems(&self) -> usize {
        (self.product_steps.len() + self.untiled.len()).max(1)
    }

    /// Whether its filters are packed as `Warpgroup::Filters` reads them.
    pub fn interleaves_filters(&self) -> bool {
        self.entry.main_loop == Loop::Warpgroup
    }
}

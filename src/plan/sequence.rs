//! From a network's steps to its launches. Steps that wait for none of each other share as few as they can.

use std::ops::Range;
use std::sync::Arc;

use super::cost::traffic_us;
use super::mapping::Walk;
use super::{
    Occupancy, Packing, Plan, Planner, Problems, RecurrentChoice, RecurrentPlan, RecurrentShape, cpu,
};
use crate::arch::{Arch, Precision};
use crate::error::{Error, Result};
use crate::kernels::{self, Element, Entry, Loop, layer_entries};
use crate::problem::{Dtype, Op, Step};

/// Pools join a launch of convolutions unless its large blocks would need more rounds than this for them.
const MOST_RIDING_ROUNDS: u64 = 2;
/// What the channelwise loop has in flight at once.
const TAPS_AT_ONCE: usize = 4;
/// Lanes share a window's taps only while that leaves a unit no more threads than this.
const BUSY_THREADS: usize = 512;
/// The elements that a block reads on a CPU: a few microseconds of work.
const CPU_BLOCK_READS: usize = 1 << 14;
pub(super) const START_US: f32 = 3.0;
/// A trip to the last cache and back.
const PASS_US: f32 = 0.35;

/// Like a `Plan`, it holds no address.
#[derive(Debug, Clone)]
pub struct SequencePlan {
    pub arch: Arch,
    pub dtype: Dtype,
    pub steps: Arc<[Step]>,
    pub launches: Vec<LayerLaunch>,
}

#[derive(Debug, Clone)]
pub struct LayerLaunch {
    pub entry: &'static Entry,
    pub threads: u32,
    pub lds_bytes: u32,
    pub blocks: u32,
    /// The numbers of its steps: those of `products` first, and then those of `strands`.
    pub steps: Vec<usize>,
    pub products: Option<Plan>,
    pub(super) strands: Vec<Strands>,
    /// Where its one step is a recurrence. That may take launches of its own for every step of the sequence.
    pub recurrence: Option<RecurrentPlan>,
    /// How many of its blocks a unit holds.
    pub resident_blocks: u32,
    pub modelled_us: f64,
}

/// A step that is shared out by threads, and not by tiles.
#[derive(Debug, Clone)]
pub(super) struct Strands {
    pub items: usize,
    /// How many lanes share one item.
    pub log_sharers: u32,
    /// And how many items one thread takes.
    items_per_thread: usize,
    /// For the map.
    pub walk: Option<Walk>,
    /// How often a thread waits for memory.
    passes: usize,
    /// Through the cache.
    bytes: f32,
}

impl Strands {
    fn of(step: &Step, dtype: Dtype, arch: &Arch) -> Result<Self> {
        let Some(arch) = arch.gpu() else { return Self::on_cpu(step, dtype) };
        // OpenCL has no shuffles, so there a row takes a whole block, and a window one thread.
        let (written, is_opencl) = (step.output.padded().len(), arch.family.is_opencl());
        let wave = if is_opencl {
            layer_entries(Element::of(dtype)?.precision)[0].threads
        } else {
            arch.family.wave()
        };
        let bytes = |reads: usize| (written * dtype.bytes()) as f32 * (reads + 1) as f32;
        let Some(window) = step.op.window() else {
            let walk = Walk::of(step)?;
            let (log_sharers, passes) = match step.op {
                Op::Softmax { .. } => (wave.ilog2(), 3 * walk.length().div_ceil(4 * wave as usize)),
                Op::Lrn(_) => (0, 4),
                _ => (0, 1),
            };
            let (items, bytes) = (walk.items(), bytes(step.inputs.len()));
            return Ok(Self { items, log_sharers, items_per_thread: 1, walk: Some(walk), passes, bytes });
        };
        let (taps, input) = (window.taps(), step.inputs[0].padded().sizes);
        let items = input[0] * window.outputs() * input[1] / dtype.piece();
        let gains = |log: &u32| {
            !is_opencl && taps > TAPS_AT_ONCE << log && items << (log + 1) <= BUSY_THREADS * arch.cus as usize
        };
        let log_sharers = (0..wave.ilog2()).take_while(gains).count() as u32;
        let passes = taps.div_ceil(TAPS_AT_ONCE << log_sharers);
        let reads = if matches!(step.op, Op::Unfold(_)) { 1 } else { taps };
        Ok(Self { items, log_sharers, items_per_thread: 1, walk: None, passes, bytes: bytes(reads) })
    }

    fn on_cpu(step: &Step, dtype: Dtype) -> Result<Self> {
        let (walk, items, taps) = match step.op.window() {
            Some(window) => {
                let input = step.inputs[0].padded().sizes;
                (None, input[0] * window.outputs() * input[1] / dtype.piece(), window.taps())
            }
            None => Walk::of(step).map(|walk| (Some(walk.clone()), walk.items(), 1))?,
        };
        let reads = step.output.padded().len() * taps;
        let items_per_thread = items.div_ceil(reads.div_ceil(CPU_BLOCK_READS).max(1)).max(1);
        Ok(Self {
            items,
            log_sharers: 0,
            items_per_thread,
            walk,
            passes: 0,
            bytes: (reads * dtype.bytes()) as f32,
        })
    }

    pub fn blocks(&self, threads: u32) -> u64 {
        ((self.items as u64) << self.log_sharers).div_ceil(u64::from(threads) * self.items_per_thread as u64)
    }
}

/// What must come from memory or stay in the cache.
fn bytes_of(step: &Step, dtype: Dtype) -> f32 {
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
    /// Each level's steps wait only for those of earlier levels.
    pub fn plan_steps(
        &self,
        steps: Arc<[Step]>,
        levels: &[Range<usize>],
        dtype: Dtype,
    ) -> Result<SequencePlan> {
        self.plan_steps_by(&|problems| self.tiler.best_tiled(problems), steps, levels, dtype)
    }

    pub(super) fn plan_steps_by(
        &self,
        rule: &dyn Fn(&Problems) -> Option<Plan>,
        steps: Arc<[Step]>,
        levels: &[Range<usize>],
        dtype: Dtype,
    ) -> Result<SequencePlan> {
        require_network_type(dtype)?;
        let mut sequence = SequencePlan { arch: self.arch, dtype, steps, launches: Vec::new() };
        for level in levels {
            let (mut convolutions, mut windows, mut maps) = (Vec::new(), Vec::new(), Vec::new());
            for (index, step) in level.clone().zip(&sequence.steps[level.clone()]) {
                let named = |error| Error::Unsupported(format!("{}: {error}", step.name));
                if let Some(shape) = RecurrentShape::of(step, dtype) {
                    let best = self.recurrent_candidates(shape).map_err(named)?.swap_remove(0);
                    sequence.launches.push(self.recurrent_launch(best, index));
                    continue;
                }
                match Packing::of(step, dtype) {
                    Some(packing) => convolutions.push((index, packing.gemm().map_err(named)?)),
                    None => {
                        let list = if step.op.window().is_some() { &mut windows } else { &mut maps };
                        list.push((index, Strands::of(step, dtype, &self.arch).map_err(named)?));
                    }
                }
            }
            if !convolutions.is_empty() {
                let (indices, gemms): (Vec<_>, Vec<_>) = convolutions.into_iter().unzip();
                let bytes = indices.iter().map(|&index| bytes_of(&sequence.steps[index], dtype)).sum();
                let problems = Problems { bytes, convolves: true, ..self.problems(&gemms)? };
                let mut launch = LayerLaunch::of(rule(&problems).ok_or_else(|| self.too_large())?, indices);
                let blocks: u64 = windows.iter().map(|(_, own)| own.blocks(launch.threads)).sum();
                let has_room =
                    blocks <= MOST_RIDING_ROUNDS * u64::from(launch.resident_blocks * self.arch.cus());
                let unfolds = |(index, _): &(usize, _)| matches!(sequence.steps[*index].op, Op::Unfold(_));
                if has_room
                    && self.arch.gpu().is_some_and(|gpu| !gpu.family.is_opencl())
                    && !windows.iter().any(unfolds)
                {
                    self.board(&mut launch, std::mem::take(&mut windows), &sequence)?;
                }
                sequence.launches.push(launch);
            }
            for (main_loop, strands) in [(Loop::Channelwise, windows), (Loop::Map, maps)] {
                if !strands.is_empty() {
                    let mut launch = self.empty_launch(main_loop, Element::of(dtype)?.precision);
                    self.board(&mut launch, strands, &sequence)?;
                    sequence.launches.push(launch);
                }
            }
        }
        Ok(sequence)
    }

    fn empty_launch(&self, main_loop: Loop, precision: Precision) -> LayerLaunch {
        let entries =
            if self.arch.gpu().is_some() { layer_entries(precision) } else { &kernels::cpu::LAYERS };
        let entry = entries.iter().find(|entry| entry.main_loop == main_loop);
        let entry = entry.expect("each type of network has both");
        self.launch_of(entry, entry.threads, 0)
    }

    fn start_us(&self) -> f32 {
        if self.arch.gpu().is_some() { START_US } else { cpu::START_US }
    }

    /// With no blocks yet.
    fn launch_of(&self, entry: &'static Entry, threads: u32, lds_bytes: u32) -> LayerLaunch {
        LayerLaunch {
            entry,
            threads,
            lds_bytes,
            blocks: 0,
            steps: Vec::new(),
            products: None,
            strands: Vec::new(),
            recurrence: None,
            resident_blocks: self
                .arch
                .gpu()
                .map_or(1, |gpu| kernels::resident_blocks(gpu, entry, threads, lds_bytes).max(1)),
            modelled_us: self.start_us().into(),
        }
    }

    fn recurrent_launch(&self, plan: RecurrentPlan, step: usize) -> LayerLaunch {
        let (launch, blocks) = match plan.tiling {
            Some(own) => (self.launch_of(own.entry, own.threads, own.lds_bytes), own.launched_blocks()),
            None => (self.launch_of(plan.cells, plan.cells.threads, 0), plan.cell_blocks()),
        };
        LayerLaunch {
            blocks,
            steps: vec![step],
            modelled_us: plan.cost.total_us(),
            recurrence: Some(plan),
            ..launch
        }
    }

    /// The same plan with every recurrence run in that way. None unless all can be: files can say anything.
    pub fn recurring_by(&self, plan: &SequencePlan, choice: &RecurrentChoice) -> Option<SequencePlan> {
        let again = |launch: &LayerLaunch| {
            let Some(own) = &launch.recurrence else { return Some(launch.clone()) };
            let chosen =
                self.recurrent_candidates(own.shape).ok()?.into_iter().find(|own| own.choice() == *choice)?;
            Some(self.recurrent_launch(chosen, launch.steps[0]))
        };
        Some(SequencePlan {
            launches: plan.launches.iter().map(again).collect::<Option<_>>()?,
            ..plan.clone()
        })
    }

    /// Puts their blocks after those that the launch has.
    fn board(
        &self,
        launch: &mut LayerLaunch,
        all: Vec<(usize, Strands)>,
        sequence: &SequencePlan,
    ) -> Result<()> {
        let blocks: u64 = all.iter().map(|(_, own)| own.blocks(launch.threads)).sum();
        let with_earlier = blocks + u64::from(launch.blocks);
        // The kernels divide a thread's number by multiplying, which is exact only below this.
        if with_earlier > self.arch.most_blocks(launch.threads)
            || blocks * u64::from(launch.threads) >= 1 << 31
        {
            return Err(self.too_large());
        }
        let rounds = blocks.div_ceil((launch.resident_blocks * self.arch.cus()).into()) as f32;
        let latency = rounds * PASS_US * all.iter().map(|(_, own)| own.passes + 1).max().unwrap_or(0) as f32;
        let bytes = all.iter().map(|&(index, _)| bytes_of(&sequence.steps[index], sequence.dtype)).sum();
        let cached = all.iter().map(|(_, own)| own.bytes).sum();
        let traffic = match &self.arch {
            Arch::Gpu(gpu) => traffic_us(gpu, cached, bytes),
            Arch::Cpu(own) => cpu::traffic_us(own, cached),
        };
        let start = f64::from(launch.products.as_ref().map_or(self.start_us(), |plan| plan.estimate.start));
        launch.modelled_us = start + (launch.modelled_us - start).hypot(latency.hypot(traffic).into());
        launch.blocks = with_earlier as u32;
        for (index, strands) in all {
            launch.steps.push(index);
            launch.strands.push(strands);
        }
        Ok(())
    }
}

impl SequencePlan {
    pub fn modelled_us(&self) -> f64 {
        self.launches.iter().map(|launch| launch.modelled_us).sum()
    }

    pub fn recurrences(&self) -> impl Iterator<Item = &RecurrentPlan> {
        self.launches.iter().filter_map(|launch| launch.recurrence.as_ref())
    }
}

impl LayerLaunch {
    fn of(plan: Plan, steps: Vec<usize>) -> Self {
        Self {
            entry: plan.entry,
            threads: plan.threads,
            lds_bytes: plan.lds_bytes,
            blocks: plan.blocks(),
            steps,
            strands: Vec::new(),
            recurrence: None,
            resident_blocks: plan.resident_blocks(),
            modelled_us: plan.modelled_us(),
            products: Some(plan),
        }
    }

    /// Whether its filters are packed as `Warpgroup::Filters` reads them.
    pub fn interleaves(&self) -> bool {
        self.entry.main_loop == Loop::Warpgroup
    }

    pub fn occupancy(&self, arch: &Arch) -> Occupancy {
        Occupancy::new(arch, self.resident_blocks, self.threads, self.modelled_fill(arch))
    }

    /// The share of the GPU's places for its blocks that is taken, averaged over the launch.
    pub fn modelled_fill(&self, arch: &Arch) -> f64 {
        let of_strands = || (f64::from(self.blocks) / f64::from(self.resident_blocks * arch.cus())).min(1.0);
        self.products.as_ref().map_or_else(of_strands, |plan| plan.estimate.fill.into())
    }
}

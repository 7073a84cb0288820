//! A network's launches on a device: bind them once, then replay them.

use std::sync::{Arc, Mutex, PoisonError};

use super::weights::parameters;
use crate::arch::Family;
use crate::bindings::kernel::{Launch, Mapping, Stamp, Window};
use crate::device::gpu::Graph;
use crate::device::{Buffer, Grid, Queue, RawStream};
use crate::error::{Error, Result};
use crate::kernels::Entry;
use crate::plan::{Bases, Parameters, SequencePlan};
use crate::problem::{Op, Place};

// SAFETY: they are numbers and addresses, and the assertions show that they have no padding.
unsafe impl bytemuck::NoUninit for Window {}
// SAFETY: as above.
unsafe impl bytemuck::NoUninit for Mapping {}
const _: () = assert!(size_of::<Window>() == 8 + 42 * 4 && size_of::<Mapping>() == 4 * 8 + 64 * 4);

/// Tensors start on this many bytes, as separate allocations would, so that no library loses its aligned kernels.
pub const ALIGNMENT: usize = 256;

pub struct Sequence {
    queue: Arc<Queue>,
    launches: Vec<(&'static Entry, Grid, Launch)>,
    /// Runtimes do not let two threads launch one graph at once.
    graph: Option<Mutex<Graph>>,
    /// Whether each launch starts its blocks while the one before still runs.
    pub overlaps: bool,
    can_overlap: bool,
    _memory: Vec<Buffer<u8>>,
}

// SAFETY: the arguments' addresses and the graph are only handed to the device, and do not change.
unsafe impl Send for Sequence {}
// SAFETY: as above. A run of several launches is one graph, so runs from two threads do not mix on the stream.
unsafe impl Sync for Sequence {}

/// Uploads them to one allocation.
pub fn upload_all(queue: &Queue, all: &[Vec<u8>]) -> Result<Vec<Buffer<u8>>> {
    let room = |bytes: &Vec<u8>| bytes.len().next_multiple_of(ALIGNMENT);
    let (whole, mut end) = (Buffer::<u8>::new(&queue.device, all.iter().map(room).sum())?, 0);
    let upload = |bytes: &Vec<u8>| {
        let own = whole.slice(end..end + bytes.len())?;
        end += room(bytes);
        queue.write(&own, bytes).map(|()| own)
    };
    all.iter().map(upload).collect()
}

fn require_within(place: &Place, storages: &[Buffer<u8>], element_bytes: usize) -> Result<()> {
    let (reach, storage) = (place.padded().reach(), &storages[place.storage]);
    let fits = reach.start >= 0 && reach.end as usize * element_bytes <= storage.len().min(u32::MAX as usize);
    match fits && storage.as_ptr().addr() % 16 == 0 {
        true => Ok(()),
        false => Err(Error::Invalid(format!("a tensor of {:?} does not fit its memory", place.sizes()))),
    }
}

impl Sequence {
    /// Packs and uploads the weights. Until it is `recorded`, a run is a launch at a time, for one thread alone.
    pub fn bind(plan: &SequencePlan, queue: &Arc<Queue>, storages: &[Buffer<u8>]) -> Result<Self> {
        super::require_arch(&plan.arch, queue)?;
        queue.require_no_capture()?;
        storages.iter().try_for_each(|storage| queue.require_here("a tensor", storage))?;
        let mut places = plan.steps.iter().flat_map(|step| step.inputs.iter().chain([&step.output]));
        places.try_for_each(|place| require_within(place, storages, plan.dtype.bytes()))?;

        let mut packed = vec![[Vec::new(), Vec::new()]; plan.steps.len()];
        for launch in &plan.launches {
            for &index in &launch.steps {
                if matches!(plan.steps[index].op, Op::Convolution(..) | Op::Pool(..)) {
                    packed[index] = parameters(&plan.steps[index], plan.dtype, launch.interleaves())
                        .map_err(|error| error.within(&plan.steps[index].name))?;
                }
            }
        }
        let weights = upload_all(queue, &packed.into_flattened())?;
        let workspaces = || plan.launches.iter().filter_map(|own| Some(own.products.as_ref()?.workspace()));
        let counters = queue.zeros(workspaces().map(|own| own.partials - own.counters).max().unwrap_or(0))?;
        let partials =
            Buffer::new(&queue.device, workspaces().map(|own| own.bytes - own.partials).max().unwrap_or(0))?;
        let of_step =
            |[weights, bias]: &[Buffer<u8>; 2]| Parameters { weights: weights.as_ptr(), bias: bias.as_ptr() };
        let bases = Bases {
            storages: storages.iter().map(Buffer::as_ptr).collect(),
            parameters: weights.as_chunks().0.iter().map(of_step).collect(),
            counters: counters.as_ptr(),
            partials: partials.as_ptr(),
        };

        let tables = Vec::from_iter(plan.launches.iter().map(|launch| plan.tables(launch, &bases)));
        let as_bytes = tables.iter().flat_map(|own| {
            let others = [bytemuck::cast_slice(&own.windows), bytemuck::cast_slice(&own.mappings)].concat();
            [bytemuck::cast_slice(&own.runs).to_vec(), others]
        });
        let uploaded = upload_all(queue, &Vec::from_iter(as_bytes))?;
        let mut launches = Vec::new();
        for ((launch, own), [runs, others]) in plan.launches.iter().zip(&tables).zip(uploaded.as_chunks().0) {
            let mut argument = Launch::over(&own.runs, runs.as_ptr().cast(), launch.threads, plan.dtype);
            match own.windows.is_empty() {
                true => argument.mappings = others.as_ptr().cast(),
                false => argument.windows = others.as_ptr().cast(),
            }
            launches.push((
                launch.entry,
                Grid::new(launch.blocks, launch.threads, launch.lds_bytes),
                argument,
            ));
        }
        Ok(Self {
            queue: queue.clone(),
            can_overlap: plan.arch.family == Family::Hopper && launches.len() > 1,
            launches,
            graph: None,
            overlaps: false,
            _memory: [storages, &weights, &uploaded, &[counters, partials]].concat(),
        })
    }

    /// As one graph. Where launches can overlap, it runs both ways a few times and keeps the faster: blocks that
    /// come early take whichever units are idle, which can leave them unevenly spread.
    pub fn recorded(mut self) -> Result<Self> {
        let Some(plain) = self.record(&self.launches, false)? else { return Ok(self) };
        // Older drivers cannot capture such launches.
        let overlapping =
            self.can_overlap.then(|| self.record(&self.launches, true).ok().flatten()).flatten();
        let graph = match overlapping {
            Some(graph) if self.least_us(&graph)? <= self.least_us(&plain)? => {
                self.overlaps = true;
                graph
            }
            _ => plain,
        };
        Ok(Self { graph: Some(Mutex::new(graph)), ..self })
    }

    /// None on the host target.
    fn record(&self, launches: &[(&'static Entry, Grid, Launch)], overlaps: bool) -> Result<Option<Graph>> {
        self.queue.device.record(&|stream| self.enqueue(stream, launches, overlaps))
    }

    fn enqueue(
        &self,
        stream: RawStream,
        launches: &[(&'static Entry, Grid, Launch)],
        overlaps: bool,
    ) -> Result<()> {
        launches.iter().enumerate().try_for_each(|(index, (entry, grid, argument))| {
            let grid = Grid { overlaps: overlaps && index > 0, ..*grid };
            // SAFETY: `bind` checked every tensor against memory on this device, which `self` keeps. Stamps, if
            // any, have room for every block. On Hopper these kernels all wait for the launch before.
            unsafe { self.queue.device.launch(stream, entry, grid, argument) }
        })
    }

    /// Replays it a few times, after the queue's work, and waits.
    fn least_us(&self, graph: &Graph) -> Result<f64> {
        self.queue.synchronize()?;
        // SAFETY: it was recorded from `enqueue`, and nothing else uses its memory now.
        unsafe { self.queue.device.least_us(graph) }
    }

    pub fn launches(&self) -> usize {
        self.launches.len()
    }

    /// It neither allocates nor waits. A graph that is being captured gets the launches themselves.
    pub fn run(&self) -> Result<()> {
        match &self.graph {
            Some(graph) if !self.queue.is_capturing()? => {
                let graph = graph.lock().unwrap_or_else(PoisonError::into_inner);
                // SAFETY: it was recorded from `enqueue`, and the stream is the queue's.
                unsafe { self.queue.device.replay(self.queue.stream(), &graph) }
            }
            _ => self.enqueue(self.queue.stream(), &self.launches, self.overlaps),
        }
    }

    /// # Safety
    /// The stream is alive and of its device, and it runs on no other at the same time.
    pub unsafe fn run_on(&self, stream: RawStream) -> Result<()> {
        self.enqueue(stream, &self.launches, false)
    }

    /// Runs it as a graph with no overlap, waits, and returns when and where each launch's blocks ran.
    pub fn trace(&self) -> Result<Vec<Vec<Stamp>>> {
        let (mut launches, mut all) = (self.launches.clone(), Vec::new());
        for (_, grid, argument) in &mut launches {
            let stamps = self.queue.zeros::<Stamp>(grid.blocks as usize)?;
            argument.stamps = stamps.as_ptr();
            all.push(stamps);
        }
        self.record(&launches, false)?.map(|graph| self.least_us(&graph)).transpose()?;
        all.iter().map(|stamps| self.queue.download(stamps)).collect()
    }
}

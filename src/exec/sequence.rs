//! A network's launches on a device: bind them once, then replay them.

use std::sync::{Arc, Mutex};

use super::recurrent::{BoundLayer, Recurrent};
use super::weights::parameters;
use crate::arch::Family;
use crate::sys::kernel::{Launch, Mapping, Timestamp, Window};

use crate::backend::{Argument, Buffer, Graph, Grid, Queue, RawStream, locked};
use crate::error::{Error, Result};
use crate::kernels::{Element, Entry};
use crate::plan::{Bases, Parameters, Plan, SequencePlan, Workspace};
use crate::problem::{Op, Place, Step};

// SAFETY: they are numbers and addresses, and the assertions show that they have no padding.
unsafe impl bytemuck::NoUninit for Window {}
// SAFETY: as above.
unsafe impl bytemuck::NoUninit for Mapping {}
const _: () = assert!(size_of::<Window>() == 8 + 42 * 4 && size_of::<Mapping>() == 4 * 8 + 64 * 4);

/// Tensors start on this many bytes, as separate allocations would, so that no library loses its aligned kernels.
pub const ALIGNMENT: usize = 256;

/// A graph of more takes longer to build than it saves.
const MOST_RECORDED_LAUNCHES: usize = 10_000;
/// Overlap saves a few microseconds, which on a longer recurrent network is not worth the runs that it takes to find out.
const LONGEST_OVERLAPPED_US: f64 = 1000.0;

enum Part {
    Launch(&'static Entry, Grid, Launch),
    Recurrent(Box<Recurrent>),
}

/// How launches are enqueued.
#[derive(Clone, Copy, Default)]
struct Manner<'a> {
    is_captured: bool,
    overlaps: bool,
    /// Empty, or one for each part.
    timestamps: &'a [Buffer<Timestamp>],
}

pub struct Sequence {
    queue: Arc<Queue>,
    parts: Vec<Part>,
    /// The caller's, and the copy that each run starts with. Blocks that saw different lengths would wait for each other.
    lengths: Option<[Buffer<i32>; 2]>,
    /// It is held for each run: runtimes do not let two threads launch one graph at once, and without a graph their
    /// launches would mix.
    graph: Mutex<Option<Box<dyn Graph>>>,
    /// Whether each launch starts its blocks while the one before still runs.
    pub overlaps: bool,
    can_overlap: bool,
    partials: Buffer<u8>,
    _memory: Vec<Buffer<u8>>,
}

// SAFETY: the arguments' addresses and the graph are only handed to the device, and do not change.
unsafe impl Send for Sequence {}
// SAFETY: as above. Runs from several threads take turns.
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
    /// Packs and uploads the weights. Until it is `recorded`, a run is a launch at a time.
    pub fn bind(plan: &SequencePlan, queue: &Arc<Queue>, storages: &[Buffer<u8>]) -> Result<Self> {
        Self::bind_with_lengths(plan, queue, storages, None)
    }

    /// `lengths` are on the device, and have one for each row of every recurrence.
    pub fn bind_with_lengths(
        plan: &SequencePlan,
        queue: &Arc<Queue>,
        storages: &[Buffer<u8>],
        lengths: Option<&Buffer<i32>>,
    ) -> Result<Self> {
        super::require_arch(&plan.arch, queue)?;
        queue.require_no_capture()?;
        storages.iter().try_for_each(|storage| queue.require_here("a tensor", storage))?;
        let mut places = plan.steps.iter().flat_map(Step::tensors);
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
        let [counter_bytes, partial_bytes] =
            Workspace::shared_by(plan.launches.iter().filter_map(|own| own.products.as_ref()));
        let (counters, partials) = (queue.zeros(counter_bytes)?, Buffer::new(&queue.device, partial_bytes)?);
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
            [bytemuck::cast_slice(&own.descriptors).to_vec(), others]
        });
        let uploaded = upload_all(queue, &Vec::from_iter(as_bytes))?;
        let own_lengths = lengths.map(|given| queue.zeros(given.len())).transpose()?;
        let mut parts = Vec::new();
        for ((launch, own), [runs, others]) in plan.launches.iter().zip(&tables).zip(uploaded.as_chunks().0) {
            if let Some(recurrence) = &launch.recurrence {
                let layer = BoundLayer::new(
                    recurrence,
                    &plan.steps[launch.steps[0]],
                    queue,
                    storages,
                    own_lengths.as_ref(),
                )?;
                parts.push(Part::Recurrent(Recurrent::bind(recurrence, layer)?.into()));
                continue;
            }
            let mut argument = Launch::over(
                &own.descriptors,
                runs.as_ptr().cast(),
                launch.threads,
                Element::of(plan.dtype)?,
            );
            match own.windows.is_empty() {
                true => argument.mappings = others.as_ptr().cast(),
                false => argument.windows = others.as_ptr().cast(),
            }
            let is_split = launch.products.as_ref().is_some_and(Plan::is_split);
            let grid = Grid { is_split, ..Grid::new(launch.blocks, launch.threads, launch.lds_bytes) };
            parts.push(Part::Launch(launch.entry, grid, argument));
        }
        Ok(Self {
            queue: queue.clone(),
            can_overlap: plan.arch.gpu().is_some_and(|gpu| gpu.family == Family::Hopper)
                && parts.len() > 1
                && (plan.recurrences().next().is_none() || plan.modelled_us() < LONGEST_OVERLAPPED_US),
            parts,
            lengths: lengths.cloned().zip(own_lengths).map(Into::into),
            graph: Mutex::default(),
            overlaps: false,
            partials,
            _memory: [storages, &weights, &uploaded, &[counters]].concat(),
        })
    }

    /// As one graph. Where launches can overlap, it runs both ways a few times and keeps the faster: blocks that
    /// come early take whichever units are idle, which can leave them unevenly spread.
    pub fn recorded(mut self) -> Result<Self> {
        let Some(plain) = self.record(false, &[])? else { return Ok(self) };
        // Older drivers cannot capture such launches.
        let overlapping = self.can_overlap.then(|| self.record(true, &[]).ok().flatten()).flatten();
        let graph = match overlapping {
            Some(graph) if self.least_us(&*graph)? <= self.least_us(&*plain)? => {
                self.overlaps = true;
                graph
            }
            _ => plain,
        };
        Ok(Self { graph: Mutex::new(Some(graph)), ..self })
    }

    /// None without graphs, and where a graph would be slower or too large.
    fn record(&self, overlaps: bool, timestamps: &[Buffer<Timestamp>]) -> Result<Option<Box<dyn Graph>>> {
        if self.is_slower_in_graphs() || self.launches() > MOST_RECORDED_LAUNCHES {
            return Ok(None);
        }
        self.queue
            .device
            .clone()
            .record(&|stream| self.enqueue(stream, Manner { is_captured: true, overlaps, timestamps }))
    }

    fn enqueue(&self, stream: RawStream, manner: Manner) -> Result<()> {
        if let Some([given, own]) = self.lengths.as_ref().map(|both| both.each_ref().map(Buffer::bytes)) {
            // SAFETY: both are on this device and as long, and one is a new allocation.
            unsafe { self.queue.device.copy(stream, given.as_ptr(), own.as_ptr(), own.len()) }?;
        }
        self.parts.iter().enumerate().try_for_each(|(index, part)| {
            let overlaps = manner.overlaps && index > 0;
            let timestamps = manner.timestamps.get(index).map_or(std::ptr::null_mut(), Buffer::as_ptr);
            // SAFETY: `bind` checked every tensor against memory on this device, which `self` keeps. Timestamps, if
            // any, have room for every block. On Hopper these kernels all wait for the launch before.
            unsafe {
                match part {
                    Part::Launch(entry, grid, argument) => {
                        let argument = Launch { timestamps, ..*argument };
                        self.queue.device.launch(
                            stream,
                            entry,
                            Grid { overlaps, ..*grid },
                            Argument::Runs(&argument),
                        )
                    }
                    Part::Recurrent(layer) => layer.enqueue(stream, manner.is_captured, overlaps, timestamps),
                }
            }
        })
    }

    /// Replays it a few times, after the queue's work, and waits.
    fn least_us(&self, graph: &dyn Graph) -> Result<f64> {
        self.queue.synchronize()?;
        // SAFETY: it was recorded from `enqueue`, and nothing else uses its memory now.
        unsafe { graph.least_us() }
    }

    fn recurrences(&self) -> impl Iterator<Item = &Recurrent> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Recurrent(layer) = part { Some(&**layer) } else { None })
    }

    /// As `GroupedGemm::poison_scratch`.
    pub fn poison_scratch(&self) -> Result<()> {
        super::poison(&self.queue, &self.partials)
    }

    pub fn launches(&self) -> usize {
        self.parts.len() + self.recurrences().map(|layer| layer.launches() - 1).sum::<usize>()
    }

    pub fn is_slower_in_graphs(&self) -> bool {
        self.recurrences().any(Recurrent::is_slower_in_graphs)
    }

    /// How many of its recurrences take launches for every step.
    pub fn stepwise_layers(&self) -> usize {
        self.recurrences().filter(|layer| layer.persistent_blocks().is_none()).count()
    }

    /// It neither allocates nor waits. A graph that is being captured gets the launches themselves.
    pub fn run(&self) -> Result<()> {
        self.queue.check_timeout(false)?;
        let graph = locked(&self.graph);
        let is_captured = (graph.is_some() || self.is_slower_in_graphs()) && self.queue.is_capturing()?;
        match graph.as_ref().filter(|_| !is_captured) {
            // SAFETY: it was recorded from `enqueue`, and the stream is the queue's.
            Some(graph) => unsafe { graph.replay(self.queue.stream()) },
            None => self.enqueue(
                self.queue.stream(),
                Manner { is_captured, overlaps: self.overlaps, timestamps: &[] },
            ),
        }
    }

    /// # Safety
    /// The stream is alive and of its device, and it runs on no other at the same time.
    pub unsafe fn run_on(&self, stream: RawStream) -> Result<()> {
        self.enqueue(stream, Manner { is_captured: true, ..Manner::default() })
    }

    /// Runs it a few times with no overlap, waits, and returns when and where each launch's blocks ran. A recurrence
    /// that is not one launch has none.
    pub fn trace(&self) -> Result<Vec<Vec<Timestamp>>> {
        let room = |part: &Part| match part {
            Part::Launch(_, grid, _) => self.queue.zeros(grid.blocks as usize),
            Part::Recurrent(layer) => self.queue.zeros(layer.persistent_blocks().unwrap_or(0) as usize),
        };
        let timestamps = &self.parts.iter().map(room).collect::<Result<Vec<_>>>()?;
        match self.record(false, timestamps)? {
            Some(graph) => _ = self.least_us(&*graph)?,
            None => (0..2).try_for_each(|_| {
                self.enqueue(self.queue.stream(), Manner { timestamps, ..Manner::default() })
            })?,
        }
        timestamps.iter().map(|own| self.queue.download(own)).collect()
    }

    #[cfg(test)]
    pub fn lose_a_block(&mut self) {
        let Some(Part::Recurrent(layer)) = self.parts.last_mut() else { panic!("it ends with a recurrence") };
        layer.lose_a_block();
    }
}

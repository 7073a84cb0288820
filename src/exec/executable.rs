//! A list of launches and their workspace.

use std::ptr;
use std::sync::{Arc, Mutex};

use bytemuck::NoUninit;

use super::launch::{Kernel, Options};
use crate::arch::Arch;
use crate::backend::{Buffer, Graph, Queue, RawStream, locked};
use crate::error::{Error, Result};
use crate::plan::{Addresses, Plan, Workspace};
use crate::sys::kernel::{Mapping, ProblemDesc, Timestamp, Window};

// SAFETY: the kernels' structs hold only numbers and addresses, and the assertions show that they have no padding.
unsafe impl NoUninit for ProblemDesc {}
// SAFETY: as above.
unsafe impl NoUninit for Window {}
// SAFETY: as above.
unsafe impl NoUninit for Mapping {}
const _: () = assert!(size_of::<ProblemDesc>() == 12 * 8 + 27 * 4 + 4);
const _: () = assert!(size_of::<Window>() == 8 + 46 * 4 && size_of::<Mapping>() == 4 * 8 + 72 * 4);
// SAFETY: it is three words, and any bits are valid for each.
unsafe impl bytemuck::Zeroable for Timestamp {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Timestamp {}

/// A larger graph takes longer to build than it saves.
const MAX_GRAPH_LAUNCHES: usize = 10_000;

/// Launches that run in order on one stream, and share one workspace.
///
/// The workspace holds their tables, then zeros from `layout.counters` on, then scratch from `layout.partials` on.
/// If it is ours, the host initialises it once. If it is the caller's, the list starts with kernels that do.
pub struct Executable {
    pub(super) queue: Arc<Queue>,
    pub(super) kernels: Vec<Kernel>,
    workspace: Buffer<u8>,
    pub(super) layout: Workspace,
    /// The tables that are yet to be uploaded.
    pub(super) tables: Vec<u8>,
    /// Whether the workspace returns to the stream's pool when this is dropped.
    pub(super) is_pooled: bool,
    /// Keeps alive all the other memory that the launches name.
    pub(super) memory: Vec<Buffer<u8>>,
    /// The caller's sequence lengths, and the copy that each run makes first. Blocks that read different lengths
    /// would deadlock.
    pub(super) lengths: Option<[Buffer<u8>; 2]>,
    /// Whether a run fails if the stream's timeout flag is set.
    pub(super) checks_timeout: bool,
    /// Whether `recorded` should try starting each launch's blocks while the previous launch still runs.
    pub(super) can_overlap: bool,
    /// Whether that proved faster.
    pub overlaps: bool,
    /// Each run holds this lock: runtimes do not let two threads launch one graph at once, and without a graph the
    /// threads' launches would interleave.
    graph: Mutex<Option<Box<dyn Graph>>>,
}

// SAFETY: the launches' addresses and the graph are only handed to the device, and do not change once it is bound.
unsafe impl Send for Executable {}
// SAFETY: as above. Runs from several threads take turns on the one stream, so no two use the workspace at once.
unsafe impl Sync for Executable {}

pub fn require_arch(planned: &Arch, queue: &Queue) -> Result<()> {
    let (planned, actual) = (planned.name(), queue.device.arch()?.name());
    let mismatch = || Error::Invalid(format!("the plan is for {planned}, and the stream is on {actual}"));
    if planned == actual { Ok(()) } else { Err(mismatch()) }
}

/// Building. Every launch that is added must stay within memory that outlives the executable's runs.
impl Executable {
    pub(super) fn new(queue: &Arc<Queue>, workspace: Buffer<u8>, layout: Workspace) -> Self {
        Self {
            queue: queue.clone(),
            kernels: Vec::new(),
            workspace,
            layout,
            tables: Vec::new(),
            is_pooled: false,
            memory: Vec::new(),
            lengths: None,
            checks_timeout: false,
            can_overlap: false,
            overlaps: false,
            graph: Mutex::default(),
        }
    }

    /// The address of this byte of the workspace.
    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        self.workspace.as_ptr().wrapping_add(offset)
    }

    /// Returns the address that the table will have on the device.
    pub(super) fn add_table<T: NoUninit>(&mut self, entries: &[T]) -> *mut T {
        let start = self.at(self.tables.len());
        self.tables.extend_from_slice(bytemuck::cast_slice(entries));
        assert!(self.tables.len() <= self.layout.counters, "the layout has room for every table");
        start.cast()
    }

    /// The plan's problem descriptors, with their split-K counters and slices in this workspace.
    pub(super) fn descriptors(&self, plan: &Plan, problems: &[Addresses]) -> Vec<ProblemDesc> {
        plan.descriptor_table(self.layout, self.at(0), problems)
    }

    /// Adds the descriptors to the tables, and returns the launch that reads them.
    pub(super) fn gemm(&mut self, plan: &Plan, descriptors: &[ProblemDesc]) -> Kernel {
        Kernel::gemm(plan, plan.kernel_argument(descriptors, self.add_table(descriptors)))
    }

    /// Enqueues a copy of the tables and the zeros from the host, without waiting for it.
    pub(super) fn upload_tables(&mut self) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.tables);
        bytes.resize(self.layout.partials, 0);
        // SAFETY: the workspace is at least as long, and `bytes` is not pinned.
        unsafe { self.queue.device.write(self.queue.stream(), self.at(0), &bytes) }
    }

    /// Records the launches as one graph. If they can overlap, it times them with and without, and keeps the faster:
    /// blocks that start early take whichever CUs are idle, which can spread them unevenly.
    pub fn recorded(mut self) -> Result<Self> {
        let Some(serial) = self.record(false, &[])? else { return Ok(self) };
        // Older drivers cannot capture launches that overlap.
        let overlapping = self.can_overlap.then(|| self.record(true, &[]).ok().flatten()).flatten();
        let graph = match overlapping {
            Some(graph) if self.time_us(&*graph)? <= self.time_us(&*serial)? => {
                self.overlaps = true;
                graph
            }
            _ => serial,
        };
        self.graph = Mutex::new(Some(graph));
        Ok(self)
    }
}

/// Running.
impl Executable {
    /// Neither allocates nor waits. A stream that is being captured gets the launches themselves, not our graph.
    pub fn run(&self) -> Result<()> {
        if self.checks_timeout {
            self.queue.check_timeout(false)?;
        }
        // SAFETY: the queue's stream is alive.
        unsafe { self.submit(self.queue.stream()) }
    }

    /// # Safety
    /// The stream is alive and of its device, and the executable runs on no other at the same time.
    pub(super) unsafe fn submit(&self, stream: RawStream) -> Result<()> {
        let graph = locked(&self.graph);
        // SAFETY: the caller's promise, and the graph was recorded from launches whose memory `self` keeps.
        unsafe {
            let capture_matters = graph.is_some() || self.is_slower_in_graphs();
            let is_captured = capture_matters && self.queue.device.is_capturing(stream)?;
            match graph.as_ref().filter(|_| !is_captured) {
                Some(graph) => graph.replay(stream),
                None => self.enqueue(stream, is_captured, self.overlaps, &[]),
            }
        }
    }

    /// `timestamps` is empty, or has a buffer for each kernel.
    fn enqueue(
        &self,
        stream: RawStream,
        is_captured: bool,
        overlaps: bool,
        timestamps: &[Buffer<Timestamp>],
    ) -> Result<()> {
        let device = &self.queue.device;
        if let Some([given, copy]) = &self.lengths {
            // SAFETY: both are on this device and equally long, and the copy is an allocation of its own.
            unsafe { device.copy(stream, given.as_ptr(), copy.as_ptr(), copy.len()) }?;
        }
        self.kernels.iter().enumerate().try_for_each(|(index, kernel)| {
            let timestamps = timestamps.get(index).map_or(ptr::null_mut(), Buffer::as_ptr);
            let options = Options { is_captured, overlaps: overlaps && index > 0, timestamps };
            // SAFETY: binding checked every operand against memory on this device, which `self` keeps, and freeing
            // any waits for the device. Only Hopper's launches overlap, and there each kernel waits for the previous.
            unsafe { kernel.enqueue(device, stream, options) }
        })
    }

    /// None on a device without graphs, and where a graph would be slower or too large.
    fn record(&self, overlaps: bool, timestamps: &[Buffer<Timestamp>]) -> Result<Option<Box<dyn Graph>>> {
        if self.is_slower_in_graphs() || self.launches() > MAX_GRAPH_LAUNCHES {
            return Ok(None);
        }
        self.queue.device.clone().record(&|stream| self.enqueue(stream, true, overlaps, timestamps))
    }

    /// Waits for the stream, and returns the time of the fastest of a few replays.
    fn time_us(&self, graph: &dyn Graph) -> Result<f64> {
        self.queue.synchronize()?;
        // SAFETY: the graph was recorded from `enqueue`, and nothing else uses its memory now.
        unsafe { graph.min_us() }
    }

    pub fn launches(&self) -> usize {
        let count = |kernel: &Kernel| match kernel.stepwise(false) {
            Some(layer) => 1 + 2 * layer.argument.steps as usize * layer.gemms.len(),
            None => 1,
        };
        self.kernels.iter().map(count).sum()
    }

    /// Whether a graph cannot capture one of its persistent launches, and would run that layer step by step.
    pub fn is_slower_in_graphs(&self) -> bool {
        self.kernels.iter().any(|kernel| kernel.stepwise(true).is_some() && kernel.stepwise(false).is_none())
    }

    /// Makes the last launch, a persistent one, run as if the device had never started its last block.
    #[cfg(test)]
    pub fn lose_a_block(&mut self) {
        let Kernel { grid, argument, .. } = self.kernels.last_mut().unwrap();
        let super::launch::KernelArgument::Recurrent(layer) = argument else { panic!("it is not recurrent") };
        grid.blocks -= 1;
        grid.launch_kind = crate::backend::LaunchKind::Cooperative(grid.blocks);
        layer.argument.block_groups.spin_limit = 256;
    }
}

/// Running for baselines, timelines and checks.
#[cfg(feature = "harness")]
impl Executable {
    /// Enqueues the launches themselves, in a form that a graph can capture.
    ///
    /// # Safety
    /// As for `submit`.
    pub unsafe fn run_on(&self, stream: RawStream) -> Result<()> {
        self.enqueue(stream, true, false, &[])
    }

    /// Runs what `bind_stepwise` made. `gemm` enqueues, in place of ours, the GEMM of the phase that it is given.
    pub fn run_with_gemms(&self, gemm: &dyn Fn(usize) -> Result<()>) -> Result<()> {
        let layer = self.kernels[0].stepwise(false).expect("it was bound to run step by step");
        // SAFETY: the queue's stream is alive, and `self` keeps all the memory that the cells use.
        unsafe { layer.enqueue_steps(&self.queue.device, self.queue.stream(), gemm) }
    }

    /// Runs without overlap, waits, and returns when and where each kernel's blocks ran. It keeps the last of a few
    /// runs, so that caches and clocks are as they are when it is timed.
    pub fn trace(&self) -> Result<Vec<Vec<Timestamp>>> {
        let timestamps = self.kernels.iter().map(|kernel| self.queue.zeros(kernel.grid.blocks as usize));
        let timestamps = timestamps.collect::<Result<Vec<_>>>()?;
        let has_graph = locked(&self.graph).is_some();
        match if has_graph { self.record(false, &timestamps)? } else { None } {
            Some(graph) => _ = self.time_us(&*graph)?,
            None => (0..3).try_for_each(|_| self.enqueue(self.queue.stream(), false, false, &timestamps))?,
        }
        timestamps.iter().map(|buffer| self.queue.download(buffer)).collect()
    }

    /// Enqueues filling the scratch with all ones, which are NaN in every type. A split-K reduction that started too
    /// early would otherwise read the previous run's slices, and so look right.
    pub fn poison_scratch(&self) -> Result<()> {
        let scratch = self.workspace.slice(self.layout.partials..self.layout.bytes)?;
        if scratch.is_empty() { Ok(()) } else { self.queue.fill(&scratch, u32::MAX) }
    }

    /// How many of its recurrent layers always run step by step.
    pub fn stepwise_layers(&self) -> usize {
        self.kernels.iter().filter_map(|kernel| kernel.stepwise(false)).count()
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if self.is_pooled {
            self.queue.return_workspace(self.workspace.clone());
        }
    }
}

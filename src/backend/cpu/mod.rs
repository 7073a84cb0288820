//! The native CPU backend. It reads the same tables as a GPU's kernels, and a block is one thread's task.

#![allow(
    clippy::needless_range_loop,
    reason = "loops over registers must unroll, with no iterator left to inline"
)]

mod dispatch;
mod gemm;
mod layers;
mod math;
mod panels;
#[cfg(feature = "harness")]
mod passes;
#[cfg(feature = "harness")]
mod peak;
mod pointwise;
mod pool;
mod setup;
mod simd;
mod sources;
#[cfg(test)]
mod tests;
mod window;
mod work;

use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{env, io, ptr, thread};

use dispatch::Kernels;
pub use dispatch::instruction_sets;
#[cfg(feature = "harness")]
pub use passes::{Passes, Rows};
use pool::{Order, Pool};
use work::Work;

use super::host_memory::{HostMemory, InHostMemory};
use super::{Argument, Backend, DeviceId, DeviceInfo, Grid, Platform, RawStream, Selector, locked};
use crate::arch::{Arch, CpuArch, Isa};
use crate::error::{Error, Result};
#[cfg(feature = "harness")]
use crate::kernels::Element;
use crate::kernels::cpu::is_round_robin;
use crate::kernels::{Entry, Loop};
use crate::sys::kernel::Timestamp;

pub const THREADS_VARIABLE: &str = "WAVEFILL_NUM_THREADS";
pub const MAX_THREADS: usize = 1024;
/// The L2 size to assume if sysfs does not report one.
const ASSUMED_L2_BYTES: usize = 512 << 10;

/// The most that any kernel needs for one thread.
const SCRATCH_BYTES: usize = if panels::SCRATCH_BYTES > size_of::<gemm::Scratch>() {
    panels::SCRATCH_BYTES
} else {
    size_of::<gemm::Scratch>()
};

pub static PLATFORM: Platform = Platform {
    name: "cpu",
    syntax: "`cpu`, `cpu:ISA`",
    parse: |name| match name {
        None => Ok(Selector::None),
        Some(name) => Isa::named(name).map(|isa| Selector::Name(isa.name())),
    },
    describe: |id| Ok(describe(id, arch_of(id)?)),
    open: |id| Ok(Arc::new(Cpu::new(id, arch_of(id)?, HostMemory::plain())?)),
};

pub struct Cpu {
    info: DeviceInfo,
    arch: CpuArch,
    memory: HostMemory,
    pool: Mutex<Pool>,
    /// One scratch for each thread of the pool.
    scratches: Vec<ThreadScratch>,
    opened: Instant,
}

/// Fresh pages, which take no memory until their thread touches them.
struct ThreadScratch(*mut u8);

impl ThreadScratch {
    fn new() -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: it maps new pages, at an address that the kernel chooses.
        match unsafe { libc::mmap(ptr::null_mut(), SCRATCH_BYTES, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start.cast())),
        }
    }
}

impl Drop for ThreadScratch {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the pages, and no launch is running.
        unsafe { libc::munmap(self.0.cast(), SCRATCH_BYTES) };
    }
}

// SAFETY: it owns its pages, which any thread may unmap.
unsafe impl Send for ThreadScratch {}
// SAFETY: only the pool's thread with the same index uses it, and only during a launch.
unsafe impl Sync for ThreadScratch {}

/// The thread count: `WAVEFILL_NUM_THREADS`, or else the cores that the process's affinity and cgroup allow.
pub fn threads() -> Result<usize> {
    let Some(text) = env::var_os(THREADS_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));
    };
    let count = text.to_string_lossy().trim().parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
    count.ok_or_else(|| {
        Error::Invalid(format!("{THREADS_VARIABLE} is {text:?}, and must be from 1 to {MAX_THREADS}"))
    })
}

fn arch_of(id: DeviceId) -> Result<CpuArch> {
    let available = instruction_sets();
    let isa = match id.selector {
        Selector::Name(name) => available.iter().find(|isa| isa.name() == name),
        _ => available.last(),
    };
    let unsupported = || {
        let names = Vec::from_iter(available.iter().map(|isa| isa.name())).join(", ");
        Error::Unsupported(format!("there is no {id}; this CPU has {names}"))
    };
    Ok(CpuArch { isa: *isa.ok_or_else(unsupported)?, threads: threads()? as u32, l2_bytes: l2_bytes() })
}

fn l2_bytes() -> usize {
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").unwrap_or_default();
    size.trim().trim_end_matches('K').parse::<usize>().map_or(ASSUMED_L2_BYTES, |kib| kib << 10)
}

/// The CPU's model name, or its architecture if Linux reports none.
fn model_name() -> String {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name =
        cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    name.unwrap_or(env::consts::ARCH).into()
}

fn describe(id: DeviceId, arch: CpuArch) -> DeviceInfo {
    DeviceInfo {
        kernels_hash: Some(sources::hash()),
        has_host_memory: true,
        ..DeviceInfo::new(id, model_name(), Arch::Cpu(arch))
    }
}

/// The device with the best instruction set that the CPU has.
pub fn best() -> DeviceId {
    PLATFORM.device(Selector::None)
}

impl Cpu {
    fn new(id: DeviceId, arch: CpuArch, memory: HostMemory) -> Result<Self> {
        assert!(instruction_sets().contains(&arch.isa));
        let failed =
            |error: io::Error| Error::Device(format!("cannot start {} threads: {error}", arch.threads));
        let pool = Pool::new(arch.threads as usize).map_err(failed)?;
        let scratches =
            (0..arch.threads).map(|_| ThreadScratch::new().map_err(failed)).collect::<Result<_>>()?;
        let (info, opened) = (describe(id, arch), Instant::now());
        Ok(Self { info, arch, memory, pool: pool.into(), scratches, opened })
    }

    /// A CPU device with a guard page after each allocation.
    #[cfg(test)]
    pub fn guarded(isa: Isa, threads: u32, l2_bytes: usize) -> super::SharedBackend {
        let id = PLATFORM.device(Selector::Name(isa.name()));
        Arc::new(Self::new(id, CpuArch { isa, threads, l2_bytes }, HostMemory::guarded()).unwrap())
    }

    /// The low 32 bits of the nanoseconds since the device was opened.
    fn ticks(&self) -> u32 {
        self.opened.elapsed().as_nanos() as u32
    }
}

#[cfg(feature = "harness")]
impl Cpu {
    pub fn passes(&self, element: Element) -> Passes {
        Kernels::new(self.arch.isa, element.tag).passes
    }

    /// Calls `work(thread, task)` for each task, on the pool. Each thread starts with an equal range of tasks.
    pub fn for_each(&self, tasks: u32, work: &(dyn Fn(usize, usize) + Sync)) {
        locked(&self.pool).for_each(tasks, Order::Ranges, &|thread, task, _| work(thread, task as usize));
    }

    /// Measures peak GFLOP/s: multiply-adds on registers only, on all threads at once for about 0.1 ms.
    pub fn measure_peak(&self, element: Element) -> f64 {
        use std::sync::atomic::{AtomicU32, Ordering};
        let (peak, threads) = (Kernels::new(self.arch.isa, element.tag).peak, self.arch.threads);
        let (arrived, measurements) = (AtomicU32::new(0), Mutex::new(Vec::new()));
        self.for_each(threads, &|_, _| {
            // SAFETY: `new` checked the instruction set.
            let run = || unsafe { peak(50_000) };
            // Warms up the vector units while the other threads wake.
            run();
            arrived.fetch_add(1, Ordering::Relaxed);
            while arrived.load(Ordering::Relaxed) < threads {
                thread::yield_now();
            }
            let measured = (Instant::now(), run(), Instant::now());
            locked(&measurements).push(measured);
        });
        let merge =
            |x: (Instant, f64, Instant), y: (Instant, f64, Instant)| (x.0.min(y.0), x.1 + y.1, x.2.max(y.2));
        let (start, operations, end) =
            locked(&measurements).drain(..).reduce(merge).expect("it has a thread");
        operations / (end - start).as_secs_f64() / 1e9
    }
}

impl InHostMemory for Cpu {
    fn host_memory(&self) -> &HostMemory {
        &self.memory
    }
}

impl Backend for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn ticks_per_us(&self) -> Result<Option<f64>> {
        Ok(Some(1000.0))
    }

    unsafe fn launch(&self, _: RawStream, entry: &Entry, grid: Grid, argument: Argument) -> Result<()> {
        let _guard = self.memory.lock();
        let unsupported = || Error::Unsupported(format!("the CPU has no `{}` kernel", entry.name));
        let (dtype, timestamps) = match argument {
            Argument::Table(launch) if entry.main_loop != Loop::Experts => (launch.dtype, launch.timestamps),
            Argument::Recurrence(layer) => (layer.dtype, layer.timestamps),
            // SAFETY: the caller's promise.
            _ => return unsafe { setup::run(argument) }.ok_or_else(unsupported),
        };
        let kernel = Kernels::new(self.arch.isa, dtype).get(entry).ok_or_else(unsupported)?;
        if let (Loop::Persistent, Argument::Recurrence(layer)) = (entry.main_loop, argument) {
            // SAFETY: the caller's promise, and launches do not overlap.
            unsafe { panels::persistent::reset(layer, grid.blocks) };
        }
        let (timestamps, argument) = (timestamps.expose_provenance(), &argument);
        let problems = match argument {
            Argument::Table(launch) if entry.main_loop == Loop::Core => launch.descriptor_count as usize,
            _ => 1,
        };
        let order = match is_round_robin(problems, grid.blocks.into(), self.arch.threads) {
            true => Order::RoundRobin,
            false => Order::Ranges,
        };
        locked(&self.pool).for_each(grid.blocks, order, &|thread, block, next| {
            let (scratch, l2_bytes) = (self.scratches[thread].0, self.arch.l2_bytes);
            let start = (timestamps != 0).then(|| self.ticks());
            // SAFETY: the caller's promise, which covers a timestamp for each block, and `new` checked the instruction set.
            unsafe {
                kernel(&Work { argument: *argument, blocks: grid.blocks, block, next, scratch, l2_bytes });
                if let Some(start) = start {
                    let slot = ptr::with_exposed_provenance_mut::<Timestamp>(timestamps).add(block as usize);
                    slot.write(Timestamp { start, end: self.ticks(), cu: thread as u32 });
                }
            }
        });
        Ok(())
    }
}

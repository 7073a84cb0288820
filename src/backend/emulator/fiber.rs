//! A block's threads, each on a stack of its own.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard};

use corosensei::stack::{DefaultStack, Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::backend::locked;
use crate::error::{Error, Result};
use crate::kernels::EmulatedKernel;
use crate::sys::kernel::{Lane, Pause};

pub const FINISHED: Pause = Pause::MAX;
/// Not whole pages, or the tops of all stacks would compete for the same few sets of the cache.
const STACK_BYTES: usize = 32 * 1024 + 9 * 64;
const MOST_THREADS: usize = 512;
const MOST_SPARES: usize = 16;

/// Is resumed with its block's index, and lives on from block to block.
pub struct Fiber(ManuallyDrop<Coroutine<u32, Pause, (), Share>>);

/// One mapping for all of a block's stacks: a block group can have more threads than a process has mappings.
pub struct Stacks(Option<DefaultStack>);

/// One thread's part of those.
struct Share(StackPointer);

// SAFETY: it is aligned, and its `Stacks` outlive it. Only the first thread's has a guard page right below it, but all
// run the same code, which does not recurse and whose frames take under a third of the room.
unsafe impl Stack for Share {
    fn base(&self) -> StackPointer {
        self.0.saturating_add(STACK_BYTES)
    }

    fn limit(&self) -> StackPointer {
        self.0
    }
}

/// Mapping them anew would take longer than most launches do.
fn spares() -> MutexGuard<'static, Vec<DefaultStack>> {
    static SPARES: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());
    locked(&SPARES)
}

impl Stacks {
    pub fn new() -> Result<Self> {
        let spare = spares().pop();
        let whole = spare.map_or_else(|| DefaultStack::new(MOST_THREADS * STACK_BYTES), Ok);
        whole
            .map(Some)
            .map(Self)
            .map_err(|error| Error::Device(format!("no stacks for a block's threads: {error}")))
    }

    fn of(&self, thread: usize) -> Share {
        assert!(thread < MOST_THREADS);
        let top = self.0.as_ref().expect("it is taken only when dropped").base().get();
        Share(
            StackPointer::new(top - (MOST_THREADS - thread) * STACK_BYTES).expect("it is within the mapping"),
        )
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        let mut spares = spares();
        let has_room = spares.len() < MOST_SPARES;
        spares.extend(self.0.take().filter(|_| has_room));
    }
}

pub unsafe extern "C" fn pause(fiber: *const c_void, why: Pause) {
    // SAFETY: kernels pass back `Lane::fiber`, the yielder of the fiber that they run on.
    unsafe { &*fiber.cast::<Yielder<u32, Pause>>() }.suspend(why);
}

impl Fiber {
    /// # Safety
    /// `kernel` is sound to run on `argument` and `lane`, all of which outlive the fiber, as do `stacks`. No other
    /// fiber has the same thread of those.
    pub unsafe fn new(kernel: EmulatedKernel, argument: *const c_void, lane: Lane, stacks: &Stacks) -> Self {
        let run = move |yielder: &Yielder<u32, Pause>, mut block| {
            loop {
                let mut own =
                    Lane { block, fiber: std::ptr::from_ref(yielder).cast(), pause: Some(pause), ..lane };
                // SAFETY: the caller's promise.
                unsafe { kernel(argument, &mut own) };
                block = yielder.suspend(FINISHED);
            }
        };
        Self(ManuallyDrop::new(Coroutine::with_stack(stacks.of(lane.thread as usize), run)))
    }

    pub fn resume(&mut self, block: u32) -> Pause {
        match self.0.resume(block) {
            CoroutineResult::Yield(why) => why,
            CoroutineResult::Return(()) => unreachable!("a fiber loops for ever"),
        }
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: abandoning the stack only leaks what is on it, and kernels' frames own nothing. The
        // coroutine is not used again.
        unsafe {
            self.0.force_reset();
            ManuallyDrop::drop(&mut self.0);
        }
    }
}

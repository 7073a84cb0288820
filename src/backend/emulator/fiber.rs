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
/// This is not a whole number of pages, or the tops of all stacks would compete for the same few cache sets.
const STACK_BYTES: usize = 32 * 1024 + 9 * 64;
const MAX_THREADS: usize = 512;
const MAX_SPARES: usize = 16;

/// One emulated thread. It is resumed with a block's index, and reused from block to block.
pub struct Fiber(ManuallyDrop<Coroutine<u32, Pause, (), ThreadStack>>);

/// One mapping for all of a block's stacks: a block group can have more threads than a process has mappings.
pub struct Stacks(Option<DefaultStack>);

/// One thread's stack within `Stacks`.
struct ThreadStack(StackPointer);

// SAFETY: the stack is aligned, and its `Stacks` outlive it. Only the first thread's has a guard page right below it, but all
// run the same code, which does not recurse and whose frames take under a third of the room.
unsafe impl Stack for ThreadStack {
    fn base(&self) -> StackPointer {
        self.0.saturating_add(STACK_BYTES)
    }

    fn limit(&self) -> StackPointer {
        self.0
    }
}

/// Stacks are kept for reuse, because mapping new ones would take longer than most launches do.
fn spares() -> MutexGuard<'static, Vec<DefaultStack>> {
    static SPARES: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());
    locked(&SPARES)
}

impl Stacks {
    pub fn new() -> Result<Self> {
        let spare = spares().pop();
        let mapping = spare.map_or_else(|| DefaultStack::new(MAX_THREADS * STACK_BYTES), Ok);
        let failed = |error| Error::Device(format!("no stacks for a block's threads: {error}"));
        Ok(Self(Some(mapping.map_err(failed)?)))
    }

    fn of(&self, thread: usize) -> ThreadStack {
        assert!(thread < MAX_THREADS);
        let top = self.0.as_ref().expect("the mapping is taken only when dropped").base().get();
        let limit = StackPointer::new(top - (MAX_THREADS - thread) * STACK_BYTES);
        ThreadStack(limit.expect("the stack is within the mapping"))
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        let mut spares = spares();
        let has_room = spares.len() < MAX_SPARES;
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
    /// fiber has the same thread of `stacks`.
    pub unsafe fn new(kernel: EmulatedKernel, argument: *const c_void, lane: Lane, stacks: &Stacks) -> Self {
        let run = move |yielder: &Yielder<u32, Pause>, mut block| {
            loop {
                let mut running =
                    Lane { block, fiber: std::ptr::from_ref(yielder).cast(), pause: Some(pause), ..lane };
                // SAFETY: the caller's promise.
                unsafe { kernel(argument, &mut running) };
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

//! Runs one block at a time, with a fiber for each thread.
//!
//! A wave runs all the way to the next barrier before another starts, in a new order each time. A missing
//! barrier then shows as a wrong result, because LDS starts out as NaN.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::slice;
use std::sync::{Mutex, MutexGuard, PoisonError};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::guarded::Guarded;
use crate::bindings::kernel::{
    Exchange, Lane, Launch, PAUSE_FOR_BLOCK, PAUSE_FOR_WAVE, PAUSE_MISALIGNED, Pause,
};
use crate::device::Grid;
use crate::error::{Error, Result};
use crate::kernels::HostKernel;

const STACK_BYTES: usize = 64 * 1024;
const FINISHED: Pause = Pause::MAX;

/// Is resumed with its block's index, and lives on from block to block.
struct Fiber(ManuallyDrop<Coroutine<u32, Pause, (), DefaultStack>>);

/// Mapping a stack for each thread would take longer than most launches do.
fn spare_stacks() -> MutexGuard<'static, Vec<DefaultStack>> {
    static SPARES: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fiber {
    fn resume(&mut self, block: u32) -> Pause {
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
        let finished = unsafe {
            self.0.force_reset();
            ManuallyDrop::take(&mut self.0)
        };
        spare_stacks().push(finished.into_stack());
    }
}

unsafe extern "C" fn pause(fiber: *const c_void, why: Pause) {
    // SAFETY: kernels pass back `Lane::fiber`, the yielder of the fiber that they run on.
    unsafe { &*fiber.cast::<Yielder<u32, Pause>>() }.suspend(why);
}

pub struct BlockRunner {
    waves: Vec<Vec<Fiber>>,
    lds: Guarded,
    lds_bytes: usize,
    _exchanges: Vec<Rc<UnsafeCell<Exchange>>>,
    order: fastrand::Rng,
}

impl BlockRunner {
    /// # Safety
    /// `kernel` is sound to run on `argument` for the blocks given to `run`, and `argument` outlives the runner.
    pub unsafe fn new(
        kernel: HostKernel,
        argument: *const Launch,
        wave: u32,
        grid: Grid,
        seed: u64,
    ) -> Result<Self> {
        let lds = Guarded::new(grid.lds_bytes as usize)?;
        let exchanges: Vec<Rc<UnsafeCell<Exchange>>> =
            (0..grid.threads / wave).map(|_| Rc::default()).collect();
        let fiber = |thread: u32| {
            let spare = spare_stacks().pop();
            let stack = spare
                .map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)
                .map_err(|error| Error::Device(format!("no stack for a fiber: {error}")))?;
            let (lds, exchange) = (lds.start().cast(), exchanges[(thread / wave) as usize].get());
            Ok(Fiber(ManuallyDrop::new(Coroutine::with_stack(
                stack,
                move |yielder: &Yielder<u32, Pause>, mut block| {
                    loop {
                        let fiber = std::ptr::from_ref(yielder).cast();
                        let mut lane =
                            Lane { thread, block, side: 0, lds, exchange, fiber, pause: Some(pause) };
                        // SAFETY: the caller's promise, and the runner keeps LDS and the exchange alive.
                        unsafe { kernel(argument, &mut lane) };
                        block = yielder.suspend(FINISHED);
                    }
                },
            ))))
        };
        let waves =
            (0..grid.threads / wave).map(|index| (index * wave..(index + 1) * wave).map(fiber).collect());
        let waves = waves.collect::<Result<_>>()?;
        Ok(Self {
            waves,
            lds,
            lds_bytes: grid.lds_bytes as usize,
            _exchanges: exchanges,
            order: fastrand::Rng::with_seed(seed),
        })
    }

    pub fn run(&mut self, block: u32) -> Result<()> {
        // SAFETY: this is the whole of LDS, and no fiber is running.
        unsafe { slice::from_raw_parts_mut(self.lds.start(), self.lds_bytes) }.fill(0xff);
        let fault = |what| Error::Device(format!("the host target stopped block {block}: {what}"));
        loop {
            self.order.shuffle(&mut self.waves);
            let mut at_barrier = 0;
            for wave in &mut self.waves {
                at_barrier += usize::from(run_wave(wave, block).map_err(fault)? == PAUSE_FOR_BLOCK);
            }
            if at_barrier == 0 {
                return Ok(());
            }
            if at_barrier < self.waves.len() {
                return Err(fault("some waves ended while others wait at a barrier"));
            }
        }
    }
}

/// Keeps the lanes in step until they reach a barrier or finish.
fn run_wave(lanes: &mut [Fiber], block: u32) -> std::result::Result<Pause, &'static str> {
    loop {
        let mut agreed = None;
        for lane in lanes.iter_mut() {
            let why = lane.resume(block);
            if why == PAUSE_MISALIGNED {
                return Err("a wide access is not aligned");
            }
            if *agreed.get_or_insert(why) != why {
                return Err("a wave's lanes diverged at an instruction that needs them all");
            }
        }
        if agreed != Some(PAUSE_FOR_WAVE) {
            return Ok(agreed.unwrap_or(FINISHED));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(kernel: HostKernel, blocks: u32) -> Result<()> {
        let (argument, grid) = (Launch::default(), Grid::new(blocks, 64, 16));
        // SAFETY: the kernels below touch only their lane and LDS.
        let mut runner = unsafe { BlockRunner::new(kernel, &argument, 32, grid, 0)? };
        (0..blocks).try_for_each(|block| runner.run(block))
    }

    /// Thread 0 writes LDS and all read it; one that reads anything else reports a fault.
    unsafe extern "C" fn pass_a_value<const BARRIER: bool>(_: *const Launch, lane: *mut Lane) {
        // SAFETY: the runner passes a live lane, with 16 bytes of LDS.
        unsafe {
            let Lane { thread, lds, fiber, .. } = *lane;
            if thread == 0 {
                *lds = 1;
            }
            pause(fiber, if BARRIER { PAUSE_FOR_BLOCK } else { PAUSE_FOR_WAVE });
            if *lds != 1 {
                pause(fiber, PAUSE_MISALIGNED);
            }
        }
    }

    unsafe extern "C" fn barrier_below<const THREAD: u32>(_: *const Launch, lane: *mut Lane) {
        // SAFETY: the runner passes a live lane.
        unsafe {
            if (*lane).thread < THREAD {
                pause((*lane).fiber, PAUSE_FOR_BLOCK);
            }
        }
    }

    #[test]
    fn a_missing_barrier_shows_within_a_few_blocks() {
        assert_eq!(run(pass_a_value::<true>, 16), Ok(()));
        assert!(run(pass_a_value::<false>, 16).is_err());
    }

    #[test]
    fn a_barrier_that_not_all_reach_is_a_fault() {
        assert!(run(barrier_below::<32>, 1).unwrap_err().to_string().contains("others wait at a barrier"));
        assert!(run(barrier_below::<7>, 1).unwrap_err().to_string().contains("diverged"));
    }
}

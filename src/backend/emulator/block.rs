//! Runs a block group, with a fiber for each thread.
//!
//! A wave runs all the way to the next barrier before another starts, in a new order each time. A missing
//! barrier then shows as a wrong result, because LDS starts out as NaN. Likewise a block runs until it must wait for
//! another, and so gets as far ahead of its block group as it ever could.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_void};
use std::rc::Rc;
use std::slice;

use super::fiber::{FINISHED, Fiber, Stacks};
use crate::backend::Grid;
use crate::backend::guarded::Guarded;
use crate::error::{Error, Result};
use crate::kernels::EmulatedKernel;
use crate::sys::kernel::*;

/// On failure, the rule of the GPU that the kernel broke.
type Checked<T> = std::result::Result<T, &'static str>;

pub struct BlockGroupRunner {
    blocks: Vec<Block>,
    lds_bytes: usize,
    _all_lds: Vec<*mut c_char>,
    order: fastrand::Rng,
}

/// The fields are in this order so that the fibers are dropped before the memory that they use.
struct Block {
    waves: Vec<Wave>,
    rank: u32,
    lds: Guarded,
    _stacks: Stacks,
}

struct Wave {
    lanes: Vec<Fiber>,
    /// Why the wave last stopped. `PAUSE_FOR_OTHERS` means that it is ready to go on.
    pause: Pause,
    _exchange: Rc<UnsafeCell<Exchange>>,
}

impl BlockGroupRunner {
    /// # Safety
    /// `kernel` is sound to run on `argument` for the blocks given to `run`, and `argument` outlives the runner.
    pub unsafe fn new(
        kernel: EmulatedKernel,
        argument: *const c_void,
        [wave, group_blocks]: [u32; 2],
        grid: Grid,
        seed: u64,
    ) -> Result<Self> {
        let lds_bytes = grid.lds_bytes as usize;
        let memories = (0..group_blocks).map(|_| Guarded::new(lds_bytes)).collect::<Result<Vec<_>>>()?;
        let all_lds = Vec::from_iter(memories.iter().map(|lds| lds.start.cast()));
        let block = |(rank, lds): (u32, Guarded)| {
            let stacks = Stacks::new()?;
            let new_wave = |first: u32| {
                let exchange = Rc::<UnsafeCell<Exchange>>::default();
                let lane = Lane {
                    lds: lds.start.cast(),
                    block_group_lds: all_lds.as_ptr(),
                    exchange: exchange.get(),
                    ..Lane::default()
                };
                // SAFETY: the caller's promise, and the runner keeps the stacks, LDS and the exchange alive.
                let fiber =
                    |thread| unsafe { Fiber::new(kernel, argument, Lane { thread, ..lane }, &stacks) };
                let lanes = (first..first + wave).map(fiber).collect();
                Wave { lanes, pause: FINISHED, _exchange: exchange }
            };
            let waves = (0..grid.threads).step_by(wave as usize).map(new_wave).collect();
            Ok(Block { waves, rank, lds, _stacks: stacks })
        };
        let blocks = (0..).zip(memories).map(block).collect::<Result<_>>()?;
        Ok(Self { blocks, lds_bytes, _all_lds: all_lds, order: fastrand::Rng::with_seed(seed) })
    }

    /// Runs the block group that starts at block `first`.
    pub fn run(&mut self, first: u32) -> Result<()> {
        for block in &mut self.blocks {
            // SAFETY: this is the whole of its LDS, and no fiber is running.
            unsafe { slice::from_raw_parts_mut(block.lds.start, self.lds_bytes) }.fill(0xff);
            block.release();
        }
        let fault = |block, what| Error::Device(format!("the emulator stopped block {block}: {what}"));
        loop {
            self.order.shuffle(&mut self.blocks);
            for block in &mut self.blocks {
                let index = first + block.rank;
                block.advance(index, &mut self.order).map_err(|what| fault(index, what))?;
            }
            let waves = self.blocks.iter().flat_map(|block| &block.waves);
            match common_pause(waves).map_err(|what| fault(first, what))? {
                FINISHED => return Ok(()),
                PAUSE_FOR_CLUSTER => self.blocks.iter_mut().for_each(Block::release),
                _ => {}
            }
        }
    }
}

impl Block {
    fn release(&mut self) {
        self.waves.iter_mut().for_each(|wave| wave.pause = PAUSE_FOR_OTHERS);
    }

    /// Runs the block until it ends or waits for another block.
    fn advance(&mut self, index: u32, order: &mut fastrand::Rng) -> Checked<()> {
        loop {
            order.shuffle(&mut self.waves);
            for wave in self.waves.iter_mut().filter(|wave| wave.pause == PAUSE_FOR_OTHERS) {
                wave.pause = run_wave(&mut wave.lanes, index)?;
            }
            if common_pause(self.waves.iter())? != PAUSE_FOR_BLOCK {
                return Ok(());
            }
            self.release();
        }
    }
}

/// Why all of the waves stopped, or `PAUSE_FOR_OTHERS` while any can go on.
fn common_pause<'a>(waves: impl Iterator<Item = &'a Wave> + Clone) -> Checked<Pause> {
    let mut pauses = waves.map(|wave| wave.pause);
    if pauses.clone().any(|pause| pause == PAUSE_FOR_OTHERS) {
        return Ok(PAUSE_FOR_OTHERS);
    }
    let first = pauses.next().unwrap_or(FINISHED);
    let agree = pauses.all(|pause| pause == first);
    if agree { Ok(first) } else { Err("some waves ended while others wait at a barrier") }
}

/// Keeps the lanes in step until they reach a barrier or finish.
fn run_wave(lanes: &mut [Fiber], block: u32) -> Checked<Pause> {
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
    use super::super::fiber::pause;
    use super::*;

    fn run(kernel: EmulatedKernel, blocks: u32) -> Result<()> {
        let grid = Grid::new(blocks, 64, 16);
        // SAFETY: the kernels below touch only their lane and LDS.
        let mut runner = unsafe { BlockGroupRunner::new(kernel, std::ptr::null(), [32, 1], grid, 0)? };
        (0..blocks).try_for_each(|block| runner.run(block))
    }

    /// Thread 0 writes LDS and all read it; one that reads anything else reports a fault.
    unsafe extern "C" fn pass_a_value<const BARRIER: bool>(_: *const c_void, lane: *mut Lane) {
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

    unsafe extern "C" fn barrier_below<const THREAD: u32>(_: *const c_void, lane: *mut Lane) {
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

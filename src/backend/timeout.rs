//! The flag that a kernel sets when it exceeds its spin limit. The host reads it without calling the runtime.

use std::sync::atomic::{AtomicU32, Ordering};

use super::device::SharedBackend;
use crate::error::{Error, Result};

pub struct TimeoutFlag {
    device: SharedBackend,
    pub word: *mut u32,
}

impl TimeoutFlag {
    pub fn new(device: &SharedBackend) -> Result<Self> {
        let timeout_flag = Self { device: device.clone(), word: device.allocate_shared_word()? };
        timeout_flag.atomic().store(0, Ordering::Relaxed);
        Ok(timeout_flag)
    }

    fn atomic(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and lives as long as `self`, and kernels also access it only atomically.
        unsafe { AtomicU32::from_ptr(self.word) }
    }

    /// Fails if the flag is set. It is cleared only if `is_idle`, since blocks that still wait must see it to stop.
    pub fn check(&self, is_idle: bool) -> Result<()> {
        if self.atomic().load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        if is_idle {
            self.atomic().store(0, Ordering::Relaxed);
        }
        let why = "a recurrent layer's blocks gave up waiting for each other, so its results are wrong: \
                   other work occupied part of the GPU for many seconds";
        Err(Error::Device(why.into()))
    }
}

impl Drop for TimeoutFlag {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the word.
        unsafe { self.device.free_shared_word(self.word) }
    }
}

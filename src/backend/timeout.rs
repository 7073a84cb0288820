//! How kernels say that a wait did not end. The host reads it with no call to the runtime.

use std::sync::atomic::{AtomicU32, Ordering};

use super::device::Shared;
use crate::error::{Error, Result};

pub struct TimeoutFlag {
    device: Shared,
    word: *mut u32,
}

impl TimeoutFlag {
    pub fn new(device: &Shared) -> Result<Self> {
        let timeout_flag = Self { device: device.clone(), word: device.allocate_shared_word()? };
        timeout_flag.atomic().store(0, Ordering::Relaxed);
        Ok(timeout_flag)
    }

    pub fn as_ptr(&self) -> *mut u32 {
        self.word
    }

    fn atomic(&self) -> &AtomicU32 {
        // SAFETY: it is aligned and lasts as long as `self`, and kernels too use only atomics on it.
        unsafe { AtomicU32::from_ptr(self.word) }
    }

    /// Fails if it is raised. It is lowered only where `is_idle`: blocks that still wait stop when they see it.
    pub fn check(&self, is_idle: bool) -> Result<()> {
        if self.atomic().load(Ordering::Relaxed) == 0 {
            return Ok(());
        }
        if is_idle {
            self.atomic().store(0, Ordering::Relaxed);
        }
        Err(Error::Device(
            "a recurrent layer's blocks gave up waiting for each other, so its results are wrong: \
             something kept part of the GPU from them for many seconds"
                .into(),
        ))
    }
}

impl Drop for TimeoutFlag {
    fn drop(&mut self) {
        // SAFETY: this value alone owns it.
        unsafe { self.device.free_shared_word(self.word) }
    }
}

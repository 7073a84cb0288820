//! Which GPU a thread's calls go to.

use std::ffi::c_void;
use std::ptr;

use super::runtime::{Runtime, Table};
use crate::backend::loader::checked;
use crate::error::Result;

/// The runtime's handles of a GPU. On CUDA they include its primary context, which other libraries use too.
pub struct Context {
    device: i32,
    primary: *mut c_void,
}

/// Restores the thread's previous GPU when dropped.
pub struct Entered<'a> {
    runtime: &'a Runtime,
    /// On HIP, the previous device if it was a different one.
    previous: Option<i32>,
}

impl Runtime {
    /// The context is retained for the life of the process.
    pub(super) fn context(&self, index: u32) -> Result<Context> {
        let (device, mut primary) = (self.device(index)?, ptr::null_mut());
        if let Table::Cuda(table) = self.table {
            // SAFETY: `device` is the runtime's own handle, and the call writes one more.
            unsafe { checked!(self, table, cuDevicePrimaryCtxRetain(&mut primary, device))? };
        }
        Ok(Context { device, primary: primary.cast() })
    }

    /// The thread's current GPU, or the first if it has none.
    pub fn current_device(&self) -> u32 {
        let mut device = 0;
        // SAFETY: each writes one integer, or fails and leaves it.
        _ = unsafe {
            match self.table {
                Table::Hip(table) => checked!(self, table, hipGetDevice(&mut device)),
                Table::Cuda(table) => checked!(self, table, cuCtxGetDevice(&mut device)),
            }
        };
        device as u32
    }

    pub(super) fn enter(&self, context: &Context) -> Result<Entered<'_>> {
        let mut previous = None;
        // SAFETY: the handles are the runtime's own.
        unsafe {
            match self.table {
                Table::Hip(table) => {
                    previous =
                        Some(self.current_device() as i32).filter(|&current| current != context.device);
                    previous.map_or(Ok(()), |_| checked!(self, table, hipSetDevice(context.device)))?;
                }
                Table::Cuda(table) => checked!(self, table, cuCtxPushCurrent_v2(context.primary.cast()))?,
            }
        }
        Ok(Entered { runtime: self, previous })
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        let runtime = self.runtime;
        // SAFETY: it undoes what `enter` did, on the same thread.
        _ = unsafe {
            match (runtime.table, self.previous) {
                (Table::Hip(_), None) => Ok(()),
                (Table::Hip(table), Some(device)) => checked!(runtime, table, hipSetDevice(device)),
                (Table::Cuda(table), _) => checked!(runtime, table, cuCtxPopCurrent_v2(&mut ptr::null_mut())),
            }
        };
    }
}

//! Streams, and copies on them.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::Element;
use crate::backend::{Buffer, Queue};
use crate::error::Result;

/// A queue of work that a device runs in order. Clones are the same stream.
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Queue>);

impl Stream {
    /// A new buffer with these values. It waits for the stream.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.0.upload(values)
    }

    /// A new buffer of zeros. It waits for the stream, so that any other stream may use the buffer at once.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.0.zeros(len)?;
        self.synchronize().map(|()| buffer)
    }

    /// Replaces all of a buffer's values after the stream's earlier work, and waits until that is done.
    pub fn write<T: Element>(&self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        self.0.write(buffer, values)
    }

    /// Waits for the stream's earlier work, and returns a buffer's values.
    pub fn download<T: Element>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        self.0.download(buffer)
    }

    /// Waits for the stream's work. A fault in a kernel is reported here.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// Its `hipStream_t` or `cudaStream_t`, for events and graphs. On OpenCL, the device's one
    /// `cl_command_queue`. Null on the CPU and the emulator.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.stream()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Stream({:?})", self.as_raw())
    }
}

//! A device and one of its streams.

use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Pod;

use super::buffer::Buffer;
use super::device::SharedBackend;
use super::lock::locked;
use super::resources::{RawStream, Stream};
use super::timeout::TimeoutFlag;
use crate::error::{Error, Result};

/// Enough spare workspaces for a few bindings that are created and dropped in turn.
const MAX_SPARES: usize = 4;

pub struct Queue {
    pub device: SharedBackend,
    stream: RawStream,
    /// Workspaces of dropped bindings, by size. A stream's work runs in order, so the next binding can reuse one
    /// without waiting, whereas freeing and allocating would each stall the device.
    spares: Mutex<Vec<Buffer<u8>>>,
    timeout_flag: OnceLock<TimeoutFlag>,
    _owner: Option<Box<dyn Stream>>,
}

// SAFETY: runtimes let any thread use a stream.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Queue {
    pub fn new(device: &SharedBackend) -> Result<Arc<Self>> {
        let owner = device.create_stream()?;
        let stream = owner.as_ref().map_or(device.main_stream(), |stream| stream.raw());
        Ok(Self::on(device, stream, owner))
    }

    fn on(device: &SharedBackend, stream: RawStream, owner: Option<Box<dyn Stream>>) -> Arc<Self> {
        let (spares, timeout_flag) = Default::default();
        Arc::new(Self { device: device.clone(), stream, spares, timeout_flag, _owner: owner })
    }

    /// A queue on the device's main stream.
    #[cfg(any(feature = "harness", feature = "torch"))]
    pub fn of(device: &SharedBackend) -> Arc<Self> {
        // SAFETY: the device owns the stream, and the queue keeps the device.
        unsafe { Self::borrowing(device, device.main_stream()) }
    }

    /// # Safety
    /// The stream belongs to this device, and is alive whenever the queue is given work.
    pub unsafe fn borrowing(device: &SharedBackend, stream: RawStream) -> Arc<Self> {
        Self::on(device, stream, None)
    }

    pub fn stream(&self) -> RawStream {
        self.stream
    }

    pub fn require_on_device<T>(&self, name: &str, buffer: &Buffer<T>) -> Result<()> {
        let is_here = Arc::ptr_eq(buffer.device(), &self.device);
        if is_here { Ok(()) } else { Err(Error::Invalid(format!("{name} is on another device"))) }
    }

    /// Fails during a capture, since a graph would keep a copy's host address and use it after it was freed.
    pub fn require_no_capture(&self) -> Result<()> {
        let why = "a graph can capture only runs: bind and copy before its capture begins";
        // SAFETY: the stream is alive.
        if unsafe { self.device.is_capturing(self.stream)? } {
            Err(Error::Invalid(why.into()))
        } else {
            Ok(())
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.device.synchronize(self.stream)? };
        self.check_timeout(true)
    }

    /// The word that a kernel sets when it exceeds its spin limit. It lives as long as the queue.
    pub fn timeout_flag(&self) -> Result<*mut u32> {
        if self.timeout_flag.get().is_none() {
            _ = self.timeout_flag.set(TimeoutFlag::new(&self.device)?);
        }
        Ok(self.timeout_flag.get().expect("it was just set").word)
    }

    /// Fails if a kernel has timed out, without waiting. If `is_idle`, the flag is also cleared.
    pub fn check_timeout(&self, is_idle: bool) -> Result<()> {
        self.timeout_flag.get().map_or(Ok(()), |timeout_flag| timeout_flag.check(is_idle))
    }

    /// Waits for the copy, since `values` may be pinned.
    pub fn write<T: Pod>(&self, to: &Buffer<T>, values: &[T]) -> Result<()> {
        self.require_on_device("the buffer", to)?;
        self.require_no_capture()?;
        if values.len() != to.len() {
            let why = format!("{} values do not fill a buffer of {}", values.len(), to.len());
            return Err(Error::Invalid(why));
        }
        // SAFETY: the buffer is here and as long, and `values` stays borrowed until the copy is done.
        let written =
            unsafe { self.device.write(self.stream, to.as_ptr().cast(), bytemuck::cast_slice(values)) };
        written.and(self.synchronize())
    }

    /// Checks for a capture first, since freeing the buffer after a later error would invalidate that capture.
    fn allocate<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.require_no_capture().and_then(|()| Buffer::new(&self.device, len))
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.allocate(values.len())?;
        self.write(&buffer, values).map(|()| buffer)
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.allocate(len)?;
        self.fill(&buffer, 0).map(|()| buffer)
    }

    /// Enqueues the fill without waiting for it.
    pub fn fill<T: Pod>(&self, buffer: &Buffer<T>, word: u32) -> Result<()> {
        self.require_on_device("the buffer", buffer)?;
        assert!(buffer.can_be_filled());
        let words = (buffer.len() * size_of::<T>()).div_ceil(4);
        // SAFETY: the buffer starts on a word, and `Buffer::new` rounds allocations up to one.
        unsafe { self.device.fill(self.stream, buffer.as_ptr().cast(), word, words) }
    }

    pub fn read<T: Pod>(&self, from: &Buffer<T>, values: &mut [T]) -> Result<()> {
        self.require_on_device("the buffer", from)?;
        self.require_no_capture()?;
        assert_eq!(values.len(), from.len());
        // SAFETY: the buffer is here and as long.
        unsafe { self.device.read(self.stream, from.as_ptr().cast(), bytemuck::cast_slice_mut(values))? };
        self.check_timeout(true)
    }

    pub fn download<T: Pod>(&self, from: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); from.len()];
        self.read(from, &mut values).map(|()| values)
    }

    /// A workspace of at least this many bytes, for use on this stream only.
    pub fn take_workspace(&self, bytes: usize) -> Result<Buffer<u8>> {
        let mut spares = locked(&self.spares);
        match spares.iter().position(|spare| spare.len() >= bytes) {
            Some(smallest) => Ok(spares.remove(smallest)),
            // Device memory gets headroom for a later, larger plan. Host memory is cheap to allocate, and an exact size
            // keeps the guard page right after the workspace.
            None if self.device.info().has_host_memory => Buffer::new(&self.device, bytes),
            None => Buffer::new(&self.device, bytes + bytes.min(1 << 20)),
        }
    }

    pub fn return_workspace(&self, workspace: Buffer<u8>) {
        let mut spares = locked(&self.spares);
        let index = spares.partition_point(|spare| spare.len() < workspace.len());
        spares.insert(index, workspace);
        if spares.len() > MAX_SPARES {
            spares.remove(0);
        }
    }
}

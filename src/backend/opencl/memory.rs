//! The caching allocator, which hands out addresses within a few large buffers called segments.
//!
//! OpenCL has no pointer that stays valid between launches. An address here packs the device's number, the segment's
//! slot and an offset, and `opencl/launch.cl` turns it into a pointer.

use std::ptr;

use super::api::{Handle, NO_EVENT, Properties, call, create};
use super::pool::Pool;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::sys::opencl::*;

/// A kernel that reads a table takes every segment as an argument, which limits their number.
pub const MAX_SEGMENTS: usize = 32;
const OFFSET_BITS: u32 = 40;
const SEGMENT_BITS: u32 = 16;
/// Offsets are biased by this, so that an address may lie before its segment, as a tensor's padding can.
const ORIGIN: usize = 1 << (OFFSET_BITS - 1);
const ALIGNMENT: usize = 512;
const MIN_SEGMENT_BYTES: usize = 32 << 20;

/// All are in bytes, except the two counts of allocations.
#[derive(Debug, Clone, Copy, Default)]
pub struct Statistics {
    pub allocated: usize,
    /// The total size of the segments.
    pub reserved: usize,
    pub peak_allocated: usize,
    pub peak_reserved: usize,
    pub allocations: usize,
    pub driver_allocations: usize,
}

pub struct Segment {
    buffer: Handle<_cl_mem>,
    bytes: usize,
}

pub struct Allocator {
    device: u32,
    segments: Vec<Option<Segment>>,
    pool: Pool,
    /// If false, each allocation gets its own segment, which is released when it is freed.
    is_pooled: bool,
    max_bytes: usize,
    max_segment_bytes: usize,
    pub statistics: Statistics,
}

impl Segment {
    /// Creates a buffer and zeroes its first word. Drivers allocate lazily, so this use makes a failure show now.
    pub fn new(context: cl_context, queue: cl_command_queue, bytes: usize) -> Result<Self> {
        let zero = ptr::from_ref(&0u32).cast();
        // SAFETY: the context and queue are alive, and the pattern is copied at once.
        unsafe {
            let buffer = create!(clCreateBuffer(context, CL_MEM_READ_WRITE.into(), bytes, ptr::null_mut()))?;
            let segment = Self { buffer, bytes };
            call!(clEnqueueFillBuffer(queue, segment.buffer(), zero, 4, 0, 4, 0, NO_EVENT, NO_EVENT))?;
            call!(clFinish(queue)).map(|()| segment)
        }
    }

    /// A sub-buffer. Drivers reject an `origin` that is not a multiple of their base address alignment.
    ///
    /// # Safety
    /// The buffer is alive.
    #[cfg(feature = "harness")]
    pub unsafe fn sub_buffer(whole: cl_mem, origin: usize, bytes: usize) -> Result<Self> {
        let region = [origin, bytes];
        // SAFETY: the caller's promise, and a region is these two numbers.
        let buffer = unsafe {
            create!(clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, region.as_ptr().cast()))?
        };
        Ok(Self { buffer, bytes })
    }

    pub fn buffer(&self) -> cl_mem {
        self.buffer.0
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the buffer, and the driver retains it for queued work.
        _ = unsafe { call!(clReleaseMemObject(self.buffer())) };
    }
}

fn slot_of(address: usize) -> usize {
    address >> OFFSET_BITS & ((1 << SEGMENT_BITS) - 1)
}

/// Moves an address to another slot, for a launch that is passed only the segments it uses. Null stays null.
#[cfg(feature = "torch")]
pub fn with_slot(address: usize, slot: usize) -> usize {
    if address == 0 { 0 } else { address ^ (slot_of(address) ^ slot) << OFFSET_BITS }
}

impl Allocator {
    pub fn new(device: u32, properties: &Properties, settings: &Settings) -> Self {
        Self {
            device,
            segments: Vec::new(),
            pool: Pool::default(),
            is_pooled: settings.is_pooled,
            max_bytes: settings.max_bytes.min(properties.memory_bytes as usize),
            max_segment_bytes: (properties.max_allocation_bytes as usize).min(ORIGIN / 2),
            statistics: Statistics::default(),
        }
    }

    /// The top byte is never 0, so the host faults on such an address, and no two devices have one in common.
    fn start_of(&self, slot: usize) -> usize {
        ((self.device as usize + 1) << SEGMENT_BITS | slot) << OFFSET_BITS | ORIGIN
    }

    /// The buffer that holds these bytes, and their offset in it.
    pub fn locate(&self, address: usize, bytes: usize) -> Result<(cl_mem, usize)> {
        let slot = slot_of(address);
        let segment = self.segments.get(slot).and_then(Option::as_ref);
        let offset = address.wrapping_sub(self.start_of(slot));
        let segment = segment.filter(|segment| offset <= segment.bytes && bytes <= segment.bytes - offset);
        let why = || format!("{bytes} bytes at {address:#x} are not in this OpenCL device's memory");
        Ok((segment.ok_or_else(|| Error::Invalid(why()))?.buffer(), offset))
    }

    /// Every slot's buffer, or null for an empty slot.
    pub fn all_buffers(&self) -> Result<[cl_mem; MAX_SEGMENTS]> {
        if self.segments.iter().skip(MAX_SEGMENTS).any(Option::is_some) {
            let why = "this launch needs the memory pool, which WAVEFILL_OPENCL_POOL turned off";
            return Err(Error::Unsupported(why.into()));
        }
        let buffer = |slot: usize| Some(self.segments.get(slot).and_then(Option::as_ref)?.buffer());
        Ok(std::array::from_fn(|slot| buffer(slot).unwrap_or_default()))
    }

    /// `new` asks the driver for a segment.
    pub fn allocate(&mut self, wanted: usize, new: impl Fn(usize) -> Result<Segment>) -> Result<usize> {
        let bytes = wanted.clamp(1, ORIGIN).next_multiple_of(ALIGNMENT);
        let start = self.pool.take(bytes).map_or_else(|| self.grow(bytes, new), Ok).map_err(|why| {
            let Statistics { allocated, reserved, .. } = self.statistics;
            let [wanted, allocated, reserved, limit] = [wanted, allocated, reserved, self.max_bytes].map(mib);
            Error::Unsupported(format!(
                "out of memory on OpenCL device {}: there is no room for {wanted}, as {why}. Of its {limit}, \
                 {reserved} are reserved and {allocated} allocated",
                self.device
            ))
        })?;
        let stats = &mut self.statistics;
        (stats.allocated, stats.allocations) = (stats.allocated + bytes, stats.allocations + 1);
        stats.peak_allocated = stats.peak_allocated.max(stats.allocated);
        Ok(start)
    }

    /// Allocates in a new segment. Segments grow as slots run out, so that the slots can cover the device's memory.
    fn grow(&mut self, bytes: usize, new: impl Fn(usize) -> Result<Segment>) -> Result<usize> {
        if bytes > self.max_segment_bytes {
            let why = format!("its driver's largest buffer has {}", mib(self.max_segment_bytes));
            return Err(Error::Unsupported(why));
        }
        let share = self.statistics.reserved / (2 * MAX_SEGMENTS) * self.segments.iter().flatten().count();
        let preferred = if self.is_pooled { share.max(MIN_SEGMENT_BYTES) } else { 0 };
        let room = self.max_bytes.saturating_sub(self.statistics.reserved).min(self.max_segment_bytes);
        let size = (preferred.min(room) / ALIGNMENT * ALIGNMENT).max(bytes);
        self.add_segment(size, &new).or_else(|_| {
            self.empty_cache();
            self.add_segment(bytes, &new)
        })?;
        Ok(self.pool.take(bytes).expect("the new segment has room"))
    }

    fn add_segment(&mut self, bytes: usize, new: impl Fn(usize) -> Result<Segment>) -> Result<()> {
        let slot = self.segments.iter().position(Option::is_none).unwrap_or(self.segments.len());
        if self.statistics.reserved + bytes > self.max_bytes {
            return Err(Error::Unsupported("too little is left".into()));
        } else if slot >= if self.is_pooled { MAX_SEGMENTS } else { 1 << SEGMENT_BITS } {
            return Err(Error::Unsupported(format!("all {slot} of its segments are in use")));
        }
        let segment = new(bytes)?;
        self.segments.extend((slot == self.segments.len()).then_some(None));
        self.segments[slot] = Some(segment);
        self.pool.add(self.start_of(slot), bytes);
        let stats = &mut self.statistics;
        (stats.reserved, stats.driver_allocations) = (stats.reserved + bytes, stats.driver_allocations + 1);
        stats.peak_reserved = stats.peak_reserved.max(stats.reserved);
        Ok(())
    }

    pub fn free(&mut self, start: usize) {
        self.statistics.allocated -= self.pool.release(start).unwrap_or(0);
        if !self.is_pooled {
            self.release_if_idle(slot_of(start));
        }
    }

    pub fn empty_cache(&mut self) {
        (0..self.segments.len()).for_each(|slot| self.release_if_idle(slot));
    }

    fn release_if_idle(&mut self, slot: usize) {
        let start = self.start_of(slot);
        let remove = |segment: &mut Segment| self.pool.remove(start, segment.bytes);
        let idle = self.segments.get_mut(slot).and_then(|entry| entry.take_if(remove));
        self.statistics.reserved -= idle.map_or(0, |segment| segment.bytes);
    }
}

fn mib(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

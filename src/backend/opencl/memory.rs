//! A device's memory: a few large buffers, the segments, and addresses within them.
//!
//! OpenCL has no pointer that lasts from one launch to the next. An address here is a device's number, a segment's
//! and an offset, and `opencl/launch.cl` makes a pointer of it.

use std::ptr;

use super::api::{Found, Handle, NO_EVENT, call, create};
use super::pool::Pool;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::sys::opencl::*;

/// A launch that reads a table is given them all.
pub const MOST_SEGMENTS: usize = 32;
const OFFSET_BITS: u32 = 40;
const SEGMENT_BITS: u32 = 16;
/// Offsets count from here, so that an address may lie before its segment, as that of a tensor's padding does.
const ORIGIN: usize = 1 << (OFFSET_BITS - 1);
const ALIGNMENT: usize = 512;
const LEAST_SEGMENT_BYTES: usize = 32 << 20;

/// In bytes, but for the counts.
#[derive(Debug, Clone, Copy, Default)]
pub struct Statistics {
    pub allocated: usize,
    /// What the driver has given.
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
    /// Otherwise each block is a segment, which goes when it is freed.
    is_pooled: bool,
    most_bytes: usize,
    most_segment_bytes: usize,
    pub statistics: Statistics,
}

impl Segment {
    /// Of zeros in its first word. Drivers find room for a buffer only at its first use, and so it is used here.
    pub fn new(context: cl_context, queue: cl_command_queue, bytes: usize) -> Result<Self> {
        let zero = ptr::from_ref(&0u32).cast();
        // SAFETY: the context and queue are alive, and the pattern is copied at once.
        unsafe {
            let buffer = create!(clCreateBuffer(context, CL_MEM_READ_WRITE.into(), bytes, ptr::null_mut()))?;
            let segment = Self { buffer, bytes };
            call!(clEnqueueFillBuffer(queue, segment.buffer(), zero, 4, 0, 4, 0, NO_EVENT, NO_EVENT))?;
            call!(clFinish(queue)).map(|()| own)
        }
    }

    /// Some of a buffer, as one of its own. Drivers refuse a start that is off their boundary.
    ///
    /// # Safety
    /// The buffer is alive.
    pub unsafe fn within(whole: cl_mem, origin: usize, bytes: usize) -> Result<Self> {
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
        // SAFETY: this alone owns it, and the driver keeps it for the work that is queued.
        _ = unsafe { call!(clReleaseMemObject(self.buffer())) };
    }
}

fn slot_of(address: usize) -> usize {
    address >> OFFSET_BITS & ((1 << SEGMENT_BITS) - 1)
}

/// The same offset in another slot, for a launch that is given only its own few segments. Null stays null.
pub fn in_slot(address: usize, slot: usize) -> usize {
    if address == 0 { 0 } else { address ^ (slot_of(address) ^ slot) << OFFSET_BITS }
}

impl Allocator {
    pub fn new(device: u32, info: &Found, settings: &Settings) -> Self {
        Self {
            device,
            segments: Vec::new(),
            pool: Pool::default(),
            is_pooled: settings.is_pooled,
            most_bytes: settings.most_bytes.min(info.memory_bytes as usize),
            most_segment_bytes: (info.most_allocation_bytes as usize).min(ORIGIN / 2),
            statistics: Statistics::default(),
        }
    }

    /// The top byte is never 0, so the host faults on such an address, and devices share none.
    fn start_of(&self, slot: usize) -> usize {
        ((self.device as usize + 1) << SEGMENT_BITS | slot) << OFFSET_BITS | ORIGIN
    }

    /// The buffer that these bytes lie in, and where.
    pub fn locate(&self, address: usize, bytes: usize) -> Result<(cl_mem, usize)> {
        let slot = slot_of(address);
        let segment = self.segments.get(slot).and_then(Option::as_ref);
        let offset = address.wrapping_sub(self.start_of(slot));
        match segment.filter(|own| offset <= own.bytes && bytes <= own.bytes - offset) {
            Some(own) => Ok((own.buffer(), offset)),
            None => Err(Error::Invalid(format!(
                "{bytes} bytes at {address:#x} are not in this OpenCL device's memory"
            ))),
        }
    }

    pub fn locate_or_null(&self, address: usize) -> Result<(cl_mem, usize)> {
        if address == 0 { Ok((ptr::null_mut(), 0)) } else { self.locate(address, 0) }
    }

    /// Null for a slot that has none.
    pub fn all_buffers(&self) -> Result<[cl_mem; MOST_SEGMENTS]> {
        if self.segments.iter().skip(MOST_SEGMENTS).any(Option::is_some) {
            return Err(Error::Unsupported(
                "this needs the cache that WAVEFILL_OPENCL_POOL turned off".into(),
            ));
        }
        let buffer = |slot: usize| Some(self.segments.get(slot).and_then(Option::as_ref)?.buffer());
        Ok(std::array::from_fn(|slot| buffer(slot).unwrap_or_default()))
    }

    /// `new` asks the driver for a segment.
    pub fn allocate(&mut self, wanted: usize, new: impl Fn(usize) -> Result<Segment>) -> Result<usize> {
        let bytes = wanted.clamp(1, ORIGIN).next_multiple_of(ALIGNMENT);
        let start = self.pool.take(bytes).map_or_else(|| self.take_anew(bytes, new), Ok).map_err(|why| {
            let Statistics { allocated, reserved, .. } = self.statistics;
            let [wanted, allocated, reserved, most] = [wanted, allocated, reserved, self.most_bytes].map(mib);
            Error::Unsupported(format!(
                "out of memory on OpenCL device {}: there is no room for {wanted}, as {why}. Of its {most}, \
                 {reserved} are reserved and {allocated} allocated",
                self.device
            ))
        })?;
        let all = &mut self.statistics;
        (all.allocated, all.allocations) = (all.allocated + bytes, all.allocations + 1);
        all.peak_allocated = all.peak_allocated.max(all.allocated);
        Ok(start)
    }

    /// Segments grow as slots run out, so that those can hold all of a device's memory.
    fn take_anew(
        &mut self,
        bytes: usize,
        new: impl Fn(usize) -> Result<Segment>,
    ) -> std::result::Result<usize, String> {
        if bytes > self.most_segment_bytes {
            return Err(format!("its driver's largest buffer has {}", mib(self.most_segment_bytes)));
        }
        let share = self.statistics.reserved / (2 * MOST_SEGMENTS) * self.segments.iter().flatten().count();
        let roomy = if self.is_pooled { share.max(LEAST_SEGMENT_BYTES) } else { 0 };
        let room = self.most_bytes.saturating_sub(self.statistics.reserved).min(self.most_segment_bytes);
        self.add_segment((roomy.min(room) / ALIGNMENT * ALIGNMENT).max(bytes), &new).or_else(|_| {
            self.empty_cache();
            self.add_segment(bytes, &new)
        })?;
        Ok(self.pool.take(bytes).expect("the new segment has room"))
    }

    fn add_segment(
        &mut self,
        bytes: usize,
        new: impl Fn(usize) -> Result<Segment>,
    ) -> std::result::Result<(), String> {
        let slot = self.segments.iter().position(Option::is_none).unwrap_or(self.segments.len());
        if self.statistics.reserved + bytes > self.most_bytes {
            return Err("too little is left".into());
        } else if slot >= if self.is_pooled { MOST_SEGMENTS } else { 1 << SEGMENT_BITS } {
            return Err(format!("all {slot} of its segments are in use"));
        }
        let segment = new(bytes).map_err(|error| error.to_string())?;
        self.segments.extend((slot == self.segments.len()).then_some(None));
        self.segments[slot] = Some(segment);
        self.pool.add(self.start_of(slot), bytes);
        let all = &mut self.statistics;
        (all.reserved, all.driver_allocations) = (all.reserved + bytes, all.driver_allocations + 1);
        all.peak_reserved = all.peak_reserved.max(all.reserved);
        Ok(())
    }

    pub fn free(&mut self, start: usize) {
        self.statistics.allocated -= self.pool.give_back(start).unwrap_or(0);
        if !self.is_pooled {
            self.release_if_idle(slot_of(start));
        }
    }

    pub fn empty_cache(&mut self) {
        (0..self.segments.len()).for_each(|slot| self.release_if_idle(slot));
    }

    fn release_if_idle(&mut self, slot: usize) {
        let start = self.start_of(slot);
        let idle = self
            .segments
            .get_mut(slot)
            .and_then(|entry| entry.take_if(|segment| self.pool.remove(start, segment.bytes)));
        self.statistics.reserved -= idle.map_or(0, |own| own.bytes);
    }
}

fn mib(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

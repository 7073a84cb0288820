//! A shared handle to device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::device::SharedBackend;
use crate::error::{Error, Result};

/// Elements in a device's memory.
///
/// Clones and slices share the memory. It is freed when the last of them, and the last binding that uses it, is
/// dropped. Freeing waits for the device.
pub struct Buffer<T> {
    memory: Arc<Allocation>,
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

struct Allocation {
    device: SharedBackend,
    start: *mut u8,
    is_owned: bool,
}

// SAFETY: the address is only ever handed to the device, which any thread may call.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl<T> Buffer<T> {
    /// Allocates without initialising.
    pub(crate) fn new(device: &SharedBackend, len: usize) -> Result<Self> {
        // Rounded up to whole words, which `Queue::fill` writes.
        let start = device.allocate(len.saturating_mul(size_of::<T>()).saturating_add(3) & !3)?;
        let memory = Arc::new(Allocation { device: device.clone(), start, is_owned: true });
        Ok(Self { memory, offset: 0, len, element: PhantomData })
    }

    /// # Safety
    /// The elements are on the device, and outlast every handle and all work that uses one.
    pub(crate) unsafe fn borrowing(device: &SharedBackend, start: *mut T, len: usize) -> Self {
        let memory = Arc::new(Allocation { device: device.clone(), start: start.cast(), is_owned: false });
        Self { memory, offset: 0, len, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the buffer has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element on the device.
    pub fn as_ptr(&self) -> *mut T {
        self.memory.start.wrapping_add(self.offset).cast()
    }

    /// A buffer that shares a range of these elements. The range needs no particular alignment.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(Error::Invalid(format!("a buffer of {} has no elements {start}..{end}", self.len)));
        }
        Ok(Self { offset: self.offset + start * size_of::<T>(), len: end - start, ..self.clone() })
    }

    pub(crate) fn bytes(&self) -> Buffer<u8> {
        self.cast()
    }

    pub(crate) fn cast<U>(&self) -> Buffer<U> {
        let (memory, offset) = (self.memory.clone(), self.offset);
        Buffer { memory, offset, len: self.len * size_of::<T>() / size_of::<U>(), element: PhantomData }
    }

    /// Whether the buffer is word-aligned and lies in memory that `new` allocated.
    pub(super) fn can_be_filled(&self) -> bool {
        self.memory.is_owned && self.offset.is_multiple_of(4)
    }

    pub(crate) fn device(&self) -> &SharedBackend {
        &self.memory.device
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self { memory: self.memory.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Buffer({} at {:?})", self.len, self.as_ptr())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: this was the last handle to the allocation.
            unsafe { self.device.free(self.start) }
        }
    }
}

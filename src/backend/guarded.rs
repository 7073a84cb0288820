//! Memory between two pages that fault when touched.

use std::collections::HashMap;
use std::sync::Mutex;

use region::{Allocation, Protection};

use super::host_memory::{Allocator, HostMemory};
use super::lock::locked;
use crate::error::{Error, Result};

/// The memory ends within 16 bytes of the upper guard page, since reading past the end is the usual mistake.
pub struct Guarded {
    pub start: *mut u8,
    _pages: Allocation,
}

// SAFETY: it owns its pages, which any thread may use or unmap.
unsafe impl Send for Guarded {}

impl Guarded {
    pub fn new(bytes: usize) -> Result<Self> {
        let failed =
            |cause: String| Error::Unsupported(format!("the host cannot provide {bytes} bytes: {cause}"));
        let page = region::page::size();
        let total = bytes.checked_next_multiple_of(page).and_then(|inner| inner.checked_add(2 * page));
        let total = total.ok_or_else(|| failed("too large".into()))?;
        let mut pages = region::alloc(total, Protection::NONE).map_err(|error| failed(error.to_string()))?;
        let (inner, inner_bytes) = (pages.as_mut_ptr::<u8>().wrapping_add(page), total - 2 * page);
        if inner_bytes > 0 {
            // SAFETY: the range lies within the pages just mapped, which nothing else uses.
            unsafe { region::protect(inner, inner_bytes, Protection::READ_WRITE) }
                .map_err(|error| failed(error.to_string()))?;
        }
        Ok(Self { start: inner.wrapping_add(inner_bytes - bytes.next_multiple_of(16)), _pages: pages })
    }
}

/// The live allocations, by address.
#[derive(Default)]
struct GuardedAllocator(Mutex<HashMap<usize, Guarded>>);

impl Allocator for GuardedAllocator {
    fn allocate(&self, bytes: usize) -> Result<*mut u8> {
        let memory = Guarded::new(bytes)?;
        let start = memory.start;
        locked(&self.0).insert(start.addr(), memory);
        Ok(start)
    }

    unsafe fn free(&self, start: *mut u8) {
        locked(&self.0).remove(&start.addr());
    }
}

impl HostMemory {
    /// Host memory with a guard page after each allocation.
    pub fn guarded() -> Self {
        Self::new(GuardedAllocator::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_byte_after_the_last_is_protected() {
        let memory = Guarded::new(4800).unwrap();
        let protection = |offset| region::query(memory.start.wrapping_add(offset)).unwrap().protection();
        assert_eq!(protection(0), Protection::READ_WRITE);
        assert_eq!(protection(4799), Protection::READ_WRITE);
        assert_eq!(protection(4800), Protection::NONE);
    }
}

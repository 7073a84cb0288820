//! Advice to Linux about the pages that hold a network. None of it changes what the memory holds.

use std::sync::{Mutex, Weak};

use memmap2::{Mmap, UncheckedAdvice};

use super::buffer::Buffer;
use super::lock::locked;

const HUGE_PAGE: usize = 2 << 20;

static MAPPED_FILES: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

/// Asks for huge pages, if the buffer is in host memory. They take fewer faults to fill, and fewer TLB misses to read.
pub fn prefer_huge_pages(buffer: &Buffer<u8>) {
    let skipped = buffer.as_ptr().align_offset(HUGE_PAGE);
    let bytes = buffer.len().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if bytes > 0 && buffer.device().info().has_host_memory {
        // SAFETY: the pages lie within the buffer, and keep their contents.
        unsafe { libc::madvise(buffer.as_ptr().add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

/// The contents of a file that must not change while they are in use. They take memory only from their reading until
/// the next `release_mapped_files`.
#[cfg(feature = "harness")]
pub fn map_file(path: &std::path::Path) -> std::io::Result<bytes::Bytes> {
    use std::sync::Arc;
    struct Shared(Arc<Mmap>);
    impl AsRef<[u8]> for Shared {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    // A pipe cannot be mapped.
    if !path.metadata()?.is_file() {
        return std::fs::read(path).map(Into::into);
    }
    // SAFETY: the mapping is read-only, and the command refuses to write to a file that it reads.
    let mapping = Arc::new(unsafe { Mmap::map(&std::fs::File::open(path)?)? });
    locked(&MAPPED_FILES).push(Arc::downgrade(&mapping));
    Ok(bytes::Bytes::from_owner(Shared(mapping)))
}

/// Drops the pages that have been read of each mapped file. Any that is read again comes back from the file.
pub fn release_mapped_files() {
    for mapping in locked(&MAPPED_FILES).iter().filter_map(Weak::upgrade) {
        // SAFETY: nothing has written to the mapping, so the file has the same bytes.
        _ = unsafe { mapping.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

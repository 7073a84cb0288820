//! Turns running out of memory into an error message and exit status 2, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// Wraps the system allocator. Only the command installs it, never the library.
pub struct Allocator;

/// Exits if `memory` is null, without allocating. Finished rows are already on disk.
fn or_exit(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() {
        let mut text = [0; 256];
        let mut rest = &mut text[..];
        _ = writeln!(
            rest,
            "error: out of memory: the system refused {bytes} more bytes. Raise the limit (see `ulimit -v`), or make the input smaller"
        );
        let len = 256 - rest.len();
        // SAFETY: `text` has at least `len` bytes, and nothing runs after `_exit`.
        unsafe {
            libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), len);
            libc::_exit(2);
        }
    }
    memory
}

// SAFETY: each call goes to the system's allocator, on the caller's terms.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.realloc(memory, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

//! Runs the target that `WAVEFILL_FUZZ` names. With `WAVEFILL_FUZZ_FAULTS`, a panic does not end the run: that
//! folder keeps the shortest input for each place that panicked.

#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic, process};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use wavefill::fuzz::{TARGETS, Target};

/// No input of a few kilobytes justifies a larger allocation.
const MAX_ALLOCATION: usize = 256 << 20;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("WAVEFILL_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("WAVEFILL_FUZZ names a target")
});
static FAULT: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Aborts on a huge allocation. libFuzzer's own limit works only with a sanitizer.
struct LimitedAllocator;

#[global_allocator]
static ALLOCATOR: LimitedAllocator = LimitedAllocator;

// SAFETY: each call goes to the system's allocator, or ends the process.
unsafe impl GlobalAlloc for LimitedAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION {
            eprintln!("an allocation of {} bytes\n{}", layout.size(), Backtrace::capture());
            process::abort();
        }
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: it came from `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn collect_panics() {
    LazyLock::force(&TARGET);
    let Some(folder) = env::var_os("WAVEFILL_FUZZ_FAULTS").map(PathBuf::from) else { return };
    panic::set_hook(Box::new(move |panic| {
        let location = panic.location().map(ToString::to_string).unwrap_or_default();
        let name = location.rsplit("src/").next().unwrap_or_default().replace(['/', ':'], "-");
        *FAULT.lock().unwrap() = Some(folder.join(format!("panic-{name}")));
    }));
}

fuzz_target!(init: collect_panics(), |input: &[u8]| {
    _ = panic::catch_unwind(|| (TARGET.run)(input));
    if let Some(path) = FAULT.lock().unwrap().take()
        && !fs::metadata(&path).is_ok_and(|kept| kept.len() <= input.len() as u64)
    {
        fs::write(&path, input).unwrap_or_else(|_| process::abort());
    }
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mutated = seed.is_multiple_of(2).then(|| (TARGET.mutate)(&buffer[..size], seed.into())).flatten();
    match mutated.filter(|mutated| mutated.len() <= max_size) {
        Some(mutated) => {
            buffer[..mutated.len()].copy_from_slice(&mutated);
            mutated.len()
        }
        None => fuzzer_mutate(buffer, size, max_size),
    }
});

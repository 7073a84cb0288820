//! Waits for other threads to sleep. Idle workers of OpenMP, of OpenBLAS and of our own pool spin after a call, and
//! would take cores from whatever is timed next.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Longer than any runtime spins by default.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// Set in the worker process. Elsewhere, as in tests, other threads are unrelated and are not waited for.
pub static IS_WORKER: AtomicBool = AtomicBool::new(false);

fn running_threads() -> usize {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    // The state follows the thread's name, which is in brackets.
    states.filter(|line| line.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('R'))).count()
}

/// Returns false if another thread of this process was still running at the timeout.
pub fn wait_until_idle() -> bool {
    let began = Instant::now();
    while IS_WORKER.load(Ordering::Relaxed) && running_threads() > 1 {
        if began.elapsed() > MAX_WAIT {
            return false;
        }
        std::thread::yield_now();
    }
    true
}

//! Runs compilers side by side. rayon would do this too, but building it a second time takes five seconds.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

/// `work` on each item, on as many threads as cargo has jobs.
pub fn map<T: Sync, R: Send + Sync>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (next, results) = (AtomicUsize::new(0), Vec::from_iter(items.iter().map(|_| OnceLock::new())));
    let take_items = || {
        while let Some((item, result)) = items.iter().zip(&results).nth(next.fetch_add(1, Ordering::Relaxed))
        {
            result.get_or_init(|| work(item));
        }
    };
    let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1);
    thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(take_items)));
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

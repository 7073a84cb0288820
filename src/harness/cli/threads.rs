//! `--threads`.

use std::env;

use crate::backend::cpu;

/// Sets the thread count in the environment, which the worker process, rayon, OpenMP and PoCL all read.
pub fn set_threads(asked: Option<u32>) -> Result<(), String> {
    let set = |name: &str, threads: usize| {
        // SAFETY: the process has no other thread yet.
        unsafe { env::set_var(name, threads.to_string()) }
    };

    if let Some(threads) = asked {
        set(cpu::THREADS_VARIABLE, threads as usize);
    }
    if env::var_os(cpu::THREADS_VARIABLE).is_some_and(|value| !value.is_empty()) {
        let threads = cpu::threads().map_err(|error| error.to_string())?;
        for name in ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"] {
            set(name, threads);
        }
    } else if let Some(threads @ 1..) =
        env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse::<usize>().ok())
    {
        set(cpu::THREADS_VARIABLE, threads.min(cpu::MAX_THREADS));
    }
    Ok(())
}

//! The bandwidth of memory, on buffers that are far larger than the last-level cache.

use std::hint::black_box;

use indicatif::HumanBytes;
use rayon::prelude::*;

use super::probe::{Floor, FloorProbe};
use super::stopwatch::{least, least_us, wall_us};
use crate::backend::{Buffer, CACHE_LINE};
use crate::error::Result;
use crate::harness::implementation::Context;
use crate::harness::measure::floor::Limits;
use crate::harness::store::Machine;
use crate::plan::Floors;
use crate::problem::Dtype;

/// Used when a cache's size is unknown. It is the largest that any GPU has.
const ASSUMED_CACHE_BYTES: u64 = 256 << 20;
/// Each of the two buffers is this many times the cache, so that at most an eighth of a pass can hit in it.
const CACHES_PER_BUFFER: u64 = 8;
const MIN_BUFFER_BYTES: u64 = 128 << 20;
const MAX_BUFFER_BYTES: u64 = 2 << 30;

pub fn measure(context: &Context) -> Result<Floor> {
    let arch = context.gpu_arch();
    let (cache_bytes, memory_bytes) = match arch {
        Some(arch) => {
            let known = !arch.card.name.is_empty();
            (known.then_some(u64::from(arch.card.cache_mib) << 20), context.info().memory_bytes)
        }
        None => {
            let machine = Machine::detect();
            (machine.cache_bytes, machine.memory_bytes)
        }
    };
    let cache_bytes = cache_bytes.unwrap_or(ASSUMED_CACHE_BYTES);
    let wanted = (CACHES_PER_BUFFER * cache_bytes).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
    let bytes = wanted.min(memory_bytes.map_or(wanted, |memory| memory / 8)) as usize & !(CACHE_LINE - 1);
    let passes = if arch.is_some() { on_device(context, bytes)? } else { on_host(context, bytes)? };

    let limits = arch.map(|arch| Limits::of_gpu(&arch, Dtype::F32, &Floors::default()));
    let rates = passes.into_iter().map(|(name, buffers, us)| (name, (buffers * bytes) as f64 / us));
    let credible =
        rates.filter(|&(_, rate)| limits.as_ref().is_none_or(|limits| limits.is_credible_bandwidth(rate)));
    let named = credible.map(|(name, rate)| (rate / 1e3, format!("{name} {}", HumanBytes(bytes as u64))));
    Ok(Floor { cache_bytes: Some(cache_bytes), ..FloorProbe::Bandwidth.best_of(named)? })
}

/// Each kind of pass: its name, how many buffers it goes through, and its time.
type Passes = [(&'static str, usize, f64); 2];

fn on_device(context: &Context, bytes: usize) -> Result<Passes> {
    let queue = &context.queue;
    let (from, to) = (Buffer::<u8>::new(&queue.device, bytes)?, Buffer::<u8>::new(&queue.device, bytes)?);
    // Some GPUs compress zeros.
    let fill = || queue.fill(&from, 0x3f9d_70a4);
    // SAFETY: both are whole allocations of this size on this device, and each sample waits for the stream.
    let copy = || unsafe { queue.device.copy(queue.stream(), from.as_ptr(), to.as_ptr(), bytes) };
    Ok([("filling", 1, least_us(context, fill)?), ("copying", 2, least_us(context, copy)?)])
}

/// A driver for the CPU may copy on one thread, so this does not go through the device.
fn on_host(context: &Context, bytes: usize) -> Result<Passes> {
    let (mut from, mut to) = (vec![0u8; bytes], vec![0u8; bytes]);
    // A part for each thread keeps pages on its NUMA node, and is large enough for a copy to bypass the cache.
    let part = bytes.div_ceil(rayon::current_num_threads());
    from.par_chunks_mut(part).for_each(|part| part.fill(1));
    let read_lines =
        |part: &[u8]| _ = black_box(part.iter().step_by(CACHE_LINE).fold(0, |sum, byte| sum ^ byte));
    let read = || {
        from.par_chunks(part).for_each(read_lines);
        Ok(())
    };
    let mut copy = || {
        to.par_chunks_mut(part)
            .zip(from.par_chunks(part))
            .for_each(|(to, from)| black_box(to).copy_from_slice(from));
        Ok(())
    };
    Ok([("reading", 1, least_us(context, read)?), ("copying", 2, least(|| wall_us(context, &mut copy))?)])
}

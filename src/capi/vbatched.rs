//! The one-shot calls, with the arguments of MAGMA's vbatched GEMM.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use bytemuck::Pod;

use super::arguments::{buffers, is_transposed, size};
use super::boundary::status_of;
use super::memory;
use crate::api::Device;
use crate::backend::{Queue, locked};
use crate::error::{Error, Result};
use crate::exec::Executable;
use crate::problem::{Dtype, Product};
use crate::sys::capi::{wavefill_operands, wavefill_status};

const MAX_QUEUES: usize = 32;

/// Queues are cached so that their workspaces are reused. The thread is part of the key, since the per-thread default
/// stream has the same handle on every thread.
///
/// # Safety
/// `stream` is a live stream of the device.
unsafe fn queue_for(device: Device, stream: *mut c_void) -> Arc<Queue> {
    static QUEUES: Mutex<Vec<(ThreadId, Arc<Queue>)>> = Mutex::new(Vec::new());
    let (mut queues, thread) = (locked(&QUEUES), thread::current().id());
    let is_match = |(owner, queue): &&(_, Arc<Queue>)| {
        (*owner, queue.stream()) == (thread, stream) && Arc::ptr_eq(&queue.device, device.shared())
    };
    if let Some((_, known)) = queues.iter().find(is_match) {
        return known.clone();
    }
    if queues.len() == MAX_QUEUES {
        queues.remove(0);
    }
    // SAFETY: the caller's promise, each time that it is used.
    let queue = unsafe { Queue::borrowing(device.shared(), stream) };
    queues.push((thread, queue.clone()));
    queue
}

/// # Safety
/// `list` is null, or has `count` entries on the queue's device.
unsafe fn fetch<T: Pod>(queue: &Queue, (name, list): (&str, *const T), count: usize) -> Result<Vec<T>> {
    // SAFETY: the caller's promise; it is only read.
    queue.download(&unsafe { memory::exactly(&queue.device, name, list, count) }?)
}

/// `sizes` has the lists of m, n, k and the leading dimensions, and `addresses` those of A, B and C.
///
/// # Safety
/// As the header says.
unsafe fn run(
    dtype: Dtype,
    [trans_a, trans_b]: [c_int; 2],
    [alpha, beta]: [f64; 2],
    sizes: [*const c_int; 6],
    addresses: [*const usize; 3],
    count: c_int,
    stream: *mut c_void,
) -> Result<()> {
    const SIZES: [&str; 6] = ["m", "n", "k", "lda", "ldb", "ldc"];
    let (trans_a, trans_b) = (is_transposed("trans_a", trans_a)?, is_transposed("trans_b", trans_b)?);
    let count @ 1.. = size("count", count.into())? else { return Ok(()) };
    let device = Device::open(if stream.is_null() { "auto" } else { "gpu" })?;
    // SAFETY: the caller's promise.
    let (queue, sizes, addresses) = unsafe {
        let queue = queue_for(device, stream);
        let sizes = SIZES.into_iter().zip(sizes).map(|list| fetch(&queue, list, count));
        let addresses = ["a", "b", "c"].into_iter().zip(addresses).map(|list| fetch(&queue, list, count));
        (queue.clone(), sizes.collect::<Result<Vec<_>>>()?, addresses.collect::<Result<Vec<_>>>()?)
    };

    let product = |index: usize| {
        let [m, n, k, lda, ldb, ldc] =
            std::array::from_fn(|which| size(SIZES[which], sizes[which][index].into()));
        let product = Product::new(m?, n?, k?).column_major(true).trans_a(trans_a).trans_b(trans_b);
        Ok(product.lda(lda?).ldb(ldb?).ldc(ldc?).alpha(alpha).beta(beta))
    };
    let products = (0..count).map(|index| product(index).map_err(|error: Error| error.in_product(index)));
    let plan = device.plan(&products.collect::<Result<Vec<_>>>()?, dtype, dtype)?;
    let operands = (0..count).map(|index| {
        let [a, b, c] = [0, 1, 2].map(|which| std::ptr::with_exposed_provenance_mut(addresses[which][index]));
        wavefill_operands { a, b, c, bias: std::ptr::null() }
    });
    // SAFETY: the caller's promise.
    let problems = unsafe { buffers(device.shared(), &operands.collect::<Vec<_>>())? };
    Executable::bind_gemms(&plan, &queue, problems, None)?.run()
}

macro_rules! vbatched {
    ($name:ident, $type:ty, $dtype:ident) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            trans_a: c_int,
            trans_b: c_int,
            m: *const c_int,
            n: *const c_int,
            k: *const c_int,
            alpha: $type,
            a: *const *const $type,
            lda: *const c_int,
            b: *const *const $type,
            ldb: *const c_int,
            beta: $type,
            c: *const *mut $type,
            ldc: *const c_int,
            count: c_int,
            stream: *mut c_void,
        ) -> wavefill_status {
            let (transposes, scalars) = ([trans_a, trans_b], [alpha.into(), beta.into()]);
            let (sizes, addresses) = ([m, n, k, lda, ldb, ldc], [a.cast(), b.cast(), c.cast()]);
            // SAFETY: the header's terms.
            status_of(|| unsafe { run(Dtype::$dtype, transposes, scalars, sizes, addresses, count, stream) })
        }
    };
}

vbatched!(wavefill_sgemm_vbatched, f32, F32);
vbatched!(wavefill_dgemm_vbatched, f64, F64);

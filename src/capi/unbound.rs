//! What the Python package calls through ctypes, for tensors on ROCm and CUDA. It is in no header, and may change.
//!
//! Every pointer is null or as its type says. Sizes are 64-bit words, in the order of these structs' fields.

use std::ffi::c_void;
use std::sync::Arc;

use super::arguments::element_type;
use super::boundary::{Handle, listed, null, status_of};
use crate::api::Device;
use crate::backend::Queue;
use crate::error::{Error, Result};
use crate::exec::unbound::{Lent, LentExperts, LentGroup, LentRnn, Loan, RnnCall};
use crate::problem::{Cell, Dtype, Gemm, Product, Rnn};
use crate::sys::capi::{wavefill_device, wavefill_status};

/// A device with its alarm, after which nothing allocates.
struct Lender {
    device: Device,
    queue: Arc<Queue>,
}

struct Planned {
    queue: Arc<Queue>,
    call: Box<dyn Lent>,
}

impl Handle for Lender {
    type Target = Self;
    const NAME: &str = "device";
}

impl Handle for Planned {
    type Target = Self;
    const NAME: &str = "plan";
}

/// A row-major matrix, or the transpose of one.
#[repr(C)]
#[derive(Clone, Copy)]
struct Matrix {
    is_transposed: usize,
    leading: usize,
}

/// C has no gaps.
#[repr(C)]
#[derive(Clone, Copy)]
struct ProductSizes {
    m: usize,
    n: usize,
    k: usize,
    a: Matrix,
    b: Matrix,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ExpertSizes {
    layer: ProductSizes,
    experts: usize,
    is_ragged_k: usize,
    stride_b: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct RnnSizes {
    is_lstm: usize,
    width: usize,
    hidden: usize,
    layers: usize,
    is_bidirectional: usize,
    is_batch_first: usize,
    has_bias: usize,
    steps: usize,
    batch: usize,
    /// The input is so many matrices, so far apart.
    matrices: usize,
    stride: usize,
    input: Matrix,
    is_input_by_sequence: usize,
    initial_steps: [[usize; 3]; 2],
}

impl ProductSizes {
    fn product(&self) -> Product {
        let Self { m, n, k, a, b } = *self;
        Product::new(m, n, k)
            .trans_a(a.is_transposed != 0)
            .lda(a.leading)
            .trans_b(b.is_transposed != 0)
            .ldb(b.leading)
    }
}

/// # Safety
/// As for `listed`.
unsafe fn aligned<'a, T>(name: &str, start: *const T, len: usize) -> Result<&'a [T]> {
    match start.is_aligned() {
        // SAFETY: the caller's promise.
        true => unsafe { listed(name, start, len) },
        false => Err(Error::Invalid(format!("`{name}` is not aligned"))),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_lent_open(
    device: *const wavefill_device,
    out: *mut *mut Lender,
) -> wavefill_status {
    // SAFETY: the module's terms.
    unsafe {
        Handle::create(out, || {
            let device = *Handle::get(device)?;
            let queue = Queue::of(device.shared());
            queue.timeout_flag()?;
            Ok(Lender { device, queue })
        })
    }
}

/// Defines a function that plans a call from `bytes` of sizes, and says how much scratch it takes.
macro_rules! planning {
    ($name:ident, $sizes:ty, $plan:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            lender: *const Lender,
            dtype: i32,
            sizes: *const $sizes,
            bytes: usize,
            out: *mut *mut Planned,
            scratch_bytes: *mut usize,
        ) -> wavefill_status {
            // SAFETY: the module's terms.
            unsafe {
                Handle::create(out, || {
                    let (lender, sizes) =
                        (Handle::get(lender)?, aligned("sizes", sizes, bytes / size_of::<$sizes>())?);
                    let call = Box::new($plan(lender, element_type(dtype)?, sizes)?);
                    *scratch_bytes.as_mut().ok_or_else(|| null("scratch_bytes"))? = call.scratch_bytes();
                    Ok(Planned { queue: lender.queue.clone(), call })
                })
            }
        }
    };
}

planning!(wavefill_lent_group, ProductSizes, group);
planning!(wavefill_lent_experts, ExpertSizes, experts);
planning!(wavefill_lent_rnn, RnnSizes, rnn);

fn only<T: Copy>(sizes: &[T]) -> Result<T> {
    match sizes {
        &[own] => Ok(own),
        _ => Err(Error::Invalid("the sizes are not those that this library takes".into())),
    }
}

fn group(lender: &Lender, dtype: Dtype, sizes: &[ProductSizes]) -> Result<LentGroup> {
    let products = Vec::from_iter(sizes.iter().map(ProductSizes::product));
    lender.device.plan(&products, dtype, dtype.stored()).map(LentGroup::new)
}

fn experts(lender: &Lender, dtype: Dtype, sizes: &[ExpertSizes]) -> Result<LentExperts> {
    let ExpertSizes { layer, experts, is_ragged_k, stride_b } = only(sizes)?;
    let layer = Gemm::writing(layer.product().stride_b(stride_b), dtype, dtype.stored())?;
    let plan = if is_ragged_k != 0 { LentExperts::of_depth } else { LentExperts::of_rows };
    plan(lender.device.planner(), &layer, experts)
}

fn rnn(lender: &Lender, dtype: Dtype, sizes: &[RnnSizes]) -> Result<LentRnn> {
    let given @ RnnSizes { steps, batch, matrices, input, initial_steps, .. } = only(sizes)?;
    let rnn = Rnn::new(if given.is_lstm != 0 { Cell::Lstm } else { Cell::Gru }, given.width, given.hidden)
        .layers(given.layers)
        .bidirectional(given.is_bidirectional != 0)
        .batch_first(given.is_batch_first != 0);
    let rows = Product::new(steps.saturating_mul(batch) / matrices.max(1), 0, 0).count(matrices);
    let call = RnnCall {
        rnn,
        dtype,
        has_bias: given.has_bias != 0,
        steps,
        batch,
        input: rows.stride_a(given.stride).trans_a(input.is_transposed != 0).lda(input.leading),
        is_input_by_sequence: given.is_input_by_sequence != 0,
        initial_steps,
    };
    LentRnn::new(lender.device.planner(), &lender.queue, call)
}

/// `addresses` has the scratch and then the operands, on the terms of `Lent::enqueue`.
#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_lent_run(
    plan: *const Planned,
    stream: *mut c_void,
    addresses: *const *mut u8,
    count: usize,
) -> wavefill_status {
    // SAFETY: those terms, and the module's.
    status_of(|| unsafe {
        let Planned { queue, call } = Handle::get(plan)?;
        let (&scratch, operands) =
            aligned("addresses", addresses, count)?.split_first().ok_or_else(|| null("scratch"))?;
        Loan { queue, stream, scratch }.run(&**call, operands)
    })
}

/// Queued work and graphs do not need it.
#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_lent_destroy(plan: *mut Planned) {
    // SAFETY: the module's terms.
    unsafe { Handle::destroy(plan) }
}

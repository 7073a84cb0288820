//! Plans and launches GEMMs on strided tensors.
//!
//! A launch has one problem descriptor, passed as a kernel argument, so a call uploads nothing and never waits.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex};

use crate::backend::opencl::OpenCl;
use crate::backend::{Memory, locked};
use crate::capi::last_source;
use crate::error::{Error, Result};
use crate::plan::{Addresses, Plan, Planner};
use crate::problem::{Dtype, Gemm, Product};
use crate::sys::kernel::{BIAS_BY_COLUMN, BIAS_BY_ROW, BIAS_NONE, Contraction, Input, Output, ProblemDesc};

/// Bounds the plan cache, which inputs of varying length would otherwise grow for ever.
const MAX_PLANS: usize = 4096;
/// The kernels use signed 32-bit offsets within a tile, and across a whole convolution.
pub(super) const MAX_OFFSET: usize = i32::MAX as usize;
/// No side of a tile, and no K-tile, is longer than this.
const MAX_TILE_SIDE: usize = 128;

/// A tensor of a fixed rank. Strides are in elements.
#[derive(Debug, Clone, Copy)]
pub struct Strided<const N: usize> {
    pub start: *mut u8,
    pub sizes: [usize; N],
    pub strides: [usize; N],
}

pub struct StridedGemm {
    device: Arc<OpenCl>,
    planner: &'static Planner,
    plans: Mutex<HashMap<Shape, Arc<Plan>>>,
}

/// The key of the plan cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) dtype: Dtype,
    /// m, n, k and the batch count.
    pub(super) sizes: [usize; 4],
    /// Whether A and B are transposed, or `None` for a convolution.
    pub(super) are_transposed: Option<[bool; 2]>,
}

impl<const N: usize> Strided<N> {
    /// The largest offset within the first `limits` elements of each axis.
    pub(super) fn max_offset(&self, limits: [usize; N]) -> usize {
        (0..N).map(|axis| self.sizes[axis].min(limits[axis]).saturating_sub(1) * self.strides[axis]).sum()
    }

    /// Sets the stride of each axis of size one to 1, since it is never used.
    pub(super) fn normalized(&self) -> Self {
        let strides = std::array::from_fn(|i| if self.sizes[i] > 1 { self.strides[i] } else { 1 });
        Self { strides, ..*self }
    }
}

impl Strided<3> {
    fn transposed(self) -> Self {
        let swap = |[batch, rows, cols]: [usize; 3]| [batch, cols, rows];
        Self { sizes: swap(self.sizes), strides: swap(self.strides), ..self }
    }

    /// The tensor as a kernel's input, with k along its last axis.
    fn input(&self, dtype: Dtype) -> Input {
        let [batch_stride, line_stride, k_stride] = self.strides;
        let (start, batch_stride_bytes) = (self.start.cast(), (batch_stride * dtype.bytes()) as u64);
        Input { start, batch_stride_bytes, line_stride: line_stride as u32, k_stride: k_stride as u32 }
    }
}

pub(super) fn offset_overflow() -> Error {
    Error::Unsupported("a tensor's elements lie more than 2^31 apart".into())
}

impl StridedGemm {
    pub fn new(device: &Arc<OpenCl>, planner: &'static Planner) -> Self {
        Self { device: device.clone(), planner, plans: Mutex::default() }
    }

    /// Computes C = alpha A B + beta C + bias for a batch of matrices. C must be row-major or column-major. The
    /// bias is null, or contiguous with an element for each column. If alpha or beta is 0, its operands are not
    /// read.
    ///
    /// # Safety
    /// All tensors are in this device's memory, and C overlaps neither the others nor itself.
    pub unsafe fn multiply(
        &self,
        dtype: Dtype,
        [a, b, c]: [Strided<3>; 3],
        [alpha, beta]: [f64; 2],
        bias: *const u8,
    ) -> Result<()> {
        let ([count, m, n], k) = (c.sizes, a.sizes[2]);
        if a.sizes != [count, m, k] || b.sizes != [count, k, n] {
            return Err(Error::Invalid(format!("{:?} x {:?} is not {:?}", a.sizes, b.sizes, c.sizes)));
        }
        // The kernels write C by rows, so a column-major C is computed as its transpose.
        let (a, b, c, bias_kind) = match (a.normalized(), b.normalized().transposed(), c.normalized()) {
            _ if c.sizes.contains(&0) => return Ok(()),
            (a, b, c) if c.strides[2] == 1 => (a, b, c, BIAS_BY_COLUMN),
            (a, b, c) if c.strides[1] == 1 => (b, a, c.transposed(), BIAS_BY_ROW),
            _ => return Err(Error::Unsupported("neither a result's rows nor its columns are dense".into())),
        };
        if [a, b, c].iter().any(|matrix| matrix.max_offset([1, MAX_TILE_SIDE, MAX_TILE_SIDE]) > MAX_OFFSET) {
            return Err(offset_overflow());
        }
        let k = if alpha == 0.0 { 0 } else { k };
        let output = Output {
            start: c.start.cast(),
            batch_stride_bytes: (c.strides[0] * dtype.bytes()) as u64,
            bias: bias.cast(),
            alpha,
            beta,
            row_stride: c.strides[1] as u32,
            bias_kind: if bias.is_null() { BIAS_NONE } else { bias_kind } as u8,
            ..Output::default()
        };
        let are_transposed = Some([a.strides[2] != 1, b.strides[2] == 1]);
        let shape = Shape { dtype, sizes: [c.sizes[1], c.sizes[2], k, count], are_transposed };
        // SAFETY: the caller's promise, and the sizes agree.
        unsafe { self.launch(shape, [a.input(dtype), b.input(dtype)], output, None) }
    }

    fn plan(&self, shape: Shape) -> Result<Arc<Plan>> {
        let mut plans = locked(&self.plans);
        if let Some(cached) = plans.get(&shape) {
            return Ok(cached.clone());
        }
        let [m, n, k, count] = shape.sizes;
        let product = Product::new(m, n, k).count(count);
        let plan = match shape.are_transposed {
            Some([a, b]) => self.planner.plan(&[Gemm::of(product.trans_a(a).trans_b(b), shape.dtype)?]),
            None => self.planner.plan_tiled(&[Gemm::of(product, shape.dtype)?]),
        }?;
        if plans.len() == MAX_PLANS {
            plans.clear();
        }
        Ok(plans.entry(shape).or_insert(plan.into()).clone())
    }

    /// # Safety
    /// The shape is not empty, and `a`, `b` and `c` stay within the device's memory over it.
    pub(super) unsafe fn launch(
        &self,
        shape: Shape,
        [a, b]: [Input; 2],
        c: Output,
        contraction: Option<&Contraction>,
    ) -> Result<()> {
        let (plan, none) = (self.plan(shape)?, ptr::null_mut());
        last_source::record(plan.source);
        let (layout, grid) = (plan.workspace(), crate::exec::grid_of(&plan));
        let partials = if grid.is_split { self.device.allocate(layout.partial_bytes())? } else { none };
        let problem =
            plan.descriptors(none, partials, &[Addresses::default()]).next().expect("it is not empty");
        // An infinite alpha must not make NaN of an empty sum.
        let c = Output { alpha: if problem.k == 0 { 0.0 } else { c.alpha }, dtype: problem.c.dtype, ..c };
        // SAFETY: the caller's promise. The queue is in order, so the scratch need only outlast the call.
        unsafe {
            let (dtype, problem) = (plan.element.tag, ProblemDesc { a, b, c, ..problem });
            let launched = self.device.launch_single(plan.entry, grid, dtype, problem, contraction);
            if grid.is_split {
                self.device.free(partials);
            }
            launched
        }
    }
}

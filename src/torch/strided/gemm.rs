//! Plans and launches GEMMs on strided tensors.
//!
//! A launch has one problem descriptor, passed as a kernel argument, so a call uploads nothing and never waits.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex};

use crate::backend::opencl::{OpenCl, SingleView};
use crate::backend::{Memory, locked};
use crate::capi::last_source;
use crate::error::{Error, Result};
use crate::kernels::Element;
use crate::plan::{Addresses, Plan, Planner};
use crate::problem::{Dtype, Gemm, Product};
use crate::sys::kernel::{BIAS_BY_COLUMN, BIAS_BY_ROW, BIAS_NONE, Input, Output, ProblemDesc};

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
    /// m, n, k, and the batch count or the number of experts.
    pub(super) sizes: [usize; 4],
    pub(super) form: Form,
}

/// `are_transposed` is of A and of B.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Batch { are_transposed: [bool; 2] },
    Experts { are_transposed: [bool; 2], is_ragged_k: bool },
    Convolution,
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
    pub(super) fn transposed(self) -> Self {
        let swap = |[batch, rows, cols]: [usize; 3]| [batch, cols, rows];
        Self { sizes: swap(self.sizes), strides: swap(self.strides), ..self }
    }

    /// The tensor as a kernel's input, with k along its last axis.
    pub(super) fn input(&self, dtype: Dtype) -> Input {
        let [batch_stride, line_stride, k_stride] = self.strides;
        let (start, batch_stride_bytes) = (self.start.cast(), (batch_stride * dtype.bytes()) as u64);
        Input { start, batch_stride_bytes, line_stride: line_stride as u32, k_stride: k_stride as u32 }
    }

    /// The tensor, whose rows are dense, as a kernel's output. The bias may be null.
    pub(super) fn output(
        &self,
        dtype: Dtype,
        [alpha, beta]: [f64; 2],
        bias: *const u8,
        bias_kind: u32,
    ) -> Output {
        Output {
            start: self.start.cast(),
            batch_stride_bytes: (self.strides[0] * dtype.bytes()) as u64,
            bias: bias.cast(),
            alpha,
            beta,
            row_stride: self.strides[1] as u32,
            bias_kind: if bias.is_null() { BIAS_NONE } else { bias_kind } as u8,
            dtype: Element::planned(dtype).tag as u16,
            ..Output::default()
        }
    }
}

pub(super) fn offset_overflow() -> Error {
    Error::Unsupported("a tensor's elements lie more than 2^31 apart".into())
}

pub(super) fn require_addressable(matrices: [Strided<3>; 3]) -> Result<()> {
    let fits = |matrix: &Strided<3>| matrix.max_offset([1, MAX_TILE_SIDE, MAX_TILE_SIDE]) <= MAX_OFFSET;
    if matrices.iter().all(fits) { Ok(()) } else { Err(offset_overflow()) }
}

impl StridedGemm {
    pub fn new(device: &Arc<OpenCl>, planner: &'static Planner) -> Self {
        Self { device: device.clone(), planner, plans: Mutex::default() }
    }

    /// Computes C = alpha A B + beta C + bias for a batch of matrices. C must be row-major or column-major. The
    /// bias is null, or contiguous with an element for each column. If alpha or beta is 0, its operands are not
    /// read. C and the bias have `out_dtype`, which is `dtype`, or f32 for a 16-bit type.
    ///
    /// # Safety
    /// All tensors are in this device's memory, and C overlaps neither the others nor itself.
    pub unsafe fn multiply(
        &self,
        [dtype, out_dtype]: [Dtype; 2],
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
        require_addressable([a, b, c])?;
        let k = if alpha == 0.0 { 0 } else { k };
        let output = c.output(out_dtype, [alpha, beta], bias, bias_kind);
        let form = Form::Batch { are_transposed: [a.strides[2] != 1, b.strides[2] == 1] };
        let shape = Shape { dtype, sizes: [c.sizes[1], c.sizes[2], k, count], form };
        // SAFETY: the caller's promise, and the sizes agree.
        unsafe { self.launch(shape, [a.input(dtype), b.input(dtype)], output, SingleView::Matrices) }
    }

    fn plan(&self, shape: Shape) -> Result<Arc<Plan>> {
        let mut plans = locked(&self.plans);
        if let Some(cached) = plans.get(&shape) {
            return Ok(cached.clone());
        }
        let [m, n, k, count] = shape.sizes;
        let gemm = |count, [a, b]: [bool; 2]| {
            Gemm::of(Product::new(m, n, k).count(count).trans_a(a).trans_b(b), shape.dtype)
        };
        let plan = match shape.form {
            Form::Batch { are_transposed } => self.planner.plan(&[gemm(count, are_transposed)?]),
            Form::Experts { are_transposed, is_ragged_k: true } => {
                self.planner.plan_ragged_k(&gemm(1, are_transposed)?, count)
            }
            // The extra expert writes the zeros.
            Form::Experts { are_transposed, .. } => {
                self.planner.plan_ragged_m(&gemm(1, are_transposed)?, count + 1)
            }
            Form::Convolution => self.planner.plan_tiled(&[gemm(count, [false; 2])?]),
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
        view: SingleView,
    ) -> Result<()> {
        let (plan, none) = (self.plan(shape)?, ptr::null_mut());
        last_source::record(plan.source);
        let (layout, grid) = (plan.workspace(), crate::exec::grid_of(&plan));
        let partials = if grid.is_split { self.device.allocate(layout.partial_bytes())? } else { none };
        let mut problem =
            plan.descriptors(none, partials, &[Addresses::default()]).next().expect("it is not empty");
        if let (Form::Experts { .. }, Some(experts)) = (shape.form, plan.experts) {
            (problem.k, problem.count) = (shape.sizes[2] as u32, experts);
        }
        // An infinite alpha must not make NaN of an empty sum.
        let c = Output { alpha: if problem.k == 0 { 0.0 } else { c.alpha }, ..c };
        // SAFETY: the caller's promise. The queue is in order, so the scratch need only outlast the call.
        unsafe {
            let (dtype, problem) = (plan.element.tag, ProblemDesc { a, b, c, ..problem });
            let launched = self.device.launch_single(plan.entry, grid, dtype, problem, view);
            if grid.is_split {
                self.device.free(partials);
            }
            launched
        }
    }
}

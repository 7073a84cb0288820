//! Products and convolutions on tensors of any strides, at new addresses in each call, on an OpenCL device.
//!
//! Each launch has one run, which travels as its argument. So a call copies nothing, and never waits.

mod contraction;
mod convolution;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex};

pub use convolution::{Convolution, Unknown};

use crate::backend::opencl::OpenCl;
use crate::backend::{Backend, Memory, locked};
use crate::error::{Error, Result};
use crate::plan::{Addresses, Plan, Planner};
use crate::problem::{Dtype, Gemm, Product};
use crate::sys::kernel::{BIAS_BY_COLUMN, BIAS_BY_ROW, BIAS_NONE, Contraction, Input, Output, ProblemDesc};

/// Sequences of many lengths would add plans without end.
const MOST_PLANS: usize = 4096;
/// The kernels reach a tile's elements, and all of a convolution's, by signed 32-bit offsets.
const MOST_REACH: usize = i32::MAX as usize;
/// No tile or K-tile is longer.
const LONGEST_SIDE: usize = 128;

/// Steps are in elements.
#[derive(Debug, Clone, Copy)]
pub struct Strided<const N: usize> {
    pub start: *mut u8,
    pub sizes: [usize; N],
    pub steps: [usize; N],
}

pub struct Multiplier {
    device: Arc<OpenCl>,
    planner: Planner,
    plans: Mutex<HashMap<Shape, Arc<Plan>>>,
}

/// All that a plan depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    dtype: Dtype,
    /// m, n, k and the count.
    sizes: [usize; 4],
    /// Of A and B. A contraction has neither.
    are_transposed: Option<[bool; 2]>,
}

impl<const N: usize> Strided<N> {
    /// How far the first `most` places of each axis lie from the first.
    fn reach(&self, most: [usize; N]) -> usize {
        (0..N).map(|axis| self.sizes[axis].min(most[axis]).saturating_sub(1) * self.steps[axis]).sum()
    }

    /// With 1 for every step that is never taken.
    fn tidied(&self) -> Self {
        Self { steps: std::array::from_fn(|i| if self.sizes[i] > 1 { self.steps[i] } else { 1 }), ..*self }
    }
}

impl Strided<3> {
    fn transposed(self) -> Self {
        let swapped = |[batch, rows, cols]: [usize; 3]| [batch, cols, rows];
        Self { sizes: swapped(self.sizes), steps: swapped(self.steps), ..self }
    }

    /// Its rows are the lines.
    fn input(&self, dtype: Dtype) -> Input {
        let [apart, line_stride, k_stride] = self.steps;
        let (batch_stride_bytes, line_stride, k_stride) =
            ((apart * dtype.bytes()) as u64, line_stride as u32, k_stride as u32);
        Input { start: self.start.cast(), batch_stride_bytes, line_stride, k_stride }
    }
}

fn too_far_apart() -> Error {
    Error::Unsupported("a tensor's elements lie more than 2^31 apart".into())
}

impl Multiplier {
    pub fn new(device: &Arc<OpenCl>) -> Result<Self> {
        Ok(Self { device: device.clone(), planner: Planner::new(device.arch()?), plans: Mutex::default() })
    }

    /// C = alpha A B + beta C + bias, on tensors of matrices. C's columns or its rows are neighbours. The bias,
    /// unless null, is dense and has an element for each column. A scalar of 0 leaves its operands unread.
    ///
    /// # Safety
    /// All lie in this device's memory, and C overlaps nothing, itself included.
    #[allow(clippy::too_many_arguments, reason = "they are BLAS's own")]
    pub unsafe fn multiply(
        &self,
        dtype: Dtype,
        a: &Strided<3>,
        b: &Strided<3>,
        c: &Strided<3>,
        alpha: f64,
        beta: f64,
        bias: *const u8,
    ) -> Result<()> {
        let ([count, m, n], k) = (c.sizes, a.sizes[2]);
        if a.sizes != [count, m, k] || b.sizes != [count, k, n] {
            return Err(Error::Invalid(format!("{:?} x {:?} is not {:?}", a.sizes, b.sizes, c.sizes)));
        }
        // The kernels write rows, and read both operands as lines of k.
        let (a, b, c, bias_kind) = match (a.tidied(), b.tidied().transposed(), c.tidied()) {
            _ if c.sizes.contains(&0) => return Ok(()),
            (a, b, c) if c.steps[2] == 1 => (a, b, c, BIAS_BY_COLUMN),
            (a, b, c) if c.steps[1] == 1 => (b, a, c.transposed(), BIAS_BY_ROW),
            _ => return Err(Error::Unsupported("neither a result's rows nor its columns are dense".into())),
        };
        if [a, b, c].iter().any(|own| own.reach([1, LONGEST_SIDE, LONGEST_SIDE]) > MOST_REACH) {
            return Err(too_far_apart());
        }
        let k = if alpha == 0.0 { 0 } else { k };
        let output = Output {
            start: c.start.cast(),
            batch_stride_bytes: (c.steps[0] * dtype.bytes()) as u64,
            bias: bias.cast(),
            alpha,
            beta,
            row_stride: c.steps[1] as u32,
            bias_kind: if bias.is_null() { BIAS_NONE } else { bias_kind } as u8,
            ..Output::default()
        };
        let are_transposed = Some([a.steps[2] != 1, b.steps[2] == 1]);
        let shape = Shape { dtype, sizes: [c.sizes[1], c.sizes[2], k, count], are_transposed };
        // SAFETY: the caller's promise, and the sizes agree.
        unsafe { self.launch(shape, [a.input(dtype), b.input(dtype)], output, None) }
    }

    fn plan(&self, shape: Shape) -> Result<Arc<Plan>> {
        let mut plans = locked(&self.plans);
        if let Some(known) = plans.get(&shape) {
            return Ok(known.clone());
        }
        let [m, n, k, count] = shape.sizes;
        let product = Product::new(m, n, k).count(count);
        let plan = match shape.are_transposed {
            Some([a, b]) => self.planner.plan(&[Gemm::of(product.trans_a(a).trans_b(b), shape.dtype)?]),
            None => self.planner.plan_tiled(&[Gemm::of(product, shape.dtype)?]),
        }?;
        if plans.len() == MOST_PLANS {
            plans.clear();
        }
        Ok(plans.entry(shape).or_insert(plan.into()).clone())
    }

    /// # Safety
    /// On this shape, which is not empty, the records stay within the device's memory.
    unsafe fn launch(
        &self,
        shape: Shape,
        [a, b]: [Input; 2],
        c: Output,
        contraction: Option<&Contraction>,
    ) -> Result<()> {
        let (plan, none) = (self.plan(shape)?, ptr::null_mut());
        let (layout, grid) = (plan.workspace(), crate::exec::grid_of(&plan));
        let partials = if grid.is_split { self.device.allocate(layout.partial_bytes())? } else { none };
        let run = plan.runs_with(none, partials, &[Addresses::default()]).next().expect("it is not empty");
        // An infinite alpha must not make NaN of an empty sum.
        let c = Output { alpha: if run.k == 0 { 0.0 } else { c.alpha }, dtype: run.c.dtype, ..c };
        // SAFETY: the caller's promise. The queue is in order, so the scratch need only outlast the call.
        unsafe {
            let (dtype, run) = (plan.element.tag, ProblemDesc { a, b, c, ..run });
            let launched = self.device.launch_alone(plan.entry, grid, dtype, run, contraction);
            if grid.is_split {
                self.device.free(partials);
            }
            launched
        }
    }
}

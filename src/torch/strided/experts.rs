//! A layer of experts in one launch. The offsets stay on the device, so a call never waits.

use std::ptr;

use super::gemm::{Form, Shape, Strided, StridedGemm, require_addressable};
use crate::backend::opencl::SingleView;
use crate::error::{Error, Result};
use crate::problem::Dtype;
use crate::sys::kernel::Ragged;

impl StridedGemm {
    /// If B has a matrix for each expert, they divide the rows of A and C, and rows that none takes become zeros.
    /// With `is_ragged_k` they divide K instead, and C has a matrix for each. The other operands have one matrix.
    ///
    /// # Safety
    /// As for `multiply`. `ends` is in the device's memory too, and has each expert's end offset.
    pub unsafe fn multiply_experts(
        &self,
        [dtype, out_dtype]: [Dtype; 2],
        [a, b, c]: [Strided<3>; 3],
        ends: *const i32,
        experts: usize,
        is_ragged_k: bool,
    ) -> Result<()> {
        let ([_, m, n], k) = (c.sizes, a.sizes[2]);
        let (count_b, count_c) = if is_ragged_k { (1, experts) } else { (experts, 1) };
        if [a.sizes, b.sizes, c.sizes] != [[1, m, k], [count_b, k, n], [count_c, m, n]] {
            let why = format!("for {experts} experts, {:?} x {:?} is not {:?}", a.sizes, b.sizes, c.sizes);
            return Err(Error::Invalid(why));
        }
        let [mut a, mut b, mut c] = [a, b.transposed(), c].map(|matrix| matrix.normalized());
        if c.sizes.contains(&0) {
            return Ok(());
        } else if c.strides[2] != 1 {
            return Err(Error::Unsupported("a result's rows are not dense".into()));
        }
        require_addressable([a, b, c])?;
        a.strides[0] = 0;
        if is_ragged_k { &mut b } else { &mut c }.strides[0] = 0;

        let are_transposed = [a.strides[2] != 1, b.strides[2] == 1];
        let shape =
            Shape { dtype, sizes: [m, n, k, experts], form: Form::Experts { are_transposed, is_ragged_k } };
        let ragged =
            Ragged { ends, experts: experts as u32, is_ragged_k: is_ragged_k.into(), ..Ragged::default() };
        let (inputs, output) =
            ([a.input(dtype), b.input(dtype)], c.output(out_dtype, [1.0, 0.0], ptr::null(), 0));
        // SAFETY: the caller's promise, the sizes agree, and no offsets take the kernel outside them.
        unsafe { self.launch(shape, inputs, output, SingleView::Experts(&ragged)) }
    }
}

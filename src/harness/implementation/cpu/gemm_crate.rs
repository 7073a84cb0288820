//! The `gemm` crate: the baseline that needs no install.

use gemm::Parallelism;

use super::interface::{CpuGemm, GemmArgs, Kernel, KernelConfig};
use crate::error::Result;
use crate::problem::{Dtype, Operands};

/// As pinned in Cargo.toml.
pub const GEMM_CRATE_VERSION: &str = "0.19.0";

pub struct GemmCrate;

/// C = alpha op(A) op(B) + beta C.
#[derive(Clone, Copy)]
struct StridedGemm {
    sizes: [usize; 3],
    /// The row stride and the column stride.
    strides: Operands<[usize; 2]>,
    alpha: f64,
    beta: f64,
}

impl CpuGemm for GemmCrate {
    fn set_threads(&self, _: usize) {}

    fn prepare(&self, call: &GemmArgs, KernelConfig { threads, .. }: KernelConfig) -> Result<Kernel> {
        call.require_plain(&[Dtype::F32, Dtype::F64])?;
        let &GemmArgs { m, n, k, alpha, beta, .. } = call;
        let gemm = StridedGemm { sizes: [m, n, k], strides: call.strides(), alpha, beta };
        let is_double = call.input == Dtype::F64;
        Ok(Kernel::new(move |_, addresses, _| {
            let (operands, is_parallel) = (addresses.operands, threads > 1);
            // SAFETY: as for `Kernel`.
            unsafe {
                match is_double {
                    true => gemm.multiply::<f64>(operands.map(<*mut u8>::cast), |x| x, is_parallel),
                    false => gemm.multiply::<f32>(operands.map(<*mut u8>::cast), |x| x as f32, is_parallel),
                }
            }
            Ok(())
        }))
    }
}

impl StridedGemm {
    /// # Safety
    /// The operands have these sizes and strides, and nothing else uses C.
    unsafe fn multiply<T: 'static>(&self, ptrs: Operands<*mut T>, narrow: fn(f64) -> T, is_parallel: bool) {
        let threads = if is_parallel { Parallelism::Rayon(0) } else { Parallelism::None };
        let ([m, n, k], Operands { a, b, c }) =
            (self.sizes, self.strides.map(|strides| strides.map(usize::cast_signed)));
        // The crate's first scalar scales C and its second the product: the reverse of BLAS.
        let (reads_c, c_scale, ab_scale) = (self.beta != 0.0, narrow(self.beta), narrow(self.alpha));
        // SAFETY: the caller's promise.
        unsafe {
            gemm::gemm(
                m, n, k, ptrs.c, c[1], c[0], reads_c, ptrs.a, a[1], a[0], ptrs.b, b[1], b[0], c_scale,
                ab_scale, false, false, false, threads,
            )
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum BLayout {
    Plain,
    Transposed,
    /// Like `Plain`, but the caller has already split the product among threads, so this call uses one.
    Panel,
}

/// C += A op(B), on row-major matrices with no padding.
pub fn add_product(sizes @ [m, n, k]: [usize; 3], a: &[f32], b: &[f32], b_layout: BLayout, c: &mut [f32]) {
    assert!(a.len() == m * k && b.len() == k * n && c.len() == m * n);
    let b_strides = if b_layout == BLayout::Transposed { [1, k] } else { [n, 1] };
    let strides = Operands { a: [k, 1], b: b_strides, c: [n, 1] };
    let gemm = StridedGemm { sizes, strides, alpha: 1.0, beta: 1.0 };
    let ptrs = Operands { a: a.as_ptr().cast_mut(), b: b.as_ptr().cast_mut(), c: c.as_mut_ptr() };
    // SAFETY: the sizes were just checked, and only C is written.
    unsafe { gemm.multiply(ptrs, |x| x as f32, b_layout != BLayout::Panel) }
}

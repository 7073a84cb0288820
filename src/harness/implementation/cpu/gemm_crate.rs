//! The `gemm` crate: the baseline that needs no install.

use gemm::Parallelism;

use super::library::{Call, Gemms, Kernel, Setting};
use crate::error::Result;

use crate::problem::{Dtype, Operands};

/// As pinned in Cargo.toml.
pub const LIBRARY_VERSION: &str = "0.19.0";

pub struct GemmCrate;

/// C = alpha op(A) op(B) + beta C.
#[derive(Clone, Copy)]
struct Form {
    sizes: [usize; 3],
    /// To the next row, and to the next column.
    steps: Operands<[usize; 2]>,
    alpha: f64,
    beta: f64,
}

impl Gemms for GemmCrate {
    fn set_threads(&self, _: usize) {}

    fn prepare(&self, call: &Call, Setting { threads, .. }: Setting) -> Result<Kernel> {
        call.require_plain(&[Dtype::F32, Dtype::F64])?;
        let form =
            Form { sizes: [call.m, call.n, call.k], steps: call.steps(), alpha: call.alpha, beta: call.beta };
        let is_double = call.input == Dtype::F64;
        Ok(Kernel::new(move |_, at, _| {
            // SAFETY: as for `Kernel`.
            unsafe {
                match is_double {
                    true => form.multiply::<f64>(at.operands.map(<*mut u8>::cast), |x| x, threads > 1),
                    false => {
                        form.multiply::<f32>(at.operands.map(<*mut u8>::cast), |x| x as f32, threads > 1)
                    }
                }
            }
            Ok(())
        }))
    }
}

impl Form {
    /// # Safety
    /// The operands have these sizes and steps, and nothing else uses C.
    unsafe fn multiply<T: 'static>(&self, at: Operands<*mut T>, narrow: fn(f64) -> T, is_parallel: bool) {
        let parallelism = if is_parallel { Parallelism::Rayon(0) } else { Parallelism::None };
        let ([m, n, k], Operands { a, b, c }) =
            (self.sizes, self.steps.map(|steps| steps.map(usize::cast_signed)));
        // The crate's first scalar scales C and its second the product: the reverse of BLAS.
        let (reads_c, of_c, of_product) = (self.beta != 0.0, narrow(self.beta), narrow(self.alpha));
        // SAFETY: the caller's promise.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                at.c,
                c[1],
                c[0],
                reads_c,
                at.a,
                a[1],
                a[0],
                at.b,
                b[1],
                b[0],
                of_c,
                of_product,
                false,
                false,
                false,
                parallelism,
            )
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Second {
    Plain,
    Transposed,
    /// Plain, and one thread's share of a product that the caller has split.
    Panel,
}

/// C += A op(B), on tight rows.
pub fn add_product(sizes @ [m, n, k]: [usize; 3], a: &[f32], b: &[f32], second: Second, c: &mut [f32]) {
    assert!(a.len() == m * k && b.len() == k * n && c.len() == m * n);
    let form = Form {
        sizes,
        steps: Operands {
            a: [k, 1],
            b: if second == Second::Transposed { [1, k] } else { [n, 1] },
            c: [n, 1],
        },
        alpha: 1.0,
        beta: 1.0,
    };
    let at = Operands { a: a.as_ptr().cast_mut(), b: b.as_ptr().cast_mut(), c: c.as_mut_ptr() };
    // SAFETY: the sizes were just checked, and only C is written.
    unsafe { form.multiply(at, |x| x as f32, second != Second::Panel) }
}

//! Version 1, in f32 and f64 and with no epilogue.

use super::{GemmArgs, Generator, Microkernel, Packer, sizes};
use crate::backend::loader::function;
use crate::error::Result;
use crate::problem::Dtype;
use crate::sys::libxsmm::LIBXSMM_GEMM_FLAG_TRANS_B;
use crate::sys::libxsmm1::Libxsmm1;

const NO_PREFETCH: i32 = 0;

fn wrap<T: 'static>(
    kernel: Option<unsafe extern "C" fn(*const T, *const T, *mut T, ...)>,
) -> Option<Microkernel> {
    let kernel = kernel?;
    // SAFETY: as for `Microkernel`.
    Some(Box::new(move |addresses| unsafe {
        kernel(addresses.operands.b.cast(), addresses.operands.a.cast(), addresses.operands.c.cast())
    }))
}

impl Generator for Libxsmm1 {
    fn packer(&self, block: &GemmArgs) -> Result<Packer> {
        let (transpose, bytes, [n, _, k, leading, ..]) =
            (*function!(self, libxsmm_otrans)?, block.input.bytes(), sizes(block));
        let (length, stride, is_transposed) = (block.n * bytes, block.leading.b * bytes, block.trans_b);
        // SAFETY: as for `Packer`.
        Ok(Box::new(move |from, to| unsafe {
            match is_transposed {
                true => transpose(to.cast(), from.cast(), bytes as u32, k, n, leading, n),
                false => (0..k as usize).for_each(|row| {
                    to.add(row * length).copy_from_nonoverlapping(from.add(row * stride), length)
                }),
            }
        }))
    }

    fn microkernel(&self, block: &GemmArgs) -> Result<Microkernel> {
        block.require_plain(&[Dtype::F32, Dtype::F64])?;
        let ([m, n, k, lda, ldb, ldc], flags) =
            (sizes(block), if block.trans_a { LIBXSMM_GEMM_FLAG_TRANS_B as i32 } else { 0 });
        let (beta, beta_f32, prefetch) = (&block.beta, &(block.beta as f32), &NO_PREFETCH);
        // SAFETY: they only read their arguments, and generate code.
        let found = unsafe {
            match block.input {
                Dtype::F64 => wrap(function!(self, libxsmm_dmmdispatch)?(
                    m, n, k, &lda, &ldb, &ldc, &1.0, beta, &flags, prefetch,
                )),
                _ => wrap(function!(self, libxsmm_smmdispatch)?(
                    m, n, k, &lda, &ldb, &ldc, &1.0, beta_f32, &flags, prefetch,
                )),
            }
        };
        found.ok_or_else(|| block.unsupported())
    }
}

//! Version 2, which also has bf16, a bias for each column, and ReLU.

use std::mem::zeroed;

use super::{GemmArgs, Generator, Microkernel, Packer, sizes};
use crate::backend::loader::function;
use crate::error::Result;
use crate::problem::{Activation, Bias, Dtype};
use crate::sys::libxsmm::*;

fn tag(dtype: Dtype) -> libxsmm_datatype {
    match dtype {
        Dtype::F64 => LIBXSMM_DATATYPE_F64,
        Dtype::Bf16 => LIBXSMM_DATATYPE_BF16,
        _ => LIBXSMM_DATATYPE_F32,
    }
}

fn argument(start: *const u8) -> libxsmm_matrix_arg {
    // SAFETY: it has only addresses.
    libxsmm_matrix_arg { primary: start.cast_mut().cast(), ..unsafe { zeroed() } }
}

/// LIBXSMM takes bf16 in pairs along k.
fn require_type(api: &Libxsmm, block: &GemmArgs) -> Result<()> {
    // SAFETY: it only reads the CPU's features.
    let takes_pairs = unsafe { function!(api, libxsmm_cpuid_dot_pack_factor)?(LIBXSMM_DATATYPE_BF16) } == 2;
    let has_pairs =
        block.k.is_multiple_of(2) && !block.trans_a && (!block.trans_b || block.leading.b.is_multiple_of(2));
    let is_supported = block.input.bytes() >= 4 || (block.input == Dtype::Bf16 && takes_pairs && has_pairs);
    is_supported.then_some(()).ok_or_else(|| block.unsupported())
}

impl Generator for &Libxsmm {
    fn packer(&self, block: &GemmArgs) -> Result<Packer> {
        require_type(self, block)?;
        let [n, _, k, leading, ..] = sizes(block);
        let (kind, dtype, [m, rows, ldi]) = match (block.input, block.trans_b) {
            (Dtype::Bf16, false) => {
                (LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_VNNI2, Dtype::Bf16, [n, k, leading])
            }
            // A pair moves as one f32.
            (Dtype::Bf16, true) => {
                (LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_NORMT, Dtype::F32, [k / 2, n, leading / 2])
            }
            (dtype, true) => (LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_NORMT, dtype, [k, n, leading]),
            (dtype, false) => (LIBXSMM_MELTW_TYPE_UNARY_IDENTITY, dtype, [n, k, leading]),
        };
        let [in0_type, out_type, comp_type] = [tag(dtype); 3];
        let shape = libxsmm_meltw_unary_shape { m, n: rows, ldi, ldo: n, in0_type, out_type, comp_type };
        // SAFETY: it only generates code.
        let pack = unsafe { function!(self, libxsmm_dispatch_meltw_unary)?(kind, shape, 0) }
            .ok_or_else(|| block.unsupported())?;
        // SAFETY: as for `Packer`, and a kernel reads only the fields that it was made for.
        Ok(Box::new(move |from, to| unsafe {
            pack(&libxsmm_meltw_unary_param { in_: argument(from), out: argument(to), op: zeroed() })
        }))
    }

    fn microkernel(&self, block: &GemmArgs) -> Result<Microkernel> {
        require_type(self, block)?;
        let ([m, n, k, lda, ldb, ldc], input, out_type) = (sizes(block), tag(block.input), tag(block.output));
        let comp_type = if block.input == Dtype::F64 { input } else { LIBXSMM_DATATYPE_F32 };
        let [a_in_type, b_in_type] = [input; 2];
        let shape = libxsmm_gemm_shape { m, n, k, lda, ldb, ldc, a_in_type, b_in_type, out_type, comp_type };
        let flags = [
            (block.trans_a, LIBXSMM_GEMM_FLAG_TRANS_B),
            (block.beta == 0.0, LIBXSMM_GEMM_FLAG_BETA_0),
            (block.input == Dtype::Bf16, LIBXSMM_GEMM_FLAG_VNNI_A),
        ];
        let flags = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum();
        if block.bias == Some(Bias::PerRow) || block.activation == Some(Activation::Gelu) {
            return Err(block.unsupported());
        }
        // SAFETY: as in `packer`. All zeros is valid for its structs, and turns each option off.
        unsafe {
            if *block == block.without_epilogue() {
                let gemm = function!(self, libxsmm_dispatch_gemm)?(shape, flags, 0)
                    .ok_or_else(|| block.unsupported())?;
                return Ok(Box::new(move |addresses| {
                    let [b, a, c] = addresses.operands.into_array().map(|start| argument(start));
                    gemm(&libxsmm_gemm_param { a, b, c, op: zeroed() });
                }));
            }
            let (mut unary, mut binary): (libxsmm_gemm_ext_unary_argops, libxsmm_gemm_ext_binary_postops) =
                zeroed();
            if block.activation.is_some() {
                (unary.ldcp, unary.cp_unary_type) = (ldc, LIBXSMM_MELTW_TYPE_UNARY_RELU);
            }
            if block.bias.is_some() {
                (binary.ldd, binary.d_in_type) = (ldc, out_type);
                (binary.d_binary_type, binary.d_binary_flags) =
                    (LIBXSMM_MELTW_TYPE_BINARY_ADD, LIBXSMM_MELTW_FLAG_BINARY_BCAST_COL_IN_0);
            }
            let fused =
                function!(self, libxsmm_dispatch_brgemm_ext)?(shape, flags, 0, zeroed(), unary, binary);
            let fused = fused.filter(|_| block.input != Dtype::F64).ok_or_else(|| block.unsupported())?;
            Ok(Box::new(move |addresses| {
                let [b, a, c] = addresses.operands.into_array().map(|start| argument(start));
                fused(&libxsmm_gemm_ext_param { a, b, c, d: argument(addresses.bias), ..zeroed() });
            }))
        }
    }
}

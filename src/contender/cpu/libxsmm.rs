//! LIBXSMM's generated kernels. They are for operands in a core's caches, so the blocking around them is the caller's.
//! It is column-major, and so is given B as its first operand.

use std::mem::zeroed;

use super::Opened;
use super::library::{Call, Gemms, Kernel, Setting, load};
use crate::backend::loader::{Loaded, function, status_name};
use crate::bindings::libxsmm::*;
use crate::contender::Library;
use crate::error::Result;
use crate::plan::Addresses;
use crate::problem::{Activation, Bias, Dtype};

const INTERFACES: [&str; 2] = ["B in place", "B packed"];
// A block of B stays in L1 or L2, and one of A in L2. Its kernels are 3 or 4 vectors wide.
const BLOCK_ROWS: usize = 192;
const BLOCK_COLUMN_BYTES: usize = 384;
const BLOCK_K: usize = 256;

struct Xsmm(&'static Libxsmm);

/// A block of B, and all the rows that multiply it.
struct Step {
    /// Its first row, column and k.
    first: [usize; 3],
    pack: libxsmm_meltwfunction_unary,
    /// Where the packed block is in the scratch, if it is.
    packed_at: Option<usize>,
    gemm: libxsmm_gemmfunction,
    /// In place of that, with a bias or ReLU.
    fused: libxsmm_gemmfunction_ext,
}

pub fn open() -> Result<Opened> {
    // SAFETY: the table was generated from the library's header.
    let Loaded { table: api, path } =
        load(&["libxsmm.so.2"], None, |library| Ok(unsafe { Libxsmm::from_library(library) }?))?;
    // SAFETY: the name is a static string.
    let kernels = unsafe {
        function!(api, libxsmm_init)?();
        status_name(function!(api, libxsmm_get_target_arch)?(), 0)
    };
    let version = Library::version_in_name("libxsmm.so.");
    Ok((Box::new(Xsmm(api)), Library::on_cpu(format!("{version}, kernels for {kernels}"), &path)))
}

fn tag(dtype: Dtype) -> libxsmm_datatype {
    match dtype {
        Dtype::F64 => LIBXSMM_DATATYPE_F64,
        Dtype::Bf16 => LIBXSMM_DATATYPE_BF16,
        _ => LIBXSMM_DATATYPE_F32,
    }
}

/// Even blocks of at most `most`, each as its start and its length. All but the last are a multiple of `grain`.
fn blocks(whole: usize, most: usize, grain: usize) -> impl Iterator<Item = (usize, usize)> {
    let size = whole.div_ceil(whole.div_ceil(most)).next_multiple_of(grain);
    (0..whole).step_by(size).map(move |first| (first, size.min(whole - first)))
}

impl Xsmm {
    /// Copies a block of B to tight rows, which in bf16 have pairs of k.
    fn packer(&self, block: &Call) -> Result<libxsmm_meltwfunction_unary> {
        let ([n, k, ldi], dtype) =
            ([block.n, block.k, block.leading.b].map(|size| size as i32), tag(block.input));
        let shape = libxsmm_meltw_unary_shape {
            m: n,
            n: k,
            ldi,
            ldo: n,
            in0_type: dtype,
            out_type: dtype,
            comp_type: dtype,
        };
        let (kind, shape) = match (block.input, block.trans_b) {
            (Dtype::Bf16, false) => (LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_VNNI2, shape),
            // A pair moves as one f32.
            (Dtype::Bf16, true) => {
                let (in0_type, out_type, comp_type) = [LIBXSMM_DATATYPE_F32; 3].into();
                let pairs = libxsmm_meltw_unary_shape {
                    m: k / 2,
                    n,
                    ldi: ldi / 2,
                    ldo: n,
                    in0_type,
                    out_type,
                    comp_type,
                };
                (LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_NORMT, pairs)
            }
            (_, true) => (
                LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_NORMT,
                libxsmm_meltw_unary_shape { m: k, n, ..shape },
            ),
            (_, false) => (LIBXSMM_MELTW_TYPE_UNARY_IDENTITY, shape),
        };
        // SAFETY: it only generates code.
        unsafe { function!(self.0, libxsmm_dispatch_meltw_unary)?(kind, shape, 0) }
            .map(Some)
            .ok_or_else(|| block.lacking())
    }

    fn kernels(&self, block: &Call) -> Result<(libxsmm_gemmfunction, libxsmm_gemmfunction_ext)> {
        let [m, n, k, lda, ldb, ldc] =
            [block.n, block.m, block.k, block.leading.b, block.leading.a, block.leading.c]
                .map(|size| size as i32);
        let (input, out_type) = (tag(block.input), tag(block.output));
        let comp_type = if block.input == Dtype::F64 { input } else { LIBXSMM_DATATYPE_F32 };
        let shape = libxsmm_gemm_shape {
            m,
            n,
            k,
            lda,
            ldb,
            ldc,
            a_in_type: input,
            b_in_type: input,
            out_type,
            comp_type,
        };
        let flags = [
            (block.trans_a, LIBXSMM_GEMM_FLAG_TRANS_B),
            (block.beta == 0.0, LIBXSMM_GEMM_FLAG_BETA_0),
            (block.input == Dtype::Bf16, LIBXSMM_GEMM_FLAG_VNNI_A),
        ];
        let flags = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum();
        // SAFETY: they only generate code, and zeros in their plain structs ask for nothing.
        let found = unsafe {
            if *block == block.without_epilogue() {
                (function!(self.0, libxsmm_dispatch_gemm)?(shape, flags, 0), None)
            } else {
                let (mut unary, mut binary): (libxsmm_gemm_ext_unary_argops, _) = zeroed();
                if block.activation.is_some() {
                    (unary.ldcp, unary.cp_unary_type) = (ldc, LIBXSMM_MELTW_TYPE_UNARY_RELU);
                }
                if block.bias.is_some() {
                    binary = libxsmm_gemm_ext_binary_postops {
                        ldd: ldc,
                        d_in_type: out_type,
                        d_binary_type: LIBXSMM_MELTW_TYPE_BINARY_ADD,
                        d_binary_flags: LIBXSMM_MELTW_FLAG_BINARY_BCAST_COL_IN_0,
                    };
                }
                (
                    None,
                    function!(self.0, libxsmm_dispatch_brgemm_ext)?(shape, flags, 0, zeroed(), unary, binary),
                )
            }
        };
        Some(found).filter(|(gemm, fused)| gemm.is_some() || fused.is_some()).ok_or_else(|| block.lacking())
    }
}

impl Step {
    /// # Safety
    /// As for `Kernel`, with the block's own operands.
    unsafe fn run(&self, at: Addresses, scratch: *mut u8) {
        let b = self.packed_at.map_or(at.operands.b, |offset| scratch.wrapping_add(offset));
        // SAFETY: the caller's promise. The structs are plain, and a kernel reads only the fields that it was made for.
        unsafe {
            if let Some(pack) = self.pack {
                let mut copy: libxsmm_meltw_unary_param = zeroed();
                (copy.in_.primary, copy.out.primary) = (at.operands.b.cast(), b.cast());
                pack(&copy);
            }
            let [a, b, c] = [b, at.operands.a, at.operands.c]
                .map(|start| libxsmm_matrix_arg { primary: start.cast(), ..zeroed() });
            if let Some(gemm) = self.gemm {
                gemm(&libxsmm_gemm_param { a, b, c, op: zeroed() });
            } else if let Some(fused) = self.fused {
                fused(&libxsmm_gemm_ext_param {
                    a,
                    b,
                    c,
                    d: libxsmm_matrix_arg { primary: at.bias.cast_mut().cast(), ..zeroed() },
                    ..zeroed()
                });
            }
        }
    }
}

impl Gemms for Xsmm {
    fn interfaces(&self) -> &'static [&'static str] {
        &INTERFACES
    }

    fn set_threads(&self, _: usize) {}

    fn prepare(&self, &call: &Call, setting: Setting) -> Result<Kernel> {
        let (bytes, is_bf16) = (call.input.bytes(), call.input == Dtype::Bf16);
        let most_k = if is_bf16 { 2 * BLOCK_K } else { BLOCK_K };
        // SAFETY: it only reads the CPU's features.
        let takes_pairs =
            unsafe { function!(self.0, libxsmm_cpuid_dot_pack_factor)?(LIBXSMM_DATATYPE_BF16) } == 2;
        let has_pairs = call.k % 2 == 0 && !call.trans_a && (!call.trans_b || call.leading.b % 2 == 0);
        let has_epilogue = call != call.without_epilogue();
        let is_there = call.alpha == 1.0
            && [0.0, 1.0].contains(&call.beta)
            && call.input != Dtype::F16
            && (!is_bf16 || (takes_pairs && has_pairs))
            // Sums in a 16-bit C would be rounded after each block.
            && (call.output.bytes() >= 4 || call.k <= most_k)
            && !(has_epilogue && call.input == Dtype::F64)
            && call.bias != Some(Bias::PerRow)
            && call.activation != Some(Activation::Gelu)
            // Its kernels have 32-bit offsets.
            && call.leading.into_array().iter().all(|leading| leading * most_k * size_of::<f64>() < 1 << 31);
        is_there.then_some(()).ok_or_else(|| call.lacking())?;

        let packs = is_bf16 || call.trans_b || INTERFACES[setting.interface] == "B packed";
        let most_cols = BLOCK_COLUMN_BYTES / bytes.max(4);
        let (mut steps, mut scratch_bytes) = (Vec::new(), 0);
        for (first_k, k) in blocks(call.k, most_k, 2) {
            for (row, m) in blocks(call.m, BLOCK_ROWS, 12) {
                for (col, n) in blocks(call.n, most_cols, most_cols / 2) {
                    let mut block = Call { m, n, k, beta: if first_k > 0 { 1.0 } else { call.beta }, ..call };
                    if first_k + k < call.k {
                        block = block.without_epilogue();
                    }
                    // The first rows pack each block, and the others find it there, unless there are no others.
                    let pack = if packs && row == 0 { self.packer(&block)? } else { None };
                    let packed_at = packs.then_some(if m < call.m { col * k * bytes } else { 0 });
                    if let Some(offset) = packed_at {
                        (block.trans_b, block.leading.b) = (false, n);
                        scratch_bytes = scratch_bytes.max(offset + n * k * bytes);
                    }
                    let (gemm, fused) = self.kernels(&block)?;
                    steps.push(Step { first: [row, col, first_k], pack, packed_at, gemm, fused });
                }
            }
        }
        let run = move |_, at, scratch| {
            // SAFETY: as for `Kernel`, and each step lies within the product.
            steps.iter().for_each(|step| unsafe { step.run(call.part(at, step.first), scratch) });
            Ok(())
        };
        Ok(Kernel { scratch_bytes, ..Kernel::new(run) })
    }
}

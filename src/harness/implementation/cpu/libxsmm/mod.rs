//! LIBXSMM's JIT kernels. They expect operands in a core's caches, so this file does the cache blocking. LIBXSMM is
//! column-major, so it is given B as its first operand.

mod version1;
mod version2;

use super::interface::{CpuGemm, GemmArgs, Kernel, KernelConfig, OpenedLibrary, load};
use crate::backend::loader::{Loaded, function, status_name};
use crate::error::Result;
use crate::harness::implementation::LoadedLibrary;
use crate::plan::Addresses;
use crate::problem::{Dtype, Operands};
use crate::sys::libxsmm::Libxsmm;
use crate::sys::libxsmm1::Libxsmm1;

const INTERFACES: [&str; 2] = ["B in place", "B packed"];
// A block of B stays in L1 or L2, and a block of A in L2. LIBXSMM's kernels are 3 or 4 vectors wide.
const BLOCK_ROWS: usize = 192;
const BLOCK_COLUMN_BYTES: usize = 384;
const BLOCK_K_BYTES: usize = 1024;

/// Both kinds of kernel may only be given operands of the sizes that they were generated for.
type Packer = Box<dyn Fn(*const u8, *mut u8) + Send + Sync>;
type Microkernel = Box<dyn Fn(Addresses) + Send + Sync>;

/// What differs between LIBXSMM's major versions.
trait Generator: Sync {
    /// A kernel that packs a block of B into unpadded rows, in the order that the microkernel reads.
    fn packer(&self, block: &GemmArgs) -> Result<Packer>;
    /// A kernel that multiplies one block. B is not transposed, alpha is 1, and beta is 0 or 1.
    fn microkernel(&self, block: &GemmArgs) -> Result<Microkernel>;
}

struct Blocked(Box<dyn Generator>);

/// A block of B, times some rows of A.
struct BlockStep {
    /// Its first row, column and k.
    first: [usize; 3],
    pack: Option<Packer>,
    /// The packed block's offset in scratch memory, if B is packed.
    packed_at: Option<usize>,
    multiply: Microkernel,
}

/// The conda package to install. conda-forge's build of version 2 does not load on glibc before 2.38.
pub fn package() -> &'static str {
    // SAFETY: it only looks a name up.
    let is_recent = !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__isoc23_strtol".as_ptr()) }.is_null();
    if is_recent { "libxsmm" } else { "libxsmm=1.17" }
}

pub fn open() -> Result<OpenedLibrary> {
    // SAFETY: the tables were generated from each version's header, and the name is a static string.
    unsafe {
        let Loaded { table: api, path } =
            load(&["libxsmm.so.2", "libxsmm.so.1"], None, |library| Ok(Libxsmm::from_library(library)?))?;
        function!(api, libxsmm_init)?();
        let kernels = status_name(function!(api, libxsmm_get_target_arch)?(), 0);
        let generator: Box<dyn Generator> = match api.libxsmm_dispatch_gemm {
            Ok(_) => Box::new(api),
            Err(_) => Box::new(Libxsmm1::new(&path)?),
        };
        let version = format!("{}, kernels for {kernels}", LoadedLibrary::version_in_name("libxsmm.so."));
        Ok((Box::new(Blocked(generator)), LoadedLibrary::on_cpu(version, &path)))
    }
}

/// Nearly equal blocks of at most `max`, each as its start and length. All but the last are multiples of `alignment`.
fn blocks(whole: usize, max: usize, alignment: usize) -> impl Iterator<Item = (usize, usize)> {
    let size = whole.div_ceil(whole.div_ceil(max)).next_multiple_of(alignment);
    (0..whole).step_by(size).map(move |first| (first, size.min(whole - first)))
}

/// m, n, k, lda, ldb and ldc, in LIBXSMM's column-major terms.
fn sizes(block: &GemmArgs) -> [i32; 6] {
    [block.n, block.m, block.k, block.leading.b, block.leading.a, block.leading.c].map(|size| size as i32)
}

impl CpuGemm for Blocked {
    fn interfaces(&self) -> &'static [&'static str] {
        &INTERFACES
    }

    fn set_threads(&self, _: usize) {}

    fn prepare(&self, &call: &GemmArgs, config: KernelConfig) -> Result<Kernel> {
        let bytes = call.input.bytes();
        let (max_k, max_cols) = (BLOCK_K_BYTES / bytes.min(4), BLOCK_COLUMN_BYTES / bytes.max(4));
        let sizes = Operands { a: [call.m, call.k], b: [call.k, call.n], c: [call.m, call.n] };
        let has_32_bit_offsets = call.strides().zip(sizes).into_array().iter().all(|(strides, sizes)| {
            (0..2).all(|axis| strides[axis] * sizes[axis].min(max_k) * size_of::<f64>() < 1 << 30)
        });
        let is_supported = call.alpha == 1.0
            && [0.0, 1.0].contains(&call.beta)
            // Sums in a 16-bit C would be rounded after each block.
            && (call.output.bytes() >= 4 || call.k <= max_k)
            && has_32_bit_offsets;
        is_supported.then_some(()).ok_or_else(|| call.unsupported())?;

        let packs = call.input == Dtype::Bf16 || call.trans_b || INTERFACES[config.interface] == "B packed";
        let (mut block_steps, mut scratch_bytes) = (Vec::new(), 0);
        for (first_k, k) in blocks(call.k, max_k, 2) {
            for (row, m) in blocks(call.m, BLOCK_ROWS, 12) {
                for (col, n) in blocks(call.n, max_cols, max_cols / 2) {
                    let mut block =
                        GemmArgs { m, n, k, beta: if first_k > 0 { 1.0 } else { call.beta }, ..call };
                    if first_k + k < call.k {
                        block = block.without_epilogue();
                    }
                    // The first block of rows packs each block of B, and later ones reuse it.
                    let pack = (packs && row == 0).then(|| self.0.packer(&block)).transpose()?;
                    let packed_at = packs.then_some(if m < call.m { col * k * bytes } else { 0 });
                    if let Some(offset) = packed_at {
                        (block.trans_b, block.leading.b) = (false, n);
                        scratch_bytes = scratch_bytes.max(offset + n * k * bytes);
                    }
                    let multiply = self.0.microkernel(&block)?;
                    block_steps.push(BlockStep { first: [row, col, first_k], pack, packed_at, multiply });
                }
            }
        }
        let run = move |_, start, scratch: *mut u8| {
            for BlockStep { first, pack, packed_at, multiply } in &block_steps {
                let mut addresses = call.offset_addresses(start, *first);
                let b = packed_at.map_or(addresses.operands.b, |offset| scratch.wrapping_add(offset));
                pack.iter().for_each(|pack| pack(addresses.operands.b, b));
                addresses.operands.b = b;
                multiply(addresses);
            }
            Ok(())
        };
        Ok(Kernel { scratch_bytes, ..Kernel::new(run) })
    }
}

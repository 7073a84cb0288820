//! LIBXSMM's generated kernels. They are for operands in a core's caches, so the blocking around them is the caller's.
//! It is column-major, and so is given B as its first operand.

mod version1;
mod version2;

use super::Opened;
use super::library::{Call, Gemms, Kernel, Setting, load};
use crate::backend::loader::{Loaded, function, status_name};
use crate::error::Result;
use crate::harness::implementation::LoadedLibrary;
use crate::plan::Addresses;
use crate::problem::{Dtype, Operands};
use crate::sys::libxsmm::Libxsmm;
use crate::sys::libxsmm1::Libxsmm1;

const INTERFACES: [&str; 2] = ["B in place", "B packed"];
// A block of B stays in L1 or L2, and one of A in L2. Its kernels are 3 or 4 vectors wide.
const BLOCK_ROWS: usize = 192;
const BLOCK_COLUMN_BYTES: usize = 384;
const BLOCK_K_BYTES: usize = 1024;

/// Each may only be given operands of the sizes that it was made for.
type Packer = Box<dyn Fn(*const u8, *mut u8) + Send + Sync>;
type Multiplier = Box<dyn Fn(Addresses) + Send + Sync>;

/// What differs between its major versions.
trait Generator: Sync {
    /// Copies a block of B to tight rows, in the order that its kernels read.
    fn packer(&self, block: &Call) -> Result<Packer>;
    /// B is not transposed, alpha is 1, and beta 0 or 1.
    fn multiplier(&self, block: &Call) -> Result<Multiplier>;
}

struct Blocked(Box<dyn Generator>);

/// A block of B, times some rows of A.
struct Step {
    /// Its first row, column and k.
    first: [usize; 3],
    pack: Option<Packer>,
    /// Where the packed block is in the scratch, if it is.
    packed_at: Option<usize>,
    multiply: Multiplier,
}

/// What to ask conda for. Its build of version 2 does not load on a C library before 2.38.
pub fn package() -> &'static str {
    // SAFETY: it only looks a name up.
    let is_recent = !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__isoc23_strtol".as_ptr()) }.is_null();
    if is_recent { "libxsmm" } else { "libxsmm=1.17" }
}

pub fn open() -> Result<Opened> {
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

/// Even blocks of at most `most`, each as its start and its length. All but the last are a multiple of `grain`.
fn blocks(whole: usize, most: usize, grain: usize) -> impl Iterator<Item = (usize, usize)> {
    let size = whole.div_ceil(whole.div_ceil(most)).next_multiple_of(grain);
    (0..whole).step_by(size).map(move |first| (first, size.min(whole - first)))
}

/// As the library has them: m, n, k, lda, ldb and ldc.
fn sizes(block: &Call) -> [i32; 6] {
    [block.n, block.m, block.k, block.leading.b, block.leading.a, block.leading.c].map(|size| size as i32)
}

impl Gemms for Blocked {
    fn interfaces(&self) -> &'static [&'static str] {
        &INTERFACES
    }

    fn set_threads(&self, _: usize) {}

    fn prepare(&self, &call: &Call, setting: Setting) -> Result<Kernel> {
        let bytes = call.input.bytes();
        let (most_k, most_cols) = (BLOCK_K_BYTES / bytes.min(4), BLOCK_COLUMN_BYTES / bytes.max(4));
        let is_there = call.alpha == 1.0
            && [0.0, 1.0].contains(&call.beta)
            // Sums in a 16-bit C would be rounded after each block.
            && (call.output.bytes() >= 4 || call.k <= most_k)
            // Its kernels have 32-bit offsets.
            && call.steps().zip(Operands { a: [call.m, call.k], b: [call.k, call.n], c: [call.m, call.n] }).into_array().iter().all(|(steps, sizes)| {
                (0..2).all(|at| steps[at] * sizes[at].min(most_k) * size_of::<f64>() < 1 << 30)
            });
        is_there.then_some(()).ok_or_else(|| call.lacking())?;

        let packs = call.input == Dtype::Bf16 || call.trans_b || INTERFACES[setting.interface] == "B packed";
        let (mut steps, mut scratch_bytes) = (Vec::new(), 0);
        for (first_k, k) in blocks(call.k, most_k, 2) {
            for (row, m) in blocks(call.m, BLOCK_ROWS, 12) {
                for (col, n) in blocks(call.n, most_cols, most_cols / 2) {
                    let mut block = Call { m, n, k, beta: if first_k > 0 { 1.0 } else { call.beta }, ..call };
                    if first_k + k < call.k {
                        block = block.without_epilogue();
                    }
                    // The first rows pack each block, and any others find it there.
                    let pack = (packs && row == 0).then(|| self.0.packer(&block)).transpose()?;
                    let packed_at = packs.then_some(if m < call.m { col * k * bytes } else { 0 });
                    if let Some(offset) = packed_at {
                        (block.trans_b, block.leading.b) = (false, n);
                        scratch_bytes = scratch_bytes.max(offset + n * k * bytes);
                    }
                    steps.push(Step {
                        first: [row, col, first_k],
                        pack,
                        packed_at,
                        multiply: self.0.multiplier(&block)?,
                    });
                }
            }
        }
        let run = move |_, whole, scratch: *mut u8| {
            for Step { first, pack, packed_at, multiply } in &steps {
                let mut at = call.part(whole, *first);
                let b = packed_at.map_or(at.operands.b, |offset| scratch.wrapping_add(offset));
                pack.iter().for_each(|pack| pack(at.operands.b, b));
                at.operands.b = b;
                multiply(at);
            }
            Ok(())
        };
        Ok(Kernel { scratch_bytes, ..Kernel::new(run) })
    }
}

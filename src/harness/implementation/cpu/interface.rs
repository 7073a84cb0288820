//! The interface that each CPU GEMM library implements.

use std::path::PathBuf;
use std::sync::Arc;

use crate::arch::installation::search_path;
use crate::backend::loader::{self, Loaded};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::LoadedLibrary;
use crate::plan::Addresses;
use crate::problem::{Activation, Bias, Dtype, Gemm, Operands};

/// The arguments of one row-major GEMM, without its addresses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GemmArgs {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub input: Dtype,
    pub output: Dtype,
    pub trans_a: bool,
    pub trans_b: bool,
    pub leading: Operands<usize>,
    pub alpha: f64,
    pub beta: f64,
    pub bias: Option<Bias>,
    pub activation: Option<Activation>,
}

#[derive(Clone, Copy)]
pub struct KernelConfig {
    pub threads: usize,
    /// An index into `CpuGemm::interfaces`.
    pub interface: usize,
}

/// A prepared GEMM. `run` takes a thread index, the operands, and aligned scratch memory. It may be called only after
/// `set_threads`, with operands of the prepared sizes, and no two threads may use one index at once.
#[derive(Clone)]
pub struct Kernel {
    pub run: Arc<Run>,
    pub scratch_bytes: usize,
}

type Run = dyn Fn(usize, Addresses, *mut u8) -> Result<()> + Send + Sync;

pub type OpenedLibrary = (Box<dyn CpuGemm>, LoadedLibrary);

/// A prepared batch call, which computes a whole group. The operands must outlive it.
pub type Batch = Box<dyn Fn() -> Result<()>>;

/// A library returns `Error::Unsupported` for a call that it does not have.
pub trait CpuGemm: Sync {
    /// The names of its APIs for one product. Each becomes a variant.
    fn interfaces(&self) -> &'static [&'static str] {
        &[""]
    }

    /// Sets the number of threads for calls from this thread.
    fn set_threads(&self, threads: usize);

    /// Whether a product is large enough for threads. Most libraries decide that for themselves.
    fn is_worth_threads(&self, _flop: f64) -> bool {
        true
    }

    fn prepare(&self, call: &GemmArgs, config: KernelConfig) -> Result<Kernel>;

    /// Each problem comes with the call for one of its products.
    fn prepare_batch(&self, _problems: &[(GemmArgs, BoundProblem)]) -> Result<Batch> {
        Err(Error::Unsupported("it has no batch call".into()))
    }
}

impl Kernel {
    pub fn new(run: impl Fn(usize, Addresses, *mut u8) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { run: Arc::new(run), scratch_bytes: 0 }
    }
}

impl GemmArgs {
    pub fn of(gemm: &Gemm) -> Self {
        let (product, types) = (gemm.product(), gemm.stored_dtypes());
        Self {
            m: gemm.m(),
            n: gemm.n(),
            k: gemm.effective_k(),
            input: types.a,
            output: types.c,
            trans_a: product.trans_a,
            trans_b: product.trans_b,
            leading: gemm.stored().map(|stored| stored.leading.max(1)),
            alpha: product.alpha,
            beta: product.beta,
            bias: product.bias,
            activation: product.activation,
        }
    }

    pub fn without_epilogue(self) -> Self {
        Self { bias: None, activation: None, ..self }
    }

    /// The row stride and the column stride of op(A), op(B) and C, in elements.
    pub fn strides(&self) -> Operands<[usize; 2]> {
        let are_transposed = Operands { a: self.trans_a, b: self.trans_b, c: false };
        self.leading
            .zip(are_transposed)
            .map(|(leading, is_transposed)| if is_transposed { [1, leading] } else { [leading, 1] })
    }

    /// The addresses of the sub-product that starts at this row, column and k.
    pub fn offset_addresses(&self, addresses: Addresses, [row, col, k]: [usize; 3]) -> Addresses {
        let (input, output) = (self.input.bytes(), self.output.bytes());
        let firsts = Operands { a: ([row, k], input), b: ([k, col], input), c: ([row, col], output) };
        let operands =
            addresses.operands.zip(self.strides()).zip(firsts).map(|((start, strides), (first, bytes))| {
                start.wrapping_add((first[0] * strides[0] + first[1] * strides[1]) * bytes)
            });
        let first_bias = if self.bias == Some(Bias::PerRow) { row } else { col };
        Addresses { operands, bias: addresses.bias.wrapping_add(first_bias * output) }
    }

    pub fn unsupported(&self) -> Error {
        Error::Unsupported(format!("the library has no such GEMM for {}", self.input))
    }

    /// Requires what a BLAS supports: no epilogue, one of these input types, and C in the accumulator's type.
    pub fn require_plain(&self, inputs: &[Dtype]) -> Result<()> {
        let is_plain =
            *self == self.without_epilogue() && inputs.contains(&self.input) && self.output.bytes() >= 4;
        is_plain.then_some(()).ok_or_else(|| self.unsupported())
    }
}

/// Loads the first of `names`, with an active conda environment ahead of the usual places.
pub fn load<Table>(
    names: &[&str],
    root_variable: Option<&str>,
    bind: impl FnOnce(libloading::Library) -> Result<Table>,
) -> Result<Loaded<Table>> {
    let roots = root_variable.into_iter().chain(["CONDA_PREFIX"]).flat_map(search_path);
    let folders: Vec<PathBuf> = roots.map(|root| root.join("lib")).collect();
    let names = Vec::from_iter(names.iter().map(|&name| name.into()));
    // MKL makes its `sgemm_` global. Without RTLD_DEEPBIND, BLIS's internal calls would go to that.
    loader::load_with(libc::RTLD_LAZY | libc::RTLD_DEEPBIND, None, &names, &folders, bind)
}

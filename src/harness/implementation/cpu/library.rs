//! What the harness needs of a CPU's GEMM library.

use std::path::PathBuf;
use std::sync::Arc;

use crate::arch::installation::search_path;
use crate::backend::loader::{self, Loaded};
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::implementation::LoadedLibrary;
use crate::plan::Addresses;
use crate::problem::{Activation, Bias, Dtype, Gemm, Operands};

/// One row-major product, as a library is asked for it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Call {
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
pub struct Setting {
    pub threads: usize,
    /// A place in `Gemms::interfaces`.
    pub interface: usize,
}

/// A prepared call. It takes a thread's number, the operands, and aligned scratch. It may only be given operands of
/// its call's sizes, after `set_threads`, and no two threads may give it the same number at once.
#[derive(Clone)]
pub struct Kernel {
    pub run: Arc<Run>,
    pub scratch_bytes: usize,
}

type Run = dyn Fn(usize, Addresses, *mut u8) -> Result<()> + Send + Sync;

pub type Opened = (Box<dyn Gemms>, LoadedLibrary);

/// Computes a whole group, whose operands must outlast it.
pub type Batch = Box<dyn Fn() -> Result<()>>;

/// A call that it does not have is `Error::Unsupported`.
pub trait Gemms: Sync {
    /// Its ways to compute one product, of which the fastest is taken.
    fn interfaces(&self) -> &'static [&'static str] {
        &[""]
    }

    /// For calls from this thread.
    fn set_threads(&self, threads: usize);

    /// Most libraries see for themselves that a product is too small to share.
    fn is_worth_threads(&self, _flop: f64) -> bool {
        true
    }

    fn prepare(&self, call: &Call, setting: Setting) -> Result<Kernel>;

    /// Each problem comes with the call for one of its products.
    fn prepare_batch(&self, _problems: &[(Call, Located)]) -> Result<Batch> {
        Err(Error::Unsupported("it has no batch call".into()))
    }
}

impl Kernel {
    pub fn new(run: impl Fn(usize, Addresses, *mut u8) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { run: Arc::new(run), scratch_bytes: 0 }
    }
}

impl Call {
    pub fn of(gemm: &Gemm) -> Self {
        let (product, types) = (gemm.product(), gemm.types());
        Self {
            m: gemm.m(),
            n: gemm.n(),
            k: gemm.depth(),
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

    /// Elements to the next row and to the next column, of op(A), op(B) and C.
    pub fn steps(&self) -> Operands<[usize; 2]> {
        let are_transposed = Operands { a: self.trans_a, b: self.trans_b, c: false };
        self.leading
            .zip(are_transposed)
            .map(|(leading, is_transposed)| if is_transposed { [1, leading] } else { [leading, 1] })
    }

    /// The operands of the part that starts at this row, column and k.
    pub fn part(&self, at: Addresses, [row, col, k]: [usize; 3]) -> Addresses {
        let (input, output) = (self.input.bytes(), self.output.bytes());
        let firsts = Operands { a: ([row, k], input), b: ([k, col], input), c: ([row, col], output) };
        let operands = at.operands.zip(self.steps()).zip(firsts).map(|((start, steps), (first, bytes))| {
            start.wrapping_add((first[0] * steps[0] + first[1] * steps[1]) * bytes)
        });
        let first_bias = if self.bias == Some(Bias::PerRow) { row } else { col };
        Addresses { operands, bias: at.bias.wrapping_add(first_bias * output) }
    }

    pub fn lacking(&self) -> Error {
        Error::Unsupported(format!("it has no such call for {}", self.input))
    }

    /// For a BLAS: no epilogue, one of these types, and C in the type of the sums.
    pub fn require_plain(&self, inputs: &[Dtype]) -> Result<()> {
        let is_plain =
            *self == self.without_epilogue() && inputs.contains(&self.input) && self.output.bytes() >= 4;
        is_plain.then_some(()).ok_or_else(|| self.lacking())
    }
}

/// Loads the first of `names`, with an active conda environment ahead of the usual places.
pub fn load<Table>(
    names: &[&str],
    root_variable: Option<&str>,
    bind: impl FnOnce(libloading::Library) -> Result<Table>,
) -> Result<Loaded<Table>> {
    let roots = root_variable.into_iter().chain(["CONDA_PREFIX"]).flat_map(search_path);
    let first: Vec<PathBuf> = roots.map(|root| root.join("lib")).collect();
    // MKL makes its `sgemm_` global, and BLIS's own calls would then go to that.
    loader::load_with(
        libc::RTLD_LAZY | libc::RTLD_DEEPBIND,
        None,
        &Vec::from_iter(names.iter().map(|&name| name.into())),
        &first,
        bind,
    )
}

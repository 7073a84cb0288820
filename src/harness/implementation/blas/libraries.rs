//! Each vendor's classic BLAS and its Lt library: what they are called, and loading them.

use super::handle_pool::HandlePool;
use super::interface::Blas;
use super::searched::LoadedBlas;
use super::{blaslt, cublas, rocblas};
use crate::arch::Vendor;
use crate::backend::gpu::Runtime;
use crate::error::Result;
use crate::harness::implementation::{Context, Install, Library, LoadedLibrary, RunsOn};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VendorBlas {
    Classic(Vendor),
    Lt(Vendor),
}

const GET_CUBLAS: &str = "Install the CUDA toolkit or PyPI's nvidia-cublas, and set CUDA_PATH to it";

impl VendorBlas {
    pub fn library(self) -> Library {
        let (name, instructions) = match self {
            Self::Classic(Vendor::Amd) => {
                ("rocBLAS", "Install the rocBLAS of the same ROCm (package rocblas or librocblas-dev)")
            }
            Self::Lt(Vendor::Amd) => (
                "hipBLASLt",
                "Install the hipBLASLt of the same ROCm (package hipblaslt or libhipblaslt-dev); \
                 it serves MI200 and later, and RDNA 3 and later",
            ),
            Self::Classic(Vendor::Nvidia) => ("cuBLAS", GET_CUBLAS),
            Self::Lt(Vendor::Nvidia) => ("cuBLASLt", GET_CUBLAS),
        };
        let (Self::Classic(vendor) | Self::Lt(vendor)) = self;
        Library { name, runs_on: RunsOn::Gpu(vendor), install: Install::Instructions(instructions) }
    }

    /// Loads the library from the same installation as the runtime.
    fn load(self, runtime: &Runtime) -> Result<Box<dyn Blas>> {
        Ok(match self {
            Self::Classic(Vendor::Amd) => Box::new(rocblas::Rocblas::load(runtime)?),
            Self::Classic(Vendor::Nvidia) => Box::new(cublas::Cublas::load(runtime)?),
            Self::Lt(_) => blaslt::load(runtime)?,
        })
    }

    /// The library's version and path. This needs no GPU.
    pub fn describe(self, runtime: &Runtime) -> Result<LoadedLibrary> {
        self.load(runtime)?.describe()
    }

    pub(super) fn open(self, context: &Context) -> Result<&LoadedBlas> {
        let gpu = context.gpu_for(self.library())?;
        context.load_once(self.library().name, || {
            let pool = HandlePool::new(gpu, self.load(&gpu.runtime)?)?;
            Ok(LoadedBlas { pool, winners: Default::default() })
        })
    }
}

//! OpenBLAS, MKL and BLIS, which share the CBLAS interface.

use std::ffi::c_int;

use super::interface::{Batch, CpuGemm, GemmArgs, Kernel, KernelConfig, OpenedLibrary, load};
use crate::backend::loader::{Loaded, function, status_name};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::LoadedLibrary;
use crate::problem::Dtype;
use crate::sys::blis::Blis;
use crate::sys::mkl::{CblasNoTrans, CblasRowMajor, CblasTrans, MKLVersion, Mkl};
use crate::sys::openblas::Openblas;

/// `cblas_?gemm`: layout, transposes, sizes, alpha, A, B, beta and C, each matrix with its leading dimension.
type GemmCall<Input, Sum> = unsafe extern "C" fn(
    u32,
    u32,
    u32,
    c_int,
    c_int,
    c_int,
    Sum,
    *const Input,
    c_int,
    *const Input,
    c_int,
    Sum,
    *mut Sum,
    c_int,
);

/// `cblas_?gemm_batch`: the same arguments as lists, then the lists' length and each shape's number of products.
type BatchCall<T> = unsafe extern "C" fn(
    u32,
    *const u32,
    *const u32,
    *const c_int,
    *const c_int,
    *const c_int,
    *const T,
    *mut *const T,
    *const c_int,
    *mut *const T,
    *const c_int,
    *const T,
    *mut *mut T,
    *const c_int,
    c_int,
    *const c_int,
);

struct Cblas {
    /// MKL's table serves all three, which have the same names for these calls.
    api: &'static Mkl,
    bf16: Option<GemmCall<u16, f32>>,
    f16: Option<GemmCall<u16, f32>>,
    set_threads: Box<dyn Fn(usize) + Sync>,
    /// The library's batch call crashes on a product whose m * n * k is at most this.
    max_crashing_volume: f64,
    min_threaded_flop: f64,
}

fn load_cblas(names: &[&str], root_variable: Option<&str>) -> Result<Loaded<Mkl>> {
    // SAFETY: the table was generated from a CBLAS header.
    load(names, root_variable, |library| Ok(unsafe { Mkl::from_library(library) }?))
}

fn require_32_bit_sizes(are_wide: bool) -> Result<()> {
    if are_wide { Err(Error::Unsupported("this build takes 64-bit sizes".into())) } else { Ok(()) }
}

pub fn openblas() -> Result<OpenedLibrary> {
    let Loaded { table: api, path } = load_cblas(&["libopenblas.so.0", "libopenblas.so"], None)?;
    // SAFETY: the table was generated from this library's header, and its text is static. `api` keeps it loaded.
    unsafe {
        let extra = Openblas::new(&path)?;
        let set = *function!(extra, openblas_set_num_threads)?;
        let config = status_name(function!(extra, openblas_get_config)?(), 0);
        require_32_bit_sizes(config.contains("USE64BITINT"))?;
        let set_threads = Box::new(move |threads| set(threads as c_int));
        // Up to 0.3.34, a DYNAMIC_ARCH build mistakes the offset of a small-matrix kernel for its address.
        let patch = config
            .strip_prefix("OpenBLAS 0.3.")
            .and_then(|rest| rest.split([' ', '.']).next()?.parse::<u32>().ok());
        let is_affected = config.contains("DYNAMIC_ARCH") && patch.is_some_and(|patch| patch <= 34);
        let max_crashing_volume = if is_affected { 1e6 } else { 0.0 };
        let (bf16, f16) = (extra.cblas_sbgemm.ok(), extra.cblas_shgemm.ok());
        let library = Cblas { api, bf16, f16, set_threads, max_crashing_volume, min_threaded_flop: 0.0 };
        let version = config.trim().trim_start_matches("OpenBLAS ").into();
        Ok((Box::new(library), LoadedLibrary::on_cpu(version, &path)))
    }
}

pub fn mkl() -> Result<OpenedLibrary> {
    let Loaded { table: api, path } =
        load_cblas(&["libmkl_rt.so.3", "libmkl_rt.so.2", "libmkl_rt.so"], Some("MKLROOT"))?;
    require_32_bit_sizes(std::env::var("MKL_INTERFACE_LAYER").is_ok_and(|layer| layer.contains("ILP64")))?;
    // SAFETY: it fills the plain struct, with static text.
    unsafe {
        let (set, mut info) = (*function!(api, MKL_Set_Num_Threads_Local)?, std::mem::zeroed::<MKLVersion>());
        function!(api, MKL_Get_Version)?(&mut info);
        let kernels = status_name(info.Processor, 0);
        let version = format!("{}.{}, kernels for {}", info.MajorVersion, info.UpdateVersion, kernels.trim());
        let [bf16, f16] =
            [&api.cblas_gemm_bf16bf16f32, &api.cblas_gemm_f16f16f32].map(|call| call.as_ref().ok().copied());
        let set_threads = Box::new(move |threads| _ = set(threads as c_int));
        let library = Cblas { api, bf16, f16, set_threads, max_crashing_volume: 0.0, min_threaded_flop: 0.0 };
        Ok((Box::new(library), LoadedLibrary::on_cpu(version, &path)))
    }
}

pub fn blis() -> Result<OpenedLibrary> {
    let Loaded { table: api, path } =
        load_cblas(&["libblis-mt.so.5", "libblis-mt.so.4", "libblis.so.4", "libblis.so"], None)?;
    // SAFETY: as in `openblas`.
    unsafe {
        let extra = Blis::new(&path)?;
        function!(extra, bli_init)?();
        require_32_bit_sizes(function!(extra, bli_info_get_blas_int_type_size)?() != 32)?;
        let kernels =
            status_name(function!(extra, bli_arch_string)?(function!(extra, bli_arch_query_id)?()), 0);
        let number = status_name(function!(extra, bli_info_get_version_str)?(), 0);
        let version = format!("{number}, kernels for {kernels}");
        let set = *function!(extra, bli_thread_set_num_threads)?;
        let set_threads = Box::new(move |threads| set(threads as i64));
        // BLIS starts its threads for every call, however small.
        let (bf16, f16, min_threaded_flop) = (None, None, 1e7);
        let library = Cblas { api, bf16, f16, set_threads, max_crashing_volume: 0.0, min_threaded_flop };
        Ok((Box::new(library), LoadedLibrary::on_cpu(version, &path)))
    }
}

fn transposes(call: &GemmArgs) -> [u32; 2] {
    [call.trans_a, call.trans_b].map(|is_transposed| if is_transposed { CblasTrans } else { CblasNoTrans })
}

/// Every size of a `Gemm` fits in 32 bits.
fn sizes(call: &GemmArgs) -> [c_int; 6] {
    [call.m, call.n, call.k, call.leading.a, call.leading.b, call.leading.c].map(|size| size as c_int)
}

fn kernel<Input: 'static, Sum: Copy + Send + Sync + 'static>(
    gemm: GemmCall<Input, Sum>,
    call: &GemmArgs,
    scalar: fn(f64) -> Sum,
) -> Kernel {
    let ([trans_a, trans_b], [m, n, k, lda, ldb, ldc]) = (transposes(call), sizes(call));
    let [alpha, beta] = [call.alpha, call.beta].map(scalar);
    Kernel::new(move |_, addresses, _| {
        let (a, b, c) =
            (addresses.operands.a.cast(), addresses.operands.b.cast(), addresses.operands.c.cast());
        // SAFETY: as for `Kernel`.
        unsafe { gemm(CblasRowMajor, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc) };
        Ok(())
    })
}

fn batch<T: 'static>(
    gemm: BatchCall<T>,
    problems: &[(GemmArgs, BoundProblem)],
    scalar: fn(f64) -> T,
) -> Batch {
    let calls = || problems.iter().map(|(call, _)| call);
    let trans = [0, 1].map(|i| Vec::from_iter(calls().map(|call| transposes(call)[i])));
    let sizes = [0, 1, 2, 3, 4, 5].map(|i| Vec::from_iter(calls().map(|call| sizes(call)[i])));
    let (alphas, betas): (Vec<_>, Vec<_>) =
        calls().map(|call| (scalar(call.alpha), scalar(call.beta))).unzip();
    let counts = Vec::from_iter(problems.iter().map(|(_, problem)| problem.gemm.count() as c_int));
    let products = || {
        problems.iter().flat_map(|(_, problem)| (0..problem.gemm.count()).map(|index| problem.product(index)))
    };
    let addresses = [0, 1, 2].map(|i| Vec::from_iter(products().map(|operands| operands.into_array()[i])));
    Box::new(move || {
        let ([trans_a, trans_b], [m, n, k, lda, ldb, ldc]) =
            (trans.each_ref().map(|list| list.as_ptr()), sizes.each_ref().map(|list| list.as_ptr()));
        let [a, b, c] = addresses.each_ref().map(|list| list.as_ptr().cast_mut());
        let (layout, alpha, beta, a, b, c) =
            (CblasRowMajor, alphas.as_ptr(), betas.as_ptr(), a.cast(), b.cast(), c.cast());
        let (shapes, counts) = (counts.len() as c_int, counts.as_ptr());
        // SAFETY: as for `Batch`. Each list is as long as the call expects, and is only read.
        unsafe {
            gemm(layout, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, shapes, counts)
        };
        Ok(())
    })
}

impl CpuGemm for Cblas {
    fn set_threads(&self, threads: usize) {
        (self.set_threads)(threads);
    }

    fn is_worth_threads(&self, flop: f64) -> bool {
        flop >= self.min_threaded_flop
    }

    fn prepare(&self, call: &GemmArgs, _: KernelConfig) -> Result<Kernel> {
        call.require_plain(&Dtype::ALL)?;
        let narrow = |gemm: Option<_>| {
            gemm.map(|gemm| kernel(gemm, call, |x| x as f32)).ok_or_else(|| call.unsupported())
        };
        match call.input {
            Dtype::F64 => Ok(kernel(*function!(self.api, cblas_dgemm)?, call, |x| x)),
            Dtype::Bf16 => narrow(self.bf16),
            Dtype::F16 => narrow(self.f16),
            _ => Ok(kernel(*function!(self.api, cblas_sgemm)?, call, |x| x as f32)),
        }
    }

    fn prepare_batch(&self, problems: &[(GemmArgs, BoundProblem)]) -> Result<Batch> {
        problems.iter().try_for_each(|(call, _)| call.require_plain(&[Dtype::F32, Dtype::F64]))?;
        let mut volumes = problems.iter().map(|(_, problem)| problem.gemm.flop_per_product() / 2.0);
        if volumes.any(|volume| volume <= self.max_crashing_volume) {
            return Err(Error::Unsupported("this version's batch call crashes on small products".into()));
        }
        // One call for each pair of transposes, since BLIS applies one product's transposes to the whole batch.
        let mut problems = problems.to_vec();
        problems.sort_by_key(|(call, _)| transposes(call));
        let prepare_one = |alike: &[(GemmArgs, BoundProblem)]| {
            Ok(match alike[0].0.input {
                Dtype::F64 => batch(*function!(self.api, cblas_dgemm_batch)?, alike, |x| x),
                _ => batch(*function!(self.api, cblas_sgemm_batch)?, alike, |x| x as f32),
            })
        };
        let batches = problems.chunk_by(|x, y| transposes(&x.0) == transposes(&y.0));
        let calls = batches.map(prepare_one).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move || calls.iter().try_for_each(|call| call())))
    }
}

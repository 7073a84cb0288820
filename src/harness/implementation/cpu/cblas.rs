//! OpenBLAS, MKL and BLIS, which share the CBLAS interface.

use std::ffi::c_int;

use super::Opened;
use super::library::{Batch, Call, Gemms, Kernel, Setting, load};
use crate::backend::loader::{Loaded, function, status_name};
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::implementation::LoadedLibrary;
use crate::problem::Dtype;
use crate::sys::blis::Blis;
use crate::sys::mkl::{CblasNoTrans, CblasRowMajor, CblasTrans, MKLVersion, Mkl};
use crate::sys::openblas::Openblas;

/// Layout, transposes, sizes, alpha, A, B, beta and C, each matrix with its leading dimension.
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

/// The same as lists, then their length and the number of products of each shape.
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
    /// Its batch call crashes on a product with m n k up to this.
    largest_crashing: f64,
    least_threaded_flop: f64,
}

fn table_in(names: &[&str], root_variable: Option<&str>) -> Result<Loaded<Mkl>> {
    // SAFETY: the table was generated from a CBLAS header.
    load(names, root_variable, |library| Ok(unsafe { Mkl::from_library(library) }?))
}

fn require_32_bit_sizes(are_wide: bool) -> Result<()> {
    if are_wide { Err(Error::Unsupported("this build takes 64-bit sizes".into())) } else { Ok(()) }
}

pub fn openblas() -> Result<Opened> {
    let Loaded { table: api, path } = table_in(&["libopenblas.so.0", "libopenblas.so"], None)?;
    // SAFETY: the table was generated from this library's header, and its text is static. `api` keeps it loaded.
    unsafe {
        let own = Openblas::new(&path)?;
        let (set, config) = (
            *function!(own, openblas_set_num_threads)?,
            status_name(function!(own, openblas_get_config)?(), 0),
        );
        require_32_bit_sizes(config.contains("USE64BITINT"))?;
        let set_threads = Box::new(move |threads| set(threads as c_int));
        // Up to 0.3.34, a build for several CPUs takes the offset of a small-matrix kernel for its address.
        let patch = config
            .strip_prefix("OpenBLAS 0.3.")
            .and_then(|rest| rest.split([' ', '.']).next()?.parse::<u32>().ok());
        let is_affected = config.contains("DYNAMIC_ARCH") && patch.is_some_and(|patch| patch <= 34);
        let largest_crashing = if is_affected { 1e6 } else { 0.0 };
        let gemms = Cblas {
            api,
            bf16: own.cblas_sbgemm.ok(),
            f16: own.cblas_shgemm.ok(),
            set_threads,
            largest_crashing,
            least_threaded_flop: 0.0,
        };
        Ok((
            Box::new(gemms),
            LoadedLibrary::on_cpu(config.trim().trim_start_matches("OpenBLAS ").into(), &path),
        ))
    }
}

pub fn mkl() -> Result<Opened> {
    let Loaded { table: api, path } =
        table_in(&["libmkl_rt.so.3", "libmkl_rt.so.2", "libmkl_rt.so"], Some("MKLROOT"))?;
    require_32_bit_sizes(std::env::var("MKL_INTERFACE_LAYER").is_ok_and(|layer| layer.contains("ILP64")))?;
    // SAFETY: it fills the plain struct, with static text.
    unsafe {
        let (set, mut own) = (*function!(api, MKL_Set_Num_Threads_Local)?, std::mem::zeroed::<MKLVersion>());
        function!(api, MKL_Get_Version)?(&mut own);
        let version = format!(
            "{}.{}, kernels for {}",
            own.MajorVersion,
            own.UpdateVersion,
            status_name(own.Processor, 0).trim()
        );
        let [bf16, f16] =
            [&api.cblas_gemm_bf16bf16f32, &api.cblas_gemm_f16f16f32].map(|call| call.as_ref().ok().copied());
        let set_threads = Box::new(move |threads| _ = set(threads as c_int));
        Ok((
            Box::new(Cblas { api, bf16, f16, set_threads, largest_crashing: 0.0, least_threaded_flop: 0.0 }),
            LoadedLibrary::on_cpu(version, &path),
        ))
    }
}

pub fn blis() -> Result<Opened> {
    let Loaded { table: api, path } =
        table_in(&["libblis-mt.so.5", "libblis-mt.so.4", "libblis.so.4", "libblis.so"], None)?;
    // SAFETY: as in `openblas`.
    unsafe {
        let own = Blis::new(&path)?;
        function!(own, bli_init)?();
        require_32_bit_sizes(function!(own, bli_info_get_blas_int_type_size)?() != 32)?;
        let kernels = status_name(function!(own, bli_arch_string)?(function!(own, bli_arch_query_id)?()), 0);
        let version =
            format!("{}, kernels for {kernels}", status_name(function!(own, bli_info_get_version_str)?(), 0));
        let set = *function!(own, bli_thread_set_num_threads)?;
        let set_threads = Box::new(move |threads| set(threads as i64));
        // It starts its threads for every call, however small.
        Ok((
            Box::new(Cblas {
                api,
                bf16: None,
                f16: None,
                set_threads,
                largest_crashing: 0.0,
                least_threaded_flop: 1e7,
            }),
            LoadedLibrary::on_cpu(version, &path),
        ))
    }
}

fn transposes(call: &Call) -> [u32; 2] {
    [call.trans_a, call.trans_b].map(|is_transposed| if is_transposed { CblasTrans } else { CblasNoTrans })
}

/// A `Gemm` has no size that 32 bits do not hold.
fn sizes(call: &Call) -> [c_int; 6] {
    [call.m, call.n, call.k, call.leading.a, call.leading.b, call.leading.c].map(|size| size as c_int)
}

fn kernel<Input: 'static, Sum: Copy + Send + Sync + 'static>(
    gemm: GemmCall<Input, Sum>,
    call: &Call,
    scalar: fn(f64) -> Sum,
) -> Kernel {
    let ([trans_a, trans_b], [m, n, k, lda, ldb, ldc]) = (transposes(call), sizes(call));
    let [alpha, beta] = [call.alpha, call.beta].map(scalar);
    Kernel::new(move |_, at, _| {
        let (a, b, c) = (at.operands.a.cast(), at.operands.b.cast(), at.operands.c.cast());
        // SAFETY: as for `Kernel`.
        unsafe { gemm(CblasRowMajor, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc) };
        Ok(())
    })
}

fn batch<T: 'static>(gemm: BatchCall<T>, problems: &[(Call, Located)], scalar: fn(f64) -> T) -> Batch {
    let calls = || problems.iter().map(|(call, _)| call);
    let trans = [0, 1].map(|at| Vec::from_iter(calls().map(|call| transposes(call)[at])));
    let sizes = [0, 1, 2, 3, 4, 5].map(|at| Vec::from_iter(calls().map(|call| sizes(call)[at])));
    let (alphas, betas): (Vec<_>, Vec<_>) =
        calls().map(|call| (scalar(call.alpha), scalar(call.beta))).unzip();
    let counts = Vec::from_iter(problems.iter().map(|(_, problem)| problem.gemm.count() as c_int));
    let products = || {
        problems.iter().flat_map(|(_, problem)| (0..problem.gemm.count()).map(|index| problem.product(index)))
    };
    let addresses = [0, 1, 2].map(|at| Vec::from_iter(products().map(|own| own.into_array()[at])));
    Box::new(move || {
        let ([trans_a, trans_b], [m, n, k, lda, ldb, ldc]) =
            (trans.each_ref().map(|list| list.as_ptr()), sizes.each_ref().map(|list| list.as_ptr()));
        let [a, b, c] = addresses.each_ref().map(|list| list.as_ptr().cast_mut());
        let (alpha, beta, shapes) = (alphas.as_ptr(), betas.as_ptr(), counts.len() as c_int);
        // SAFETY: as for `Batch`. The lists are whole, and are only read.
        unsafe {
            gemm(
                CblasRowMajor,
                trans_a,
                trans_b,
                m,
                n,
                k,
                alpha,
                a.cast(),
                lda,
                b.cast(),
                ldb,
                beta,
                c.cast(),
                ldc,
                shapes,
                counts.as_ptr(),
            )
        };
        Ok(())
    })
}

impl Gemms for Cblas {
    fn set_threads(&self, threads: usize) {
        (self.set_threads)(threads);
    }

    fn is_worth_threads(&self, flop: f64) -> bool {
        flop >= self.least_threaded_flop
    }

    fn prepare(&self, call: &Call, _: Setting) -> Result<Kernel> {
        call.require_plain(&Dtype::ALL)?;
        let narrow =
            |gemm: Option<_>| gemm.map(|gemm| kernel(gemm, call, |x| x as f32)).ok_or_else(|| call.lacking());
        match call.input {
            Dtype::F64 => Ok(kernel(*function!(self.api, cblas_dgemm)?, call, |x| x)),
            Dtype::Bf16 => narrow(self.bf16),
            Dtype::F16 => narrow(self.f16),
            _ => Ok(kernel(*function!(self.api, cblas_sgemm)?, call, |x| x as f32)),
        }
    }

    fn prepare_batch(&self, problems: &[(Call, Located)]) -> Result<Batch> {
        problems.iter().try_for_each(|(call, _)| call.require_plain(&[Dtype::F32, Dtype::F64]))?;
        if problems.iter().any(|(_, problem)| problem.gemm.flop_of_one() / 2.0 <= self.largest_crashing) {
            return Err(Error::Unsupported("this version's batch call crashes on small products".into()));
        }
        // A call for each pair of transposes, since BLIS gives all products those of one.
        let mut problems = problems.to_vec();
        problems.sort_by_key(|(call, _)| transposes(call));
        let of_kind = |alike: &[(Call, Located)]| {
            Ok(match alike[0].0.input {
                Dtype::F64 => batch(*function!(self.api, cblas_dgemm_batch)?, alike, |x| x),
                _ => batch(*function!(self.api, cblas_sgemm_batch)?, alike, |x| x as f32),
            })
        };
        let calls = problems
            .chunk_by(|x, y| transposes(&x.0) == transposes(&y.0))
            .map(of_kind)
            .collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move || calls.iter().try_for_each(|call| call())))
    }
}

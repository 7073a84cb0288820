//! hipBLASLt and cuBLASLt. They have one interface under two prefixes.

use super::blas::Blas;
use super::cublas;
use crate::arch::Vendor;
use crate::device::gpu::Runtime;
use crate::device::loader;
use crate::error::{Error, Result};

/// No library offers as many for one shape.
const MOST_SOLUTIONS: usize = 2048;
/// Enough for the kernels that share k among all of an MI300's units.
const AMD_WORKSPACE_BYTES: usize = 76 << 20;

pub fn load(runtime: &Runtime) -> Result<Box<dyn Blas>> {
    Ok(match runtime.vendor {
        Vendor::Amd => {
            let soname = match runtime.version()?.0 {
                // Before that, its types were numbered otherwise.
                ..=5 => return Err(Error::Unsupported("it takes ROCm 6 or later".into())),
                6 => "libhipblaslt.so.0",
                _ => "libhipblaslt.so.1",
            };
            Box::new(hipblaslt::Lt::load(runtime, &[soname.into()], &loader::beside(&runtime.path))?)
        }
        Vendor::Nvidia => Box::new(cublaslt::Lt::load(runtime, &cublas::sonames("cublasLt", runtime)?, &[])?),
    })
}

macro_rules! library {
    ($module:ident, $table:ident, $name:ident, $NAME:ident, $R:ident, $workspace_bytes:expr, $version:expr) => {
        mod $module {
            pastey::paste! {
                use std::ffi::c_void;
                use std::path::{Path, PathBuf};
                use std::{mem, ptr};

                use super::*;
                use crate::bindings::$module as api;
                use crate::contender::blas::{ColumnMajor, Handle, Solution, compute_type, stored_type};
                use crate::device::gpu::Stream;
                use crate::device::loader::{Loaded, checked, function};
                use crate::device::{Buffer, Shared};

                #[derive(Clone, Copy)]
                struct Api(&'static api::$table);

                pub struct Lt {
                    api: Api,
                    path: PathBuf,
                }

                struct LtHandle {
                    raw: Owned<api::[<$name LtHandle_t>]>,
                    workspace: Buffer<u32>,
                    stream: *mut c_void,
                    api: Api,
                }

                impl Api {
                    fn check(self, function: &str, status: u32) -> Result<()> {
                        if status == api::[<$NAME _STATUS_SUCCESS>] {
                            return Ok(());
                        }
                        // hipBLASLt calls a product invalid where it has no kernel to offer.
                        let is_unsupported = status == api::[<$NAME _STATUS_NOT_SUPPORTED>]
                            || (status == api::[<$NAME _STATUS_INVALID_VALUE>] && function == "hipblasLtMatmulAlgoGetHeuristic");
                        Err(Error::returned(function, &format!("status {status}"), is_unsupported))
                    }

                    fn new_handle(self) -> Result<Owned<api::[<$name LtHandle_t>]>> {
                        // SAFETY: the first function writes one handle, which the second destroys.
                        unsafe { owned!(self, [<$name LtCreate>](), [<$name LtDestroy>]) }
                    }

                    fn product(self, call: &ColumnMajor) -> Result<Owned<api::[<$name LtMatmulDesc_t>]>> {
                        let compute = [api::[<$NAME _COMPUTE_32F>], api::[<$NAME _COMPUTE_32F_FAST_TF32>], api::[<$NAME _COMPUTE_64F>]];
                        let scalars = [api::[<$R _32F>], api::[<$R _32F>], api::[<$R _64F>]];
                        let operations = call.operations(api::[<$NAME _OP_N>], api::[<$NAME _OP_T>]);
                        let attributes = [api::[<$NAME LT_MATMUL_DESC_TRANSA>], api::[<$NAME LT_MATMUL_DESC_TRANSB>]];
                        // SAFETY: as in `new_handle`; each attribute has the type that the library documents.
                        unsafe {
                            let product = owned!(
                                self,
                                [<$name LtMatmulDescCreate>](compute_type(call.dtype, compute), compute_type(call.dtype, scalars)),
                                [<$name LtMatmulDescDestroy>]
                            )?;
                            for (attribute, (value, size)) in attributes.into_iter().zip(operations.each_ref().map(sized)) {
                                checked!(self, self.0, [<$name LtMatmulDescSetAttribute>](product.raw, attribute, value, size))?;
                            }
                            Ok(product)
                        }
                    }

                    /// Of A, B and C.
                    fn layouts(self, call: &ColumnMajor, count: i32) -> Result<[Owned<api::[<$name LtMatrixLayout_t>]>; 3]> {
                        let stored = stored_type(call.dtype, [api::[<$R _32F>], api::[<$R _16F>], api::[<$R _16BF>], api::[<$R _64F>]]);
                        let layout = |rows: i32, cols: i32, is_transposed: bool, leading: i32, stride: i64| {
                            let [rows, cols] = if is_transposed { [cols, rows] } else { [rows, cols] }.map(|size| size as u64);
                            // SAFETY: as in `product`.
                            unsafe {
                                let layout = owned!(
                                    self,
                                    [<$name LtMatrixLayoutCreate>](stored, rows, cols, leading.into()),
                                    [<$name LtMatrixLayoutDestroy>]
                                )?;
                                for (attribute, (value, size)) in [
                                    (api::[<$NAME LT_MATRIX_LAYOUT_BATCH_COUNT>], sized(&count)),
                                    (api::[<$NAME LT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET>], sized(&stride)),
                                ] {
                                    checked!(self, self.0, [<$name LtMatrixLayoutSetAttribute>](layout.raw, attribute, value, size))?;
                                }
                                Ok::<_, Error>(layout)
                            }
                        };
                        let &ColumnMajor { m, n, k, transposes: [trans_a, trans_b], leading: ld, strides, .. } = call;
                        Ok([
                            layout(m, k, trans_a, ld.a, strides.a)?,
                            layout(k, n, trans_b, ld.b, strides.b)?,
                            layout(m, n, false, ld.c, strides.c)?,
                        ])
                    }
                }

                impl Lt {
                    pub fn load(runtime: &Runtime, names: &[String], first: &[PathBuf]) -> Result<Self> {
                        let bind = |library| {
                            runtime.require_shared_with(&library)?;
                            // SAFETY: the library has the name of the one that the bindings describe.
                            Ok(unsafe { api::$table::from_library(library)? })
                        };
                        let Loaded { table, path } = loader::load(runtime.vendor, names, first, bind)?;
                        Ok(Self { api: Api(table), path })
                    }
                }

                impl Blas for Lt {
                    fn version(&self) -> Result<String> {
                        let read: fn(Api) -> Result<String> = $version;
                        read(self.api)
                    }

                    fn path(&self) -> &Path {
                        &self.path
                    }

                    fn handle(&self, device: &Shared, stream: &Stream) -> Result<Box<dyn Handle>> {
                        let (api, workspace) = (self.api, Buffer::new(device, $workspace_bytes / 4)?);
                        Ok(Box::new(LtHandle { raw: api.new_handle()?, workspace, stream: stream.handle(), api }))
                    }
                }

                impl Handle for LtHandle {
                    fn solutions(&self, call: &ColumnMajor, count: i32, most: usize) -> Result<Vec<Solution>> {
                        let (api, product, [a, b, c]) = (self.api, self.api.product(call)?, self.api.layouts(call, count)?);
                        let (workspace_bytes, mut found) = ($workspace_bytes as u64, 0);
                        // SAFETY: as in `layouts`; zero is valid for every field of a result, and the last call
                        // is told how many there is room for.
                        let results = unsafe {
                            let wish = owned!(api, [<$name LtMatmulPreferenceCreate>](), [<$name LtMatmulPreferenceDestroy>])?;
                            let (attribute, (value, size)) = (api::[<$NAME LT_MATMUL_PREF_MAX_WORKSPACE_BYTES>], sized(&workspace_bytes));
                            checked!(api, api.0, [<$name LtMatmulPreferenceSetAttribute>](wish.raw, attribute, value, size))?;
                            let mut results = vec![mem::zeroed(); most.min(MOST_SOLUTIONS)];
                            checked!(api, api.0, [<$name LtMatmulAlgoGetHeuristic>](
                                self.raw.raw, product.raw, a.raw, b.raw, c.raw, c.raw, wish.raw,
                                results.len() as i32, results.as_mut_ptr(), &mut found
                            ))?;
                            results
                        };
                        let usable = results.iter().take(found as usize).filter(|result| result.state == api::[<$NAME _STATUS_SUCCESS>]);
                        Ok(usable.map(|result| Solution::holding(&result.algo)).collect())
                    }

                    unsafe fn solve(&self, call: &ColumnMajor, count: i32, solution: &Solution) -> Result<()> {
                        let (api, product, [a, b, c], at) = (self.api, self.api.product(call)?, self.api.layouts(call, count)?, call.at);
                        // SAFETY: the caller's promise. Scalars and descriptions are read before the call returns,
                        // and the workspace serves this stream alone.
                        unsafe {
                            checked!(api, api.0, [<$name LtMatmul>](
                                self.raw.raw, product.raw, call.alpha.as_ptr(), at.a, a.raw, at.b, b.raw,
                                call.beta.as_ptr(), at.c, c.raw, at.c, c.raw, solution.as_ptr(),
                                self.workspace.as_ptr().cast(), $workspace_bytes, self.stream.cast()
                            ))
                        }
                    }
                }
            }
        }
    };
}

/// One of a library's objects, with the function that destroys it.
struct Owned<Raw: Copy> {
    raw: Raw,
    destroy: unsafe extern "C" fn(Raw) -> u32,
}

impl<Raw: Copy> Drop for Owned<Raw> {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the object.
        unsafe { (self.destroy)(self.raw) };
    }
}

macro_rules! owned {
    ($api:expr, $create:ident($($argument:expr),*), $destroy:ident) => {{
        let (mut raw, destroy) = (ptr::null_mut(), *function!($api.0, $destroy)?);
        checked!($api, $api.0, $create(&mut raw $(, $argument)*)).map(|()| Owned { raw, destroy })
    }};
}

fn sized<T>(value: &T) -> (*const std::ffi::c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

library!(hipblaslt, HipblasLt, hipblas, HIPBLAS, HIP_R, AMD_WORKSPACE_BYTES, |api| {
    let (handle, mut version) = (api.new_handle()?, 0);
    // SAFETY: the handle is alive, and the call writes one integer.
    unsafe { checked!(api, api.0, hipblasLtGetVersion(handle.raw, &mut version))? };
    Ok(format!("{}.{}.{}", version / 100_000, version / 100 % 1000, version % 100))
});

library!(cublaslt, CublasLt, cublas, CUBLAS, CUDA_R, cublas::WORKSPACE_BYTES, |api| {
    // SAFETY: it takes no arguments.
    let version = unsafe { function!(api.0, cublasLtGetVersion)?() };
    Ok(format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100))
});

//! hipBLASLt and cuBLASLt. They have one interface under two prefixes.

use super::cublas;
use super::interface::{Blas, ColumnMajor};
use crate::arch::Vendor;
use crate::backend::gpu::Runtime;
use crate::backend::loader;
use crate::error::{Error, Result};
use crate::harness::implementation::owned::{Owned, owned};
use crate::problem::{Activation, Bias, Dtype};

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

/// Their bias has a value for each row of the column-major C. cuBLASLt takes a stride between biases, but no suite or
/// log has one, so it is never set.
fn require_their_bias(call: &ColumnMajor, count: i32, has_any_fp8_bias: bool) -> Result<()> {
    let why = match call.bias {
        Some(bias) if bias.kind != Bias::PerRow => "the library has no bias in this direction",
        Some(bias) if bias.stride != 0 && count > 1 => {
            "the library is given one bias for all the products of a call"
        }
        Some(_) if !has_any_fp8_bias && call.dtype.is_fp8() && call.types.c.bytes() != 2 => {
            "with fp8 the library takes only a bias of 16 bits, and this one has C's type"
        }
        _ => return Ok(()),
    };
    Err(Error::Unsupported(why.into()))
}

macro_rules! library {
    (
        $module:ident, $table:ident, $name:ident, $NAME:ident, $R:ident, $workspace_bytes:expr,
        more_types: [$($dtype:ident: $type:ident),*], reads_fp8_c: $reads_fp8_c:expr, has_indices: $has_indices:expr,
        has_any_fp8_bias: $has_any_fp8_bias:expr, emulations: [$($emulated:ident: $emulation:ident),*],
        $version:expr
    ) => {
        mod $module {
            pastey::paste! {
                use std::ffi::c_void;
                use std::path::{Path, PathBuf};
                use std::{mem, ptr};

                use super::*;
                use crate::sys::$module as api;
                use crate::harness::implementation::blas::interface::{Handle, Judge, Solution, compute_type};
                use crate::backend::gpu::Stream;
                use crate::backend::loader::{Loaded, checked};
                use crate::backend::{Buffer, Shared};

                const TYPES: &[(Dtype, u32)] = &[
                    (Dtype::F32, api::[<$R _32F>]),
                    (Dtype::F16, api::[<$R _16F>]),
                    (Dtype::Bf16, api::[<$R _16BF>]),
                    (Dtype::F64, api::[<$R _64F>]),
                    (Dtype::Fp8, api::[<$R _8F_E4M3>]),
                    (Dtype::Bf8, api::[<$R _8F_E5M2>]),
                    (Dtype::Int8, api::[<$R _8I>]),
                    (Dtype::Int32, api::[<$R _32I>]),
                    $((Dtype::$dtype, api::$type),)*
                ];

                /// The compute type that gives a type's accuracy on narrower matrix cores.
                fn emulation_of(dtype: Dtype) -> Option<u32> {
                    let all: &[(Dtype, u32)] = &[$((Dtype::$emulated, api::$emulation)),*];
                    all.iter().find(|(own, _)| *own == dtype).map(|&(_, compute)| compute)
                }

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
                        self.judge(function, status, false)
                    }

                    fn judge(self, function: &str, status: u32, is_special: bool) -> Result<()> {
                        if status == api::[<$NAME _STATUS_SUCCESS>] {
                            return Ok(());
                        }
                        // hipBLASLt calls a product invalid where it has no kernel to offer.
                        let is_unsupported = match status {
                            api::[<$NAME _STATUS_NOT_SUPPORTED>] => true,
                            api::[<$NAME _STATUS_INVALID_VALUE>] => is_special || function == "hipblasLtMatmulAlgoGetHeuristic",
                            api::[<$NAME _STATUS_ARCH_MISMATCH>] => is_special,
                            _ => false,
                        };
                        Err(Error::returned(function, &format!("status {status}"), is_unsupported))
                    }

                    fn judge_of(self, call: &ColumnMajor) -> Judge<Self> {
                        Judge::of(call, self, Self::judge).excusing_no_depth([call])
                    }

                    fn new_handle(self) -> Result<Owned<api::[<$name LtHandle_t>]>> {
                        // SAFETY: the first function writes one handle, which the second destroys.
                        unsafe { owned!(self, self.0, [<$name LtCreate>](), [<$name LtDestroy>]) }
                    }

                    /// fp8's scales are left unset, which is 1, and so is its fast accumulation, which is off.
                    fn product(self, call: &ColumnMajor, count: i32, is_emulated: bool) -> Result<Owned<api::[<$name LtMatmulDesc_t>]>> {
                        require_their_bias(call, count, $has_any_fp8_bias)?;
                        let compute = [
                            api::[<$NAME _COMPUTE_32F>], api::[<$NAME _COMPUTE_32F_FAST_TF32>],
                            api::[<$NAME _COMPUTE_64F>], api::[<$NAME _COMPUTE_32I>],
                        ];
                        let compute = emulation_of(call.dtype).filter(|_| is_emulated).unwrap_or(compute_type(call.dtype, compute));
                        let scalars = [api::[<$R _32F>], api::[<$R _32F>], api::[<$R _64F>], api::[<$R _32I>]];
                        let [op_a, op_b] = call.operations(api::[<$NAME _OP_N>], api::[<$NAME _OP_T>]);
                        let epilogue = match (call.activation, call.bias.is_some()) {
                            (None, false) => None,
                            (None, true) => Some(api::[<$NAME LT_EPILOGUE_BIAS>]),
                            (Some(Activation::Relu), false) => Some(api::[<$NAME LT_EPILOGUE_RELU>]),
                            (Some(Activation::Relu), true) => Some(api::[<$NAME LT_EPILOGUE_RELU_BIAS>]),
                            (Some(Activation::Gelu), false) => Some(api::[<$NAME LT_EPILOGUE_GELU>]),
                            (Some(Activation::Gelu), true) => Some(api::[<$NAME LT_EPILOGUE_GELU_BIAS>]),
                        };
                        let (judge, of_bias) = (self.judge_of(call), call.types_among(TYPES)?.c);
                        let attributes = [
                            Some((api::[<$NAME LT_MATMUL_DESC_TRANSA>], sized(&op_a))),
                            Some((api::[<$NAME LT_MATMUL_DESC_TRANSB>], sized(&op_b))),
                            epilogue.as_ref().map(|epilogue| (api::[<$NAME LT_MATMUL_DESC_EPILOGUE>], sized(epilogue))),
                            call.bias.as_ref().map(|bias| (api::[<$NAME LT_MATMUL_DESC_BIAS_POINTER>], sized(&bias.at))),
                            call.bias.map(|_| (api::[<$NAME LT_MATMUL_DESC_BIAS_DATA_TYPE>], sized(&of_bias))),
                        ];
                        // SAFETY: as in `new_handle`; each attribute has the type that the library documents.
                        unsafe {
                            let product = owned!(
                                judge,
                                self.0,
                                [<$name LtMatmulDescCreate>](compute, compute_type(call.dtype, scalars)),
                                [<$name LtMatmulDescDestroy>]
                            )?;
                            for (attribute, (value, size)) in attributes.into_iter().flatten() {
                                checked!(judge, self.0, [<$name LtMatmulDescSetAttribute>](product.raw, attribute, value, size))?;
                            }
                            Ok(product)
                        }
                    }

                    /// Of A, B, the C that is read, and the C that is written.
                    fn layouts(self, call: &ColumnMajor, count: i32) -> Result<[Owned<api::[<$name LtMatrixLayout_t>]>; 4]> {
                        let (judge, of) = (self.judge_of(call), call.types_among(TYPES)?);
                        let of_read = if can_read_c(call)? { of.c } else { api::[<$R _16BF>] };
                        let layout = |stored, rows: i32, cols: i32, is_transposed: bool, leading: i32, stride: i64| {
                            let [rows, cols] = if is_transposed { [cols, rows] } else { [rows, cols] }.map(|size| size as u64);
                            // SAFETY: as in `product`.
                            unsafe {
                                let layout = owned!(
                                    judge,
                                    self.0,
                                    [<$name LtMatrixLayoutCreate>](stored, rows, cols, leading.into()),
                                    [<$name LtMatrixLayoutDestroy>]
                                )?;
                                for (attribute, (value, size)) in [
                                    (api::[<$NAME LT_MATRIX_LAYOUT_BATCH_COUNT>], sized(&count)),
                                    (api::[<$NAME LT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET>], sized(&stride)),
                                ] {
                                    checked!(judge, self.0, [<$name LtMatrixLayoutSetAttribute>](layout.raw, attribute, value, size))?;
                                }
                                Ok::<_, Error>(layout)
                            }
                        };
                        let &ColumnMajor { m, n, k, transposes: [trans_a, trans_b], leading: ld, strides, .. } = call;
                        Ok([
                            layout(of.a, m, k, trans_a, ld.a, strides.a)?,
                            layout(of.b, k, n, trans_b, ld.b, strides.b)?,
                            layout(of_read, m, n, false, ld.c, strides.c)?,
                            layout(of.c, m, n, false, ld.c, strides.c)?,
                        ])
                    }
                }

                /// Beside an output of fp8, cuBLASLt reads a C of 16 bits. With beta = 0 it need not be there.
                fn can_read_c(call: &ColumnMajor) -> Result<bool> {
                    match $reads_fp8_c || !call.types.c.is_fp8() {
                        false if !call.beta.is_zero() => Err(Error::Unsupported("the library cannot add to a C of fp8".into())),
                        can_read => Ok(can_read),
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

                impl LtHandle {
                    fn listed(&self, call: &ColumnMajor, count: i32, most: usize, is_emulated: bool) -> Result<Vec<Solution>> {
                        let (api, product) = (self.api, self.api.product(call, count, is_emulated)?);
                        let [a, b, c, d] = api.layouts(call, count)?;
                        let (workspace_bytes, mut found) = ($workspace_bytes as u64, 0);
                        // SAFETY: as in `layouts`; zero is valid for every field of a result, and the last call
                        // is told how many there is room for.
                        let results = unsafe {
                            let wish = owned!(api, api.0, [<$name LtMatmulPreferenceCreate>](), [<$name LtMatmulPreferenceDestroy>])?;
                            let (attribute, (value, size)) = (api::[<$NAME LT_MATMUL_PREF_MAX_WORKSPACE_BYTES>], sized(&workspace_bytes));
                            checked!(api, api.0, [<$name LtMatmulPreferenceSetAttribute>](wish.raw, attribute, value, size))?;
                            let mut results = vec![mem::zeroed(); most.min(MOST_SOLUTIONS)];
                            checked!(api.judge_of(call), api.0, [<$name LtMatmulAlgoGetHeuristic>](
                                self.raw.raw, product.raw, a.raw, b.raw, c.raw, d.raw, wish.raw,
                                results.len() as i32, results.as_mut_ptr(), &mut found
                            ))?;
                            results
                        };
                        let usable = results.iter().take(found as usize).filter(|result| result.state == api::[<$NAME _STATUS_SUCCESS>]);
                        Ok(usable.map(|result| Solution::holding(&result.algo)).collect())
                    }
                }

                impl Handle for LtHandle {
                    /// Where they are too many, up to half are emulated. Older versions and GPUs refuse those.
                    fn solutions(&self, call: &ColumnMajor, count: i32, most: usize) -> Result<Vec<Solution>> {
                        let mut all = self.listed(call, count, most, false)?;
                        let room = (most / 2).max(most.saturating_sub(all.len()));
                        if room > 0 && emulation_of(call.dtype).is_some() {
                            let emulated = self.listed(call, count, room, true).unwrap_or_default();
                            all.truncate(most - emulated.len());
                            all.extend(emulated.into_iter().map(Solution::emulated));
                        }
                        Ok(all)
                    }

                    unsafe fn solve(&self, call: &ColumnMajor, count: i32, solution: &Solution) -> Result<()> {
                        let (api, product) = (self.api, self.api.product(call, count, solution.is_emulated)?);
                        let [a, b, c, d] = api.layouts(call, count)?;
                        let (at, read) = (call.at, if can_read_c(call)? { call.at.c } else { ptr::null_mut() });
                        // SAFETY: the caller's promise. Scalars and descriptions are read before the call returns,
                        // and the workspace serves this stream alone.
                        unsafe {
                            checked!(api.judge_of(call), api.0, [<$name LtMatmul>](
                                self.raw.raw, product.raw, call.alpha.as_ptr(), at.a, a.raw, at.b, b.raw,
                                call.beta.as_ptr(), read, c.raw, at.c, d.raw, solution.as_ptr(),
                                self.workspace.as_ptr().cast(), $workspace_bytes, self.stream.cast()
                            ))
                        }
                    }

                    fn index_of(&self, solution: &Solution) -> Option<i32> {
                        $has_indices.then(|| solution.first_int())
                    }
                }
            }
        }
    };
}

fn sized<T>(value: &T) -> (*const std::ffi::c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

library!(
    hipblaslt, HipblasLt, hipblas, HIPBLAS, HIP_R, AMD_WORKSPACE_BYTES,
    more_types: [Fp8Fnuz: HIP_R_8F_E4M3_FNUZ, Bf8Fnuz: HIP_R_8F_E5M2_FNUZ], reads_fp8_c: true, has_indices: true,
    has_any_fp8_bias: true, emulations: [],
    |api| {
        let (handle, mut version, mut revision) = (api.new_handle()?, 0, [0; 256]);
        // SAFETY: the handle is alive. The first call writes one integer, and the second the name of a commit, for
        // which that is ample room.
        unsafe {
            checked!(api, api.0, hipblasLtGetVersion(handle.raw, &mut version))?;
            _ = checked!(api, api.0, hipblasLtGetGitRevision(handle.raw, revision.as_mut_ptr()));
        }
        let number = format!("{}.{}.{}", version / 100_000, version / 100 % 1000, version % 100);
        let revision = loader::text_of(&revision);
        Ok(if revision.is_empty() { number } else { format!("{number}-{revision}") })
    }
);

library!(
    cublaslt, CublasLt, cublas, CUBLAS, CUDA_R, cublas::WORKSPACE_BYTES,
    more_types: [], reads_fp8_c: false, has_indices: false,
    has_any_fp8_bias: false,
    emulations: [F32: CUBLAS_COMPUTE_32F_EMULATED_16BFX9, F64: CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT],
    |api| {
        // SAFETY: it takes no arguments.
        let version = unsafe { loader::function!(api.0, cublasLtGetVersion)?() };
        Ok(format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100))
    }
);

//! CLBlast, the baseline on OpenCL: a call for each product, or a strided batched call for each shape.

use std::ptr;
use std::sync::Arc;

use super::blas::interface::ColumnMajor;
use super::context::downcast;
use super::ffi::call;
use super::{
    CallsByVariant, Clock, Context, GemmTask, Implementation, Implementations, Install, Library,
    LoadedLibrary, NetworkTask, Preferences, PreparedCall, RunsOn, Support, Variants, list, network,
};
use crate::backend::loader::{self, Loaded};
use crate::backend::opencl::{OpenCl, Segment};
use crate::backend::{DeviceInfo, Queue};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::workload::Suite;
use crate::problem::{Dtype, Operands};
use crate::sys::clblast::{self as header, *};

const LIBRARY: Library = Library {
    name: "CLBlast",
    runs_on: RunsOn::OpenCl,
    install: Install::Instructions(
        "Install CLBlast 1.4 or later (package libclblast1), or put it on LD_LIBRARY_PATH",
    ),
};

struct ClblastBaseline {
    is_batched: bool,
}

pub fn implementations() -> Implementations {
    list([false, true].map(|is_batched| ClblastBaseline { is_batched }))
}

fn open(context: &Context) -> Result<&Clblast> {
    let device =
        downcast(&context.queue.device).ok_or_else(|| Error::Unsupported("CLBlast needs OpenCL".into()))?;
    context.load_once(LIBRARY.name, || Clblast::load(&device, &context.queue))
}

impl Implementation for ClblastBaseline {
    fn name(&self) -> String {
        if self.is_batched { "clblast-batched" } else { "clblast-loop" }.into()
    }

    fn library(&self) -> Option<Library> {
        Some(LIBRARY)
    }

    fn probe(&self, context: &Context) -> Result<LoadedLibrary> {
        Ok(open(context)?.library.clone())
    }

    fn supports(&self, suite: &Suite, _: &DeviceInfo) -> Support {
        Support::when(!(self.is_batched && suite.has_networks()))
    }

    fn prepare_gemms<'a>(&self, context: &'a Context, task: GemmTask) -> Result<CallsByVariant<'a>> {
        task.on_each_copy(|problems| open(context)?.prepare(self.is_batched, problems))
    }

    fn prepare_network<'a>(
        &self,
        context: &'a Context,
        task: &NetworkTask,
        preferences: &Preferences,
    ) -> Result<Variants<'a>> {
        network::on_gemms(self, false, context, task, preferences)
    }
}

#[derive(Clone, Copy)]
struct Api(&'static header::Clblast);

struct Clblast {
    api: Api,
    device: Arc<OpenCl>,
    queue: Arc<Queue>,
    library: LoadedLibrary,
}

/// An operand as a buffer, and an offset in elements.
struct Matrix {
    buffer: cl_mem,
    offset: usize,
    _sub_buffer: Option<Segment>,
}

struct Call {
    product: ColumnMajor,
    count: usize,
    matrices: Operands<Matrix>,
}

struct Calls<'a> {
    library: &'a Clblast,
    calls: Vec<Call>,
    /// Without this buffer, each call that pads its operands would allocate one.
    scratch: Segment,
}

impl Api {
    fn check(self, function: &str, status: CLBlastStatusCode) -> Result<()> {
        match status {
            header::CLBlastSuccess => Ok(()),
            header::CLBlastNoDoublePrecision => Err(Error::Unsupported("the device has no f64".into())),
            _ => Err(Error::from_status(function, &format!("status {status}"), false)),
        }
    }
}

/// The layout and the transposes, and then m, n, k and the leading dimensions.
fn arguments(product: &ColumnMajor) -> ([u32; 3], [usize; 6]) {
    let [trans_a, trans_b] = product.operations(CLBlastTransposeNo, CLBlastTransposeYes);
    ([CLBlastLayoutColMajor, trans_a, trans_b], product.sizes().map(|size| size as usize))
}

impl Clblast {
    fn load(device: &Arc<OpenCl>, queue: &Arc<Queue>) -> Result<Self> {
        // SAFETY: the table was generated from the library's header.
        let bind = |library| Ok(unsafe { header::Clblast::from_library(library) }?);
        let Loaded { table, path } =
            loader::load(None, &["libclblast.so.1".into(), "libclblast.so".into()], &[], bind)?;
        let library = LoadedLibrary::new(LoadedLibrary::version_in_name("libclblast.so."), &path);
        Ok(Self { api: Api(table), device: device.clone(), queue: queue.clone(), library })
    }

    /// CLBlast copies an operand that has an offset, so each operand gets a sub-buffer if the driver allows it.
    fn matrix(&self, start: *const u8, elements: usize, dtype: Dtype) -> Result<Matrix> {
        let (whole, offset) = self.device.locate(start, elements * dtype.bytes())?;
        // SAFETY: the operands outlive the prepared call.
        let sub_buffer = unsafe { Segment::sub_buffer(whole, offset, elements * dtype.bytes()) }.ok();
        let (buffer, offset) =
            sub_buffer.as_ref().map_or((whole, offset / dtype.bytes()), |sub| (sub.buffer(), 0));
        Ok(Matrix { buffer: buffer.cast(), offset, _sub_buffer: sub_buffer })
    }

    fn call(&self, problem: &BoundProblem, index: usize, count: usize) -> Result<Call> {
        let product = ColumnMajor::of(problem, index);
        product.require_classic("CLBlast")?;
        let lacking = match product.dtype {
            _ if product.k == 0 => Some("product with k = 0".into()),
            Dtype::F32 | Dtype::Tf32 | Dtype::F64 => None,
            other => Some(format!("{other} that it sums in a wider type")),
        };
        lacking.map_or(Ok(()), |what: String| Err(Error::Unsupported(format!("CLBlast has no {what}"))))?;
        let gemm = problem.gemm.with(problem.gemm.product().count(count))?.in_order(true);
        let all = product.ptrs.zip(gemm.elements());
        let Operands { a, b, c } =
            all.map(|(start, elements)| self.matrix(start.cast(), elements, product.dtype));
        Ok(Call { product, count, matrices: Operands { a: a?, b: b?, c: c? } })
    }

    fn scratch_bytes(&self, Call { product, matrices, .. }: &Call) -> Result<usize> {
        let ([layout, trans_a, trans_b], [m, n, k, lda, ldb, ldc]) = arguments(product);
        let Operands { a, b, c } = matrices.as_ref().map(|matrix| matrix.offset);
        let (mut queue, mut bytes) = (self.queue.stream().cast(), 0);
        // SAFETY: the queue is alive, and the call writes one number.
        unsafe {
            match product.dtype {
                Dtype::F64 => call!(self.api.CLBlastDGemmTempBufferSize(
                    layout, trans_a, trans_b, m, n, k, a, lda, b, ldb, c, ldc, &mut queue, &mut bytes
                ))?,
                _ => call!(self.api.CLBlastSGemmTempBufferSize(
                    layout, trans_a, trans_b, m, n, k, a, lda, b, ldb, c, ldc, &mut queue, &mut bytes
                ))?,
            }
        }
        Ok(bytes)
    }

    fn prepare(&self, is_batched: bool, problems: &[BoundProblem]) -> Result<Calls<'_>> {
        if is_batched && problems.iter().all(|problem| problem.gemm.count() == 1) {
            return Err(Error::Unsupported("no two products have the same shape".into()));
        }
        let calls = problems.iter().flat_map(|problem| {
            let (calls, per_call) =
                if is_batched { (1, problem.gemm.count()) } else { (problem.gemm.count(), 1) };
            (0..calls).map(move |index| self.call(problem, index, per_call))
        });
        let calls = calls.collect::<Result<Vec<_>>>()?;
        let bytes =
            calls.iter().try_fold(0, |max, call| self.scratch_bytes(call).map(|bytes| bytes.max(max)))?;
        Ok(Calls { library: self, calls, scratch: self.device.unpooled_buffer(bytes)? })
    }
}

impl PreparedCall for Calls<'_> {
    fn call(&self) -> Result<()> {
        let (api, scratch) = (self.library.api, self.scratch.buffer().cast());
        let (mut queue, no_event) = (self.library.queue.stream().cast(), ptr::null_mut());
        self.calls.iter().try_for_each(|Call { product, count, matrices: Operands { a, b, c } }| {
            let ([layout, trans_a, trans_b], [m, n, k, lda, ldb, ldc]) = arguments(product);
            let strides = product.strides.map(|stride| stride as usize);
            macro_rules! gemm {
                ($plain:ident, $batched:ident) => {{
                    let (alpha, beta) = (*product.alpha.as_ptr(), *product.beta.as_ptr());
                    match count {
                        1 => call!(api.$plain(
                            layout, trans_a, trans_b, m, n, k, alpha, a.buffer, a.offset, lda, b.buffer,
                            b.offset, ldb, beta, c.buffer, c.offset, ldc, &mut queue, no_event, scratch
                        )),
                        _ => call!(api.$batched(
                            layout, trans_a, trans_b, m, n, k, alpha, a.buffer, a.offset, lda, strides.a,
                            b.buffer, b.offset, ldb, strides.b, beta, c.buffer, c.offset, ldc, strides.c,
                            *count, &mut queue, no_event
                        )),
                    }
                }};
            }
            // SAFETY: `BoundProblem::all` checked every product against buffers on this device, which outlive `self`. The
            // scalars are of the product's type.
            unsafe {
                match product.dtype {
                    Dtype::F64 => gemm!(CLBlastDgemmWithTempBuffer, CLBlastDgemmStridedBatched),
                    _ => gemm!(CLBlastSgemmWithTempBuffer, CLBlastSgemmStridedBatched),
                }
            }
        })
    }

    fn clock(&self) -> Clock<'_> {
        Clock::WallWithSync(&self.library.queue)
    }
}

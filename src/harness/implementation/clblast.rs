//! CLBlast, the baseline on OpenCL: a call for each product, or a strided batched call for each shape.

use std::ptr;
use std::sync::Arc;

use super::blas::interface::ColumnMajor;
use super::context::downcast;
use super::{
    Clock, Context, GemmTask, Implementation, Implementations, Install, Library, LoadedLibrary, NetworkTask,
    Preferences, PreparedCall, Rotating, RunsOn, Support, Variants, list, network,
};
use crate::backend::DeviceInfo;
use crate::backend::Queue;
use crate::backend::loader::{self, Loaded, checked};
use crate::backend::opencl::{OpenCl, Segment};
use crate::error::{Error, Result};
use crate::exec::Located;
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

    fn prepare_gemms<'a>(&self, context: &'a Context, task: GemmTask) -> Result<Rotating<'a>> {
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

struct Clblast {
    api: &'static header::Clblast,
    device: Arc<OpenCl>,
    queue: Arc<Queue>,
    library: LoadedLibrary,
}

/// An operand as a buffer, and an offset in elements.
struct Matrix {
    buffer: cl_mem,
    offset: usize,
    _own: Option<Segment>,
}

struct Call {
    product: ColumnMajor,
    count: usize,
    at: Operands<Matrix>,
}

struct Calls<'a> {
    library: &'a Clblast,
    calls: Vec<Call>,
    /// Without it, each call that pads its operands would allocate.
    scratch: Segment,
}

/// Calls the f32 or the f64 function, whose arguments start alike.
macro_rules! of_type {
    ($library:expr, $product:expr, $single:ident | $double:ident($($argument:expr),*)) => {{
        let [trans_a, trans_b] = $product.operations(CLBlastTransposeNo, CLBlastTransposeYes);
        let ([m, n, k, ..], layout) = ($product.sizes().map(|size| size as usize), CLBlastLayoutColMajor);
        match $product.dtype {
            Dtype::F64 => checked!($library, $library.api, $double(layout, trans_a, trans_b, m, n, k, $($argument),*)),
            _ => checked!($library, $library.api, $single(layout, trans_a, trans_b, m, n, k, $($argument),*)),
        }
    }};
}

impl Clblast {
    fn load(device: &Arc<OpenCl>, queue: &Arc<Queue>) -> Result<Self> {
        // SAFETY: the table was generated from the library's header.
        let bind = |library| Ok(unsafe { header::Clblast::from_library(library) }?);
        let Loaded { table, path } =
            loader::load(None, &["libclblast.so.1".into(), "libclblast.so".into()], &[], bind)?;
        let library = LoadedLibrary::new(LoadedLibrary::version_in_name("libclblast.so."), &path);
        Ok(Self { api: table, device: device.clone(), queue: queue.clone(), library })
    }

    fn check(&self, function: &str, status: CLBlastStatusCode) -> Result<()> {
        match status {
            header::CLBlastSuccess => Ok(()),
            header::CLBlastNoDoublePrecision => Err(Error::Unsupported("the device has no f64".into())),
            _ => Err(Error::returned(function, &format!("status {status}"), false)),
        }
    }

    /// It copies an operand that has an offset, so each gets a buffer of its own where the driver allows that.
    fn matrix(&self, start: *const u8, elements: usize, dtype: Dtype) -> Result<Matrix> {
        let (whole, offset) = self.device.locate(start, elements * dtype.bytes())?;
        // SAFETY: the operands outlast the implementation.
        let own = unsafe { Segment::within(whole, offset, elements * dtype.bytes()) }.ok();
        let (buffer, offset) = own.as_ref().map_or((whole, offset / dtype.bytes()), |own| (own.buffer(), 0));
        Ok(Matrix { buffer: buffer.cast(), offset, _own: own })
    }

    fn call(&self, run: &Located, index: usize, count: usize) -> Result<Call> {
        let product = ColumnMajor::of(run, index);
        product.require_classic("CLBlast")?;
        let lacking = match product.dtype {
            _ if product.k == 0 => Some("product with k = 0".into()),
            Dtype::F32 | Dtype::Tf32 | Dtype::F64 => None,
            other => Some(format!("{other} that it sums in a wider type")),
        };
        lacking.map_or(Ok(()), |what: String| Err(Error::Unsupported(format!("CLBlast has no {what}"))))?;
        let gemm = run.gemm.with(run.gemm.product().count(count))?.in_order(true);
        let all = product.at.zip(gemm.elements());
        let Operands { a, b, c } =
            all.map(|(start, elements)| self.matrix(start.cast(), elements, product.dtype));
        Ok(Call { product, count, at: Operands { a: a?, b: b?, c: c? } })
    }

    fn scratch_bytes(&self, Call { product, at, .. }: &Call) -> Result<usize> {
        let (ld, mut queue, mut bytes) =
            (product.leading.map(|own| own as usize), self.queue.stream().cast(), 0);
        // SAFETY: the queue is alive, and the call writes one number.
        unsafe {
            of_type!(
                self,
                product,
                CLBlastSGemmTempBufferSize
                    | CLBlastDGemmTempBufferSize(
                        at.a.offset,
                        ld.a,
                        at.b.offset,
                        ld.b,
                        at.c.offset,
                        ld.c,
                        &mut queue,
                        &mut bytes
                    )
            )?;
        }
        Ok(bytes)
    }

    fn prepare(&self, is_batched: bool, runs: &[Located]) -> Result<Calls<'_>> {
        if is_batched && runs.iter().all(|run| run.gemm.count() == 1) {
            return Err(Error::Unsupported("no two products have the same shape".into()));
        }
        let calls = runs.iter().flat_map(|run| {
            let (calls, each) = if is_batched { (1, run.gemm.count()) } else { (run.gemm.count(), 1) };
            (0..calls).map(move |index| self.call(run, index, each))
        });
        let calls = calls.collect::<Result<Vec<_>>>()?;
        let bytes =
            calls.iter().try_fold(0, |most, call| self.scratch_bytes(call).map(|own| own.max(most)))?;
        Ok(Calls { library: self, calls, scratch: self.device.lone_buffer(bytes)? })
    }
}

impl PreparedCall for Calls<'_> {
    fn call(&self) -> Result<()> {
        let (library, scratch) = (self.library, self.scratch.buffer().cast());
        let (mut queue, no_event) = (library.queue.stream().cast(), ptr::null_mut());
        self.calls.iter().try_for_each(|Call { product, count, at: Operands { a, b, c } }| {
            let (ld, apart) =
                (product.leading.map(|own| own as usize), product.strides.map(|own| own as usize));
            let (alpha, beta) = (&product.alpha, &product.beta);
            // SAFETY: `Located::all` checked every product against buffers on this device, which outlive `self`. The
            // scalars are of the product's type.
            unsafe {
                match count {
                    1 => of_type!(
                        library,
                        product,
                        CLBlastSgemmWithTempBuffer
                            | CLBlastDgemmWithTempBuffer(
                                *alpha.as_ptr(),
                                a.buffer,
                                a.offset,
                                ld.a,
                                b.buffer,
                                b.offset,
                                ld.b,
                                *beta.as_ptr(),
                                c.buffer,
                                c.offset,
                                ld.c,
                                &mut queue,
                                no_event,
                                scratch
                            )
                    ),
                    _ => of_type!(
                        library,
                        product,
                        CLBlastSgemmStridedBatched
                            | CLBlastDgemmStridedBatched(
                                *alpha.as_ptr(),
                                a.buffer,
                                a.offset,
                                ld.a,
                                apart.a,
                                b.buffer,
                                b.offset,
                                ld.b,
                                apart.b,
                                *beta.as_ptr(),
                                c.buffer,
                                c.offset,
                                ld.c,
                                apart.c,
                                *count,
                                &mut queue,
                                no_event
                            )
                    ),
                }
            }
        })
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Waiting(&self.library.queue)
    }
}

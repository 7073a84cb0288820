//! oneDNN: its matmul primitive, with the epilogue as post-ops, and its plain `dnnl_sgemm`.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use super::Opened;
use super::library::{Batch, Call, Gemms, Kernel, Setting, load};
use super::routine::Scratch;
use crate::backend::cpu;
use crate::backend::loader::{Loaded, checked, function, status_name};
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::owned::{Owned, owned};
use crate::plan::Addresses;
use crate::problem::{Activation, Bias, Dtype};
use crate::sys::dnnl::*;

const INTERFACES: [&str; 2] = ["matmul", "sgemm"];
const ARGUMENTS: [u32; 5] =
    [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD];

#[derive(Clone, Copy)]
struct OneDnn {
    api: &'static Dnnl,
    /// It lasts as long as the process.
    engine: dnnl_engine_t,
    threads: usize,
}

struct Matmul {
    library: OneDnn,
    /// For each thread, made at its first call.
    contexts: Vec<OnceLock<Result<Context>>>,
    primitive: Owned<dnnl_primitive_t>,
    /// In the order of `ARGUMENTS`, and null for one that it does not take.
    layouts: [const_dnnl_memory_desc_t; 5],
    /// These own the layouts.
    _descriptors: (Owned<dnnl_primitive_desc_t>, Vec<Owned<dnnl_memory_desc_t>>),
    scratch_bytes: usize,
}

struct Context {
    stream: Owned<dnnl_stream_t>,
    memories: [Option<Owned<dnnl_memory_t>>; 5],
}

// SAFETY: any thread may use an engine, and may run a primitive on a stream and a scratchpad of its own.
unsafe impl Send for OneDnn {}
// SAFETY: as above.
unsafe impl Sync for OneDnn {}
// SAFETY: as above.
unsafe impl Send for Matmul {}
// SAFETY: as above. Only the thread of that number uses a context.
unsafe impl Sync for Matmul {}

pub fn open() -> Result<Opened> {
    // SAFETY: the table was generated from the library's header.
    let Loaded { table: api, path } =
        load(&["libdnnl.so.3"], Some("DNNLROOT"), |library| Ok(unsafe { Dnnl::from_library(library) }?))?;
    let (mut own, mut engine) =
        (OneDnn { api, engine: ptr::null_mut(), threads: cpu::threads()? }, ptr::null_mut());
    if api.omp_set_num_threads.is_err() {
        return Err(Error::Unsupported(format!(
            "{} is built without OpenMP, so its threads cannot be set",
            path.display()
        )));
    }
    // SAFETY: it writes one handle, and the others give static data.
    unsafe {
        checked!(own, api, dnnl_engine_create(&mut engine, dnnl_cpu, 0))?;
        own.engine = engine;
        let dnnl_version_t { major, minor, patch, .. } = *function!(api, dnnl_version)?();
        let isa = function!(api, dnnl_get_effective_cpu_isa)?();
        let kernels = status_name(function!(api, dnnl_cpu_isa2str)?(isa), isa).replace("cpu_isa_", "");
        Ok((
            Box::new(own),
            LoadedLibrary::on_cpu(format!("{major}.{minor}.{patch}, kernels for {kernels}"), &path),
        ))
    }
}

impl OneDnn {
    fn check(&self, function: &str, status: dnnl_status_t) -> Result<()> {
        if status == dnnl_success {
            return Ok(());
        }
        // SAFETY: it gives a static string.
        let name = unsafe { status_name(function!(self.api, dnnl_status2str)?(status), status) };
        Err(Error::returned(function, &name, status == dnnl_unimplemented))
    }

    /// `count` matrices, `stride` elements apart.
    fn layout(
        &self,
        dtype: Dtype,
        sizes: [usize; 2],
        steps: [usize; 2],
        [count, stride]: [usize; 2],
    ) -> Result<Owned<dnnl_memory_desc_t>> {
        let dtype = match dtype {
            Dtype::F32 => dnnl_f32,
            Dtype::F16 => dnnl_f16,
            Dtype::Bf16 => dnnl_bf16,
            other => return Err(Error::Unsupported(format!("oneDNN has no {other} on a CPU"))),
        };
        let [sizes, steps] = [[count, sizes[0], sizes[1]], [stride, steps[0], steps[1]]]
            .map(|all| all.map(|size| size as i64));
        let (sizes, steps) = if count > 1 { (&sizes[..], &steps[..]) } else { (&sizes[1..], &steps[1..]) };
        // SAFETY: both lists have that length.
        unsafe {
            owned!(
                self,
                self.api,
                dnnl_memory_desc_create_with_strides(
                    sizes.len() as c_int,
                    sizes.as_ptr(),
                    dtype,
                    steps.as_ptr()
                ),
                dnnl_memory_desc_destroy
            )
        }
    }

    fn attributes(&self, call: &Call) -> Result<Owned<dnnl_primitive_attr_t>> {
        let api = self.api;
        // SAFETY: each handle is alive, and the attributes copy the post-ops.
        unsafe {
            let after: Owned<dnnl_post_ops_t> =
                owned!(self, api, dnnl_post_ops_create(), dnnl_post_ops_destroy)?;
            if call.beta != 0.0 {
                checked!(
                    self,
                    api,
                    dnnl_post_ops_append_sum(after.raw, call.beta as f32, 0, dnnl_data_type_undef)
                )?;
            }
            if let Some(activation) = call.activation {
                let kind =
                    if activation == Activation::Relu { dnnl_eltwise_relu } else { dnnl_eltwise_gelu_erf };
                checked!(self, api, dnnl_post_ops_append_eltwise(after.raw, kind, 0.0, 0.0))?;
            }
            let all: Owned<dnnl_primitive_attr_t> =
                owned!(self, api, dnnl_primitive_attr_create(), dnnl_primitive_attr_destroy)?;
            checked!(self, api, dnnl_primitive_attr_set_post_ops(all.raw, after.raw))?;
            checked!(self, api, dnnl_primitive_attr_set_scratchpad_mode(all.raw, dnnl_scratchpad_mode_user))?;
            Ok(all)
        }
    }

    /// For `count` products, with these strides of A, B and C.
    fn matmul(&self, call: &Call, count: usize, strides: [usize; 3]) -> Result<Matmul> {
        if call.alpha != 1.0 || call.k == 0 || (count > 1 && call.bias.is_some()) {
            return Err(call.lacking());
        }
        let (api, Call { m, n, k, .. }, steps) = (self.api, *call, call.steps());
        let mut own = vec![
            self.layout(call.input, [m, k], steps.a, [count, strides[0]])?,
            self.layout(call.input, [k, n], steps.b, [count, strides[1]])?,
            self.layout(call.output, [m, n], steps.c, [count, strides[2]])?,
        ];
        if let Some(bias) = call.bias {
            let sizes = if bias == Bias::PerRow { [m, 1] } else { [1, n] };
            own.push(self.layout(call.output, sizes, [sizes[1], 1], [1, 0])?);
        }
        let ([a, b, c, bias], attributes) = (
            std::array::from_fn(|at| own.get(at).map_or(ptr::null(), |layout| layout.raw.cast_const())),
            self.attributes(call)?,
        );
        // SAFETY: each handle is alive, and the query writes the address of the descriptor's own string.
        unsafe {
            let descriptor: Owned<dnnl_primitive_desc_t> = owned!(
                self,
                api,
                dnnl_matmul_primitive_desc_create(self.engine, a, b, bias, c, attributes.raw),
                dnnl_primitive_desc_destroy
            )?;
            let mut name = ptr::null::<c_char>();
            checked!(
                self,
                api,
                dnnl_primitive_desc_query(
                    descriptor.raw,
                    dnnl_query_impl_info_str,
                    0,
                    (&raw mut name).cast()
                )
            )?;
            // Its reference code is a hundred times slower than any other way.
            if CStr::from_ptr(name).to_bytes().starts_with(b"ref") {
                return Err(call.lacking());
            }
            let scratch =
                function!(api, dnnl_primitive_desc_query_md)?(descriptor.raw, dnnl_query_scratchpad_md, 0);
            let scratch_bytes = function!(api, dnnl_memory_desc_get_size)?(scratch);
            Ok(Matmul {
                library: *self,
                contexts: (0..self.threads).map(|_| OnceLock::new()).collect(),
                primitive: owned!(self, api, dnnl_primitive_create(descriptor.raw), dnnl_primitive_destroy)?,
                layouts: [a, b, c, bias, if scratch_bytes > 0 { scratch } else { ptr::null() }],
                _descriptors: (descriptor, own),
                scratch_bytes,
            })
        }
    }

    fn sgemm(self, call: Call) -> Result<Kernel> {
        call.require_plain(&[Dtype::F32])?;
        let [trans_a, trans_b] = [call.trans_a, call.trans_b]
            .map(|is_transposed| if is_transposed { b'T' } else { b'N' } as c_char);
        let [m, n, k, lda, ldb, ldc] =
            [call.m, call.n, call.k, call.leading.a, call.leading.b, call.leading.c].map(|size| size as i64);
        let [alpha, beta] = [call.alpha, call.beta].map(|scalar| scalar as f32);
        Ok(Kernel::new(move |_, at, _| {
            let ([a, b, c], own) = (at.operands.into_array().map(<*mut u8>::cast::<f32>), &self);
            // SAFETY: as for `Kernel`.
            unsafe {
                checked!(
                    own,
                    own.api,
                    dnnl_sgemm(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
                )
            }
        }))
    }
}

impl Matmul {
    fn context(&self) -> Result<Context> {
        let (own, mut memories) = (&self.library, [const { None }; 5]);
        // SAFETY: the engine and the layouts are alive, and each memory gets its address before a run.
        unsafe {
            for (memory, layout) in
                memories.iter_mut().zip(self.layouts).filter(|(_, layout)| !layout.is_null())
            {
                *memory = Some(owned!(
                    own,
                    own.api,
                    dnnl_memory_create(layout, own.engine, ptr::null_mut()),
                    dnnl_memory_destroy
                )?);
            }
            let stream = owned!(
                own,
                own.api,
                dnnl_stream_create(own.engine, dnnl_stream_default_flags),
                dnnl_stream_destroy
            )?;
            Ok(Context { stream, memories })
        }
    }

    /// # Safety
    /// As for `Kernel`.
    unsafe fn run(&self, thread: usize, at: Addresses, scratch: *mut u8) -> Result<()> {
        let (own, [a, b, c]) = (&self.library, at.operands.into_array());
        let context = self.contexts[thread].get_or_init(|| self.context()).as_ref().map_err(Error::clone)?;
        let (mut arguments, mut count) = ([dnnl_exec_arg_t { arg: 0, memory: ptr::null_mut() }; 5], 0);
        // SAFETY: the caller's promise. A CPU's stream has finished when the call returns.
        unsafe {
            for ((memory, address), role) in
                context.memories.iter().zip([a, b, c, at.bias.cast_mut(), scratch]).zip(ARGUMENTS)
            {
                let Some(memory) = memory else { continue };
                checked!(own, own.api, dnnl_memory_set_data_handle(memory.raw, address.cast()))?;
                arguments[count] = dnnl_exec_arg_t { arg: role as c_int, memory: memory.raw };
                count += 1;
            }
            checked!(
                own,
                own.api,
                dnnl_primitive_execute(
                    self.primitive.raw,
                    context.stream.raw,
                    count as c_int,
                    arguments.as_ptr()
                )
            )
        }
    }
}

impl Gemms for OneDnn {
    fn interfaces(&self) -> &'static [&'static str] {
        &INTERFACES
    }

    fn set_threads(&self, threads: usize) {
        // SAFETY: it only sets this thread's count, and `open` saw that it is there.
        unsafe { self.api.omp_set_num_threads(threads as c_int) }
    }

    fn prepare(&self, call: &Call, setting: Setting) -> Result<Kernel> {
        if INTERFACES[setting.interface] == "sgemm" {
            return self.sgemm(*call);
        }
        let matmul = self.matmul(call, 1, [0; 3])?;
        let scratch_bytes = matmul.scratch_bytes;
        // SAFETY: as for `Kernel`.
        let run = move |thread, at, scratch| unsafe { matmul.run(thread, at, scratch) };
        Ok(Kernel { scratch_bytes, ..Kernel::new(run) })
    }

    /// A batched matmul for each shape.
    fn prepare_batch(&self, problems: &[(Call, Located)]) -> Result<Batch> {
        if problems.iter().all(|(_, problem)| problem.gemm.count() == 1) {
            return Err(Error::Unsupported("no two products have the same shape".into()));
        }
        let prepare = |(call, problem): &(Call, Located)| {
            let (gemm, strides) = (&problem.gemm, problem.gemm.strides().into_array());
            let overlap = strides
                .into_iter()
                .zip(gemm.stored().into_array())
                .any(|(stride, stored)| stride < stored.span());
            if gemm.count() > 1 && overlap {
                return Err(Error::Unsupported("its batches have no shared or interleaved matrices".into()));
            }
            Ok((self.matmul(call, gemm.count(), strides)?, problem.addresses(0)))
        };
        let all = problems.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let scratch = std::cell::RefCell::new(Scratch::default());
        Ok(Box::new(move || {
            // SAFETY: as for `Batch`.
            all.iter().try_for_each(|(matmul, at)| unsafe {
                matmul.run(0, *at, scratch.borrow_mut().take([matmul.scratch_bytes])[0])
            })
        }))
    }
}

//! oneDNN: its matmul primitive, with the epilogue as post-ops, and its plain `dnnl_sgemm`.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use super::adapter::Scratch;
use super::interface::{Batch, CpuGemm, GemmArgs, Kernel, KernelConfig, OpenedLibrary, load};
use crate::backend::cpu;
use crate::backend::loader::{Loaded, function, status_name};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::ffi::{Owned, call, owned};
use crate::plan::Addresses;
use crate::problem::{Activation, Bias, Dtype};
use crate::sys::dnnl::*;

const INTERFACES: [&str; 2] = ["matmul", "sgemm"];
const ARGUMENTS: [u32; 5] =
    [DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD];

#[derive(Clone, Copy)]
struct Api(&'static Dnnl);

#[derive(Clone, Copy)]
struct OneDnn {
    api: Api,
    /// It lasts as long as the process.
    engine: dnnl_engine_t,
    threads: usize,
}

struct Matmul {
    library: OneDnn,
    /// One for each thread, made at the thread's first call.
    thread_states: Vec<OnceLock<Result<ThreadState>>>,
    primitive: Owned<dnnl_primitive_t>,
    /// In the order of `ARGUMENTS`, with null for an argument that the primitive does not take.
    layouts: [const_dnnl_memory_desc_t; 5],
    /// These own the layouts.
    _descriptors: (Owned<dnnl_primitive_desc_t>, Vec<Owned<dnnl_memory_desc_t>>),
    scratch_bytes: usize,
}

struct ThreadState {
    stream: Owned<dnnl_stream_t>,
    memories: [Option<Owned<dnnl_memory_t>>; 5],
}

// SAFETY: any thread may use an engine, and may run a primitive on a stream and a scratchpad of its own.
unsafe impl Send for OneDnn {}
// SAFETY: as above.
unsafe impl Sync for OneDnn {}
// SAFETY: as above.
unsafe impl Send for Matmul {}
// SAFETY: as above. Each `ThreadState` is used only by the thread with its index.
unsafe impl Sync for Matmul {}

pub fn open() -> Result<OpenedLibrary> {
    // SAFETY: the table was generated from the library's header.
    let bind = |library| Ok(unsafe { Dnnl::from_library(library) }?);
    let Loaded { table, path } = load(&["libdnnl.so.3"], Some("DNNLROOT"), bind)?;
    let (api, threads, mut engine) = (Api(table), cpu::threads()?, ptr::null_mut());
    if table.omp_set_num_threads.is_err() {
        let why = format!("{} is built without OpenMP, so its threads cannot be set", path.display());
        return Err(Error::Unsupported(why));
    }
    // SAFETY: it writes one handle, and the others give static data.
    unsafe {
        call!(api.dnnl_engine_create(&mut engine, dnnl_cpu, 0))?;
        let dnnl_version_t { major, minor, patch, .. } = *function!(table, dnnl_version)?();
        let isa = function!(table, dnnl_get_effective_cpu_isa)?();
        let kernels = status_name(function!(table, dnnl_cpu_isa2str)?(isa), isa).replace("cpu_isa_", "");
        let version = format!("{major}.{minor}.{patch}, kernels for {kernels}");
        Ok((Box::new(OneDnn { api, engine, threads }), LoadedLibrary::on_cpu(version, &path)))
    }
}

impl Api {
    fn check(self, function: &str, status: dnnl_status_t) -> Result<()> {
        if status == dnnl_success {
            return Ok(());
        }
        // SAFETY: it gives a static string.
        let name = unsafe { status_name(function!(self.0, dnnl_status2str)?(status), status) };
        Err(Error::from_status(function, &name, status == dnnl_unimplemented))
    }

    /// A memory descriptor for `count` matrices with a batch stride of `batch_stride` elements.
    fn layout(
        self,
        dtype: Dtype,
        sizes: [usize; 2],
        strides: [usize; 2],
        [count, batch_stride]: [usize; 2],
    ) -> Result<Owned<dnnl_memory_desc_t>> {
        let dtype = match dtype {
            Dtype::F32 => dnnl_f32,
            Dtype::F16 => dnnl_f16,
            Dtype::Bf16 => dnnl_bf16,
            other => return Err(Error::Unsupported(format!("oneDNN has no {other} on a CPU"))),
        };
        let [sizes, strides] = [[count, sizes[0], sizes[1]], [batch_stride, strides[0], strides[1]]]
            .map(|all| all.map(|size| size as i64));
        let (sizes, strides) =
            if count > 1 { (&sizes[..], &strides[..]) } else { (&sizes[1..], &strides[1..]) };
        let (axes, sizes, strides) = (sizes.len() as c_int, sizes.as_ptr(), strides.as_ptr());
        // SAFETY: both lists have that length.
        unsafe {
            owned!(
                self.dnnl_memory_desc_create_with_strides(axes, sizes, dtype, strides),
                dnnl_memory_desc_destroy
            )
        }
    }

    fn attributes(self, call: &GemmArgs) -> Result<Owned<dnnl_primitive_attr_t>> {
        // SAFETY: each handle is alive, and the attributes copy the post-ops.
        unsafe {
            let post_ops = owned!(self.dnnl_post_ops_create(), dnnl_post_ops_destroy)?;
            if call.beta != 0.0 {
                call!(self.dnnl_post_ops_append_sum(
                    post_ops.raw,
                    call.beta as f32,
                    0,
                    dnnl_data_type_undef
                ))?;
            }
            if let Some(activation) = call.activation {
                let kind =
                    if activation == Activation::Relu { dnnl_eltwise_relu } else { dnnl_eltwise_gelu_erf };
                call!(self.dnnl_post_ops_append_eltwise(post_ops.raw, kind, 0.0, 0.0))?;
            }
            let attributes = owned!(self.dnnl_primitive_attr_create(), dnnl_primitive_attr_destroy)?;
            call!(self.dnnl_primitive_attr_set_post_ops(attributes.raw, post_ops.raw))?;
            call!(self.dnnl_primitive_attr_set_scratchpad_mode(attributes.raw, dnnl_scratchpad_mode_user))?;
            Ok(attributes)
        }
    }
}

impl OneDnn {
    /// For `count` products, with these batch strides of A, B and C.
    fn matmul(&self, call: &GemmArgs, count: usize, batch_strides: [usize; 3]) -> Result<Matmul> {
        if call.alpha != 1.0 || call.k == 0 || (count > 1 && call.bias.is_some()) {
            return Err(call.unsupported());
        }
        let (api, GemmArgs { m, n, k, .. }, strides) = (self.api, *call, call.strides());
        let mut layouts = vec![
            api.layout(call.input, [m, k], strides.a, [count, batch_strides[0]])?,
            api.layout(call.input, [k, n], strides.b, [count, batch_strides[1]])?,
            api.layout(call.output, [m, n], strides.c, [count, batch_strides[2]])?,
        ];
        if let Some(bias) = call.bias {
            let sizes = if bias == Bias::PerRow { [m, 1] } else { [1, n] };
            layouts.push(api.layout(call.output, sizes, [sizes[1], 1], [1, 0])?);
        }
        let raw = |i: usize| layouts.get(i).map_or(ptr::null(), |layout| layout.raw.cast_const());
        let ([a, b, c, bias], attributes) = (std::array::from_fn(raw), api.attributes(call)?);
        // SAFETY: each handle is alive, and the query writes the address of the descriptor's own string.
        unsafe {
            let descriptor = owned!(
                api.dnnl_matmul_primitive_desc_create(self.engine, a, b, bias, c, attributes.raw),
                dnnl_primitive_desc_destroy
            )?;
            let (mut name, query) = (ptr::null::<c_char>(), dnnl_query_impl_info_str);
            call!(api.dnnl_primitive_desc_query(descriptor.raw, query, 0, (&raw mut name).cast()))?;
            // The reference implementation is a hundred times slower than any other.
            if CStr::from_ptr(name).to_bytes().starts_with(b"ref") {
                return Err(call.unsupported());
            }
            let scratch =
                function!(api.0, dnnl_primitive_desc_query_md)?(descriptor.raw, dnnl_query_scratchpad_md, 0);
            let scratch_bytes = function!(api.0, dnnl_memory_desc_get_size)?(scratch);
            Ok(Matmul {
                library: *self,
                thread_states: (0..self.threads).map(|_| OnceLock::new()).collect(),
                primitive: owned!(api.dnnl_primitive_create(descriptor.raw), dnnl_primitive_destroy)?,
                layouts: [a, b, c, bias, if scratch_bytes > 0 { scratch } else { ptr::null() }],
                _descriptors: (descriptor, layouts),
                scratch_bytes,
            })
        }
    }

    fn sgemm(self, call: GemmArgs) -> Result<Kernel> {
        call.require_plain(&[Dtype::F32])?;
        let [trans_a, trans_b] = [call.trans_a, call.trans_b]
            .map(|is_transposed| if is_transposed { b'T' } else { b'N' } as c_char);
        let [m, n, k, lda, ldb, ldc] =
            [call.m, call.n, call.k, call.leading.a, call.leading.b, call.leading.c].map(|size| size as i64);
        let [alpha, beta] = [call.alpha, call.beta].map(|scalar| scalar as f32);
        Ok(Kernel::new(move |_, addresses, _| {
            let [a, b, c] = addresses.operands.into_array().map(<*mut u8>::cast::<f32>);
            // SAFETY: as for `Kernel`.
            unsafe {
                call!(self.api.dnnl_sgemm(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc))
            }
        }))
    }
}

impl Matmul {
    fn thread_state(&self) -> Result<ThreadState> {
        let (OneDnn { api, engine, .. }, mut memories) = (self.library, [const { None }; 5]);
        // SAFETY: the engine and the layouts are alive, and each memory gets its address before a run.
        unsafe {
            for (i, layout) in self.layouts.into_iter().enumerate().filter(|(_, layout)| !layout.is_null()) {
                let memory =
                    owned!(api.dnnl_memory_create(layout, engine, ptr::null_mut()), dnnl_memory_destroy)?;
                memories[i] = Some(memory);
            }
            let stream =
                owned!(api.dnnl_stream_create(engine, dnnl_stream_default_flags), dnnl_stream_destroy)?;
            Ok(ThreadState { stream, memories })
        }
    }

    /// # Safety
    /// As for `Kernel`.
    unsafe fn run(&self, thread: usize, addresses: Addresses, scratch: *mut u8) -> Result<()> {
        let (api, [a, b, c]) = (self.library.api, addresses.operands.into_array());
        let ThreadState { stream, memories } =
            self.thread_states[thread].get_or_init(|| self.thread_state()).as_ref().map_err(Error::clone)?;
        let (mut arguments, mut count) = ([dnnl_exec_arg_t { arg: 0, memory: ptr::null_mut() }; 5], 0);
        // SAFETY: the caller's promise. A CPU's stream has finished when the call returns.
        unsafe {
            let data = [a, b, c, addresses.bias.cast_mut(), scratch];
            for ((memory, address), role) in memories.iter().zip(data).zip(ARGUMENTS) {
                let Some(memory) = memory else { continue };
                call!(api.dnnl_memory_set_data_handle(memory.raw, address.cast()))?;
                arguments[count] = dnnl_exec_arg_t { arg: role as c_int, memory: memory.raw };
                count += 1;
            }
            call!(api.dnnl_primitive_execute(
                self.primitive.raw,
                stream.raw,
                count as c_int,
                arguments.as_ptr()
            ))
        }
    }
}

impl CpuGemm for OneDnn {
    fn interfaces(&self) -> &'static [&'static str] {
        &INTERFACES
    }

    fn set_threads(&self, threads: usize) {
        // SAFETY: it only sets this thread's count, and `open` saw that it is there.
        unsafe { self.api.0.omp_set_num_threads(threads as c_int) }
    }

    fn prepare(&self, call: &GemmArgs, config: KernelConfig) -> Result<Kernel> {
        if INTERFACES[config.interface] == "sgemm" {
            return self.sgemm(*call);
        }
        let matmul = self.matmul(call, 1, [0; 3])?;
        let scratch_bytes = matmul.scratch_bytes;
        // SAFETY: as for `Kernel`.
        let run = move |thread, addresses, scratch| unsafe { matmul.run(thread, addresses, scratch) };
        Ok(Kernel { scratch_bytes, ..Kernel::new(run) })
    }

    /// A batched matmul for each shape.
    fn prepare_batch(&self, problems: &[(GemmArgs, BoundProblem)]) -> Result<Batch> {
        if problems.iter().all(|(_, problem)| problem.gemm.count() == 1) {
            return Err(Error::Unsupported("no two products have the same shape".into()));
        }
        let prepare = |(call, problem): &(GemmArgs, BoundProblem)| {
            let (gemm, strides) = (&problem.gemm, problem.gemm.strides().into_array());
            let spans = gemm.stored().map(|stored| stored.span()).into_array();
            if gemm.count() > 1 && strides.into_iter().zip(spans).any(|(stride, span)| stride < span) {
                return Err(Error::Unsupported("its batches have no shared or interleaved matrices".into()));
            }
            Ok((self.matmul(call, gemm.count(), strides)?, problem.addresses(0)))
        };
        let all = problems.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let scratch = std::cell::RefCell::new(Scratch::default());
        Ok(Box::new(move || {
            // SAFETY: as for `Batch`.
            all.iter().try_for_each(|(matmul, addresses)| unsafe {
                matmul.run(0, *addresses, scratch.borrow_mut().take([matmul.scratch_bytes])[0])
            })
        }))
    }
}

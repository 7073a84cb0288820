//! OpenVINO on the CPU, by its C API.

use std::ffi::CString;
use std::{mem, ptr};

use super::model::{Contents, OnnxModel, Operand, refusal};
use super::object::Object;
use super::search::Places;
use crate::backend::loader::{function, status_name};
use crate::error::{Error, Result};
use crate::harness::implementation::ffi::call;
use crate::harness::implementation::progress::reporting_page_faults;
use crate::harness::implementation::{Clock, LoadedLibrary, PreparedCall, Variants};
use crate::problem::Dtype;
use crate::sys::openvino::{self as sys, Openvino};

const PLACES: Places = Places {
    file: "libopenvino_c.so",
    root_variable: "INTEL_OPENVINO_DIR",
    in_root: &["runtime/lib/intel64", "runtime/lib/aarch64"],
    in_site_packages: "openvino/libs",
};

/// Like `call!`, for a function that writes a new object through the argument after these. Returns an `Object`.
macro_rules! object {
    ($api:ident.$create:ident($($argument:expr),*), $free:ident) => {{
        let free = *function!($api.0, $free)?;
        Object::new(|out| call!($api.$create($($argument,)* out)), move |raw| free(raw))
    }};
}

#[derive(Clone, Copy)]
struct Api(&'static Openvino);

pub struct OpenVino {
    api: Api,
    core: Object<sys::ov_core_t>,
    pub library: LoadedLibrary,
}

/// A request keeps its compiled model and its tensors alive.
struct Request {
    api: Api,
    request: Object<sys::ov_infer_request_t>,
    note: String,
}

impl Api {
    fn check(self, function: &str, status: sys::ov_status_e) -> Result<()> {
        if status == sys::OK {
            return Ok(());
        }
        // SAFETY: the message is null, or a C string that is ours to free.
        unsafe {
            let message = function!(self.0, ov_get_last_err_msg)?();
            let error = Error::Device(format!("{function}: {}", status_name(message, status.unsigned_abs())));
            function!(self.0, ov_free)?(message);
            Err(error)
        }
    }
}

fn shape(sizes: &[i64]) -> sys::ov_shape_t {
    sys::ov_shape_t { rank: sizes.len() as i64, dims: sizes.as_ptr().cast_mut() }
}

impl OpenVino {
    pub fn load() -> Result<Self> {
        // SAFETY: the table has the signatures of the library's header. A version is two pointers, which may be null.
        unsafe {
            let loaded = PLACES.load(|library| Ok(Openvino::from_library(library)?))?;
            let (api, mut version) = (Api(loaded.table), mem::zeroed());
            call!(api.ov_get_openvino_version(&mut version))?;
            let build = status_name(version.buildNumber, 0);
            function!(api.0, ov_version_free)?(&mut version);
            let library =
                LoadedLibrary::on_cpu(build.split('-').next().unwrap_or_default().into(), &loaded.path);
            Ok(Self { api, core: object!(api.ov_core_create(), ov_core_free)?, library })
        }
    }

    pub fn prepare<'a>(
        &'a self,
        model: &OnnxModel,
        dtype: Dtype,
        thread_counts: &[usize],
    ) -> Result<Variants<'a>> {
        let prepare = || {
            let (read, inputs) = self.read(model)?;
            let mut variants = Variants::new();
            for &threads in thread_counts {
                for is_pinned in [true, false].into_iter().take(threads) {
                    let compiled = self.compile(&read, dtype, threads, is_pinned)?;
                    let note = format!("threads: {threads}{}", if is_pinned { ", pinned" } else { "" });
                    let request =
                        Request { api: self.api, request: self.bind(&compiled, &inputs, model)?, note };
                    request.call()?;
                    variants.push(Box::new(request));
                }
            }
            Ok(variants)
        };
        reporting_page_faults(prepare).map_err(refusal)
    }

    /// The model with every size fixed, and those of its inputs that it kept: it drops one that nothing reads.
    fn read<'m>(&self, model: &'m OnnxModel) -> Result<(Object<sys::ov_model_t>, Vec<&'m Operand>)> {
        let (api, core) = (self.api, self.core.raw);
        // SAFETY: the objects are live, the names are C strings, and each shape has as many sizes as its rank.
        unsafe {
            let read = match &model.contents {
                Contents::File(path) => {
                    object!(api.ov_core_read_model(core, path.as_ptr(), ptr::null()), ov_model_free)
                }
                Contents::Memory(bytes) => object!(
                    api.ov_core_read_model_from_memory_buffer(
                        core,
                        bytes.as_ptr().cast(),
                        bytes.len(),
                        ptr::null()
                    ),
                    ov_model_free
                ),
            }?;
            let mut inputs = Vec::new();
            for input in &model.inputs {
                let name = input.name.as_ptr();
                let port =
                    object!(api.ov_model_const_input_by_name(read.raw, name), ov_output_const_port_free);
                inputs.extend(port.map(|_| input));
            }
            // All are reshaped at once, since one input's new sizes may conflict with another's old ones.
            let fixed = |size: &i64| sys::ov_dimension_t { min: *size, max: *size };
            let reshaped = Vec::from_iter(inputs.iter().filter(|input| !input.sizes.is_empty()));
            let mut sizes =
                Vec::from_iter(reshaped.iter().map(|input| Vec::from_iter(input.sizes.iter().map(fixed))));
            let shapes = Vec::from_iter(sizes.iter_mut().map(|sizes| sys::ov_partial_shape_t {
                rank: fixed(&(sizes.len() as i64)),
                dims: sizes.as_mut_ptr(),
            }));
            let mut names = Vec::from_iter(reshaped.iter().map(|input| input.name.as_ptr()));
            if !names.is_empty() {
                call!(api.ov_model_reshape(read.raw, names.as_mut_ptr(), shapes.as_ptr(), names.len()))?;
            }
            Ok((read, inputs))
        }
    }

    fn compile(
        &self,
        read: &Object<sys::ov_model_t>,
        dtype: Dtype,
        threads: usize,
        is_pinned: bool,
    ) -> Result<Object<sys::ov_compiled_model_t>> {
        let (api, core, device) = (self.api, self.core.raw, c"CPU".as_ptr());
        let properties = [
            ("PERFORMANCE_HINT", "LATENCY"),
            // Left to itself, it computes an f32 model in bf16 on a CPU that has that.
            ("INFERENCE_PRECISION_HINT", &dtype.to_string()),
            ("INFERENCE_NUM_THREADS", &threads.to_string()),
            // It still takes a thread of each core first.
            ("ENABLE_HYPER_THREADING", "YES"),
            ("ENABLE_CPU_PINNING", if is_pinned { "YES" } else { "NO" }),
        ];
        // SAFETY: the objects are live. Setting a property takes one key and its value, and compiling is given none.
        unsafe {
            for (key, value) in properties {
                let [key, value] = [key, value].map(|text| CString::new(text).expect("it has no NUL"));
                call!(api.ov_core_set_property(core, device, key.as_ptr(), value.as_ptr()))?;
            }
            object!(api.ov_core_compile_model(core, read.raw, device, 0), ov_compiled_model_free)
        }
    }

    fn bind(
        &self,
        compiled: &Object<sys::ov_compiled_model_t>,
        inputs: &[&Operand],
        model: &OnnxModel,
    ) -> Result<Object<sys::ov_infer_request_t>> {
        let api = self.api;
        // SAFETY: the objects are live. Each port has the type that the model declares, for which `OnnxModel` has checked
        // the buffer's size, and the buffers outlive the prepared calls.
        unsafe {
            let request =
                object!(api.ov_compiled_model_create_infer_request(compiled.raw), ov_infer_request_free)?;
            let sides = inputs
                .iter()
                .map(|&input| (input, true))
                .chain(model.outputs.iter().map(|output| (output, false)));
            for (Operand { name, sizes, buffer, .. }, is_input) in sides {
                let (compiled, name) = (compiled.raw, name.as_ptr());
                let port = match is_input {
                    true => object!(
                        api.ov_compiled_model_input_by_name(compiled, name),
                        ov_output_const_port_free
                    ),
                    false => object!(
                        api.ov_compiled_model_output_by_name(compiled, name),
                        ov_output_const_port_free
                    ),
                }?;
                // The types' numbers differ between releases, so the port's own is handed back.
                let mut element_type = 0;
                call!(api.ov_port_get_element_type(port.raw, &mut element_type))?;
                let tensor = object!(
                    api.ov_tensor_create_from_host_ptr(element_type, shape(sizes), buffer.as_ptr().cast()),
                    ov_tensor_free
                )?;
                call!(api.ov_infer_request_set_tensor_by_const_port(request.raw, port.raw, tensor.raw))?;
            }
            Ok(request)
        }
    }
}

impl PreparedCall for Request {
    fn call(&self) -> Result<()> {
        let api = self.api;
        // SAFETY: the request is live, and the bound memory outlives the prepared calls.
        unsafe { call!(api.ov_infer_request_infer(self.request.raw)) }
    }

    fn clock(&self) -> Clock<'_> {
        Clock::Wall
    }

    fn note(&self) -> Option<String> {
        Some(self.note.clone())
    }
}

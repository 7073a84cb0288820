//! ONNX Runtime's providers for GPUs. They have run only on the mock in `tests/cli/fake`.

use std::ffi::{CStr, CString, c_char};
use std::{ptr, slice};

use ort_sys::GraphOptimizationLevel::ORT_ENABLE_ALL;

use super::OnnxRuntime;
use super::session::{Options, SessionCall};
use crate::arch::Vendor;
use crate::backend::Queue;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::harness::implementation::engines::model::{OnnxModel, refusal};
use crate::harness::implementation::engines::object::Object;
use crate::harness::implementation::{
    Clock, Install, Library, LoadedLibrary, NetworkTask, PreparedCall, RunsOn, Variants,
};
use crate::problem::Dtype;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Migraphx,
    Cuda,
    TensorRt,
}

pub struct GpuTask<'a, 'b> {
    pub runtime: &'a OnnxRuntime,
    pub gpu: &'a Gpu,
    pub queue: &'a Queue,
    pub provider: Provider,
    pub model: &'b OnnxModel,
    pub network: &'b NetworkTask<'b>,
    /// Whether MIGraphX may search exhaustively.
    pub is_exhaustive: bool,
}

#[derive(Clone, Copy, Default)]
struct Configuration {
    is_nhwc: bool,
    /// Whether the provider captures a graph of its own.
    has_graph: bool,
    /// Whether nodes that the provider lacks may run on the CPU.
    uses_cpu: bool,
}

/// The keys and values of a provider's options, as the API takes them.
struct Settings {
    keys: Vec<*const c_char>,
    values: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl Settings {
    fn new(pairs: &[(&'static CStr, u32)]) -> Self {
        let text = |(_, value): &(_, u32)| CString::new(value.to_string()).expect("it has no NUL");
        let texts = Vec::from_iter(pairs.iter().map(text));
        let keys = pairs.iter().map(|(key, _)| key.as_ptr()).collect();
        Self { keys, values: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }
}

impl Provider {
    /// The provider's name in ONNX Runtime, which is also the end of the row's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Migraphx => "MIGraphX",
            Self::Cuda => "CUDA",
            Self::TensorRt => "Tensorrt",
        }
    }

    pub fn library(self) -> Library {
        let (name, vendor, instructions) = match self {
            Self::Migraphx => (
                "ONNX Runtime MIGraphX",
                Vendor::Amd,
                "Install MIGraphX, and the onnxruntime-migraphx wheel of the same ROCm in place of onnxruntime",
            ),
            Self::Cuda => (
                "ONNX Runtime CUDA",
                Vendor::Nvidia,
                "Install PyPI's onnxruntime-gpu in place of onnxruntime, with CUDA and cuDNN on LD_LIBRARY_PATH",
            ),
            Self::TensorRt => (
                "ONNX Runtime TensorRT",
                Vendor::Nvidia,
                "Install PyPI's onnxruntime-gpu in place of onnxruntime, with CUDA, cuDNN and TensorRT on LD_LIBRARY_PATH",
            ),
        };
        Library { name, runs_on: RunsOn::Gpu(vendor), install: Install::Instructions(instructions) }
    }

    /// Describes the library, if it was built with this provider.
    pub fn probe(self, runtime: &OnnxRuntime) -> Result<LoadedLibrary> {
        let (api, mut names, mut count) = (runtime.api, ptr::null_mut(), 0);
        let wanted = format!("{}ExecutionProvider", self.name());
        // SAFETY: the call gives a list of `count` C strings, which is released once it has been read.
        let is_built_in = unsafe {
            call!(api.GetAvailableProviders(&mut names, &mut count))?;
            let mut all = slice::from_raw_parts(names, count as usize).iter();
            let is_listed = all.any(|&name| CStr::from_ptr(name).to_bytes() == wanted.as_bytes());
            call!(api.ReleaseAvailableProviders(names, count)).map(|()| is_listed)?
        };
        match is_built_in {
            true => Ok(LoadedLibrary { is_on_cpu: false, ..runtime.library.clone() }),
            false => Err(Error::Unsupported(format!("{} has no {wanted}", runtime.library.path))),
        }
    }
}

impl<'a> GpuTask<'a, '_> {
    pub fn prepare(&self) -> Result<Variants<'a>> {
        // Binding an input that the provider wants on the host copies it, on a stream of its own.
        self.queue.synchronize()?;
        let has_layouts = self.provider == Provider::Cuda && self.network.rnn.is_none();
        let has_graphs = self.provider != Provider::Migraphx;
        let mut variants = Variants::new();
        for is_nhwc in [false, true].into_iter().filter(|&is_nhwc| has_layouts || !is_nhwc) {
            for has_graph in [false, true].into_iter().filter(|&has_graph| has_graphs || !has_graph) {
                let configuration = Configuration { is_nhwc, has_graph, uses_cpu: false };
                // If none can be made, the last attempt below says why.
                variants.extend(self.variant(configuration));
            }
        }
        if variants.is_empty() {
            variants.push(self.variant(Configuration { uses_cpu: true, ..Configuration::default() })?);
        }
        Ok(variants)
    }

    fn variant(&self, configuration: Configuration) -> Result<Box<dyn PreparedCall + 'a>> {
        let Configuration { is_nhwc, has_graph, uses_cpu } = configuration;
        let options = Options::new(self.runtime, self.model, ORT_ENABLE_ALL)?;
        options.set(c"session.disable_cpu_ep_fallback", if uses_cpu { c"0" } else { c"1" })?;
        let memory = if self.provider == Provider::Migraphx { c"Hip" } else { c"Cuda" };
        let session = self
            .append(&options, configuration)
            .and_then(|()| options.session(memory, self.gpu.index as i32));
        let session = session.map_err(refusal).inspect_err(|_| self.gpu.runtime.forget_error())?;

        let clock = if self.provider == Provider::Migraphx {
            // It takes no stream of ours, so the host must wait for each call.
            Clock::WallWithSync(self.queue)
        } else {
            session.stop_waiting()?;
            let steps = self.network.rnn.map_or(1, |seeded| seeded.steps);
            let launches_per_call = if has_graph { 1 } else { 2 * steps * self.network.graph.layers.len() };
            // A call may queue the release of host memory, which a graph of ours would repeat.
            Clock::Gpu { gpu: self.gpu, launches_per_call, can_be_captured: false }
        };
        let remarks = [
            (is_nhwc, "NHWC"),
            (has_graph, "in its own graph"),
            (uses_cpu, "some or all nodes run on the CPU, since the provider lacks them"),
            (self.provider == Provider::Migraphx, "includes the host's time"),
        ];
        let note =
            Vec::from_iter(remarks.into_iter().filter_map(|(holds, text)| holds.then_some(text))).join(", ");
        Ok(Box::new(SessionCall { session, clock, note }))
    }

    /// Adds the provider to the options. TensorRT is followed by CUDA, which takes the nodes that it lacks.
    fn append(
        &self,
        options: &Options,
        Configuration { is_nhwc, has_graph, .. }: Configuration,
    ) -> Result<()> {
        let (api, options, dtype) = (self.runtime.api, options.object.raw, self.network.dtype);
        let settings = |switches: &[(&'static CStr, bool)]| {
            // A switch that is off is left out, since an older provider would not know its name.
            let on = switches.iter().filter(|(_, is_on)| *is_on).map(|&(key, _)| (key, 1));
            Vec::from_iter(on.chain([(c"device_id", self.gpu.index)]))
        };
        let (stream_key, stream) = (c"user_compute_stream".as_ptr(), self.gpu.stream.handle());
        // SAFETY: the objects are live, the lists have as many C strings as is said, and the main stream outlives the
        // session. An update resets the stream, so that is set last.
        unsafe {
            if self.provider == Provider::Migraphx {
                let all = Settings::new(&settings(&[(c"migraphx_exhaustive_tune", self.is_exhaustive)]));
                let (name, keys, values) = (c"MIGraphX".as_ptr(), all.keys.as_ptr(), all.values.as_ptr());
                return call!(api.SessionOptionsAppendExecutionProvider(
                    options,
                    name,
                    keys,
                    values,
                    all.keys.len()
                ));
            }
            if self.provider == Provider::TensorRt {
                let all = Settings::new(&settings(&[
                    (c"trt_fp16_enable", dtype == Dtype::F16),
                    (c"trt_bf16_enable", dtype == Dtype::Bf16),
                    (c"trt_cuda_graph_enable", has_graph),
                ]));
                let provider = object!(api.CreateTensorRTProviderOptions(), ReleaseTensorRTProviderOptions)?;
                let (keys, values) = (all.keys.as_ptr(), all.values.as_ptr());
                call!(api.UpdateTensorRTProviderOptions(provider.raw, keys, values, all.keys.len()))?;
                call!(api.UpdateTensorRTProviderOptionsWithValue(provider.raw, stream_key, stream))?;
                call!(api.SessionOptionsAppendExecutionProvider_TensorRT_V2(options, provider.raw))?;
            }
            let has_graph = has_graph && self.provider == Provider::Cuda;
            let switches = settings(&[(c"prefer_nhwc", is_nhwc), (c"enable_cuda_graph", has_graph)]);
            let all = Settings::new(&[switches, vec![(c"use_tf32", 0)]].concat());
            let provider = object!(api.CreateCUDAProviderOptions(), ReleaseCUDAProviderOptions)?;
            call!(api.UpdateCUDAProviderOptions(
                provider.raw,
                all.keys.as_ptr(),
                all.values.as_ptr(),
                all.keys.len()
            ))?;
            call!(api.UpdateCUDAProviderOptionsWithValue(provider.raw, stream_key, stream))?;
            call!(api.SessionOptionsAppendExecutionProvider_CUDA_V2(options, provider.raw))
        }
    }
}

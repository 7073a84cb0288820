//! The engines as implementations.

use sysinfo::System;

use super::model::OnnxModel;
use super::onnxruntime::gpu::{GpuTask, Provider};
use super::onnxruntime::{OnnxRuntime, cpu};
use super::openvino::OpenVino;
use crate::backend::{Backend, DeviceInfo};
use crate::error::Result;
use crate::harness::implementation::{
    Context, Implementation, Implementations, Install, Library, LoadedLibrary, NetworkTask, Preferences,
    RunsOn, Support, Variants, list,
};
use crate::harness::workload::{NetworkSpec, Suite};

#[derive(Clone, Copy)]
enum Engine {
    OnnxRuntime,
    OnnxRuntimeOnGpu(Provider),
    OpenVino,
}

pub fn implementations() -> Implementations {
    let on_gpus = [Provider::Migraphx, Provider::Cuda, Provider::TensorRt].map(Engine::OnnxRuntimeOnGpu);
    list(on_gpus.into_iter().chain([Engine::OnnxRuntime, Engine::OpenVino]))
}

fn onnxruntime(context: &Context) -> Result<&OnnxRuntime> {
    context.load_once("ONNX Runtime", OnnxRuntime::load)
}

fn openvino(context: &Context) -> Result<&OpenVino> {
    context.load_once("OpenVINO", OpenVino::load)
}

/// Our backend's thread count, and the smaller ones that can be faster: one for each physical core, which is both
/// engines' default, and a single thread for a lone layer or an RNN.
fn thread_counts(context: &Context, task: &NetworkTask) -> Vec<usize> {
    let all = context.cpu.info().cus as usize;
    let mut counts = vec![all, System::physical_core_count().map_or(all, |cores| cores.clamp(1, all))];
    counts.extend((!matches!(task.spec, NetworkSpec::Model { .. })).then_some(1));
    counts.dedup();
    counts
}

impl Implementation for Engine {
    fn name(&self) -> String {
        match self {
            Self::OnnxRuntime => "onnxruntime".into(),
            Self::OnnxRuntimeOnGpu(provider) => format!("onnxruntime-{}", provider.name().to_lowercase()),
            Self::OpenVino => "openvino".into(),
        }
    }

    fn library(&self) -> Option<Library> {
        let on_cpu =
            |name, package| Library { name, runs_on: RunsOn::Cpu, install: Install::PipPackage(package) };
        Some(match self {
            Self::OnnxRuntime => on_cpu("ONNX Runtime", "onnxruntime"),
            Self::OnnxRuntimeOnGpu(provider) => provider.library(),
            Self::OpenVino => on_cpu("OpenVINO", "openvino"),
        })
    }

    fn probe(&self, context: &Context) -> Result<LoadedLibrary> {
        Ok(match self {
            Self::OnnxRuntime => onnxruntime(context)?.library.clone(),
            Self::OnnxRuntimeOnGpu(provider) => provider.probe(onnxruntime(context)?)?,
            Self::OpenVino => openvino(context)?.library.clone(),
        })
    }

    fn is_offered(&self, suites: &[Suite]) -> bool {
        suites.iter().any(Suite::has_networks)
    }

    fn supports(&self, suite: &Suite, _: &DeviceInfo) -> Support {
        Support::when(suite.has_networks())
    }

    /// TensorRT has no option that rules out tf32. Networks never run in that type, so no other row loses by this.
    fn worker_variables(&self) -> &'static [(&'static str, &'static str)] {
        if matches!(self, Self::OnnxRuntimeOnGpu(Provider::TensorRt)) {
            &[("NVIDIA_TF32_OVERRIDE", "0")]
        } else {
            &[]
        }
    }

    fn prepare_network<'a>(
        &self,
        context: &'a Context,
        task: &NetworkTask,
        preferences: &Preferences,
    ) -> Result<Variants<'a>> {
        let (model, threads) = (OnnxModel::new(task)?, thread_counts(context, task));
        match self {
            Self::OnnxRuntime => cpu::prepare(onnxruntime(context)?, &model, task, &threads),
            &Self::OnnxRuntimeOnGpu(provider) => {
                let (runtime, gpu) = (onnxruntime(context)?, context.gpu_for(provider.library())?);
                let (queue, is_exhaustive) = (&context.queue, preferences.max_solutions.is_none());
                GpuTask { runtime, gpu, queue, provider, model: &model, network: task, is_exhaustive }
                    .prepare()
            }
            Self::OpenVino => openvino(context)?.prepare(&model, task.dtype, &threads),
        }
    }
}

//! A model in a session, bound to the harness's memory.

use std::ffi::CStr;
use std::mem::transmute;

use ort_sys::{
    GraphOptimizationLevel, ONNXTensorElementDataType, OrtAllocatorType, OrtIoBinding, OrtMemType,
    OrtRunOptions, OrtSession, OrtSessionOptions,
};

use super::{Api, OnnxRuntime};
use crate::error::Result;
use crate::harness::implementation::engines::model::{Contents, OnnxModel, Operand};
use crate::harness::implementation::engines::object::Object;
use crate::harness::implementation::progress::reporting_page_faults;
use crate::harness::implementation::{Clock, PreparedCall};

pub struct Options<'a> {
    pub runtime: &'a OnnxRuntime,
    pub model: &'a OnnxModel,
    pub object: Object<OrtSessionOptions>,
}

/// The fields are dropped in order, each before what it refers to.
pub struct Session {
    api: Api,
    binding: Object<OrtIoBinding>,
    run_options: Object<OrtRunOptions>,
    session: Object<OrtSession>,
}

pub struct SessionCall<'a> {
    pub session: Session,
    pub clock: Clock<'a>,
    pub note: String,
}

impl<'a> Options<'a> {
    /// Fixes the model's open sizes, so that what depends on them is folded into constants.
    pub fn new(
        runtime: &'a OnnxRuntime,
        model: &'a OnnxModel,
        level: GraphOptimizationLevel,
    ) -> Result<Self> {
        let api = runtime.api;
        // SAFETY: the options are live, and the names are C strings.
        unsafe {
            let object = object!(api.CreateSessionOptions(), ReleaseSessionOptions)?;
            call!(api.SetSessionGraphOptimizationLevel(object.raw, level))?;
            for (name, &size) in &model.named_sizes {
                call!(api.AddFreeDimensionOverrideByName(object.raw, name.as_ptr(), size))?;
            }
            Ok(Self { runtime, model, object })
        }
    }

    pub fn set(&self, key: &CStr, value: &CStr) -> Result<()> {
        let api = self.runtime.api;
        // SAFETY: the options are live.
        unsafe { call!(api.AddSessionConfigEntry(self.object.raw, key.as_ptr(), value.as_ptr())) }
    }

    pub fn set_threads(&self, threads: usize) -> Result<()> {
        let api = self.runtime.api;
        // SAFETY: the options are live.
        unsafe { call!(api.SetIntraOpNumThreads(self.object.raw, threads as i32)) }
    }

    /// Makes a session and runs it once. `memory` is ONNX Runtime's name for the kind of memory that the operands are
    /// in, and `device` its index.
    pub fn session(&self, memory: &CStr, device: i32) -> Result<Session> {
        let (api, environment, options) = (self.runtime.api, self.runtime.environment.raw, self.object.raw);
        // SAFETY: every object is live, each buffer holds its tensor and outlives the prepared calls, and a binding
        // keeps its own reference to each tensor. The two enums number the types alike, and `OnnxModel` has checked them.
        reporting_page_faults(|| unsafe {
            let session = match &self.model.contents {
                Contents::File(path) => {
                    object!(api.CreateSession(environment, path.as_ptr(), options), ReleaseSession)
                }
                Contents::Memory(bytes) => object!(
                    api.CreateSessionFromArray(environment, bytes.as_ptr().cast(), bytes.len(), options),
                    ReleaseSession
                ),
            }?;
            let (allocator, kind) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
            let place =
                object!(api.CreateMemoryInfo(memory.as_ptr(), allocator, device, kind), ReleaseMemoryInfo)?;
            let binding = object!(api.CreateIoBinding(session.raw), ReleaseIoBinding)?;
            let sides = [(&self.model.inputs, api.api.BindInput), (&self.model.outputs, api.api.BindOutput)];
            for (operands, bind) in sides {
                for Operand { name, element_type, sizes, buffer } in operands {
                    let tensor = object!(
                        api.CreateTensorWithDataAsOrtValue(
                            place.raw,
                            buffer.as_ptr().cast(),
                            buffer.len(),
                            sizes.as_ptr(),
                            sizes.len(),
                            transmute::<i32, ONNXTensorElementDataType>(*element_type)
                        ),
                        ReleaseValue
                    )?;
                    api.check(bind(binding.raw, name.as_ptr(), tensor.raw))?;
                }
            }
            let run_options = object!(api.CreateRunOptions(), ReleaseRunOptions)?;
            let session = Session { api, binding, run_options, session };
            session.run().map(|()| session)
        })
    }
}

impl Session {
    /// From now on a call only enqueues its work.
    pub fn stop_waiting(&self) -> Result<()> {
        let (api, key) = (self.api, c"disable_synchronize_execution_providers");
        // SAFETY: the options are live.
        unsafe { call!(api.AddRunConfigEntry(self.run_options.raw, key.as_ptr(), c"1".as_ptr())) }
    }

    pub fn run(&self) -> Result<()> {
        let api = self.api;
        // SAFETY: the objects are live, and the bound memory outlives the prepared calls.
        unsafe { call!(api.RunWithBinding(self.session.raw, self.run_options.raw, self.binding.raw)) }
    }
}

impl PreparedCall for SessionCall<'_> {
    fn call(&self) -> Result<()> {
        // A provider on a stream of its own would overtake what the harness has queued.
        if let Clock::WallWithSync(queue) = self.clock {
            queue.synchronize()?;
        }
        self.session.run()
    }

    fn clock(&self) -> Clock<'_> {
        self.clock
    }

    fn note(&self) -> Option<String> {
        Some(self.note.clone()).filter(|note| !note.is_empty())
    }
}

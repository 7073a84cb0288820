//! The header's models and networks.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

use half::{bf16, f16};

use super::arguments::{element_type, size};
use super::boundary::{Handle, as_in_the_header, handles, listed, null, status_of};
use super::memory;
use super::tensors::{self, Tensors};
use crate::api::{Binding, Device, Float, Model, Network, Stream};
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::plan::{Source, require_network_type};
use crate::problem::Dtype;
use crate::sys::capi::{self as header, *};

handles!(wavefill_model: "model" => OpenModel, wavefill_network_plan: "plan" => NetworkPlan);

as_in_the_header!(
    wavefill_model_open wavefill_model_from_bytes wavefill_model_destroy wavefill_model_inputs
    wavefill_model_outputs wavefill_network_plan_create wavefill_network_plan_create_with_shapes
    wavefill_network_plan_destroy wavefill_network_plan_inputs wavefill_network_plan_outputs wavefill_network_bind
);

pub struct OpenModel {
    model: Model,
    inputs: Tensors,
    outputs: Tensors,
}

pub struct NetworkPlan {
    bind: Box<Bind>,
    pub source: Source,
    inputs: Tensors,
    outputs: Tensors,
}

/// Binds a `Network` of any element type to the bytes of its inputs and outputs.
type Bind = dyn Fn(&Stream, &[Buffer<u8>], &[Buffer<u8>]) -> Result<Binding> + Send + Sync;

enum Sizes<'a> {
    Batch(usize),
    Shapes(&'a [&'a [usize]]),
}

impl OpenModel {
    fn new(model: Model) -> Self {
        let [inputs, outputs] = model.ports().map(Tensors::declared);
        Self { model, inputs, outputs }
    }
}

impl NetworkPlan {
    fn new(device: &Device, dtype: i32, OpenModel { model, .. }: &OpenModel, sizes: Sizes) -> Result<Self> {
        match element_type(dtype)? {
            Dtype::F16 => Self::of::<f16>(device, model, sizes),
            Dtype::Bf16 => Self::of::<bf16>(device, model, sizes),
            other => require_network_type(other).and_then(|()| Self::of::<f32>(device, model, sizes)),
        }
    }

    fn of<T: Float>(device: &Device, model: &Model, sizes: Sizes) -> Result<Self> {
        let network = match sizes {
            Sizes::Batch(batch) => Network::<T>::new(device, model, batch)?,
            Sizes::Shapes(shapes) => Network::<T>::with_shapes(device, model, shapes)?,
        };
        let [inputs, outputs] = model.ports();
        Ok(Self {
            source: network.source(),
            inputs: Tensors::planned(inputs, network.input_shapes(), T::DTYPE),
            outputs: Tensors::planned(outputs, network.output_shapes(), T::DTYPE),
            bind: Box::new(move |stream, inputs, outputs| network.bind_bytes(stream, inputs, outputs)),
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_model_open(
    path: *const c_char,
    out: *mut *mut wavefill_model,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let path = (!path.is_null()).then(|| CStr::from_ptr(path)).ok_or_else(|| null("path"))?;
            Model::open(OsStr::from_bytes(path.to_bytes())).map(OpenModel::new)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_model_from_bytes(
    contents: *const c_void,
    bytes: usize,
    out: *mut *mut wavefill_model,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            Model::from_bytes(listed("contents", contents.cast::<u8>(), bytes)?.to_vec()).map(OpenModel::new)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_model_destroy(model: *mut wavefill_model) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(model) }
}

/// Defines a function that lists the inputs or outputs of a model or a plan.
macro_rules! listing {
    ($function:ident, $handle:ty, $side:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(
            handle: *const $handle,
            tensors: *mut *const wavefill_tensor,
            count: *mut usize,
        ) -> wavefill_status {
            // SAFETY: the header's terms.
            status_of(|| unsafe { Handle::get(handle)?.$side.list(tensors, count) })
        }
    };
}

listing!(wavefill_model_inputs, wavefill_model, inputs);
listing!(wavefill_model_outputs, wavefill_model, outputs);
listing!(wavefill_network_plan_inputs, wavefill_network_plan, inputs);
listing!(wavefill_network_plan_outputs, wavefill_network_plan, outputs);

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_network_plan_create(
    device: *const wavefill_device,
    dtype: i32,
    model: *const wavefill_model,
    batch: i64,
    out: *mut *mut wavefill_network_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            NetworkPlan::new(
                Handle::get(device)?,
                dtype,
                Handle::get(model)?,
                Sizes::Batch(size("batch", batch)?),
            )
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_network_plan_create_with_shapes(
    device: *const wavefill_device,
    dtype: i32,
    model: *const wavefill_model,
    shapes: *const wavefill_shape,
    count: usize,
    out: *mut *mut wavefill_network_plan,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let shapes = tensors::shapes(shapes, count)?;
            let shapes = Vec::from_iter(shapes.iter().map(Vec::as_slice));
            NetworkPlan::new(Handle::get(device)?, dtype, Handle::get(model)?, Sizes::Shapes(&shapes))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_network_plan_destroy(plan: *mut wavefill_network_plan) {
    // SAFETY: the header's terms.
    unsafe { Handle::destroy(plan) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavefill_network_bind(
    plan: *const wavefill_network_plan,
    stream: *const wavefill_stream,
    inputs: *const *const c_void,
    input_count: usize,
    outputs: *const *mut c_void,
    output_count: usize,
    out: *mut *mut wavefill_binding,
) -> wavefill_status {
    // SAFETY: the header's terms.
    unsafe {
        Handle::create(out, || {
            let (plan, queue) = (Handle::get(plan)?, Handle::get(stream)?);
            let buffers = |side: &str, tensors: &Tensors, starts: *const *const c_void, count: usize| {
                let planned = tensors.all.len();
                if count != planned {
                    return Err(Error::Invalid(format!("it has {planned} {side}, and {count} were given")));
                }
                let all = listed(side, starts, count)?.iter().zip(&tensors.all).enumerate();
                all.map(|(index, (start, tensor))| {
                    memory::exactly(
                        &queue.device,
                        &format!("{side}[{index}]"),
                        start.cast::<u8>(),
                        tensor.bytes,
                    )
                })
                .collect::<Result<Vec<_>>>()
            };
            let inputs = buffers("inputs", &plan.inputs, inputs, input_count)?;
            let outputs = buffers("outputs", &plan.outputs, outputs.cast(), output_count)?;
            (plan.bind)(&Stream(queue.clone()), &inputs, &outputs)
        })
    }
}

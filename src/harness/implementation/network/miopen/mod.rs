//! MIOpen: the algorithms that its own search finds, and its fusions of a convolution, a bias, a residual and ReLU.

mod rnn;
mod search;

use std::cell::Cell;
use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;
use std::{mem, ptr};

pub use search::MiopenSearch;

use super::dnn::{
    Algorithm, ConvOperands, Dnn, NamedAlgorithm, ONE, RcOwned, RnnAlgorithm, Tensor4d, WindowedLayer, ZERO,
    rc_owned, unsupported_status,
};
use super::rnn_task::RnnTask;
use crate::backend::gpu::Gpu;
use crate::backend::loader::{Loaded, function, status_name};
use crate::backend::{Buffer, RawStream, SharedBackend};
use crate::error::{Error, Result};
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::ffi::call;
use crate::problem::{Clamp, Dtype, Layout, Pooling};
use crate::sys::miopen as api;

/// More than MIOpen has.
const MAX_ALGORITHMS: usize = 8;
/// The algorithm that the fused kernels for current GPUs use.
const FUSED_ALGORITHM: api::miopenConvFwdAlgorithm_t = api::miopenConvolutionFwdAlgoImplicitGEMM;

#[derive(Clone, Copy)]
struct Api(&'static api::Miopen);

pub struct Miopen {
    api: Api,
    handle: RcOwned<api::miopenHandle>,
    device: SharedBackend,
    library: LoadedLibrary,
    search: Cell<MiopenSearch>,
}

type Tensor = RcOwned<api::miopenTensorDescriptor>;

/// A convolution's descriptors, and the addresses of its input, weights and output.
struct Convolution {
    x: Tensor,
    w: Tensor,
    y: Tensor,
    bias: Tensor,
    desc: RcOwned<api::miopenConvolutionDescriptor>,
    data: [*mut c_void; 3],
}

fn data_type(dtype: Dtype) -> api::miopenDataType_t {
    match dtype {
        Dtype::F16 => api::miopenHalf,
        Dtype::Bf16 => api::miopenBFloat16,
        _ => api::miopenFloat,
    }
}

impl Api {
    fn check(self, function: &str, status: api::miopenStatus_t) -> Result<()> {
        if status == api::miopenStatusSuccess {
            return Ok(());
        }
        // SAFETY: it takes any status and returns a static string.
        let name = unsafe { status_name(function!(self.0, miopenGetErrorString)?(status), status) };
        Err(unsupported_status(function, &name))
    }

    fn tensor(self, layer: &WindowedLayer, Tensor4d { sizes, strides, .. }: Tensor4d) -> Result<Tensor> {
        if strides.is_some() {
            return Err(Error::Unsupported("only its naive kernels take a tensor with gaps".into()));
        }
        let dims = sizes.map(|size| size as usize);
        let layout =
            if layer.is_channels_last { Layout::channels_last(&dims, dims[1]) } else { Layout::dense(&dims) };
        let strides = Vec::from_iter(layout.strides.iter().map(|&stride| stride as i32));
        let dtype = data_type(layer.dtype);
        // SAFETY: the functions are a pair, and the last reads four of each list.
        unsafe {
            let tensor = rc_owned!(self.miopenCreateTensorDescriptor(), miopenDestroyTensorDescriptor)?;
            call!(self.miopenSetTensorDescriptor(tensor.raw, dtype, 4, sizes.as_ptr(), strides.as_ptr()))
                .map(|()| tensor)
        }
    }
}

impl Miopen {
    pub fn load(gpu: &Arc<Gpu>) -> Result<Self> {
        // SAFETY: the library has the name of the one that the bindings describe.
        let bind = |library| Ok(unsafe { api::Miopen::from_library(library)? });
        let Loaded { table, path } = gpu.runtime.load_library(&["libMIOpen.so.1".into()], bind)?;
        let (api, [mut major, mut minor, mut patch]) = (Api(table), [0; 3]);
        // SAFETY: the first writes three sizes, the others are a pair, and the stream outlives the handle.
        let handle = unsafe {
            call!(api.miopenGetVersion(&mut major, &mut minor, &mut patch))?;
            rc_owned!(api.miopenCreateWithStream(gpu.stream.handle().cast()), miopenDestroy)?
        };
        let library = LoadedLibrary::new(format!("{major}.{minor}.{patch}"), &path);
        Ok(Self { api, handle, device: gpu.clone(), library, search: MiopenSearch::Solvers.into() })
    }

    /// A fusion plan of convolution, bias and ReLU. It compiles only for the shapes that MIOpen has a fused kernel for.
    ///
    /// # Safety
    /// As for `convolutions`.
    unsafe fn fused(&self, operands: &ConvOperands, conv: Rc<Convolution>) -> Result<Algorithm> {
        let (api, handle, [x, w, y]) = (self.api, self.handle.raw, conv.data);
        let [mut conv_op, mut bias_op, mut relu_op] = [ptr::null_mut(); 3];
        // SAFETY: the plan owns its operators, and the closure keeps the plan, its arguments and the descriptors.
        unsafe {
            let vertical = api::miopenVerticalFusion;
            let plan = rc_owned!(api.miopenCreateFusionPlan(vertical, conv.x.raw), miopenDestroyFusionPlan)?;
            let arguments = rc_owned!(api.miopenCreateOperatorArgs(), miopenDestroyOperatorArgs)?;
            call!(api.miopenCreateOpConvForward(plan.raw, &mut conv_op, conv.desc.raw, conv.w.raw))?;
            call!(api.miopenCreateOpBiasForward(plan.raw, &mut bias_op, conv.bias.raw))?;
            call!(api.miopenCreateOpActivationForward(plan.raw, &mut relu_op, api::miopenActivationRELU))?;
            call!(api.miopenCompileFusionPlan(handle, plan.raw))?;
            call!(api.miopenSetOpArgsConvForward(arguments.raw, conv_op, ONE, ZERO, w))?;
            call!(api.miopenSetOpArgsBiasForward(arguments.raw, bias_op, ONE, ZERO, operands.bias.data))?;
            call!(api.miopenSetOpArgsActivForward(arguments.raw, relu_op, ONE, ZERO, 0.0, 0.0, 0.0))?;
            // Only the newer call takes a workspace, which its kernels for NCHW need.
            let (is_newer, mut bytes) = (api.0.miopenExecuteFusionPlan_v2.is_ok(), 0);
            if is_newer {
                call!(api.miopenFusionPlanGetWorkSpaceSize(handle, plan.raw, &mut bytes, FUSED_ALGORITHM))?;
            }
            let enqueue = move |workspace| {
                let (plan, x_desc, y_desc, args) = (plan.raw, conv.x.raw, conv.y.raw, arguments.raw);
                match is_newer {
                    true => call!(api.miopenExecuteFusionPlan_v2(
                        handle, plan, x_desc, x, y_desc, y, args, workspace, bytes
                    )),
                    false => call!(api.miopenExecuteFusionPlan(handle, plan, x_desc, x, y_desc, y, args)),
                }
            };
            Ok(Algorithm { workspace_bytes: bytes, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }

    /// Like `fused`, with a residual. MIOpen has this only with channels last.
    ///
    /// # Safety
    /// As for `convolutions`.
    unsafe fn fused_with_residual(
        &self,
        operands: &ConvOperands,
        conv: Rc<Convolution>,
    ) -> Result<Algorithm> {
        let (api, handle, [x, w, y]) = (self.api, self.handle.raw, conv.data);
        let (bias, residual) = (operands.bias.data, operands.residual);
        // SAFETY: the functions are a pair, and the closure keeps the descriptors. The kernel needs no workspace.
        unsafe {
            let relu = rc_owned!(api.miopenCreateActivationDescriptor(), miopenDestroyActivationDescriptor)?;
            call!(api.miopenSetActivationDescriptor(relu.raw, api::miopenActivationRELU, 0.0, 0.0, 0.0))?;
            let enqueue = move |_| {
                let (x_desc, w_desc, y_desc, bias_desc) = (conv.x.raw, conv.w.raw, conv.y.raw, conv.bias.raw);
                let (desc, algorithm, no_memory) = (conv.desc.raw, FUSED_ALGORITHM, ptr::null_mut());
                call!(api.miopenConvolutionBiasActivationForward(
                    handle, ONE, x_desc, x, w_desc, w, desc, algorithm, no_memory, 0, ONE, y_desc, residual,
                    bias_desc, bias, relu.raw, y_desc, y
                ))
            };
            Ok(Algorithm { workspace_bytes: 0, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }
}

impl Dnn for Miopen {
    fn library(&self) -> &LoadedLibrary {
        &self.library
    }

    unsafe fn set_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api.miopenSetStream(self.handle.raw, stream.cast())) }
    }

    fn limit_search(&self, is_limited: bool) -> Option<String> {
        let search = MiopenSearch::new(is_limited);
        self.search.set(search);
        // Only this policy reaches the fusions. It overrides MIOPEN_FIND_ENFORCE, and older versions lack it.
        let policy = match search {
            MiopenSearch::Exhaustive => api::miopenTuningPolicySearch,
            _ => api::miopenTuningPolicyNone,
        };
        // SAFETY: the handle is alive.
        _ = unsafe { call!(self.api.miopenSetTuningPolicy(self.handle.raw, policy)) };
        Some(search.describe())
    }

    unsafe fn convolutions(&self, layer: &WindowedLayer, operands: &ConvOperands) -> Result<Vec<Algorithm>> {
        let (api, handle, images) =
            (self.api, self.handle.raw, [layer.input, operands.weights, layer.output]);
        let ([x, w, y], bias) =
            (images.map(|image| api.tensor(layer, image)), api.tensor(layer, operands.bias));
        let [[pad_h, pad_w], [u, v]] = layer.padding_and_stride();
        let [dilation_h, dilation_w] = layer.per_axis(|axis| axis.dilation);
        // SAFETY: each descriptor is made and destroyed by a pair of functions, and each algorithm keeps those that it
        // uses. The search has the workspace that it asked for, and room for its results, for which zeros are valid.
        // The tensors are the caller's promise, and an algorithm is given the workspace that it asks for.
        unsafe {
            let desc =
                rc_owned!(api.miopenCreateConvolutionDescriptor(), miopenDestroyConvolutionDescriptor)?;
            let mode = api::miopenConvolution;
            call!(api.miopenInitConvolutionDescriptor(
                desc.raw, mode, pad_h, pad_w, u, v, dilation_h, dilation_w
            ))?;
            call!(api.miopenSetConvolutionGroupCount(desc.raw, operands.groups))?;
            // By default it skips kernels that are compiled for one shape, and the whole search for a shape in its
            // database. Older versions lack this call.
            if !MiopenSearch::has_users_find_mode() {
                _ = call!(api.miopenSetConvolutionFindMode(desc.raw, api::miopenConvolutionFindModeNormal));
            }
            let data = images.map(|image| image.data);
            let conv = Rc::new(Convolution { x: x?, w: w?, y: y?, bias: bias?, desc, data });
            let ([x, w, y], x_desc, w_desc, y_desc, desc) =
                (data, conv.x.raw, conv.w.raw, conv.y.raw, conv.desc.raw);

            let (mut bytes, mut count) = (0, 0);
            call!(
                api.miopenConvolutionForwardGetWorkSpaceSize(
                    handle, w_desc, x_desc, desc, y_desc, &mut bytes
                )
            )?;
            let memory = Buffer::<u8>::new(&self.device, bytes)?;
            let mut found = [mem::zeroed::<api::miopenConvAlgoPerf_t>(); MAX_ALGORITHMS];
            let (capacity, results, workspace) =
                (found.len() as i32, found.as_mut_ptr(), memory.as_ptr().cast());
            let is_exhaustive = self.search.get() == MiopenSearch::Exhaustive;
            call!(api.miopenFindConvolutionForwardAlgorithm(
                handle,
                x_desc,
                x,
                w_desc,
                w,
                desc,
                y_desc,
                y,
                capacity,
                &mut count,
                results,
                workspace,
                bytes,
                is_exhaustive
            ))?;
            let prepare = |result: &api::miopenConvAlgoPerf_t| {
                let (conv, algorithm, bytes) =
                    (conv.clone(), result.__bindgen_anon_1.fwd_algo, result.memory);
                let enqueue = move |workspace| {
                    let (x_desc, w_desc, y_desc, desc) = (conv.x.raw, conv.w.raw, conv.y.raw, conv.desc.raw);
                    call!(api.miopenConvolutionForward(
                        handle, ONE, x_desc, x, w_desc, w, desc, algorithm, ZERO, y_desc, y, workspace, bytes
                    ))
                };
                Algorithm { workspace_bytes: bytes, is_fused: false, enqueue: Box::new(enqueue) }
            };
            let fuse = if operands.has_residual { Self::fused_with_residual } else { Self::fused };
            let can_fuse =
                operands.clamp == Some(Clamp::RELU) && (layer.is_channels_last || !operands.has_residual);
            let fused = can_fuse.then(|| fuse(self, operands, conv.clone()).ok()).flatten();
            Ok(found.iter().take(count as usize).map(prepare).chain(fused).collect())
        }
    }

    unsafe fn rnn(&self, task: &RnnTask, _: Option<RnnAlgorithm>) -> Vec<NamedAlgorithm> {
        // SAFETY: the caller's promise.
        vec![("default", unsafe { self.default_rnn(task) })]
    }

    unsafe fn pool(&self, layer: &WindowedLayer, pooling: Pooling) -> Result<Algorithm> {
        // For NHWC, MIOpen transposes through a workspace that it neither checks nor sizes correctly.
        if layer.is_channels_last {
            return Err(Error::Unsupported("it pools only with channels first".into()));
        }
        let (api, handle, x, y) = (self.api, self.handle.raw, layer.input.data, layer.output.data);
        let (x_desc, y_desc) = (api.tensor(layer, layer.input)?, api.tensor(layer, layer.output)?);
        let ([r, s], [[pad_h, pad_w], [u, v]]) =
            (layer.per_axis(|axis| axis.taps), layer.padding_and_stride());
        let mode = match pooling {
            Pooling::Max => api::miopenPoolingMax,
            Pooling::Mean { counts_padding: true } => api::miopenPoolingAverageInclusive,
            Pooling::Mean { .. } => api::miopenPoolingAverage,
        };
        // SAFETY: as for a convolution. It needs no workspace, since it keeps nothing for a backward pass.
        unsafe {
            let desc = rc_owned!(api.miopenCreatePoolingDescriptor(), miopenDestroyPoolingDescriptor)?;
            call!(api.miopenSet2dPoolingDescriptor(desc.raw, mode, r, s, pad_h, pad_w, u, v))?;
            let enqueue = move |_| {
                let (desc, x_desc, y_desc, no_memory) = (desc.raw, x_desc.raw, y_desc.raw, ptr::null_mut());
                call!(
                    api.miopenPoolingForward(
                        handle, desc, ONE, x_desc, x, ZERO, y_desc, y, false, no_memory, 0
                    )
                )
            };
            Ok(Algorithm { workspace_bytes: 0, is_fused: false, enqueue: Box::new(enqueue) })
        }
    }
}

//! MIOpen: the algorithms that its own search finds, and its fusions of a convolution, a bias, a residual and ReLU.

mod rnn;

use std::rc::Rc;
use std::sync::Arc;
use std::{mem, ptr};

use super::dnn::{Counted, Dnn, Filtering, Image, ONE, Way, Windowed, ZERO, counted, refusal};
use super::rnn::{NamedWay, RnnTask};
use crate::arch::Vendor;
use crate::backend::gpu::Gpu;
use crate::backend::loader::{self, Loaded, checked, function, status_name};
use crate::backend::{Buffer, RawStream, Shared};
use crate::error::{Error, Result};
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::network::dnn::RnnAlgorithm;
use crate::problem::{Clamp, Dtype, Layout, Pooling};
use crate::sys::miopen as api;

/// More than it has.
const MOST_ALGORITHMS: usize = 8;
/// That of the fused kernels for current GPUs.
const FUSED_ALGORITHM: api::miopenConvFwdAlgorithm_t = api::miopenConvolutionFwdAlgoImplicitGEMM;

#[derive(Clone, Copy)]
struct Api(&'static api::Miopen);

pub struct Miopen {
    api: Api,
    handle: Counted<api::miopenHandle>,
    device: Shared,
    library: LoadedLibrary,
}

type Tensor = Counted<api::miopenTensorDescriptor>;

/// A convolution's.
struct Descriptors {
    x: Tensor,
    w: Tensor,
    y: Tensor,
    bias: Tensor,
    how: Counted<api::miopenConvolutionDescriptor>,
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
        Err(refusal(function, &unsafe {
            status_name(function!(self.0, miopenGetErrorString)?(status), status)
        }))
    }

    fn tensor(self, layer: &Windowed, Image { sizes, steps, .. }: Image) -> Result<Tensor> {
        if steps.is_some() {
            return Err(Error::Unsupported("only its naive kernels take a tensor with gaps".into()));
        }
        let own = sizes.map(|size| size as usize);
        let layout =
            if layer.is_channels_last { Layout::channels_last(&own, own[1]) } else { Layout::dense(&own) };
        let steps = Vec::from_iter(layout.strides.iter().map(|&step| step as i32));
        let dtype = data_type(layer.dtype);
        // SAFETY: the functions are a pair, and the last reads four of each list.
        unsafe {
            let tensor = counted!(self, miopenCreateTensorDescriptor(), miopenDestroyTensorDescriptor)?;
            checked!(
                self,
                self.0,
                miopenSetTensorDescriptor(tensor.raw, dtype, 4, sizes.as_ptr(), steps.as_ptr())
            )
            .map(|()| tensor)
        }
    }
}

impl Miopen {
    pub fn load(gpu: &Arc<Gpu>) -> Result<Self> {
        let bind = |library| {
            gpu.runtime.require_shared_with(&library)?;
            // SAFETY: the library has the name of the one that the bindings describe.
            Ok(unsafe { api::Miopen::from_library(library)? })
        };
        let Loaded { table, path } =
            loader::load(Vendor::Amd, &["libMIOpen.so.1".into()], &loader::beside(&gpu.runtime.path), bind)?;
        let (api, [mut major, mut minor, mut patch]) = (Api(table), [0; 3]);
        // SAFETY: the first writes three sizes, the others are a pair, and the stream outlives the handle.
        let handle = unsafe {
            checked!(api, table, miopenGetVersion(&mut major, &mut minor, &mut patch))?;
            counted!(api, miopenCreateWithStream(gpu.stream.handle().cast()), miopenDestroy)?
        };
        Ok(Self {
            api,
            handle,
            device: gpu.clone(),
            library: LoadedLibrary::new(format!("{major}.{minor}.{patch}"), &path),
        })
    }

    /// It compiles only for the shapes that one of its fused kernels takes.
    ///
    /// # Safety
    /// As for `convolutions`.
    unsafe fn fused(&self, layer: &Windowed, filtering: &Filtering, all: &Rc<Descriptors>) -> Result<Way> {
        let (api, handle, all, Windowed { input, output, .. }) =
            (self.api, self.handle.raw, all.clone(), *layer);
        let [mut of_sums, mut of_bias, mut of_relu] = [ptr::null_mut(); 3];
        // SAFETY: the plan owns its operators, and the way keeps it, its arguments and the descriptors.
        unsafe {
            let plan = counted!(
                api,
                miopenCreateFusionPlan(api::miopenVerticalFusion, all.x.raw),
                miopenDestroyFusionPlan
            )?;
            let arguments = counted!(api, miopenCreateOperatorArgs(), miopenDestroyOperatorArgs)?;
            checked!(api, api.0, miopenCreateOpConvForward(plan.raw, &mut of_sums, all.how.raw, all.w.raw))?;
            checked!(api, api.0, miopenCreateOpBiasForward(plan.raw, &mut of_bias, all.bias.raw))?;
            checked!(
                api,
                api.0,
                miopenCreateOpActivationForward(plan.raw, &mut of_relu, api::miopenActivationRELU)
            )?;
            checked!(api, api.0, miopenCompileFusionPlan(handle, plan.raw))?;
            checked!(
                api,
                api.0,
                miopenSetOpArgsConvForward(arguments.raw, of_sums, ONE, ZERO, filtering.weights.at)
            )?;
            checked!(
                api,
                api.0,
                miopenSetOpArgsBiasForward(arguments.raw, of_bias, ONE, ZERO, filtering.bias.at)
            )?;
            checked!(
                api,
                api.0,
                miopenSetOpArgsActivForward(arguments.raw, of_relu, ONE, ZERO, 0.0, 0.0, 0.0)
            )?;
            // Only the newer call takes a workspace, which its kernels for NCHW need.
            let (is_newer, mut bytes) = (api.0.miopenExecuteFusionPlan_v2.is_ok(), 0);
            if is_newer {
                checked!(
                    api,
                    api.0,
                    miopenFusionPlanGetWorkSpaceSize(handle, plan.raw, &mut bytes, FUSED_ALGORITHM)
                )?;
            }
            let enqueue = move |space| {
                let (plan, x, y, arguments) = (plan.raw, all.x.raw, all.y.raw, arguments.raw);
                match is_newer {
                    true => checked!(
                        api,
                        api.0,
                        miopenExecuteFusionPlan_v2(
                            handle, plan, x, input.at, y, output.at, arguments, space, bytes
                        )
                    ),
                    false => checked!(
                        api,
                        api.0,
                        miopenExecuteFusionPlan(handle, plan, x, input.at, y, output.at, arguments)
                    ),
                }
            };
            Ok(Way { workspace_bytes: bytes, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }

    /// # Safety
    /// As for `convolutions`.
    unsafe fn fused_with_residual(
        &self,
        layer: &Windowed,
        filtering: &Filtering,
        all: &Rc<Descriptors>,
    ) -> Result<Way> {
        let (api, handle, all, Windowed { input, output, .. }) =
            (self.api, self.handle.raw, all.clone(), *layer);
        let Filtering { weights, bias, added, .. } = *filtering;
        if !layer.is_channels_last {
            return Err(Error::Unsupported("it adds a residual only with channels last".into()));
        }
        // SAFETY: the functions are a pair, and the way keeps the descriptors. Its kernel needs no workspace.
        unsafe {
            let relu = counted!(api, miopenCreateActivationDescriptor(), miopenDestroyActivationDescriptor)?;
            checked!(
                api,
                api.0,
                miopenSetActivationDescriptor(relu.raw, api::miopenActivationRELU, 0.0, 0.0, 0.0)
            )?;
            let enqueue = move |_| {
                let (x, w, y, how) = (all.x.raw, all.w.raw, all.y.raw, all.how.raw);
                checked!(
                    api,
                    api.0,
                    miopenConvolutionBiasActivationForward(
                        handle,
                        ONE,
                        x,
                        input.at,
                        w,
                        weights.at,
                        how,
                        FUSED_ALGORITHM,
                        ptr::null_mut(),
                        0,
                        ONE,
                        y,
                        added,
                        all.bias.raw,
                        bias.at,
                        relu.raw,
                        y,
                        output.at
                    )
                )
            };
            Ok(Way { workspace_bytes: 0, is_fused: true, enqueue: Box::new(enqueue) })
        }
    }
}

impl Dnn for Miopen {
    fn library(&self) -> &LoadedLibrary {
        &self.library
    }

    unsafe fn set_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { checked!(self.api, self.api.0, miopenSetStream(self.handle.raw, stream.cast())) }
    }

    unsafe fn convolutions(&self, layer: &Windowed, filtering: &Filtering) -> Result<Vec<Way>> {
        let (api, handle, Windowed { input, output, .. }, weights) =
            (self.api, self.handle.raw, *layer, filtering.weights);
        let [x, w, y, bias] = [input, weights, output, filtering.bias].map(|image| api.tensor(layer, image));
        let ([pad_h, pad_w], [u, v]) = (layer.each(|own| own.padding[0]), layer.each(|own| own.stride));
        let [dilation_h, dilation_w] = layer.each(|own| own.dilation);
        // SAFETY: each descriptor is made and destroyed by a pair of functions, and each way keeps those that it
        // uses. The search has the workspace that it asked for, and room for its results, for which zeros are valid.
        // The tensors are the caller's promise, and a way's caller gives it the workspace that it asks for.
        unsafe {
            let how = counted!(api, miopenCreateConvolutionDescriptor(), miopenDestroyConvolutionDescriptor)?;
            checked!(
                api,
                api.0,
                miopenInitConvolutionDescriptor(
                    how.raw,
                    api::miopenConvolution,
                    pad_h,
                    pad_w,
                    u,
                    v,
                    dilation_h,
                    dilation_w
                )
            )?;
            checked!(api, api.0, miopenSetConvolutionGroupCount(how.raw, filtering.groups))?;
            // By default its search passes over the kernels that are compiled for one shape. Older versions lack this.
            if std::env::var_os("MIOPEN_FIND_MODE").is_none() {
                _ = checked!(
                    api,
                    api.0,
                    miopenSetConvolutionFindMode(how.raw, api::miopenConvolutionFindModeNormal)
                );
            }
            let all = Rc::new(Descriptors { x: x?, w: w?, y: y?, bias: bias?, how });
            let (x, w, y, how) = (all.x.raw, all.w.raw, all.y.raw, all.how.raw);

            let (mut bytes, mut count, mut found) =
                (0, 0, [mem::zeroed::<api::miopenConvAlgoPerf_t>(); MOST_ALGORITHMS]);
            checked!(api, api.0, miopenConvolutionForwardGetWorkSpaceSize(handle, w, x, how, y, &mut bytes))?;
            let space = Buffer::<u8>::new(&self.device, bytes)?;
            checked!(
                api,
                api.0,
                miopenFindConvolutionForwardAlgorithm(
                    handle,
                    x,
                    input.at,
                    w,
                    weights.at,
                    how,
                    y,
                    output.at,
                    MOST_ALGORITHMS as i32,
                    &mut count,
                    found.as_mut_ptr(),
                    space.as_ptr().cast(),
                    bytes,
                    false
                )
            )?;
            let way = |own: &api::miopenConvAlgoPerf_t| {
                let (all, algorithm, bytes) = (all.clone(), own.__bindgen_anon_1.fwd_algo, own.memory);
                let enqueue = move |space| {
                    let (x, w, y, how) = (all.x.raw, all.w.raw, all.y.raw, all.how.raw);
                    checked!(
                        api,
                        api.0,
                        miopenConvolutionForward(
                            handle, ONE, x, input.at, w, weights.at, how, algorithm, ZERO, y, output.at,
                            space, bytes
                        )
                    )
                };
                Way { workspace_bytes: bytes, is_fused: false, enqueue: Box::new(enqueue) }
            };
            let fuse = if filtering.has_residual { Self::fused_with_residual } else { Self::fused };
            let fused =
                (filtering.clamp == Clamp::RELU).then(|| fuse(self, layer, filtering, &all).ok()).flatten();
            Ok(found.iter().take(count as usize).map(way).chain(fused).collect())
        }
    }

    unsafe fn rnn(&self, task: &RnnTask, _: Option<RnnAlgorithm>) -> Vec<NamedWay> {
        // SAFETY: the caller's promise.
        vec![("default", unsafe { self.default_rnn(task) })]
    }

    unsafe fn pool(&self, layer: &Windowed, pooling: Pooling) -> Result<Way> {
        // It would transpose through a workspace that it neither checks nor sizes rightly.
        if layer.is_channels_last {
            return Err(Error::Unsupported("it pools only with channels first".into()));
        }
        let (api, handle, Windowed { input, output, .. }) = (self.api, self.handle.raw, *layer);
        let (x, y, [r, s]) =
            (api.tensor(layer, input)?, api.tensor(layer, output)?, layer.each(|own| own.taps));
        let ([pad_h, pad_w], [u, v]) = (layer.each(|own| own.padding[0]), layer.each(|own| own.stride));
        let mode = match pooling {
            Pooling::Max => api::miopenPoolingMax,
            Pooling::Mean { counts_padding: true } => api::miopenPoolingAverageInclusive,
            Pooling::Mean { .. } => api::miopenPoolingAverage,
        };
        // SAFETY: as for a convolution. It needs no workspace, since it keeps nothing for a backward pass.
        unsafe {
            let how = counted!(api, miopenCreatePoolingDescriptor(), miopenDestroyPoolingDescriptor)?;
            checked!(api, api.0, miopenSet2dPoolingDescriptor(how.raw, mode, r, s, pad_h, pad_w, u, v))?;
            let enqueue = move |_| {
                checked!(
                    api,
                    api.0,
                    miopenPoolingForward(
                        handle,
                        how.raw,
                        ONE,
                        x.raw,
                        input.at,
                        ZERO,
                        y.raw,
                        output.at,
                        false,
                        ptr::null_mut(),
                        0
                    )
                )
            };
            Ok(Way { workspace_bytes: 0, is_fused: false, enqueue: Box::new(enqueue) })
        }
    }
}

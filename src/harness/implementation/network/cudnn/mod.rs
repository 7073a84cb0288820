//! cuDNN, through its calls for single layers. f32 does not use tf32, and the 16-bit types accumulate in f32.

mod rnn;

use super::dnn::{
    Algorithm, ConvOperands, Dnn, NamedAlgorithm, ONE, RcOwned, RnnAlgorithm, Tensor4d, WindowedLayer, ZERO,
    rc_owned, unsupported_status,
};
use super::rnn_task::RnnTask;
use crate::arch::Vendor;
use crate::arch::installation::search_path;
use crate::backend::RawStream;
use crate::backend::loader::{self, Loaded, function, status_name};
use crate::error::Result;
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::ffi::call;
use crate::problem::{Clamp, Dtype, Pooling};
use crate::sys::cudnn as api;

#[derive(Clone, Copy)]
struct Api(&'static api::Cudnn);

pub struct Cudnn {
    api: Api,
    handle: RcOwned<api::cudnnContext>,
    library: LoadedLibrary,
}

impl Api {
    fn check(self, function: &str, status: api::cudnnStatus_t) -> Result<()> {
        if status == api::CUDNN_STATUS_SUCCESS {
            return Ok(());
        }
        // SAFETY: it takes any status and returns a static string.
        let name = unsafe { status_name(function!(self.0, cudnnGetErrorString)?(status), status) };
        Err(unsupported_status(function, &name))
    }

    fn tensor(self, layer: &WindowedLayer, image: Tensor4d) -> Result<RcOwned<api::cudnnTensorStruct>> {
        let ([n, c, h, w], format, dtype) = (image.sizes, tensor_format(layer), data_type(layer.dtype));
        // SAFETY: the functions are a pair, and the others take what they made.
        unsafe {
            let tensor = rc_owned!(self.cudnnCreateTensorDescriptor(), cudnnDestroyTensorDescriptor)?;
            let described = match image.strides {
                None => {
                    call!(self.cudnnSetTensor4dDescriptor(tensor.raw, format, dtype, n, c, h, w))
                }
                Some([n_stride, c_stride, h_stride, w_stride]) => call!(self.cudnnSetTensor4dDescriptorEx(
                    tensor.raw, dtype, n, c, h, w, n_stride, c_stride, h_stride, w_stride
                )),
            };
            described.map(|()| tensor)
        }
    }
}

fn data_type(dtype: Dtype) -> api::cudnnDataType_t {
    match dtype {
        Dtype::F16 => api::CUDNN_DATA_HALF,
        Dtype::Bf16 => api::CUDNN_DATA_BFLOAT16,
        _ => api::CUDNN_DATA_FLOAT,
    }
}

fn math_type(dtype: Dtype) -> api::cudnnMathType_t {
    if dtype == Dtype::F32 { api::CUDNN_FMA_MATH } else { api::CUDNN_TENSOR_OP_MATH }
}

fn tensor_format(layer: &WindowedLayer) -> api::cudnnTensorFormat_t {
    if layer.is_channels_last { api::CUDNN_TENSOR_NHWC } else { api::CUDNN_TENSOR_NCHW }
}

impl Cudnn {
    pub fn load() -> Result<Self> {
        let names = [9, 8].map(|major| format!("libcudnn.so.{major}"));
        let folders = Vec::from_iter(search_path("CUDNN_PATH").into_iter().flat_map(loader::library_folders));
        // SAFETY: the library has the name of the one that the bindings describe.
        let bind = |library| Ok(unsafe { api::Cudnn::from_library(library)? });
        let Loaded { table, path } = loader::load(Vendor::Nvidia, &names, &folders, bind)?;
        let api = Api(table);
        // SAFETY: the first takes nothing, and the others are a pair.
        let (number, handle) =
            unsafe { (function!(table, cudnnGetVersion)?(), rc_owned!(api.cudnnCreate(), cudnnDestroy)?) };
        // Version 9 gave the minor number a second digit.
        let major = if number < 10_000 { 1000 } else { 10_000 };
        let version = format!("{}.{}.{}", number / major, number % major / 100, number % 100);
        Ok(Self { api, handle, library: LoadedLibrary::new(version, &path) })
    }

    /// # Safety
    /// As for `convolutions`.
    unsafe fn convolutions_in(
        &self,
        math: api::cudnnMathType_t,
        layer: &WindowedLayer,
        operands: &ConvOperands,
    ) -> Result<Vec<Algorithm>> {
        let (api, handle, format, dtype) =
            (self.api, self.handle.raw, tensor_format(layer), data_type(layer.dtype));
        let &ConvOperands { weights, bias, residual, clamp, .. } = operands;
        let [x, w, y] = [layer.input, weights, layer.output].map(|tensor| tensor.data);
        let (x_desc, y_desc) = (api.tensor(layer, layer.input)?, api.tensor(layer, layer.output)?);
        let bias_desc = api.tensor(layer, bias)?;
        let [[pad_h, pad_w], [u, v]] = layer.padding_and_stride();
        let ([k, c, r, s], [dilation_h, dilation_w]) = (weights.sizes, layer.per_axis(|axis| axis.dilation));
        let mode = if clamp == Some(Clamp::RELU) {
            api::CUDNN_ACTIVATION_RELU
        } else {
            api::CUDNN_ACTIVATION_IDENTITY
        };
        // The fused call adds `alpha2` times the residual.
        let alpha2 = if operands.has_residual { ONE } else { ZERO };
        // SAFETY: each descriptor is made and destroyed by a pair of functions, and each algorithm keeps those that it
        // uses. The tensors are the caller's promise, and an algorithm is given the workspace that it asks for.
        unsafe {
            let w_desc = rc_owned!(api.cudnnCreateFilterDescriptor(), cudnnDestroyFilterDescriptor)?;
            call!(api.cudnnSetFilter4dDescriptor(w_desc.raw, dtype, format, k, c, r, s))?;
            let desc = rc_owned!(api.cudnnCreateConvolutionDescriptor(), cudnnDestroyConvolutionDescriptor)?;
            let (kind, sums) = (api::CUDNN_CROSS_CORRELATION, api::CUDNN_DATA_FLOAT);
            call!(api.cudnnSetConvolution2dDescriptor(
                desc.raw, pad_h, pad_w, u, v, dilation_h, dilation_w, kind, sums
            ))?;
            call!(api.cudnnSetConvolutionGroupCount(desc.raw, operands.groups))?;
            call!(api.cudnnSetConvolutionMathType(desc.raw, math))?;
            let activation =
                rc_owned!(api.cudnnCreateActivationDescriptor(), cudnnDestroyActivationDescriptor)?;
            call!(api.cudnnSetActivationDescriptor(activation.raw, mode, api::CUDNN_NOT_PROPAGATE_NAN, 0.0))?;

            let default = api::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
            let others = (0..api::CUDNN_CONVOLUTION_FWD_ALGO_COUNT).filter(|&other| other != default);
            let (mut algorithms, kept) = (Vec::new(), (x_desc, w_desc, desc, y_desc, bias_desc, activation));
            let (x_desc, w_desc, desc, y_desc, bias_desc, activation) =
                (kept.0.raw, kept.1.raw, kept.2.raw, kept.3.raw, kept.4.raw, kept.5.raw);
            for algorithm in [default].into_iter().chain(others) {
                let mut bytes = 0;
                let size_query = call!(api.cudnnGetConvolutionForwardWorkspaceSize(
                    handle, x_desc, w_desc, desc, y_desc, algorithm, &mut bytes
                ));
                if size_query.is_err() {
                    continue;
                }
                // Without a ReLU, only the default algorithm can fuse.
                let can_fuse =
                    clamp == Some(Clamp::RELU) || (clamp == Some(Clamp::NONE) && algorithm == default);
                for is_fused in [true, false].into_iter().filter(|&is_fused| can_fuse || !is_fused) {
                    let kept = kept.clone();
                    let enqueue = move |workspace| {
                        // This makes the closure own the descriptors.
                        let _kept = &kept;
                        match is_fused {
                            true => call!(api.cudnnConvolutionBiasActivationForward(
                                handle, ONE, x_desc, x, w_desc, w, desc, algorithm, workspace, bytes, alpha2,
                                y_desc, residual, bias_desc, bias.data, activation, y_desc, y
                            )),
                            false => call!(api.cudnnConvolutionForward(
                                handle, ONE, x_desc, x, w_desc, w, desc, algorithm, workspace, bytes, ZERO,
                                y_desc, y
                            )),
                        }
                    };
                    algorithms.push(Algorithm {
                        workspace_bytes: bytes,
                        is_fused,
                        enqueue: Box::new(enqueue),
                    });
                }
            }
            Ok(algorithms)
        }
    }
}

impl Dnn for Cudnn {
    fn library(&self) -> &LoadedLibrary {
        &self.library
    }

    unsafe fn set_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.api.cudnnSetStream(self.handle.raw, stream.cast())) }
    }

    unsafe fn convolutions(&self, layer: &WindowedLayer, operands: &ConvOperands) -> Result<Vec<Algorithm>> {
        // SAFETY: the caller's promise.
        let algorithms_in = |math| unsafe { self.convolutions_in(math, layer, operands) };
        let mut algorithms = algorithms_in(math_type(layer.dtype))?;
        // cuDNN's own search tries the default math mode too. In f32 that would allow tf32.
        if layer.dtype != Dtype::F32 {
            algorithms.extend(algorithms_in(api::CUDNN_DEFAULT_MATH).unwrap_or_default());
        }
        Ok(algorithms)
    }

    unsafe fn rnn(&self, task: &RnnTask, only: Option<RnnAlgorithm>) -> Vec<NamedAlgorithm> {
        let chosen =
            RnnAlgorithm::ALL.into_iter().filter(|&algorithm| only.is_none_or(|only| only == algorithm));
        // SAFETY: the caller's promise.
        chosen.map(|algorithm| (algorithm.name(), unsafe { self.rnn_with(task, algorithm) })).collect()
    }

    unsafe fn pool(&self, layer: &WindowedLayer, pooling: Pooling) -> Result<Algorithm> {
        let (api, handle, x, y) = (self.api, self.handle.raw, layer.input.data, layer.output.data);
        let (x_desc, y_desc) = (api.tensor(layer, layer.input)?, api.tensor(layer, layer.output)?);
        let ([r, s], [[pad_h, pad_w], [u, v]]) =
            (layer.per_axis(|axis| axis.taps), layer.padding_and_stride());
        let mode = match pooling {
            Pooling::Max => api::CUDNN_POOLING_MAX,
            Pooling::Mean { counts_padding: true } => api::CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
            Pooling::Mean { .. } => api::CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
        };
        // SAFETY: as for a convolution.
        unsafe {
            let desc = rc_owned!(api.cudnnCreatePoolingDescriptor(), cudnnDestroyPoolingDescriptor)?;
            let nan_mode = api::CUDNN_NOT_PROPAGATE_NAN;
            call!(api.cudnnSetPooling2dDescriptor(desc.raw, mode, nan_mode, r, s, pad_h, pad_w, u, v))?;
            let enqueue = move |_| {
                call!(api.cudnnPoolingForward(handle, desc.raw, ONE, x_desc.raw, x, ZERO, y_desc.raw, y))
            };
            Ok(Algorithm { workspace_bytes: 0, is_fused: false, enqueue: Box::new(enqueue) })
        }
    }
}

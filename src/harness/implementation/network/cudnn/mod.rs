//! cuDNN, by its calls for single layers. f32 is true f32, and the 16-bit types sum in f32.

mod rnn;

use std::rc::Rc;

use super::dnn::{Counted, Dnn, Filtering, Image, ONE, Way, Windowed, ZERO, counted, refusal};
use super::rnn::{NamedWay, RnnTask};
use crate::arch::Vendor;
use crate::arch::installation::search_path;
use crate::backend::RawStream;
use crate::backend::loader::{self, Loaded, checked, function, status_name};
use crate::error::Result;
use crate::harness::implementation::LoadedLibrary;
use crate::harness::implementation::network::dnn::RnnAlgorithm;
use crate::problem::{Clamp, Dtype, Pooling};
use crate::sys::cudnn as api;

#[derive(Clone, Copy)]
struct Api(&'static api::Cudnn);

pub struct Cudnn {
    api: Api,
    handle: Counted<api::cudnnContext>,
    library: LoadedLibrary,
}

impl Api {
    fn check(self, function: &str, status: api::cudnnStatus_t) -> Result<()> {
        if status == api::CUDNN_STATUS_SUCCESS {
            return Ok(());
        }
        // SAFETY: it takes any status and returns a static string.
        Err(refusal(function, &unsafe {
            status_name(function!(self.0, cudnnGetErrorString)?(status), status)
        }))
    }

    fn tensor(
        self,
        layer: &Windowed,
        Image { sizes: [n, c, h, w], steps, .. }: Image,
    ) -> Result<Counted<api::cudnnTensorStruct>> {
        let (format, dtype) = format_and_type(layer);
        // SAFETY: the functions are a pair, and the others take what they made.
        unsafe {
            let tensor = counted!(self, cudnnCreateTensorDescriptor(), cudnnDestroyTensorDescriptor)?;
            let described = match steps {
                None => {
                    checked!(self, self.0, cudnnSetTensor4dDescriptor(tensor.raw, format, dtype, n, c, h, w))
                }
                Some([of_n, of_c, of_h, of_w]) => checked!(
                    self,
                    self.0,
                    cudnnSetTensor4dDescriptorEx(tensor.raw, dtype, n, c, h, w, of_n, of_c, of_h, of_w)
                ),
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

fn format_and_type(layer: &Windowed) -> (api::cudnnTensorFormat_t, api::cudnnDataType_t) {
    (
        if layer.is_channels_last { api::CUDNN_TENSOR_NHWC } else { api::CUDNN_TENSOR_NCHW },
        data_type(layer.dtype),
    )
}

impl Cudnn {
    pub fn load() -> Result<Self> {
        let names = [9, 8].map(|major| format!("libcudnn.so.{major}"));
        let first = Vec::from_iter(search_path("CUDNN_PATH").into_iter().flat_map(loader::folders_of));
        // SAFETY: the library has the name of the one that the bindings describe.
        let bind = |library| Ok(unsafe { api::Cudnn::from_library(library)? });
        let Loaded { table, path } = loader::load(Vendor::Nvidia, &names, &first, bind)?;
        let api = Api(table);
        // SAFETY: the first takes nothing, and the others are a pair.
        let (number, handle) =
            unsafe { (function!(table, cudnnGetVersion)?(), counted!(api, cudnnCreate(), cudnnDestroy)?) };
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
        layer: &Windowed,
        filtering: &Filtering,
    ) -> Result<Vec<Way>> {
        let (api, handle, (format, dtype)) = (self.api, self.handle.raw, format_and_type(layer));
        let (Windowed { input, output, .. }, Filtering { weights, bias, added, clamp, .. }) =
            (*layer, *filtering);
        let (x, y, of_bias) =
            (api.tensor(layer, input)?, api.tensor(layer, output)?, api.tensor(layer, bias)?);
        let ([pad_h, pad_w], [u, v]) = (layer.each(|own| own.padding[0]), layer.each(|own| own.stride));
        let ([k, c, r, s], [dilation_h, dilation_w]) = (weights.sizes, layer.each(|own| own.dilation));
        let mode =
            if clamp == Clamp::RELU { api::CUDNN_ACTIVATION_RELU } else { api::CUDNN_ACTIVATION_IDENTITY };
        let of_added = if filtering.has_residual { ONE } else { ZERO };
        // SAFETY: each descriptor is made and destroyed by a pair of functions, and each way keeps those that it
        // uses. The tensors are the caller's promise, and a way's caller gives it the workspace that it asks for.
        unsafe {
            let w = counted!(api, cudnnCreateFilterDescriptor(), cudnnDestroyFilterDescriptor)?;
            checked!(api, api.0, cudnnSetFilter4dDescriptor(w.raw, dtype, format, k, c, r, s))?;
            let how = counted!(api, cudnnCreateConvolutionDescriptor(), cudnnDestroyConvolutionDescriptor)?;
            let (kind, sums) = (api::CUDNN_CROSS_CORRELATION, api::CUDNN_DATA_FLOAT);
            checked!(
                api,
                api.0,
                cudnnSetConvolution2dDescriptor(
                    how.raw, pad_h, pad_w, u, v, dilation_h, dilation_w, kind, sums
                )
            )?;
            checked!(api, api.0, cudnnSetConvolutionGroupCount(how.raw, filtering.groups))?;
            checked!(api, api.0, cudnnSetConvolutionMathType(how.raw, math))?;
            let activation =
                counted!(api, cudnnCreateActivationDescriptor(), cudnnDestroyActivationDescriptor)?;
            checked!(
                api,
                api.0,
                cudnnSetActivationDescriptor(activation.raw, mode, api::CUDNN_NOT_PROPAGATE_NAN, 0.0)
            )?;

            let (mut ways, usual) = (Vec::new(), api::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
            let descriptors = Rc::new((x, w, how, y, of_bias, activation));
            for algorithm in [usual]
                .into_iter()
                .chain((0..api::CUDNN_CONVOLUTION_FWD_ALGO_COUNT).filter(|&own| own != usual))
            {
                let (mut bytes, (x, w, how, y, ..)) = (0, &*descriptors);
                let sized = checked!(
                    api,
                    api.0,
                    cudnnGetConvolutionForwardWorkspaceSize(
                        handle, x.raw, w.raw, how.raw, y.raw, algorithm, &mut bytes
                    )
                );
                // With no ReLU, only the usual one fuses.
                let can_fuse = clamp == Clamp::RELU || (clamp == Clamp::NONE && algorithm == usual);
                for is_fused in
                    [true, false].into_iter().filter(|&is_fused| sized.is_ok() && (can_fuse || !is_fused))
                {
                    let descriptors = descriptors.clone();
                    let enqueue = move |space| {
                        let (x, w, how, y, of_bias, activation) = &*descriptors;
                        let (x, w, how, y) = (x.raw, w.raw, how.raw, y.raw);
                        match is_fused {
                            true => checked!(
                                api,
                                api.0,
                                cudnnConvolutionBiasActivationForward(
                                    handle,
                                    ONE,
                                    x,
                                    input.at,
                                    w,
                                    weights.at,
                                    how,
                                    algorithm,
                                    space,
                                    bytes,
                                    of_added,
                                    y,
                                    added,
                                    of_bias.raw,
                                    bias.at,
                                    activation.raw,
                                    y,
                                    output.at
                                )
                            ),
                            false => checked!(
                                api,
                                api.0,
                                cudnnConvolutionForward(
                                    handle, ONE, x, input.at, w, weights.at, how, algorithm, space, bytes,
                                    ZERO, y, output.at
                                )
                            ),
                        }
                    };
                    ways.push(Way { workspace_bytes: bytes, is_fused, enqueue: Box::new(enqueue) });
                }
            }
            Ok(ways)
        }
    }
}

impl Dnn for Cudnn {
    fn library(&self) -> &LoadedLibrary {
        &self.library
    }

    unsafe fn set_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { checked!(self.api, self.api.0, cudnnSetStream(self.handle.raw, stream.cast())) }
    }

    unsafe fn convolutions(&self, layer: &Windowed, filtering: &Filtering) -> Result<Vec<Way>> {
        // SAFETY: the caller's promise.
        let ways_in = |math| unsafe { self.convolutions_in(math, layer, filtering) };
        let mut ways = ways_in(math_type(layer.dtype))?;
        // cuDNN's own search tries this too. In f32 it would allow tf32.
        if layer.dtype != Dtype::F32 {
            ways.extend(ways_in(api::CUDNN_DEFAULT_MATH).unwrap_or_default());
        }
        Ok(ways)
    }

    unsafe fn rnn(&self, task: &RnnTask, only: Option<RnnAlgorithm>) -> Vec<NamedWay> {
        let chosen = RnnAlgorithm::ALL.into_iter().filter(|&own| only.is_none_or(|only| only == own));
        // SAFETY: the caller's promise.
        chosen.map(|own| (own.name(), unsafe { self.rnn_by(task, own) })).collect()
    }

    unsafe fn pool(&self, layer: &Windowed, pooling: Pooling) -> Result<Way> {
        let (api, handle, Windowed { input, output, .. }) = (self.api, self.handle.raw, *layer);
        let (x, y, [r, s]) =
            (api.tensor(layer, input)?, api.tensor(layer, output)?, layer.each(|own| own.taps));
        let ([pad_h, pad_w], [u, v]) = (layer.each(|own| own.padding[0]), layer.each(|own| own.stride));
        let mode = match pooling {
            Pooling::Max => api::CUDNN_POOLING_MAX,
            Pooling::Mean { counts_padding: true } => api::CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
            Pooling::Mean { .. } => api::CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
        };
        // SAFETY: as for a convolution.
        unsafe {
            let how = counted!(api, cudnnCreatePoolingDescriptor(), cudnnDestroyPoolingDescriptor)?;
            checked!(
                api,
                api.0,
                cudnnSetPooling2dDescriptor(
                    how.raw,
                    mode,
                    api::CUDNN_NOT_PROPAGATE_NAN,
                    r,
                    s,
                    pad_h,
                    pad_w,
                    u,
                    v
                )
            )?;
            let enqueue = move |_| {
                checked!(
                    api,
                    api.0,
                    cudnnPoolingForward(handle, how.raw, ONE, x.raw, input.at, ZERO, y.raw, output.at)
                )
            };
            Ok(Way { workspace_bytes: 0, is_fused: false, enqueue: Box::new(enqueue) })
        }
    }
}

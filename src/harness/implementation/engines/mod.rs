//! Inference engines, which take a whole network as an ONNX model: ONNX Runtime and OpenVINO.

mod baselines;
mod model;
mod object;
mod onnxruntime;
mod openvino;
mod search;

pub(super) use baselines::implementations;

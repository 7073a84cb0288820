//! A network as an engine takes it: an ONNX model, and the harness's memory for each input and output.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use prost::Message;

use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::harness::implementation::NetworkTask;
use crate::harness::workload::{NetworkSpec, Source};
use crate::net::export::{self, type_code};
use crate::net::{Id, proto};
use crate::problem::Dtype;

const FLOATS: [Dtype; 4] = [Dtype::F32, Dtype::F16, Dtype::Bf16, Dtype::F64];
/// ONNX's type codes for int32, int64 and bool, with their sizes in bytes.
const INTEGERS: [(i32, usize); 3] = [(6, 4), (7, 8), (9, 1)];

pub struct OnnxModel {
    pub contents: Contents,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// The value of each open size of the inputs that has a name.
    pub named_sizes: BTreeMap<CString, i64>,
}

pub enum Contents {
    /// The engine reads the file, and the external data beside it.
    File(CString),
    Memory(Bytes),
}

pub struct Operand {
    pub name: CString,
    /// ONNX's type code.
    pub element_type: i32,
    pub sizes: Vec<i64>,
    pub buffer: Buffer<u8>,
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Unsupported("a name in the model has a NUL character".into()))
}

fn tensor_type(port: &proto::ValueInfo) -> Option<&proto::TensorType> {
    port.kind.as_ref()?.tensor.as_ref()
}

fn operand(task: &NetworkTask, port: &proto::ValueInfo, id: Id, buffer: &Buffer<u8>) -> Result<Operand> {
    let (element_type, sizes) = (tensor_type(port).map_or(0, |kind| kind.element_type), task.graph.sizes(id));
    let mut accepted = INTEGERS.into_iter().chain([(type_code(task.dtype), task.dtype.bytes())]);
    let count: usize = sizes.iter().product();
    if !accepted.any(|(code, bytes)| code == element_type && count * bytes <= buffer.len()) {
        return Err(of_another_type(&port.name, task.dtype));
    }
    let sizes = sizes.iter().map(|&size| size as i64).collect();
    Ok(Operand { name: c_string(&*port.name)?, element_type, sizes, buffer: buffer.clone() })
}

fn of_another_type(name: &str, dtype: Dtype) -> Error {
    Error::Unsupported(format!("it takes the model's file as it is, where {name:?} is not {dtype}"))
}

impl OnnxModel {
    pub fn new(task: &NetworkTask) -> Result<Self> {
        let (bytes, path) = match task.spec {
            NetworkSpec::Model { source: source @ Source::File(_), .. } => {
                (source.read()?, source.plain_file())
            }
            NetworkSpec::Rnn(seeded) => (export::rnn(seeded, task.dtype)?, None),
            _ => (export::graph(task.graph, task.dtype)?, None),
        };
        let decoded =
            proto::Model::decode(bytes.clone()).map_err(|error| Error::Invalid(error.to_string()))?;
        let graph = decoded.graph.unwrap_or_default();
        if let NetworkSpec::Model { dtype: Some(_), .. } = task.spec {
            let others = FLOATS.into_iter().filter(|&other| other != task.dtype).map(type_code);
            let is_other = |weights: &&proto::Tensor| others.clone().any(|code| code == weights.element_type);
            if let Some(weights) = graph.initializers.iter().find(is_other) {
                return Err(of_another_type(&weights.name, task.dtype));
            }
        }

        // Older models list their weights among their inputs.
        let is_input =
            |port: &&proto::ValueInfo| graph.initializers.iter().all(|weights| weights.name != port.name);
        let ports = [graph.inputs.iter().filter(is_input).collect(), Vec::from_iter(&graph.outputs)];
        let operands = |ports: &[&proto::ValueInfo], ids: &[Id], buffers: &[Buffer<u8>]| {
            if ports.len() != buffers.len() {
                return Err(Error::Invalid("the model's file has changed since the run began".into()));
            }
            let all = ports.iter().zip(ids).zip(buffers);
            all.map(|((port, &id), buffer)| operand(task, port, id, buffer)).collect::<Result<Vec<_>>>()
        };
        let inputs = operands(&ports[0], &task.graph.inputs, &task.inputs)?;
        let outputs = operands(&ports[1], &task.graph.outputs, &task.outputs)?;

        let mut named_sizes = BTreeMap::new();
        for (port, input) in ports[0].iter().zip(&inputs) {
            let declared =
                tensor_type(port).into_iter().flat_map(|kind| &kind.shape).flat_map(|shape| &shape.sizes);
            for (open, &size) in declared.zip(&input.sizes).filter(|(size, _)| !size.name.is_empty()) {
                named_sizes.insert(c_string(&*open.name)?, size);
            }
        }
        let contents = match path {
            Some(path) => Contents::File(c_string(path.as_os_str().as_bytes())?),
            None => Contents::Memory(bytes),
        };
        Ok(Self { contents, inputs, outputs, named_sizes })
    }
}

/// An engine that cannot load a model, or run it once, does not support it. Its message may have many lines.
pub fn refusal(error: Error) -> Error {
    Error::Unsupported(Vec::from_iter(error.to_string().split_whitespace()).join(" "))
}

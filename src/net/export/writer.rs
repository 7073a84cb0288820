//! Builds an ONNX model node by node. Values are known by their names.

use bytes::Bytes;
use prost::Message;

use crate::error::{Error, Result};
use crate::net::proto::{self, Attribute};
use crate::problem::Dtype;

pub const INT32: i32 = 6;
const INT64: i32 = 7;

/// The fields of a model that engines require and our reader ignores. Protobuf merges concatenated messages.
#[derive(Message)]
struct Header {
    #[prost(int64, tag = "1")]
    ir_version: i64,
}

pub struct Writer {
    graph: proto::Graph,
    dtype: Dtype,
    names: usize,
}

/// ONNX's code for a float type.
pub fn type_code(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::F16 => 10,
        Dtype::F64 => 11,
        Dtype::Bf16 => 16,
        _ => 1,
    }
}

pub fn int(name: &str, value: usize) -> Attribute {
    Attribute { name: name.into(), kind: 2, int: value as i64, ..Attribute::default() }
}

pub fn text(name: &str, value: &'static str) -> Attribute {
    Attribute { name: name.into(), kind: 3, text: value.into(), ..Attribute::default() }
}

pub fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute { name: name.into(), kind: 7, ints: signed(values), ..Attribute::default() }
}

pub fn texts(name: &str, values: Vec<Bytes>) -> Attribute {
    Attribute { name: name.into(), kind: 8, texts: values, ..Attribute::default() }
}

fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

impl Writer {
    pub fn new(dtype: Dtype) -> Self {
        Self { graph: proto::Graph::default(), dtype, names: 0 }
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("value{}", self.names)
    }

    fn port(&self, name: &str, sizes: &[usize]) -> proto::ValueInfo {
        let size = |value| proto::Dimension { value: Some(value), ..proto::Dimension::default() };
        let shape = Some(proto::Shape { sizes: signed(sizes).into_iter().map(size).collect() });
        let tensor = Some(proto::TensorType { element_type: type_code(self.dtype), shape });
        proto::ValueInfo { name: name.into(), kind: Some(proto::Type { tensor }) }
    }

    pub fn input(&mut self, sizes: &[usize]) -> String {
        let name = self.new_name();
        self.graph.inputs.push(self.port(&name, sizes));
        name
    }

    pub fn output(&mut self, name: &str, sizes: &[usize]) {
        self.graph.outputs.push(self.port(name, sizes));
    }

    pub fn constant(&mut self, element_type: i32, sizes: &[usize], bytes: Vec<u8>) -> String {
        let (name, sizes, raw) = (self.new_name(), signed(sizes), bytes.into());
        let tensor =
            proto::Tensor { name: name.clone(), element_type, sizes, raw, ..proto::Tensor::default() };
        self.graph.initializers.push(tensor);
        name
    }

    /// A constant in the model's type. `values` are in row-major order.
    pub fn floats(&mut self, sizes: &[usize], values: impl IntoIterator<Item = f64>) -> String {
        let mut bytes = vec![0; sizes.iter().product::<usize>() * self.dtype.bytes()];
        values.into_iter().enumerate().for_each(|(at, value)| self.dtype.write(&mut bytes, at, value));
        self.constant(type_code(self.dtype), sizes, bytes)
    }

    /// A constant list of sizes, axes or indices.
    pub fn list(&mut self, values: &[usize]) -> String {
        self.constant(INT64, &[values.len()], signed(values).into_iter().flat_map(i64::to_le_bytes).collect())
    }

    pub fn node_with_outputs(
        &mut self,
        operator: &str,
        inputs: Vec<String>,
        attributes: Vec<Attribute>,
        count: usize,
    ) -> Vec<String> {
        let outputs = Vec::from_iter((0..count).map(|_| self.new_name()));
        let node = proto::Node { operator: operator.into(), inputs, attributes, ..proto::Node::default() };
        self.graph.nodes.push(proto::Node { outputs: outputs.clone(), ..node });
        outputs
    }

    pub fn node(&mut self, operator: &str, inputs: Vec<String>, attributes: Vec<Attribute>) -> String {
        self.node_with_outputs(operator, inputs, attributes, 1).remove(0)
    }

    pub fn reshape(&mut self, input: String, sizes: &[usize]) -> String {
        let sizes = self.list(sizes);
        self.node("Reshape", vec![input, sizes], Vec::new())
    }

    pub fn transpose(&mut self, input: String, order: &[usize]) -> String {
        self.node("Transpose", vec![input], vec![ints("perm", order)])
    }

    pub fn finish(self) -> Result<Bytes> {
        // Convolutions and RNNs take bf16 only from opset 22, which older engines lack.
        let (ir_version, version) = if self.dtype == Dtype::Bf16 { (10, 22) } else { (8, 17) };
        let opsets = vec![proto::Opset { domain: String::new(), version }];
        let (model, mut bytes) =
            (proto::Model { graph: Some(self.graph), opsets }, Header { ir_version }.encode_to_vec());
        if model.encoded_len() + bytes.len() > i32::MAX as usize {
            return Err(Error::Unsupported("its weights are over ONNX's limit of 2 GiB".into()));
        }
        bytes.reserve_exact(model.encoded_len());
        model.encode(&mut bytes).expect("a vector grows");
        Ok(bytes.into())
    }
}

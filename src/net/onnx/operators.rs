//! The table of supported operators. To add one, write its function and give it a line in `named`.

use super::node::Node;
use super::recurrent::recurrent;
use super::tensors::ElementType;
use super::{indices::*, layers::*, proto, shapes::*};
use crate::error::Result;
use crate::net::graph::Id;
use crate::problem::{Arithmetic, Clamp, Dtype, Function, Pooling};

/// Gives the type of a node's outputs from the type of its first float input. None stands for integers.
type TypeRule = fn(&proto::Node, Option<Dtype>) -> Option<Dtype>;

pub struct Operator {
    /// The attributes that `build` handles. Any other could change the node's meaning, so it is refused.
    pub attributes: &'static str,
    /// Adds the node's layers to the graph, and returns its first output.
    pub build: fn(&mut Node) -> Result<Id>,
    /// How many outputs `build` gives.
    pub outputs: usize,
    pub output_type: TypeRule,
}

const MEAN: Pooling = Pooling::Mean { counts_padding: false };

pub fn named(name: &str) -> Option<Operator> {
    Some(match name {
        "Conv" => op("auto_pad dilations group kernel_shape pads strides", convolution),
        "Gemm" => op("alpha beta transA transB", dense),
        "MatMul" => op("", dense),
        "MaxPool" => op("auto_pad ceil_mode dilations kernel_shape pads storage_order strides", |node| {
            pool(node, Pooling::Max)
        }),
        "AveragePool" => {
            op("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", |node| {
                pool(node, Pooling::Mean { counts_padding: node.flag("count_include_pad")? })
            })
        }
        "GlobalMaxPool" => op("", |node| global_pool(node, Pooling::Max)),
        "GlobalAveragePool" => op("", |node| global_pool(node, MEAN)),
        "ReduceMean" => op("axes keepdims noop_with_empty_axes", |node| reduce(node, MEAN)),
        "ReduceMax" => op("axes keepdims noop_with_empty_axes", |node| reduce(node, Pooling::Max)),
        "ReduceSum" => op("axes keepdims noop_with_empty_axes", sum),
        "LSTM" => op("activations direction hidden_size input_forget layout", recurrent).outputs(3),
        "GRU" => op("activations direction hidden_size layout linear_before_reset", recurrent).outputs(2),
        "RNN" => op("activations direction hidden_size layout", recurrent).outputs(2),
        "BatchNormalization" => op("epsilon momentum training_mode", batch_normalisation),
        "LRN" => op("alpha beta bias size", lrn),
        "Softmax" | "LogSoftmax" => op("axis", softmax),
        "Tanh" => op("", |node| node.graph.activate(Function::Tanh, node.input(0)?)),
        "Sigmoid" => op("", |node| node.graph.activate(Function::Sigmoid, node.input(0)?)),
        "Relu" => op("", |node| node.graph.clamp(node.input(0)?, Clamp::RELU)),
        "Clip" => op("max min", clip),
        "Add" | "Sum" => op("", |node| arithmetic(node, Arithmetic::Add)),
        "Sub" => op("", |node| arithmetic(node, Arithmetic::Subtract)),
        "Mul" => op("", |node| arithmetic(node, Arithmetic::Multiply)),
        "Div" => op("", |node| arithmetic(node, Arithmetic::Divide)),
        "Dropout" => op("ratio seed", dropout),
        "Identity" => op("", |node| node.input(0)),
        "Cast" => op("round_mode saturate to", cast).typed(|node, _| cast_target(node)),
        "Concat" => op("axis", concat),
        "Reshape" => op("allowzero", reshape),
        "Flatten" => op("axis", flatten),
        "Squeeze" => op("axes", squeeze),
        "Unsqueeze" => op("axes", unsqueeze),
        "Transpose" => op("perm", transpose),
        "Slice" => op("axes ends starts", slice),
        "Gather" => op("axis", gather),
        "Expand" => op("", expand),
        "Equal" => op("", equal).typed(|_, _| None),
        "Where" => op("", select),
        "OneHot" => op("axis", one_hot),
        "TopK" => op("axis k largest sorted", top_k).outputs(2),
        "ScatterElements" => op("axis reduction", scatter),
        "Pad" => op("mode pads value", pad),
        "Shape" => op("end start", shape).typed(|_, _| None),
        "Constant" => op("value value_float value_floats value_int value_ints", constant).typed(value_type),
        "ConstantOfShape" => op("value", constant_of_shape).typed(value_type),
        _ => return None,
    })
}

/// An operator with one output, of its input's type.
fn op(attributes: &'static str, build: fn(&mut Node) -> Result<Id>) -> Operator {
    Operator { attributes, build, outputs: 1, output_type: |_, input_type| input_type }
}

impl Operator {
    fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    fn typed(self, output_type: TypeRule) -> Self {
        Self { output_type, ..self }
    }
}

pub fn cast_target(node: &proto::Node) -> Option<Dtype> {
    ElementType::float(node.attribute("to")?.int)
}

fn value_type(node: &proto::Node, _: Option<Dtype>) -> Option<Dtype> {
    match node.attribute("value").and_then(|value| value.tensor.as_ref()) {
        Some(tensor) => ElementType::float(tensor.element_type.into()),
        None => node.attribute("value_int").or(node.attribute("value_ints")).is_none().then_some(Dtype::F32),
    }
}

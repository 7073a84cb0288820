//! The operators that are taken.

use super::indices::*;
use super::layers::*;
use super::node::Node;
use super::recurrent::recurrent;
use super::shapes::*;
use crate::error::Result;
use crate::net::Id;
use crate::problem::{Arithmetic, Clamp, Pooling};

pub struct Operator {
    /// Any other could change what it means, and so is refused.
    pub attributes: &'static str,
    /// The most that it gives.
    pub outputs: usize,
    pub build: fn(&mut Node) -> Result<Id>,
}

const MEAN: Pooling = Pooling::Mean { counts_padding: false };

pub fn named(name: &str) -> Option<Operator> {
    let (attributes, build): (_, fn(&mut Node) -> Result<Id>) = match name {
        "Conv" => ("auto_pad dilations group kernel_shape pads strides", convolution),
        "Gemm" => ("alpha beta transA transB", product),
        "MatMul" => ("", product),
        "MaxPool" => ("auto_pad ceil_mode dilations kernel_shape pads storage_order strides", |node| {
            pool(node, Pooling::Max)
        }),
        "AveragePool" => {
            ("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", |node| {
                pool(node, Pooling::Mean { counts_padding: node.flag("count_include_pad")? })
            })
        }
        "GlobalMaxPool" => ("", |node| global_pool(node, Pooling::Max)),
        "GlobalAveragePool" => ("", |node| global_pool(node, MEAN)),
        "ReduceMean" => ("axes keepdims noop_with_empty_axes", |node| reduce(node, MEAN)),
        "ReduceMax" => ("axes keepdims noop_with_empty_axes", |node| reduce(node, Pooling::Max)),
        "ReduceSum" => ("axes keepdims noop_with_empty_axes", sum),
        "LSTM" => ("activations direction hidden_size input_forget layout", recurrent),
        "GRU" => ("activations direction hidden_size layout linear_before_reset", recurrent),
        "RNN" => ("activations direction hidden_size layout", recurrent),
        "BatchNormalization" => ("epsilon momentum training_mode", batch_normalisation),
        "LRN" => ("alpha beta bias size", local_normalisation),
        "Softmax" | "LogSoftmax" => ("axis", softmax),
        "Tanh" => ("", |node| node.graph.activate(Arithmetic::Tanh, node.input(0)?)),
        "Sigmoid" => ("", |node| node.graph.activate(Arithmetic::Logistic, node.input(0)?)),
        "Relu" => ("", |node| node.graph.clamp(node.input(0)?, Clamp::RELU)),
        "Clip" => ("max min", clip),
        "Add" | "Sum" => ("", |node| arithmetic(node, Arithmetic::Add)),
        "Sub" => ("", |node| arithmetic(node, Arithmetic::Subtract)),
        "Mul" => ("", |node| arithmetic(node, Arithmetic::Multiply)),
        "Div" => ("", |node| arithmetic(node, Arithmetic::Divide)),
        "Dropout" => ("ratio seed", dropout),
        "Identity" => ("", |node| node.input(0)),
        "Cast" => ("round_mode saturate to", cast),
        "Concat" => ("axis", concat),
        "Reshape" => ("allowzero", reshape),
        "Flatten" => ("axis", flatten),
        "Squeeze" => ("axes", squeeze),
        "Unsqueeze" => ("axes", unsqueeze),
        "Transpose" => ("perm", transpose),
        "Slice" => ("axes ends starts", slice),
        "Gather" => ("axis", gather),
        "Expand" => ("", expand),
        "Equal" => ("", equal),
        "Where" => ("", choose),
        "OneHot" => ("axis", one_hot),
        "TopK" => ("axis k largest sorted", top),
        "ScatterElements" => ("axis reduction", scatter),
        "Pad" => ("mode pads value", pad),
        "Shape" => ("end start", shape),
        "Constant" => ("value value_float value_floats value_int value_ints", constant),
        "ConstantOfShape" => ("value", constant_of_shape),
        _ => return None,
    };
    let outputs = match name {
        "LSTM" => 3,
        "GRU" | "RNN" | "TopK" => 2,
        _ => 1,
    };
    Some(Operator { attributes, outputs, build })
}

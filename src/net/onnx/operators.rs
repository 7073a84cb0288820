//! The table of supported operators. To add one, write its function and give it a line in `named`. A
//! point-wise function needs only its entry in the table of those.

use super::node::Node;
use super::products::product;
use super::recurrent::recurrent;
use super::resize::resize;
use super::tensors::ElementType;
use super::transposed::transposed_convolution;
use super::{indices::*, layers::*, pointwise::*, proto, shapes::*};
use crate::error::Result;
use crate::net::graph::Id;
use crate::problem::{Arithmetic, Clamp, Dtype, Function, Pooling};

/// Gives the type of a node's outputs from those of its inputs. None stands for integers.
type TypeRule = fn(&proto::Node, &[Option<Dtype>]) -> Option<Dtype>;

pub struct Operator {
    /// The attributes that `build` handles. Any other could change the node's meaning, so it is refused.
    pub attributes: Vec<&'static str>,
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
        "ConvTranspose" => op(
            "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
            transposed_convolution,
        ),
        "Gemm" => op("alpha beta transA transB", product),
        "MatMul" => op("", product),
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
        "ReduceL2" => op("axes keepdims noop_with_empty_axes", euclidean_norm),
        "Resize" => op(
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
            keep_aspect_ratio_policy mode nearest_mode",
            resize,
        ),
        "Upsample" => op("mode", resize),
        "LSTM" => op("activations direction hidden_size input_forget layout", recurrent).outputs(3),
        "GRU" => op("activations direction hidden_size layout linear_before_reset", recurrent).outputs(2),
        "RNN" => op("activations direction hidden_size layout", recurrent).outputs(2),
        "BatchNormalization" => op("epsilon momentum training_mode", batch_normalisation),
        "LayerNormalization" => op("axis epsilon stash_type", layer_normalisation).outputs(3),
        "LRN" => op("alpha beta bias size", lrn),
        "Softmax" | "LogSoftmax" => op("axis", softmax),
        "Gelu" => op("approximate", gelu),
        "Relu" => op("", |node| node.graph.clamp(node.input(0)?, Clamp::RELU)),
        "Clip" => op("max min", clip),
        "Sum" => op("", |node| variadic(node, Arithmetic::Add)),
        "Max" => op("", |node| variadic(node, Arithmetic::Max)),
        "Min" => op("", |node| variadic(node, Arithmetic::Min)),
        "Where" => op("", arithmetic).typed(|_, types| *types.last()?),
        "Mod" => op("fmod", modulo),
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
        "GatherElements" => op("axis", gather_elements),
        "GatherND" => op("batch_dims", gather_tuples),
        "Split" => op("axis num_outputs split", split).outputs(usize::MAX),
        "Expand" => op("", expand),
        "OneHot" => op("axis", one_hot).typed(|_, types| *types.last()?),
        "TopK" => op("axis k largest sorted", top_k).outputs(2),
        "ScatterElements" => op("axis reduction", scatter),
        "Pad" => op("mode pads value", pad),
        "Shape" => op("end start", shape).typed(|_, _| None),
        "Size" => op("", size).typed(|_, _| None),
        "Range" => op("stash_type", range),
        "Constant" => op("value value_float value_floats value_int value_ints", constant).typed(value_type),
        "ConstantOfShape" => op("value", constant_of_shape).typed(value_type),
        _ => return from_table(name),
    })
}

fn from_table(name: &str) -> Option<Operator> {
    let (operator, is_predicate) = match Function::named(name) {
        Some(unary) => {
            let attributes = unary.parameters().iter().map(|&(attribute, _)| attribute).collect();
            (Operator { attributes, ..op("", function) }, unary.is_predicate())
        }
        None => (op("", arithmetic), Arithmetic::named(name)?.is_predicate()),
    };
    Some(if is_predicate { operator.typed(|_, _| None) } else { operator })
}

/// An operator with one output, of its first input's type.
fn op(attributes: &'static str, build: fn(&mut Node) -> Result<Id>) -> Operator {
    let attributes = attributes.split_whitespace().collect();
    Operator { attributes, build, outputs: 1, output_type: |_, types| *types.first()? }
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

fn value_type(node: &proto::Node, _: &[Option<Dtype>]) -> Option<Dtype> {
    match node.attribute("value").and_then(|value| value.tensor.as_ref()) {
        Some(tensor) => ElementType::float(tensor.element_type.into()),
        None => node.attribute("value_int").or(node.attribute("value_ints")).is_none().then_some(Dtype::F32),
    }
}

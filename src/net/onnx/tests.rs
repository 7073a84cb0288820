use super::*;
use crate::net::{Graph, InputSpec, Model};

const FLOAT: i32 = 1;
const INT64: i32 = 7;

fn node(operator: &str, inputs: &str, output: &str) -> proto::Node {
    let (inputs, outputs) = (inputs.split(' ').map(String::from).collect(), vec![output.into()]);
    proto::Node { operator: operator.into(), inputs, outputs, ..Default::default() }
}

fn with_attribute(node: proto::Node, name: &str, kind: i32, int: i64, text: &'static str) -> proto::Node {
    let attribute =
        proto::Attribute { name: name.into(), kind, int, text: text.into(), ..Default::default() };
    proto::Node { attributes: vec![attribute], ..node }
}

fn list(name: &str, longs: &[i64]) -> proto::Tensor {
    let (name, sizes, longs) = (name.into(), vec![longs.len() as i64], longs.into());
    proto::Tensor { name, sizes, longs, element_type: INT64, ..Default::default() }
}

/// The graph from an input `x` of these sizes through `last` to the output `y`. `vast` is a constant of 2^30 zeros.
fn graph_of(last: proto::Node, sizes: &[usize]) -> Result<Graph> {
    let port = |name: &str| proto::ValueInfo {
        name: name.into(),
        kind: Some(proto::Type { tensor: Some(proto::TensorType { element_type: FLOAT, shape: None }) }),
    };
    let graph = proto::Graph {
        nodes: vec![node("ConstantOfShape", "many", "vast"), last],
        initializers: vec![list("many", &[1 << 30]), list("one", &[1]), list("pads", &[0, 1 << 30])],
        inputs: vec![port("x")],
        outputs: vec![port("y")],
        ..Default::default()
    };
    let model =
        proto::Model { graph: Some(graph), opsets: vec![proto::Opset { domain: "".into(), version: 18 }] };
    Model::from_bytes(model.encode_to_vec().into())?
        .graph(&[InputSpec { sizes: sizes.into(), values: None }], None)
}

#[test]
fn a_few_bytes_cannot_ask_for_billions_of_values() {
    let computed = "a computed constant of [107374182";
    for (last, why) in [
        (node("Gather", "x vast", "y"), computed),
        (node("TopK", "vast one", "y"), computed),
        (node("OneHot", "one one vast", "y"), computed),
        (node("ScatterElements", "vast one one", "y"), computed),
        (node("BatchNormalization", "x vast one one one", "y"), computed),
        (with_attribute(node("Cast", "vast", "y"), "to", 2, INT64.into(), ""), computed),
        (with_attribute(node("Pad", "x pads", "y"), "mode", 3, 0, "edge"), computed),
        (node("Reshape", "x vast", "y"), "its shape has 1073741824 numbers"),
        (node("Clip", "x vast", "y"), "its min is not one number"),
    ] {
        let message = graph_of(last, &[2]).unwrap_err().to_string();
        assert!(message.contains(why), "{message}");
    }
    let message = graph_of(node("Relu", "x", "y"), &[1; 65]).unwrap_err().to_string();
    assert!(message.contains("65 axes is over the limit of 64"), "{message}");
}

#[test]
fn a_scale_is_not_listed_for_each_of_a_billion_channels() {
    assert_eq!(graph_of(node("Mul", "x one", "y"), &[1, 1 << 30]).unwrap().layers.len(), 1);
}

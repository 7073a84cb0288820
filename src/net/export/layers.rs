//! The layers of the built-in networks and of logged convolutions.

use std::collections::HashMap;

use bytes::Bytes;

use super::writer::{Writer, int, ints};
use crate::error::{Error, Result};
use crate::net::graph::{Graph, Id};
use crate::net::proto::Attribute;
use crate::problem::{Clamp, ConvAxis, Dtype, Filters, Layer, Op, Pooling, Unary, View, Window};

pub fn graph(graph: &Graph, dtype: Dtype) -> Result<Bytes> {
    let mut writer = Writer::new(dtype);
    let mut names: HashMap<_, _> =
        graph.inputs.iter().map(|&id| (id, writer.input(graph.sizes(id)))).collect();
    for layer in &graph.layers {
        let inputs = layer.inputs.iter().map(|id| names.get(id).cloned()).collect::<Option<_>>();
        let output = inputs.and_then(|inputs| write_layer(&mut writer, graph, layer, inputs));
        let refusal = || Error::Unsupported(format!("layer {:?} cannot be written as ONNX", layer.name));
        names.insert(layer.output, output.ok_or_else(refusal)?);
    }
    graph.outputs.iter().for_each(|id| writer.output(&names[id], graph.sizes(*id)));
    writer.finish()
}

fn write_layer(
    writer: &mut Writer,
    graph: &Graph,
    layer: &Layer<Id>,
    mut inputs: Vec<String>,
) -> Option<String> {
    let [from, to] = [layer.inputs[0], layer.output].map(|id| graph.sizes(id));
    let output = match (&layer.op, inputs.len()) {
        (Op::Convolution(_, filters), 1) if to.len() == 2 => {
            if from.len() > 2 {
                inputs = vec![writer.node("Flatten", inputs, Vec::new())];
            }
            inputs.extend(weights(writer, filters, &[filters.weights_per_filter()]));
            writer.node("Gemm", inputs, vec![int("transB", 1)])
        }
        (Op::Convolution(window, filters), 1) => {
            let axes = spatial_axes(window, from);
            let sizes = [from[1] / filters.groups].into_iter().chain(axes.iter().map(|axis| axis.taps));
            inputs.extend(weights(writer, filters, &Vec::from_iter(sizes)));
            writer.node("Conv", inputs, geometry(axes, int("group", filters.groups)))
        }
        (Op::Pool(window, Pooling::Max), _) => {
            let axes = spatial_axes(window, from);
            writer.node("MaxPool", inputs, geometry(axes, int("ceil_mode", axes[0].rounds_up.into())))
        }
        (Op::Pool(window, Pooling::Mean { .. }), _) if window.is_whole() => {
            writer.node("GlobalAveragePool", inputs, Vec::new())
        }
        (&Op::Concat(axis), _) => writer.node("Concat", inputs, vec![int("axis", axis)]),
        (Op::View(View::Reshape), _) => writer.reshape(inputs.remove(0), to),
        (Op::View(View::Transpose(order)), _) => writer.transpose(inputs.remove(0), order),
        _ => return None,
    };
    match layer.clamp {
        _ if layer.activation != Unary::IDENTITY => None,
        Clamp::NONE => Some(output),
        Clamp::RELU => Some(writer.node("Relu", vec![output], Vec::new())),
        _ => None,
    }
}

fn spatial_axes<'a>(window: &'a Window, image: &[usize]) -> &'a [ConvAxis] {
    &window.0[4 - image.len()..]
}

fn geometry(axes: &[ConvAxis], other: Attribute) -> Vec<Attribute> {
    let each = |field: fn(&ConvAxis) -> usize| Vec::from_iter(axes.iter().map(field));
    vec![
        ints("kernel_shape", &each(|axis| axis.taps)),
        ints("strides", &each(|axis| axis.stride)),
        ints("dilations", &each(|axis| axis.dilation)),
        ints("pads", &[each(|axis| axis.padding[0]), each(|axis| axis.padding[1])].concat()),
        other,
    ]
}

/// The weights, in which each filter has these sizes, and the bias unless it is zero.
fn weights(writer: &mut Writer, filters: &Filters, sizes: &[usize]) -> Vec<String> {
    let values = (0..filters.count()).flat_map(|filter| {
        let mut values = Vec::new();
        filters.read(filter, &mut values);
        values.into_iter().map(f64::from)
    });
    let mut names = vec![writer.floats(&[&[filters.count()], sizes].concat(), values)];
    if filters.shifts.iter().any(|&shift| shift != 0.0) {
        names.push(writer.floats(&[filters.count()], filters.shifts.iter().copied()));
    }
    names
}

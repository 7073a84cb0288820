//! Reads ONNX. docs/reference/networks.md lists what is taken.

mod indices;
mod layers;
mod node;
mod operators;
pub mod proto;
mod recurrent;
mod shapes;
mod tensors;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use bytes::Bytes;
use node::Node;
use prost::Message;
use tensors::{Beside, Element};

use super::graph::{Graph, Id, require};
use super::{Model, Port, Size, Source};
use crate::error::{Error, Result};
use crate::problem::Dtype;

/// A later one may change what an operator means.
const OPSETS: RangeInclusive<i64> = 9..=29;

/// uint8, int8, uint16 and int16.
const NARROW_INTEGERS: RangeInclusive<i32> = 2..=5;

/// What a model's outputs need.
#[derive(Debug)]
pub struct Nodes {
    opset: i64,
    /// Each after those that it reads.
    nodes: Vec<proto::Node>,
    constants: Vec<proto::Tensor>,
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn label(node: &proto::Node) -> &str {
    if node.name.is_empty() {
        node.outputs.iter().find(|own| !own.is_empty()).unwrap_or(&node.operator)
    } else {
        &node.name
    }
}

pub fn read(bytes: Bytes, folder: Option<&Path>) -> Result<Model> {
    require!(!bytes.is_empty(), "the file is empty");
    require!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer; `git lfs pull` fetches the model"
    );
    let damaged = |why: &str| Error::Invalid(format!("it is cut short, damaged or no ONNX model: {why}"));
    let model = proto::Model::decode(bytes).map_err(|error| damaged(&error.to_string()))?;
    let graph = model.graph.ok_or_else(|| damaged("it has no graph"))?;
    let opset = model.opsets.iter().find(|opset| is_standard(&opset.domain));
    require!(!graph.outputs.is_empty(), "its graph has no output");
    if !graph.sparse_initializers.is_empty() {
        return Err(Error::Unsupported("sparse initializers are not supported".into()));
    }

    let mut nodes = needed(&graph)?;
    require_operators(&nodes, &graph.outputs)?;
    let opset = opset.ok_or_else(|| damaged("it names no opset"))?.version;
    if !OPSETS.contains(&opset) {
        let (least, most) = OPSETS.into_inner();
        return Err(Error::Unsupported(format!(
            "its opset is {opset}; export it with one from {least} to {most}"
        )));
    }
    // Older models list their weights among their inputs.
    let is_input = |port: &&proto::Port| graph.initializers.iter().all(|own| own.name != port.name);
    let inputs = graph
        .inputs
        .iter()
        .filter(is_input)
        .map(|stored| port(stored, "input", &nodes))
        .collect::<Result<_>>()?;
    let outputs: Vec<_> =
        graph.outputs.iter().map(|stored| port(stored, "output", &[])).collect::<Result<_>>()?;
    if let Some(Port { name, .. }) = outputs.iter().find(|port| port.dtype.is_none()) {
        return Err(Error::Unsupported(format!("output {name:?} holds integers, which are not supported")));
    }

    let read: HashSet<_> =
        nodes.iter().flat_map(|node| &node.inputs).chain(outputs.iter().map(|own| &own.name)).collect();
    let mut constants = Vec::from_iter(graph.initializers.into_iter().filter(|own| read.contains(&own.name)));
    let attributes =
        nodes.iter_mut().flat_map(|node| &mut node.attributes).filter_map(|own| own.tensor.as_mut());
    let mut beside = Beside { folder, files: HashMap::new() };
    for stored in constants.iter_mut().chain(attributes) {
        beside.fill(stored).map_err(|error| error.within(format_args!("tensor {:?}", stored.name)))?;
    }
    Ok(Model { inputs, outputs, source: Source::Onnx(Nodes { opset, nodes, constants }) })
}

/// The float type that `nodes` cast a tensor to, if they do no more with it than to rearrange it first.
fn cast_type(name: &String, nodes: &[proto::Node]) -> Option<Dtype> {
    let (mut names, mut found) = (HashSet::from([name]), None);
    for node in nodes {
        match node.operator.as_str() {
            _ if !node.inputs.iter().any(|input| names.contains(input)) => {}
            "Shape" => {}
            "Transpose" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Identity" => {
                names.extend(&node.outputs)
            }
            "Cast" => {
                let to = output_type(node, &HashMap::new())?;
                (*found.get_or_insert(to) == to).then_some(())?;
            }
            _ => return None,
        }
    }
    found
}

/// Narrow integers, such as pixels, are taken as the floats that `nodes` make of them.
fn port(stored: &proto::Port, role: &str, nodes: &[proto::Node]) -> Result<Port> {
    let within = |error: Error| error.within(format_args!("{role} {:?}", stored.name));
    let kind = stored.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let kind = kind.ok_or_else(|| within(Error::Unsupported("it is not declared as a tensor".into())))?;
    let size = |own: &proto::Size| {
        own.value.and_then(|value| value.try_into().ok()).map_or(Size::Open(own.name.clone()), Size::Fixed)
    };
    let as_floats = || {
        cast_type(&stored.name, nodes)
            .filter(|_| NARROW_INTEGERS.contains(&kind.element_type))
            .map(Element::Float)
    };
    let dtype = match Element::numbered(kind.element_type.into())
        .or_else(|error| as_floats().ok_or(within(error)))?
    {
        Element::Float(dtype) => Some(dtype),
        Element::Integer(_) => None,
    };
    Ok(Port {
        name: stored.name.clone(),
        dtype,
        sizes: kind.shape.as_ref().map(|shape| shape.sizes.iter().map(size).collect()),
    })
}

/// The nodes that the outputs depend on, each after those that it reads.
fn needed(graph: &proto::Graph) -> Result<Vec<proto::Node>> {
    let given =
        graph.inputs.iter().map(|own| &own.name).chain(graph.initializers.iter().map(|own| &own.name));
    let mut writers: HashMap<&str, _> = given.map(|name| (name.as_str(), None)).collect();
    for (index, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            require!(writers.insert(name, Some(index)).is_none(), "{name:?} is defined twice");
        }
    }
    // A node is opened, and closed once all that it reads has been.
    let (mut is_closed, mut order) = (HashMap::new(), Vec::new());
    let mut pending = Vec::from_iter(graph.outputs.iter().rev().map(|own| (&own.name, false)));
    while let Some((name, closes)) = pending.pop() {
        let writer =
            writers.get(name.as_str()).ok_or_else(|| Error::Invalid(format!("nothing defines {name:?}")))?;
        let Some(index) = *writer else { continue };
        let node = &graph.nodes[index];
        match is_closed.get(&index) {
            Some(true) => continue,
            Some(false) if closes => order.push(node.clone()),
            Some(false) => return Err(Error::Invalid(format!("node {:?} depends on itself", label(node)))),
            None => {
                pending.push((name, true));
                pending
                    .extend(node.inputs.iter().rev().filter(|own| !own.is_empty()).map(|own| (own, false)));
            }
        }
        is_closed.insert(index, closes);
    }
    Ok(order)
}

/// One message for all that are lacking.
fn require_operators(nodes: &[proto::Node], outputs: &[proto::Port]) -> Result<()> {
    let read: HashSet<_> =
        nodes.iter().flat_map(|node| &node.inputs).chain(outputs.iter().map(|own| &own.name)).collect();
    let mut lacking = BTreeMap::<String, usize>::new();
    for node in nodes {
        let name = node.operator.escape_debug();
        let what = match operators::named(&node.operator) {
            _ if !is_standard(&node.domain) => Some(format!("{}.{name}", node.domain.escape_debug())),
            None => Some(name.to_string()),
            Some(known)
                if node
                    .outputs
                    .iter()
                    .skip(known.outputs)
                    .any(|own| !own.is_empty() && read.contains(own)) =>
            {
                Some(format!("{name} with a {} output", ["second", "third", "fourth"][known.outputs - 1]))
            }
            Some(known) => {
                let unknown = node
                    .attributes
                    .iter()
                    .find(|own| !known.attributes.split(' ').any(|name| name == own.name));
                unknown.map(|own| format!("{name} with the attribute {:?}", own.name))
            }
        };
        what.into_iter().for_each(|what| *lacking.entry(what).or_default() += 1);
    }
    let counted = |(what, &count): (&String, &usize)| {
        format!("{what} ({count} node{})", if count == 1 { "" } else { "s" })
    };
    match Vec::from_iter(lacking.iter().map(counted)).join(", ") {
        list if list.is_empty() => Ok(()),
        list => Err(Error::Unsupported(format!("it has operators that wavefill lacks: {list}"))),
    }
}

/// None for integers. Most operators give the type of their first input that holds floats.
fn output_type(node: &proto::Node, types: &HashMap<&String, Option<Dtype>>) -> Option<Dtype> {
    let attribute = |name| node.attributes.iter().find(|attribute| attribute.name == name);
    match node.operator.as_str() {
        "Cast" => Element::float(attribute("to")?.int),
        "Shape" | "Equal" => None,
        "Constant" | "ConstantOfShape" => match attribute("value").and_then(|value| value.tensor.as_ref()) {
            Some(tensor) => Element::float(tensor.element_type.into()),
            None => attribute("value_int").or(attribute("value_ints")).is_none().then_some(Dtype::F32),
        },
        _ => node.inputs.iter().find_map(|name| *types.get(name)?),
    }
}

impl Nodes {
    /// The graph has the model's inputs already. Returns its outputs.
    pub fn build(&self, graph: &mut Graph, model: &Model, overriding: Option<Dtype>) -> Result<Vec<Id>> {
        let mut types: HashMap<_, _> = model.inputs.iter().map(|port| (&port.name, port.dtype)).collect();
        let mut ids: HashMap<_, _> =
            model.inputs.iter().map(|port| &port.name).zip(graph.inputs.clone()).collect();
        for stored in &self.constants {
            let tensor = tensors::tensor(stored)
                .map_err(|error| error.within(format_args!("tensor {:?}", stored.name)))?;
            let dtype = Element::float(stored.element_type.into());
            types.insert(&stored.name, dtype);
            graph.declared = overriding.or(dtype).unwrap_or_default();
            ids.insert(&stored.name, graph.add_constant(tensor));
        }
        for stored in &self.nodes {
            graph.name = label(stored).replace(char::is_control, " ");
            let inputs = stored
                .inputs
                .iter()
                .map(|name| ids.get(name).copied().filter(|_| !name.is_empty()))
                .collect();
            let dtype = output_type(stored, &types);
            types.extend(stored.outputs.iter().map(|name| (name, dtype)));
            graph.declared = overriding.or(dtype).unwrap_or_default();
            let build = operators::named(&stored.operator).expect("the others were refused").build;
            let mut node = Node { stored, opset: self.opset, inputs, graph, further: Vec::new() };
            let within =
                |error: Error| error.within(format_args!("{} node {:?}", stored.operator, label(stored)));
            let first = build(&mut node).map_err(within)?;
            ids.extend(stored.outputs.iter().zip([first].into_iter().chain(node.further)));
        }
        let id = |port: &Port| {
            ids.get(&port.name).copied().ok_or_else(|| Error::Invalid("an output has no name".into()))
        };
        model.outputs.iter().map(id).collect()
    }
}

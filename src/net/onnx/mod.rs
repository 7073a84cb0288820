//! Reads ONNX models. `operators` is the table of supported operators, and docs/reference/networks.md lists them.

mod build;
mod indices;
mod lacks;
mod layers;
mod node;
mod operators;
mod outline;
mod pointwise;
mod products;
pub mod proto;
mod recurrent;
mod resize;
mod shapes;
mod tensors;
#[cfg(test)]
mod tests;
mod transposed;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

pub use build::Built;
use bytes::Bytes;
use lacks::Lacks;
use prost::Message;
pub use tensors::ReadFile;
use tensors::{ElementType, ExternalData};

use super::graph::require;
use super::port::{Port, Size};
use crate::error::{Error, Result};
use crate::problem::Dtype;

/// A later opset may change what an operator means, so it is refused.
const OPSETS: RangeInclusive<i64> = 9..=29;

/// ONNX's type codes for uint8, int8, uint16 and int16.
const NARROW_INTEGERS: RangeInclusive<i32> = 2..=5;

/// The nodes and constants that a model's outputs depend on.
#[derive(Debug)]
pub struct Nodes {
    opset: i64,
    /// In topological order.
    nodes: Vec<proto::Node>,
    constants: Vec<proto::Tensor>,
    /// The shapes that the model declares for its values, which are used only for nodes that cannot run.
    shapes: HashMap<String, Vec<Size>>,
    /// What is lacking apart from its nodes.
    lacks: Lacks,
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Prefixes the error with what it was found in, such as `tensor "bias"`.
fn located(error: Error, kind: &str, name: &str) -> Error {
    error.with_context(format_args!("{kind} {name:?}"))
}

/// A node's operator, after its domain unless that is the standard one.
fn full_name(node: &proto::Node) -> String {
    let name = node.operator.escape_debug();
    if is_standard(&node.domain) {
        name.to_string()
    } else {
        format!("{}.{name}", node.domain.escape_debug())
    }
}

fn label(node: &proto::Node) -> &str {
    let mut names = [&node.name].into_iter().chain(&node.outputs);
    names.find(|name| !name.is_empty()).unwrap_or(&node.operator)
}

/// Returns the model's inputs, outputs and nodes. `folder` is where its external data is looked for.
pub fn read(bytes: Bytes, folder: Option<(&Path, ReadFile)>) -> Result<(Vec<Port>, Vec<Port>, Nodes)> {
    require!(!bytes.is_empty(), "the file is empty");
    let is_pointer = bytes.starts_with(b"version https://git-lfs");
    require!(!is_pointer, "it is a Git LFS pointer; `git lfs pull` fetches the model");
    let damaged = |why: &str| Error::Invalid(format!("it is cut short, damaged or no ONNX model: {why}"));
    let model = proto::Model::decode(bytes).map_err(|error| damaged(&error.to_string()))?;
    let mut graph = model.graph.ok_or_else(|| damaged("it has no graph"))?;
    let opset = model.opsets.iter().find(|opset| is_standard(&opset.domain));
    require!(!graph.outputs.is_empty(), "its graph has no output");
    if !graph.sparse_initializers.is_empty() {
        return Err(Error::Unsupported("sparse initializers are not supported".into()));
    }

    list_captured_inputs(&mut graph);
    let (mut nodes, mut lacks) = (live_nodes(&graph)?, Lacks::default());
    let opset = opset.ok_or_else(|| damaged("it names no opset"))?.version;
    if !OPSETS.contains(&opset) {
        let (min, max) = OPSETS.into_inner();
        lacks.add(format!("its opset is {opset}; export it with one from {min} to {max}"));
    }
    // Older models list their weights among their inputs.
    let is_constant = |name: &String| graph.initializers.iter().any(|constant| constant.name == *name);
    let inputs = graph.inputs.iter().filter(|stored| !is_constant(&stored.name));
    let inputs = inputs.map(|stored| port(stored, "input", &nodes, &mut lacks)).collect();
    let outputs = Vec::from_iter(graph.outputs.iter().map(|stored| port(stored, "output", &[], &mut lacks)));
    for Port { name, .. } in outputs.iter().filter(|port| port.integer.is_some()) {
        lacks.add(format!("output {name:?} holds integers, which are not supported"));
    }
    let declared = graph.values.iter().chain(&graph.outputs);
    let shapes = declared.filter_map(|stored| Some((stored.name.clone(), declared_sizes(stored)?))).collect();

    let read = names_read(&nodes, graph.outputs.iter().map(|output| &output.name));
    let mut constants =
        Vec::from_iter(graph.initializers.into_iter().filter(|constant| read.contains(&constant.name)));
    let attributes = nodes.iter_mut().flat_map(|node| &mut node.attributes);
    let mut external = ExternalData { folder, files: HashMap::new() };
    for stored in constants.iter_mut().chain(attributes.filter_map(|attribute| attribute.tensor.as_mut())) {
        external.fill(stored).map_err(|error| located(error, "tensor", &stored.name))?;
    }
    Ok((inputs, outputs, Nodes { opset, nodes, constants, shapes, lacks }))
}

/// The float type that `nodes` cast a tensor to, provided that they only rearrange it before the cast.
fn cast_type(name: &String, nodes: &[proto::Node]) -> Option<Dtype> {
    let (mut names, mut target) = (HashSet::from([name]), None);
    for node in nodes {
        match node.operator.as_str() {
            _ if !node.inputs.iter().any(|input| names.contains(input)) => {}
            "Shape" => {}
            "Transpose" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Identity" => {
                names.extend(&node.outputs)
            }
            "Cast" => {
                let to = operators::cast_target(node)?;
                (*target.get_or_insert(to) == to).then_some(())?;
            }
            _ => return None,
        }
    }
    target
}

fn declared_sizes(stored: &proto::ValueInfo) -> Option<Vec<Size>> {
    let size = |size: &proto::Dimension| {
        size.value.and_then(|value| value.try_into().ok()).map_or(Size::Open(size.name.clone()), Size::Fixed)
    };
    Some(stored.kind.as_ref()?.tensor.as_ref()?.shape.as_ref()?.sizes.iter().map(size).collect())
}

/// An input of narrow integers, such as pixels, is given the float type that `nodes` cast it to.
fn port(stored: &proto::ValueInfo, role: &str, nodes: &[proto::Node], lacks: &mut Lacks) -> Port {
    let element = match stored.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) {
        Some(kind) => ElementType::from_code(kind.element_type.into()).or_else(|error| {
            let is_narrow = NARROW_INTEGERS.contains(&kind.element_type);
            cast_type(&stored.name, nodes).filter(|_| is_narrow).map(ElementType::Float).ok_or(error)
        }),
        None => Err(Error::Unsupported("it is not declared as a tensor".into())),
    };
    let (dtype, integer) = match element {
        Ok(ElementType::Float(dtype)) => (Some(dtype), None),
        Ok(ElementType::Integer(integer)) => (None, Some(integer)),
        Err(error) => {
            lacks.add(located(error, role, &stored.name).to_string());
            (Some(Dtype::F32), None)
        }
    };
    Port { name: stored.name.clone(), dtype, integer, sizes: declared_sizes(stored) }
}

/// Adds to each node's inputs the values that its subgraphs read, so that their nodes are not taken for dead.
fn list_captured_inputs(graph: &mut proto::Graph) {
    fn read_within(node: &proto::Node) -> Vec<&String> {
        let subgraphs = node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref());
        let inner_nodes = subgraphs.flat_map(|subgraph| &subgraph.nodes);
        inner_nodes.flat_map(|inner| inner.inputs.iter().chain(read_within(inner))).collect()
    }
    let computed: HashSet<_> = graph.nodes.iter().flat_map(|node| node.outputs.clone()).collect();
    for node in &mut graph.nodes {
        let captured =
            Vec::from_iter(read_within(node).into_iter().filter(|&name| computed.contains(name)).cloned());
        node.inputs.extend(captured);
    }
}

/// The nodes that the outputs depend on, in topological order.
fn live_nodes(graph: &proto::Graph) -> Result<Vec<proto::Node>> {
    let constants = graph.initializers.iter().map(|constant| &constant.name);
    let given = graph.inputs.iter().map(|input| &input.name).chain(constants);
    let mut writers: HashMap<&str, _> = given.map(|name| (name.as_str(), None)).collect();
    for (index, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            require!(writers.insert(name, Some(index)).is_none(), "{name:?} is defined twice");
        }
    }
    // A depth-first search: a node is pushed a second time, to be finished after all that it reads.
    let (mut finished, mut order) = (HashMap::new(), Vec::new());
    let mut pending = Vec::from_iter(graph.outputs.iter().rev().map(|output| (&output.name, false)));
    while let Some((name, is_finished)) = pending.pop() {
        let writer =
            writers.get(name.as_str()).ok_or_else(|| Error::Invalid(format!("nothing defines {name:?}")))?;
        let Some(index) = *writer else { continue };
        let node = &graph.nodes[index];
        match finished.get(&index) {
            Some(true) => continue,
            Some(false) if is_finished => order.push(node.clone()),
            Some(false) => return Err(Error::Invalid(format!("node {:?} depends on itself", label(node)))),
            None => {
                pending.push((name, true));
                let inputs = node.inputs.iter().rev().filter(|input| !input.is_empty());
                pending.extend(inputs.map(|input| (input, false)));
            }
        }
        finished.insert(index, is_finished);
    }
    Ok(order)
}

fn names_read<'a>(
    nodes: &'a [proto::Node],
    outputs: impl Iterator<Item = &'a String>,
) -> HashSet<&'a String> {
    nodes.iter().flat_map(|node| &node.inputs).chain(outputs).filter(|name| !name.is_empty()).collect()
}

/// What to call a node whose operator, outputs or attributes are not in the table. `read` has the names in use.
fn lacking_operator(node: &proto::Node, read: &HashSet<&String>) -> Option<String> {
    let name = full_name(node);
    match operators::named(&name) {
        None => Some(name),
        Some(known) if node.outputs.iter().skip(known.outputs).any(|output| read.contains(output)) => {
            let ordinal = ["second", "third", "fourth"].get(known.outputs - 1).unwrap_or(&"further");
            Some(format!("{name} with a {ordinal} output"))
        }
        Some(known) => {
            let mut given = node.attributes.iter().map(|attribute| &attribute.name);
            let unknown = given.find(|given| !known.attributes.contains(&given.as_str()));
            unknown.map(|attribute| format!("{name} with the attribute {attribute:?}"))
        }
    }
}

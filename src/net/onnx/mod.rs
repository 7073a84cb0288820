//! Reads ONNX models. `operators` is the table of supported operators, and docs/reference/networks.md lists them.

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
use tensors::{ElementType, ExternalData};

use super::graph::{Graph, Id, require};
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
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Prefixes the error with what it was found in, such as `tensor "bias"`.
fn located(error: Error, kind: &str, name: &str) -> Error {
    error.with_context(format_args!("{kind} {name:?}"))
}

fn label(node: &proto::Node) -> &str {
    let mut names = [&node.name].into_iter().chain(&node.outputs);
    names.find(|name| !name.is_empty()).unwrap_or(&node.operator)
}

/// Returns the model's inputs, outputs and nodes. `folder` is where its external data is looked for.
pub fn read(bytes: Bytes, folder: Option<&Path>) -> Result<(Vec<Port>, Vec<Port>, Nodes)> {
    require!(!bytes.is_empty(), "the file is empty");
    let is_pointer = bytes.starts_with(b"version https://git-lfs");
    require!(!is_pointer, "it is a Git LFS pointer; `git lfs pull` fetches the model");
    let damaged = |why: &str| Error::Invalid(format!("it is cut short, damaged or no ONNX model: {why}"));
    let model = proto::Model::decode(bytes).map_err(|error| damaged(&error.to_string()))?;
    let graph = model.graph.ok_or_else(|| damaged("it has no graph"))?;
    let opset = model.opsets.iter().find(|opset| is_standard(&opset.domain));
    require!(!graph.outputs.is_empty(), "its graph has no output");
    if !graph.sparse_initializers.is_empty() {
        return Err(Error::Unsupported("sparse initializers are not supported".into()));
    }

    let mut nodes = live_nodes(&graph)?;
    require_operators(&nodes, &graph.outputs)?;
    let opset = opset.ok_or_else(|| damaged("it names no opset"))?.version;
    if !OPSETS.contains(&opset) {
        let (min, max) = OPSETS.into_inner();
        let why = format!("its opset is {opset}; export it with one from {min} to {max}");
        return Err(Error::Unsupported(why));
    }
    // Older models list their weights among their inputs.
    let is_constant = |name: &String| graph.initializers.iter().any(|constant| constant.name == *name);
    let inputs = graph.inputs.iter().filter(|stored| !is_constant(&stored.name));
    let inputs = inputs.map(|stored| port(stored, "input", &nodes)).collect::<Result<_>>()?;
    let outputs: Vec<_> =
        graph.outputs.iter().map(|stored| port(stored, "output", &[])).collect::<Result<_>>()?;
    if let Some(Port { name, .. }) = outputs.iter().find(|port| port.dtype.is_none()) {
        return Err(Error::Unsupported(format!("output {name:?} holds integers, which are not supported")));
    }

    let read = names_read(&nodes, &graph.outputs);
    let mut constants =
        Vec::from_iter(graph.initializers.into_iter().filter(|constant| read.contains(&constant.name)));
    let attributes = nodes.iter_mut().flat_map(|node| &mut node.attributes);
    let mut external = ExternalData { folder, files: HashMap::new() };
    for stored in constants.iter_mut().chain(attributes.filter_map(|attribute| attribute.tensor.as_mut())) {
        external.fill(stored).map_err(|error| located(error, "tensor", &stored.name))?;
    }
    Ok((inputs, outputs, Nodes { opset, nodes, constants }))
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

/// An input of narrow integers, such as pixels, is given the float type that `nodes` cast it to.
fn port(stored: &proto::ValueInfo, role: &str, nodes: &[proto::Node]) -> Result<Port> {
    let in_port = |error| located(error, role, &stored.name);
    let kind = stored.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let kind = kind.ok_or_else(|| in_port(Error::Unsupported("it is not declared as a tensor".into())))?;
    let size = |size: &proto::Dimension| {
        size.value.and_then(|value| value.try_into().ok()).map_or(Size::Open(size.name.clone()), Size::Fixed)
    };
    let is_narrow = NARROW_INTEGERS.contains(&kind.element_type);
    let dtype = match ElementType::from_code(kind.element_type.into()) {
        Ok(ElementType::Float(dtype)) => Some(dtype),
        Ok(ElementType::Integer(_)) => None,
        Err(error) => Some(cast_type(&stored.name, nodes).filter(|_| is_narrow).ok_or(in_port(error))?),
    };
    let sizes = kind.shape.as_ref().map(|shape| shape.sizes.iter().map(size).collect());
    Ok(Port { name: stored.name.clone(), dtype, sizes })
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

fn names_read<'a>(nodes: &'a [proto::Node], outputs: &'a [proto::ValueInfo]) -> HashSet<&'a String> {
    nodes.iter().flat_map(|node| &node.inputs).chain(outputs.iter().map(|output| &output.name)).collect()
}

/// Names all unsupported operators in one error.
fn require_operators(nodes: &[proto::Node], outputs: &[proto::ValueInfo]) -> Result<()> {
    let read = names_read(nodes, outputs);
    let mut unsupported = BTreeMap::<String, usize>::new();
    for node in nodes {
        let name = node.operator.escape_debug();
        let is_read = |output: &String| !output.is_empty() && read.contains(output);
        let what = match operators::named(&node.operator) {
            _ if !is_standard(&node.domain) => Some(format!("{}.{name}", node.domain.escape_debug())),
            None => Some(name.to_string()),
            Some(known) if node.outputs.iter().skip(known.outputs).any(is_read) => {
                let ordinal = ["second", "third", "fourth"].get(known.outputs - 1).unwrap_or(&"further");
                Some(format!("{name} with a {ordinal} output"))
            }
            Some(known) => {
                let mut given = node.attributes.iter().map(|attribute| &attribute.name);
                let unknown = given.find(|given| !known.attributes.split(' ').any(|name| name == *given));
                unknown.map(|attribute| format!("{name} with the attribute {attribute:?}"))
            }
        };
        what.into_iter().for_each(|what| *unsupported.entry(what).or_default() += 1);
    }
    let counted = |(what, &count): (&String, &usize)| {
        format!("{what} ({count} node{})", if count == 1 { "" } else { "s" })
    };
    match Vec::from_iter(unsupported.iter().map(counted)).join(", ") {
        list if list.is_empty() => Ok(()),
        list => Err(Error::Unsupported(format!("it has operators that wavefill lacks: {list}"))),
    }
}

impl Nodes {
    /// Adds the nodes to a graph that already has the model's inputs. Returns the values of its outputs.
    pub fn build(
        &self,
        graph: &mut Graph,
        inputs: &[Port],
        outputs: &[Port],
        overriding: Option<Dtype>,
    ) -> Result<Vec<Id>> {
        let mut types: HashMap<_, _> = inputs.iter().map(|port| (&port.name, port.dtype)).collect();
        let mut ids: HashMap<_, _> = inputs.iter().map(|port| &port.name).zip(graph.inputs.clone()).collect();
        for stored in &self.constants {
            let tensor = tensors::tensor(stored).map_err(|error| located(error, "tensor", &stored.name))?;
            let dtype = ElementType::float(stored.element_type.into());
            types.insert(&stored.name, dtype);
            graph.declared_dtype = overriding.or(dtype).unwrap_or_default();
            ids.insert(&stored.name, graph.add_constant(tensor));
        }
        for stored in &self.nodes {
            graph.name = label(stored).replace(char::is_control, " ");
            let id = |name: &String| ids.get(name).copied().filter(|_| !name.is_empty());
            let inputs = stored.inputs.iter().map(id).collect();
            let operator = operators::named(&stored.operator).expect("unknown operators were refused");
            let input_type = stored.inputs.iter().find_map(|name| *types.get(name)?);
            let dtype = (operator.output_type)(stored, input_type);
            types.extend(stored.outputs.iter().map(|name| (name, dtype)));
            graph.declared_dtype = overriding.or(dtype).unwrap_or_default();

            let mut node = Node { stored, opset: self.opset, inputs, graph, extra_outputs: Vec::new() };
            let in_node = |error| located(error, &format!("{} node", stored.operator), label(stored));
            let first = (operator.build)(&mut node).map_err(in_node)?;
            ids.extend(stored.outputs.iter().zip([first].into_iter().chain(node.extra_outputs)));
        }
        let ids = outputs.iter().map(|port| ids.get(&port.name).copied()).collect::<Option<_>>();
        ids.ok_or_else(|| Error::Invalid("an output has no name".into()))
    }
}

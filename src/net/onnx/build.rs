//! Adds a model's nodes to a graph. It goes past those that cannot run, wherever their shapes can be inferred.

use std::collections::{HashMap, HashSet};

use super::lacks::Lacks;
use super::node::Node;
use super::outline::{Outline, rule_for};
use super::tensors::{self, ElementType, sizes_of};
use super::{Nodes, full_name, label, lacking_operator, located, names_read, operators, proto};
use crate::error::{Error, Result};
use crate::net::graph::{Graph, Id};
use crate::net::port::{Port, Size};
use crate::problem::{Dtype, Tensor};

/// What a model's nodes gave.
#[derive(Default)]
pub struct Built {
    /// None for an output whose shape could not be inferred.
    pub outputs: Vec<Option<Id>>,
    /// The values that are read by nodes which were left out.
    pub loose_ends: Vec<Id>,
    /// Why the graph cannot run.
    pub refusal: Option<String>,
    /// Which nodes are not in the graph, and why.
    pub omission: Option<String>,
}

struct Builder<'a> {
    nodes: &'a Nodes,
    graph: &'a mut Graph,
    overriding: Option<Dtype>,
    /// A value whose shape is unknown has no entry.
    ids: HashMap<&'a str, Id>,
    /// None stands for integers.
    types: HashMap<&'a str, Option<Dtype>>,
    /// The sizes that the inputs give to the names of open axes.
    open_sizes: HashMap<&'a str, usize>,
    /// The values that would be constants if their nodes could run.
    unevaluated: HashSet<&'a str>,
    lacks: Lacks,
}

impl Nodes {
    /// `graph` already has the model's inputs.
    pub fn build(
        &self,
        graph: &mut Graph,
        inputs: &[Port],
        outputs: &[Port],
        overriding: Option<Dtype>,
    ) -> Result<Built> {
        let names = || inputs.iter().map(|port| port.name.as_str());
        let mut open_sizes = HashMap::new();
        for (port, &id) in inputs.iter().zip(&graph.inputs) {
            for (declared, &size) in port.sizes.iter().flatten().zip(graph.sizes(id)) {
                if let Size::Open(name) = declared {
                    open_sizes.extend((!name.is_empty()).then_some((name.as_str(), size)));
                }
            }
        }
        let ids = names().zip(graph.inputs.clone()).collect();
        let types = names().zip(inputs.iter().map(|port| port.dtype)).collect();
        let (unevaluated, lacks) = (HashSet::new(), self.lacks.clone());
        let mut builder =
            Builder { nodes: self, graph, overriding, ids, types, open_sizes, unevaluated, lacks };
        for stored in &self.constants {
            builder.add_constant(stored).map_err(|error| located(error, "tensor", &stored.name))?;
        }
        let read = names_read(&self.nodes, outputs.iter().map(|port| &port.name));
        let (mut left_out, mut loose_ends) = (Vec::new(), Vec::new());
        for stored in &self.nodes {
            builder.add_node(stored, &read)?;
            let id = |name: &String| builder.ids.get(name.as_str()).copied();
            if stored.outputs.iter().any(|name| read.contains(name) && id(name).is_none()) {
                left_out.push(stored);
                loose_ends.extend(stored.inputs.iter().chain(&stored.outputs).filter_map(id));
            }
        }
        let omission = left_out.first().map(|first| {
            let (operator, name, later) = (full_name(first), label(first), left_out.len() - 1);
            format!("the shapes that {operator} node {name:?} gives are unknown, and so are those of {later} more nodes")
        });
        let outputs = outputs.iter().map(|port| builder.ids.get(port.name.as_str()).copied()).collect();
        Ok(Built { outputs, loose_ends, refusal: builder.lacks.refusal(), omission })
    }
}

/// Stands in for weights that cannot be read, so that the layer which takes them is still listed.
fn placeholder(sizes: &[usize]) -> Tensor {
    Tensor::scalar(1.0).broadcast(sizes)
}

impl<'a> Builder<'a> {
    fn declare(&mut self, names: &'a [String], dtype: Option<Dtype>) {
        self.types.extend(names.iter().map(|name| (name.as_str(), dtype)));
        self.graph.declared_dtype = self.overriding.or(dtype).unwrap_or_default();
    }

    fn add_constant(&mut self, stored: &'a proto::Tensor) -> Result<()> {
        self.declare(std::slice::from_ref(&stored.name), ElementType::float(stored.element_type.into()));
        let tensor = match tensors::tensor(stored) {
            Err(Error::Unsupported(why)) => {
                self.lacks.add(format!("its constants: {why}"));
                placeholder(&sizes_of(&stored.sizes)?)
            }
            other => other?,
        };
        self.ids.insert(&stored.name, self.graph.add_constant(tensor));
        Ok(())
    }

    fn node(&mut self, stored: &'a proto::Node) -> Node<'_> {
        let id = |name: &String| self.ids.get(name.as_str()).copied().filter(|_| !name.is_empty());
        let inputs = stored.inputs.iter().map(id).collect();
        Node { stored, opset: self.nodes.opset, inputs, graph: self.graph, extra_outputs: Vec::new() }
    }

    /// `read` has the names that any node or output reads.
    fn add_node(&mut self, stored: &'a proto::Node, read: &HashSet<&String>) -> Result<()> {
        self.graph.name = label(stored).replace(char::is_control, " ");
        let inputs = || stored.inputs.iter().map(String::as_str).filter(|name| !name.is_empty());
        let has_shapes = inputs().all(|name| self.ids.contains_key(name));
        let is_folded = |name| self.ids.get(name).is_some_and(|&id| self.graph.constant(id).is_some());
        let is_constant = inputs().all(|name| is_folded(name) || self.unevaluated.contains(name));
        let waits_for_constant = inputs().any(|name| self.unevaluated.contains(name));
        let input_types = Vec::from_iter(inputs().map(|name| self.types.get(name).copied().flatten()));
        let mut dtype = input_types.iter().find_map(|&dtype| dtype);
        let mut built = None;
        match (lacking_operator(stored, read), operators::named(&stored.operator)) {
            (None, Some(operator)) if has_shapes => {
                dtype = (operator.output_type)(stored, &input_types);
                self.declare(&stored.outputs, dtype);
                let mut node = self.node(stored);
                match (operator.build)(&mut node).map(|first| [vec![first], node.extra_outputs].concat()) {
                    Ok(ids) => built = Some(ids),
                    // The fault is that of an earlier node.
                    Err(_) if waits_for_constant => {}
                    Err(error @ Error::Invalid(_)) if self.lacks.is_empty() => {
                        return Err(located(error, &format!("{} node", stored.operator), label(stored)));
                    }
                    Err(error) => self.lacks.add_form(&stored.operator, label(stored), error.to_string()),
                }
            }
            (lacking, _) => lacking.into_iter().for_each(|what| self.lacks.add_operator(what)),
        }
        let ids = built.unwrap_or_else(|| {
            self.declare(&stored.outputs, dtype.or(Some(Dtype::F32)));
            self.add_outline(stored, has_shapes, is_constant).unwrap_or_default()
        });
        self.ids.extend(stored.outputs.iter().map(String::as_str).zip(ids.iter().copied()));
        if is_constant
            && ids.first().is_none_or(|&id| self.graph.constant(id).is_none())
            && !self.lacks.is_empty()
        {
            self.unevaluated.extend(stored.outputs.iter().map(String::as_str));
        }
        Ok(())
    }

    /// The shape that the model declares for a value, if all its sizes are known.
    fn declared_shape(&self, name: &String) -> Option<Vec<usize>> {
        let size = |size: &Size| match size {
            Size::Fixed(size) => Some(*size),
            Size::Open(name) => self.open_sizes.get(name.as_str()).copied(),
        };
        self.nodes.shapes.get(name)?.iter().map(size).collect()
    }

    /// Adds a node that cannot run, and returns as many of its outputs as have known shapes.
    fn add_outline(
        &mut self,
        stored: &'a proto::Node,
        has_shapes: bool,
        is_constant: bool,
    ) -> Result<Vec<Id>> {
        let rule = rule_for(&full_name(stored)).filter(|_| has_shapes);
        let Outline { mut outputs, products } =
            rule.and_then(|rule| rule(&self.node(stored)).ok()).unwrap_or_default();
        for name in stored.outputs.iter().skip(outputs.len()) {
            let Some(sizes) = self.declared_shape(name).or(name.is_empty().then(Vec::new)) else { break };
            outputs.push(sizes);
        }
        let holds_weights = matches!(&*stored.operator, "QuantizeLinear" | "DequantizeLinear" | "Constant");
        if is_constant && holds_weights {
            return Ok(outputs.iter().map(|sizes| self.graph.add_constant(placeholder(sizes))).collect());
        }
        let inputs = self.node(stored).inputs.into_iter().flatten().collect();
        self.graph.add_opaque(inputs, &products, outputs)
    }
}

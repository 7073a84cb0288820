//! Networks: from a model to a graph of layers, and from that to steps with places in memory.

mod built_in;
mod fuse;
mod graph;
mod memory;
mod onnx;
mod place;
mod precision;
mod recurrent;
mod single;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use built_in::BUILT_IN;
use bytes::Bytes;
pub use graph::{Graph, Id};
pub use memory::Program;
#[cfg(any(test, fuzzing))]
pub use onnx::proto;
pub use place::Style;
pub use recurrent::{LayerWeights, SeededRnn};
pub use single::Single;

use crate::error::{Error, Result};
use crate::problem::{Dtype, Tensor};

/// A network, with some sizes of its inputs perhaps left open.
#[derive(Debug)]
pub struct Model {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Onnx(onnx::Nodes),
    BuiltIn(built_in::Build),
}

/// An input or output, as the model declares it.
#[derive(Debug, Clone)]
pub struct Port {
    pub name: String,
    /// None for an integer.
    pub dtype: Option<Dtype>,
    /// None where even their number is left open.
    pub sizes: Option<Vec<Size>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Size {
    Fixed(usize),
    /// With its name, which may be empty.
    Open(String),
}

/// What is known of an input when the network is planned.
#[derive(Debug, Clone)]
pub struct Given {
    pub sizes: Vec<usize>,
    /// They are used only where a layer needs a constant, as for its weights or a shape.
    pub values: Option<Tensor>,
}

impl Port {
    /// Such as `[batch, 3, 224, 224]`.
    pub fn shape(&self) -> String {
        let text = |size: &Size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::Open(name) if name.is_empty() => "?".into(),
            Size::Open(name) => name.escape_debug().to_string(),
        };
        let listed = |sizes: &Vec<Size>| format!("[{}]", Vec::from_iter(sizes.iter().map(text)).join(", "));
        self.sizes.as_ref().map_or("unstated".into(), listed)
    }

    fn admits(&self, sizes: &[usize], from_axis: usize) -> bool {
        let differs = |(own, &size): (&Size, &usize)| matches!(*own, Size::Fixed(fixed) if fixed != size);
        let fits =
            |own: &Vec<Size>| own.len() == sizes.len() && !own.iter().zip(sizes).skip(from_axis).any(differs);
        self.sizes.as_ref().is_none_or(fits)
    }
}

impl Model {
    /// External data is looked for beside the file. Messages do not name it.
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| Error::Invalid(error.to_string()))?;
        onnx::read(bytes.into(), path.parent())
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        onnx::read(bytes, None)
    }

    /// Its own, where it leaves none open.
    pub fn fixed_batch(&self) -> Option<usize> {
        let firsts = || self.inputs.iter().filter_map(|port| port.sizes.as_ref()?.first());
        let fixed = |size: &Size| if let Size::Fixed(size) = *size { Some(size) } else { None };
        firsts().map(fixed).collect::<Option<Vec<_>>>().map(|all| all.first().copied().unwrap_or(1))
    }

    /// Its inputs, where only their first sizes are open.
    pub fn at_batch(&self, batch: usize) -> Result<Vec<Given>> {
        if let Some(fixed) = self.fixed_batch().filter(|&fixed| fixed != batch) {
            return Err(Error::Invalid(format!(
                "its batch size is fixed at {fixed}; for {batch}, export it with that size or a dynamic one"
            )));
        }
        let given = |port: &Port| {
            let size = |(axis, size): (usize, &Size)| match *size {
                Size::Fixed(size) => Some(size),
                Size::Open(_) => (axis == 0).then_some(batch),
            };
            let sizes = port.sizes.as_ref().and_then(|sizes| sizes.iter().enumerate().map(size).collect());
            let open = || {
                format!(
                    "the shape of input {:?} is {}, and only a batch size may be open",
                    port.name,
                    port.shape()
                )
            };
            sizes.map(|sizes| Given { sizes, values: None }).ok_or_else(|| Error::Invalid(open()))
        };
        self.inputs.iter().map(given).collect()
    }

    /// With its constants folded and its layers fused. Each tensor has the type that the model declares, unless
    /// `overriding` gives one for all.
    pub fn graph(&self, inputs: &[Given], overriding: Option<Dtype>) -> Result<Graph> {
        if inputs.len() != self.inputs.len() {
            return Err(Error::Invalid(format!(
                "it has {} inputs, and {} were given",
                self.inputs.len(),
                inputs.len()
            )));
        }
        let mut graph = Graph::default();
        for (port, given) in self.inputs.iter().zip(inputs) {
            let invalid = |why| Error::Invalid(format!("input {:?}: {why}", port.name));
            if !port.admits(&given.sizes, 0) {
                return Err(invalid(format!(
                    "the model takes {}, and was given {:?}",
                    port.shape(),
                    given.sizes
                )));
            }
            graph.declared = overriding.or(port.dtype).unwrap_or_default();
            graph.input(given, port.dtype.is_none()).map_err(|error| invalid(error.to_string()))?;
        }
        let outputs = match &self.source {
            Source::Onnx(nodes) => nodes.build(&mut graph, self, overriding)?,
            Source::BuiltIn(build) => vec![built_in::build(&mut graph, *build)?],
        };
        for (port, &id) in self.outputs.iter().zip(&outputs) {
            // A model whose batch was opened by hand often keeps the old size on its outputs.
            if !port.admits(graph.sizes(id), usize::from(self.fixed_batch().is_none())) {
                let (name, declared, found) = (&port.name, port.shape(), graph.sizes(id));
                return Err(Error::Invalid(format!(
                    "output {name:?} is declared as {declared}, and its nodes give {found:?}"
                )));
            }
            graph.output(&port.name, id)?;
        }
        Ok(graph.fused().with_rounding())
    }
}

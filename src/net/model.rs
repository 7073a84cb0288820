//! A model from an ONNX file or built in, and its graph at given input sizes.

use std::path::Path;

use bytes::Bytes;

use super::built_in::{self, BUILT_IN};
use super::graph::Graph;
use super::onnx;
use super::port::{InputSpec, Port, Size};
use crate::error::{Error, Result};
use crate::problem::Dtype;

/// A network whose inputs may have dynamic sizes.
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

impl Model {
    /// External data is looked for beside the file. Errors do not name the file, so the caller should.
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| Error::Invalid(error.to_string()))?;
        Self::read(bytes.into(), path.parent())
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        Self::read(bytes, None)
    }

    fn read(bytes: Bytes, folder: Option<&Path>) -> Result<Self> {
        let (inputs, outputs, nodes) = onnx::read(bytes, folder)?;
        Ok(Self { inputs, outputs, source: Source::Onnx(nodes) })
    }

    pub fn built_in(name: &str) -> Result<Self> {
        let Some(&(_, _, build)) = BUILT_IN.iter().find(|network| network.0 == name) else {
            let names = BUILT_IN.map(|(name, ..)| name).join(" and ");
            return Err(Error::Invalid(format!("no network is named {name:?}; there are {names}")));
        };
        let port = |name: &str, sizes: &[usize]| {
            let sizes =
                [Size::Open("batch".into())].into_iter().chain(sizes.iter().copied().map(Size::Fixed));
            vec![Port { name: name.into(), dtype: Some(Dtype::F32), sizes: Some(sizes.collect()) }]
        };
        Ok(Self {
            inputs: port("image", &[3, 224, 224]),
            outputs: port("logits", &[1000]),
            source: Source::BuiltIn(build),
        })
    }

    /// The batch size that the model fixes, or None if any input's first axis is dynamic.
    pub fn fixed_batch(&self) -> Option<usize> {
        let batch_sizes = || self.inputs.iter().filter_map(|port| port.sizes.as_ref()?.first());
        let fixed = |size: &Size| if let Size::Fixed(size) = *size { Some(size) } else { None };
        batch_sizes().map(fixed).collect::<Option<Vec<_>>>().map(|sizes| sizes.first().copied().unwrap_or(1))
    }

    /// The sizes of the inputs at this batch size. It fails if any other axis is dynamic.
    pub fn at_batch(&self, batch: usize) -> Result<Vec<InputSpec>> {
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
            sizes.map(|sizes| InputSpec { sizes, values: None }).ok_or_else(|| Error::Invalid(open()))
        };
        self.inputs.iter().map(given).collect()
    }

    /// Builds the graph, with constants folded and layers fused. Each tensor has the type that the model declares,
    /// unless `overriding` gives one type for all.
    pub fn graph(&self, inputs: &[InputSpec], overriding: Option<Dtype>) -> Result<Graph> {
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
            graph.declared_dtype = overriding.or(port.dtype).unwrap_or_default();
            graph.input(given, port.dtype.is_none()).map_err(|error| invalid(error.to_string()))?;
        }
        let outputs = match &self.source {
            Source::Onnx(nodes) => nodes.build(&mut graph, &self.inputs, &self.outputs, overriding)?,
            Source::BuiltIn(build) => vec![built_in::build(&mut graph, *build)?],
        };
        for (port, &id) in self.outputs.iter().zip(&outputs) {
            // A model whose batch size was made dynamic by hand often keeps the old size on its outputs.
            if !port.admits(graph.sizes(id), usize::from(self.fixed_batch().is_none())) {
                let (name, declared, computed) = (&port.name, port.shape(), graph.sizes(id));
                return Err(Error::Invalid(format!(
                    "output {name:?} is declared as {declared}, and its nodes give {computed:?}"
                )));
            }
            graph.output(&port.name, id)?;
        }
        Ok(graph.fused().with_rounding())
    }
}

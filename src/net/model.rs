//! A model from an ONNX file or built in, and its graph at given input sizes.

use std::iter::once;
use std::path::Path;

use bytes::Bytes;

use super::built_in::{BUILT_IN, Build};
use super::graph::{Graph, require};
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
    BuiltIn(Build),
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
            let sizes = once(Size::Open("batch".into())).chain(sizes.iter().copied().map(Size::Fixed));
            vec![Port { name: name.into(), dtype: Some(Dtype::F32), sizes: Some(sizes.collect()) }]
        };
        let (inputs, outputs) = (port("image", &[3, 224, 224]), port("logits", &[1000]));
        Ok(Self { inputs, outputs, source: Source::BuiltIn(build) })
    }

    /// The batch size that the model fixes, or None if any input's first axis is dynamic.
    pub fn fixed_batch(&self) -> Option<usize> {
        let batch_sizes = || self.inputs.iter().filter_map(|port| port.sizes.as_ref()?.first());
        let fixed = |size: &Size| if let Size::Fixed(size) = *size { Some(size) } else { None };
        batch_sizes().map(fixed).collect::<Option<Vec<_>>>().map(|sizes| sizes.first().copied().unwrap_or(1))
    }

    /// The sizes of the inputs at this batch size. It fails if any other axis is dynamic.
    pub fn at_batch(&self, batch: usize) -> Result<Vec<InputSpec>> {
        let fixed = self.fixed_batch().unwrap_or(batch);
        require!(
            fixed == batch,
            "its batch size is fixed at {fixed}; for {batch}, export it with that size or a dynamic one"
        );
        let given = |port: &Port| {
            let size = |(axis, size): (usize, &Size)| match *size {
                Size::Fixed(size) => Some(size),
                Size::Open(_) => (axis == 0).then_some(batch),
            };
            let sizes = port.sizes.as_ref().and_then(|sizes| sizes.iter().enumerate().map(size).collect());
            let (name, shape) = (&port.name, port.shape());
            let why = format!("the shape of input {name:?} is {shape}, and only a batch size may be open");
            Ok(InputSpec { sizes: sizes.ok_or(Error::Invalid(why))?, values: None })
        };
        self.inputs.iter().map(given).collect()
    }

    /// Builds the graph, with constants folded and layers fused. Each tensor has the type that the model declares,
    /// unless `overriding` gives one type for all.
    pub fn graph(&self, inputs: &[InputSpec], overriding: Option<Dtype>) -> Result<Graph> {
        let count = self.inputs.len();
        require!(inputs.len() == count, "it has {count} inputs, and {} were given", inputs.len());
        let mut graph = Graph::default();
        for (port, given) in self.inputs.iter().zip(inputs) {
            let (name, shape, sizes) = (&port.name, port.shape(), &given.sizes);
            let fits = port.admits(sizes, 0);
            require!(fits, "input {name:?}: the model takes {shape}, and was given {sizes:?}");
            graph.declared_dtype = overriding.or(port.dtype).unwrap_or_default();
            let invalid = |error| Error::Invalid(format!("input {name:?}: {error}"));
            graph.input(given, port.dtype.is_none()).map_err(invalid)?;
        }
        let outputs = match &self.source {
            Source::Onnx(nodes) => nodes.build(&mut graph, &self.inputs, &self.outputs, overriding)?,
            Source::BuiltIn(build) => {
                let image = graph.inputs[0];
                vec![build(&mut graph, image)?]
            }
        };
        for (port, &id) in self.outputs.iter().zip(&outputs) {
            let (name, declared, computed) = (&port.name, port.shape(), graph.sizes(id));
            // A model whose batch size was made dynamic by hand often keeps the old size on its outputs.
            let fits = port.admits(computed, usize::from(self.fixed_batch().is_none()));
            require!(fits, "output {name:?} is declared as {declared}, and its nodes give {computed:?}");
            graph.output(&port.name, id)?;
        }
        Ok(graph.fused().with_rounding())
    }
}

//! A model from an ONNX file or built in, and its graph at given input sizes.

use std::collections::BTreeSet;
use std::iter::once;
use std::path::Path;

use bytes::Bytes;

use super::built_in::{BUILT_IN, Build};
use super::graph::{Graph, require};
use super::onnx::{self, Built, ReadFile};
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

/// A model's graph, as far as its shapes can be inferred.
pub struct Inferred {
    /// A node that cannot run is an `Op::Opaque`.
    pub graph: Graph,
    /// All that the model needs and wavefill lacks.
    pub refusal: Option<String>,
    /// Which nodes are not in the graph.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only listings go on after a refusal"))]
    pub omission: Option<String>,
}

#[derive(Debug)]
enum Source {
    Onnx(onnx::Nodes),
    BuiltIn(Build),
}

impl Model {
    /// External data is looked for beside the file. Errors do not name the file, so the caller should.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, |path| std::fs::read(path).map(Bytes::from))
    }

    pub fn open_with(path: &Path, read_file: ReadFile) -> Result<Self> {
        let bytes = read_file(path).map_err(|error| Error::Invalid(error.to_string()))?;
        Self::read(bytes, path.parent().map(|folder| (folder, read_file)))
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        Self::read(bytes, None)
    }

    fn read(bytes: Bytes, folder: Option<(&Path, ReadFile)>) -> Result<Self> {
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
            vec![Port {
                name: name.into(),
                dtype: Some(Dtype::F32),
                integer: None,
                sizes: Some(sizes.collect()),
            }]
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

    /// The names of the inputs' dynamic sizes.
    pub fn open_sizes(&self) -> BTreeSet<String> {
        let axes = |port: &Port| 0..port.sizes.as_ref().map_or(0, Vec::len);
        self.inputs.iter().flat_map(|port| axes(port).filter_map(|axis| port.open_name(axis))).collect()
    }

    /// The names of the dynamic first axes that `named` leaves open. They take the batch size.
    pub fn batch_names(&self, named: &[(String, usize)]) -> Vec<String> {
        let first_axes = self.inputs.iter().filter_map(|port| port.open_name(0));
        first_axes.filter(|name| named.iter().all(|(given, _)| given != name)).collect()
    }

    /// The sizes of the inputs at this batch size. It fails if any other axis is dynamic.
    pub fn at_batch(&self, batch: usize) -> Result<Vec<InputSpec>> {
        self.at_sizes(batch, &[])
    }

    /// Like `at_batch`, with other dynamic sizes given by name.
    pub fn at_sizes(&self, batch: usize, named: &[(String, usize)]) -> Result<Vec<InputSpec>> {
        let fixed = self.fixed_batch().unwrap_or(batch);
        require!(
            fixed == batch,
            "its batch size is fixed at {fixed}; for {batch}, export it with that size or a dynamic one"
        );
        let batch_names = self.batch_names(named);
        let size_of = |name: &String| {
            let given = named.iter().find(|(given, _)| given == name).map(|&(_, size)| size);
            given.or(batch_names.contains(name).then_some(batch))
        };
        let unset = Vec::from_iter(self.open_sizes().into_iter().filter(|name| size_of(name).is_none()));
        let given = |port: &Port| {
            let size = |(axis, size): (usize, &Size)| match *size {
                Size::Fixed(size) => Some(size),
                Size::Open(_) => size_of(&port.open_name(axis)?),
            };
            let (name, shape) = (&port.name, port.shape());
            let declared = port.sizes.as_ref();
            let declared =
                declared.ok_or_else(|| Error::Invalid(format!("input {name:?} has no stated shape")))?;
            let why =
                || format!("the shape of input {name:?} is {shape}, and no size is given for {unset:?}");
            let sizes = declared.iter().enumerate().map(size).collect::<Option<_>>();
            Ok(InputSpec { sizes: sizes.ok_or_else(|| Error::Invalid(why()))?, values: None })
        };
        self.inputs.iter().map(given).collect()
    }

    /// Builds the graph, with constants folded and layers fused. Each tensor has the type that the model declares,
    /// unless `overriding` gives one type for all.
    pub fn graph(&self, inputs: &[InputSpec], overriding: Option<Dtype>) -> Result<Graph> {
        let runnable = |folds_integers| match self.build(inputs, overriding, folds_integers)? {
            Inferred { refusal: Some(why), .. } => Err(Error::Unsupported(why)),
            Inferred { graph, .. } => Ok(graph),
        };
        let is_given = |(port, given): (&Port, &InputSpec)| port.integer.is_some() && given.values.is_some();
        match runnable(false) {
            // Whatever follows from given integers can be a constant, where a node needs one.
            Err(_) if self.inputs.iter().zip(inputs).any(is_given) => runnable(true),
            result => result,
        }
    }

    /// Like `graph`, but for a model that cannot run too.
    #[cfg(feature = "harness")]
    pub fn inferred(&self, inputs: &[InputSpec], overriding: Option<Dtype>) -> Result<Inferred> {
        self.build(inputs, overriding, false)
    }

    fn build(
        &self,
        inputs: &[InputSpec],
        overriding: Option<Dtype>,
        folds_integers: bool,
    ) -> Result<Inferred> {
        let count = self.inputs.len();
        require!(inputs.len() == count, "it has {count} inputs, and {} were given", inputs.len());
        let mut graph = Graph::default();
        for (port, given) in self.inputs.iter().zip(inputs) {
            let (name, shape, sizes) = (&port.name, port.shape(), &given.sizes);
            let fits = port.admits(sizes, 0);
            require!(fits, "input {name:?}: the model takes {shape}, and was given {sizes:?}");
            graph.declared_dtype = overriding.or(port.dtype).unwrap_or_default();
            let added = match port.integer {
                Some(integer) => graph.integer_input(given, integer, folds_integers),
                None => graph.input(given),
            };
            added.map_err(|error| Error::Invalid(format!("input {name:?}: {error}")))?;
        }
        let Built { outputs, loose_ends, refusal, omission } = match &self.source {
            Source::Onnx(nodes) => nodes.build(&mut graph, &self.inputs, &self.outputs, overriding)?,
            Source::BuiltIn(build) => {
                let image = graph.inputs[0];
                Built { outputs: vec![Some(build(&mut graph, image)?)], ..Built::default() }
            }
        };
        if refusal.is_some() {
            let ends = outputs.into_iter().flatten().chain(loose_ends);
            graph.outputs = ends.filter(|&id| graph.constant(id).is_none()).collect();
        } else {
            for (port, id) in self.outputs.iter().zip(outputs) {
                let id = id.ok_or_else(|| Error::Invalid(format!("no node gives output {:?}", port.name)))?;
                let (name, declared, computed) = (&port.name, port.shape(), graph.sizes(id));
                // A model whose batch size was made dynamic by hand often keeps the old size on its outputs.
                let fits = port.admits(computed, usize::from(self.fixed_batch().is_none()))
                    || port.has_spare_axis(computed);
                require!(fits, "output {name:?} is declared as {declared}, and its nodes give {computed:?}");
                graph.declared_dtype = overriding.or(port.dtype).unwrap_or_default();
                let id = graph.convert(id, None)?;
                graph.output(name, id)?;
            }
        }
        Ok(Inferred { graph: graph.fused().with_rounding(), refusal, omission })
    }
}

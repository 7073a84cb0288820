//! Describes the network that a group runs.

use std::ffi::OsString;
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::text::{MAX_FILE_BYTES, read_file, without_gz};
use crate::error::{Error, Result};
use crate::net::{self, Graph, ImageLayout, Model, SeededConvolution, SeededRnn};
use crate::plan::{Planner, SequencePlan};
use crate::problem::{Dtype, Op, Step};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    BuiltIn(String),
    File(OsString),
}

/// All that another process needs to build the same network.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum NetworkSpec {
    /// An ONNX or built-in model. `dtype` overrides the model's type.
    Model {
        source: Source,
        batch: usize,
        /// The other open sizes, by name.
        sizes: Vec<(String, usize)>,
        dtype: Option<Dtype>,
    },
    Logged(SeededConvolution),
    Rnn(SeededRnn),
}

impl Source {
    /// A built-in name wins over a file of that name.
    pub fn named(path: &Path) -> Self {
        match net::BUILT_IN.iter().find(|(name, ..)| path.as_os_str() == *name) {
            Some(&(name, ..)) => Self::BuiltIn(name.into()),
            None => Self::File(path.into()),
        }
    }

    pub fn open(&self) -> Result<Model> {
        match (self, self.plain_file()) {
            (Self::BuiltIn(name), _) => Model::built_in(name),
            (_, Some(path)) => Model::open(path),
            _ => Model::from_bytes(self.read()?),
        }
    }

    /// Its file, unless that is gzipped.
    pub fn plain_file(&self) -> Option<&Path> {
        let Self::File(path) = self else { return None };
        Some(Path::new(path)).filter(|&path| without_gz(path) == path)
    }

    /// The contents of its file, decompressed.
    pub fn read(&self) -> Result<Bytes> {
        let Self::File(path) = self else {
            return Err(Error::Invalid("a built-in network has no file".into()));
        };
        let bytes = match self.plain_file() {
            Some(path) => std::fs::read(path),
            None => read_file(path.as_ref(), MAX_FILE_BYTES),
        };
        bytes.map(Bytes::from).map_err(|error| Error::Invalid(error.to_string()))
    }
}

impl NetworkSpec {
    pub fn graph(&self) -> Result<Graph> {
        match self {
            Self::Model { source, batch, sizes, dtype } => {
                source.open().and_then(|model| model.graph(&model.at_sizes(*batch, sizes)?, *dtype))
            }
            Self::Logged(seeded) => seeded.graph(),
            Self::Rnn(seeded) => seeded.graph(),
        }
    }

    /// Like `graph`, but for a model that cannot run too.
    pub fn listed_graph(&self) -> Result<Graph> {
        let Self::Model { source, batch, sizes, dtype } = self else { return self.graph() };
        let model = source.open()?;
        Ok(model.inferred(&model.at_sizes(*batch, sizes)?, *dtype)?.graph)
    }

    pub fn rnn(&self) -> Option<&SeededRnn> {
        if let Self::Rnn(seeded) = self { Some(seeded) } else { None }
    }

    /// The most convolutions that can run at once.
    pub fn branches(&self) -> usize {
        let Self::Model { .. } = self else { return 1 };
        let Ok(program) = self.graph().and_then(|graph| graph.lower(ImageLayout::Vectorized, Dtype::F32))
        else {
            return 1;
        };
        let convolutions =
            |steps: &[Step]| steps.iter().filter(|step| matches!(step.op, Op::Convolution(..))).count();
        program.levels.iter().map(|level| convolutions(&program.steps[level.clone()])).fold(1, usize::max)
    }

    pub fn plan(&self, planner: &Planner, dtype: Dtype) -> Result<SequencePlan> {
        self.listed_graph()?.lower(ImageLayout::Vectorized, dtype)?.plan_to_list(planner)
    }
}

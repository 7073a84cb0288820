//! Whole networks as groups.

use std::ffi::OsString;
use std::mem::take;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::grouping::Shapes;
use super::{Group, Skipped, Suite};
use crate::error::{Error, Result};
use crate::harness::workload::text::{MOST_BYTES, printable, read_file, without_gz};
use crate::net::{self, Graph, Model, SeededRnn, Single, Style};
use crate::plan::{Planner, SequencePlan};
use crate::problem::{Dtype, Gemm, Product};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    BuiltIn(String),
    File(OsString),
}

/// All that another process needs to build the same network.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum NetworkSpec {
    /// Its type overrides the model's.
    Model {
        source: Source,
        batch: usize,
        dtype: Option<Dtype>,
    },
    Logged(Single),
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
        match self {
            Self::BuiltIn(name) => Model::built_in(name),
            Self::File(path) if without_gz(path.as_ref()) != path => {
                let bytes = read_file(path.as_ref(), MOST_BYTES)
                    .map_err(|error| Error::Invalid(error.to_string()))?;
                Model::from_bytes(bytes.into())
            }
            Self::File(path) => Model::open(path.as_ref()),
        }
    }

    /// A group for each batch size. With none, for the model's own.
    pub(super) fn groups(&self, batches: &[u32], dtype: Option<Dtype>) -> Result<Vec<Group>> {
        let model = self.open()?;

        let own = batches.is_empty().then(|| model.fixed_batch().unwrap_or(1));
        let group = |batch: usize| {
            let graph = model.graph(&model.at_batch(batch)?, dtype)?;
            let program = graph.lower(Style::Pieces, graph.network_type()?)?;
            let rows = program.products().flatten().map(|(name, product, _)| (name, product));
            let group = Group::listing(format!("b{batch}"), rows, program.dtype)?;
            if group.products.is_empty() {
                return Err(Error::Invalid(
                    "it has no convolution or dense layer to measure; `wavefill infer` runs it".into(),
                ));
            }
            Ok(Group { network: Some(NetworkSpec::Model { source: self.clone(), batch, dtype }), ..group })
        };
        batches.iter().map(|&batch| batch as usize).chain(own).map(group).collect()
    }
}

impl NetworkSpec {
    pub fn graph(&self) -> Result<Graph> {
        match self {
            Self::Model { source, batch, dtype } => {
                source.open().and_then(|model| model.graph(&model.at_batch(*batch)?, *dtype))
            }
            Self::Logged(single) => single.graph(),
            Self::Rnn(seeded) => seeded.graph(),
        }
    }

    pub fn rnn(&self) -> Option<&SeededRnn> {
        if let Self::Rnn(seeded) = self { Some(seeded) } else { None }
    }

    pub fn plan(&self, planner: &Planner, dtype: Dtype) -> Result<SequencePlan> {
        self.graph()?.lower(Style::Pieces, dtype)?.plan(planner)
    }
}

impl Group {
    pub fn listing<'a>(
        name: String,
        rows: impl IntoIterator<Item = (&'a str, Product)>,
        dtype: Dtype,
    ) -> Result<Self> {
        let (mut group, mut shapes) = (Self::new(name, vec![]), Shapes::default());
        for (name, product) in rows {
            shapes.add(0, &mut group, printable(name).trim().into(), Gemm::of(product, dtype)?)?;
        }
        Ok(group)
    }
}

impl Suite {
    /// With a group of GEMMs for each set of a network's independent convolutions, in place of the network. A suite of
    /// RNNs stays as it is.
    pub fn by_level(self) -> std::result::Result<Self, String> {
        let mut groups = Vec::new();
        for group in &self.groups {
            let Some(spec) = group.network.as_ref().filter(|own| own.rnn().is_none()) else {
                return Ok(self);
            };
            let of_levels = spec.graph().and_then(|graph| {
                let program = graph.lower(Style::Pieces, group.dtype())?;
                // A launch has one type.
                let of_one_type = program.products().flat_map(|mut level| {
                    level.sort_by_key(|&(.., dtype)| dtype);
                    Vec::from_iter(level.chunk_by(|x, y| x.2 == y.2).map(<[_]>::to_vec))
                });
                let listing = |(number, rows): (_, Vec<(_, _, _)>)| {
                    let named = rows.iter().map(|&(name, product, _)| (name, product));
                    Group::listing(format!("{}.{number}", group.name), named, rows[0].2)
                };
                (1..).zip(of_one_type).map(listing).collect::<Result<Vec<_>>>()
            });
            groups.extend(of_levels.map_err(|error| format!("{}: {error}", self.name))?);
        }
        Ok(Self { groups, ..self })
    }

    /// A log's convolutions as such, and its RNNs, where it has any. Each suite's coverage is of the whole log.
    pub fn take_others(&mut self) -> Vec<Self> {
        let calls = |groups: &[Group]| groups.iter().map(|group| group.calls).fold(0, u64::saturating_add);
        let (of_products, of_rnns) = (calls(&self.groups), calls(&self.rnns));
        let with_elsewhere = |in_products: u64, in_rnns: u64| {
            let others = [(in_products, ""), (in_rnns, "-rnn")].into_iter().filter(|&(calls, _)| calls > 0);
            let elsewhere = others.map(|(calls, suffix)| Skipped {
                reason: format!("they are in the suite {}{suffix}", self.name),
                lines: 0,
                calls,
            });
            Vec::from_iter(self.skipped.iter().cloned().chain(elsewhere))
        };
        let convolutions = (
            "conv",
            with_elsewhere(of_products - calls(&self.convolutions), of_rnns),
            take(&mut self.convolutions),
        );
        let rnns = ("rnn", with_elsewhere(of_products, 0), take(&mut self.rnns));
        self.skipped = with_elsewhere(0, of_rnns);
        let others = [convolutions, rnns].into_iter().filter(|(.., groups)| !groups.is_empty());
        others
            .map(|(suffix, skipped, groups)| Self {
                skipped,
                ..Self::of(format!("{}-{suffix}", self.name), groups)
            })
            .collect()
    }

    pub fn has_networks(&self) -> bool {
        self.groups.iter().any(|group| group.network.is_some())
    }
}

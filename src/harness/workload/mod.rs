//! Workloads: built-in suites and users' files, as groups of products.

mod cells;
mod choice;
mod export;
mod filter;
mod grouping;
mod log;
mod network;
pub mod npy;
mod rnn;
mod source;
mod suite_csv;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;

use std::io::ErrorKind;
use std::path::Path;

pub use cells::transpose_letter;
pub use choice::{SuiteArguments, UnsupportedGroups, Warn, groups, some_of, suites, suites_with};
pub use filter::Filter;
pub use network::{NetworkSpec, Source};
use serde::{Deserialize, Serialize};
use source::Contents;

use crate::harness::workload::text::{MOST_BYTES, printable, read_file, without_gz};
use crate::net;
use crate::problem::{Cell, Dtype, Gemm, Product};

#[derive(Debug, Clone, PartialEq)]
pub struct Suite {
    pub name: String,
    pub groups: Vec<Group>,
    /// Whether n counts the pixels of one image, and so grows with the batch.
    pub has_images: bool,
    /// Those of a log's lines that can also run as true convolutions.
    convolutions: Vec<Group>,
    /// The recurrent networks of a log that also has other calls.
    rnns: Vec<Group>,
    /// What its file has that nothing can run.
    pub skipped: Vec<Skipped>,
}

/// Lines that were left out for one reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub reason: String,
    pub lines: u64,
    pub calls: u64,
}

/// Where an imported call comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub logged_by: Logger,
    /// The index of the library's kernel, if the log names one.
    pub solution: Option<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Logger {
    Rocblas,
    Hipblaslt,
    /// Where TunableOp names neither of those.
    Pytorch,
    Miopen,
    Deepbench,
    Cutlass,
    Aiter,
}

/// Of a line that also asks for backward passes. Those are counted apart, so its forward call is still as logged.
const BACKWARD_PASSES: &str = "backward passes";

/// Whether a call with so much dropped is the one that was logged.
pub fn is_as_logged(dropped: &str) -> bool {
    dropped.is_empty() || dropped == BACKWARD_PASSES
}

/// Independent products: one launch.
#[derive(Debug, Clone, PartialEq)]
pub struct Group {
    pub name: String,
    /// Each shape once, with its count.
    pub products: Vec<Gemm>,
    /// As the file has them.
    pub rows: Vec<ListedRow>,
    /// How often the launch was made: a weight, which never batches.
    pub calls: u64,
    pub origin: Option<Origin>,
    /// What the logged call had that it runs without, such as `scaleA=2; swizzleA`.
    pub dropped: String,
    /// What is run in place of the products, which are then its convolutions, and its dense and recurrent layers.
    pub network: Option<NetworkSpec>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ListedRow {
    pub name: String,
    /// Where its shape is among the group's products.
    pub problem: usize,
    pub count: usize,
}

pub struct BuiltIn {
    pub name: &'static str,
    pub about: &'static str,
    has_images: bool,
    text: &'static str,
}

macro_rules! built_in {
    ($name:literal, images: $has_images:literal, $about:literal) => {
        BuiltIn {
            name: $name,
            about: $about,
            has_images: $has_images,
            text: include_str!(concat!("../../../suites/", $name, ".csv")),
        }
    };
}

pub const BUILT_IN: [BuiltIn; 7] = [
    built_in!("googlenet", images: true, "GoogLeNet's nine inception modules, two groups each"),
    built_in!("vgg16", images: true, "VGG-16's 13 convolutions, each alone"),
    built_in!("ragged", images: false, "8, 32 or 256 products of random sizes"),
    built_in!("experts", images: false, "Mixture-of-experts layers in bf16: 8 or 64 experts, unevenly loaded"),
    built_in!("hard-cases", images: false, "Thin, deep, empty and very many products"),
    built_in!("sweep", images: false, "Li et al.'s grid: 4 to 256 products, k from 16 to 1024"),
    built_in!("grnn", images: false, "Holmes et al.'s LSTMs and GRUs: 64 to 1024 units, 1 to 20 sequences"),
];

impl BuiltIn {
    pub fn suite(&self, dtype: Option<Dtype>) -> Result<Suite, String> {
        let suite = Suite::read(self.name, self.name, self.text.as_bytes(), dtype, &mut drop)?;
        Ok(Suite { has_images: self.has_images, ..suite })
    }
}

impl Suite {
    /// A built-in name wins over a file of that name, which `./name` reaches. `dtype` overrides the suite's own,
    /// and a whole network gets a group for each of `batches`.
    pub fn open(
        name_or_path: &Path,
        dtype: Option<Dtype>,
        batches: &[u32],
        warn: &mut dyn FnMut(String),
    ) -> Result<Self, String> {
        if let Some(built_in) = BUILT_IN.iter().find(|built_in| name_or_path.as_os_str() == built_in.name) {
            return built_in.suite(dtype);
        }
        let file = printable(&name_or_path.to_string_lossy());
        let unpacked = if file == "-" { Path::new("stdin") } else { without_gz(name_or_path) };
        let name = printable(&unpacked.file_stem().unwrap_or_default().to_string_lossy());
        let (source, extension) = (Source::named(name_or_path), unpacked.extension().unwrap_or_default());
        if matches!(source, Source::BuiltIn(_)) || extension.eq_ignore_ascii_case("onnx") {
            let groups = source.groups(batches, dtype).map_err(|error| format!("{file}: {error}"))?;
            return Ok(Self::of(name.trim().into(), groups));
        }
        let bytes = read_file(name_or_path, MOST_BYTES)
            .map_err(|error| format!("{file}: {error}{}", advice_for(error.kind())))?;
        Self::read(name.trim(), &file, &bytes, dtype, warn)
    }

    /// A table or a log, whichever `bytes` hold. `file` is what messages call them.
    pub fn read(
        name: &str,
        file: &str,
        bytes: &[u8],
        dtype: Option<Dtype>,
        warn: &mut dyn FnMut(String),
    ) -> Result<Self, String> {
        let Contents { groups, skipped, convolutions, rnns } = source::parse(file, bytes, dtype, warn)?;
        let (groups, rnns) = if groups.is_empty() { (rnns, groups) } else { (groups, rnns) };
        Ok(Self { skipped, convolutions, rnns, ..Self::of(name.into(), groups) })
    }

    fn of(name: String, groups: Vec<Group>) -> Self {
        Self { name, groups, has_images: false, convolutions: vec![], rnns: vec![], skipped: vec![] }
    }

    pub fn is_log(&self) -> bool {
        self.groups.iter().any(|group| group.origin.is_some())
    }

    /// Its groups once for each number of images. Other suites have no images and stay as they are.
    pub fn at_batches(self, batches: &[u32]) -> Result<Self, String> {
        if !self.has_images {
            return Ok(self);
        }
        let at_batch = |group: &Group, batch: u32| {
            let widened = group.products.iter().map(|gemm| {
                gemm.with(Product { n: gemm.n() * batch as usize, ..*gemm.product() })
                    .map_err(|error| format!("--batch {batch}, group {}: {error}", group.name))
            });
            let name = if batch == 1 { group.name.clone() } else { format!("{}.b{batch}", group.name) };
            Ok(Group { name, products: widened.collect::<Result<_, String>>()?, ..group.clone() })
        };
        let groups =
            batches.iter().flat_map(|&batch| self.groups.iter().map(move |group| at_batch(group, batch)));
        Ok(Self { groups: groups.collect::<Result<_, String>>()?, ..self })
    }

    /// What a user may call a group: its name and, if `at_batches` suffixed that, its layer's.
    pub fn names_of<'a>(&self, group: &'a Group) -> impl Iterator<Item = &'a str> + use<'a> {
        let layer = group.name.rsplit_once(".b").filter(|_| self.has_images).map(|(layer, _)| layer);
        layer.into_iter().chain([group.name.as_str()])
    }
}

impl Group {
    /// One that is called once, and is in no file.
    pub fn new(name: String, products: Vec<Gemm>) -> Self {
        Self { name, products, rows: vec![], calls: 1, origin: None, dropped: String::new(), network: None }
    }

    pub fn dtype(&self) -> Dtype {
        self.products.first().map(Gemm::dtype).unwrap_or_default()
    }

    pub fn product_count(&self) -> usize {
        self.products.iter().map(Gemm::count).sum()
    }

    pub fn flop(&self) -> f64 {
        self.products.iter().map(Gemm::flop).sum()
    }

    pub fn bytes(&self) -> f64 {
        self.products.iter().map(Gemm::bytes).sum()
    }

    /// The least that a call reads or writes. A network's products repeat their inputs, so of it only the weights count.
    pub fn least_bytes(&self) -> f64 {
        let of_weights = |gemm: &Gemm| gemm.m() * gemm.k() * gemm.count() * gemm.dtype().bytes();
        let bytes = self
            .products
            .iter()
            .map(|gemm| if self.network.is_some() { of_weights(gemm) } else { gemm.touched_bytes() });
        bytes.map(|bytes| bytes as f64).sum()
    }

    /// Why no call to rocBLAS or hipBLASLt would be the one that was logged.
    pub fn why_not_as_logged(&self) -> Option<String> {
        match self.origin?.logged_by {
            _ if !self.dropped.is_empty() => Some(format!("the call runs without {}", self.dropped)),
            Logger::Miopen => Some("the call was a convolution, and this is only its GEMM".into()),
            Logger::Cutlass | Logger::Aiter => {
                Some("the call was to a library that wavefill does not load".into())
            }
            _ => (self.rows.len() > 1).then(|| "the library's grouped GEMM is not run".into()),
        }
    }

    /// Whether it is several products with the same n and k.
    pub fn could_be_experts(&self) -> bool {
        self.product_count() > 1
            && self.products.windows(2).all(|pair| pair[0].sizes()[1..3] == pair[1].sizes()[1..3])
    }
}

/// What follows the reason that a suite's file cannot be read.
fn advice_for(kind: ErrorKind) -> String {
    match kind {
        ErrorKind::FileTooLarge => "; split it, or keep only its lines of calls".into(),
        ErrorKind::InvalidData => String::new(),
        _ => {
            let names = [&BUILT_IN.map(|suite| suite.name)[..], &net::BUILT_IN.map(|(name, ..)| name)]
                .concat()
                .join(", ");
            format!(". A suite is a CSV file, a log, a model whose name ends in .onnx, or one of {names}")
        }
    }
}

pub fn cell_name(cell: Cell) -> &'static str {
    cells::word_for(rnn::CELLS, cell)
}

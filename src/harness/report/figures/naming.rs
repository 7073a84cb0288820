//! How each implementation looks, and what things are called. Both are the same in every figure.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::report::draw::{Key, Look};
use crate::harness::report::{OURS, is_cpu_library, is_tile};
use crate::harness::store::{MODELLED_GPU, Row};

/// The series that stands for the fastest `tile-*` in each group.
pub const BEST_TILE: &str = "tile-*";

#[derive(Clone, Default)]
pub struct Naming {
    looks: BTreeMap<String, Look>,
    /// The kernels of all the networks' launches.
    kernels: BTreeSet<String>,
    /// Display names of runs, suites, groups and implementations.
    pub names: BTreeMap<String, String>,
    /// The implementations that the user asked for by name, which are never folded into a family or hidden.
    pub singled_out: BTreeSet<String>,
}

/// A CPU library, such as `mkl` for `mkl-loop`. Any other implementation is a family of its own.
pub fn family(implementation: &str) -> &str {
    let library = implementation.split('-').next().filter(|_| is_cpu_library(implementation));
    library.unwrap_or(implementation)
}

/// Those that run on one device have different hatches, as far as there are enough.
fn built_in(name: &str) -> Option<usize> {
    Some(match name.split_once('-').unwrap_or((name, "")) {
        ("wavefill", "") => 0,
        ("rocblas" | "cublas" | "clblast", "loop") | ("openblas", "") => 1,
        ("rocblas" | "cublas" | "clblast", "streams") => 3,
        ("rocblas" | "cublas" | "clblast", "batched") => 10,
        ("rocblas", "searched") | ("cublas", "grouped") | ("libxsmm", "") => 4,
        ("cpu", "") => 5,
        ("rocblas", "grouped") => 6,
        ("hipblaslt" | "cublaslt", "searched") => 7,
        ("hipblaslt" | "cutlass", "grouped") => 8,
        ("ck", "grouped") => 9,
        ("magma", "") => 2,
        ("as", "logged") => 11,
        ("wavefill", "fixed") => 20,
        ("wavefill", "experts") => 13,
        ("mkl", "") => 14,
        ("onednn", "") => 15,
        ("wavefill", "threshold") => 17,
        ("blis", "") => 18,
        ("tile", "*") => 19,
        ("onnxruntime", "") => 21,
        ("onnxruntime", "migraphx") => 16,
        ("onnxruntime", "cuda") => 9,
        ("onnxruntime", "tensorrt") => 6,
        ("openvino", "") => 22,
        ("miopen" | "cudnn", "") => 23,
        _ => return None,
    })
}

impl Naming {
    /// `rows` are all those of the runs, so that leaving an implementation out of a figure changes no other's look.
    pub fn new<'a>(rows: impl Iterator<Item = &'a Row> + Clone) -> Self {
        let stages = rows.clone().flat_map(|row| &row.outcome.launch).flat_map(|launch| &launch.stages);
        let kernels = stages.map(|stage| stage.kernel.clone()).collect();
        Self { kernels, ..Self::of_implementations(rows.map(|row| &*row.implementation)) }
    }

    fn of_implementations<'a>(implementations: impl Iterator<Item = &'a str>) -> Self {
        let names =
            implementations.flat_map(|name| [name, if is_tile(name) { BEST_TILE } else { family(name) }]);
        let mut names = Vec::from_iter(BTreeSet::from_iter(names.chain([OURS])));
        names.retain(|&name| name != MODELLED_GPU);
        names.sort_by_key(|&name| (built_in(name).is_none(), is_tile(name) || family(name) != name));
        let (mut taken, mut looks) = (Vec::<Look>::new(), BTreeMap::new());
        let mut keeps_its_own = |name: &&str| {
            let look = built_in(name).map(Look::numbered).filter(|look| !taken.contains(look));
            taken.extend(look);
            looks.extend(look.map(|look| (name.to_string(), look)));
            look.is_some()
        };
        names.retain(|name| !keeps_its_own(name));
        for (index, name) in names.into_iter().enumerate() {
            let free = (0..Look::DISTINCT).map(Look::numbered).filter(|look| !taken.contains(look));
            let rarest = free.min_by_key(|look| taken.iter().any(|other| other.pattern() == look.pattern()));
            let look = rarest.unwrap_or(Look::numbered(Look::DISTINCT + index));
            taken.extend(rarest);
            looks.insert(name.into(), look);
        }
        Self { looks, ..Self::default() }
    }

    pub fn name<'a>(&'a self, id: &'a str) -> &'a str {
        self.names.get(id).map_or(id, String::as_str)
    }

    /// The series that shows an implementation.
    pub fn series_of<'a>(&self, implementation: &'a str) -> &'a str {
        if self.singled_out.contains(implementation) { implementation } else { family(implementation) }
    }

    pub fn kernel_key(&self, kernel: &str) -> Key {
        let index = self.kernels.iter().position(|other| other == kernel);
        Key { name: kernel.into(), look: index.map_or(Look::NEUTRAL, |index| Look::numbered(index + 1)) }
    }

    pub fn key(&self, series: &str) -> Key {
        let series = if series == MODELLED_GPU { OURS } else { series };
        Key { name: self.name(series).into(), look: self.looks.get(series).copied().unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_looks_are_fixed_and_no_two_of_a_run_are_alike() {
        let names = "wavefill mine cublas-loop rocblas-loop mkl-loop mkl-batch tile-a magma zeta";
        let naming = Naming::of_implementations(names.split(' '));
        let looks =
            Vec::from_iter(names.split(' ').chain(["mkl", BEST_TILE]).map(|name| naming.key(name).look));
        assert!((0..looks.len()).all(|index| !looks[..index].contains(&looks[index])), "{looks:?}");
        assert_eq!(
            naming.key("magma").look,
            Naming::of_implementations(["magma"].into_iter()).key("magma").look
        );
    }
}

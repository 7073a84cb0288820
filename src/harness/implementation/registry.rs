//! The list of built-in implementations.

use std::rc::Rc;

use super::interface::{Implementation, Implementations};
use super::library::Library;
use super::{blas, clblast, cpu, engines, grouped, magma, network, ours};
use crate::arch::{ARCHS, GpuArch, OPENCL_CPU, OPENCL_GPU, Precision};

/// Add a line here for a new baseline. Baselines run, and are listed, in this order.
const BASELINES: &[fn() -> Implementations] = &[
    blas::implementations,
    grouped::implementations,
    network::implementations,
    magma::implementations,
    clblast::implementations,
    engines::implementations,
    cpu::implementations,
];

/// Every implementation except plug-ins. There is a `tile-*` for each tile of these GPUs and precisions.
pub fn built_in(archs: &[GpuArch], precisions: &[Precision]) -> Implementations {
    let baselines = BASELINES.iter().flat_map(|list| list());
    let ours = ours::implementations(archs, precisions).into_iter();
    ours.chain(baselines).chain([Rc::new(ours::ModelledGpu) as _]).collect()
}

/// Finds a built-in implementation by name, ignoring case.
pub fn named(name: &str) -> Option<Rc<dyn Implementation>> {
    let all = built_in(&[ARCHS, &[OPENCL_GPU, OPENCL_CPU]].concat(), &Precision::ALL);
    all.into_iter().find(|known| known.name().eq_ignore_ascii_case(name))
}

/// Each library once, with the first implementation that uses it.
pub fn libraries() -> Vec<(Library, Rc<dyn Implementation>)> {
    let mut all =
        Vec::from_iter(built_in(&[], &[]).into_iter().filter_map(|user| Some((user.library()?, user))));
    all.dedup_by_key(|(library, _)| library.name);
    all
}

//! The list of built-in implementations.

use std::rc::Rc;

use super::interface::{Implementation, Implementations};
use super::library::Library;
use super::{blas, clblast, cpu, magma, network, ours};
use crate::arch::{Family, Precision};

/// A baseline is a line here. They run, and are listed, in this order.
const BASELINES: &[fn() -> Implementations] = &[
    blas::implementations,
    network::implementations,
    magma::implementations,
    clblast::implementations,
    cpu::implementations,
];

/// All but plug-ins. There is a `tile-*` for each tile of these families in these precisions.
pub fn built_in(families: &[Family], precisions: &[Precision]) -> Implementations {
    let baselines = BASELINES.iter().flat_map(|list| list());
    let ours = ours::implementations(families, precisions).into_iter();
    ours.chain(baselines).chain([Rc::new(ours::ModelledGpu) as _]).collect()
}

/// Whatever the case of its letters.
pub fn named(name: &str) -> Option<Rc<dyn Implementation>> {
    let all = built_in(&[&Family::ALL[..], &Family::OPENCL].concat(), &Precision::ALL);
    all.into_iter().find(|known| known.name().eq_ignore_ascii_case(name))
}

/// Each library once, with the first implementation that uses it.
pub fn libraries() -> Vec<(Library, Rc<dyn Implementation>)> {
    let mut all =
        Vec::from_iter(built_in(&[], &[]).into_iter().filter_map(|user| Some((user.library()?, user))));
    all.dedup_by_key(|(library, _)| library.name);
    all
}

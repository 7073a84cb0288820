//! A library can log one call in several layers at once, and it must count once.

use std::collections::{HashMap, HashSet};

use super::Layer;
use super::tally::{Counted, Subject};
use crate::harness::workload::Logger;
use crate::problem::Dtype;

/// What every layer says alike of a call. A profile has no exact alpha, and a trace no scales. Lines that are left out
/// are only known to be of one library.
type Likeness = Option<Vec<([u64; 4], [bool; 2], [Dtype; 2])>>;

fn likeness(counted: &Counted) -> Likeness {
    let Subject::Call(call) = &counted.subject else { return None };
    let of_gemm = |gemm: &crate::problem::Gemm| {
        (gemm.sizes(), [gemm.product().trans_a, gemm.product().trans_b], [gemm.types().a, gemm.types().c])
    };
    Some(call.gemms.iter().map(of_gemm).collect())
}

/// For each call, keeps the layer that has it most often.
pub fn drop_repeats(all: &mut Vec<Counted>) {
    let layers: HashSet<_> = all.iter().map(|counted| (counted.library, counted.layer)).collect();
    if layers.len() < 2 {
        return;
    }
    // Tables also have rows that no call matches.
    let logs_calls =
        |library| layers.iter().any(|&(other, layer)| other == library && layer < Layer::Results);
    all.retain(|counted| counted.layer != Layer::Auxiliary || !logs_calls(counted.library));

    let family = |layer| if layer == Layer::BenchOfCpp { Layer::Bench } else { layer };
    let mut totals = HashMap::<_, HashMap<Layer, u64>>::new();
    for counted in all.iter().filter(|counted| counted.layer <= Layer::Results) {
        let by_layer = totals.entry((counted.library, likeness(counted))).or_default();
        let total = by_layer.entry(family(counted.layer)).or_default();
        *total = total.saturating_add(counted.calls);
    }
    let fullest = |key: &(Option<Logger>, Likeness)| {
        totals.get(key)?.iter().map(|(&layer, &calls)| (calls, std::cmp::Reverse(layer))).max()
    };
    all.retain(|counted| {
        let likeness = likeness(counted);
        // rocBLAS passes some of its calls on to hipBLASLt, which logs them again.
        let is_passed_on = counted.layer == Layer::BenchOfCpp
            && likeness.is_some()
            && fullest(&(Some(Logger::Rocblas), likeness.clone()))
                .is_some_and(|(calls, _)| calls >= counted.calls);
        let is_fullest = || {
            fullest(&(counted.library, likeness)).is_some_and(|(_, layer)| layer.0 == family(counted.layer))
        };
        counted.layer > Layer::Results || (!is_passed_on && is_fullest())
    });
}

//! Finds rows within a group, and classifies implementations by name.

use crate::arch::Isa;
use crate::harness::implementation::cpu::{CpuStrategy, LIBRARIES};
use crate::harness::store::{Basis, GroupRecord, LaunchFacts, MODELLED_GPU, Row};

pub const OURS: &str = "wavefill";

pub fn find<'a>(group: &'a [Row], implementation: &str) -> Option<&'a Row> {
    group.iter().find(|row| row.implementation == implementation)
}

/// The row with the lowest measured time.
pub fn fastest<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<&'a Row> {
    fastest_by(rows, |row| row.time_us(Basis::Measured))
}

pub fn fastest_by<'a>(
    rows: impl Iterator<Item = &'a Row>,
    time_us: impl Fn(&Row) -> Option<f64>,
) -> Option<&'a Row> {
    rows.filter_map(|row| Some((time_us(row)?, row))).min_by(|x, y| x.0.total_cmp(&y.0)).map(|(_, row)| row)
}

/// Each item once, in the order that they first come.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut all = Vec::new();
    for item in items {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    all
}

pub fn total_calls<'a>(groups: impl Iterator<Item = &'a GroupRecord>) -> u64 {
    groups.map(|group| group.calls).fold(0, u64::saturating_add)
}

pub fn our_launch(group: &[Row]) -> Option<&LaunchFacts> {
    find(group, OURS).or(find(group, MODELLED_GPU))?.outcome.launch.as_ref()
}

/// A CPU launch's occupancy is the share of the threads' time spent in blocks.
pub fn is_for_cpu(launch: &LaunchFacts) -> bool {
    Isa::named(&launch.arch).is_ok()
}

/// A row's launch, unless the row was timed but its launches and blocks were only modelled. Drawing those would pass
/// them off as parts of the measured time.
pub fn drawable_launch(row: &Row) -> Option<&LaunchFacts> {
    let is_timed = row.outcome.timing.is_some();
    row.outcome.launch.as_ref().filter(|launch| !is_timed || launch.basis == Basis::Measured)
}

pub fn cpu_library_strategy(name: &str) -> Option<CpuStrategy> {
    LIBRARIES.iter().find_map(|library| {
        library.strategies.iter().copied().find(|&strategy| library.implementation_name(strategy) == name)
    })
}

pub fn is_cpu_library(implementation: &str) -> bool {
    cpu_library_strategy(implementation).is_some()
}

pub fn is_engine(implementation: &str) -> bool {
    matches!(implementation.split('-').next(), Some("onnxruntime" | "openvino"))
}

pub fn is_tile(implementation: &str) -> bool {
    implementation.starts_with("tile-")
}

//! The times that other programs recorded for the baselines on an H100 and an H200. docs/reference/measurements.md
//! says how.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::harness::store::{Cache, DeviceRecord, Row};
use crate::problem::Dtype;

const TABLES: [(Dtype, &str); 3] = [
    (Dtype::F32, include_str!("recorded/hopper-f32.csv")),
    (Dtype::Bf16, include_str!("recorded/hopper-bf16.csv")),
    (Dtype::F16, include_str!("recorded/hopper-f16.csv")),
];

#[derive(Deserialize)]
pub struct Recorded {
    suite: String,
    group: String,
    #[serde(rename = "impl")]
    pub implementation: String,
    pub time_us: f64,
}

type ByGroup = HashMap<(Dtype, String, String), Vec<Recorded>>;

static ALL: LazyLock<ByGroup> = LazyLock::new(|| {
    let mut all = ByGroup::new();
    for (dtype, table) in TABLES {
        for line in csv::Reader::from_reader(table.as_bytes()).into_deserialize() {
            let line: Recorded = line.expect("the tables are well formed");
            all.entry((dtype, line.suite.clone(), line.group.clone())).or_default().push(line);
        }
    }
    all
});

pub fn applies_to(device: &DeviceRecord) -> bool {
    ["H100", "H200"].iter().any(|card| device.name.contains(card))
}

/// The records for a row's group. All were made with warm caches.
pub fn of(row: &Row) -> &'static [Recorded] {
    let key = (row.group.dtype, row.suite.clone(), row.group.name.clone());
    ALL.get(&key).filter(|_| row.cache == Cache::Warm).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_recorded_group_of_gemms_has_the_strongest_baseline() {
        let count = |name: &str| ALL.values().flatten().filter(|line| line.implementation == name).count();
        assert_eq!([count("cutlass-grouped"), count("cutlass-hopper")], [43, 4]);
    }
}

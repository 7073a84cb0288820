//! Fitted constants by name, as the tuning cache stores them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::kernels::Entry;
use crate::problem::Dtype;

/// The values come from a file. Within this range, no modelled time overflows or becomes zero.
pub(super) const VALID: RangeInclusive<f32> = 1e-9..=1e6;

/// Each kernel's constants. One that is missing or out of range keeps its default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Calibration(pub(super) BTreeMap<String, BTreeMap<String, f32>>);

/// A struct of a cost model's constants.
pub trait Constants {
    fn named(&mut self) -> Vec<(&'static str, &mut f32)>;
}

/// Implements `Constants`. It fails to compile unless every field is listed.
macro_rules! named_constants {
    ($type:ty: $($field:ident)+) => {
        impl crate::plan::calibration::Constants for $type {
            fn named(&mut self) -> Vec<(&'static str, &mut f32)> {
                let Self { $($field),+ } = self;
                vec![$((stringify!($field), $field)),+]
            }
        }
    };
}
pub(crate) use named_constants;

/// The name of a kernel's constants. A GPU's kernel has one speed for f16 and bf16, but the CPU's differ by type.
pub(super) fn key(entry: &Entry, dtype: Dtype) -> String {
    if entry.threads == 1 { format!("{}.{}", entry.name, dtype.stored()) } else { entry.name.into() }
}

/// The constants by name, without those that a kernel does not use, which are zero.
#[cfg(feature = "harness")]
pub(super) fn used(constants: &mut dyn Constants) -> BTreeMap<String, f32> {
    let used = constants.named().into_iter().filter(|(_, value)| **value > 0.0);
    used.map(|(name, value)| (name.into(), *value)).collect()
}

impl Calibration {
    /// Whether the planner has fitted constants for this kernel.
    pub fn covers(&self, entry: &Entry, dtype: Dtype) -> bool {
        self.fitted(entry, dtype).is_some()
    }

    fn fitted(&self, entry: &Entry, dtype: Dtype) -> Option<&BTreeMap<String, f32>> {
        if self.0.is_empty() { None } else { self.0.get(&key(entry, dtype)) }
    }

    pub(in crate::plan) fn apply<T: Constants>(&self, entry: &Entry, dtype: Dtype, mut defaults: T) -> T {
        let Some(fitted) = self.fitted(entry, dtype) else { return defaults };
        for (name, value) in defaults.named() {
            *value = fitted.get(name).copied().filter(|fitted| VALID.contains(fitted)).unwrap_or(*value);
        }
        defaults
    }
}

#[cfg(feature = "harness")]
impl Calibration {
    /// With `other`'s constants in place of its own, for the kernels that `other` has.
    pub fn merged(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// Every constant multiplied or divided by `factor`, at random.
    pub fn distorted(mut self, factor: f32, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        for value in self.0.values_mut().flat_map(BTreeMap::values_mut) {
            *value *= if random.bool() { factor } else { factor.recip() };
        }
        self
    }
}

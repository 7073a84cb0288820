//! Which floor to measure, and the result.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::plan::Floors;
use crate::problem::Dtype;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FloorProbe {
    Launch,
    Bandwidth,
    Rate(Dtype),
}

#[derive(Serialize, Deserialize)]
pub struct FloorRequest {
    pub probe: FloorProbe,
    /// The implementations that a GPU's matrix rate is measured on.
    pub implementations: Vec<String>,
    /// The kernels that must not run.
    pub failed: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub probe: FloorProbe,
    /// In microseconds, GB/s or GFLOP/s.
    pub value: f64,
    /// What reached it.
    pub source: String,
    /// For bandwidth, the size of the cache that it outgrew.
    pub cache_bytes: Option<u64>,
}

impl FloorProbe {
    /// The best of the candidates, each a figure and its source. A figure is unusable if a clock saw no time pass.
    pub fn best_of(self, candidates: impl IntoIterator<Item = (f64, String)>) -> Result<Floor> {
        let merit = |value: f64| if self == Self::Launch { -value } else { value };
        let usable = candidates.into_iter().filter(|(value, _)| value.is_finite() && *value > 0.0);
        let best = usable.max_by(|x, y| merit(x.0).total_cmp(&merit(y.0)));
        let (value, source) =
            best.ok_or_else(|| Error::Unsupported("nothing gave a possible time".into()))?;
        Ok(Floor { probe: self, value, source, cache_bytes: None })
    }
}

impl Floor {
    pub fn add_to(&self, floors: &mut Floors) {
        match self.probe {
            FloorProbe::Launch => floors.launch_us = Some(self.value),
            FloorProbe::Bandwidth => {
                (floors.gigabytes_per_second, floors.cache_bytes) = (Some(self.value), self.cache_bytes)
            }
            FloorProbe::Rate(dtype) => _ = floors.gflops.insert(dtype.to_string(), self.value),
        }
        floors.sources.insert(self.probe.to_string(), self.source.clone());
    }
}

impl fmt::Display for FloorProbe {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Launch => out.pad("launch"),
            Self::Bandwidth => out.pad("bandwidth"),
            Self::Rate(dtype) => dtype.fmt(out),
        }
    }
}

impl fmt::Display for Floor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { probe, value, source, .. } = self;
        match probe {
            FloorProbe::Launch => write!(out, "{probe}: {value:.2} us ({source})"),
            FloorProbe::Bandwidth => write!(out, "{probe}: {value:.0} GB/s ({source})"),
            FloorProbe::Rate(_) => write!(out, "{probe}: {value:.0} GFLOP/s ({source})"),
        }
    }
}

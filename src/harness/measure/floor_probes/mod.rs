//! Measures a device's floors in the worker process. Each is the best figure that any of several candidates reaches.

mod bandwidth;
mod launch;
mod probe;
mod rate;
mod stopwatch;

pub use probe::{Floor, FloorProbe, FloorRequest};

use crate::error::Result;
use crate::harness::implementation::Context;

pub fn measure_floor(context: &Context, request: &FloorRequest) -> Result<Floor> {
    match request.probe {
        FloorProbe::Launch => launch::measure(context, &request.failed),
        FloorProbe::Bandwidth => bandwidth::measure(context),
        FloorProbe::Rate(dtype) => rate::measure(context, dtype, request),
    }
}

//! A network's seeded inputs, and its outputs in f64.

use std::ops::Range;

use super::Verdict;
use super::interpreter::evaluate;
use super::operands::{RandomOperands, Resident};
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::ALIGNMENT;

use crate::harness::workload::NetworkSpec;
use crate::net::{Graph, Id};
use crate::problem::{Dtype, Numbers};

/// Of an output's largest value.
const F32_TOLERANCE: f64 = 1e-4;

pub struct Network {
    pub graph: Graph,
    dtype: Dtype,
    /// In the workload's A.
    inputs: Vec<Range<usize>>,
    outputs: Vec<Output>,
}

struct Output {
    /// In the workload's C.
    range: Range<usize>,
    expected: Vec<f64>,
    tolerance: f64,
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// As a share of an output's largest value, before what a network's own sensitivity adds.
fn least_tolerance(dtype: Dtype) -> f64 {
    match dtype {
        Dtype::F16 => 4.0 * 2f64.powi(-11),
        Dtype::Bf16 => 4.0 * 2f64.powi(-8),
        _ => F32_TOLERANCE,
    }
}

impl Network {
    pub fn new(spec: &NetworkSpec, dtype: Dtype) -> Result<(Self, RandomOperands)> {
        let graph = spec.graph()?;
        let ranges = |ids: &[Id]| {
            let mut end = 0usize;
            Vec::from_iter(ids.iter().map(|&id| {
                let start = end.next_multiple_of(ALIGNMENT / dtype.bytes());
                end = start + graph.sizes(id).iter().product::<usize>();
                start..end
            }))
        };
        let (inputs, outputs) = (ranges(&graph.inputs), ranges(&graph.outputs));
        let [input_len, output_len] = [&inputs, &outputs].map(|all| all.last().map_or(0, |last| last.end));
        let workload = RandomOperands::of_ports(dtype, input_len, output_len);
        let values =
            || inputs.iter().map(|range| range.clone().map(|at| workload.a.get(at)).collect()).collect();
        let exact = evaluate(&graph, None, values());
        // How far rounding alone moves the outputs depends on the network, so it is tried.
        let (coarsest, rounded) = match graph.unrounded() {
            Some((coarsest, unrounded)) => (coarsest, evaluate(&unrounded, None, values())),
            None if dtype == Dtype::F32 => (dtype, exact.clone()),
            None => (dtype, evaluate(&graph, Some(dtype), values())),
        };
        let output = |((range, expected), rounded): ((_, Vec<f64>), Vec<f64>)| {
            let (top, drift) =
                (largest(expected.clone()), largest(expected.iter().zip(rounded).map(|(x, y)| x - y)));
            let tolerance = least_tolerance(coarsest) * top + 4.0 * drift;
            // Past this, a check would pass nearly anything.
            match top <= dtype.largest() && tolerance <= top / 4.0 {
                true => Ok(Output { range, expected, tolerance }),
                false => Err(Error::Unsupported(format!(
                    "on seeded inputs its outputs overflow, or are lost in rounding, in {coarsest}"
                ))),
            }
        };
        let outputs = outputs.into_iter().zip(exact).zip(rounded).map(output).collect::<Result<_>>()?;
        Ok((Self { graph, dtype, inputs, outputs }, workload))
    }

    /// The buffers of its inputs, and of its outputs.
    pub fn buffers(&self, resident: &Resident) -> Result<[Vec<Buffer<u8>>; 2]> {
        let (arenas, size) = (&resident.arenas, self.dtype.bytes());
        let slice =
            |arena: &Buffer<u8>, range: &Range<usize>| arena.slice(range.start * size..range.end * size);
        let inputs = self.inputs.iter().map(|range| slice(&arenas.a, range)).collect::<Result<_>>()?;
        Ok([
            inputs,
            self.outputs.iter().map(|output| slice(&arenas.c, &output.range)).collect::<Result<_>>()?,
        ])
    }

    /// How far two algorithms for one layer may differ, as a share of its largest value.
    pub fn layer_tolerance(&self) -> f64 {
        least_tolerance(self.dtype) / if self.dtype == Dtype::F32 { 4.0 } else { 1.0 }
    }

    pub fn check(&self, found: &Numbers) -> Verdict {
        let mut error = 0f64;
        for (number, Output { range, expected, tolerance }) in self.outputs.iter().enumerate() {
            for (at, &right) in expected.iter().enumerate() {
                let own = found.get(range.start + at);
                let share = if own == right { 0.0 } else { (own - right).abs() / tolerance };
                if share.is_nan() || share > 1.0 {
                    let fault = format!(
                        "element {at} of output {number} is {own:.6e}, and should be {right:.6e} ± {tolerance:.1e}"
                    );
                    return Verdict { error: share.is_finite().then_some(share), fault: Some(fault) };
                }
                error = error.max(share);
            }
        }
        Verdict { error: Some(error), fault: None }
    }
}

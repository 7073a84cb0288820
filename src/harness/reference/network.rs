//! A network's seeded inputs, and its outputs in f64.

use std::ops::Range;

use super::Verdict;
use super::operands::{RandomOperands, Resident};
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::ALIGNMENT;
use crate::harness::implementation::{Executor, NetworkTask};
use crate::harness::workload::NetworkSpec;
use crate::net::{Graph, Id, SeededRnn};
use crate::problem::{Dtype, Gemm, Numbers};

/// Of an output's largest value.
const F32_TOLERANCE: f64 = 1e-4;

pub struct Network {
    graph: Graph,
    rnn: Option<SeededRnn>,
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
        let exact = Executor::<f64>::lazy(&graph, None).run(values());
        // How far rounding alone moves the outputs depends on the network, so it is tried.
        let (coarsest, rounded) = match graph.unrounded() {
            Some((coarsest, unrounded)) => (coarsest, Executor::lazy(&unrounded, None).run(values())),
            None if dtype == Dtype::F32 => (dtype, exact.clone()),
            None => (dtype, Executor::lazy(&graph, Some(dtype)).run(values())),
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
        Ok((Self { graph, rnn: spec.rnn().cloned(), dtype, inputs, outputs }, workload))
    }

    /// About what it needs on a GPU and on the host, from its products.
    pub fn bytes(products: &[Gemm]) -> (u64, u64) {
        let weights: usize = products.iter().map(|gemm| gemm.m() * gemm.k() * gemm.count()).sum();
        let elements = weights + 3 * products.iter().map(Gemm::outputs).max().unwrap_or(0);
        ((elements * RandomOperands::types(products).a.bytes()) as u64, 12 * elements as u64)
    }

    pub fn task(&self, resident: &Resident) -> Result<NetworkTask<'_>> {
        let (arenas, size) = (&resident.arenas, self.dtype.bytes());
        let slice =
            |arena: &Buffer<u8>, range: &Range<usize>| arena.slice(range.start * size..range.end * size);
        Ok(NetworkTask {
            graph: &self.graph,
            rnn: self.rnn.as_ref(),
            dtype: self.dtype,
            queue: resident.queue.clone(),
            inputs: self.inputs.iter().map(|range| slice(&arenas.a, range)).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(|own| slice(&arenas.c, &own.range)).collect::<Result<_>>()?,
            layer_tolerance: least_tolerance(self.dtype) / if self.dtype == Dtype::F32 { 4.0 } else { 1.0 },
        })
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

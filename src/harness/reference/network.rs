//! A network's seeded inputs, and its outputs in f64.

use std::ops::Range;

use super::interpreter::evaluate;
use super::operands::{DeviceOperands, RandomOperands};
use super::verdict::Verdict;
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::ALIGNMENT;
use crate::harness::workload::NetworkSpec;
use crate::net::{Graph, Id};
use crate::problem::{Arithmetic, Dtype, Numbers, Op};

/// As a fraction of an output's largest value.
const F32_TOLERANCE: f64 = 1e-4;

pub struct Network {
    pub graph: Graph,
    dtype: Dtype,
    /// Each input's range of bytes in `RandomOperands::a`.
    inputs: Vec<Range<usize>>,
    outputs: Vec<Output>,
}

struct Output {
    /// Its range of bytes in `RandomOperands::c`.
    range: Range<usize>,
    expected: Vec<f64>,
    tolerance: f64,
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// The base tolerance, as a fraction of an output's largest value. A network's sensitivity to rounding adds to it.
fn base_tolerance(dtype: Dtype) -> f64 {
    match dtype {
        Dtype::F16 => 4.0 * 2f64.powi(-11),
        Dtype::Bf16 => 4.0 * 2f64.powi(-8),
        _ => F32_TOLERANCE,
    }
}

/// Indices are uniform over the smallest table that they index. Any other input is taken for a mask, and has ones in
/// the first three quarters of each row, as for a padded sequence.
fn seeded_integers(graph: &Graph, input: Id) -> Vec<f64> {
    let (mut copies, mut table) = (vec![input], None::<usize>);
    for layer in &graph.layers {
        match layer.op {
            Op::Gather { axis } if copies.contains(&layer.inputs[1]) => {
                let rows = graph.sizes(layer.inputs[0])[axis];
                table = Some(table.map_or(rows, |smallest| smallest.min(rows)));
            }
            Op::View(_) | Op::Concat(_) | Op::Pad { .. } | Op::Map(Arithmetic::Copy)
                if layer.inputs.iter().any(|id| copies.contains(id)) =>
            {
                copies.push(layer.output)
            }
            _ => {}
        }
    }
    let (sizes, mut random) = (graph.sizes(input), fastrand::Rng::with_seed(input as u64));
    let row = sizes.last().copied().unwrap_or(1);
    let value =
        |at: usize| table.map_or(usize::from(at % row < row - row / 4), |rows| random.usize(..rows)) as f64;
    (0..sizes.iter().product()).map(value).collect()
}

impl Network {
    pub fn new(spec: &NetworkSpec, dtype: Dtype) -> Result<(Self, RandomOperands)> {
        Self::of_graph(spec.graph()?, dtype)
    }

    pub fn of_graph(graph: Graph, dtype: Dtype) -> Result<(Self, RandomOperands)> {
        let ranges = |ids: &[Id]| {
            let mut end = 0usize;
            Vec::from_iter(ids.iter().map(|&id| {
                let start = end.next_multiple_of(ALIGNMENT);
                end = start + graph.bytes(id, dtype);
                start..end
            }))
        };
        let (inputs, outputs) = (ranges(&graph.inputs), ranges(&graph.outputs));
        let len = |all: &Vec<Range<usize>>| all.last().map_or(0, |last| last.end.div_ceil(dtype.bytes()));
        let mut operands = RandomOperands::for_network(dtype, len(&inputs), len(&outputs));
        for (&id, range) in graph.inputs.iter().zip(&inputs) {
            let Some(integer) = graph.integer(id) else { continue };
            operands.a.bytes_mut()[range.clone()]
                .copy_from_slice(&integer.encode(seeded_integers(&graph, id)));
            operands.integers.push(range.clone());
        }
        let input = |(&id, range): (&Id, &Range<usize>)| match graph.integer(id) {
            Some(integer) => integer.decode(&operands.a.bytes()[range.clone()]).collect(),
            None => {
                range.clone().step_by(dtype.bytes()).map(|at| operands.a.get(at / dtype.bytes())).collect()
            }
        };
        let values = || graph.inputs.iter().zip(&inputs).map(input).collect();
        let exact = evaluate(&graph, None, values());
        // How far rounding moves the outputs depends on the network, so measure it with a second evaluation.
        let (coarsest, rounded) = match graph.unrounded() {
            Some((coarsest, unrounded)) => (coarsest, evaluate(&unrounded, None, values())),
            None if dtype == Dtype::F32 => (dtype, exact.clone()),
            None => (dtype, evaluate(&graph, Some(dtype), values())),
        };
        let output = |((range, expected), rounded): ((_, Vec<f64>), Vec<f64>)| {
            let (max, drift) =
                (largest(expected.clone()), largest(expected.iter().zip(rounded).map(|(x, y)| x - y)));
            let tolerance = base_tolerance(coarsest) * max + 4.0 * drift;
            // Beyond these limits, a check would pass nearly anything.
            match max <= dtype.largest() && tolerance <= max / 4.0 {
                true => Ok(Output { range, expected, tolerance }),
                false => Err(Error::Unsupported(format!(
                    "on seeded inputs its outputs overflow, or are lost in rounding, in {coarsest}"
                ))),
            }
        };
        let outputs = outputs.into_iter().zip(exact).zip(rounded).map(output).collect::<Result<_>>()?;
        Ok((Self { graph, dtype, inputs, outputs }, operands))
    }

    /// The buffers of its inputs, and of its outputs.
    pub fn buffers(&self, resident: &DeviceOperands) -> Result<[Vec<Buffer<u8>>; 2]> {
        let arenas = &resident.arenas;
        let inputs = self.inputs.iter().map(|range| arenas.a.slice(range.clone())).collect::<Result<_>>()?;
        let outputs = self.outputs.iter().map(|output| arenas.c.slice(output.range.clone()));
        Ok([inputs, outputs.collect::<Result<_>>()?])
    }

    /// How far two algorithms for one layer may differ, as a fraction of the layer's largest value.
    pub fn layer_tolerance(&self) -> f64 {
        base_tolerance(self.dtype) / if self.dtype == Dtype::F32 { 4.0 } else { 1.0 }
    }

    pub fn check(&self, outputs: &Numbers) -> Verdict {
        let mut error = 0f64;
        for (number, Output { range, expected, tolerance }) in self.outputs.iter().enumerate() {
            for (at, &wanted) in expected.iter().enumerate() {
                let actual = outputs.get(range.start / self.dtype.bytes() + at);
                let ratio = if actual == wanted { 0.0 } else { (actual - wanted).abs() / tolerance };
                if ratio.is_nan() || ratio > 1.0 {
                    let fault = format!(
                        "element {at} of output {number} is {actual:.6e}, and should be {wanted:.6e} ± {tolerance:.1e}"
                    );
                    return Verdict { error: ratio.is_finite().then_some(ratio), fault: Some(fault) };
                }
                error = error.max(ratio);
            }
        }
        Verdict { error: Some(error), fault: None }
    }
}

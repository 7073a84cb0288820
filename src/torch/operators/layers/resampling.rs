//! Average pools, interpolation and padding: each output is a weighted sum of a few neighbouring inputs.
//!
//! All are separable, so one kernel along a single axis covers 1D, 2D and 3D.

use super::{real, size};
use crate::error::Result;
use crate::torch::Operand::{Buffer, Offset, Size};
use crate::torch::operators::checks::{real_type, require, require_sizes, same_type, unsupported};
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::{Call, Map, Temporary, Tensor, unit_strides};

/// Each works on the last `axes` axes. In the backward pass, `source` is the output's gradient.
pub const OPERATORS: &[Operator] = &[
    direct("avg_pool(out source axes is_backward taps stride padding counts_padding divisor)", avg_pool),
    direct("adaptive_avg_pool(out source axes is_backward)", adaptive_avg_pool),
    direct("interpolate(out source axes is_backward mode aligns_corners factors...)", interpolate),
    direct("pad(out source axes is_backward reflects padding)", pad),
];

/// The parameters of one axis. resampling.cl says what they mean for each kind.
#[derive(Clone, Copy, Default)]
struct Axis {
    inputs: usize,
    outputs: usize,
    taps: isize,
    stride: isize,
    padding: isize,
    scale: f64,
    shift: f64,
}

/// The forward and backward maps for one of resampling.cl's kinds.
macro_rules! kind {
    ($name:literal) => {
        [
            kind!(
                $name,
                "const Span window = span(axis, position);
                for (index_t input = window.first; input < window.end; ++input) {
                  out += tap_weight(window, input) * source(from + input * source_stride);
                }
                out /= window.divisor;"
            ),
            kind!(
                $name,
                "FOR_EACH_READER(output, axis, position) {
                  const Span window = span(axis, output);
                  out += tap_weight(window, position) * source(from + output * source_stride) / window.divisor;
                }"
            ),
        ]
    };
    ($name:literal, $statements:literal) => {
        Map::new(
            "out",
            "source from source_stride position inputs outputs taps stride padding scale shift",
            concat!("const Axis axis = {inputs, outputs, taps, stride, padding, scale, shift};", $statements),
        )
        .with(concat!("#define ", $name, "\n", include_str!("../../../../opencl/tensor/resampling.cl")))
    };
}

/// Runs one pass for each axis. `describe` gets the axis's number and sizes, and fills in the other parameters, or
/// returns `None` to skip the axis.
fn resample(
    call: &Call,
    maps: [Map; 2],
    describe: impl Fn(usize, Axis) -> Result<Option<Axis>>,
) -> Result<()> {
    let ([out, source], count, is_backward) = (call.tensors(0)?, call.integer(2)? as usize, call.is_set(3)?);
    let (ty, rank) = (same_type([out, source])?, out.rank());
    require(count <= rank && source.rank() == rank, "it has too few dimensions")?;
    let source_sizes = [&out.sizes[..rank - count], &source.sizes[rank - count..]].concat();
    require_sizes("the source", source, &source_sizes)?;
    let (before, after) = if is_backward { (out, source) } else { (source, out) };
    let mut passes = Vec::new();
    for axis in rank - count..rank {
        let sizes = Axis { inputs: before.sizes[axis], outputs: after.sizes[axis], ..Axis::default() };
        require(sizes.inputs > 0 || after.count() == 0, "an axis of the input is empty")?;
        passes.extend(describe(axis + count - rank, sizes)?.map(|pass| (axis, pass)));
    }
    if passes.is_empty() {
        return call.context.copy(out, source);
    }

    let mut intermediate: Option<Temporary> = None;
    for (done, &(axis, pass)) in passes.iter().enumerate() {
        let source: &Tensor = intermediate.as_deref().unwrap_or(source);
        let sizes = source.sizes_with(axis, out.sizes[axis]);
        let is_last = done + 1 == passes.len();
        let next = (!is_last).then(|| call.context.temporary(ty.compute_type(), &sizes)).transpose()?;
        let (from, coordinate) = (source.strides_without(&[axis]), unit_strides(rank, axis));
        let inputs = [
            &[Buffer(source), Offset(&from), Size(source.strides[axis]), Offset(&coordinate)][..],
            &[pass.inputs, pass.outputs].map(size),
            &[pass.taps, pass.stride, pass.padding].map(Size),
            &[pass.scale, pass.shift].map(real),
        ];
        let map = maps[usize::from(is_backward)];
        call.context.map(&map, ty, next.as_deref().unwrap_or(out), &inputs.concat())?;
        intermediate = next;
    }
    Ok(())
}

fn avg_pool(call: &Call) -> Result<()> {
    real_type(call.tensors::<2>(0)?)?;
    resample(call, kind!("WINDOW"), |number, axis| {
        let of = |index| {
            call.integers(index).map(|all| all.get(number).or(all.first()).map_or(0, |&given| given as isize))
        };
        let (scale, shift) = match call.real(8) {
            Ok(divisor) => (if number == 0 { divisor } else { 1.0 }, 0.0),
            Err(_) => (0.0, call.real(7)?),
        };
        Ok(Some(Axis { taps: of(4)?, stride: of(5)?, padding: of(6)?, scale, shift, ..axis }))
    })
}

fn adaptive_avg_pool(call: &Call) -> Result<()> {
    real_type(call.tensors::<2>(0)?)?;
    resample(call, kind!("ADAPTIVE"), |_, axis| Ok((axis.inputs != axis.outputs).then_some(axis)))
}

fn interpolate(call: &Call) -> Result<()> {
    real_type(call.tensors::<2>(0)?)?;
    let aligns_corners = call.is_set(5)?;
    let (maps, shift) = match call.text(4)? {
        "nearest" => (kind!("NEAREST"), 0.0),
        "nearest-exact" => (kind!("NEAREST"), 0.5),
        "linear" => (kind!("LINEAR"), if aligns_corners { 0.0 } else { 0.5 }),
        other => return unsupported(format!("`{other}` is not a valid mode")),
    };
    resample(call, maps, |number, axis| {
        let (inputs, outputs) = (axis.inputs as f64, axis.outputs as f64);
        let scale = match call.real(6 + number) {
            _ if aligns_corners => (inputs - 1.0) / (outputs - 1.0).max(1.0),
            Ok(factor) if factor > 0.0 => 1.0 / factor,
            _ => inputs / outputs,
        };
        Ok((axis.inputs != axis.outputs).then_some(Axis { scale, shift, ..axis }))
    })
}

/// `padding` has a pair for each axis, from the last.
fn pad(call: &Call) -> Result<()> {
    let (pairs, maps) =
        (call.integers(5)?, if call.is_set(4)? { kind!("REFLECT") } else { kind!("REPLICATE") });
    require(pairs.len() as i64 == 2 * call.integer(2)?, "it needs two numbers for each axis")?;
    resample(call, maps, |number, axis| {
        let padding = pairs[pairs.len() - 2 - 2 * number] as isize;
        Ok((padding != 0 || axis.inputs != axis.outputs).then_some(Axis { padding, ..axis }))
    })
}

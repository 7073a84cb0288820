//! Average pools, interpolation and padding: each output is a weighted sum of a few neighbouring inputs.
//!
//! They all treat each axis by itself, so a pass along one axis serves lines, planes and volumes.

use super::{real, real_type, require_sizes, same_type, size};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::context::Temporary;
use crate::torch::map::Map;
use crate::torch::operand::Operand::{Position, Size, Whole};
use crate::torch::operators::{Operator, declined, direct, require};
use crate::torch::view::{Tensor, unit_steps};

/// Each works on the last `axes` axes. Backward, `source` is the gradient of the output.
pub const OPERATORS: &[Operator] = &[
    direct("avg_pool(out source axes is_backward taps stride padding counts_padding divisor)", avg_pool),
    direct("adaptive_avg_pool(out source axes is_backward)", adaptive_avg_pool),
    direct("interpolate(out source axes is_backward mode aligns_corners factors...)", interpolate),
    direct("pad(out source axes is_backward reflects padding)", pad),
];

/// One axis. resampling.cl says what each kind makes of the numbers.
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

/// The maps of a kind, forward and backward.
macro_rules! kind {
    ($name:literal) => {
        [
            kind!(
                $name,
                "const Span own = span(axis, own_place);
                for (index_t input = own.first; input < own.end; ++input) {
                  out += share(own, input) * source(from + input * source_step);
                }
                out /= own.divisor;"
            ),
            kind!(
                $name,
                "FOR_EACH_READER(output, axis, own_place) {
                  const Span its = span(axis, output);
                  out += share(its, own_place) * source(from + output * source_step) / its.divisor;
                }"
            ),
        ]
    };
    ($name:literal, $statements:literal) => {
        Map::new(
            "out",
            "source from source_step own_place inputs outputs taps stride padding scale shift",
            concat!("const Axis axis = {inputs, outputs, taps, stride, padding, scale, shift};", $statements),
        )
        .with(concat!("#define ", $name, "\n", include_str!("../../../../opencl/tensor/resampling.cl")))
    };
}

/// Runs a pass for each axis that `describe` keeps. It is given each one's number, and its two sizes.
fn resample(
    call: &Call,
    maps: [Map; 2],
    describe: impl Fn(usize, Axis) -> Result<Option<Axis>>,
) -> Result<()> {
    let ([out, source], count, is_backward) = (call.tensors(0)?, call.integer(2)? as usize, call.is_set(3)?);
    let (ty, rank) = (same_type([out, source])?, out.rank());
    require(count <= rank && source.rank() == rank, "it has too few dimensions")?;
    require_sizes(
        "the source",
        source,
        &[&out.sizes[..rank - count], &source.sizes[rank - count..]].concat(),
    )?;
    let (before, after) = if is_backward { (out, source) } else { (source, out) };
    let mut passes = Vec::new();
    for axis in rank - count..rank {
        let sizes = Axis { inputs: before.sizes[axis], outputs: after.sizes[axis], ..Axis::default() };
        require(sizes.inputs > 0 || after.count() == 0, "an axis of the input is empty")?;
        passes.extend(describe(axis + count - rank, sizes)?.map(|described| (axis, described)));
    }
    if passes.is_empty() {
        return call.context.copy(out, source);
    }

    let mut between: Option<Temporary> = None;
    for (done, &(axis, own)) in passes.iter().enumerate() {
        let source: &Tensor = between.as_deref().unwrap_or(source);
        let sizes = source.sizes_with(axis, out.sizes[axis]);
        let next =
            (done + 1 < passes.len()).then(|| call.context.temporary(ty.computed(), &sizes)).transpose()?;
        let (from, place) = (source.steps_without(&[axis]), unit_steps(rank, axis));
        let inputs = [
            &[Whole(source), Position(&from), Size(source.steps[axis]), Position(&place)][..],
            &[own.inputs, own.outputs].map(size),
            &[own.taps, own.stride, own.padding].map(Size),
            &[own.scale, own.shift].map(real),
        ];
        call.context.map(
            &maps[usize::from(is_backward)],
            ty,
            next.as_deref().unwrap_or(out),
            &inputs.concat(),
        )?;
        between = next;
    }
    Ok(())
}

fn avg_pool(call: &Call) -> Result<()> {
    real_type(call.tensors::<2>(0)?)?;
    resample(call, kind!("WINDOW"), |number, axis| {
        let of = |index| {
            call.integers(index).map(|all| all.get(number).or(all.first()).map_or(0, |&own| own as isize))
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
        other => return declined(format!("`{other}` is no mode")),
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

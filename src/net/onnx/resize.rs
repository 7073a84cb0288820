//! `Resize` and `Upsample`, as one weighted gather along each axis that changes.

use super::node::{Node, resolve_axes};
use super::tensors::sizes_of;
use crate::error::{Error, Result};
use crate::net::graph::{Id, foldable, require};
use crate::problem::Tensor;

/// How one axis is resized.
#[derive(Clone, Copy)]
struct Axis {
    inputs: usize,
    outputs: usize,
    scale: f32,
    /// The part of the input to resize, as fractions of it.
    region: [f32; 2],
}

/// Where an output lies in the input. It is in f32, as in ONNX Runtime, which decides the nearest pixel at a tie.
type Position = fn(output: f32, axis: Axis) -> f32;

fn position_rule(mode: &str) -> Result<Position> {
    fn half_pixel(output: f32, axis: Axis) -> f32 {
        (output + 0.5) / axis.scale - 0.5
    }
    Ok(match mode {
        "half_pixel" => half_pixel,
        "pytorch_half_pixel" => |output, axis| if axis.outputs > 1 { half_pixel(output, axis) } else { 0.0 },
        "half_pixel_symmetric" => |output, axis| {
            (axis.inputs as f32 - axis.outputs as f32 / axis.scale) / 2.0 + half_pixel(output, axis)
        },
        "asymmetric" => |output, axis| output / axis.scale,
        "tf_half_pixel_for_nn" => |output, axis| (output + 0.5) / axis.scale,
        "align_corners" => {
            |output, axis| output * (axis.inputs - 1) as f32 / (axis.outputs - 1).max(1) as f32
        }
        "tf_crop_and_resize" => |output, Axis { inputs, outputs, region: [start, end], .. }| {
            let last = (inputs - 1) as f32;
            match outputs {
                1 => 0.5 * (start + end) * last,
                _ => start * last + output * (end - start) * last / (outputs - 1) as f32,
            }
        },
        _ => return Err(Error::Invalid(format!("{mode:?} is not a valid coordinate_transformation_mode"))),
    })
}

#[derive(Clone, Copy)]
enum Filter {
    Nearest(fn(position: f32, scale: f32) -> f32),
    Linear,
    /// Keys' kernel, with this coefficient.
    Cubic(f64),
}

impl Filter {
    fn of(node: &Node) -> Result<Self> {
        let (mode, rounding) = (node.text("mode")?, node.text("nearest_mode")?);
        Ok(match (mode.as_deref().unwrap_or("nearest"), rounding.as_deref()) {
            ("nearest", _) if node.opset < 11 => {
                Self::Nearest(|at, scale| if scale < 1.0 { at.ceil() } else { at.floor() })
            }
            ("nearest", None | Some("round_prefer_floor")) => Self::Nearest(|at, _| (at - 0.5).ceil()),
            ("nearest", Some("round_prefer_ceil")) => Self::Nearest(|at, _| (at + 0.5).floor()),
            ("nearest", Some("floor")) => Self::Nearest(|at, _| at.floor()),
            ("nearest", Some("ceil")) => Self::Nearest(|at, _| at.ceil()),
            ("nearest", Some(other)) => {
                return Err(Error::Invalid(format!("{other:?} is not a valid nearest_mode")));
            }
            ("linear", _) => Self::Linear,
            ("cubic", _) => Self::Cubic(node.float("cubic_coeff_a")?.unwrap_or(-0.75).into()),
            (other, _) => return Err(Error::Invalid(format!("{other:?} is not a valid mode"))),
        })
    }

    fn radius(self) -> f64 {
        if matches!(self, Self::Cubic(_)) { 2.0 } else { 1.0 }
    }

    fn weight(self, distance: f64) -> f64 {
        match self {
            _ if distance >= self.radius() || distance == 1.0 => 0.0,
            Self::Cubic(a) if distance < 1.0 => {
                ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
            }
            Self::Cubic(a) => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
            _ => 1.0 - distance,
        }
    }
}

/// Each axis of the input, from the node's scales or sizes.
fn axes(node: &Node, sizes: &[usize]) -> Result<Vec<Axis>> {
    let all_axes = || (0..sizes.len() as i64).collect();
    let chosen = resolve_axes(&node.ints("axes")?.unwrap_or_else(all_axes), sizes.len())?;
    let listed = |index: usize, name: &str, len: usize| {
        let values = node.values(index)?.filter(|values| !values.is_empty());
        let count = values.as_ref().map_or(len, Vec::len);
        require!(count == len, "its {name} has {count} numbers, and takes {len}");
        Ok(values)
    };
    let unchanged = |&size| Axis { inputs: size, outputs: size, scale: 1.0, region: [0.0, 1.0] };
    let mut axes = Vec::from_iter(sizes.iter().map(unchanged));
    let scales = listed(if node.opset < 11 { 1 } else { 2 }, "scales", chosen.len())?;
    let mut outputs = Vec::from_iter(sizes.iter().map(|&size| size as i64));
    match (scales, listed(3, "sizes", chosen.len())?) {
        (Some(scales), None) => chosen.iter().zip(scales).for_each(|(&axis, scale)| {
            axes[axis].scale = scale as f32;
            outputs[axis] = (sizes[axis] as f32 * scale as f32).floor() as i64;
        }),
        (None, Some(wanted)) => {
            let ratios = chosen.iter().zip(&wanted).map(|(&axis, wanted)| wanted / sizes[axis] as f64);
            let common = match node.text("keep_aspect_ratio_policy")?.as_deref() {
                None | Some("stretch") => None,
                Some("not_larger") => ratios.clone().reduce(f64::min),
                Some("not_smaller") => ratios.clone().reduce(f64::max),
                Some(other) => {
                    return Err(Error::Invalid(format!("{other:?} is not a valid keep_aspect_ratio_policy")));
                }
            };
            for (&axis, ratio) in chosen.iter().zip(ratios) {
                let scale = common.unwrap_or(ratio);
                (axes[axis].scale, outputs[axis]) =
                    (scale as f32, (scale * sizes[axis] as f64).round() as i64);
            }
        }
        _ => return Err(Error::Invalid("it takes either scales or sizes".into())),
    }
    for (axis, outputs) in axes.iter_mut().zip(sizes_of(&outputs)?) {
        require!(axis.inputs > 0 && outputs > 0, "it resizes an axis of {} to {outputs}", axis.inputs);
        axis.outputs = outputs;
    }
    if crops(node)? {
        let region = listed(1, "roi", 2 * chosen.len())?.unwrap_or_default();
        for (at, &axis) in chosen.iter().enumerate().filter(|_| !region.is_empty()) {
            axes[axis].region = [region[at] as f32, region[chosen.len() + at] as f32];
        }
    }
    Ok(axes)
}

fn crops(node: &Node) -> Result<bool> {
    Ok(node.text("coordinate_transformation_mode")?.as_deref() == Some("tf_crop_and_resize"))
}

pub fn resize(node: &mut Node) -> Result<Id> {
    let ((mut value, sizes), filter) = (node.first_input()?, Filter::of(node)?);
    let default_mode = if node.opset < 11 { "asymmetric" } else { "half_pixel" };
    let position =
        position_rule(node.text("coordinate_transformation_mode")?.as_deref().unwrap_or(default_mode))?;
    let (antialiases, excludes_outside) = (node.flag("antialias")?, node.flag("exclude_outside")?);
    let mut outside = Vec::new();
    // The last axis goes first, so that the pass over the largest tensor reads whole rows.
    for (index, axis) in axes(node, &sizes)?.into_iter().enumerate().rev() {
        if (axis.scale, axis.outputs, axis.region) == (1.0, axis.inputs, [0.0, 1.0]) {
            continue;
        }
        // To antialias, the filter is stretched over all the inputs that an output stands for.
        let stretch = if antialiases { f64::from(axis.scale).recip().max(1.0) } else { 1.0 };
        let (reach, last) = ((filter.radius() * stretch).ceil(), (axis.inputs - 1) as f64);
        let table = [axis.outputs, 2 * reach as usize];
        foldable(&table)?;
        let positions = Vec::from_iter((0..axis.outputs).map(|output| position(output as f32, axis)));
        if crops(node)? {
            let are_outside = positions.iter().map(|&at| f64::from(!(0.0..=last).contains(&at.into())));
            let shape = [vec![axis.outputs], vec![1; sizes.len() - 1 - index]].concat();
            outside.push(Tensor::new(&shape, are_outside, true));
        }
        if let Filter::Nearest(round) = filter {
            let nearest =
                positions.iter().map(|&at| f64::from(round(at, axis.scale)).clamp(0.0, last) as usize);
            value = node.graph.gather(value, index, &Vec::from_iter(nearest))?;
            continue;
        }
        let (mut indices, mut weights) = (Vec::new(), Vec::new());
        for at in positions.into_iter().map(f64::from) {
            let taps = (0..table[1]).map(|tap| at.floor() + 1.0 - reach + tap as f64);
            let weight = |tap: f64| match excludes_outside && !(0.0..=last).contains(&tap) {
                true => 0.0,
                false => filter.weight((tap - at).abs() / stretch),
            };
            let sum: f64 = taps.clone().map(weight).sum();
            weights.extend(taps.clone().map(|tap| if sum == 0.0 { 0.0 } else { weight(tap) / sum }));
            indices.extend(taps.map(|tap| tap.max(0.0).min(last)));
        }
        let indices = node.graph.add_constant(Tensor::new(&table, indices, true));
        let weights = node.graph.add_constant(Tensor::new(&table, weights, false));
        value = node.graph.look_up(value, index, indices, Some(weights))?;
    }
    let fill = Tensor::scalar(node.float("extrapolation_value")?.unwrap_or(0.0).into());
    for mask in outside.into_iter().filter(|mask| mask.values().contains(&1.0)) {
        let [mask, fill] = [mask, fill.clone()].map(|tensor| node.graph.add_constant(tensor));
        value = node.graph.select(mask, fill, value)?;
    }
    Ok(value)
}

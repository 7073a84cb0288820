//! The operators that only make constants, or rearrange elements.

use super::node::{Node, required, resolve_axes};
use super::tensors::{self, ElementType, sizes_of};
use crate::error::{Error, Result};
use crate::net::graph::{Id, broadcast, elements, foldable, require, resolve_index};
use crate::problem::{Clamp, Gemm, Op, Tensor};

pub fn constant(node: &mut Node) -> Result<Id> {
    let value = required(node.stored.attributes.first(), "value")?;
    let (floats, ints) =
        (value.floats.iter().map(|&number| number.into()), value.ints.iter().map(|&number| number as f64));
    let tensor = match value.name.as_str() {
        "value_float" => Tensor::scalar(value.float.into()),
        "value_floats" => Tensor::new(&[floats.len()], floats, false),
        "value_int" => Tensor::new(&[], [value.int as f64], true),
        "value_ints" => Tensor::new(&[ints.len()], ints, true),
        _ => tensors::tensor(required(value.tensor.as_ref(), "value")?)?,
    };
    Ok(node.graph.add_constant(tensor))
}

pub fn constant_of_shape(node: &mut Node) -> Result<Id> {
    let sizes = sizes_of(&node.required_list("shape", 0)?)?;
    let stored = node.stored.attribute("value").and_then(|value| value.tensor.as_ref());
    let value = stored.map_or(Ok(Tensor::scalar(0.0)), tensors::tensor)?;
    require!(value.layout.len() == 1, "its value is not one number");
    Ok(node.graph.add_constant(Tensor::new(&[], value.values(), value.is_integer).broadcast(&sizes)))
}

/// Resolves the start or end of a slice by Python's rule.
fn slice_bound(index: i64, size: usize, min: i64, max: i64) -> i64 {
    (if index < 0 { index + size as i64 } else { index }).min(max).max(min)
}

pub fn shape(node: &mut Node) -> Result<Id> {
    let (_, sizes) = node.first_input()?;
    let bound = |index| slice_bound(index, sizes.len(), 0, sizes.len() as i64) as usize;
    let (start, end) = (bound(node.int("start")?.unwrap_or(0)), bound(node.int("end")?.unwrap_or(i64::MAX)));
    let kept = &sizes[start..end.max(start)];
    Ok(node.graph.add_constant(Tensor::new(&[kept.len()], kept.iter().map(|&size| size as f64), true)))
}

pub fn size(node: &mut Node) -> Result<Id> {
    let count = elements(&node.first_input()?.1)?;
    Ok(node.graph.add_constant(Tensor::new(&[], [count as f64], true)))
}

pub fn range(node: &mut Node) -> Result<Id> {
    let number = |index| match node.small_constant(index)?.values()[..] {
        [number] => Ok(number),
        _ => Err(Error::Invalid("it takes three numbers".into())),
    };
    let (start, limit, delta) = (number(0)?, number(1)?, number(2)?);
    require!(delta != 0.0, "its delta is 0");
    let count = foldable(&[((limit - start) / delta).ceil() as usize])?;
    let values = (0..count).map(|at| start + at as f64 * delta);
    Ok(node.graph.add_constant(Tensor::new(&[count], values, node.constant(0)?.is_integer)))
}

pub fn cast(node: &mut Node) -> Result<Id> {
    let (input, to) = (node.input(0)?, ElementType::from_code(required(node.int("to")?, "type")?)?);
    // This is the cast's target type, unless one type overrides all of the model's.
    let dtype = node.graph.declared_dtype;
    match (to, node.graph.constant(input).map(|constant| constant.is_integer)) {
        (ElementType::Integer(integer), _) => {
            if node.graph.constant(input).is_some() {
                node.small_constant(0)?;
            }
            node.graph.convert(input, Some(integer))
        }
        (_, None) if node.graph.integer(input).is_some() => node.graph.convert(input, None),
        (_, None) => node.graph.cast(input, dtype),
        (_, Some(false)) if node.graph.is_exact_in(input, dtype) => {
            Ok(node.graph.add_constant(node.constant(0)?))
        }
        (ElementType::Float(to), _) => {
            let from = node.small_constant(0)?;
            Ok(node.graph.add_constant(Tensor::of_bytes(from.sizes(), from.to_bytes(to).into(), to)))
        }
    }
}

pub fn split(node: &mut Node) -> Result<Id> {
    let ((input, sizes), parts) = (node.first_input()?, node.stored.outputs.len().max(1));
    let axis = node.axis(0, sizes.len())?;
    let (total, share) = (sizes[axis], sizes[axis].div_ceil(parts));
    let given = node.values(1)?.map(|values| values.into_iter().map(|value| value as i64).collect());
    let counts = match node.ints("split")?.or(given) {
        Some(listed) => Vec::from_iter(listed.into_iter().map(|count| count.clamp(-1, 1 << 31))),
        None => (0..parts).map(|part| total.saturating_sub(part * share).min(share) as i64).collect(),
    };
    let fits = counts.len() == parts && counts.iter().all(|&count| count >= 0);
    require!(fits && counts.iter().sum::<i64>() == total as i64, "it cannot split {total} into {counts:?}");
    let mut first = 0;
    for count in counts.into_iter().map(|count| count as usize) {
        node.extra_outputs.push(node.graph.slice(input, axis, first, count, 1)?);
        first += count;
    }
    Ok(node.extra_outputs.remove(0))
}

pub fn concat(node: &mut Node) -> Result<Id> {
    let axis = resolve_index(required(node.int("axis")?, "axis")?, node.first_input()?.1.len(), "axis")?;
    node.graph.concat(node.all_inputs()?, axis)
}

pub fn reshape(node: &mut Node) -> Result<Id> {
    let ((input, input_sizes), mut wanted) = (node.first_input()?, node.required_list("shape", 1)?);
    if !node.flag("allowzero")? {
        let zeros = wanted.iter_mut().zip(&input_sizes).filter(|(size, _)| **size == 0);
        zeros.for_each(|(size, &kept)| *size = kept as i64);
    }
    if let Some(open) = wanted.iter().position(|&size| size == -1) {
        wanted[open] = 1;
        wanted[open] = (elements(&input_sizes)? / elements(&sizes_of(&wanted)?)?.max(1)) as i64;
    }
    node.graph.reshape(input, sizes_of(&wanted)?)
}

pub fn expand(node: &mut Node) -> Result<Id> {
    let (input, input_sizes) = node.first_input()?;
    let sizes = broadcast(&input_sizes, &sizes_of(&node.required_list("shape", 1)?)?)?;
    node.graph.expand(input, sizes)
}

pub fn flatten(node: &mut Node) -> Result<Id> {
    let ((input, sizes), axis) = (node.first_input()?, node.int("axis")?.unwrap_or(1));
    let axis = if axis == sizes.len() as i64 { sizes.len() } else { node.axis(1, sizes.len())? };
    node.graph.reshape(input, vec![sizes[..axis].iter().product(), sizes[axis..].iter().product()])
}

pub fn squeeze(node: &mut Node) -> Result<Id> {
    let (input, sizes) = node.first_input()?;
    // ONNX Runtime treats an empty list as no list.
    let axes = node.list("axes", 1)?.filter(|axes| !axes.is_empty());
    let axes = axes.map(|axes| resolve_axes(&axes, sizes.len())).transpose()?;
    let is_kept = |axis: &usize| axes.as_ref().map_or(sizes[*axis] != 1, |axes| !axes.contains(axis));
    node.graph.reshape(input, (0..sizes.len()).filter(is_kept).map(|axis| sizes[axis]).collect())
}

pub fn unsqueeze(node: &mut Node) -> Result<Id> {
    let ((input, mut sizes), listed) = (node.first_input()?, node.required_list("axes", 1)?);
    let mut axes = resolve_axes(&listed, sizes.len() + listed.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| sizes.insert(axis, 1));
    node.graph.reshape(input, sizes)
}

pub fn transpose(node: &mut Node) -> Result<Id> {
    let (input, sizes) = node.first_input()?;
    let reversed = || Ok((0..sizes.len()).rev().collect());
    let order = node.ints("perm")?.map_or_else(reversed, |order| resolve_axes(&order, sizes.len()))?;
    node.graph.transpose(input, order)
}

/// The axes that the node lists, or else the first `count`.
fn chosen_axes(node: &Node, count: usize, rank: usize) -> Result<Vec<usize>> {
    resolve_axes(&node.list("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect()), rank)
}

pub fn slice(node: &mut Node) -> Result<Id> {
    let (mut value, sizes) = node.first_input()?;
    let (starts, ends) = (node.required_list("starts", 1)?, node.required_list("ends", 2)?);
    let axes = chosen_axes(node, starts.len(), sizes.len())?;
    let steps = node.list("steps", 4)?.unwrap_or(vec![1; starts.len()]);
    require!([starts.len(), ends.len(), steps.len()] == [axes.len(); 3], "its lists differ in length");
    for (at, axis) in axes.into_iter().enumerate() {
        let (size, step) = (sizes[axis], steps[at]);
        require!(step != 0, "a step is 0");
        let back = i64::from(step < 0);
        let start = slice_bound(starts[at], size, 0, size as i64 - back);
        let distance = (slice_bound(ends[at], size, -back, size as i64 - back) - start) * step.signum();
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        value = node.graph.slice(value, axis, start as usize, count.min(size), step as isize)?;
    }
    Ok(value)
}

/// Maps an index in the padding to the index, below `size`, whose value it repeats.
type SourceIndex = fn(index: i64, size: i64) -> i64;

/// `None` for the mode that fills with a constant.
fn padding_rule(mode: &str) -> Result<Option<SourceIndex>> {
    Ok(Some(match mode {
        "constant" => return Ok(None),
        "edge" => |index, size| index.clamp(0, size - 1),
        "wrap" => i64::rem_euclid,
        "reflect" => |index, size| size - 1 - (index.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs(),
        _ => return Err(Error::Invalid(format!("{mode:?} is not a valid padding mode"))),
    }))
}

pub fn pad(node: &mut Node) -> Result<Id> {
    let ((mut value, input_sizes), pads) = (node.first_input()?, node.required_list("pads", 1)?);
    let is_integer = node.graph.integer(value).is_some();
    let (axes, fill) =
        (chosen_axes(node, input_sizes.len(), input_sizes.len())?, node.scalar("value", 2)?.unwrap_or(0.0));
    let source = padding_rule(node.text("mode")?.as_deref().unwrap_or("constant"))?;
    require!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    require!(pads.iter().all(|pad| pad.unsigned_abs() <= Gemm::MAX_SIZE), "its pads are out of range");
    let mut ends = vec![[0; 2]; input_sizes.len()];
    (0..).zip(&axes).for_each(|(at, &axis)| ends[axis] = [pads[at], pads[axes.len() + at]]);
    let padded = input_sizes.iter().zip(&ends).map(|(&size, [front, back])| size as i64 + front + back);
    let sizes = sizes_of(&Vec::from_iter(padded))?;
    for (axis, &[front, back]) in ends.iter().enumerate() {
        // Negative pads crop.
        let kept = input_sizes[axis] as i64 + front.min(0) + back.min(0);
        if kept <= 0 {
            require!(source.is_none(), "it cuts away all of axis {axis}");
            return Ok(node
                .graph
                .add_constant(Tensor::new(&[], [fill.into()], is_integer).broadcast(&sizes)));
        }
        value = node.graph.slice(value, axis, -front.min(0) as usize, kept as usize, 1)?;
        if let Some(source) = source {
            foldable(&sizes[axis..=axis])?;
            let indices = (-front.max(0)..kept + back.max(0)).map(|index| source(index, kept) as usize);
            value = node.graph.gather(value, axis, &Vec::from_iter(indices))?;
        }
    }
    let before = ends.iter().map(|&[front, _]| front.max(0) as usize).collect();
    match node.graph.sizes(value) == sizes {
        true => Ok(value),
        false => node.graph.add(Op::Pad { before, fill }, vec![value], sizes, Clamp::NONE),
    }
}

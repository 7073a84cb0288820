//! The operators that only make constants, or rearrange elements.

use super::node::{Node, axes_among, needed, place_among};
use super::tensors::{self, Element, sizes_of};
use crate::error::{Error, Result};
use crate::net::graph::{Id, broadcast, elements, foldable, require};
use crate::problem::{Clamp, Gemm, Op, Tensor};

pub fn constant(node: &mut Node) -> Result<Id> {
    let value = needed(node.stored.attributes.first(), "value")?;
    let (floats, ints) =
        (value.floats.iter().map(|&own| own.into()), value.ints.iter().map(|&own| own as f64));
    let tensor = match value.name.as_str() {
        "value_float" => Tensor::scalar(value.float.into()),
        "value_floats" => Tensor::new(&[floats.len()], floats, false),
        "value_int" => Tensor::new(&[], [value.int as f64], true),
        "value_ints" => Tensor::new(&[ints.len()], ints, true),
        _ => tensors::tensor(needed(value.tensor.as_ref(), "value")?)?,
    };
    Ok(node.graph.add_constant(tensor))
}

pub fn constant_of_shape(node: &mut Node) -> Result<Id> {
    let sizes = sizes_of(&needed(node.list("shape", 0)?, "shape")?)?;
    let stored = node.attribute("value").and_then(|own| own.tensor.as_ref());
    let value = stored.map_or(Ok(Tensor::scalar(0.0)), tensors::tensor)?;
    require!(value.layout.len() == 1, "its value is not one number");
    Ok(node.graph.add_constant(Tensor::new(&[], value.values(), value.is_integer).broadcast(&sizes)))
}

/// Python's rule for an end of a slice.
fn bound(place: i64, size: usize, least: i64, most: i64) -> i64 {
    (if place < 0 { place + size as i64 } else { place }).min(most).max(least)
}

pub fn shape(node: &mut Node) -> Result<Id> {
    let (_, sizes) = node.first()?;
    let within = |place| bound(place, sizes.len(), 0, sizes.len() as i64) as usize;
    let (start, end) =
        (within(node.int("start")?.unwrap_or(0)), within(node.int("end")?.unwrap_or(i64::MAX)));
    let kept = &sizes[start..end.max(start)];
    Ok(node.graph.add_constant(Tensor::new(&[kept.len()], kept.iter().map(|&size| size as f64), true)))
}

pub fn cast(node: &mut Node) -> Result<Id> {
    let (input, to) = (node.input(0)?, Element::numbered(needed(node.int("to")?, "type")?)?);
    // It is the cast's own, unless one type overrides the model's.
    let dtype = node.graph.declared;
    let is_integer = matches!(to, Element::Integer(_));
    match node.graph.constant(input).map(|constant| constant.is_integer) {
        None if !is_integer => return node.graph.cast(input, dtype),
        Some(true) if is_integer && to != Element::Integer(1) => return Ok(input),
        Some(false) if !is_integer && node.graph.is_exact_in(input, dtype) => {
            return Ok(node.graph.add_constant(node.constant(0)?));
        }
        _ => {}
    }
    let from = node.readable(0)?;
    let cast = match to {
        Element::Float(to) => Tensor::of_bytes(from.sizes(), from.to_bytes(to).into(), to),
        Element::Integer(1) => {
            Tensor::new(from.sizes(), from.values().iter().map(|&x| f64::from(x != 0.0)), true)
        }
        Element::Integer(_) => Tensor::new(from.sizes(), from.values(), true),
    };
    Ok(node.graph.add_constant(cast))
}

pub fn concat(node: &mut Node) -> Result<Id> {
    let axis = place_among(needed(node.int("axis")?, "axis")?, node.first()?.1.len(), "axis")?;
    node.graph.concat(node.all_inputs()?, axis)
}

pub fn reshape(node: &mut Node) -> Result<Id> {
    let ((input, own), mut wanted) = (node.first()?, needed(node.list("shape", 1)?, "shape")?);
    if !node.flag("allowzero")? {
        wanted
            .iter_mut()
            .zip(&own)
            .filter(|(size, _)| **size == 0)
            .for_each(|(size, &kept)| *size = kept as i64);
    }
    if let Some(open) = wanted.iter().position(|&size| size == -1) {
        wanted[open] = 1;
        wanted[open] = (elements(&own)? / elements(&sizes_of(&wanted)?)?.max(1)) as i64;
    }
    node.graph.reshape(input, sizes_of(&wanted)?)
}

pub fn expand(node: &mut Node) -> Result<Id> {
    let (input, own) = node.first()?;
    let sizes = broadcast(&own, &sizes_of(&needed(node.list("shape", 1)?, "shape")?)?)?;
    if sizes == own { Ok(input) } else { node.graph.add(Op::COPY, vec![input], sizes, Clamp::NONE) }
}

pub fn flatten(node: &mut Node) -> Result<Id> {
    let ((input, sizes), axis) = (node.first()?, node.int("axis")?.unwrap_or(1));
    let axis = if axis == sizes.len() as i64 { sizes.len() } else { place_among(axis, sizes.len(), "axis")? };
    node.graph.reshape(input, vec![sizes[..axis].iter().product(), sizes[axis..].iter().product()])
}

pub fn squeeze(node: &mut Node) -> Result<Id> {
    let (input, sizes) = node.first()?;
    // ONNX Runtime takes an empty list as none.
    let axes = node.list("axes", 1)?.filter(|axes| !axes.is_empty());
    let axes = axes.map(|axes| axes_among(&axes, sizes.len())).transpose()?;
    let is_kept = |axis: &usize| axes.as_ref().map_or(sizes[*axis] != 1, |axes| !axes.contains(axis));
    node.graph.reshape(input, (0..sizes.len()).filter(is_kept).map(|axis| sizes[axis]).collect())
}

pub fn unsqueeze(node: &mut Node) -> Result<Id> {
    let ((input, mut sizes), listed) = (node.first()?, needed(node.list("axes", 1)?, "axes")?);
    let mut axes = axes_among(&listed, sizes.len() + listed.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| sizes.insert(axis, 1));
    node.graph.reshape(input, sizes)
}

pub fn transpose(node: &mut Node) -> Result<Id> {
    let (input, sizes) = node.first()?;
    let reversed = || Ok((0..sizes.len()).rev().collect());
    let order = node.ints("perm")?.map_or_else(reversed, |order| axes_among(&order, sizes.len()))?;
    node.graph.transpose(input, order)
}

/// Those that are listed, or else the first `count`.
fn chosen_axes(node: &Node, count: usize, rank: usize) -> Result<Vec<usize>> {
    axes_among(&node.list("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect()), rank)
}

pub fn slice(node: &mut Node) -> Result<Id> {
    let (mut value, sizes) = node.first()?;
    let (starts, ends) = (needed(node.list("starts", 1)?, "starts")?, needed(node.list("ends", 2)?, "ends")?);
    let axes = chosen_axes(node, starts.len(), sizes.len())?;
    let steps = node.list("steps", 4)?.unwrap_or(vec![1; starts.len()]);
    require!([starts.len(), ends.len(), steps.len()] == [axes.len(); 3], "its lists differ in length");
    for (at, axis) in axes.into_iter().enumerate() {
        let (size, step) = (sizes[axis], steps[at]);
        require!(step != 0, "a step is 0");
        let back = i64::from(step < 0);
        let start = bound(starts[at], size, 0, size as i64 - back);
        let distance = (bound(ends[at], size, -back, size as i64 - back) - start) * step.signum();
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        value = node.graph.slice(value, axis, start as usize, count.min(size), step as isize)?;
    }
    Ok(value)
}

pub fn gather(node: &mut Node) -> Result<Id> {
    let ((input, mut sizes), indices) = (node.first()?, node.readable(1)?);
    let axis = place_among(node.int("axis")?.unwrap_or(0), sizes.len(), "axis")?;
    let places = indices.values().into_iter().map(|index| place_among(index as i64, sizes[axis], "index"));
    let gathered = node.graph.gather(input, axis, &places.collect::<Result<Vec<_>>>()?)?;
    sizes.splice(axis..=axis, indices.sizes().iter().copied());
    node.graph.reshape(gathered, sizes)
}

/// Which of `size` places a `place` outside them repeats.
type Repeated = fn(place: i64, size: i64) -> i64;

/// `None` for the mode that fills with a constant.
fn repeating(mode: &str) -> Result<Option<Repeated>> {
    Ok(Some(match mode {
        "constant" => return Ok(None),
        "edge" => |place, size| place.clamp(0, size - 1),
        "wrap" => i64::rem_euclid,
        "reflect" => |place, size| size - 1 - (place.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs(),
        _ => return Err(Error::Invalid(format!("{mode:?} is no mode"))),
    }))
}

pub fn pad(node: &mut Node) -> Result<Id> {
    let ((mut value, own), pads) = (node.first()?, needed(node.list("pads", 1)?, "pads")?);
    let (axes, fill) = (chosen_axes(node, own.len(), own.len())?, node.scalar("value", 2)?.unwrap_or(0.0));
    let source = repeating(node.text("mode")?.as_deref().unwrap_or("constant"))?;
    require!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    require!(pads.iter().all(|own| own.unsigned_abs() <= Gemm::LARGEST_SIZE), "its pads are out of range");
    let mut ends = vec![[0; 2]; own.len()];
    (0..).zip(&axes).for_each(|(at, &axis)| ends[axis] = [pads[at], pads[axes.len() + at]]);
    let sizes = sizes_of(&Vec::from_iter(
        own.iter().zip(&ends).map(|(&size, [front, back])| size as i64 + front + back),
    ))?;
    for (axis, &[front, back]) in ends.iter().enumerate() {
        // Negative ones cut.
        let kept = own[axis] as i64 + front.min(0) + back.min(0);
        if kept <= 0 {
            require!(source.is_none(), "it cuts away all of axis {axis}");
            return Ok(node.graph.add_constant(Tensor::scalar(fill.into()).broadcast(&sizes)));
        }
        value = node.graph.slice(value, axis, -front.min(0) as usize, kept as usize, 1)?;
        if let Some(source) = source {
            foldable(&sizes[axis..=axis])?;
            let places = (-front.max(0)..kept + back.max(0)).map(|place| source(place, kept) as usize);
            value = node.graph.gather(value, axis, &Vec::from_iter(places))?;
        }
    }
    let before = ends.iter().map(|&[front, _]| front.max(0) as usize).collect();
    match node.graph.sizes(value) == sizes {
        true => Ok(value),
        false => node.graph.add(Op::Pad { before, fill }, vec![value], sizes, Clamp::NONE),
    }
}

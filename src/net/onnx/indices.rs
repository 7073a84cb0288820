//! The operators that take or give indices. Except for `Gather`, they need them as constants.

use super::node::{Node, required};
use crate::error::{Error, Result};
use crate::net::graph::{Id, elements, foldable, require, resolve_index};
use crate::problem::{Layout, Tensor};

/// The offset of each element, in row-major order.
fn offsets(layout: &Layout) -> impl Iterator<Item = usize> + use<> {
    let mut offsets = Vec::new();
    layout.for_each(|offset| offsets.push(offset));
    offsets.into_iter()
}

pub fn gather(node: &mut Node) -> Result<Id> {
    let ((input, mut sizes), indices) = (node.first_input()?, node.input(1)?);
    let (axis, index_sizes) = (node.axis(0, sizes.len())?, node.graph.sizes(indices).to_vec());
    let gathered = if node.graph.constant(indices).is_some() {
        let listed = node.small_constant(1)?.values().into_iter();
        let resolved = listed.map(|index| resolve_index(index as i64, sizes[axis], "index"));
        node.graph.gather(input, axis, &resolved.collect::<Result<Vec<_>>>()?)?
    } else {
        let column = node.graph.reshape(indices, vec![elements(&index_sizes)?, 1])?;
        node.graph.look_up(input, axis, column, None)?
    };
    sizes.splice(axis..=axis, index_sizes);
    node.graph.reshape(gathered, sizes)
}

/// Gathers along the first `axes` axes of the node's first input, as if they were one.
fn gather_flat(node: &mut Node, axes: usize, indices: &[usize], output: Vec<usize>) -> Result<Id> {
    let (input, sizes) = node.first_input()?;
    let rows = node.graph.reshape(input, vec![elements(&sizes[..axes])?, elements(&sizes[axes..])?])?;
    let gathered = node.graph.gather(rows, 0, indices)?;
    node.graph.reshape(gathered, output)
}

pub fn gather_elements(node: &mut Node) -> Result<Id> {
    let ((_, sizes), indices) = (node.first_input()?, node.small_constant(1)?);
    let axis = node.axis(0, sizes.len())?;
    gather_flat(node, sizes.len(), &element_offsets(&sizes, axis, &indices)?, indices.sizes().to_vec())
}

/// The row-major offsets, in a tensor of `sizes`, of the elements that `indices` choose along `axis`.
fn element_offsets(sizes: &[usize], axis: usize, indices: &Tensor) -> Result<Vec<usize>> {
    let index_sizes = indices.sizes();
    let fits = index_sizes.len() == sizes.len()
        && (0..index_sizes.len()).all(|at| at == axis || index_sizes[at] <= sizes[at]);
    require!(fits, "indices of {index_sizes:?} do not fit {sizes:?}");
    let mut lines = Layout { sizes: index_sizes.into(), ..Layout::dense(sizes) };
    let stride = std::mem::take(&mut lines.strides[axis]) as usize;
    let offset = |(start, index)| Ok(start + stride * resolve_index(index as i64, sizes[axis], "index")?);
    offsets(&lines).zip(indices.values()).map(offset).collect()
}

pub fn gather_tuples(node: &mut Node) -> Result<Id> {
    let ((_, sizes), indices) = (node.first_input()?, node.small_constant(1)?);
    let (&length, outer) = required(indices.sizes().split_last(), "tuples' axis")?;
    let batch_axes = resolve_index(node.int("batch_dims")?.unwrap_or(0), outer.len() + 1, "batch_dims")?;
    let axes = batch_axes + length;
    let fits = length > 0 && axes <= sizes.len() && outer[..batch_axes] == sizes[..batch_axes];
    require!(fits, "indices of {:?} do not fit {sizes:?}", indices.sizes());
    let tuples_in_batch = elements(&outer[batch_axes..])?;
    let row = |(at, tuple): (usize, &[f64])| {
        tuple.iter().zip(&sizes[batch_axes..]).try_fold(at / tuples_in_batch, |row, (&index, &size)| {
            Ok(row * size + resolve_index(index as i64, size, "index")?)
        })
    };
    let rows = indices.values().chunks(length).enumerate().map(row).collect::<Result<Vec<_>>>()?;
    gather_flat(node, axes, &rows, [outer, &sizes[axes..]].concat())
}

pub fn one_hot(node: &mut Node) -> Result<Id> {
    let indices = node.small_constant(0)?;
    let (depth, levels) = (required(node.scalar("depth", 1)?, "depth")? as i64, node.small_constant(2)?);
    let (&[off, on], 1..) = (&levels.values()[..], depth) else {
        return Err(Error::Invalid("it takes a depth of at least 1, and two values".into()));
    };
    let mut sizes = indices.sizes().to_vec();
    let axis = node.axis(-1, sizes.len() + 1)?;
    sizes.insert(axis, depth as usize);
    let (mut values, whole, mut indices) =
        (vec![off; foldable(&sizes)?], Layout::dense(&sizes), indices.values().into_iter());
    whole.narrowed(axis, 0, 1).for_each(|first| {
        // An index that is out of range sets no element.
        if let Ok(index) = resolve_index(indices.next().unwrap_or_default() as i64, depth as usize, "index") {
            values[first + index * whole.strides[axis] as usize] = on;
        }
    });
    Ok(node.graph.add_constant(Tensor::new(&sizes, values, levels.is_integer)))
}

/// Among equal values, the earlier comes first.
pub fn top_k(node: &mut Node) -> Result<Id> {
    let input = node.small_constant(0)?;
    let count = required(node.int("k")?.or(node.list("K", 1)?.and_then(|list| list.first().copied())), "k")?;
    let mut sizes = input.sizes().to_vec();
    let axis = node.axis(-1, sizes.len())?;
    let (from, all, sign) =
        (Layout::dense(&sizes), input.values(), if node.int("largest")? == Some(0) { 1.0 } else { -1.0 });
    let fits = (1..=sizes[axis] as i64).contains(&count);
    require!(fits, "its k of {count} does not fit an input of {sizes:?}");
    sizes[axis] = count as usize;
    let (to, stride) = (Layout::dense(&sizes), from.strides[axis] as usize);
    let (mut values, mut positions) = (vec![0.0; to.len()], vec![0.0; to.len()]);
    for (first, start) in offsets(&from.narrowed(axis, 0, 1)).zip(offsets(&to.narrowed(axis, 0, 1))) {
        let line = (0..from.sizes[axis]).map(|index| (all[first + index * stride], index as f64));
        let mut line = Vec::from_iter(line);
        line.sort_by(|x, y| (sign * x.0).total_cmp(&(sign * y.0)));
        for (at, &ranked) in (start..).step_by(stride).zip(&line[..count as usize]) {
            (values[at], positions[at]) = ranked;
        }
    }
    node.extra_outputs.push(node.graph.add_constant(Tensor::new(&sizes, positions, true)));
    Ok(node.graph.add_constant(Tensor::new(&sizes, values, input.is_integer)))
}

pub fn scatter(node: &mut Node) -> Result<Id> {
    let (data, indices, updates) =
        (node.small_constant(0)?, node.small_constant(1)?, node.small_constant(2)?);
    let (sizes, index_sizes) = (data.sizes(), indices.sizes());
    let axis = node.axis(0, sizes.len())?;
    require!(
        index_sizes == updates.sizes(),
        "it has indices of {index_sizes:?}, and updates of {:?}",
        updates.sizes()
    );
    let reduction = node.text("reduction")?;
    let combine: fn(f64, f64) -> f64 = match reduction.as_deref() {
        None | Some("none") => |_, new| new,
        Some("add" | "mean") => |old, new| old + new,
        Some("mul") => |old, new| old * new,
        Some("max") => f64::max,
        Some("min") => f64::min,
        Some(other) => return Err(Error::Invalid(format!("{other:?} is not a valid reduction"))),
    };
    let (mut values, mut terms) = (data.values(), vec![1.0; data.layout.len()]);
    for (at, update) in element_offsets(sizes, axis, &indices)?.into_iter().zip(updates.values()) {
        (values[at], terms[at]) = (combine(values[at], update), terms[at] + 1.0);
    }
    if reduction.as_deref() == Some("mean") {
        for (sum, terms) in values.iter_mut().zip(terms) {
            *sum = if data.is_integer { sum.div_euclid(terms) } else { *sum / terms };
        }
    }
    Ok(node.graph.add_constant(Tensor::new(sizes, values, data.is_integer)))
}

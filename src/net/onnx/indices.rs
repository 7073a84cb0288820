//! The operators that work on tokens, lengths and shapes. They take only constants.

use super::node::{Node, required, resolve_index};
use crate::error::{Error, Result};
use crate::net::graph::{Id, broadcast, foldable, require};
use crate::problem::{Layout, Tensor};

/// Applies `rule` to the first `N` inputs, broadcast together.
fn elementwise<const N: usize>(node: &mut Node, is_integer: bool, rule: fn([f64; N]) -> f64) -> Result<Id> {
    let inputs = (0..N).map(|index| node.small_constant(index)).collect::<Result<Vec<_>>>()?;
    let sizes = inputs.iter().try_fold(Vec::new(), |sizes, input| broadcast(&sizes, input.sizes()))?;
    let (count, elements) =
        (foldable(&sizes)?, Vec::from_iter(inputs.iter().map(|input| input.broadcast(&sizes).values())));
    let values = (0..count).map(|at| rule(std::array::from_fn(|which| elements[which][at])));
    Ok(node.graph.add_constant(Tensor::new(&sizes, values, is_integer)))
}

/// The offset of each element, in row-major order.
fn offsets(layout: &Layout) -> impl Iterator<Item = usize> + use<> {
    let mut offsets = Vec::new();
    layout.for_each(|offset| offsets.push(offset));
    offsets.into_iter()
}

pub fn equal(node: &mut Node) -> Result<Id> {
    elementwise(node, true, |[x, y]| f64::from(x == y))
}

pub fn select(node: &mut Node) -> Result<Id> {
    let is_integer = node.small_constant(1)?.is_integer;
    elementwise(node, is_integer, |[condition, x, y]| if condition != 0.0 { x } else { y })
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
    let (from, elements, sign) =
        (Layout::dense(&sizes), input.values(), if node.int("largest")? == Some(0) { 1.0 } else { -1.0 });
    let fits = (1..=sizes[axis] as i64).contains(&count);
    require!(fits, "its k of {count} does not fit an input of {sizes:?}");
    sizes[axis] = count as usize;
    let (to, stride) = (Layout::dense(&sizes), from.strides[axis] as usize);
    let (mut values, mut positions) = (vec![0.0; to.len()], vec![0.0; to.len()]);
    for (first, start) in offsets(&from.narrowed(axis, 0, 1)).zip(offsets(&to.narrowed(axis, 0, 1))) {
        let line = (0..from.sizes[axis]).map(|index| (elements[first + index * stride], index as f64));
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
    let fits = index_sizes == updates.sizes()
        && index_sizes.len() == sizes.len()
        && (0..index_sizes.len()).all(|at| at == axis || index_sizes[at] <= sizes[at]);
    require!(fits, "indices of {index_sizes:?} and updates of {:?} do not fit {sizes:?}", updates.sizes());
    let reduction = node.text("reduction")?;
    let combine: fn(f64, f64) -> f64 = match reduction.as_deref() {
        None | Some("none") => |_, new| new,
        Some("add" | "mean") => |old, new| old + new,
        Some("mul") => |old, new| old * new,
        Some("max") => f64::max,
        Some("min") => f64::min,
        Some(other) => return Err(Error::Invalid(format!("{other:?} is not a valid reduction"))),
    };
    let mut lines = Layout { sizes: index_sizes.into(), ..Layout::dense(sizes) };
    let stride = std::mem::take(&mut lines.strides[axis]) as usize;
    let (mut values, mut terms) = (data.values(), vec![1.0; data.layout.len()]);
    for ((start, index), update) in offsets(&lines).zip(indices.values()).zip(updates.values()) {
        let at = start + stride * resolve_index(index as i64, sizes[axis], "index")?;
        (values[at], terms[at]) = (combine(values[at], update), terms[at] + 1.0);
    }
    if reduction.as_deref() == Some("mean") {
        for (sum, terms) in values.iter_mut().zip(terms) {
            *sum = if data.is_integer { sum.div_euclid(terms) } else { *sum / terms };
        }
    }
    Ok(node.graph.add_constant(Tensor::new(sizes, values, data.is_integer)))
}

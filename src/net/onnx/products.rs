//! `Gemm` and `MatMul`: a dense layer if the second input is a constant matrix or vector, and a batched GEMM if not.

use super::layers::times;
use super::node::{Node, required};
use crate::error::Result;
use crate::net::graph::{Graph, Id, require};
use crate::problem::{Arithmetic, Filters, Tensor, Window};

fn dense(graph: &mut Graph, input: Id, weights: Tensor) -> Result<Id> {
    let mut sizes = graph.sizes(input).to_vec();
    let k = required(sizes.pop(), "rows")?;
    let rows = graph.reshape(input, vec![sizes.iter().product(), k])?;
    sizes.extend(weights.sizes().get(1));
    let by_filter = match *weights.sizes() {
        [k] => weights.broadcast(&[1, k]),
        _ => weights.with(weights.layout.permuted(&[1, 0])),
    };
    let sums = graph.convolve(rows, Window::whole(&[]), Filters::new(by_filter, 1)?)?;
    graph.reshape(sums, sizes)
}

/// By NumPy's rule, a vector is a matrix of one row on the left, and of one column on the right.
fn batched(graph: &mut Graph, a: Id, b: Id) -> Result<Id> {
    let (a_sizes, mut b_sizes) = (graph.sizes(a).to_vec(), graph.sizes(b).to_vec());
    require!(!a_sizes.is_empty() && !b_sizes.is_empty(), "it does not take scalars");
    let are_vectors = [a_sizes.len() == 1, b_sizes.len() == 1];
    b_sizes.extend(are_vectors[1].then_some(1));
    let rank = a_sizes.len().max(b_sizes.len());
    let mut with_rank =
        |id, sizes: Vec<usize>| graph.reshape(id, [vec![1; rank - sizes.len()], sizes].concat());
    let (a, b) = (with_rank(a, a_sizes)?, with_rank(b, b_sizes)?);
    let product = graph.matmul(a, b)?;
    let is_kept = |&(axis, _): &(usize, _)| axis + 2 < rank || !are_vectors[axis + 2 - rank];
    let sizes =
        graph.sizes(product).iter().copied().enumerate().filter(is_kept).map(|(_, size)| size).collect();
    graph.reshape(product, sizes)
}

pub fn product(node: &mut Node) -> Result<Id> {
    let mut operand = |index: usize, flag: &str| {
        let (input, is_transposed) = (node.input(index)?, node.flag(flag)?);
        let mut order = Vec::from_iter(0..node.graph.sizes(input).len());
        if let (true, Some(last_two)) = (is_transposed, order.last_chunk_mut::<2>()) {
            last_two.reverse();
        }
        node.graph.transpose(input, order)
    };
    let (a, b) = (operand(0, "transA")?, operand(1, "transB")?);
    let mut sums =
        match node.graph.constant(b).filter(|weights| (1..=2).contains(&weights.sizes().len())).cloned() {
            Some(weights) => dense(node.graph, a, weights)?,
            None => batched(node.graph, a, b)?,
        };
    if let Some(alpha) = node.float("alpha")?.filter(|&alpha| alpha != 1.0) {
        sums = times(node, sums, alpha.into())?;
    }
    let (sizes, beta) = (node.graph.sizes(sums).to_vec(), node.float("beta")?.unwrap_or(1.0));
    let Some(added) = node.optional(2).filter(|_| beta != 0.0) else { return Ok(sums) };
    let added = if beta == 1.0 { added } else { times(node, added, beta.into())? };
    let output = node.graph.map(Arithmetic::Add, sums, added)?;
    require!(node.graph.sizes(output) == sizes, "its C does not broadcast to {sizes:?}");
    Ok(output)
}

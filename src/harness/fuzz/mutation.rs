//! Mutations that keep a format valid, and put a number at the boundary of a type or a limit.

use fastrand::Rng;
use prost::Message;

use crate::net::proto::{Attribute, Model, Node, Tensor};

fn boundary_value(rng: &mut Rng) -> i128 {
    let size = match rng.u8(..4) {
        0 | 1 => rng.i128(0..6),
        2 => (1 << [15, 16, 30, 31, 32, 62, 63, 64][rng.usize(..8)]) + rng.i128(-1..=1),
        _ => 1 << rng.u32(..34),
    };
    if rng.u8(..8) == 0 { -size } else { size }
}

/// Replaces a number.
pub fn of_text(input: &[u8], seed: u64) -> Option<Vec<u8>> {
    let rng = &mut Rng::with_seed(seed);
    let mut runs = Vec::from_iter(input.chunk_by(|x, y| x.is_ascii_digit() == y.is_ascii_digit()));
    let number = match rng.u8(..8) {
        0 => rng.choice(["1e308", "1e-320", "1e15", "1e-9", "NaN", "inf", "-inf", "-0", ""])?.into(),
        _ => boundary_value(rng).to_string(),
    };
    let mut numbers = Vec::from_iter(runs.iter_mut().filter(|run| run[0].is_ascii_digit()));
    **rng.choice(&mut numbers)? = number.as_bytes();
    Some(runs.concat())
}

/// Replaces a number in the header, whose length comes before it.
pub fn of_array(input: &[u8], seed: u64) -> Option<Vec<u8>> {
    let (&[ref start @ .., low, high], rest) = input.split_first_chunk::<10>()?;
    let (header, values) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
    let header = of_text(header, seed)?;
    Some([&start[..], &(header.len() as u16).to_le_bytes(), &header, values].concat())
}

pub fn of_model(input: &[u8], seed: u64) -> Option<Vec<u8>> {
    let (rng, mut model) = (&mut Rng::with_seed(seed), Model::decode(input).ok()?);
    let graph = model.graph.as_mut()?;
    match rng.u8(..16) {
        0 => rng.choice(&mut model.opsets)?.version = rng.i64(9..30),
        1..4 => {
            let sizes =
                &mut rng.choice(&mut graph.inputs)?.kind.as_mut()?.tensor.as_mut()?.shape.as_mut()?.sizes;
            change_length(rng, sizes);
            rng.choice(sizes)?.value = Some(boundary_value(rng) as i64);
        }
        4 => rng.choice(&mut graph.outputs)?.kind.as_mut()?.tensor.as_mut()?.shape = None,
        5..9 => rng.choice(&mut graph.initializers).map(|tensor| change_tensor(rng, tensor))?,
        9..13 => change_attribute(rng, &mut graph.nodes)?,
        _ => {
            let written = graph.nodes.iter().flat_map(|node| node.inputs.iter().chain(&node.outputs));
            let name = rng.choice(Vec::from_iter(written.cloned()))?;
            let inputs = &mut rng.choice(&mut graph.nodes)?.inputs;
            change_length(rng, inputs);
            *rng.choice(inputs)? = name;
        }
    }
    Some(model.encode_to_vec())
}

/// Occasionally adds or removes an element.
fn change_length<T: Default>(rng: &mut Rng, list: &mut Vec<T>) {
    match rng.u8(..8) {
        0 => list.push(T::default()),
        1 => _ = list.pop(),
        _ => {}
    }
}

fn change_list(rng: &mut Rng, list: &mut Vec<i64>) {
    change_length(rng, list);
    if let Some(number) = rng.choice(list) {
        *number = boundary_value(rng) as i64;
    }
}

fn change_attribute(rng: &mut Rng, nodes: &mut [Node]) -> Option<()> {
    let node = rng.choice(nodes)?;
    let Attribute { int, float, ints, tensor, .. } = rng.choice(&mut node.attributes)?;
    (*int, *float) = (boundary_value(rng) as i64, boundary_value(rng) as f32);
    change_list(rng, ints);
    tensor.iter_mut().for_each(|tensor| change_tensor(rng, tensor));
    Some(())
}

/// Changes a tensor's shape or one of its integers. For a small shape, the data is resized to match.
fn change_tensor(rng: &mut Rng, tensor: &mut Tensor) {
    const INT64: i32 = 7;
    let count = |sizes: &[i64]| {
        sizes.iter().try_fold(1usize, |all, &size| all.checked_mul(size as usize)).filter(|&all| all <= 512)
    };
    let mut raw = tensor.raw.to_vec();
    let word = rng.choice(raw.as_chunks_mut().0);
    if let Some(word) = word.filter(|_| tensor.element_type == INT64 && rng.bool()) {
        *word = (boundary_value(rng) as i64).to_le_bytes();
    } else {
        let width = count(&tensor.sizes).and_then(|count| raw.len().checked_div(count)).unwrap_or(4);
        change_list(rng, &mut tensor.sizes);
        raw.resize(count(&tensor.sizes).unwrap_or(0) * width, 0);
    }
    tensor.raw = raw.into();
}

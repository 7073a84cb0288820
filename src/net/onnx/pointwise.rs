//! The element-wise operators. Most come from the table of point-wise functions, by their names.

use super::node::Node;
use crate::error::{Error, Result};
use crate::net::graph::{Id, broadcast, foldable, require};
use crate::problem::{Arithmetic, Clamp, Function, Tensor, Unary};

pub fn function(node: &mut Node) -> Result<Id> {
    let function = Function::named(&node.stored.operator).expect("the operator was found by this name");
    let mut unary = Unary::from(function);
    for (parameter, (name, _)) in unary.parameters.iter_mut().zip(function.parameters()) {
        *parameter = node.float(name)?.unwrap_or(*parameter);
    }
    node.graph.activate(unary, node.input(0)?)
}

pub fn gelu(node: &mut Node) -> Result<Id> {
    let function = match node.text("approximate")?.as_deref() {
        None | Some("none") => Function::Gelu,
        Some("tanh") => Function::GeluTanh,
        Some(other) => return Err(Error::Invalid(format!("{other:?} is not a valid approximation"))),
    };
    node.graph.activate(function, node.input(0)?)
}

pub fn arithmetic(node: &mut Node) -> Result<Id> {
    let arithmetic = Arithmetic::named(&node.stored.operator).expect("the operator was found by this name");
    match (arithmetic, &node.all_inputs()?[..]) {
        (Arithmetic::Select, &[condition, x, y]) => node.graph.select(condition, x, y),
        (Arithmetic::Select, _) => Err(Error::Invalid("it takes three inputs".into())),
        (Arithmetic::Power, &[x, y]) if node.graph.scalar(y) == Some(2.0) => {
            let sizes = broadcast(node.graph.sizes(x), node.graph.sizes(y))?;
            let square = node.graph.map(Arithmetic::Multiply, x, x)?;
            node.graph.expand(square, sizes)
        }
        (_, &[x, y]) => node.graph.map(arithmetic, x, y),
        _ => Err(Error::Invalid("it takes two inputs".into())),
    }
}

/// Combines any number of inputs, from left to right.
pub fn variadic(node: &mut Node, arithmetic: Arithmetic) -> Result<Id> {
    let inputs = node.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |result, &next| node.graph.map(arithmetic, result, next))
}

pub fn clip(node: &mut Node) -> Result<Id> {
    let min = node.scalar("min", 1)?.unwrap_or(Clamp::NONE.min);
    let max = node.scalar("max", 2)?.unwrap_or(Clamp::NONE.max);
    node.graph.clamp(node.input(0)?, Clamp { min, max })
}

/// Exporters use it on sizes, so it takes only constants.
pub fn modulo(node: &mut Node) -> Result<Id> {
    let (x, y, truncates) = (node.small_constant(0)?, node.small_constant(1)?, node.flag("fmod")?);
    let sizes = broadcast(x.sizes(), y.sizes())?;
    foldable(&sizes)?;
    let divisors = y.broadcast(&sizes).values();
    require!(!y.is_integer || !divisors.contains(&0.0), "it divides by 0");
    let remainder = |(x, y): (f64, f64)| match x % y {
        rest if !truncates && rest != 0.0 && (rest < 0.0) != (y < 0.0) => rest + y,
        rest => rest,
    };
    let remainders = x.broadcast(&sizes).values().into_iter().zip(divisors).map(remainder);
    Ok(node.graph.add_constant(Tensor::new(&sizes, remainders, x.is_integer)))
}

//! What is recognised and fused, and what must not be.

use super::*;
use crate::problem::Unary;

fn with_scalar(graph: &mut Graph, arithmetic: Arithmetic, x: Id, value: f64) -> Id {
    let scalar = graph.add_constant(Tensor::scalar(value));
    graph.map(arithmetic, x, scalar).unwrap()
}

/// The activation of the one layer that a convolution and `spell` become. None if they stay several.
fn fused_activation(spell: impl Fn(&mut Graph, Id) -> Id) -> Option<Unary> {
    let (mut graph, x) = with_input(&[1, 4, 3, 3]);
    let sums = convolve(&mut graph, x, 4, 1, [POINT; 2]);
    let y = spell(&mut graph, sums);
    <[_; 1]>::try_from(finished(graph, &[y]).layers).ok().map(|[only]| only.activation)
}

#[test]
fn an_activation_is_recognised_by_its_values_and_a_near_miss_is_not() {
    let gated = |slope: f64, gate: Function| {
        fused_activation(|graph, x| {
            let scaled = with_scalar(graph, Arithmetic::Multiply, x, slope);
            let gate = graph.activate(gate, scaled).unwrap();
            graph.map(Arithmetic::Multiply, gate, x).unwrap()
        })
    };
    assert_eq!(
        gated(1.702, Function::Sigmoid),
        Some(Unary { function: Function::Silu, parameters: [1.702, 0.0] })
    );
    assert_eq!(gated(1.0, Function::Tanh), None);
    let hard_swish = |shift: f64, max: f32| {
        fused_activation(|graph, x| {
            let shifted = with_scalar(graph, Arithmetic::Add, x, shift);
            let gate = graph.clamp(shifted, Clamp { min: 0.0, max }).unwrap();
            let product = graph.map(Arithmetic::Multiply, x, gate).unwrap();
            with_scalar(graph, Arithmetic::Divide, product, 6.0)
        })
    };
    assert_eq!(hard_swish(3.0, 6.0), Some(Function::HardSwish.into()));
    assert_eq!([hard_swish(3.0001, 6.0), hard_swish(3.0, 6.0001)], [None; 2]);
}

#[test]
fn a_clamp_far_out_is_not_lost_in_an_activation() {
    let (mut graph, x) = with_input(&[4]);
    let gate = graph.activate(Function::Sigmoid, x).unwrap();
    let (product, clamp) =
        (graph.map(Arithmetic::Multiply, gate, x).unwrap(), Clamp { min: -1e30, max: 1e30 });
    let y = graph.clamp(product, clamp).unwrap();
    let fused =
        Vec::from_iter(finished(graph, &[y]).layers.iter().map(|layer| (layer.activation, layer.clamp)));
    assert_eq!(fused, [(Function::Silu.into(), clamp)]);
}

#[test]
fn an_encoder_layer_is_nine_levels_with_no_copy() {
    let model = Model::from_bytes(include_bytes!("../../../tests/data/encoder.onnx")[..].into()).unwrap();
    let inputs = model.at_sizes(3, &[("sequence".into(), 5)]).unwrap();
    let program = lowered(&model.graph(&inputs, None).unwrap(), F32);
    let kind = |step: &crate::problem::Step| match step.op {
        Op::Convolution(..) => 'D',
        Op::MatMul { .. } => 'M',
        Op::Softmax { .. } => 'S',
        Op::LayerNorm { .. } => 'N',
        _ => '?',
    };
    // The first three levels make the embeddings and the mask.
    let levels = program.levels[3..]
        .iter()
        .map(|level| String::from_iter(program.steps[level.clone()].iter().map(kind)));
    assert_eq!(Vec::from_iter(levels), ["DDD", "M", "S", "M", "D", "N", "D", "D", "N"]);
}

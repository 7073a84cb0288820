//! The output shapes and the GEMMs of nodes that wavefill cannot run, so that `shapes` and `plan` can go past them.

use std::collections::BTreeMap;

use super::layers::{convolution_axes, reduced_axes};
use super::node::{Node, required};
use super::tensors::sizes_of;
use super::transposed;
use crate::error::{Error, Result};
use crate::net::graph::{broadcast, elements, require};
use crate::problem::{ConvAxis, Product};

#[derive(Default)]
pub struct Outline {
    /// The sizes of its first outputs.
    pub outputs: Vec<Vec<usize>>,
    /// Each depends on the one before.
    pub products: Vec<Product>,
}

const SAME_SHAPE: &str = "Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization BitwiseNot Cast CastLike Ceil Celu \
    Clip Cos Cosh CumProd CumSum DequantizeLinear Dropout Elu Erf Exp Expm1 Floor Gelu GroupNormalization HardSigmoid \
    HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log Log1p LpNormalization \
    MeanVarianceNormalization Mish Neg Not PRelu QuantizeLinear RMSNormalization RandomNormalLike RandomUniformLike \
    Reciprocal Relu ReverseSequence RotaryEmbedding Round Scatter ScatterElements ScatterND Selu Shrink Sigmoid Sign \
    SimplifiedLayerNormalization Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu \
    com.microsoft.BiasGelu com.microsoft.DequantizeLinear com.microsoft.FastGelu com.microsoft.Gelu \
    com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid com.microsoft.QLinearSoftmax \
    com.microsoft.QuantizeLinear com.microsoft.QuickGelu com.microsoft.RotaryEmbedding \
    com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization";
const BROADCAST: &str = "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less \
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor com.microsoft.QLinearAdd com.microsoft.QLinearMul";

/// `operator` has its domain in front, unless that is the standard one.
pub fn rule_for(operator: &str) -> Option<fn(&Node) -> Result<Outline>> {
    let is_in = |list: &str| list.split_whitespace().any(|name| name == operator);
    Some(match operator {
        _ if is_in(SAME_SHAPE) => |node| Ok(of_shape(sizes(node, 0)?)),
        _ if is_in(BROADCAST) => |node| {
            let mut inputs = node.inputs.iter().flatten();
            inputs.try_fold(Vec::new(), |so_far, &id| broadcast(&so_far, node.graph.sizes(id))).map(of_shape)
        },
        _ if operator.starts_with("Reduce") => |node| reduction(node, &reduced_axes(node)?),
        "ArgMax" | "ArgMin" => |node| reduction(node, &[node.axis(0, sizes(node, 0)?.len())?]),
        "Conv" | "ConvInteger" | "DeformConv" | "com.microsoft.FusedConv" => |node| convolution(node, 1),
        "QLinearConv" => |node| convolution(node, 3),
        "ConvTranspose" => transposed_convolution,
        "MaxPool" | "AveragePool" | "LpPool" | "com.microsoft.QLinearAveragePool" => |node| {
            let pooled = windowed(&sizes(node, 0)?[..], &convolution_axes(node, None)?);
            Ok(Outline { outputs: vec![pooled; 2], ..Outline::default() })
        },
        "GlobalLpPool" | "com.microsoft.QLinearGlobalAveragePool" => {
            |node| reduction(node, &Vec::from_iter(2..sizes(node, 0)?.len()))
        }
        "Gemm" | "MatMul" | "MatMulInteger" => |node| matmul(node, 1),
        "com.microsoft.DynamicQuantizeMatMul" | "com.microsoft.MatMulIntegerToFloat" => {
            |node| matmul(node, 1)
        }
        "QLinearMatMul" => |node| matmul(node, 3),
        "com.microsoft.QGemm" => |node| matmul(node, 3),
        "com.microsoft.MatMulNBits" => |node| {
            let weights = sizes_of(&[required(node.int("K")?, "K")?, required(node.int("N")?, "N")?])?;
            product(sizes(node, 0)?, weights, true)
        },
        "Einsum" => einsum,
        "Attention" => |node| attention(node, ["q_num_heads", "kv_num_heads"], 4),
        "com.microsoft.MultiHeadAttention" => |node| attention(node, ["num_heads"; 2], 6),
        "FlexAttention" => |node| attention(node, [""; 2], usize::MAX),
        "LSTM" | "GRU" | "RNN" => recurrent,
        "DynamicQuantizeLinear" => {
            |node| Ok(Outline { outputs: vec![sizes(node, 0)?, vec![], vec![]], ..Outline::default() })
        }
        "Constant" => |node| {
            let value = node.stored.attribute("value").and_then(|value| value.tensor.as_ref());
            sizes_of(&required(value, "value")?.sizes).map(of_shape)
        },
        "GatherElements" => |node| Ok(of_shape(sizes(node, 1)?)),
        "Tile" => |node| {
            let repeats = node.required_list("repeats", 1)?;
            let tiled = sizes(node, 0)?
                .into_iter()
                .zip(repeats)
                .map(|(size, times)| times.saturating_mul(size as i64));
            sizes_of(&Vec::from_iter(tiled)).map(of_shape)
        },
        "TopK" => |node| {
            let (mut kept, count) = (sizes(node, 0)?, sizes_of(&node.required_list("K", 1)?)?);
            let axis = node.axis(-1, kept.len())?;
            kept[axis] = *required(count.first(), "K")?;
            Ok(Outline { outputs: vec![kept; 2], ..Outline::default() })
        },
        "DepthToSpace" | "SpaceToDepth" => blocks,
        "RoiAlign" => |node| {
            let ([_, channels, ..], [regions, _]) = (fixed::<4>(node, 0)?, fixed(node, 1)?);
            let side = |name| node.int(name).map(|side| side.unwrap_or(1));
            sizes_of(&[regions as i64, channels as i64, side("output_height")?, side("output_width")?])
                .map(of_shape)
        },
        "GridSample" => |node| {
            let ([batch, channels, ..], [_, height, width, _]) = (fixed::<4>(node, 0)?, fixed(node, 1)?);
            Ok(of_shape(vec![batch, channels, height, width]))
        },
        _ => return None,
    })
}

fn of_shape(sizes: Vec<usize>) -> Outline {
    Outline { outputs: vec![sizes], products: Vec::new() }
}

fn sizes(node: &Node, index: usize) -> Result<Vec<usize>> {
    Ok(node.graph.sizes(node.input(index)?).to_vec())
}

fn fixed<const RANK: usize>(node: &Node, index: usize) -> Result<[usize; RANK]> {
    sizes(node, index)?
        .try_into()
        .map_err(|sizes| Error::Invalid(format!("{sizes:?} should have {RANK} axes")))
}

fn reduction(node: &Node, axes: &[usize]) -> Result<Outline> {
    let keeps = node.int("keepdims")? != Some(0);
    let size = |(axis, size)| if axes.contains(&axis) { keeps.then_some(1) } else { Some(size) };
    Ok(of_shape(sizes(node, 0)?.into_iter().enumerate().filter_map(size).collect()))
}

fn windowed(outer: &[usize], axes: &[ConvAxis]) -> Vec<usize> {
    outer.iter().take(2).copied().chain(axes.iter().map(ConvAxis::outputs)).collect()
}

fn convolution(node: &Node, weights: usize) -> Result<Outline> {
    let (weights, groups) = (sizes(node, weights)?, node.groups()?.max(1));
    let axes = convolution_axes(node, Some(weights.get(2..).unwrap_or_default()))?;
    let output = windowed(&[sizes(node, 0)?[0], weights[0]], &axes);
    let pixels = elements(&output)? / weights[0].max(1);
    let product = Product::new(weights[0] / groups, pixels, elements(&weights[1..])?).count(groups);
    Ok(Outline { outputs: vec![output], products: vec![product] })
}

/// Its GEMM is the one before col2im.
fn transposed_convolution(node: &Node) -> Result<Outline> {
    let (input, weights, groups) = (sizes(node, 0)?, sizes(node, 1)?, node.groups()?.max(1));
    let axes = transposed::axes(node, &weights)?;
    let output =
        [input[0], weights[1].saturating_mul(groups)].into_iter().chain(axes.iter().map(|axis| axis.outputs));
    let product = Product::new(elements(&weights[1..])?, elements(&input)? / input[1], input[1] / groups);
    Ok(Outline { outputs: vec![output.collect()], products: vec![product.count(groups)] })
}

fn matmul(node: &Node, second: usize) -> Result<Outline> {
    let (mut a, mut b) = (sizes(node, 0)?, sizes(node, second)?);
    for (sizes, flag) in [(&mut a, "transA"), (&mut b, "transB")] {
        if node.flag(flag)? {
            sizes.reverse();
        }
    }
    product(a, b, node.graph.constant(node.input(second)?).is_some())
}

/// A matrix of weights makes it a dense layer, whose m is its filters.
fn product(mut a: Vec<usize>, mut b: Vec<usize>, has_weights: bool) -> Result<Outline> {
    let n = if b.len() > 1 { b.pop() } else { None };
    let (k, depth, m) = (a.pop(), b.pop(), a.pop());
    require!(k == depth, "its inputs' inner sizes differ");
    let (batch, k) = (broadcast(&a, &b)?, required(k, "inner size")?);
    let (rows, columns, count) = (m.unwrap_or(1), n.unwrap_or(1), elements(&batch)?);
    let product = match has_weights && b.is_empty() {
        true => Product::new(columns, count * rows, k),
        false => Product::new(rows, columns, k).count(count),
    };
    Ok(Outline { outputs: vec![batch.into_iter().chain(m).chain(n).collect()], products: vec![product] })
}

/// A term's labels. The axes under an ellipsis are labelled from its end, with negative numbers.
fn labels(term: &str, under_ellipsis: usize) -> Vec<i64> {
    let letters = |text: &str| Vec::from_iter(text.bytes().map(i64::from));
    match term.split_once("...") {
        Some((before, after)) => {
            [letters(before), (-(under_ellipsis as i64)..0).collect(), letters(after)].concat()
        }
        None => letters(term),
    }
}

/// The operands are multiplied from left to right.
fn einsum(node: &Node) -> Result<Outline> {
    let equation = required(node.text("equation")?, "equation")?.replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let (mut extents, mut terms) = (BTreeMap::<i64, usize>::new(), Vec::new());
    for (index, term) in left.split(',').enumerate() {
        let sizes = sizes(node, index)?;
        let term = labels(term, (sizes.len() + 3).saturating_sub(term.len()));
        require!(term.len() == sizes.len(), "its equation does not fit an input of {sizes:?}");
        for (&label, size) in term.iter().zip(sizes) {
            extents.entry(label).and_modify(|extent| *extent = size.max(*extent)).or_insert(size);
        }
        terms.push(term);
    }
    let is_free =
        |&label: &i64| label < 0 || terms.iter().flatten().filter(|&&other| other == label).count() == 1;
    let implicit = || extents.keys().copied().filter(is_free).collect();
    let output: Vec<_> = right.map_or_else(implicit, |right| labels(right, extents.range(..0).count()));
    let (mut so_far, mut products) = (terms[0].clone(), Vec::new());
    for (at, next) in terms.iter().enumerate().skip(1) {
        let is_kept =
            |label: &i64| output.contains(label) || terms[at + 1..].iter().flatten().any(|x| x == label);
        let size = |role: [bool; 3]| {
            let has_role =
                |label: &i64| [so_far.contains(label), next.contains(label), is_kept(label)] == role;
            elements(&Vec::from_iter(
                extents.iter().filter(|(label, _)| has_role(label)).map(|(_, &size)| size),
            ))
        };
        let (m, n, k) = (size([true, false, true])?, size([false, true, true])?, size([true, true, false])?);
        products.extend((k > 1).then_some(Product::new(m, n, k).count(size([true; 3])?)));
        so_far = so_far.iter().chain(next).copied().filter(is_kept).collect();
    }
    let sizes = output.iter().map(|label| extents.get(label).copied()).collect();
    Ok(Outline { outputs: vec![required(sizes, "output's label")?], products })
}

/// `heads` name the attributes that count the queries' heads and the keys'. `past` is the input of earlier keys.
fn attention(node: &Node, heads: [&str; 2], past: usize) -> Result<Outline> {
    let by_head = |index: usize| match sizes(node, index)?[..] {
        [batch, tokens, width] => {
            let heads = required(node.int(heads[index.min(1)])?, "number of heads")?.max(1) as usize;
            Ok([batch, heads.min(width), tokens, width / heads])
        }
        _ => fixed(node, index),
    };
    let ([batch, heads, queries, depth], [_, key_heads, keys, _], [.., width]) =
        (by_head(0)?, by_head(1)?, by_head(2)?);
    let keys = keys + node.optional(past).map_or(Ok(0), |_| fixed::<4>(node, past).map(|sizes| sizes[2]))?;
    let output = match sizes(node, 0)?.len() {
        3 => vec![batch, queries, heads * width],
        _ => vec![batch, heads, queries, width],
    };
    let products = [Product::new(queries, keys, depth), Product::new(queries, width, keys)];
    Ok(Outline {
        outputs: vec![output, vec![batch, key_heads, keys, depth], vec![batch, key_heads, keys, width]],
        products: products.map(|product| product.count(batch * heads)).into(),
    })
}

/// Its GEMM is the projection of all steps, as for a layer that can run.
fn recurrent(node: &Node) -> Result<Outline> {
    let ([outer, inner, width], [directions, rows, hidden]) = (fixed(node, 0)?, fixed(node, 2)?);
    let (output, state) = match node.flag("layout")? {
        true => (vec![outer, inner, directions, hidden], vec![outer, directions, hidden]),
        false => (vec![outer, directions, inner, hidden], vec![directions, inner, hidden]),
    };
    let products = vec![Product::new(directions * rows, outer * inner, width)];
    Ok(Outline { outputs: vec![output, state.clone(), state], products })
}

fn blocks(node: &Node) -> Result<Outline> {
    let ([batch, channels, height, width], side) = (fixed(node, 0)?, node.int("blocksize")?.unwrap_or(0));
    require!((1..1 << 15).contains(&side), "its blocksize of {side} is out of range");
    let side = side as usize;
    Ok(of_shape(match node.stored.operator.as_str() {
        "DepthToSpace" => vec![batch, channels / side / side, height * side, width * side],
        _ => vec![batch, channels * side * side, height / side, width / side],
    }))
}

//! Networks that need no file. Their weights are seeded with He's initialisation, which keeps activations at a steady
//! scale through ReLUs.

use super::graph::{Graph, Id, elements};
use crate::error::Result;
use crate::problem::{Clamp, ConvAxis, Filters, Pooling, Tensor, Window};

/// Adds a network's layers after its input, and returns its output.
pub type Build = fn(&mut Graph, Id) -> Result<Id>;

/// Each network's name, its description, and the function that adds its layers.
pub const BUILT_IN: [(&str, &str, Build); 2] = [
    ("googlenet-net", "GoogLeNet from image to logits, with 5x5 branches and no LRN", googlenet),
    ("vgg16-net", "VGG-16 from image to logits, with its three dense layers", vgg16),
];

/// The filters of the 1x1, the 3x3 and its reduction, the 5x5 and its reduction, and the pool's projection, as in
/// table 1 of Szegedy et al., "Going deeper with convolutions".
const INCEPTIONS: [(&str, [usize; 6]); 9] = [
    ("3a", [64, 96, 128, 16, 32, 32]),
    ("3b", [128, 128, 192, 32, 96, 64]),
    ("4a", [192, 96, 208, 16, 48, 64]),
    ("4b", [160, 112, 224, 24, 64, 64]),
    ("4c", [128, 128, 256, 24, 64, 64]),
    ("4d", [112, 144, 288, 32, 64, 64]),
    ("4e", [256, 160, 320, 32, 128, 128]),
    ("5a", [256, 160, 320, 32, 128, 128]),
    ("5b", [384, 192, 384, 48, 128, 128]),
];

pub fn seeded_filters(sizes: &[usize], groups: usize, seed: u64) -> Result<Filters> {
    let fan_in = elements(sizes)? / sizes[0].max(1);
    let filters = Filters::new(Tensor::seeded(sizes, 2 * seed, (6.0 / fan_in as f32).sqrt()), groups)?;
    Ok(Filters { shifts: Tensor::seeded(&sizes[..1], 2 * seed + 1, 0.1).values(), ..filters })
}

fn window(net: &Graph, x: Id, taps: usize, stride: usize, padding: [usize; 2], rounds_up: bool) -> Window {
    let axis = |&inputs: &usize| ConvAxis { inputs, taps, stride, dilation: 1, padding, rounds_up };
    Window::of(&Vec::from_iter(net.sizes(x)[2..].iter().map(axis)))
}

fn linear(net: &mut Graph, name: &str, x: Id, window: Window, channels: usize) -> Result<Id> {
    let fan_in = net.sizes(x)[1] * window.taps();
    let filters = seeded_filters(&[channels, fan_in], 1, net.layers.len() as u64)?;
    net.name = name.into();
    net.convolve(x, window, filters)
}

fn convolve(net: &mut Graph, name: &str, x: Id, channels: usize, taps: usize, stride: usize) -> Result<Id> {
    let sums = linear(net, name, x, window(net, x, taps, stride, [taps / 2; 2], false), channels)?;
    net.clamp(sums, Clamp::RELU)
}

fn dense(net: &mut Graph, name: &str, x: Id, channels: usize) -> Result<Id> {
    let (images, fan_in) = (net.sizes(x)[0], net.sizes(x)[1..].iter().product());
    let flat = net.reshape(x, vec![images, fan_in])?;
    linear(net, name, flat, Window::whole(&[]), channels)
}

fn max_pool(net: &mut Graph, name: &str, x: Id, taps: usize, stride: usize) -> Result<Id> {
    let window = window(net, x, taps, stride, [if stride == 1 { taps / 2 } else { 0 }; 2], stride > 1);
    net.name = name.into();
    net.pool(x, window, Pooling::Max)
}

fn googlenet(net: &mut Graph, image: Id) -> Result<Id> {
    let mut x = convolve(net, "conv1", image, 64, 7, 2)?;
    x = max_pool(net, "pool1", x, 3, 2)?;
    x = convolve(net, "conv2.reduce", x, 64, 1, 1)?;
    x = convolve(net, "conv2", x, 192, 3, 1)?;
    for (module, [one, to_three, three, to_five, five, pool_projection]) in INCEPTIONS {
        if module.ends_with('a') {
            x = max_pool(net, &format!("pool.{module}"), x, 3, 2)?;
        }
        let named = |branch: &str| format!("{module}.{branch}");
        let mut branches = vec![convolve(net, &named("1x1"), x, one, 1, 1)?];
        for (taps, reduced, channels) in [(3, to_three, three), (5, to_five, five)] {
            let reduction = convolve(net, &named(&format!("{taps}x{taps}_reduce")), x, reduced, 1, 1)?;
            branches.push(convolve(net, &named(&format!("{taps}x{taps}")), reduction, channels, taps, 1)?);
        }
        let pooled = max_pool(net, &named("pool"), x, 3, 1)?;
        branches.push(convolve(net, &named("pool_proj"), pooled, pool_projection, 1, 1)?);
        x = net.concat(branches, 1)?;
    }
    net.name = "mean".into();
    x = net.reduce(x, &[2, 3], Pooling::Mean { counts_padding: false })?;
    dense(net, "fc", x, 1000)
}

fn vgg16(net: &mut Graph, mut x: Id) -> Result<Id> {
    for (stage, (layers, channels)) in (1..).zip([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)]) {
        for layer in 1..=layers {
            x = convolve(net, &format!("conv{stage}_{layer}"), x, channels, 3, 1)?;
        }
        x = max_pool(net, &format!("pool{stage}"), x, 2, 2)?;
    }
    for name in ["fc6", "fc7"] {
        x = dense(net, name, x, 4096)?;
        x = net.clamp(x, Clamp::RELU)?;
    }
    dense(net, "fc8", x, 1000)
}

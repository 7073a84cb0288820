//! MIOpenDriver's commands, which MIOpen logs with `MIOPEN_ENABLE_LOGGING_CMD=1`.

use super::convolution::Convolution;
use super::fields::{Fields, Spellings};
use super::{Call, miopen_rnn, usual_types};
use crate::net::Single;
use crate::problem::{Bias, Dtype, Gemm, Product, Slide, Window};
use crate::suite::Logger;

const DIRECTIONS: &Spellings = &["forw", "F"];
/// The input, window, pad, stride and dilation of the depth, the height and the width.
const AXES: [[&Spellings; 5]; 3] = [
    [&["in_d", "!"], &["fil_d", "@"], &["pad_d", "$"], &["conv_stride_d", "#"], &["dilation_d", "^"]],
    [&["in_h", "H"], &["fil_h", "y"], &["pad_h", "p"], &["conv_stride_h", "u"], &["dilation_h", "l"]],
    [&["in_w", "W"], &["fil_w", "x"], &["pad_w", "q"], &["conv_stride_w", "v"], &["dilation_w", "j"]],
];

/// What is not given has the driver's default.
pub fn call(command: &str) -> Result<Call, String> {
    let fields = Fields::of_command(command)?;
    let (kind, dtype) = kind_and_type(command.split_whitespace().nth(1).unwrap_or_default())?;
    let size = |names, default| fields.whole(names, Gemm::LARGEST_SIZE).map(|size| size.unwrap_or(default));
    // A mask, in which 1 is forward. 0 stands for all.
    if matches!(size(DIRECTIONS, 0)?, mask if mask != 0 && mask & 1 == 0) {
        return Err(format!("backward {} are not run", if kind == "conv" { "convolutions" } else { "RNNs" }));
    }
    let call = |products| Call {
        is_whole: fields.has(DIRECTIONS),
        ..Call::new(Logger::Miopen, products, usual_types(dtype))
    };
    if kind != "conv" {
        return Ok(Call { rnn: Some(miopen_rnn::seeded(&fields, kind == "rnn_seq")?), ..call(Vec::new()) });
    }
    match fields.text(&["mode", "m"]) {
        None | Some("conv") => {}
        Some("trans") => return Err("transposed convolutions are not run".into()),
        Some(_) => return Err("mode is neither conv nor trans".into()),
    }
    let spatial = match size(&["spatial_dim", "_"], 2)? {
        2 => &AXES[1..],
        3 => &AXES[..],
        _ => return Err("spatial_dim is neither 2 nor 3".into()),
    };
    let axes = spatial.iter().map(|&[input, window, pad, stride, dilation]| {
        Ok(Slide {
            inputs: size(input, 32)?,
            taps: size(window, 3)?,
            padding: [size(pad, 0)?; 2],
            stride: size(stride, 1)?,
            dilation: size(dilation, 1)?,
            rounds_up: false,
        })
    });
    let mut axes = axes.collect::<Result<Vec<_>, String>>()?;
    pad(&mut axes, fields.text(&["pad_mode", "z"]));
    let convolution = Convolution {
        images: size(&["batchsize", "n"], 100)?,
        channels: size(&["in_channels", "c"], 3)?,
        filters: size(&["out_channels", "k"], 32)?,
        groups: size(&["group_count", "g"], 1)?.max(1),
        axes: &axes,
    };
    let product =
        Product { bias: fields.is_on(&["bias", "b"]).then_some(Bias::PerRow), ..convolution.product()? };
    let Convolution { images, channels, filters, groups, .. } = convolution;
    let is_last = |names| fields.text(names).is_some_and(|layout| layout.eq_ignore_ascii_case("NHWC"));
    let (has_bias, are_channels_last) =
        (product.bias.is_some(), [is_last(&["in_layout", "I"]), is_last(&["out_layout", "O"])]);
    let single = |window| Single { images, channels, filters, groups, window, has_bias, are_channels_last };
    Ok(Call { convolution: (axes.len() == 2).then(|| single(Window::of(&axes))), ..call(vec![product]) })
}

fn kind_and_type(verb: &str) -> Result<(&'static str, Dtype), String> {
    let split =
        ["conv", "rnn_seq", "rnn"].into_iter().find_map(|kind| Some((kind, verb.strip_prefix(kind)?)));
    let (kind, suffix) = split.ok_or_else(|| format!("MIOpen's `{verb}` is not a convolution or an RNN"))?;
    let dtype = match suffix {
        "" => Dtype::F32,
        "bfp16" => Dtype::Bf16,
        "bfp8" => Dtype::Bf8,
        name => name.parse().map_err(|_| format!("MIOpen's `{verb}` has a type that is not run"))?,
    };
    Ok((kind, dtype))
}

/// As the driver does it: equally on both sides, and not at all if a window is dilated.
fn pad(axes: &mut [Slide], mode: Option<&str>) {
    if !(axes.iter().all(|axis| axis.dilation == 1) || axes.iter().all(|axis| axis.taps == 1)) {
        return;
    }
    for Slide { inputs, taps, padding, stride, .. } in axes {
        let last_step = inputs.checked_rem(*stride).filter(|&rest| rest != 0).unwrap_or(*stride);
        match mode {
            Some("same") => *padding = [taps.saturating_sub(last_step) / 2; 2],
            Some("valid") => *padding = [0; 2],
            _ => {}
        }
    }
}

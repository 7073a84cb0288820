//! MIOpenDriver's commands, which MIOpen logs with `MIOPEN_ENABLE_LOGGING_CMD=1`.

use std::sync::LazyLock;

use super::{
    CUT, Call, Command, CommandLine, Convolution, Ending, Fields, Flags, Format, LogLayer, Logger, Parsed,
    Spellings, miopen_rnn, usual_types,
};
use crate::harness::workload::origin::BACKWARD_PASSES;
use crate::net::SeededConvolution;
use crate::problem::{Activation, Bias, ConvAxis, Dtype, Gemm, Product, Window};

pub static DRIVER: Format = Format::Command(Command {
    has_verb: true,
    log_prefix: Some("Command [LogCmd"),
    tags: &[SEARCH_TAG, "[LogCmd"],
    ..Command::new("MIOpenDriver", &CONVOLUTION_FLAGS, read)
});

/// Marks a search for a kernel, which is not a call.
const SEARCH_TAG: &str = "[LogCmdFind";
const DIRECTIONS: &Spellings = &["forw", "F"];
/// For the depth, height and width in turn: the flags of the input size, window, padding, stride and dilation.
const AXES: [[&Spellings; 5]; 3] = [
    [&["in_d", "!"], &["fil_d", "@"], &["pad_d", "$"], &["conv_stride_d", "#"], &["dilation_d", "^"]],
    [&["in_h", "H"], &["fil_h", "y"], &["pad_h", "p"], &["conv_stride_h", "u"], &["dilation_h", "l"]],
    [&["in_w", "W"], &["fil_w", "x"], &["pad_w", "q"], &["conv_stride_w", "v"], &["dilation_w", "j"]],
];

/// The flags of `conv` and of the fused `CBAInfer`.
static CONVOLUTION_FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    Flags::new(
        "n c in_d? H W k fil_d? y x pad_d? p q conv_stride_d? u v dilation_d? l j spatial_dim? in_layout? fil_layout? \
         out_layout? m? g? F?",
        &["x", "q", "v", "j", "g"],
        "batchsize in_channels out_channels in_h in_w fil_h fil_w pad_h pad_w conv_stride_h conv_stride_w dilation_h \
         dilation_w ! @ $ # ^ _ group_count mode forw pad_mode z bias b pad_val r trans_output_pad_d trans_output_pad_h \
         trans_output_pad_w % Y X in_cast_type wei_cast_type out_cast_type U R T math_type M I f O tensor_vect Z \
         vector_length L iter i verify V verification_cache C time t wall w search s printconv P dump_output o in_data d \
         weights e in_bias a dout_data D solution S gpualloc G init_output_nan N tuning_policy & \
         fusion_mode J activMode bnMode alpha A beta B gamma dot_graph",
    )
});

fn read(command: CommandLine) -> Parsed {
    let layer = if command.tag == Some(SEARCH_TAG) { LogLayer::Auxiliary } else { LogLayer::Bench };
    // Nobody typed a line that has the logger's tag, so if it ends early it was cut.
    let is_logged = command.tag.is_some();
    let (verb, mut backward) = (command.text.split_whitespace().nth(1).unwrap_or_default(), None);
    let call = command.fields.and_then(|fields| {
        let (kind, dtype) = kind_and_type(verb, &fields)?;
        let unless_cut = |call: Call| {
            if is_logged && call.ending != Ending::Complete { Err(CUT.into()) } else { Ok(call) }
        };
        let mut call = match kind {
            "conv" => convolution(&fields, dtype),
            "rnn" | "rnn_seq" => miopen_rnn::call(&fields, dtype, kind == "rnn_seq", fields.has(DIRECTIONS)),
            _ => return fused(&fields, dtype, kind == "CAInfer").and_then(unless_cut),
        }
        .and_then(unless_cut);
        // A mask: 1 is forward, 2 and 4 are the gradients of the data and of the weights, and 0 stands for all.
        let passes = match fields.integer(DIRECTIONS, 7)? {
            // A line that is cut before its mask is one call.
            None if call.is_err() => 1,
            None | Some(0) => 7,
            Some(mask) => mask,
        };
        let why =
            if kind == "conv" { "backward convolutions are not run" } else { "backward RNNs are not run" };
        backward = Some(((passes >> 1).count_ones().into(), why)).filter(|&(count, _)| count > 0);
        if passes & 1 == 0 {
            backward = backward.map(|(count, why)| (count - 1, why)).filter(|&(count, _)| count > 0);
            return Err(why.into());
        }
        call.iter_mut().for_each(|call| call.dropped.extend(backward.map(|_| BACKWARD_PASSES.into())));
        call
    });
    Parsed { backward, ..Parsed::new(Logger::Miopen, layer, call) }
}

fn kind_and_type(verb: &str, fields: &Fields) -> Result<(&'static str, Dtype), String> {
    let kinds = ["conv", "rnn_seq", "rnn", "CBAInfer", "CAInfer"];
    let named = kinds.into_iter().find_map(|kind| Some((kind, verb.strip_prefix(kind)?)));
    // For some fusions the logger leaves the verb out, all but its type.
    let unnamed = fields.has(&["J"]).then_some(("CBAInfer", if verb.starts_with('-') { "" } else { verb }));
    let (kind, suffix) =
        named.or(unnamed).ok_or_else(|| format!("MIOpen's `{verb}` is not a convolution or an RNN"))?;
    let dtype = match suffix {
        "" => Dtype::F32,
        "bfp16" => Dtype::Bf16,
        "bfp8" => Dtype::Bf8,
        name => name.parse().map_err(|_| format!("MIOpen's `{verb}` has a type that is not run"))?,
    };
    Ok((kind, dtype))
}

fn convolution(fields: &Fields, dtype: Dtype) -> Result<Call, String> {
    let (ending, mut dropped) = CONVOLUTION_FLAGS.check(fields, fields.has(DIRECTIONS))?;
    match fields.text(&["mode", "m"]) {
        None | Some("conv") => {}
        Some("trans") => return Err("transposed convolutions are not run".into()),
        Some(_) => return Err("mode is neither conv nor trans".into()),
    }
    for names in [["in_cast_type", "U"], ["wei_cast_type", "R"], ["out_cast_type", "T"], ["tensor_vect", "Z"]]
    {
        let given = fields.text(&names).filter(|value| !["-1", "0"].contains(value));
        dropped.extend(given.map(|value| Fields::setting(names[0], value)));
    }
    let allows_tf32 = dtype == Dtype::F32 && fields.text(&["math_type", "M"]) == Some("0");
    let dtype = if allows_tf32 { Dtype::Tf32 } else { dtype };
    let call = with_epilogue(fields, dtype, 100, [fields.is_on(&["bias", "b"]), false])?;
    Ok(Call { ending, dropped, ..call })
}

/// A convolution with any of a bias, batch normalisation and an activation.
fn fused(fields: &Fields, dtype: Dtype, has_no_bias: bool) -> Result<Call, String> {
    let (ending, mut dropped) = CONVOLUTION_FLAGS.check(fields, fields.has(&["g", "group_count", "t"]))?;
    let mode = fields.integer(&["fusion_mode", "F", "J"], 6)?.unwrap_or(if has_no_bias { 5 } else { 0 });
    if mode == 2 {
        return Err("batch normalisation alone is not a convolution".into());
    }
    dropped.extend([0, 1, 3].contains(&mode).then(|| "batch normalisation".into()));
    let activation = if [3, 6].contains(&mode) { Some("0") } else { fields.text(&["activMode", "m"]) };
    match activation {
        Some("0" | "3") => {}
        Some(other) => dropped.push(Fields::setting("activMode", other)),
        None => dropped.push("an activation that MIOpen does not log".into()),
    }
    let call = with_epilogue(fields, dtype, 32, [[0, 4, 6].contains(&mode), activation == Some("3")])?;
    Ok(Call { ending, dropped, ..call })
}

/// The batch size comes first in a logged line, so no cut can lose it. It is the one size that may take a default.
fn with_epilogue(
    fields: &Fields,
    dtype: Dtype,
    default_images: usize,
    [has_bias, has_relu]: [bool; 2],
) -> Result<Call, String> {
    let size_or = |names, default| fields.integer(names, Gemm::MAX_SIZE).map(|size| size.unwrap_or(default));
    let spatial = match size_or(&["spatial_dim", "_"], 2)? {
        2 => &AXES[1..],
        3 => &AXES[..],
        _ => return Err("spatial_dim is neither 2 nor 3".into()),
    };
    let axes = spatial.iter().map(|&[input, window, pad, stride, dilation]| {
        Ok(ConvAxis {
            inputs: fields.size(input)?,
            taps: fields.size(window)?,
            padding: [size_or(pad, 0)?; 2],
            stride: size_or(stride, 1)?,
            dilation: size_or(dilation, 1)?,
            rounds_up: false,
        })
    });
    let mut axes = axes.collect::<Result<Vec<_>, String>>()?;
    pad(&mut axes, fields.text(&["pad_mode", "z"]));
    let (images, groups) =
        (size_or(&["batchsize", "n"], default_images)?, size_or(&["group_count", "g"], 1)?.max(1));
    let (channels, filters) = (fields.size(&["in_channels", "c"])?, fields.size(&["out_channels", "k"])?);
    let product = Product {
        bias: has_bias.then_some(Bias::PerRow),
        activation: has_relu.then_some(Activation::Relu),
        ..Convolution { images, channels, filters, groups, axes: &axes }.product()?
    };
    let is_nhwc = |names| fields.text(names).is_some_and(|layout| layout.eq_ignore_ascii_case("NHWC"));
    let are_channels_last = [is_nhwc(&["in_layout", "I"]), is_nhwc(&["out_layout", "O"])];
    let convolution = (axes.len() == 2).then(|| {
        let window = Window::of(&axes);
        SeededConvolution { images, channels, filters, groups, window, has_bias, has_relu, are_channels_last }
    });
    Ok(Call { convolution, ..Call::new(vec![product], usual_types(dtype)) })
}

/// Applies `pad_mode` as the driver does: equally on both sides, and not at all if a window is dilated.
fn pad(axes: &mut [ConvAxis], mode: Option<&str>) {
    if !(axes.iter().all(|axis| axis.dilation == 1) || axes.iter().all(|axis| axis.taps == 1)) {
        return;
    }
    for ConvAxis { inputs, taps, padding, stride, .. } in axes {
        let remainder = inputs.checked_rem(*stride).filter(|&rest| rest != 0).unwrap_or(*stride);
        match mode {
            Some("same") => *padding = [taps.saturating_sub(remainder) / 2; 2],
            Some("valid") => *padding = [0; 2],
            _ => {}
        }
    }
}

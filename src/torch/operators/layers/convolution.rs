//! Convolutions of images, plain and transposed, and their gradients.

use std::ptr;

use super::products::{dtype, strided};
use crate::error::Result;
use crate::torch::operators::checks::require_sizes;
use crate::torch::operators::operator::{Operator, direct};
use crate::torch::strided::{Convolution, Pass};
use crate::torch::{Call, Map, Operand, Tensor};

pub const OPERATORS: &[Operator] = &[
    direct("convolution(out input filters bias stride padding dilation is_transposed groups)", forward),
    direct(
        "convolution_backward(grad_input grad_filters grad input stride padding dilation is_transposed groups filters)",
        backward,
    ),
];

/// A transposed convolution is a plain one with its input and output swapped.
fn convolve(call: &Call, [input, filters, output]: [&Tensor; 3], bias: *const u8, pass: Pass) -> Result<()> {
    let (input, output, pass) = match pass {
        _ if !call.is_set(7)? => (input, output, pass),
        Pass::Forward => (output, input, Pass::BackwardData),
        Pass::BackwardData => (output, input, Pass::Forward),
        Pass::BackwardFilter => (output, input, pass),
    };
    let convolution = Convolution {
        input: strided(input)?,
        filters: strided(filters)?,
        output: strided(output)?,
        stride: call.per_axis(4)?,
        padding: call.per_axis(5)?,
        dilation: call.per_axis(6)?,
        groups: call.integer(8)? as usize,
        bias,
    };
    // SAFETY: these are the device's tensors, the result is newly allocated, and `forward` has checked the bias.
    unsafe { call.context.gemm.convolve(dtype([input, filters, output])?, &convolution, pass) }
}

fn forward(call: &Call) -> Result<()> {
    let [out, input, filters] = call.tensors(0)?;
    let Some(bias) = call.maybe_tensor(3)? else {
        return convolve(call, [input, filters, out], ptr::null(), Pass::Forward);
    };
    dtype([out, bias])?;
    require_sizes("the bias", bias, &[strided::<4>(out)?.sizes[1]])?;
    if bias.is_dense() && !call.is_set(7)? {
        return convolve(call, [input, filters, out], bias.start, Pass::Forward);
    }
    convolve(call, [input, filters, out], ptr::null(), Pass::Forward)?;
    let inputs = [Operand::Tensor(out), Operand::Tensor(&bias.with_trailing_axes(2))];
    call.context.map(&Map::new("out", "sum bias", "sum + bias"), out.ty, out, &inputs)
}

fn backward(call: &Call) -> Result<()> {
    let ([grad, input], filters) = (call.tensors(2)?, call.tensor(9)?);
    if let Ok(grad_input) = call.tensor(0) {
        convolve(call, [grad_input, filters, grad], ptr::null(), Pass::BackwardData)?;
    }
    if let Ok(grad_filters) = call.tensor(1) {
        convolve(call, [input, grad_filters, grad], ptr::null(), Pass::BackwardFilter)?;
    }
    Ok(())
}

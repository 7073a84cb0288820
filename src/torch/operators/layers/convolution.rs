//! Convolutions of images, plain and transposed, and their gradients.

use std::ptr;

use super::products::{dtype, strided};
use super::require_sizes;
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand;
use crate::torch::operators::{Operator, direct};
use crate::torch::strided::{Convolution, Unknown};
use crate::torch::view::Tensor;

pub const OPERATORS: &[Operator] = &[
    direct("convolution(out input filters bias stride padding dilation is_transposed groups)", forward),
    direct(
        "convolution_backward(grad_input grad_filters grad input stride padding dilation is_transposed groups filters)",
        backward,
    ),
];

/// A transposed convolution is a plain one whose input and output have changed places.
fn convolve(
    call: &Call,
    [input, filters, output]: [&Tensor; 3],
    bias: *const u8,
    unknown: Unknown,
) -> Result<()> {
    let (input, output, unknown) = match unknown {
        _ if !call.is_set(7)? => (input, output, unknown),
        Unknown::Output => (output, input, Unknown::Input),
        Unknown::Input => (output, input, Unknown::Output),
        Unknown::Filters => (output, input, unknown),
    };
    let convolution = Convolution {
        input: strided(input)?,
        filters: strided(filters)?,
        output: strided(output)?,
        stride: call.each(4)?,
        padding: call.each(5)?,
        dilation: call.each(6)?,
        groups: call.integer(8)? as usize,
        bias,
    };
    // SAFETY: these are tensors of the device, the unknown is new, and `forward` has checked the bias.
    unsafe { call.context.multiplier.convolve(dtype([input, filters, output])?, &convolution, unknown) }
}

fn forward(call: &Call) -> Result<()> {
    let [out, input, filters] = call.tensors(0)?;
    let Some(bias) = call.maybe_tensor(3)? else {
        return convolve(call, [input, filters, out], ptr::null(), Unknown::Output);
    };
    dtype([out, bias])?;
    require_sizes("the bias", bias, &[strided::<4>(out)?.sizes[1]])?;
    if bias.is_dense() && !call.is_set(7)? {
        return convolve(call, [input, filters, out], bias.start, Unknown::Output);
    }
    convolve(call, [input, filters, out], ptr::null(), Unknown::Output)?;
    let inputs = [Operand::Tensor(out), Operand::Tensor(&bias.followed_by(2))];
    call.context.map(&Map::new("out", "sum bias", "sum + bias"), out.ty, out, &inputs)
}

fn backward(call: &Call) -> Result<()> {
    let ([grad, input], filters) = (call.tensors(2)?, call.tensor(9)?);
    if let Ok(grad_input) = call.tensor(0) {
        convolve(call, [grad_input, filters, grad], ptr::null(), Unknown::Input)?;
    }
    if let Ok(grad_filters) = call.tensor(1) {
        convolve(call, [input, grad_filters, grad], ptr::null(), Unknown::Filters)?;
    }
    Ok(())
}

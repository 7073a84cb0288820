//! Activation functions, and their gradients.

use super::checks::{require, unsupported};
use super::operator::{Operator, chosen, fixed};
use super::pointwise::Domain::*;
use super::pointwise::{Formula, if_they_fit};
use crate::error::Result;
use crate::torch::Call;

pub const OPERATORS: &[Operator] = &[
    fixed("relu(self)", Numbers, "self < 0 ? 0 : self"),
    fixed("threshold(self | threshold value)", Numbers, "self <= threshold ? value : self"),
    fixed("threshold_backward(grad_output self | threshold)", Numbers, "self <= threshold ? 0 : grad_output"),
    chosen("hardtanh(self | min_val max_val)", |call| {
        if_they_fit(call, &[1, 2], (Numbers, "minimum(maximum(self, min_val), max_val)"))
    }),
    fixed(
        "hardtanh_backward(grad_output self | min_val max_val)",
        Reals,
        "self <= min_val || self >= max_val ? 0 : grad_output",
    ),
    fixed("leaky_relu(self | negative_slope)", Reals, "self > 0 ? self : self * negative_slope"),
    chosen("leaky_relu_backward(grad_output self | negative_slope self_is_result)", |call| {
        require_known_sign(call, 2, 3)?;
        Ok((Reals, "self > 0 ? grad_output : grad_output * negative_slope"))
    }),
    fixed("_prelu_kernel(self weight)", Reals, "self > 0 ? self : self * weight"),
    fixed(
        "elu(self | alpha scale input_scale)",
        Reals,
        "self > 0 ? self * scale : expm1(self * input_scale) * alpha * scale",
    ),
    chosen("elu_backward(grad_output self_or_result | alpha is_result scale input_scale)", |call| {
        require_known_sign(call, 2, 3)?;
        let statements = "const T x = self_or_result, saturation = alpha * scale;
            const T slope_below = input_scale * (is_result != 0 ? x + saturation : saturation * exp(x * input_scale));
            out = grad_output * (x <= 0 ? slope_below : scale);";
        Ok((Reals, statements))
    }),
    fixed("sigmoid(self)", ToReal, "sigmoid(self)"),
    fixed("sigmoid_backward(grad_output output)", Reals, "grad_output * (1 - output) * output"),
    fixed("tanh_backward(grad_output output)", Reals, "grad_output * (1 - output * output)"),
    fixed(
        "logit(self | eps)",
        ToReal,
        "const T p = !has_eps || eps < 0 ? self : self < eps ? eps : self > 1 - eps ? 1 - eps : self;
        out = log(p / (1 - p));",
    ),
    fixed(
        "logit_backward(grad_output self | eps)",
        Reals,
        "const bool clamps = has_eps && eps >= 0; const T edge = clamps ? eps : 0;
        out = self < edge || self > 1 - edge ? (clamps ? 0 : NAN) : grad_output / (self * (1 - self));",
    ),
    chosen("gelu(self | approximate)", |call| {
        gelu(call.text(1)?, "self * normal_cdf(self)", "self * tanh_cdf(self)")
    }),
    chosen("gelu_backward(grad_output self | approximate)", |call| {
        let by_tanh = "const T p = tanh_cdf(self); out = grad_output * (p + self * p * (1 - p) * tanh_cdf_slope(self));";
        gelu(call.text(2)?, "grad_output * (normal_cdf(self) + self * normal_density(self))", by_tanh)
    }),
    fixed("silu(self)", Reals, "self * sigmoid(self)"),
    fixed(
        "silu_backward(grad_output self)",
        Reals,
        "const T p = sigmoid(self); out = grad_output * p * (1 + self * (1 - p));",
    ),
    fixed("mish(self)", Reals, "self * tanh(softplus(self))"),
    fixed(
        "mish_backward(grad_output self)",
        Reals,
        "const T gate = tanh(softplus(self)); out = grad_output * (gate + self * sigmoid(self) * (1 - gate * gate));",
    ),
    fixed(
        "softplus(self | beta threshold)",
        Reals,
        "self * beta > threshold ? self : softplus(self * beta) / beta",
    ),
    fixed(
        "softplus_backward(grad_output self | beta threshold)",
        Reals,
        "self * beta > threshold ? grad_output : grad_output * sigmoid(self * beta)",
    ),
    fixed("hardsigmoid(self)", Reals, "minimum(maximum(self + 3, 0), 6) / 6"),
    fixed("hardsigmoid_backward(grad_output self)", Reals, "self > -3 && self < 3 ? grad_output / 6 : 0"),
    fixed("hardswish(self)", Reals, "self * minimum(maximum(self + 3, 0), 6) / 6"),
    fixed(
        "hardswish_backward(grad_output self)",
        Reals,
        "self <= -3 ? 0 : self < 3 ? grad_output * (self / 3 + REAL(0.5)) : grad_output",
    ),
    fixed("hardshrink(self | lambd)", Reals, "fabs(self) <= lambd ? 0 : self"),
    fixed("hardshrink_backward(grad_out self | lambd)", Reals, "fabs(self) <= lambd ? 0 : grad_out"),
    chosen("softshrink(self | lambd)", |call| {
        require(call.real(1)? >= 0.0, "`lambd` must not be negative")?;
        Ok((Reals, "fabs(self) <= lambd ? 0 : self - copysign(lambd, self)"))
    }),
    fixed("softshrink_backward(grad_output self | lambd)", Reals, "fabs(self) <= lambd ? 0 : grad_output"),
    fixed("native_dropout_backward(grad_output | mask scale)", Reals, "grad_output * mask * scale"),
];

/// The gradient needs the input's sign, which the result of an in-place call has lost if the slope is negative.
fn require_known_sign(call: &Call, slope: usize, is_result: usize) -> Result<()> {
    let holds = !call.is_set(is_result)? || call.real(slope)? >= 0.0;
    require(holds, "with a negative slope, the in-place form has no gradient")
}

fn gelu(approximate: &str, exact: &'static str, by_tanh: &'static str) -> Result<Formula> {
    match approximate {
        "none" => Ok((Reals, exact)),
        "tanh" => Ok((Reals, by_tanh)),
        other => unsupported(format!("`{other}` is not a valid approximation")),
    }
}

//! Pointwise arithmetic, comparisons and functions.

use super::checks::{require, unsupported};
use super::operator::{Operator, chosen, fixed};
use super::pointwise::Domain::*;
use super::pointwise::{Formula, if_they_fit};
use crate::error::Result;
use crate::torch::{Call, Scalar, Tensor, Type, Value};

const SHIFT_LEFT: &str = "shifts_all_out(other) ? 0 : (ulong)self << other";
const SHIFT_RIGHT: &str = "shifts_all_out(other) ? -(self < 0) : self >> other";
const SIGN: &str = "(self > 0) - (self < 0)";

pub const OPERATORS: &[Operator] = &[
    chosen("add(self other | alpha)", |call| scaled(call, (Any, "self + alpha * other"))),
    chosen("sub(self other | alpha)", |call| difference(call, "self - alpha * other")),
    chosen("rsub(self other | alpha)", |call| difference(call, "other - alpha * self")),
    fixed("mul(self other)", Any, "self * other"),
    fixed("div(self other)", ToReal, "self / other"),
    chosen("div(self other | rounding_mode)", rounded_division),
    chosen("floor_divide(self other)", |call| dividing(call, FLOORED_QUOTIENT)),
    chosen("remainder(self other)", |call| dividing(call, FLOORED_REMAINDER)),
    chosen("fmod(self other)", |call| dividing(call, TRUNCATED_REMAINDER)),
    chosen("pow(self exponent)", power),
    fixed("addcmul(self tensor1 tensor2 | value)", Numbers, "self + value * tensor1 * tensor2"),
    fixed("addcdiv(self tensor1 tensor2 | value)", Reals, "self + value * tensor1 / tensor2"),
    // The two forms make the result exact at weights of 0 and 1.
    fixed(
        "lerp(self end weight)",
        Reals,
        "fabs(weight) < REAL(0.5) ? self + weight * (end - self) : end - (end - self) * (1 - weight)",
    ),
    fixed("neg(self)", Numbers, "-self"),
    fixed("abs(self)", Numbers, "magnitude(self)"),
    fixed("sign(self)", Any, SIGN),
    fixed("sgn(self)", Any, SIGN),
    chosen("ceil(self)", |call| rounding(call, "ceil(self)")),
    chosen("floor(self)", |call| rounding(call, "floor(self)")),
    chosen("round(self)", |call| rounding(call, "rint(self)")),
    chosen("trunc(self)", |call| rounding(call, "trunc(self)")),
    fixed("frac(self)", Reals, "self - trunc(self)"),
    // Selection.
    fixed("maximum(self other)", Any, "maximum(self, other)"),
    fixed("minimum(self other)", Any, "minimum(self, other)"),
    fixed("fmax(self other)", Any, "other != other || self > other ? self : other"),
    fixed("fmin(self other)", Any, "other != other || self < other ? self : other"),
    chosen("clamp(self min max)", clamp),
    chosen("clamp_min(self min)", |call| if_they_fit(call, &[1], (Numbers, "maximum(self, min)"))),
    chosen("clamp_max(self max)", |call| if_they_fit(call, &[1], (Numbers, "minimum(self, max)"))),
    chosen("where(self other | condition)", |call| masked(call, 2, (Any, "condition != 0 ? self : other"))),
    chosen("masked_fill(self | mask value)", masked_fill),
    fixed("heaviside(self values)", Any, "self == 0 ? values : self > 0"),
    chosen("nan_to_num(self | nan posinf neginf)", nan_to_num),
    // Predicates.
    fixed("eq(self other)", Predicate, "self == other"),
    fixed("ne(self other)", Predicate, "self != other"),
    fixed("lt(self other)", Predicate, "self < other"),
    fixed("le(self other)", Predicate, "self <= other"),
    fixed("gt(self other)", Predicate, "self > other"),
    fixed("ge(self other)", Predicate, "self >= other"),
    fixed("isnan(self)", Predicate, "self != self"),
    fixed("isposinf(self)", Predicate, "IS_REAL && self == HIGHEST"),
    fixed("isneginf(self)", Predicate, "IS_REAL && self == LOWEST"),
    chosen("signbit(self)", |call| {
        Ok((Predicate, if call.promoted.is_real() { "signbit(self)" } else { "self < 0" }))
    }),
    fixed("logical_not(self)", Predicate, "self == 0"),
    fixed("logical_and(self other)", Predicate, "(self != 0) & (other != 0)"),
    fixed("logical_or(self other)", Predicate, "(self != 0) | (other != 0)"),
    fixed("logical_xor(self other)", Predicate, "(self != 0) ^ (other != 0)"),
    // Bits.
    fixed("bitwise_not(self)", Bits, "IS_BOOL ? !self : ~self"),
    fixed("bitwise_and(self other)", Bits, "self & other"),
    fixed("bitwise_or(self other)", Bits, "self | other"),
    fixed("bitwise_xor(self other)", Bits, "self ^ other"),
    fixed("bitwise_left_shift(self other)", Integers, SHIFT_LEFT),
    fixed("__lshift__(self other)", Integers, SHIFT_LEFT),
    fixed("__ilshift__(self other)", Integers, SHIFT_LEFT),
    fixed("bitwise_right_shift(self other)", Integers, SHIFT_RIGHT),
    fixed("__rshift__(self other)", Integers, SHIFT_RIGHT),
    fixed("__irshift__(self other)", Integers, SHIFT_RIGHT),
    // Functions.
    fixed("reciprocal(self)", ToReal, "1 / self"),
    fixed("sqrt(self)", ToReal, "sqrt(self)"),
    fixed("rsqrt(self)", ToReal, "rsqrt(self)"),
    fixed("exp(self)", ToReal, "exp(self)"),
    fixed("exp2(self)", ToReal, "exp2(self)"),
    fixed("expm1(self)", ToReal, "expm1(self)"),
    fixed("log(self)", ToReal, "log(self)"),
    fixed("log2(self)", ToReal, "log2(self)"),
    fixed("log10(self)", ToReal, "log10(self)"),
    fixed("log1p(self)", ToReal, "log1p(self)"),
    fixed("sin(self)", ToReal, "sin(self)"),
    fixed("cos(self)", ToReal, "cos(self)"),
    fixed("tan(self)", ToReal, "tan(self)"),
    fixed("asin(self)", ToReal, "asin(self)"),
    fixed("acos(self)", ToReal, "acos(self)"),
    fixed("atan(self)", ToReal, "atan(self)"),
    fixed("sinh(self)", ToReal, "sinh(self)"),
    fixed("cosh(self)", ToReal, "cosh(self)"),
    fixed("tanh(self)", ToReal, "tanh(self)"),
    fixed("asinh(self)", ToReal, "asinh(self)"),
    fixed("acosh(self)", ToReal, "acosh(self)"),
    fixed("atanh(self)", ToReal, "atanh(self)"),
    fixed("sinc(self)", ToReal, "self == 0 ? 1 : sinpi(self) / (REAL(3.14159265358979324) * self)"),
    fixed("erf(self)", ToReal, "erf(self)"),
    fixed("erfc(self)", ToReal, "erfc(self)"),
    fixed("erfinv(self)", ToReal, "inverse_erf(self)"),
    fixed("lgamma(self)", ToReal, "lgamma(self)"),
    fixed("atan2(self other)", ToReal, "atan2(self, other)"),
    fixed("hypot(self other)", Reals, "hypot(self, other)"),
    fixed("copysign(self other)", ToReal, "copysign(self, other)"),
    fixed("xlogy(self other)", ToReal, "self == 0 && other == other ? 0 : self * log(other)"),
    fixed("special_xlog1py(self other)", ToReal, "self == 0 && other == other ? 0 : self * log1p(other)"),
    fixed(
        "logaddexp(self other)",
        Reals,
        "isinf(self) && self == other ? self : maximum(self, other) + log1p(exp(-fabs(self - other)))",
    ),
];

fn scaled(call: &Call, formula: Formula) -> Result<Formula> {
    match call.scalar(2)? {
        Scalar::Real(_) if !call.promoted.is_real() => unsupported("integers cannot be scaled by a real"),
        Scalar::Flag(_) if call.promoted != Type::Bool => unsupported("only bools can be scaled by a bool"),
        _ => Ok(formula),
    }
}

fn difference(call: &Call, expression: &'static str) -> Result<Formula> {
    let is_bool = |value: &Value| match value {
        Value::Tensor(tensor) => tensor.ty == Type::Bool,
        other => matches!(other, Value::Scalar(Scalar::Flag(_))),
    };
    if call.values.iter().take(2).any(is_bool) {
        return unsupported("bools cannot be subtracted");
    }
    scaled(call, (Numbers, expression))
}

/// A division's statements without and with a check for an integer divisor of zero.
macro_rules! division {
    ($function:literal) => {
        [
            concat!($function, "(self, other)"),
            concat!("if (other == 0) FAIL(DIVISION_BY_ZERO); out = ", $function, "(self, other);"),
        ]
    };
}

const FLOORED_QUOTIENT: [&str; 2] = division!("floored_quotient");
const TRUNCATED_QUOTIENT: [&str; 2] = division!("truncated_quotient");
const FLOORED_REMAINDER: [&str; 2] = division!("floored_remainder");
const TRUNCATED_REMAINDER: [&str; 2] = division!("truncated_remainder");

fn dividing(call: &Call, [plain, checked]: [&'static str; 2]) -> Result<Formula> {
    let is_safe =
        call.promoted.is_real() || call.number(1).is_some_and(|divisor| divisor.integer() as u8 != 0);
    Ok((Numbers, if is_safe { plain } else { checked }))
}

fn rounded_division(call: &Call) -> Result<Formula> {
    match call.values.get(2) {
        Some(Value::Text("floor")) => dividing(call, FLOORED_QUOTIENT),
        Some(Value::Text("trunc")) => dividing(call, TRUNCATED_QUOTIENT),
        Some(Value::Text(other)) => unsupported(format!("`{other}` is not a rounding mode")),
        _ => Ok((ToReal, "self / other")),
    }
}

fn power(call: &Call) -> Result<Formula> {
    let expression = match (call.number(1).map(Scalar::real), call.promoted.is_real()) {
        (Some(..0.0), false) => return unsupported("integers have no negative powers"),
        (Some(1.0), _) => "self",
        (Some(2.0), _) => "self * self",
        (Some(3.0), _) => "self * self * self",
        (Some(0.5), true) => "sqrt(self)",
        (Some(-0.5), true) => "rsqrt(self)",
        (Some(-1.0), true) => "1 / self",
        (Some(-2.0), true) => "1 / (self * self)",
        _ => "power(self, exponent)",
    };
    if_they_fit(call, &[1], (Numbers, expression))
}

fn rounding(call: &Call, expression: &'static str) -> Result<Formula> {
    Ok((Numbers, if call.promoted.is_real() { expression } else { "self" }))
}

fn clamp(call: &Call) -> Result<Formula> {
    let is_bounded = call.values.iter().skip(1).take(2).any(|bound| !matches!(bound, Value::None));
    require(is_bounded, "at least one of `min` and `max` must be given")?;
    let statements = "const T floored = has_min ? maximum(self, min) : self; out = has_max ? minimum(floored, max) : floored;";
    if_they_fit(call, &[1, 2], (Numbers, statements))
}

fn masked(call: &Call, mask: usize, formula: Formula) -> Result<Formula> {
    match call.values.get(mask) {
        Some(Value::Tensor(Tensor { ty: Type::Bool, .. }) | Value::Scalar(Scalar::Flag(_))) => Ok(formula),
        _ => unsupported("the mask is not of bools"),
    }
}

fn masked_fill(call: &Call) -> Result<Formula> {
    let is_single = !matches!(call.values.get(2), Some(Value::Tensor(value)) if !value.sizes.is_empty());
    require(is_single, "the value must be a number, or a tensor without dimensions")?;
    if_they_fit(call, &[2], masked(call, 1, (Any, "mask != 0 ? value : self"))?)
}

fn nan_to_num(call: &Call) -> Result<Formula> {
    macro_rules! up_to {
        ($max_finite:literal) => {
            concat!(
                "const T max_finite = ",
                $max_finite,
                ";
                out = self == INFINITY ? (has_posinf ? posinf : max_finite) : self;
                out = self == -INFINITY ? (has_neginf ? neginf : -max_finite) : out;
                out = self != self ? nan : out;"
            )
        };
    }
    let statements = match call.promoted {
        Type::F16 => up_to!("0x1.ffcp15f"),
        Type::Bf16 => up_to!("0x1.fep127f"),
        Type::F32 => up_to!("FLT_MAX"),
        Type::F64 => up_to!("DBL_MAX"),
        _ => "self",
    };
    Ok((Any, statements))
}

//! Operators that draw random numbers. An element's value depends on its logical index, not on the layout.

use super::checks::{only_real, require, unsupported};
use super::operator::{Operator, direct, random};
use crate::error::Result;
use crate::torch::Operand::{self, Absent, Long};
use crate::torch::{Call, Map, Scalar, Type, Value};

pub const OPERATORS: &[Operator] = &[
    random("uniform_(self | from to)", uniform),
    random("normal_(self | mean std)", |call| {
        require(call.real(2)? >= 0.0, "`std` must not be negative")?;
        reals(call, "a + b * NORMAL")
    }),
    random("log_normal_(self | mean std)", |call| {
        require(call.real(2)? > 0.0, "`std` must be positive")?;
        reals(call, "exp(a + b * NORMAL)")
    }),
    random("cauchy_(self | median sigma)", |call| {
        require(call.real(2)? > 0.0, "`sigma` must be positive")?;
        reals(call, "a + b * tanpi(UNIFORM_OPEN(0) - REAL(0.5))")
    }),
    random("exponential_(self | lambd)", |call| {
        require(call.real(1)? > 0.0, "`lambd` must be positive")?;
        reals(call, "-log(UNIFORM_OPEN(0)) / a")
    }),
    random("bernoulli_(self | p)", bernoulli),
    random("random_(self)", |call| integers(call, 0, None)),
    random("random_(self | to)", |call| integers(call, 0, Some(call.integer(1)?))),
    random("random_(self | from to)", |call| {
        integers(call, call.integer(1)?, call.number(2).map(Scalar::integer))
    }),
    direct("dropout(out mask source keep seed draws)", dropout),
];

/// Runs `body`, which calls the distribution's parameters `a`, `b` and `c`. The call's last two arguments are
/// the generator's seed and counter.
fn draw(call: &Call, ty: Type, mask: Operand, body: &'static str, [a, b, c]: [Operand; 3]) -> Result<()> {
    let map = Map::new("out mask", "a b c seed draws index", body)
        .with(include_str!("../../../opencl/tensor/random.cl"));
    let state = |from_end| call.integer(call.values.len().saturating_sub(from_end)).map(Long);
    let inputs = [a, b, c, state(2)?, state(1)?, Operand::Index];
    call.context.map_over(&map, ty, &call.tensor(0)?.sizes, &[call.operand(0), mask], &inputs)
}

fn real_type(call: &Call) -> Result<Type> {
    only_real(call.tensor(0)?.ty)
}

fn reals(call: &Call, expression: &'static str) -> Result<()> {
    let parameters = [call.operand(1), call.operand(2), Absent];
    draw(call, real_type(call)?, Absent, expression, parameters)
}

fn uniform(call: &Call) -> Result<()> {
    let (ty, from, to) = (real_type(call)?, call.real(1)?, call.real(2)?);
    let fits = [from, to, to - from].iter().all(|bound| bound.abs() <= ty.max_finite());
    require(from <= to && fits, "it needs `from` <= `to`, and a range that the type can hold")?;
    // Clamp to the largest stored value below `to`, which rounding could otherwise reach.
    let stored = |real: f64| {
        if ty == Type::F64 { real } else { f64::from(Scalar::Real(real).rounded(ty).real() as f32) }
    };
    let gaps = std::iter::successors(Some(to - to.next_down()), |gap| Some(2.0 * gap));
    let max_below = gaps.map(|gap| stored(to - gap)).find(|&below| below < stored(to)).unwrap_or(from);
    let parameters = [from, to - from, max_below.max(from)].map(|real| Operand::Scalar(Scalar::Real(real)));
    draw(call, ty, Absent, "minimum(a + b * UNIFORM(0), c)", parameters)
}

fn bernoulli(call: &Call) -> Result<()> {
    let (ty, statements) = if let Some(Value::Tensor(p)) = call.values.get(1) {
        require(p.ty.is_real(), "`p` must be real")?;
        (p.ty, "if (!(a >= 0 && a <= 1)) FAIL(PROBABILITY_OUT_OF_RANGE); out = UNIFORM(0) < a;")
    } else {
        require((0.0..=1.0).contains(&call.real(1)?), "`p` must be in [0, 1]")?;
        (Type::F32, "UNIFORM(0) < a")
    };
    draw(call, ty, Absent, statements, [call.operand(1), Absent, Absent])
}

fn integers(call: &Call, from: i64, to: Option<i64>) -> Result<()> {
    let ty = call.tensor(0)?.ty;
    // A floating-point type holds every integer up to this one.
    let exact = match ty {
        Type::F16 => 1 << half::f16::MANTISSA_DIGITS,
        Type::Bf16 => 1 << half::bf16::MANTISSA_DIGITS,
        Type::F32 => 1 << f32::MANTISSA_DIGITS,
        _ => 1i64 << f64::MANTISSA_DIGITS,
    };
    let (min, max) = ty.range().unwrap_or((-exact, exact));
    require(to.is_none_or(|to| from < to), "`from` must be less than `to`")?;
    let last = to.map_or(max, |to| to - 1);
    if from < min || last > max || from > last {
        return unsupported(format!("{ty} does not hold every integer of the range"));
    }
    // The count wraps to zero for the full 64-bit range.
    let parameters = [Long(from), Long(last.wrapping_sub(from).wrapping_add(1)), Absent];
    draw(call, Type::I64, Absent, "a + (b == 0 ? BITS(0) : BITS(0) % (ulong)b)", parameters)
}

fn dropout(call: &Call) -> Result<()> {
    let keep = call.real(3)?;
    require((0.0..=1.0).contains(&keep), "the probability must be in [0, 1]")?;
    let scale = Operand::Scalar(Scalar::Real(if keep == 0.0 { 0.0 } else { 1.0 / keep }));
    let statements = "mask = UNIFORM(0) < b, out = a * mask * c;";
    draw(call, real_type(call)?, call.operand(1), statements, [call.operand(2), call.operand(3), scale])
}

// A network's point-wise functions. The build writes `pointwise.inc` from src/problem/pointwise/table.rs, and
// this file defines the primitives that its formulas call.
#pragma once

#include "activation.h"

namespace pointwise {

DEVICE float choose(bool condition, float if_true, float if_false) { return condition ? if_true : if_false; }
DEVICE float fabs(float x) { return __builtin_fabsf(x); }
DEVICE float floor(float x) { return __builtin_floorf(x); }
DEVICE float exp(float x) { return fast_exp2(1.44269504f * x); }
DEVICE float log(float x) { return 0.69314718f * fast_log2(x); }
DEVICE float sqrt(float x) { return fast_sqrt(x); }
DEVICE float reciprocal(float x) { return fast_reciprocal(x); }
DEVICE float sigmoid(float x) { return logistic(x); }
DEVICE float tanh(float x) { return hyperbolic_tangent(x); }
DEVICE float round_to_f16(float x) { return from_f16(to_f16(x)); }
DEVICE float round_to_bf16(float x) { return from_half(to_bf16(x), TYPE_BF16); }

// Near zero the closed form cancels, and four terms of the series are exact.
DEVICE float erf(float x) {
  const float square = x * x, series = 1 + square * (-1.f / 3 + square * (1.f / 10 - square * (1.f / 42)));
  return square < 0.06f ? 1.12837917f * x * series : 2 * normal_cdf(1.41421356f * x) - 1;
}

// A whole exponent takes repeated squaring, which is exact for integers and takes a negative base.
DEVICE float pow(float x, float y) {
  if (floor(y) != y || !(fabs(y) < 0x1p24f))
    return x == 1 ? 1 : fast_exp2(y * fast_log2(floor(y) == y ? fabs(x) : x));
  float power = 1;
  KEEP_ROLLED
  for (unsigned bits = static_cast<unsigned>(fabs(y)); bits; bits /= 2, x *= x) power *= bits % 2 ? x : 1;
  return y < 0 ? reciprocal(power) : power;
}

#include "pointwise.inc"

}  // namespace pointwise

DEVICE float activated(float x, Unary activation) {
  return pointwise::function(activation.function, x, activation.alpha, activation.beta);
}

// Replaces each x[e] by change(x[e], e), in a loop that has one copy of that code and indexes no register.
template <class Number, class Change>
DEVICE void map_rolled(Number (&x)[4], Change change) {
  KEEP_ROLLED
  for (int e = 0; e < 4; e++) {
    const Number changed = change(x[0], e);
    x[0] = x[1], x[1] = x[2], x[2] = x[3], x[3] = changed;
  }
}

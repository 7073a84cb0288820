// A network's point-wise functions. The build writes `pointwise.inc` from src/problem/pointwise/table.rs, and
// this file defines the primitives of its formulas that OpenCL lacks.
#pragma once

#include "launch.cl"

INLINE float choose(bool condition, float if_true, float if_false) { return condition ? if_true : if_false; }
INLINE float clamped(float x, float clamp_min, float clamp_max) { return CLAMPED(x, clamp_min, clamp_max); }
INLINE float reciprocal(float x) { return 1 / x; }
INLINE float sigmoid(float x) { return logistic(x); }
INLINE float normal_cdf(float x) { return erfc(x * -M_SQRT1_2_F) / 2; }
INLINE float round_to_f16(float x) { return from_f16(to_f16(x)); }
INLINE float round_to_bf16(float x) { return from_bf16(to_bf16(x)); }

// One copy of each serves all callers, since a driver would take seconds to compile a copy for each.
#define DEVICE static __attribute__((noinline))
#include "pointwise.inc"
#undef DEVICE

INLINE float activated(float x, Unary activation) {
  return activation.function ? function(activation.function, x, activation.alpha, activation.beta) : x;
}

// Activations. The kernels link no maths library.
#pragma once

#include "../primitives/primitives.h"

DEVICE float logistic(float x) { return fast_reciprocal(1 + fast_exp2(-1.44269504f * x)); }

// Near zero the closed form cancels, and five terms of the series are exact.
DEVICE float hyperbolic_tangent(float x) {
  const float square = x * x, closed = 1 - 2 * fast_reciprocal(1 + fast_exp2(2.88539008f * x));
  const float series = -1.f / 3 + square * (2.f / 15 + square * (-17.f / 315 + square * (62.f / 2835)));
  return square < 0.09f ? x + x * square * series : closed;
}

// P(X < x) for a standard normal X. The tail by Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
DEVICE float normal_cdf(float x) {
  const float t = fast_reciprocal(1 + 0.2316419f * (x < 0 ? -x : x));
  const float series =
      t * (0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  const float tail = 0.39894228f * fast_exp2(-0.72134752f * x * x) * series;
  return x < 0 ? tail : 1 - tail;
}

// GELU in its exact form.
DEVICE float gelu(float x) { return x * normal_cdf(x); }

// Abramowitz and Stegun's 26.2.11, over the series of exp(x^2 / 2). No term is negative, so none cancels.
DEVICE double gelu(double x) {
  const double square = x * x;
  if (!(square < 72)) return x * (x < 0 ? 0.0 : 1.0);
  double odd = 1, even = 1, odds = 1, evens = 1;
  KEEP_ROLLED
  for (double n = 2; even > 1e-17 * evens; n += 2) {
    const double shared = square / (n * (n + 1));
    evens += even *= shared * (n + 1);
    odds += odd *= shared * n;
  }
  return x * (0.5 + 0.3989422804014327 * x * odds / evens);
}

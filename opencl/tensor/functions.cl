// Functions of T that statements may call, with PyTorch's treatment of NaN, signs and rounding.

INLINE T maximum(T a, T b) { return (a != a) | (a > b) ? a : b; }
INLINE T minimum(T a, T b) { return (a != a) | (a < b) ? a : b; }
INLINE T magnitude(T a) { return a <= 0 ? 0 - a : a; }
INLINE bool signs_differ(T a, T b) { return (a < 0) != (b < 0); }

#if IS_REAL

INLINE T truncated_quotient(T a, T b) { return trunc(a / b); }
INLINE T truncated_remainder(T a, T b) { return fmod(a, b); }

// This is consistent with the remainder. floor(a / b) is not, when the division rounds up to an integer.
INLINE T floored_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b), whole = rint((a - rest) / b) - (rest != 0 && signs_differ(rest, b));
  return whole == 0 ? copysign((T)0, a / b) : whole;
}

INLINE T power(T base, T exponent) { return pow(base, exponent); }
INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
INLINE T softplus(T x) { return x > 20 ? x + exp(-x) : log1p(exp(x)); }
INLINE T normal_cdf(T x) { return (1 + erf(x * REAL(0.70710678118654752))) / 2; }
INLINE T normal_density(T x) { return REAL(0.39894228040143268) * exp(-x * x / 2); }

// GELU's tanh approximation of the normal CDF, written as a sigmoid, and the derivative of its argument.
INLINE T tanh_cdf(T x) { return sigmoid(REAL(1.5957691216057308) * x * (1 + REAL(0.044715) * x * x)); }
INLINE T tanh_cdf_slope(T x) { return REAL(1.5957691216057308) * (1 + REAL(0.134145) * x * x); }

// Winitzki's estimate, refined by Halley's method. The tails use erfc, which is more accurate there.
INLINE T inverse_erf(T y) {
  const T size = fabs(y), gap = log1p(-size) + log1p(size), middle = REAL(4.3307467508) + gap / 2;
  T x = sqrt(fmax(sqrt(middle * middle - gap / REAL(0.147)) - middle, 0));
  for (int refinement = 0; refinement < 3; ++refinement) {
    const T residual = size < REAL(0.5) ? erf(x) - size : (1 - size) - erfc(x);
    x -= residual / (REAL(1.1283791670955126) * exp(-x * x) + x * residual);
  }
  return size == 1 ? y * INFINITY : copysign(x, y);
}

#else

// Divisors of 0 and -1 are handled apart, as they can trap on a CPU.
INLINE T truncated_quotient(T a, T b) { return b == 0 ? 0 : b + 1 == 0 ? 0 - (ulong)a : a / b; }
INLINE T truncated_remainder(T a, T b) { return b == 0 || b + 1 == 0 ? 0 : a % b; }

INLINE T floored_quotient(T a, T b) {
  return truncated_quotient(a, b) - (truncated_remainder(a, b) != 0 && signs_differ(a, b));
}

INLINE T power(T base, T exponent) {
  if (exponent < 0) return base == 1 ? 1 : base + 1 != 0 ? 0 : exponent % 2 ? -1 : 1;
  ulong result = 1;
  for (ulong square = base; exponent != 0; exponent /= 2, square *= square)
    result *= exponent % 2 ? square : 1;
  return result;
}

INLINE bool shifts_all_out(T distance) { return (ulong)distance >= 8 * sizeof(T); }

#endif

INLINE T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && signs_differ(rest, b) ? rest + b : rest;
}

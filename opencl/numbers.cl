// The 16-bit types, which every device can store but few can compute in. Both round to the nearest even.
#pragma once

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))

INLINE float from_f16(ushort bits) { return vload_half(0, (const half*)&bits); }

INLINE ushort to_f16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}

INLINE float from_bf16(ushort bits) { return as_float((uint)bits << 16); }

INLINE ushort to_bf16(float x) {
  const uint bits = as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

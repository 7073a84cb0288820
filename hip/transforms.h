// The transforms of Winograd's F(m, 3) along one line of a tile, for m = 2 and 4. OpenCL C reads this file
// too.
//
// F(2, 3) interpolates at 0, 1, -1 and infinity. F(4, 3) does so at 0, 1/p, -1/p, p, -p and infinity, where p
// is WINOGRAD_POINT. Both transform in place, on values that are `stride` apart.
#pragma once

// m + 2 inputs become m + 2 values.
DEVICE void transform_inputs(int m, float* d, int stride) {
  const float d0 = d[0], d1 = d[stride], d2 = d[2 * stride], d3 = d[3 * stride];
  if (m == 2) {
    d[0] = d2 - d0, d[stride] = d2 + d1, d[2 * stride] = d2 - d1, d[3 * stride] = d3 - d1;
    return;
  }
  const float far = WINOGRAD_POINT, near = 1 / far, far2 = far * far, near2 = near * near;
  const float d4 = d[4 * stride], d5 = d[5 * stride];
  const float near_even = d4 - far2 * d2, near_odd = near * (d3 - far2 * d1);
  const float far_even = d4 - near2 * d2, far_odd = far * (d3 - near2 * d1);
  d[0] = d0 + d4 - (near2 + far2) * d2;
  d[stride] = near_even + near_odd, d[2 * stride] = near_even - near_odd;
  d[3 * stride] = far_even + far_odd, d[4 * stride] = far_even - far_odd;
  d[5 * stride] = d1 + d5 - (near2 + far2) * d3;
}

// m + 2 sums become m outputs.
DEVICE void transform_sums(int m, float* s, int stride) {
  const float near_even = s[stride] + s[2 * stride], near_odd = s[stride] - s[2 * stride];
  if (m == 2) {
    s[0] += near_even, s[stride] = near_odd + s[3 * stride];
    return;
  }
  const float far = WINOGRAD_POINT, near = 1 / far, far2 = far * far, near2 = near * near;
  const float far_even = s[3 * stride] + s[4 * stride], far_odd = s[3 * stride] - s[4 * stride];
  s[0] += near_even + far_even;
  s[stride] = near * near_odd + far * far_odd;
  s[2 * stride] = near2 * near_even + far2 * far_even;
  s[3 * stride] = near2 * near * near_odd + far2 * far * far_odd + s[5 * stride];
}

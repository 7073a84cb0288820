//! The transforms of hip/transforms.h, on vectors of channels. `N` is the number of a line's inputs: 4 or 6.
//!
//! # Safety
//! Each function needs a CPU with the vector's instructions.

use crate::backend::cpu::simd::Vector;
use crate::sys::kernel::WINOGRAD_POINT;

const FAR: f32 = WINOGRAD_POINT as f32;
const NEAR: f32 = 1.0 / FAR;
const FAR_2: f32 = FAR * FAR;
const NEAR_2: f32 = NEAR * NEAR;

#[inline(always)]
unsafe fn sum_and_difference<V: Vector<Scalar = f32>>(x: V, y: V) -> (V, V) {
    // SAFETY: see the module's docs.
    unsafe { (x.add(y), x.zip(y, |x, y| x - y)) }
}

/// x + factor y.
#[inline(always)]
unsafe fn plus<V: Vector<Scalar = f32>>(x: V, factor: f32, y: V) -> V {
    // SAFETY: see the module's docs.
    unsafe { y.mul_add(V::splat(factor), x) }
}

/// Only the first `N` of the argument and of the result count.
#[inline(always)]
pub unsafe fn of_inputs<V: Vector<Scalar = f32>, const N: usize>([d0, d1, d2, d3, d4, d5]: [V; 6]) -> [V; 6] {
    // SAFETY: see the module's docs.
    unsafe {
        if N == 4 {
            let (sum, difference) = sum_and_difference(d2, d1);
            return [sum_and_difference(d2, d0).1, sum, difference, sum_and_difference(d3, d1).1, d4, d5];
        }
        let (near_even, near_odd) = (plus(d4, -FAR_2, d2), plus(d3, -FAR_2, d1));
        let (far_even, far_odd) = (plus(d4, -NEAR_2, d2), plus(d3, -NEAR_2, d1));
        [
            plus(d0.add(d4), -NEAR_2 - FAR_2, d2),
            plus(near_even, NEAR, near_odd),
            plus(near_even, -NEAR, near_odd),
            plus(far_even, FAR, far_odd),
            plus(far_even, -FAR, far_odd),
            plus(d1.add(d5), -NEAR_2 - FAR_2, d3),
        ]
    }
}

/// Only the first `N` of the argument count, and the first `N - 2` of the result.
#[inline(always)]
pub unsafe fn of_sums<V: Vector<Scalar = f32>, const N: usize>([s0, s1, s2, s3, s4, s5]: [V; 6]) -> [V; 4] {
    // SAFETY: see the module's docs.
    unsafe {
        let (near_even, near_odd) = sum_and_difference(s1, s2);
        if N == 4 {
            return [s0.add(near_even), near_odd.add(s3), s4, s5];
        }
        let (far_even, far_odd) = sum_and_difference(s3, s4);
        [
            s0.add(near_even).add(far_even),
            plus(far_odd.map(|x| FAR * x), NEAR, near_odd),
            plus(far_even.map(|x| FAR_2 * x), NEAR_2, near_even),
            plus(plus(s5, FAR_2 * FAR, far_odd), NEAR_2 * NEAR, near_odd),
        ]
    }
}

/// The three weights that became these values of `Winograd::filter_transform`, to within rounding.
#[inline(always)]
pub unsafe fn weights<V: Vector<Scalar = f32>, const N: usize>(values: [V; 6]) -> [V; 3] {
    let (first, middle) = if N == 4 { (-1.0, 1.0) } else { (1.0, NEAR * (NEAR_2 - FAR_2)) };
    // SAFETY: see the module's docs.
    unsafe {
        [values[0].map(|x| first * x), values[1].zip(values[2], |x, y| middle * (x - y)), values[N - 1]]
    }
}

//! The kernel that measures a core's peak rate.

use std::hint::black_box;

use super::math::Float;
use super::simd::Vector;
use super::simd::atom::Atom;

/// # Safety
/// The CPU has the atom's instructions.
pub unsafe fn multiply_adds<A: Atom>(iterations: usize) -> f64 {
    // More independent accumulators than any CPU has multiply-adds in flight.
    let chains = A::Vector::REGISTERS * 3 / 4;
    // SAFETY: the caller's promise.
    unsafe {
        A::Vector::enable(
            #[inline(always)]
            || {
                let [a, b] = black_box([0.3, 0.7].map(|x| A::Vector::splat(Float::of(x))));
                let mut sums = black_box([a; 24]);
                for _ in 0..iterations {
                    for chain in 0..A::Vector::REGISTERS * 3 / 4 {
                        sums[chain] = A::multiply_add(a, b, sums[chain]);
                    }
                }
                black_box(sums);
            },
        )
    }
    (2 * iterations * chains * A::K_PER_VECTOR) as f64
}

//! Plain code on arrays, for any CPU. The compiler vectorises it where it can.

use std::array;

use half::{bf16, f16};

use super::{Float, Halves, Vector, enable, intrinsics};

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Portable<T, const N: usize>(pub [T; N]);

/// # Safety
/// `from` has `count` elements.
#[inline(always)]
pub unsafe fn read_first<T: Copy + Default, const N: usize>(from: *const T, count: usize) -> [T; N] {
    // SAFETY: the caller's promise.
    unsafe {
        if count == N {
            return from.cast::<[T; N]>().read_unaligned();
        }
        array::from_fn(|lane| if lane < count { from.add(lane).read_unaligned() } else { T::default() })
    }
}

/// # Safety
/// `to` has room for `count` elements.
#[inline(always)]
pub unsafe fn write_first<T: Copy, const N: usize>(lanes: [T; N], to: *mut T, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if count == N {
            return to.cast::<[T; N]>().write_unaligned(lanes);
        }
        // One store for each set bit of the count, since a loop would become a call to `memcpy`.
        for part in [4, 2, 1] {
            if part < N && count & part != 0 {
                let first = count & !(2 * part - 1);
                to.add(first).copy_from_nonoverlapping(lanes.as_ptr().add(first), part);
            }
        }
    }
}

impl<T: Float, const N: usize> Vector for Portable<T, N> {
    type Scalar = T;
    const REGISTERS: usize = 16;

    enable!();

    intrinsics! {
        fn splat(value: T) -> Self { Self([value; N]) }
        fn load(from: *const T, count: usize) -> Self { Self(read_first(from, count)) }
        fn store(self, to: *mut T, count: usize) { write_first(self.0, to, count) }
        fn add(self, other: Self) -> Self { Self(array::from_fn(|lane| self.0[lane] + other.0[lane])) }
        fn mul_add(self, factor: Self, sum: Self) -> Self {
            Self(array::from_fn(|lane| self.0[lane] * factor.0[lane] + sum.0[lane]))
        }
        fn interleave(self, other: Self) -> [Self; 2] {
            let from = |first: usize| Self(array::from_fn(|lane| [self, other][lane % 2].0[first + lane / 2]));
            [from(0), from(N / 2)]
        }
    }
}

impl<const N: usize> Halves for Portable<f32, N> {
    intrinsics! {
        fn load_f16(from: *const f16, count: usize) -> Self { Self(read_first(from, count).map(f16::to_f32_const)) }
        fn store_f16(self, to: *mut f16, count: usize) { write_first(self.0.map(f16::from_f32_const), to, count) }
        fn load_bf16(from: *const bf16, count: usize) -> Self { Self(read_first(from, count).map(bf16::to_f32)) }
        fn store_bf16(self, to: *mut bf16, count: usize) { write_first(self.0.map(bf16::from_f32), to, count) }
    }
}

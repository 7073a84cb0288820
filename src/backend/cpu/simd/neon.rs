//! Arm's NEON. It has no masks, so a partial vector is loaded and stored through an array.

use std::arch::aarch64::*;
use std::arch::asm;

use half::{bf16, f16};

use super::portable::{read_first, write_first};
use super::{Halves, Vector, enable, intrinsics, round_to_bf16};

macro_rules! vector {
    ($vector:ty, $scalar:ty, $lanes:literal, $dup:ident, $ld1:ident, $st1:ident, $add:ident, $fma:ident, $zip1:ident, $zip2:ident) => {
        impl Vector for $vector {
            type Scalar = $scalar;
            const REGISTERS: usize = 32;

            enable!("neon");

            intrinsics! {
                fn splat(value: $scalar) -> Self { $dup(value) }
                fn load(from: *const $scalar, count: usize) -> Self { $ld1(read_first::<_, $lanes>(from, count).as_ptr()) }
                fn store(self, to: *mut $scalar, count: usize) {
                    let mut lanes = [0.0; $lanes];
                    $st1(lanes.as_mut_ptr(), self);
                    write_first(lanes, to, count)
                }
                fn add(self, other: Self) -> Self { $add(self, other) }
                fn mul_add(self, factor: Self, sum: Self) -> Self { $fma(sum, self, factor) }
                fn interleave(self, other: Self) -> [Self; 2] { [$zip1(self, other), $zip2(self, other)] }
            }
        }
    };
}

vector!(float32x4_t, f32, 4, vdupq_n_f32, vld1q_f32, vst1q_f32, vaddq_f32, vfmaq_f32, vzip1q_f32, vzip2q_f32);
vector!(float64x2_t, f64, 2, vdupq_n_f64, vld1q_f64, vst1q_f64, vaddq_f64, vfmaq_f64, vzip1q_f64, vzip2q_f64);

/// # Safety
/// As for `Vector::load`.
#[inline(always)]
unsafe fn load_bits(from: *const u16, count: usize) -> uint16x4_t {
    // SAFETY: the caller's promise.
    unsafe { vld1_u16(read_first::<_, 4>(from, count).as_ptr()) }
}

/// # Safety
/// As for `Vector::store`.
#[inline(always)]
unsafe fn store_bits(bits: uint16x4_t, to: *mut u16, count: usize) {
    let mut lanes = [0; 4];
    // SAFETY: the caller's promise, and the array has room.
    unsafe {
        vst1_u16(lanes.as_mut_ptr(), bits);
        write_first(lanes, to, count);
    }
}

impl Halves for float32x4_t {
    intrinsics! {
        fn load_f16(from: *const f16, count: usize) -> Self {
            let (bits, wide) : (_, Self);
            bits = load_bits(from.cast(), count);
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) bits, options(pure, nomem, nostack));
            wide
        }
        fn store_f16(self, to: *mut f16, count: usize) {
            let bits: uint16x4_t;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) bits, in(vreg) self, options(pure, nomem, nostack));
            store_bits(bits, to.cast(), count)
        }
        fn load_bf16(from: *const bf16, count: usize) -> Self {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(load_bits(from.cast(), count)))
        }
        fn store_bf16(self, to: *mut bf16, count: usize) {
            store_bits(vshrn_n_u32::<16>(vreinterpretq_u32_f32(self.map(round_to_bf16))), to.cast(), count)
        }
    }
}

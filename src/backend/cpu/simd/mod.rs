//! The vector types. All that the CPU's kernels know of an instruction set is in this module.

pub mod atom;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use half::{bf16, f16};

use super::math::Float;

/// The lanes of the widest vector.
pub const MAX_LANES: usize = 16;

/// # Safety
/// Every method needs a CPU with the vector's instruction set. One that takes a `count` accesses only that many
/// elements, from 1 to `LANES`, at any alignment. A load zeroes the remaining lanes.
pub trait Vector: Copy + 'static {
    type Scalar: Float;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Scalar>();
    /// How many vector registers the instruction set has.
    const REGISTERS: usize;

    /// Compiles `work` as a separate function with this instruction set enabled. All that it calls must be inlined.
    unsafe fn enable<R>(work: impl FnOnce() -> R) -> R;

    unsafe fn splat(value: Self::Scalar) -> Self;
    unsafe fn load(from: *const Self::Scalar, count: usize) -> Self;
    unsafe fn store(self, to: *mut Self::Scalar, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul_add(self, factor: Self, sum: Self) -> Self;

    /// Alternates the two vectors' lanes. The first result has their lower halves, and the second their upper ones.
    unsafe fn interleave(self, other: Self) -> [Self; 2];

    /// Transposes the square matrix that the first `LANES` vectors form.
    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MAX_LANES]) {
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for at in 0..Self::LANES / 2 {
                // SAFETY: the caller's promise.
                [rows[2 * at], rows[2 * at + 1]] =
                    unsafe { before[at].interleave(before[at + Self::LANES / 2]) };
            }
        }
    }

    /// Returns `self`, as a barrier that later loads cannot cross. Otherwise the compiler loads early and spills.
    #[inline(always)]
    unsafe fn pinned(self) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::splat(Self::Scalar::of(0.0)) }
    }

    #[inline(always)]
    unsafe fn lanes(self) -> [Self::Scalar; MAX_LANES] {
        let mut lanes = [Self::Scalar::of(0.0); MAX_LANES];
        // SAFETY: the caller's promise, and the array has room.
        unsafe { self.store(lanes.as_mut_ptr(), Self::LANES) };
        lanes
    }

    /// Applies `function` to each pair of lanes. The compiler vectorises it if it makes no calls.
    #[inline(always)]
    unsafe fn zip(self, other: Self, function: impl Fn(Self::Scalar, Self::Scalar) -> Self::Scalar) -> Self {
        // SAFETY: the caller's promise, and the array is long enough.
        unsafe {
            let (mut lanes, others) = (self.lanes(), other.lanes());
            for lane in 0..Self::LANES {
                lanes[lane] = function(lanes[lane], others[lane]);
            }
            Self::load(lanes.as_ptr(), Self::LANES)
        }
    }

    #[inline(always)]
    unsafe fn map(self, function: impl Fn(Self::Scalar) -> Self::Scalar) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            self.zip(
                self,
                #[inline(always)]
                |x, _| function(x),
            )
        }
    }
}

/// Conversions between a vector of f32 and the 16-bit types. Stores round to nearest.
///
/// # Safety
/// As for `Vector`.
pub trait Halves: Vector<Scalar = f32> {
    unsafe fn load_f16(from: *const f16, count: usize) -> Self;
    unsafe fn store_f16(self, to: *mut f16, count: usize);
    unsafe fn load_bf16(from: *const bf16, count: usize) -> Self;
    unsafe fn store_bf16(self, to: *mut bf16, count: usize);
}

/// The upper half of the result's bits is the nearest bf16.
#[inline(always)]
fn round_to_bf16(x: f32) -> f32 {
    let bits = x.to_bits();
    if x.is_nan() { f32::NAN } else { f32::from_bits(bits.wrapping_add(0x7fff + (bits >> 16 & 1))) }
}

/// Prefetches a cache line into L2. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has it, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it never faults, and changes nothing.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    _ = address;
}

/// Defines always-inlined unsafe methods, whose bodies rely only on the method's own safety requirements.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some are plain code")]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the caller meets the trait's requirements.
            unsafe { $body }
        }
    )+};
}

/// Defines `Vector::enable`.
macro_rules! enable {
    ($($features:literal)?) => {
        $(#[target_feature(enable = $features)])?
        #[inline(never)]
        unsafe fn enable<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
    };
}

use {enable, intrinsics};

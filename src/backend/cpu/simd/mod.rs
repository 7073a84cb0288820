//! One vector register of each instruction set. All that the CPU's kernels know of an instruction set is here.

pub mod atom;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use half::{bf16, f16};

use super::math::Float;

/// Of any vector.
pub const MOST_LANES: usize = 16;

/// # Safety
/// Every method needs a CPU with the vector's instruction set. Those that take a `count` touch only so many
/// elements, from 1 to `LANES`, at any alignment. Lanes that a load leaves out are zero.
pub trait Vector: Copy + 'static {
    type Scalar: Float;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Scalar>();
    /// How many the CPU has.
    const REGISTERS: usize;

    /// Compiles `work` as a function of its own, for this instruction set. All that it calls must be inlined.
    unsafe fn enable<R>(work: impl FnOnce() -> R) -> R;

    unsafe fn splat(value: Self::Scalar) -> Self;
    unsafe fn load(from: *const Self::Scalar, count: usize) -> Self;
    unsafe fn store(self, to: *mut Self::Scalar, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul_add(self, factor: Self, sum: Self) -> Self;

    /// Lanes of the two in turn: from their lower halves, and from their upper ones.
    unsafe fn interleave(self, other: Self) -> [Self; 2];

    /// Of the first `LANES` of them, as a square.
    #[inline(always)]
    unsafe fn transpose(all: &mut [Self; MOST_LANES]) {
        for _ in 0..Self::LANES.ilog2() {
            let before = *all;
            for at in 0..Self::LANES / 2 {
                // SAFETY: the caller's promise.
                [all[2 * at], all[2 * at + 1]] =
                    unsafe { before[at].interleave(before[at + Self::LANES / 2]) };
            }
        }
    }

    /// Itself, computed here, and with no load moved ahead of it. Left to itself, the compiler loads early and spills.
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
    unsafe fn lanes(self) -> [Self::Scalar; MOST_LANES] {
        let mut lanes = [Self::Scalar::of(0.0); MOST_LANES];
        // SAFETY: the caller's promise, and the array has room.
        unsafe { self.store(lanes.as_mut_ptr(), Self::LANES) };
        lanes
    }

    /// The compiler vectorises a `function` that has no calls.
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

/// A vector of f32, to and from the 16-bit types. Stores round to nearest.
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

/// Asks for a cache line in L2. Any address will do.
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

/// Defines methods that are always inlined, and whose bodies are unsafe only as the method itself is.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some are plain code")]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the caller's promise, as the trait words it.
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

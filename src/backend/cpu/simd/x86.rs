//! AVX2 with FMA and F16C, AVX-512, and AVX-512's bf16 instructions.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use half::{bf16, f16};

use super::atom::Atom;
use super::portable::write_first;
use super::{Halves, MAX_LANES, Vector, enable, intrinsics, round_to_bf16};

/// A `__m512` on a CPU that also has `vdpbf16ps`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct WithBf16(__m512);

/// The AVX-512 mask of the first `count` lanes.
#[inline(always)]
fn mask(count: usize) -> u32 {
    ((1u64 << count) - 1) as u32
}

/// The AVX2 mask of the first `count` 32-bit lanes.
#[inline(always)]
unsafe fn word_mask(count: usize) -> __m256i {
    // SAFETY: the caller has AVX2.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

/// The permutation that interleaves two vectors of `N` lanes, from lane `first` on.
const fn interleave_indices<const N: usize>(first: usize) -> [u16; N] {
    let (mut indices, mut lane) = ([0; N], 0);
    while lane < N {
        indices[lane] = (lane % 2 * N + first + lane / 2) as u16;
        lane += 1;
    }
    indices
}

/// Defines `Vector::pinned`.
macro_rules! pinned {
    ($features:literal, $class:ident) => {
        #[target_feature(enable = $features)]
        #[inline]
        unsafe fn pinned(mut self) -> Self {
            // SAFETY: the assembly is only a comment.
            unsafe { asm!("/* {} */", inout($class) self, options(nostack, preserves_flags)) };
            self
        }
    };
}

impl Vector for __m512 {
    type Scalar = f32;
    const REGISTERS: usize = 32;

    enable!("avx512f,avx512bw,avx512dq,avx512vl");
    pinned!("avx512f", zmm_reg);

    intrinsics! {
        fn splat(value: f32) -> Self { _mm512_set1_ps(value) }
        fn load(from: *const f32, count: usize) -> Self { _mm512_maskz_loadu_ps(mask(count) as u16, from) }
        fn store(self, to: *mut f32, count: usize) { _mm512_mask_storeu_ps(to, mask(count) as u16, self) }
        fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
        fn mul_add(self, factor: Self, sum: Self) -> Self { _mm512_fmadd_ps(self, factor, sum) }
        fn interleave(self, other: Self) -> [Self; 2] {
            let [low, high]: [__m256i; 2] = transmute(const { [interleave_indices::<16>(0), interleave_indices(8)] });
            [
                _mm512_permutex2var_ps(self, _mm512_cvtepu16_epi32(low), other),
                _mm512_permutex2var_ps(self, _mm512_cvtepu16_epi32(high), other),
            ]
        }
    }
}

impl Vector for __m512d {
    type Scalar = f64;
    const REGISTERS: usize = 32;

    enable!("avx512f,avx512bw,avx512dq,avx512vl");
    pinned!("avx512f", zmm_reg);

    intrinsics! {
        fn splat(value: f64) -> Self { _mm512_set1_pd(value) }
        fn load(from: *const f64, count: usize) -> Self { _mm512_maskz_loadu_pd(mask(count) as u8, from) }
        fn store(self, to: *mut f64, count: usize) { _mm512_mask_storeu_pd(to, mask(count) as u8, self) }
        fn add(self, other: Self) -> Self { _mm512_add_pd(self, other) }
        fn mul_add(self, factor: Self, sum: Self) -> Self { _mm512_fmadd_pd(self, factor, sum) }
        fn interleave(self, other: Self) -> [Self; 2] {
            let [low, high]: [__m128i; 2] = transmute(const { [interleave_indices::<8>(0), interleave_indices(4)] });
            [
                _mm512_permutex2var_pd(self, _mm512_cvtepu16_epi64(low), other),
                _mm512_permutex2var_pd(self, _mm512_cvtepu16_epi64(high), other),
            ]
        }
    }
}

impl Halves for __m512 {
    intrinsics! {
        fn load_f16(from: *const f16, count: usize) -> Self {
            _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask(count) as u16, from.cast()))
        }
        fn store_f16(self, to: *mut f16, count: usize) {
            _mm256_mask_storeu_epi16(to.cast(), mask(count) as u16, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
        fn load_bf16(from: *const bf16, count: usize) -> Self {
            let bits = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask(count) as u16, from.cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits))
        }
        fn store_bf16(self, to: *mut bf16, count: usize) {
            let bits = _mm512_srli_epi32::<16>(_mm512_castps_si512(self.map(round_to_bf16)));
            _mm256_mask_storeu_epi16(to.cast(), mask(count) as u16, _mm512_cvtepi32_epi16(bits))
        }
    }
}

impl Vector for WithBf16 {
    type Scalar = f32;
    const REGISTERS: usize = 32;

    enable!("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16");

    intrinsics! {
        fn pinned(self) -> Self { Self(self.0.pinned()) }
        fn splat(value: f32) -> Self { Self(Vector::splat(value)) }
        fn load(from: *const f32, count: usize) -> Self { Self(Vector::load(from, count)) }
        fn store(self, to: *mut f32, count: usize) { self.0.store(to, count) }
        fn add(self, other: Self) -> Self { Self(self.0.add(other.0)) }
        fn mul_add(self, factor: Self, sum: Self) -> Self { Self(self.0.mul_add(factor.0, sum.0)) }
        fn interleave(self, other: Self) -> [Self; 2] { transmute::<[__m512; 2], _>(self.0.interleave(other.0)) }
    }
}

/// `vdpbf16ps` adds the products of a pair of bf16 to each f32 lane. It treats subnormal numbers as zero.
pub struct Bf16Pairs;

impl Atom for Bf16Pairs {
    type Element = bf16;
    type Sum = f32;
    type Vector = WithBf16;
    type Packed = Self;
    const K_PER_LANE: usize = 2;

    intrinsics! {
        fn load(from: *const bf16, count: usize) -> WithBf16 { WithBf16(Halves::load_bf16(from, count)) }
        fn store(numbers: WithBf16, to: *mut bf16, count: usize) {
            let bits: __m256i = transmute(_mm512_cvtneps_pbh(numbers.0));
            _mm256_mask_storeu_epi16(to.cast(), mask(count) as u16, bits)
        }
        fn load_along_k(from: *const bf16, count: usize) -> WithBf16 {
            WithBf16(_mm512_castsi512_ps(_mm512_maskz_loadu_epi16(mask(count), from.cast())))
        }
        fn load_across_k(from: *const bf16, k_stride: usize, count: usize, ks: usize) -> WithBf16 {
            let first = _mm256_maskz_loadu_epi16(mask(count) as u16, from.cast());
            let second = match ks {
                1 => _mm256_setzero_si256(),
                _ => _mm256_maskz_loadu_epi16(mask(count) as u16, from.add(k_stride).cast()),
            };
            let indices: __m512i = transmute(const { interleave_indices::<32>(0) });
            let pairs = _mm512_permutex2var_epi16(_mm512_castsi256_si512(first), indices, _mm512_castsi256_si512(second));
            WithBf16(_mm512_castsi512_ps(pairs))
        }
        fn broadcast(from: *const bf16, ks: usize) -> WithBf16 {
            let pair = if ks == 1 { from.read().to_bits().into() } else { from.cast::<u32>().read_unaligned() };
            WithBf16(_mm512_castsi512_ps(_mm512_set1_epi32(pair.cast_signed())))
        }
        fn multiply_add(a: WithBf16, b: WithBf16, sum: WithBf16) -> WithBf16 {
            let [a, b]: [__m512bh; 2] = transmute([a, b]);
            WithBf16(_mm512_dpbf16_ps(sum.0, b, a))
        }
    }
}

// AMD's masked 256-bit stores are microcoded, so the AVX2 vectors store a partial vector from an array.

impl Vector for __m256 {
    type Scalar = f32;
    const REGISTERS: usize = 16;

    enable!("avx2,fma,f16c");
    pinned!("avx", ymm_reg);

    intrinsics! {
        fn splat(value: f32) -> Self { _mm256_set1_ps(value) }
        fn load(from: *const f32, count: usize) -> Self {
            if count == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, word_mask(count)) }
        }
        fn store(self, to: *mut f32, count: usize) {
            if count == 8 { _mm256_storeu_ps(to, self) } else { write_first(transmute::<Self, [f32; 8]>(self), to, count) }
        }
        // This takes half the shuffles of the default, since only the last round crosses the 128-bit halves.
        fn transpose(rows: &mut [Self; MAX_LANES]) {
            for _ in 0..2 {
                let before = *rows;
                for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                    rows[to] = _mm256_unpacklo_ps(before[from], before[from + 2]);
                    rows[to + 1] = _mm256_unpackhi_ps(before[from], before[from + 2]);
                }
            }
            for at in 0..4 {
                let (upper, lower) = (rows[at], rows[at + 4]);
                rows[at] = _mm256_permute2f128_ps::<0x20>(upper, lower);
                rows[at + 4] = _mm256_permute2f128_ps::<0x31>(upper, lower);
            }
        }
        fn add(self, other: Self) -> Self { _mm256_add_ps(self, other) }
        fn mul_add(self, factor: Self, sum: Self) -> Self { _mm256_fmadd_ps(self, factor, sum) }
        fn interleave(self, other: Self) -> [Self; 2] {
            let (low, high) = (_mm256_unpacklo_ps(self, other), _mm256_unpackhi_ps(self, other));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        }
    }
}

impl Vector for __m256d {
    type Scalar = f64;
    const REGISTERS: usize = 16;

    enable!("avx2,fma,f16c");
    pinned!("avx", ymm_reg);

    intrinsics! {
        fn splat(value: f64) -> Self { _mm256_set1_pd(value) }
        fn load(from: *const f64, count: usize) -> Self {
            if count == 4 { _mm256_loadu_pd(from) } else { _mm256_maskload_pd(from, word_mask(2 * count)) }
        }
        fn store(self, to: *mut f64, count: usize) {
            if count == 4 { _mm256_storeu_pd(to, self) } else { write_first(transmute::<Self, [f64; 4]>(self), to, count) }
        }
        fn add(self, other: Self) -> Self { _mm256_add_pd(self, other) }
        fn mul_add(self, factor: Self, sum: Self) -> Self { _mm256_fmadd_pd(self, factor, sum) }
        fn interleave(self, other: Self) -> [Self; 2] {
            let (low, high) = (_mm256_unpacklo_pd(self, other), _mm256_unpackhi_pd(self, other));
            [_mm256_permute2f128_pd::<0x20>(low, high), _mm256_permute2f128_pd::<0x31>(low, high)]
        }
    }
}

/// Loads up to eight 16-bit elements. AVX2 masks only 32-bit words, so an odd last one is loaded separately.
///
/// # Safety
/// As for `Vector::load`.
#[inline(always)]
unsafe fn load_bits(from: *const i16, count: usize) -> __m128i {
    // SAFETY: the caller's promise.
    unsafe {
        if count == 8 {
            return _mm_loadu_si128(from.cast());
        }
        let pairs = _mm_maskload_epi32(from.cast(), _mm256_castsi256_si128(word_mask(count / 2)));
        let is_last = _mm_cmpeq_epi16(_mm_set1_epi16(count as i16), _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8));
        _mm_or_si128(pairs, _mm_and_si128(is_last, _mm_set1_epi16(from.add(count - 1).read())))
    }
}

impl Halves for __m256 {
    intrinsics! {
        fn load_f16(from: *const f16, count: usize) -> Self { _mm256_cvtph_ps(load_bits(from.cast(), count)) }
        fn store_f16(self, to: *mut f16, count: usize) {
            write_first(transmute::<__m128i, [f16; 8]>(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self)), to, count)
        }
        fn load_bf16(from: *const bf16, count: usize) -> Self {
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(load_bits(from.cast(), count))))
        }
        fn store_bf16(self, to: *mut bf16, count: usize) {
            let bits = _mm256_srli_epi32::<16>(_mm256_castps_si256(self.map(round_to_bf16)));
            let packed = _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256::<1>(bits));
            write_first(transmute::<__m128i, [bf16; 8]>(packed), to, count)
        }
    }
}

//! The micro-kernel: a tile of C in registers, summed over a K-tile by outer products.

use super::prefetch::{Prefetcher, prefetch_bytes};

use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::simd::{Vector, prefetch};
use crate::backend::cpu::work::chunks;

/// The width of the widest tile on any CPU, in vectors.
pub const MAX_VECTORS: usize = 5;

/// How many vectors wide a tile can be.
pub const fn max_vectors<A: Atom>() -> usize {
    if A::Vector::REGISTERS >= 32 { MAX_VECTORS } else { 3 }
}

/// The rows of sums that fit in registers beside a row of B and an element of A. Over eight would spill addresses.
pub const fn max_rows<A: Atom>(vectors: usize) -> usize {
    let fitting = (A::Vector::REGISTERS - vectors - 1) / vectors;
    if fitting < 8 { fitting } else { 8 }
}

/// The main loop's unroll factor. With more, Zen 3 loses up to a quarter of its rate on some tiles.
const UNROLL: usize = 2;
/// The iterations between rounds of prefetches, and the segments of B that a round prefetches.
const ITERATIONS: usize = 8;
const SEGMENTS: usize = 2;

/// How many vectors wide most tiles are: the width that leaves room for the most sums.
pub const fn panel_vectors<A: Atom>() -> usize {
    if A::Vector::REGISTERS >= 32 { 4 } else { 3 }
}

/// How often one tile advances the prefetcher. A tile that packs does so for each row of B.
pub fn prefetches<A: Atom>(k: usize, packs: bool) -> usize {
    let iterations = k / (UNROLL * A::K_PER_LANE);
    if packs { iterations * UNROLL * A::K_PER_LANE } else { iterations.div_ceil(ITERATIONS) * SEGMENTS }
}

/// The size of an unpacked row of a panel that is `panel_vectors` wide.
pub const fn segment_bytes<A: Atom>() -> usize {
    panel_vectors::<A>() * A::LANES * size_of::<A::Element>()
}

/// `count` tiles of the same size. Strides are in elements unless noted.
#[derive(Clone, Copy)]
pub struct Tiles {
    /// A has the packed element type, and is contiguous in k.
    pub a: *const u8,
    pub a_stride: usize,
    /// The unpacked B, with contiguous rows. Only a tile that packs reads it.
    pub b: *const u8,
    pub b_stride: usize,
    /// The packed B, row after row.
    pub panel: *mut u8,
    /// Whether another tile will read what this one packs.
    pub keeps_panel: bool,
    /// C has the accumulator type.
    pub c: *mut u8,
    pub c_stride: usize,
    pub accumulates: bool,
    pub rows: usize,
    pub cols: usize,
    pub k: usize,
    pub count: usize,
    /// The strides in bytes of A, B and C from one tile to the next.
    pub strides: [usize; 3],
}

/// With `PACKS`, reads B in place and writes the panel for the tiles below, so packing needs no separate pass.
///
/// # Safety
/// The CPU has the atom's instructions. The operands are as `tiles` says and within the limits above, and the
/// prefetcher was spread over at least these tiles.
#[inline(always)]
pub unsafe fn multiply<A: Atom, const PACKS: bool>(tiles: &Tiles, prefetcher: &mut Prefetcher) {
    macro_rules! by_size {
        ($($vectors:literal: $($rows:literal)+;)+) => {
            match (tiles.cols.div_ceil(A::LANES), tiles.rows) {
                $($(($vectors, $rows) if const { $vectors <= max_vectors::<A>() && $rows <= max_rows::<A>($vectors) } => {
                    // SAFETY: the caller's promise.
                    return unsafe {
                        A::Vector::enable(#[inline(always)] || multiply_fixed::<A, PACKS, $rows, $vectors>(tiles, prefetcher))
                    };
                })+)+
                _ => {}
            }
        };
    }
    by_size!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6; 5: 1 2 3 4 5;);
    unreachable!("the registers hold no such tile")
}

/// # Safety
/// As for `multiply`.
#[inline(always)]
unsafe fn multiply_fixed<A: Atom, const PACKS: bool, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles,
    prefetcher: &mut Prefetcher,
) {
    let Tiles { mut a, a_stride, mut b, b_stride, mut c, c_stride, k, strides, .. } = *tiles;
    let last_lanes = (tiles.cols - 1) % A::LANES + 1;
    let lanes = |vector: usize| if vector + 1 == VECTORS { last_lanes } else { A::LANES };
    let (panel_stride, mut ahead) = (if PACKS && !tiles.keeps_panel { 0 } else { VECTORS }, *prefetcher);
    // The count is hidden from the compiler, which would otherwise unroll the loop.
    let iterations = std::hint::black_box(ITERATIONS);

    for _ in 0..tiles.count {
        let (mut a_at, mut b_at) = (a.cast::<PackedElement<A>>(), b.cast::<A::Element>());
        let mut panel = tiles.panel.cast::<A::Vector>();
        // SAFETY: the caller's promise.
        unsafe {
            let mut sums = [[A::Vector::zero(); VECTORS]; ROWS];
            macro_rules! add_outer_product {
                ($ks:expr) => {
                    let mut row = [A::Vector::zero(); VECTORS];
                    for vector in 0..VECTORS {
                        if PACKS {
                            row[vector] =
                                A::load_across_k(b_at.add(vector * A::LANES), b_stride, lanes(vector), $ks);
                            panel.add(vector).write(row[vector]);
                        } else {
                            row[vector] = panel.add(vector).read();
                        }
                    }
                    for at in 0..ROWS {
                        let element = A::Packed::broadcast(a_at.add(at * a_stride), $ks);
                        for vector in 0..VECTORS {
                            sums[at][vector] =
                                A::multiply_add(element, row[vector], sums[at][vector]).pinned();
                        }
                    }
                    a_at = a_at.wrapping_add(A::K_PER_LANE);
                    b_at = b_at.wrapping_add(A::K_PER_LANE * b_stride);
                    panel = panel.add(panel_stride);
                };
            }
            for at in 0..ROWS {
                prefetch_bytes(
                    c.wrapping_add(strides[2] + at * c_stride * size_of::<A::Sum>()),
                    VECTORS * size_of::<A::Vector>(),
                );
            }
            let pass = UNROLL * A::K_PER_LANE;
            let mut left = k / pass;
            while left > 0 {
                for at in 0..ROWS {
                    prefetch(a_at.wrapping_add(at * a_stride).cast::<u8>().wrapping_add(strides[0]));
                }
                for _ in 0..if PACKS { 0 } else { SEGMENTS } {
                    ahead.advance(segment_bytes::<A>());
                }
                let end = left.saturating_sub(iterations);
                while left != end {
                    for _ in 0..UNROLL {
                        for _ in 0..if PACKS { A::K_PER_LANE } else { 0 } {
                            ahead.advance(segment_bytes::<A>());
                        }
                        add_outer_product!(A::K_PER_LANE);
                    }
                    left -= 1;
                }
            }
            for (_, ks) in chunks(0..k % pass, A::K_PER_LANE) {
                add_outer_product!(ks);
            }
            for at in 0..ROWS {
                for vector in 0..VECTORS {
                    let to = c.cast::<A::Sum>().add(at * c_stride + vector * A::LANES);
                    if tiles.accumulates {
                        sums[at][vector] = sums[at][vector].add(Vector::load(to, lanes(vector)));
                    }
                }
            }
            for at in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[at][vector]
                        .store(c.cast::<A::Sum>().add(at * c_stride + vector * A::LANES), lanes(vector));
                }
            }
        }
        (a, b, c) = (a.wrapping_add(strides[0]), b.wrapping_add(strides[1]), c.wrapping_add(strides[2]));
    }
    *prefetcher = ahead;
}

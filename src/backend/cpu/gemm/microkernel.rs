//! The micro-kernel: a tile of C in registers, summed over a K-tile by outer products.

use super::prefetch::{Prefetcher, prefetch_bytes};

use crate::backend::cpu::simd::atom::{Atom, PackedElement};
use crate::backend::cpu::simd::{Vector, prefetch};
use crate::backend::cpu::work::pieces;

/// Of the widest tile on any CPU.
pub const MOST_VECTORS: usize = 5;

/// How many vectors wide a tile can be.
pub const fn most_vectors<A: Atom>() -> usize {
    if A::Vector::REGISTERS >= 32 { MOST_VECTORS } else { 3 }
}

/// What the registers hold beside a row of B and an element of A. More than eight rows would spill their addresses.
pub const fn most_rows<A: Atom>(vectors: usize) -> usize {
    let fitting = (A::Vector::REGISTERS - vectors - 1) / vectors;
    if fitting < 8 { fitting } else { 8 }
}

/// Operands to an iteration of the main loop. With more, Zen 3 loses up to a quarter of some tiles' rate.
const UNROLLED: usize = 2;
/// Iterations from one round of prefetches to the next, and the segments of B in a round.
const ITERATIONS: usize = 8;
const SEGMENTS: usize = 2;

/// How many vectors wide most tiles are: the width that leaves room for the most sums.
pub const fn usual_vectors<A: Atom>() -> usize {
    if A::Vector::REGISTERS >= 32 { 4 } else { 3 }
}

/// How often one tile advances the prefetcher. Where it packs, it does for each row of B.
pub fn prefetches<A: Atom>(k: usize, packs: bool) -> usize {
    let iterations = k / (UNROLLED * A::K_PER_LANE);
    if packs { iterations * UNROLLED * A::K_PER_LANE } else { iterations.div_ceil(ITERATIONS) * SEGMENTS }
}

/// A row of the usual panel, as memory has it.
pub const fn segment_bytes<A: Atom>() -> usize {
    usual_vectors::<A>() * A::LANES * size_of::<A::Element>()
}

/// Tiles of one size. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Tiles {
    /// Packed elements, with k adjacent.
    pub a: *const u8,
    pub a_stride: usize,
    /// As memory has it, with columns adjacent. Only a tile that packs reads it.
    pub b: *const u8,
    pub b_stride: usize,
    /// B as operands, row after row.
    pub panel: *mut u8,
    /// Whether another tile will read what this one packs.
    pub keeps_panel: bool,
    /// In the type of the sums.
    pub c: *mut u8,
    pub c_stride: usize,
    pub accumulates: bool,
    pub rows: usize,
    pub cols: usize,
    pub k: usize,
    pub count: usize,
    /// The bytes from one tile's A, B and C to the next's.
    pub steps: [usize; 3],
}

/// Where it `PACKS`, it reads B in place and leaves a panel for the tiles below, so packing takes no pass of its own.
///
/// # Safety
/// The CPU has the atom's instructions. The operands are as `tiles` says, within the limits above, and the
/// prefetcher has room for them.
#[inline(always)]
pub unsafe fn multiply<A: Atom, const PACKS: bool>(tiles: &Tiles, prefetcher: &mut Prefetcher) {
    macro_rules! by_size {
        ($($vectors:literal: $($rows:literal)+;)+) => {
            match (tiles.cols.div_ceil(A::LANES), tiles.rows) {
                $($(($vectors, $rows) if const { $vectors <= most_vectors::<A>() && $rows <= most_rows::<A>($vectors) } => {
                    // SAFETY: the caller's promise.
                    return unsafe {
                        A::Vector::enable(#[inline(always)] || of_size::<A, PACKS, $rows, $vectors>(tiles, prefetcher))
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
unsafe fn of_size<A: Atom, const PACKS: bool, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles,
    prefetcher: &mut Prefetcher,
) {
    let Tiles { mut a, a_stride, mut b, b_stride, mut c, c_stride, k, steps, .. } = *tiles;
    let last_lanes = (tiles.cols - 1) % A::LANES + 1;
    let lanes = |vector: usize| if vector + 1 == VECTORS { last_lanes } else { A::LANES };
    let (panel_stride, mut ahead) = (if PACKS && !tiles.keeps_panel { 0 } else { VECTORS }, *prefetcher);
    // Hidden, or the compiler would unroll them.
    let iterations = std::hint::black_box(ITERATIONS);

    for _ in 0..tiles.count {
        let (mut of_a, mut of_b) = (a.cast::<PackedElement<A>>(), b.cast::<A::Element>());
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
                                A::load_across_k(of_b.add(vector * A::LANES), b_stride, lanes(vector), $ks);
                            panel.add(vector).write(row[vector]);
                        } else {
                            row[vector] = panel.add(vector).read();
                        }
                    }
                    for at in 0..ROWS {
                        let element = A::Packed::broadcast(of_a.add(at * a_stride), $ks);
                        for vector in 0..VECTORS {
                            sums[at][vector] =
                                A::multiply_add(element, row[vector], sums[at][vector]).pinned();
                        }
                    }
                    of_a = of_a.wrapping_add(A::K_PER_LANE);
                    of_b = of_b.wrapping_add(A::K_PER_LANE * b_stride);
                    panel = panel.add(panel_stride);
                };
            }
            for at in 0..ROWS {
                prefetch_bytes(
                    c.wrapping_add(steps[2] + at * c_stride * size_of::<A::Sum>()),
                    VECTORS * size_of::<A::Vector>(),
                );
            }
            let pass = UNROLLED * A::K_PER_LANE;
            let mut left = k / pass;
            while left > 0 {
                for at in 0..ROWS {
                    prefetch(of_a.wrapping_add(at * a_stride).cast::<u8>().wrapping_add(steps[0]));
                }
                for _ in 0..if PACKS { 0 } else { SEGMENTS } {
                    ahead.advance(segment_bytes::<A>());
                }
                let end = left.saturating_sub(iterations);
                while left != end {
                    for _ in 0..UNROLLED {
                        for _ in 0..if PACKS { A::K_PER_LANE } else { 0 } {
                            ahead.advance(segment_bytes::<A>());
                        }
                        add_outer_product!(A::K_PER_LANE);
                    }
                    left -= 1;
                }
            }
            for (_, ks) in pieces(0..k % pass, A::K_PER_LANE) {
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
        (a, b, c) = (a.wrapping_add(steps[0]), b.wrapping_add(steps[1]), c.wrapping_add(steps[2]));
    }
    *prefetcher = ahead;
}

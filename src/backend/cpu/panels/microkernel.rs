//! The micro-kernel: a few rows of a few panels of C in registers, summed by outer products.

use super::product::Product;
use crate::backend::cpu::math::Float;
use crate::backend::cpu::simd::{Vector, prefetch};
use crate::kernels::cpu::PANEL;

/// Each row's address takes a scalar register.
pub const MAX_ROWS: usize = 6;
/// The most vectors in a row of a tile.
const MAX_VECTORS: usize = 8;
/// The values of k in one pass of the main loop, and those from one prefetch to the next.
const UNROLL: usize = 4;
pub const K_PER_PREFETCH: usize = 2;

const fn fits<V: Vector>(rows: usize, panels: usize) -> bool {
    let vectors = panels * PANEL / V::LANES;
    vectors <= MAX_VECTORS && rows * vectors <= V::REGISTERS * 3 / 4 && (rows + 1) * vectors <= V::REGISTERS
}

/// The height of the tallest tile.
pub const fn max_rows<V: Vector>() -> usize {
    if fits::<V>(MAX_ROWS, 1) { MAX_ROWS } else { MAX_ROWS / 2 }
}

/// The most panels in a tile of this height.
pub fn max_panels<V: Vector>(rows: usize) -> usize {
    (2..=4).rfind(|&panels| fits::<V>(rows, panels)).unwrap_or(1)
}

/// A grid of equal tiles of a product, which are computed row by row.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub first_row: usize,
    pub first_panel: usize,
    pub rows: usize,
    pub panels: usize,
    pub down: usize,
    pub across: usize,
}

/// Panels of B that are fetched into L2 during the main loop.
#[derive(Clone, Copy)]
pub struct Lookahead {
    pub next: *const u8,
    /// The bytes from one prefetch to the next.
    pub stride: usize,
}

/// # Safety
/// The CPU has the vector's instructions, the tiles lie within the product, and their size is one that fits.
#[inline(always)]
pub unsafe fn multiply<V: Vector<Scalar = f32>>(product: &Product, tiles: &Tiles, lookahead: &mut Lookahead) {
    macro_rules! by_size {
        ($($panels:literal: $($rows:literal)+;)+) => {
            match (tiles.panels, tiles.rows) {
                $($(($panels, $rows) if const { fits::<V>($rows, $panels) } => {
                    // SAFETY: the caller's promise.
                    return unsafe {
                        V::enable(#[inline(always)] || multiply_fixed::<V, $rows, $panels>(product, tiles, lookahead))
                    };
                })+)+
                _ => {}
            }
        };
    }
    by_size!(1: 1 2 3 4 5 6; 2: 1 2 3 4 5 6; 3: 1 2 3 4 5 6; 4: 1 2 3 4 5 6;);
    unreachable!("the registers hold no such tile")
}

#[inline(always)]
unsafe fn multiply_fixed<V: Vector<Scalar = f32>, const ROWS: usize, const PANELS: usize>(
    product: &Product,
    tiles: &Tiles,
    lookahead: &mut Lookahead,
) {
    let (&Product { a, panel_stride, k, .. }, vectors) = (product, PANELS * PANEL / V::LANES);
    let Lookahead { next: mut upcoming, stride: upcoming_stride } = *lookahead;
    for row in (0..tiles.down).map(|down| tiles.first_row + down * ROWS) {
        for panel in (0..tiles.across).map(|across| tiles.first_panel + across * PANELS) {
            let (mut a_at, mut b_at) = (a.at(row, 0), product.b.wrapping_add(panel * panel_stride));
            // SAFETY: the caller's promise.
            unsafe {
                let mut sums = [[V::zero(); MAX_VECTORS]; ROWS];
                macro_rules! each {
                    (|$at:ident, $vector:ident, $col:ident| $body:expr) => {
                        for $at in 0..ROWS {
                            for $vector in 0..vectors {
                                let $col = panel * PANEL + $vector * V::LANES;
                                $body;
                            }
                        }
                    };
                }
                macro_rules! add_outer_product {
                    () => {
                        let mut b_row = [V::zero(); MAX_VECTORS];
                        for vector in 0..vectors {
                            let col = vector * V::LANES;
                            b_row[vector] =
                                V::load(b_at.add(col / PANEL * panel_stride + col % PANEL), V::LANES);
                        }
                        for at in 0..ROWS {
                            let element = V::splat(a_at.add(at * a.stride).read());
                            for vector in 0..vectors {
                                sums[at][vector] = element.mul_add(b_row[vector], sums[at][vector]).pinned();
                            }
                        }
                        (a_at, b_at) = (a_at.wrapping_add(1), b_at.wrapping_add(PANEL));
                    };
                }
                for _ in 0..k / UNROLL {
                    for _ in 0..UNROLL / K_PER_PREFETCH {
                        for at in 0..PANELS {
                            prefetch(upcoming.wrapping_add(at * panel_stride * size_of::<f32>()));
                        }
                        upcoming = upcoming.wrapping_add(upcoming_stride);
                        for _ in 0..K_PER_PREFETCH {
                            add_outer_product!();
                        }
                    }
                }
                for _ in 0..k % UNROLL {
                    add_outer_product!();
                }
                for addend in product.addends {
                    each!(|at, vector, col| {
                        sums[at][vector] = sums[at][vector].add(V::load(addend.at(row + at, col), V::LANES))
                    });
                }
                if let Some([min, max]) = product.clamp {
                    each!(|at, vector, _col| sums[at][vector] = sums[at][vector].map(|x| x.clamped(min, max)));
                }
                let c = product.c;
                each!(|at, vector, col| sums[at][vector].store(c.at(row + at, col), V::LANES));
            }
        }
    }
    lookahead.next = upcoming;
}

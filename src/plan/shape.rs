//! The little of a product that planning looks at.

use crate::kernels::Tile;
use crate::problem::Gemm;

/// Of the product in row-major order, as the kernels see it. `k` is 0 where A and B are not read.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub count: u32,
    pub a: Steps,
    pub b: Steps,
    /// How many of the operands are loaded an element at a time: none, B, or both.
    pub unaligned: u8,
}

/// In elements: to the next row of op(A) or column of op(B), and to the next k.
#[derive(Debug, Clone, Copy)]
pub struct Steps {
    pub line: u32,
    pub k: u32,
}

impl Shape {
    /// It takes operands to start on a boundary, as allocations do.
    pub fn of(gemm: &Gemm, is_amd: bool) -> Self {
        let gemm = gemm.in_order(false);
        let [m, n, k, count] = [gemm.m(), gemm.n(), gemm.depth(), gemm.count()].map(|size| size as u32);
        let steps = gemm.stored().map(|stored| stored.strides().map(|step| step as u32));
        let (a, b) = (Steps { line: steps.a[0], k: steps.a[1] }, Steps { line: steps.b[1], k: steps.b[0] });
        // AMD's wide loads may start anywhere.
        let piece = gemm.dtype().piece() as u32;
        let is_wide = |steps: Steps| steps.k == 1 && (is_amd || (steps.line | k) & (piece - 1) == 0);
        let is_wide_across =
            b.line == 1 && if is_amd { n % 2 == 0 } else { (n | b.k) & (piece.min(4) - 1) == 0 };
        let unaligned = if is_wide(a) { u8::from(!is_wide(b) && !is_wide_across) } else { 2 };
        Self { m, n, k, count, a, b, unaligned }
    }

    /// Whether a matrix instruction would be mostly padding, or a block mostly idle.
    pub fn is_skinny(&self) -> bool {
        self.m.min(self.n) <= 8 || self.m.max(self.n).max(self.k) <= 16
    }

    /// The tiled loops reach a K-tile's elements by 32-bit byte offsets.
    pub fn can_be_addressed(&self, tile: Tile, k_tile: u32, element_bytes: u32) -> bool {
        let reach = |steps: Steps, lines: u32| {
            u64::from(lines - 1) * u64::from(steps.line)
                + u64::from(self.k.clamp(1, k_tile) - 1) * u64::from(steps.k)
        };
        let furthest = reach(self.a, self.m.min(tile.rows)).max(reach(self.b, self.n.min(tile.cols)));
        (furthest + u64::from(k_tile)) * u64::from(element_bytes) <= 1 << 32
    }
}

//! One block of a convolution as an implicit GEMM. The micro-kernel applies the bias, the residual and the clamp.

use super::Line;
use super::im2col::unfold;
use super::product::{Matrix, Product};
use crate::backend::cpu::gemm::epilogue::{self, Sums};
use crate::backend::cpu::gemm::{Block, split};
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::simd::atom::Native;
use crate::backend::cpu::work::chunks;
use crate::kernels::cpu::{MAX_AREA, MAX_ROWS, PANEL};
use crate::sys::kernel::Window;

/// The limit on the size of a K-tile of A.
const MAX_A_BYTES: usize = 512 << 10;
/// The limit on a K-tile that several tiles of rows share, which keeps a panel and the next within L2.
const MAX_K: usize = 1024;
/// With fewer rows than this, too much of a block would wait for B's first reading if it went row by row.
const MANY_ROWS: usize = 48;

pub struct Scratch {
    a: [Line; MAX_A_BYTES / size_of::<Line>() + 4 * MAX_ROWS],
    sums: [Line; MAX_AREA / PANEL + MAX_ROWS],
}

/// The length of the block's K-tiles, which are nearly equal. A K-tile of A takes at most half of L2.
fn k_tile(block: &Block, l2_bytes: usize) -> usize {
    let fitting = (l2_bytes / 2).min(MAX_A_BYTES) / size_of::<f32>() / block.rows;
    let limit = if block.rows > 1 { fitting.min(MAX_K) } else { fitting }.max(PANEL);
    block.k.div_ceil(block.k.div_ceil(limit)).next_multiple_of(PANEL)
}

/// # Safety
/// As for `Kernel`, on a CPU with the vector's instructions. The planner's limits keep the block within the scratch.
#[inline(always)]
pub unsafe fn convolve<V: Vector<Scalar = f32>>(
    block: &Block,
    window: &Window,
    scratch: &mut Scratch,
    l2_bytes: usize,
) {
    let (desc, max_k, panels) = (block.desc, k_tile(block, l2_bytes), block.cols.div_ceil(PANEL));
    let panel_stride = desc.k as usize * PANEL;
    let filters = block.in_product(desc.b.start, desc.b.batch_stride_bytes).cast::<f32>();
    let b_at =
        |k: usize| filters.wrapping_add(block.col / PANEL * panel_stride + (block.first_k + k) * PANEL);
    let sums = match block.is_split() {
        true => Matrix::new(split::partial::<Native<V>>(block, block.slice), desc.tile_cols as usize),
        false => Matrix::new(scratch.sums.as_mut_ptr(), panels * PANEL),
    };
    let bias = Matrix::new(block.in_product(desc.c.bias, desc.c.bias_stride_bytes), 0).from(0, block.col);
    let residual = Matrix::new(
        block.in_product(window.residual, desc.c.batch_stride_bytes),
        window.residual_stride as usize,
    );
    let addends = [sums, bias, residual.from(block.row, block.col)];
    // The panels that the micro-kernel finishes. The others take a pass through the sums.
    let fused = if block.is_split() || window.activation.function != 0 { 0 } else { block.cols / PANEL };

    for (first, k) in chunks(0..block.k, max_k) {
        // An odd stride in cache lines avoids set conflicts, and the spare line absorbs stores past a row's end.
        let unfolded = Matrix::new(scratch.a.as_mut_ptr(), ((k.div_ceil(PANEL) + 1) | 1) * PANEL);
        let a = block.a().map_or(unfolded, |a| Matrix::new(a.at::<f32>(0, first), a.line_stride));
        let (is_last, earlier) = (first + k == block.k, usize::from(first == 0));
        let plain = Product::plain(block.rows, k, a, b_at(first), panel_stride, sums);
        let partial = Product { addends: &addends[earlier..1], ..plain };
        let last = Product {
            c: Matrix::new(block.c(), desc.c.row_stride as usize),
            addends: &addends[earlier..if window.residual.is_null() { 2 } else { 3 }],
            clamp: Some([window.clamp_min, window.clamp_max]),
            ..partial
        };
        let is_by_rows = block.rows >= MANY_ROWS && k * panels * size_of::<Line>() <= l2_bytes / 4;
        let (fused, next) =
            if is_last { (fused, b_at(0).wrapping_add(panels * panel_stride)) } else { (0, b_at(first + k)) };
        // SAFETY: the caller's promise.
        unsafe {
            if block.a().is_none() {
                unfold::<V>(block, window, block.first_k + first..block.first_k + first + k, unfolded);
            }
            for (product, panels) in [(last, 0..fused), (partial, fused..panels)] {
                if is_by_rows { product.by_rows::<V>(panels) } else { product.by_panels::<V>(panels, next) }
            }
        }
    }
    // SAFETY: the caller's promise, and the sums are complete.
    unsafe {
        if block.is_split() {
            split::reduce::<Native<V>>(block);
        } else if fused * PANEL < block.cols {
            let rest = Sums {
                start: sums.at(0, fused * PANEL),
                stride: sums.stride,
                cols: fused * PANEL..block.cols,
            };
            epilogue::finish::<Native<V>>(block, &rest);
        }
    }
}

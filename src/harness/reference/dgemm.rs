//! The reference's matrix product, on the `matrixmultiply` crate, which no implementation uses.

use rayon::prelude::*;

/// Enough rows that packing B again for each task costs little.
const ROWS_PER_TASK: usize = 128;

/// C += A B. A and C are row-major with no gaps, and `b_strides` are B's along k and along n.
pub fn add_product([m, n, k]: [usize; 3], a: &[f64], b: &[f64], b_strides: [usize; 2], c: &mut [f64]) {
    assert!(a.len() == m * k && b.len() == k * n && c.len() == m * n);
    assert!(b_strides == [n, 1] || b_strides == [1, k]);
    if m * n * k == 0 {
        return;
    }
    let [b_row, b_col, a_row, c_row] = [b_strides[0], b_strides[1], k, n].map(usize::cast_signed);
    c.par_chunks_mut(ROWS_PER_TASK * n).zip(a.par_chunks(ROWS_PER_TASK * k)).for_each(|(c, a)| {
        let (rows, a, b, c) = (c.len() / n, a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        // SAFETY: the assertions check each operand's length and strides, and only this task writes these rows of C.
        unsafe { matrixmultiply::dgemm(rows, k, n, 1.0, a, a_row, 1, b, b_row, b_col, 1.0, c, c_row, 1) }
    });
}

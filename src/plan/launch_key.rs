//! What a launch computes, which is what its tuned winner is stored under.

use serde::{Deserialize, Serialize};

use super::{Problems, RecurrentShape, WinogradShape};
use crate::problem::{Cell, Dtype, Gemm, Product};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LaunchKey {
    Gemms(GroupKey),
    /// The implicit GEMMs of a network's launch.
    Convolutions(GroupKey),
    Recurrence(RecurrentKey),
    /// A convolution that may run by Winograd's algorithm.
    Algorithm(WinogradShape),
}

/// Everything about a group that affects its best launch. Every kernel takes any alpha, epilogue and output type.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupKey {
    /// Each product's m, n, k and count, in row-major order.
    products: Vec<[u64; 4]>,
    dtype: Dtype,
    /// Each product's `trans_a`, `trans_b`, `lda`, `ldb` and `ldc`, whether it reads A and B, and whether it reads C.
    /// Empty if all are those of a plain product.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layouts: Vec<[usize; 7]>,
}

/// Everything that affects a recurrent layer's best launch. Its input is projected by another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecurrentKey {
    pub cell: Cell,
    pub hidden: usize,
    pub directions: usize,
    pub steps: usize,
    pub batch: usize,
    pub dtype: Dtype,
}

impl GroupKey {
    pub fn of(group: &[Gemm]) -> Self {
        let row_major = || group.iter().map(|gemm| gemm.in_order(false));
        let layout = |gemm: Gemm| {
            let Product { trans_a, trans_b, beta, .. } = *gemm.product();
            let [lda, ldb, ldc] = gemm.stored().into_array().map(|stored| stored.leading);
            let (reads_inputs, reads_c) = (gemm.effective_k() > 0, beta != 0.0);
            [trans_a.into(), trans_b.into(), lda, ldb, ldc, reads_inputs.into(), reads_c.into()]
        };
        let is_plain = |gemm: Gemm| {
            let (n, k) = (gemm.n(), gemm.k());
            layout(gemm) == [0, 0, k.max(1), n.max(1), n.max(1), (k > 0).into(), 0]
        };
        Self {
            products: row_major().map(|gemm| gemm.sizes()).collect(),
            dtype: group.first().map(Gemm::dtype).unwrap_or_default(),
            layouts: if row_major().all(is_plain) { Vec::new() } else { row_major().map(layout).collect() },
        }
    }

    /// A group that has this key. None if the key describes no valid one.
    pub fn group(&self) -> Option<Vec<Gemm>> {
        let gemm = |(index, sizes): (usize, &[u64; 4])| {
            let [m, n, k, count] = sizes.map(|size| size as usize);
            let mut product = Product::new(m, n, k).count(count);
            if let Some(&[trans_a, trans_b, lda, ldb, ldc, reads_inputs, reads_c]) = self.layouts.get(index) {
                product = product.trans_a(trans_a != 0).trans_b(trans_b != 0).lda(lda).ldb(ldb).ldc(ldc);
                product = product.alpha(reads_inputs as f64).beta(reads_c as f64);
            }
            Gemm::of(product, self.dtype).ok()
        };
        self.products.iter().enumerate().map(gemm).collect()
    }
}

impl RecurrentKey {
    pub fn of(shape: &RecurrentShape) -> Self {
        let RecurrentShape { cell, hidden, directions, steps, batch, dtype, .. } = *shape;
        Self { cell, hidden, directions, steps, batch, dtype }
    }
}

impl LaunchKey {
    pub(super) fn of(problems: &Problems) -> Self {
        let key = GroupKey::of(&problems.group);
        if problems.convolves { Self::Convolutions(key) } else { Self::Gemms(key) }
    }
}

//! A product as its caller describes it.

use super::Operands;

/// Which elements of C share a value of the bias.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "harness", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Bias {
    /// `m` values: one for each row, as for a convolution's filters.
    PerRow,
    /// `n` values: one for each column, as for a dense layer's outputs.
    PerColumn,
}

/// What is applied last to each element of C.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "harness", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Activation {
    /// max(x, 0). NaN stays NaN.
    Relu,
    /// The exact form, with erf.
    Gelu,
}

/// C = activation(alpha op(A) op(B) + beta C + bias), where op(A) is m x k and op(B) is k x n.
///
/// The default is one dense row-major C = A B. Leading dimensions and strides are in elements. The values are validated
/// when the product is planned.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "harness", derive(serde::Serialize, serde::Deserialize))]
#[must_use]
pub struct Product {
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) count: usize,
    pub(crate) is_column_major: bool,
    pub(crate) trans_a: bool,
    pub(crate) trans_b: bool,
    pub(crate) leading: Operands<Option<usize>>,
    pub(crate) strides: Operands<Option<usize>>,
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) bias: Option<Bias>,
    pub(crate) bias_stride: usize,
    pub(crate) activation: Option<Activation>,
}

impl Product {
    /// Any size may be 0.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            m,
            n,
            k,
            count: 1,
            is_column_major: false,
            trans_a: false,
            trans_b: false,
            leading: Operands::default(),
            strides: Operands::default(),
            alpha: 1.0,
            beta: 0.0,
            bias: None,
            bias_stride: 0,
            activation: None,
        }
    }

    /// Stores A, B and C by columns, as BLAS does.
    pub fn column_major(self, is_column_major: bool) -> Self {
        Self { is_column_major, ..self }
    }

    /// A is stored as k x m.
    pub fn trans_a(self, trans_a: bool) -> Self {
        Self { trans_a, ..self }
    }

    /// B is stored as n x k.
    pub fn trans_b(self, trans_b: bool) -> Self {
        Self { trans_b, ..self }
    }

    /// A's leading dimension: the stride between its stored rows, or in column-major order between its columns.
    pub fn lda(self, lda: usize) -> Self {
        Self { leading: Operands { a: Some(lda), ..self.leading }, ..self }
    }

    /// B's leading dimension.
    pub fn ldb(self, ldb: usize) -> Self {
        Self { leading: Operands { b: Some(ldb), ..self.leading }, ..self }
    }

    /// C's leading dimension.
    pub fn ldc(self, ldc: usize) -> Self {
        Self { leading: Operands { c: Some(ldc), ..self.leading }, ..self }
    }

    /// Scales op(A) op(B). If it is 0, A and B are not read.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Scales the old C. If it is 0, C is not read.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// Adds a vector of C's type.
    pub fn bias(self, bias: Bias) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Applies a function to the result.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Makes this a strided batch of `count` products. By default their operands lie back to back.
    pub fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// A's batch stride. If it is 0, the products share one A.
    pub fn stride_a(self, stride: usize) -> Self {
        Self { strides: Operands { a: Some(stride), ..self.strides }, ..self }
    }

    /// B's batch stride. If it is 0, the products share one B.
    pub fn stride_b(self, stride: usize) -> Self {
        Self { strides: Operands { b: Some(stride), ..self.strides }, ..self }
    }

    /// C's batch stride. The outputs must not overlap.
    pub fn stride_c(self, stride: usize) -> Self {
        Self { strides: Operands { c: Some(stride), ..self.strides }, ..self }
    }

    /// The bias's batch stride. The default is 0: the products share one bias.
    pub fn stride_bias(self, bias_stride: usize) -> Self {
        Self { bias_stride, ..self }
    }
}

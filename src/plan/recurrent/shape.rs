//! What the planner needs to know about a recurrent layer.

use crate::error::Result;
use crate::plan::Packing;
use crate::problem::{Cell, Dtype, Gemm, Op, Product, Step};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RecurrentShape {
    pub cell: Cell,
    pub steps: usize,
    pub batch: usize,
    pub directions: usize,
    pub hidden: usize,
    /// The row stride of the packed weights, in elements.
    pub weight_row_stride: usize,
    pub dtype: Dtype,
}

impl RecurrentShape {
    /// None if the step is not a recurrent layer.
    pub fn of(step: &Step, dtype: Dtype) -> Option<Self> {
        let Op::Recurrent(layer) = &step.op else { return None };
        let &[steps, batch, directions, hidden] = step.output.sizes() else { return None };
        let weight_row_stride = Packing::dense(&layer.weights, dtype).row_stride();
        Some(Self { cell: layer.cell, steps, batch, directions, hidden, weight_row_stride, dtype })
    }

    /// A time step's GEMMs, one for each phase. Each multiplies the state by the weights of the phase's gates.
    pub(super) fn products(&self) -> Result<Vec<Gemm>> {
        let &Self { batch, hidden, weight_row_stride: leading, .. } = self;
        let columns = self.cell.gates() * hidden;
        let phase_gemm = |gates: std::ops::Range<usize>| {
            let product = Product::new(batch, gates.len() * hidden, hidden).trans_b(true);
            let product = product.lda(leading).ldb(leading).ldc(columns).count(self.directions);
            let product =
                product.stride_a(batch * leading).stride_b(columns * leading).stride_c(batch * columns);
            Gemm::with_output(product, self.dtype, Dtype::F32)
        };
        self.cell.phases().into_iter().map(phase_gemm).collect()
    }

    /// The bytes of the stepwise plan's buffers: the GEMM's A, its C, and the state that is saved between launches.
    pub fn stepwise_buffer_bytes(&self) -> [usize; 3] {
        let sum_bytes = self.hidden * size_of::<f32>();
        [self.weight_row_stride * self.dtype.bytes(), self.cell.gates() * sum_bytes, 2 * sum_bytes]
            .map(|row_bytes| self.directions * self.batch * row_bytes)
    }
}

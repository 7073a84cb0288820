//! Products of small whole numbers, on which every kernel must match a plain loop bit for bit.

use std::sync::Arc;

use statrs::function::erf::erfc;

use crate::backend::{Buffer, Queue};
use crate::exec::{Executable, ProblemBuffers};
use crate::plan::Plan;
use crate::problem::{Activation, Bias, Dtype, Gemm, Numbers, Operands, Product};

/// One problem's memory. Everything that must not be read or written is poisoned, and each operand ends where its
/// buffer does.
pub struct Case {
    pub gemm: Gemm,
    /// The number of elements before each operand, to misalign it.
    shift: usize,
    pub operands: Operands<Numbers>,
    bias: Numbers,
    pub expected: Numbers,
}

/// For each operand, the offset of op(X)\[row, col\] in a product of the batch. This follows BLAS's definition, and
/// shares no code with `Gemm`.
fn offsets(product: &Product) -> Operands<impl Fn(usize, usize, usize) -> usize + use<>> {
    let shapes = Operands {
        a: (product.m, product.k, product.trans_a),
        b: (product.k, product.n, product.trans_b),
        c: (product.m, product.n, false),
    };
    let is_column_major = product.is_column_major;
    let layouts = product.leading.zip(product.strides);
    shapes.zip(layouts).map(|((rows, cols, is_transposed), (leading, stride))| {
        let as_stored = move |row, col| if is_transposed { (col, row) } else { (row, col) };
        let (height, width) = as_stored(rows, cols);
        let leading = leading.unwrap_or(if is_column_major { height } else { width });
        let stride = stride.unwrap_or(leading * if is_column_major { width } else { height });
        move |batch_index: usize, row, col| {
            let (row, col) = as_stored(row, col);
            batch_index * stride + if is_column_major { row + col * leading } else { row * leading + col }
        }
    })
}

impl Case {
    pub fn new(product: Product, (dtype, output): (Dtype, Dtype), shift: usize) -> Self {
        let (gemm, at) = (Gemm::with_output(product, dtype, output).unwrap(), offsets(&product));
        let mut random = fastrand::Rng::with_seed((product.m * 1000 + product.n + product.k) as u64);
        let sizes = gemm.elements().zip(gemm.stored_dtypes());
        let mut operands = sizes.map(|(len, dtype)| Numbers::poisoned(dtype, shift + len));
        let mut bias = Numbers::poisoned(output, gemm.bias_elements());
        let mut random_value = || f64::from(random.i8(-4..=4));
        (0..bias.len()).for_each(|index| bias.set(index, random_value()));
        let cells = |rows: usize, cols: usize| {
            let count = if gemm.is_empty() { 0 } else { product.count };
            (0..count * rows * cols).map(move |i| (i / cols / rows, i / cols % rows, i % cols))
        };
        let Product { m, n, k, alpha, beta, .. } = product;
        if alpha != 0.0 {
            cells(m, k).for_each(|(p, row, k)| operands.a.set(shift + (at.a)(p, row, k), random_value()));
            cells(k, n).for_each(|(p, k, col)| operands.b.set(shift + (at.b)(p, k, col), random_value()));
        }
        if beta != 0.0 {
            cells(m, n).for_each(|(p, row, col)| operands.c.set(shift + (at.c)(p, row, col), random_value()));
        }

        let mut expected = operands.c.clone();
        for (p, row, col) in cells(m, n) {
            let term =
                |k| operands.a.get(shift + (at.a)(p, row, k)) * operands.b.get(shift + (at.b)(p, k, col));
            let offset = shift + (at.c)(p, row, col);
            let mut value = if alpha == 0.0 || k == 0 { 0.0 } else { alpha * (0..k).map(term).sum::<f64>() };
            value += if beta == 0.0 { 0.0 } else { beta * operands.c.get(offset) };
            value += product.bias.map_or(0.0, |kind| {
                bias.get(p * product.bias_stride + if kind == Bias::PerRow { row } else { col })
            });
            let activated = match product.activation {
                None => value,
                Some(Activation::Relu) => value.max(0.0),
                Some(Activation::Gelu) => 0.5 * value * erfc(-value / std::f64::consts::SQRT_2),
            };
            expected.set(offset, activated);
        }
        Self { gemm, shift, operands, bias, expected }
    }

    /// Returns the problem's buffers, and C's whole buffer including the shift.
    pub fn upload(&self, queue: &Queue) -> (ProblemBuffers, Buffer<u8>) {
        let whole = self.operands.as_ref().map(|numbers| queue.upload(numbers.bytes()).unwrap());
        let shifted =
            |(buffer, dtype): (&Buffer<u8>, Dtype)| buffer.slice(self.shift * dtype.bytes()..).unwrap();
        let bias = self.gemm.product().bias.map(|_| queue.upload(self.bias.bytes()).unwrap());
        let operands = whole.as_ref().zip(self.gemm.stored_dtypes()).map(shifted);
        (ProblemBuffers { operands, bias }, whole.c)
    }

    pub fn assert_holds(&self, queue: &Queue, c: &Buffer<u8>, label: &str) {
        let mut got = self.expected.clone();
        queue.read(c, got.bytes_mut()).unwrap();
        // GELU alone is not exact. In f64, the reference's erfc is the less accurate of the two.
        let tolerance = match (self.gemm.product().activation, self.gemm.stored_dtypes().c) {
            (Some(Activation::Gelu), Dtype::F64) => 1e-9,
            (Some(Activation::Gelu), Dtype::F32) => 1e-6,
            (Some(Activation::Gelu), _) => 8e-3,
            _ => 0.0,
        };
        for at in 0..got.len() {
            let (actual, expected) = (got.get(at), self.expected.get(at));
            let is_right = match self.expected.are_poison(at..at + 1) {
                true => got.are_poison(at..at + 1),
                false => (actual - expected).abs() <= tolerance * expected.abs().max(1.0),
            };
            assert!(is_right, "{label}: {actual} for {expected} at {at} of {:?}", self.gemm);
        }
    }
}

pub fn group_of(cases: &[Case]) -> Vec<Gemm> {
    cases.iter().map(|case| case.gemm).collect()
}

pub fn assert_right(plan: &Plan, queue: &Arc<Queue>, cases: &[Case]) {
    let (problems, outputs): (Vec<_>, Vec<_>) = cases.iter().map(|case| case.upload(queue)).unzip();
    Executable::bind_gemms(plan, queue, problems, None).unwrap().run().unwrap();
    let label = format!("{} {}", plan.arch.name(), plan.choice());
    cases.iter().zip(&outputs).for_each(|(case, c)| case.assert_holds(queue, c, &label));
}

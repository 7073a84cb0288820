//! Products on operands that are small whole numbers, so that every kernel must give a plain loop's very bits.

use std::sync::Arc;

use statrs::function::erf::erfc;

use crate::backend::{Buffer, Queue};
use crate::exec::{Executable, Views};
use crate::plan::Plan;
use crate::problem::{Activation, Bias, Dtype, Gemm, Numbers, Operands, Product};

/// One problem's memory. All that must not be read or written is poison, and each operand ends with its buffer.
pub struct Case {
    pub gemm: Gemm,
    /// The elements before each operand, which take it off any boundary.
    shift: usize,
    pub operands: Operands<Numbers>,
    bias: Numbers,
    pub expected: Numbers,
}

/// Where op(X)\[row, col\] of each operand of a product is. It is BLAS's definition, and not `Gemm`'s own code.
fn places(own: &Product) -> Operands<impl Fn(usize, usize, usize) -> usize + use<>> {
    let shapes =
        Operands { a: (own.m, own.k, own.trans_a), b: (own.k, own.n, own.trans_b), c: (own.m, own.n, false) };
    let is_column_major = own.is_column_major;
    shapes.zip(own.leading.zip(own.strides)).map(|((rows, cols, is_transposed), (leading, stride))| {
        let as_stored = move |row, col| if is_transposed { (col, row) } else { (row, col) };
        let (height, width) = as_stored(rows, cols);
        let leading = leading.unwrap_or(if is_column_major { height } else { width });
        let stride = stride.unwrap_or(leading * if is_column_major { width } else { height });
        move |product: usize, row, col| {
            let (row, col) = as_stored(row, col);
            product * stride + if is_column_major { row + col * leading } else { row * leading + col }
        }
    })
}

impl Case {
    pub fn new(own: Product, (dtype, output): (Dtype, Dtype), shift: usize) -> Self {
        let (gemm, at) = (Gemm::writing(own, dtype, output).unwrap(), places(&own));
        let mut random = fastrand::Rng::with_seed((own.m * 1000 + own.n + own.k) as u64);
        let mut operands =
            gemm.elements().zip(gemm.types()).map(|(len, dtype)| Numbers::poisoned(dtype, shift + len));
        let mut bias = Numbers::poisoned(output, gemm.bias_elements());
        let mut draw = || f64::from(random.i8(-4..=4));
        (0..bias.len()).for_each(|index| bias.set(index, draw()));
        let cells = |rows: usize, cols: usize| {
            let count = if gemm.is_empty() { 0 } else { own.count };
            (0..count * rows * cols).map(move |i| (i / cols / rows, i / cols % rows, i % cols))
        };
        if own.alpha != 0.0 {
            cells(own.m, own.k).for_each(|(p, row, k)| operands.a.set(shift + (at.a)(p, row, k), draw()));
            cells(own.k, own.n).for_each(|(p, k, col)| operands.b.set(shift + (at.b)(p, k, col), draw()));
        }
        if own.beta != 0.0 {
            cells(own.m, own.n).for_each(|(p, row, col)| operands.c.set(shift + (at.c)(p, row, col), draw()));
        }

        let mut expected = operands.c.clone();
        for (p, row, col) in cells(own.m, own.n) {
            let term =
                |k| operands.a.get(shift + (at.a)(p, row, k)) * operands.b.get(shift + (at.b)(p, k, col));
            let place = shift + (at.c)(p, row, col);
            let mut value = if own.alpha == 0.0 || own.k == 0 {
                0.0
            } else {
                own.alpha * (0..own.k).map(term).sum::<f64>()
            };
            value += if own.beta == 0.0 { 0.0 } else { own.beta * operands.c.get(place) };
            value += own.bias.map_or(0.0, |kind| {
                bias.get(p * own.bias_stride + if kind == Bias::PerRow { row } else { col })
            });
            let activated = match own.activation {
                None => value,
                Some(Activation::Relu) => value.max(0.0),
                Some(Activation::Gelu) => 0.5 * value * erfc(-value / std::f64::consts::SQRT_2),
            };
            expected.set(place, activated);
        }
        Self { gemm, shift, operands, bias, expected }
    }

    /// Its views, and the whole of C's buffer.
    pub fn upload(&self, queue: &Queue) -> (Views, Buffer<u8>) {
        let whole = self.operands.as_ref().map(|numbers| queue.upload(numbers.bytes()).unwrap());
        let shifted =
            |(buffer, dtype): (&Buffer<u8>, Dtype)| buffer.slice(self.shift * dtype.bytes()..).unwrap();
        let bias = self.gemm.product().bias.map(|_| queue.upload(self.bias.bytes()).unwrap());
        (Views { operands: whole.as_ref().zip(self.gemm.types()).map(shifted), bias }, whole.c)
    }

    pub fn assert_holds(&self, queue: &Queue, c: &Buffer<u8>, label: &str) {
        let mut got = self.expected.clone();
        queue.read(c, got.bytes_mut()).unwrap();
        // GELU alone is not exact. In f64, the reference's erfc is the less accurate of the two.
        let slack = match (self.gemm.product().activation, self.gemm.types().c) {
            (Some(Activation::Gelu), Dtype::F64) => 1e-9,
            (Some(Activation::Gelu), Dtype::F32) => 1e-6,
            (Some(Activation::Gelu), _) => 8e-3,
            _ => 0.0,
        };
        for at in 0..got.len() {
            let (own, wanted) = (got.get(at), self.expected.get(at));
            let is_right = match self.expected.are_poison(at..at + 1) {
                true => got.are_poison(at..at + 1),
                false => (own - wanted).abs() <= slack * wanted.abs().max(1.0),
            };
            assert!(is_right, "{label}: {own} for {wanted} at {at} of {:?}", self.gemm);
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

//! Checks an output against f64.
//!
//! Where the whole product is too costly, adjacent columns are folded into one by random weights, in B and in C
//! alike. Every element still counts, and the same bound applies to the weighted sums. That takes a C which is
//! linear in B. Of any other, one column of each fold is compared, and the rest must have been written.

use std::f64::consts::SQRT_2;
use std::ops::Range;
use std::sync::LazyLock;

use rayon::prelude::*;
use statrs::function::erf::erfc;

use super::dgemm::add_product;
use super::operands::{RandomOperands, reach, rows_of_c};
use super::verdict::Verdict;
use crate::problem::{Activation, Bias, Dtype, Gemm, Numbers, Operands};

use super::tolerance::tolerance;

/// A second or two of f64 on a small CPU.
const AFFORDABLE_FLOP: f64 = 4e10;
/// Folding w columns lets one element be up to 2 sqrt(w) tolerances off unseen.
const WIDEST_FOLD: usize = 64;
/// The side of the pieces that are held in f64 at once.
const PANEL: usize = 512;

#[derive(Clone, Copy, Default)]
struct Expected {
    value: f64,
    tolerance: f64,
}

pub struct Reference {
    /// For each problem, a row for each row of each product.
    problems: Vec<(Fold, Vec<Expected>)>,
}

/// op(A), op(B), C or the bias of one product.
#[derive(Clone, Copy)]
struct Matrix<'a> {
    numbers: &'a Numbers,
    first: usize,
    steps: [usize; 2],
}

impl Matrix<'_> {
    fn index(&self, row: usize, col: usize) -> usize {
        self.first + row * self.steps[0] + col * self.steps[1]
    }

    fn get(&self, row: usize, col: usize) -> f64 {
        self.numbers.get(self.index(row, col))
    }

    fn is_poison(&self, row: usize, col: usize) -> bool {
        self.numbers.are_poison(self.index(row, col)..self.index(row, col) + 1)
    }
}

/// By column, repeating. The period is prime so that neighbouring folds differ.
static WEIGHTS: LazyLock<[f64; 1021]> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    std::array::from_fn(|_| (0.5 + 0.5 * random.f64()) * if random.bool() { 1.0 } else { -1.0 })
});

/// How one problem's rows are cut into runs of columns.
#[derive(Clone, Copy)]
struct Fold {
    width: usize,
    n: usize,
    /// Otherwise one column stands for each run.
    is_weighted: bool,
}

impl Fold {
    fn new(gemm: &Gemm, width: usize) -> Self {
        let (own, output) = (gemm.product(), gemm.types().c);
        // Nine standard deviations of the sum, and all that is added to it.
        let furthest = own.alpha.abs() * 3.0 * (own.k as f64).sqrt() * reach(gemm.dtype()).powi(2)
            + (own.beta.abs() + 1.0) * reach(output);
        let is_linear = own.activation.is_none() && !output.is_fp8() && furthest < output.largest();
        Self { width, n: own.n, is_weighted: width > 1 && is_linear }
    }

    /// In a row.
    fn count(&self) -> usize {
        self.n.div_ceil(self.width)
    }

    fn columns(&self, index: usize) -> Range<usize> {
        index * self.width..self.n.min((index + 1) * self.width)
    }

    /// It moves from fold to fold, so that every place in a tile has its turn.
    fn sample(&self, index: usize) -> usize {
        let columns = self.columns(index);
        if self.width == 1 { index } else { columns.start + index * 67 % columns.len() }
    }

    /// The sum of the weighted elements of a row's `index`-th fold, and of their squares.
    fn sums(&self, matrix: Matrix, row: usize, index: usize) -> (f64, f64) {
        if !self.is_weighted {
            let only = matrix.get(row, self.sample(index));
            return (only, only * only);
        }
        let weights = &*WEIGHTS;
        let terms = self.columns(index).map(|col| matrix.get(row, col) * weights[col % weights.len()]);
        terms.fold((0.0, 0.0), |(sum, squares), x| (sum + x, squares + x * x))
    }

    /// A column of a fold of C that is not compared, but cannot be right.
    fn blank(&self, c: Matrix, row: usize, index: usize) -> Option<usize> {
        let is_sampled = self.width > 1 && !self.is_weighted;
        let is_blank = |&col: &usize| c.is_poison(row, col) || c.get(row, col).is_nan();
        is_sampled.then(|| self.columns(index).find(is_blank))?
    }

    /// What to compare of a fold of C.
    fn output(&self, c: Matrix, row: usize, index: usize) -> f64 {
        if self.blank(c, row, index).is_some() { f64::NAN } else { self.sums(c, row, index).0 }
    }

    fn describe(&self, gemm: &Gemm, c: Matrix, at: usize, expected: Expected) -> String {
        let (line, index) = (at / self.count(), at % self.count());
        let (product, row) =
            (format!("product {} of {} of shape {gemm}", line / gemm.m() + 1, gemm.count()), line % gemm.m());
        if let Some(col) = self.columns(index).find(|&col| c.is_poison(row, col)) {
            return format!("C[{row},{col}] of {product} was never written");
        }
        if let Some(col) = self.blank(c, row, index) {
            return format!("C[{row},{col}] of {product} is NaN");
        }
        let place = if self.is_weighted {
            format!("the weighted sum of C[{row},{:?}]", self.columns(index))
        } else {
            format!("C[{row},{}]", self.sample(index))
        };
        let (got, Expected { value, tolerance }) = (self.output(c, row, index), expected);
        format!("{place} of {product} is {got:.8e}, where f64 gives {value:.8e} within {tolerance:.1e}")
    }
}

impl Reference {
    pub fn new(workload: &RandomOperands) -> Self {
        Self::folding(workload, Self::fold_width(&workload.group))
    }

    fn fold_width(group: &[Gemm]) -> usize {
        let excess = group.iter().map(Gemm::flop).sum::<f64>() / AFFORDABLE_FLOP;
        (excess.ceil() as usize).clamp(1, WIDEST_FOLD)
    }

    /// The memory that a group's reference takes.
    pub fn bytes(group: &[Gemm]) -> usize {
        let width = Self::fold_width(group);
        group
            .iter()
            .map(|gemm| gemm.count() * gemm.m() * gemm.n().div_ceil(width) * size_of::<Expected>())
            .sum()
    }

    pub fn folding(workload: &RandomOperands, width: usize) -> Self {
        let problem = |(problem, gemm): (usize, &Gemm)| {
            let (fold, own) = (Fold::new(gemm, width), gemm.product());
            let folds = fold.count();
            let mut expected = vec![Expected::default(); gemm.count() * gemm.m() * folds];
            let (offsets, strides, stored) = (workload.offsets[problem], gemm.strides(), gemm.stored());
            expected.par_chunks_mut((gemm.m() * folds).max(1)).enumerate().for_each(|(index, product)| {
                let arenas = Operands { a: &workload.a, b: &workload.b, c: &workload.c };
                let matrices = arenas.zip(stored).zip(offsets.zip(strides)).map(
                    |((numbers, stored), (offset, stride))| Matrix {
                        numbers,
                        first: offset + index * stride,
                        steps: stored.strides(),
                    },
                );
                let bias = own.bias.map(|bias| Matrix {
                    numbers: &workload.bias,
                    first: workload.bias_offsets[problem] + index * own.bias_stride,
                    steps: if bias == Bias::PerRow { [1, 0] } else { [0, 1] },
                });
                for (panel, rows) in product.chunks_mut(PANEL * folds).enumerate() {
                    expect_rows(gemm, &fold, matrices, bias, panel * PANEL, rows);
                }
            });
            (fold, expected)
        };
        Self { problems: workload.group.par_iter().enumerate().map(problem).collect() }
    }

    pub fn is_folded(&self) -> bool {
        self.problems.iter().any(|(fold, _)| fold.is_weighted)
    }

    /// Whether some elements are only seen to have been written.
    pub fn is_sampled(&self) -> bool {
        self.problems.iter().any(|(fold, _)| fold.width > 1 && !fold.is_weighted)
    }

    /// `c` is the whole arena, which was the workload's before the call.
    pub fn check(&self, workload: &RandomOperands, c: &Numbers) -> Verdict {
        self.check_problems(workload, workload.offsets.iter().map(|offsets| offsets.c).enumerate(), c)
    }

    /// Each is given with where it starts in `c`, in rising order.
    pub fn check_problems(
        &self,
        workload: &RandomOperands,
        problems: impl IntoIterator<Item = (usize, usize)>,
        c: &Numbers,
    ) -> Verdict {
        let (mut worst, mut fault, mut end) = (0.0, None, 0);
        for (problem, first) in problems {
            let (gemm, (fold, expected)) = (&workload.group[problem], &self.problems[problem]);
            if rows_of_c(gemm, first)
                .any(|start| !c.are_poison(std::mem::replace(&mut end, start + gemm.n())..start))
            {
                return Verdict {
                    error: None,
                    fault: Some(format!("it wrote outside its output, before a row of {gemm}")),
                };
            }
            let (m, folds, stride, steps) =
                (gemm.m(), fold.count(), gemm.strides().c, gemm.stored().c.strides());
            let output = |at: usize| Matrix { numbers: c, first: first + at / folds / m * stride, steps };
            let got = |at: usize| fold.output(output(at), at / folds % m, at % folds);
            let errors = expected
                .par_iter()
                .enumerate()
                .map(|(at, expected)| (expected.error_of(got(at), gemm.types().c), at));
            let Some((error, at)) = errors.max_by(|x, y| x.0.total_cmp(&y.0).then(y.1.cmp(&x.1))) else {
                continue;
            };
            if error > worst {
                worst = error;
                fault = (error > 1.0).then(|| fold.describe(gemm, output(at), at, expected[at]));
            }
        }
        Verdict { error: Some(worst).filter(|worst| worst.is_finite()), fault }
    }
}

impl Expected {
    fn error_of(&self, got: f64, dtype: Dtype) -> f64 {
        // A large alpha can take the right answer past the type's range.
        if got.is_infinite() && got * self.value > 0.0 && self.value.abs() + self.tolerance >= dtype.largest()
        {
            return 0.0;
        }
        // There an integer may be clamped, or wrap around. fp8 is clamped.
        if dtype == Dtype::Int32
            && [self.value as i32, self.value as i64 as i32].map(f64::from).contains(&got)
            && self.value.abs() > dtype.largest()
        {
            return 0.0;
        }
        let error = if dtype.is_fp8() {
            got - self.value.clamp(-dtype.largest(), dtype.largest())
        } else {
            got - self.value
        };
        match error.abs() {
            0.0 => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error / self.tolerance,
        }
    }
}

/// Fills in some rows of one product, from `first_row` on.
fn expect_rows(
    gemm: &Gemm,
    fold: &Fold,
    of: Operands<Matrix>,
    bias: Option<Matrix>,
    first_row: usize,
    expected: &mut [Expected],
) {
    let folds = fold.count();
    let rows = first_row..first_row + expected.len() / folds;
    let [alpha, beta] = [gemm.product().alpha, gemm.product().beta].map(|scalar| gemm.as_summed(scalar));
    let panels = |len: usize| (0..len).step_by(PANEL).map(move |start| start..len.min(start + PANEL));
    for cols in panels(folds) {
        let (mut sums, mut squares) =
            (vec![0.0; rows.len() * cols.len()], vec![0.0; rows.len() * cols.len()]);
        for depths in panels(gemm.depth()) {
            let of_a = rows.clone().flat_map(|row| depths.clone().map(move |depth| of.a.get(row, depth)));
            let (a, a_squared): (Vec<_>, Vec<_>) = of_a.map(|x| (x, x * x)).unzip();
            let of_b =
                depths.clone().flat_map(|depth| cols.clone().map(move |col| fold.sums(of.b, depth, col)));
            let (b, b_squared): (Vec<_>, Vec<_>) = of_b.unzip();
            let (sizes, b_strides) = ([rows.len(), cols.len(), depths.len()], [cols.len(), 1]);
            add_product(sizes, &a, &b, b_strides, &mut sums);
            add_product(sizes, &a_squared, &b_squared, b_strides, &mut squares);
        }
        let places = rows.clone().flat_map(|row| cols.clone().map(move |col| (row, col)));
        for ((row, col), (sum, squared)) in places.zip(sums.into_iter().zip(squares)) {
            let (before, before_squared) = if beta == 0.0 { (0.0, 0.0) } else { fold.sums(of.c, row, col) };
            let (added, added_squared) = bias.map_or((0.0, 0.0), |bias| fold.sums(bias, row, col));
            let value = alpha * sum + beta * before + added;
            let spread =
                (alpha * squared.sqrt()).hypot(beta * before_squared.sqrt()).hypot(added_squared.sqrt());
            expected[(row - first_row) * folds + col] = Expected {
                value: activated(gemm.product().activation, value),
                tolerance: tolerance(gemm, value, spread),
            };
        }
    }
}

fn activated(activation: Option<Activation>, x: f64) -> f64 {
    match activation {
        Some(Activation::Relu) if x < 0.0 => 0.0,
        None | Some(Activation::Relu) => x,
        Some(Activation::Gelu) => 0.5 * x * erfc(-x / SQRT_2),
    }
}

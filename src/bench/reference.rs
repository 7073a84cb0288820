//! Checks an output against f64.
//!
//! Where the whole product is too costly, adjacent columns are folded into one by random weights, in B and in C
//! alike. Every element still counts, and the same bound applies to the weighted sums.

use rayon::prelude::*;

use super::tolerance::tolerance;
use super::workload::{Workload, rows_of_c};
use crate::contender::cpu::add_product;
use crate::problem::{Dtype, Gemm, Numbers, Operands};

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
    fold: Fold,
    /// For each member, a row for each row of each product.
    members: Vec<Vec<Expected>>,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// The largest error as a multiple of its tolerance, unless it is infinite.
    pub error: Option<f64>,
    pub fault: Option<String>,
}

/// op(A), op(B) or C of one product.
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
}

struct Fold {
    width: usize,
    /// By column, repeating. The period is prime so that neighbouring folds differ.
    weights: Vec<f64>,
}

impl Fold {
    fn new(width: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let mut weight = || (0.5 + 0.5 * random.f64()) * if random.bool() { 1.0 } else { -1.0 };
        Self { width, weights: (0..1021).map(|_| weight()).collect() }
    }

    /// Of a row of `n`.
    fn columns(&self, index: usize, n: usize) -> std::ops::Range<usize> {
        index * self.width..n.min((index + 1) * self.width)
    }

    /// The sum of the weighted elements of a row's `index`-th fold, and of their squares.
    fn sums(&self, matrix: Matrix, row: usize, index: usize, n: usize) -> (f64, f64) {
        let weight = |col: usize| if self.width == 1 { 1.0 } else { self.weights[col % self.weights.len()] };
        let terms = self.columns(index, n).map(|col| matrix.get(row, col) * weight(col));
        terms.fold((0.0, 0.0), |(sum, squares), x| (sum + x, squares + x * x))
    }
}

impl Reference {
    pub fn new(workload: &Workload) -> Self {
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

    pub fn folding(workload: &Workload, width: usize) -> Self {
        let fold = Fold::new(width);
        let member = |(member, gemm): (usize, &Gemm)| {
            let folds = gemm.n().div_ceil(width);
            let mut expected = vec![Expected::default(); gemm.count() * gemm.m() * folds];
            let (offsets, strides, stored) = (workload.offsets[member], gemm.strides(), gemm.stored());
            expected.par_chunks_mut((gemm.m() * folds).max(1)).enumerate().for_each(|(index, product)| {
                let arenas = Operands { a: &workload.a, b: &workload.b, c: &workload.c };
                let matrices = arenas.zip(stored).zip(offsets.zip(strides)).map(
                    |((numbers, stored), (offset, stride))| Matrix {
                        numbers,
                        first: offset + index * stride,
                        steps: stored.steps(),
                    },
                );
                for (panel, rows) in product.chunks_mut(PANEL * folds).enumerate() {
                    expect_rows(gemm, &fold, matrices, panel * PANEL, rows);
                }
            });
            expected
        };
        Self { members: workload.group.par_iter().enumerate().map(member).collect(), fold }
    }

    pub fn is_folded(&self) -> bool {
        self.fold.width > 1
    }

    /// `c` is the whole arena, which was the workload's before the call.
    pub fn check(&self, workload: &Workload, c: &Numbers) -> Verdict {
        let (mut worst, mut fault, mut end) = (0.0, None, 0);
        for ((gemm, offsets), expected) in workload.group.iter().zip(&workload.offsets).zip(&self.members) {
            if rows_of_c(gemm, offsets.c)
                .any(|start| !c.are_poison(std::mem::replace(&mut end, start + gemm.n())..start))
            {
                return Verdict {
                    error: None,
                    fault: Some(format!("it wrote outside its output, before a row of {gemm}")),
                };
            }
            let (m, folds, stride, steps) =
                (gemm.m(), gemm.n().div_ceil(self.fold.width), gemm.strides().c, gemm.stored().c.steps());
            let output = |at: usize| Matrix { numbers: c, first: offsets.c + at / folds / m * stride, steps };
            let got = |at: usize| self.fold.sums(output(at), at / folds % m, at % folds, gemm.n()).0;
            let errors = expected
                .par_iter()
                .enumerate()
                .map(|(at, expected)| (expected.error_of(got(at), gemm.types().c), at));
            let Some((error, at)) = errors.max_by(|x, y| x.0.total_cmp(&y.0).then(y.1.cmp(&x.1))) else {
                continue;
            };
            if error > worst {
                worst = error;
                fault = (error > 1.0).then(|| self.describe(gemm, output(at), at, got(at), expected[at]));
            }
        }
        Verdict { error: Some(worst).filter(|worst| worst.is_finite()), fault }
    }

    fn describe(&self, gemm: &Gemm, c: Matrix, at: usize, got: f64, expected: Expected) -> String {
        let folds = gemm.n().div_ceil(self.fold.width);
        let (line, columns) = (at / folds, self.fold.columns(at % folds, gemm.n()));
        let (product, row) =
            (format!("product {} of {} of shape {gemm}", line / gemm.m() + 1, gemm.count()), line % gemm.m());
        if let Some(col) =
            columns.clone().find(|&col| c.numbers.are_poison(c.index(row, col)..c.index(row, col) + 1))
        {
            return format!("C[{row},{col}] of {product} was never written");
        }
        let place = if self.is_folded() {
            format!("the weighted sum of C[{row},{columns:?}]")
        } else {
            format!("C[{row},{}]", columns.start)
        };
        format!(
            "{place} of {product} is {got:.8e}, where f64 gives {:.8e} within {:.1e}",
            expected.value, expected.tolerance
        )
    }
}

impl Expected {
    fn error_of(&self, got: f64, dtype: Dtype) -> f64 {
        // A large alpha can take the right answer past the type's range.
        if got.is_infinite() && got * self.value > 0.0 && self.value.abs() + self.tolerance >= dtype.largest()
        {
            return 0.0;
        }
        match (got - self.value).abs() {
            0.0 => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error / self.tolerance,
        }
    }
}

/// Fills in some rows of one product, from `first_row` on.
fn expect_rows(gemm: &Gemm, fold: &Fold, of: Operands<Matrix>, first_row: usize, expected: &mut [Expected]) {
    let (n, folds) = (gemm.n(), gemm.n().div_ceil(fold.width));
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
                depths.clone().flat_map(|depth| cols.clone().map(move |col| fold.sums(of.b, depth, col, n)));
            let (b, b_squared): (Vec<_>, Vec<_>) = of_b.unzip();
            add_product([rows.len(), cols.len(), depths.len()], &a, &b, &mut sums);
            add_product([rows.len(), cols.len(), depths.len()], &a_squared, &b_squared, &mut squares);
        }
        let places = rows.clone().flat_map(|row| cols.clone().map(move |col| (row, col)));
        for ((row, col), (sum, squared)) in places.zip(sums.into_iter().zip(squares)) {
            let (before, before_squared) =
                if beta == 0.0 { (0.0, 0.0) } else { fold.sums(of.c, row, col, n) };
            let value = alpha * sum + beta * before;
            let spread = (alpha * squared.sqrt()).hypot(beta * before_squared.sqrt());
            expected[(row - first_row) * folds + col] =
                Expected { value, tolerance: tolerance(gemm, value, spread) };
        }
    }
}

//! The linear solve within a Gauss-Newton step.

/// The normal equations of a weighted least-squares problem.
#[derive(Clone)]
pub struct NormalEquations {
    matrix: Vec<Vec<f64>>,
    right: Vec<f64>,
}

impl NormalEquations {
    pub fn new(unknowns: usize) -> Self {
        Self { matrix: vec![vec![0.0; unknowns]; unknowns], right: vec![0.0; unknowns] }
    }

    /// Adds the equation that the sum of `terms`, each an unknown's index and its coefficient, is `value`.
    pub fn add(&mut self, terms: &[(usize, f64)], value: f64, weight: f64) {
        for &(row, x) in terms {
            self.right[row] += weight * x * value;
            terms.iter().for_each(|&(col, y)| self.matrix[row][col] += weight * x * y);
        }
    }

    /// `damping` must be positive. The matrix is then positive definite, so elimination needs no pivoting.
    pub fn solve(mut self, damping: f64) -> Vec<f64> {
        let size = self.right.len();
        for at in 0..size {
            self.matrix[at][at] += damping;
            let (above, below) = self.matrix.split_at_mut(at + 1);
            for (row, coefficients) in (at + 1..).zip(below) {
                let factor = coefficients[at] / above[at][at];
                coefficients.iter_mut().zip(&above[at]).for_each(|(x, y)| *x -= factor * y);
                self.right[row] -= factor * self.right[at];
            }
        }
        for at in (0..size).rev() {
            let known: f64 = (at + 1..size).map(|col| self.matrix[at][col] * self.right[col]).sum();
            self.right[at] = (self.right[at] - known) / self.matrix[at][at];
        }
        self.right
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_line_through_weighted_points() {
        let mut equations = NormalEquations::new(2);
        for (x, y, weight) in [(0.0, 1.0, 1.0), (1.0, 3.0, 2.0), (2.0, 5.0, 1.0), (3.0, 100.0, 0.0)] {
            equations.add(&[(0, 1.0), (1, x)], y, weight);
        }
        let line = equations.solve(1e-12);
        assert!((line[0] - 1.0).abs() < 1e-9 && (line[1] - 2.0).abs() < 1e-9, "{line:?}");
    }
}

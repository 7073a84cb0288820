//! Fits a set of kernels' constants to timings, and scores the fit by cross-validation.

use std::collections::BTreeSet;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::constants::{Calibration, VALID, key};
use super::least_squares::NormalEquations;
use super::subject::{Configuration, KernelSet, Subject};
use crate::plan::Planner;

const FOLDS: usize = 3;
const MAX_ITERATIONS: usize = 24;
/// The step of the finite differences, in the log of a constant.
const STEP: f64 = 0.05;
/// How much of a shape's mean error counts. Only the differences between its configurations decide a plan, and a change
/// in the machine's speed shifts them all alike.
const MEAN_SHARE: f64 = 0.3;
/// Larger errors in log time count only linearly (Huber's loss), since the model misses some effects altogether.
const OUTLIER: f64 = 0.08;
/// The penalties on moving all constants, one constant of all kernels, and one constant of one kernel. A kernel that was
/// rarely timed thus follows the others, and does not win by keeping optimistic defaults.
const PENALTIES: [f64; 3] = [1e-6, 5e-4, 1e-3];
/// The choices may be this much slower, as noise, if the times are predicted better.
const CHOICE_TOLERANCE: f64 = 1.005;

/// One shape's configurations, with their measured microseconds. There is at least one.
pub struct TimedSubject {
    pub subject: Subject,
    pub timings: Vec<(Configuration, f64)>,
}

/// How well a model does on some shapes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    /// The typical factor between a modelled and a measured time: the exponential of the RMS log error.
    pub error: f64,
    /// The time of the configuration that it ranks first over the fastest's, as a geometric mean.
    pub choice: f64,
}

pub struct Fit {
    pub constants: Calibration,
    /// The accuracy of the constants that the fit began with, and of fitted ones on shapes that they were not fitted to.
    pub before: Accuracy,
    pub held_out: Accuracy,
}

/// For each shape, the log of each configuration's modelled time.
type Predictions = Vec<Vec<f64>>;

/// The unknowns are logs of factors on the starting constants: one for all, one for each name, and then one for each
/// kernel and name. A constant is moved by the sum of its three.
struct Problem<'a> {
    planner: &'a Planner,
    set: KernelSet,
    start: Calibration,
    names: Vec<String>,
    shapes: Vec<&'a TimedSubject>,
}

impl TimedSubject {
    fn log_times(&self) -> impl Iterator<Item = f64> + Clone {
        self.timings.iter().map(|(_, us)| us.ln())
    }

    /// Each configuration's weight, and the weights sum to one. Only those that are fast, or that the model takes to be,
    /// can be chosen.
    fn weights(&self, predicted: &[f64]) -> Vec<f64> {
        let (best, best_predicted) = (minimum(self.log_times()), minimum(predicted.iter().copied()));
        let behind =
            self.log_times().zip(predicted).map(|(time, model)| (time - best).min(model - best_predicted));
        let weights = Vec::from_iter(behind.map(|behind| (-3.0 * behind).exp()));
        let total: f64 = weights.iter().sum();
        weights.into_iter().map(|weight| weight / total).collect()
    }

    fn residuals(&self, predicted: &[f64], weights: &[f64]) -> Vec<f64> {
        centred(predicted.iter().zip(self.log_times()).map(|(model, time)| model - time).collect(), weights)
    }
}

fn minimum(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::INFINITY, f64::min)
}

/// Removes all but `MEAN_SHARE` of the weighted mean.
fn centred(values: Vec<f64>, weights: &[f64]) -> Vec<f64> {
    let mean: f64 = values.iter().zip(weights).map(|(value, weight)| value * weight).sum();
    values.into_iter().map(|value| value - (1.0 - MEAN_SHARE) * mean).collect()
}

fn predict(planner: &Planner, constants: &Calibration, shapes: &[&TimedSubject]) -> Predictions {
    let planner = planner.with_calibration(planner.calibration.clone().merged(constants));
    let of_shape = |shape: &&TimedSubject| {
        shape
            .timings
            .iter()
            .map(|(configuration, _)| planner.predict_us(&shape.subject, configuration).ln())
            .collect()
    };
    shapes.iter().map(of_shape).collect()
}

impl Problem<'_> {
    fn unknowns(&self) -> usize {
        1 + self.names.len() * (1 + self.start.0.len())
    }

    /// The three unknowns of one kernel's constant.
    fn unknowns_of(&self, kernel: usize, name: usize) -> [usize; 3] {
        [0, 1 + name, 1 + (1 + kernel) * self.names.len() + name]
    }

    fn penalty(&self, unknown: usize) -> f64 {
        PENALTIES[usize::from(unknown > 0) + usize::from(unknown > self.names.len())]
    }

    fn constants(&self, unknowns: &[f64]) -> Calibration {
        let mut constants = self.start.clone();
        for (kernel, values) in constants.0.values_mut().enumerate() {
            for (name, value) in values {
                let name = self.names.binary_search(name).expect("the names are those of all kernels");
                let shift: f64 = self.unknowns_of(kernel, name).map(|at| unknowns[at]).iter().sum();
                *value = (*value * shift.exp() as f32).clamp(*VALID.start(), *VALID.end());
            }
        }
        constants
    }

    fn predict(&self, unknowns: &[f64]) -> Predictions {
        predict(self.planner, &self.constants(unknowns), &self.shapes)
    }

    fn loss(&self, unknowns: &[f64], predicted: &Predictions, weights: &[Vec<f64>]) -> f64 {
        let huber = |error: f64| error.min(OUTLIER) * (2.0 * error - error.min(OUTLIER));
        let of_shape = |((shape, predicted), weights): ((&&TimedSubject, &Vec<f64>), &Vec<f64>)| {
            let residuals = shape.residuals(predicted, weights);
            residuals
                .iter()
                .zip(weights)
                .map(|(residual, weight)| weight * huber(residual.abs()))
                .sum::<f64>()
        };
        let penalties = unknowns.iter().enumerate().map(|(at, value)| self.penalty(at) * value * value);
        self.shapes.iter().zip(predicted).zip(weights).map(of_shape).chain(penalties).sum()
    }

    /// The equations of the step that would minimise the loss if the model were linear.
    fn linearised(&self, unknowns: &[f64], predicted: &Predictions, weights: &[Vec<f64>]) -> NormalEquations {
        // A time depends on one kernel's constants, so one evaluation gives a name's derivatives for all kernels.
        let moved = |name: usize| {
            let mut unknowns = unknowns.to_vec();
            unknowns[1 + name] += STEP;
            self.predict(&unknowns)
        };
        let moved: Vec<_> = (0..self.names.len()).into_par_iter().map(moved).collect();
        let mut equations = NormalEquations::new(self.unknowns());
        for (index, shape) in self.shapes.iter().enumerate() {
            let (predicted, weights) = (&predicted[index], &weights[index]);
            let mut columns = vec![vec![0.0; weights.len()]; self.unknowns()];
            for (row, (configuration, _)) in shape.timings.iter().enumerate() {
                let kernel = key(configuration.entry(), self.set.dtype);
                let Some(kernel) = self.start.0.keys().position(|other| *other == kernel) else { continue };
                for (name, moved) in moved.iter().enumerate() {
                    let slope = (moved[index][row] - predicted[row]) / STEP;
                    self.unknowns_of(kernel, name).into_iter().for_each(|at| columns[at][row] += slope);
                }
            }
            let used = columns
                .into_iter()
                .enumerate()
                .filter(|(_, column)| column.iter().any(|&slope| slope != 0.0));
            let columns = Vec::from_iter(used.map(|(at, column)| (at, centred(column, weights))));
            for (row, residual) in shape.residuals(predicted, weights).into_iter().enumerate() {
                let terms = Vec::from_iter(columns.iter().map(|(at, column)| (*at, column[row])));
                equations.add(&terms, -residual, weights[row] * OUTLIER / residual.abs().max(OUTLIER));
            }
        }
        unknowns
            .iter()
            .enumerate()
            .for_each(|(at, value)| equations.add(&[(at, 1.0)], -value, self.penalty(at)));
        equations
    }

    /// Levenberg-Marquardt, with the weights renewed in each iteration.
    fn solve(&self) -> Calibration {
        let (mut unknowns, mut damping) = (vec![0.0; self.unknowns()], 0.01);
        let mut predicted = self.predict(&unknowns);
        for _ in 0..MAX_ITERATIONS {
            let weights =
                Vec::from_iter(self.shapes.iter().zip(&predicted).map(|(shape, all)| shape.weights(all)));
            let (before, equations) = (
                self.loss(&unknowns, &predicted, &weights),
                self.linearised(&unknowns, &predicted, &weights),
            );
            let after = loop {
                let step = equations.clone().solve(damping);
                let trial = Vec::from_iter(unknowns.iter().zip(step).map(|(value, step)| value + step));
                let trial_predicted = self.predict(&trial);
                let loss = self.loss(&trial, &trial_predicted, &weights);
                if loss < before {
                    (unknowns, predicted, damping) = (trial, trial_predicted, damping / 4.0);
                    break loss;
                }
                damping *= 8.0;
                if damping > 1e3 {
                    break before;
                }
            };
            if after > 0.998 * before {
                break;
            }
        }
        self.constants(&unknowns)
    }
}

impl Accuracy {
    fn of(shapes: &[&TimedSubject], predicted: &Predictions) -> Self {
        let (mut squares, mut behind) = (0.0, 0.0);
        for (shape, predicted) in shapes.iter().zip(predicted) {
            let pairs = || predicted.iter().zip(shape.log_times());
            squares +=
                pairs().map(|(model, time)| (model - time).powi(2)).sum::<f64>() / predicted.len() as f64;
            let (_, chosen) = pairs().min_by(|x, y| x.0.total_cmp(y.0)).expect("a shape has a timing");
            behind += chosen - minimum(shape.log_times());
        }
        let count = shapes.len() as f64;
        Self { error: (squares / count).sqrt().exp(), choice: (behind / count).exp() }
    }
}

impl Fit {
    /// A fit can predict times better merely by scaling them all, so it must also choose no worse.
    pub fn is_better(&self) -> bool {
        self.held_out.error < self.before.error
            && self.held_out.choice <= CHOICE_TOLERANCE * self.before.choice
    }
}

impl Planner {
    /// The set's constants, fitted to all these shapes. It starts from the planner's own.
    pub fn fitted_constants(&self, set: KernelSet, shapes: Vec<&TimedSubject>) -> Calibration {
        let mut start = set.defaults(&self.arch);
        for (kernel, values) in &mut start.0 {
            values.extend(self.calibration.0.get(kernel).cloned().unwrap_or_default());
        }
        let names = BTreeSet::from_iter(start.0.values().flat_map(|values| values.keys().cloned()));
        Problem { planner: self, set, start, names: Vec::from_iter(names), shapes }.solve()
    }

    /// Fits to all shapes, and predicts each by a fit that left it out.
    pub fn fit(&self, set: KernelSet, shapes: &[TimedSubject]) -> Fit {
        let part = |fold: usize, is_held_out: bool| {
            let chosen =
                shapes.iter().enumerate().filter(|(index, _)| (index % FOLDS == fold) == is_held_out);
            Vec::from_iter(chosen.map(|(_, shape)| shape))
        };
        let of_fold = |fold| predict(self, &self.fitted_constants(set, part(fold, false)), &part(fold, true));
        let held_out: Predictions = (0..FOLDS).into_par_iter().flat_map(of_fold).collect();
        let all = Vec::from_iter((0..FOLDS).flat_map(|fold| part(fold, true)));
        Fit {
            before: Accuracy::of(&all, &predict(self, &Calibration::default(), &all)),
            held_out: Accuracy::of(&all, &held_out),
            constants: self.fitted_constants(set, all),
        }
    }
}

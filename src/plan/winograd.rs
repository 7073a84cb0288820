//! Which convolutions run by Winograd's algorithm, and the GEMMs that they then are.

use serde::{Deserialize, Serialize};

use super::{LaunchKey, Planner, TunedChoice, cpu};
use crate::arch::Arch;
use crate::error::Result;
use crate::kernels::WINOGRAD;
use crate::kernels::cpu::{MAX_WINOGRAD_CHANNELS, PANEL};
use crate::problem::{Dtype, Gemm, Op, Product, Step, Winograd};

/// Fewer channels or filters than this would be mostly transforms.
const MIN_CHANNELS: usize = 16;
/// On a GPU, the limit on the floats of a layer's transformed inputs, and on those of its sums.
const MAX_TRANSFORMED: usize = 1 << 28;
/// Transformed filters are larger. In all they may add this share of a network's weights, or `MIN_BUDGET` bytes.
const BUDGET: f64 = 0.5;
const MIN_BUDGET: f64 = (12 << 20) as f64;

/// All that affects the best algorithm for a 3x3 convolution in f32 with unit strides, no dilation and one group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WinogradShape {
    pub images: usize,
    pub channels: usize,
    pub filters: usize,
    /// The output's height and width.
    pub outputs: [usize; 2],
}

impl WinogradShape {
    /// None for a step that Winograd's algorithm does not take. The 16-bit types would lose too much accuracy.
    pub fn of(step: &Step, dtype: Dtype) -> Option<Self> {
        let Op::Convolution(window, filters) = &step.op else { return None };
        let &[images, channels, ..] = step.inputs[0].sizes() else { return None };
        let is_plain = window.0.iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1));
        let outputs = window.0.map(|axis| axis.outputs());
        let shape = Self { images, channels, filters: filters.count(), outputs };
        let is_whole = |size: usize| size >= MIN_CHANNELS && size.is_multiple_of(dtype.vector_elements());
        let is_taken = is_plain && dtype == Dtype::F32 && filters.groups == 1;
        (is_taken && is_whole(channels) && is_whole(shape.filters)).then_some(shape)
    }

    pub fn tiles(&self, winograd: Winograd) -> usize {
        self.images * self.outputs.iter().map(|size| size.div_ceil(winograd.outputs())).product::<usize>()
    }

    /// The floats of a GPU's transformed inputs, and of its sums.
    pub fn transformed(&self, winograd: Winograd) -> [usize; 2] {
        [self.channels, self.filters].map(|cols| winograd.gemms() * self.tiles(winograd) * cols)
    }

    /// A GPU's batch of GEMMs: the transformed tiles times the transformed filters.
    pub fn batch(&self, winograd: Winograd) -> Result<Gemm> {
        let product = Product::new(self.tiles(winograd), self.filters, self.channels).trans_b(true);
        Gemm::of(product.count(winograd.gemms()), Dtype::F32)
    }

    /// The CPU's blocks take a tile through all GEMMs of the batch, so it is planned as one GEMM of as much work.
    pub fn fused(&self, winograd: Winograd) -> Result<Gemm> {
        let product = Product::new(self.tiles(winograd), self.filters, winograd.gemms() * self.channels);
        Gemm::of(product.trans_b(true), Dtype::F32)
    }

    /// The size of the CPU's filters. Winograd's have a float more for each nine taps, with their signs.
    pub fn weight_bytes(&self, algorithm: Option<Winograd>) -> usize {
        algorithm.map_or(9, |winograd| winograd.gemms() + 1)
            * self.channels
            * self.filters.next_multiple_of(PANEL)
            * size_of::<f32>()
    }
}

impl Planner {
    /// The forms of Winograd's algorithm that the kernels can run on this layer.
    pub fn winograd_candidates(&self, shape: WinogradShape) -> impl Iterator<Item = Winograd> {
        Winograd::ALL.into_iter().filter(move |&winograd| match self.arch {
            Arch::Cpu(_) => shape.channels <= MAX_WINOGRAD_CHANNELS,
            Arch::Gpu(_) => {
                !self.has_failed(&WINOGRAD)
                    && shape.transformed(winograd).iter().all(|&floats| floats <= MAX_TRANSFORMED)
            }
        })
    }

    /// Each step's algorithm, which is None for a direct convolution and for any other layer. A GPU takes Winograd's
    /// only where `tune` timed it as faster.
    pub fn algorithms(&self, steps: &[Step], dtype: Dtype) -> Vec<Option<Winograd>> {
        let shapes = Vec::from_iter(steps.iter().map(|step| WinogradShape::of(step, dtype)));
        let mut algorithms = self.modelled_algorithms(steps, &shapes);
        for (algorithm, shape) in algorithms.iter_mut().zip(shapes) {
            *algorithm = shape.and_then(|shape| self.tuned_algorithm(shape)).unwrap_or(*algorithm);
        }
        algorithms
    }

    pub(super) fn tuned_algorithm(&self, shape: WinogradShape) -> Option<Option<Winograd>> {
        let &TunedChoice::Algorithm(winner) = self.winners.get(&LaunchKey::Algorithm(shape))? else {
            return None;
        };
        winner
            .is_none_or(|winner| self.winograd_candidates(shape).any(|other| other == winner))
            .then_some(winner)
    }

    /// Spends the budget on the changes that save the most time for each byte that they add.
    fn modelled_algorithms(&self, steps: &[Step], shapes: &[Option<WinogradShape>]) -> Vec<Option<Winograd>> {
        let mut algorithms = vec![None; steps.len()];
        let Arch::Cpu(processor) = self.arch else { return algorithms };
        let weights = |step: &Step| {
            if let Op::Convolution(_, filters) = &step.op { filters.weights.layout.len() } else { 0 }
        };
        let weight_bytes = steps.iter().map(weights).sum::<usize>() * size_of::<f32>();
        let mut budget = (BUDGET * weight_bytes as f64).max(MIN_BUDGET);
        let layers =
            Vec::from_iter(shapes.iter().enumerate().filter_map(|(step, shape)| Some((step, (*shape)?))));
        loop {
            let changes = layers.iter().flat_map(|&(step, shape)| {
                let (before, cycles) = (algorithms[step], move |algorithm| {
                    cpu::cost::convolution_cycles(&processor, &shape, algorithm)
                });
                self.winograd_candidates(shape).map(Some).map(move |after| {
                    let added = shape.weight_bytes(after) as f64 - shape.weight_bytes(before) as f64;
                    (step, after, added, (cycles(before) - cycles(after)) / added)
                })
            });
            let affordable =
                changes.filter(|&(_, _, added, gain)| added > 0.0 && added <= budget && gain > 0.0);
            let Some((step, algorithm, added, _)) = affordable.max_by(|x, y| x.3.total_cmp(&y.3)) else {
                return algorithms;
            };
            (algorithms[step], budget) = (algorithm, budget - added);
        }
    }
}

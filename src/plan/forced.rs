//! Plans that use a given kernel and tile, whether or not the planner would ever choose them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{
    BlockTile, Choice, Edges, LaunchKey, Plan, Planner, Problems, SequencePlan, TunedChoice, WinogradShape,
    too_large,
};
use crate::arch::Arch;
use crate::error::Result;
use crate::kernels::{Entry, Loop, Tile};
use crate::problem::{Dtype, Gemm, Step, Winograd};

/// A CPU's tile can have any size. These have whole panels, a leftover vector, odd rows, and one row.
const CPU_TILES: [[u32; 2]; 4] = [[48, 192], [32, 80], [13, 48], [1, 16]];

/// A GEMM or convolution kernel, with one of its block sizes and one of its tiles.
#[derive(Debug, Clone, Copy)]
pub struct LaunchShape {
    pub entry: &'static Entry,
    pub threads: u32,
    pub tile: Tile,
    pub is_chunked: bool,
}

impl fmt::Display for LaunchShape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let order = if self.is_chunked { ", in chunks" } else { "" };
        write!(out, "{} tiles, {} threads{order}", self.tile, self.threads)
    }
}

impl Planner {
    /// A planner that takes this form of Winograd's algorithm for each of these steps that can run by it.
    pub fn with_winograd(&self, steps: &[Step], winograd: Winograd) -> Self {
        let shapes = steps.iter().filter_map(|step| WinogradShape::of(step, Dtype::F32));
        let winners =
            shapes.map(|shape| (LaunchKey::Algorithm(shape), TunedChoice::Algorithm(Some(winograd))));
        self.with_winners(&Vec::from_iter(winners))
    }

    /// With the default constants, and none of these kernels.
    pub fn avoiding(arch: Arch, failed: &[String]) -> Self {
        Self::tuned(arch, Default::default(), failed.into(), Default::default())
    }

    /// Each of the entry point's tiles at each of its block sizes, and on several dies the first of those in chunks.
    pub fn launch_shapes(&self, entry: &'static Entry) -> Vec<LaunchShape> {
        let Some(gpu) = self.arch.gpu() else {
            return CPU_TILES
                .map(|[rows, cols]| LaunchShape {
                    entry,
                    threads: 1,
                    tile: Tile { rows, cols },
                    is_chunked: false,
                })
                .into();
        };
        let with_waves = |waves| {
            let threads = waves * gpu.family.wave_size();
            let blocks = BlockTile::all(entry, waves, Edges::Shrink).into_iter();
            blocks.map(move |block| LaunchShape { entry, threads, tile: block.size(), is_chunked: false })
        };
        let mut shapes = Vec::from_iter(entry.block_waves(gpu.family).flat_map(with_waves));
        if gpu.has_l2_per_die() && entry.main_loop != Loop::Skinny {
            shapes.push(LaunchShape { is_chunked: true, ..shapes[0] });
        }
        shapes
    }

    /// `slices` has each problem's number of split-K slices.
    pub fn plan_forced(&self, shape: LaunchShape, slices: &[u32], group: &[Gemm]) -> Result<Plan> {
        self.force(shape, slices, &self.problems(group)?)
    }

    /// As `plan_forced`, for the convolutions of each level.
    pub fn plan_steps_forced(
        &self,
        shape: LaunchShape,
        slices: &[u32],
        (steps, levels): (Arc<[Step]>, &[Range<usize>]),
        dtype: Dtype,
    ) -> Result<SequencePlan> {
        self.plan_steps_by(
            &|problems| self.force(shape, slices, problems),
            vec![None; steps.len()],
            steps,
            levels,
            dtype,
        )
    }

    fn force(&self, shape: LaunchShape, slices: &[u32], problems: &Problems) -> Result<Plan> {
        let LaunchShape { entry, threads, tile, is_chunked } = shape;
        let tilings = slices.iter().map(|&slices| [tile.rows, tile.cols, slices]).collect();
        self.tiler
            .restore(problems, &Choice { kernel: entry.name.into(), threads, tilings, is_chunked })
            .ok_or_else(|| too_large(&self.arch))
    }
}

//! Winograd's transforms spread an Inf, a NaN or a huge input's rounding error over its whole tile. Such a tile is
//! summed again directly.
//!
//! # Safety
//! Each function has the requirements of `Kernel`, and needs a CPU with the vector's instructions.

use super::winograd::{Layer, Outputs, Tile};
use super::{Line, transforms};
use crate::backend::cpu::math::max_or_nan;
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::work::chunks;
use crate::kernels::cpu::{PANEL, tap_signs};
use crate::sys::kernel::WINOGRAD_SAFE_MAGNITUDE;

/// While the squares of a tile's outputs sum to less than this, its errors are small even beside 1, which is about
/// where activations saturate.
pub const PLAIN_SQUARES: f32 = 4096.0;
/// An outlier is this many times as large as 1, and as any input of one of its tile's windows.
const OUTLIER: f32 = 256.0;

impl<const N: usize> Layer<'_, N> {
    /// Replaces a panel's outputs if they need it. If nothing explains one that is not finite, the kernel is at fault,
    /// and they become NaN for verification to see. `has_outlier` is kept for the tile's other panels.
    #[inline(always)]
    pub unsafe fn correct<V: Vector<Scalar = f32>>(
        &self,
        tile: Tile,
        filter: usize,
        has_outlier: &mut Option<bool>,
        outputs: &mut Outputs,
    ) {
        let values = outputs[..Self::M * Self::M].iter().flat_map(|line| line.0);
        let are_finite = values.fold(true, |all, x| all & x.is_finite());
        // SAFETY: see the module's docs.
        unsafe {
            if has_outlier.is_none() {
                *has_outlier = Some(self.has_outlier::<V>(tile));
            }
            if are_finite && *has_outlier == Some(false) {
                return;
            }
            let mut sums = [Line([0.0; PANEL]); 16];
            let magnitude = self.sum_directly::<V>(tile, filter, &mut sums);
            let is_faulty = !are_finite && magnitude < WINOGRAD_SAFE_MAGNITUDE as f32;
            *outputs = if is_faulty { [Line([f32::NAN; PANEL]); 16] } else { sums };
        }
    }

    /// It ignores NaNs.
    #[inline(always)]
    unsafe fn has_outlier<V: Vector<Scalar = f32>>(&self, tile: Tile) -> bool {
        let (pixels, mut largest) = (self.pixels(tile), [[0.0f32; N]; N]);
        let max = |x: f32, y: f32| if y > x { y } else { x };
        for y in 0..N {
            for x in 0..N {
                // SAFETY: see the module's docs.
                unsafe {
                    let mut lanes = V::zero();
                    for (first, count) in chunks(0..self.channels, V::LANES) {
                        lanes = lanes.zip(V::load(pixels[y][x].add(first), count), |x, y| max(x, y.abs()));
                    }
                    largest[y][x] = lanes.lanes()[..V::LANES].iter().copied().fold(0.0, max);
                }
            }
        }
        let of_window = |at: usize| {
            (0..9).map(|tap| largest[at / Self::M + tap / 3][at % Self::M + tap % 3]).fold(1.0, max)
        };
        let limit = largest.as_flattened().iter().copied().fold(0.0, max) / OUTLIER;
        (0..Self::M * Self::M).any(|at| self.has_output(tile, at) && of_window(at) < limit)
    }

    /// Returns the tile's largest input times the largest sum of a filter's magnitudes. The weights are recovered from
    /// the transformed ones, but their signs are exact, since those decide what an Inf becomes.
    #[inline(always)]
    unsafe fn sum_directly<V: Vector<Scalar = f32>>(
        &self,
        tile: Tile,
        filter: usize,
        to: &mut Outputs,
    ) -> f32 {
        let (pixels, mut magnitude) = (self.pixels(tile), 0.0);
        let end = self.filters((self.block.desc.n as usize).next_multiple_of(PANEL), 0);
        let signs = end.wrapping_add(filter * self.channels);
        for lane in (0..PANEL).step_by(V::LANES) {
            // SAFETY: see the module's docs.
            unsafe {
                let (mut sums, mut weight_sums, mut max_input) = ([V::zero(); 16], V::splat(1.0), 0.0);
                for channel in 0..self.channels {
                    let (mut columns, at) = ([[V::zero(); 6]; 3], channel * PANEL + lane);
                    for y in 0..N {
                        let mut line = [V::zero(); 6];
                        for x in 0..N {
                            line[x] = V::load(self.filters(filter, y * N + x).add(at), V::LANES);
                            max_input = max_or_nan(max_input, pixels[y][x].add(channel).read().abs());
                        }
                        [columns[0][y], columns[1][y], columns[2][y]] = transforms::weights::<V, N>(line);
                    }
                    let signs = V::load(signs.add(at), V::LANES);
                    for (x, column) in columns.into_iter().enumerate() {
                        for (y, weight) in transforms::weights::<V, N>(column).into_iter().enumerate() {
                            let weight = weight
                                .zip(signs, |weight, signs| tap_signs::restore(weight, signs, 3 * y + x));
                            weight_sums = weight_sums.add(weight.map(f32::abs));
                            for at in 0..Self::M * Self::M {
                                let input = pixels[at / Self::M + y][at % Self::M + x].add(channel).read();
                                sums[at] = weight.mul_add(V::splat(input), sums[at]);
                            }
                        }
                    }
                }
                for &sum in &weight_sums.lanes()[..V::LANES] {
                    magnitude = max_or_nan(magnitude, sum * max_input);
                }
                for at in 0..16 {
                    sums[at].store(to[at].0.as_mut_ptr().add(lane), V::LANES);
                }
            }
        }
        magnitude
    }
}

//! Packs f32 filters in panels for the CPU, and transforms them for Winograd's algorithm.

use rayon::prelude::*;

use super::weights::in_parallel;
use crate::error::Result;
use crate::kernels::cpu::{PANEL, tap_signs};
use crate::plan::Packing;
use crate::problem::{Filters, Winograd};

type Line = [f32; PANEL];

/// Up to a panel of filters, by channel and then by tap. Missing ones are zeros.
fn read_panel(
    filters: &Filters,
    range: std::ops::Range<usize>,
    (weights, lines): &mut (Vec<f32>, Vec<Line>),
) {
    lines.clear();
    lines.resize(filters.weights_per_filter(), [0.0; PANEL]);
    for (lane, filter) in range.take(PANEL).enumerate() {
        filters.read(filter, weights);
        lines.iter_mut().zip(&*weights).for_each(|(line, &weight)| line[lane] = weight);
    }
}

/// Packs by group, then panel, then tap, then channel.
pub fn pack_panels(filters: &Filters, packing: &Packing, to: &mut [Line]) -> Result<()> {
    let (per_group, panels) = (filters.count() / filters.groups, packing.filters.div_ceil(PANEL));
    let pack = |buffers: &mut _, (panel, to): (usize, &mut [Line])| {
        let first = panel / panels * per_group;
        read_panel(filters, first + panel % panels * PANEL..first + per_group, buffers);
        for (tap, to) in to.chunks_mut(packing.channels).enumerate() {
            to.iter_mut()
                .zip(buffers.1[tap..].iter().step_by(packing.taps))
                .for_each(|(to, line)| *to = *line);
        }
        Ok(())
    };
    in_parallel(|| {
        to.par_chunks_mut(filters.weights_per_filter()).enumerate().try_for_each_init(Default::default, pack)
    })
}

/// Transforms 3x3 filters, and packs them by panel, then GEMM, then channel. Their taps' signs follow, by panel and
/// then channel.
pub fn transform_panels(filters: &Filters, winograd: Winograd, to: &mut [Line]) -> Result<()> {
    let (channels, rows) = (filters.weights_per_filter() / 9, winograd.filter_transform());
    let times = |row: &[f32; 3], [x, y, z]: [&Line; 3]| -> Line {
        std::array::from_fn(|lane| row[0] * x[lane] + row[1] * y[lane] + row[2] * z[lane])
    };
    let transform = |buffers: &mut _, (panel, (to, signs)): (usize, (&mut [Line], &mut [Line]))| {
        read_panel(filters, panel * PANEL..filters.count(), buffers);
        for (channel, taps) in buffers.1.chunks(9).enumerate() {
            signs[channel] =
                std::array::from_fn(|lane| tap_signs::of(std::array::from_fn(|tap| taps[tap][lane])));
            for (y, row) in rows.iter().enumerate() {
                let halfway = [0, 1, 2].map(|x| times(row, [&taps[x], &taps[3 + x], &taps[6 + x]]));
                for (x, row) in rows.iter().enumerate() {
                    to[(y * rows.len() + x) * channels + channel] = times(row, halfway.each_ref());
                }
            }
        }
        Ok(())
    };
    let (to, signs) = to.split_at_mut(to.len() / (winograd.gemms() + 1) * winograd.gemms());
    in_parallel(|| {
        to.par_chunks_mut(winograd.gemms() * channels)
            .zip(signs.par_chunks_mut(channels))
            .enumerate()
            .try_for_each_init(Default::default, transform)
    })
}

/// Transforms 3x3 filters for a GPU: by GEMM, then filter, then channel.
pub fn transform_rows(filters: &Filters, winograd: Winograd, to: &mut [f32]) -> Result<()> {
    let (count, channels, gemms) = (filters.count(), filters.weights_per_filter() / 9, winograd.gemms());
    let mut panels = vec![[0.0; PANEL]; count.div_ceil(PANEL) * (gemms + 1) * channels];
    transform_panels(filters, winograd, &mut panels)?;
    for (row, to) in to.chunks_mut(channels).enumerate() {
        let (gemm, filter) = (row / count, row % count);
        let lines = &panels[(filter / PANEL * gemms + gemm) * channels..];
        to.iter_mut().zip(lines).for_each(|(to, line)| *to = line[filter % PANEL]);
    }
    Ok(())
}

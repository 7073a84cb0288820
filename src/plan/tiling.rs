//! How blocks share one product.

use super::shape::Shape;
use crate::kernels::{Entry, Loop, Tile};
use crate::sys::kernel::Divisor;

/// A block's share of C: one of an entry point's tiles, which the direct loop may repeat over several waves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockTile {
    /// Of its columns, those that only the last tile of a row takes. A CPU's tiles are otherwise whole panels.
    pub spare_cols: u32,
    pub tile: Tile,
    pub log_wave_rows: u8,
    pub log_wave_cols: u8,
    /// Of the entry point's tiles, the first that a block at an edge may fall back on.
    pub least_tile: u8,
}

/// What a block does where C ends within its tile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edges {
    /// It runs the smallest tile that covers what is left.
    Shrink,
    /// It runs the whole tile, as a kernel with only one would.
    Whole,
}

impl BlockTile {
    /// All that a block of `waves` waves can run. Each is at least as large both ways as the one before.
    pub fn all(entry: &Entry, waves: u32, edges: Edges) -> Vec<Self> {
        let alone = |(index, &tile)| {
            let least_tile = if edges == Edges::Whole { index } else { 0 };
            Self { tile, spare_cols: 0, log_wave_rows: 0, log_wave_cols: 0, least_tile }
        };
        let mut all: Vec<_> = (0..).zip(entry.tiles).map(alone).collect();
        if entry.main_loop == Loop::Direct {
            let largest = all[all.len() - 1];
            let repeated = [0, 1].map(|log_wave_cols| Self { log_wave_rows: 1, log_wave_cols, ..largest });
            all.extend(repeated.into_iter().filter(|block| block.waves_abreast() <= waves));
        }
        all
    }

    pub fn rows(&self) -> u32 {
        self.tile.rows << self.log_wave_rows
    }

    pub fn cols(&self) -> u32 {
        self.tile.cols << self.log_wave_cols
    }

    pub fn size(&self) -> Tile {
        Tile { rows: self.rows(), cols: self.cols() }
    }

    pub fn waves_abreast(&self) -> u32 {
        1 << (self.log_wave_rows + self.log_wave_cols)
    }

    /// How many of these cover the rows, and the columns, of C.
    pub fn grid(&self, shape: &Shape) -> (u32, u32) {
        (
            shape.m.div_ceil(self.rows()),
            shape.n.saturating_sub(self.spare_cols).div_ceil(self.cols() - self.spare_cols).max(1),
        )
    }
}

/// How the thin loop's threads share a tile's k.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sharing {
    pub log_threads: u8,
    pub are_adjacent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Split {
    /// How much of k one block takes.
    pub slice_k: u32,
    /// How many blocks share a tile.
    pub slices: u32,
}

impl Split {
    /// Parts start on a whole piece of A in every type, and in f32 on a whole cache line and K-tile.
    const GRAIN: u32 = 32;

    /// Even parts, as few as keep each near `most_slice_k`.
    pub fn at_depth(shape: &Shape, most_slice_k: u32) -> Self {
        let k = shape.k;
        Self::into_slices(shape, if k <= most_slice_k { 1 } else { k.div_ceil(most_slice_k.max(1)) })
    }

    /// Even parts. The grain can make them fewer than asked for.
    pub fn into_slices(shape: &Shape, parts: u32) -> Self {
        let k = shape.k.max(1);
        if parts <= 1 {
            return Self { slice_k: k.next_multiple_of(Self::GRAIN), slices: 1 };
        }
        let slice_k = k.div_ceil(parts).next_multiple_of(Self::GRAIN);
        Self { slice_k, slices: k.div_ceil(slice_k) }
    }
}

impl Divisor {
    pub fn new(value: u32) -> Self {
        let shift = value.next_power_of_two().ilog2();
        let magic = (((1 << shift) - u64::from(value)) << 32) / u64::from(value) + 1;
        Self { value, magic: magic as u32, shift }
    }

    /// The quotient, rounded up.
    pub(super) fn covering(self, dividend: u32) -> u32 {
        let dividend = u64::from(dividend) + u64::from(self.value - 1);
        ((((dividend * u64::from(self.magic)) >> 32) + dividend) >> self.shift) as u32
    }
}

//! How one problem is divided among blocks: tiles and split-K.

use super::Shape;
use crate::kernels::{Entry, Loop, Tile};
use crate::sys::kernel::Divisor;

/// A block's share of C: one of an entry point's tiles, which the direct loop may repeat over several waves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockTile {
    /// Columns that only the last tile of a row uses. The others are whole panels. Always 0 on a GPU.
    pub extra_cols: u32,
    pub tile: Tile,
    pub log_wave_rows: u8,
    pub log_wave_cols: u8,
    /// The index of the entry point's smallest tile that an edge block may fall back on.
    pub min_tile: u8,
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
    pub fn new(tile: Tile) -> Self {
        Self { tile, extra_cols: 0, log_wave_rows: 0, log_wave_cols: 0, min_tile: 0 }
    }

    /// Every tile that a block of `waves` waves can run. Each is at least as tall and as wide as the one before.
    pub fn all(entry: &Entry, waves: u32, edges: Edges) -> Vec<Self> {
        let alone = |(index, &tile)| {
            let min_tile = if edges == Edges::Whole { index } else { 0 };
            Self { min_tile, ..Self::new(tile) }
        };
        let mut all: Vec<_> = (0..).zip(entry.tiles).map(alone).collect();
        if entry.main_loop == Loop::Direct {
            let largest = all[all.len() - 1];
            let repeated = [0, 1].map(|log_wave_cols| Self { log_wave_rows: 1, log_wave_cols, ..largest });
            all.extend(repeated.into_iter().filter(|block| block.waves_mn() <= waves));
        }
        all
    }

    pub fn rows(&self) -> u32 {
        self.tile.rows << self.log_wave_rows
    }

    pub fn cols(&self) -> u32 {
        self.tile.cols << self.log_wave_cols
    }

    pub fn area(&self) -> u32 {
        self.rows() * self.cols()
    }

    pub fn size(&self) -> Tile {
        Tile { rows: self.rows(), cols: self.cols() }
    }

    pub fn waves_mn(&self) -> u32 {
        1 << (self.log_wave_rows + self.log_wave_cols)
    }

    /// The number of tiles down and across C.
    pub fn grid(&self, shape: &Shape) -> (u32, u32) {
        let across = shape.n.saturating_sub(self.extra_cols).div_ceil(self.cols() - self.extra_cols);
        (shape.m.div_ceil(self.rows()), across.max(1))
    }
}

/// How the skinny loop divides a tile's K among the threads of a block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ThreadSplit {
    pub log_threads: u8,
    pub are_adjacent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Split {
    /// How much of K one block takes.
    pub slice_k: u32,
    /// How many blocks share a tile.
    pub slices: u32,
}

impl Split {
    /// Slices start at a multiple of this: a whole 16-byte vector in every type, and in f32 a cache line and a K-tile.
    const ALIGNMENT: u32 = 32;

    /// The fewest even slices that keep each near `max_slice_k`.
    pub fn with_max_k(shape: &Shape, max_slice_k: u32) -> Self {
        let k = shape.k;
        Self::into_slices(shape, if k <= max_slice_k { 1 } else { k.div_ceil(max_slice_k.max(1)) })
    }

    /// Even slices. Alignment can make them fewer than asked for.
    pub fn into_slices(shape: &Shape, slices: u32) -> Self {
        let k = shape.k.max(1);
        if slices <= 1 {
            return Self { slice_k: k.next_multiple_of(Self::ALIGNMENT), slices: 1 };
        }
        let slice_k = k.div_ceil(slices).next_multiple_of(Self::ALIGNMENT);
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
    pub(super) fn ceil_div(self, dividend: u32) -> u32 {
        let dividend = u64::from(dividend) + u64::from(self.value - 1);
        ((((dividend * u64::from(self.magic)) >> 32) + dividend) >> self.shift) as u32
    }
}

//! How the persistent kernel divides a layer among blocks.

use std::fmt;

use super::RecurrentShape;
use crate::arch::{Family, GpuArch};
use crate::kernels::{Entry, state_rows_per_multiply};
use crate::sys::kernel::*;

/// How the blocks of a block group exchange the hidden state after each time step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exchange {
    Block,
    Cluster,
    Memory,
}

impl fmt::Display for Exchange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Block => "within a block",
            Self::Cluster => "within a cluster",
            Self::Memory => "through memory",
        })
    }
}

/// A block group runs `rows` sequences in one direction, and each of its `blocks` computes `units` hidden units.
#[derive(Debug, Clone, Copy)]
pub struct Tiling {
    pub entry: &'static Entry,
    pub exchange: Exchange,
    pub units: u32,
    pub rows: u32,
    pub blocks: u32,
    pub block_groups: u32,
    /// How many block groups are launched. If there are more, each launched one runs several in turn.
    pub launched_block_groups: u32,
    pub threads: u32,
    pub lds_bytes: u32,
    /// A block's tiles of weights along the hidden units, in each phase, and the number of split-K slices.
    pub tiles: [u32; 2],
    pub slices: u32,
    /// The 32-bit words that are exchanged for one row of the state, and how many of them one poll reads.
    pub row_words: u32,
    polled_words: u32,
    /// Row strides in LDS, in bytes.
    state_row_bytes: u32,
    sums_row_bytes: u32,
}

impl Tiling {
    /// For each tile count per block, the fewest blocks that cover the layer, with every even division of the batch.
    pub(super) fn all(arch: &GpuArch, shape: &RecurrentShape, entry: &'static Entry) -> Vec<Self> {
        let polled_words = if arch.family.is_amd() { 1 } else { 4 };
        let (row_words, batch) = ((shape.hidden as u32).next_multiple_of(polled_words), shape.batch as u32);
        let (tile, phases) = (entry.largest_tile(), shape.cell.phases());
        let gates = [0, 1].map(|at| phases.get(at).map_or(0, |gates| gates.len() as u32));
        let tiles_of = |units: u32| gates.map(|gates| (units * gates).div_ceil(tile.rows));
        let mut unit_counts = Vec::from_iter((1..=arch.cus).map(|blocks| row_words.div_ceil(blocks)));
        unit_counts.retain(|&units| units <= entry.threads);
        unit_counts.dedup_by_key(|units| tiles_of(*units));

        // Matrix cores read several rows of the state at once, which must start in different banks.
        let is_on_vectors = state_rows_per_multiply(arch.family, entry.precision) == 1;
        let slices = row_words.div_ceil(tile.cols);
        let state_row_bytes = match (is_on_vectors, arch.family.is_amd()) {
            (true, _) => 4 * slices * tile.cols,
            (_, true) => 2 * slices * tile.cols + 16,
            (_, false) => 2 * slices * tile.cols + 64,
        };
        let mut all = Vec::new();
        for units in unit_counts {
            let (blocks, tiles) = (row_words.div_ceil(units), tiles_of(units));
            let exchanges: &[_] = match blocks {
                1 => &[Exchange::Block],
                ..=MAX_CLUSTER_BLOCKS if arch.family == Family::Hopper => {
                    &[Exchange::Cluster, Exchange::Memory]
                }
                _ => &[Exchange::Memory],
            };
            let is_even = |rows: &u32| batch.div_ceil(batch.div_ceil(*rows)) == *rows;
            for rows in (1..=batch.min(entry.threads / units)).filter(is_even) {
                let with = |&exchange: &Exchange| Self {
                    entry,
                    exchange,
                    units,
                    rows,
                    blocks,
                    block_groups: shape.directions as u32 * batch.div_ceil(rows),
                    launched_block_groups: 0,
                    threads: 0,
                    lds_bytes: 0,
                    tiles,
                    slices,
                    row_words,
                    polled_words,
                    state_row_bytes,
                    sums_row_bytes: 4 * (tiles[0] + tiles[1]) * tile.rows + 16,
                };
                all.extend(exchanges.iter().filter_map(|exchange| with(exchange).fitted(arch)));
            }
        }
        all
    }

    /// For a CPU, where a block is one thread and has no LDS.
    pub(super) fn of_threads(
        entry: &'static Entry,
        exchange: Exchange,
        [units, rows]: [u32; 2],
        blocks: u32,
        block_groups: u32,
    ) -> Self {
        Self {
            entry,
            exchange,
            units,
            rows,
            blocks,
            block_groups,
            launched_block_groups: block_groups,
            threads: 1,
            lds_bytes: 0,
            tiles: [1, 0],
            slices: 1,
            row_words: 1,
            polled_words: 1,
            state_row_bytes: 0,
            sums_row_bytes: 0,
        }
    }

    /// Fills in the threads, LDS and launched block groups. None if the tiling does not fit.
    fn fitted(self, arch: &GpuArch) -> Option<Self> {
        let (entry, wave) = (self.entry, arch.family.wave_size());
        let polls = if self.exchange == Exchange::Block { 0 } else { self.polls() };
        let wanted_threads = (self.tasks() * wave).max(self.rows * self.units).max(polls);
        let threads = wanted_threads.next_multiple_of(wave).min(entry.threads);
        let is_cluster = self.exchange == Exchange::Cluster;
        let lds_bytes = self.cluster_exchange() + if is_cluster { 4 * self.exchange_words() } else { 0 };
        let max_lds_bytes =
            entry.lds_bytes(arch.family, threads, entry.largest_tile()).min(arch.max_block_lds_bytes());
        // Blocks that exchange through memory must all be resident, so each gets a CU. Others need not be.
        let max_blocks = if self.exchange == Exchange::Memory { arch.cus } else { u16::MAX.into() };
        let launched_block_groups = self.block_groups.min(max_blocks / self.blocks);
        let fits = lds_bytes <= max_lds_bytes && (!is_cluster || polls <= threads);
        fits.then_some(Self { threads, lds_bytes, launched_block_groups, ..self })
    }

    pub fn tasks(&self) -> u32 {
        (self.tiles[0] + self.tiles[1]) * self.slices
    }

    /// The tasks whose weights do not stay in registers, and so are reloaded in each time step.
    pub fn streamed_tasks(&self, arch: &GpuArch) -> u32 {
        self.tasks().saturating_sub(self.threads / arch.family.wave_size())
    }

    pub fn launched_blocks(&self) -> u32 {
        self.launched_block_groups * self.blocks
    }

    pub(super) fn polls(&self) -> u32 {
        self.rows * self.row_words / self.polled_words
    }

    /// The size of one block group's two exchange buffers.
    pub fn exchange_words(&self) -> u32 {
        2 * self.rows * self.row_words
    }

    /// The offset in LDS of a cluster's exchange buffers, which follow the state and the sums.
    fn cluster_exchange(&self) -> u32 {
        self.rows * (self.state_row_bytes + self.slices * self.sums_row_bytes)
    }

    /// The caller fills in the addresses.
    pub fn record(&self, shape: &RecurrentShape) -> BlockGroups {
        BlockGroups {
            exchange: match self.exchange {
                Exchange::Block => WITHIN_BLOCK,
                Exchange::Cluster => WITHIN_CLUSTER,
                Exchange::Memory => THROUGH_MEMORY,
            },
            threads: self.threads,
            count: self.block_groups,
            resident: self.launched_block_groups,
            blocks: Divisor::new(self.blocks),
            row_tiles: Divisor::new(self.block_groups / shape.directions as u32),
            units: Divisor::new(self.units),
            rows: self.rows,
            slices: Divisor::new(self.slices),
            tasks: self.tasks(),
            row_polls: Divisor::new(self.row_words / self.polled_words),
            state_row_bytes: self.state_row_bytes,
            sums: self.rows * self.state_row_bytes,
            sums_row_bytes: self.sums_row_bytes,
            cluster_exchange: self.cluster_exchange(),
            lds_bytes: self.lds_bytes,
            ..BlockGroups::default()
        }
    }
}

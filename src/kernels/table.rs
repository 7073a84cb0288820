//! Every entry point that is built, and its tiles. The build script instantiates `hip/` from this table.

use std::fmt;

use crate::arch::{Family, GpuArch, Precision};

/// The main loops in `hip/loops`, `hip/recurrent` and `opencl/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loop {
    Direct,
    Staged,
    Warpgroup,
    /// On CDNA, the interleaved loop with direct loads to LDS.
    Pipelined,
    Interleaved,
    /// For a CPU's core, through OpenCL or natively.
    Core,
    Skinny,
    /// Writes the descriptors of the next launch, from row counts in device memory.
    Experts,
    /// Pools and depthwise convolutions.
    Channelwise,
    /// A network's other layers: point-wise functions, copies, gathers, normalisations and softmax.
    Map,
    /// The transforms before and after the GEMMs of a convolution by Winograd's algorithm.
    Winograd,
    /// A recurrent layer's whole sequence.
    Persistent,
    /// A recurrent layer's cell alone, between the GEMMs of two steps.
    Cells,
    /// This and the next two are the setup kernels, which prepare a caller-owned workspace. See `hip/setup.h`.
    TableUpload,
    ExpertTableBuilder,
    Biases,
}

/// A block's share of C. In the direct loop it is a wave's, and in the skinny loop a thread's. In the persistent
/// kernel it is the weights that a wave holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tile {
    pub rows: u32,
    pub cols: u32,
}

impl fmt::Display for Tile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x{}", self.rows, self.cols)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: &'static str,
    pub main_loop: Loop,
    /// Whether A is the windows of an image.
    pub is_convolution: bool,
    pub precision: Precision,
    /// Threads per block. The direct loop also takes any smaller power of two of whole waves.
    pub threads: u32,
    /// The budget of registers per thread, which the compiler is held to.
    pub registers: u32,
    /// From smallest to largest. The largest sets the registers of all, so there are few.
    pub tiles: &'static [Tile],
}

/// The resources that a compiled entry point uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    pub registers: u32,
    pub scalar_registers: u32,
    /// Static LDS, without what a launch adds.
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
}

impl Entry {
    /// Whether an architecture of its family has it. MI100 has too few registers for the interleaved loop, and MI200's
    /// matrix cores are slow enough for the smaller tile to keep them busy.
    pub fn is_built_for(&self, arch: &GpuArch) -> bool {
        match (self.main_loop, arch.family) {
            (Loop::Interleaved, _) => arch.name == "gfx942" || (arch.name == "gfx90a" && self.threads == 256),
            (Loop::Pipelined, Family::Cdna) => arch.name == "gfx950",
            _ => true,
        }
    }

    /// How much of K one pass of the main loop covers.
    pub fn k_tile(&self, family: Family) -> u32 {
        let bytes = match (self.main_loop, self.precision, family) {
            (Loop::Core, ..) => return 128,
            (.., Family::OpenClGpu) => return 16,
            (Loop::Direct, Precision::Half, Family::Rdna3 | Family::Rdna4)
            | (Loop::Direct, _, Family::Cdna5) => 32,
            (Loop::Warpgroup | Loop::Pipelined | Loop::Interleaved, ..) => 128,
            _ => 64,
        };
        bytes / self.precision.element_bytes()
    }

    /// Whether it runs the interleaved loop, through registers or with direct loads.
    pub fn is_interleaved(&self, family: Family) -> bool {
        family == Family::Cdna && matches!(self.main_loop, Loop::Interleaved | Loop::Pipelined)
    }

    pub fn largest_tile(&self) -> Tile {
        self.tiles.last().copied().unwrap_or(Tile { rows: 0, cols: 0 })
    }

    /// The numbers of waves that a block can have.
    pub fn block_waves(&self, family: Family) -> impl Iterator<Item = u32> + use<> {
        let max_waves = self.threads / family.wave_size();
        let min_waves = if self.main_loop == Loop::Direct { 1 } else { max_waves };
        (0..=max_waves.ilog2()).map(|log| 1 << log).filter(move |&waves| waves >= min_waves)
    }

    /// The LDS of a launch whose largest tile is this one. The kernels assert at compile time that it is enough.
    pub fn lds_bytes(&self, family: Family, threads: u32, Tile { rows, cols }: Tile) -> u32 {
        let sum_bytes = self.precision.sum_bytes();
        match self.main_loop {
            Loop::Direct => threads / family.wave_size() * rows * (cols + 4) * sum_bytes,
            Loop::Staged if family == Family::OpenClGpu => {
                (rows + cols + 8) * self.k_tile(family) * sum_bytes
            }
            Loop::Staged => (rows + cols) * 128,
            Loop::Warpgroup if self.precision == Precision::F32 => rows * 512 + 1024,
            Loop::Warpgroup => rows * 320 + 1024,
            Loop::Interleaved => (rows + cols) * 128,
            Loop::Pipelined if family == Family::Cdna => (rows + cols) * 256,
            Loop::Pipelined => (rows + cols) * 128 * if rows < cols { 4 } else { 3 } + 1024,
            Loop::Skinny => threads * rows * cols * sum_bytes,
            Loop::Experts | Loop::ExpertTableBuilder => threads * 8,
            Loop::Core | Loop::Channelwise | Loop::Map | Loop::Winograd | Loop::Cells => 0,
            Loop::TableUpload | Loop::Biases => 0,
            // The planner lays this out, and may take as much as a block can have on any GPU of the family.
            Loop::Persistent => match family {
                Family::Hopper => 227 << 10,
                Family::Ampere => 163 << 10,
                Family::Ada => 99 << 10,
                _ => 64 << 10,
            },
        }
    }
}

macro_rules! entry {
    ($name:ident, $loop:ident, $precision:ident, $threads:literal, $registers:literal $(, $rows:literal x $cols:literal)*) => {
        Entry {
            name: stringify!($name),
            main_loop: Loop::$loop,
            is_convolution: false,
            precision: Precision::$precision,
            threads: $threads,
            registers: $registers,
            tiles: &[$(Tile { rows: $rows, cols: $cols }),*],
        }
    };
}

macro_rules! conv {
    ($($all:tt)*) => {
        Entry { is_convolution: true, ..entry!($($all)*) }
    };
}

/// A thread has whole quads of 4 x 4. The register counts are estimates, since OpenCL has no way to limit them.
macro_rules! for_opencl_gpus {
    ($kind:ident, $precision:ident, $small:ident, $medium:ident, $large:ident) => {
        &[
            $kind!($small, Staged, $precision, 64, 96, 32 x 32),
            $kind!($medium, Staged, $precision, 128, 128, 32 x 64, 64 x 64),
            $kind!($large, Staged, $precision, 256, 160, 64 x 64, 64 x 128, 128 x 128),
        ]
    };
}

macro_rules! for_opencl_cpus {
    ($kind:ident, $precision:ident, $name:ident) => {
        &[$kind!($name, Core, $precision, 256, 64, 32 x 32, 32 x 64, 64 x 64, 64 x 128, 128 x 128)]
    };
}

pub const EXPERTS: Entry = entry!(experts, Experts, F32, 256, 128);
pub const TABLE_UPLOAD: Entry = entry!(table_upload, TableUpload, F32, 256, 128);
pub const EXPERT_TABLE_BUILDER: Entry = entry!(expert_table_builder, ExpertTableBuilder, F32, 256, 128);
pub const WINOGRAD: Entry = entry!(winograd, Winograd, F32, 256, 128);
pub const BIASES: Entry = entry!(biases, Biases, F32, 256, 128);

pub fn skinny_entry(precision: Precision) -> &'static Entry {
    match precision {
        Precision::F32 | Precision::Tf32 => &entry!(thin, Skinny, F32, 256, 128, 4 x 4),
        Precision::Half => &entry!(thin_half, Skinny, Half, 256, 128, 4 x 4),
        Precision::F64 => &entry!(thin_f64, Skinny, F64, 256, 128, 4 x 4),
    }
}

const MMA_DIRECT_16: Entry = entry!(direct_16, Direct, F32, 512, 128, 16 x 16, 16 x 32);
const MMA_DIRECT_32: Entry = entry!(direct_32, Direct, F32, 384, 168, 16 x 16, 16 x 32, 32 x 32);
const MMA_DIRECT_TF32: Entry = entry!(direct_32_tf32, Direct, Tf32, 384, 168, 16 x 32, 32 x 32);
const MMA_DIRECT_HALF: Entry = entry!(direct_32_half, Direct, Half, 384, 168, 16 x 16, 16 x 32, 32 x 32);

/// The entry points that give each block a tile of C. Not all are built for every GPU of the family.
pub fn tiled_entries(family: Family, precision: Precision) -> &'static [Entry] {
    use Family::*;
    use Precision::*;
    match (precision, family) {
        (F32, Gcn) => &[
            entry!(direct_16, Direct, F32, 512, 128, 16 x 16),
            entry!(staged_64, Staged, F32, 256, 84, 32 x 64, 64 x 64),
            entry!(staged_128, Staged, F32, 256, 128, 64 x 64, 64 x 128),
        ],
        (F32, Cdna) => &[
            entry!(direct_32, Direct, F32, 512, 80, 16 x 16, 16 x 32, 32 x 32),
            entry!(staged_64, Staged, F32, 256, 80, 32 x 64, 64 x 64),
            entry!(staged_128, Staged, F32, 256, 168, 64 x 64, 64 x 128, 128 x 128),
        ],
        (F32, Rdna2 | Rdna3 | Rdna4) => &[
            entry!(direct_16, Direct, F32, 512, 192, 16 x 16),
            entry!(staged_64, Staged, F32, 256, 96, 32 x 64, 64 x 64),
            entry!(staged_128, Staged, F32, 256, 192, 64 x 64, 64 x 128, 128 x 128),
        ],
        (F32, Cdna5) => &[
            entry!(direct_32, Direct, F32, 512, 128, 16 x 16, 16 x 32, 32 x 32),
            entry!(staged_64, Staged, F32, 128, 128, 32 x 64, 64 x 64),
            entry!(staged_128, Staged, F32, 256, 192, 64 x 128, 128 x 128),
        ],
        (F32, Ampere) => &[MMA_DIRECT_16, MMA_DIRECT_32],
        (F32, Ada) => &[
            MMA_DIRECT_16,
            entry!(staged_64, Staged, F32, 128, 128, 32 x 64, 64 x 64),
            entry!(staged_128, Staged, F32, 256, 128, 64 x 64, 64 x 128),
        ],
        (F32, Hopper) => &[
            MMA_DIRECT_16,
            MMA_DIRECT_32,
            entry!(warpgroup_32, Warpgroup, F32, 128, 128, 16 x 64, 32 x 64),
            entry!(warpgroup_64, Warpgroup, F32, 128, 168, 16 x 64, 32 x 64, 48 x 64, 64 x 64),
        ],

        (Tf32, Gcn | Rdna2 | Rdna3 | Rdna4 | Cdna5 | OpenClGpu | OpenClCpu) => &[],
        (Tf32, Cdna) => &[
            entry!(direct_32_tf32, Direct, Tf32, 512, 80, 16 x 16, 32 x 32),
            entry!(staged_128_tf32, Staged, Tf32, 256, 168, 64 x 64, 128 x 128),
        ],
        (Tf32, Ampere | Ada) => {
            &[MMA_DIRECT_TF32, entry!(staged_128_tf32, Staged, Tf32, 128, 168, 64 x 64, 64 x 128)]
        }
        (Tf32, Hopper) => {
            &[MMA_DIRECT_TF32, entry!(warpgroup_64_tf32, Warpgroup, Tf32, 128, 128, 32 x 64, 64 x 64)]
        }

        (Half, Gcn | Rdna2) => &[entry!(staged_64_half, Staged, Half, 256, 128, 64 x 64)],
        (Half, Cdna) => &[
            entry!(direct_32_half, Direct, Half, 512, 128, 16 x 16, 32 x 32),
            entry!(staged_64_half, Staged, Half, 256, 84, 32 x 64, 64 x 64),
            entry!(staged_128_half, Staged, Half, 256, 256, 64 x 128, 128 x 128),
            entry!(interleaved_128_half, Interleaved, Half, 256, 256, 128 x 128),
            entry!(interleaved_256_half, Interleaved, Half, 512, 256, 128 x 256, 256 x 256),
            entry!(pipelined_128_half, Pipelined, Half, 256, 256, 128 x 128),
            entry!(pipelined_256_half, Pipelined, Half, 512, 256, 128 x 256, 256 x 256),
        ],
        (Half, Rdna3 | Rdna4 | Cdna5) => &[
            entry!(direct_32_half, Direct, Half, 256, 192, 16 x 16, 32 x 32),
            entry!(staged_64_half, Staged, Half, 128, 168, 32 x 64, 64 x 64),
            entry!(staged_128_half, Staged, Half, 256, 192, 128 x 128),
        ],
        (Half, Ampere | Ada) => &[
            MMA_DIRECT_HALF,
            entry!(staged_64_half, Staged, Half, 128, 168, 32 x 64, 64 x 64),
            entry!(staged_128_half, Staged, Half, 256, 255, 128 x 128),
        ],
        (Half, Hopper) => &[
            MMA_DIRECT_HALF,
            entry!(pipelined_64_half, Pipelined, Half, 128, 128, 64 x 64),
            entry!(pipelined_128_half, Pipelined, Half, 256, 128, 64 x 128, 128 x 128),
        ],

        (F64, Gcn | Rdna2 | Rdna3 | Rdna4 | Cdna5) => {
            &[entry!(staged_64_f64, Staged, F64, 256, 128, 32 x 64)]
        }
        (F64, Cdna) => &[
            entry!(direct_16_f64, Direct, F64, 512, 128, 16 x 16),
            entry!(staged_64_f64, Staged, F64, 256, 128, 64 x 64),
        ],
        (F64, Ampere | Ada | Hopper) => &[
            entry!(direct_16_f64, Direct, F64, 256, 128, 16 x 16),
            entry!(staged_64_f64, Staged, F64, 128, 168, 64 x 64),
        ],

        (F32, OpenClGpu) => for_opencl_gpus!(entry, F32, staged_32, staged_64, staged_128),
        (Half, OpenClGpu) => for_opencl_gpus!(entry, Half, staged_32_half, staged_64_half, staged_128_half),
        (F64, OpenClGpu) => &[
            entry!(staged_32_f64, Staged, F64, 64, 128, 32 x 32),
            entry!(staged_64_f64, Staged, F64, 256, 128, 64 x 64),
        ],
        (F32, OpenClCpu) => for_opencl_cpus!(entry, F32, core),
        (Half, OpenClCpu) => for_opencl_cpus!(entry, Half, core_half),
        (F64, OpenClCpu) => for_opencl_cpus!(entry, F64, core_f64),
    }
}

const CONV_DIRECT_16: Entry = conv!(conv_direct_16, Direct, F32, 512, 128, 16 x 16, 16 x 32);
const CONV_DIRECT_32: Entry = conv!(conv_direct_32, Direct, F32, 256, 255, 16 x 32, 32 x 32);
const CONV_DIRECT_HALF: Entry = conv!(conv_direct_32_half, Direct, Half, 512, 128, 16 x 16, 16 x 32, 32 x 32);

/// The same loops for convolutions. A tile's rows are pixels, and its columns filters.
pub fn convolution_entries(family: Family, precision: Precision) -> &'static [Entry] {
    use Family::*;
    use Precision::*;
    match (precision, family) {
        (F32, Gcn) => &[
            conv!(conv_direct_16, Direct, F32, 512, 128, 16 x 16),
            conv!(conv_staged_64, Staged, F32, 256, 84, 32 x 64, 64 x 64),
            conv!(conv_staged_128, Staged, F32, 256, 128, 64 x 128),
        ],
        (F32, Cdna) => &[
            conv!(conv_direct_32, Direct, F32, 512, 80, 16 x 16, 16 x 32, 32 x 32),
            conv!(conv_staged_64, Staged, F32, 256, 80, 32 x 64, 64 x 64),
            conv!(conv_staged_128, Staged, F32, 256, 168, 64 x 128, 128 x 128),
        ],
        (F32, Rdna2 | Rdna3 | Rdna4) => &[
            conv!(conv_direct_16, Direct, F32, 512, 192, 16 x 16),
            conv!(conv_staged_64, Staged, F32, 256, 96, 32 x 64, 64 x 64),
            conv!(conv_staged_128, Staged, F32, 256, 192, 128 x 128),
        ],
        (F32, Cdna5) => &[
            conv!(conv_direct_32, Direct, F32, 512, 128, 16 x 16, 32 x 32),
            conv!(conv_staged_64, Staged, F32, 128, 128, 64 x 64),
            conv!(conv_staged_128, Staged, F32, 256, 192, 128 x 128),
        ],
        (F32, Ampere) => &[CONV_DIRECT_16, CONV_DIRECT_32],
        (F32, Ada) => &[CONV_DIRECT_16, conv!(conv_staged_128, Staged, F32, 256, 128, 64 x 64, 64 x 128)],
        (F32, Hopper) => &[
            CONV_DIRECT_16,
            CONV_DIRECT_32,
            conv!(conv_warpgroup_32, Warpgroup, F32, 128, 128, 16 x 64, 32 x 64),
            conv!(conv_warpgroup_64, Warpgroup, F32, 128, 168, 32 x 64, 48 x 64, 64 x 64),
        ],

        (Half, Gcn | Rdna2) => &[conv!(conv_staged_64_half, Staged, Half, 256, 128, 64 x 64)],
        (Half, Cdna) => &[
            conv!(conv_direct_32_half, Direct, Half, 512, 128, 16 x 16, 32 x 32),
            conv!(conv_staged_64_half, Staged, Half, 256, 96, 64 x 64),
            conv!(conv_staged_128_half, Staged, Half, 256, 256, 128 x 128),
        ],
        (Half, Rdna3 | Rdna4 | Cdna5) => &[
            conv!(conv_direct_32_half, Direct, Half, 256, 192, 16 x 16, 32 x 32),
            conv!(conv_staged_64_half, Staged, Half, 128, 168, 64 x 64),
            conv!(conv_staged_128_half, Staged, Half, 256, 192, 128 x 128),
        ],
        (Half, Ampere | Ada) => &[
            CONV_DIRECT_HALF,
            conv!(conv_staged_64_half, Staged, Half, 128, 168, 64 x 64),
            conv!(conv_staged_128_half, Staged, Half, 256, 255, 128 x 128),
        ],
        (Half, Hopper) => &[
            CONV_DIRECT_HALF,
            conv!(conv_pipelined_64_half, Pipelined, Half, 128, 128, 64 x 64),
            conv!(conv_pipelined_128_half, Pipelined, Half, 256, 128, 64 x 128, 128 x 128),
        ],

        (F32, OpenClGpu) => for_opencl_gpus!(conv, F32, conv_staged_32, conv_staged_64, conv_staged_128),
        (Half, OpenClGpu) => {
            for_opencl_gpus!(conv, Half, conv_staged_32_half, conv_staged_64_half, conv_staged_128_half)
        }
        (F32, OpenClCpu) => for_opencl_cpus!(conv, F32, conv_core),
        (Half, OpenClCpu) => for_opencl_cpus!(conv, Half, conv_core_half),
        (Tf32 | F64, _) => &[],
    }
}

/// The entry points for layers that are not products: the channelwise loop, and the map.
pub fn layer_entries(precision: Precision) -> &'static [Entry] {
    match precision {
        Precision::F32 => {
            &[entry!(channelwise, Channelwise, F32, 256, 96), entry!(map, Map, F32, 256, 128), WINOGRAD]
        }
        Precision::Half => {
            &[entry!(channelwise_half, Channelwise, Half, 256, 128), entry!(map_half, Map, Half, 256, 128)]
        }
        Precision::Tf32 | Precision::F64 => &[],
    }
}

/// The persistent kernels, in order of their tile's K, and then the cell alone.
pub fn recurrent_entries(family: Family, precision: Precision) -> &'static [Entry] {
    use Family::*;
    use Precision::*;
    const CELLS: Entry = entry!(cells, Cells, F32, 256, 128);
    const CELLS_HALF: Entry = entry!(cells_half, Cells, Half, 256, 128);
    match (precision, family) {
        (F32, Gcn) => &[entry!(persistent_128, Persistent, F32, 256, 256, 64 x 128), CELLS],
        (F32, Cdna) => &[
            entry!(persistent_64, Persistent, F32, 512, 256, 64 x 64),
            entry!(persistent_128, Persistent, F32, 512, 256, 64 x 128),
            CELLS,
        ],
        (F32, Rdna2 | Rdna3 | Rdna4 | Cdna5) => &[
            entry!(persistent_64, Persistent, F32, 512, 256, 32 x 64),
            entry!(persistent_128, Persistent, F32, 512, 256, 32 x 128),
            CELLS,
        ],
        (F32, Ampere | Ada | Hopper) => &[
            entry!(persistent_64, Persistent, F32, 384, 168, 32 x 64),
            entry!(persistent_128, Persistent, F32, 256, 255, 32 x 128),
            CELLS,
        ],

        (Half, Gcn) => &[entry!(persistent_128_half, Persistent, Half, 256, 256, 64 x 128), CELLS_HALF],
        (Half, Cdna) => &[
            entry!(persistent_64_half, Persistent, Half, 512, 256, 64 x 64),
            entry!(persistent_256_half, Persistent, Half, 512, 256, 64 x 256),
            CELLS_HALF,
        ],
        (Half, Rdna2 | Rdna3) => {
            &[entry!(persistent_128_half, Persistent, Half, 512, 256, 32 x 128), CELLS_HALF]
        }
        (Half, Rdna4 | Cdna5) => {
            &[entry!(persistent_128_half, Persistent, Half, 512, 256, 64 x 128), CELLS_HALF]
        }
        (Half, Ampere | Ada | Hopper) => &[
            entry!(persistent_64_half, Persistent, Half, 384, 168, 32 x 64),
            entry!(persistent_256_half, Persistent, Half, 256, 255, 32 x 256),
            CELLS_HALF,
        ],

        // OpenCL promises no way for blocks to wait for each other.
        (F32, OpenClGpu | OpenClCpu) => &[CELLS],
        (Half, OpenClGpu | OpenClCpu) => &[CELLS_HALF],
        (Tf32 | F64, _) => &[],
    }
}

/// How many rows of a state the persistent kernel multiplies at once: one on the vector units, and otherwise a
/// matrix instruction's columns.
pub fn state_rows_per_multiply(family: Family, precision: Precision) -> u32 {
    match (precision, family) {
        (Precision::Half, Family::Cdna | Family::Rdna4 | Family::Cdna5) => 16,
        (Precision::Half, Family::Ampere | Family::Ada | Family::Hopper) => 8,
        _ => 1,
    }
}

/// A family's entry points of one precision. The emulator compiles these as one unit.
pub fn entries_in(family: Family, precision: Precision) -> impl Iterator<Item = &'static Entry> {
    let setup_kernels =
        [&TABLE_UPLOAD, &EXPERT_TABLE_BUILDER, &BIASES].into_iter().filter(move |_| !family.is_opencl());
    let others = [skinny_entry(precision), &EXPERTS].into_iter().chain(setup_kernels);
    let others = others.filter(move |entry| entry.precision == precision);
    let of_networks = convolution_entries(family, precision).iter().chain(layer_entries(precision));
    let tiled = tiled_entries(family, precision).iter();
    tiled.chain(others).chain(of_networks).chain(recurrent_entries(family, precision))
}

/// All of an architecture's entry points.
pub fn entries(arch: &GpuArch) -> Vec<&'static Entry> {
    let precisions =
        Precision::ALL.into_iter().filter(|&precision| arch.effective_precision(precision) == precision);
    let of_family = precisions.flat_map(|precision| entries_in(arch.family, precision));
    of_family.filter(|entry| entry.is_built_for(arch)).collect()
}

/// The first family whose code for a precision is the same. The emulator builds only that one's.
#[allow(dead_code, reason = "the library alone does not use it, but the build script does")]
pub fn canonical_family(family: Family, precision: Precision) -> Family {
    match (family, precision) {
        (Family::Rdna3 | Family::Rdna4, Precision::F32 | Precision::F64)
        | (Family::Cdna5, Precision::F64) => Family::Rdna2,
        (Family::Ada, Precision::Tf32 | Precision::Half | Precision::F64) => Family::Ampere,
        _ => family,
    }
}

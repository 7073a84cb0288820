//! One block of a 3x3 convolution by Winograd's algorithm, whose rows are tiles of `N` x `N` inputs.
//!
//! The block transforms a few tiles at a time, multiplies them by a few panels of filters in `N * N` small GEMMs, and
//! transforms the sums straight into the output. So nothing that is transformed leaves the thread's scratch.
//!
//! # Safety
//! Each function has the requirements of `Kernel`, and needs a CPU with the vector's instructions.

use std::ops::Range;

use super::microkernel::MAX_ROWS;
use super::outliers::PLAIN_SQUARES;
use super::product::{Matrix, Product};
use super::{Line, transforms};
use crate::backend::cpu::gemm::Block;
use crate::backend::cpu::math::Float;
use crate::backend::cpu::pointwise::activate;
use crate::backend::cpu::simd::Vector;
use crate::backend::cpu::work::chunks;
use crate::kernels::cpu::{MAX_WINOGRAD_CHANNELS, PANEL};
use crate::sys::kernel::Window;

const MAX_GEMMS: usize = 36;
/// The most tiles that are transformed at a time, and the fewest that hide the reading of the filters.
const MAX_TILES: usize = 60;
const MIN_TILES: usize = 24;
/// The filters whose sums are transformed at a time.
const FILTERS: usize = 64;
/// The floats in each GEMM's A.
const MAX_A: usize = MIN_TILES * MAX_WINOGRAD_CHANNELS;

pub struct Scratch {
    inputs: [Line; MAX_GEMMS * (MAX_A / PANEL + 1)],
    sums: [Line; MAX_GEMMS * (MAX_TILES * FILTERS / PANEL + 1)],
}

/// What is read for a pixel of the padding.
static ZEROS: [f32; MAX_WINOGRAD_CHANNELS] = [0.0; _];

/// The A or the C of each GEMM.
#[derive(Clone, Copy)]
struct Matrices {
    first: Matrix,
    stride: usize,
}

impl Matrices {
    /// An odd stride in cache lines keeps a tile's values in different sets.
    fn new(lines: &mut [Line], rows: usize, cols: usize) -> Self {
        let row_lines = cols.div_ceil(PANEL);
        Self {
            first: Matrix::new(lines.as_mut_ptr(), row_lines * PANEL),
            stride: ((rows * row_lines) | 1) * PANEL,
        }
    }

    #[inline(always)]
    fn of(self, gemm: usize) -> Matrix {
        self.first.from(0, gemm * self.stride)
    }
}

pub struct Layer<'a, const N: usize> {
    pub block: &'a Block<'a>,
    window: &'a Window,
    pub channels: usize,
}

/// A tile's image, and the row and column of its first output.
pub type Tile = (usize, usize, usize);
/// A tile's outputs for one panel of filters, row by row.
pub type Outputs = [Line; 16];

pub unsafe fn convolve<V: Vector<Scalar = f32>, const N: usize>(
    block: &Block,
    window: &Window,
    scratch: &mut Scratch,
    l2_bytes: usize,
) {
    // K is not divided among blocks: if the plan splits it, the first slice does all.
    if block.slice > 0 {
        return;
    }
    let layer = Layer::<N> { block, window, channels: window.channels.value as usize };
    let (channels, filters) = (layer.channels, block.cols.min(FILTERS));
    let fitting = l2_bytes / (N * N * size_of::<f32>() * (channels + filters));
    // If L2 holds too few tiles to be of use, it is better to read the filters as seldom as possible.
    let wanted = if fitting < MIN_TILES / 2 { MAX_TILES } else { fitting.clamp(MIN_TILES, MAX_TILES) };
    let max_tiles = (wanted / MAX_ROWS * MAX_ROWS).min(MAX_A / channels.next_multiple_of(PANEL));
    let rows = block.rows.div_ceil(block.rows.div_ceil(max_tiles)).next_multiple_of(MAX_ROWS).min(max_tiles);
    for (first, rows) in chunks(block.row..block.row + block.rows, rows) {
        let (inputs, sums) = (
            Matrices::new(&mut scratch.inputs, rows, channels),
            Matrices::new(&mut scratch.sums, rows, filters),
        );
        // SAFETY: see the module's docs. The limits above keep the matrices within the scratch.
        unsafe {
            V::enable(
                #[inline(always)]
                || layer.transform_inputs::<V>(first..first + rows, inputs),
            );
            for (col, cols) in chunks(block.col..block.col + block.cols, filters) {
                let following = if col + cols < block.col + block.cols { col + cols } else { block.col };
                for gemm in 0..N * N {
                    let (a, b, c) = (inputs.of(gemm), layer.filters(col, gemm), sums.of(gemm));
                    let product = Product::plain(rows, channels, a, b, N * N * channels * PANEL, c);
                    let next = if gemm + 1 < N * N {
                        layer.filters(col, gemm + 1)
                    } else {
                        layer.filters(following, 0)
                    };
                    product.by_panels::<V>(0..cols.div_ceil(PANEL), next);
                }
                V::enable(
                    #[inline(always)]
                    || layer.transform_sums::<V>(first..first + rows, col..col + cols, sums),
                );
            }
        }
    }
}

impl<const N: usize> Layer<'_, N> {
    /// The outputs along a tile's side.
    pub const M: usize = N - 2;

    /// One GEMM's panel of transformed filters, which starts at this filter.
    pub fn filters(&self, filter: usize, gemm: usize) -> *const f32 {
        self.block.desc.b.start.cast::<f32>().wrapping_add((filter * N * N + gemm * PANEL) * self.channels)
    }

    #[inline(always)]
    fn tile(&self, index: usize) -> Tile {
        let [down, across] =
            [self.window.down, self.window.across].map(|axis| axis.outputs.value.div_ceil(Self::M as u32));
        let (line, x) = (index as u32 / across, index as u32 % across);
        ((line / down) as usize, (line % down) as usize * Self::M, x as usize * Self::M)
    }

    /// Whether this output of a tile, counted row by row, lies within the image.
    #[inline(always)]
    pub fn has_output(&self, (_, first_y, first_x): Tile, at: usize) -> bool {
        first_y + at / Self::M < self.window.down.outputs.value as usize
            && first_x + at % Self::M < self.window.across.outputs.value as usize
    }

    /// The address of each of a tile's input pixels.
    #[inline(always)]
    pub fn pixels(&self, (image, first_y, first_x): Tile) -> [[*const f32; N]; N] {
        let (Window { down, across, pixel_bytes, .. }, mut pixels) = (*self.window, [[ZEROS.as_ptr(); N]; N]);
        let (height, width) = (down.inputs as usize, across.inputs as usize);
        for row in 0..N {
            for col in 0..N {
                let y = (first_y + row).wrapping_sub(down.padding as usize);
                let x = (first_x + col).wrapping_sub(across.padding as usize);
                if y < height && x < width {
                    let byte = ((image * height + y) * width + x) * pixel_bytes as usize;
                    pixels[row][col] = self.block.desc.a.start.wrapping_add(byte).cast();
                }
            }
        }
        pixels
    }

    #[inline(always)]
    unsafe fn transform_inputs<V: Vector<Scalar = f32>>(&self, tiles: Range<usize>, to: Matrices) {
        for (row, index) in tiles.enumerate() {
            let pixels = self.pixels(self.tile(index));
            // A whole cache line at a time, since the pixels may conflict in L1.
            for (first, count) in chunks(0..self.channels, PANEL) {
                // SAFETY: see the module's docs.
                unsafe {
                    let mut halfway = [[std::mem::MaybeUninit::<Line>::uninit(); N]; N];
                    macro_rules! transform_rows {
                        ($count:expr) => {
                            for y in 0..N {
                                for (lane, lanes) in chunks(0..$count, V::LANES) {
                                    let mut line = [V::zero(); 6];
                                    (0..N).for_each(
                                        #[inline(always)]
                                        |x| line[x] = V::load(pixels[y][x].add(first + lane), lanes),
                                    );
                                    let line = transforms::of_inputs::<V, N>(line);
                                    (0..N).for_each(
                                        #[inline(always)]
                                        |x| {
                                            line[x].store(
                                                halfway[x][y].as_mut_ptr().cast::<f32>().add(lane),
                                                V::LANES,
                                            )
                                        },
                                    );
                                }
                            }
                        };
                    }
                    if count == PANEL {
                        transform_rows!(PANEL)
                    } else {
                        transform_rows!(count)
                    }
                    for x in 0..N {
                        for lane in (0..PANEL).step_by(V::LANES).filter(|&lane| lane < count) {
                            let mut line = [V::zero(); 6];
                            (0..N).for_each(
                                #[inline(always)]
                                |y| {
                                    line[y] =
                                        V::load(halfway[x][y].as_ptr().cast::<f32>().add(lane), V::LANES)
                                },
                            );
                            let line = transforms::of_inputs::<V, N>(line);
                            (0..N).for_each(
                                #[inline(always)]
                                |y| line[y].store(to.of(y * N + x).at(row, first + lane), V::LANES),
                            );
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn transform_sums<V: Vector<Scalar = f32>>(
        &self,
        tiles: Range<usize>,
        filters: Range<usize>,
        from: Matrices,
    ) {
        let (mut halfway, mut outputs) = ([[Line([0.0; PANEL]); N]; 4], [Line([0.0; PANEL]); 16]);
        for (row, tile) in tiles.map(|index| self.tile(index)).enumerate() {
            let mut has_outlier = None;
            for (filter, count) in chunks(filters.clone(), PANEL) {
                // SAFETY: see the module's docs.
                unsafe {
                    let mut squares = V::zero();
                    for x in 0..N {
                        for lane in (0..PANEL).step_by(V::LANES) {
                            let (mut line, col) = ([V::zero(); 6], filter - filters.start + lane);
                            (0..N).for_each(
                                #[inline(always)]
                                |y| line[y] = V::load(from.of(y * N + x).at(row, col), V::LANES),
                            );
                            let line = transforms::of_sums::<V, N>(line);
                            (0..Self::M).for_each(
                                #[inline(always)]
                                |y| line[y].store(halfway[y][x].0.as_mut_ptr().add(lane), V::LANES),
                            );
                        }
                    }
                    for y in 0..Self::M {
                        for lane in (0..PANEL).step_by(V::LANES) {
                            let mut line = [V::zero(); 6];
                            (0..N).for_each(
                                #[inline(always)]
                                |x| line[x] = V::load(halfway[y][x].0.as_ptr().add(lane), V::LANES),
                            );
                            let line = transforms::of_sums::<V, N>(line);
                            (0..Self::M).for_each(
                                #[inline(always)]
                                |x| {
                                    line[x].store(outputs[y * Self::M + x].0.as_mut_ptr().add(lane), V::LANES)
                                },
                            );
                            squares = line[..Self::M]
                                .iter()
                                .fold(
                                    V::zero(),
                                    #[inline(always)]
                                    |sum, &x| x.mul_add(x, sum),
                                )
                                .add(squares);
                        }
                    }
                    if !squares.lanes()[..V::LANES].iter().fold(true, |all, &sum| all & (sum < PLAIN_SQUARES))
                    {
                        V::enable(
                            #[inline(always)]
                            || self.correct::<V>(tile, filter, &mut has_outlier, &mut outputs),
                        );
                    }
                    match count {
                        PANEL => self.finish::<V>(tile, filter, PANEL, &mut outputs),
                        _ => self.finish::<V>(tile, filter, count, &mut outputs),
                    }
                }
            }
        }
    }

    /// Applies the epilogue to `count` filters of each output that lies within the image, and stores them.
    #[inline(always)]
    unsafe fn finish<V: Vector<Scalar = f32>>(
        &self,
        (image, first_y, first_x): Tile,
        filter: usize,
        count: usize,
        outputs: &mut Outputs,
    ) {
        let (Window { down, across, activation, clamp_min, clamp_max, .. }, c) =
            (*self.window, &self.block.desc.c);
        let (height, width) = (down.outputs.value as usize, across.outputs.value as usize);
        let (bias, image_of) = (Matrix::new(c.bias, 0).from(0, filter), |start, stride: u32| {
            Matrix::new(start, stride as usize).from(0, filter)
        });
        let (output, residual) = (
            image_of(c.start.cast_const(), c.row_stride),
            image_of(self.window.residual, self.window.residual_stride),
        );
        let has_residual = !self.window.residual.is_null();
        // SAFETY: see the module's docs.
        unsafe {
            macro_rules! each {
                (|$x:ident, $pixel:ident, $lane:ident, $lanes:ident, $at:ident| $body:expr) => {
                    for y in 0..Self::M.min(height - first_y) {
                        for x in 0..Self::M.min(width - first_x) {
                            let $pixel = (image * height + first_y + y) * width + first_x + x;
                            for ($lane, $lanes) in chunks(0..count, V::LANES) {
                                let $at = outputs[y * Self::M + x].0.as_mut_ptr().add($lane);
                                let $x = V::load($at, V::LANES);
                                $body;
                            }
                        }
                    }
                };
            }
            macro_rules! with_addends {
                ($x:ident, $pixel:ident, $lane:ident, $lanes:ident) => {{
                    let x = $x.add(V::load(bias.at(0, $lane), $lanes));
                    if has_residual { x.add(V::load(residual.at($pixel, $lane), $lanes)) } else { x }
                }};
            }
            let clamped = |x: f32| x.clamped(clamp_min, clamp_max);
            if activation.function == 0 {
                return each!(|x, pixel, lane, lanes, _at| with_addends!(x, pixel, lane, lanes)
                    .map(clamped)
                    .store(output.at(pixel, lane), lanes));
            }
            each!(|x, pixel, lane, lanes, at| with_addends!(x, pixel, lane, lanes).store(at, V::LANES));
            activate::<V>(
                activation,
                std::slice::from_raw_parts_mut(outputs.as_mut_ptr().cast(), Self::M * Self::M * PANEL),
            );
            each!(|x, pixel, lane, lanes, _at| x.map(clamped).store(output.at(pixel, lane), lanes));
        }
    }
}

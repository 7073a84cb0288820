//! A step's weights and bias, packed as the kernels read them.

use std::cmp::Reverse;
use std::iter::{empty, repeat};
use std::process;
use std::sync::LazyLock;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use super::panels::{pack_panels, transform_panels, transform_rows};
use crate::backend::pages::{prefer_huge_pages, release_mapped_files};
use crate::backend::{Buffer, Queue};
use crate::error::{Error, Result};
use crate::plan::{LayerLaunch, Packing, SequencePlan, WinogradShape};
use crate::problem::{Dtype, Filters, Op};

/// Tensors are aligned to this many bytes, as separate allocations would be, so that no library loses its aligned kernels.
pub const ALIGNMENT: usize = 256;

/// An array that is yet to be made: its size in bytes, and what writes it. It writes to aligned zeros.
pub type Array<'a> = (usize, Box<dyn FnOnce(&mut [u8]) -> Result<()> + 'a>);

/// Makes the arrays in one allocation, one at a time and if possible in place, so that the host needs little more.
pub fn upload_arrays(queue: &Queue, arrays: Vec<Array>) -> Result<Vec<Buffer<u8>>> {
    let padded_len = |(bytes, _): &Array| bytes.next_multiple_of(ALIGNMENT);
    let (whole, mut end) = (Buffer::<u8>::new(&queue.device, arrays.iter().map(padded_len).sum())?, 0);
    prefer_huge_pages(&whole);
    let mut slices = Vec::with_capacity(arrays.len());
    for array in &arrays {
        slices.push(whole.slice(end..end + array.0)?);
        end += padded_len(array);
    }
    // The largest come first, so that their pages of a mapped model are not in memory beside all the other arrays.
    let mut by_size = Vec::from_iter(arrays.into_iter().zip(&slices));
    by_size.sort_by_key(|((bytes, _), _)| Reverse(*bytes));
    for (array, slice) in by_size {
        match array {
            (0, _) => continue,
            // SAFETY: the memory is the host's, and no launch or other handle has it yet.
            (bytes, write) if queue.device.info().has_host_memory => write(unsafe {
                slice.as_ptr().write_bytes(0, bytes);
                std::slice::from_raw_parts_mut(slice.as_ptr(), bytes)
            })?,
            (bytes, write) => {
                let mut words = vec![0u32; bytes.div_ceil(4)];
                let staged = &mut bytemuck::cast_slice_mut(&mut words)[..bytes];
                write(staged).and_then(|()| queue.write(slice, staged))?
            }
        }
        release_mapped_files();
    }
    Ok(slices)
}

pub fn packed_filters(filters: &Filters, packing: &Packing, dtype: Dtype) -> Result<Vec<u8>> {
    let mut bytes = vec![0; packing.bytes()];
    pack_rows(filters, packing, dtype, false, &mut bytes).map(|()| bytes)
}

/// Packs by filter, then tap, then channel. Padding is -0 and no real weight is, so that the kernels can tell them
/// apart where an input is not finite.
fn pack_rows(
    filters: &Filters,
    packing: &Packing,
    dtype: Dtype,
    interleaves: bool,
    bytes: &mut [u8],
) -> Result<()> {
    let (row, channels) = (packing.row_stride(), filters.weights_per_filter() / packing.taps);
    let (per_group, merged) = (filters.count() / filters.groups, filters.groups / packing.groups);
    // Half of the type's smallest subnormal. A negative weight that rounds to -0 would be taken for padding.
    let underflow = match dtype {
        Dtype::F16 => 2f32.powi(-25),
        Dtype::Bf16 => f32::from_bits(1 << 15),
        _ => 0.0,
    };
    let pack = |(weights, packed): &mut (Vec<f32>, Vec<f32>), (filter, to): (usize, &mut [u8])| {
        packed.fill(-0.0);
        if filter < filters.count() {
            filters.read(filter, weights);
            require_range(weights.iter().map(|&weight| weight.into()), dtype)?;
            let first = filter / per_group % merged * channels;
            for (tap, to) in packed.chunks_mut(packing.channels).take(packing.taps).enumerate() {
                let from = weights[tap..].iter().step_by(packing.taps);
                for (to, &weight) in to[first..].iter_mut().zip(from) {
                    *to = if weight.abs() <= underflow { 0.0 } else { weight };
                }
            }
        }
        for sixteen in packed.as_chunks_mut::<16>().0.iter_mut().filter(|_| interleaves) {
            *sixteen = std::array::from_fn(|k| sixteen[k % 4 * 4 + k / 4]);
        }
        round_into(to, packed, dtype);
        Ok(())
    };
    let rows = bytes.par_chunks_mut(row * dtype.bytes()).enumerate();
    in_parallel(|| rows.try_for_each_init(|| (Vec::new(), vec![0.0; row]), pack))
}

/// A child of `fork` has none of the global pool's threads, so it makes a new pool.
pub(super) fn in_parallel(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    static FIRST_USER: LazyLock<u32> = LazyLock::new(process::id);
    if *FIRST_USER == process::id() {
        return work();
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    pool.map_err(|error| Error::Unsupported(error.to_string()))?.install(work)
}

/// Refuses weights and constants beyond the range of f16, which would silently become infinite.
pub fn require_range(values: impl IntoIterator<Item = f64>, dtype: Dtype) -> Result<()> {
    let overflows = |value: &f64| value.is_finite() && value.abs() > f16::MAX.to_f64();
    let found = (dtype == Dtype::F16).then(|| values.into_iter().find(overflows)).flatten();
    let why = |value| format!("a weight or constant is {value:.1e}, which f16 cannot hold; use bf16 or f32");
    found.map_or(Ok(()), |value| Err(Error::Unsupported(why(value))))
}

pub fn round_into(to: &mut [u8], from: &[f32], dtype: Dtype) {
    fn through<T: bytemuck::Pod>(to: &mut [u8], from: &[f32])
    where
        [T]: HalfFloatSliceExt,
    {
        let mut halves = vec![T::zeroed(); from.len()];
        halves.convert_from_f32_slice(from);
        to.copy_from_slice(bytemuck::cast_slice(&halves));
    }
    match dtype {
        Dtype::F16 => through::<f16>(to, from),
        Dtype::Bf16 => through::<bf16>(to, from),
        _ => to.copy_from_slice(bytemuck::cast_slice(from)),
    }
}

fn floats<'a>(count: usize, write: impl FnOnce(&mut [f32]) -> Result<()> + 'a) -> Array<'a> {
    (count * size_of::<f32>(), Box::new(|bytes| write(bytemuck::cast_slice_mut(bytes))))
}

fn filled<'a>(count: usize, values: impl Iterator<Item = f32> + 'a) -> Array<'a> {
    floats(count, |to| {
        to.iter_mut().zip(values).for_each(|(to, value)| *to = value);
        Ok(())
    })
}

/// A step's `Parameters`, of which those that it lacks are empty. The bias is in f32, as are the channelwise loop's
/// weights.
pub fn parameters<'a>(plan: &'a SequencePlan, launch: &LayerLaunch, index: usize) -> [Array<'a>; 3] {
    let (step, dtype, none) = (&plan.steps[index], plan.dtype, || filled(0, empty()));
    let channels = || step.output.padded().sizes[1];
    let (window, filters) = match &step.op {
        Op::Convolution(window, filters) => (window, filters),
        Op::Pool(..) => return [filled(channels(), repeat(1.0)), filled(channels(), empty()), none()],
        _ => return [none(), none(), none()],
    };
    let (channels, interleaves) = (channels(), launch.interleaves_filters());
    let bias = filled(channels, filters.shifts.iter().map(|&shift| shift as f32));
    let Some(packing) = Packing::on(&plan.arch, step, dtype) else {
        let by_tap = floats(window.taps() * channels, move |by_tap| {
            let mut weights = Vec::new();
            for filter in 0..filters.count() {
                filters.read(filter, &mut weights);
                by_tap[filter..]
                    .iter_mut()
                    .step_by(channels)
                    .zip(&weights)
                    .for_each(|(to, &weight)| *to = weight);
            }
            Ok(())
        });
        return [by_tap, bias, none()];
    };
    let algorithm = plan.algorithms[index];
    let in_panels = move |to: &mut [f32]| match algorithm {
        Some(winograd) => transform_panels(filters, winograd, to.as_chunks_mut().0),
        None => pack_panels(filters, &packing, to.as_chunks_mut().0),
    };
    if packing.is_in_panels {
        let bytes =
            WinogradShape::of(step, dtype).map_or(packing.bytes(), |shape| shape.weight_bytes(algorithm));
        return [floats(bytes / size_of::<f32>(), in_panels), bias, none()];
    }
    let in_rows = move |to: &mut [u8]| {
        pack_rows(filters, &packing, dtype, interleaves, to).map_err(|error| error.with_context(&step.name))
    };
    let transformed = algorithm.map(|winograd| {
        floats(winograd.gemms() * packing.filters * packing.channels, move |to| {
            transform_rows(filters, winograd, to)
        })
    });
    [(packing.bytes(), Box::new(in_rows)), bias, transformed.unwrap_or_else(none)]
}

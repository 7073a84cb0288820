//! A step's weights and bias, packed as the kernels read them.

use std::process;
use std::sync::LazyLock;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use crate::backend::{Buffer, Queue};
use crate::error::{Error, Result};
use crate::plan::Packing;
use crate::problem::{Dtype, Filters, Op, Step};

/// Tensors are aligned to this many bytes, as separate allocations would be, so that no library loses its aligned kernels.
pub const ALIGNMENT: usize = 256;

/// Uploads the arrays to one allocation.
pub fn upload_all(queue: &Queue, arrays: &[Vec<u8>]) -> Result<Vec<Buffer<u8>>> {
    let padded_len = |bytes: &Vec<u8>| bytes.len().next_multiple_of(ALIGNMENT);
    let (whole, mut end) = (Buffer::<u8>::new(&queue.device, arrays.iter().map(padded_len).sum())?, 0);
    let upload = |bytes: &Vec<u8>| {
        let slice = whole.slice(end..end + bytes.len())?;
        end += padded_len(bytes);
        queue.write(&slice, bytes).map(|()| slice)
    };
    arrays.iter().map(upload).collect()
}

/// Packs by filter, then tap, then channel. Padding is -0 and no real weight is, so that the kernels can tell them
/// apart where an input is not finite.
pub fn packed_filters(
    filters: &Filters,
    packing: &Packing,
    dtype: Dtype,
    interleaves: bool,
) -> Result<Vec<u8>> {
    let (row, channels) = (packing.row_stride(), filters.weights_per_filter() / packing.taps);
    let (per_group, merged) = (filters.count() / filters.groups, filters.groups / packing.groups);
    // Half of the type's smallest subnormal. A negative weight that rounds to -0 would be taken for padding.
    let underflow = match dtype {
        Dtype::F16 => 2f32.powi(-25),
        Dtype::Bf16 => f32::from_bits(1 << 15),
        _ => 0.0,
    };
    let mut bytes = vec![0; packing.groups * packing.filters * row * dtype.bytes()];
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
    in_parallel(|| rows.try_for_each_init(|| (Vec::new(), vec![0.0; row]), pack)).map(|()| bytes)
}

/// A child of `fork` has none of the global pool's threads, so it makes a new pool.
fn in_parallel(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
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

/// The weights and the bias of a step with a window. The bias is in f32, as are the channelwise loop's weights.
pub fn parameters(step: &Step, dtype: Dtype, interleaves: bool) -> Result<[Vec<u8>; 2]> {
    let channels = step.output.padded().sizes[1];
    let bytes = |values: Vec<f32>| bytemuck::cast_slice(&values).to_vec();
    let mut bias = vec![0.0; channels];
    let Op::Convolution(window, filters) = &step.op else {
        return Ok([vec![1.0; channels], bias].map(bytes));
    };
    bias.iter_mut().zip(&filters.shifts).for_each(|(to, &shift)| *to = shift as f32);
    if let Some(packing) = Packing::of(step, dtype) {
        return Ok([packed_filters(filters, &packing, dtype, interleaves)?, bytes(bias)]);
    }
    let (mut by_tap, mut weights) = (vec![0.0; window.taps() * channels], Vec::new());
    for filter in 0..filters.count() {
        filters.read(filter, &mut weights);
        by_tap[filter..].iter_mut().step_by(channels).zip(&weights).for_each(|(to, &weight)| *to = weight);
    }
    Ok([by_tap, bias].map(bytes))
}

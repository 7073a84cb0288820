//! Launches reductions, and chooses how their work is split.

use super::context::Context;
use super::loop_nest::{self, LoopNest};
use super::map::{MIN_CHUNK, SHARED_RANK};
use super::operand::{InnerStride, Operand, Operands};
use super::spec::{KernelSpec, Reduction, Template};
use super::types::Type;
use crate::backend::opencl::Parameter::{Address, Bytes};
use crate::error::{Error, Result};

/// The most elements that one lane accumulates in sequence. This bounds a sum's rounding error.
const MAX_CHAIN: usize = 4096;

/// The accumulators that a CPU's work-item keeps in an inner reduction, and in an outer one.
const INNER_LANES: usize = 64;
const OUTER_LANES: usize = 256;

/// How a launch divides the work. `Split` in reduce.cl describes the fields.
struct Split {
    blocks: usize,
    slices: usize,
    lanes_per_result: usize,
    is_inner: bool,
}

impl Context {
    /// Reduces over the shape `sizes`, computing in `ty`. The inputs broadcast to that shape, and the dimensions in
    /// which the outputs have size one are reduced.
    pub fn reduce(
        &self,
        reduction: &Reduction,
        ty: Type,
        sizes: &[usize],
        outputs: &[Operand],
        inputs: &[Operand],
    ) -> Result<()> {
        let operands = Operands { outputs, inputs };
        let (kept, reduced, is_inner) = nests(&operands, sizes)?;
        if kept.count() == 0 {
            return Ok(());
        }
        let first = if self.is_cpu {
            self.cpu_split(&kept, &reduced, is_inner)
        } else {
            self.gpu_split(kept.count(), reduced.count(), is_inner)
        };
        let (lanes, inner) = match (self.is_cpu, is_inner) {
            (true, true) => (INNER_LANES, Some(reduced.inner())),
            (true, false) => (OUTER_LANES, Some(kept.inner())),
            (false, _) => (self.threads(), None),
        };
        let Reduction { fold, element, finish } = *reduction;
        let template = Template::Reduce { fold, element, lanes, is_inner: self.is_cpu && is_inner };
        let (ty, index) = (ty.compute_type(), self.index_type(&operands, &[&kept, &reduced]));
        let rank = kept.0.len().max(reduced.0.len()).max(SHARED_RANK);
        let results =
            outputs.iter().filter(|output| matches!(output, Operand::Tensor(_) | Operand::Raw(_))).count();
        let roles = operands.roles(|slot| match inner {
            Some(inner) if slot >= results => InnerStride::along(inner, slot),
            _ => InnerStride::Any,
        });
        let spec = KernelSpec { map: finish, template, ty, index, rank, roles };

        // A partial result has at most two fields of 8 bytes.
        let partial_sizes = [first.slices, kept.count(), 2];
        let partials = (first.slices > 1).then(|| self.temporary(Type::I64, &partial_sizes)).transpose()?;
        let [kept_bytes, reduced_bytes] =
            [&kept, &reduced].map(|nest| nest.to_bytes(rank, spec.strided_count(), index));
        let numbers = operands.numbers(ty);
        let launch = |split: &Split, slice_length: usize, merged: usize| {
            let words = [split.slices, slice_length, merged, split.lanes_per_result, split.is_inner.into()];
            let words = loop_nest::to_bytes(&words, index);
            let partials = partials.as_ref().map_or(std::ptr::null(), |partials| partials.start);
            let mut parameters =
                vec![Bytes(&kept_bytes), Bytes(&reduced_bytes), Bytes(&words), Address(partials)];
            parameters.extend(operands.parameters(&numbers, ty, index));
            // SAFETY: these are reduce.cl's parameters, the nests stay within each tensor, and each slice has room.
            unsafe { self.launch(&spec, split.blocks * split.slices, &parameters) }
        };
        launch(&first, reduced.count().div_ceil(first.slices), 0)?;
        if first.slices > 1 {
            let merge = if self.is_cpu {
                Split { lanes_per_result: 1, ..first }
            } else {
                self.gpu_split(kept.count(), first.slices, false)
            };
            launch(&Split { slices: 1, ..merge }, 0, first.slices)?;
        }
        Ok(())
    }

    fn cpu_split(&self, kept: &LoopNest, reduced: &LoopNest, is_inner: bool) -> Split {
        let (results, length, row) = (kept.count(), reduced.count(), kept.inner().size);
        let blocks = if is_inner { results } else { results / row * row.div_ceil(OUTER_LANES) };
        let lanes_per_result =
            if is_inner { reduced.inner().size.next_power_of_two().min(INNER_LANES) } else { 1 };
        let to_fill = (2 * self.cus() / blocks).min(results * length / blocks / MIN_CHUNK / 4);
        let slices = to_fill.max(length.div_ceil(lanes_per_result * MAX_CHAIN)).clamp(1, length.max(1));
        Split { blocks, slices, lanes_per_result, is_inner }
    }

    fn gpu_split(&self, results: usize, length: usize, is_inner: bool) -> Split {
        // A work-item needs this many elements to be worth starting, and this many adjacent ones read a cache line.
        const MIN_CHAIN: usize = 8;
        const COALESCED: usize = 32;
        let threads = self.threads();
        let useful = length.div_ceil(MIN_CHAIN).next_power_of_two();
        let lanes_per_result = if is_inner {
            useful.max(COALESCED).min(length.next_power_of_two()).min(threads)
        } else {
            useful.min(threads / results.next_power_of_two().min(COALESCED).min(threads))
        };
        let blocks = results.div_ceil(threads / lanes_per_result);
        let to_fill = (8 * self.cus() / blocks).min(length / (lanes_per_result * 4 * MIN_CHAIN));
        let slices = to_fill.max(length.div_ceil(lanes_per_result * MAX_CHAIN)).max(1);
        Split { blocks, slices, lanes_per_result, is_inner }
    }
}

/// The kept dimensions, the reduced ones, and whether this is an inner reduction: one whose largest input is most
/// nearly contiguous along a reduced dimension.
fn nests(operands: &Operands, sizes: &[usize]) -> Result<(LoopNest, LoopNest, bool)> {
    let is_strided = |operand: &&Operand| {
        matches!(operand, Operand::Tensor(_) | Operand::Raw(_) | Operand::Offset(_) | Operand::Index)
    };
    let tensors = || {
        operands.all().filter(is_strided).enumerate().filter_map(|(slot, operand)| match *operand {
            Operand::Tensor(tensor) | Operand::Raw(tensor) => Some((slot, tensor)),
            _ => None,
        })
    };
    let mut results =
        tensors().take(operands.outputs.iter().filter(is_strided).count()).map(|(_, tensor)| &tensor.sizes);
    let Some(result) = results.next().filter(|&first| results.all(|other| other == first)) else {
        return Err(Error::Invalid("the results of a reduction must have one shape".into()));
    };
    let leader =
        tensors().min_by_key(|(_, tensor)| std::cmp::Reverse(tensor.count())).map_or(0, |(slot, _)| slot);

    let (mut kept, mut reduced) = (Vec::new(), Vec::new());
    let result_sizes = result.iter().rev().chain(std::iter::repeat(&1));
    for (dimension, &size) in operands.dimensions(sizes)?.into_iter().zip(result_sizes) {
        if size == dimension.size { &mut kept } else { &mut reduced }.push(dimension);
    }
    let (kept, reduced) = (LoopNest::new(kept, leader), LoopNest::new(reduced, leader));
    let distance = |nest: &LoopNest| nest.inner().strides[leader].unsigned_abs().wrapping_sub(1);
    // Lanes would idle along a very short row, so prefer the other nest if its row is longer.
    let is_short = |nest: &LoopNest, other: &LoopNest| nest.inner().size < other.inner().size.min(8);
    let is_nearer = distance(&reduced) <= distance(&kept);
    let is_inner = if is_nearer { !is_short(&reduced, &kept) } else { is_short(&kept, &reduced) };
    Ok((kept, reduced, is_inner))
}

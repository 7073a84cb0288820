//! An expression that is folded over some dimensions of a shape.

use super::context::Context;
use super::map::{Map, SHORTEST_RUN, USUAL_RANK};
use super::operand::{Operand, Operands, Step};
use super::source::{NetworkSpec, Template};
use super::types::Type;
use super::walk::{self, Walk};
use crate::backend::opencl::Parameter;
use crate::error::{Error, Result};

/// How each element's `value` and `extra` make the `total` and `extra` of a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Sum,
    /// `extra` is summed too.
    TwoSums,
    /// `total` is the greatest value, and `extra` the sum of each `extra * exp(value - total)`.
    SumOfExponentials,
    Product,
    /// NaN wins, here and below.
    Max,
    Min,
    /// `extra` is an index. That of the greatest value is kept: the least one, among equals.
    ArgMax,
    ArgMin,
}

#[derive(Debug, Clone, Copy)]
pub struct Reduction {
    pub fold: Fold,
    /// Statements that assign `value`, and `extra` if the fold has one; or an expression for `value`.
    pub element: &'static str,
    /// Names all operands. Its statements make the outputs from `total`, `extra` and the `count` of elements. They
    /// may read those inputs that do not vary within a result.
    pub finish: Map,
}

/// A lane adds no more elements than this in a row, which bounds the rounding error of a sum.
const LONGEST_CHAIN: usize = 4096;

/// The totals that a work-item of a CPU keeps, along a row and across rows.
const LANES_ALONG: usize = 64;
const LANES_ACROSS: usize = 256;

/// How a launch shares out the work. reduce.cl has the same names.
struct Split {
    blocks: usize,
    parts: usize,
    depth: usize,
    is_along: bool,
}

impl Context {
    /// Computes in `ty` over `sizes`, to which the inputs broadcast. The dimensions that the outputs would be
    /// broadcast along are folded.
    pub fn reduce(
        &self,
        reduction: &Reduction,
        ty: Type,
        sizes: &[usize],
        outputs: &[Operand],
        inputs: &[Operand],
    ) -> Result<()> {
        let operands = Operands { outputs, inputs };
        let (kept, folded, is_along) = walks(&operands, sizes)?;
        if kept.count() == 0 {
            return Ok(());
        }
        let first = if self.is_cpu {
            self.cpu_split(&kept, &folded, is_along)
        } else {
            self.gpu_split(kept.count(), folded.count(), is_along)
        };
        let (lanes, inner) = match (self.is_cpu, is_along) {
            (true, true) => (LANES_ALONG, Some(folded.inner())),
            (true, false) => (LANES_ACROSS, Some(kept.inner())),
            (false, _) => (self.threads(), None),
        };
        let Reduction { fold, element, finish } = *reduction;
        let template = Template::Reduce { fold, element, lanes, is_along: self.is_cpu && is_along };
        let (ty, index) = (ty.computed(), self.index_type(&operands, &[&kept, &folded]));
        let rank = kept.0.len().max(folded.0.len()).max(USUAL_RANK);
        let results =
            outputs.iter().filter(|output| matches!(output, Operand::Tensor(_) | Operand::Raw(_))).count();
        let roles = operands.roles(|slot| {
            inner.filter(|_| slot >= results).map_or(Step::Any, |inner| Step::along(inner, slot))
        });
        let spec = NetworkSpec { map: finish, template, ty, index, rank, roles };

        // A partial result has at most two fields of 8 bytes.
        let partials = (first.parts > 1)
            .then(|| self.temporary(Type::I64, &[first.parts, kept.count(), 2]))
            .transpose()?;
        let [kept_bytes, folded_bytes] =
            [&kept, &folded].map(|walk| walk.to_bytes(rank, spec.walked(), index));
        let numbers = operands.numbers(ty);
        let launch = |split: &Split, part_length: usize, merged: usize| {
            let words = [split.parts, part_length, merged, split.depth, split.is_along.into()];
            let words = walk::to_bytes(&words, index);
            let mut parameters =
                Vec::from([&kept_bytes, &folded_bytes, &words].map(|bytes| Parameter::Bytes(bytes)));
            parameters.push(Parameter::Address(
                partials.as_ref().map_or(std::ptr::null(), |partials| partials.start),
            ));
            parameters.extend(operands.parameters(&numbers, ty, index));
            // SAFETY: these are reduce.cl's parameters, the walks stay within each tensor, and each part has room.
            unsafe { self.launch(&spec, split.blocks * split.parts, &parameters) }
        };
        launch(&first, folded.count().div_ceil(first.parts), 0)?;
        if first.parts > 1 {
            let merge = if self.is_cpu {
                Split { depth: 1, ..first }
            } else {
                self.gpu_split(kept.count(), first.parts, false)
            };
            launch(&Split { parts: 1, ..merge }, 0, first.parts)?;
        }
        Ok(())
    }

    fn cpu_split(&self, kept: &Walk, folded: &Walk, is_along: bool) -> Split {
        let (results, length, row) = (kept.count(), folded.count(), kept.inner().size);
        let blocks = if is_along { results } else { results / row * row.div_ceil(LANES_ACROSS) };
        let depth = if is_along { folded.inner().size.next_power_of_two().min(LANES_ALONG) } else { 1 };
        let to_fill =
            (2 * self.device.found().cus as usize / blocks).min(results * length / blocks / SHORTEST_RUN / 4);
        let parts = to_fill.max(length.div_ceil(depth * LONGEST_CHAIN)).clamp(1, length.max(1));
        Split { blocks, parts, depth, is_along }
    }

    fn gpu_split(&self, results: usize, length: usize, is_along: bool) -> Split {
        // A work-item is worth starting for this many elements, and so many neighbours read a whole line.
        const SHORTEST_CHAIN: usize = 8;
        const NEIGHBOURS: usize = 32;
        let threads = self.threads();
        let useful = length.div_ceil(SHORTEST_CHAIN).next_power_of_two();
        let depth = if is_along {
            useful.max(NEIGHBOURS).min(length.next_power_of_two()).min(threads)
        } else {
            useful.min(threads / results.next_power_of_two().min(NEIGHBOURS).min(threads))
        };
        let blocks = results.div_ceil(threads / depth);
        let to_fill =
            (8 * self.device.found().cus as usize / blocks).min(length / (depth * 4 * SHORTEST_CHAIN));
        Split { blocks, parts: to_fill.max(length.div_ceil(depth * LONGEST_CHAIN)).max(1), depth, is_along }
    }
}

/// The kept dimensions, the folded ones, and whether the largest input's memory runs along the folded.
fn walks(operands: &Operands, sizes: &[usize]) -> Result<(Walk, Walk, bool)> {
    let walked = |operand: &&Operand| {
        matches!(operand, Operand::Tensor(_) | Operand::Raw(_) | Operand::Position(_) | Operand::Index)
    };
    let tensors = || {
        operands.all().filter(walked).enumerate().filter_map(|(slot, operand)| match *operand {
            Operand::Tensor(tensor) | Operand::Raw(tensor) => Some((slot, tensor)),
            _ => None,
        })
    };
    let mut results =
        tensors().take(operands.outputs.iter().filter(walked).count()).map(|(_, tensor)| &tensor.sizes);
    let Some(result) = results.next().filter(|&first| results.all(|other| other == first)) else {
        return Err(Error::Invalid("the results of a reduction must have one shape".into()));
    };
    let leader =
        tensors().min_by_key(|(_, tensor)| std::cmp::Reverse(tensor.count())).map_or(0, |(slot, _)| slot);

    let (mut kept, mut folded) = (Vec::new(), Vec::new());
    let result_sizes = result.iter().rev().chain(std::iter::repeat(&1));
    for (dimension, &size) in operands.dimensions(sizes)?.into_iter().zip(result_sizes) {
        if size == dimension.size { &mut kept } else { &mut folded }.push(dimension);
    }
    let (kept, folded) = (Walk::new(kept, leader), Walk::new(folded, leader));
    let distance = |walk: &Walk| walk.inner().steps[leader].unsigned_abs().wrapping_sub(1);
    // Lanes would idle along a very short row, if the other walk has a longer one.
    let is_short = |walk: &Walk, other: &Walk| walk.inner().size < other.inner().size.min(8);
    let is_along = if distance(&folded) <= distance(&kept) {
        !is_short(&folded, &kept)
    } else {
        is_short(&kept, &folded)
    };
    Ok((kept, folded, is_along))
}

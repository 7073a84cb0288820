//! Launches element-wise kernels.

use super::context::Context;
use super::loop_nest::{self, LoopNest};
use super::operand::{InnerStride, Operand, Operands, Role};
use super::spec::{KernelSpec, Map, Template};
use super::types::Type;
use super::view::Tensor;
use crate::backend::opencl::Parameter;
use crate::error::{Error, Result};

/// On a CPU, fewer elements than this are not worth waking another thread for.
pub const MIN_CHUNK: usize = 8192;

/// Loop nests of up to this many dimensions share one compiled kernel.
pub const SHARED_RANK: usize = 4;

impl Context {
    /// Runs a map with one output, computing in `ty`.
    pub fn map(&self, map: &Map, ty: Type, output: &Tensor, inputs: &[Operand]) -> Result<()> {
        self.map_over(map, ty, &output.sizes, &[Operand::Tensor(output)], inputs)
    }

    /// Runs a map at each index of the shape `sizes`, computing in `ty`. An output may also be an input, if it has
    /// the same strides in both roles.
    pub fn map_over(
        &self,
        map: &Map,
        ty: Type,
        sizes: &[usize],
        outputs: &[Operand],
        inputs: &[Operand],
    ) -> Result<()> {
        for output in outputs {
            if let Operand::Tensor(tensor) | Operand::Raw(tensor) = output
                && tensor.sizes != sizes
            {
                return Err(Error::Invalid(format!("a result of {sizes:?} does not fit {:?}", tensor.sizes)));
            }
        }
        let operands = Operands { outputs, inputs };
        let nest = LoopNest::new(operands.dimensions(sizes)?, 0);
        let count = nest.count();
        if count == 0 {
            return Ok(());
        }
        let roles = operands.roles(|slot| match self.is_cpu {
            // A small map is not worth compiling a kernel specialised for its broadcasts.
            true if count < MIN_CHUNK => InnerStride::One,
            true => InnerStride::along(nest.inner(), slot),
            false => InnerStride::Any,
        });
        // Statements with random access to a buffer have side effects, and often loops.
        let is_plain = !roles.iter().any(|role| matches!(role, Role::Buffer(_)));
        let is_flat = !self.is_cpu && is_plain && nest.0.len() == 1;
        let items = if is_flat { 4 } else { 1 };
        let chunk = if self.is_cpu {
            let share = count.div_ceil(4 * self.cus());
            if is_plain { share.max(MIN_CHUNK).next_multiple_of(64) } else { share }
        } else {
            items * self.threads()
        };

        let (ty, index) = (ty.compute_type(), self.index_type(&operands, &[&nest]));
        let rank = if is_flat { 1 } else { nest.0.len().max(SHARED_RANK) };
        let spec = KernelSpec { map: *map, template: Template::Map { items }, ty, index, rank, roles };
        let (nest_bytes, length) =
            (nest.to_bytes(rank, spec.strided_count(), index), loop_nest::to_bytes(&[chunk], index));
        let numbers = operands.numbers(ty);
        let mut parameters = Vec::with_capacity(2 + numbers.len());
        parameters.extend([Parameter::Bytes(&nest_bytes), Parameter::Bytes(&length)]);
        parameters.extend(operands.parameters(&numbers, ty, index));
        // SAFETY: these are map.cl's parameters, and the loop nest stays within each tensor.
        unsafe { self.launch(&spec, count.div_ceil(chunk), &parameters) }
    }

    /// The type of `index_t`. 32-bit indices are faster on a GPU, but not on a CPU.
    pub(super) fn index_type(&self, operands: &Operands, nests: &[&LoopNest]) -> Type {
        if self.is_cpu || operands.need_64_bits(nests) { Type::I64 } else { Type::I32 }
    }
}

//! Statements that run at every place of a shape.

use super::context::Context;
use super::operand::{Operand, Operands, Role, Step};
use super::source::{NetworkSpec, Template};
use super::types::Type;
use super::view::Tensor;
use super::walk::{self, Walk};
use crate::backend::opencl::Parameter;
use crate::error::{Error, Result};

/// On a CPU, fewer plain places than this are not worth another thread's waking.
pub const SHORTEST_RUN: usize = 8192;

/// Walks of up to this many dimensions share a program.
pub const USUAL_RANK: usize = 4;

/// Statements in OpenCL C, and the names that they give to their operands.
///
/// They compute in `T`, and may use what opencl/tensor/walk.cl and functions.cl define: `REAL(0.5)` is a literal
/// of `T`, and `FAIL(INDEX_OUT_OF_RANGE)` becomes an error when the host next waits. They hold no `#` line.
/// The templates keep these names for themselves: walk, kept, folded, offsets, lane, turn, totals and extras.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Map {
    /// Names with spaces between. The statements assign each.
    pub outputs: &'static str,
    pub inputs: &'static str,
    /// Or an expression for the first output, which has no semicolon.
    pub statements: &'static str,
    /// More source, of functions and macros that the statements use.
    pub functions: &'static str,
}

impl Map {
    pub const fn new(outputs: &'static str, inputs: &'static str, statements: &'static str) -> Self {
        Self { outputs, inputs, statements, functions: "" }
    }

    pub const fn with(self, functions: &'static str) -> Self {
        Self { functions, ..self }
    }
}

impl Context {
    /// Computes in `ty` at each element of `output`, the map's only one.
    pub fn map(&self, map: &Map, ty: Type, output: &Tensor, inputs: &[Operand]) -> Result<()> {
        self.map_over(map, ty, &output.sizes, &[Operand::Tensor(output)], inputs)
    }

    /// Computes in `ty` at each place of `sizes`. An output may be an input too, if it has the same steps there.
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
        let walk = Walk::new(operands.dimensions(sizes)?, 0);
        let count = walk.count();
        if count == 0 {
            return Ok(());
        }
        let roles = operands.roles(|slot| match self.is_cpu {
            // So little work is not worth building a program for its own way to broadcast.
            true if count < SHORTEST_RUN => Step::One,
            true => Step::along(walk.inner(), slot),
            false => Step::Any,
        });
        // Statements that reach whole tensors have effects of their own, and often loops.
        let is_plain = !roles.iter().any(|role| matches!(role, Role::Whole(_)));
        let is_flat = !self.is_cpu && is_plain && walk.0.len() == 1;
        let turns = if is_flat { 4 } else { 1 };
        let run = if self.is_cpu {
            let share = count.div_ceil(4 * self.device.found().cus as usize);
            if is_plain { share.max(SHORTEST_RUN).next_multiple_of(64) } else { share }
        } else {
            turns * self.threads()
        };

        let (ty, index) = (ty.computed(), self.index_type(&operands, &[&walk]));
        let rank = if is_flat { 1 } else { walk.0.len().max(USUAL_RANK) };
        let spec = NetworkSpec { map: *map, template: Template::Map { turns }, ty, index, rank, roles };
        let (places, length) = (walk.to_bytes(rank, spec.walked(), index), walk::to_bytes(&[run], index));
        let numbers = operands.numbers(ty);
        let mut parameters = Vec::with_capacity(2 + numbers.len());
        parameters.extend([Parameter::Bytes(&places), Parameter::Bytes(&length)]);
        parameters.extend(operands.parameters(&numbers, ty, index));
        // SAFETY: these are map.cl's parameters, and the walk stays within each tensor.
        unsafe { self.launch(&spec, count.div_ceil(run), &parameters) }
    }

    /// Narrow indices gain a CPU nothing.
    pub(super) fn index_type(&self, operands: &Operands, walks: &[&Walk]) -> Type {
        if self.is_cpu || operands.are_wide(walks) { Type::I64 } else { Type::I32 }
    }
}

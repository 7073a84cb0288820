//! Descriptions of maps and reductions, from which `source` generates kernels.

use std::hash::{Hash, Hasher};

use super::operand::Role;
use super::types::Type;

/// The body of an element-wise kernel in OpenCL C, and the names of its operands.
///
/// The statements compute in `T`, and may use what common.cl and functions.cl in opencl/tensor define: `REAL(0.5)`
/// is a literal of `T`, and `FAIL(INDEX_OUT_OF_RANGE)` becomes an error when the host next waits. They may not
/// contain preprocessor lines, nor declare the templates' names: nest, kept, reduced, offsets, lane, item, totals
/// and extras.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Map {
    /// The outputs' names, separated by spaces. The statements assign each.
    pub outputs: &'static str,
    pub inputs: &'static str,
    /// Statements, or an expression without a semicolon, which is assigned to the first output.
    pub statements: &'static str,
    /// Helper functions and macros for the statements.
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

/// How the `value` and `extra` of each element combine into the `total` and `extra` of a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Sum,
    /// `extra` is summed too.
    TwoSums,
    /// `total` is the greatest value, and `extra` the sum of each `extra * exp(value - total)`.
    SumOfExponentials,
    Product,
    /// `Max`, `Min`, `ArgMax` and `ArgMin` propagate NaN.
    Max,
    Min,
    /// `extra` is the index of the maximum. Ties go to the lowest index.
    ArgMax,
    ArgMin,
}

#[derive(Debug, Clone, Copy)]
pub struct Reduction {
    pub fold: Fold,
    /// Statements that assign `value`, and `extra` if the fold has one; or an expression for `value`.
    pub element: &'static str,
    /// The epilogue, which also names all operands. It computes the outputs from `total`, `extra` and the `count`
    /// of elements, and may read the inputs that are constant within a result.
    pub finish: Map,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Template {
    /// On a GPU, each work-item computes `items` elements.
    Map { items: usize },
    /// `element` is reduced, and the map's statements are the epilogue. `is_inner` matters only on a CPU.
    Reduce { fold: Fold, element: &'static str, lanes: usize, is_inner: bool },
}

/// Everything that a kernel's source depends on. Sizes, strides and scalars are run-time parameters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KernelSpec {
    pub map: Map,
    pub template: Template,
    /// The compute type, `T`.
    pub ty: Type,
    pub index: Type,
    pub rank: usize,
    pub roles: Vec<Role>,
}

/// Every launch looks up its spec, so the hash skips most of the long source texts.
impl Hash for KernelSpec {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.map.statements.len(), self.map.statements.get(..24), self.map.inputs.len(), self.ty)
            .hash(hasher);
    }
}

impl KernelSpec {
    pub fn kernel_name(&self) -> &'static str {
        if matches!(self.template, Template::Map { .. }) { "map" } else { "reduce" }
    }

    pub fn has_f64(&self) -> bool {
        let is_f64 =
            |role: &Role| matches!(role, Role::Element { ty: Type::F64, .. } | Role::Buffer(Type::F64));
        self.ty == Type::F64 || self.roles.iter().any(is_f64)
    }

    pub fn can_fail(&self) -> bool {
        let element = if let Template::Reduce { element, .. } = self.template { element } else { "" };
        [self.map.statements, element, self.map.functions].iter().any(|text| mentions(text, "FAIL"))
    }

    /// The number of strided operands, but at least one, as OpenCL C has no empty arrays.
    pub fn strided_count(&self) -> usize {
        self.roles.iter().filter(|role| role.is_strided()).count().max(1)
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

pub fn mentions(text: &str, name: &str) -> bool {
    words(text).any(|word| word == name)
}

//! Operators that are one expression of their broadcast arguments.

use super::{Form, Operator, declined, no_kernel_for};
use crate::error::Result;
use crate::torch::call::Call;
use crate::torch::map::Map;
use crate::torch::operand::Operand;
use crate::torch::types::Type;

/// The promoted types that an expression takes. Unless it says otherwise, the result has that type too.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Domain {
    Any,
    /// All but bool.
    Numbers,
    Reals,
    Integers,
    /// Integers and bool.
    Bits,
    /// Any, and all but reals become the default real type.
    ToReal,
    /// Any, and the result is bool.
    Test,
}

pub type Formula = (Domain, &'static str);

#[derive(Clone, Copy)]
pub enum Rule {
    Fixed(Formula),
    /// It may refuse the arguments.
    Chosen(fn(&Call) -> Result<Formula>),
}

/// The expression names the arguments as the signature does, which is as PyTorch's schema does.
pub const fn fixed(signature: &'static str, domain: Domain, expression: &'static str) -> Operator {
    Operator { signature, form: Form::Pointwise(Rule::Fixed((domain, expression))) }
}

pub const fn chosen(signature: &'static str, choose: fn(&Call) -> Result<Formula>) -> Operator {
    Operator { signature, form: Form::Pointwise(Rule::Chosen(choose)) }
}

/// The formula, unless a number among these arguments would overflow the promoted type.
pub fn if_they_fit(call: &Call, arguments: &[usize], formula: Formula) -> Result<Formula> {
    match arguments.iter().filter_map(|&index| call.number(index)).all(|scalar| scalar.fits(call.promoted)) {
        true => Ok(formula),
        false => declined(format!("a number does not fit {}", call.promoted)),
    }
}

impl Rule {
    /// With the type that it is computed from.
    fn formula(self, call: &Call) -> Result<(Formula, Type)> {
        let formula = match self {
            Self::Fixed(formula) => formula,
            Self::Chosen(choose) => choose(call)?,
        };
        let ty = call.promoted;
        let is_taken = match formula.0 {
            Domain::ToReal if !ty.is_real() => return Ok((formula, call.default_real)),
            Domain::Any | Domain::ToReal | Domain::Test => true,
            Domain::Numbers => ty != Type::Bool,
            Domain::Reals => ty.is_real(),
            Domain::Integers => !ty.is_real() && ty != Type::Bool,
            Domain::Bits => !ty.is_real(),
        };
        if is_taken { Ok((formula, ty)) } else { no_kernel_for(ty) }
    }

    pub fn result_type(self, call: &Call) -> Result<Type> {
        self.formula(call).map(|((domain, _), ty)| if domain == Domain::Test { Type::Bool } else { ty })
    }

    pub fn run(self, names: &'static str, call: &Call) -> Result<()> {
        let ((domain, expression), ty) = self.formula(call)?;
        let count = call.values.len().saturating_sub(1);
        let input = |index| match call.operand(index) {
            // A 16-bit 0.1 equals the number 0.1.
            Operand::Scalar(scalar) if domain == Domain::Test => Operand::Scalar(scalar.rounded(ty)),
            other => other,
        };
        let inputs: Vec<_> = (0..count).map(input).collect();
        call.context.map(&Map::new("out", names, expression), ty, call.tensor(count)?, &inputs)
    }
}

//! An entry in the tables of operators, and a constructor for each form.

use super::pointwise::{Domain, Formula, Rule};
use crate::error::{Error, Result};
use crate::torch::{Call, Type};

type Run = fn(&Call) -> Result<()>;

/// How the PyTorch layer calls an operator. include/wavefill_private.h describes each form.
#[derive(Clone, Copy)]
pub enum Form {
    Direct(Run),
    Pointwise(Rule),
    Reduction(Reducer),
    Random(Run),
}

#[derive(Clone, Copy)]
pub struct Operator {
    /// The name and arguments, such as `add(self other | alpha)`. A direct operator's names are not parsed.
    pub signature: &'static str,
    pub form: Form,
}

pub const fn direct(signature: &'static str, run: Run) -> Operator {
    Operator { signature, form: Form::Direct(run) }
}

/// A pointwise operator with one expression. It uses the argument names of the signature, which are PyTorch's.
pub const fn fixed(signature: &'static str, domain: Domain, expression: &'static str) -> Operator {
    Operator { signature, form: Form::Pointwise(Rule::Fixed((domain, expression))) }
}

pub const fn chosen(signature: &'static str, choose: fn(&Call) -> Result<Formula>) -> Operator {
    Operator { signature, form: Form::Pointwise(Rule::Chosen(choose)) }
}

type ResultType = fn(&Call) -> Result<Type>;

#[derive(Clone, Copy)]
pub struct Reducer {
    pub results: u32,
    /// The type of the first result. A second result has the same type, unless PyTorch calls it `indices`.
    pub result_type: ResultType,
    pub run: Run,
}

pub const fn reducer(signature: &'static str, results: u32, result_type: ResultType, run: Run) -> Operator {
    Operator { signature, form: Form::Reduction(Reducer { results, result_type, run }) }
}

pub const fn random(signature: &'static str, run: Run) -> Operator {
    Operator { signature, form: Form::Random(run) }
}

impl Operator {
    fn name_and_arguments(&self) -> (&'static str, &'static str) {
        self.signature.split_once('(').unwrap_or((self.signature, ""))
    }

    pub fn results(&self) -> u32 {
        if let Form::Reduction(reducer) = self.form { reducer.results } else { 1 }
    }

    pub fn result_type(&self, call: &Call) -> Result<Type> {
        self.named(match self.form {
            Form::Pointwise(rule) => rule.result_type(call),
            Form::Reduction(reducer) => (reducer.result_type)(call),
            _ => Err(Error::Invalid("its caller chooses its results".into())),
        })
    }

    pub fn run(&self, call: &Call) -> Result<()> {
        self.named(match self.form {
            Form::Pointwise(rule) => rule.run(self.name_and_arguments().1, call),
            Form::Direct(run) | Form::Random(run) | Form::Reduction(Reducer { run, .. }) => run(call),
        })
    }

    fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            Error::Unsupported(_) => error,
            _ => error.with_context(self.name_and_arguments().0),
        })
    }
}

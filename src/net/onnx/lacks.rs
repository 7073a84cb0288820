//! Collects all that a model needs and wavefill lacks, for one refusal.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Default)]
pub struct Lacks {
    /// The number of nodes of each operator.
    operators: BTreeMap<String, usize>,
    /// For an operator and the reason why some of its nodes cannot run: their number, and the first one's name.
    forms: BTreeMap<(String, String), (usize, String)>,
    /// Sentences about the opset, inputs, outputs and constants.
    others: BTreeSet<String>,
}

fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

impl Lacks {
    pub fn add_operator(&mut self, what: String) {
        *self.operators.entry(what).or_default() += 1;
    }

    pub fn add_form(&mut self, operator: &str, node: &str, why: String) {
        self.forms.entry((operator.into(), why)).or_insert((0, node.into())).0 += 1;
    }

    pub fn add(&mut self, sentence: String) {
        self.others.insert(sentence);
    }

    pub fn is_empty(&self) -> bool {
        self.operators.is_empty() && self.forms.is_empty() && self.others.is_empty()
    }

    /// One line for all the operators, and one for each other reason. None if nothing is lacking.
    pub fn refusal(&self) -> Option<String> {
        let operators = self.operators.iter().map(|(what, &count)| format!("{what} ({})", nodes(count)));
        let operators = Some(Vec::from_iter(operators).join(", ")).filter(|list| !list.is_empty());
        let form = |((operator, why), (count, first)): (&(String, String), &(usize, String))| match count {
            1 => format!("{operator} node {first:?}: {why}"),
            _ => format!("{operator} node {first:?} and {} more: {why}", count - 1),
        };
        let lines = operators.map(|list| format!("it has operators that wavefill lacks: {list}")).into_iter();
        let lines = lines.chain(self.forms.iter().map(form)).chain(self.others.iter().cloned());
        (!self.is_empty()).then(|| Vec::from_iter(lines).join("\n  "))
    }
}

//! One view of a command's flags, a YAML entry's keys and a table's cells.

use std::borrow::Cow;
use std::collections::HashMap;

use super::call::CUT;
use crate::harness::workload::table::whole_number;
use crate::problem::Gemm;

/// A field's spellings, without their dashes. Errors use the first.
pub type Spellings = [&'static str];

/// Keys and values in the order given. A flag with no value has an empty one.
#[derive(Default)]
pub struct Fields<'t> {
    pub pairs: Vec<(Cow<'t, str>, Cow<'t, str>)>,
}

impl<'t> Fields<'t> {
    /// `command` starts with the program's name, and ends where a shell would end it.
    pub fn of_command(command: &'t str, has_verb: bool) -> Result<Self, String> {
        let mut pairs = Vec::<(Cow<str>, Cow<str>)>::with_capacity(32);

        for (position, word) in command.split_whitespace().enumerate() {
            let (ends_command, bare) = (word.ends_with(';'), word.trim_matches(['"', '\'', '`', ';', ',']));
            match bare.as_bytes() {
                [] | [b'#' | b'|' | b'&' | b'>', ..] | [b'1' | b'2', b'>', ..] => break,
                [b'-', b'-', ..] => {
                    let (key, value) = bare[2..].split_once('=').unwrap_or((&bare[2..], ""));
                    pairs.push((key.into(), value.into()));
                }
                [b'-'] | [b'-', b'!'..=b'-' | b'@'..=b'z'] => pairs.push((bare[1..].into(), "".into())),
                _ => match pairs.last_mut() {
                    Some((_, value)) if value.is_empty() => *value = bare.into(),
                    // Such as `-m64`, which the programs refuse too.
                    _ if bare.starts_with('-') && bare[1..].starts_with(char::is_alphabetic) => {
                        return Err(format!("the flag `{bare}` is not known"));
                    }
                    None if position <= usize::from(has_verb) => {}
                    _ => return Err(format!("{CUT}, or it has a word that is no flag's value")),
                },
            }
            if ends_command {
                break;
            }
        }
        Ok(Self { pairs })
    }

    /// A field's value. If it is repeated, the last one counts.
    pub fn text(&self, names: &Spellings) -> Option<&str> {
        self.pairs.iter().rev().find(|(key, _)| names.contains(&&**key)).map(|(_, value)| &**value)
    }

    pub fn has(&self, names: &Spellings) -> bool {
        self.text(names).is_some()
    }

    pub fn is_on(&self, names: &Spellings) -> bool {
        self.text(names).is_some_and(|value| !["0", "0.0", "false", "False", "FALSE"].contains(&value))
    }

    /// The error leaves the value out, so that lines with the same problem are counted together.
    pub fn value<T>(
        &self,
        names: &Spellings,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        match self.text(names) {
            None => Ok(None),
            Some("") => Err(format!("{CUT}: {} has no value", names[0])),
            Some(text) => parse(text).map(Some).map_err(|why| format!("{} {why}", names[0])),
        }
    }

    pub fn integer(&self, names: &Spellings, limit: u64) -> Result<Option<usize>, String> {
        self.value(names, |text| {
            whole_number(text, limit).map_err(|why| match text.parse::<i128>() {
                Ok(..0) => "is negative".into(),
                Ok(_) => why,
                Err(_) => "is not a whole number".into(),
            })
        })
    }

    /// A size has no default, since the line may have been cut before it.
    pub fn size(&self, names: &Spellings) -> Result<usize, String> {
        self.integer(names, Gemm::MAX_SIZE)?.ok_or_else(|| format!("{CUT}, or it lacks {}", names[0]))
    }

    /// Formats a field for a call's `dropped` list.
    pub fn setting(name: &str, value: &str) -> String {
        if ["", "true", "True", "TRUE"].contains(&value) { name.into() } else { format!("{name}={value}") }
    }

    /// The `setting` of each of these fields that is on.
    pub fn settings(&self, names: &Spellings) -> Vec<String> {
        let on = names.iter().filter(|&&name| self.is_on(&[name]));
        on.map(|&name| Self::setting(name, self.text(&[name]).unwrap_or_default())).collect()
    }

    pub fn push(&mut self, key: impl Into<Cow<'t, str>>, value: impl Into<Cow<'t, str>>) {
        self.pairs.push((key.into(), value.into()));
    }

    pub fn repeats(&self, names: &Spellings) -> usize {
        self.pairs.iter().filter(|(key, _)| names.contains(&&**key)).count()
    }

    /// Splits a grouped call into its `count` products. Each takes the next value of a repeated key, or else the
    /// key's last.
    pub fn problems(&self, count: usize) -> impl Iterator<Item = Fields<'_>> {
        let mut by_key = HashMap::<&str, Vec<&str>>::new();
        self.pairs.iter().for_each(|(key, value)| by_key.entry(key).or_default().push(value));
        let mut lists = Vec::from_iter(by_key);
        lists.sort_unstable();
        (0..count).map(move |problem| {
            let mut fields = Fields::default();
            lists.iter().for_each(|(key, values)| fields.push(*key, values[problem.min(values.len() - 1)]));
            fields
        })
    }
}

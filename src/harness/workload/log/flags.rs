//! A program's flags, and what they show about whether a line is complete.

use std::borrow::Cow;
use std::collections::HashSet;

use super::call::{CUT, Ending};
use super::fields::Fields;

pub struct Flags {
    known: HashSet<&'static str>,
    /// The flags that the library's logger writes, in order, each with whether it always does.
    logged: Vec<(&'static str, bool)>,
    /// The logger's flags after which a person might also stop typing.
    natural_ends: &'static [&'static str],
}

impl Flags {
    /// The names are separated by spaces and have no dashes. In `logged`, `?` marks a flag that is not always
    /// written.
    pub fn new(logged: &'static str, natural_ends: &'static [&'static str], others: &'static str) -> Self {
        let parse = |name: &'static str| (name.trim_end_matches('?'), !name.ends_with('?'));
        let logged = Vec::from_iter(logged.split_whitespace().map(parse));
        let known = logged.iter().map(|&(name, _)| name).chain(others.split_whitespace()).collect();
        Self { known, logged, natural_ends }
    }

    /// Whether the word is a known flag, with its dashes.
    pub fn has(&self, word: &str) -> bool {
        let name = word.strip_prefix("--").or(word.strip_prefix('-').filter(|letter| letter.len() == 1));
        name.is_some_and(|name| self.known.contains(name.split('=').next().unwrap_or(name)))
    }

    /// The unknown fields, formatted for a call's `dropped` list.
    pub fn unknown(&self, fields: &Fields) -> Vec<String> {
        let unknown = fields.pairs.iter().filter(|(key, _)| !self.known.contains(&**key));
        unknown.map(|(key, value)| Fields::setting(key, value)).collect()
    }

    /// Returns how a command ends, and its unknown flags. `is_complete` says that it has the last flag that its logger
    /// always writes.
    pub fn check(&self, fields: &Fields, is_complete: bool) -> Result<(Ending, Vec<String>), String> {
        let always = || self.logged.iter().filter(|(_, always)| *always).map(|&(name, _)| name);
        let (last, value) = fields.pairs.last().ok_or(CUT)?;
        let is_known = |name: &str| self.known.contains(name);
        if value.is_empty() && !is_known(last) && self.known.iter().any(|name| name.starts_with(&**last)) {
            return Err(CUT.into());
        }
        let is_wrapped_within = |(key, value): &(Cow<str>, Cow<str>)| {
            !is_known(key) && is_known(format!("{key}{value}").trim_start_matches('-'))
        };
        if fields.pairs.iter().any(is_wrapped_within) {
            return Err(CUT.into());
        }
        // An unknown flag could stand for a size or a type, unless the line has all of those.
        if let Some((unknown, _)) = fields.pairs.iter().find(|(key, _)| !is_known(key))
            && !(is_complete && always().all(|name| fields.has(&[name])))
        {
            return Err(format!("the flag `{unknown}` is not known"));
        }
        if is_complete {
            return Ok((Ending::Complete, self.unknown(fields)));
        }
        // A grouped call repeats its flags.
        let mut seen = HashSet::new();
        let given = fields.pairs.iter().map(|(key, _)| &**key);
        let mut given =
            given.filter(|&key| always().any(|name| name == key) && seen.insert(key)).zip(always());
        let starts_as_logged =
            given.all(|(key, name)| key == name) && self.logged.iter().any(|(name, _)| name == last);
        let ends_naturally = self.natural_ends.contains(&&**last) && !value.is_empty();
        match starts_as_logged {
            false => Ok((Ending::HandTyped, vec![])),
            true if ends_naturally => Ok((Ending::Ambiguous, vec![])),
            true => Err(CUT.into()),
        }
    }
}

//! Finds the calls among whatever else a program wrote.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{tunableop, yaml};
use crate::suite::source::{LONGEST_LINE, Lines, is_comment};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    RocblasBench,
    HipblasltBench,
    Miopen,
    TunableOp,
    Yaml,
    Template,
}

static PROGRAMS: LazyLock<[(Finder, Format); 3]> = LazyLock::new(|| {
    [
        (Finder::new("rocblas-bench"), Format::RocblasBench),
        (Finder::new("hipblaslt-bench"), Format::HipblasltBench),
        (Finder::new("MIOpenDriver"), Format::Miopen),
    ]
});

/// The entry that starts on this line, without the text before it. Takes from `below` the lines that it goes on in.
pub fn entry_at<'t>(line: &'t str, below: &mut Lines<'t>) -> Option<(Format, Cow<'t, str>)> {
    if is_comment(line) {
        return None;
    }
    let mut further = below.clone();
    let entry = if memchr::memchr(b'\x1b', line.as_bytes()).is_some() {
        let plain = without_colours(line);
        recognise(&plain, &mut further).map(|(format, text)| (format, text.into_owned().into()))
    } else {
        recognise(line, &mut further)
    }?;
    *below = further;
    Some(entry)
}

fn recognise<'l>(line: &'l str, below: &mut Lines) -> Option<(Format, Cow<'l, str>)> {
    if let Some((format, command)) = command_in(line) {
        Some((format, continued(command, below)))
    } else if let Some(row) = tunableop::row_in(line) {
        Some((Format::TunableOp, row.into()))
    } else if yaml::starts_a_template(line, below.clone()) {
        Some((Format::Template, line.into()))
    } else {
        yaml::entry_at(line, below).map(|entry| (Format::Yaml, entry))
    }
}

/// From the program's name on. Flags must follow, since the programs also name themselves in messages.
pub fn command_in(line: &str) -> Option<(Format, &str)> {
    PROGRAMS.iter().find_map(|(program, format)| {
        let mut from = 0;
        loop {
            let start = from + program.find(&line.as_bytes()[from..])?;
            from = start + program.needle().len();
            let rest = line[from..].strip_prefix(".exe").unwrap_or(&line[from..]);
            let mut words = rest.strip_prefix(char::is_whitespace).unwrap_or_default().split_whitespace();
            let is_flag = |word: &str| word == "\\" || (word.starts_with('-') && word != "-");
            // MIOpenDriver has a verb before its flags.
            if words.next().is_some_and(is_flag)
                || (*format == Format::Miopen && words.next().is_some_and(is_flag))
            {
                return Some((*format, &line[start..]));
            }
        }
    })
}

/// Joins the lines that a backslash continues.
fn continued<'l>(command: &'l str, below: &mut Lines) -> Cow<'l, str> {
    let mut text = Cow::from(command.trim_end());
    while text.ends_with('\\') {
        let joined = text.to_mut();
        joined.pop();
        if joined.len() <= LONGEST_LINE
            && let Some((_, line)) = below.next()
        {
            joined.extend([" ", line.trim_end()]);
        }
    }
    text
}

fn without_colours(line: &str) -> String {
    let mut pieces = line.split('\x1b');
    let first = pieces.next().unwrap_or_default();
    let after_codes = pieces.map(|piece| match piece.strip_prefix('[') {
        Some(code) => code.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest),
        None => piece,
    });
    [first].into_iter().chain(after_codes).collect()
}

//! The kinds of log format. Each file in `formats` describes one or more as a `Format`.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::call::{Call, Parsed};
use super::fields::Fields;
use super::flags::Flags;
use crate::harness::workload::Logger;
use crate::harness::workload::table::Layout;
use crate::harness::workload::text::Lines;
use crate::problem::Dtype;

pub enum Format {
    /// A benchmark program's command line, which may be wrapped over several lines.
    Command(Command),
    /// One call to a line. `find` returns the part of a line that `read` parses.
    Line { find: fn(&str) -> Option<&str>, read: fn(&str) -> Parsed },
    /// A call whose syntax marks its end, and which may span lines.
    Block { find: FindBlock, read: fn(&str) -> Parsed },
    /// Rows under a header.
    Table(Table),
    /// A file that is recognised by a line and those below it, only to tell the user what to give instead.
    Unsupported { starts: fn(&str, Lines) -> bool, what: &'static str, advice: &'static str },
}

/// Returns the block that starts on a line, and takes its further lines from `below`, stopping at a command.
type FindBlock = for<'l> fn(&'l str, below: &mut Lines, is_command: fn(&str) -> bool) -> Option<Cow<'l, str>>;

pub struct Command {
    pub program: &'static str,
    pub flags: &'static LazyLock<Flags>,
    pub read: fn(CommandLine) -> Parsed,
    /// Whether a word comes between the program and its flags.
    pub has_verb: bool,
    /// Text before the program that proves the line to be a call, even if it was cut before its first flag.
    pub log_prefix: Option<&'static str>,
    /// Text before the program that changes what the call means. `read` is given the first that the line has.
    pub tags: &'static [&'static str],
}

impl Command {
    pub const fn new(
        program: &'static str,
        flags: &'static LazyLock<Flags>,
        read: fn(CommandLine) -> Parsed,
    ) -> Self {
        Self { program, flags, read, has_verb: false, log_prefix: None, tags: &[] }
    }
}

pub struct CommandLine<'t> {
    /// From the program's name on.
    pub text: &'t str,
    pub fields: Result<Fields<'t>, String>,
    pub tag: Option<&'static str>,
}

pub struct Table {
    pub library: Logger,
    /// Its first three columns are m, n and k.
    pub layout: Layout,
    /// Whether a header that has the required columns is this tool's, and not a suite's or another tool's.
    pub is_header: fn(cells: &[&str], file: &str) -> bool,
    /// Tells a row from the program's other output.
    pub is_row: fn(&Fields, cells: &[String]) -> bool,
    pub read: ReadRow,
}

type ReadRow = fn(Fields, file: &str, overriding: Option<Dtype>) -> Result<Call, String>;

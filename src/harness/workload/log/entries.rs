//! Finds the calls among whatever else a program wrote.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::call::{LogLayer, Parsed, RUN_TOGETHER};
use super::fields::Fields;
use super::flags::Flags;
use super::format::{Command, CommandLine, Format};
use super::formats::FORMATS;
use crate::harness::workload::text::{Lines, MAX_LINE_BYTES, is_comment};

/// Where terminals and editors often cut or wrap a line.
pub const USUAL_WIDTHS: [usize; 3] = [80, 100, 120];

/// The text of one logged call.
pub struct Entry<'t> {
    pub format: &'static Format,
    /// The call alone, with its lines joined.
    pub text: Cow<'t, str>,
    /// Which of a command's `tags` stood before it.
    pub tag: Option<&'static str>,
    /// The widths of its first and last lines in the file.
    pub widths: [usize; 2],
    /// Whether it is a command that spans lines with no backslash.
    pub is_wrapped: bool,
}

impl Entry<'_> {
    pub fn read(&self) -> Parsed {
        let text = &*self.text;
        match self.format {
            _ if text.len() > MAX_LINE_BYTES => {
                let why = format!("the line is over the limit of {MAX_LINE_BYTES} bytes");
                Parsed::new(None, LogLayer::List, Err(why))
            }
            Format::Command(command) => {
                let fields = match command_in(&text[1..]) {
                    Some(_) => Err(RUN_TOGETHER.into()),
                    None => Fields::of_command(text, command.has_verb),
                };
                (command.read)(CommandLine { text, fields, tag: self.tag })
            }
            Format::Line { read, .. } | Format::Block { read, .. } => read(text),
            Format::Table(_) | Format::Unsupported { .. } => unreachable!("neither kind has entries to read"),
        }
    }
}

/// The entry that starts on this line. Any further lines of it are taken from `below`.
pub fn entry_at<'t>(line: &'t str, below: &mut Lines<'t>) -> Option<Entry<'t>> {
    match program_output(line)? {
        Cow::Borrowed(output) => recognise(output, line, below),
        Cow::Owned(output) => {
            let Entry { format, text, tag, widths, is_wrapped } = recognise(&output, line, below)?;
            Some(Entry { format, text: text.into_owned().into(), tag, widths, is_wrapped })
        }
    }
}

/// A line as its program wrote it, without colour codes or what Docker adds. Returns None for a comment.
pub fn program_output(line: &str) -> Option<Cow<'_, str>> {
    let from_json =
        || Some(serde_json::from_str::<serde_json::Value>(line).ok()?["log"].as_str()?.trim_end().to_owned());
    let mut text = match line.starts_with("{\"log\":").then(from_json).flatten() {
        Some(logged) => Cow::from(logged),
        None => after_build_step(line).unwrap_or(line).into(),
    };
    if memchr::memchr(b'\x1b', text.as_bytes()).is_some() {
        text = without_colours(&text).into();
    }
    (!is_comment(&text)).then_some(text)
}

/// `docker build` starts each line of a step's output with its number and the seconds so far: `#7 12.50 `.
fn after_build_step(line: &str) -> Option<&str> {
    let (step, rest) = line.strip_prefix('#')?.split_once(' ')?;
    let (seconds, output) = rest.split_once(' ')?;
    (step.parse::<u32>().is_ok() && seconds.contains('.') && seconds.parse::<f32>().is_ok()).then_some(output)
}

/// `output` is the `program_output` of `line`.
fn recognise<'l>(output: &'l str, line: &str, below: &mut Lines) -> Option<Entry<'l>> {
    if let Some((format, command, start)) = command_in(output) {
        let tag = command.tags.iter().copied().find(|tag| output[..start].contains(tag));
        let first_number = below.number();
        let (text, last_width) = continued(&output[start..], command.flags, line.len(), below);
        let is_wrapped = below.number() > first_number && !line.trim_end().ends_with('\\');
        return Some(Entry { format, text, tag, widths: [line.len(), last_width], is_wrapped });
    }
    FORMATS.iter().find_map(|&format| {
        let mut rest = below.clone();
        let text = match format {
            Format::Line { find, .. } => find(output)?.into(),
            Format::Block { find, .. } => find(output, &mut rest, |line| command_in(line).is_some())?,
            Format::Unsupported { starts, .. } if starts(output, below.clone()) => output.into(),
            _ => return None,
        };
        *below = rest;
        Some(Entry { format, text, tag: None, widths: [line.len(); 2], is_wrapped: false })
    })
}

/// Finds a command, and the offset of its program's name. Flags must follow the name, since the programs also name
/// themselves in messages.
fn command_in(line: &str) -> Option<(&'static Format, &'static Command, usize)> {
    static COMMANDS: LazyLock<Vec<(&Format, &Command, Finder)>> = LazyLock::new(|| {
        let with_finder = |&format: &&'static Format| match format {
            Format::Command(command) => Some((format, command, Finder::new(command.program))),
            _ => None,
        };
        FORMATS.iter().filter_map(with_finder).collect()
    });
    COMMANDS.iter().find_map(|&(format, command, ref finder)| {
        let mut from = 0;
        loop {
            let start = from + finder.find(&line.as_bytes()[from..])?;
            from = start + command.program.len();
            let rest = line[from..].strip_prefix(".exe").unwrap_or(&line[from..]);
            let words = rest.strip_prefix(char::is_whitespace).unwrap_or_default().split_whitespace();
            let is_flag = |word: &str| word == "\\" || (word.starts_with('-') && word != "-");
            if words.take(1 + usize::from(command.has_verb)).any(is_flag)
                || command.log_prefix.is_some_and(|prefix| line[..start].contains(prefix))
            {
                return Some((format, command, start));
            }
        }
    })
}

/// Joins a command's lines, whether a backslash continues them or they were wrapped, and returns the last one's width
/// too. A word that was wrapped in the middle becomes two words, which the parser then refuses.
fn continued<'l>(
    command: &'l str,
    flags: &Flags,
    first_width: usize,
    below: &mut Lines,
) -> (Cow<'l, str>, usize) {
    let (mut text, mut width, mut lines) = (Cow::from(command.trim_end()), first_width, 1);
    while text.len() <= MAX_LINE_BYTES
        && let Some((_, line)) = below.clone().next()
    {
        let next = program_output(line).unwrap_or_default();
        let mut words = next.split_whitespace();
        let [first, second] = [(); 2].map(|()| words.next().unwrap_or_default());
        let could_be_value = || {
            let lacks_value = text.rsplit(' ').next().is_some_and(|last| last.starts_with('-'));
            lacks_value
                || second.starts_with("--")
                || first.len() <= 2
                || first.contains(|c: char| c == '_' || c.is_ascii_digit())
        };
        let is_full = USUAL_WIDTHS.contains(&width) || (lines > 1 && width == first_width);
        let is_wrapped = flags.has(first)
            || (flags.has(second) && could_be_value() && command_in(&next).is_none())
            || (is_full && second.is_empty() && first.parse::<u64>().is_ok());
        if !is_wrapped && !text.ends_with('\\') {
            break;
        }
        let joined = text.to_mut();
        joined.truncate(joined.trim_end_matches('\\').len());
        joined.extend([" ", next.trim_end()]);
        (width, lines) = (line.len(), lines + 1);
        below.next();
    }
    (text, width)
}

fn without_colours(line: &str) -> String {
    let mut segments = line.split('\x1b');
    let first = segments.next().unwrap_or_default();
    let after_codes = segments.map(|segment| match segment.strip_prefix('[') {
        Some(code) => code.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest),
        None => segment,
    });
    [first].into_iter().chain(after_codes).collect()
}

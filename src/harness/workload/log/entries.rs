//! Finds the calls among whatever else a program wrote.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::flags::Flags;
use super::{USUAL_WIDTHS, hipblaslt, miopen, rocblas, traces, tunableop, yaml};
use crate::harness::workload::text::{LONGEST_LINE, Lines, is_comment};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    RocblasBench,
    RocblasTrace,
    HipblasltBench,
    HipblasltTrace,
    Miopen,
    /// With the prefix that only its logger writes.
    MiopenLogged,
    MiopenSearch,
    TunableOp,
    Yaml,
    Template,
    /// A call to this library, which is only counted.
    Unread(&'static str),
}

pub struct Entry<'t> {
    pub format: Format,
    /// Without the text before it.
    pub text: Cow<'t, str>,
    /// Of its first line and its last.
    pub widths: [usize; 2],
    pub is_wrapped: bool,
}

static PROGRAMS: LazyLock<[(Finder, Format, &Flags); 3]> = LazyLock::new(|| {
    [
        (Finder::new("rocblas-bench"), Format::RocblasBench, &*rocblas::FLAGS),
        (Finder::new("hipblaslt-bench"), Format::HipblasltBench, &*hipblaslt::FLAGS),
        (Finder::new("MIOpenDriver"), Format::Miopen, &*miopen::CONVOLUTION_FLAGS),
    ]
});

/// The entry that starts on this line. Takes from `below` the lines that it goes on in.
pub fn entry_at<'t>(line: &'t str, below: &mut Lines<'t>) -> Option<Entry<'t>> {
    let mut further = below.clone();
    let (format, text, last_width) = match program_output(line)? {
        Cow::Borrowed(plain) => recognise(plain, line.len(), &mut further)?,
        Cow::Owned(plain) => recognise(&plain, line.len(), &mut further)
            .map(|(format, text, width)| (format, text.into_owned().into(), width))?,
    };
    let is_wrapped =
        further.number() > below.number() && format != Format::Yaml && !line.trim_end().ends_with('\\');
    *below = further;
    Some(Entry { format, text, widths: [line.len(), last_width], is_wrapped })
}

/// A line as its program wrote it, without colours or what Docker puts around it. None for a comment.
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

/// Also gives the width of its last line.
fn recognise<'l>(line: &'l str, width: usize, below: &mut Lines) -> Option<(Format, Cow<'l, str>, usize)> {
    if let Some((format, flags, command)) = command_in(line) {
        let format = match &line[..line.len() - command.len()] {
            prefix if format == Format::Miopen && prefix.contains("[LogCmdFind") => Format::MiopenSearch,
            prefix if format == Format::Miopen && prefix.contains("[LogCmd") => Format::MiopenLogged,
            _ => format,
        };
        let (text, width) = continued(command, flags, width, below);
        return Some((format, text, width));
    }
    let (format, text) = if let Some(row) = tunableop::row_in(line) {
        (Format::TunableOp, row.into())
    } else if let Some((format, call)) = traces::call_in(line) {
        (format, call.into())
    } else if yaml::starts_a_template(line, below.clone()) {
        (Format::Template, line.into())
    } else {
        (Format::Yaml, yaml::entry_at(line, below)?)
    };
    Some((format, text, width))
}

/// From the program's name on. Flags must follow, since the programs also name themselves in messages.
pub fn command_in(line: &str) -> Option<(Format, &'static Flags, &str)> {
    PROGRAMS.iter().find_map(|&(ref program, format, flags)| {
        let mut from = 0;
        loop {
            let start = from + program.find(&line.as_bytes()[from..])?;
            from = start + program.needle().len();
            let rest = line[from..].strip_prefix(".exe").unwrap_or(&line[from..]);
            let mut words = rest.strip_prefix(char::is_whitespace).unwrap_or_default().split_whitespace();
            let is_flag = |word: &str| word == "\\" || (word.starts_with('-') && word != "-");
            // MIOpenDriver has a verb before its flags, and a long prefix, after which a line may well be cut.
            let is_logged = || line[..start].contains("Command [LogCmd");
            if words.next().is_some_and(is_flag)
                || (format == Format::Miopen && (words.next().is_some_and(is_flag) || is_logged()))
            {
                return Some((format, flags, &line[start..]));
            }
        }
    })
}

/// Joins the lines that a backslash continues, or that were wrapped. A word that was wrapped in its middle becomes two,
/// which no command takes.
fn continued<'l>(
    command: &'l str,
    flags: &Flags,
    first_width: usize,
    below: &mut Lines,
) -> (Cow<'l, str>, usize) {
    let (mut text, mut width, mut lines) = (Cow::from(command.trim_end()), first_width, 1);
    while text.len() <= LONGEST_LINE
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
    let mut pieces = line.split('\x1b');
    let first = pieces.next().unwrap_or_default();
    let after_codes = pieces.map(|piece| match piece.strip_prefix('[') {
        Some(code) => code.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest),
        None => piece,
    });
    [first].into_iter().chain(after_codes).collect()
}

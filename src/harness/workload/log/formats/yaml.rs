//! The YAML lists of rocBLAS and hipBLASLt. Entries are parsed one by one, since other text can lie between them.

use std::borrow::Cow;

use saphyr_parser::{Event, Parser};

use super::{CUT, Fields, Format, LogLayer, Logger, Parsed, RUN_TOGETHER, hipblaslt, rocblas};
use crate::harness::workload::text::{Lines, MAX_LINE_BYTES, is_comment};

pub static ENTRY: Format = Format::Block { find: entry_at, read: entry };
pub static TEMPLATE: Format = Format::Unsupported {
    starts: starts_a_template,
    what: TEMPLATE_DIALECT,
    advice: "Run it with rocblas-bench under ROCBLAS_LAYER=2, and give that log",
};

const TEMPLATE_DIALECT: &str = "the template dialect of rocBLAS's YAML (include, Definitions, Tests, anchors, lists, ranges), which is not read";

fn starts_a_template(line: &str, mut below: Lines) -> bool {
    let is_include = line.starts_with("include:") && line.contains(".yaml");
    let is_section = ["Definitions:", "Tests:"].contains(&line.trim_end());
    let is_item = |(_, line): (_, &str)| line.trim_start().starts_with("- ");
    is_include || (is_section && below.find(|(_, line)| !is_blank(line)).is_some_and(is_item))
}

/// An entry is a mapping in braces after any other text, or a list item with the lines indented under it.
fn entry_at<'l>(line: &'l str, below: &mut Lines, is_command: fn(&str) -> bool) -> Option<Cow<'l, str>> {
    let braced = line.rfind('{').map(|start| &line[start..]);
    if braced.is_some_and(|braced| braced.contains('}')) {
        let span = |(start, _): (usize, &str)| Some(start..start + 2 + line[start + 1..].find(['{', '}'])?);
        let mut calls =
            line.match_indices('{').filter_map(span).filter(|span| describes_a_call(&line[span.clone()]));
        let first = calls.next()?;
        return Some(line[first.start..calls.next_back().unwrap_or(first).end].into());
    }
    let item = line.trim_start();
    if !(item.starts_with("- ") || item == "-") {
        return braced.filter(|cut_short| describes_a_call(cut_short)).map(Cow::from);
    }
    let mut text = line.to_string();
    while let Some((_, next)) = below.clone().next()
        && (is_blank(next)
            || next.len() - next.trim_start().len() > line.len() - item.len()
            || is_wrapped(&text, next))
        && !is_command(next)
        && text.len() <= MAX_LINE_BYTES
    {
        text.extend([if is_wrapped(&text, next) { "\n " } else { "\n" }, next]);
        below.next();
    }
    describes_a_call(&text).then_some(text.into())
}

/// Whether the next line continues a mapping whose brace is still open.
fn is_wrapped(text: &str, next: &str) -> bool {
    next.contains([':', '}']) && !next.contains('{') && text.contains('{') && !text.trim_end().ends_with('}')
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || is_comment(line)
}

/// Other programs print mappings too, some with a key `function`.
fn describes_a_call(text: &str) -> bool {
    let names_a_blas_function = |(at, key): (usize, &str)| {
        let value = text[at + key.len()..].trim_start_matches(['"', '\'', ':', ' ']);
        text[..at].ends_with("rocblas_")
            || ["matmul", "gemm", "rocblas_"].iter().any(|name| value.starts_with(name))
    };
    text.match_indices("function").any(names_a_blas_function) || text.contains("transA:")
}

/// An entry's `call_count` is counted even if the rest cannot be read.
fn entry(text: &str) -> Parsed {
    let library = if text.contains("matmul") { Logger::Hipblaslt } else { Logger::Rocblas };
    let counts = text.split("call_count").skip(1).filter_map(|rest| {
        let value = rest.trim_start_matches(['"', '\'', ':', ' ', '\n']);
        value.split([' ', ',', '}', '\n']).next()?.parse::<u64>().ok()
    });
    let calls = counts.reduce(u64::saturating_add);
    // hipBLASLt gives a grouped call's key no value, and so no comma either.
    let text = match text.split_once("grouped_gemm:").filter(|(_, rest)| rest.trim_start().starts_with("m:"))
    {
        Some((before, rest)) => format!("{before}grouped_gemm: true,{rest}").into(),
        None => Cow::from(text),
    };
    let call = match calls {
        Some(0) => Err("call_count is 0".into()),
        _ if text.starts_with('{') && text[1..].contains('{') => Err(RUN_TOGETHER.into()),
        _ => fields(&text).and_then(|fields| {
            fields.integer(&["call_count"], u64::MAX)?;
            if library == Logger::Hipblaslt { hipblaslt::entry(&fields) } else { rocblas::entry(&fields) }
        }),
    };
    let layer = if calls.is_some() { LogLayer::Profile } else { LogLayer::List };
    Parsed { calls: calls.unwrap_or(1), ..Parsed::new(library, layer, call) }
}

/// Every value stays text, so a bare N is not false.
fn fields(entry: &str) -> Result<Fields<'_>, String> {
    let (mut pairs, mut key, mut depth) = (Vec::with_capacity(32), None, 0);
    for event in Parser::new_from_str(entry) {
        let (event, _) = event.map_err(|error| match error.info() {
            why if why.contains("anchor") => TEMPLATE_DIALECT,
            _ => "the YAML entry is malformed or cut short",
        })?;
        match event {
            Event::MappingStart(..) if depth == 0 => depth += 1,
            Event::SequenceStart(..) if depth == 0 => {}
            Event::MappingStart(..) | Event::SequenceStart(..) | Event::Alias(_) => {
                return Err(TEMPLATE_DIALECT.into());
            }
            Event::Scalar(text, ..) => match key.take() {
                None if text.contains(' ') => return Err(CUT.into()),
                None => key = Some(text),
                Some(_) if is_range(&text) => return Err(TEMPLATE_DIALECT.into()),
                Some(key) => pairs.push((key, text)),
            },
            _ => {}
        }
    }
    Ok(Fields { pairs })
}

fn is_range(value: &str) -> bool {
    value.starts_with(|c: char| c.is_ascii_digit()) && value.contains("..")
}

//! GitHub's Markdown.

use super::{Block, Document, Table};

pub fn text(document: &Document) -> String {
    let blocks = document.blocks.iter().filter_map(|block| match block {
        Block::Section(text) => Some(format!("## {}", escaped(text))),
        Block::Verdict(text) => Some(format!("**{}**", escaped(text))),
        Block::Paragraph(text) => Some(escaped(text)),
        Block::Table(table) => Some(render_table(table)),
        Block::Figure(_) => None,
    });
    blocks.fold(format!("# {}\n", escaped(&document.title)), |text, block| text + "\n" + &block + "\n")
}

fn render_table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("\n| {} |", cells.join(" | "));
    let rules = table.are_numeric().map(|is_numeric| if is_numeric { "---:" } else { "---" }.into());
    let header = line(table.header.iter().map(|name| escaped(name)).collect()) + &line(rules.collect());
    let rows = table.rows.iter().map(|row| line(row.iter().map(|cell| escaped(&cell.text)).collect()));
    format!("### {}\n{header}{}", escaped(&table.caption), rows.collect::<String>())
}

fn escaped(text: &str) -> String {
    text.chars().flat_map(|c| r"\`*_[]<>|&~#!$@".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

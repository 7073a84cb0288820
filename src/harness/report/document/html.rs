//! One page that needs no other file and no network.

use std::{fs, io};

use html_escape::encode_text as escaped;

use super::{Block, Document, Table};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub fn page(document: &Document) -> io::Result<String> {
    let (title, mut body) = (escaped(&document.title), String::new());
    for block in &document.blocks {
        body += &match block {
            Block::Section(text) => format!("<h2>{}</h2>\n", escaped(text)),
            Block::Verdict(text) => format!("<p class=\"verdict\">{}</p>\n", escaped(text)),
            Block::Paragraph(text) => format!("<p>{}</p>\n", escaped(text)),
            Block::Table(table) => render_table(table),
            Block::Figure(svg) => format!("<figure>{}</figure>\n", fs::read_to_string(svg)?),
        };
    }
    let (style, script) = (include_str!("page.css"), include_str!("sort.js"));
    Ok(format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>\n{body}\
         <script>\n{script}</script>\n</body>\n</html>\n"
    ))
}

fn render_table(table: &Table) -> String {
    let classes =
        Vec::from_iter(table.are_numeric().map(|is_numeric| if is_numeric { " class=\"n\"" } else { "" }));
    let mut text =
        format!("<h3>{}</h3>\n<div class=\"scroll\"><table>\n<thead><tr>", escaped(&table.caption));
    for (name, class) in table.header.iter().zip(&classes) {
        text += &format!("<th scope=\"col\"{class}><button type=\"button\">{}</button></th>", escaped(name));
    }
    text += "</tr></thead>\n<tbody>\n";
    for row in &table.rows {
        text += "<tr>";
        for (cell, class) in row.iter().zip(&classes) {
            let value = cell.number.map(|number| format!(" data-value=\"{number:e}\"")).unwrap_or_default();
            text += &format!("<td{class}{value}>{}</td>", escaped(&cell.text));
        }
        text += "</tr>\n";
    }
    text + "</tbody>\n</table></div>\n"
}

//! A report as headings, sentences, tables and figures. All its strings are plain text, and each format escapes them.

mod html;
mod latex;
mod markdown;

use std::path::PathBuf;

pub struct Document {
    pub title: String,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Section(String),
    /// The sentence that a reader should take away.
    Verdict(String),
    Paragraph(String),
    Table(Table),
    /// An SVG of ours, with a PNG beside it.
    Figure(PathBuf),
}

pub struct Table {
    pub caption: String,
    pub header: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    /// What it sorts by, if not by its text.
    pub number: Option<f64>,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), number: None }
    }
}

impl Cell {
    pub fn number(number: f64, text: impl Fn(f64) -> String) -> Self {
        Self { text: text(number), number: Some(number) }
    }
}

impl Table {
    /// A column with nothing in it is left out.
    pub fn new(caption: impl Into<String>, header: &[&str], mut rows: Vec<Vec<Cell>>) -> Self {
        let is_used: Vec<_> =
            (0..header.len()).map(|at| rows.iter().any(|row| !row[at].text.is_empty())).collect();
        fn keep<T>(all: impl IntoIterator<Item = T>, is_used: &[bool]) -> Vec<T> {
            all.into_iter().zip(is_used).filter_map(|(cell, &is_used)| is_used.then_some(cell)).collect()
        }
        rows.iter_mut().for_each(|row| *row = keep(row.drain(..), &is_used));
        Self { caption: caption.into(), header: keep(header.iter().map(|&name| name.into()), &is_used), rows }
    }

    /// For each column.
    pub fn are_numeric(&self) -> Vec<bool> {
        (0..self.header.len()).map(|at| self.rows.iter().any(|row| row[at].number.is_some())).collect()
    }
}

impl Document {
    /// Each format's file name and text.
    pub fn files(&self) -> std::io::Result<[(&'static str, String); 3]> {
        let [html, markdown, latex] = Self::FILE_NAMES;
        Ok([(html, html::page(self)?), (markdown, markdown::text(self)), (latex, latex::text(self))])
    }

    pub const FILE_NAMES: [&str; 3] = ["report.html", "report.md", "report.tex"];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_every_format() {
        let name = r"[a]<b>|\input{x}_%$&#~^é日--";
        let table = Table::new("", &["group", "unused"], vec![vec![name.into(), "".into()]]);
        let [html, markdown, latex] = Document { title: String::new(), blocks: vec![Block::Table(table)] }
            .files()
            .unwrap()
            .map(|(_, text)| text);
        assert!(html.contains(r"<td>[a]&lt;b&gt;|\input{x}_%$&amp;#~^é日--</td></tr>"), "{html}");
        assert!(markdown.contains(r"| \[a\]\<b\>\|\\input{x}\_%\$\&\#\~^é日-- |"), "{markdown}");
        let escaped = r"{[}a{]}\textless{}b\textgreater{}\textbar{}\textbackslash{}input\{x\}\_\allowbreak{}\%\$\&\#\textasciitilde{}\textasciicircum{}é\codepoint{65E5}-{}-{} \\";
        assert!(latex.contains(escaped), "{latex}");
    }
}

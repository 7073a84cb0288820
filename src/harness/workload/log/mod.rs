//! Other tools' logs and lists of calls, with a module for each format. Formats may mix, line by line.

mod aiter;
mod blas;
mod convolution;
mod cutlass;
pub mod deepbench;
mod entries;
mod fields;
mod flags;
mod hipblaslt;
mod miopen;
mod miopen_rnn;
mod repeats;
mod rocblas;
mod tables;
mod tally;
#[cfg(test)]
mod tests;
mod traces;
mod tunableop;
mod yaml;

use std::borrow::Cow;
use std::collections::HashMap;

use entries::{Entry, Format, entry_at};
use tables::Tables;
pub use tables::has_table_header;
use tally::Tally;

use super::Logger;
use super::source::Contents;
use crate::harness::workload::table::MOST_ROWS;
use crate::harness::workload::text::{LONGEST_LINE, Lines};
use crate::net::{SeededRnn, Single};
use crate::problem::{Dtype, Operands, Product};

/// How many distinct lines are parsed only once. A program's log repeats far fewer.
const REMEMBERED: usize = 1 << 16;
const RUN_TOGETHER: &str = "two calls run together, as when processes share one log";
/// How the reason starts for every line that has surely lost its end.
const CUT: &str = "the line is cut short or wrapped";
const MAY_BE_CUT: &str = "the line may be cut short; if it is whole, end it with a flag such as `-i 10`";
const NO_TYPE: &str = "the table does not say its type; give that with --dtype";
/// Where terminals and editors often cut a line.
const USUAL_WIDTHS: [usize; 3] = [80, 100, 120];

/// One call as its line describes it.
struct Call {
    /// In the logger's order, by rows or by columns.
    products: Vec<Product>,
    types: Operands<Dtype>,
    solution: Option<i32>,
    /// What it is run without.
    dropped: Vec<String>,
    ending: Ending,
    /// What its product stands for, where that can run as such.
    convolution: Option<Single>,
    /// What it is in place of any products.
    rnn: Option<SeededRnn>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// It has what its logger always writes, up to the end.
    Whole,
    /// The same, from a version that writes more fields than older ones.
    WholeAndNew,
    /// Whole for an older version of its logger, and cut for a newer.
    WholeIfOld,
    /// No logger's line starts so.
    Typed,
    /// A logger's line starts so, and people also stop typing there.
    Doubtful,
}

/// Which of a library's logs a line is from. One call can be in several, of which the earlier here say more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Layer {
    Bench,
    /// hipBLASLt's bench log, for a call through its C++ interface. rocBLAS makes such calls.
    BenchOfCpp,
    Profile,
    Trace,
    /// The results that a benchmark prints.
    Results,
    /// A search for a kernel, or a step within a call. It counts only in a log with no other line of its library.
    Auxiliary,
    /// A list of problems, which repeats no log.
    List,
}

/// What an entry says. One that gives no call gives the reason, which lines can share.
struct Reading {
    /// None for one whose calls are not read.
    library: Option<Logger>,
    layer: Layer,
    calls: u64,
    call: Result<Call, String>,
    /// The backward passes that it asks for as well, and why those are left out.
    backward: Option<(u64, &'static str)>,
}

impl Call {
    fn new(products: Vec<Product>, types: Operands<Dtype>) -> Self {
        Self {
            products,
            types,
            solution: None,
            dropped: vec![],
            ending: Ending::Whole,
            convolution: None,
            rnn: None,
        }
    }
}

impl Reading {
    fn new(library: impl Into<Option<Logger>>, layer: Layer, call: Result<Call, String>) -> Self {
        Self { library: library.into(), layer, calls: 1, call, backward: None }
    }

    /// The same line, once the rest of the log has put its end in doubt.
    fn doubted(self) -> Self {
        Self { call: self.call.and(Err(MAY_BE_CUT.into())), backward: None, ..self }
    }
}

fn usual_types(dtype: Dtype) -> Operands<Dtype> {
    Operands { a: dtype, b: dtype, c: dtype.usual_output() }
}

/// If a call starts on this line, whether it is whole.
pub fn call_at<'t>(line: &'t str, mut below: Lines<'t>) -> Option<bool> {
    let Entry { format, text, .. } = entry_at(line, &mut below)?;
    Some(
        format == Format::Template
            || read(format, &text)
                .call
                .is_ok_and(|call| !matches!(call.ending, Ending::Typed | Ending::Doubtful)),
    )
}

/// What a whole log shows of lines that could each be whole.
#[derive(Clone, Copy, Default, PartialEq)]
struct Cuts {
    /// Its lines were cut at this width.
    width: Option<usize>,
    /// It is a logger's, so a line that ends early was not typed so.
    doubtful_are_cut: bool,
    /// It is a newer logger's, so a line that ends as an older one's would is cut.
    old_are_cut: bool,
}

#[derive(Default)]
struct Evidence {
    widest: usize,
    widest_cut: usize,
    widest_doubtful: usize,
    whole: u64,
    doubtful: u64,
    has_new: bool,
    has_old: bool,
}

impl Evidence {
    /// `ending` is None for a line that is left out.
    fn note(&mut self, entry: &Entry, ending: Option<Ending>, is_cut: bool) {
        let [first, last] = entry.widths;
        self.widest = self.widest.max(first).max(last);
        if is_cut || entry.is_wrapped {
            self.widest_cut = self.widest_cut.max(first);
        }
        self.has_new |= ending == Some(Ending::WholeAndNew);
        self.has_old |= ending == Some(Ending::WholeIfOld);
        match ending {
            Some(Ending::Whole | Ending::WholeAndNew | Ending::WholeIfOld) => self.whole += 1,
            Some(Ending::Doubtful) => {
                self.doubtful += 1;
                self.widest_doubtful = self.widest_doubtful.max(last);
            }
            _ => {}
        }
    }

    fn cuts(&self) -> Cuts {
        let is_usual = self.widest_doubtful == self.widest && USUAL_WIDTHS.contains(&self.widest);
        Cuts {
            width: Some(self.widest).filter(|&widest| widest > 0 && (widest == self.widest_cut || is_usual)),
            doubtful_are_cut: (1..=self.whole).contains(&self.doubtful),
            old_are_cut: self.has_new && self.has_old,
        }
    }
}

pub fn parse(
    file: &str,
    lines: Lines,
    dtype: Option<Dtype>,
    warn: &mut dyn FnMut(String),
) -> Result<Contents, String> {
    let (mut tally, evidence) = count(file, lines.clone(), dtype, Cuts::default())?;
    let cuts = evidence.cuts();
    if evidence.doubtful > 0 && cuts == Cuts::default() {
        warn(format!(
            "{file}: lines that stop where a logger's would go on are read as typed by hand, with the tool's defaults: {}",
            evidence.doubtful
        ));
    }
    if cuts != Cuts::default() {
        drop(tally);
        (tally, _) = count(file, lines, dtype, cuts)?;
    }
    tally.finish(warn)
}

/// Leaves out the lines that `cuts` puts in doubt, and says what the log shows of its cuts.
fn count<'f>(
    file: &'f str,
    mut lines: Lines,
    dtype: Option<Dtype>,
    cuts: Cuts,
) -> Result<(Tally<'f>, Evidence), String> {
    let (mut tally, mut tables) = (Tally::new(file, dtype, MOST_ROWS), Tables::new(file, dtype));
    let (mut remembered, mut evidence) = (HashMap::<(Cow<str>, _, _), _>::new(), Evidence::default());
    let has_final_newline = lines.has_final_newline();
    while let Some((number, line)) = lines.next() {
        let Some(entry) = entry_at(line, &mut lines) else {
            if let Some(reading) = tables.read(number, line, &lines)? {
                tally.add(number, reading)?;
            }
            continue;
        };
        if entry.format == Format::Template {
            return Err(format!(
                "{file}:{number}: this is {}. Run it with rocblas-bench under ROCBLAS_LAYER=2, and give that log",
                yaml::TEMPLATE
            ));
        }
        // A YAML entry's closing brace shows that it is whole.
        let is_at_cut = cuts.width == Some(entry.widths[1]) && entry.format != Format::Yaml;
        let key = (entry.text.clone(), entry.format, is_at_cut);
        let (slots, ending, is_cut) = match remembered.get(&key) {
            Some(&known) => known,
            None => {
                let reading = read(entry.format, &entry.text);
                let ending = reading.call.as_ref().ok().map(|call| call.ending);
                let is_cut = reading.call.as_ref().is_err_and(|why| why.starts_with(CUT));
                // A file that stops within a number, as when its program is killed.
                let is_truncated = lines.is_at_end()
                    && !has_final_newline
                    && remembered.keys().any(|(text, ..)| text.starts_with(&*entry.text));
                let is_doubted = is_at_cut
                    || is_truncated
                    || (cuts.doubtful_are_cut && ending == Some(Ending::Doubtful))
                    || (cuts.old_are_cut && ending == Some(Ending::WholeIfOld));
                let known = (
                    tally.slots(number, if is_doubted { reading.doubted() } else { reading })?,
                    ending,
                    is_cut,
                );
                if remembered.len() < REMEMBERED {
                    remembered.insert(key, known);
                }
                known
            }
        };
        tally.count(number, slots);
        evidence.note(&entry, ending, is_cut);
    }
    Ok((tally, evidence))
}

fn read(format: Format, text: &str) -> Reading {
    let unread = |why: String| Reading::new(None, Layer::List, Err(why));
    match format {
        _ if text.len() > LONGEST_LINE => {
            unread(format!("the line is over the limit of {LONGEST_LINE} bytes"))
        }
        Format::RocblasBench => rocblas::bench(text),
        Format::HipblasltBench => hipblaslt::bench(text),
        Format::RocblasTrace => traces::rocblas(text),
        Format::HipblasltTrace => traces::hipblaslt(text),
        Format::Miopen => miopen::command(text, Layer::Bench, false),
        Format::MiopenLogged => miopen::command(text, Layer::Bench, true),
        Format::MiopenSearch => miopen::command(text, Layer::Auxiliary, true),
        Format::TunableOp => tunableop::row(text),
        Format::Yaml | Format::Template => yaml::entry(text),
        Format::Unread(library) => unread(format!("{library}'s log is not read")),
    }
}

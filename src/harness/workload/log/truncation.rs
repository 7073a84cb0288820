//! Some lines look complete alone, and only the rest of the log shows that they were cut short.

use super::call::Ending;
use super::entries::{Entry, USUAL_WIDTHS};

/// Which of a log's lines are taken to be cut.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cuts {
    /// The width at which lines were cut.
    pub width: Option<usize>,
    /// Most lines are a logger's, so one that ends early was not typed by hand.
    ambiguous_are_cut: bool,
    /// The logger is a newer version, so a line that ends where an older version's would is cut.
    old_are_cut: bool,
}

impl Cuts {
    /// Whether a line with this ending was cut.
    pub fn include(self, ending: Option<Ending>) -> bool {
        (self.ambiguous_are_cut && ending == Some(Ending::Ambiguous))
            || (self.old_are_cut && ending == Some(Ending::CompleteIfOld))
    }
}

/// Statistics of a log's lines, from which `Cuts` are inferred.
#[derive(Default)]
pub struct Evidence {
    widest: usize,
    widest_cut: usize,
    widest_ambiguous: usize,
    complete: u64,
    pub ambiguous: u64,
    has_new: bool,
    has_old: bool,
}

impl Evidence {
    /// `ending` is None for a line that is left out.
    pub fn note(&mut self, entry: &Entry, ending: Option<Ending>, is_cut: bool) {
        let [first, last] = entry.widths;
        self.widest = self.widest.max(first).max(last);
        if is_cut || entry.is_wrapped {
            self.widest_cut = self.widest_cut.max(first);
        }
        self.has_new |= ending == Some(Ending::CompleteAndNew);
        self.has_old |= ending == Some(Ending::CompleteIfOld);
        match ending {
            Some(Ending::Complete | Ending::CompleteAndNew | Ending::CompleteIfOld) => self.complete += 1,
            Some(Ending::Ambiguous) => {
                self.ambiguous += 1;
                self.widest_ambiguous = self.widest_ambiguous.max(last);
            }
            _ => {}
        }
    }

    pub fn cuts(&self) -> Cuts {
        let is_usual = self.widest_ambiguous == self.widest && USUAL_WIDTHS.contains(&self.widest);
        Cuts {
            width: Some(self.widest).filter(|&widest| widest > 0 && (widest == self.widest_cut || is_usual)),
            ambiguous_are_cut: (1..=self.complete).contains(&self.ambiguous),
            old_are_cut: self.has_new && self.has_old,
        }
    }
}

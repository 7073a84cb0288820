//! The one reader of tables: suites, other tools' tables and our own results, as people and spreadsheets save them.

mod cell;
mod reader;
mod split;
mod unknown;

pub use cell::{names, whole_number};
pub use reader::{Header, HeaderSearch, Layout, Line, MAX_ROWS};
pub use split::Splitter;

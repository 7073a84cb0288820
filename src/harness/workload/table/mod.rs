//! The one reader of tables: suites, other tools' tables and our own results, as people and spreadsheets save them.

mod cell;
mod reader;
mod split;
mod unknown;

pub use cell::{names_any, whole_number};
pub use reader::{Header, HeaderSearch, Layout, Line, MAX_ROWS};
pub use split::Splitter;

/// Defines the enum `Column` and its headings `COLUMNS` together, so that their orders cannot differ.
macro_rules! columns {
    ($($column:ident $name:literal),*) => {
        #[derive(Clone, Copy)]
        enum Column { $($column),* }

        const COLUMNS: [&str; [$($name),*].len()] = [$($name),*];

        impl From<Column> for usize {
            fn from(column: Column) -> Self {
                column as Self
            }
        }
    };
}
pub(super) use columns;

//! The small problems that each kernel is checked on. They are built and run in the worker process.

mod case;
mod catalog;
mod experts;
mod gemms;
mod networks;
mod recurrent;
mod session;
mod setup;
#[cfg(test)]
mod tests;

pub use case::Finding;
pub use catalog::entries_of;
pub use session::{CaseSummary, Session};

//! The benchmark harness behind the `wavefill` command.

// A module uses only those above it. The blank lines stop rustfmt from sorting them.
pub mod workload;

pub mod store;

pub mod reference;

pub mod implementation;

pub mod measure;

pub mod report;

pub mod qualify;

pub mod cli;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

//! The log formats. To add one, describe it as a `Format` in a file here, and list it in `FORMATS`.

mod aiter;
mod blas;
mod cutlass;
mod hipblaslt;
mod miopen;
mod miopen_rnn;
mod rocblas;
mod traces;
mod tunableop;
mod yaml;

use super::format::Format;

/// A line belongs to the first format that matches. Commands are tried before all others, and tables after.
pub static FORMATS: &[&Format] = &[
    &rocblas::BENCH,
    &hipblaslt::BENCH,
    &miopen::DRIVER,
    &tunableop::ROW,
    &traces::HIPBLASLT,
    &traces::UNREAD,
    &traces::ROCBLAS,
    &yaml::TEMPLATE,
    &yaml::ENTRY,
    &hipblaslt::TABLE,
    &rocblas::TABLE,
    &cutlass::TABLE,
    &aiter::TABLE,
];

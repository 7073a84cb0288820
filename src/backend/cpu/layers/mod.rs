//! A network's layers other than GEMMs. They compute in f32, on one strip of a row at a time.

pub mod cells;
pub mod channelwise;
pub mod map;
mod rows;
mod strided;

use strided::Strided;

/// The elements in a strip.
const STRIP: usize = 1024;
type Strip = [f32; STRIP];

/// Replaces each value with `function` of it and the corresponding one of `others`.
#[inline(always)]
fn combine(values: &mut [f32], others: &[f32], function: impl Fn(f32, f32) -> f32) {
    for (x, &y) in values.iter_mut().zip(others) {
        *x = function(*x, y);
    }
}

#[inline(always)]
fn apply(values: &mut [f32], function: impl Fn(f32) -> f32) {
    for x in values {
        *x = function(*x);
    }
}

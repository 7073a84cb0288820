//! A network's layers other than GEMMs. They compute in f32, on one strip of a row at a time.

pub mod cells;
pub mod channelwise;
pub mod map;

use super::simd::atom::Atom;
use super::simd::{MAX_LANES, Vector};
use super::work::chunks;

/// The elements in a strip.
const STRIP: usize = 256;
type Strip = [f32; STRIP];

/// Evenly spaced elements of the atom's type.
struct Strided<A: Atom> {
    start: *mut A::Element,
    stride: isize,
}

impl<A: Atom<Sum = f32>> Strided<A> {
    /// The first element is `offset` elements after `start`.
    fn new<T>(start: *const T, offset: isize, stride: isize) -> Self {
        Self { start: start.cast::<A::Element>().wrapping_offset(offset).cast_mut(), stride }
    }

    fn at(&self, index: usize) -> *mut A::Element {
        self.start.wrapping_offset(index as isize * self.stride)
    }

    /// # Safety
    /// The CPU has the atom's instructions, and the elements from `first` on are valid.
    #[inline(always)]
    unsafe fn read(&self, first: usize, to: &mut [f32]) {
        for (at, count) in chunks(0..to.len(), A::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let mut gathered = [self.at(first + at).read(); MAX_LANES];
                if !(0..=1).contains(&self.stride) {
                    (1..count).for_each(|lane| gathered[lane] = self.at(first + at + lane).read());
                }
                let from = if self.stride == 1 { self.at(first + at) } else { gathered.as_mut_ptr() };
                A::load(from, count).store(to.as_mut_ptr().add(at), count);
            }
        }
    }

    /// # Safety
    /// As for `read`, and nothing else uses those elements.
    #[inline(always)]
    unsafe fn write(&self, first: usize, from: &[f32]) {
        for (at, count) in chunks(0..from.len(), A::LANES) {
            // SAFETY: the caller's promise. No element is wider than a lane, so the array has room.
            unsafe {
                let (numbers, mut rounded) = (Vector::load(from.as_ptr().add(at), count), [0f32; MAX_LANES]);
                let rounded = rounded.as_mut_ptr().cast::<A::Element>();
                A::store(numbers, if self.stride == 1 { self.at(first + at) } else { rounded }, count);
                if self.stride != 1 {
                    (0..count).for_each(|lane| self.at(first + at + lane).write(rounded.add(lane).read()));
                }
            }
        }
    }
}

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

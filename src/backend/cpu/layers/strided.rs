//! Moves evenly spaced elements of a tensor to and from a strip of f32.

use crate::backend::cpu::simd::atom::Atom;
use crate::backend::cpu::simd::{MAX_LANES, Vector};
use crate::backend::cpu::work::chunks;

pub struct Strided<A: Atom> {
    start: *mut u8,
    /// In elements.
    pub stride: isize,
    /// 0 for elements of the atom's type.
    integer_bytes: u8,
    atom: std::marker::PhantomData<A>,
}

/// # Safety
/// The unsafe methods need a CPU with the atom's instructions, and the elements that they name must be valid.
impl<A: Atom<Sum = f32>> Strided<A> {
    /// The first element is `offset` elements after `start`.
    pub fn new<T>(start: *const T, offset: isize, stride: isize) -> Self {
        Self::of_integers(0, start, offset, stride)
    }

    pub fn of_integers<T>(integer_bytes: u8, start: *const T, offset: isize, stride: isize) -> Self {
        Self { start: start.cast_mut().cast(), stride, integer_bytes, atom: Default::default() }.moved(offset)
    }

    /// The elements that lie `offset` elements further on.
    #[inline(always)]
    pub fn moved(&self, offset: isize) -> Self {
        let bytes = if self.integer_bytes == 0 { size_of::<A::Element>() } else { self.integer_bytes.into() };
        Self { start: self.start.wrapping_offset(offset * bytes as isize), ..*self }
    }

    #[inline(always)]
    fn at<T>(&self, index: usize) -> *mut T {
        self.start.cast::<T>().wrapping_offset(index as isize * self.stride)
    }

    #[inline(always)]
    pub unsafe fn integer(&self, index: usize) -> i64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.integer_bytes {
                1 => (self.at::<u8>(index).read() != 0).into(),
                4 => self.at::<i32>(index).read().into(),
                _ => self.at::<i64>(index).read(),
            }
        }
    }

    #[inline(always)]
    pub unsafe fn get(&self, index: usize) -> f32 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.integer_bytes {
                0 => self.at::<A::Element>(index).read().into() as f32,
                _ => self.integer(index) as f32,
            }
        }
    }

    #[inline(always)]
    pub unsafe fn read(&self, first: usize, to: &mut [f32]) {
        let (whole, from) = (to.len() / A::LANES * A::LANES, self.at::<A::Element>(first));
        // SAFETY: the caller's promise.
        unsafe {
            match (self.integer_bytes, self.stride) {
                _ if to.is_empty() => {}
                (_, 0) => to.fill(self.get(first)),
                (0, 1) => {
                    for at in (0..whole).step_by(A::LANES) {
                        // Pinning keeps the compiler from calling `memcpy` for a few vectors.
                        A::load(from.add(at), A::LANES).pinned().store(to.as_mut_ptr().add(at), A::LANES);
                    }
                    if let rest @ 1.. = to.len() - whole {
                        A::load(from.add(whole), rest).store(to.as_mut_ptr().add(whole), rest);
                    }
                }
                (0, _) => (first..)
                    .zip(to)
                    .for_each(|(index, to)| *to = self.at::<A::Element>(index).read().into() as f32),
                _ => (first..).zip(to).for_each(|(index, to)| *to = self.integer(index) as f32),
            }
        }
    }

    /// Nothing else may use the elements. Integers must have four bytes.
    #[inline(always)]
    pub unsafe fn write(&self, first: usize, from: &[f32]) {
        let (whole, to) = (from.len() / A::LANES * A::LANES, self.at::<A::Element>(first));
        // SAFETY: the caller's promise. No element is wider than a lane, so `rounded` has room.
        unsafe {
            if self.integer_bytes > 0 {
                (first..).zip(from).for_each(|(index, &x)| self.at::<i32>(index).write(x as i32));
            } else if self.stride == 1 {
                for at in (0..whole).step_by(A::LANES) {
                    A::store(A::Vector::load(from.as_ptr().add(at), A::LANES).pinned(), to.add(at), A::LANES);
                }
                if let rest @ 1.. = from.len() - whole {
                    A::store(Vector::load(from.as_ptr().add(whole), rest), to.add(whole), rest);
                }
            } else if size_of::<A::Element>() == size_of::<f32>() {
                (first..).zip(from).for_each(|(index, &x)| self.at::<f32>(index).write(x));
            } else {
                for (at, count) in chunks(0..from.len(), A::LANES) {
                    let mut rounded = [0f32; MAX_LANES];
                    let rounded = rounded.as_mut_ptr().cast::<A::Element>();
                    A::store(Vector::load(from.as_ptr().add(at), count), rounded, A::LANES);
                    (0..count).for_each(|lane| {
                        self.at::<A::Element>(first + at + lane).write(rounded.add(lane).read())
                    });
                }
            }
        }
    }
}

//! Atoms: how each element type is loaded, multiplied and stored with one instruction set's vectors.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::{Float, Halves, Vector, intrinsics};

/// An "operand" here is a vector whose lanes each hold `K_PER_LANE` consecutive values of k.
///
/// # Safety
/// As for `Vector`.
pub trait Atom: 'static {
    /// The element type in memory.
    type Element: Copy + Into<f64>;
    type Sum: Float;
    type Vector: Vector<Scalar = Self::Sum>;
    /// The atom for packed operands. Most 16-bit types are packed as f32.
    type Packed: Atom<Sum = Self::Sum, Vector = Self::Vector>;
    const K_PER_LANE: usize = 1;
    const LANES: usize = Self::Vector::LANES;
    /// How many values of k an operand holds when it is loaded along k.
    const K_PER_VECTOR: usize = Self::LANES * Self::K_PER_LANE;

    /// Loads one element into each lane, converted to `Sum`.
    unsafe fn load(from: *const Self::Element, count: usize) -> Self::Vector;
    unsafe fn store(numbers: Self::Vector, to: *mut Self::Element, count: usize);

    intrinsics! {
        // An operand of up to `K_PER_VECTOR` values of k, from one row of A or one column of B.
        fn load_along_k(from: *const Self::Element, count: usize) -> Self::Vector { Self::load(from, count) }
        // An operand with a row or a column in each lane, and `_ks` values of k in each.
        fn load_across_k(from: *const Self::Element, _k_stride: usize, count: usize, _ks: usize) -> Self::Vector {
            Self::load(from, count)
        }
        // An operand with the same `_ks` values of k in every lane.
        fn broadcast(from: *const Self::Element, _ks: usize) -> Self::Vector {
            Vector::splat(Float::of(from.read().into()))
        }
        fn multiply_add(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector { a.mul_add(b, sum) }
    }
}

/// The atom for elements of the vector's own type.
pub struct Native<V>(PhantomData<V>);
/// `F16` and `Bf16` widen elements to f32 as they load them.
pub struct F16<V>(PhantomData<V>);
pub struct Bf16<V>(PhantomData<V>);

impl<V: Vector> Atom for Native<V> {
    type Element = V::Scalar;
    type Sum = V::Scalar;
    type Vector = V;
    type Packed = Self;

    intrinsics! {
        fn load(from: *const V::Scalar, count: usize) -> V { V::load(from, count) }
        fn store(numbers: V, to: *mut V::Scalar, count: usize) { numbers.store(to, count) }
        fn broadcast(from: *const V::Scalar, _ks: usize) -> V { V::splat(from.read()) }
    }
}

macro_rules! widened {
    ($atom:ident, $element:ty, $load:ident, $store:ident) => {
        impl<V: Halves> Atom for $atom<V> {
            type Element = $element;
            type Sum = f32;
            type Vector = V;
            type Packed = Native<V>;

            intrinsics! {
                fn load(from: *const $element, count: usize) -> V { V::$load(from, count) }
                fn store(numbers: V, to: *mut $element, count: usize) { numbers.$store(to, count) }
            }
        }
    };
}

widened!(F16, f16, load_f16, store_f16);
widened!(Bf16, bf16, load_bf16, store_bf16);

/// An element of a packed operand.
pub type PackedElement<A> = <<A as Atom>::Packed as Atom>::Element;

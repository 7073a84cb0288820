//! The loops in which a kernel visits its elements: merged where possible, with the smallest stride innermost.

use super::types::Type;
use crate::sys::kernel::Divisor;

/// The maximum number of strided operands (tensors, offsets and indices) in one kernel.
pub const MAX_STRIDED: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dimension {
    pub size: usize,
    /// The stride of each strided operand.
    pub strides: [isize; MAX_STRIDED],
}

impl Dimension {
    pub fn new(size: usize) -> Self {
        Self { size, strides: [0; MAX_STRIDED] }
    }
}

/// At least one dimension, the innermost first.
#[derive(Debug, PartialEq)]
pub struct LoopNest(pub Vec<Dimension>);

impl LoopNest {
    /// Orders the loops by the strides of the operand in slot `leader`.
    pub fn new(mut dimensions: Vec<Dimension>, leader: usize) -> Self {
        dimensions.retain(|dimension| dimension.size != 1);
        // The wrapping subtraction puts dimensions with a stride of zero outermost.
        dimensions.sort_by_key(|dimension| dimension.strides[leader].unsigned_abs().wrapping_sub(1));
        dimensions.dedup_by(|outer, inner| {
            let continues =
                inner.strides.map(|stride| stride.wrapping_mul(inner.size as isize)) == outer.strides;
            if continues {
                inner.size *= outer.size;
            }
            continues
        });
        if dimensions.is_empty() {
            dimensions.push(Dimension::new(1));
        }
        Self(dimensions)
    }

    pub fn inner(&self) -> &Dimension {
        &self.0[0]
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|dimension| dimension.size).product()
    }

    /// An upper bound on every index and offset.
    pub fn max_offset(&self) -> usize {
        let of_slot = |slot: usize| -> usize {
            self.0.iter().map(|outer| outer.size.saturating_sub(1) * outer.strides[slot].unsigned_abs()).sum()
        };
        (0..MAX_STRIDED).map(of_slot).fold(self.count(), usize::max)
    }

    /// The bytes of `LoopNest` in common.cl.
    pub fn to_bytes(&self, rank: usize, strided_count: usize, index: Type) -> Vec<u8> {
        let mut words = Vec::with_capacity(2 + rank * (3 + strided_count));
        words.extend([self.count(), self.0.len()]);
        for dimension in &self.0 {
            let (multiplier, shift) = if index == Type::I32 { reciprocal(dimension.size) } else { (0, 0) };
            words.extend([dimension.size, multiplier as usize, shift as usize]);
            words.extend(dimension.strides[..strided_count].iter().map(|&stride| stride as usize));
        }
        words.resize(2 + rank * (3 + strided_count), 0);
        to_bytes(&words, index)
    }
}

/// Packs words as a struct whose fields are all `index_t`.
pub fn to_bytes(words: &[usize], index: Type) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(8 * words.len());
    words.iter().for_each(|&word| bytes.extend_from_slice(&(word as u64).to_le_bytes()[..index.bytes()]));
    bytes
}

/// Granlund and Montgomery's division: `n / divisor` is `(mul_hi(n, multiplier) + n) >> shift` for `n` below 2^31.
fn reciprocal(divisor: usize) -> (u32, u32) {
    // Only an empty nest has a size outside this range.
    let Divisor { magic, shift, .. } = Divisor::new(divisor.clamp(1, 1 << 31) as u32);
    (magic, shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dimension(size: usize, strides: [isize; 2]) -> Dimension {
        let mut dimension = Dimension::new(size);
        dimension.strides[..2].copy_from_slice(&strides);
        dimension
    }

    #[test]
    fn dimensions_are_sorted_and_joined_where_every_operand_allows() {
        let channels_last =
            vec![dimension(5, [3, 0]), dimension(4, [15, 0]), dimension(3, [1, 1]), dimension(1, [0, 0])];
        assert_eq!(LoopNest::new(channels_last, 0).0, [dimension(3, [1, 1]), dimension(20, [3, 0])]);
    }

    #[test]
    fn a_reciprocal_divides_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let divisor = (random.u32(1..1 << 31) >> random.u32(0..31)).max(1);
            let (multiplier, shift) = reciprocal(divisor as usize);
            for n in [random.u32(0..1 << 31), divisor - 1, divisor, (1 << 31) - 1] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / divisor);
            }
        }
    }
}

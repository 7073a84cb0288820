//! The order in which a kernel visits its places: as few dimensions as can be, the nearest in memory first.

use super::types::Type;
use crate::sys::kernel::Divisor;

/// The most operands of a kernel that move with its places.
pub const MOST_WALKED: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dimension {
    pub size: usize,
    /// Of each walked operand.
    pub steps: [isize; MOST_WALKED],
}

impl Dimension {
    pub fn new(size: usize) -> Self {
        Self { size, steps: [0; MOST_WALKED] }
    }
}

/// At least one dimension, the innermost first.
#[derive(Debug, PartialEq)]
pub struct Walk(pub Vec<Dimension>);

impl Walk {
    /// Follows the memory of the operand in slot `leader`.
    pub fn new(mut dimensions: Vec<Dimension>, leader: usize) -> Self {
        dimensions.retain(|dimension| dimension.size != 1);
        // A dimension along which the leader stands still goes outside.
        dimensions.sort_by_key(|dimension| dimension.steps[leader].unsigned_abs().wrapping_sub(1));
        dimensions.dedup_by(|outer, inner| {
            let continues = inner.steps.map(|step| step.wrapping_mul(inner.size as isize)) == outer.steps;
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

    /// No place or offset is greater.
    pub fn reach(&self) -> usize {
        let of_slot = |slot: usize| -> usize {
            self.0.iter().map(|outer| outer.size.saturating_sub(1) * outer.steps[slot].unsigned_abs()).sum()
        };
        (0..MOST_WALKED).map(of_slot).fold(self.count(), usize::max)
    }

    /// As walk.cl's struct.
    pub fn to_bytes(&self, rank: usize, walked: usize, index: Type) -> Vec<u8> {
        let mut words = Vec::with_capacity(2 + rank * (3 + walked));
        words.extend([self.count(), self.0.len()]);
        for dimension in &self.0 {
            let (multiplier, shift) = if index == Type::I32 { reciprocal(dimension.size) } else { (0, 0) };
            words.extend([dimension.size, multiplier as usize, shift as usize]);
            words.extend(dimension.steps[..walked].iter().map(|&step| step as usize));
        }
        words.resize(2 + rank * (3 + walked), 0);
        to_bytes(&words, index)
    }
}

/// As a struct of `index_t`.
pub fn to_bytes(words: &[usize], index: Type) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(8 * words.len());
    words.iter().for_each(|&word| bytes.extend_from_slice(&(word as u64).to_le_bytes()[..index.bytes()]));
    bytes
}

/// Granlund and Montgomery's: `n / divisor` is `(mul_hi(n, multiplier) + n) >> shift`, for `n` below 2^31.
fn reciprocal(divisor: usize) -> (u32, u32) {
    // Only a walk with no places has a size outside this range.
    let Divisor { magic, shift, .. } = Divisor::new(divisor.clamp(1, 1 << 31) as u32);
    (magic, shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dimension(size: usize, steps: [isize; 2]) -> Dimension {
        let mut dimension = Dimension::new(size);
        dimension.steps[..2].copy_from_slice(&steps);
        dimension
    }

    #[test]
    fn dimensions_are_sorted_and_joined_where_every_operand_allows() {
        let channels_last =
            vec![dimension(5, [3, 0]), dimension(4, [15, 0]), dimension(3, [1, 1]), dimension(1, [0, 0])];
        assert_eq!(Walk::new(channels_last, 0).0, [dimension(3, [1, 1]), dimension(20, [3, 0])]);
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

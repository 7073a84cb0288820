//! The types of a network's tensors that are not floats.

/// The type of a network's input that holds integers, such as tokens or a mask.
// A discriminant is the size in bytes. Layers write only `I32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Integer {
    /// One byte, which is 0 or 1.
    Bool = 1,
    /// `i32`.
    I32 = 4,
    /// `i64`.
    I64 = 8,
}

impl Integer {
    pub(crate) fn bytes(self) -> usize {
        self as usize
    }

    /// A value that is out of range saturates.
    pub(crate) fn encode(self, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
        let values = values.into_iter();
        match self {
            Self::Bool => values.map(|value| u8::from(value != 0.0)).collect(),
            Self::I32 => values.flat_map(|value| (value as i32).to_le_bytes()).collect(),
            Self::I64 => values.flat_map(|value| (value as i64).to_le_bytes()).collect(),
        }
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        bytes.chunks_exact(self.bytes()).map(|integer| {
            let (&top, rest) = integer.split_last().expect("an integer has a byte");
            rest.iter().rev().fold(i64::from(top as i8), |high, &low| high << 8 | i64::from(low)) as f64
        })
    }
}

/// One value for each of A, B and C.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "harness", derive(serde::Serialize, serde::Deserialize))]
pub struct Operands<T> {
    pub a: T,
    pub b: T,
    pub c: T,
}

impl Operands<&str> {
    pub const NAMES: Self = Self { a: "A", b: "B", c: "C" };
}

impl<T> Operands<T> {
    pub fn swapped(self) -> Self {
        Self { a: self.b, b: self.a, c: self.c }
    }

    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Operands<U> {
        Operands { a: f(self.a), b: f(self.b), c: f(self.c) }
    }

    pub fn zip<U>(self, other: Operands<U>) -> Operands<(T, U)> {
        Operands { a: (self.a, other.a), b: (self.b, other.b), c: (self.c, other.c) }
    }

    pub fn as_ref(&self) -> Operands<&T> {
        Operands { a: &self.a, b: &self.b, c: &self.c }
    }

    pub fn into_array(self) -> [T; 3] {
        [self.a, self.b, self.c]
    }
}

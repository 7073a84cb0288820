//! What to compute.

mod dtype;
mod layer;
mod layout;
mod minifloat;
mod numbers;
mod product;
mod recurrent;
mod tensor;
mod window;

use std::fmt;
use std::hash::{Hash, Hasher};

pub use dtype::Dtype;
pub use layer::{Arithmetic, Clamp, Filters, Layer, LrnParameters, Op, Place, Pooling, Step};
pub use layout::{Layout, View, dense_strides};
pub use numbers::Numbers;
pub use product::{Activation, Bias, Product};
pub use recurrent::{Cell, Recurrence, Rnn};
use serde::{Deserialize, Serialize};
pub use tensor::Tensor;
pub use window::{ConvAxis, Window};

use crate::error::{Error, Result};

/// A `Product` that was found sound, with its types. Where one says what it would be by default, it is left unsaid.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "(Product, Operands<Dtype>)", try_from = "(Product, Operands<Dtype>)")]
pub struct Gemm {
    product: Product,
    /// A and B differ only where they are the two kinds of fp8.
    dtypes: Operands<Dtype>,
}

impl From<Gemm> for (Product, Operands<Dtype>) {
    fn from(gemm: Gemm) -> Self {
        (gemm.product, gemm.dtypes)
    }
}

impl TryFrom<(Product, Operands<Dtype>)> for Gemm {
    type Error = Error;

    fn try_from((product, dtypes): (Product, Operands<Dtype>)) -> Result<Self> {
        Self::typed(product, dtypes)
    }
}

/// The harness, which alone uses it as a key, reads no NaN.
impl Eq for Gemm {}

impl Hash for Gemm {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // A log's calls are told apart by their hashes, so no field may be left out.
        let Product {
            m,
            n,
            k,
            count,
            is_column_major,
            trans_a,
            trans_b,
            leading,
            strides,
            alpha,
            beta,
            bias,
            bias_stride,
            activation,
        } = self.product;
        // Adding zero gives -0 the bits of 0, which it equals.
        let scalars = [alpha, beta].map(|scalar| (scalar + 0.0).to_bits());
        (
            [m, n, k, count],
            [is_column_major, trans_a, trans_b],
            leading,
            strides,
            scalars,
            (bias, bias_stride),
            activation,
            self.dtypes,
        )
            .hash(state);
    }
}

/// One product's operand as memory holds it: rows, or in column-major order columns.
#[derive(Debug, Clone, Copy)]
pub struct Stored {
    pub lines: usize,
    pub length: usize,
    pub leading: usize,
    /// Whether those lines are the columns of op(A), op(B) or C.
    pub is_by_columns: bool,
}

impl Stored {
    /// From its first element to past its last.
    pub fn span(self) -> usize {
        if self.lines == 0 || self.length == 0 { 0 } else { (self.lines - 1) * self.leading + self.length }
    }

    /// To the next row, and to the next column, of op(A), op(B) or C.
    pub fn strides(self) -> [usize; 2] {
        if self.is_by_columns { [1, self.leading] } else { [self.leading, 1] }
    }

    fn usual_stride(self) -> usize {
        if self.length == 0 { 0 } else { self.lines * self.leading }
    }
}

impl Gemm {
    /// Leaves the kernels room to step past an edge in 32 bits.
    pub const LARGEST_SIZE: u64 = 1 << 30;
    pub const LARGEST_LEADING: u64 = u32::MAX as u64;
    /// Far past any memory, and small enough that sums of sizes cannot overflow.
    const LARGEST_OPERAND: u128 = 1 << 40;

    /// `count` row-major f32 products C = A B, whose operands lie back to back.
    pub fn new(m: u64, n: u64, k: u64, count: u64) -> Result<Self> {
        Self::of(Product::new(m as usize, n as usize, k as usize).count(count as usize), Dtype::F32)
    }

    /// With C of the type that is usual for A's and B's.
    pub fn of(product: Product, dtype: Dtype) -> Result<Self> {
        Self::writing(product, dtype, dtype.usual_output())
    }

    pub fn writing(product: Product, dtype: Dtype, output: Dtype) -> Result<Self> {
        Self::typed(product, Operands { a: dtype, b: dtype, c: output })
    }

    /// Another product of the same types.
    pub fn with(&self, product: Product) -> Result<Self> {
        Self::typed(product, self.dtypes)
    }

    pub fn typed(product: Product, dtypes: Operands<Dtype>) -> Result<Self> {
        let invalid = |why| Err(Error::Invalid(why));
        let Product { m, n, k, count, .. } = product;
        for (name, size) in [("m", m), ("n", n), ("k", k), ("count", count)] {
            if size as u64 > Self::LARGEST_SIZE {
                return invalid(format!("{name} is {size}, over the limit of {}", Self::LARGEST_SIZE));
            }
        }
        if let Some(why) = fault_in_types(&product, dtypes) {
            return invalid(why);
        }
        let mut gemm = Self { product, dtypes };
        let stored = gemm.stored();
        for (name, Stored { length, leading, .. }) in Operands::NAMES.zip(stored).into_array() {
            let (ld, line) = (
                || format!("ld{name}").to_lowercase(),
                if product.is_column_major { "column" } else { "row" },
            );
            if leading < length {
                return invalid(format!(
                    "{} is {leading}, less than the {length} elements of a {line} of {name}",
                    ld()
                ));
            }
            if leading as u64 > Self::LARGEST_LEADING {
                return invalid(format!(
                    "{} is {leading}, over the limit of {}",
                    ld(),
                    Self::LARGEST_LEADING
                ));
            }
        }
        let strides = gemm.strides();
        let reach =
            |span: usize, stride: usize| span as u128 + stride as u128 * count.saturating_sub(1) as u128;
        let of_operands = stored.zip(strides).map(|(stored, stride)| reach(stored.span(), stride));
        let elements = of_operands.into_array().into_iter().fold(reach(0, product.bias_stride), u128::max);
        if elements > Self::LARGEST_OPERAND {
            return invalid(format!(
                "{count} of {gemm} needs an operand of {elements} elements, over the limit of 2^40"
            ));
        }
        if count > 1 && strides.c < stored.c.span() && !gemm.are_side_by_side(stored.c, strides.c) {
            return invalid(format!("with stride_c {}, the {count} outputs of {gemm} overlap", strides.c));
        }
        gemm.product.strides = product
            .strides
            .zip(stored)
            .map(|(stride, stored)| stride.filter(|&own| own != stored.usual_stride()));
        gemm.product.leading =
            stored.map(|stored| (stored.leading > stored.length.max(1)).then_some(stored.leading));
        Ok(gemm)
    }

    /// Whether its products take their own parts of the same lines, as attention's heads do.
    pub fn are_side_by_side(&self, stored: Stored, stride: usize) -> bool {
        stride >= stored.length && (self.count() - 1) * stride + stored.length <= stored.leading
    }

    pub fn product(&self) -> &Product {
        &self.product
    }

    /// Of A and B. Where they differ, A's.
    pub fn dtype(&self) -> Dtype {
        self.dtypes.a
    }

    pub fn dtypes(&self) -> Operands<Dtype> {
        self.dtypes
    }

    pub fn has_epilogue(&self) -> bool {
        self.product.bias.is_some() || self.product.activation.is_some()
    }

    /// As memory holds them.
    pub fn types(&self) -> Operands<Dtype> {
        self.dtypes.map(Dtype::stored)
    }

    pub fn m(&self) -> usize {
        self.product.m
    }

    pub fn n(&self) -> usize {
        self.product.n
    }

    pub fn k(&self) -> usize {
        self.product.k
    }

    pub fn count(&self) -> usize {
        self.product.count
    }

    /// How much of k is read: none where alpha is 0, in the type of the sums.
    pub fn depth(&self) -> usize {
        if self.as_summed(self.product.alpha) == 0.0 { 0 } else { self.k() }
    }

    /// A scalar, rounded to the type of the sums.
    pub fn as_summed(&self, scalar: f64) -> f64 {
        if self.dtype() == Dtype::F64 { scalar } else { f64::from(scalar as f32) }
    }

    /// The arguments that `new` takes.
    pub fn sizes(&self) -> [u64; 4] {
        [self.m(), self.n(), self.k(), self.count()].map(|size| size as u64)
    }

    /// Whether it is, but for its type, what `new` would give.
    pub fn is_plain(&self) -> bool {
        self.product == Product::new(self.m(), self.n(), self.k()).count(self.count())
    }

    /// The elements of all its Cs.
    pub fn outputs(&self) -> usize {
        self.m() * self.n() * self.count()
    }

    /// A product with k = 0 is not empty: it scales C.
    pub fn is_empty(&self) -> bool {
        self.m() == 0 || self.n() == 0 || self.count() == 0
    }

    pub fn stored(&self) -> Operands<Stored> {
        let Product { m, n, k, trans_a, trans_b, is_column_major, leading, .. } = self.product;
        let shapes = Operands { a: (m, k, trans_a), b: (k, n, trans_b), c: (m, n, false) };
        shapes.zip(leading).map(|((rows, cols, is_transposed), leading)| {
            let is_by_columns = is_transposed != is_column_major;
            let (lines, length) = if is_by_columns { (cols, rows) } else { (rows, cols) };
            Stored { lines, length, leading: leading.unwrap_or(length.max(1)), is_by_columns }
        })
    }

    /// The elements from one product's operands to the next's.
    pub fn strides(&self) -> Operands<usize> {
        self.product
            .strides
            .zip(self.stored())
            .map(|(stride, stored)| stride.unwrap_or(stored.usual_stride()))
    }

    /// The elements that all `count` products' operands span.
    pub fn elements(&self) -> Operands<usize> {
        self.stored().zip(self.strides()).map(|(stored, stride)| self.spanned(stored.span(), stride))
    }

    /// The same for the bias.
    pub fn bias_elements(&self) -> usize {
        let length =
            self.product.bias.map_or(0, |bias| if bias == Bias::PerRow { self.m() } else { self.n() });
        self.spanned(length, self.product.bias_stride)
    }

    fn spanned(&self, one: usize, stride: usize) -> usize {
        if one == 0 || self.is_empty() { 0 } else { one + (self.count() - 1) * stride }
    }

    /// The same memory, described in this order. In the other order it holds C' = op(B)' op(A)', so A and B swap.
    pub fn in_order(&self, is_column_major: bool) -> Self {
        let own = self.product;
        if own.is_column_major == is_column_major {
            return *self;
        }
        let product = Product {
            m: own.n,
            n: own.m,
            is_column_major,
            trans_a: own.trans_b,
            trans_b: own.trans_a,
            leading: own.leading.swapped(),
            strides: own.strides.swapped(),
            bias: own.bias.map(|bias| if bias == Bias::PerRow { Bias::PerColumn } else { Bias::PerRow }),
            ..own
        };
        Self { product, dtypes: self.dtypes.swapped() }
    }

    /// A product of one row with the Bs and biases of all the experts of this layer.
    pub fn weights_of(&self, experts: usize) -> Result<Self> {
        let one_row =
            Product { m: self.m().min(1), ..self.product }.count(experts).stride_a(0).stride_c(self.n());
        self.with(one_row)
    }

    /// The least that must be read and written.
    pub fn bytes(&self) -> f64 {
        if self.is_empty() {
            return 0.0;
        }
        let copies = self.product.strides.map(|stride| if stride == Some(0) { 1 } else { self.count() });
        let inputs =
            (copies.a * self.m() + copies.b * self.n()) as f64 * (self.depth() * self.dtype().bytes()) as f64;
        let passes_over_c = if self.product.beta == 0.0 { 1 } else { 2 };
        inputs + (passes_over_c * self.outputs() * self.dtypes.c.bytes()) as f64
    }

    /// Each byte once, also where inputs overlap or C is both read and written.
    pub fn touched_bytes(&self) -> usize {
        let (m, n, k, count) = (self.m(), self.n(), self.depth(), self.count());
        let dense = [m * k, k * n, m * n].into_iter().zip(self.elements().zip(self.types()).into_array());
        dense.map(|(one, (spanned, dtype))| one.saturating_mul(count).min(spanned) * dtype.bytes()).sum()
    }

    pub fn flop(&self) -> f64 {
        self.flop_of_one() * self.count() as f64
    }

    pub fn flop_of_one(&self) -> f64 {
        2.0 * (self.m() * self.n()) as f64 * self.depth() as f64
    }
}

fn fault_in_types(product: &Product, Operands { a, b, c }: Operands<Dtype>) -> Option<String> {
    let can_be_written = match a {
        Dtype::Int32 => return Some("int32 is only the output of int8".into()),
        Dtype::F16 | Dtype::Bf16 => c == a || c == Dtype::F32,
        _ if a.is_fp8() => c.is_fp8() || [Dtype::F16, Dtype::Bf16, Dtype::F32].contains(&c),
        _ => c == a.usual_output(),
    };
    let is_whole = |scalar: f64| f64::from(scalar as i32) == scalar;
    if a != b && !(a.is_fp8() && b.is_fp8()) {
        Some(format!("A is {a} and B is {b}, and only fp8 and bf8 mix"))
    } else if !can_be_written {
        Some(format!("a product of {a} cannot be written as {c}"))
    } else if a == Dtype::Int8 && !(is_whole(product.alpha) && is_whole(product.beta)) {
        Some("in int8, alpha and beta are whole numbers".into())
    } else if (a == Dtype::Int8 || c.is_fp8()) && (product.bias.is_some() || product.activation.is_some()) {
        Some(format!("an output of {c} takes no bias or activation"))
    } else {
        None
    }
}

impl fmt::Display for Gemm {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x{}x{}", self.m(), self.n(), self.k())
    }
}

/// One thing for each of A, B and C.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

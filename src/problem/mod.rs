//! What to compute: GEMMs, the layers of networks, and RNNs.

mod dtype;
mod filters;
mod gemm;
mod layer;
mod layout;
mod minifloat;
mod numbers;
mod operands;
mod product;
mod recurrent;
mod tensor;
mod window;

pub use dtype::Dtype;
pub use filters::Filters;
pub use gemm::Gemm;
pub use layer::{Arithmetic, Clamp, Layer, LrnParameters, Op, Place, Pooling, Step};
pub use layout::{Layout, View, dense_strides};
pub use numbers::Numbers;
pub use operands::Operands;
pub use product::{Activation, Bias, Product};
pub use recurrent::{Cell, Recurrence, Rnn};
pub use tensor::Tensor;
pub use window::{ConvAxis, Window};

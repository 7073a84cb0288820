//! Networks. A `Model` (`onnx`, `built_in`) becomes a `Graph` of layers, which is fused (`fuse`), given its rounding
//! (`precision`) and lowered (`lower`) to a `Program`: steps whose tensors have places in memory.

mod built_in;
mod fuse;
mod graph;
mod lower;
mod model;
mod onnx;
mod port;
mod precision;
mod program;
mod recurrent;
mod single;
#[cfg(test)]
mod tests;

pub use built_in::BUILT_IN;

pub use graph::{Graph, Id};
pub use lower::Style;
pub use model::Model;
#[cfg(any(test, fuzzing))]
pub use onnx::proto;
pub use port::{Given, Port};
pub use program::Program;
pub use recurrent::{LayerWeights, SeededRnn};
pub use single::Single;

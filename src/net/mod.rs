//! Networks. A `Model` (`onnx`, `built_in`) becomes a `Graph` of layers, which is simplified (`recognise`, `hoist`),
//! fused (`fuse`), given its rounding (`precision`) and lowered (`layouts`, `lower`) to
//! a `Program`: steps whose tensors have places in memory.

mod built_in;
#[cfg(feature = "harness")]
pub mod export;
mod fold;
mod fuse;
mod graph;
mod hoist;
mod layouts;
mod lower;
mod model;
mod onnx;
mod port;
mod precision;
mod program;
mod recognise;
mod recurrent;
mod seeded_rnn;
#[cfg(feature = "harness")]
mod single;
#[cfg(test)]
mod tests;

pub use layouts::ImageLayout;
pub use model::Model;
#[cfg(any(test, feature = "harness"))]
pub use onnx::proto;
pub use port::{InputSpec, Port, Size};
pub use program::Program;
pub use recurrent::LayerWeights;
pub use seeded_rnn::SeededRnn;
#[cfg(feature = "harness")]
pub use {
    built_in::{BUILT_IN, seeded_filters},
    graph::{Graph, Id},
    model::Inferred,
    program::Memory,
    single::SeededConvolution,
};

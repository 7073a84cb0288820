//! Writes networks that have no file as ONNX models, with the nodes that PyTorch's exporter would write, so that other
//! engines can run them.

mod layers;
mod recurrent;
mod writer;

pub use layers::graph;
pub use recurrent::rnn;
pub use writer::type_code;

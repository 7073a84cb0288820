//! The inputs and outputs of a model.

use crate::problem::{Dtype, Integer, Tensor};

/// An input or output, as the model declares it.
#[derive(Debug, Clone)]
pub struct Port {
    pub name: String,
    /// None for a tensor of integers.
    pub dtype: Option<Dtype>,
    /// None for a tensor of floats.
    pub integer: Option<Integer>,
    /// None if the model does not even state the rank.
    pub sizes: Option<Vec<Size>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Size {
    Fixed(usize),
    /// A dynamic size, with its name, which may be empty.
    Open(String),
}

/// What is known of an input when the network is planned.
#[derive(Debug, Clone)]
pub struct InputSpec {
    pub sizes: Vec<usize>,
    /// The values are read only to check indices, and where a layer needs a constant, such as its weights or a shape.
    pub values: Option<Tensor>,
}

impl Port {
    /// The shape as messages show it, such as `[batch, 3, 224, 224]`.
    pub fn shape(&self) -> String {
        let text = |size: &Size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::Open(name) if name.is_empty() => "?".into(),
            Size::Open(name) => name.escape_debug().to_string(),
        };
        let listed = |sizes: &Vec<Size>| format!("[{}]", Vec::from_iter(sizes.iter().map(text)).join(", "));
        self.sizes.as_ref().map_or("unstated".into(), listed)
    }

    /// The name of the size along an axis, if that is open. One that the model leaves unnamed is `INPUT.AXIS`.
    pub(super) fn open_name(&self, axis: usize) -> Option<String> {
        match self.sizes.as_ref()?.get(axis)? {
            Size::Fixed(_) => None,
            Size::Open(name) if name.is_empty() => Some(format!("{}.{axis}", self.name)),
            Size::Open(name) => Some(name.clone()),
        }
    }

    /// Whether the declared shape is `sizes` with one more axis of size 1, as PyTorch 2.10 declares an RNN's state.
    pub(super) fn has_spare_axis(&self, sizes: &[usize]) -> bool {
        (0..=sizes.len()).any(|axis| self.admits(&[&sizes[..axis], &[1], &sizes[axis..]].concat(), 0))
    }

    /// Whether `sizes` match the declared shape. The axes before `from_axis` are not compared.
    pub(super) fn admits(&self, sizes: &[usize], from_axis: usize) -> bool {
        let differs = |(axis, &size): (&Size, &usize)| matches!(*axis, Size::Fixed(fixed) if fixed != size);
        let Some(declared) = &self.sizes else { return true };
        declared.len() == sizes.len() && !declared.iter().zip(sizes).skip(from_axis).any(differs)
    }
}

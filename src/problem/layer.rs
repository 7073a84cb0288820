//! One layer of a network. An image's axes are the batch, the channels, and up to two more.

use std::sync::Arc;

use super::{Dtype, Layout, Product, Recurrence, Tensor, View, Window};
use crate::error::{Error, Result};

/// `T` names a tensor: in a graph its number, and in a step its place in memory.
#[derive(Debug, Clone)]
pub struct Layer<T> {
    pub name: String,
    pub op: Op,
    pub inputs: Vec<T>,
    pub output: T,
    /// A recurrence's further outputs.
    pub states: Vec<T>,
    /// It is applied last.
    pub clamp: Clamp,
}

/// A layer that moves elements, and so is no concatenation or view.
pub type Step = Layer<Place>;

#[derive(Debug, Clone)]
pub enum Op {
    /// A second input is added to the result. A dense layer's window is its whole input.
    Convolution(Window, Filters),
    Pool(Window, Pooling),
    /// Lays the windows out as the rows of a matrix.
    Unfold(Window),
    /// Of two inputs, or of one for a copy or an activation. A third is added to the result. All are broadcast.
    Map(Arithmetic),
    Lrn(LrnParameters),
    Softmax {
        axis: usize,
        is_logarithmic: bool,
    },
    Recur(Recurrence),
    Pad {
        before: Vec<usize>,
        fill: f32,
    },
    /// Along this axis.
    Concat(usize),
    View(View),
}

#[derive(Debug, Clone)]
pub struct Filters {
    /// For each filter, its group's channels, and for each of those the taps.
    pub weights: Tensor,
    /// Where `weights` has each filter, if not in order.
    pub order: Option<Arc<[usize]>>,
    pub groups: usize,
    /// For each filter: what its sum is multiplied by, and what is then added.
    pub scales: Vec<f64>,
    pub shifts: Vec<f64>,
    /// The type that the model gives its product, if that is narrower than the network's.
    pub narrow_type: Option<Dtype>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Max,
    Mean { counts_padding: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Copy,
    Add,
    Subtract,
    Multiply,
    Divide,
    Tanh,
    Logistic,
    /// To f16 or bf16, in a network that holds its tensors in f32.
    Round(Dtype),
}

/// x (bias + scale sum of squares)^-power, over some channels before and after its own.
#[derive(Debug, Clone, Copy)]
pub struct LrnParameters {
    pub neighbours: [usize; 2],
    pub bias: f32,
    pub scale: f32,
    pub power: f32,
}

/// Where the least is over the most, the most wins. NaN stays NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Clamp {
    pub least: f32,
    pub most: f32,
}

/// A tensor in one of a network's blocks of memory.
#[derive(Debug, Clone)]
pub struct Place {
    pub storage: usize,
    pub layout: Layout,
    /// The channels after its own that its writer must make finite, since readers take whole pieces.
    pub spare: usize,
}

impl<T> Layer<T> {
    pub fn new(name: String, op: Op, inputs: Vec<T>, output: T) -> Self {
        Self { name, op, inputs, output, states: Vec::new(), clamp: Clamp::NONE }
    }

    pub fn copy(name: String, input: T, output: T) -> Self {
        Self::new(name, Op::COPY, vec![input], output)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &T> {
        [&self.output].into_iter().chain(&self.states)
    }

    /// All that it reads or writes.
    pub fn tensors(&self) -> impl Iterator<Item = &T> {
        self.inputs.iter().chain(self.outputs())
    }
}

impl Op {
    pub const COPY: Self = Self::Map(Arithmetic::Copy);

    pub fn window(&self) -> Option<&Window> {
        match self {
            Self::Convolution(window, _) | Self::Pool(window, _) | Self::Unfold(window) => Some(window),
            _ => None,
        }
    }
}

impl Filters {
    pub const MOST: usize = 1 << 24;

    pub fn new(weights: Tensor, groups: usize) -> Result<Self> {
        match weights.sizes()[0] {
            count @ 1..=Self::MOST => {
                let (scales, shifts) = (vec![1.0; count], vec![0.0; count]);
                Ok(Self { weights, order: None, groups, scales, shifts, narrow_type: None })
            }
            count => Err(Error::Invalid(format!("it has {count} filters, and may have from 1 to 2^24"))),
        }
    }

    pub fn count(&self) -> usize {
        self.scales.len()
    }

    /// The weights of one.
    pub fn depth(&self) -> usize {
        self.weights.layout.len() / self.count()
    }

    /// Whether they make a dense layer, which is one plain product in any layout.
    pub fn is_dense(&self, window: &Window) -> bool {
        window.is_whole() && self.groups == 1
    }

    /// One filter's weights, scaled.
    pub fn read(&self, filter: usize, into: &mut Vec<f32>) {
        into.clear();
        let row = self.order.as_ref().map_or(filter, |order| order[filter]);
        let (own, scale) = (self.weights.with(self.weights.layout.narrowed(0, row, 1)), self.scales[filter]);
        own.for_each(|weight| into.push((scale * weight) as f32));
    }

    /// As the papers count it: one for each group, whose m is its filters and whose n is all the pixels.
    pub fn product(&self, window: &Window, images: usize) -> Product {
        Product::new(self.count() / self.groups, images * window.outputs(), self.depth()).count(self.groups)
    }
}

impl Arithmetic {
    pub fn of(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Copy => x,
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Tanh => x.tanh(),
            Self::Logistic => 1.0 / (1.0 + (-x).exp()),
            Self::Round(dtype) => dtype.rounded(x),
        }
    }
}

impl Clamp {
    pub const NONE: Self = Self { least: f32::NEG_INFINITY, most: f32::INFINITY };
    pub const RELU: Self = Self { least: 0.0, ..Self::NONE };

    pub fn of(self, x: f64) -> f64 {
        let x = if x < self.least.into() { self.least.into() } else { x };
        if x > self.most.into() { self.most.into() } else { x }
    }

    pub fn then(self, next: Self) -> Self {
        let [least, most] = [self.least, self.most].map(|end| next.of(end.into()) as f32);
        Self { least, most }
    }
}

impl Place {
    pub fn sizes(&self) -> &[usize] {
        &self.layout.sizes
    }

    /// With its spare channels.
    pub fn padded(&self) -> Layout {
        match self.spare {
            0 => self.layout.clone(),
            spare => self.layout.narrowed(1, 0, self.sizes()[1] + spare),
        }
    }

    /// Some places along an axis.
    pub fn part(&self, axis: usize, first: usize, count: usize) -> Self {
        let has_last_channel = axis != 1 || first + count == self.sizes()[1];
        let layout = self.layout.narrowed(axis, first, count);
        Self { storage: self.storage, layout, spare: if has_last_channel { self.spare } else { 0 } }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.storage, self.layout.offset, self.spare) == (other.storage, other.layout.offset, other.spare)
            && self.layout.has_strides_of(&other.layout)
    }

    /// From pixel to pixel, if it is an image whose channels can be read and written in aligned pieces of this
    /// many elements.
    pub fn pixel_stride(&self, piece: usize) -> Option<usize> {
        let channels = (2..=4).contains(&self.sizes().len()).then(|| self.sizes()[1] + self.spare)?;
        let step = self.padded().pixel_stride().map(|step| if step == 0 { channels } else { step })?;
        let are_whole = [channels, step, self.layout.offset as usize].iter().all(|own| own % piece == 0);
        (are_whole && self.spare < piece && step >= channels).then_some(step)
    }
}

//! One layer of a network. An image's axes are the batch, the channels, and up to two spatial axes.

use super::{Dtype, Filters, Layout, Recurrence, View, Window};

/// `T` identifies a tensor: by its index in a graph, and by its `Placement` in a step.
#[derive(Debug, Clone)]
pub struct Layer<T> {
    pub name: String,
    pub op: Op,
    pub inputs: Vec<T>,
    pub output: T,
    /// A recurrent layer's final states, which are further outputs.
    pub states: Vec<T>,
    /// Applied to the output last.
    pub clamp: Clamp,
}

/// A layer whose tensors are placed in memory. It is never a concatenation or a view, which need no kernel.
pub type Step = Layer<Placement>;

#[derive(Debug, Clone)]
pub enum Op {
    /// A second input is added to the result. A dense layer's window is its whole input.
    Convolution(Window, Filters),
    Pool(Window, Pooling),
    /// im2col: writes each window as a row of a matrix.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only baselines use im2col"))]
    Unfold(Window),
    /// An elementwise function of one or two inputs. A third input is added to the result. All are broadcast.
    Map(Arithmetic),
    Lrn(LrnParameters),
    Softmax {
        axis: usize,
        is_logarithmic: bool,
    },
    Recurrent(Recurrence),
    Pad {
        before: Vec<usize>,
        fill: f32,
    },
    /// Concatenation along this axis.
    Concat(usize),
    View(View),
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
    Sigmoid,
    /// Rounds to f16 or bf16, in a network that holds its tensors in f32.
    Round(Dtype),
}

/// Local response normalisation: x (bias + scale * sum of squares)^-power, summed over neighbouring channels.
#[derive(Debug, Clone, Copy)]
pub struct LrnParameters {
    pub neighbours: [usize; 2],
    pub bias: f32,
    pub scale: f32,
    pub power: f32,
}

/// If `min` exceeds `max`, the result is `max`. NaN stays NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Clamp {
    pub min: f32,
    pub max: f32,
}

/// Where a tensor lies in one of a network's buffers.
#[derive(Debug, Clone)]
pub struct Placement {
    pub storage: usize,
    pub layout: Layout,
    /// Extra channels after the tensor's. The writer must make them finite, since readers load whole 16-byte vectors.
    pub padding_channels: usize,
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

    /// Every tensor that the layer reads or writes.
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

impl Arithmetic {
    pub fn apply(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Copy => x,
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Tanh => x.tanh(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Round(dtype) => dtype.rounded(x),
        }
    }
}

impl Clamp {
    pub const NONE: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };
    pub const RELU: Self = Self { min: 0.0, ..Self::NONE };

    pub fn apply(self, x: f64) -> f64 {
        let x = if x < self.min.into() { self.min.into() } else { x };
        if x > self.max.into() { self.max.into() } else { x }
    }

    pub fn then(self, next: Self) -> Self {
        let [min, max] = [self.min, self.max].map(|end| next.apply(end.into()) as f32);
        Self { min, max }
    }
}

impl Placement {
    pub fn sizes(&self) -> &[usize] {
        &self.layout.sizes
    }

    /// The layout including the padding channels.
    pub fn padded(&self) -> Layout {
        match self.padding_channels {
            0 => self.layout.clone(),
            padding => self.layout.narrowed(1, 0, self.sizes()[1] + padding),
        }
    }

    /// The slice of `count` indices from `first` along an axis.
    pub fn narrowed(&self, axis: usize, first: usize, count: usize) -> Self {
        let has_last_channel = axis != 1 || first + count == self.sizes()[1];
        let padding_channels = if has_last_channel { self.padding_channels } else { 0 };
        Self { storage: self.storage, layout: self.layout.narrowed(axis, first, count), padding_channels }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.storage, self.layout.offset, self.padding_channels)
            == (other.storage, other.layout.offset, other.padding_channels)
            && self.layout.has_strides_of(&other.layout)
    }

    /// The pixel stride, if this is a channels-last image that can be accessed in aligned vectors of this length.
    pub fn pixel_stride(&self, vector: usize) -> Option<usize> {
        let image = (2..=4).contains(&self.sizes().len()).then(|| self.padded())?;
        let channels = image.sizes[1];
        let stride = image.pixel_stride().map(|stride| if stride == 0 { channels } else { stride })?;
        let is_aligned = [channels, stride, image.offset as usize].iter().all(|size| size % vector == 0);
        (is_aligned && self.padding_channels < vector && stride >= channels).then_some(stride)
    }
}

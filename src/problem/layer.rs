//! One layer of a network. An image's axes are the batch, the channels, and up to two spatial axes.

use super::{Arithmetic, Dtype, Filters, Integer, Layout, Product, Recurrence, Unary, View, Window};

/// `T` identifies a tensor: by its index in a graph, and by its `Placement` in a step.
#[derive(Debug, Clone)]
pub struct Layer<T> {
    pub name: String,
    pub op: Op,
    pub inputs: Vec<T>,
    pub output: T,
    /// A recurrent layer's final states, which are further outputs.
    pub states: Vec<T>,
    /// Applied to the output of a convolution or a map, before the clamp.
    pub activation: Unary,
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
    /// A point-wise function of up to three inputs, which are broadcast.
    Map(Arithmetic),
    /// `alpha` times the product of [batch.., m, k] and [batch.., k, n]. Both have the output's rank, and their batch
    /// axes are broadcast. In a step, all three are `Layout::is_matrix`.
    MatMul {
        alpha: f32,
    },
    /// The inputs are the data, integer indices as [count, taps], and optionally a weight for each index. The output
    /// has `count` along the axis: each is the weighted sum of the data at its taps' indices, without those whose
    /// weight is 0. A negative index counts from the end, and one that is out of range gives NaN.
    Gather {
        axis: usize,
    },
    Lrn(LrnParameters),
    /// Normalises along the last axis. A second input scales the result, and a third is added. Both are broadcast.
    LayerNorm {
        epsilon: f32,
    },
    /// A second input, which is broadcast, is added first.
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
    /// A node that cannot be run, with its GEMMs. A graph that has one can only be listed.
    Opaque(Vec<Product>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    Max,
    Mean { counts_padding: bool },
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
    /// None for the network's type. Only maps, padding and gathers take integers, and they compute in f32.
    pub integer: Option<Integer>,
}

impl<T> Layer<T> {
    pub fn new(name: String, op: Op, inputs: Vec<T>, output: T) -> Self {
        Self { name, op, inputs, output, states: Vec::new(), activation: Unary::IDENTITY, clamp: Clamp::NONE }
    }

    pub fn copy(name: String, input: T, output: T) -> Self {
        Self::new(name, Op::COPY, vec![input], output)
    }

    /// Whether it has neither an activation nor a clamp.
    pub fn is_plain(&self) -> bool {
        (self.activation, self.clamp) == (Unary::IDENTITY, Clamp::NONE)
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

    /// The size of an element, in a network of this type.
    pub fn element_bytes(&self, dtype: Dtype) -> usize {
        self.integer.map_or(dtype.bytes(), |integer| integer as usize)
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
        Self { layout: self.layout.narrowed(axis, first, count), padding_channels, ..*self }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.storage, self.layout.offset, self.padding_channels)
            == (other.storage, other.layout.offset, other.padding_channels)
            && self.layout.has_strides_of(&other.layout)
    }

    /// The pixel stride, if this is a channels-last image that can be accessed in aligned vectors of this length.
    pub fn pixel_stride(&self, vector: usize) -> Option<usize> {
        let image =
            ((2..=4).contains(&self.sizes().len()) && self.integer.is_none()).then(|| self.padded())?;
        let channels = image.sizes[1];
        let stride = image.pixel_stride().map(|stride| if stride == 0 { channels } else { stride })?;
        let is_aligned = [channels, stride, image.offset as usize].iter().all(|size| size % vector == 0);
        (is_aligned && self.padding_channels < vector && stride >= channels).then_some(stride)
    }
}

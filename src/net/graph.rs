//! A graph of layers on tensors of known sizes. Each layer is checked as it is added, and folded into a constant if
//! its inputs are constants.

use super::port::InputSpec;
use crate::error::{Error, Result};
use crate::problem::{
    Arithmetic, Clamp, Dtype, Filters, Gemm, Layer, Layout, Op, Pooling, Recurrence, Tensor, Unary, View,
    Window,
};

/// The kernels count elements in 31 bits.
const MAX_ELEMENTS: usize = (1 << 31) - 1;
/// The limit on a folded constant's elements, which take eight bytes each. It is small when fuzzing, so that any
/// large allocation shows a missing check.
const MAX_FOLDED: usize = if cfg!(fuzzing) { 1 << 16 } else { 1 << 28 };

/// Each range of consecutive indices in a gather becomes a value of the graph.
const MAX_GATHERED_RANGES: usize = MAX_FOLDED >> 6;
/// NumPy's limit.
pub const MAX_AXES: usize = 64;

/// The index of a value (a tensor) in its graph.
pub type Id = usize;

#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub(super) values: Vec<Value>,
    /// In topological order.
    pub layers: Vec<Layer<Id>>,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
    /// The name given to the layers that are added next.
    pub name: String,
    /// The type that the model declares for the values that are added next.
    pub(super) declared_dtype: Dtype,
}

#[derive(Debug, Clone)]
pub(super) struct Value {
    sizes: Vec<usize>,
    pub(super) dtype: Dtype,
    known: Option<Tensor>,
    /// False for an input whose values are known now but may change from run to run.
    is_constant: bool,
}

macro_rules! require {
    ($holds:expr, $($why:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::error::Error::Invalid(format!($($why)*)));
        }
    };
}
pub(super) use require;

/// A tensor's number of elements. It fails if that, or any stride of an empty tensor, is over the limit.
pub fn elements(sizes: &[usize]) -> Result<usize> {
    require!(sizes.len() <= MAX_AXES, "a tensor of {} axes is over the limit of {MAX_AXES}", sizes.len());
    let span = sizes.iter().try_fold(1usize, |span, &size| span.checked_mul(size.max(1)));
    let fits = span.is_some_and(|span| span <= MAX_ELEMENTS);
    require!(fits, "a tensor of {sizes:?} is over the limit of 2^31 elements");
    Ok(sizes.iter().product())
}

/// Like `elements`, with the lower limit of a folded constant.
pub fn foldable(sizes: &[usize]) -> Result<usize> {
    let count = elements(sizes)?;
    require!(count <= MAX_FOLDED, "a computed constant of {sizes:?} is over the limit of 2^28 elements");
    Ok(count)
}

/// The shape of an element-wise result, by NumPy's rule.
pub fn broadcast(x_sizes: &[usize], y_sizes: &[usize]) -> Result<Vec<usize>> {
    let (mut sizes, shorter) =
        if x_sizes.len() < y_sizes.len() { (y_sizes.to_vec(), x_sizes) } else { (x_sizes.to_vec(), y_sizes) };
    for (size, &other) in sizes.iter_mut().rev().zip(shorter.iter().rev()) {
        require!(*size == other || *size == 1 || other == 1, "{x_sizes:?} and {y_sizes:?} do not broadcast");
        *size = if *size == 1 { other } else { *size };
    }
    Ok(sizes)
}

impl Graph {
    pub fn sizes(&self, id: Id) -> &[usize] {
        &self.values[id].sizes
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// For each value, how often it is read. Being an output counts.
    pub(super) fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.value_count()];
        let inputs = self.layers.iter().flat_map(|layer| &layer.inputs);
        inputs.chain(&self.outputs).for_each(|&id| readers[id] += 1);
        readers
    }

    pub fn constant(&self, id: Id) -> Option<&Tensor> {
        self.known(id).filter(|_| self.values[id].is_constant)
    }

    /// The values of a constant, of an input that came with values, or of a view of such an input.
    pub fn known(&self, id: Id) -> Option<&Tensor> {
        self.values[id].known.as_ref()
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> Id {
        let sizes = tensor.sizes().to_vec();
        self.values.push(Value { sizes, dtype: self.declared_dtype, known: Some(tensor), is_constant: true });
        self.values.len() - 1
    }

    /// Adds a value with the sizes and type of `id`, for a layer that a later pass inserts.
    pub(super) fn add_like(&mut self, id: Id) -> Id {
        self.values.push(self.values[id].clone());
        self.values.len() - 1
    }

    fn variable(&mut self, sizes: Vec<usize>, known: Option<Tensor>) -> Result<Id> {
        require!(elements(&sizes)? > 0, "a tensor of {sizes:?} is empty");
        self.values.push(Value { sizes, dtype: self.declared_dtype, known, is_constant: false });
        Ok(self.values.len() - 1)
    }

    /// An input of integers is a constant.
    pub fn input(&mut self, given: &InputSpec, is_integer: bool) -> Result<Id> {
        let id = match (is_integer, given.values.clone()) {
            (true, Some(values)) => self.add_constant(Tensor::new(&given.sizes, values.values(), true)),
            (true, None) => {
                return Err(Error::Unsupported("it holds integers, which only a constant can".into()));
            }
            (false, known) => self.variable(given.sizes.clone(), known)?,
        };
        self.inputs.push(id);
        Ok(id)
    }

    pub fn output(&mut self, name: &str, id: Id) -> Result<()> {
        require!(elements(self.sizes(id))? > 0, "output {name:?} is empty");
        self.outputs.push(id);
        Ok(())
    }

    pub fn add(&mut self, op: Op, inputs: Vec<Id>, sizes: Vec<usize>, clamp: Clamp) -> Result<Id> {
        self.add_activated(op, inputs, sizes, Unary::IDENTITY, clamp)
    }

    fn add_activated(
        &mut self,
        op: Op,
        inputs: Vec<Id>,
        sizes: Vec<usize>,
        activation: Unary,
        clamp: Clamp,
    ) -> Result<Id> {
        let finish = &|x| clamp.apply(activation.apply(x));
        let (count, constants) =
            (elements(&sizes)?, Option::<Vec<_>>::from_iter(inputs.iter().map(|&id| self.constant(id))));
        let is_affordable = |constants: &Vec<&Tensor>| match &op {
            Op::View(view) => count <= MAX_FOLDED || constants[0].layout.viewed(view, &sizes).is_some(),
            _ => count <= MAX_FOLDED,
        };
        let constants = constants.filter(is_affordable);
        if let Some(folded) = constants.and_then(|constants| fold(&op, &constants, &sizes, finish)) {
            return Ok(self.add_constant(folded));
        }
        let known = match (&op, self.known(inputs[0]).filter(|_| count <= MAX_FOLDED)) {
            (Op::View(_) | Op::Map(Arithmetic::RoundToF16 | Arithmetic::RoundToBf16), Some(given)) => {
                fold(&op, &[given], &sizes, finish)
            }
            _ => None,
        };
        let output = self.variable(sizes, known)?;
        self.layers.push(Layer { activation, clamp, ..Layer::new(self.name.clone(), op, inputs, output) });
        Ok(output)
    }

    /// Returns the layer's output and its final states.
    pub fn add_recurrence(&mut self, layer: Recurrence, inputs: Vec<Id>) -> Result<(Id, Vec<Id>)> {
        let output = self.variable(self.sizes(inputs[0])[..4].to_vec(), None)?;
        let states = inputs[1..].iter().map(|&initial| self.variable(self.sizes(initial).to_vec(), None));
        let states = states.collect::<Result<Vec<_>>>()?;
        let layer = Layer::new(self.name.clone(), Op::Recurrent(layer), inputs, output);
        self.layers.push(Layer { states: states.clone(), ..layer });
        Ok((output, states))
    }

    fn windowed(&mut self, op: Op, input: Id, channels: usize) -> Result<Id> {
        let (sizes, axes) = (self.sizes(input), op.window().expect("it is a convolution or a pool").0);
        let fits = axes.iter().all(|axis| axis.padded() as u64 <= Gemm::MAX_SIZE);
        require!(fits, "its padded input is over the limit of 2^30");
        let outputs = axes[4 - sizes.len()..].iter().map(|axis| axis.outputs());
        self.add(op, vec![input], [sizes[0], channels].into_iter().chain(outputs).collect(), Clamp::NONE)
    }

    /// `window` must have been made for this input's height and width.
    pub fn convolve(&mut self, input: Id, window: Window, filters: Filters) -> Result<Id> {
        let (channels, count, groups) = (self.sizes(input)[1], filters.count(), filters.groups);
        require!(channels > 0, "its input has no channels");
        let fits = groups > 0
            && count % groups == 0
            && filters.weights_per_filter().checked_mul(groups) == channels.checked_mul(window.taps());
        let (weights, sizes) = (filters.weights.sizes(), self.sizes(input));
        require!(fits, "weights of {weights:?} in {groups} groups do not fit an input of {sizes:?}");
        self.windowed(Op::Convolution(window, filters), input, count)
    }

    pub fn pool(&mut self, input: Id, window: Window, pooling: Pooling) -> Result<Id> {
        let padding_fits = window.0.iter().all(|axis| axis.padding.iter().all(|&pad| pad < axis.extent()));
        require!(padding_fits, "its padding is as large as its window");
        elements(&window.0.map(|axis| axis.taps))?;
        self.windowed(Op::Pool(window, pooling), input, self.sizes(input)[1])
    }

    /// Reduces over `axes`, which are in ascending order and keep a size of 1.
    pub fn reduce(&mut self, input: Id, axes: &[usize], pooling: Pooling) -> Result<Id> {
        let sizes = self.sizes(input).to_vec();
        require!(elements(&sizes)? > 0, "a tensor of {sizes:?} is empty");
        if (3..=4).contains(&sizes.len()) && axes.iter().copied().eq(2..sizes.len()) {
            return self.pool(input, Window::whole(&sizes[2..]), pooling);
        }
        let kept = (0..sizes.len()).filter(|axis| !axes.contains(axis));
        let sorted = self.transpose(input, kept.chain(axes.iter().copied()).collect())?;
        let reduced =
            Vec::from_iter((0..sizes.len()).map(|at| if axes.contains(&at) { 1 } else { sizes[at] }));
        let length = axes.iter().map(|&axis| sizes[axis]).product();
        let rows = self.reshape(sorted, vec![1, reduced.iter().product(), length])?;
        let pooled = self.pool(rows, Window::whole(&[length]), pooling)?;
        self.reshape(pooled, reduced)
    }

    pub fn clamp(&mut self, input: Id, clamp: Clamp) -> Result<Id> {
        self.add(Op::COPY, vec![input], self.sizes(input).to_vec(), clamp)
    }

    /// Applies a function of one argument to each element.
    pub fn activate(&mut self, function: impl Into<Unary>, input: Id) -> Result<Id> {
        self.add_activated(Op::COPY, vec![input], self.sizes(input).to_vec(), function.into(), Clamp::NONE)
    }

    pub fn map(&mut self, arithmetic: Arithmetic, x: Id, y: Id) -> Result<Id> {
        let sizes = broadcast(self.sizes(x), self.sizes(y))?;
        self.add(Op::Map(arithmetic), vec![x, y], sizes, Clamp::NONE)
    }

    /// Adds a constant that broadcasts one value to each channel of a tensor of this rank.
    pub fn by_channel(&mut self, values: Vec<f64>, rank: usize) -> Id {
        let sizes = [vec![values.len()], vec![1; rank.saturating_sub(2)]].concat();
        self.add_constant(Tensor::new(&sizes, values, false))
    }

    /// Empty parts are left out.
    pub fn concat(&mut self, mut parts: Vec<Id>, axis: usize) -> Result<Id> {
        let mut sizes = self.sizes(parts[0]).to_vec();
        for other in parts.iter().map(|&part| self.sizes(part)) {
            let agrees = |at| at == axis || other[at] == sizes[at];
            let fits = other.len() == sizes.len() && (0..other.len()).all(agrees);
            require!(fits, "{sizes:?} and {other:?} differ in more than axis {axis}");
        }
        sizes[axis] = parts.iter().map(|&part| self.sizes(part)[axis]).sum();
        parts.retain(|&part| self.sizes(part)[axis] > 0 || sizes[axis] == 0);
        if let [only] = parts[..] { Ok(only) } else { self.add(Op::Concat(axis), parts, sizes, Clamp::NONE) }
    }

    pub(super) fn view(&mut self, view: View, input: Id, sizes: Vec<usize>) -> Result<Id> {
        self.add(Op::View(view), vec![input], sizes, Clamp::NONE)
    }

    pub fn reshape(&mut self, input: Id, sizes: Vec<usize>) -> Result<Id> {
        let before = self.sizes(input);
        require!(elements(&sizes)? == elements(before)?, "{before:?} cannot be reshaped to {sizes:?}");
        if before == sizes { Ok(input) } else { self.view(View::Reshape, input, sizes) }
    }

    pub fn transpose(&mut self, input: Id, order: Vec<usize>) -> Result<Id> {
        let before = self.sizes(input);
        let is_permutation = order.len() == before.len() && (0..before.len()).all(|at| order.contains(&at));
        require!(is_permutation, "{order:?} is not a permutation of the axes of {before:?}");
        let sizes = order.iter().map(|&axis| before[axis]).collect();
        if order.is_sorted() { Ok(input) } else { self.view(View::Transpose(order), input, sizes) }
    }

    /// The caller has checked that all indices are in range.
    pub fn slice(&mut self, input: Id, axis: usize, first: usize, count: usize, step: isize) -> Result<Id> {
        let mut sizes = self.sizes(input).to_vec();
        let is_whole_axis = std::mem::replace(&mut sizes[axis], count) == count && step == 1;
        if is_whole_axis { Ok(input) } else { self.view(View::Slice { axis, first, step }, input, sizes) }
    }

    /// The caller has checked that all indices are in range.
    pub fn gather(&mut self, input: Id, axis: usize, indices: &[usize]) -> Result<Id> {
        let ranges = indices.chunk_by(|&x, &y| x + 1 == y).map(|range| (range[0], range.len()));
        let are_few = ranges.clone().count() <= MAX_GATHERED_RANGES;
        require!(are_few, "it gathers more than {MAX_GATHERED_RANGES} separate ranges of indices");
        let ranges = ranges.chain(indices.is_empty().then_some((0, 0)));
        let parts =
            ranges.map(|(first, count)| self.slice(input, axis, first, count, 1)).collect::<Result<_>>()?;
        self.concat(parts, axis)
    }
}

/// Computes a layer on constants. Returns None for the kinds that run on the device even then.
fn fold(op: &Op, inputs: &[&Tensor], sizes: &[usize], finish: &dyn Fn(f64) -> f64) -> Option<Tensor> {
    let (whole, is_integer) = (Layout::dense(sizes), inputs.iter().all(|tensor| tensor.is_integer));
    match *op {
        Op::View(ref view) => Some(inputs[0].viewed(view, sizes)),
        Op::Map(arithmetic) => {
            let [xs, ys] = [inputs[0], inputs[inputs.len() - 1]].map(|input| input.broadcast(sizes).values());
            let values = xs.iter().zip(ys).map(|(&x, y)| finish(arithmetic.apply(x, y, 0.0)));
            Some(Tensor::new(sizes, values, is_integer))
        }
        Op::Pad { ref before, fill } => {
            let mut values = vec![fill.into(); whole.len()];
            whole.within(before, inputs[0].sizes()).scatter(&inputs[0].values(), &mut values);
            Some(Tensor::new(sizes, values, is_integer))
        }
        Op::Concat(axis) => {
            let (mut values, mut first) = (vec![0.0; whole.len()], 0);
            for part in inputs {
                whole.narrowed(axis, first, part.sizes()[axis]).scatter(&part.values(), &mut values);
                first += part.sizes()[axis];
            }
            Some(Tensor::new(sizes, values, is_integer))
        }
        _ => None,
    }
}

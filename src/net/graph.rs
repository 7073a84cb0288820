//! A graph of layers on tensors of known sizes. Each layer is checked as it is added, and folded into a constant if
//! its inputs are constants.

use super::fold::fold;
use super::port::InputSpec;
use crate::error::{Error, Result};
use crate::problem::{
    Arithmetic, Clamp, Dtype, Filters, Gemm, Integer, Layer, Op, Pooling, Product, Recurrence, Tensor, Unary,
    View, Window,
};

/// The kernels count elements in 31 bits.
const MAX_ELEMENTS: usize = (1 << 31) - 1;
/// The limit on a folded constant's elements, which take eight bytes each. It is small when fuzzing, so that any
/// large allocation shows a missing check.
const MAX_FOLDED: usize = if cfg!(fuzzing) { 1 << 16 } else { 1 << 28 };

/// A gather of at most this many ranges of consecutive indices is a concatenation of slices, which may need no copy.
const MAX_SLICED_RANGES: usize = 4;
/// The kernels compute on integers in f32, which is exact up to this.
const MAX_EXACT_INTEGER: f64 = (1 << 24) as f64;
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
    /// It has no meaning for integers.
    pub(super) dtype: Dtype,
    integer: Option<Integer>,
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

/// Checks an index against `count`. A negative index counts from the end.
pub fn resolve_index(index: i64, count: usize, what: &str) -> Result<usize> {
    let count = count as i64;
    require!((-count..count).contains(&index), "{what} {index} is out of range for a size of {count}");
    Ok(index.rem_euclid(count) as usize)
}

fn is_inexact(tensor: &Tensor) -> bool {
    tensor.is_integer && tensor.largest() > MAX_EXACT_INTEGER
}

impl Graph {
    pub fn sizes(&self, id: Id) -> &[usize] {
        &self.values[id].sizes
    }

    /// How a value is stored, if it holds integers.
    pub fn integer(&self, id: Id) -> Option<Integer> {
        self.values[id].integer
    }

    /// A value's size in memory, in a network of this type.
    #[cfg(feature = "harness")]
    pub fn bytes(&self, id: Id, dtype: Dtype) -> usize {
        self.sizes(id).iter().product::<usize>() * self.integer(id).map_or(dtype.bytes(), Integer::bytes)
    }

    /// The value of a constant that has only one.
    pub(super) fn scalar(&self, id: Id) -> Option<f64> {
        let tensor = self.constant(id)?;
        let distinct = tensor.layout.without_repeats();
        (distinct.len() == 1).then(|| tensor.with(distinct).values()[0])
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

    /// The values of a constant, of an input that came with values, or of views and integers that follow from those.
    pub fn known(&self, id: Id) -> Option<&Tensor> {
        self.values[id].known.as_ref()
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> Id {
        let (sizes, integer) = (tensor.sizes().to_vec(), tensor.is_integer.then_some(Integer::I32));
        let (dtype, known) = (self.declared_dtype, Some(tensor));
        self.values.push(Value { sizes, dtype, integer, known, is_constant: true });
        self.values.len() - 1
    }

    /// Adds a value with the sizes and type of `id`, for a layer that a later pass inserts.
    pub(super) fn add_like(&mut self, id: Id) -> Id {
        self.values.push(self.values[id].clone());
        self.values.len() - 1
    }

    /// Like `add_like`, for a variable with the same elements in another shape.
    pub(super) fn add_rearranged(&mut self, id: Id, sizes: Vec<usize>) -> Id {
        self.values.push(Value { sizes, known: None, ..self.values[id] });
        self.values.len() - 1
    }

    fn variable(&mut self, sizes: Vec<usize>, known: Option<Tensor>) -> Result<Id> {
        require!(elements(&sizes)? > 0, "a tensor of {sizes:?} is empty");
        self.values.push(Value {
            sizes,
            dtype: self.declared_dtype,
            integer: None,
            known,
            is_constant: false,
        });
        Ok(self.values.len() - 1)
    }

    pub fn input(&mut self, given: &InputSpec) -> Result<Id> {
        let mut known = given.values.clone();
        known.iter_mut().for_each(|values| values.is_integer = false);
        let id = self.variable(given.sizes.clone(), known)?;
        self.inputs.push(id);
        Ok(id)
    }

    /// Given values make it a constant if `folds`, or if the kernels could not take them.
    pub fn integer_input(&mut self, given: &InputSpec, integer: Integer, folds: bool) -> Result<Id> {
        let stored = |values: &Tensor| {
            Tensor::new(&given.sizes, integer.decode(&integer.encode(values.values())), true)
        };
        let id = match given.values.as_ref().map(stored) {
            Some(values) if folds || values.layout.len() == 0 || is_inexact(&values) => {
                self.add_constant(values)
            }
            known => self.variable(given.sizes.clone(), known)?,
        };
        self.values[id].integer = Some(integer);
        self.inputs.push(id);
        Ok(id)
    }

    pub fn output(&mut self, name: &str, id: Id) -> Result<()> {
        require!(elements(self.sizes(id))? > 0, "output {name:?} is empty");
        self.outputs.push(id);
        Ok(())
    }

    /// The result holds integers if the operation keeps those of its inputs. Others take them as floats.
    pub fn add(&mut self, op: Op, mut inputs: Vec<Id>, sizes: Vec<usize>, clamp: Clamp) -> Result<Id> {
        let are_integers = |ids: &[Id]| ids.iter().all(|&id| self.integer(id).is_some());
        let is_integer = match op {
            Op::Map(arithmetic) if arithmetic.is_predicate() => true,
            Op::Map(Arithmetic::Select) => are_integers(&inputs[1..]),
            Op::Map(Arithmetic::Power) | Op::Gather { .. } => are_integers(&inputs[..1]),
            Op::Map(_) | Op::View(_) | Op::Concat(_) | Op::Pad { .. } => are_integers(&inputs),
            _ => {
                inputs = inputs.into_iter().map(|id| self.convert(id, None)).collect::<Result<_>>()?;
                false
            }
        };
        self.push(Layer { clamp, ..Layer::new(self.name.clone(), op, inputs, 0) }, sizes, is_integer)
    }

    /// Gives the layer an output, and adds it unless it can be folded.
    fn push(&mut self, layer: Layer<Id>, sizes: Vec<usize>, is_integer: bool) -> Result<Id> {
        let (count, ids) = (elements(&sizes)?, &layer.inputs);
        let is_constant = ids.iter().all(|&id| self.constant(id).is_some());
        let is_worth_knowing = match layer.op {
            _ if is_constant || is_integer => true,
            Op::Map(arithmetic) => {
                arithmetic.rounding().is_some() || ids.iter().any(|&id| self.integer(id).is_some())
            }
            ref op => matches!(op, Op::View(_)),
        };
        let is_affordable = |inputs: &Vec<&Tensor>| match &layer.op {
            Op::View(view) => count <= MAX_FOLDED || inputs[0].layout.viewed(view, &sizes).is_some(),
            _ => count <= MAX_FOLDED,
        };
        let inputs =
            Option::<Vec<_>>::from_iter(ids.iter().map(|&id| self.known(id).filter(|_| is_worth_knowing)));
        let known = inputs.filter(is_affordable).and_then(|inputs| fold(&layer, &inputs, &sizes, is_integer));
        // A gather's indices are read exactly.
        let operands = if matches!(layer.op, Op::Gather { .. }) { &ids[..1] } else { ids };
        let constants = operands.iter().filter_map(|&id| self.constant(id));
        let is_inexact = !is_constant && constants.chain(&known).any(is_inexact);
        match known {
            Some(folded) if is_constant || is_inexact => Ok(self.add_constant(folded)),
            None if is_inexact => {
                Err(Error::Unsupported("it computes on integers beyond 2^24 at run time".into()))
            }
            known => {
                let output = self.variable(sizes, known)?;
                self.values[output].integer = is_integer.then_some(Integer::I32);
                self.layers.push(Layer { output, ..layer });
                Ok(output)
            }
        }
    }

    /// Converts between integers and floats, for which `to` is None. A float is truncated.
    pub fn convert(&mut self, input: Id, to: Option<Integer>) -> Result<Id> {
        match (self.integer(input), to) {
            (from, Some(Integer::Bool)) if from != to => self.map(Arithmetic::Or, input, input),
            (from, _) if from.is_some() == to.is_some() => Ok(input),
            _ => {
                self.push(Layer::copy(self.name.clone(), input, 0), self.sizes(input).to_vec(), to.is_some())
            }
        }
    }

    /// Adds a node that cannot run, with a layer for each of its GEMMs, which run one after another.
    pub(super) fn add_opaque(
        &mut self,
        mut inputs: Vec<Id>,
        products: &[Product],
        outputs: Vec<Vec<usize>>,
    ) -> Result<Vec<Id>> {
        let (earlier, last) = products.split_at(products.len().saturating_sub(1));
        for &product in earlier {
            let output = self.variable(Vec::new(), None)?;
            self.layers.push(Layer::new(self.name.clone(), Op::Opaque(vec![product]), inputs, output));
            inputs = vec![output];
        }
        let outputs =
            outputs.into_iter().map(|sizes| self.variable(sizes, None)).collect::<Result<Vec<_>>>()?;
        if let Some((&output, states)) = outputs.split_first() {
            let layer = Layer::new(self.name.clone(), Op::Opaque(last.into()), inputs, output);
            self.layers.push(Layer { states: states.into(), ..layer });
        }
        Ok(outputs)
    }

    /// Returns the layer's output and its final states.
    pub fn add_recurrence(&mut self, layer: Recurrence, inputs: Vec<Id>) -> Result<(Id, Vec<Id>)> {
        let inputs = inputs.into_iter().map(|id| self.convert(id, None)).collect::<Result<Vec<_>>>()?;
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
        let layer = Layer { activation: function.into(), ..Layer::copy(self.name.clone(), input, 0) };
        let is_integer = self.integer(input).is_some() || layer.activation.function.is_predicate();
        self.push(layer, self.sizes(input).to_vec(), is_integer)
    }

    /// `sizes` must be a broadcast of the input's.
    pub fn expand(&mut self, input: Id, sizes: Vec<usize>) -> Result<Id> {
        if sizes == self.sizes(input) {
            Ok(input)
        } else {
            self.add(Op::COPY, vec![input], sizes, Clamp::NONE)
        }
    }

    pub fn select(&mut self, condition: Id, x: Id, y: Id) -> Result<Id> {
        let sizes = broadcast(self.sizes(condition), &broadcast(self.sizes(x), self.sizes(y))?)?;
        self.add(Op::Map(Arithmetic::Select), vec![condition, x, y], sizes, Clamp::NONE)
    }

    /// Both inputs have the same rank, of 2 or more.
    pub fn matmul(&mut self, a: Id, b: Id) -> Result<Id> {
        let (a_sizes, b_sizes) = (self.sizes(a), self.sizes(b));
        let axis = a_sizes.len() - 2;
        let fits = a_sizes[axis + 1] == b_sizes[axis] && b_sizes[axis] > 0;
        require!(fits, "{a_sizes:?} cannot be multiplied by {b_sizes:?}");
        let sizes = [broadcast(&a_sizes[..axis], &b_sizes[..axis])?, vec![a_sizes[axis], b_sizes[axis + 1]]];
        self.add(Op::MatMul { alpha: 1.0 }, vec![a, b], sizes.concat(), Clamp::NONE)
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
        if count == 0 {
            // It has no value to compute, and a concatenation leaves it out.
            return Ok(self.add_constant(Tensor::new(&sizes, [], self.integer(input).is_some())));
        }
        if is_whole_axis { Ok(input) } else { self.view(View::Slice { axis, first, step }, input, sizes) }
    }

    /// The caller has checked that all indices are in range.
    pub fn gather(&mut self, input: Id, axis: usize, indices: &[usize]) -> Result<Id> {
        let ranges = indices.chunk_by(|&x, &y| x + 1 == y).map(|range| (range[0], range.len()));
        if ranges.clone().count() > MAX_SLICED_RANGES {
            let column = Tensor::new(&[indices.len(), 1], indices.iter().map(|&index| index as f64), true);
            let column = self.add_constant(column);
            return self.look_up(input, axis, column, None);
        }
        let ranges = ranges.chain(indices.is_empty().then_some((0, 0)));
        let parts =
            ranges.map(|(first, count)| self.slice(input, axis, first, count, 1)).collect::<Result<_>>()?;
        self.concat(parts, axis)
    }

    /// Adds an `Op::Gather`. Any indices that are known are checked.
    pub fn look_up(&mut self, input: Id, axis: usize, indices: Id, weights: Option<Id>) -> Result<Id> {
        let (indices, mut sizes) = (self.convert(indices, Some(Integer::I32))?, self.sizes(input).to_vec());
        require!(sizes[axis] > 0, "a tensor of {sizes:?} is empty");
        for index in self.known(indices).map(Tensor::values).unwrap_or_default() {
            resolve_index(index as i64, sizes[axis], "index")?;
        }
        sizes[axis] = self.sizes(indices)[0];
        self.add(
            Op::Gather { axis },
            [input, indices].into_iter().chain(weights).collect(),
            sizes,
            Clamp::NONE,
        )
    }
}

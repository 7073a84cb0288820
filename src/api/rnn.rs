//! Recurrent networks: plan, bind, run.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::network::{BoundTensor, check_tensors};
use super::{Binding, Device, Float, Stream};
use crate::backend::{Buffer, Queue};
use crate::error::{Error, Result};
use crate::exec::Executable;
use crate::net::{ImageLayout, LayerWeights, Program};
use crate::plan::{SequencePlan, Source, require_network_type};
use crate::problem::{Cell, Dtype, Rnn, Tensor};

/// One layer's weights in one direction, in the host's memory, with PyTorch's shapes and order of gates.
#[derive(Clone, Copy)]
pub struct RnnWeights<'a, T>(RawWeights<'a>, PhantomData<T>);

/// `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`.
pub type RawWeights<'a> = [Option<&'a [u8]>; 4];

/// How one device computes an [`Rnn`] in the type `T`, for a batch of sequences. It holds no address and never changes.
///
/// ```
/// # use wavefill::{Cell, Device, Rnn, RnnBuffers, RnnPlan, RnnWeights};
/// # let device = Device::open("auto")?;
/// # let stream = device.stream()?;
/// // One ReLU unit that adds up its inputs, fed three steps of one sequence at a time.
/// let plan = RnnPlan::<f32>::new(&device, &Rnn::new(Cell::Relu, 1, 1), &[RnnWeights::new(&[1.0], &[1.0])], 3, 1)?;
/// let (input, output, state) = (stream.upload(&[1.0, 2.0, 3.0])?, stream.zeros(3)?, stream.zeros(1)?);
/// let binding = plan.bind(&stream, &RnnBuffers::new(&input, &output).h_0(&state).h_n(&state))?;
/// binding.run()?;
/// binding.run()?;
/// assert_eq!(stream.download(&output)?, [7.0, 9.0, 12.0]);
/// # Ok::<(), wavefill::Error>(())
/// ```
#[derive(Clone)]
pub struct RnnPlan<T>(RawPlan, PhantomData<T>);

#[derive(Clone)]
pub struct RawPlan {
    rnn: Rnn,
    program: Program,
    pub plan: SequencePlan,
    /// The shapes of the input, the output and a state.
    pub shapes: [[usize; 3]; 3],
    pub dtype: Dtype,
}

/// An [`RnnPlan`]'s memory, with PyTorch's names and shapes. A state's shape is [layers * directions, batch, hidden].
///
/// A missing initial state is zeros. A final state may be the same buffer as its initial one, so that each run
/// continues from the last.
#[derive(Clone, Debug)]
pub struct RnnBuffers<T>(RawBuffers, PhantomData<T>);

#[derive(Clone, Debug)]
pub struct RawBuffers {
    pub input: Buffer<u8>,
    pub output: Buffer<u8>,
    /// The hidden state, and the cell state.
    pub initial: [Option<Buffer<u8>>; 2],
    pub last: [Option<Buffer<u8>>; 2],
    pub lengths: Option<Buffer<i32>>,
}

impl<'a, T: Float> RnnWeights<'a, T> {
    /// Weights without biases. Each matrix has a row for every unit of every gate.
    pub fn new(weight_ih: &'a [T], weight_hh: &'a [T]) -> Self {
        let [weight_ih, weight_hh] = [weight_ih, weight_hh].map(bytemuck::cast_slice);
        Self([Some(weight_ih), Some(weight_hh), None, None], PhantomData)
    }

    /// Adds the biases. Each has a value for every unit of every gate.
    #[must_use]
    pub fn biases(mut self, bias_ih: &'a [T], bias_hh: &'a [T]) -> Self {
        (self.0[2], self.0[3]) = (Some(bytemuck::cast_slice(bias_ih)), Some(bytemuck::cast_slice(bias_hh)));
        self
    }
}

impl<T: Float> RnnBuffers<T> {
    /// The output has the last layer's hidden state at each step.
    pub fn new(input: &Buffer<T>, output: &Buffer<T>) -> Self {
        let (initial, last, lengths) = Default::default();
        Self(RawBuffers { input: input.bytes(), output: output.bytes(), initial, last, lengths }, PhantomData)
    }

    /// The initial hidden state.
    #[must_use]
    pub fn h_0(mut self, state: &Buffer<T>) -> Self {
        self.0.initial[0] = Some(state.bytes());
        self
    }

    /// An LSTM's initial cell state.
    #[must_use]
    pub fn c_0(mut self, state: &Buffer<T>) -> Self {
        self.0.initial[1] = Some(state.bytes());
        self
    }

    /// The final hidden state.
    #[must_use]
    pub fn h_n(mut self, state: &Buffer<T>) -> Self {
        self.0.last[0] = Some(state.bytes());
        self
    }

    /// An LSTM's final cell state.
    #[must_use]
    pub fn c_n(mut self, state: &Buffer<T>) -> Self {
        self.0.last[1] = Some(state.bytes());
        self
    }

    /// Each sequence's length, which need not be sorted. Each run starts by copying them, and clamps them to 0 and the
    /// plan's steps. Past a sequence's end, its outputs are zeros and its inputs have no effect.
    #[must_use]
    pub fn lengths(mut self, lengths: &Buffer<i32>) -> Self {
        self.0.lengths = Some(lengths.clone());
        self
    }
}

impl<T: Float> RnnPlan<T> {
    /// `weights` has each layer's forward set, and then any backward set. They are copied. It does not use the device.
    pub fn new(
        device: &Device,
        rnn: &Rnn,
        weights: &[RnnWeights<T>],
        steps: usize,
        batch: usize,
    ) -> Result<Self> {
        let weights = Vec::from_iter(weights.iter().map(|set| set.0));
        Ok(Self(RawPlan::new(device, T::DTYPE, rnn, &weights, [steps, batch])?, PhantomData))
    }

    /// Where its launches' choices came from. [`Device::tuning_status`] names the file.
    pub fn source(&self) -> Source {
        self.0.plan.source()
    }

    /// Uploads the weights, allocates the layers' memory, and waits for the stream. It may write the outputs, but leaves
    /// the initial state as it was.
    ///
    /// Each buffer is exactly its tensor's size, and all but the lengths are 16-byte aligned.
    ///
    /// If a run's blocks ever time out waiting for each other, the binding's next run fails, as does the stream's next download
    /// or synchronisation.
    pub fn bind(&self, stream: &Stream, buffers: &RnnBuffers<T>) -> Result<Binding> {
        self.0.bind(&stream.0, &buffers.0)
    }
}

/// The number of elements in each of the `RawWeights` at this index of the list. `rnn` has been checked.
pub fn weight_counts(rnn: &Rnn, index: usize) -> [usize; 4] {
    [rnn.input_size(index / rnn.directions()), rnn.hidden, 1, 1]
        .map(|width| rnn.weight_rows().saturating_mul(width))
}

impl RawPlan {
    pub fn new(
        device: &Device,
        dtype: Dtype,
        rnn: &Rnn,
        weights: &[RawWeights],
        [steps, batch]: [usize; 2],
    ) -> Result<Self> {
        require_network_type(dtype).and(rnn.check(steps, batch))?;
        let (directions, sets, given) = (rnn.directions(), rnn.layers * rnn.directions(), weights.len());
        if sets != given {
            return Err(Error::Invalid(format!(
                "it needs {sets} sets of weights, one for each layer and direction, and {given} were given"
            )));
        }
        let of_layer = |(layer, both): (usize, &[RawWeights])| {
            let joined = |which: usize| {
                let (count, mut bytes) = (weight_counts(rnn, layer * directions)[which], Vec::new());
                for (set, suffix) in both.iter().zip(["", "_reverse"]) {
                    let name = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"][which];
                    let len = set[which].map_or(0, <[u8]>::len) / dtype.bytes();
                    match set[which] {
                        Some(given) if len == count => bytes.extend(given),
                        // A missing bias is zeros.
                        None if which >= 2 => bytes.resize(bytes.len() + count * dtype.bytes(), 0),
                        _ => {
                            let why =
                                format!("{name}_l{layer}{suffix} needs {count} elements, and has {len}");
                            return Err(Error::Invalid(why));
                        }
                    }
                }
                let rows = rnn.weight_rows();
                Ok(Tensor::of_bytes(&[directions * rows, count / rows], bytes.into(), dtype))
            };
            let (input, recurrent) = (joined(0)?, joined(1)?);
            Ok(LayerWeights { input, recurrent, biases: [joined(2)?.values(), joined(3)?.values()] })
        };
        let layers = weights.chunks(directions).enumerate().map(of_layer).collect::<Result<Vec<_>>>()?;
        let graph = rnn.graph(&layers, [steps, batch], None)?;
        let shapes = [graph.inputs[0], graph.outputs[0], graph.inputs[1]]
            .map(|id| std::array::from_fn(|axis| graph.sizes(id)[axis]));
        let program = graph.lower(ImageLayout::Vectorized, dtype)?;
        Ok(Self { rnn: *rnn, plan: program.plan(device.planner())?, program, shapes, dtype })
    }

    pub fn bind(&self, queue: &Arc<Queue>, buffers: &RawBuffers) -> Result<Binding> {
        let RawBuffers { input, output, initial, last, lengths } = buffers;
        let [input_shape, output_shape, state_shape @ [_, batch, _]] = &self.shapes;
        if self.rnn.cell != Cell::Lstm && (initial[1].is_some() || last[1].is_some()) {
            return Err(Error::Invalid("only an LSTM has a cell state".into()));
        }
        let reads = |name: &str, buffer, shape| BoundTensor {
            name: name.into(),
            buffer,
            shape,
            is_written: false,
            integer: None,
        };
        let writes = |name, buffer, shape| BoundTensor { is_written: true, ..reads(name, buffer, shape) };
        let mut tensors =
            vec![reads("the input", input, input_shape), writes("the output", output, output_shape)];
        let (mut in_place, span) = (Vec::new(), |buffer: &Buffer<u8>| (buffer.as_ptr(), buffer.len()));
        for ((first, last), names) in initial.iter().zip(last).zip([["h_0", "h_n"], ["c_0", "c_n"]]) {
            match first.as_ref().filter(|first| Some(span(first)) == last.as_ref().map(span)) {
                Some(both) => in_place.push(both),
                None => tensors.extend(first.iter().map(|first| reads(names[0], first, state_shape))),
            }
            tensors.extend(last.iter().map(|last| writes(names[1], last, state_shape)));
        }
        check_tensors(&tensors, self.dtype)?;
        if let Some(lengths) = lengths {
            queue.require_on_device("the list of lengths", lengths)?;
            if lengths.len() != *batch || !lengths.as_ptr().is_aligned() || lengths.as_ptr().is_null() {
                let why = format!("a batch of {batch} needs {batch} lengths, aligned to 4 bytes");
                return Err(Error::Invalid(why));
            }
            let bytes = lengths.bytes();
            if let Some(other) = tensors.iter().find(|tensor| tensor.is_written && tensor.overlaps(&bytes)) {
                return Err(Error::Invalid(format!("{} overlaps the lengths", other.name)));
            }
        }

        queue.require_no_capture()?;
        let with_states = |first: &Buffer<u8>, states: &[Option<Buffer<u8>>]| {
            let zeros = || queue.zeros(state_shape.iter().product::<usize>() * self.dtype.bytes());
            let states =
                states[..self.rnn.cell.states()].iter().map(|state| state.clone().map_or_else(zeros, Ok));
            [Ok(first.clone())].into_iter().chain(states).collect::<Result<Vec<_>>>()
        };
        let memory =
            self.program.allocate(queue, &with_states(input, initial)?, &with_states(output, last)?)?;
        let executable =
            Executable::bind_with_lengths(&self.plan, queue, &memory.storages, lengths.as_ref())?;
        // Recording may run the network, which would advance a state that is updated in place.
        let saved = in_place.iter().map(|state| queue.download(state)).collect::<Result<Vec<_>>>()?;
        let recorded = executable.recorded();
        in_place.iter().zip(saved).try_for_each(|(state, values)| queue.write(state, &values))?;
        queue.synchronize().and(recorded).map(Binding)
    }
}

impl<T> fmt::Debug for RnnWeights<'_, T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("RnnWeights").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for RnnPlan<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("RnnPlan").field("rnn", &self.0.rnn).field("input", &self.0.shapes[0]).finish()
    }
}

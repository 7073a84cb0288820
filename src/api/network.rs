//! Whole networks: read, plan, bind, run.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use super::{Binding, Device, Float, Stream};
use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::exec::Executable;
use crate::net::{self, ImageLayout, InputSpec, Program};
use crate::plan::{SequencePlan, Source, require_network_type};
use crate::problem::{Dtype, Integer, Product};

/// A network and its weights, in the host's memory.
pub struct Model(net::Model);

/// How one device computes a [`Model`] in the type `T`, for inputs of given shapes.
///
/// In f32, a model of mixed precision keeps the type of each tensor. Otherwise `T` overrides the model's types.
///
/// It holds no address and never changes. Inputs and outputs are row-major with no gaps, as ONNX describes them.
///
/// ```no_run
/// # use wavefill::{Device, Model, Network};
/// let device = Device::open("auto")?;
/// let stream = device.stream()?;
/// let network = Network::<f32>::new(&device, &Model::open("resnet18.onnx")?, 1)?;
/// let (image, logits) = (stream.upload(&[0.5; 3 * 224 * 224])?, stream.zeros(1000)?);
/// network.bind(&stream, &[&image], &[&logits])?.run()?;
/// println!("{:?}", stream.download(&logits)?);
/// # Ok::<(), wavefill::Error>(())
/// ```
#[derive(Clone)]
pub struct Network<T> {
    program: Program,
    plan: SequencePlan,
    /// The inputs' shapes, and the outputs'.
    shapes: [Vec<Vec<usize>>; 2],
    input_types: Vec<Option<Integer>>,
    element: PhantomData<T>,
}

/// The buffer of one of a [`Network`]'s inputs, in the type that [`Network::input_types`] gives.
///
/// Arithmetic on integers is exact up to 2^24. An index that is out of range gives NaN.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Input<'a, T> {
    /// Floats, in the network's type.
    Float(&'a Buffer<T>),
    /// A byte for each element, which is 0 or 1.
    Bool(&'a Buffer<u8>),
    /// ONNX's `int32`.
    I32(&'a Buffer<i32>),
    /// ONNX's `int64`, which tokens and masks usually have.
    I64(&'a Buffer<i64>),
}

/// A caller's tensor.
pub(super) struct BoundTensor<'a> {
    pub name: String,
    pub buffer: &'a Buffer<u8>,
    pub shape: &'a [usize],
    pub is_written: bool,
    /// None for floats.
    pub integer: Option<Integer>,
}

impl BoundTensor<'_> {
    pub fn overlaps(&self, other: &Buffer<u8>) -> bool {
        let end = |buffer: &Buffer<u8>| buffer.as_ptr().wrapping_add(buffer.len());
        other.as_ptr() < end(self.buffer) && self.buffer.as_ptr() < end(other)
    }
}

/// Checks that each buffer is aligned and exactly its tensor's size, and that none that is written overlaps another.
pub(super) fn check_tensors(tensors: &[BoundTensor], dtype: Dtype) -> Result<()> {
    for (index, tensor @ BoundTensor { name, buffer, shape, is_written, integer }) in
        tensors.iter().enumerate()
    {
        let (len, start) =
            (buffer.len() / integer.map_or(dtype.bytes(), Integer::bytes), buffer.as_ptr().addr());
        let clashes =
            |other: &&BoundTensor| (*is_written || other.is_written) && tensor.overlaps(other.buffer);
        let fault = match tensors[..index].iter().find(clashes) {
            _ if len != shape.iter().product::<usize>() => {
                format!("is {shape:?}, and its buffer has {len} elements")
            }
            _ if start == 0 || start % 16 != 0 => "is null, or does not start on 16 bytes".into(),
            Some(other) => format!("overlaps another buffer, {}", other.name),
            None => continue,
        };
        return Err(Error::Invalid(format!("{name} {fault}")));
    }
    Ok(())
}

impl Model {
    /// Reads an ONNX file, and any external data beside it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        net::Model::open(path.as_ref()).map(Self).map_err(|error| error.with_context(path.as_ref().display()))
    }

    /// Reads the contents of an ONNX file that has no external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        net::Model::from_bytes(bytes.into()).map(Self)
    }

    /// `googlenet-net` or `vgg16-net`, with seeded weights.
    pub fn built_in(name: &str) -> Result<Self> {
        net::Model::built_in(name).map(Self)
    }

    /// The inputs' names, in the order that a [`Network`] takes them.
    pub fn input_names(&self) -> Vec<&str> {
        self.0.inputs.iter().map(|port| port.name.as_str()).collect()
    }

    /// The names of the sizes that its inputs leave open, for [`Network::with_sizes`]. One that the model does not
    /// name is `INPUT.AXIS`, such as `image.2`.
    pub fn open_sizes(&self) -> Vec<String> {
        self.0.open_sizes().into_iter().collect()
    }

    /// The outputs' names, in the order that a [`Network`] writes them.
    pub fn output_names(&self) -> Vec<&str> {
        self.0.outputs.iter().map(|port| port.name.as_str()).collect()
    }

    /// Its inputs, and its outputs.
    pub(crate) fn ports(&self) -> [&[net::Port]; 2] {
        [&self.0.inputs, &self.0.outputs]
    }
}

impl<T: Float> Network<T> {
    /// Plans a model whose only dynamic size is the batch's. It does not use the device.
    pub fn new(device: &Device, model: &Model, batch: usize) -> Result<Self> {
        Self::of(device, model, &model.0.at_batch(batch)?)
    }

    /// Like [`new`](Self::new), with the other dynamic sizes given by name, such as `("sequence_length", 128)`.
    pub fn with_sizes(device: &Device, model: &Model, batch: usize, sizes: &[(&str, usize)]) -> Result<Self> {
        let open = model.open_sizes();
        if let Some((name, _)) = sizes.iter().find(|(name, _)| open.iter().all(|known| known != name)) {
            return Err(Error::Invalid(format!("no open size is named {name:?}; there are {open:?}")));
        }
        let named = Vec::from_iter(sizes.iter().map(|&(name, size)| (name.into(), size)));
        Self::of(device, model, &model.0.at_sizes(batch, &named)?)
    }

    /// Plans a model that has other dynamic sizes too, from a shape for each input.
    pub fn with_shapes(device: &Device, model: &Model, shapes: &[&[usize]]) -> Result<Self> {
        let inputs = shapes.iter().map(|shape| InputSpec { sizes: shape.to_vec(), values: None });
        Self::of(device, model, &Vec::from_iter(inputs))
    }

    fn of(device: &Device, model: &Model, inputs: &[InputSpec]) -> Result<Self> {
        require_network_type(T::DTYPE)?;
        let declared = model.0.graph(inputs, None)?;
        let graph =
            if declared.dtype() == T::DTYPE { declared } else { model.0.graph(inputs, Some(T::DTYPE))? };
        let program = graph.lower(ImageLayout::Vectorized, T::DTYPE)?;
        let shapes = [&graph.inputs, &graph.outputs]
            .map(|ids| ids.iter().map(|&id| graph.sizes(id).to_vec()).collect());
        let input_types = model.0.inputs.iter().map(|port| port.integer).collect();
        Ok(Self { plan: program.plan(device.planner())?, program, shapes, input_types, element: PhantomData })
    }

    /// Where its launches' choices came from. [`Device::tuning_status`] names the file.
    pub fn source(&self) -> Source {
        self.plan.source()
    }

    /// The inputs' shapes, in the model's order.
    pub fn input_shapes(&self) -> &[Vec<usize>] {
        &self.shapes[0]
    }

    /// The type of each input that holds integers, and None for one that holds `T`.
    pub fn input_types(&self) -> &[Option<Integer>] {
        &self.input_types
    }

    /// The outputs' shapes, in the model's order.
    pub fn output_shapes(&self) -> &[Vec<usize>] {
        &self.shapes[1]
    }

    /// Its GEMMs, with a group for each set of independent ones. The m of a convolution or dense layer is its
    /// filters, and its n the pixels of all its images.
    pub fn products(&self) -> Vec<Vec<Product>> {
        let groups = self.program.products();
        groups.map(|group| group.into_iter().map(|(_, product, _)| product).collect()).collect()
    }

    /// Packs and uploads the weights, allocates the layers' memory, and records one graph. It waits for the stream,
    /// and may run the network a few times, so the outputs' old values are lost.
    ///
    /// Each buffer is exactly its tensor's size and 16-byte aligned, and no output overlaps another buffer.
    pub fn bind(&self, stream: &Stream, inputs: &[&Buffer<T>], outputs: &[&Buffer<T>]) -> Result<Binding> {
        self.bind_inputs(stream, &Vec::from_iter(inputs.iter().map(|&buffer| Input::Float(buffer))), outputs)
    }

    /// Like [`bind`](Self::bind), for a model that also takes integers, such as tokens. Their values may change
    /// between runs.
    pub fn bind_inputs(
        &self,
        stream: &Stream,
        inputs: &[Input<T>],
        outputs: &[&Buffer<T>],
    ) -> Result<Binding> {
        let untyped = |input: &Input<T>| match input {
            Input::Float(buffer) => (buffer.bytes(), None),
            Input::Bool(buffer) => (buffer.bytes(), Some(Integer::Bool)),
            Input::I32(buffer) => (buffer.bytes(), Some(Integer::I32)),
            Input::I64(buffer) => (buffer.bytes(), Some(Integer::I64)),
        };
        let (inputs, types): (Vec<_>, Vec<_>) = inputs.iter().map(untyped).unzip();
        let variant =
            |integer: &Option<Integer>| integer.map_or("Float".into(), |integer| format!("{integer:?}"));
        if let Some((index, (declared, given))) =
            self.input_types.iter().zip(&types).enumerate().find(|(_, (declared, given))| declared != given)
        {
            let (declared, given) = (variant(declared), variant(given));
            return Err(Error::Invalid(format!(
                "input {index} takes an `Input::{declared}` by `bind_inputs`, and was given an `Input::{given}`"
            )));
        }
        let outputs = Vec::from_iter(outputs.iter().map(|buffer| buffer.bytes()));
        self.bind_bytes(stream, &inputs, &outputs)
    }

    /// Each input's buffer is taken to hold its planned type.
    pub(crate) fn bind_bytes(
        &self,
        stream: &Stream,
        inputs: &[Buffer<u8>],
        outputs: &[Buffer<u8>],
    ) -> Result<Binding> {
        let (mut tensors, roles) = (Vec::new(), [("input", inputs, false), ("output", outputs, true)]);
        for ((role, buffers, is_written), shapes) in roles.into_iter().zip(&self.shapes) {
            let (planned, given) = (shapes.len(), buffers.len());
            if planned != given {
                return Err(Error::Invalid(format!("it has {planned} {role}s, and {given} were given")));
            }
            for (index, (buffer, shape)) in buffers.iter().zip(shapes).enumerate() {
                let (name, integer) =
                    (format!("{role} {index}"), if is_written { None } else { self.input_types[index] });
                tensors.push(BoundTensor { name, buffer, shape, is_written, integer });
            }
        }
        check_tensors(&tensors, T::DTYPE)?;
        stream.0.require_no_capture()?;
        let memory = self.program.allocate(&stream.0, inputs, outputs)?;
        Ok(Binding(Executable::bind_network(&self.plan, &stream.0, &memory.storages)?.recorded()?))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (inputs, outputs) = (self.input_names(), self.output_names());
        out.debug_struct("Model").field("inputs", &inputs).field("outputs", &outputs).finish()
    }
}

impl<T> fmt::Debug for Network<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [inputs, outputs] = &self.shapes;
        out.debug_struct("Network").field("inputs", inputs).field("outputs", outputs).finish()
    }
}

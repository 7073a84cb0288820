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
use crate::problem::{Dtype, Product};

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
    element: PhantomData<T>,
}

/// A caller's tensor.
pub(super) struct BoundTensor<'a> {
    pub name: String,
    pub buffer: &'a Buffer<u8>,
    pub shape: &'a [usize],
    pub is_written: bool,
}

impl BoundTensor<'_> {
    pub fn overlaps(&self, other: &Buffer<u8>) -> bool {
        let end = |buffer: &Buffer<u8>| buffer.as_ptr().wrapping_add(buffer.len());
        other.as_ptr() < end(self.buffer) && self.buffer.as_ptr() < end(other)
    }
}

/// Checks that each buffer is aligned and exactly its tensor's size, and that none that is written overlaps another.
pub(super) fn check_tensors(tensors: &[BoundTensor], dtype: Dtype) -> Result<()> {
    for (index, tensor @ BoundTensor { name, buffer, shape, is_written }) in tensors.iter().enumerate() {
        let (len, start) = (buffer.len() / dtype.bytes(), buffer.as_ptr().addr());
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

    /// The outputs' names, in the order that a [`Network`] writes them.
    pub fn output_names(&self) -> Vec<&str> {
        self.0.outputs.iter().map(|port| port.name.as_str()).collect()
    }
}

impl<T: Float> Network<T> {
    /// Plans a model whose only dynamic size is the batch's. It does not use the device.
    pub fn new(device: &Device, model: &Model, batch: usize) -> Result<Self> {
        Self::of(device, model, &model.0.at_batch(batch)?)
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
        Ok(Self { plan: program.plan(device.planner())?, program, shapes, element: PhantomData })
    }

    /// Where its launches' choices came from. [`Device::tuning_status`] names the file.
    pub fn source(&self) -> Source {
        self.plan.source()
    }

    /// The inputs' shapes, in the model's order.
    pub fn input_shapes(&self) -> &[Vec<usize>] {
        &self.shapes[0]
    }

    /// The outputs' shapes, in the model's order.
    pub fn output_shapes(&self) -> &[Vec<usize>] {
        &self.shapes[1]
    }

    /// Its convolutions and dense layers as GEMMs, with a group for each launch that has any. Each one's m is its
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
        let [inputs, outputs] =
            [inputs, outputs].map(|buffers| Vec::from_iter(buffers.iter().map(|buffer| buffer.bytes())));
        let (mut tensors, roles) = (Vec::new(), [("input", &inputs, false), ("output", &outputs, true)]);
        for ((role, buffers, is_written), shapes) in roles.into_iter().zip(&self.shapes) {
            let (planned, given) = (shapes.len(), buffers.len());
            if planned != given {
                return Err(Error::Invalid(format!("it has {planned} {role}s, and {given} were given")));
            }
            for (index, (buffer, shape)) in buffers.iter().zip(shapes).enumerate() {
                tensors.push(BoundTensor { name: format!("{role} {index}"), buffer, shape, is_written });
            }
        }
        check_tensors(&tensors, T::DTYPE)?;
        stream.0.require_no_capture()?;
        let memory = self.program.allocate(&stream.0, &inputs, &outputs)?;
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

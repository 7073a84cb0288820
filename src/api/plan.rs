//! Plan, bind, run.

use std::fmt;
use std::marker::PhantomData;

use super::{Device, Float, OutputOf, Stream};
use crate::backend::Buffer;
use crate::error::Result;
use crate::exec::{Executable, ProblemBuffers};
use crate::plan::{self, Source};
use crate::problem::{Dtype, Operands, Product};

/// How one launch computes a group of products, with A and B of type `I` and C of type `O`.
///
/// It holds no address and never changes, so any number of threads may bind it.
#[derive(Clone, Debug)]
pub struct Plan<I, O = I>(plan::Plan, PhantomData<(I, O)>);

/// A mixture-of-experts layer, whose row counts only the device knows.
///
/// The experts take the rows of one A in turn, and write the same rows of one C. Each has its own B, and its own bias
/// if [`Product::stride_bias`] is set. Rows past the last expert's are left alone.
///
/// ```
/// # use wavefill::{Buffers, Device, ExpertsPlan, Product};
/// # let device = Device::open("auto")?;
/// # let stream = device.stream()?;
/// // Room for 5 tokens, shared among 2 experts that each map 8 features to 1.
/// let plan = ExpertsPlan::<f32>::new(&device, Product::new(5, 1, 8), 2)?;
/// let (tokens, weights) = (stream.upload(&[1.0; 5 * 8])?, stream.upload(&[[1.0; 8], [2.0; 8]].concat())?);
/// let (out, row_counts) = (stream.zeros(5)?, stream.upload(&[1, 3])?);
/// plan.bind(&stream, &Buffers::new(&tokens, &weights, &out), &row_counts)?.run()?;
/// assert_eq!(stream.download(&out)?, [8.0, 16.0, 16.0, 16.0, 0.0]);
/// # Ok::<(), wavefill::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ExpertsPlan<I, O = I>(plan::Plan, PhantomData<(I, O)>);

/// The memory of one [`Product`]. Use [`Buffer::slice`] where an operand starts within a buffer.
#[derive(Clone, Debug)]
pub struct Buffers<I, O = I>(ProblemBuffers, PhantomData<(I, O)>);

/// A plan with its operands, its stream and its workspace. It keeps all of them alive.
///
/// A graph that captured it must not be replayed once it is dropped, nor while it runs on another stream.
pub struct Binding(pub(crate) Executable);

impl<I: Float, O: OutputOf<I>> Plan<I, O> {
    /// Checks the products, and chooses each one's tile and split-K. It does not use the device.
    pub fn new(device: &Device, products: &[Product]) -> Result<Self> {
        Ok(Self(device.plan(products, I::DTYPE, O::DTYPE)?, PhantomData))
    }

    /// Where its choice of kernel and tiles came from. [`Device::tuning_status`] names the file.
    pub fn source(&self) -> Source {
        self.0.source
    }

    /// Takes one [`Buffers`] for each product. It checks that they are large enough, and that no C overlaps anything
    /// else. It queues a copy on the stream, and allocates unless a dropped binding left that stream a large enough workspace.
    pub fn bind(&self, stream: &Stream, buffers: &[Buffers<I, O>]) -> Result<Binding> {
        let problems = buffers.iter().map(|buffers| buffers.0.clone()).collect();
        Executable::bind_gemms(&self.0, &stream.0, problems, None).map(Binding)
    }
}

impl Plan<f32> {
    /// Lets products use only 11 significant bits of each operand, which is faster where the GPU has tf32.
    pub fn tf32(device: &Device, products: &[Product]) -> Result<Self> {
        Ok(Self(device.plan(products, Dtype::Tf32, Dtype::F32)?, PhantomData))
    }
}

impl<I: Float, O: OutputOf<I>> ExpertsPlan<I, O> {
    /// `layer` is row-major. Its m is the most rows that the buffers hold, and [`Product::stride_b`] goes from one
    /// expert to the next.
    pub fn new(device: &Device, layer: Product, experts: usize) -> Result<Self> {
        Ok(Self(device.plan_experts(layer, experts, I::DTYPE, O::DTYPE)?, PhantomData))
    }

    /// As [`Plan::source`]. Experts are never tuned, since their sizes change from run to run.
    pub fn source(&self) -> Source {
        self.0.source
    }

    /// As [`Plan::bind`]. Each run reads `row_counts`, one for each expert, when it executes on the device.
    /// A negative count is taken as 0, and rows past the layer's m are dropped.
    pub fn bind(
        &self,
        stream: &Stream,
        buffers: &Buffers<I, O>,
        row_counts: &Buffer<i32>,
    ) -> Result<Binding> {
        Executable::bind_gemms(&self.0, &stream.0, vec![buffers.0.clone()], Some(row_counts)).map(Binding)
    }
}

impl ExpertsPlan<f32> {
    /// As [`Plan::tf32`].
    pub fn tf32(device: &Device, layer: Product, experts: usize) -> Result<Self> {
        Ok(Self(device.plan_experts(layer, experts, Dtype::Tf32, Dtype::F32)?, PhantomData))
    }
}

impl<I: Float, O: OutputOf<I>> Buffers<I, O> {
    /// Any number of products may read the same A or B.
    pub fn new(a: &Buffer<I>, b: &Buffer<I>, c: &Buffer<O>) -> Self {
        let operands = Operands { a: a.bytes(), b: b.bytes(), c: c.bytes() };
        Self(ProblemBuffers { operands, bias: None }, PhantomData)
    }

    /// For a product that has [`Product::bias`].
    #[must_use]
    pub fn bias(self, bias: &Buffer<O>) -> Self {
        Self(ProblemBuffers { bias: Some(bias.bytes()), ..self.0 }, PhantomData)
    }
}

impl Binding {
    /// Queues the whole group or network on its stream. On a GPU it neither allocates nor waits, so a graph can capture it.
    /// On the CPU it returns when the work is done, and allocates nothing.
    pub fn run(&self) -> Result<()> {
        self.0.run()
    }
}

impl fmt::Debug for Binding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Binding").finish_non_exhaustive()
    }
}

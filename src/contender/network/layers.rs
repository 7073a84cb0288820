//! Each of a network's steps on the fastest way that MIOpen or cuDNN has for it.

use rayon::prelude::*;

use super::dnn::{Dnn, Filtering, Image, Way, Windowed};
use super::products::{Multiplication, Multiplied, Multiplier};
use super::{Workshop, epilogue};
use crate::contender::searched::least_us;
use crate::contender::{ON_PROGRESS, race};
use crate::device::{Buffer, RawStream};
use crate::error::{Error, Result};
use crate::ops::{Sequence, round_into};
use crate::problem::{Dtype, Filters, Layout, Op, Place, Pooling, Product, Slide, Step, Tensor, Window};

/// A way that wants more is left out.
const MOST_WORKSPACE_BYTES: usize = 2 << 30;
/// Enough that reading the clock is a small part of a sample.
const CALLS_PER_SAMPLE: usize = 4;

pub enum Call<'a> {
    /// With our epilogue, for a way that lacks it.
    Library(Way, Option<Sequence>),
    /// On the vendor's BLAS, which stays on the GPU's own stream.
    Dense(Multiplied<'a>),
    Ours(Sequence),
}

pub struct Chooser<'a, 'b> {
    pub workshop: &'b Workshop<'a>,
    pub dnn: &'a dyn Dnn,
    pub multiplier: &'b Multiplier<'a, 'b>,
    pub is_channels_last: bool,
    pub most_ways: usize,
    pub tolerance: f64,
    /// As many as the largest output has bytes.
    pub zeros: Buffer<u8>,
}

/// # Safety
/// The stream is alive and of the library's GPU, and the workspace is as large as the way asks, and its alone.
unsafe fn enqueue(
    dnn: &dyn Dnn,
    way: &Way,
    epilogue: Option<&Sequence>,
    stream: RawStream,
    workspace: &Buffer<u8>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        dnn.set_stream(stream)?;
        (way.enqueue)(workspace.as_ptr().cast())?;
        epilogue.filter(|_| !way.is_fused).map_or(Ok(()), |own| own.run_on(stream))
    }
}

impl Call<'_> {
    pub fn workspace_bytes(&self) -> usize {
        if let Self::Library(way, _) = self { way.workspace_bytes } else { 0 }
    }

    /// # Safety
    /// As for `enqueue`, and a dense layer's stream is the GPU's own.
    pub unsafe fn enqueue(&self, dnn: &dyn Dnn, stream: RawStream, workspace: &Buffer<u8>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Library(way, epilogue) => enqueue(dnn, way, epilogue.as_ref(), stream, workspace),
                Self::Dense(multiplied) => multiplied.call(0),
                Self::Ours(sequence) => sequence.run_on(stream),
            }
        }
    }
}

/// For each filter, its channels and in each the taps, or with channels last the other way round.
fn plain_filters(filters: &Filters, taps: usize, is_channels_last: bool, dtype: Dtype) -> Vec<u8> {
    let (depth, mut bytes) = (filters.depth(), vec![0; filters.weights.layout.len() * dtype.bytes()]);
    bytes.par_chunks_mut(depth * dtype.bytes()).enumerate().for_each_init(Vec::new, |own, (filter, to)| {
        filters.read(filter, own);
        if is_channels_last {
            *own = (0..taps).flat_map(|tap| own[tap..].iter().step_by(taps).copied()).collect();
        }
        round_into(to, own, dtype);
    });
    bytes
}

fn lacks(step: &Step, what: &str) -> Error {
    Error::Unsupported(format!("{}: the library has no {what}", step.name))
}

impl<'a> Chooser<'a, '_> {
    /// It also runs the step, so that the next is searched on its true inputs.
    pub fn choose(&self, step: &Step) -> Result<Call<'a>> {
        let call = match &step.op {
            Op::Convolution(window, filters) => self.convolution(step, window, filters)?,
            &Op::Pool(window, pooling) => Call::Library(self.pool(step, window, pooling)?, None),
            _ => Call::Ours(self.workshop.launch(vec![step.clone()])?),
        };
        let (queue, gpu) = (&self.workshop.queue, self.workshop.gpu);
        let workspace = Buffer::new(&queue.device, call.workspace_bytes())?;
        // SAFETY: the stream is the GPU's own, and freeing the workspace waits for it.
        unsafe { call.enqueue(self.dnn, gpu.stream.handle(), &workspace) }
            .map_err(|error| error.within(&step.name))?;
        ON_PROGRESS.get().inspect(|tell| tell());
        Ok(call)
    }

    fn image(&self, place: &Place) -> Result<Image> {
        let (own, mut sizes) = (place.sizes(), [1; 4]);
        let places = (0..own.len()).map(|axis| if axis < 2 { axis } else { axis + 4 - own.len() });
        places.zip(own).for_each(|(at, &size)| sizes[at] = size as i32);
        Ok(Image { sizes, at: self.workshop.memory_of(place)?.as_ptr().cast() })
    }

    fn windowed(&self, step: &Step, window: Window) -> Result<Windowed> {
        let (input, output) = (self.image(&step.inputs[0])?, self.image(&step.output)?);
        Ok(Windowed {
            dtype: self.workshop.program.dtype,
            is_channels_last: self.is_channels_last,
            input,
            output,
            window,
        })
    }

    /// They pad both sides alike, and give as many outputs as they are asked for.
    fn pool(&self, step: &Step, window: Window, pooling: Pooling) -> Result<Way> {
        let is_padded = window.0.iter().any(|own| own.padding != [0; 2]);
        let counts_padding = is_padded && pooling == Pooling::Mean { counts_padding: true };
        let is_odd = |own: &Slide| {
            own.dilation > 1 || (counts_padding && own.overhang() > own.padding[0].min(own.padding[1]))
        };
        if window.0.iter().any(is_odd) {
            return Err(lacks(step, "such pool"));
        }
        let pooling = if pooling == Pooling::Max { pooling } else { Pooling::Mean { counts_padding } };
        // SAFETY: the workshop keeps the tensors.
        unsafe { self.dnn.pool(&self.windowed(step, window)?, pooling) }
    }

    fn convolution(&self, step: &Step, window: &Window, filters: &Filters) -> Result<Call<'a>> {
        let (workshop, count) = (self.workshop, filters.count());
        let bytes = plain_filters(filters, window.taps(), self.is_channels_last, workshop.program.dtype);
        let sizes = [count, filters.depth() / window.taps(), window.0[0].taps, window.0[1].taps];
        let weights = workshop.store(workshop.queue.upload(&bytes)?, Layout::dense(&sizes));
        if window.is_whole() && filters.groups == 1 {
            let product = Product::new(step.output.sizes()[0], count, filters.depth()).trans_b(true);
            let (a, b) = (workshop.memory_of(&step.inputs[0])?, workshop.memory_of(&weights)?);
            return Multiplied::new(workshop, &[Multiplication { step, product, a, b }], self.multiplier)
                .map(Call::Dense);
        }
        let evenly =
            |own: &Slide| Slide { padding: [own.padding[0]; 2], ..*own }.checked().map(|own| own.outputs());
        if window.0.iter().any(|own| evenly(own) != Ok(own.outputs())) {
            return Err(lacks(step, "padding that differs between the sides"));
        }
        let (bias, residual) =
            (workshop.bias_of(step)?, step.inputs.get(1).map(|own| workshop.memory_of(own)).transpose()?);
        let filtering = Filtering {
            weights: self.image(&weights)?,
            groups: filters.groups as i32,
            bias: Image { sizes: [1, count as i32, 1, 1], ..self.image(&bias)? },
            added: residual.as_ref().unwrap_or(&self.zeros).as_ptr().cast(),
            has_residual: residual.is_some(),
            clamp: step.clamp,
        };
        let epilogue = epilogue(step, bias).map(|own| workshop.launch(vec![own])).transpose()?;
        // SAFETY: the stream is the GPU's own, and the workshop keeps the tensors.
        let ways = unsafe {
            self.dnn.set_stream(workshop.gpu.stream.handle())?;
            self.dnn.convolutions(&self.windowed(step, *window)?, &filtering)
        };
        let way = self.fastest(step, ways.map_err(|error| error.within(&step.name))?, epilogue.as_ref())?;
        Ok(Call::Library(way, epilogue))
    }

    /// A way can be fast because it is inexact, and must not cost the library its row.
    fn fastest(&self, step: &Step, mut ways: Vec<Way>, epilogue: Option<&Sequence>) -> Result<Way> {
        let (Workshop { queue, gpu, .. }, dtype) = (self.workshop, self.workshop.program.dtype);
        ways.retain(|way| way.workspace_bytes <= MOST_WORKSPACE_BYTES);
        let workspace =
            Buffer::new(&queue.device, ways.iter().map(|way| way.workspace_bytes).max().unwrap_or(0))?;
        // SAFETY: the stream is the GPU's own, and freeing the workspace waits for it.
        let run = |way: &Way| unsafe { enqueue(self.dnn, way, epilogue, gpu.stream.handle(), &workspace) };
        let (len, poison) = (step.output.layout.len(), Tensor::scalar(f64::NAN));
        let (output, poison) = (
            self.workshop.memory_of(&step.output)?.slice(..len * dtype.bytes())?,
            poison.broadcast(&[len]).to_bytes(dtype),
        );
        let (mut usual, mut sound) = (None::<Vec<f64>>, Vec::new());
        for way in ways {
            queue.write(&output, &poison)?;
            if sound.len() == self.most_ways || run(&way).inspect_err(|_| gpu.runtime.forget_error()).is_err()
            {
                continue;
            }
            let own = Tensor::of_bytes(&[len], queue.download(&output)?.into(), dtype).values();
            let slack = usual.iter().flatten().fold(0f64, |top, x| top.max(x.abs())) * self.tolerance;
            if usual.as_ref().is_none_or(|usual| own.iter().zip(usual).all(|(x, y)| (x - y).abs() <= slack)) {
                usual.get_or_insert(own);
                sound.push(way);
            }
        }
        let events = [gpu.new_timing_event()?, gpu.new_timing_event()?];
        let time = |way: &Way, samples| {
            least_us(gpu, &events, samples, || run(way), || (0..CALLS_PER_SAMPLE).try_for_each(|_| run(way)))
        };
        race(sound, time)?.ok_or_else(|| lacks(step, &format!("{dtype} kernel for it")))
    }
}

//! Each of a network's steps on the fastest way that MIOpen or cuDNN has for it.

use std::rc::Rc;

use rayon::prelude::*;

use super::dnn::{Dnn, Filtering, Image, Way, Windowed};
use super::products::{Multiplication, Multiplied, Multiplier};
use super::{FallbackExecutor, epilogue, has_epilogue};
use crate::backend::{Buffer, RawStream};
use crate::error::{Error, Result};
use crate::exec::{Executable, round_into};
use crate::harness::implementation::stopwatch::{CALLS_PER_SAMPLE, Stopwatch};
use crate::harness::implementation::{FirstRefusal, ON_PROGRESS, successive_halving};
use crate::net::Style;
use crate::problem::{ConvAxis, Dtype, Filters, Layout, Op, Place, Pooling, Product, Step, Tensor, Window};

/// A way that wants more is left out.
const MOST_WORKSPACE_BYTES: usize = 2 << 30;

pub enum Call<'a> {
    LoadedLibrary(Surrounded),
    /// On the vendor's BLAS, which stays on the GPU's own stream.
    Dense(Multiplied<'a>),
    Ours(Executable),
}

/// A library's way, with our kernels for what it leaves undone.
pub struct Surrounded {
    padding: Option<Rc<Executable>>,
    pub way: Way,
    /// The epilogue, or the copy into a concatenation, or both in one pass.
    finish: Option<Rc<Executable>>,
}

pub struct Chooser<'a, 'b> {
    pub fallback: &'b FallbackExecutor<'a>,
    pub dnn: &'a dyn Dnn,
    /// For dense layers.
    pub multipliers: &'b [Multiplier<'a, 'b>],
    pub is_channels_last: bool,
    pub most_ways: usize,
    pub tolerance: f64,
    /// As many as the largest output has bytes.
    pub zeros: Buffer<u8>,
}

impl Surrounded {
    /// # Safety
    /// The stream is alive and of the library's GPU, and the workspace is as large as the way asks, and its alone.
    unsafe fn enqueue(&self, dnn: &dyn Dnn, stream: RawStream, workspace: &Buffer<u8>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.padding.iter().try_for_each(|own| own.run_on(stream))?;
            dnn.set_stream(stream)?;
            (self.way.enqueue)(workspace.as_ptr().cast())?;
            self.finish.iter().try_for_each(|own| own.run_on(stream))
        }
    }
}

impl Call<'_> {
    pub fn workspace_bytes(&self) -> usize {
        if let Self::LoadedLibrary(own) = self { own.way.workspace_bytes } else { 0 }
    }

    /// # Safety
    /// As for `Surrounded::enqueue`, and a dense layer's stream is the GPU's own.
    pub unsafe fn enqueue(&self, dnn: &dyn Dnn, stream: RawStream, workspace: &Buffer<u8>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::LoadedLibrary(own) => own.enqueue(dnn, stream, workspace),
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

/// Those that it lacks come after the channels.
fn four_axes(own: &[usize], missing: usize) -> [i32; 4] {
    let all = [&own[..2], &vec![missing; 4 - own.len()], &own[2..]].concat();
    std::array::from_fn(|axis| all[axis] as i32)
}

fn lacks(step: &Step, what: &str) -> Error {
    Error::Unsupported(format!("{}: the library has no {what}", step.name))
}

impl<'a> Chooser<'a, '_> {
    /// It also runs the step, so that the next is searched on its true inputs.
    pub fn choose(&self, step: &Step) -> Result<Call<'a>> {
        let call = match &step.op {
            Op::Convolution(window, filters) => self.run(self.convolution(step, window, filters)?),
            &Op::Pool(window, pooling) => {
                let alone = |way| Call::LoadedLibrary(Surrounded { padding: None, way, finish: None });
                match self.pool(step, window, pooling).map(alone).and_then(|call| self.run(call)) {
                    Err(Error::Unsupported(_)) => self.run(Call::Ours(self.fallback.pool(step)?)),
                    call => call,
                }
            }
            _ => self.run(Call::Ours(self.fallback.launch(vec![step.clone()])?)),
        };
        ON_PROGRESS.get().inspect(|tell| tell());
        call.map_err(|error| error.within(&step.name))
    }

    fn run(&self, call: Call<'a>) -> Result<Call<'a>> {
        let (queue, gpu) = (&self.fallback.queue, self.fallback.gpu());
        let workspace = Buffer::new(&queue.device, call.workspace_bytes())?;
        // SAFETY: the stream is the GPU's own, and freeing the workspace waits for it.
        let outcome = unsafe { call.enqueue(self.dnn, gpu.stream.handle(), &workspace) };
        outcome.inspect_err(|_| gpu.runtime.forget_error()).map(|()| call)
    }

    fn style(&self) -> Style {
        Style::Packed { is_channels_last: self.is_channels_last }
    }

    fn is_packed(&self, place: &Place) -> bool {
        self.style().is_image(place, self.fallback.program.dtype)
    }

    fn image(&self, place: &Place) -> Result<Image> {
        Ok(Image {
            sizes: four_axes(place.sizes(), 1),
            steps: None,
            at: self.fallback.memory_of(place)?.as_ptr().cast(),
        })
    }

    fn windowed(&self, input: &Place, output: &Place, window: Window) -> Result<Windowed> {
        let steps = Vec::from_iter(output.layout.strides.iter().map(|&step| step.max(1) as usize));
        let steps = (!self.is_packed(output)).then(|| four_axes(&steps, steps[0]));
        Ok(Windowed {
            dtype: self.fallback.program.dtype,
            is_channels_last: self.is_channels_last,
            input: self.image(input)?,
            output: Image { steps, ..self.image(output)? },
            window,
        })
    }

    /// They pad both sides alike, and give as many outputs as they are asked for.
    fn pool(&self, step: &Step, window: Window, pooling: Pooling) -> Result<Way> {
        let is_padded = window.0.iter().any(|own| own.padding != [0; 2]);
        let counts_padding = is_padded && pooling == Pooling::Mean { counts_padding: true };
        let is_odd = |own: &ConvAxis| {
            own.dilation > 1 || (counts_padding && own.overhang() > own.padding[0].min(own.padding[1]))
        };
        if window.0.iter().any(is_odd) {
            return Err(lacks(step, "such pool"));
        }
        let pooling = if pooling == Pooling::Max { pooling } else { Pooling::Mean { counts_padding } };
        // SAFETY: the workshop keeps the tensors.
        unsafe { self.dnn.pool(&self.windowed(&step.inputs[0], &step.output, window)?, pooling) }
    }

    fn convolution(&self, step: &Step, window: &Window, filters: &Filters) -> Result<Call<'a>> {
        let (fallback, count) = (self.fallback, filters.count());
        let bytes = plain_filters(filters, window.taps(), self.is_channels_last, fallback.program.dtype);
        let sizes = [count, filters.depth() / window.taps(), window.0[0].taps, window.0[1].taps];
        let weights = fallback.store(fallback.queue.upload(&bytes)?, Layout::dense(&sizes));
        if filters.is_dense(window) {
            let product = Product::new(step.output.sizes()[0], count, filters.depth()).trans_b(true);
            let (a, b) = (fallback.memory_of(&step.inputs[0])?, fallback.memory_of(&weights)?);
            return self.dense(Multiplication { step, product, a, b });
        }
        let (input, window, padding) = self.evenly_padded(step, *window)?;
        let (bias, residual) =
            (fallback.bias_of(step)?, step.inputs.get(1).map(|own| fallback.memory_of(own)).transpose()?);
        let filtering = Filtering {
            weights: self.image(&weights)?,
            groups: filters.groups as i32,
            bias: Image { sizes: [1, count as i32, 1, 1], ..self.image(&bias)? },
            added: residual.as_ref().unwrap_or(&self.zeros).as_ptr().cast(),
            has_residual: residual.is_some(),
            clamp: step.clamp,
        };
        let ways_into = |sums: &Place| -> Result<Vec<Call<'a>>> {
            let launch =
                |own: Option<Step>| own.map(|own| fallback.launch(vec![own]).map(Rc::new)).transpose();
            let copy = launch(
                (!sums.is_same_as(&step.output))
                    .then(|| Step::copy(step.name.clone(), sums.clone(), step.output.clone())),
            )?;
            let epilogue = launch(has_epilogue(step).then(|| epilogue(step, sums, bias.clone())))?;
            // SAFETY: the stream is the GPU's own, and the workshop keeps the tensors.
            let ways = unsafe {
                self.dnn.set_stream(fallback.gpu().stream.handle())?;
                self.dnn.convolutions(&self.windowed(&input, sums, window)?, &filtering)
            };
            let surround = |way: Way| {
                let finish = epilogue.clone().filter(|_| !way.is_fused).or(copy.clone());
                Call::LoadedLibrary(Surrounded { padding: padding.clone(), way, finish })
            };
            Ok(ways.map_err(|error| error.within(&step.name))?.into_iter().map(surround).collect())
        };
        let ways = if self.is_packed(&step.output) {
            vec![ways_into(&step.output)?]
        } else {
            // A residual would have to have the same gaps.
            let direct = residual.is_none().then(|| ways_into(&step.output).ok()).flatten();
            vec![ways_into(&fallback.image(self.style(), step.output.sizes())?)?, direct.unwrap_or_default()]
        };
        self.fastest(step, ways)
    }

    fn dense(&self, only: Multiplication) -> Result<Call<'a>> {
        let (step, all, mut refusal, mut lists) = (only.step, [only], FirstRefusal::default(), Vec::new());
        for multiplier in self.multipliers {
            let multiplied = refusal.sift(Multiplied::new(self.fallback, &all, multiplier))?;
            lists.extend(multiplied.map(|own| vec![Call::Dense(own)]));
        }
        self.fastest(step, refusal.unless_any(lists)?)
    }

    /// The libraries pad both sides alike. Where that gives another output, a launch of ours pads the input.
    fn evenly_padded(&self, step: &Step, window: Window) -> Result<(Place, Window, Option<Rc<Executable>>)> {
        let evenly = |own: &ConvAxis| {
            ConvAxis { padding: [own.padding[0]; 2], ..*own }.checked().map(|own| own.outputs())
        };
        let input = &step.inputs[0];
        if window.0.iter().all(|own| evenly(own) == Ok(own.outputs())) {
            return Ok((input.clone(), window, None));
        }
        let (mut sizes, mut before) = (input.sizes().to_vec(), vec![0; input.sizes().len()]);
        for (axis, slide) in (2..sizes.len()).rev().zip(window.0.iter().rev()) {
            (sizes[axis], before[axis]) = (slide.padded(), slide.padding[0]);
        }
        let padded = self.fallback.image(self.style(), &sizes)?;
        let pad = Step {
            op: Op::Pad { before, fill: 0.0 },
            ..Step::copy(step.name.clone(), input.clone(), padded.clone())
        };
        let bare = Window(window.0.map(|own| ConvAxis { inputs: own.padded(), padding: [0; 2], ..own }));
        Ok((padded, bare, Some(self.fallback.launch(vec![pad])?.into())))
    }

    /// Among the first `most_ways` of each list. A way can be fast because it is inexact, and must not cost the
    /// library its row.
    fn fastest(&self, step: &Step, lists: Vec<Vec<Call<'a>>>) -> Result<Call<'a>> {
        let (fallback @ FallbackExecutor { queue, .. }, gpu) = (self.fallback, self.fallback.gpu());
        let dtype = fallback.program.dtype;
        let needs = lists.iter().flatten().map(Call::workspace_bytes);
        let workspace = Buffer::new(
            &queue.device,
            needs.filter(|&bytes| bytes <= MOST_WORKSPACE_BYTES).max().unwrap_or(0),
        )?;
        // SAFETY: the stream is the GPU's own, only ways that fit the workspace are run, and freeing it waits.
        let run = |own: &Call| unsafe { own.enqueue(self.dnn, gpu.stream.handle(), &workspace) };
        let nan =
            fallback.store(queue.upload(&Tensor::scalar(f64::NAN).to_bytes(dtype))?, Layout::dense(&[]));
        let poison = fallback.launch(vec![Step::copy(step.name.clone(), nan, step.output.clone())])?;
        let layout = Layout { offset: 0, ..step.output.layout.clone() };
        let output = fallback.memory_of(&step.output)?.slice(..layout.reach().len() * dtype.bytes())?;
        let (mut usual, mut sound) = (None::<Vec<f64>>, Vec::new());
        for list in lists {
            let most = sound.len().saturating_add(self.most_ways);
            for way in list.into_iter().filter(|own| own.workspace_bytes() <= workspace.len()) {
                poison.run()?;
                if sound.len() == most || run(&way).inspect_err(|_| gpu.runtime.forget_error()).is_err() {
                    continue;
                }
                let all = Tensor::of_bytes(&[layout.reach().len()], queue.download(&output)?.into(), dtype);
                let own = all.with(layout.clone()).values();
                let slack = usual.iter().flatten().fold(0f64, |top, x| top.max(x.abs())) * self.tolerance;
                if usual
                    .as_ref()
                    .is_none_or(|usual| own.iter().zip(usual).all(|(x, y)| (x - y).abs() <= slack))
                {
                    usual.get_or_insert(own);
                    sound.push(way);
                }
            }
        }
        let stopwatch = Stopwatch::new(gpu)?;
        let time = |way: &Call, samples| {
            stopwatch.least_us(gpu, samples, || run(way), || (0..CALLS_PER_SAMPLE).try_for_each(|_| run(way)))
        };
        successive_halving(sound, time)?.ok_or_else(|| lacks(step, &format!("{dtype} kernel for it")))
    }
}

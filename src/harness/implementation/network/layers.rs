//! Chooses the fastest of MIOpen's or cuDNN's algorithms for each step of a network.

use std::rc::Rc;

use rayon::prelude::*;

use super::dnn::{Algorithm, ConvOperands, Dnn, Tensor4d, WindowedLayer};
use super::expected_output::ExpectedOutput;
use super::fallback::{FallbackExecutor, epilogue, has_epilogue, library_clamp};
use super::on_gemms::{ConvGemm, GemmLibrary, PreparedConvs};
use crate::backend::{Buffer, RawStream};
use crate::error::{Error, Result};
use crate::exec::{Executable, round_into};
use crate::harness::implementation::event_timer::{CALLS_PER_SAMPLE, EventTimer};
use crate::harness::implementation::{FirstUnsupported, report_progress, successive_halving};
use crate::net::ImageLayout;
use crate::problem::{
    ConvAxis, Dtype, Filters, Layout, Op, Placement, Pooling, Product, Step, Tensor, Window,
};

/// Algorithms that need a larger workspace are left out.
const MAX_WORKSPACE_BYTES: usize = 2 << 30;

pub enum LayerCall<'a> {
    Dnn(WrappedAlgorithm),
    /// A dense layer on the vendor's BLAS, which always uses the main stream.
    Dense(PreparedConvs<'a>),
    Ours(Executable),
}

/// A library's algorithm, with our kernels before and after it for what it leaves undone.
pub struct WrappedAlgorithm {
    padding: Option<Rc<Executable>>,
    pub algorithm: Algorithm,
    /// The epilogue, or the copy into a concatenation, or both in one pass.
    finish: Option<Rc<Executable>>,
}

pub struct Chooser<'a, 'b> {
    pub fallback: &'b FallbackExecutor<'a>,
    pub dnn: &'a dyn Dnn,
    /// The libraries to try for dense layers.
    pub gemm_libraries: &'b [GemmLibrary<'b>],
    pub is_channels_last: bool,
    pub max_algorithms: usize,
    pub tolerance: f64,
    /// A buffer of zeros as large as the largest output.
    pub zeros: Buffer<u8>,
}

impl WrappedAlgorithm {
    /// # Safety
    /// The stream is alive and on the library's GPU. The workspace is large enough, and nothing else is using it.
    unsafe fn enqueue(&self, dnn: &dyn Dnn, stream: RawStream, workspace: &Buffer<u8>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.padding.iter().try_for_each(|padding| padding.run_on(stream))?;
            dnn.set_stream(stream)?;
            (self.algorithm.enqueue)(workspace.as_ptr().cast())?;
            self.finish.iter().try_for_each(|finish| finish.run_on(stream))
        }
    }
}

impl LayerCall<'_> {
    pub fn workspace_bytes(&self) -> usize {
        if let Self::Dnn(wrapped) = self { wrapped.algorithm.workspace_bytes } else { 0 }
    }

    /// # Safety
    /// As for `WrappedAlgorithm::enqueue`, and a dense layer's stream is the main stream.
    pub unsafe fn enqueue(&self, dnn: &dyn Dnn, stream: RawStream, workspace: &Buffer<u8>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Dnn(wrapped) => wrapped.enqueue(dnn, stream, workspace),
                Self::Dense(convs) => convs.call(0),
                Self::Ours(executable) => executable.run_on(stream),
            }
        }
    }
}

/// The filters in KCRS order, or in KRSC order if channels are last.
fn plain_filters(filters: &Filters, taps: usize, is_channels_last: bool, dtype: Dtype) -> Vec<u8> {
    let (k, mut bytes) =
        (filters.weights_per_filter(), vec![0; filters.weights.layout.len() * dtype.bytes()]);
    let rows = bytes.par_chunks_mut(k * dtype.bytes()).enumerate();
    rows.for_each_init(Vec::new, |weights, (filter, to)| {
        filters.read(filter, weights);
        if is_channels_last {
            *weights = (0..taps).flat_map(|tap| weights[tap..].iter().step_by(taps).copied()).collect();
        }
        round_into(to, weights, dtype);
    });
    bytes
}

/// Extends a list to four axes, by inserting `missing` after the channels.
fn four_axes(axes: &[usize], missing: usize) -> [i32; 4] {
    let all = [&axes[..2], &vec![missing; 4 - axes.len()], &axes[2..]].concat();
    std::array::from_fn(|axis| all[axis] as i32)
}

fn lacks(step: &Step, what: &str) -> Error {
    Error::Unsupported(format!("{}: the library has no {what}", step.name))
}

impl<'a> Chooser<'a, '_> {
    /// Chooses a call for the step and runs it, so that the next step is searched on its real inputs.
    pub fn choose(&self, step: &Step) -> Result<LayerCall<'a>> {
        let call = match &step.op {
            Op::Convolution(window, filters) => self.run(self.convolution(step, window, filters)?),
            &Op::Pool(window, pooling) => {
                let unwrapped =
                    |algorithm| LayerCall::Dnn(WrappedAlgorithm { padding: None, algorithm, finish: None });
                match self.pool(step, window, pooling).map(unwrapped).and_then(|call| self.run(call)) {
                    Err(Error::Unsupported(_)) => self.run(LayerCall::Ours(self.fallback.pool(step)?)),
                    call => call,
                }
            }
            _ => self.run(LayerCall::Ours(self.fallback.launch(vec![step.clone()])?)),
        };
        report_progress();
        call.map_err(|error| error.with_context(&step.name))
    }

    fn run(&self, call: LayerCall<'a>) -> Result<LayerCall<'a>> {
        let (queue, gpu) = (&self.fallback.queue, self.fallback.gpu());
        let workspace = Buffer::new(&queue.device, call.workspace_bytes())?;
        // SAFETY: the stream is the main stream, and freeing the workspace waits for it.
        let outcome = unsafe { call.enqueue(self.dnn, gpu.stream.handle(), &workspace) };
        outcome.inspect_err(|_| gpu.runtime.forget_error()).map(|()| call)
    }

    fn image_layout(&self) -> ImageLayout {
        ImageLayout::Packed { is_channels_last: self.is_channels_last }
    }

    fn is_packed(&self, place: &Placement) -> bool {
        self.image_layout().is_image(place, self.fallback.program.dtype)
    }

    fn image(&self, place: &Placement) -> Result<Tensor4d> {
        Ok(Tensor4d {
            sizes: four_axes(place.sizes(), 1),
            strides: None,
            data: self.fallback.memory_of(place)?.as_ptr().cast(),
        })
    }

    fn windowed_layer(&self, input: &Placement, output: &Placement, window: Window) -> Result<WindowedLayer> {
        let strides = Vec::from_iter(output.layout.strides.iter().map(|&stride| stride.max(1) as usize));
        let strides = (!self.is_packed(output)).then(|| four_axes(&strides, strides[0]));
        Ok(WindowedLayer {
            dtype: self.fallback.program.dtype,
            is_channels_last: self.is_channels_last,
            input: self.image(input)?,
            output: Tensor4d { strides, ..self.image(output)? },
            window,
        })
    }

    /// The libraries pad both sides equally, and write as many outputs as the output tensor has.
    fn pool(&self, step: &Step, window: Window, pooling: Pooling) -> Result<Algorithm> {
        let is_padded = window.0.iter().any(|axis| axis.padding != [0; 2]);
        let counts_padding = is_padded && pooling == Pooling::Mean { counts_padding: true };
        let is_unsupported = |axis: &ConvAxis| {
            axis.dilation > 1 || (counts_padding && axis.overhang() > axis.padding[0].min(axis.padding[1]))
        };
        if window.0.iter().any(is_unsupported) {
            return Err(lacks(step, "such pool"));
        }
        let pooling = if pooling == Pooling::Max { pooling } else { Pooling::Mean { counts_padding } };
        // SAFETY: `fallback` keeps the tensors alive.
        unsafe { self.dnn.pool(&self.windowed_layer(&step.inputs[0], &step.output, window)?, pooling) }
    }

    fn convolution(&self, step: &Step, window: &Window, filters: &Filters) -> Result<LayerCall<'a>> {
        let (fallback, count) = (self.fallback, filters.count());
        let bytes = plain_filters(filters, window.taps(), self.is_channels_last, fallback.program.dtype);
        let sizes = [count, filters.weights_per_filter() / window.taps(), window.0[0].taps, window.0[1].taps];
        let weights = fallback.store(fallback.queue.upload(&bytes)?, Layout::dense(&sizes));
        if filters.is_dense(window) {
            let product =
                Product::new(step.output.sizes()[0], count, filters.weights_per_filter()).trans_b(true);
            let (a, b) = (fallback.memory_of(&step.inputs[0])?, fallback.memory_of(&weights)?);
            return self.dense(ConvGemm { step, product, a, b });
        }
        let (input, window, padding) = self.evenly_padded(step, *window)?;
        let (bias, residual) =
            (fallback.bias_of(step)?, step.inputs.get(1).map(|place| fallback.memory_of(place)).transpose()?);
        let operands = ConvOperands {
            weights: self.image(&weights)?,
            groups: filters.groups as i32,
            bias: Tensor4d { sizes: [1, count as i32, 1, 1], ..self.image(&bias)? },
            residual: residual.as_ref().unwrap_or(&self.zeros).as_ptr().cast(),
            has_residual: residual.is_some(),
            clamp: library_clamp(step),
        };
        let calls_into = |sums: &Placement| -> Result<Vec<LayerCall<'a>>> {
            let launch =
                |step: Option<Step>| step.map(|step| fallback.launch(vec![step]).map(Rc::new)).transpose();
            let copy = launch(
                (!sums.is_same_as(&step.output))
                    .then(|| Step::copy(step.name.clone(), sums.clone(), step.output.clone())),
            )?;
            let epilogue = launch(has_epilogue(step).then(|| epilogue(step, sums, bias.clone())))?;
            // SAFETY: the stream is the main stream, and `fallback` keeps the tensors alive.
            let algorithms = unsafe {
                self.dnn.set_stream(fallback.gpu().stream.handle())?;
                self.dnn.convolutions(&self.windowed_layer(&input, sums, window)?, &operands)
            };
            let wrap = |algorithm: Algorithm| {
                let finish = epilogue.clone().filter(|_| !algorithm.is_fused).or(copy.clone());
                LayerCall::Dnn(WrappedAlgorithm { padding: padding.clone(), algorithm, finish })
            };
            Ok(algorithms.map_err(|error| error.with_context(&step.name))?.into_iter().map(wrap).collect())
        };
        let candidates = if self.is_packed(&step.output) {
            vec![calls_into(&step.output)?]
        } else {
            // The library can write a strided output directly, but a residual would need the same strides.
            let direct = residual.is_none().then(|| calls_into(&step.output).ok()).flatten();
            vec![
                calls_into(&fallback.image(self.image_layout(), step.output.sizes())?)?,
                direct.unwrap_or_default(),
            ]
        };
        self.fastest(step, candidates)
    }

    fn dense(&self, gemm: ConvGemm) -> Result<LayerCall<'a>> {
        let (step, gemms, mut unsupported, mut lists) =
            (gemm.step, [gemm], FirstUnsupported::default(), Vec::new());
        for library in self.gemm_libraries {
            let convs = unsupported.skip(PreparedConvs::new(self.fallback, &gemms, library))?;
            lists.extend(convs.map(|prepared| vec![LayerCall::Dense(prepared)]));
        }
        self.fastest(step, unsupported.fail_if_empty(lists)?)
    }

    /// The libraries pad both sides equally. If that would change the output's size, our kernel pads the input first.
    fn evenly_padded(
        &self,
        step: &Step,
        window: Window,
    ) -> Result<(Placement, Window, Option<Rc<Executable>>)> {
        let evenly = |axis: &ConvAxis| {
            ConvAxis { padding: [axis.padding[0]; 2], ..*axis }.checked().map(|axis| axis.outputs())
        };
        let input = &step.inputs[0];
        if window.0.iter().all(|axis| evenly(axis) == Ok(axis.outputs())) {
            return Ok((input.clone(), window, None));
        }
        let (mut sizes, mut before) = (input.sizes().to_vec(), vec![0; input.sizes().len()]);
        for (dim, axis) in (2..sizes.len()).rev().zip(window.0.iter().rev()) {
            (sizes[dim], before[dim]) = (axis.padded(), axis.padding[0]);
        }
        let padded = self.fallback.image(self.image_layout(), &sizes)?;
        let pad = Step {
            op: Op::Pad { before, fill: 0.0 },
            ..Step::copy(step.name.clone(), input.clone(), padded.clone())
        };
        let unpadded =
            Window(window.0.map(|axis| ConvAxis { inputs: axis.padded(), padding: [0; 2], ..axis }));
        Ok((padded, unpadded, Some(self.fallback.launch(vec![pad])?.into())))
    }

    /// The fastest among the first `max_algorithms` of each list. An algorithm can be fast because it is inexact, so a
    /// winner that disagrees with the library's first choice is dropped, and does not make the library fail
    /// verification. Only winners are compared, since an output can be hundreds of megabytes.
    fn fastest(&self, step: &Step, lists: Vec<Vec<LayerCall<'a>>>) -> Result<LayerCall<'a>> {
        let (fallback @ FallbackExecutor { queue, .. }, gpu) = (self.fallback, self.fallback.gpu());
        let dtype = fallback.program.dtype;
        let numbered = lists
            .into_iter()
            .enumerate()
            .flat_map(|(list, calls)| calls.into_iter().map(move |call| (list, call)));
        let mut calls =
            Vec::from_iter(numbered.filter(|(_, call)| call.workspace_bytes() <= MAX_WORKSPACE_BYTES));
        let largest = calls.iter().map(|(_, call)| call.workspace_bytes()).max().unwrap_or(0);
        let workspace = Buffer::new(&queue.device, largest)?;
        // SAFETY: the stream is the main stream, every call fits the workspace, and freeing it waits.
        let run = |call: &LayerCall| unsafe { call.enqueue(self.dnn, gpu.stream.handle(), &workspace) };
        calls.retain(|(_, call)| run(call).inspect_err(|_| gpu.runtime.forget_error()).is_ok());

        let nan =
            fallback.store(queue.upload(&Tensor::scalar(f64::NAN).to_bytes(dtype))?, Layout::dense(&[]));
        let poison = fallback.launch(vec![Step::copy(step.name.clone(), nan, step.output.clone())])?;
        let layout = Layout { offset: 0, ..step.output.layout.clone() };
        let output =
            fallback.memory_of(&step.output)?.slice(..layout.offset_range().len() * dtype.bytes())?;
        let output_of =
            |call: &LayerCall| poison.run().and_then(|()| run(call)).and_then(|()| queue.download(&output));
        let expected = loop {
            let (_, first) = calls.first().ok_or_else(|| lacks(step, &format!("{dtype} kernel for it")))?;
            match ExpectedOutput::new(output_of(first)?, &layout, dtype, self.tolerance) {
                Some(expected) => break expected,
                // None is right, and the row's verification will say so.
                None if calls.len() == 1 => return Ok(calls.remove(0).1),
                None => _ = calls.remove(0),
            }
        };

        let timer = EventTimer::new(gpu)?;
        loop {
            let is_within_limit = |&at: &usize| {
                calls[..at].iter().filter(|(list, _)| *list == calls[at].0).count() < self.max_algorithms
            };
            let time = |&at: &usize, samples| {
                let call = &calls[at].1;
                timer.min_us(gpu, samples, || run(call), || (0..CALLS_PER_SAMPLE).try_for_each(|_| run(call)))
            };
            let winner = successive_halving((0..calls.len()).filter(is_within_limit), time)?.unwrap_or(0);
            let (_, call) = calls.remove(winner);
            if winner == 0 || expected.agrees_with(&output_of(&call)?) {
                return Ok(call);
            }
        }
    }
}

//! A network on MIOpen or cuDNN: with channels first and last, each on one stream and with its branches on several.

use std::rc::Rc;

use super::dnn::Dnn;
use super::layers::{Call, Chooser};
use super::{FallbackExecutor, Multiplier, NetworkTask};
use crate::backend::Buffer;
use crate::backend::gpu::{Event, Stream};
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, FirstRefusal, PreparedCall, Site, Variants};
use crate::net::{Program, Style};
use crate::plan::Planner;
use crate::problem::{Layout, Op, Step};

/// More than any of the known networks has branches.
pub const MOST_STREAMS: usize = 8;

/// Gives the library with the handle that serves a stream. MIOpen's keeps a rocBLAS handle, whose workspace two streams
/// must not share.
type Handles<'a, 'b> = &'b dyn Fn(usize) -> Result<&'a dyn Dnn>;

struct Chosen<'a> {
    /// For each step.
    calls: Vec<Call<'a>>,
    /// For each step: its stream where branches are spread. MIOpen runs a way only on the handle that found it, so
    /// the step keeps that stream's handle on one stream too.
    streams: Vec<usize>,
    /// For each of those streams.
    handles: Vec<&'a dyn Dnn>,
    is_channels_last: bool,
    fallback: FallbackExecutor<'a>,
}

struct Branches<'a> {
    chosen: Rc<Chosen<'a>>,
    /// For each step: its stream, of which the GPU's own is the first, and an event if another stream waits for it.
    turns: Vec<(usize, Option<Event>)>,
    sides: Vec<(Stream, Event)>,
    workspaces: Vec<Buffer<u8>>,
}

/// Dense layers go to the fastest of `multipliers`.
pub fn prepare<'a>(
    task: &NetworkTask,
    (planner, site, handle_of): (&'a Planner, Site<'a>, Handles<'a, '_>),
    multipliers: &[Multiplier<'a, '_>],
    most_ways: usize,
) -> Result<Variants<'a>> {
    let choose = |is_channels_last| {
        let fallback = FallbackExecutor::new(task, Style::Packed { is_channels_last }, planner, site)?;
        if fallback.program.has_recurrence() {
            return Err(Error::Unsupported("its recurrent layers run only from a suite of RNNs".into()));
        }
        let largest =
            fallback.program.steps.iter().map(|step| step.output.layout.reach().len()).max().unwrap_or(0);
        let zeros = task.queue.zeros(largest * task.dtype.bytes())?;
        fallback.store(zeros.clone(), Layout::dense(&[]));
        let streams = streams_of(&fallback.program);
        let count = streams.iter().max().map_or(1, |last| last + 1);
        let handles = (0..count).map(handle_of).collect::<Result<Vec<_>>>()?;
        let chooser = |stream: usize| Chooser {
            fallback: &fallback,
            dnn: handles[stream],
            multipliers,
            is_channels_last,
            most_ways,
            tolerance: task.layer_tolerance,
            zeros: zeros.clone(),
        };
        let steps = fallback.program.steps.iter().zip(&streams);
        let calls = steps.map(|(step, &stream)| chooser(stream).choose(step)).collect::<Result<_>>()?;
        Ok(Rc::new(Chosen { calls, streams, handles, is_channels_last, fallback }))
    };
    let (mut variants, mut refusal) = (Variants::new(), FirstRefusal::default());
    for is_channels_last in [false, true] {
        if let Some(chosen) = refusal.sift(choose(is_channels_last))? {
            let (alone, spread) = (Branches::new(&chosen, false)?, Branches::new(&chosen, true)?);
            variants.push(Box::new(alone));
            variants.extend((!spread.sides.is_empty()).then(|| Box::new(spread) as Box<dyn PreparedCall>));
        }
        site.gpu().inspect(|gpu| gpu.runtime.forget_error());
    }
    refusal.unless_any(variants)
}

/// A step follows one that it waits for on that one's stream, unless another has. Then it takes the stream that has
/// been idle the longest. Dense layers stay on the first.
fn streams_of(program: &Program) -> Vec<usize> {
    let mut lasts = [None; MOST_STREAMS];
    let stream_of = |(index, (step, waits)): (usize, (&Step, &Vec<usize>))| {
        let following = lasts.iter().position(|last| last.is_some_and(|last| waits.contains(&last)));
        let idle = (0..MOST_STREAMS).min_by_key(|&stream| lasts[stream]).unwrap_or(0);
        let is_dense = matches!(&step.op, Op::Convolution(window, filters) if filters.is_dense(window));
        let stream = if is_dense { 0 } else { following.unwrap_or(idle) };
        lasts[stream] = Some(index);
        stream
    };
    program.steps.iter().zip(&program.waits).enumerate().map(stream_of).collect()
}

impl<'a> Branches<'a> {
    fn new(chosen: &Rc<Chosen<'a>>, is_spread: bool) -> Result<Self> {
        let (FallbackExecutor { program, queue, .. }, gpu) = (&chosen.fallback, chosen.fallback.gpu());
        let mut turns = Vec::<(usize, Option<Event>)>::new();
        for (&own, waits) in chosen.streams.iter().zip(&program.waits) {
            let stream = if is_spread { own } else { 0 };
            for &earlier in waits {
                if turns[earlier].0 != stream && turns[earlier].1.is_none() {
                    turns[earlier].1 = Some(gpu.new_event()?);
                }
            }
            turns.push((stream, None));
        }
        let streams = if is_spread { chosen.handles.len() } else { 1 };
        let workspace = |stream| {
            let own = chosen.calls.iter().zip(&turns).filter(|(_, turn)| turn.0 == stream);
            Buffer::new(&queue.device, own.map(|(call, _)| call.workspace_bytes()).max().unwrap_or(0))
        };
        let workspaces = (0..streams).map(workspace).collect::<Result<_>>()?;
        let sides = (1..streams).map(|_| Ok((gpu.new_stream()?, gpu.new_event()?))).collect::<Result<_>>()?;
        Ok(Self { chosen: chosen.clone(), turns, sides, workspaces })
    }

    fn enqueue(&self, step: usize) -> Result<()> {
        let (Chosen { calls, streams, handles, fallback, .. }, &(own, ref done)) =
            (&*self.chosen, &self.turns[step]);
        let stream = own.checked_sub(1).map_or(&fallback.gpu().stream, |side| &self.sides[side].0);
        let elsewhere = fallback.program.waits[step]
            .iter()
            .map(|&earlier| &self.turns[earlier])
            .filter(|turn| turn.0 != own);
        elsewhere.flat_map(|(_, event)| event).try_for_each(|event| stream.wait_for(event))?;
        // SAFETY: `new` gave each stream a workspace for all its steps, and the dense layers the GPU's own stream.
        unsafe { calls[step].enqueue(handles[streams[step]], stream.handle(), &self.workspaces[own])? };
        done.iter().try_for_each(|event| stream.record(event))
    }
}

impl PreparedCall for Branches<'_> {
    fn call(&self) -> Result<()> {
        let (Chosen { handles, fallback, .. }, steps) = (&*self.chosen, 0..self.turns.len());
        let sides = self.sides.iter().map(|(stream, done)| (stream, done));
        let outcome =
            fallback.gpu().stream.beside(sides, || steps.into_iter().try_for_each(|step| self.enqueue(step)));
        // SAFETY: the stream is the GPU's own. The handles outlive the others.
        outcome
            .and(handles.iter().try_for_each(|dnn| unsafe { dnn.set_stream(fallback.gpu().stream.handle()) }))
    }

    fn poison_scratch(&self) -> Result<()> {
        self.chosen.fallback.poison_scratch()
    }

    fn clock(&self) -> Clock<'_> {
        self.chosen.fallback.site.clock(2 * self.turns.len(), true)
    }

    fn note(&self) -> Option<String> {
        let ways = || {
            self.chosen
                .calls
                .iter()
                .filter_map(|call| if let Call::LoadedLibrary(own) = call { Some(&own.way) } else { None })
        };
        let (layout, fused) = (
            if self.chosen.is_channels_last { "NHWC" } else { "NCHW" },
            ways().filter(|way| way.is_fused).count(),
        );
        Some(format!("{layout}; streams: {}; fused convolutions: {fused}", self.workspaces.len()))
    }
}

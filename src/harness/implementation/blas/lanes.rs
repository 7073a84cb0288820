//! A library's handles, each on a stream of its own.

use std::cell::OnceCell;
use std::sync::Arc;

use super::interface::{Blas, Handle};
use crate::backend::Shared;
use crate::backend::gpu::{Event, Gpu, Stream};
use crate::error::Result;
use crate::harness::implementation::Clock;

const STREAMS: usize = 16;

/// A handle on the GPU's own stream, and as many as are asked for on streams beside it. A handle is slow to make
/// and to warm, so they last from group to group.
pub struct Lanes {
    pub main: Box<dyn Handle>,
    sides: [OnceCell<SideLane>; STREAMS - 1],
    pub blas: Box<dyn Blas>,
    pub gpu: Arc<Gpu>,
}

struct SideLane {
    handle: Box<dyn Handle>,
    stream: Stream,
    done: Event,
}

/// The main lane, and some beside it.
pub struct Spread<'a> {
    pub lanes: &'a Lanes,
    sides: Vec<&'a SideLane>,
}

impl Lanes {
    pub fn new(gpu: &Arc<Gpu>, blas: Box<dyn Blas>) -> Result<Self> {
        let main = blas.handle(&(gpu.clone() as Shared), &gpu.stream)?;
        Ok(Self { main, sides: Default::default(), blas, gpu: gpu.clone() })
    }

    fn side(&self, index: usize) -> Result<&SideLane> {
        if let Some(lane) = self.sides[index].get() {
            return Ok(lane);
        }
        let stream = self.gpu.new_stream()?;
        let lane = SideLane {
            handle: self.blas.handle(&(self.gpu.clone() as Shared), &stream)?,
            stream,
            done: self.gpu.new_event()?,
        };
        Ok(self.sides[index].get_or_init(|| lane))
    }

    /// Those that have been made.
    pub fn handles(&self) -> impl Iterator<Item = &dyn Handle> {
        let sides = self.sides.iter().filter_map(OnceCell::get).map(|side| &*side.handle);
        [&*self.main].into_iter().chain(sides)
    }

    /// A stream for each of `calls`, as far as there are streams.
    pub fn spread(&self, calls: usize) -> Result<Spread<'_>> {
        let sides = (1..calls.min(STREAMS)).map(|index| self.side(index - 1));
        Ok(Spread { lanes: self, sides: sides.collect::<Result<_>>()? })
    }

    pub fn clock(&self, launches_per_call: usize, can_be_captured: bool) -> Clock<'_> {
        Clock::Gpu { gpu: &self.gpu, launches_per_call, can_be_captured }
    }
}

impl Spread<'_> {
    pub fn streams(&self) -> usize {
        1 + self.sides.len()
    }

    /// Makes the calls on the lanes in turn. They start behind the GPU's own stream, and it ends up behind them.
    pub fn deal<T>(
        &self,
        calls: impl Iterator<Item = T>,
        make: impl Fn(&dyn Handle, T) -> Result<()>,
    ) -> Result<()> {
        let Lanes { gpu, main, .. } = self.lanes;
        let handles = [main].into_iter().chain(self.sides.iter().map(|side| &side.handle)).cycle();
        let sides = self.sides.iter().map(|side| (&side.stream, &side.done));
        gpu.stream.beside(sides, || calls.zip(handles).try_for_each(|(call, handle)| make(&**handle, call)))
    }
}

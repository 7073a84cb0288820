//! A library's handles, each on a stream of its own.

use std::cell::OnceCell;
use std::sync::Arc;

use super::interface::{Blas, Handle};
use crate::backend::SharedBackend;
use crate::backend::gpu::{Event, Gpu, Stream};
use crate::error::Result;
use crate::harness::implementation::Clock;

const MAX_STREAMS: usize = 16;

/// One handle on the GPU's main stream, and more on side streams, made on demand. Handles are slow to create and to
/// warm up, so they are kept from group to group.
pub struct HandlePool {
    pub main: Box<dyn Handle>,
    sides: [OnceCell<SideStream>; MAX_STREAMS - 1],
    pub blas: Box<dyn Blas>,
    pub gpu: Arc<Gpu>,
}

struct SideStream {
    handle: Box<dyn Handle>,
    stream: Stream,
    done: Event,
}

/// The main stream, and some of a pool's side streams.
pub struct StreamSet<'a> {
    pub pool: &'a HandlePool,
    sides: Vec<&'a SideStream>,
}

impl HandlePool {
    pub fn new(gpu: &Arc<Gpu>, blas: Box<dyn Blas>) -> Result<Self> {
        let main = blas.handle(&(gpu.clone() as SharedBackend), &gpu.stream)?;
        Ok(Self { main, sides: Default::default(), blas, gpu: gpu.clone() })
    }

    fn side(&self, index: usize) -> Result<&SideStream> {
        if let Some(side) = self.sides[index].get() {
            return Ok(side);
        }
        let stream = self.gpu.new_stream()?;
        let handle = self.blas.handle(&(self.gpu.clone() as SharedBackend), &stream)?;
        let side = SideStream { handle, stream, done: self.gpu.new_event()? };
        Ok(self.sides[index].get_or_init(|| side))
    }

    /// The handles that have been created so far.
    pub fn handles(&self) -> impl Iterator<Item = &dyn Handle> {
        let sides = self.sides.iter().filter_map(OnceCell::get).map(|side| &*side.handle);
        [&*self.main].into_iter().chain(sides)
    }

    /// One stream for each of `calls`, up to `MAX_STREAMS`.
    pub fn stream_set(&self, calls: usize) -> Result<StreamSet<'_>> {
        let sides = (1..calls.min(MAX_STREAMS)).map(|index| self.side(index - 1));
        Ok(StreamSet { pool: self, sides: sides.collect::<Result<_>>()? })
    }

    pub fn clock(&self, launches_per_call: usize, can_be_captured: bool) -> Clock<'_> {
        Clock::Gpu { gpu: &self.gpu, launches_per_call, can_be_captured }
    }
}

impl StreamSet<'_> {
    pub fn streams(&self) -> usize {
        1 + self.sides.len()
    }

    /// Enqueues the calls on the streams in turn. The side streams fork from the main stream, and join it afterwards.
    pub fn round_robin<T>(
        &self,
        calls: impl Iterator<Item = T>,
        enqueue: impl Fn(&dyn Handle, T) -> Result<()>,
    ) -> Result<()> {
        let HandlePool { gpu, main, .. } = self.pool;
        let handles = [main].into_iter().chain(self.sides.iter().map(|side| &side.handle)).cycle();
        let sides = self.sides.iter().map(|side| (&side.stream, &side.done));
        gpu.stream
            .fork_join(sides, || calls.zip(handles).try_for_each(|(call, handle)| enqueue(&**handle, call)))
    }
}

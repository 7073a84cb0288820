//! The ways to compute a group with a vendor's BLAS, the same for rocBLAS and cuBLAS.

use super::interface::{ColumnMajor, Grouped, each_product, upload_addresses};
use super::lanes::{Lanes, Spread};
use crate::backend::{Queue, Shared};
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::implementation::{Clock, PreparedCall};
use crate::problem::Dtype;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Loop,
    Streams,
    Batched,
    Grouped,
}

/// The operands must be on the lanes' GPU.
pub fn prepare<'a>(
    strategy: Strategy,
    lanes: &'a Lanes,
    runs: Vec<Located>,
) -> Result<Box<dyn PreparedCall + 'a>> {
    let products: usize = runs.iter().map(|run| run.gemm.count()).sum();
    Ok(match strategy {
        Strategy::Loop => Box::new(OneByOne::new(lanes.spread(1)?, runs)),
        Strategy::Streams => Box::new(OneByOne::new(lanes.spread(products)?, runs)),
        Strategy::Batched if products == runs.len() => {
            return Err(Error::Unsupported("no two products have the same shape".into()));
        }
        Strategy::Batched => Box::new(Batched { lanes, runs }),
        Strategy::Grouped => Box::new(AllAtOnce::new(lanes, &runs)?),
    })
}

/// One call for each product, dealt in turn to the streams.
struct OneByOne<'a> {
    spread: Spread<'a>,
    runs: Vec<Located>,
}

impl<'a> OneByOne<'a> {
    fn new(spread: Spread<'a>, mut runs: Vec<Located>) -> Self {
        // Heaviest first, which evens the streams out.
        runs.sort_by(|x, y| y.gemm.flop_of_one().total_cmp(&x.gemm.flop_of_one()));
        Self { spread, runs }
    }
}

impl PreparedCall for OneByOne<'_> {
    fn call(&self) -> Result<()> {
        // SAFETY: `Located::all` checked every product against buffers on this GPU, which outlive `self`.
        self.spread.deal(each_product(&self.runs), |handle, call| unsafe { handle.gemm(&call) })
    }

    fn clock(&self) -> Clock<'_> {
        self.spread.lanes.clock(self.runs.iter().map(|run| run.gemm.count()).sum(), true)
    }
}

/// One strided batched call for each shape.
struct Batched<'a> {
    lanes: &'a Lanes,
    runs: Vec<Located>,
}

impl PreparedCall for Batched<'_> {
    fn call(&self) -> Result<()> {
        self.runs.iter().try_for_each(|run| {
            let (call, handle) = (ColumnMajor::of(run, 0), &self.lanes.main);
            // SAFETY: as in `OneByOne`.
            unsafe {
                if run.gemm.count() == 1 {
                    handle.gemm(&call)
                } else {
                    handle.strided_batched(&call, run.gemm.count() as i32)
                }
            }
        })
    }

    fn clock(&self) -> Clock<'_> {
        self.lanes.clock(self.runs.len(), true)
    }
}

/// The library's grouped call.
struct AllAtOnce<'a> {
    lanes: &'a Lanes,
    call: Grouped,
}

impl<'a> AllAtOnce<'a> {
    fn new(lanes: &'a Lanes, runs: &[Located]) -> Result<Self> {
        runs.iter().try_for_each(|run| ColumnMajor::of(run, 0).require_classic("the grouped call"))?;
        // cuBLAS's rule for lists of addresses. Breaking it can fault, and so end the whole context.
        let is_aligned = |call: ColumnMajor| {
            let mut needed = [16, 4]
                .into_iter()
                .filter(|bytes| (call.k as usize * call.dtype.bytes()).is_multiple_of(*bytes));
            needed.all(|bytes| call.at.into_array().iter().all(|at| at.addr() % bytes == 0))
        };
        if !each_product(runs).all(|call| matches!(call.dtype, Dtype::F32 | Dtype::F64) || is_aligned(call)) {
            return Err(Error::Unsupported(
                "in this type it needs each product's operands aligned as k is".into(),
            ));
        }
        let call = Grouped {
            shapes: runs.iter().map(|run| ColumnMajor::of(run, 0)).collect(),
            counts: runs.iter().map(|run| run.gemm.count() as i32).collect(),
            addresses: upload_addresses(&Queue::of(&(lanes.gpu.clone() as Shared)), runs)?,
        };
        Ok(Self { lanes, call })
    }
}

impl PreparedCall for AllAtOnce<'_> {
    fn call(&self) -> Result<()> {
        if self.call.counts.is_empty() {
            return Ok(());
        }
        // SAFETY: as in `OneByOne`, and `self` owns the lists of addresses.
        unsafe { self.lanes.main.grouped(&self.call) }
    }

    /// It copies its sizes from the host on every call, which a graph could not safely replay.
    fn clock(&self) -> Clock<'_> {
        self.lanes.clock(1, false)
    }
}

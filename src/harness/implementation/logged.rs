//! A call as its log records it: to the library that logged it, which chooses its own kernel unless the log names one.

use super::lanes::Lanes;
use super::searched::{self, Field, SearchWinners};
use super::{Clock, Contender, EmptyCaches, Peer, Rotating, Strategy, strategies};
use crate::arch::Vendor;
use crate::error::{Error, Result};
use crate::exec::Located;
use crate::harness::workload::{Logger, Origin};

struct Logged<'a> {
    call: Box<dyn Contender + 'a>,
    library: Peer,
    asked_solution: Option<i32>,
}

/// On the other vendor's GPU, a library's counterpart stands for it.
pub fn prepare<'a>(
    vendor: Vendor,
    open: impl Fn(Peer) -> Result<&'a (Lanes, SearchWinners)>,
    copies: Vec<Vec<Located>>,
    empty_caches: EmptyCaches,
    origin: Option<Origin>,
) -> Result<Rotating<'a>> {
    let logger = origin.map(|origin| origin.logged_by);
    let on = |library: Peer| {
        let own = if library == Peer::Blas(vendor) { Logger::Rocblas } else { Logger::Hipblaslt };
        let solution = origin
            .and_then(|origin| origin.solution)
            .filter(|_| vendor == Vendor::Amd && logger == Some(own));
        let each = if own == Logger::Rocblas && solution.is_none() {
            let is_batched = copies[0].iter().any(|run| run.gemm.count() > 1);
            let (lanes, strategy) =
                (&open(library)?.0, if is_batched { Strategy::Batched } else { Strategy::Loop });
            copies
                .iter()
                .map(|runs| strategies::prepare(strategy, lanes, runs.clone()))
                .collect::<Result<_>>()?
        } else {
            searched::prepare(open(library)?, copies.clone(), empty_caches, None, Field::Logged(solution))?
                .remove(0)
        };
        let logged =
            |call| Box::new(Logged { call, library, asked_solution: solution }) as Box<dyn Contender>;
        Ok(vec![each.into_iter().map(logged).collect()])
    };
    let needs_lt = copies[0].iter().any(|run| run.gemm.has_epilogue() || run.gemm.dtype().is_fp8());
    match (needs_lt, logger) {
        (true, _) => on(Peer::BlasLt(vendor)),
        // Older GPUs have no hipBLASLt, and a program would call rocBLAS there.
        (false, Some(Logger::Hipblaslt)) => on(Peer::BlasLt(vendor)).or_else(|error| match error {
            Error::Unsupported(_) => on(Peer::Blas(vendor)),
            _ => Err(error),
        }),
        _ => on(Peer::Blas(vendor)),
    }
}

impl Contender for Logged<'_> {
    fn call(&self) -> Result<()> {
        self.call.call()
    }

    fn clock(&self) -> Clock<'_> {
        self.call.clock()
    }

    fn solution(&self) -> Option<i32> {
        self.call.solution()
    }

    fn note(&self) -> Option<String> {
        let missed = self.asked_solution.filter(|&asked| self.solution().is_some_and(|own| own != asked));
        let missed = missed.map(|index| format!("; its own choice, since it has no solution {index} here"));
        Some(format!("on {}{}", self.library, missed.unwrap_or_default()))
    }
}

//! cuBLAS may reduce split-K slices in a 16-bit C's type. This turns that off where it fails verification.

use super::handle_pool::HandlePool;
use crate::error::Result;
use crate::harness::implementation::{Clock, PreparedCall, Verify};

struct F32Reduction<'a> {
    inner: Box<dyn PreparedCall + 'a>,
    pool: &'a HandlePool,
}

/// `calls` has one call on the pool for each copy of the operands.
pub fn where_needed<'a>(
    pool: &'a HandlePool,
    calls: Vec<Box<dyn PreparedCall + 'a>>,
    verify: Verify,
) -> Result<Vec<Box<dyn PreparedCall + 'a>>> {
    if verify(None, &|| calls[0].call())? {
        return Ok(calls);
    }
    Ok(calls.into_iter().map(|inner| Box::new(F32Reduction { inner, pool }) as _).collect())
}

impl PreparedCall for F32Reduction<'_> {
    /// Restores the default afterwards, since other implementations share the handles.
    fn call(&self) -> Result<()> {
        let allow =
            |is_allowed| self.pool.handles().try_for_each(|handle| handle.allow_16_bit_reduction(is_allowed));
        allow(false).and_then(|()| self.inner.call()).and(allow(true))
    }

    fn clock(&self) -> Clock<'_> {
        self.inner.clock()
    }

    fn note(&self) -> Option<String> {
        Some("with no reduction in 16 bits, since the default failed verification".into())
    }
}

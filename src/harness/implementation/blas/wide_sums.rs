//! cuBLAS may add up the parts of a split k in a 16-bit C. Where that is too inexact, it is told not to.

use super::lanes::Lanes;
use crate::error::Result;
use crate::harness::implementation::{Clock, PreparedCall, Verify};

struct WideSums<'a> {
    calls: Box<dyn PreparedCall + 'a>,
    lanes: &'a Lanes,
}

/// `each` has a implementation on the lanes for each copy of the operands.
pub fn where_needed<'a>(
    lanes: &'a Lanes,
    each: Vec<Box<dyn PreparedCall + 'a>>,
    verify: Verify,
) -> Result<Vec<Box<dyn PreparedCall + 'a>>> {
    if verify(None, &|| each[0].call())? {
        return Ok(each);
    }
    Ok(each.into_iter().map(|calls| Box::new(WideSums { calls, lanes }) as Box<dyn PreparedCall>).collect())
}

impl PreparedCall for WideSums<'_> {
    /// Other rows share the handles.
    fn call(&self) -> Result<()> {
        let allow = |is_allowed| self.lanes.handles().try_for_each(|own| own.allow_narrow_sums(is_allowed));
        allow(false).and_then(|()| self.calls.call()).and(allow(true))
    }

    fn clock(&self) -> Clock<'_> {
        self.calls.clock()
    }

    fn note(&self) -> Option<String> {
        Some("with no reduction in 16 bits, since the default failed verification".into())
    }
}

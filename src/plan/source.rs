//! Where a plan's choice came from.

use std::ffi::CStr;
use std::fmt;

/// Where a plan's choice of kernel and tiles came from. A plan of several launches reports the last of these that any
/// of them has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The cost model, with its built-in constants.
    #[default]
    Default,
    /// The cost model, with constants that were fitted to this device.
    Calibrated,
    /// `wavefill tune` timed the candidates on this device, and this one won.
    Tuned,
}

impl Source {
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Default => c"default",
            Self::Calibrated => c"calibrated",
            Self::Tuned => c"tuned",
        }
    }
}

/// `default`, `calibrated` or `tuned`.
impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.name().to_string_lossy())
    }
}

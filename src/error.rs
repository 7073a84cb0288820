//! The library's error type.

/// Why a call failed. Its text names the cause.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[cfg_attr(feature = "harness", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Error {
    /// The request is valid, but this implementation or device does not support it.
    #[error("{0}")]
    Unsupported(String),
    /// The arguments are invalid, or contradict each other.
    #[error("{0}")]
    Invalid(String),
    /// A runtime, a library or a kernel failed.
    #[error("{0}")]
    Device(String),
}

impl Error {
    /// Prefixes the message with where the error was found.
    pub(crate) fn with_context(self, place: impl std::fmt::Display) -> Self {
        let prefixed = |why| format!("{place}: {why}");
        match self {
            Self::Unsupported(why) => Self::Unsupported(prefixed(why)),
            Self::Invalid(why) => Self::Invalid(prefixed(why)),
            Self::Device(why) => Self::Device(prefixed(why)),
        }
    }

    /// Prefixes the message with the index of the caller's product.
    pub(crate) fn in_product(self, index: usize) -> Self {
        self.with_context(format_args!("product {index}"))
    }

    /// A vendor's function returned a status other than success.
    pub(crate) fn from_status(function: &str, status: &str, is_unsupported: bool) -> Self {
        let message = format!("{function} returned {status}");
        if is_unsupported { Self::Unsupported(message) } else { Self::Device(message) }
    }
}

/// What every call that can fail returns.
pub type Result<T> = std::result::Result<T, Error>;

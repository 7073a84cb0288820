//! Why the library could not do something.

/// Why a call failed. Its text names the cause.
#[derive(Debug, Clone, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The request is sound, but this implementation or device cannot serve it.
    #[error("{0}")]
    Unsupported(String),
    /// The request contradicts itself.
    #[error("{0}")]
    Invalid(String),
    /// A runtime, a library or a kernel failed.
    #[error("{0}")]
    Device(String),
}

impl Error {
    /// The same fault, of one of a caller's products.
    pub(crate) fn in_product(self, index: usize) -> Self {
        Self::Invalid(format!("product {index}: {self}"))
    }

    /// A vendor's function returned a status other than success.
    pub(crate) fn returned(function: &str, status: &str, is_unsupported: bool) -> Self {
        let message = format!("{function} returned {status}");
        if is_unsupported { Self::Unsupported(message) } else { Self::Device(message) }
    }
}

/// What every call that can fail returns.
pub type Result<T> = std::result::Result<T, Error>;

//! Why a call failed.

/// Why a call failed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The input or an option cannot be used.
    #[error("{0}")]
    Argument(String),
    /// [`crate::Control::stop`] was raised.
    #[error("interrupted")]
    Interrupted,
}

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Argument(otherwise())) }
}

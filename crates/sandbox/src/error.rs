//! Why a child could not be started.

use std::{fmt::Display, io};

/// A step of starting a child has failed.
#[derive(Debug, thiserror::Error)]
#[error("could not {step}: {source}")]
pub struct LaunchError {
    pub(crate) step: String,
    pub(crate) source: io::Error,
}

impl LaunchError {
    /// The upstream's `sandbox` has a rule that cannot be enforced, for this reason.
    pub(crate) fn unenforceable(reason: impl Display) -> Self {
        Self { step: "enforce its sandbox".into(), source: io::Error::other(reason.to_string()) }
    }
}

pub(crate) type Result<T> = std::result::Result<T, LaunchError>;

/// Names the step that an error belongs to, in words that follow "could not".
pub(crate) trait Step<T> {
    fn step(self, step: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, step: impl Display) -> Result<T> {
        self.map_err(|error| LaunchError { step: step.to_string(), source: error.into() })
    }
}

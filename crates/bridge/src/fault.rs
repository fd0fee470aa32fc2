//! Why a call through the bridge has no result.

use portico_protocol::Object;

pub type Outcome = Result<Object, Fault>;

/// Each is a sentence for the agent, which may pass it on to the person who can put it right.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The gateway wants a token, or another one.
    #[error("{0}")]
    Unauthorized(String),
    /// The tool does not keep to a convention that it uses.
    #[error("The tool broke the {convention} convention: {problem}")]
    Broken { convention: &'static str, problem: String },
    #[error("{0}")]
    Failed(String),
}

/// A [`Fault::Failed`] from a format string.
macro_rules! failed {
    ($($message:tt)+) => {
        $crate::fault::Fault::Failed(format!($($message)+))
    };
}

pub(super) use failed;

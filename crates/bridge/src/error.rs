//! Why a call through the bridge has no result.

use std::io;

use portico_net::explain;
use portico_protocol::Object;

pub type Outcome = Result<Object, ToolError>;

/// Each message is a sentence for the agent, which may pass it on to the person who can fix the cause.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// The gateway wants a token, or a different one.
    #[error("{0}")]
    Unauthorized(String),
    #[error("The tool broke the {convention} convention: {problem}")]
    BrokenConvention { convention: &'static str, problem: String },
    #[error("The gateway at {0} cannot be reached: {cause}.", cause = explain(.1))]
    Unreachable(String, #[source] reqwest::Error),
    #[error("The gateway at {0} did not finish its answer: {cause}. The call may have run.", cause = explain(.1))]
    Interrupted(String, #[source] reqwest::Error),
    /// What could not be done to a file, and the cause.
    #[error("{0}: {1}.")]
    File(String, #[source] io::Error),
    /// Says how many commands ran, since an agent that thinks that nothing happened would repeat them.
    #[error("{0} command{s} had already run on this machine when the call failed. {1}", s = if *.0 == 1 { "" } else { "s" })]
    AfterCommands(usize, #[source] Box<Self>),
    #[error("{0}")]
    Failed(String),
}

/// Makes a [`ToolError::File`] from its cause.
pub fn file_error(what: impl Into<String>) -> impl FnOnce(io::Error) -> ToolError {
    |cause| ToolError::File(what.into(), cause)
}

/// Makes a [`ToolError::Failed`] from a format string.
macro_rules! failed {
    ($($message:tt)+) => {
        $crate::error::ToolError::Failed(format!($($message)+))
    };
}

pub(super) use failed;

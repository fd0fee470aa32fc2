//! How calls end, in the words of metrics, traces and the debug log.

use portico_protocol::{CallError, FailureReason, Outcome, RefusalReason, UpstreamFailure};

/// How a call ended, as the `outcome` label has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeKind {
    Ok,
    ToolError,
    UpstreamError,
    Invalid,
    Refused,
    NeedsAccount,
    Timeout,
    Failed,
    Cancelled,
}

impl OutcomeKind {
    /// The name of each, at the index that `as usize` gives it.
    pub const NAMES: [&str; 9] = [
        "ok",
        "tool_error",
        "upstream_error",
        "invalid",
        "refused",
        "needs_account",
        "timeout",
        "failed",
        "cancelled",
    ];

    pub fn of(outcome: &Outcome) -> Self {
        match outcome {
            Ok(result) if result.flag("isError") => Self::ToolError,
            Ok(_) => Self::Ok,
            Err(CallError::Upstream(_)) => Self::UpstreamError,
            Err(CallError::Invalid(_) | CallError::Unknown(_)) => Self::Invalid,
            Err(CallError::Refused(refusal)) if refusal.reason == RefusalReason::NeedsAccount => {
                Self::NeedsAccount
            }
            Err(CallError::Limited(_) | CallError::Refused(_)) => Self::Refused,
            Err(CallError::Failed(UpstreamFailure { reason: FailureReason::Timeout, .. })) => Self::Timeout,
            Err(CallError::Failed(_)) => Self::Failed,
            Err(CallError::Cancelled) => Self::Cancelled,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

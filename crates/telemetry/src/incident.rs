//! The events that an operator should hear about.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// A kind of event. It is reported through `tracing`, and the subscriber takes it to the journal.
/// A variant's name in snake case is its name there, so it must not be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the manual describes each under its name")]
pub enum Incident {
    AccountConnected,
    AccountDisconnected,
    AdminAction,
    ApprovalDecided,
    ApprovalRequested,
    AuthFailed,
    CatalogBadTemplate,
    CatalogCollision,
    CertificateFailed,
    ConfigRejected,
    ConfigReloaded,
    EntryRepaired,
    EntryWithheld,
    GrantRevoked,
    IssuerUnavailable,
    ListFailed,
    NotificationDropped,
    Overloaded,
    ResultTruncationSkipped,
    SandboxDenied,
    ServerRequestDropped,
    SignedIn,
    SseStreamUnavailable,
    StoreRecovered,
    StoreUnavailable,
    ToolChanged,
    ToolRuleUnmatched,
    ToolWithheld,
    UnresolvedSecretVar,
    UpstreamGaveUp,
    UpstreamLost,
    UpstreamNeedsSignIn,
    UpstreamStartFailed,
    UpstreamUnresponsive,
}

impl Incident {
    /// The `tracing` target of every report.
    pub const TARGET: &str = "portico::incident";

    /// The kind of event that has this name in the journal.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Reports an occurrence. `upstream` and `subject` may be empty.
    #[cold]
    pub fn report(self, upstream: &str, subject: &str, detail: impl Display) {
        let name = serde_json::to_value(self).unwrap_or_default();
        let event = name.as_str().unwrap_or_default();
        // A person caused these and is waiting to hear, so they are never folded into earlier ones.
        if matches!(
            self,
            Self::AccountConnected
                | Self::AccountDisconnected
                | Self::AdminAction
                | Self::ApprovalDecided
                | Self::ApprovalRequested
                | Self::ConfigReloaded
                | Self::GrantRevoked
                | Self::SignedIn
        ) {
            tracing::info!(target: Incident::TARGET, %event, awaited = true, %upstream, %subject, "{detail}");
        } else {
            let awaited = (self == Self::ConfigRejected).then_some(true);
            tracing::warn!(target: Incident::TARGET, %event, awaited, %upstream, %subject, "{detail}");
        }
    }
}

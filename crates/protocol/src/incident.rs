//! The events that an operator should hear about.

use std::fmt::Display;

/// A kind of event. It is reported through `tracing`, and the subscriber takes it to the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the manual describes each under its name")]
pub enum Incident {
    AdminAction,
    AuthFailed,
    CatalogBadTemplate,
    CatalogCollision,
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
    ServerRequestDropped,
    SignedIn,
    SseStreamUnavailable,
    StoreRecovered,
    StoreUnavailable,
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

    fn name(self) -> &'static str {
        match self {
            Self::AdminAction => "admin_action",
            Self::AuthFailed => "auth_failed",
            Self::CatalogBadTemplate => "catalog_bad_template",
            Self::CatalogCollision => "catalog_collision",
            Self::ConfigRejected => "config_rejected",
            Self::ConfigReloaded => "config_reloaded",
            Self::EntryRepaired => "entry_repaired",
            Self::EntryWithheld => "entry_withheld",
            Self::GrantRevoked => "grant_revoked",
            Self::IssuerUnavailable => "issuer_unavailable",
            Self::ListFailed => "list_failed",
            Self::NotificationDropped => "notification_dropped",
            Self::Overloaded => "overloaded",
            Self::ResultTruncationSkipped => "result_truncation_skipped",
            Self::ServerRequestDropped => "server_request_dropped",
            Self::SignedIn => "signed_in",
            Self::SseStreamUnavailable => "sse_stream_unavailable",
            Self::StoreRecovered => "store_recovered",
            Self::StoreUnavailable => "store_unavailable",
            Self::ToolRuleUnmatched => "tool_rule_unmatched",
            Self::ToolWithheld => "tool_withheld",
            Self::UnresolvedSecretVar => "unresolved_secret_var",
            Self::UpstreamGaveUp => "upstream_gave_up",
            Self::UpstreamLost => "upstream_lost",
            Self::UpstreamNeedsSignIn => "upstream_needs_sign_in",
            Self::UpstreamStartFailed => "upstream_start_failed",
            Self::UpstreamUnresponsive => "upstream_unresponsive",
        }
    }

    /// Reports an occurrence. `upstream` and `subject` may be empty.
    #[cold]
    pub fn report(self, upstream: &str, subject: &str, detail: impl Display) {
        // The operator caused these two and is waiting to hear, so they are never folded into earlier ones.
        let (event, awaited) =
            (self.name(), matches!(self, Self::ConfigRejected | Self::ConfigReloaded).then_some(true));
        if matches!(self, Self::AdminAction | Self::GrantRevoked | Self::SignedIn) {
            tracing::info!(target: Incident::TARGET, event, awaited = true, upstream, subject, "{detail}");
        } else if self == Self::ConfigReloaded {
            tracing::info!(target: Incident::TARGET, event, awaited, "{detail}");
        } else {
            tracing::warn!(target: Incident::TARGET, event, awaited, upstream, subject, "{detail}");
        }
    }
}

//! A call that the gateway does not pass on, because something has to be put right first.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Object, meta, translate};

/// Why a call was not passed on, in words that a person or a model can act on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Refusal {
    /// The kind of refusal.
    pub reason: RefusalReason,
    /// The upstream that the call was for.
    pub upstream: Arc<str>,
    /// What is wrong, in full sentences. It is not redacted, so it must quote no value.
    pub message: String,
    /// More for the caller alone. It may quote the arguments, so it stays out of the journal.
    pub quotation: Option<String>,
    /// Where a person can put it right. The client edge fills this in, since only that knows the gateway's address.
    pub link: Option<String>,
    /// The request that a person has to answer, if the call needs a confirmation or an approval.
    pub pending: Option<PendingRequest>,
}

/// A stored request for a person's consent to one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingRequest {
    /// The id under which it is answered.
    pub id: String,
    /// What the person is asked, with the tool and the whole arguments.
    pub question: String,
}

/// The kinds of [`Refusal`], as clients see them in `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalReason {
    /// The caller has to sign in to the upstream, or to store a secret for it.
    NeedsAccount,
    /// The caller's own credential lacks something that the upstream must be told, such as a claim.
    NeedsIdentity,
    /// The arguments hold the marker of a redacted secret.
    RedactedArgument,
    /// A rule stops the call, or the person or service that it asks has said no.
    Rule,
    /// A rule has the caller's own person confirm the call first.
    NeedsConfirmation,
    /// A rule has another person approve the call first.
    NeedsApproval,
    /// The caller may use this relay only to fetch with git.
    FetchOnly,
}

impl RefusalReason {
    /// The name used on the wire and in the journal.
    pub fn name(self) -> &'static str {
        match self {
            Self::NeedsAccount => "needs_account",
            Self::NeedsIdentity => "needs_identity",
            Self::RedactedArgument => "redacted_argument",
            Self::Rule => "rule",
            Self::NeedsConfirmation => "needs_confirmation",
            Self::NeedsApproval => "needs_approval",
            Self::FetchOnly => "fetch_only",
        }
    }
}

impl Refusal {
    /// A refusal without a link.
    #[cold]
    pub fn new(reason: RefusalReason, upstream: &Arc<str>, message: impl Into<String>) -> Self {
        Self {
            reason,
            upstream: Arc::clone(upstream),
            message: message.into(),
            quotation: None,
            link: None,
            pending: None,
        }
    }

    /// The caller has not signed in to the upstream, or that sign-in has ended.
    pub fn needs_account(upstream: &Arc<str>) -> Self {
        let message = format!("Upstream {upstream} needs your own account, which is not connected.");
        Self::new(RefusalReason::NeedsAccount, upstream, message)
    }

    /// The caller has stored no usable value for one of the upstream's `caller_secrets`.
    pub fn needs_secret(upstream: &Arc<str>, name: &str) -> Self {
        let message = format!("Upstream {upstream} needs your own {name}, and has none that it can use.");
        Self::new(RefusalReason::NeedsAccount, upstream, message)
    }

    /// The upstream cannot be told who is calling. `why` is a clause, such as "the claim team is missing".
    pub fn needs_identity(upstream: &Arc<str>, why: impl fmt::Display) -> Self {
        let message = format!("Upstream {upstream} must be told who is calling, but {why}.");
        Self::new(RefusalReason::NeedsIdentity, upstream, message)
    }

    /// What a program needs in order to act on it.
    pub fn data(&self) -> Object {
        let mut data = Object::new().with("reason", self.reason.name());
        if let Some(link) = &self.link {
            data.set("url", link.as_str());
        }
        if let Some(pending) = &self.pending {
            data.set("request", pending.id.as_str());
        }
        data
    }

    /// A call of a tool is refused with a result, because clients show results to their model and often hide errors.
    pub fn to_tool_result(&self) -> Object {
        let advice = match self.reason {
            RefusalReason::NeedsApproval => "Show the user this link, which they can pass on to an approver",
            RefusalReason::NeedsConfirmation => "Show the user this link",
            _ => "Show the user this link, and call again once they have finished there",
        };
        let link = self.link.as_ref().map(|link| format!("{advice}: {link}"));
        let parts = [Some(&*self.message), self.quotation.as_deref(), link.as_deref()];
        let text = Vec::from_iter(parts.into_iter().flatten()).join(" ");
        let mut result = translate::text_result(&text).with("isError", true);
        translate::set_meta(&mut result, meta::REFUSAL, self.data());
        result
    }
}

impl fmt::Display for Refusal {
    /// The link comes last, so that nothing after it is taken for a part of it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.link.as_ref().map_or(Ok(()), |link| write!(f, " Open this link, then try again: {link}"))
    }
}

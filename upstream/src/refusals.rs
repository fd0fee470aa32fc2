//! What a caller is told when a call lacks their own account, key or claim.

use std::{error::Error, sync::Arc};

use portico_config::FillError;
use portico_protocol::{CallError, FailureReason, Refusal, UpstreamFailure};

use crate::credentials::CredentialsError;

pub fn missing_credentials(upstream: &Arc<str>, error: CredentialsError) -> CallError {
    match error {
        CredentialsError::NotConnected | CredentialsError::Expired => Refusal::needs_account(upstream).into(),
        CredentialsError::MissingSecrets(names) => {
            Refusal::needs_secret(upstream, &names.join(" and ")).into()
        }
        CredentialsError::NoTokenToExchange => {
            Refusal::needs_identity(upstream, "you came without a token that can be exchanged for it").into()
        }
        error => unavailable(upstream, error.to_string(), error),
    }
}

pub fn unfilled(upstream: &Arc<str>, error: FillError) -> CallError {
    match (error.secret(), &error) {
        (Some(name), _) => Refusal::needs_secret(upstream, name).into(),
        (None, FillError::Unsigned(_)) => {
            unavailable(upstream, format!("cannot be used, since {error}"), error)
        }
        (None, _) => Refusal::needs_identity(upstream, error).into(),
    }
}

/// The gateway is at fault, and there is nothing that the caller could put right.
fn unavailable(upstream: &Arc<str>, detail: String, cause: impl Error + Send + Sync + 'static) -> CallError {
    UpstreamFailure::new(upstream, FailureReason::Unavailable, detail, false).with_source(cause).into()
}

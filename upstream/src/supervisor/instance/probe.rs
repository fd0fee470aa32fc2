//! Reading the lists of an upstream that varies by caller, without anyone's credentials.

use http::StatusCode;
use portico_config::{Launch, UpstreamConfig};
use portico_protocol::{CallError, FailureReason};

use super::{Instance, identity::has_own_accounts};
use crate::{mcp::link::ConnectAs, transport::TransportError};

/// What a child is given for each personal value. Many exit without a key, and few check it before the first call.
const PLACEHOLDER: &str = "placeholder";

/// A remote server gets none of the headers that vary, and the operator's own sign-in if there is one.
pub async fn connect_as(probe: &Instance, config: &UpstreamConfig) -> ConnectAs {
    if let Launch::Command(command) = &config.launch {
        return ConnectAs { command: Some(command.with_placeholder(PLACEHOLDER)), ..ConnectAs::default() };
    }
    let Some(account) = probe.shared.accounts.of(&probe.name, &config.launch) else {
        return ConnectAs::default();
    };
    // Many servers list their tools for anyone.
    let is_used = !account.is_for_lists_only() || account.is_signed_in().await;
    ConnectAs { credentials: is_used.then(|| Box::new(account) as _), ..ConnectAs::default() }
}

/// Whether a probe may have failed only because it was nobody, rather than because the upstream is out of order.
pub fn may_lack_a_caller(config: &UpstreamConfig, error: &CallError) -> bool {
    let CallError::Failed(failure) = error else { return true };
    if !matches!(config.launch, Launch::Remote(_)) {
        // The exception is a program that could not be started at all.
        return failure.sent || failure.reason != FailureReason::Unavailable;
    }
    match failure.reason {
        FailureReason::Unauthorized | FailureReason::BadResponse => true,
        FailureReason::NeedsSignIn => has_own_accounts(config),
        // A server that takes a header for granted fails in this way, while a balancer has other statuses.
        _ => TransportError::status_of(failure) == Some(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

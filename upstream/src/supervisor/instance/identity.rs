//! Whom a caller's instance acts as, at an upstream whose credentials or identity vary by caller.

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::StatusCode;
use portico_config::{CommandTemplate, Launch, Remote, UpstreamConfig};
use portico_protocol::{CallError, Caller, FailureReason, Refusal, RefusalReason, redact::Redactor};

use super::Shared;
use crate::{
    credentials::CallerCredentials,
    mcp::link::ConnectAs,
    refusals::{missing_credentials, unfilled},
    transport::{CallerHeaders, TransportError},
};

/// All that an instance presents to its upstream on one caller's behalf. An instance keeps its identity for life, so
/// a new sign-in or key takes a new instance.
pub struct Identity {
    /// The caller as of its latest request, for the requests that the gateway makes by itself.
    caller: ArcSwap<Caller>,
    pub credentials: CallerCredentials,
    /// A child's command, with the caller's values in it.
    command: Option<CommandTemplate>,
}

impl Identity {
    /// The caller's identity as it is now, or the refusal that says what the caller lacks. It reads only memory.
    pub fn of(shared: &Shared, config: &UpstreamConfig, caller: &Caller) -> Result<Self, CallError> {
        let upstream = || Arc::<str>::from(config.name.as_str());
        let credentials = shared.accounts.credentials(config, caller);
        let credentials = credentials.map_err(|error| missing_credentials(&upstream(), error))?;
        let unfilled = |error| unfilled(&upstream(), error);
        let command = match &config.launch {
            Launch::Command(command) => {
                Some(command.for_caller(caller, &credentials.secrets).map_err(unfilled)?)
            }
            Launch::Remote(remote) => {
                shared
                    .accounts
                    .signer()
                    .fill(&remote.caller_headers, caller, &credentials.secrets)
                    .map_err(unfilled)?;
                None
            }
            Launch::RelayOnly | Launch::Blocked(_) => None,
        };
        Ok(Self { caller: ArcSwap::from_pointee(caller.clone()), credentials, command })
    }

    pub fn caller(&self) -> Arc<Caller> {
        self.caller.load_full()
    }

    /// Whether an instance that has one of the two can serve the other. A remote one fills its headers for each
    /// request, so other claims make a difference only to a child.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.credentials.is_same_as(&other.credentials) && self.command == other.command
    }

    /// Takes on the claims and the token of the same caller's latest request. Returns whether the claims are new.
    pub fn follow(&self, latest: &Self) -> bool {
        let latest = latest.caller();
        let earlier = self.caller.swap(Arc::clone(&latest));
        earlier.email() != latest.email() || earlier.details().claims != latest.details().claims
    }

    /// How an instance with this identity connects.
    pub fn connect_as(self: &Arc<Self>, shared: &Arc<Shared>, config: &UpstreamConfig) -> ConnectAs {
        let Launch::Remote(remote) = &config.launch else {
            return ConnectAs { command: self.command.clone(), ..ConnectAs::default() };
        };
        // An `oauth` that does not vary is the gateway's account for everyone, and only the headers say who calls.
        let account = match has_own_accounts(config) {
            true => self.credentials.account.clone(),
            false => shared.accounts.of(&config.name, &config.launch),
        };
        ConnectAs {
            credentials: account.map(|account| Box::new(account) as _),
            caller_headers: (!remote.caller_headers.is_empty()).then(|| self.headers(shared, remote)),
            ..ConnectAs::default()
        }
    }

    fn headers(self: &Arc<Self>, shared: &Arc<Shared>, remote: &Remote) -> CallerHeaders {
        let identity = Arc::clone(self);
        let shared = Arc::clone(shared);
        let templates = remote.caller_headers.clone();
        Box::new(move |calling| {
            // Two clients of one person may have other claims, and each call goes out with its own.
            let latest = identity.caller.load();
            let caller = calling.filter(|calling| **calling == **latest).unwrap_or(&latest);
            shared.accounts.signer().fill(&templates, caller, &identity.credentials.secrets).map_err(
                |error| {
                    let detail = format!("cannot be told who is calling: {error}");
                    TransportError::unsent(FailureReason::Unavailable, detail).caused_by(error)
                },
            )
        })
    }

    /// The refusal that a failure comes to, if the request has not run and it is the caller who must put it right.
    pub fn refusal_for(
        &self,
        shared: &Shared,
        config: &UpstreamConfig,
        error: &CallError,
    ) -> Option<Refusal> {
        let CallError::Failed(failure) = error else { return None };
        if failure.sent {
            return None;
        }
        // The account may have been disconnected while the request was on its way.
        if let Err(CallError::Refused(refusal)) = Self::of(shared, config, &self.caller()) {
            return Some(*refusal);
        }
        let is_key_refused = failure.reason == FailureReason::Unauthorized
            && TransportError::status_of(failure) == Some(StatusCode::UNAUTHORIZED)
            && !config.secrets_for_calls().is_empty();
        let is_account_refused = failure.reason == FailureReason::NeedsSignIn && has_own_accounts(config);
        let problem = match (is_key_refused, is_account_refused) {
            (true, _) => "did not accept the key that is stored for you".into(),
            (_, true) => self.redactor(shared).text(&failure.detail),
            _ => return None,
        };
        let reason = match is_key_refused || is_connected_by_hand(config) {
            true => RefusalReason::NeedsAccount,
            false => RefusalReason::NeedsIdentity,
        };
        Some(Refusal::new(reason, &failure.upstream, format!("Upstream {} {problem}.", failure.upstream)))
    }

    /// A redactor that also knows the keys that this caller has stored.
    pub fn redactor(&self, shared: &Shared) -> Arc<Redactor> {
        Arc::new(shared.redactor.for_caller(&self.caller()))
    }
}

/// Whether each caller has its own token for the upstream, so that the operator's is only for reading the lists.
pub fn has_own_accounts(config: &UpstreamConfig) -> bool {
    matches!(&config.launch, Launch::Remote(Remote { oauth: Some(oauth), .. }) if oauth.varies_by_caller())
}

fn is_connected_by_hand(config: &UpstreamConfig) -> bool {
    matches!(&config.launch, Launch::Remote(Remote { oauth: Some(oauth), .. }) if oauth.per_caller)
}

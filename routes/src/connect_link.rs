//! The link at which a person connects their own account. It carries no authority: the page asks who they are.

use std::time::UNIX_EPOCH;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_config::Launch;
use portico_protocol::{CallError, FailureReason, RefusalReason, UpstreamFailure, Via};
use portico_store::Store;
use portico_upstream::credentials::{Connection, SecretState};

use crate::{context::RequestContext, request_link};

const NO_PAGE: &str = " This process serves no web page. To connect, serve the same upstream over HTTP with the same \
                       state_dir and no authentication, and open /account there.";
const NOT_A_PERSON: &str =
    " The admin UI has no accounts, so call it from a client, as a person who has connected.";

/// Gives an error its link, if the caller's account is or may be the cause, or a person has to agree first. Any other error stays as it is.
#[cold]
pub fn with_link(context: &RequestContext, mut error: CallError) -> CallError {
    match &mut error {
        CallError::Refused(refusal) if refusal.reason == RefusalReason::NeedsAccount => match context.via {
            Via::Stdio | Via::Command => refusal.message += NO_PAGE,
            Via::Admin => refusal.message += NOT_A_PERSON,
            Via::Mcp | Via::Sse | Via::Rest | Via::Relay => refusal.link = link(context, &refusal.upstream),
        },
        CallError::Refused(refusal) => request_link::add(context, refusal),
        CallError::Failed(failure) if may_be_a_wrong_key(context, failure) => {
            if let Some(link) = link(context, &failure.upstream) {
                failure.detail += &format!(". If the key that you stored is wrong, replace it at {link}");
            }
        }
        _ => {}
    }
    error
}

/// A child has no way to refuse a key but to exit as it starts.
fn may_be_a_wrong_key(context: &RequestContext, failure: &UpstreamFailure) -> bool {
    let config = &context.gateway.current().config;
    let upstream = config.upstream(&failure.upstream);
    let has_stored_key =
        |connection: Connection| connection.secrets.iter().any(|it| it.state == SecretState::Stored);
    !matches!(context.via, Via::Stdio | Via::Command | Via::Admin)
        && !failure.sent
        && failure.reason == FailureReason::Unavailable
        && upstream
            .filter(|upstream| {
                matches!(upstream.launch, Launch::Command(_)) && !upstream.secrets_for_calls().is_empty()
            })
            .and_then(|upstream| context.gateway.accounts.connection(upstream, context.caller()))
            .is_some_and(has_stored_key)
}

fn link(context: &RequestContext, upstream: &str) -> Option<String> {
    let base = context.base_url()?;
    // A gateway that cannot read its secret key can store no account either.
    let tag = link_tag(&context.gateway.store, context.caller().name()).ok()?;
    // An account that looks complete has been rejected, which the page could not know by itself.
    let rejected = stored_version(context, upstream).map(|version| format!("&rejected={version}"));
    Some(format!("{base}/account/connect/{upstream}?for={tag}{}", rejected.unwrap_or_default()))
}

/// Marks a link as one caller's, so that the page can turn another person away. It neither names the caller nor
/// grants anything, and is the same at every replica.
pub fn link_tag(store: &Store, caller: &str) -> portico_store::Result<String> {
    let digest = store.key(&format!("account link of {caller}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(&digest[..12]))
}

/// A number that changes whenever a person stores something else. It is `None` while they have more to connect.
pub fn version_of(connection: &Connection) -> Option<u64> {
    let since = connection.since.filter(|_| connection.is_ready())?;
    since.duration_since(UNIX_EPOCH).ok()?.as_micros().try_into().ok()
}

/// The [version](version_of) of what the caller has at an upstream.
pub fn stored_version(context: &RequestContext, upstream: &str) -> Option<u64> {
    let config = &context.gateway.current().config;
    let upstream = config.upstream(upstream)?;
    version_of(&context.gateway.accounts.connection(upstream, context.caller())?)
}

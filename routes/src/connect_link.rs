//! The link at which a person connects their own account. It carries no authority: the page asks who they are.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_protocol::{CallError, RefusalReason, Via};
use portico_store::Store;

use crate::{base_url, context::RequestContext};

const NO_PAGE: &str = " This process serves no web page. To connect, serve the same upstream over HTTP with the same \
                       state_dir and no authentication, and open /account there.";
const NOT_A_PERSON: &str =
    " The admin UI has no accounts, so call it from a client, as a person who has connected.";

/// Gives a refusal for want of an account its link. Any other error stays as it is.
#[cold]
pub fn with_link(context: &RequestContext, mut error: CallError) -> CallError {
    if let CallError::Refused(refusal) = &mut error
        && refusal.reason == RefusalReason::NeedsAccount
    {
        match context.via {
            Via::Stdio => refusal.message += NO_PAGE,
            Via::Admin => refusal.message += NOT_A_PERSON,
            Via::Mcp | Via::Sse | Via::Rest | Via::Relay => refusal.link = link(context, &refusal.upstream),
        }
    }
    error
}

fn link(context: &RequestContext, upstream: &str) -> Option<String> {
    let config = &context.gateway.current().config;
    let base = base_url::configured(config).or(context.requested_url.as_deref())?;
    // A gateway that cannot read its secret key can store no account either.
    let tag = link_tag(&context.gateway.store, context.caller().name()).ok()?;
    Some(format!("{base}/account/connect/{upstream}?for={tag}"))
}

/// Marks a link as one caller's, so that the page can turn another person away. It neither names the caller nor
/// grants anything, and is the same at every replica.
pub fn link_tag(store: &Store, caller: &str) -> portico_store::Result<String> {
    let digest = store.key(&format!("account link of {caller}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(&digest[..12]))
}

//! The link at which a person connects their own account. It carries no authority: the page asks who they are.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_protocol::{CallError, RefusalReason};
use portico_store::Store;

use crate::context::RequestContext;

/// Gives a refusal for want of an account its link. Any other error stays as it is.
#[cold]
pub fn with_link(context: &RequestContext, mut error: CallError) -> CallError {
    if let CallError::Refused(refusal) = &mut error
        && refusal.reason == RefusalReason::NeedsAccount
    {
        refusal.link = link(context, &refusal.upstream);
    }
    error
}

fn link(context: &RequestContext, upstream: &str) -> Option<String> {
    let config = &context.gateway.current().config;
    let base = config.public_url.as_ref()?.as_str().trim_end_matches('/');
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

//! Rewrites an HTTP exchange as it crosses the relay, so that the target never gets the gateway's credentials or its
//! origin, and the client never gets the target's address or credentials.
//!
//! ```
//! use portico_config::Relay;
//! use portico_middleware::rewrite::{Mount, RewriteLayer};
//! use portico_protocol::{Call, CallService, Object, Relayed, Reply, Transfer};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let relay = Relay::to("http://forge.internal/repos".parse().unwrap());
//! let mount = Mount { path: "/git/http".into(), relay, owns_credentials: true, public_url: None, has_tls: false };
//! let no_caller_headers = std::sync::Arc::new(|_: &_, _: &_| unreachable!("this relay has none"));
//! let target = CallService::new(service_fn(async |call: Call| {
//!     let request = call.relayed.unwrap();
//!     assert_eq!(request.path, "/repos/app.git");
//!     assert!(!request.headers.contains_key("authorization"));
//!     Ok(Reply::Result(Object::new()))
//! }));
//! let request = Relayed {
//!     method: http::Method::GET,
//!     path: "/app.git".into(),
//!     headers: [(http::header::AUTHORIZATION, "Bearer ours".parse().unwrap())].into_iter().collect(),
//!     git: None,
//!     transfer: Transfer::new(Default::default()),
//! };
//! let call = Call { relayed: Some(request.into()), ..Call::example("git", "") };
//!
//! let layer = RewriteLayer::new([("git".into(), mount)], no_caller_headers);
//! assert!(layer.layer(target).oneshot(call).await.is_ok());
//! # }
//! ```

mod lfs;
mod request;
mod response;

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, future::BoxFuture};
use http::{HeaderMap, StatusCode};
use portico_config::{CALLER_JWT_PREFIX, Config, Relay};
use portico_protocol::{
    Call, CallError, Caller, Event, FailureReason, ListKind, Refusal, RelayPart, Reply, UpstreamFailure,
};
use tower::ServiceExt;
use url::Url;

use self::lfs::Batch;
use crate::{CallFuture, CallLayer, Concern, Inner, common::layer::ended};

/// The headers in which a caller's token comes.
const CREDENTIAL_HEADERS: [&str; 2] = ["authorization", "x-api-key"];
/// A shorter credential is not looked for in responses, since it could be there by chance.
const MIN_CREDENTIAL_BYTES: usize = 8;

/// One upstream's relay: where clients reach it, and where it leads.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The path at which clients see it, without a last slash.
    pub path: String,
    /// Where it leads.
    pub relay: Relay,
    /// Whether `Authorization` and `X-Api-Key` are the gateway's. They are once it authenticates, and always
    /// before a `relay_port`, since a proxy in front may be checking them on the gateway's behalf.
    pub owns_credentials: bool,
    /// The gateway's `public_url`.
    pub public_url: Option<Url>,
    /// Whether the gateway's listener speaks TLS.
    pub has_tls: bool,
}

impl Mount {
    /// The relays of a configuration, by upstream.
    pub fn all(config: &Config) -> impl Iterator<Item = (String, Self)> {
        config.upstreams.iter().filter_map(|upstream| {
            let relay = upstream.relay.clone()?;
            let mount = Self {
                path: format!("{}{}/http", config.path_prefix(), upstream.route),
                owns_credentials: config.access.is_required() || relay.is_port,
                relay,
                public_url: config.public_url.clone(),
                has_tls: config.tls.is_some(),
            };
            Some((upstream.name.clone(), mount))
        })
    }

    /// The target's path, without a last slash.
    fn base(&self) -> &str {
        self.relay.url.path().trim_end_matches('/')
    }

    /// Whether a request's header of this name is for the gateway alone.
    fn owns_header(&self, name: &str) -> bool {
        self.owns_credentials && CREDENTIAL_HEADERS.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Whether a header from the target repeats one of `relay_headers`.
    fn is_echo(&self, name: &str, value: &[u8]) -> bool {
        self.relay.headers.get(name).is_some_and(|own| own == value) || self.is_credential_in(value)
    }

    /// Whether a text holds the token that `relay_headers` send in `Authorization` or `X-Api-Key`, or a
    /// `${caller.jwt}`, with which the caller could reach the target without the gateway.
    fn is_credential_in(&self, text: &[u8]) -> bool {
        let sends_jwt = self.relay.caller_headers.jwt().is_some();
        if sends_jwt && memchr::memmem::find(text, CALLER_JWT_PREFIX.as_bytes()).is_some() {
            return true;
        }
        let values = CREDENTIAL_HEADERS.iter().filter_map(|name| self.relay.headers.get(*name));
        let mut tokens = values.filter_map(|value| value.as_bytes().rsplit(|&byte| byte == b' ').next());
        tokens.any(|token| token.len() >= MIN_CREDENTIAL_BYTES && memchr::memmem::find(text, token).is_some())
    }
}

/// Applies [`Rewrite`].
pub type RewriteLayer = CallLayer<Rewrite>;

/// Gives those of an upstream's `relay_headers` that differ from caller to caller, or says what the caller lacks.
pub type CallerHeaders =
    dyn Fn(&Arc<str>, &Caller) -> BoxFuture<'static, Result<HeaderMap, CallError>> + Send + Sync;

/// The mount of each upstream that has a relay.
pub struct Rewrite {
    mounts: HashMap<String, Arc<Mount>>,
    caller_headers: Arc<CallerHeaders>,
}

impl RewriteLayer {
    /// A layer for these upstreams' relays. It asks `caller_headers` only about a relay that has such headers.
    pub fn new(
        mounts: impl IntoIterator<Item = (String, Mount)>,
        caller_headers: Arc<CallerHeaders>,
    ) -> Self {
        let mounts = mounts.into_iter().map(|(name, mount)| (name, Arc::new(mount))).collect();
        Rewrite { mounts, caller_headers }.into()
    }
}

impl Concern for Rewrite {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let (Ok(target), Some(_)) = (&call.target, &call.relayed) else { return inner.call(call) };
        let upstream = Arc::clone(&target.upstream);
        // A reload may have removed the relay since the call was resolved, and nothing may pass unrewritten.
        let Some(mount) = self.mounts.get(&*upstream).cloned() else {
            return ended(Err(CallError::unknown(ListKind::Resources, "")));
        };
        if mount.relay.caller_headers.is_empty() {
            return exchange(call, upstream, mount, inner);
        }
        let filling = (self.caller_headers)(&upstream, &call.caller);
        let mut inner = inner.clone();
        Box::pin(async move {
            // This exchange gets a mount of its own, so the caller's headers are guarded as the common ones are.
            let mut own = Mount::clone(&mount);
            own.relay.headers.extend(filling.await?);
            tracing::debug!(request_id = %call.request_id, %upstream, "the relay has the caller's own headers");
            let inner = inner.ready().await?;
            exchange(call, upstream, Arc::new(own), inner).await
        })
    }
}

fn exchange(mut call: Call, upstream: Arc<str>, mount: Arc<Mount>, inner: &mut impl Inner) -> CallFuture {
    let Some(relayed) = &mut call.relayed else { return inner.call(call) };
    let batch = Batch::prepare(relayed, &mount);
    if let Err(error) = request::rewrite(relayed, &mount) {
        return ended(Err(error));
    }
    let request_path = relayed.path.clone();
    let reply = inner.call(call);
    Box::pin(async move {
        let mut events = match reply.await? {
            Reply::Stream(events) => events,
            result => return Ok(result),
        };
        let Some(mut first) = events.next().await else { return Ok(Reply::Stream(events)) };
        let failure = |reason, detail: &str| UpstreamFailure::new(&upstream, reason, detail, true).into();
        if let Event::Relayed(part) = &mut first
            && let RelayPart::Head(status, headers) = &mut **part
        {
            // Only the caller can replace a key of their own that the target does not accept.
            if *status == StatusCode::UNAUTHORIZED
                && let Some(secret) = mount.relay.caller_headers.secrets().next()
            {
                return Err(Refusal::needs_secret(&upstream, secret).into());
            }
            response::rewrite(*status, headers, &request_path, &mount)
                .map_err(|(reason, detail)| failure(reason, detail))?;
            if let Some(batch) = batch.filter(|batch| batch.is_answered_by(headers)) {
                let head = (*status, std::mem::take(headers));
                let refuse = |detail: &str| failure(FailureReason::BadResponse, detail);
                return batch.reply(head, events, &request_path, &mount, refuse).await;
            }
        }
        Reply::starting_with(first, || events)
    })
}

/// Whether a cookie is named as the gateway's own are. Over HTTPS, the sign-in cookies have a prefix.
fn is_own_cookie(pair: &[u8]) -> bool {
    pair.starts_with(b"portico_") || pair.starts_with(b"__Host-portico_")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A relay at `/gw/git/http` that leads to `url`.
    pub fn mount(url: &str) -> Mount {
        let relay = Relay::to(url.parse().unwrap());
        Mount { path: "/gw/git/http".into(), relay, owns_credentials: true, public_url: None, has_tls: false }
    }
}

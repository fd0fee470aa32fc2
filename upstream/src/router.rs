//! The innermost service of the call stack.

use std::{
    future::ready,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use portico_config::Config;
use portico_protocol::{Call, CallError, Json, Method, Object, Reply, RpcError};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tower::Service;

use crate::{
    catalog::{Catalogs, MetaTool},
    mcp::conversation::converse,
    notify::{Listener, Subscriptions},
    supervisor::{Lease, Subscription, Supervisor},
};

/// A subscription keeps its URI long after its call has ended, so the URI's length is bounded.
const MAX_SUBSCRIBED_URI_BYTES: usize = 8192;

type ReplyFuture = BoxFuture<'static, Result<Reply, CallError>>;

/// Takes each call to the upstream that it resolved to, and answers the gateway's own tools.
#[derive(Clone)]
pub struct Router(Arc<Destinations>);

struct Destinations {
    supervisor: Arc<Supervisor>,
    catalogs: Arc<Catalogs>,
    subscriptions: Arc<Subscriptions>,
}

impl Router {
    /// A router over a supervisor's upstreams.
    pub fn new(
        supervisor: Arc<Supervisor>,
        catalogs: Arc<Catalogs>,
        subscriptions: Arc<Subscriptions>,
    ) -> Self {
        Self(Arc::new(Destinations { supervisor, catalogs, subscriptions }))
    }

    /// This is not `async`, because every call's future would then hold two extra copies of the `Call`.
    fn route(&self, call: Call) -> Result<ReplyFuture, CallError> {
        let target = call.target.as_ref().map_err(CallError::clone)?;
        if let Some(tool) = MetaTool::behind(target) {
            tracing::debug!(request_id = %call.request_id, "the catalog answers a meta-tool");
            let catalogs = Arc::clone(&self.0.catalogs);
            return Ok(Box::pin(async move {
                tool.answer(&catalogs.lookup_for(&call), &call.params).await.map(Reply::Result)
            }));
        }
        Ok(match self.0.supervisor.lease_running(&target.upstream, &call) {
            Some(instance) => self.send(instance, call),
            None => self.clone().lease_slowly(Arc::clone(&target.upstream), call).boxed(),
        })
    }

    /// Routes a call whose instance has to be started, or is not known until a remote upstream is up.
    async fn lease_slowly(self, upstream: Arc<str>, call: Call) -> Result<Reply, CallError> {
        let is_own = self.0.supervisor.needs_own_instance(&upstream, &call).await?;
        tracing::debug!(request_id = %call.request_id, %upstream, is_own, "chose the instance for the call");
        let instance = self.0.supervisor.lease(&upstream, &call)?;
        self.send(instance, call).await
    }

    fn send(&self, instance: Lease, call: Call) -> ReplyFuture {
        if call.method == Method::Subscribe {
            return self.clone().subscribe(instance, call).boxed();
        }
        let mut events = converse(instance, call).boxed();
        Box::pin(async move {
            match events.next().await {
                Some(first) => Reply::starting_with(first, || events),
                None => Ok(Reply::Stream(events)),
            }
        })
    }

    async fn subscribe(self, instance: Lease, call: Call) -> Result<Reply, CallError> {
        let target = call.target.clone()?;
        let listener = self.listener_of(&call).ok_or_else(|| {
            CallError::Invalid(RpcError::invalid_request(
                "Subscribing needs a session, for the updates to go to",
            ))
        })?;
        if target.name.len() > MAX_SUBSCRIBED_URI_BYTES {
            return Err(CallError::invalid_params(format_args!(
                "A URI to subscribe to may have {MAX_SUBSCRIBED_URI_BYTES} bytes at most"
            )));
        }
        let uri = call.asked_for.as_ref().and_then(Json::string).map_or(target.name.clone(), String::from);
        if !listener.is_subscribed(&uri) {
            let unsubscribed = CancellationToken::new();
            let instance_ended = unsubscribed.clone().run_until_cancelled_owned(instance.instance_ended());
            let config = self.0.supervisor.config();
            let subscription = Subscription::open(instance, &listener, &call).await?;
            let kept = Box::new((subscription, unsubscribed.drop_guard()));
            listener.keep_subscription(&uri, kept).map_err(CallError::Invalid)?;
            tokio::spawn(async move {
                instance_ended.await?;
                self.subscribe_again(&uri, &config, call).await
            });
        }
        Ok(Reply::Result(Object::new()))
    }

    /// Moves a subscription whose instance has been replaced, as it is when a reload admits a second caller.
    async fn subscribe_again(&self, uri: &str, earlier: &Config, call: Call) -> Option<()> {
        self.listener_of(&call)?.unsubscribe(uri);
        if self.0.supervisor.config().access.dropped_since(&earlier.access)(&call.caller) {
            return None;
        }
        tracing::debug!(request_id = %call.request_id, "subscribing again, since the instance has gone");
        let limit = call.target.as_ref().ok()?.settings.call_timeout;
        timeout(limit, self.route(call).ok()?).await.ok()?.ok().map(drop)
    }

    fn listener_of(&self, call: &Call) -> Option<Arc<Listener>> {
        self.0.subscriptions.listener(call.listener?)
    }
}

impl Service<Call> for Router {
    type Response = Reply;
    type Error = CallError;
    type Future = ReplyFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        self.route(call).unwrap_or_else(|error| Box::pin(ready(Err(error))))
    }
}

//! The innermost service of the call stack.

use std::{
    future::ready,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use portico_protocol::{Call, CallError, Json, Method, Object, Reply, RpcError};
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
        let instance = self.0.supervisor.lease(&target.upstream, &call)?;
        if call.method == Method::Subscribe {
            let listener = call.listener.and_then(|id| self.0.subscriptions.listener(id));
            return Ok(subscribe(instance, listener, call).boxed());
        }
        let mut events = converse(instance, call).boxed();
        Ok(Box::pin(async move {
            match events.next().await {
                Some(first) => Reply::starting_with(first, || events),
                None => Ok(Reply::Stream(events)),
            }
        }))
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

async fn subscribe(instance: Lease, listener: Option<Arc<Listener>>, call: Call) -> Result<Reply, CallError> {
    let target = call.target.clone()?;
    let listener = listener.ok_or_else(|| {
        CallError::Invalid(RpcError::invalid_request("Subscribing needs a session, for the updates to go to"))
    })?;
    if target.name.len() > MAX_SUBSCRIBED_URI_BYTES {
        return Err(CallError::invalid_params(format_args!(
            "A URI to subscribe to may have {MAX_SUBSCRIBED_URI_BYTES} bytes at most"
        )));
    }
    let asked_for = call.asked_for.as_ref().and_then(Json::string).unwrap_or(target.name.as_str().into());
    if !listener.is_subscribed(&asked_for) {
        let subscription = Subscription::open(instance, &listener, &call).await?;
        listener.keep_subscription(&asked_for, Box::new(subscription)).map_err(CallError::Invalid)?;
    }
    Ok(Reply::Result(Object::new()))
}

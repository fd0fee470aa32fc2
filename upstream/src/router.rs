//! The innermost service of the call stack.

use std::{
    future::ready,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{StreamExt, future::BoxFuture};
use portico_protocol::{
    Call, CallError, FailureReason, Json, Method, Object, Reply, RpcError, Target, UpstreamFailure,
};
use tower::Service;

use crate::{
    Fleet, Viewer,
    catalog::meta_tools::MetaTool,
    mcp::conversation::converse,
    supervisor::{instance::Subscription, pool::Lease},
};

/// A subscription keeps its URI long after its call has ended.
const MAX_SUBSCRIBED_URI: usize = 8192;

type Routed = BoxFuture<'static, Result<Reply, CallError>>;

/// Takes each call to the upstream that it resolved to, and speaks that upstream's era.
#[derive(Clone)]
pub struct Router {
    fleet: Arc<Fleet>,
}

impl Router {
    /// A router over a fleet's upstreams.
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet }
    }
}

impl Service<Call> for Router {
    type Response = Reply;
    type Error = CallError;
    type Future = Routed;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        route(Arc::clone(&self.fleet), call).unwrap_or_else(|error| Box::pin(ready(Err(error))))
    }
}

/// Not `async` itself, or every call's future would have room for the call twice more.
fn route(fleet: Arc<Fleet>, call: Call) -> Result<Routed, CallError> {
    let target = call.target.clone()?;
    if let Some(tool) = MetaTool::behind(&target) {
        let viewer = Viewer { caller: call.caller, scope: None, era: call.client.revision.era() };
        return Ok(Box::pin(
            async move { tool.answer(&fleet, &viewer, &call.params).await.map(Reply::Result) },
        ));
    }
    let pool = fleet.pool(&target.upstream).ok_or_else(|| {
        UpstreamFailure::new(&target.upstream, FailureReason::Unavailable, "has not been started", false)
    })?;
    let instance = pool.lease(&fleet, &call.caller, &call.client)?;
    if call.method == Method::Subscribe {
        return Ok(Box::pin(async move {
            subscribe(&fleet, instance, &call, &target).await.map(|()| Reply::Result(Object::new()))
        }));
    }
    let mut events = converse(fleet, instance, call, target).boxed();
    Ok(Box::pin(async move {
        match events.next().await {
            Some(first) => Reply::starting_with(first, || events),
            None => Ok(Reply::Stream(events)),
        }
    }))
}

async fn subscribe(fleet: &Fleet, instance: Lease, call: &Call, target: &Target) -> Result<(), CallError> {
    let listener = call.listener.and_then(|id| fleet.hub.get(id));
    let listener = listener.ok_or_else(|| {
        CallError::Invalid(RpcError::invalid_request("Subscribing needs a session, for the updates to go to"))
    })?;
    if target.name.len() > MAX_SUBSCRIBED_URI {
        return Err(CallError::invalid_params(format_args!(
            "A URI to subscribe to may have {MAX_SUBSCRIBED_URI} bytes at most"
        )));
    }
    let asked_for = call.asked_for.as_ref().and_then(Json::string).unwrap_or(target.name.as_str().into());
    if listener.is_subscribed(&asked_for) {
        return Ok(());
    }
    let subscription =
        Subscription::open(instance, &listener, call, &target.name, asked_for != target.name).await?;
    listener.keep(&asked_for, subscription).map_err(CallError::Invalid)
}

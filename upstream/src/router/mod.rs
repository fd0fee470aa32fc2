//! The innermost service of the call stack.

mod subscribe;

use std::{
    future::ready,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use portico_protocol::{Call, CallError, Method, Reply};
use tower::Service;

use crate::{
    catalog::{Catalogs, MetaTool, connect_tool},
    mcp::conversation::converse,
    notify::Subscriptions,
    placement::{self, Destination, Placement},
    supervisor::{Lease, Supervisor},
};

type ReplyFuture = BoxFuture<'static, Result<Reply, CallError>>;

/// Takes each call to the upstream that it resolved to, and answers the gateway's own tools.
#[derive(Clone)]
pub struct Router(Arc<Destinations>);

struct Destinations {
    supervisor: Arc<Supervisor>,
    catalogs: Arc<Catalogs>,
    subscriptions: Arc<Subscriptions>,
    placement: Option<Arc<Placement>>,
}

impl Destinations {
    /// Takes a call to its instance, which may have to be started or be at another replica.
    async fn reach(&self, call: &Call) -> Result<Destination, CallError> {
        let target = call.target.as_ref().map_err(CallError::clone)?;
        let is_placed = self.supervisor.needs_placement(&target.upstream, call).await?;
        tracing::debug!(request_id = %call.request_id, upstream = %target.upstream, is_placed, "chose the instance for the call");
        match self.placement.as_ref().filter(|_| is_placed) {
            Some(placement) => placement::reach(placement, target, call).await,
            None => self.supervisor.lease(&target.upstream, call).map(Destination::Here),
        }
    }
}

impl Router {
    /// A router over a supervisor's upstreams. Only a gateway that is one of several replicas has a `placement`.
    pub fn new(
        supervisor: Arc<Supervisor>,
        catalogs: Arc<Catalogs>,
        subscriptions: Arc<Subscriptions>,
        placement: Option<Arc<Placement>>,
    ) -> Self {
        Self(Arc::new(Destinations { supervisor, catalogs, subscriptions, placement }))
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
        if let Some(upstream) = target.stands_for.clone() {
            tracing::debug!(request_id = %call.request_id, %upstream, "the catalog answers a connect tool");
            let catalogs = Arc::clone(&self.0.catalogs);
            return Ok(Box::pin(async move {
                connect_tool::answer(&catalogs.lookup_for(&call), &upstream).await.map(Reply::Result)
            }));
        }
        if call.method == Method::Subscribe {
            return Ok(subscribe::subscribe(Arc::clone(&self.0), call).boxed());
        }
        Ok(match self.0.supervisor.lease_running(&target.upstream, &call) {
            Some(instance) => send(instance, call),
            None => reach_and_send(Arc::clone(&self.0), call).boxed(),
        })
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

async fn reach_and_send(destinations: Arc<Destinations>, call: Call) -> Result<Reply, CallError> {
    match destinations.reach(&call).await? {
        Destination::Here(instance) => send(instance, call).await,
        Destination::Elsewhere(passed) => passed.reply(call).await,
    }
}

fn send(instance: Lease, call: Call) -> ReplyFuture {
    let mut events = converse(instance, call).boxed();
    Box::pin(async move {
        match events.next().await {
            Some(first) => Reply::starting_with(first, || events),
            None => Ok(Reply::Stream(events)),
        }
    })
}

//! What every layer of the call stack has in common.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use portico_protocol::{Call, CallError, Event, Outcome, Reply, RequestId};
use tower::{Layer, Service};
use tracing::{Level, level_filters::LevelFilter};

/// The future of a call. Every layer has this one type, so a layer with nothing to do for a call can
/// return the inner service's as it is.
pub type CallFuture = BoxFuture<'static, Result<Reply, CallError>>;

/// A service that a [`CallLayer`] can wrap. [`CallService`](portico_protocol::CallService) makes one of any other.
pub trait Inner:
    Service<Call, Response = Reply, Error = CallError, Future = CallFuture> + Clone + Send + 'static
{
}

impl<S> Inner for S where
    S: Service<Call, Response = Reply, Error = CallError, Future = CallFuture> + Clone + Send + 'static
{
}

/// What one layer does with a call, and the state that it keeps for that.
pub trait Concern: Send + Sync + 'static {
    /// Handles a call. `inner` is ready for one; a clone of it has to be made ready first.
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture;
}

/// The Tower layer of a [`Concern`]. All the services that it makes share that concern's state. A concern with no
/// state derives `Default`, and then needs no constructor.
#[derive(Debug, Default)]
pub struct CallLayer<C>(pub(crate) Arc<C>);

impl<C> From<C> for CallLayer<C> {
    fn from(concern: C) -> Self {
        Self(Arc::new(concern))
    }
}

impl<C> Clone for CallLayer<C> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<C, S> Layer<S> for CallLayer<C> {
    type Service = Layered<C, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Layered { concern: Arc::clone(&self.0), inner }
    }
}

/// The service that a [`CallLayer`] makes: its concern around an inner service.
#[derive(Debug)]
pub struct Layered<C, S> {
    concern: Arc<C>,
    inner: S,
}

impl<C, S: Clone> Clone for Layered<C, S> {
    fn clone(&self) -> Self {
        Self { concern: Arc::clone(&self.concern), inner: self.inner.clone() }
    }
}

impl<C: Concern, S: Inner> Service<Call> for Layered<C, S> {
    type Response = Reply;
    type Error = CallError;
    type Future = CallFuture;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Call) -> CallFuture {
        self.concern.call(call, &mut self.inner)
    }
}

/// The future of a call that has already ended.
pub fn ended(outcome: Outcome) -> CallFuture {
    Box::pin(std::future::ready(outcome.map(Reply::Result)))
}

/// A streamed reply whose outcome passes through `finish`. It is [`Reply::finally`] for work that has to wait.
pub fn finish_stream<F: Future<Output = Outcome> + Send>(
    mut events: BoxStream<'static, Event>,
    finish: impl FnOnce(Outcome) -> F + Send + 'static,
) -> Reply {
    Reply::Stream(Box::pin(async_stream::stream! {
        while let Some(event) = events.next().await {
            match event {
                Event::Done(outcome) => return yield Event::Done(finish(outcome).await),
                event => yield event,
            }
        }
    }))
}

/// Shows `observe` how a call ended, exactly once: a call that is dropped on the way was cancelled.
pub fn observed(
    reply: impl Future<Output = Result<Reply, CallError>> + Send + 'static,
    observe: impl FnOnce(&Outcome) + Send + 'static,
) -> CallFuture {
    let observe = scopeguard::guard(observe, |observe| observe(&Err(CallError::Cancelled)));
    Box::pin(async move {
        Reply::finally(reply.await, move |outcome| {
            scopeguard::ScopeGuard::into_inner(observe)(&outcome);
            outcome
        })
    })
}

/// A copy of a call's request id, for a layer that logs after it has handed the call on. The copy is made
/// only if the debug log is on.
pub struct LoggedId(Option<Box<RequestId>>);

impl LoggedId {
    pub fn of(call: &Call) -> Self {
        Self((Level::DEBUG <= LevelFilter::current()).then(|| call.request_id.clone().into()))
    }
}

impl fmt::Display for LoggedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_deref().map_or("", RequestId::as_str))
    }
}

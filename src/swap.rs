//! A service that can be replaced while connections use it.

use std::sync::Arc;

use arc_swap::ArcSwap;
use portico_runtime::{PerThread, PerThreadFuture};
use tower::Service;

/// Gives each request to the latest service. One that has begun keeps the service that it began with.
#[derive(Clone)]
pub struct Swap<S: Send>(Arc<ArcSwap<PerThread<S>>>);

impl<S: Clone + Send + 'static> Swap<S> {
    pub fn new(service: S) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(PerThread::new(service))))
    }

    pub fn replace(&self, service: S) {
        self.0.store(Arc::new(PerThread::new(service)));
    }

    pub fn call<R: Send + 'static>(&self, request: R) -> PerThreadFuture<S, R>
    where
        S: Service<R, Future: Send>,
    {
        self.0.load().call(request)
    }
}

//! Gives each HTTP request an id, in `X-Request-Id` on both the request and its response, and counts
//! responses by status. An id that an ingress has already given is kept.
//!
//! ```
//! use portico_middleware::request_id::RequestIdLayer;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(RequestIdLayer::new());
//! ```

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use http::{HeaderValue, Request, Response};
use metrics::{Counter, counter, describe_counter};
use portico_protocol::{RequestId, headers::REQUEST_ID};
use tower::{Layer, Service};

/// By status code.
type Counters = Arc<[OnceLock<Counter>]>;

/// Applies [`Identify`].
#[derive(Clone, Debug)]
pub struct RequestIdLayer(Counters);

impl RequestIdLayer {
    /// A layer that records to the recorder installed by now.
    #[expect(clippy::new_without_default, reason = "it registers series, which a default should not")]
    pub fn new() -> Self {
        describe_counter!("portico_http_responses_total", "HTTP responses that have begun.");
        Self(vec![OnceLock::new(); 600].into())
    }
}

impl<S> Layer<S> for RequestIdLayer {
    type Service = Identify<S>;

    fn layer(&self, inner: S) -> Identify<S> {
        Identify { inner, counters: Arc::clone(&self.0) }
    }
}

/// Sets the id.
#[derive(Clone, Debug)]
pub struct Identify<S> {
    inner: S,
    counters: Counters,
}

impl<S: Service<Request<In>, Response = Response<Out>>, In, Out> Service<Request<In>> for Identify<S> {
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = Identified<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let id = request
            .headers()
            .get(REQUEST_ID)
            .and_then(RequestId::given)
            .unwrap_or_else(RequestId::generate)
            .into_header();
        request.headers_mut().insert(REQUEST_ID, id.clone());
        Identified { response: self.inner.call(request), id: Some(id), counters: Arc::clone(&self.counters) }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`Identify`].
    pub struct Identified<F> {
        #[pin]
        response: F,
        id: Option<HeaderValue>,
        counters: Counters,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for Identified<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut response = ready!(this.response.poll(cx))?;
        if let Some(id) = this.id.take() {
            response.headers_mut().insert(REQUEST_ID, id);
        }
        let status = response.status().as_u16();
        if let Some(counter) = this.counters.get(usize::from(status)) {
            counter
                .get_or_init(|| counter!("portico_http_responses_total", "code" => status.to_string()))
                .increment(1);
        }
        Poll::Ready(Ok(response))
    }
}

#[cfg(test)]
mod tests {
    use tower::{ServiceExt, service_fn};

    use super::*;

    /// The id on the response, which must be the one that the service saw.
    async fn id_for(given: &str) -> HeaderValue {
        let stub = service_fn(|request: Request<()>| async move {
            Ok::<_, ()>(Response::new(request.headers()[REQUEST_ID].clone()))
        });
        let response = RequestIdLayer::new()
            .layer(stub)
            .oneshot(Request::get("/").header(REQUEST_ID, given).body(()).unwrap())
            .await
            .unwrap();
        assert_eq!(response.headers()[REQUEST_ID], response.body());
        response.into_body()
    }

    #[tokio::test]
    async fn a_plain_id_is_kept_and_any_other_is_replaced_by_a_new_one() {
        assert_eq!(id_for("ingress-7f3a").await, "ingress-7f3a");
        let (odd, long) = (id_for("a \"b\"").await, id_for(&"a".repeat(129)).await);
        assert!(odd.len() == 32 && long.len() == 32 && odd != long);
    }
}

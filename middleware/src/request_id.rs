//! Gives each HTTP request an id, in `X-Request-Id` on both the request and its response, and counts
//! responses by status. An id that an ingress has already given is kept.
//!
//! ```
//! use http::{Request, Response};
//! use portico_middleware::request_id::RequestIdLayer;
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let routes = service_fn(async |_: Request<()>| Ok::<_, ()>(Response::new(())));
//! let response = RequestIdLayer::new().layer(routes).oneshot(Request::new(())).await.unwrap();
//!
//! assert_eq!(response.headers()["x-request-id"].len(), 32);
//! # }
//! ```

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use metrics::{Counter, counter, describe_counter};
use portico_protocol::{RequestId, RpcError, headers::REQUEST_ID};
use tower::{Layer, Service};

/// The count of responses, indexed by status code.
type Counters = Arc<[OnceLock<Counter>]>;

/// Applies [`RequestIdService`].
#[derive(Clone, Debug)]
pub struct RequestIdLayer(Counters);

impl RequestIdLayer {
    /// A layer that records to the recorder that is installed at this point.
    #[expect(clippy::new_without_default, reason = "it registers series, which a default should not")]
    pub fn new() -> Self {
        describe_counter!("portico_http_responses_total", "HTTP responses that have begun.");
        Self(vec![OnceLock::new(); 600].into())
    }
}

impl<S> Layer<S> for RequestIdLayer {
    type Service = RequestIdService<S>;

    fn layer(&self, inner: S) -> RequestIdService<S> {
        RequestIdService { inner, counters: Arc::clone(&self.0) }
    }
}

/// Sets the id on a request and on its response.
#[derive(Clone, Debug)]
pub struct RequestIdService<S> {
    inner: S,
    counters: Counters,
}

impl<S: Service<Request<In>, Response = Response<Out>>, In, Out> Service<Request<In>>
    for RequestIdService<S>
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let given = request.headers().get(REQUEST_ID).and_then(RequestId::given);
        let id = given.unwrap_or_else(RequestId::generate);
        // The path and the query stay out of the log, since either may hold a key.
        tracing::debug!(request_id = %id, method = %request.method(), "a request arrived");
        request.headers_mut().insert(REQUEST_ID, id.clone().into_header());
        let counters = Arc::clone(&self.counters);
        ResponseFuture { response: self.inner.call(request), id: Some(id), counters }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`RequestIdService`].
    pub struct ResponseFuture<F> {
        #[pin]
        response: F,
        id: Option<RequestId>,
        counters: Counters,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for ResponseFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut response = ready!(this.response.poll(cx))?;
        let status = response.status().as_u16();
        if let Some(id) = this.id.take() {
            tracing::debug!(request_id = %id, status, reason = rejection_reason(&response), "the response began");
            response.headers_mut().insert(REQUEST_ID, id.into_header());
        }
        if let Some(counter) = this.counters.get(usize::from(status)) {
            counter
                .get_or_init(|| counter!("portico_http_responses_total", "code" => status.to_string()))
                .increment(1);
        }
        Poll::Ready(Ok(response))
    }
}

/// Why a route rejected the request, if it did. What follows a colon may quote the request, so it is left out.
fn rejection_reason<B>(response: &Response<B>) -> Option<String> {
    response.extensions().get::<RpcError>()?.message().split(':').next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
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

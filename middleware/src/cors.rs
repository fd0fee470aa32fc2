//! Lets the pages that the origin check has admitted read their responses.
//!
//! tower-http answers every `OPTIONS` itself and adds headers to every response. So only requests from a
//! browser go through it: the rest pay nothing, and their `OPTIONS` can be relayed.
//!
//! ```
//! use http::{Request, Response};
//! use portico_middleware::cors::CorsLayer;
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let routes = service_fn(async |_: Request<()>| Ok::<_, ()>(Response::new(())));
//! let request = Request::get("/mcp").header("origin", "https://app.example.com").body(()).unwrap();
//! let response = CorsLayer::default().layer(routes).oneshot(request).await.unwrap();
//!
//! assert_eq!(response.headers()["access-control-allow-origin"], "https://app.example.com");
//! # }
//! ```

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::Either;
use http::{Request, Response, header};
use portico_protocol::headers;
use tower::{Layer, Service, ServiceExt, util::Oneshot};
use tower_http::cors::{self, AllowHeaders, AllowMethods, AllowOrigin};

/// Applies [`Cors`]. It approves of any origin, so it belongs inside the origin check.
#[derive(Clone, Debug)]
pub struct CorsLayer(Arc<cors::CorsLayer>);

impl Default for CorsLayer {
    fn default() -> Self {
        let rules = cors::CorsLayer::new()
            .allow_origin(AllowOrigin::mirror_request())
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([
                headers::SESSION_ID,
                headers::REQUEST_ID,
                header::WWW_AUTHENTICATE,
                header::RETRY_AFTER,
            ])
            .max_age(Duration::from_secs(600));
        Self(Arc::new(rules))
    }
}

impl<S> Layer<S> for CorsLayer {
    type Service = Cors<S>;

    fn layer(&self, inner: S) -> Cors<S> {
        Cors { inner, rules: Arc::clone(&self.0) }
    }
}

/// Answers preflights, and marks responses to browsers as readable.
#[derive(Clone, Debug)]
pub struct Cors<S> {
    inner: S,
    rules: Arc<cors::CorsLayer>,
}

impl<S: Service<Request<In>, Response = Response<Out>> + Clone, In, Out: Default> Service<Request<In>>
    for Cors<S>
{
    type Response = Response<Out>;
    type Error = S::Error;
    // Boxed, or every request's future would have the size of a browser's.
    type Future = Either<S::Future, std::pin::Pin<Box<Oneshot<cors::Cors<S>, Request<In>>>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        match request.headers().contains_key(header::ORIGIN) {
            true => Either::Right(Box::pin(self.rules.layer(self.inner.clone()).oneshot(request))),
            false => Either::Left(self.inner.call(request)),
        }
    }
}

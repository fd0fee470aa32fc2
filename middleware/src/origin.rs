//! Keeps web pages from using a gateway that they were not given.
//!
//! A page on another site sends its own `Origin`. A page that has rebound its DNS name to the gateway's
//! address needs none, but sends its own name as `Host`. Both get 403.
//!
//! ```
//! use http::{Request, Response};
//! use portico_middleware::origin::{OriginLayer, Trusted};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let routes = service_fn(async |_: Request<()>| Ok::<_, ()>(Response::new(Vec::new())));
//! let trusted = Trusted { hosts: vec!["gw.example.com".into()], ..Trusted::default() };
//! let service = OriginLayer::new(trusted).layer(routes);
//! let to = |host| Request::get("/mcp").header("host", host).body(()).unwrap();
//!
//! assert_eq!(service.clone().oneshot(to("gw.example.com")).await.unwrap().status(), 200);
//! assert_eq!(service.oneshot(to("rebound.example")).await.unwrap().status(), 403);
//! # }
//! ```

use std::{
    borrow::Cow,
    future::{Ready, ready},
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::Either;
use http::{HeaderName, Request, Response, StatusCode, header};
use portico_config::{Area, Config, Paths};
use portico_protocol::{headers::REQUEST_ID, printable};
use tower::{Layer, Service};

use crate::common::rejection::reject;

/// Who may use the gateway, besides IP addresses, `localhost` and `host.docker.internal` as the host.
#[derive(Clone, Debug, Default)]
pub struct Trusted {
    /// Host names, without a port.
    pub hosts: Vec<String>,
    /// Origins, as browsers send them.
    pub origins: Vec<String>,
    /// The origin of `public_url`.
    pub public_origin: Option<String>,
    /// Whether pages served from this machine are trusted too.
    pub loopback_origins: bool,
    /// Whether any host will do. A page that needs a token gains nothing by rebinding.
    pub any_host: bool,
    /// The paths, since probes, OAuth metadata and the admin UI have rules of their own.
    pub paths: Paths,
}

impl Trusted {
    /// What a configuration trusts.
    pub fn of(config: &Config) -> Self {
        let public_host = config.public_url.as_ref().and_then(|url| url.host_str()).map(str::to_owned);
        let public_origin = config.public_url.as_ref().map(|url| url.origin().ascii_serialization());
        Self {
            hosts: config.allowed_hosts.iter().cloned().chain(public_host).collect(),
            origins: config.allowed_origins.iter().cloned().chain(public_origin.clone()).collect(),
            public_origin,
            loopback_origins: config.listen_addr.ip().is_loopback(),
            any_host: config.access.is_required(),
            paths: Paths::of(config),
        }
    }

    fn trusts_host(&self, authority: &str) -> bool {
        let host = without_port(authority).trim_end_matches('.');
        let mut names =
            ["localhost", "host.docker.internal"].into_iter().chain(self.hosts.iter().map(String::as_str));
        host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
    }

    fn trusts_origin(&self, origin: &str) -> bool {
        let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        let is_loopback = authority
            .map(without_port)
            .is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
        self.loopback_origins && is_loopback
            || self.origins.iter().any(|trusted| trusted.eq_ignore_ascii_case(origin))
    }

    /// Whether a page is asking its own site. Another port of the same host does not count, though it shares cookies.
    fn is_same_origin<B>(&self, request: &Request<B>) -> bool {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        // The browser's own verdict holds whatever a proxy does to `Host`, but is not sent over plain HTTP.
        if let Some(site) = text("sec-fetch-site") {
            return site == "same-origin";
        }
        let origin = text("origin");
        let host = text("host").or(request.uri().authority().map(|host| host.as_str()));
        let authority = origin.and_then(|origin| Some(origin.split_once("://")?.1));
        authority.is_some() && (authority == host || origin == self.public_origin.as_deref())
    }

    /// Why a request's `Origin` is not trusted, if it is not.
    fn origin_rejection<B>(&self, request: &Request<B>) -> Option<String> {
        request.headers().get(header::ORIGIN)?;
        match self.paths.area(request.uri().path()) {
            Area::Discovery => None,
            Area::Admin | Area::Account if self.is_same_origin(request) => None,
            Area::Admin => Some("The admin UI takes requests only from its own pages".into()),
            Area::Account => Some("The account pages take requests only from their own pages".into()),
            _ => {
                let origin = values(request, header::ORIGIN).find(|origin| !self.trusts_origin(origin))?;
                let origin = printable(&origin, 200);
                Some(format!("The origin {origin} is not allowed; add it to allowed_origins"))
            }
        }
    }

    /// Why a request's host is not trusted, if it is not.
    fn host_rejection<B>(&self, request: &Request<B>) -> Option<String> {
        if self.any_host {
            return None;
        }
        let in_uri = request.uri().authority().map(|authority| authority.as_str().into());
        let host = values(request, header::HOST).chain(in_uri).find(|host| !self.trusts_host(host))?;
        let host = printable(&host, 200);
        // Probes send whatever host they like.
        let is_probe = self.paths.area(request.uri().path()) == Area::Probe;
        (!is_probe)
            .then(|| format!("The host {host} is not allowed; add it to allowed_hosts, or set public_url"))
    }
}

fn values<B>(request: &Request<B>, name: HeaderName) -> impl Iterator<Item = Cow<'_, str>> {
    request.headers().get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
}

fn without_port(authority: &str) -> &str {
    let host = authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(authority, |(host, _)| host);
    host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host)
}

/// Applies [`Origin`].
#[derive(Clone, Debug)]
pub struct OriginLayer(Arc<Trusted>);

impl OriginLayer {
    /// A layer that lets these through.
    pub fn new(trusted: Trusted) -> Self {
        Self(Arc::new(trusted))
    }
}

impl<S> Layer<S> for OriginLayer {
    type Service = Origin<S>;

    fn layer(&self, inner: S) -> Origin<S> {
        Origin { inner, trusted: Arc::clone(&self.0) }
    }
}

/// Rejects requests whose `Origin` or `Host` is not [`Trusted`].
#[derive(Clone, Debug)]
pub struct Origin<S> {
    inner: S,
    trusted: Arc<Trusted>,
}

impl<S, In, Out> Service<Request<In>> for Origin<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: From<Vec<u8>>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<Response<Out>, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let origin = self.trusted.origin_rejection(&request).map(|why| ("origin", why));
        let Some((check, why)) = origin.or_else(|| Some(("host", self.trusted.host_rejection(&request)?)))
        else {
            return Either::Left(self.inner.call(request));
        };
        tracing::debug!(
            request_id = %values(&request, REQUEST_ID).next().unwrap_or_default(),
            "rejected the request: its {check} is not allowed"
        );
        let area = self.trusted.paths.area(request.uri().path());
        Either::Right(ready(Ok(reject(area, StatusCode::FORBIDDEN, why))))
    }
}

#[cfg(test)]
mod tests {
    use tower::{ServiceExt, service_fn};

    use super::*;

    async fn passes(loopback_origins: bool, path: &str, name: &str, value: &str) -> bool {
        let trusted = Trusted {
            hosts: vec!["gw.example.com".into()],
            origins: vec!["https://app.example.com".into()],
            loopback_origins,
            ..Trusted::default()
        };
        let stub = service_fn(|_| async { Ok::<_, ()>(Response::new(Vec::new())) });
        let request = Request::get(path).header(name, value).body(()).unwrap();
        OriginLayer::new(trusted).layer(stub).oneshot(request).await.unwrap().status() == StatusCode::OK
    }

    #[tokio::test]
    async fn a_host_passes_only_if_no_stranger_could_point_it_here() {
        for host in [
            "127.0.0.1:3500",
            "[::1]:3500",
            "[::1]",
            "192.0.2.7",
            "LocalHost:1",
            "host.docker.internal:3500",
            "gw.example.com.",
        ] {
            assert!(passes(true, "/mcp", "host", host).await, "{host}");
        }
        for host in [
            "evil.example",
            "localhost.evil.example",
            "127.0.0.1.evil.example:80",
            "gw.example.com:80@evil.example",
            "",
        ] {
            assert!(!passes(true, "/mcp", "host", host).await, "{host}");
            assert!(passes(true, "/healthz", "host", host).await, "{host}");
        }
    }

    #[tokio::test]
    async fn a_foreign_origin_is_refused_even_on_a_probe() {
        for origin in [
            "null",
            "https://evil.example",
            "http://localhost.evil.example",
            "http://app.example.com",
            "http://192.0.2.7",
        ] {
            assert!(!passes(true, "/healthz", "origin", origin).await, "{origin}");
        }
        assert!(passes(false, "/mcp", "origin", "https://app.example.com").await);
    }

    #[tokio::test]
    async fn a_loopback_origin_passes_only_on_a_loopback_listener() {
        for origin in ["http://localhost:6274", "https://127.0.0.1", "http://[::1]:80"] {
            assert!(
                passes(true, "/mcp", "origin", origin).await
                    && !passes(false, "/mcp", "origin", origin).await,
                "{origin}"
            );
        }
    }
}

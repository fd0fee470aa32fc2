//! The HTTP client under both HTTP transports.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::{FutureExt, future::Either};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header, response::Parts};
use http_body_util::Full;
use hyper::body::Body;
use portico_config::Remote;
use portico_oauth::Challenge;
use portico_protocol::{Budget, Caller, Reason, Unparsed, framing::Frame};
use url::Url;

use super::{
    Client, Fault,
    body::{Events, Whole},
    client, excerpt,
    intake::Intake,
    plain::{Arriving, Plain},
};
use crate::oauth::Account;

const MAX_REDIRECTS: usize = 3;
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("portico/", env!("CARGO_PKG_VERSION")));

enum Pool {
    Plain(Arc<Plain>),
    Secure(Box<Client<Full<Bytes>>>),
}

/// One upstream's URL, with its headers and its pool of connections.
pub struct Endpoint {
    pool: Pool,
    url: Url,
    /// Where the URL last redirected to.
    location: ArcSwap<Uri>,
    headers: HeaderMap,
    account: Option<Arc<Account>>,
    limit: usize,
    intake: Arc<Intake>,
    reachable: AtomicBool,
}

impl Endpoint {
    pub fn new(
        remote: &Remote,
        account: Option<Arc<Account>>,
        limit: usize,
        budget: &Budget,
    ) -> Result<Self, Fault> {
        let uri = to_uri(remote.url.clone())?;
        let pool = match remote.url.scheme() {
            "http" => Pool::Plain(Plain::of(&uri)),
            _ => Pool::Secure(Box::new(client(&uri))),
        };
        let mut headers = remote.headers.clone();
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT);
        Ok(Self {
            pool,
            url: remote.url.clone(),
            location: ArcSwap::from_pointee(uri),
            headers,
            account,
            limit,
            intake: Intake::new(Arc::clone(&budget.replies)),
            reachable: AtomicBool::new(true),
        })
    }

    /// Whether the last request found a server.
    pub fn is_reachable(&self) -> bool {
        self.reachable.load(Relaxed)
    }

    /// Resolves a URL that the upstream gave. One on another origin would be sent its credentials.
    pub fn resolve(&self, reference: &[u8]) -> Result<Uri, Fault> {
        let base = Url::parse(&self.location.load().to_string()).ok();
        let url =
            base.zip(str::from_utf8(reference).ok()).and_then(|(base, reference)| base.join(reference).ok());
        let url = url.filter(|url| url.origin() == self.url.origin());
        to_uri(url.ok_or_else(|| {
            Fault::unsent(Reason::Unavailable, "points to another origin; set url to its final address")
        })?)
    }

    /// Sends a request to the upstream's URL, following redirects that keep the method.
    pub async fn send(
        &self,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Bytes,
    ) -> Result<Response<Arriving>, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let uri = Uri::clone(&self.location.load());
            let response = self.send_to(uri, method.clone(), headers(), body.clone()).await?;
            match (response.status(), response.headers().get(header::LOCATION)) {
                (StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT, Some(location)) => {
                    self.location.store(Arc::new(self.resolve(location.as_bytes())?));
                }
                _ => return Ok(response),
            }
        }
        Err(Fault::unsent(Reason::Unavailable, "redirects in a loop"))
    }

    /// Sends a request to a URL on the upstream's origin, with the gateway's token if it signs in there.
    pub fn send_to(
        &self,
        uri: Uri,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> impl Future<Output = Result<Response<Arriving>, Fault>> {
        for (name, value) in &self.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
        let Some(account) = &self.account else { return Either::Left(self.exchange(request)) };
        // Boxed, so that a request to any other upstream does not carry the room for it.
        Either::Right(Box::pin(account.authorize(move |token| {
            let mut request = request.clone();
            request.headers_mut().insert(header::AUTHORIZATION, token);
            self.exchange(request)
        })))
    }

    fn exchange(
        &self,
        request: Request<Full<Bytes>>,
    ) -> impl Future<Output = Result<Response<Arriving>, Fault>> {
        let response = match &self.pool {
            Pool::Plain(pool) => Either::Left(pool.send(request)),
            Pool::Secure(client) => Either::Right(client.request(request).map(|response| {
                response
                    .map(|response| response.map(Arriving::from))
                    .map_err(|error| Fault::of_request(&error))
            })),
        };
        response.inspect(|response| {
            self.reachable.store(!response.as_ref().is_err_and(|fault| !fault.sent), Relaxed);
        })
    }

    /// What a response with an error status means for the message that got it.
    pub fn refusal(&self, head: &Parts, body: &[u8]) -> Fault {
        let status = head.status;
        if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return failure(status, body);
        }
        let challenge = Challenge::of(&head.headers).filter(|_| status == StatusCode::UNAUTHORIZED);
        let advice = match (challenge, self.headers.contains_key(header::AUTHORIZATION)) {
            (Some(Challenge { resource_metadata: Some(_), .. }), false) => {
                "it asks for OAuth, so add `oauth: {}` to it and run `portico login` with its name"
            }
            (Some(Challenge { resource_metadata: Some(_), .. }), true) | (Some(_), false) => {
                "check its headers, or give it `oauth: {}` instead and run `portico login` with its name"
            }
            _ => "check its headers",
        };
        // The body of such a refusal may repeat the credentials.
        Fault::unsent(Reason::Unauthorized, format_args!("refused the gateway (HTTP {status}); {advice}"))
    }

    /// Reads a whole body, up to `message_limit`. A large one is charged to the caller, if it is for one.
    pub async fn read(&self, body: Arriving, caller: Option<&Caller>) -> Result<Unparsed, Fault> {
        if body.size_hint().lower() > self.limit as u64 {
            return Err(Fault::too_large());
        }
        let whole = Whole::new(body, self.limit);
        match self.intake.next(whole, caller).await.1? {
            Some(Frame::Whole(bytes)) => Ok(bytes),
            _ => Err(Fault::too_large()),
        }
    }

    pub fn events(&self, body: Arriving) -> Events {
        Events::new(body, self.limit)
    }

    /// The events of one call again, and the next message in them.
    pub async fn next_message(
        &self,
        events: Events,
        caller: Option<&Caller>,
    ) -> (Events, Result<Option<Frame>, Fault>) {
        self.intake.next(events, caller).await
    }
}

fn failure(status: StatusCode, body: &[u8]) -> Fault {
    let answer = match excerpt(body, 200) {
        text if text.is_empty() || text.starts_with('<') => format!("answered HTTP {status}"),
        text => format!("answered HTTP {status}: {text}"),
    };
    match status {
        StatusCode::TOO_MANY_REQUESTS => Fault::unsent(Reason::Overloaded, answer),
        _ if status.is_server_error() => Fault::sent(Reason::Unavailable, answer),
        _ if status.is_client_error() => Fault::unsent(Reason::BadResponse, answer),
        _ => Fault::sent(Reason::BadResponse, answer),
    }
}

fn to_uri(mut url: Url) -> Result<Uri, Fault> {
    url.set_fragment(None);
    url.as_str()
        .parse()
        .map_err(|error| Fault::unsent(Reason::Unavailable, format_args!("has an unusable URL: {error}")))
}

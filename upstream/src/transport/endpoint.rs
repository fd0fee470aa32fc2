//! The HTTP client under both HTTP transports.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Either},
};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, response::Parts};
use http_body_util::Full;
use parking_lot::Mutex;
use portico_config::{Remote, UpstreamTls};
use portico_net::{Proxy, USER_AGENT};
use portico_protocol::{
    Caller, FailureReason, Message, Unparsed,
    framing::Frame,
    headers::{EVENT_STREAM, is_media_type},
};
use portico_runtime::Budget;
use tokio::sync::Semaphore;
use url::{Origin, Url};

use super::{
    HttpClient, TransportError,
    address::Address,
    body::{DecodedBody, EventStream, WholeBody},
    cookies::Cookies,
    direct::{DirectPool, ResponseBody},
    reply_limiter::ReplyLimiter,
    status,
};

/// How many requests one message may take, counting redirects and connections that turn it away.
const MAX_REQUESTS: usize = 10;
/// How many sessions are ended at once. Thousands may end together, and each request takes a connection.
const MAX_ENDING_SESSIONS: usize = 64;

pub struct Payload {
    pub bytes: Bytes,
    /// Whether it does no harm if the upstream gets it twice.
    pub is_repeatable: bool,
}

impl Payload {
    pub const EMPTY: Self = Self { bytes: Bytes::new(), is_repeatable: true };

    /// A tool call is not repeatable here. Only the retry layer, which knows the tool's hints, may send it twice.
    pub fn of(message: &Message) -> Self {
        let method = match message {
            Message::Request(request) => portico_protocol::Method::parse(&request.method),
            _ => None,
        };
        Self { bytes: message.encode(), is_repeatable: method.is_none_or(|method| method.is_repeatable()) }
    }
}

type Client = HttpClient<Full<Bytes>>;

/// What all the endpoints of one upstream share, however many callers have their own.
pub struct Connections {
    /// A client for each origin that is reached over TLS or through a proxy.
    clients: Mutex<HashMap<Origin, Arc<Client>>>,
    reply_limiter: OnceLock<Arc<ReplyLimiter>>,
    pub(super) ending_sessions: Semaphore,
}

impl Default for Connections {
    fn default() -> Self {
        let ending_sessions = Semaphore::new(MAX_ENDING_SESSIONS);
        Self { clients: Default::default(), reply_limiter: OnceLock::new(), ending_sessions }
    }
}

/// Makes the headers that say who is calling. It is given the caller of the call behind a request, if there is one.
pub type CallerHeaders = Box<dyn Fn(Option<&Caller>) -> Result<HeaderMap, TransportError> + Send + Sync>;

/// One upstream's URL, with its headers and its pools of connections.
pub struct Endpoint {
    /// The configured URL, or where it has moved for good.
    pub location: ArcSwap<Address>,
    /// The pool for an `http` URL that needs no proxy.
    direct: Option<Arc<DirectPool>>,
    pub(super) connections: Arc<Connections>,
    /// Its clients for `http` through a proxy, and for `https`, to which an `http` URL may redirect.
    clients: [OnceLock<Arc<Client>>; 2],
    tls: UpstreamTls,
    /// Which of its upstream's URLs it is for, if that has several.
    pub position: Option<usize>,
    headers: HeaderMap,
    caller_headers: Option<CallerHeaders>,
    credentials: Option<Box<dyn Credentials>>,
    pub(super) message_limit: usize,
    pub(super) reply_limiter: Arc<ReplyLimiter>,
    is_rest_api: bool,
    /// Whether the last request found a server.
    pub is_reachable: AtomicBool,
    /// Whether the server is known to have no stream for a session's unsolicited messages.
    pub refuses_get: AtomicBool,
}

impl Endpoint {
    pub fn new(
        remote: &Remote,
        url: &Url,
        credentials: Option<Box<dyn Credentials>>,
        connections: Arc<Connections>,
        message_limit: usize,
        budget: &Budget,
    ) -> Result<Self, TransportError> {
        let mut headers = remote.headers.clone();
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        let address = Address::new(url.clone())?;
        let is_direct = address.url.scheme() == "http" && matches!(Proxy::for_url(&address.url), Ok(None));
        let reply_limiter =
            connections.reply_limiter.get_or_init(|| ReplyLimiter::new(Arc::clone(&budget.replies)));
        Ok(Self {
            reply_limiter: Arc::clone(reply_limiter),
            direct: is_direct.then(|| DirectPool::of(&address.uri)),
            connections,
            clients: Default::default(),
            tls: remote.tls.clone(),
            position: remote.urls().position(|known| known == url).filter(|_| !remote.other_urls.is_empty()),
            location: ArcSwap::from_pointee(address),
            headers,
            caller_headers: None,
            credentials,
            message_limit,
            is_rest_api: remote.openapi.is_some(),
            is_reachable: AtomicBool::new(true),
            refuses_get: AtomicBool::new(false),
        })
    }

    pub fn with_caller_headers(self, caller_headers: Option<CallerHeaders>) -> Self {
        Self { caller_headers, ..self }
    }

    /// Sends a request of the gateway's own to the upstream's own URL.
    pub fn send(
        &self,
        cookies: &Cookies,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Payload,
    ) -> impl Future<Output = Result<(Parts, DecodedBody), TransportError>> {
        self.send_for(None, cookies, method, headers, body)
    }

    /// Sends a request to the upstream's own URL, as part of a call if there is a `caller`.
    pub fn send_for(
        &self,
        caller: Option<&Caller>,
        cookies: &Cookies,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Payload,
    ) -> impl Future<Output = Result<(Parts, DecodedBody), TransportError>> {
        self.send_to(&self.location, caller, cookies, method, headers, body)
            .map_ok(|(head, body, _)| (head, body))
    }

    /// Sends a request to a URL on the upstream's origin, with no cookie or redirect from an earlier one.
    pub async fn send_alone(
        &self,
        url: &Url,
        caller: Option<&Caller>,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Payload,
    ) -> Result<(Parts, DecodedBody), TransportError> {
        let location = ArcSwap::from_pointee(Address::new(url.clone())?);
        let (head, body, _) =
            self.send_to(&location, caller, &Cookies::default(), method, headers, body).await?;
        Ok((head, body))
    }

    /// Sends a request to a URL on the upstream's origin, and returns the response with the URL that gave it.
    /// It follows redirects that keep the method, and a permanent one changes `location`.
    pub async fn send_to(
        &self,
        location: &ArcSwap<Address>,
        caller: Option<&Caller>,
        cookies: &Cookies,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Payload,
    ) -> Result<(Parts, DecodedBody, Arc<Address>), TransportError> {
        let mut address = location.load_full();
        let mut is_permanent = true;
        let mut last_error = None;
        for _ in 0..MAX_REQUESTS {
            let headers = self.add_caller_headers(headers(), caller)?;
            let sending = self.send_once(&address, cookies, method.clone(), headers, body.bytes.clone());
            let (head, content) = match sending.await {
                Ok(response) => response.into_parts(),
                // Either the connection said that it did not process the request, or the request may have
                // crossed the close of an idle one. The next connection may do better.
                Err(error @ TransportError { reason: FailureReason::Disconnected, .. })
                    if !error.sent || error.on_reused_connection && body.is_repeatable =>
                {
                    last_error = Some(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            cookies.store_from(&head.headers, &address.url);
            let Some(next) = self.redirect(&address, &method, &head)? else {
                let content = DecodedBody::new(&head.headers, content);
                return Ok((head, content, address));
            };
            address = Arc::new(next);
            is_permanent &= head.status == StatusCode::PERMANENT_REDIRECT;
            if is_permanent {
                location.store(Arc::clone(&address));
            }
        }
        Err(last_error.unwrap_or(TransportError::unsent(FailureReason::Unavailable, "redirects in a loop")))
    }

    /// A REST API's host may serve other applications too, so a redirect that leaves its base is the response.
    fn redirect(
        &self,
        from: &Address,
        method: &Method,
        head: &Parts,
    ) -> Result<Option<Address>, TransportError> {
        let next = redirect(from, method, head);
        if !self.is_rest_api {
            return next;
        }
        let base = self.location.load();
        Ok(next.ok().flatten().filter(|next| next.is_below(&base) || !from.is_below(&base)))
    }

    /// Takes out of a request's own headers those that the configuration sets, but for the type of its body.
    pub fn leave_to_config(&self, headers: &mut HeaderMap) {
        self.headers
            .keys()
            .filter(|name| **name != header::CONTENT_TYPE)
            .for_each(|name| drop(headers.remove(name)));
    }

    /// Succeeds if a server answers at the URL. The request has no credentials, so it uses up nobody's rate limit.
    /// Any status will do, unless it says that another URL should take over.
    pub async fn check_health(&self) -> Result<(), TransportError> {
        let address = self.location.load_full();
        let mut request = Request::new(Full::default());
        *request.method_mut() = Method::OPTIONS;
        *request.uri_mut() = address.uri.clone();
        for name in [header::HOST, header::USER_AGENT] {
            request.headers_mut().extend(self.headers.get(&name).map(|value| (name, value.clone())));
        }
        let response = match self.round_trip(&address, request.clone()).await {
            Err(error) if error.on_reused_connection => self.round_trip(&address, request).await,
            response => response,
        };
        let (head, _) = response?.into_parts();
        match self.status_error(&head, &[]) {
            error if self.position.is_some() && error.shows_outage(false) => Err(error),
            _ => Ok(()),
        }
    }

    /// They replace any header of the same name, since a client has a say in some of a request's own.
    fn add_caller_headers(
        &self,
        mut headers: HeaderMap,
        caller: Option<&Caller>,
    ) -> Result<HeaderMap, TransportError> {
        if let Some(fill) = &self.caller_headers {
            headers.extend(fill(caller)?);
        }
        Ok(headers)
    }

    /// Sends one request, with the configured headers, the cookies, and a token if there are credentials.
    fn send_once<'a>(
        &'a self,
        address: &'a Address,
        cookies: &Cookies,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> impl Future<Output = HttpResult> {
        for (name, value) in &self.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        cookies.add_to(&mut headers, &address.url);
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = address.uri.clone();
        *request.headers_mut() = headers;
        let Some(credentials) = &self.credentials else {
            return Either::Left(self.round_trip(address, request));
        };
        Either::Right(credentials.send_authorized(PreparedRequest { endpoint: self, address, request }))
    }

    fn round_trip(
        &self,
        address: &Address,
        request: Request<Full<Bytes>>,
    ) -> impl Future<Output = HttpResult> {
        let is_https = address.url.scheme() == "https";
        let response = match &self.direct {
            Some(pool) if !is_https => Either::Left(pool.send(request)),
            _ => {
                let client =
                    self.clients[usize::from(is_https)].get_or_init(|| self.shared_client(&address.url));
                Either::Right(client.request(request).map_ok(|response| response.map(ResponseBody::from)))
            }
        };
        response.inspect(|response| {
            let found_no_server =
                |error: &TransportError| !error.sent && error.reason == FailureReason::Unavailable;
            self.is_reachable.store(!response.as_ref().is_err_and(found_no_server), Relaxed);
        })
    }

    fn shared_client(&self, url: &Url) -> Arc<Client> {
        let new = || Arc::new(HttpClient::new(url, &self.headers, &self.tls));
        Arc::clone(self.connections.clients.lock().entry(url.origin()).or_insert_with(new))
    }

    /// What a response with an error status means for the message that got it.
    pub fn status_error(&self, head: &Parts, body: &[u8]) -> TransportError {
        let error = status::status_error(head, body, self.headers.contains_key(header::AUTHORIZATION));
        TransportError { status: Some(head.status), ..error }
    }

    /// Reads a whole body, up to `message_limit`. A large one is charged to the caller, if there is one.
    pub async fn read(&self, body: DecodedBody, caller: Option<&Caller>) -> Result<Unparsed, TransportError> {
        if body.announced() > self.message_limit as u64 {
            return Err(TransportError::too_large());
        }
        let whole = WholeBody { body, gathered: Default::default(), limit: self.message_limit };
        match self.reply_limiter.next(whole, caller).await.1? {
            Some(Frame::Whole(bytes)) => Ok(bytes),
            _ => Err(TransportError::too_large()),
        }
    }

    /// Reads a successful response as server-sent events, if that is its type.
    pub fn events(&self, head: &Parts, body: DecodedBody) -> Result<EventStream, TransportError> {
        if !is_media_type(head.headers.get(header::CONTENT_TYPE), EVENT_STREAM) {
            let detail = "did not answer with an event stream";
            return Err(TransportError::unsent(FailureReason::BadResponse, detail));
        }
        Ok(EventStream::new(body, self.message_limit))
    }
}

/// Where a response sends the same request on to, if it is a redirect that is followed.
fn redirect(from: &Address, method: &Method, head: &Parts) -> Result<Option<Address>, TransportError> {
    let next = || head.headers.get(header::LOCATION).map(|reference| from.resolve(reference.as_bytes()));
    match head.status.as_u16() {
        307 | 308 => next().transpose(),
        // These would turn a POST into a GET, and lose its message. A redirect to another origin often leads to a
        // sign-in page, so it is not followed, and is reported by its status.
        301..=303 if method == Method::GET => Ok(next().and_then(Result::ok)),
        _ => Ok(None),
    }
}

pub type HttpResult = Result<Response<ResponseBody>, TransportError>;

/// A source of `Authorization` headers for one upstream, so that a transport need not know where tokens come from.
pub trait Credentials: Send + Sync {
    /// Sends the request with a token, and again with a new token if the upstream refuses the first.
    fn send_authorized<'a>(&'a self, request: PreparedRequest<'a>) -> BoxFuture<'a, HttpResult>;
}

/// A request that lacks only its `Authorization` header.
pub struct PreparedRequest<'a> {
    endpoint: &'a Endpoint,
    address: &'a Address,
    request: Request<Full<Bytes>>,
}

impl<'a> PreparedRequest<'a> {
    pub fn send(&self, authorization: HeaderValue) -> impl Future<Output = HttpResult> + use<'a> {
        let mut request = self.request.clone();
        request.headers_mut().insert(header::AUTHORIZATION, authorization);
        self.endpoint.round_trip(self.address, request)
    }
}

//! The HTTP client under both HTTP transports.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt, future::Either};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, response::Parts};
use http_body_util::Full;
use hyper::body::Incoming;
use portico_config::Remote;
use portico_net::USER_AGENT;
use portico_protocol::{Caller, FailureReason, Message, Unparsed, framing::Frame};
use portico_runtime::Budget;

use super::{
    Client, TransportError,
    address::Address,
    body::{Events, Whole},
    content::Content,
    cookies::Cookies,
    intake::Intake,
    status,
};
use crate::credentials::Account;

/// How many requests one message may take, between redirects and connections that turn it away.
const MAX_REQUESTS: usize = 10;

/// A request's body.
pub struct Payload {
    bytes: Bytes,
    /// Whether it does no harm if the upstream gets it twice.
    is_repeatable: bool,
}

impl Payload {
    pub const EMPTY: Self = Self::repeatable(Bytes::new());

    pub const fn repeatable(bytes: Bytes) -> Self {
        Self { bytes, is_repeatable: true }
    }

    /// Whether a tool may run twice is for the retry layer to say, which knows its hints.
    pub fn of(message: &Message) -> Self {
        let runs_tool = matches!(message, Message::Request(request) if request.method == "tools/call");
        Self { bytes: message.encode(), is_repeatable: !runs_tool }
    }
}

/// One upstream's URL, with its headers and its pools of connections.
pub struct Endpoint {
    /// The configured URL, or where it has moved for good.
    pub location: ArcSwap<Address>,
    /// The clients for `http` and for `https`, to which an `http` URL may redirect.
    clients: [OnceLock<Arc<Client<Full<Bytes>>>>; 2],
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
    ) -> Result<Self, TransportError> {
        let address = Address::new(remote.url.clone())?;
        let mut headers = remote.headers.clone();
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        Ok(Self {
            clients: Default::default(),
            location: ArcSwap::from_pointee(address),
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

    /// Sends a request to the upstream's own URL.
    pub fn send(
        &self,
        cookies: &Cookies,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Payload,
    ) -> impl Future<Output = Result<Response<Content>, TransportError>> {
        self.send_to(&self.location, cookies, method, headers, body).map_ok(|(response, _)| response)
    }

    /// Sends a request to a URL on the upstream's origin, and returns the response with the URL that gave it.
    /// It follows redirects that keep the method, and a permanent one changes `location`.
    pub async fn send_to(
        &self,
        location: &ArcSwap<Address>,
        cookies: &Cookies,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Payload,
    ) -> Result<(Response<Content>, Arc<Address>), TransportError> {
        let (mut address, mut is_permanent, mut turned_away) = (location.load_full(), true, None);
        for _ in 0..MAX_REQUESTS {
            let sending = self.send_once(&address, cookies, method.clone(), headers(), body.bytes.clone());
            let (head, content) = match sending.await {
                Ok(response) => response.into_parts(),
                // Either the connection said that it did not process the request, or the request may have
                // crossed the close of an idle one. The next connection may do better.
                Err(fault @ TransportError { reason: FailureReason::Disconnected, .. })
                    if !fault.sent || fault.on_reused_connection && body.is_repeatable =>
                {
                    turned_away = Some(fault);
                    continue;
                }
                Err(fault) => return Err(fault),
            };
            cookies.store_from(&head.headers, &address.url);
            let Some(next) = redirect(&address, &method, &head)? else {
                let content = Content::new(&head.headers, content);
                return Ok((Response::from_parts(head, content), address));
            };
            address = Arc::new(next);
            is_permanent &= head.status == StatusCode::PERMANENT_REDIRECT;
            if is_permanent {
                location.store(Arc::clone(&address));
            }
        }
        Err(turned_away
            .unwrap_or_else(|| TransportError::unsent(FailureReason::Unavailable, "redirects in a loop")))
    }

    /// Adds the configured headers, the cookies, and the gateway's token if it signs in there.
    fn send_once(
        &self,
        address: &Address,
        cookies: &Cookies,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> impl Future<Output = Result<Response<Incoming>, TransportError>> {
        for (name, value) in &self.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        cookies.add_to(&mut headers, &address.url);
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = address.uri.clone();
        *request.headers_mut() = headers;
        let Some(account) = &self.account else { return Either::Left(self.exchange(address, request)) };
        // Boxed, so that a request to any other upstream does not carry the room for it.
        Either::Right(Box::pin(account.authorize(move |token| {
            let mut request = request.clone();
            request.headers_mut().insert(header::AUTHORIZATION, token);
            self.exchange(address, request)
        })))
    }

    fn exchange(
        &self,
        address: &Address,
        request: Request<Full<Bytes>>,
    ) -> impl Future<Output = Result<Response<Incoming>, TransportError>> {
        let client = self.clients[usize::from(address.url.scheme() == "https")]
            .get_or_init(|| Client::for_endpoint(&address.url, &self.headers));
        client.request(request).map_err(|error| TransportError::of_request(&error)).inspect(|response| {
            let found_no_server = matches!(
                response,
                Err(TransportError { sent: false, reason: FailureReason::Unavailable, .. })
            );
            self.reachable.store(!found_no_server, Relaxed);
        })
    }

    /// What a response with an error status means for the message that got it.
    pub fn refusal(&self, head: &Parts, body: &[u8]) -> TransportError {
        status::refusal(head, body, self.headers.contains_key(header::AUTHORIZATION))
    }

    /// Reads a whole body, up to `message_limit`. A large one is charged to the caller, if it is for one.
    pub async fn read(&self, body: Content, caller: Option<&Caller>) -> Result<Unparsed, TransportError> {
        if body.announced() > self.limit as u64 {
            return Err(TransportError::too_large());
        }
        let whole = Whole::new(body, self.limit);
        match self.intake.next(whole, caller).await.1? {
            Some(Frame::Whole(bytes)) => Ok(bytes),
            _ => Err(TransportError::too_large()),
        }
    }

    pub fn events(&self, body: Content) -> Events {
        Events::new(body, self.limit)
    }

    /// The events of one call again, and the next message in them.
    pub async fn next_message(
        &self,
        events: Events,
        caller: Option<&Caller>,
    ) -> (Events, Result<Option<Frame>, TransportError>) {
        self.intake.next(events, caller).await
    }
}

/// Where a response sends the same request on to, if it is a redirect that is followed.
fn redirect(from: &Address, method: &Method, head: &Parts) -> Result<Option<Address>, TransportError> {
    let next = || head.headers.get(header::LOCATION).map(|reference| from.resolve(reference.as_bytes()));
    match head.status.as_u16() {
        307 | 308 => next().transpose(),
        // These would turn a POST into a GET, and lose its message. One to another origin often leads to a
        // sign-in page, so it is left to be read as the refusal that it is.
        301..=303 if method == Method::GET => Ok(next().and_then(Result::ok)),
        _ => Ok(None),
    }
}

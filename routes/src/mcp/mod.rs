//! The gateway as an MCP server, apart from any transport.

mod batch;
mod call;
mod inbound;
mod input;
mod listen;
mod local;
mod parked;
mod place;
mod running;
mod session;
mod sessions;
pub mod shared;
mod visitor;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use http::{HeaderMap, Version, request::Parts};
use portico_protocol::{
    Call, CallError, Caller, Client, Credential, Era, Id, Message, Method, Object, ParseError, RequestId,
    Revision, RpcError, Target, Via, View, framing::Framing, headers, meta,
};
use portico_runtime::Charge;
use portico_upstream::{Listener, Lookup};
use tokio_util::sync::CancellationToken;

pub use self::{
    call::call_tool,
    inbound::{Inbound, unsupported_revision},
    input::lost_call,
    parked::ParkedCalls,
    session::Session,
    sessions::{Refusal, Sessions},
    visitor::Visitor,
};
use crate::{ConnectionPermit, Gateway, transport::http::Rejection};

/// How many subscriptions are made at once for a client that needs many.
const PARALLEL_SUBSCRIPTIONS: usize = 16;

/// What the gateway sends in one piece.
pub enum Outbound {
    One(Message),
    /// The responses to a batch.
    Batch(Vec<Message>),
}

impl Outbound {
    pub fn is_response(&self) -> bool {
        matches!(self, Self::One(Message::Response { .. }) | Self::Batch(_))
    }

    pub fn encode(&self, framing: Framing) -> Bytes {
        match self {
            Self::One(message) => framing.one(message),
            Self::Batch(messages) => framing.batch(messages),
        }
    }
}

/// All that a request causes to be sent, ending in its response unless it is cancelled.
pub type Replies = BoxStream<'static, Outbound>;

pub fn only(message: Message) -> Replies {
    stream::iter([Outbound::One(message)]).boxed()
}

/// The far end of one HTTP exchange, or of one connection.
#[derive(Clone)]
pub struct Peer {
    pub gateway: Arc<Gateway>,
    pub credential: Arc<Credential>,
    /// The id of the HTTP request, if there is one.
    pub request_id: Option<RequestId>,
    /// The trace context in that request's headers, as members of `_meta`.
    pub trace_context: Object,
    pub scope: Option<Arc<str>>,
    pub via: Via,
    pub http_version: Option<Version>,
    pub session: Option<Arc<Session>>,
    /// The revision of a legacy request that has no session to say.
    pub assumed_revision: Revision,
    /// Whether it takes more than the one response to a request.
    pub takes_streams: bool,
    /// The `Mcp-Param-*` headers of a modern HTTP request, which must agree with its arguments.
    pub param_headers: Option<HeaderMap>,
    /// What its request's body holds of `buffer_limit`.
    pub body: Option<Arc<Charge>>,
}

impl Peer {
    pub fn new(gateway: Arc<Gateway>, credential: Arc<Credential>, via: Via) -> Self {
        Self {
            gateway,
            credential,
            request_id: None,
            trace_context: Object::new(),
            scope: None,
            via,
            http_version: None,
            session: None,
            assumed_revision: Revision::V2025_03_26,
            takes_streams: true,
            param_headers: None,
            body: None,
        }
    }

    /// The sender of an HTTP request.
    pub fn of_request(gateway: Arc<Gateway>, head: &Parts, via: Via) -> Result<Self, Rejection> {
        let credential = gateway.credential(&head.extensions)?;
        if let Some(seat) = head.extensions.get::<Arc<dyn ConnectionPermit>>() {
            seat.take(&credential.caller).map_err(|refusal| Rejection::overloaded(refusal, &head.headers))?;
        }
        let mut peer = Self::new(gateway, credential, via);
        peer.http_version = Some(head.version);
        peer.request_id = head.headers.get(headers::REQUEST_ID).and_then(RequestId::given);
        for key in meta::TRACE_CONTEXT {
            if let Some(value) = head.headers.get(key).and_then(|value| value.to_str().ok()) {
                peer.trace_context.set(key, value);
            }
        }
        Ok(peer)
    }

    pub fn caller(&self) -> &Caller {
        &self.credential.caller
    }

    /// A call by this peer, with no parameters yet.
    pub fn call(&self, view: Arc<View>, method: Method, target: Result<Arc<Target>, CallError>) -> Call {
        let request_id = self.request_id.clone().unwrap_or_else(RequestId::generate);
        let mut call = Call::new(method, target, self.caller().clone(), view, self.via, request_id);
        call.origin.http_version = self.http_version;
        call
    }

    /// Whether there is room for one more stream that belongs to no session.
    pub fn admit_stream(&self) -> Result<(), &'static str> {
        if self.gateway.subscriptions.has_room_for_listener(self.caller()) {
            Ok(())
        } else {
            Err("Too many streams are open; try again later")
        }
    }

    /// What the caller can see and use at this endpoint, under the current configuration.
    pub fn view(&self) -> Arc<View> {
        self.gateway.catalogs.view(self.caller(), self.scope.as_deref())
    }

    pub fn lookup(&self, era: Era) -> Lookup<'_> {
        self.gateway.catalogs.lookup(self.caller(), self.scope.as_deref(), era)
    }

    pub fn listen(&self, era: Era, client: Client) -> Arc<Listener> {
        self.gateway.subscriptions.listen(self.caller().clone(), self.scope.clone(), era, client)
    }

    /// Cancelled once the client can send nothing more.
    fn ended(&self) -> CancellationToken {
        self.session.as_ref().map_or(self.gateway.drain.closing(), |session| &session.ended).clone()
    }

    /// Resolves when a stream that would otherwise stay open should end.
    pub fn ending(&self) -> impl Future<Output = ()> + Send + use<> {
        self.ended().run_until_cancelled_owned(Arc::clone(&self.credential).invalidated()).map(drop)
    }

    /// Takes any message. Only a request has replies.
    pub fn accept(&self, message: Message) -> Option<Replies> {
        match (message, &self.session) {
            (Message::Request(request), _) => {
                return Some(
                    Inbound::read(request, self)
                        .map_or_else(|refusal| only(*refusal), |request| self.clone().answer(request)),
                );
            }
            (Message::Response { id: Some(id), outcome }, Some(session)) => session.take_answer(&id, outcome),
            (Message::Notification { method, params }, Some(session))
                if method == "notifications/cancelled" =>
            {
                params.get("requestId").and_then(Id::new).inspect(|id| session.cancel(id));
            }
            (Message::Notification { method, .. }, _) if method == "notifications/roots/list_changed" => {
                self.gateway.subscriptions.roots_changed(&self.view(), self.caller());
            }
            _ => {}
        }
        None
    }

    /// The error for input that is no message. If it was meant as an answer, its question fails too.
    pub fn reject(&self, malformed: ParseError) -> Message {
        if let (Some(id), Some(session)) = (malformed.summary.response_id(), &self.session) {
            session.take_answer(id, Err(malformed.error.clone()));
        }
        malformed.into_response()
    }

    pub fn answer(self, request: Inbound) -> Replies {
        let tracked = self.session.clone().map(|session| (session, request.id.clone()));
        let replies = match (Method::parse(&request.method), request.era()) {
            (Some(Method::Subscribe), Era::Modern) => {
                only(request.response(Err(RpcError::method_not_found(&request.method))))
            }
            (Some(Method::Subscribe), _) if self.shared_session().is_some() => {
                shared::subscribe(self, request).boxed()
            }
            (Some(method), _) => call::forward(self, request, method).boxed(),
            (None, Era::Modern) if request.method == "subscriptions/listen" => {
                listen::listen(self, request).boxed()
            }
            (None, _) => stream::once(async move {
                let outcome = self.within_budget(request.era(), local::answer(&self, &request)).await;
                Outbound::One(request.response(outcome))
            })
            .boxed(),
        };
        match tracked {
            Some((session, id)) => session.track(id, replies),
            None => replies,
        }
    }
}

#[cfg(test)]
mod tests {
    use portico_config::{Process, Sources};
    use portico_protocol::CallService;
    use portico_runtime::Budget;
    use portico_upstream::{Catalogs, Subscriptions};

    use super::*;
    use crate::{GatewayParts, Signer};

    /// A peer of a gateway whose upstream is never started.
    pub fn peer() -> Peer {
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let loaded = portico_config::load_single(&sources, "up", "unused".into(), Vec::new()).unwrap();
        let config = Arc::new(loaded.config);
        let catalogs = Catalogs::new(Arc::clone(&config));
        let budget = Budget::new(config.max_calls, config.buffer_limit);
        let parts = GatewayParts {
            subscriptions: Subscriptions::new(Arc::clone(&catalogs), &budget),
            catalogs,
            budget,
            redactor: Arc::default(),
            store: portico_store::Store::of(&config),
            signer: Signer::new(b"key"),
        };
        let stack = CallService::new(tower::service_fn(|_| async { Err(CallError::Cancelled) }));
        let gateway = Gateway::new(config, parts, stack, String::new);
        Peer::new(Arc::clone(&gateway), Arc::clone(&gateway.current().anonymous), Via::Mcp)
    }

    #[tokio::test]
    async fn a_callers_sessions_and_streams_fill_its_share_of_one_cap_and_each_gives_its_place_back() {
        let (peer, client) = (peer(), Client::bare(Revision::LAST_LEGACY));
        let listen = || peer.listen(Era::Modern, client.clone());
        let mut streams: Vec<_> = (1..49_152).map(|_| listen()).collect();
        assert!(peer.admit_stream().is_ok());
        let session = Session::new(&peer, client.clone());
        assert!(peer.admit_stream().is_err());
        drop(session);
        assert!(peer.admit_stream().is_ok());
        streams.push(listen());
        assert!(peer.admit_stream().is_err());
        let other = Arc::new(Credential::without_expiry(Caller::new("other")));
        assert!(Peer::new(Arc::clone(&peer.gateway), other, Via::Mcp).admit_stream().is_ok());
        streams.pop();
        assert!(peer.admit_stream().is_ok());
    }
}

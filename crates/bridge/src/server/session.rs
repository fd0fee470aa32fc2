//! The connection to the agent: which requests are in flight, and how each is answered.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{AbortHandle, Abortable, BoxFuture, join_all, ready},
};
use parking_lot::Mutex;
use portico_protocol::{
    Era, Json, ListKind, Message, Method, Object, Packet, ParseError, Request, Revision, RpcError, Target,
    code,
    framing::Framing,
    server::{ClientRequest, InFlight, Outbound, cancelled_id},
    translate,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::toolbox::Toolbox;

pub const MAX_IN_FLIGHT: usize = 256;
const CAPABILITIES: Json = Json::literal(r#"{"tools":{"listChanged":true}}"#);

/// The response to a message, unless it needs none or was cancelled.
type Response = BoxFuture<'static, Option<Message>>;

pub struct Session {
    toolbox: Toolbox,
    /// The revision that `initialize` settled on, if there was one.
    negotiated: Mutex<Option<Revision>>,
    /// Cancelled when the input ends.
    pub ended: CancellationToken,
    in_flight: Mutex<InFlight>,
    output: mpsc::Sender<Bytes>,
}

impl Session {
    pub fn new(toolbox: Toolbox, output: mpsc::Sender<Bytes>) -> Self {
        let ended = CancellationToken::new();
        Self { toolbox, negotiated: Mutex::default(), ended, in_flight: Mutex::default(), output }
    }

    /// Registers a packet's requests at once, since later packets depend on them. The future answers them.
    pub fn accept(self: &Arc<Self>, packet: Result<Packet, ParseError>) -> impl Future<Output = ()> + use<> {
        let reply = match packet {
            Ok(Packet::Batch(messages)) if self.negotiated.lock().is_none_or(Revision::allows_batches) => {
                let responses = join_all(messages.into_iter().map(|message| self.respond(message)));
                let responses = responses.map(|all| all.into_iter().flatten().collect::<Vec<_>>());
                responses.map(|all| (!all.is_empty()).then_some(Outbound::Batch(all))).boxed()
            }
            Ok(Packet::Batch(_)) => {
                let error = RpcError::invalid_request("This revision of MCP has no batches");
                ready(Some(Outbound::One(Message::Response { id: None, outcome: Err(error) }))).boxed()
            }
            Ok(Packet::One(message)) => self.respond(Ok(message)).map(|one| one.map(Outbound::One)).boxed(),
            Err(malformed) => ready(Some(Outbound::One(malformed.into_response()))).boxed(),
        };
        let session = Arc::clone(self);
        async move {
            if let Some(reply) = reply.await {
                session.send(reply).await;
            }
        }
    }

    fn respond(self: &Arc<Self>, message: Result<Message, ParseError>) -> Response {
        match message {
            Ok(Message::Request(request)) => {
                self.begin(request).unwrap_or_else(|error| ready(Some(*error)).boxed())
            }
            Ok(message) => {
                cancelled_id(&message).inspect(|id| self.in_flight.lock().cancel(id));
                ready(None).boxed()
            }
            Err(malformed) => ready(Some(malformed.into_response())).boxed(),
        }
    }

    fn begin(self: &Arc<Self>, request: Request) -> Result<Response, Box<Message>> {
        let assumed = self.negotiated.lock().unwrap_or(Revision::LAST_LEGACY);
        let request = ClientRequest::read(request, assumed, |method, key| {
            RpcError::invalid_params(format_args!("{method:.100} needs \"{key}\""))
        })?;
        if request.is_initialize() {
            *self.negotiated.lock() = Some(request.client.revision);
        }
        let mut in_flight = self.in_flight.lock();
        if in_flight.count(&request.id) > 0 {
            let error = RpcError::invalid_request("A request with this id is still in flight");
            return Err(request.response(Err(error)).into());
        }
        let (abort, registration) = AbortHandle::new_pair();
        let key = in_flight.insert(request.id.clone(), abort, MAX_IN_FLIGHT).map_err(|id| {
            let why = format!("{MAX_IN_FLIGHT} requests are in flight already");
            Message::response(id, Err(RpcError::new(code::INTERNAL_ERROR, why)))
        })?;
        let session = Arc::clone(self);
        Ok(Box::pin(async move {
            let outcome = Abortable::new(session.answer(&request), registration).await;
            session.in_flight.lock().remove(key);
            Some(request.response(outcome.ok()?))
        }))
    }

    async fn answer(&self, request: &ClientRequest) -> Result<Object, RpcError> {
        match (request.era(), &*request.method) {
            (Era::Legacy, "initialize") | (Era::Modern, "server/discover") => {
                Ok(request.introduction(CAPABILITIES))
            }
            (Era::Legacy, "ping") => Ok(Object::new()),
            (Era::Modern, "subscriptions/listen") => self.listen(request).await,
            (era, "tools/list") => {
                let mut result = Object::new().with("tools", self.toolbox.exposed.list().await);
                if era == Era::Modern {
                    translate::fill_cache_fields(&mut result);
                }
                Ok(result)
            }
            (era, "tools/call") => {
                let mut result = self.toolbox.call(&request.params).await?;
                if era == Era::Legacy {
                    // The gateway has already wrapped any output that needs it, so any target will do.
                    let target = Target::new(Target::GATEWAY.into(), "", Arc::default());
                    translate::to_legacy(&mut result, Method::CallTool, &target, request.client.revision);
                }
                Ok(result)
            }
            (_, method) => Err(RpcError::method_not_found(method)),
        }
    }

    async fn listen(&self, request: &ClientRequest) -> Result<Object, RpcError> {
        let tools = ListKind::Tools;
        let wants_tools = request.listen_filter()?.flag(tools.filter());
        let honoured = if wants_tools { Object::new().with(tools.filter(), true) } else { Object::new() };
        let mut changes = self.toolbox.exposed.changes();
        self.send(Outbound::One(request.acknowledgement(honoured))).await;
        let tag = request.tag(Object::new());
        while let Some(Ok(())) = self.ended.run_until_cancelled(changes.changed()).await {
            if wants_tools {
                self.announce_change(tag.clone()).await;
            }
        }
        Ok(tag)
    }

    /// Polls the gateway's tools and tells a legacy client of changes. A modern one uses `subscriptions/listen`.
    pub async fn watch_tools(&self) {
        let mut changes = self.toolbox.exposed.changes();
        let announce = async {
            while changes.changed().await.is_ok() {
                if self.negotiated.lock().is_some() {
                    self.announce_change(Object::new()).await;
                }
            }
        };
        tokio::join!(self.toolbox.exposed.keep_fresh(), announce);
    }

    async fn announce_change(&self, params: Object) {
        self.send(Outbound::One(Message::notification(ListKind::Tools.changed(), params))).await;
    }

    async fn send(&self, outbound: Outbound) {
        // Sending fails only once the agent has gone.
        drop(self.output.send(outbound.encode(Framing::Lines)).await);
    }
}

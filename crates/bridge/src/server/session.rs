//! The one client's connection: which requests are in flight, and what goes back for each packet.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all, ready},
};
use parking_lot::Mutex;
use portico_protocol::{
    Id, ListKind, Message, Object, Packet, ParseError, Request, Revision, RpcError, code, framing::Framing,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::toolbox::Toolbox;

pub const MAX_IN_FLIGHT: usize = 256;

/// The response to a message, unless it needs none or was cancelled.
type Response = BoxFuture<'static, Option<Message>>;

pub struct Session {
    pub toolbox: Toolbox,
    /// What `initialize` settled on, if there was one.
    pub negotiated: Mutex<Option<Revision>>,
    /// Cancelled when the input ends.
    pub ended: CancellationToken,
    in_flight: Mutex<HashMap<Id, CancellationToken>>,
    output: mpsc::Sender<Bytes>,
}

impl Session {
    pub fn new(toolbox: Toolbox, output: mpsc::Sender<Bytes>) -> Self {
        let (negotiated, ended, in_flight) = Default::default();
        Self { toolbox, negotiated, ended, in_flight, output }
    }

    /// What later packets depend on is done at once, and the rest by the future.
    pub fn accept(self: &Arc<Self>, packet: Result<Packet, ParseError>) -> impl Future<Output = ()> + use<> {
        let (responses, is_batch) = match packet {
            Ok(Packet::Batch(messages)) if self.negotiated.lock().is_none_or(Revision::allows_batches) => {
                (messages.into_iter().map(|message| self.respond(message)).collect(), true)
            }
            Ok(Packet::Batch(_)) => {
                let error = RpcError::invalid_request("This revision of MCP has no batches");
                (vec![at_once(Message::Response { id: None, outcome: Err(error) })], false)
            }
            Ok(Packet::One(message)) => (vec![self.respond(Ok(message))], false),
            Err(malformed) => (vec![self.respond(Err(malformed))], false),
        };
        let session = Arc::clone(self);
        async move {
            let responses: Vec<_> = join_all(responses).await.into_iter().flatten().collect();
            match &responses[..] {
                [] => {}
                [response] if !is_batch => session.send(response).await,
                _ => drop(session.output.send(Framing::Lines.batch(&responses)).await),
            }
        }
    }

    fn respond(self: &Arc<Self>, message: Result<Message, ParseError>) -> Response {
        match message {
            Ok(Message::Request(request)) => {
                let id = request.id.clone();
                return self
                    .begin(request)
                    .unwrap_or_else(|error| at_once(Message::response(id, Err(error))));
            }
            Err(malformed) => return at_once(malformed.into_response()),
            Ok(Message::Notification { method, params }) if method == "notifications/cancelled" => {
                let id = params.get("requestId").and_then(Id::new);
                id.and_then(|id| self.in_flight.lock().get(&id).map(CancellationToken::cancel));
            }
            Ok(_) => {}
        }
        ready(None).boxed()
    }

    fn begin(self: &Arc<Self>, request: Request) -> Result<Response, RpcError> {
        let (revision, cancelled) = (self.revision_of(&request)?, CancellationToken::new());
        let mut in_flight = self.in_flight.lock();
        if in_flight.contains_key(&request.id) {
            return Err(RpcError::invalid_request("A request with this id is still in flight"));
        } else if in_flight.len() == MAX_IN_FLIGHT {
            return Err(RpcError::new(
                code::INTERNAL_ERROR,
                format_args!("{MAX_IN_FLIGHT} requests are in flight already"),
            ));
        }
        in_flight.insert(request.id.clone(), cancelled.clone());
        let session = Arc::clone(self);
        Ok(Box::pin(async move {
            let outcome = cancelled.run_until_cancelled(session.answer(&request, revision)).await;
            session.in_flight.lock().remove(&request.id);
            Some(Message::response(request.id, outcome?))
        }))
    }

    pub async fn send(&self, message: &Message) {
        // The writer is gone only if the agent is.
        drop(self.output.send(Framing::Lines.one(message)).await);
    }

    /// Keeps an eye on the gateway's tools, and tells a legacy client of changes. A modern one listens.
    pub async fn announce_changes(&self) {
        let mut changes = self.toolbox.exposition.changes();
        let announce = async {
            while changes.changed().await.is_ok() {
                if self.negotiated.lock().is_some() {
                    self.send(&Message::notification(ListKind::Tools.changed(), Object::new())).await;
                }
            }
        };
        tokio::join!(self.toolbox.exposition.keep_fresh(), announce);
    }
}

fn at_once(response: Message) -> Response {
    ready(Some(response)).boxed()
}

//! One client on one connection that carries all its replies: stdio, or HTTP+SSE.

use std::sync::{Arc, Once};

use async_stream::stream;
use futures_util::{StreamExt, stream::SelectAll};
use portico_protocol::{Caller, Client, Message, Packet, ParseError, Revision, Via};
use tokio::sync::mpsc;

use crate::mcp::{Inbound, Outbound, Peer, Replies, Session, only};

/// Requests that may wait for the writer to pick them up, before reading pauses.
const BACKLOG: usize = 256;
/// The same where there are many connections. A POST that waits is counted as a connection.
const BACKLOG_ON_SSE: usize = 1;

type OnFirstRequest = Box<dyn Fn(Caller, Client) + Send + Sync>;

/// The reading side. Dropping it tells the writing side that no more is coming.
pub struct Duplex {
    peer: Peer,
    session: Arc<Session>,
    work: mpsc::Sender<Replies>,
    /// Called at the first request other than a ping.
    pub on_first_request: Option<OnFirstRequest>,
    started: Once,
}

impl Duplex {
    /// The reading side, and all that is to be written. Calls advance as that stream is polled, so a
    /// client that stops reading holds up only itself, and dropping the stream cancels its calls.
    pub fn open(mut peer: Peer) -> (Self, Replies) {
        let session = Session::new(&peer, Client::bare(Revision::LAST_LEGACY));
        peer.session = Some(Arc::clone(&session));
        let (work, mut queue) =
            mpsc::channel::<Replies>(if peer.via == Via::Sse { BACKLOG_ON_SSE } else { BACKLOG });
        let (ended, mut ending) = (session.ended.clone(), Box::pin(peer.ending()));
        let output = stream! {
            let (mut running, mut is_open, mut is_ending) = (SelectAll::new(), true, false);
            while is_open || !running.is_empty() {
                let reply = tokio::select! {
                    replies = queue.recv(), if is_open => {
                        is_open = replies.map(|replies| running.push(replies)).is_some();
                        None
                    }
                    reply = running.next(), if !running.is_empty() => reply,
                    () = &mut ending, if !is_ending => {
                        is_ending = true;
                        ended.cancel();
                        queue.close();
                        None
                    }
                };
                if let Some(reply) = reply {
                    yield reply;
                }
            }
        };
        (Self { peer, session, work, on_first_request: None, started: Once::new() }, output.boxed())
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Takes what the client sent. `peer` is the connection's own, or that of the POST which brought it.
    /// An error is the response to input that is no message at all.
    pub async fn accept(
        &self,
        mut peer: Peer,
        packet: Result<Packet, ParseError>,
    ) -> Result<(), Box<Message>> {
        peer.session = Some(Arc::clone(&self.session));
        let replies = match packet.map_err(|malformed| peer.reject(malformed))? {
            Packet::One(Message::Request(request)) => Some(
                Inbound::read(request, &peer)
                    .map_or_else(|refusal| only(*refusal), |request| self.answer(peer, request)),
            ),
            Packet::One(message) => peer.accept(message),
            Packet::Batch(messages) => peer
                .accept_batch(messages)
                .map_err(|error| Message::Response { id: None, outcome: Err(error) })?,
        };
        if let Some(replies) = replies {
            self.send(replies).await;
        }
        Ok(())
    }

    pub async fn send(&self, replies: Replies) {
        // The writer is gone only if the client is.
        drop(self.work.send(replies).await);
    }

    fn answer(&self, peer: Peer, request: Inbound) -> Replies {
        let notices = request.is_initialize().then(|| {
            self.session.listener.set_client(request.client.clone());
            // Opened before the upstreams start, since some ask for roots the moment that they do.
            self.session.notices()
        });
        if let Some(start) = self.on_first_request.as_ref().filter(|_| request.method != "ping") {
            self.started.call_once(|| start(peer.caller().clone(), request.client.clone()));
        }
        let replies = peer.answer(request);
        let Some(notices) = notices else { return replies };
        let session = Arc::clone(&self.session);
        let introduced = replies.inspect(move |_: &Outbound| session.listener.catch_up());
        introduced.chain(notices).boxed()
    }
}

impl Drop for Duplex {
    fn drop(&mut self) {
        self.session.ended.cancel();
    }
}

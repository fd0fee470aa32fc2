//! A session whose replies all travel on one connection: stdio, or HTTP+SSE.

use std::sync::Arc;

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse},
    stream::{self, SelectAll},
};
use portico_protocol::{Caller, server::Outbound};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Replies, Session};

/// The reading side of a connection. Dropping it tells the writing side that no more is coming.
pub struct Connection {
    pub caller: Caller,
    pub session: Arc<Session>,
    queue: mpsc::Sender<Replies>,
}

impl Connection {
    /// Returns the reading side, and all that is to be written. Calls advance as that stream is polled, so a
    /// client that stops reading holds up only itself, and dropping the stream cancels its calls.
    ///
    /// Reading pauses while `backlog` requests wait for the writing side, and stops after `end`.
    pub fn open(
        caller: Caller,
        session: Arc<Session>,
        backlog: usize,
        end: BoxFuture<'static, ()>,
    ) -> (Self, Replies) {
        let (queue, queued) = mpsc::channel(backlog);
        let ended = session.ended.clone();
        let writer = Writer { queued, is_open: true, running: SelectAll::new(), end: end.fuse(), ended };
        let output = stream::unfold(writer, async |mut writer| Some((writer.next().await?, writer))).fuse();
        (Self { caller, session, queue }, output.boxed())
    }

    pub async fn send(&self, replies: Replies) {
        // Sending fails only once the client has gone.
        drop(self.queue.send(replies).await);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.session.ended.cancel();
    }
}

/// Merges the replies to all of a connection's requests.
struct Writer {
    running: SelectAll<Replies>,
    queued: mpsc::Receiver<Replies>,
    is_open: bool,
    end: Fuse<BoxFuture<'static, ()>>,
    ended: CancellationToken,
}

impl Writer {
    async fn next(&mut self) -> Option<Outbound> {
        while self.is_open || !self.running.is_empty() {
            tokio::select! {
                replies = self.queued.recv(), if self.is_open => match replies {
                    Some(replies) => self.running.push(replies),
                    None => self.is_open = false,
                },
                reply = self.running.next(), if !self.running.is_empty() => if reply.is_some() {
                    return reply;
                },
                () = &mut self.end => {
                    self.ended.cancel();
                    self.queued.close();
                }
            }
        }
        None
    }
}

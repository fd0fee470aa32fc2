//! The live state of one client: its requests in flight, its open questions and its notices.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::AtomicU32},
};

use async_stream::stream;
use futures_util::{
    StreamExt,
    future::AbortHandle,
    stream::{self, BoxStream, abortable},
};
use parking_lot::Mutex;
use portico_protocol::{
    Answer, Client, Era, Event, Id, Message, Object, Question, QuestionKind, RpcError, random_id, translate,
};
use portico_upstream::{Listener, Notice};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Outbound, Peer, Replies, only};

const MAX_IN_FLIGHT: usize = 4096;

pub struct Session {
    pub listener: Arc<Listener>,
    /// What all replicas know it by, if its requests may reach any of them.
    pub key: Option<Arc<str>>,
    /// Cancelled when the client can send nothing more: its streams end and its questions are refused.
    pub ended: CancellationToken,
    /// Sweeps that have passed since it was last used.
    pub idle_sweeps: AtomicU32,
    state: Mutex<State>,
}

struct State {
    /// Keyed by a serial number, because some clients reuse an id while it is in flight.
    in_flight: BTreeMap<u64, (Id, AbortHandle)>,
    questions: HashMap<u64, oneshot::Sender<Answer>>,
    serial: u64,
    /// Ends the stream of notices that is open now.
    stream: CancellationToken,
}

impl State {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// Takes a request or a question off the books when its stream is dropped.
struct Booking(Arc<Session>, u64);

impl Drop for Booking {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        let is_unanswered =
            state.in_flight.remove(&self.1).is_none() && state.questions.remove(&self.1).is_some();
        drop(state);
        if is_unanswered {
            // Its own stream is gone, and the client still has a dialog open.
            self.0.listener.notify(Message::cancellation(self.1));
        }
    }
}

impl Session {
    /// The session of one connection.
    pub fn new(peer: &Peer, client: Client) -> Arc<Self> {
        Self::keyed(peer, client, None)
    }

    pub fn keyed(peer: &Peer, client: Client, key: Option<Arc<str>>) -> Arc<Self> {
        // An answer to a question from before a restart, or from another replica, must not fit one of these.
        let serial = fastrand::u64(..1 << 30);
        Arc::new(Self {
            listener: peer.listen(Era::Legacy, client),
            key,
            ended: peer.gateway.drain.closing().child_token(),
            idle_sweeps: AtomicU32::new(0),
            state: Mutex::new(State {
                in_flight: BTreeMap::new(),
                questions: HashMap::new(),
                serial,
                stream: CancellationToken::new(),
            }),
        })
    }

    /// Makes a request's replies cancellable by its id.
    pub fn track(self: Arc<Self>, id: Id, replies: Replies) -> Replies {
        let (replies, cancellation) = abortable(replies);
        let mut state = self.state.lock();
        if state.in_flight.len() >= MAX_IN_FLIGHT {
            return only(Message::response(
                id,
                Err(RpcError::invalid_request(format_args!(
                    "A client may have {MAX_IN_FLIGHT} requests in flight at most"
                ))),
            ));
        }
        let serial = state.next_serial();
        state.in_flight.insert(serial, (id, cancellation));
        drop(state);
        let booking = Booking(self, serial);
        replies.inspect(move |_| _ = &booking).boxed()
    }

    /// Cancels the request with this id, unless two have it: the wrong one may be doing real work.
    pub fn cancel(&self, id: &Id) {
        let state = self.state.lock();
        let mut matching = state.in_flight.values().filter(|(own, _)| own == id);
        if let (Some((_, cancellation)), None) = (matching.next(), matching.next()) {
            cancellation.abort();
        }
    }

    /// How many requests in flight have this id.
    pub fn count_in_flight(&self, id: &Id) -> usize {
        self.state.lock().in_flight.values().filter(|(own, _)| own == id).count()
    }

    pub fn awaits_answer(&self, id: &Id) -> bool {
        id.number().is_some_and(|id| self.state.lock().questions.contains_key(&id))
    }

    /// Ends the stream of notices, if one is open.
    pub fn close_stream(&self) {
        self.state.lock().stream.cancel();
    }

    /// Ends the session and cancels its requests.
    pub fn terminate(&self) {
        self.ended.cancel();
        self.state.lock().in_flight.values().for_each(|(_, cancellation)| cancellation.abort());
    }

    /// The request that puts a question to a legacy client, then a cancellation if it is withdrawn.
    pub fn ask(self: &Arc<Self>, question: Question) -> BoxStream<'static, Message> {
        let (sender, answered) = oneshot::channel();
        let mut state = self.state.lock();
        let booking = Booking(Arc::clone(self), state.next_serial());
        state.questions.insert(booking.1, sender);
        drop(state);

        let mut params = question.params.clone();
        if question.kind == QuestionKind::Elicitation && params.string("mode").as_deref() == Some("url") {
            params.fill("elicitationId", random_id().into());
        }
        if question.kind == QuestionKind::Sampling {
            translate::sampling_to_legacy(&mut params, self.listener.client().revision);
        }
        stream! {
            let Booking(session, id) = &booking;
            yield Message::request(*id, question.kind.method(), params);
            let answer = tokio::select! {
                biased;
                answer = answered => answer.ok(),
                () = question.settled() => None,
                () = session.ended.cancelled() => None,
                () = tokio::time::sleep(Question::ANSWER_TIMEOUT) => None,
            };
            match answer {
                Some(answer) => question.answer(answer),
                None => {
                    drop(question);
                    session.refuse(&(*id).into());
                    yield Message::cancellation(*id);
                }
            }
        }
        .boxed()
    }

    pub fn take_answer(&self, id: &Id, answer: Answer) {
        if let Some(question) = id.number().and_then(|id| self.state.lock().questions.remove(&id)) {
            drop(question.send(answer));
        }
    }

    /// Forgets a question, which refuses it, without telling the client.
    pub fn refuse(&self, id: &Id) {
        id.number().map(|id| self.state.lock().questions.remove(&id));
    }

    /// The messages that belong to no request. Opening a second stream ends the first, which is most
    /// likely a connection that died unnoticed.
    pub fn notices(self: &Arc<Self>) -> Replies {
        let (session, replaced) = (Arc::clone(self), self.ended.child_token());
        std::mem::replace(&mut self.state.lock().stream, replaced.clone()).cancel();
        let mut notices = self.listener.notices().boxed();
        let messages = stream! {
            let mut questions = stream::SelectAll::new();
            loop {
                let notice = tokio::select! {
                    biased;
                    Some(message) = questions.next(), if !questions.is_empty() => Err(message),
                    Some(notice) = notices.next() => Ok(notice),
                };
                match notice {
                    Err(message) => yield message,
                    Ok(Notice::ListChanged(kind)) => yield Message::notification(kind.changed(), Object::new()),
                    Ok(Notice::ResourceUpdated(params)) => yield Message::notification("notifications/resources/updated", params),
                    Ok(Notice::Event(Event::Log(params))) => yield Message::notification("notifications/message", params),
                    Ok(Notice::Event(Event::Other(method, params))) => yield Message::Notification { method, params },
                    Ok(Notice::Event(Event::Question(question))) => questions.push(session.ask(question)),
                    Ok(Notice::Event(_)) => {}
                }
            }
        };
        messages.map(Outbound::One).take_until(replaced.cancelled_owned()).boxed()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use portico_protocol::Revision;

    use super::*;
    use crate::mcp::tests::peer;

    #[tokio::test]
    async fn a_request_past_the_cap_is_refused_until_another_ends() {
        let session = Session::new(&peer(), Client::bare(Revision::LAST_LEGACY));
        let begin = || Arc::clone(&session).track(1.into(), stream::pending().boxed());
        let mut in_flight: Vec<_> = (0..4096).map(|_| begin()).collect();
        assert!(in_flight.iter_mut().all(|replies| replies.next().now_or_never().is_none()));
        assert!(matches!(
            begin().next().now_or_never().flatten(),
            Some(Outbound::One(Message::Response { outcome: Err(error), .. })) if error.code() == -32600
        ));
        in_flight.pop();
        assert!(begin().next().now_or_never().is_none());
    }
}
